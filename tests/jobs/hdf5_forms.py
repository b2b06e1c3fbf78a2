"""The ways in which a tensor comes in HDF5. Each writes VALUES as dataset `w` of a file."""

import os

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from reference import bf16, gaussian, to_bits

# Exact in bf16 and fp16, of both signs, and so coarse that every filter shrinks them.
VALUES = bf16(np.round(gaussian(1, 24, 64) * 2) / 2)
BITS, HALVES = to_bits(VALUES), VALUES.astype("f2").view("u2")
SHAPE = VALUES.shape


def plain(data, attributes=None, file_options=None, **options):
    def write(path):
        with h5py.File(path, "w", **file_options or {}) as file:
            file.create_dataset("w", data=data, **options).attrs.update(attributes or {})

    return write


def typed(make_type, data=BITS, creation=None):
    """With the bytes of `data` as they are."""

    def write(path):
        with h5py.File(path, "w") as file:
            own, properties = make_type(), h5p.create(h5p.DATASET_CREATE)
            if creation:
                creation(properties)
            dataset = h5d.create(file.id, b"w", own, h5s.create_simple(SHAPE), properties)
            dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(data), mtype=own)

    return write


def narrow_float(exponent=8, fraction=7, order=h5t.ORDER_LE, bias=None):
    made, bits = h5t.IEEE_F32LE.copy(), 1 + exponent + fraction
    made.set_fields(bits - 1, fraction, exponent, 0, fraction)
    made.set_precision(bits)
    made.set_size(bits // 8)
    made.set_ebias(bias or 2 ** (exponent - 1) - 1)
    made.set_order(order)
    return made


def opaque(tag):
    made = h5t.create(h5t.OPAQUE, 2)
    made.set_tag(tag)
    return made


def edited(edit, write=None, **options):
    def both(path):
        if write:
            write(path)
        with h5py.File(path, "a" if write else "w", **options) as file:
            edit(file, path.parent)

    return both


def jammed(path):
    """A user block that was put in front afterwards, as h5jam does."""
    plain(BITS)(path)
    path.write_bytes(b"#" * 1024 + path.read_bytes())


def matlab(data, kind):
    def write(path):
        plain(data, {"MATLAB_class": np.bytes_(kind)}, {"userblock_size": 512})(path)
        with open(path, "r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file")

    return write


def soft_link(file, folder):
    file["deep/data"] = BITS
    file["there"] = h5py.SoftLink("/deep")
    file["w"] = h5py.SoftLink("/there/data")


def external_link(file, folder):
    plain(BITS)(folder / "other.h5")
    file["decoy"] = np.zeros_like(BITS)  # at the same offset
    file["w"] = h5py.ExternalLink("other.h5", "/w")


def raw_file(file, folder):
    (folder / "w.raw").write_bytes(b"head" + BITS.tobytes())
    file.create_dataset("w", SHAPE, "u2", external=[("w.raw", 4, h5py.h5f.UNLIMITED)])


def virtual(*parts, dtype="u2", source=lambda rows: plain(BITS[rows])):
    """Each part is the rows that one file holds."""

    def edit(file, folder):
        layout = h5py.VirtualLayout(SHAPE, dtype)
        for i, rows in enumerate(parts):
            source(rows)(folder / f"part{i} 100%.h5")
            layout[rows] = h5py.VirtualSource(f"part{i} 100%%.h5", "w", BITS[rows].shape)
        file.create_virtual_dataset("w", layout)

    return edited(edit)


def endless(*sources):
    """Each source is (file name, first row, stride, block), and is mapped without an end."""

    def edit(file, folder):
        properties = h5p.create(h5p.DATASET_CREATE)
        space = h5s.create_simple((0, 64), (h5s.UNLIMITED, 64))
        for name, first, stride, block in sources:
            space.select_hyperslab((first, 0), (h5s.UNLIMITED, 1), (stride, 1), (block, 64))
            if "%b" in name:
                taken = h5s.create_simple((block, 64))
                for i, row in enumerate(range(first, 24, stride)):
                    plain(BITS[row : row + block])(folder / name.replace("%b", str(i)))
            else:
                taken = h5s.create_simple((0, 64), (h5s.UNLIMITED, 64))
                taken.select_hyperslab((0, 0), (1, 1), None, (h5s.UNLIMITED, 64))
                plain(BITS[first::stride], maxshape=(None, 64))(folder / name)
            properties.set_virtual(space, name.encode(), b"w", taken)
        h5d.create(file.id, b"w", h5t.STD_U16LE, space, properties)

    return edited(edit)


def netcdf(kind, data, rows=24, **options):
    def write(path):
        library = pytest.importorskip("netCDF4")
        with library.Dataset(path, "w", format=options.pop("format", "NETCDF4")) as file:
            file.createDimension("n", None if "chunksizes" in options else 24)
            file.createDimension("k", 64)
            variable = file.createVariable("w", kind, ("n", "k"), **options)
            if rows:
                variable[:rows] = data[:rows]

    return write


def keras(path):
    """Its kernel is [K, N], which here is stored as it comes."""
    os.environ["KERAS_BACKEND"] = "torch"
    pytest.importorskip("torch")
    library = pytest.importorskip("keras")
    dense = library.layers.Dense(64, dtype="bfloat16")
    model = library.Sequential([library.Input((24,)), dense])
    dense.kernel.assign(VALUES)
    model.save_weights(path.with_name("model.weights.h5"))
    path.with_name("model.weights.h5").rename(path)
    with h5py.File(path, "a") as file:
        file["w"] = file["layers/dense/vars/0"]


def zstd(path):
    plain(BITS, **pytest.importorskip("hdf5plugin").Zstd())(path)


HALF, REST = slice(0, 12), slice(12, 24)
CHUNKS = {"chunks": (7, 24)}  # which divide neither dimension
ASSUMED, STATED = "taken as bf16 bits", ""

# How each is written, and a word that the row's notes must have.
FORMS = {
    "uint16": (plain(BITS), ASSUMED),
    "int16": (plain(BITS.view("i2")), ASSUMED),
    "uint16, big-endian": (plain(BITS.astype(">u2")), ASSUMED),
    "int16, big-endian": (plain(BITS.view("i2").astype(">i2")), ASSUMED),
    "bit field": (typed(h5t.STD_B16LE.copy), ASSUMED),
    "opaque": (plain(BITS.view("V2")), ASSUMED),
    "opaque_dtype": (plain(BITS.view(h5py.opaque_dtype(np.dtype("V2")))), ASSUMED),
    "opaque, from ml_dtypes": (typed(lambda: opaque(b"NUMPY:<V2")), ASSUMED),
    "opaque, tagged anything": (typed(lambda: opaque(b"my weights")), ASSUMED),
    "opaque, tagged bfloat16": (typed(lambda: opaque(b"bfloat16")), STATED),
    "opaque, tagged fp16": (typed(lambda: opaque(b"NUMPY:<f2"), HALVES), "fp16"),
    "opaque, tagged >f2": (typed(lambda: opaque(b"NUMPY:>f2"), HALVES.byteswap()), "fp16"),
    "dtype, as Keras has it": (plain(BITS.view("V2"), {"dtype": "bfloat16"}), STATED),
    "dtype of fixed length": (plain(BITS, {"dtype": np.bytes_("torch.bfloat16")}), STATED),
    "dtype, as TensorFlow has it": (plain(HALVES, {"dtype": "<dtype: 'float16'>"}), "fp16"),
    "bf16": (typed(narrow_float), STATED),
    "bf16, big-endian": (typed(lambda: narrow_float(order=h5t.ORDER_BE), BITS.byteswap()), STATED),
    **{
        f"fp{8 * size} {order}": (plain(VALUES.astype(f"{order}f{size}")), f"fp{8 * size}")
        for size in (2, 4, 8)
        for order in "<>"
    },
    "floats, whatever attributes say": (
        edited(
            lambda file, _: file.attrs.update(dtype="bfloat16"),
            plain(VALUES.astype("f2"), {"dtype": "bfloat16"}),
        ),
        "fp16",
    ),
    "compact": (typed(narrow_float, creation=lambda own: own.set_layout(h5d.COMPACT)), STATED),
    "chunks": (plain(BITS, **CHUNKS), ASSUMED),
    "chunks that may grow": (plain(VALUES, maxshape=(None, None), chunks=(100, 100)), "fp32"),
    "gzip": (plain(BITS.view("i2").astype(">i2"), compression="gzip", **CHUNKS), ASSUMED),
    "gzip, shuffled, summed": (plain(VALUES, compression=9, shuffle=True, fletcher32=True), "fp32"),
    "szip": (plain(BITS, compression="szip"), ASSUMED),
    "scale-offset": (plain(BITS, scaleoffset=0), ASSUMED),
    "lzf": (plain(BITS, compression="lzf", **CHUNKS), ASSUMED),
    "lzf, opaque": (plain(BITS.view("V2"), compression="lzf"), ASSUMED),
    "lzf, shuffled, summed": (
        plain(VALUES, compression="lzf", shuffle=True, fletcher32=True),
        "fp32",
    ),
    "the format of 1.10": (plain(BITS, None, {"libver": ("v110", "v110")}, **CHUNKS), ASSUMED),
    "user block": (plain(BITS, None, {"userblock_size": 4096}), ASSUMED),
    "user block, added later": (jammed, ASSUMED),
    "MATLAB": (matlab(VALUES, "single"), "fp32"),
    "MATLAB, bits": (matlab(BITS, "uint16"), ASSUMED),
    "soft links": (edited(soft_link), ASSUMED),
    "external link": (edited(external_link), ASSUMED),
    "raw file": (edited(raw_file), ASSUMED),
    "raw file, after a user block": (edited(raw_file, userblock_size=512), ASSUMED),
    "virtual": (virtual(HALF, REST), ASSUMED),
    "virtual, interleaved": (virtual(slice(0, 24, 2), slice(1, 24, 2)), ASSUMED),
    "virtual, of picked rows": (virtual([0, 1, 5], [2, 3, 4, *range(6, 24)]), ASSUMED),
    "virtual, over fp16 bits": (
        virtual(HALF, REST, source=lambda rows: plain(HALVES[rows], {"dtype": "float16"})),
        "fp16",
    ),
    "virtual, over lzf": (
        virtual(HALF, REST, source=lambda rows: plain(BITS[rows], compression="lzf")),
        ASSUMED,
    ),
    "virtual, endless": (endless(("even.h5", 0, 2, 1), ("odd.h5", 1, 2, 1)), ASSUMED),
    "virtual, numbered files": (endless(("block%b.h5", 0, 8, 8)), ASSUMED),
    "netCDF, bits": (netcdf("u2", BITS), ASSUMED),
    "netCDF, deflated": (netcdf("f4", VALUES, zlib=True, chunksizes=(5, 64)), "fp32"),
    "netCDF, bit-rounded": (
        netcdf("f4", VALUES, significant_digits=7, quantize_mode="BitRound"),
        "fp32",
    ),
    "Keras": (keras, STATED),
}
