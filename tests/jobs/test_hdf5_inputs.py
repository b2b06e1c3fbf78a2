"""HDF5 as people bring it gives what a clean file gives, or `check` says why it cannot."""

import fcntl
import gzip
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import BUILD
from h5py import h5t
from hdf5_forms import (
    BITS,
    FORMS,
    HALF,
    REST,
    SHAPE,
    VALUES,
    edited,
    endless,
    matlab,
    narrow_float,
    netcdf,
    plain,
    raw_file,
    typed,
    virtual,
    zstd,
)

LAYER = 'name = "{0}"; op = "gemm"; input = "t:eye"; weight = "{0}:w";'


@pytest.fixture
def folder(cpu):
    """Layer `t` reads a clean file, and `f` reads one that is not in the working directory."""
    cpu.put({"eye": np.eye(64), "w": VALUES})
    cpu.job(*map(LAYER.format, "tf"), top='recipes = ["none", "nvfp4"]; output_type = "fp32";')
    job = cpu.path / "job.cfg"
    job.write_text(job.read_text().replace('"in.h5";', '"in.h5"; f = "far away/é.h5";'))
    cpu.file = cpu.path / "far away/é.h5"
    cpu.file.parent.mkdir()
    cpu.env.pop("HDF5_PLUGIN_PATH", None)  # importing netCDF4 sets it
    return cpu


def skip_without_lzf(name):
    if "lzf" in name and b"lzf_decompress" not in (BUILD / "fp4run").read_bytes():
        pytest.skip("built without liblzf")


def assert_reads_the_values(folder):
    assert np.array_equal(folder.read("outputs/f/none").T, VALUES)
    assert np.array_equal(folder.read("outputs/f/nvfp4"), folder.read("outputs/t/nvfp4"))


def refusal(folder):
    said = folder.call("check", "job.cfg", status=2).stderr
    assert said.startswith("fp4run: job.cfg:") and "far away/é.h5: " in said
    return said


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_what_a_clean_file_gives(folder, name):
    skip_without_lzf(name)
    write, note = FORMS[name]
    write(folder.file)
    table = folder.run().stdout
    assert_reads_the_values(folder)
    notes = folder.rows()[-1]["notes"]
    assert note in notes and bool(note) == bool(notes) and notes in table


@pytest.mark.parametrize("dtype", [f"{o}{k}{n}" for o in "<>" for k in "iu" for n in (1, 2, 4, 8)])
def test_routing_in_any_integer_type(cpu, dtype):
    ids = np.array([[0, 1], [1, 0], [1, -1 if "i" in dtype else 0]])
    cpu.put({"x": np.ones((3, 32)), "w": np.ones((2, 1, 32)) * [[[1]], [[4]]]})
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["rows"] = np.array([2, 1], dtype)
        file.create_dataset("ids", data=ids.astype(dtype), compression="gzip")
    layer = 'name = "{}"; op = "gemm"; input = "t:x"; weight = "t:w"; {};'
    cpu.job(layer.format("a", 'rows = "t:rows"'), layer.format("b", 'topk_ids = "t:ids"'))
    cpu.run()
    assert cpu.read("outputs/a/mxfp4").ravel().tolist() == [32, 32, 128]
    assert cpu.read("outputs/b/mxfp4").ravel().tolist() == [160, 160, 160 - 32 * ("i" in dtype)]


def then(write, change):
    def both(path):
        write(path)
        change(path)

    return both


def cut(name=None, count=8):
    def change(path):
        path = path.with_name(name or path.name)
        path.write_bytes(path.read_bytes()[:-count])

    return change


def replaced(old, new):
    def change(path):
        assert path.read_bytes().count(old) == 1
        path.write_bytes(path.read_bytes().replace(old, new))

    return change


def holding(content):
    return lambda path: path.write_bytes(content)


def made(name, value):
    return edited(lambda file, _: file.__setitem__(name, value))


def unwritten(**options):
    return edited(lambda file, _: file.create_dataset("w", SHAPE, "u2", **options))


def unknown_filter(file, folder):
    options = {"compression": 511, "allow_unknown_filter": True, "chunks": SHAPE}
    file.create_dataset("w", SHAPE, "u2", **options).id.write_direct_chunk((0, 0), b"packed")


def left_open(path):
    with h5py.File(path.with_name("live.h5"), "w", libver=("v110", "v110")) as file:
        file["w"] = BITS
        file.flush()
        shutil.copy(file.filename, path)


