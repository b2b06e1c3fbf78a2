"""Whole feed-forward blocks, routing, the forms of weights, and the error figures."""

import h5py
import numpy as np
import pytest
import reference
from reference import assert_close, bf16, gaussian, rounded, sqnr_db

TOP = 'recipes = ["none", "nvfp4", "mxfp4"]; output_type = "fp32";'
TOKENS, EXPERTS, HIDDEN, WIDTH = 41, 5, 96, 40
IDS = np.random.default_rng(1).integers(-1, EXPERTS - 1, (TOKENS, 3))  # the last expert has none
IDS[7] = -1
SHARES = np.random.default_rng(2).random((TOKENS, 3)).astype(np.float32)
X = gaussian(3, TOKENS, HIDDEN)
X[7, 0] = 9  # the tensor's maximum is in a token that goes nowhere
GATE, UP = (gaussian(seed, EXPERTS, WIDTH, HIDDEN, size=0.4) for seed in (4, 5))
DOWN = gaussian(6, EXPERTS, HIDDEN, WIDTH)
GATE_BIAS, UP_BIAS, DOWN_BIAS = (
    np.random.default_rng(n).standard_normal((EXPERTS, n)).astype(np.float32)
    for n in (WIDTH, WIDTH, HIDDEN)
)
UP_BIAS = -2 * UP_BIAS
ROUTED = 'name = "a"; input = "t:x"; topk_ids = "t:ids"; topk_weights = "t:shares";'


def store(folder, **plain):
    with h5py.File(folder.path / "in.h5", "a") as file:
        for name, values in {"ids": IDS.astype(np.int8), "shares": SHARES, **plain}.items():
            file[name] = values


def gate_with(activation, gate, up):
    if activation == "swiglu_clamped":
        return reference.swiglu_clamped(gate, up)
    return getattr(reference, activation)(gate) * up


def per_expert(rows, experts, weights, recipe):
    return np.einsum("rk,rnk->rn", rows, np.array([rounded(w, recipe) for w in weights])[experts])


def weighted_sum(rows, tokens, slots):
    total = np.zeros((TOKENS, rows.shape[1]))
    np.add.at(total, tokens, rows * SHARES[tokens, slots, None])
    return total


def fuse(gate, up, order):
    return np.stack([gate, up], 1 if order == "halves" else 2).reshape(
        EXPERTS, 2 * WIDTH, *gate.shape[2:]
    )


@pytest.mark.parametrize(
    ("activation", "order", "transposed"),
    [
        ("silu", "halves", False),
        ("gelu_tanh", "halves", True),
        ("swiglu_clamped", "interleaved", True),
        ("silu", "interleaved", False),
    ],
)
def test_a_routed_mlp_with_fused_weights_and_biases(anywhere, activation, order, transposed):
    weights = {"fused": fuse(GATE, UP, order), "down": DOWN}
    anywhere.put({"x": X} | {n: w.swapaxes(1, 2) if transposed else w for n, w in weights.items()})
    store(anywhere, bias=fuse(GATE_BIAS, UP_BIAS, order), down_bias=DOWN_BIAS)
    layer = ROUTED + f'op = "mlp"; activation = "{activation}"; transposed = {transposed};'
    layer += f'gate_up = "t:fused"; gate_up_order = "{order}"; gate_up_bias = "t:bias";'
    anywhere.job(
        layer + 'down = "t:down"; down_bias = "t:down_bias"; save = ["output", "quantized"];',
        top=TOP,
    )
    anywhere.run()
    tokens, slots = np.nonzero(IDS >= 0)
    experts = IDS[tokens, slots]
    for row in anywhere.rows():
        recipe = row["recipe"]
        a = rounded(X, recipe)[tokens]
        gate = per_expert(a, experts, GATE, recipe) + GATE_BIAS[experts]
        middle = bf16(
            gate_with(activation, gate, per_expert(a, experts, UP, recipe) + UP_BIAS[experts])
        )
        rows = per_expert(rounded(middle, recipe), experts, DOWN, recipe) + DOWN_BIAS[experts]
        wanted, got = weighted_sum(rows, tokens, slots), anywhere.output(row)
        # A value of the middle that lies on a rounding boundary may go either way, in a few tokens.
        apart = np.linalg.norm(got - wanted, axis=1) > 1e-4 * np.linalg.norm(wanted, axis=1)
        assert apart.sum() <= 3 and sqnr_db(wanted, got) > 40 and not got[7].any()
        if recipe != "none":
            for name, values in (("up", UP), ("down", DOWN)):
                assert np.array_equal(
                    anywhere.read(f"quantized/a/{recipe}/{name}/codes")[1],
                    reference.quantize(values[1], recipe)[0],
                )


def test_a_dense_mlp_is_its_two_halves(anywhere):
    anywhere.put({"x": X.reshape(1, TOKENS, HIDDEN), "gate": GATE[0], "up": UP[0], "down": DOWN[0]})
    common = 'input = "t:x"; gate = "t:gate"; up = "t:up";'
    timed = 'timing = { warmup = 0; repeats = 2; cache = "warm"; baseline = true; };'
    anywhere.job(
        f'name = "a"; op = "mlp"; down = "t:down"; {common} {timed}',
        f'name = "middle"; op = "dual_gemm"; output_type = "bf16"; {common}',
        top=TOP,
    )
    anywhere.run()
    rows = anywhere.rows()
    for whole, half in zip(rows[:3], rows[3:], strict=True):
        middle, recipe = anywhere.output(half), whole["recipe"]
        assert_close(
            anywhere.output(whole), rounded(middle, recipe) @ rounded(DOWN[0], recipe).T, whole
        )
        assert whole["tflops"] * whole["gemm_us"] * 1e6 == pytest.approx(
            6 * TOKENS * HIDDEN * WIDTH
        )
        assert whole["baseline_us"] > 0
    middle = anywhere.output(rows[4])
    assert rows[1]["middle_sqnr_db"] == pytest.approx(sqnr_db(middle, rounded(middle, "nvfp4")))


