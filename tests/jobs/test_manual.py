"""The manual's commands, jobs and programs run as they are printed, on a tiny model."""

import re
import shlex
import subprocess
import sys
import textwrap

import h5py
import numpy as np
import pytest
from conftest import BUILD, MPIRUN, ROOT
from reference import gaussian

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def text_of(page):
    return (ROOT / page).read_text()


def blocks(page):
    """Those that are indented."""
    prose = re.sub(r"```.*?```", "", text_of(page), flags=re.S)
    return [textwrap.dedent(block) for block in re.findall(r"\n\n((?:    .*\n)+)", prose)]


def command_lines(page):
    lines = "".join(blocks(page)).replace("\\\n", " ").splitlines()
    return [re.sub(r"^\$ |\s+#.*", "", line) for line in lines]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_paths_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    folders = "configs|scripts|slurm|tests|quant|kernels|layers|io|runner|python|docs"
    for path in re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]*[\w/*]", text_of(page)):
        assert any(ROOT.glob(path)), path


@pytest.mark.parametrize("page", PAGES)
def test_every_command_and_flag_exists(cpu, page):
    for line in command_lines(page) + re.findall(r"`([^`\n]+)`", text_of(page)):
        for command, rest in re.findall(r"(?:^|\s|build/)fp4run ([a-z]+)\b([^|;&]*)", line):
            known = cpu.call(command, "--help").stdout
            for flag in re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest):
                assert re.search(rf" {flag}\b", known), line


class Reader:
    """Types a page's commands, in a folder that looks like a built clone."""

    def __init__(self, folder):
        self.folder = folder
        for name in "scripts", "slurm":
            (folder.path / name).symlink_to(ROOT / name)
        (folder.path / "build").symlink_to(BUILD)
        self.env = {**folder.env, "PATH": f"{BUILD}:{folder.env['PATH']}"}
        self.env |= {"FP4RUN_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}
        self.env["ASAN_OPTIONS"] = "detect_leaks=0"  # Open MPI has its own

    def type(self, line):
        line = re.sub(r"^mpirun -n \d+( --bind-to none)?", f"{shlex.join(MPIRUN)} -n 2", line)
        line = re.sub(r"^(scripts/\w+\.py)", rf"{sys.executable} \1", line.replace(MODEL, "MODEL"))
        options = {"cwd": self.folder.path, "env": self.env, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", line], **options)
        assert done.returncode == 0, (line, done.stderr)
        return done.stdout

    def follow(self, page, wanted=r"(mpirun .*)?(build/)?fp4run |scripts/\w+\.py "):
        """Leaves out synopses, which have brackets."""
        lines = [
            line for line in command_lines(page) if re.match(wanted, line) and " [" not in line
        ]
        assert lines
        return "".join(map(self.type, lines))

    def run_python(self, page):
        programs = re.findall(r"```python\n(.*?)```", text_of(page), re.S)
        assert programs
        return "".join(self.type(shlex.join([sys.executable, "-c", own])) for own in programs)


@pytest.fixture
def reader(cpu):
    return Reader(cpu)


def save_tiny_model(reader, name):
    pytest.importorskip("checkpoints").save_model("llama", reader.folder.path / name)


@pytest.fixture
def study(reader):
    """The first job of docs/job-file.md with its inputs, and with the page's block of experts."""
    with h5py.File(reader.folder.path / "weights.h5", "w") as file:
        for i in range(30):
            file[f"layers/{i}/gate"], file[f"layers/{i}/up"] = gaussian(i, 2, 16, 32)
        file["experts"] = file["gate_up_proj"] = gaussian(1, 4, 32, 32)
        file["down_proj"] = gaussian(2, 4, 32, 16)
    with h5py.File(reader.folder.path / "acts.h5", "w") as file:
        file["routed"] = file["tokens"] = gaussian(3, 384, 32)
        file["ids"], file["shares"] = np.arange(768).reshape(384, 2) % 4, gaussian(4, 384, 2)
        for i in range(30):
            file[f"layers/{i}/in"] = file["routed"]
    job, experts = blocks("docs/job-file.md")[:2]
    job = job.replace("\n);", "," + experts.replace('"moe"', '"moe3"') + ");")
    (reader.folder.path / "job.cfg").write_text(job)
    return reader


def test_running_a_job_and_reading_its_result(study):
    assert "64 done, 0 failed" in study.follow("docs/running.md")
    assert "ffn29 mxfp4 " in study.run_python("docs/result-file.md")
    assert "moe3" in study.follow("docs/reports.md", r"fp4run .*study\.h5")
    assert (study.folder.path / "study.html").exists()


def test_the_recipes(study):
    flags = ["--set", blocks("docs/recipes.md")[0].replace(" = ", "=", 1).rstrip(";\n")]
    flags += ["--set", "calibration=x:/tokens", "--only", "ffn0"]
    assert "4 done" in study.folder.run(*flags).stdout


def test_storing_bits(reader):
    pytest.importorskip("torch")
    reader.run_python("docs/inputs.md")
    reader.folder.job('name = "a"; op = "gemm"; input = "t:w"; weight = "t:w";')
    reader.folder.run("--set", "inputs.t=weights.h5")
    assert all(row["sqnr_db"] > 10 and not row["notes"] for row in reader.folder.rows())


def test_the_pytorch_modules(reader):
    """Two NVFP4 operands of 20.4 dB each leave 17.4 dB, which is an error of 0.135."""
    pytest.importorskip("torch")
    error, block = reader.run_python("docs/library.md").splitlines()
    assert float(error.split()[-1]) == pytest.approx(0.135, abs=0.011) and "[16, 256]" in block


def test_the_readme(reader):
    save_tiny_model(reader, "MODEL")
    assert len(re.findall(r"^smol-nvfp4 +0\.\d+", reader.follow("README.md"), re.M)) == 2


def test_the_checkpoints_page(reader):
    save_tiny_model(reader, "MODEL")
    (reader.folder.path / "text.txt").write_text(text_of("README.md"))
    reader.follow("docs/checkpoints.md")
    assert (reader.folder.path / "study-nvfp4/config.json").exists()


def test_the_study(reader):
    """Its first commands are the README's."""
    save_tiny_model(reader, "smol")
    said = reader.follow("docs/study.md", r"fp4run (?!.*smol-nvfp4)")
    assert (
        re.search(r"h5:nvfp4-gptq +0\.\d+", said) and (reader.folder.path / "smol-mixed").is_dir()
    )
    assert command_lines("docs/study.md")[1:3] == command_lines("README.md")[3:5]


def test_the_manual_pages_example(reader):
    (example,) = re.findall(r"\.EX\n(.*)\.EE", text_of("packaging/fp4run.1.in"), re.S)
    example = (
        example.replace("\\-", "-").replace("\\e\n", "").replace("/usr/share/fp4run", str(ROOT))
    )
    assert "".join(map(reader.type, example.splitlines())).count('"status": "done"') == 4