def circle(file, folder):
    layout = h5py.VirtualLayout(SHAPE, "u2")
    layout[:] = h5py.VirtualSource(".", "w", SHAPE)
    file.create_virtual_dataset("w", layout)


def twelve_bits():
    own = h5t.STD_U16LE.copy()
    own.set_precision(12)
    return own


def part(write):
    return then(virtual(HALF, REST), lambda path: write(path.with_name("part1 100%.h5")))


SIGNATURE, CONTIGUOUS = b"\x89HDF\r\n\x1a\n", b"\x08\x00\x18\x00\x00\x00\x00\x00"
REFUSED = {
    "empty": (holding(b""), "it is empty"),
    "a byte short": (then(plain(BITS), cut(count=1)), "cut short; copy it again"),
    "a mere signature": (holding(SIGNATURE), "cut short"),
    "short, after a user block": (then(matlab(BITS, "uint16"), cut()), "cut short; copy"),
    "still open": (left_open, "still being written"),
    "a newer file": (
        then(plain(BITS), replaced(SIGNATURE + b"\0", SIGNATURE + b"\x09")),
        "newer format",
    ),
    "a newer dataset": (
        then(plain(BITS), replaced(CONTIGUOUS + b"\x03\x01", CONTIGUOUS + b"\x09\x01")),
        "tensor w: it is in a newer format",
    ),
    "LFS": (holding(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "gzip": (holding(gzip.compress(SIGNATURE)), "unpack it"),
    "zip": (holding(b"PK\x03\x04" + bytes(600)), "zip archive"),
    "npy": (holding(b"\x93NUMPY\x01\0"), "NumPy array"),
    "old MATLAB": (holding(b"MATLAB 5.0 MAT-file"), "-v7.3"),
    "classic netCDF": (netcdf("f4", VALUES, format="NETCDF3_CLASSIC"), "nccopy -k nc4"),
    "unwritten": (unwritten(), "never written"),
    "unwritten chunks": (unwritten(chunks=(4, 4)), "never written"),
    "unwritten, after a user block": (
        edited(lambda file, _: file.create_dataset("w", SHAPE, "u2"), userblock_size=512),
        "never written",
    ),
    "unwritten netCDF": (netcdf("u2", BITS, rows=0), "never written"),
    "packed netCDF": (plain(BITS.view("i2"), {"scale_factor": 0.5}), "store the unpacked"),
    "unknown filter": (edited(unknown_filter), "needs filter 511"),
    "zstd": (zstd, "needs filter 32015"),
    "fp8": (typed(lambda: narrow_float(4, 3)), "4 exponent and 3 fraction bits"),
    "other 16-bit floats": (typed(lambda: narrow_float(6, 9)), "6 exponent and 9 fraction bits"),
    "another bias": (typed(lambda: narrow_float(bias=15)), "bias 15; set that to 127"),
    "int8": (plain(VALUES.astype("i1")), "1-byte integers"),
    "12-bit integers": (typed(twelve_bits), "have 12 bits"),
    "true int16": (plain(BITS, {"dtype": "int16"}), 'its dtype attribute is "int16"'),
    "opaque of 4 bytes": (plain(VALUES.view("V4")), "4-byte opaque"),
    "complex": (plain(VALUES.astype("c8")), "store it as floats"),
    "booleans": (plain(VALUES > 0), "booleans"),
    "strings": (plain(VALUES.astype("S2")), "2-byte strings"),
    "MATLAB text": (matlab(BITS, "char"), "MATLAB text"),
    "a scalar": (plain(1.0), "0 dimensions"),
    "no space": (plain(h5py.Empty("f4")), "0 dimensions"),
    "broken soft link": (made("w", h5py.SoftLink("/gone")), "broken link to /gone"),
    "links in a circle": (made("w", h5py.SoftLink("/w")), "broken link to /w"),
    "broken external link": (made("w", h5py.ExternalLink("gone.h5", "/v")), "to /v in gone.h5"),
    "raw file, short": (then(edited(raw_file), cut("w.raw")), "w.raw: it is cut short"),
    "virtual, with a gap": (virtual(HALF, slice(13, 24)), "64 of its elements were never written"),
    "virtual, in a circle": (edited(circle), "lead in a circle"),
    "virtual, source gone": (part(lambda path: path.unlink()), "part1 100%.h5: No such file"),
    "virtual, source renamed": (part(made("v", BITS[REST])), "part1 100%.h5: no such dataset"),
    "virtual, source shrunk": (part(plain(BITS[:11])), "it is [11, 64], which is not what"),
    "virtual, source unwritten": (part(unwritten()), "never written"),
    "virtual, source filtered": (part(edited(unknown_filter)), "needs filter 511"),
    "virtual, source signed": (part(plain(BITS[REST].view("i2"))), "give them the same type"),
    "virtual, source of floats": (part(plain(VALUES[REST])), "give them the same type"),
    "virtual, one source behind": (
        then(
            endless(("even.h5", 0, 2, 1), ("odd.h5", 1, 2, 1)),
            lambda path: plain(BITS[:5], maxshape=(None, 64))(path.with_name("odd.h5")),
        ),
        "it is [5, 64], which is not what",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_check_refuses_with_the_cause(folder, name):
    write, cause = REFUSED[name]
    write(folder.file)
    assert cause in refusal(folder)


@pytest.mark.parametrize(
    ("kind", "data", "fill"),
    [("u2", BITS, None), ("f4", VALUES, None), ("f8", VALUES, None), ("f4", VALUES, -9999.9)],
)
def test_what_netcdf_has_only_filled_fails_its_layer(folder, kind, data, fill):
    netcdf(kind, data, rows=20, fill_value=fill)(folder.file)
    folder.run(status=1)
    assert "has NaN at [20, 0]" in folder.rows()[-1]["error"]


def test_a_filter_is_taken_from_the_plugin_path(folder):
    zstd(folder.file)
    folder.run(HDF5_PLUGIN_PATH=pytest.importorskip("hdf5plugin").PLUGIN_PATH)
    assert_reads_the_values(folder)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_a_damaged_chunk_fails_its_layer_alone(folder, compression):
    skip_without_lzf(compression)
    with h5py.File(folder.file, "w") as file:
        dataset = file.create_dataset("w", SHAPE, "u2", chunks=SHAPE, compression=compression)
        dataset.id.write_direct_chunk((0, 0), b"\xff" * 40)
    folder.run(status=1)
    rows = folder.rows()
    assert [row["status"] for row in rows] == ["done", "done", "failed", "failed"]
    assert "its data is damaged" in rows[-1]["error"]


@pytest.mark.parametrize("name", ["uint16", "external link", "virtual"])
def test_no_input_needs_a_lock(folder, name):
    FORMS[name][0](folder.file)
    folder.env.pop("HDF5_USE_FILE_LOCKING", None)
    held = [path.open() for path in folder.file.parent.iterdir()]
    for file in held:
        fcntl.flock(file, fcntl.LOCK_EX)
    folder.run()
    assert_reads_the_values(folder)


def test_inputs_on_a_read_only_file_system(folder):
    FORMS["virtual"][0](folder.file)
    mount = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && ! touch "$0/x" && "$@"'
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder.file.parent]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("no right to mount")
    run = [folder.program, "run", "job.cfg", "--backend", "cpu"]
    subprocess.run([*private, *run], cwd=folder.path, env=folder.env, check=True)
    assert_reads_the_values(folder)


def test_sources_beyond_the_limit_on_open_files_are_never_read_as_zeros(cpu):
    values, layout = np.arange(300, dtype="f4")[:, None] % 7 + 1, h5py.VirtualLayout((300, 1), "f4")
    for i, row in enumerate(values):
        with h5py.File(cpu.path / f"{i}.h5", "w") as file:
            file["w"] = row
        layout[i] = h5py.VirtualSource(f"{i}.h5", "w", (1,))
    with h5py.File(cpu.path / "in.h5", "w") as file:
        file.create_virtual_dataset("w", layout)
        file["x"] = np.ones((1, 1), "f4")
    cpu.job('name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";', top='recipes = "none";')
    run = [cpu.program, "run", "job.cfg", "--backend", "cpu"]
    cpu.program = "prlimit"
    assert "ulimit -Hn" in cpu.call("--nofile=256:256", *run, status=2).stderr
    cpu.call("--nofile=256:1024", *run)
    assert np.array_equal(cpu.read("outputs/a/none"), values.T)


def test_a_sources_fill_value_counts_in_a_virtual_dataset(cpu):
    with h5py.File(cpu.path / "in.h5", "w") as file:
        file["source"] = np.float32([[1, -9999]])
        file["source"].attrs["_FillValue"] = np.float32(-9999)
        layout = h5py.VirtualLayout((1, 2), "f4")
        layout[:] = h5py.VirtualSource(file["source"])
        file.create_virtual_dataset("w", layout)
    cpu.job('name = "a"; op = "gemm"; input = "random:1x2"; weight = "t:w";')
    assert "has NaN at [0, 1]" in cpu.run(status=1).stderr
