"""The recipes' variants and settings."""

import h5py
import numpy as np
import pytest
import reference
from reference import E2M1, E4M3, assert_close, gaussian, nearest, rounded, saved, sqnr_db

GEMM = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";'
KEEP = 'output_type = "fp32"; save = ["output", "quantized"];'

# Mean squared error on N(0,1), in units of 1e-3. The first five are from Quartet II (arXiv
# 2601.22813, table 1), and the rest from a separate model of each rule.
TABLE = {
    "nvfp4": 9.0,
    "nvfp4-4over6": 7.6,
    "nvfp4-2d": 12.4,
    "nvfp4-2d-4over6": 12.4,
    "nvfp4-stochastic": 23.5,
    "nvfp4-mse": 6.596,
    "mxfp4-floor": 13.186,
    "mxfp4": 12.520,
    "mxfp4-rceil": 13.299,
    "mxfp4-ceil": 20.72,
    "mxfp4-mse": 12.451,
}
LIBRARIES = [
    "nvfp4-torchao",
    "nvfp4-transformer-engine",
    "nvfp4-compressed-tensors",
    "mxfp4-modelopt",
    "mxfp4-torchao",
    "mxfp4-compressed-tensors",
]
ALL = [*TABLE, *LIBRARIES]


def listed(recipes, more=""):
    groups = (f'{{ name = "{name}"; base = "{name}"; {more} }}' for name in recipes)
    return f"recipes = ( {', '.join(groups)} );"


def run(folder, x, w, top, layer=GEMM):
    folder.put({"x": x, "w": w})
    folder.job(layer, top=top + KEEP)
    folder.run()
    return folder.rows()


def operand(folder, row, name):
    with h5py.File(folder.out) as file:
        return saved(file[f"quantized/a/{row['recipe']}/{name}"], row[f"{name}_recipe"])


def scales(folder, recipe, name="input"):
    return folder.read(f"quantized/a/{recipe}/{name}/scales")


def test_the_published_errors_on_gaussian_data(anywhere):
    anywhere.job(
        'name = "a"; op = "gemm"; input = "random:1x2048"; weight = "random:1024x2048";',
        top=listed(TABLE),
    )
    anywhere.run()
    errors = {row["recipe"]: 1e3 / 10 ** (row["weight_sqnr_db"] / 10) for row in anywhere.rows()}
    assert errors == pytest.approx(TABLE, rel=0.02)


@pytest.mark.parametrize("hadamard", [0, 32])
def test_kernels_multiply_what_every_recipe_saved(anywhere, hadamard):
    x, w = gaussian(1, 37, 300), gaussian(2, 150, 300)
    x[3], w[5, :64], w[7, 16:32] = 0, 0, w[7, 16:32] / 4096
    top = (
        listed(ALL, f"hadamard = {hadamard};")
        + 'timing = { warmup = 0; repeats = 1; cache = "warm"; };'
    )
    for row in run(anywhere, x, w, top):
        assert_close(
            anywhere.output(row),
            operand(anywhere, row, "input") @ operand(anywhere, row, "weight").T,
            row,
        )
        assert "mixed" not in row["kernel"] and row["sqnr_db"] > 12


def test_a_gpu_gives_the_bytes_and_figures_of_the_cpu(gpu):
    sizes = 2 ** gaussian(3, 50, 1, size=6).round()
    x, w = gaussian(1, 50, 2500) * sizes, gaussian(2, 70, 2500, size=1e-36)
    gpu.put({"x": x, "w": w})
    layers = [
        GEMM.replace('"a"', f'"h{h}"') + listed(ALL, f"hadamard = {h};")
        for h in (0, 16, 32, 64, 128)
    ]
    gpu.job(*layers, top='save = ["quantized"];')
    gpu.run()
    rows = gpu.rows()
    gpu.run("--fresh", "--backend", "cpu")
    for ours, theirs in zip(rows, gpu.rows(), strict=True):
        assert ours["quantized_checksum"] == theirs["quantized_checksum"], ours["recipe"]
        for name in (
            "weight_sqnr_db",
            "input_sqnr_db",
            "input_clipped",
            "flushed_blocks",
            "channel",
        ):
            assert ours[name] == pytest.approx(theirs[name])


