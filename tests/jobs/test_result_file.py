"""The result file as other programs see it."""

import fcntl
import json
import os
import resource
import shutil
import struct
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from reference import gaussian, to_bits

LAYER = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";'


@pytest.fixture
def folder(cpu):
    cpu.put({"x": gaussian(1, 8, 32), "w": gaussian(2, 4, 32)})
    cpu.job(LAYER)
    return cpu


def test_h5py_and_the_json_agree(folder):
    folder.run()
    with h5py.File(folder.out) as file:
        assert file.attrs["format_version"] == 1
        assert file["job"][()].decode() == (folder.path / "job.cfg").read_text()
        assert file["outputs/a/nvfp4"].dtype == np.float32
        assert file["outputs/a/nvfp4"].id.get_storage_size() == 8 * 4 * 2
        for stored, shown in zip(file["results"], folder.rows(), strict=True):
            assert set(shown) == set(stored.dtype.names)
            assert stored["status"] == b"done" and stored["sqnr_db"] == shown["sqnr_db"]
            assert np.isnan(stored["baseline_us"]) and shown["baseline_us"] is None


@pytest.mark.skipif(not shutil.which("h5dump"), reason="no h5dump")
def test_h5dump_reads_all_of_it(folder):
    folder.run("--set", 'save=["output", "quantized"]')
    done = subprocess.run(["h5dump", folder.out], check=True, capture_output=True, text=True)
    assert 'DATASET "codes"' in done.stdout and not done.stderr


def test_the_checksum_is_xxh3_of_the_output_whether_or_not_it_is_saved(folder):
    xxhash = pytest.importorskip("xxhash")
    folder.run()
    wanted = [xxhash.xxh3_64_hexdigest(to_bits(folder.output(r)).tobytes()) for r in folder.rows()]
    folder.run("--fresh", "--set", "save=[]")
    assert [row["checksum"] for row in folder.rows()] == wanted


def test_a_second_recipe_reads_nothing_again(folder):
    folder.run()
    assert [row["read_bytes"] for row in folder.rows()] == [(8 + 4) * 32 * 2, 0]


def test_the_fingerprint_follows_settings_and_inputs_and_nothing_else(folder):
    def fingerprint(*arguments):
        folder.run("--fresh", *arguments)
        return folder.rows()[0]["fingerprint"]

    first = fingerprint()
    folder.job(LAYER + " /* a comment */", top="seed = 5;")
    assert fingerprint("--set", f"inputs.t={folder.path}/in.h5") == first
    changes = ["output_type=fp32", "accuracy=false", "save=[]", "timing.repeats=1", "weight=t:x"]
    seen = {first} | {fingerprint("--set", change) for change in changes}
    stat = (folder.path / "in.h5").stat()
    os.utime(folder.path / "in.h5", ns=(stat.st_atime_ns, stat.st_mtime_ns + 1))
    assert len(seen | {fingerprint()}) == len(changes) + 2


