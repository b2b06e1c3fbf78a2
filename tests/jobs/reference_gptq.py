"""GPTQ in float64, after Frantar et al. (2022) and with none of fp4run's code."""

import numpy as np
from reference import BLOCK, E2M1, E4M3, bf16, gaussian, nearest, quantize


def correlated_tokens(seed, count, k=160):
    """Their channels are correlated and of many sizes, as real ones are."""
    mixing = gaussian(2, k, k) * 0.9 ** np.arange(k)[:, None] + 0.2 * np.eye(k)
    return bf16(gaussian(seed, count, k) @ mixing * np.exp(gaussian(3, k, size=0.7)))


def round_columns(weight, upper, first, units):
    """Rounds len(units) columns in place, and gives each row's loss."""
    loss = 0
    for j, unit in enumerate(units, first):
        value = np.sign(weight[:, j]) * E2M1[nearest(E2M1, np.abs(weight[:, j]) / unit)] * unit
        error = (weight[:, j] - value) / upper[j, j]
        weight[:, j:] -= np.outer(error, upper[j, j:])
        weight[:, j] = value
        loss = loss + error**2
    return loss


def searched_units(weight, upper, first, tensor_scale):
    plain = nearest(E4M3, np.abs(weight[:, first : first + 16]).max(1) / 6 / tensor_scale)
    offsets = np.array([0, 1, -1, 2, -2, 3, -3, 4, 5, 6, 7, 8])
    units = E4M3[np.clip(plain + offsets[:, None], 1, 126)] * tensor_scale
    losses = [round_columns(weight.copy(), upper, first, [unit] * 16) for unit in units]
    return units[np.argmin(losses, 0), range(len(weight))]


def gptq(weight, x, recipe, amax=None):
    """As docs/recipes.md states it, with the paper's factor of the inverse Hessian."""
    k, x = weight.shape[1], x.astype(np.float64)
    weight, x = (np.pad(own, [(0, 0), (0, -k % BLOCK[recipe])]) for own in (weight, x))
    hessian = x.T @ x
    energy, run = hessian.diagonal(), 16 if recipe == "nvfp4" else 1
    blocks = np.arange(len(energy)) // run
    order = np.lexsort((-energy, blocks, -energy.reshape(-1, run).max(1)[blocks]))
    damped = hessian + (0.25 + 0.5 * k / len(x)) * energy.sum() / k * np.eye(len(energy))
    upper = np.linalg.cholesky(np.linalg.inv(damped[order][:, order])).T
    work = weight[:, order].astype(np.float64)
    if recipe == "mxfp4":
        exponents = quantize(weight, recipe)[1].astype(int) - 127
        round_columns(work, upper, 0, 2.0 ** exponents[:, order // 32].T)
    else:
        tensor_scale = np.float32(amax or np.abs(weight).max()) / np.float32(1536)
        for first in range(0, len(order), 16):
            unit = searched_units(work, upper, first, tensor_scale)
            round_columns(work, upper, first, [unit] * 16)
    return work[:, np.argsort(order)][:, :k]


def assert_fitted(got, wanted):
    """fp32 may take a near tie the other way, which changes the rest of that row."""
    same = np.isclose(got[:, : wanted.shape[1]], wanted, rtol=1e-6, atol=0).all(1)
    assert same.mean() > 0.95
