"""`fp4run tune`, and the file that it writes for `run --tuning` and the library."""

import subprocess
import sys

import pytest
from conftest import ROOT
from reference import assert_close, gaussian, rounded
from test_failures import SANITIZED

DENSE = 'name = "a{i}"; each = { i = [0, 1]; }; op = "gemm"; input = "t:x"; weight = "t:w";'
BLOCK = """name = "b"; op = "mlp"; input = "t:x"; topk_ids = "random:40x2";
    gate_up = "random:3x128x256"; down = "random:3x256x64";"""
X, W = gaussian(1, 40, 256), gaussian(2, 192, 256)
MXFP4 = 'recipes = ["mxfp4"]; output_type = "fp32";'


def tune(folder, **options):
    (folder.path / "tuned").unlink(missing_ok=True)
    return folder.call("tune", "job.cfg", "-o", "tuned", "--backend", folder.backend, **options)


def choices(folder):
    lines = (line.split("#")[0].strip() for line in (folder.path / "tuned").open())
    return [line.split(": ") for line in lines if ": " in line]


def ran(folder, *flags, **env):
    folder.run("--fresh", *flags, **env)
    return [(row["kernel"], row["tiling"]) for row in folder.rows()]


@pytest.fixture
def fake(cpu):
    cpu.put({"x": X, "w": W})
    cpu.job(DENSE, top=MXFP4)
    cpu.with_fake_gpus(1)
    cpu.env |= {"FAKE_CLOCK": "1", "FAKE_TILINGS": "120 80 90"}
    return cpu


@pytest.mark.parametrize(
    ("env", "wanted"),
    [
        ({}, "cpu_blas 1"),
        ({"FAKE_TILINGS": "120 99 110"}, "cpu_blas -1"),  # too little to tell from noise
        ({"FAKE_PICKY": 30}, "picky -1"),
    ],
)
def test_the_fastest_is_written_once_for_layers_of_one_shape(fake, env, wanted):
    table = tune(fake, **env).stdout.splitlines()
    ((gemm, choice),) = choices(fake)
    assert gemm.startswith("mxfp4 mxfp4 1x1x192x256 40 fixed-") and choice == wanted
    assert len(table) == 2 and table[1].split()[:4] == ["a0", "mxfp4", "1", "5"]
    kernel, variant = wanted.split()
    got = ran(fake, "--tuning", "tuned", ranks=2)
    assert [own for own, _ in got] == [kernel] * 2
    assert kernel == "picky" or got[0][1] == f"tuned tiling {variant}"


def test_a_choice_yields_to_the_caller_and_to_other_shapes(fake):
    tune(fake, FAKE_PICKY=30)
    assert ran(fake, "--tuning", "tuned", "--kernel", "cpu_blas")[0] == ("cpu_blas", "tiling -1")
    other = ["--set", "input=random:41x256"]
    assert ran(fake, "--tuning", "tuned", *other)[0] == ("cpu_blas", "tiling -1")
    text = (fake.path / "tuned").read_text()
    (fake.path / "tuned").write_text(text.replace("picky -1", "cpu_blas 3"))
    assert ran(fake, "--tuning", "tuned")[0] == ("cpu_blas", "tiling -1")


def test_items_that_did_not_follow_it_are_counted(fake):
    fake.run()
    tune(fake)
    said = fake.run("--tuning", "tuned").stderr
    assert "2 items did not follow the tuning; pass --fresh" in said
    assert "warning" not in fake.run("--tuning", "tuned", "--fresh").stderr
    said = fake.run("--tuning", "tuned", "--fresh", "--set", "input=random:41x256").stderr
    assert "2 items did not follow the tuning; no line of it fits" in said


def test_a_wrong_tiling_is_named_and_nothing_is_written(fake):
    said = tune(fake, status=3, FAKE_TILINGS="120 -1 90").stderr
    assert "layer a0: cpu_blas, tiling 1: " in said and not (fake.path / "tuned").exists()


def test_a_file_as_an_editor_saves_or_joins_it_is_the_same(fake):
    tune(fake)
    text = (fake.path / "tuned").read_text()
    text = "\ufeff" + text.replace("cpu_blas 1", "cpu_blas 2") + "#" * 2000 + "\n" + text
    (fake.path / "tuned").write_bytes((text + "\n").replace("\n", " \r\n").encode())
    assert ran(fake, "--tuning", "tuned")[0] == ("cpu_blas", "tuned tiling 1")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (" for ", " for NVIDIA B200 and ", "tuned:1: it is from fp4run "),
        ("tuning ", "tuning 9", "; run `fp4run tune` again here"),
        ("fp4run", "", "tuned:1: not a tuning"),
        ("cpu_blas 1", "cpu_blas one", "tuned:3: it is not GEMM: KERNEL TILING"),
        ("cpu_blas 1", "cpu_blsa 1", "tuned:3: there is no kernel cpu_blsa"),
        ("cpu_blas 1", "cpu_blas -7", "tuned:3: "),
    ],
)
def test_another_devices_file_and_a_damaged_one_are_refused(fake, old, new, words):
    tune(fake)
    (fake.path / "tuned").write_text((fake.path / "tuned").read_text().replace(old, new, 1))
    assert words in fake.run("--tuning", "tuned", status=2).stderr and not fake.out.exists()


def test_a_file_must_be_named_and_is_never_replaced(fake):
    assert "give -o FILE" in fake.call("tune", "job.cfg", status=2).stderr
    assert "in.h5: it exists" in fake.call("tune", "job.cfg", "-o", "in.h5", status=2).stderr
    for path in "absent", ".":
        assert "name a file of `fp4run tune`" in fake.run("--tuning", path, status=2).stderr


def test_tuned_runs_keep_their_bound_and_repeat(anywhere):
    anywhere.put({"x": X, "w": W})
    anywhere.job(DENSE, BLOCK, top=MXFP4 + 'timing = { cache = "warm"; repeats = 1; };')
    tune(anywhere)
    assert [gemm.split()[2:4] for gemm, _ in choices(anywhere)] == [
        ["1x1x192x256", "40"],
        ["3x2x64x256", "80"],
        ["3x1x256x64", "80"],
    ]
    checksums = set()
    for _ in range(2):
        ran(anywhere, "--tuning", "tuned", "--set", "timing=false")
        rows = anywhere.rows()
        checksums.add(tuple(row["checksum"] for row in rows))
    assert len(checksums) == 1
    assert_close(anywhere.output(rows[0]), rounded(X, "mxfp4") @ rounded(W, "mxfp4").T, rows[0])


@pytest.mark.skipif(SANITIZED, reason="a plain Python cannot load a sanitized library")
def test_the_modules_read_a_file_from_the_environment(cpu):
    pytest.importorskip("torch")
    cpu.put({"x": X})
    cpu.job(BLOCK, top=MXFP4)
    tune(cpu)
    code = "import torch, fp4run.nn; fp4run.nn.Linear(torch.ones(8, 32).bfloat16())"
    for path, words in ("tuned", ""), ("job.cfg", "ValueError: job.cfg:1: not a tuning"):
        env = cpu.env | {"FP4RUN_TUNING": path, "PYTHONPATH": str(ROOT / "python")}
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=cpu.path, env=env, capture_output=True
        )
        assert bool(done.returncode) == bool(words) and words in done.stderr.decode()
