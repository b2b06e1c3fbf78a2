"""The recipes and the ops in NumPy, from their definitions and with none of fp4run's code."""

import numpy as np

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([b * 2.0**-9 if b < 8 else (8 + b % 8) * 2.0 ** (b // 8 - 10) for b in range(127)])
BLOCK = {"nvfp4": 16, "mxfp4": 32}
RECIPES = list(BLOCK)
EPSILON = {"cpu_blas": 1e-5, "cpu_mixed": 1e-5, "sm90_mxfp4": 5e-4, "sm90_mxfp4_a8": 5e-4}


def to_bits(x):
    bits = np.ascontiguousarray(x, np.float32).view(np.uint32).astype(np.uint64)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def bf16(x):
    return (to_bits(x).astype(np.uint32) << 16).view(np.float32)


def gaussian(seed, *shape, size=1.0):
    return bf16(np.random.default_rng(seed).standard_normal(shape) * size)


def nearest(grid, magnitudes):
    """The index of the nearest grid point, and of the even one at a tie."""
    middles = (grid[1:] + grid[:-1]) / 2
    low = np.searchsorted(middles, magnitudes, "left")
    high = np.searchsorted(middles, magnitudes, "right")
    return np.where(low % 2 == 0, low, high)


def quantize(x, recipe, tensor_amax=None):
    """Gives the packed codes, the scale bytes and the tensor scale of a tensor."""
    block = BLOCK[recipe]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
    blocks = padded.reshape(*x.shape[:-1], padded.shape[-1] // block, block)
    amax = np.abs(blocks).max(-1, initial=0)
    tensor_scale = np.float32(1)
    if recipe == "nvfp4":
        if amax.any():
            tensor_scale = np.float32(tensor_amax or amax.max()) / np.float32(6 * 448)
        wanted = amax / (np.float32(6) * tensor_scale)
        scales = np.where(wanted == 0, 0x38, np.maximum(nearest(E4M3, wanted), 1))
        y = blocks / (E4M3[scales].astype(np.float32) * tensor_scale)[..., None]
        negative = y < 0
    else:
        fraction, exponent = np.frexp(amax.astype(np.float64))
        scales = np.where(amax == 0, 0, np.maximum(exponent + (fraction >= 0.875) + 124, 0))
        y = blocks / 2.0 ** (scales - 127)[..., None]
        negative = np.signbit(y)
    codes = (nearest(E2M1, np.abs(y)) + 8 * negative).astype(np.uint8).reshape(padded.shape)
    return codes[..., 0::2] | codes[..., 1::2] << 4, scales.astype(np.uint8), tensor_scale


def dequantize(packed, scales, tensor_scale, recipe, k):
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(
        *packed.shape[:-1], 2 * packed.shape[-1]
    )
    steps = E4M3[scales] if recipe == "nvfp4" else 2.0 ** (scales.astype(int) - 127)
    values = np.concatenate([E2M1, -E2M1])[codes] * np.repeat(steps, BLOCK[recipe], -1)
    return values[..., :k] * np.float64(tensor_scale)


def rounded(x, recipe, tensor_amax=None):
    if recipe in ("none", "fp8", "fp8-token"):
        return x.astype(np.float64) if recipe == "none" else fp8(x, per_row=recipe != "fp8")
    return dequantize(*quantize(x, recipe, tensor_amax), recipe, x.shape[-1])


def silu(x):
    return x * (1 + np.tanh(x / 2)) / 2


def gelu_tanh(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def sqnr_db(exact, got):
    exact = exact.astype(np.float64)
    return 10 * np.log10((exact**2).sum() / ((got - exact) ** 2).sum())


def assert_close(got, wanted, row):
    """Holds an fp32 output to its kernel's bound, which a gate passes on about threefold."""
    epsilon = EPSILON.get(row["kernel"], 1e-4)
    epsilon *= 3 if row["op"] == "dual_gemm" else 1
    assert got.shape == wanted.shape
    assert np.linalg.norm(got - wanted) <= epsilon * np.linalg.norm(wanted)


def swiglu_clamped(gate, up):
    gate = np.minimum(gate, 7)
    return gate * (1 + np.tanh(1.702 * gate / 2)) / 2 * (np.clip(up, -7, 7) + 1)


def rotate(x, h):
    """In float64. Inputs of few bits keep fp32's sums exact too, up to the last product."""
    signs = np.array([[(-1) ** (i & j).bit_count() for j in range(h)] for i in range(h)])
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % h)]).astype(np.float64)
    sums = (padded.reshape(-1, h) @ signs).reshape(padded.shape)
    return bf16((sums / h).astype(np.float32) * np.sqrt(np.float32(h)))


def fp8(x, per_row=False):
    amax = np.abs(x).max(-1 if per_row else None, keepdims=True, initial=0)
    scale = np.where(amax > 0, amax / np.float32(448), np.float32(1))
    return np.copysign(E4M3[nearest(E4M3, np.abs(x / scale))], x) * scale.astype(np.float64)


def saved(group, recipe):
    """The values of an operand in a result file, with their padding."""
    codes, scales, factor = (group[part][()] for part in ("codes", "scales", "tensor_scale"))
    values = dequantize(codes, scales, 1, recipe[:5], None)
    return values * np.reshape(factor, (*np.shape(factor), 1, 1)).astype(np.float64)
