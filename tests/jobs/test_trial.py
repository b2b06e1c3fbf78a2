"""The first-use trial, on a back end whose kernels are wrong, crash, never finish, or are right."""

import os
import shutil

import pytest
from conftest import BUILD

LAYERS = [
    f'name = "l{i}"; op = "gemm"; input = "random:9x64"; weight = "random:24x64";' for i in range(3)
]
CAUSES = {"wrong": "and float64 gives", "crashing": "it crashed: Aborted"}


@pytest.fixture
def untried(cpu):
    cpu.with_fake_gpus(1)
    shutil.copy(BUILD / "libuntried-gpu.so", cpu.path / "bin/libfp4run-cuda.so")
    shutil.copy(BUILD / "fp4run-trial", cpu.path / "bin")
    cpu.env["UNTRIED_LOG"] = str(cpu.path / "trials")
    cpu.job(*LAYERS)
    return cpu


def trials(folder):
    log = folder.path / "trials"
    return [int(pid) for pid in log.read_text().split()] if log.exists() else []


def warning(said, name):
    (line,) = [line for line in said.splitlines() if f"kernel {name} will not be used" in line]
    return line


def test_each_failure_is_told_once_and_the_next_kernel_runs(untried):
    untried.backend = "cpu"
    untried.run()
    wanted = [row["checksum"] for row in untried.rows()]
    untried.backend = "auto"
    said = untried.run("--fresh").stderr
    for name, cause in CAUSES.items():
        assert cause in warning(said, name)
    assert {(row["kernel"], row["status"]) for row in untried.rows()} == {("right", "done")}
    assert [row["checksum"] for row in untried.rows()] == wanted
    assert len(trials(untried)) == 3


def test_a_trial_that_never_finishes_is_ended_and_a_later_kernel_runs(untried):
    said = untried.run(UNTRIED_ENDLESS=1, FP4RUN_TRIAL_SECONDS=1).stderr
    assert "did not finish within 1 s" in warning(said, "endless")
    for row in untried.rows():
        assert row["status"] == "done" and row["kernel"] not in {"endless", *CAUSES}
    for pid in trials(untried):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


@pytest.mark.parametrize("name", CAUSES)
def test_a_kernel_that_was_asked_for_fails_its_items_with_the_cause(untried, name):
    untried.run("--kernel", name, status=1)
    for row in untried.rows():
        assert row["status"] == "failed" and CAUSES[name] in row["error"]


def test_each_rank_that_computes_tries_for_itself(untried):
    untried.run("--kernel", "right", ranks=2)
    assert len(trials(untried)) == len({row["rank"] for row in untried.rows()})


def test_a_trial_that_cannot_start_is_a_failure(untried):
    (untried.path / "bin/fp4run-trial").unlink()
    assert "fp4run-trial could not start: No such file" in untried.run().stderr
    assert not {row["kernel"] for row in untried.rows()} & {"right", *CAUSES}


def test_a_deadline_of_zero_takes_kernels_on_trust_and_a_bad_one_does_not(untried):
    said = untried.run("--kernel", "right", status=1, FP4RUN_TRIAL_SECONDS="soon").stderr
    assert 'FP4RUN_TRIAL_SECONDS is "soon"' in said
    untried.run("--kernel", "right", FP4RUN_TRIAL_SECONDS=0)
    assert trials(untried) == []


def test_selftest_outlives_the_kernels_that_fail_their_trials(untried):
    table = untried.call("selftest", status=1).stdout.splitlines()
    verdicts = {line.split()[1]: line.split()[-1] for line in table[1:]}
    assert {name for name, verdict in verdicts.items() if verdict != "passed"} == set(CAUSES)
    assert verdicts["right"] == "passed"
