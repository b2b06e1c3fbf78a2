"""Stopping, being killed, and going on."""

import contextlib
import fcntl
import os
import random
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pytest
from conftest import MPIRUN, ROOT
from whole_runs import LAYERS, SAVE_ALL, assert_done_items_equal, tensors

KILLS, IN_A_ROUND = int(os.environ.get("FP4RUN_KILLS", "12")), 25


@pytest.fixture
def whole(cpu):
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run()
    return tensors(cpu.out)


def finished(folder):
    return [row for row in folder.rows() if row["status"] == "done"] if folder.out.exists() else []


def test_a_finished_job_is_left_as_it_is(cpu, whole):
    before = cpu.out.read_bytes()
    cpu.job(LAYERS + "/* a comment */", top=SAVE_ALL)
    assert "20 done" in cpu.run(ranks=2).stdout and cpu.out.read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_run_and_other_ranks_finish_it(cpu, number):
    cpu.job(LAYERS.replace("500, 700", ", ".join(map(str, range(500, 900, 2)))), top="save = [];")
    cpu.with_faulty_disk()
    assert "stopped on a signal" in cpu.run(status=75, DISK_SIGNAL=int(number)).stderr
    cpu.call("report", "out.h5", "--status", status=75)
    before = finished(cpu)
    cpu.run(ranks=2)
    assert before and len(finished(cpu)) == 208 and all(row in finished(cpu) for row in before)


def test_a_signal_to_another_rank_stops_them_all(cpu):
    cpu.job(LAYERS.replace("500, 700", ", ".join(map(str, range(500, 900, 2)))), top="")
    cpu.with_faulty_disk()
    second = [":", "-n", 1, "env", f"DISK_SIGNAL={int(signal.SIGUSR1)}", cpu.program, "run"]
    cpu.run(*second, "job.cfg", "--backend", "cpu", ranks=1, status=75)
    assert 0 < len(finished(cpu)) < 208


def test_only_what_is_new_changed_or_failed_runs(cpu):
    layer = 'name = "{x}"; each = { x = ["a", "b"]; }; op = "gemm"; weight = "random:8x32";'
    layer += 'input = "t:{x}";'
    other = 'name = "c"; op = "gemm"; input = "random:4x32"; weight = "random:8x32";'
    cpu.put({"a": np.ones((4, 32)), "b": np.full((4, 32), np.nan)})
    cpu.job(layer, other, top="")
    cpu.run(status=1)
    first = cpu.rows()
    cpu.job(layer, other + 'output_type = "fp32";')
    cpu.run(status=1)
    rows = {(row["layer"], row["recipe"]): row for row in cpu.rows()}
    assert rows["a", "nvfp4"] == first[0] and rows["a", "mxfp4"]["read_bytes"] == 4 * 32 * 2
    assert [rows["b", recipe]["attempts"] for recipe in ("nvfp4", "mxfp4")] == [2, 1]
    assert rows["c", "nvfp4"]["checksum"] != first[2]["checksum"]
    resumed = tensors(cpu.out)
    cpu.run("--fresh", status=1)
    assert tensors(cpu.out) == resumed


def test_finished_items_are_not_discarded_unasked(cpu, whole):
    before = cpu.out.read_bytes()
    assert "would discard" in cpu.run("--set", "recipes=nvfp4", status=2).stderr
    cpu.job(LAYERS.replace("2, 3, ", ""), top=SAVE_ALL)
    assert "would discard 4 finished items" in cpu.run("--only", "m1", status=2).stderr
    assert cpu.out.read_bytes() == before


def test_only_leaves_the_other_layers_where_they_are(cpu, whole):
    before = cpu.rows()
    cpu.run("--only", "m40", "--set", "output_type=fp32")
    changed = [new["layer"] for new, old in zip(cpu.rows(), before, strict=True) if new != old]
    assert changed == ["m40", "m40"]
    others = {name: data for name, data in whole.items() if "/m40/" not in name}
    assert others.items() <= tensors(cpu.out).items()
    cpu.run()
    assert tensors(cpu.out) == whole


def test_discarding_is_announced(cpu, whole):
    said = cpu.run("--set", "seed=1").stderr
    assert "discarding 20 finished items, such as m1 nvfp4, whose settings have changed" in said
    assert "discarding 20 finished items, as --fresh asks" in cpu.run("--fresh").stderr


def test_layers_that_only_leaves_behind_are_stale_unless_a_set_is_the_cause(cpu, whole):
    assert "with its --set" in cpu.run("--only", "m1", "--set", "seed=1").stderr
    assert "18 finished items" in cpu.call("report", "out.h5", "--status").stderr
    cpu.job(LAYERS, top=SAVE_ALL + "seed = 1;")
    assert "18 finished items, such as m2 nvfp4, whose settings" in cpu.run("--only", "m1").stderr
    cpu.call("report", "out.h5", "--status", status=75)


def test_only_runs_although_another_layer_cannot(cpu, whole):
    cpu.job(LAYERS, 'name = "z"; op = "gemm"; input = "t:none"; weight = "t:none";', top=SAVE_ALL)
    assert "warning" not in cpu.run("--only", "m1").stderr
    assert not cpu.call("report", "out.h5", "--status").stderr


def test_the_same_job_goes_on_in_the_same_file(cpu, whole):
    cpu.with_faulty_disk()
    cpu.run("--fresh", status=-9, DISK_KILL=150)
    inode, before = cpu.out.stat().st_ino, finished(cpu)
    cpu.run("--only", "m1")
    cpu.run()
    assert cpu.out.stat().st_ino == inode and tensors(cpu.out) == whole
    assert before and all(row in cpu.rows() for row in before)