def test_an_mlp_whose_groups_each_have_their_own_input(anywhere):
    xs = [X[:9], X[9:9], 8 * X[9:30]]
    for g, x in enumerate(xs):
        anywhere.put(
            {f"x{g}": x, f"gate{g}": GATE[g, g:], f"up{g}": UP[g, g:], f"down{g}": DOWN[g, g:, g:]}
        )
    store(anywhere, **{f"bias{g}": DOWN_BIAS[g, g:] for g in range(3)})
    common = 'groups = 3; input = "t:x{g}"; gate = "t:gate{g}"; up = "t:up{g}";'
    whole = 'name = "a"; op = "mlp"; down = "t:down{g}"; down_bias = "t:bias{g}";'
    anywhere.job(
        whole + common, 'name = "middle"; op = "dual_gemm"; output_type = "bf16";' + common, top=TOP
    )
    anywhere.run()
    rows = anywhere.rows()
    for row, half in zip(rows[:3], rows[3:], strict=True):
        for g in range(3):
            a, b = (rounded(t, row["recipe"]) for t in (anywhere.output(half, g), DOWN[g, g:, g:]))
            assert_close(anywhere.output(row, g), a @ b.T + DOWN_BIAS[g, g:], row)


def test_the_figures_of_a_routed_layer_and_of_its_experts(anywhere):
    x = X.copy()
    x[:, 33] *= 64
    anywhere.put({"x": x, "w": GATE})
    store(anywhere, bias=GATE_BIAS)
    anywhere.job(ROUTED + 'op = "grouped_gemm"; weight = "t:w"; bias = "t:bias";', top=TOP)
    anywhere.run("--set", "recipes=mxfp4")
    (row,), groups = anywhere.rows(), anywhere.read("groups/a/mxfp4")
    tokens, slots = np.nonzero(IDS >= 0)
    experts = IDS[tokens, slots]
    exact, rough = (
        per_expert(rounded(x, r)[tokens], experts, GATE, r) + GATE_BIAS[experts]
        for r in ("none", "mxfp4")
    )
    assert_close(anywhere.output(row), weighted_sum(rough, tokens, slots), row)

    def check(figures, exact, got, tokens, inputs, weights):
        with np.errstate(invalid="ignore"):
            each = [sqnr_db(a, b) for a, b in zip(exact, got, strict=True)]
        _, scales, _ = reference.quantize(inputs, "mxfp4")
        maxima = np.sort(np.abs(x[np.intersect1d(tokens, np.nonzero(IDS >= 0)[0])]).max(0))
        wanted = {
            "sqnr_db": sqnr_db(exact, got),
            "cosine": (exact * got).sum() / np.linalg.norm(exact) / np.linalg.norm(got),
            "max_error": np.abs(exact - got).max(),
            "worst_token": tokens[np.nanargmin(each)],
            "worst_token_sqnr_db": np.nanmin(each),
            "input_sqnr_db": sqnr_db(inputs, rounded(inputs, "mxfp4")),
            "weight_sqnr_db": sqnr_db(weights, rounded(weights, "mxfp4")),
            "input_clipped": (
                np.abs(inputs) > np.repeat(6 * 2.0 ** (scales - 127.0), 32, 1)
            ).mean(),
            "channel": 33,
            "channel_ratio": maxima[-1] / maxima[HIDDEN // 2],
        }
        assert {name: figures[name] for name in wanted} == pytest.approx(wanted, rel=2e-3)

    sums = [weighted_sum(rows, tokens, slots) for rows in (exact, rough)]
    check(row, *sums, np.arange(TOKENS), x, GATE)
    for g in range(EXPERTS - 1):
        own = experts == g
        check(groups[g], exact[own], rough[own], tokens[own], x[tokens[own]], GATE[g])
    assert list(groups["rows"]) == list(np.bincount(experts, minlength=EXPERTS))
    assert (row["tokens"], row["m"], row["empty_groups"]) == (TOKENS, len(tokens), 1)


def test_nan_in_a_fused_transposed_tensor_is_named_where_it_is_stored(cpu):
    fused = gaussian(1, 3, 32, 8)
    fused[2, 20, 5] = np.nan
    cpu.put({"fused": fused})
    layer = 'name = "{o}"; each = { o = ["halves", "interleaved"]; }; gate_up_order = "{o}";'
    cpu.job(
        layer + 'op = "dual_gemm"; input = "random:3x2x32"; gate_up = "t:fused"; transposed = true;'
    )
    cpu.run(status=1)
    assert all("gate_up t:fused has NaN at [2, 20, 5]" in row["error"] for row in cpu.rows())


def test_routing_must_order_its_tokens_as_the_input_does_and_bits_are_noted(cpu):
    store(
        cpu,
        same=np.zeros((2, 3, 1), int),
        swapped=np.zeros((3, 2, 1), int),
        bits=np.ones((6, 1), np.int16),
    )
    layer = 'name = "a"; op = "gemm"; input = "random:2x3x32"; weight = "random:2x4x32";'
    cpu.job(layer + 'topk_ids = "t:swapped"; topk_weights = "t:bits";')
    assert "is [3, 2, 1], but input" in cpu.run(status=2).stderr
    assert "topk_weights taken as bf16 bits" in cpu.run("--set", "topk_ids=t:same").stdout
