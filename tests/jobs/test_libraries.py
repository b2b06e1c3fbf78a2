"""Recipes against the bytes of real libraries, which tests/vectors/make.py recorded."""

import json

import numpy as np
import pytest
from conftest import ROOT

RECIPES = {
    "modelopt-nvfp4": "nvfp4",
    "modelopt-mxfp4": "mxfp4-modelopt",
    "torchao-nvfp4": "nvfp4-torchao",
    "torchao-mxfp4-floor": "mxfp4-torchao",
    "torchao-mxfp4-even": "mxfp4",
    "torchao-mxfp4-rceil": "mxfp4-rceil",
    "torchao-mxfp4-ceil": "mxfp4-ceil",
    "compressed-tensors-nvfp4": "nvfp4-compressed-tensors",
    "compressed-tensors-mxfp4": "mxfp4-compressed-tensors",
}

VECTORS = np.load(ROOT / "tests/vectors/libraries.npz")
SHAPES = json.loads(VECTORS["about"].item())["shapes"]


def split(flat):
    """An array of all the tensors end to end, as a matrix for each."""
    sizes = np.array([n * k for n, k in SHAPES.values()])
    pieces = np.split(flat, np.cumsum(sizes)[:-1] * flat.size // sizes.sum())
    return {name: p.reshape(SHAPES[name][0], -1) for name, p in zip(SHAPES, pieces, strict=True)}


TENSORS = split((VECTORS["bits"].astype(np.uint32) << 16).view(np.float32))


def recorded(library):
    codes, scales = (split(VECTORS[f"{library}.{part}"]) for part in ("codes", "scales"))
    factors = VECTORS[f"{library}.tensor_scale"]
    if library.startswith("compressed-tensors"):
        factors = 1 / factors  # it stores one to divide by
    return {name: (codes[name], scales[name], factors[i]) for i, name in enumerate(SHAPES)}


def quantized(folder, recipe):
    """Each tensor as an input and as a weight, since these have quantizers of their own."""
    folder.put(TENSORS)
    folder.job(
        *(f'name = "{n}"; op = "gemm"; input = "t:/{n}"; weight = "t:/{n}";' for n in TENSORS),
        top=f'recipes = ["{recipe}"]; save = ["quantized"]; accuracy = false;',
    )
    folder.run()
    for name in TENSORS:
        for operand in "input", "weight":
            path = f"quantized/{name}/{recipe}/{operand}"
            yield name, [folder.read(f"{path}/{p}") for p in ("codes", "scales", "tensor_scale")]


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)


def excused(library, recipe, x, scales):
    """The values whose codes are known to differ; README.md beside the vectors says why."""
    step = np.repeat(2.0 ** (scales - 127.0), 32, -1) if "mxfp4" in library else None
    if library.startswith("torchao-mxfp4") and recipe != "mxfp4-torchao":
        return (step == 2.0**-127) & (x != 0)
    if library == "compressed-tensors-mxfp4":
        return (x < 0) & (x >= -(2.0**-134) * step)
    return np.zeros(x.shape, bool)


@pytest.mark.parametrize(
    ("library", "recipe"), [*RECIPES.items(), ("torchao-mxfp4-floor", "mxfp4-floor")]
)
def test_bytes_are_the_librarys(anywhere, library, recipe):
    wanted = recorded(library)
    for name, (codes, scales, tensor_scale) in quantized(anywhere, recipe):
        their_codes, their_scales, their_tensor_scale = wanted[name]
        if name == "all-zero" and library in ("modelopt-nvfp4", "torchao-nvfp4"):
            assert np.all(their_scales & 0x7F == 0x7F)  # they divide 0 by 0
            assert tensor_scale == 1 and not codes.any() and np.all(scales < 0x7F)
            continue
        assert tensor_scale == their_tensor_scale, name
        assert np.array_equal(scales, their_scales), name
        skipped = excused(library, recipe, TENSORS[name], scales)
        assert name in ("least-scale", "underflow") or not skipped.any()
        assert np.array_equal(nibbles(codes)[~skipped], nibbles(their_codes)[~skipped]), name


def test_the_vectors_tell_the_libraries_apart():
    assert len({VECTORS[f"{library}.codes"].tobytes() for library in RECIPES}) == len(RECIPES)
    for a in RECIPES:
        for b in RECIPES:
            if a < b and "nvfp4" in a and "nvfp4" in b:
                assert not np.array_equal(VECTORS[f"{a}.scales"], VECTORS[f"{b}.scales"])
