"""Each rank sees one folder through a mount of its own, which remembers names, missing names and
attributes for a minute, as an NFS client does."""

import contextlib
import os
import shutil
import subprocess
import time

import pytest
from conftest import MPIRUN
from reference import gaussian
from whole_runs import LAYERS, SAVE_ALL, tensors

CACHES = "negative_timeout=60,entry_timeout=60,attr_timeout=60"
STORED = 'name = "stored"; op = "gemm"; input = "t:x"; weight = "random:8x32";'


class Nodes:
    def __init__(self, folder, mounts):
        self.folder, self.mounts = folder, mounts
        folder.put({"x": gaussian(1, 8, 32)})
        folder.job(LAYERS, STORED, top=SAVE_ALL)

    def look(self):
        """Fills every cache, as `ls` or an earlier job would."""
        for mount in self.mounts:
            for name in {*os.listdir(self.folder.path), "out.h5", "out.h5.lock"}:
                (mount / name).exists()
            for index in range(3):
                (mount / f"out.shard-{index}-of-3.h5").exists()

    def call(self, nodes, *arguments, status=0, **env):
        ranks = [
            ["-n", "1", "-wdir", self.mounts[n], self.folder.program, *arguments] for n in nodes
        ]
        command = [*MPIRUN, *[word for rank in ranks for word in [":", *rank]][1:]]
        env = self.folder.env | {"ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"} | env
        self.look()
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stderr

    def run(self, nodes, *flags, **options):
        return self.call(nodes, "run", "job.cfg", "--backend", "cpu", *flags, **options)

    def assert_whole(self, *flags):
        self.folder.run("-o", "whole.h5", "--fresh", *flags)
        assert tensors(self.folder.out) == tensors(self.folder.path / "whole.h5")
        assert not [name for name in os.listdir(self.folder.path) if "out.h5." in name]


@contextlib.contextmanager
def mounted(folder, mount):
    with subprocess.Popen(["bindfs", "-f", "-o", CACHES, folder, mount]) as server:
        try:
            while not os.path.ismount(mount):
                if server.poll() is not None:
                    pytest.skip("FUSE cannot mount here")
                time.sleep(0.02)
            yield mount
        finally:
            server.terminate()


@pytest.fixture
def nodes(cpu, tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("bindfs"):
        pytest.skip("it needs root and bindfs")
    with contextlib.ExitStack() as stack:
        places = [tmp_path_factory.mktemp("node") for _ in range(3)]
        yield Nodes(cpu, [stack.enter_context(mounted(cpu.path, place)) for place in places])


def test_the_mounts_do_cache(nodes):
    nodes.look()
    nodes.folder.out.touch()
    assert not (nodes.mounts[1] / "out.h5").exists()


def test_ranks_run_and_resume_with_any_node_first(nodes):
    nodes.folder.with_faulty_disk()
    nodes.run([0, 1], status=137, DISK_KILL="100")
    finished = [row for row in nodes.folder.rows() if row["status"] == "done"]
    assert f"has {len(finished)} finished" in nodes.run([2, 0]) or not finished
    assert all(row in nodes.folder.rows() for row in finished)
    nodes.assert_whole()
    more = ["--set", 'recipes=["nvfp4", "mxfp4", "fp8"]']  # which needs a new file
    assert "has 22 finished items" in nodes.run([1, 2, 0], *more)
    assert {row["rank"] for row in nodes.folder.rows()} == {0, 1, 2}
    assert "has 33 finished items" in nodes.run([0], *more)
    nodes.assert_whole(*more)


def test_an_input_that_another_node_has_replaced_is_seen(nodes):
    nodes.run([0, 1])
    nodes.look()
    nodes.folder.call("synth", "new.h5", "x=8x32", "more=100x100")
    (nodes.folder.path / "new.h5").rename(nodes.folder.path / "in.h5")
    assert "discarding 2 finished items" in nodes.run([1, 0])
    nodes.assert_whole()


def test_shards_on_three_nodes_merge_on_any(nodes):
    shards = [f"out.shard-{index}-of-3.h5" for index in range(3)]
    for index in range(3):
        nodes.run([index], "--shard", f"{index}/3")
    nodes.call([0], "merge", "out.h5", *shards[1:], status=75)
    assert "warning" not in nodes.call([1], "merge", "out.h5", shards[0])
    nodes.call([2], "report", "out.h5", "--status", "--verify")
    nodes.assert_whole()
