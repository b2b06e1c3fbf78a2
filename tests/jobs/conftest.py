"""Runs the built program as a user would. FP4RUN_BUILD names the build folder."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

import h5py
import pytest
from reference import to_bits

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FP4RUN_BUILD", ROOT / "build")).resolve()
os.environ["FP4RUN_LIBRARY"] = str(BUILD / "libfp4run.so")
MPIRUN = ["mpirun", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1"]  # which spares each start the search for a fast network
BOTH = 'recipes = ["nvfp4", "mxfp4"];'


class Folder:
    """A folder with in.h5 (alias `t`), job.cfg and out.h5."""

    def __init__(self, path, backend="cpu"):
        self.path, self.backend = path, backend
        self.program = BUILD / "fp4run"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("SLURM_")}
        self.out = path / "out.h5"
        h5py.File(path / "in.h5", "w").close()

    def put(self, tensors):
        with h5py.File(self.path / "in.h5", "a") as file:
            for name, values in tensors.items():
                file[name] = to_bits(values)
                file[name].attrs["dtype"] = "bfloat16"

    def job(self, *layers, top=BOTH):
        """The settings are on line 3, and layer i on line 5 + i."""
        listed = ",\n".join(f"{{ {layer} }}" for layer in layers)
        head = 'output = "out.h5";\ninputs = { t = "in.h5"; };'
        (self.path / "job.cfg").write_text(f"{head}\n{top}\nlayers = (\n{listed}\n);\n")

    def call(self, *arguments, ranks=0, status=0, **env):
        command = [self.program, *map(str, arguments)]
        sanitizer = "verify_asan_link_order=0"
        if ranks:
            command = [*MPIRUN, "-n", str(ranks), *command]
            sanitizer += ":detect_leaks=0"  # Open MPI has its own
        env = {**self.env, "ASAN_OPTIONS": sanitizer, **{k: str(v) for k, v in env.items()}}
        done = subprocess.run(
            command, cwd=self.path, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode in ([status] if isinstance(status, int) else status), done.stderr
        assert "HDF5-DIAG" not in done.stderr and "Sanitizer" not in done.stderr, done.stderr
        return done

    def run(self, *arguments, **options):
        return self.call("run", "job.cfg", "--backend", self.backend, *arguments, **options)

    def rows(self):
        return json.loads(self.call("report", self.out, "--json").stdout)

    def read(self, name):
        with h5py.File(self.out) as file:
            return file[name][()]

    def output(self, row, group=""):
        return self.read(f"outputs/{row['layer']}/{row['recipe']}/{group}".rstrip("/"))

    def with_fake_gpus(self, count):
        (self.path / "bin").mkdir()
        self.program = shutil.copy(BUILD / "fp4run", self.path / "bin")
        shutil.copy(BUILD / "libfp4run-cpu.so", self.path / "bin")
        shutil.copy(BUILD / "libfake-gpu.so", self.path / "bin/libfp4run-cuda.so")
        self.env |= {"FAKE_CPU_MODULE": str(BUILD / "libfp4run-cpu.so"), "FAKE_GPUS": str(count)}
        self.env["FP4RUN_NCCL"] = "absent"  # a host's own would look for real GPUs
        self.env.pop("CUDA_VISIBLE_DEVICES", None)
        self.backend = "auto"

    def with_faulty_disk(self):
        self.env["LD_PRELOAD"] = str(BUILD / "libfaulty-disk.so")


@functools.cache
def gpu_kernels():
    done = subprocess.run(
        [BUILD / "fp4run", "devices", "--backend", "cuda"], capture_output=True, text=True
    )
    return done.stdout.splitlines()[1].split("  ")[-1].split(", ") if done.returncode == 0 else []


@pytest.fixture
def cpu(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def gpu(tmp_path):
    if not gpu_kernels():
        pytest.skip("no CUDA device")
    return Folder(tmp_path, "cuda")


@pytest.fixture(params=["cpu", "gpu"])
def anywhere(request):
    return request.getfixturevalue(request.param)
