"""The commands for a GPU's owner, on the cpu back end."""

import subprocess
import sys

import pytest
from conftest import BUILD, ROOT

# As GPU MODE's contests publish them.
LIGHT_US = {"grouped-2x4096x1536": 1.525, "dual-256x3072x4096": 2.125, "gemm-128x7168x2048": 1.333}


def try_blackwell(folder, *arguments):
    command = [sys.executable, ROOT / "scripts/try_blackwell.py", "--program", BUILD / "fp4run"]
    return subprocess.run([*command, *arguments], cwd=folder, capture_output=True, text=True)


def test_the_self_test_and_the_times_beside_the_published_speed_of_light(tmp_path):
    only = [word for name in LIGHT_US for word in ("--only", name)]
    brief = ["--set", "timing=false", "--set", 'recipes=["nvfp4"]']
    done = try_blackwell(tmp_path, "--backend", "cpu", *only, *brief)
    assert done.returncode == 0, done.stderr
    tested, timed = done.stdout.split("\n\n")
    assert "quantizer" in tested and "passed" in tested
    lines = {line.split()[0]: line.split() for line in timed.splitlines()[1:]}
    assert set(lines) == set(LIGHT_US)
    for name, (_, _, _, us, light_us, ratio, _) in lines.items():
        assert float(light_us) == pytest.approx(LIGHT_US[name], abs=0.002)
        assert float(ratio) == pytest.approx(float(us) / LIGHT_US[name], rel=0.002)


def test_a_missing_program_or_back_end_stops_it(tmp_path):
    done = try_blackwell(tmp_path, "--program", "nowhere")
    assert done.returncode == 2 and "run scripts/setup" in done.stderr
    done = try_blackwell(tmp_path, "--backend", "abacus")
    assert done.returncode == 2 and not list(tmp_path.iterdir())


def test_one_command_tests_tunes_and_writes_a_report(tmp_path):
    command = [ROOT / "scripts/fp4run-try", "--program", BUILD / "fp4run", "--backend", "cpu"]
    command += ["--only", "gemm-128x7168x2048", "--set", 'recipes=["nvfp4"]']
    command += ["--set", 'timing={ repeats = 1; cache = "warm"; }']
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = (tmp_path / "fp4run-try/report.txt").read_text()
    steps = [line.split()[2] for line in report.splitlines() if line.startswith("$ ")]
    assert steps == ["--version", "devices", "selftest", "run", "tune", "run"]
    assert report in done.stdout and report.count("x light") == 2
    assert (tmp_path / "fp4run-try/tuning").read_text() in report

    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert again.returncode == 2 and "name a new folder" in again.stderr
    assert (tmp_path / "fp4run-try/report.txt").read_text() == report


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "no usable GPU"),
        (["--backend", "cpu", "--only", "absent"], "absent"),
        (["--backend", "cpu", "--kernel", "all"], "--kernel"),
    ],
)
def test_bad_input_stops_it_before_it_makes_a_folder(tmp_path, monkeypatch, flags, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [ROOT / "scripts/fp4run-try", "--program", BUILD / "fp4run", *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2 and words in done.stderr and not list(tmp_path.iterdir())
