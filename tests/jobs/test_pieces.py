"""Layers too large for memory give the bytes, outputs and figures that they would whole."""

import h5py
import numpy as np
import pytest
from reference import assert_close, gaussian, rounded

RECIPES = """recipes = ("nvfp4", "mxfp4", "nvfp4-2d", "fp8",
    { name = "turned"; base = "nvfp4-4over6"; hadamard = 64; shared_scale = true; },
    { name = "weights-only"; base = "mxfp4-mse"; inputs = "none"; });"""
KEEP = 'output_type = "fp32"; save = ["output", "quantized"];'
CAP = {"cpu": "3500K", "cuda": "3M"}
FORMS = {
    "dense": 'op = "gemm"; input = "t:x"; weight = "t:w"; bias = "random:1100";',
    "rows": 'op = "dual_gemm"; input = "t:x"; rows = [290, 0, 10]; gate_up = "random:3x1000x200";',
    "batch": 'op = "gemm"; input = "random:3x150x200"; weight = "random:3x200x500";'
    "transposed = true;",
    "own-inputs": 'op = "grouped_gemm"; groups = 3; input = "t:xs/{g}"; weight = "t:ws/{g}";',
    "routed": 'op = "dual_gemm"; input = "t:x"; topk_ids = "t:ids"; topk_weights = "random:300x2";'
    'gate_up = "random:4x200x600"; gate_up_order = "interleaved"; transposed = true;'
    'gate_up_bias = "random:4x600"; activation = "swiglu_clamped";',
    "mlp": 'op = "mlp"; input = "t:x"; topk_ids = "t:ids"; gate_up = "random:4x600x200";'
    'gate_up_order = "interleaved"; down = "random:4x250x300"; down_bias = "random:4x250";',
}


def datasets(path):
    found = {}

    def keep(name, node):
        if isinstance(node, h5py.Dataset) and "/" in name:
            found[name] = node[()]

    with h5py.File(path) as file:
        file.visititems(keep)
    return found


def assert_same_in_pieces(folder, *flags, bound=1e-3, **env):
    """An mlp's middle is rounded to FP4, where a last bit in its sums can tip a code."""
    folder.run()
    whole, rows = datasets(folder.out), folder.rows()
    folder.run("--fresh", *flags, **env)
    assert all(row["pieces"] > 1 for row in folder.rows()) and not any(
        row["pieces"] for row in rows
    )
    cut = datasets(folder.out)
    assert cut.keys() == whole.keys()
    for name, values in whole.items():
        if name.startswith("outputs"):
            assert np.linalg.norm(cut[name] - values) <= bound * np.linalg.norm(values), name
        elif name.startswith("groups"):
            for field in ("rows", "sqnr_db", "weight_sqnr_db", "input_sqnr_db", "channel"):
                assert cut[name][field] == pytest.approx(values[field], abs=0.02, nan_ok=True)
        elif "middle" not in name:
            assert np.array_equal(cut[name], values), name
    for got, wanted in zip(folder.rows(), rows, strict=True):
        for field in ("quantized_checksum", "channel", "channel_ratio", "weight_clipped"):
            assert got[field] == wanted[field], field
        for field in ("sqnr_db", "weight_sqnr_db", "input_sqnr_db", "middle_sqnr_db"):
            assert got[field] == pytest.approx(wanted[field], abs=0.02), field
    folder.call("report", "out.h5", "--verify")
    assert not list(folder.path.glob("*spool*"))


@pytest.fixture
def stocked(anywhere):
    x, w = gaussian(1, 300, 200), gaussian(2, 1100, 200)
    x[299, 7], w[1099, 5] = 64, 32  # maxima that only the last piece sees
    shapes = [(400, 900, 70), (0, 30, 64), (5, 0, 16)]
    anywhere.put({"x": x, "w": w})
    anywhere.put({f"xs/{g}": gaussian(g, m, k) for g, (m, _, k) in enumerate(shapes)})
    anywhere.put({f"ws/{g}": gaussian(g, n, k) for g, (_, n, k) in enumerate(shapes)})
    with h5py.File(anywhere.path / "in.h5", "a") as file:
        file["ids"] = np.random.default_rng(0).choice([-1, 0, 1, 3], (300, 2))
    return anywhere, x, w


@pytest.mark.parametrize("form", FORMS)
def test_every_form_under_a_cap(stocked, form):
    folder = stocked[0]
    folder.job('name = "a";' + FORMS[form], top=RECIPES + KEEP)
    bound = 5e-3 if form == "mlp" else 1e-5 if folder.backend == "cpu" else 5e-4
    assert_same_in_pieces(folder, "--device-memory", CAP[folder.backend], bound=bound)


