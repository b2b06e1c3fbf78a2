"""pip gives the package and the program, and neither needs the checkout afterwards."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from conftest import ROOT

USE = """
import pathlib, sys, torch, fp4run.nn
assert pathlib.Path(fp4run.__file__).is_relative_to(sys.prefix)
weight = torch.zeros(2, 16, dtype=torch.bfloat16)
weight[:, :2] = torch.tensor([[6, 1], [1, 6]])
print(*fp4run.nn.Linear(weight)(weight[0]).tolist())
"""
JOB = """
output = "out.h5";
layers = ({ name = "a"; op = "gemm"; input = "random:8x64"; weight = "random:16x64"; });
"""


@pytest.fixture
def run(tmp_path):
    """Runs a program of a new environment, which borrows PyTorch from this one."""
    env = {k: v for k, v in os.environ.items() if k not in ("FP4RUN_LIBRARY", "PYTHONPATH")}
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *arguments):
        command = [tmp_path / "env/bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("source", ["folder", "git"])
def test_pip_installs_the_package_and_the_program(run, tmp_path, source):
    clone = tmp_path / "clone"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    if source == "git":
        run("pip", "install", f"git+file://{clone}")
    else:
        run("pip", "install", clone, "--config-settings=cmake.define.FP4_CUDA=OFF")
    shutil.rmtree(clone)

    has_cuda = any(tmp_path.glob("env/**/libfp4run-cuda.so"))
    assert has_cuda == (source == "git" and shutil.which("nvcc") is not None)
    assert run("python", "-c", USE) == "37.0 12.0\n"
    (tmp_path / "job.cfg").write_text(JOB)
    assert " done, 0 failed" in run("fp4run", "run", "job.cfg")
    assert run("python", "-m", "fp4run", "--version") == run("fp4run", "--version")
    if source == "folder":
        pytest.importorskip("families").save_family("llama", tmp_path / "model")
        words = "model", ROOT / "README.md", "new", "--tokens=512"
        assert "new-study/study.html" in run("fp4run", "quantize", *words)