def test_a_file_that_a_straggler_still_writes_is_replaced(cpu, whole):
    cpu.with_faulty_disk()
    cpu.run("--fresh", status=-9, DISK_KILL=150)
    with open(cpu.out, "rb") as straggler:
        fcntl.lockf(straggler, fcntl.LOCK_SH)
        cpu.run()
        assert cpu.out.stat().st_ino != os.fstat(straggler.fileno()).st_ino
    assert tensors(cpu.out) == whole


def test_a_released_file_is_taken_over(cpu):
    shutil.copy(ROOT / "tests/data/format-1.h5", cpu.path / "old.h5")
    cpu.call("report", "old.h5", "--verify", "--status")
    cpu.call("merge", "out.h5", "old.h5")
    assert tensors(cpu.out) == tensors(cpu.path / "old.h5")
    cpu.call("compare", "old.h5", "out.h5")


def test_what_another_kernel_finished_is_kept_with_a_warning(cpu):
    cpu.with_fake_gpus(1)
    cpu.job(LAYERS)
    cpu.run()
    before = cpu.out.read_bytes()
    assert "20 items of those did not run on picky" in cpu.run("--kernel", "picky").stderr
    assert cpu.out.read_bytes() == before


@pytest.mark.parametrize("name", ["outputs/m40/mxfp4", "quantized/m40/mxfp4/up/scales"])
def test_verify_finds_one_wrong_bit_and_a_run_mends_it(cpu, whole, name):
    assert "verified" in cpu.call("report", "out.h5", "--verify").stderr
    with h5py.File(cpu.out) as file:
        offset = file[name].id.get_offset() + 100
    data = bytearray(cpu.out.read_bytes())
    data[offset] ^= 1
    cpu.out.write_bytes(data)
    said = cpu.call("report", "out.h5", "--verify", status=1).stderr
    assert "m40/mxfp4 does not match its checksum" in said and "1 item damaged" in said
    assert "has 19 finished items" in cpu.run("--verify").stderr
    assert tensors(cpu.out) == whole


def test_verify_knows_of_an_output_that_is_gone(cpu, whole):
    with h5py.File(cpu.out, "a") as file:
        del file["outputs/m40"]
    assert "m40/nvfp4 is gone" in cpu.call("report", "out.h5", "--verify", status=1).stderr


def test_a_run_stops_before_slurms_time_limit(cpu):
    cpu.job(LAYERS, top="timing = { duration = 600; };")
    said = cpu.run(status=75, SLURM_JOB_END_TIME=int(time.time()) + 4).stderr
    assert "stopped before Slurm's time limit" in said
    assert {(row["status"], row["interruptions"]) for row in cpu.rows()} == {("pending", 0)}


def test_an_item_whose_data_is_gone_runs_again(cpu, whole):
    with h5py.File(cpu.out, "a") as file:
        del file["outputs/m40/nvfp4"]
    assert "its item runs again" in cpu.run("--set", 'recipes=["nvfp4", "mxfp4", "fp8"]').stderr
    assert whole.items() <= tensors(cpu.out).items()


def test_many_tasks_without_pmix_are_refused(cpu):
    cpu.job(LAYERS)
    assert "--mpi=pmix" in cpu.run(status=2, SLURM_STEP_NUM_TASKS=4, SLURM_PROCID=2).stderr
    assert "--mpi=pmix" in cpu.run(status=2, PMI_SIZE=2, PMI_RANK=1).stderr
    assert not cpu.out.exists()
    cpu.run("--only", "m1", SLURM_NTASKS=4)


def kill_soon(folder, ranks, seconds):
    """From when the run takes its lock, so that many kills fall while the file is being made."""
    lock = folder.path / "out.h5.lock"
    lock.unlink(missing_ok=True)
    command = [folder.program, "run", "job.cfg", "--backend", "cpu"]
    launcher = [*MPIRUN, "-n", str(ranks)] if ranks > 1 else []
    env = {**folder.env, "ASAN_OPTIONS": "detect_leaks=0"}
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    child = subprocess.Popen(
        [*launcher, *command], cwd=folder.path, env=env, start_new_session=True, **quiet
    )
    while not lock.exists() and child.poll() is None:
        time.sleep(0.0005)
    time.sleep(seconds)
    for pid in filter(str.isdigit, os.listdir("/proc")):  # ranks have process groups of their own
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(int(pid)) == child.pid:
                os.kill(int(pid), signal.SIGKILL)
    child.communicate()


@pytest.mark.parametrize("first", range(0, KILLS, IN_A_ROUND))
def test_kills_at_random_moments_lose_nothing(cpu, whole, first):
    chance = random.Random(first + 1)
    start = time.monotonic()
    cpu.run("--fresh")
    duration = time.monotonic() - start
    cpu.out.unlink()
    for _ in range(min(IN_A_ROUND, KILLS - first)):
        before = finished(cpu)
        kill_soon(cpu, chance.randint(1, 4), duration * chance.random())
        after = finished(cpu)
        assert all(row in after for row in before)
        if after and assert_done_items_equal(cpu, whole) == 20:
            assert tensors(cpu.out) == whole
            cpu.out.unlink()
    ended = cpu.run(ranks=2, status=(0, 1))
    if ended.returncode:  # by chance, four kills have met one item
        assert "set aside" in ended.stderr
        cpu.run(ranks=2)
    assert tensors(cpu.out) == whole