def test_the_mx_rules_differ_where_they_should(anywhere):
    x = np.repeat(np.float32([[4], [6], [6.5], [7]]), 32, 1)
    wanted = {
        "mxfp4-floor": [127, 127, 127, 127],
        "mxfp4": [127, 127, 127, 128],
        "mxfp4-rceil": [127, 127, 128, 128],
        "mxfp4-ceil": [127, 128, 128, 128],
    }
    run(anywhere, x, x, listed(wanted))
    assert {name: list(scales(anywhere, name)[:, 0]) for name in wanted} == wanted


def test_a_faint_block_is_kept_or_counted_as_flushed(anywhere):
    x = np.repeat(np.float32([[2688, 2.0**-8]]), 16, 1)
    wanted = {"nvfp4": (0x01, 0), "nvfp4-torchao": (0x08, 1), "nvfp4-transformer-engine": (0, 1)}
    for row in run(anywhere, x, np.ones((1, 32)), listed(wanted)):
        assert (scales(anywhere, row["recipe"])[0, 1], row["flushed_blocks"]) == wanted[
            row["recipe"]
        ]
        assert row["input_flushed"] == row["flushed_blocks"] / 2


def test_the_order_of_operations_decides_a_tie(anywhere):
    x = np.zeros((1, 32), np.float32)
    x[0, [0, 16, 17]] = 5.4375, 2.234375, -0.6796875
    wanted = {"nvfp4": 12, "nvfp4-torchao": 12, "nvfp4-transformer-engine": 11}
    run(anywhere, x, x, listed(wanted))
    assert {n: anywhere.read(f"quantized/a/{n}/input/codes")[0, 8] >> 4 for n in wanted} == wanted


def test_four_over_six_finds_the_exact_scale(anywhere):
    x = np.zeros((1, 32), np.float32)
    x[0, 0], x[0, 16:20] = 1536, (10, 20, 30, 40)
    (row,) = run(anywhere, x, x, listed(["nvfp4-4over6"]))
    assert np.array_equal(operand(anywhere, row, "input"), x)


def test_tiles_are_for_weights_only(anywhere):
    x = gaussian(1, 40, 64)
    run(anywhere, x, x, listed(["nvfp4", "nvfp4-2d"]))
    plain = scales(anywhere, "nvfp4")
    assert np.array_equal(scales(anywhere, "nvfp4-2d"), plain)
    tiled = np.repeat(np.maximum.reduceat(plain, [0, 16, 32]), 16, 0)[:40]
    assert np.array_equal(scales(anywhere, "nvfp4-2d", "weight"), tiled)