def test_a_second_writer_is_refused(folder):
    with open(folder.path / "out.h5.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "another run is writing it" in folder.run(status=2).stderr
    folder.run()
    assert not (folder.path / "out.h5.lock").exists()


def test_a_file_that_cannot_be_made_leaves_the_old_result(folder):
    folder.run()
    before = folder.out.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        said = folder.run("--fresh", "--set", "input=random:900000x32", status=3).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "make room" in said and folder.out.read_bytes() == before
    assert not (folder.path / "out.h5.fp4run-partial").exists()


def test_odd_names_stay_text(folder):
    name = '=é "x" <b>$(id) {0}..'
    folder.job(LAYER.replace('"a"', json.dumps(name.replace("{", "{{"), ensure_ascii=False)))
    assert name in folder.run("--only", name).stdout
    assert folder.rows()[0]["layer"] == name and folder.output(folder.rows()[0]).shape == (8, 4)


def test_format_version_1_still_opens(cpu):
    cpu.out = ROOT / "tests/data/format-1.h5"
    rows = cpu.rows()
    assert [(r["layer"], r["recipe"], r["status"]) for r in rows] == [
        ("experts", "nvfp4", "done"),
        ("experts", "mxfp4", "done"),
    ]
    stored = cpu.read("results")
    for field in stored.dtype.names:
        value = stored[field][1]
        if isinstance(value, bytes):
            assert rows[1][field] == value.decode()
        else:
            assert rows[1][field] == (None if np.isnan(value) or value == -1 else value), field


def test_report_refuses_other_files(folder):
    assert "not an fp4run result" in folder.call("report", "in.h5", status=2).stderr
    folder.run()
    with h5py.File(folder.out, "a") as file:
        file.attrs["format_version"] = 99
    assert "upgrade" in folder.call("report", "out.h5", status=2).stderr


def test_a_link_to_the_output_is_followed(folder):
    folder.out.symlink_to("elsewhere.h5")
    folder.run()
    folder.run("--fresh", "--set", "recipes=MXFP4")
    assert folder.out.is_symlink() and [row["recipe"] for row in folder.rows()] == ["mxfp4"]


def reader_list(user):
    """A POSIX access list in the kernel's layout: owner rw, `user` r, mask r, and no one else."""
    entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


REBUILDS = [
    ["run", "job.cfg", "--backend", "cpu", "--set", "output_type=fp32"],
    ["merge", "out.h5", "out.shard-0-of-1.h5"],
]


@pytest.mark.parametrize("command", REBUILDS, ids=["run", "merge"])
@pytest.mark.parametrize("mode", [0o600, 0o664, 0o444])
def test_a_rebuilt_result_keeps_its_mode_and_owner(folder, command, mode):
    folder.run("--shard", "0/1")
    folder.run()
    folder.out.chmod(mode)
    if os.geteuid() == 0:
        os.chown(folder.out, 1234, 5678)
    old = folder.out.stat()
    folder.call(*command)
    new = folder.out.stat()
    assert new.st_ino != old.st_ino
    assert (new.st_mode, new.st_uid, new.st_gid) == (old.st_mode, old.st_uid, old.st_gid)


def test_a_rebuilt_result_keeps_its_access_list(folder):
    folder.run()
    try:
        os.setxattr(folder.out, "system.posix_acl_access", reader_list(1234))
    except OSError:
        pytest.skip("this file system has no access lists")
    folder.call(*REBUILDS[0])
    assert os.getxattr(folder.out, "system.posix_acl_access") == reader_list(1234)


@pytest.mark.parametrize("command", ["rm out.h5", "mv out.h5 x.h5", "cp out.h5 x; mv x out.h5"])
def test_a_result_that_leaves_its_path_ends_the_run(folder, command):
    folder.with_faulty_disk()
    said = folder.run(status=3, DISK_SHELL=command).stderr
    assert "removed, moved or replaced" in said and "wrote" not in said
    folder.run()


def test_the_next_run_removes_what_a_killed_one_has_left(folder):
    folder.run()
    for name in ("out.h5.fp4run-partial", "out.h5.fp4run-link-0123abcd", "out.h5.mine"):
        (folder.path / name).touch()
    folder.run()
    assert sorted(path.name for path in folder.path.glob("out.h5*")) == ["out.h5", "out.h5.mine"]


def test_copied_items_keep_their_attributes_even_after_h5repack(folder):
    if not shutil.which("h5repack"):
        pytest.skip("no h5repack")
    folder.run("-o", "first.h5", "--set", "recipes=nvfp4")
    with h5py.File(folder.path / "first.h5", "a") as file:
        file["outputs/a/nvfp4"].attrs.update(remark="mine", numbers=[1, 2])
    subprocess.run(
        ["h5repack", "-m", "1", "-f", "/outputs/a/nvfp4:GZIP=1", "first.h5", "out.h5"],
        cwd=folder.path,
        check=True,
    )
    assert "has 1 finished item" in folder.run().stderr
    folder.call("report", "out.h5", "--verify")
    with h5py.File(folder.out) as file:
        attributes = file["outputs/a/nvfp4"].attrs
        assert attributes["remark"] == "mine" and list(attributes["numbers"]) == [1, 2]
