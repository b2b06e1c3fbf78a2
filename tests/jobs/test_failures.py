"""Fails the n-th write, sync, rename or allocation of a command, as SQLite's tests do.

Each sweep tries FP4RUN_FAILURES values of n, evenly spread, or with "all" every one."""

import itertools
import os
import re
import resource
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import BUILD
from reference import gaussian
from whole_runs import tensors, write_checkpoint

TRIES = os.environ.get("FP4RUN_FAILURES", "8")
RUN = ["run", "job.cfg", "--backend", "cpu"]
SHARDS = ["out.shard-0-of-2.h5", "out.shard-1-of-2.h5"]
SANITIZED = b"__asan_init" in (BUILD / "fp4run").read_bytes()
# HDF5 leaks its own record of a file that it fails to close.
NO_LEAK_CHECK = "verify_asan_link_order=0:detect_leaks=0"
OWN_ALLOCATOR = pytest.mark.skipif(SANITIZED, reason="the sanitizer has its own allocator")


def new_run(folder):
    return RUN


def resume_in_place(folder):
    folder.call(*RUN, status=-9, DISK_KILL=14)
    assert sorted(row["status"] for row in folder.rows())[-1] == "pending"
    return RUN


def resume_with_a_copy(folder):
    folder.call(*RUN, "--only", "l0")
    os.utime(folder.path / "in.h5")  # so that the inputs are compared too
    return RUN


def merge(folder):
    for index in range(2):
        folder.call(*RUN, "--shard", f"{index}/2")
    folder.call("merge", "out.h5", SHARDS[0], status=75)
    return ["merge", "out.h5", *SHARDS]


def export(folder):
    folder.call(*RUN)
    return ["export", "out.h5", "model", "new"]


def finished_items(path):
    """The tensors of each finished item."""
    if not path.exists():
        return {}
    with h5py.File(path) as file:
        done = [row["layer"].decode() for row in file["results"][()] if row["status"] == b"done"]
    return {name: data for name, data in tensors(path).items() if name.split("/")[1] in done}


