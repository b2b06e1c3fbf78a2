"""The scripts in slurm/, on a real Slurm of two nodes that each have two stand-in GPUs."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from conftest import BUILD, ROOT
from test_experts import GRANITE, NVFP4, assert_same_block, block, outcome, saved_block, skewed
from whole_runs import LAYERS, SAVE_ALL, tensors

SMALL = ["--ntasks-per-node=2", "--cpus-per-task=1"]
GPUS = "--gpus-per-node=2"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The environment inside it, and what puts a command there."""
    if os.geteuid() != 0:
        pytest.skip("Slurm needs root")
    if not all(map(shutil.which, ["slurmctld", "slurmd", "munged", "ip", "nsenter"])):
        pytest.skip("no slurm-wlm, munge or iproute2")
    command = [ROOT / "tests/slurm-up", tmp_path_factory.mktemp("slurm"), "sh", "-c"]
    tell = "echo $$ $(env | grep -E '^(SLURM_CONF|OMPI_)'); read -r _"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, tell], **pipes) as up:
        pid, *settings = up.stdout.readline().split()
        yield dict(s.split("=", 1) for s in settings), ["nsenter", f"--net=/proc/{pid}/ns/net"]


class Slurm:
    def __init__(self, folder, cluster):
        folder.with_fake_gpus(2)
        folder.job(LAYERS, top=SAVE_ALL)
        folder.run()
        self.folder, self.enter, self.whole = folder, cluster[1], tensors(folder.out)
        folder.out.unlink()
        path = f"{folder.path / 'bin'}:{os.environ['PATH']}"
        self.env = {**folder.env, **cluster[0], "PATH": path, "ASAN_OPTIONS": "detect_leaks=0"}

    def call(self, *command, status=0, **env):
        options = {
            "capture_output": True,
            "text": True,
            "timeout": 120,
            "stdin": subprocess.DEVNULL,
        }
        done = subprocess.run(
            [*self.enter, *command], cwd=self.folder.path, env=self.env | env, **options
        )
        assert done.returncode == status, done.stderr + self.log()
        return done

    def log(self):
        return "".join(path.read_text() for path in self.folder.path.glob("slurm-*.out"))

    def submit(self, flags, script, *arguments, **env):
        script = ROOT / "slurm" / f"{script}.sbatch"
        return self.call("sbatch", "--parsable", *flags, script, *arguments, **env).stdout.strip()

    def wait(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.log()
            time.sleep(0.2)

    def statuses(self, job):
        """Of each of its tasks, once all have ended."""
        self.wait(lambda: not self.call("squeue", "--noheader", "--jobs", job).stdout)
        fields = self.call("scontrol", "show", "job", job).stdout.split()
        return [int(f[9:].split(":")[0]) for f in fields if f.startswith("ExitCode=")]

    def done(self):
        rows = self.folder.rows() if self.folder.out.exists() else []
        return [row for row in rows if row["status"] == "done"]

    def uuids(self):
        return sorted(uuid.decode() for uuid in self.folder.read("ranks")["uuid"])


@pytest.fixture
def slurm(cpu, cluster):
    own = Slurm(cpu, cluster)
    yield own
    own.call("scancel", "--user=root")


ALL_GPUS = ["GPU-n10", "GPU-n11", "GPU-n20", "GPU-n21"]


def test_one_node_through_mpirun(slurm):
    assert slurm.statuses(slurm.submit([*SMALL, GPUS], "node", "job.cfg")) == [0]
    assert len(set(slurm.uuids())) == 2 and tensors(slurm.folder.out) == slurm.whole


def test_many_nodes_through_srun(slurm):
    assert slurm.statuses(slurm.submit([*SMALL, "--nodes=2"], "run", "job.cfg")) == [0]
    assert slurm.uuids() == ALL_GPUS and tensors(slurm.folder.out) == slurm.whole
    assert list(slurm.folder.read("ranks")["threads"]) == [1] * 4


@pytest.mark.parametrize(
    "binding",
    [
        ["--gres=gpu:2"],
        ["--gpus-per-node=2", "--gpu-bind=map_gpu:1,0"],
        ["--gpus-per-node=2", "--gpu-bind=mask_gpu:3,1"],
    ],
)
def test_every_rank_has_its_own_gpu_under_any_binding(slurm, binding):
    said = slurm.call("srun", "--mpi=pmix", "-N2", *SMALL, *binding, "fp4run", "run", "job.cfg")
    assert slurm.uuids() == ALL_GPUS and "share" not in said.stderr


@pytest.mark.parametrize("mpi", ["none", "pmi2"])
def test_a_launch_without_pmix_is_explained_unless_it_is_of_one_task(slurm, mpi):
    said = slurm.call("srun", f"--mpi={mpi}", "-n2", "fp4run", "run", "job.cfg", status=2).stderr
    assert "use srun --mpi=pmix" in said and not slurm.folder.out.exists()
    slurm.call("srun", f"--mpi={mpi}", "-n1", "fp4run", "run", "job.cfg")
    assert tensors(slurm.folder.out) == slurm.whole


def typed_in_a_shell(slurm, line):
    """Types a line into `srun --pty bash`, in an allocation of two tasks, and gives its status."""
    ours, theirs = os.openpty()
    command = [*slurm.enter, "srun", "--mpi=pmix", "-n2", "--pty", "bash", "--norc"]
    pipes = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    status = slurm.folder.path / "status"
    with subprocess.Popen(command, cwd=slurm.folder.path, env=slurm.env, **pipes) as srun:
        try:
            os.write(ours, f"{line} >log 2>&1; echo $? >status\n".encode())
            slurm.wait(lambda: status.exists() and status.read_text())
        finally:
            srun.kill()
            os.close(ours)
            os.close(theirs)
    return int(status.read_text())


@pytest.mark.parametrize(("launcher", "ranks"), [("", 1), ("srun --overlap --mpi=pmix -n2", 2)])
def test_an_interactive_shell_runs_one_rank_or_starts_more(slurm, launcher, ranks):
    status = typed_in_a_shell(slurm, f"{launcher} fp4run run job.cfg --backend cpu")
    assert status == 0, (slurm.folder.path / "log").read_text()
    assert len(slurm.uuids()) == ranks and tensors(slurm.folder.out) == slurm.whole


def test_every_script_that_may_be_requeued_appends_to_its_log():
    for script in ROOT.glob("slurm/*.sbatch"):
        lines = script.read_text().splitlines()
        assert "#SBATCH --open-mode=append" in lines or "#SBATCH --no-requeue" in lines, script


def test_a_requeued_job_keeps_its_log(slurm):
    gate = slurm.folder.path / "gate"
    gate.touch()
    job = slurm.submit(SMALL, "run", "job.cfg", FAKE_GATE="700")
    slurm.wait(lambda: "on back end" in slurm.log())
    slurm.call("scontrol", "requeue", job)
    gate.unlink()
    assert slurm.statuses(job) == [0] and "REQUEUE" in slurm.log()


def test_granted_gpus_that_cannot_be_used_stop_the_job(slurm):
    command = ["srun", "-n1", "--gpus=1", "fp4run", "run", "job.cfg"]
    assert "Slurm has granted GPUs" in slurm.call(*command, status=2, FAKE_GPUS="0").stderr


def test_a_job_array_and_its_merge(slurm):
    job = slurm.submit(["--array=1-3", "--cpus-per-task=1"], "array", "3", "job.cfg")
    assert slurm.statuses(job) == [0, 0, 0]
    slurm.folder.call("merge", "out.h5", *slurm.folder.path.glob("out.shard-*.h5"))
    assert tensors(slurm.folder.out) == slurm.whole


def test_a_job_is_signalled_requeued_and_finished_on_other_ranks(slurm):
    gate = slurm.folder.path / "gate"
    gate.touch()
    job = slurm.submit(
        [*SMALL, GPUS, "--nodes=1-2"], "preemptible", "job.cfg", "out.h5", FAKE_GATE="700"
    )
    slurm.wait(lambda: len(slurm.done()) >= 4)
    assert len(slurm.uuids()) == 4
    slurm.call("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=test")
    try:
        slurm.call("scancel", "--signal=USR1", job)
        time.sleep(1)  # for the signal to pass through Slurm's daemons
        before = slurm.done()
        gate.unlink()
        slurm.wait(lambda: "JobState=PENDING" in slurm.call("scontrol", "show", "job", job).stdout)
        slurm.call("scontrol", "update", f"JobId={job}", "NumNodes=1-1", "NumTasks=2")
        assert slurm.statuses(job) == [0]
    finally:
        slurm.call("scontrol", "update", "NodeName=n2", "State=RESUME")
    assert "stopped on a signal" in slurm.log()
    assert "Restarts=1" in slurm.call("scontrol", "show", "job", job).stdout
    assert slurm.uuids() == ALL_GPUS[:2] and tensors(slurm.folder.out) == slurm.whole
    assert all(row in slurm.done() for row in before)


def test_the_preemptible_script_outlasts_an_item_that_kills_it(slurm):
    job = slurm.submit(
        [*SMALL, GPUS, "--nodes=1"],
        "preemptible",
        "job.cfg",
        "out.h5",
        "--set",
        "recipes=nvfp4",
        FAKE_KILLER="42",
    )
    assert slurm.statuses(job) == [1] and len(slurm.done()) == 9


def test_node_acceptance(slurm):
    shutil.copy(ROOT / "configs/accept.cfg", slurm.folder.path)
    small = ["input=random:8x64", "weight=random:16x64", "timing.duration=0.5", "timing.repeats=9"]
    arguments = ["accept.cfg", "--only", "compute", *(f"--set={one}" for one in small)]
    flags = [*SMALL, "--nodelist=n2"]
    good = slurm.submit(flags, "accept", *arguments, FAKE_CLOCK="1")
    assert slurm.statuses(good) == [0]
    bad = slurm.submit(flags, "accept", *arguments, FAKE_CLOCK="1", FAKE_SLOW="1")
    assert slurm.statuses(bad) == [1]
    rows = json.loads((slurm.folder.path / f"accept-{bad}.json").read_text())
    assert [row["uuid"] for row in rows if row["verdict"] == "slow"] == ["GPU-n21"]
    assert "GPU-n21" in (slurm.folder.path / f"accept-{bad}.html").read_text()


def test_a_study_fits_its_layers_on_all_nodes(slurm):
    if BUILD.name.endswith("sanitized"):
        pytest.skip("a plain Python cannot load a sanitized library")
    pytest.importorskip("families").save_family("llama", slurm.folder.path / "model")
    python = {"FP4RUN_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}
    words = "model", ROOT / "README.md", "new", "--tokens=512"
    job = slurm.submit([*SMALL, GPUS, "--nodes=2"], "quantize", *words, **python)
    assert slurm.statuses(job) == [0], slurm.log()
    slurm.folder.out = slurm.folder.path / "new-study/job-result.h5"
    assert slurm.uuids() == ALL_GPUS and (slurm.folder.path / "new/config.json").exists()


@pytest.mark.parametrize(("nodes", "each"), [(1, 1), (1, 3), (2, 1), (2, 4)])
def test_a_block_of_experts_across_nodes(slurm, nodes, each):
    folder = slurm.folder
    block(folder, GRANITE if nodes > 1 else skewed(), experts=32, k=64, n=32, top=NVFP4)
    plain = outcome(folder, "--set", "distribute=share")
    flags = [f"--nodes={nodes}", f"--ntasks-per-node={each}", "--cpus-per-task=1", "--overcommit"]
    assert slurm.statuses(slurm.submit([*flags, GPUS], "experts", "job.cfg", "--fresh")) == [0]
    assert_same_block(saved_block(folder), plain)
    assert folder.rows()[0]["ranks"] == nodes * each
