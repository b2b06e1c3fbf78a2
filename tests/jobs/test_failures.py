"""Fails the n-th write, sync, rename or allocation of a command, as SQLite's tests do.

Each sweep tries FP4RUN_FAILURES values of n, evenly spread, or with "all" every one."""

import os
import resource
import shutil
import subprocess

import h5py
import pytest
from conftest import BUILD
from reference import gaussian
from whole_runs import tensors, write_checkpoint

TRIES = os.environ.get("FP4RUN_FAILURES", "8")
RUN = ["run", "job.cfg", "--backend", "cpu"]
SHARDS = ["out.shard-0-of-2.h5", "out.shard-1-of-2.h5"]
SANITIZED = b"__asan_init" in (BUILD / "fp4run").read_bytes()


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
        if kind == "sync":  # HDF5 leaks its own record of a file that it fails to close
            env["ASAN_OPTIONS"] = "verify_asan_link_order=0:detect_leaks=0"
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
    step = 1 if TRIES == "all" else max(count // int(TRIES), 1)
    # The first failed malloc() ends the process, so "always" would add nothing.
    for how in ["once"] if kind == "alloc" else ["once", "always"]:
        for n in range(count, 0, -step):
            try:
                sweep.fail(kind, how, n)
            except AssertionError as failure:
                raise AssertionError(f"{kind} {n} of {count} failed {how}") from failure
    print(f"{scenario.__name__}: {count} calls of kind {kind}")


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