def numbers(count):
    return range(count, 0, -1 if TRIES == "all" else -max(count // int(TRIES), 1))


class Sweep:
    """Plays one command from the same state, again and again."""

    def __init__(self, folder, scenario):
        folder.put({"x": gaussian(1, 8, 32)})
        write_checkpoint(folder.path / "model", {f"l{i}": gaussian(i, 32, 32) for i in range(2)})
        (folder.path / "job.cfg").write_text(
            'output = "out.h5"; inputs = { t = "in.h5"; m = "model"; };'
            'save = ["output", "quantized"]; layers = ({ name = "l{i}"; each = { i = "0..1"; };'
            'op = "gemm"; input = "t:x"; weight = "m:l{i}.weight"; });'
        )
        folder.with_faulty_disk()
        self.folder, self.command = folder, scenario(folder)
        self.before = folder.out.read_bytes() if folder.out.exists() else None
        self.kept = finished_items(folder.out)
        (folder.path / "out.h5.lock").unlink(missing_ok=True)
        self.names = set(os.listdir(folder.path))
        folder.call(*self.command)
        self.whole = self.product()

    def product(self):
        if self.command[0] == "export":
            return {path.name: path.read_bytes() for path in (self.folder.path / "new").iterdir()}
        return finished_items(self.folder.out)

    def restore(self):
        shutil.rmtree(self.folder.path / "new", ignore_errors=True)
        for name in ("out.h5", "failed", "count"):
            (self.folder.path / name).unlink(missing_ok=True)
        if self.before:
            self.folder.out.write_bytes(self.before)

    def count(self, kind):
        self.restore()
        self.folder.call(*self.command, FAIL_KIND=kind, FAIL_COUNT="count")
        return int((self.folder.path / "count").read_text())

    def is_untouched(self):
        out = self.folder.out
        return (out.read_bytes() if out.exists() else None) == self.before

    def fail(self, kind, how, n):
        self.restore()
        # A tensor that finds no memory fails its item, or makes its layer run in pieces.
        statuses = [0, 1, 3] if kind == "alloc" else [0, 3]
        env = {"FAIL_KIND": kind, "FAIL_HOW": how, "FAIL_AT": n}
        if kind == "sync":
            env["ASAN_OPTIONS"] = NO_LEAK_CHECK
        done = self.folder.call(*self.command, status=statuses, **env)
        left = set(os.listdir(self.folder.path)) - self.names
        if done.returncode == 0:  # threads make the number of calls vary
            assert kind == "alloc" or "failed" not in left
            assert self.product() == self.whole
            return
        assert left <= {"failed", "out.h5"}
        assert ("memory" if kind == "alloc" else ": cannot ") in done.stderr, done.stderr
        if self.is_untouched():
            return  # the state from which the command is known to complete
        assert self.kept.items() <= finished_items(self.folder.out).items() <= self.whole.items()
        self.folder.call(*self.command)
        assert self.product() == self.whole


@pytest.mark.parametrize("kind", ["write", "sync", "name", "alloc"])
@pytest.mark.parametrize("scenario", [new_run, resume_in_place, resume_with_a_copy, merge, export])
def test_any_call_may_fail(cpu, scenario, kind):
    if kind == "alloc" and SANITIZED:
        pytest.skip("the sanitizer has its own allocator")
    sweep = Sweep(cpu, scenario)
    count = sweep.count(kind)
    assert count > 0 or (scenario, kind) == (resume_in_place, "name")
    # The first failed malloc() ends the process, so "always" would add nothing.
    for how in ["once"] if kind == "alloc" else ["once", "always"]:
        for n in numbers(count):
            try:
                sweep.fail(kind, how, n)
            except AssertionError as failure:
                raise AssertionError(f"{kind} {n} of {count} failed {how}") from failure
    print(f"{scenario.__name__}: {count} calls of kind {kind}")


@pytest.mark.parametrize(
    "command",
    ["report out.h5 --html new", "synth new x=8x32", "init model -o new"],
    ids=lambda command: command.split()[0],
)
def test_the_other_commands_that_write_notice_any_failure(cpu, command):
    names = [f"model.layers.0.mlp.{name}_proj" for name in ("gate", "up", "down")]
    write_checkpoint(cpu.path / "model", dict.fromkeys(names, np.ones((32, 32))))
    config = '{"model_type": "llama", "hidden_act": "silu", "hidden_size": 32}'
    (cpu.path / "model/config.json").write_text(config)
    cpu.job('name = "a"; op = "gemm"; input = "random:8x32"; weight = "random:8x32";')
    cpu.run()
    cpu.with_faulty_disk()
    before, new, failed = set(cpu.path.iterdir()), cpu.path / "new", cpu.path / "failed"
    cpu.call(*command.split())
    size = new.stat().st_size
    for kind in "write", "sync", "name":
        for n in itertools.count(1):
            new.unlink(missing_ok=True)
            env = {"FAIL_KIND": kind, "FAIL_AT": n, "ASAN_OPTIONS": NO_LEAK_CHECK}
            done = cpu.call(*command.split(), status=[0, 3], **env)
            assert (done.returncode == 3) == failed.exists(), env
            assert set(cpu.path.iterdir()) <= before | {new, failed}
            assert not new.exists() or new.stat().st_size == size
            if done.returncode == 0:
                break
            failed.unlink()


ROUTED = """name = "a"; op = "mlp"; input = "t:x"; calibration = "t:x"; topk_ids = "t:ids";
    gate_up = "random:2x64x32"; gate_up_order = "interleaved"; down = "random:2x32x32";
    down_bias = "random:2x32"; save = ["output", "quantized"];"""
CALIBRATED = """recipes = ({ name = "r"; base = "nvfp4"; hadamard = 16;
    input_amax = "calibrated"; middle_amax = "calibrated"; });"""


@OWN_ALLOCATOR
@pytest.mark.parametrize("flags", [[], ["--device-memory", "8M"]], ids=["whole", "in pieces"])
def test_any_tensor_of_a_block_of_experts_may_find_no_memory(cpu, flags):
    tokens = 9000 if flags else 8
    cpu.put({"x": gaussian(1, tokens, 32)})
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["ids"] = np.arange(2 * tokens).reshape(-1, 2) % 2
    cpu.job(ROUTED, top=CALIBRATED)
    cpu.with_faulty_disk()
    cpu.env |= {"FAIL_KIND": "alloc", "FAIL_FROM": "libfp4run-cpu"}
    cpu.run(*flags, FAIL_COUNT="count")
    whole = finished_items(cpu.out)
    assert bool(cpu.rows()[0]["pieces"]) == bool(flags)
    for n in numbers(int((cpu.path / "count").read_text())):
        for how in "once", "always":
            env = {"FAIL_AT": n, "FAIL_HOW": how}
            if cpu.run(*flags, "--fresh", status=[0, 1], **env).returncode == 0:
                assert finished_items(cpu.out) == whole, env
            else:
                assert cpu.rows()[0]["failure"] == "memory", env


@OWN_ALLOCATOR
def test_the_library_reports_a_failed_allocation_and_goes_on(cpu):
    """Unlike the program's, its malloc() can return NULL."""
    cpu.with_faulty_disk()
    cpu.program = BUILD / "library-user"
    cpu.env |= {"FAIL_KIND": "alloc", "FAIL_FROM": "libfp4run"}
    right = cpu.call(FAIL_COUNT="count").stdout
    count = int((cpu.path / "count").read_text())
    assert count > 0
    for n in range(1, count + 1):
        done = cpu.call(FAIL_AT=n)
        assert done.stdout.endswith(right) and not done.stderr, n
        assert done.stdout == right or "memory" in done.stdout, n


def test_the_library_imports_nothing_that_prints_or_ends_the_process():
    modules = [BUILD / "libfp4run.so", BUILD / "libfp4run-cpu.so"]
    imports = subprocess.check_output(["nm", "--dynamic", "--undefined-only", *modules], text=True)
    banned = "abort|_?exit|assert_fail|v?f?printf|f?puts|perror|stdout|stderr"
    assert not re.findall(rf" (?:__)?({banned})(?:_chk)?@", imports)


@pytest.mark.skipif(SANITIZED, reason="the sanitizer needs terabytes of addresses")
@pytest.mark.parametrize("threads", [1, 4])
def test_a_limit_on_addresses_never_hangs_a_run(cpu, threads):
    """OpenBLAS asks again for ever, and OpenMP exits with 1."""
    cpu.job('name = "a"; op = "gemm"; input = "random:1100x256"; weight = "random:1100x256";')
    statuses = set()
    for mib in [*range(120, 420, 3 if TRIES == "all" else 30), 4000]:
        cpu.out.unlink(missing_ok=True)
        done = subprocess.run(
            [cpu.program, *RUN],
            cwd=cpu.path,
            env=cpu.env | {"OMP_NUM_THREADS": str(threads)},
            preexec_fn=lambda mib=mib: resource.setrlimit(resource.RLIMIT_AS, (mib << 20,) * 2),
            capture_output=True,
            text=True,
            timeout=60,
        )
        statuses.add(done.returncode)
        if done.returncode == 1:
            assert "memory" in [row["failure"] for row in cpu.rows()]
        assert done.returncode in (0, 1, 3), done.stderr
        assert set(os.listdir(cpu.path)) <= {"in.h5", "job.cfg", "out.h5"}
    assert {0, 3} <= statuses