@pytest.mark.parametrize("recipe", reference.RECIPES)
def test_mse_is_as_good_as_trying_every_scale(anywhere, recipe):
    x = reference.bf16(np.random.default_rng(1).standard_t(2, (64, 128)))
    (row,) = run(anywhere, x, x, listed([f"{recipe}-mse"]))
    blocks = np.abs(x.reshape(-1, reference.BLOCK[recipe])).astype(float)
    steps = E4M3[1:] * np.abs(x).max() / 2688 if recipe == "nvfp4" else 2.0 ** np.arange(-20, 20)
    least = np.min([((E2M1[nearest(E2M1, blocks / s)] * s - blocks) ** 2).sum(1) for s in steps], 0)
    errors = ((operand(anywhere, row, "input") - x) ** 2).reshape(blocks.shape).sum(1)
    assert errors == pytest.approx(least, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("h", [16, 32, 64, 128])
def test_the_rotation_is_sylvesters(anywhere, h):
    x, w = (np.round(gaussian(seed, 20, 200, size=16)) for seed in (1, 2))
    x[:, 7] *= 32
    for row in run(anywhere, x, w, listed([*reference.RECIPES, "none"], f"hadamard = {h};")):
        a, b = (rounded(reference.rotate(t, h), row["recipe"]) for t in (x, w))
        assert_close(anywhere.output(row), a @ b.T, row)
        if row["recipe"] != "none":
            assert np.array_equal(operand(anywhere, row, "input")[:, : a.shape[1]], a)
            assert row["input_sqnr_db"] == pytest.approx(sqnr_db(reference.rotate(x, h), a))


def test_finite_input_gives_finite_bytes(anywhere):
    x = np.float32([[3.38e38] * 128, [2.0**-133] * 128, [0] * 128])
    anywhere.put({f"x{i}": x[i : i + 1] for i in range(3)})
    layer = 'name = "{i}"; each = { i = "0..2"; }; op = "gemm"; input = "t:x{i}"; weight = "t:x2";'
    rotated = layer.replace('"{i}"', '"h{i}"') + listed(ALL, "hadamard = 128;")
    anywhere.job(layer + listed([*ALL, "fp8"]), rotated, top=KEEP)
    anywhere.run()
    assert all(not anywhere.output(row).any() and row["overflows"] == 0 for row in anywhere.rows())


@pytest.mark.parametrize(
    ("weights", "inputs"),
    [("nvfp4", "none"), ("none", "mxfp4"), ("mxfp4", "nvfp4"), ("fp8", "fp8"), ("mxfp4", "fp8")],
)
def test_each_operand_may_have_its_own_recipe(anywhere, weights, inputs):
    x, w = gaussian(1, 37, 200), gaussian(2, 50, 200)
    top = listed([weights], f'inputs = "{inputs}";') + 'timing = { repeats = 1; cache = "warm"; };'
    (row,) = run(anywhere, x, w, top)
    assert_close(anywhere.output(row), rounded(x, inputs) @ rounded(w, weights).T, row)
    assert (row["input_sqnr_db"] is None) == (inputs == "none")
    if inputs != "none":
        assert row["input_sqnr_db"] == pytest.approx(sqnr_db(x, rounded(x, inputs)))


def test_gate_and_up_may_share_a_tensor_scale(anywhere):
    x, gate, up = gaussian(1, 9, 64), gaussian(2, 30, 64, size=0.1), gaussian(3, 30, 64, size=0.3)
    anywhere.put({"up": up})
    layer = 'name = "a"; op = "dual_gemm"; input = "t:x"; gate = "t:w"; up = "t:up";'
    (row,) = run(anywhere, x, gate, listed(["nvfp4"], "shared_scale = true;"), layer)
    sides = [rounded(x, "nvfp4") @ rounded(w, "nvfp4", np.abs(up).max()).T for w in (gate, up)]
    assert_close(anywhere.output(row), reference.silu(sides[0]) * sides[1], row)
    assert anywhere.read("quantized/a/nvfp4/gate/amax") == np.abs(up).max()


@pytest.mark.parametrize("amax", ["1.5", '"calibrated"'])
def test_a_static_maximum_clips_what_lies_beyond_it(anywhere, amax):
    x, w = gaussian(1, 40, 64), gaussian(2, 30, 64)
    anywhere.put({"seen": np.full((2, 64), -1.5)})
    (row,) = run(
        anywhere, x, w, listed(["nvfp4"], f"input_amax = {amax};"), GEMM + 'calibration = "t:seen";'
    )
    assert_close(anywhere.output(row), rounded(x, "nvfp4", 1.5) @ rounded(w, "nvfp4").T, row)
    assert row["input_amax"] == 1.5 and row["input_clipped"] >= (np.abs(x) > 1.5).mean() > 0.1


def test_an_expert_that_calibration_never_reached(cpu):
    cpu.put({f"x{g}": gaussian(g, 4, 32) for g in range(4)})
    cpu.put({f"seen{g}": gaussian(g, 4 if g < 3 else 0, 32) for g in range(4)})
    layer = 'name = "moe"; op = "gemm"; input = "t:x{g}"; weight = "random:4x8x32";'
    static = '{ name = "%s"; base = "nvfp4"; input_amax = "calibrated"; fallback = "%s"; }'
    recipes = ", ".join(static % (name, name) for name in ("error", "dynamic"))
    cpu.job(layer + 'calibration = "t:seen{g}";', top=f"recipes = ( {recipes} );")
    cpu.run(status=1)
    strict, lenient = cpu.rows()
    assert "layer moe: calibration never reached expert 3" in strict["error"]
    assert lenient["status"] == "done" and "dynamic scale" in lenient["notes"]


def test_nan_in_the_calibration_fails_only_calibrated_recipes(cpu):
    cpu.put({"x": gaussian(1, 4, 32), "w": gaussian(2, 4, 32), "seen": np.full((1, 32), np.nan)})
    static = '{ name = "static"; base = "nvfp4"; input_amax = "calibrated"; }'
    cpu.job(GEMM + 'calibration = "t:seen";', top=f'recipes = ( "nvfp4", {static} );')
    cpu.run(status=1)
    plain, calibrated = cpu.rows()
    assert plain["status"] == "done" and "t:seen has NaN at [0, 0]" in calibrated["error"]
