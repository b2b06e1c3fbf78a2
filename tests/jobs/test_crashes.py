"""Items that kill their process, and ranks that hang."""

import subprocess
import time

import pytest
from conftest import BUILD
from whole_runs import LAYERS, assert_done_items_equal, tensors


@pytest.fixture
def fake(cpu):
    cpu.with_fake_gpus(3)
    cpu.job(LAYERS, top="accuracy = false;")
    return cpu


@pytest.mark.parametrize(("ranks", "death"), [(0, -9), (2, 137)])
def test_an_item_that_kills_its_process_is_set_aside(fake, ranks, death):
    for _ in range(4):
        fake.run(ranks=ranks, status=death, FAKE_KILLER=500)
    assert "set aside: 4 runs died" in fake.run(ranks=ranks, status=1, FAKE_KILLER=500).stderr
    undone = [(row["layer"], row["failure"]) for row in fake.rows() if row["status"] != "done"]
    assert undone == [("m500", "crash")]
    fake.run(ranks=ranks)


def test_two_such_items_do_not_take_turns(fake):
    fake.job(LAYERS.replace("1, 2, 3, 40, 41, 42, 300, 301,", ""))
    for deaths in (6, 2):
        for _ in range(deaths):
            fake.run(status=-9, FAKE_KILLER=500)
        fake.run(status=1, FAKE_KILLER=500)
        assert [row["failure"] for row in fake.rows()] == ["crash", "crash", "", ""]


def test_deaths_after_which_slurm_requeues_the_job_do_not_count(fake):
    for restart in range(6):
        fake.run(status=-9, FAKE_KILLER=500, SLURM_RESTART_COUNT=restart)
    fake.run(SLURM_RESTART_COUNT=6)


@pytest.mark.parametrize(
    ("fault", "rank", "words"),
    [
        ("FAKE_HANG", 0, "with no progress"),
        ("FAKE_HANG", 2, "with no progress"),
        ("FAKE_FREEZE", 2, "has not answered"),
    ],
)
def test_a_rank_that_hangs_is_named_and_the_others_lose_nothing(fake, fault, rank, words):
    said = fake.run("--hang-timeout", 4, ranks=3, status=3, **{fault: rank}).stderr
    warning = next(line for line in said.splitlines() if "hangs" in line)
    assert f"warning: rank {rank} on " in warning and f"GPU-{rank} at ffff:0{rank}" in warning
    failed = [row for row in fake.rows() if row["status"] == "failed"]
    assert failed and all(words in row["error"] and row["rank"] == rank for row in failed)
    assert any(row["status"] == "done" for row in fake.rows())
    fake.call("report", "out.h5", "--status", status=3)
    fake.run()


def test_a_rank_that_spins_on_the_cpu_hangs_and_a_slow_product_does_not(cpu):
    layer = 'name = "a"; op = "gemm"; input = "random:5120x32"; weight = "random:8x32";'
    cpu.job(layer, top="accuracy = false;")  # one product of ten tiles
    flags = ["--hang-timeout", 1.5]
    cpu.env |= {"LD_PRELOAD": str(BUILD / "libslow-blas.so"), "OMP_NUM_THREADS": "1"}
    assert "with no progress" in cpu.run(*flags, status=3, BLAS_SECONDS=60).stderr
    assert "hangs" in cpu.rows()[0]["error"]
    cpu.run(*flags, BLAS_SECONDS=0.25)
    assert cpu.rows()[0]["gemm_us"] > 2e6


def test_rank_0_is_watched_too(fake):
    said = fake.run("--hang-timeout", 4, ranks=2, status=3, FAKE_FREEZE=0).stderr
    assert "rank 0 on " in said and "hangs: it has not answered" in said


def test_a_device_that_never_starts_is_named(fake):
    said = fake.run("--hang-timeout", 3, ranks=2, status=3, FAKE_STUCK=1).stderr
    assert "rank 1 on " in said and "has not started" in said and not fake.out.exists()


def test_a_running_job_can_be_reported_and_keeps_a_second_run_out(fake):
    fake.run()
    whole = tensors(fake.out)
    fake.out.unlink()
    (fake.path / "gate").touch()
    env = {**fake.env, "FAKE_GATE": "1"}  # the smallest layer comes last
    with subprocess.Popen([fake.program, "run", "job.cfg"], cwd=fake.path, env=env) as run:
        try:
            while not fake.out.exists() or assert_done_items_equal(fake, whole) < 9:
                assert run.poll() is None
                time.sleep(0.05)
            fake.call("report", "out.h5", "--status", "--verify", status=75)
            assert "another run is writing it" in fake.run(status=2).stderr
        finally:
            (fake.path / "gate").unlink()
    assert run.returncode == 0 and tensors(fake.out) == whole
