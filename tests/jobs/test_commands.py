"""The command line, the job file's conveniences, and the examples."""

import os
import pty
import re
import subprocess

import h5py
import numpy as np
import pytest
from conftest import BUILD, ROOT

LAYER = 'name = "a"; op = "gemm"; input = "random:8x64"; weight = "random:8x64";'
COMMANDS = ["run", "check", "report", "synth", "devices", "selftest"]


def test_help_and_version(cpu):
    assert re.fullmatch(r"fp4run \d+\.\d+\.\d+\n", cpu.call("--version").stdout)
    for command in COMMANDS:
        assert command in cpu.call("--help").stdout
        assert cpu.call(command, "--help").stdout.startswith(f"usage: fp4run {command}")
    assert "the nearest is `report`" in cpu.call("reprot", status=2).stderr
    assert "usage" in cpu.call(status=2).stderr


def test_synth_is_seeded_gaussian_bf16_and_overwrites_nothing(cpu):
    def draw(name, *flags):
        cpu.call("synth", name, "x=300x4000", "deep/w=2x3x4", *flags)
        with h5py.File(cpu.path / name) as file:
            assert file["deep/w"].shape == (2, 3, 4) and file["x"].id.get_type().get_size() == 2
            return file["x"][()]

    x = draw("a.h5")
    assert abs(x.mean()) < 0.01 and abs(x.std() - 1) < 0.01
    assert np.array_equal(x, draw("b.h5")) and not np.array_equal(x, draw("c.h5", "--seed", 1))
    for arguments in (["a.h5", "y=1"], ["d.h5", "x=4x"], ["d.h5", "x=1", "x/y=1"], ["d.h5", "=1"]):
        cpu.call("synth", *arguments, status=2)
    assert not (cpu.path / "d.h5").exists()


def test_check_gives_sizes_and_writes_nothing(cpu):
    cpu.put({"w": np.zeros((1024, 512))})
    cpu.job('name = "a"; op = "gemm"; input = "random:1024x512"; weight = "t:w";')
    said = cpu.call("check", "job.cfg").stdout
    assert "2 items in 1 layer" in said and "read: 1.0 MiB" in said and "size: 4.0 MiB" in said
    assert "peak memory" in said and not cpu.out.exists()


def test_each_multiplies_and_layers_override_the_job(cpu):
    each = 'each = { i = "9..10"; side = ["l", "r"]; };'
    own = 'recipes = ( { name = "mine"; base = "mxfp4"; } ); accuracy = false;'
    cpu.job(LAYER.replace('"a"', '"{side}{i}"') + each, LAYER + own, top="")
    cpu.run()
    rows = cpu.rows()
    assert [row["layer"] for row in rows] == ["l9", "r9", "l10", "r10", "a"]
    assert rows[4]["recipe"] == "mine" and rows[4]["sqnr_db"] is None
    assert len({row["checksum"] for row in rows}) == 5
    cpu.run("--fresh", "--only", "l*", "--only", "a", "--set", "accuracy=true", "--set", "seed=1")
    again = cpu.rows()
    assert [row["layer"] for row in again] == ["l9", "l10", "a"] and again[2]["sqnr_db"] > 10
    assert again[0]["checksum"] != rows[0]["checksum"]


def test_paths_in_the_job_are_relative_to_it_and_others_to_the_working_directory(cpu):
    cpu.job(LAYER)
    (cpu.path / "sub").mkdir()
    for name in ("job.cfg", "in.h5"):
        (cpu.path / name).rename(cpu.path / "sub" / name)
    cpu.call("run", "sub/job.cfg", "--backend", "cpu")
    cpu.call("run", "sub/job.cfg", "--backend", "cpu", "-o", "b.h5")
    cpu.call("run", "sub/job.cfg", "--backend", "cpu", "--set", "output=c.h5")
    assert all((cpu.path / name).exists() for name in ("sub/out.h5", "b.h5", "c.h5"))


def test_progress_is_a_bar_on_a_terminal_and_lines_in_a_log(cpu):
    cpu.job(LAYER)
    log = cpu.run().stderr
    assert "[2/2] a mxfp4 done" in log and "\r" not in log
    ours, theirs = pty.openpty()
    command = [cpu.program, "run", "job.cfg", "--backend", "cpu", "--fresh"]
    subprocess.run(
        command, cwd=cpu.path, stderr=theirs, env={**cpu.env, "TERM": "xterm"}, check=True
    )
    shown = os.read(ours, 1 << 16).decode()
    assert "\r[" in shown and "/2 items" in shown and "[2/2]" not in shown


def test_devices_and_selftest(anywhere):
    assert (
        len(anywhere.call("devices", "--backend", anywhere.backend, ranks=2).stdout.splitlines())
        == 3
    )
    table = anywhere.call("selftest", "--backend", anywhere.backend).stdout.splitlines()[1:]
    assert len(table) >= 2 and all(line.endswith("passed") for line in table)


def test_selftest_fails_a_wrong_kernel(cpu):
    cpu.with_fake_gpus(1)
    assert re.search(r"cpu_blas .* FAILED", cpu.call("selftest", status=1, FAKE_WRONG=1).stdout)


def test_the_demo(cpu):
    env = {**cpu.env, "FP4RUN_BUILD": str(BUILD), "ASAN_OPTIONS": "detect_leaks=0"}
    command = [ROOT / "scripts/demo", "--no-setup", cpu.path]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert "2 ranks" in done.stderr and "4 done, 0 failed" in done.stdout


def test_the_batch_script(cpu):
    cpu.job(LAYER)
    srun = cpu.path / "srun"
    srun.write_text('#!/bin/sh\nshift\nexec "$@"\n')  # as one task, with no launcher
    srun.chmod(0o755)
    env = {**cpu.env, "PATH": f"{cpu.path}:{BUILD}:{os.environ['PATH']}"}
    subprocess.run(
        ["bash", ROOT / "slurm/run.sbatch", "job.cfg"], cwd=cpu.path, env=env, check=True
    )
    assert [row["status"] for row in cpu.rows()] == ["done", "done"]


BENCHMARKS = sorted(path.name for path in ROOT.glob("configs/bench-*.cfg"))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_is_a_sound_job(cpu, name):
    assert "items in" in cpu.call("check", ROOT / "configs" / name, "-o", "out.h5").stdout


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_runs(gpu, name):
    brief = "timing={ warmup = 0; repeats = 1; }"
    gpu.call("run", ROOT / "configs" / name, "-o", "out.h5", "--backend", "cuda", "--set", brief)
    assert all(row["tflops"] > 0 for row in gpu.rows())


def test_ranges_keep_their_padding_and_timing_can_be_turned_off(cpu):
    cpu.job(LAYER.replace('"a"', '"{i}"') + 'each = { i = "09..10"; }; timing = {};', top="")
    cpu.run("--set", "timing=false")
    assert [(row["layer"], row["cache"]) for row in cpu.rows()] == [("09", ""), ("10", "")]