def test_outputs_hold_against_float64(stocked):
    folder, x, w = stocked
    folder.job(
        'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";',
        top='recipes = ["nvfp4", "mxfp4"];' + KEEP,
    )
    folder.run("--device-memory", CAP[folder.backend])
    for row in folder.rows():
        assert row["pieces"] > 1
        assert_close(
            folder.output(row), rounded(x, row["recipe"]) @ rounded(w, row["recipe"]).T, row
        )


def test_a_cap_of_a_quarter_of_the_weights(gpu):
    """256 MiB of them, as experts."""
    x, w = gaussian(1, 512, 4096), gaussian(2, 8, 4096, 4096)
    gpu.put({"x": x, "w": w})
    layer = 'name = "a"; op = "grouped_gemm"; input = "t:x"; weight = "t:w";'
    gpu.job(layer + f"rows = {[64] * 8};", top='recipes = ["nvfp4", "mxfp4"];' + KEEP)
    assert_same_in_pieces(gpu, "--device-memory", "64M", bound=5e-4)
    for row in gpu.rows():
        a, b = rounded(x, row["recipe"]), rounded(w[7], row["recipe"])
        assert_close(gpu.output(row)[-64:], a[-64:] @ b.T, row)


def test_a_static_scale_is_calibrated_in_pieces(stocked):
    folder = stocked[0]
    recipe = '{ name = "static"; base = "nvfp4"; input_amax = "calibrated"; hadamard = 16; }'
    layer = 'name = "a"; calibration = "random:2000x200";' + FORMS["dense"]
    folder.job(layer, top=f"recipes = ({recipe});" + KEEP)
    assert_same_in_pieces(folder, "--device-memory", CAP[folder.backend])


@pytest.mark.parametrize("packing", ["compressed-tensors-nvfp4", "gpt-oss"])
def test_stored_bytes_run_as_they_are(anywhere, packing):
    checkpoints = pytest.importorskip("checkpoints")
    recipe, chance = checkpoints.PACKINGS[packing], np.random.default_rng(0)
    codes = chance.integers(0, 256, (2, 1200, 128), np.uint8)
    scales = chance.integers(120, 126, (2, 1200, 16 if recipe == "nvfp4" else 8), np.uint8)
    factors = np.float32([0.25, 0.5] if recipe == "nvfp4" else [1, 1])
    parts = checkpoints.stored_parts(packing, "w", codes, scales, factors)
    checkpoints.save_tensors(anywhere.path / "model", parts)
    layer = 'name = "a"; op = "dual_gemm"; input = "random:2x40x256"; gate_up = "t:w";'
    anywhere.job(layer + 'gate_up_order = "interleaved";', top=f'recipes = ["{recipe}"];' + KEEP)
    job = anywhere.path / "job.cfg"
    job.write_text(job.read_text().replace("in.h5", "model"))
    assert_same_in_pieces(anywhere, "--device-memory", CAP[anywhere.backend])


def test_a_device_that_has_less_than_it_claims(cpu):
    cpu.with_fake_gpus(1)
    cpu.job(
        'name = "a"; op = "gemm"; input = "random:300x200"; weight = "random:4000x200";', top=KEEP
    )
    assert_same_in_pieces(cpu, "--device-memory", "16M", FAKE_MEMORY=4 << 20)


def test_nan_is_named_where_it_is_stored(cpu):
    w = gaussian(1, 3, 200, 700)
    w[2, 150, 611] = np.nan
    cpu.put({"w": w})
    cpu.job('name = "a"; op = "gemm"; input = "random:3x9x200"; weight = "t:w"; transposed = true;')
    assert "t:w has NaN at [2, 150, 611]" in cpu.run("--device-memory", "1M", status=1).stderr


def test_what_cannot_be_cut_small_enough_fails_alone(cpu):
    wide = 'name = "wide"; op = "gemm"; input = "random:4x100000"; weight = "random:16x100000";'
    timed = 'name = "timed"; op = "gemm"; input = "random:4x200"; weight = "random:9000x200";'
    small = 'name = "small"; op = "gemm"; input = "random:4x32"; weight = "random:4x32";'
    cpu.job(wide, timed + "timing = true;", small, top="")
    cpu.run("--device-memory", "3500K", status=1)
    assert [row["failure"] for row in cpu.rows()] == ["memory", "memory", ""]
    assert "give bytes" in cpu.run("--device-memory", "1X", status=2).stderr
