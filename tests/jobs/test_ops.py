"""Every op and every way of grouping, from HDF5 to HDF5, against NumPy in float64."""

import h5py
import numpy as np
import pytest
import reference
from conftest import BOTH, gpu_kernels
from reference import assert_close, gaussian, rounded, silu, sqnr_db

FP32 = BOTH + 'output_type = "fp32";'
GEMM = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";'
DUAL = 'name = "a"; op = "dual_gemm"; input = "t:x"; gate = "t:gate"; up = "t:up";'


def grouped(x, weights, rows, recipe):
    parts = np.split(rounded(x, recipe), np.cumsum(rows)[:-1])
    return np.concatenate([a @ rounded(w, recipe).T for a, w in zip(parts, weights, strict=True)])


def test_gemm_keeps_leading_dimensions_and_measures_its_error(anywhere):
    x, w = gaussian(1, 2, 17, 200), gaussian(2, 70, 200)
    anywhere.put({"x": x, "w": w})
    anywhere.job(GEMM, top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        a, b, got = rounded(x, row["recipe"]), rounded(w, row["recipe"]), anywhere.output(row)
        assert_close(got, a @ b.T, row)
        assert row["sqnr_db"] == pytest.approx(sqnr_db(x @ w.astype(float).T, got), abs=1e-3)
        assert row["input_sqnr_db"] == pytest.approx(sqnr_db(x, a), abs=1e-3)
        assert row["weight_sqnr_db"] == pytest.approx(sqnr_db(w, b), abs=1e-3)
        assert row["tflops"] * row["gemm_us"] * 1e6 == pytest.approx(2 * 34 * 70 * 200)


@pytest.mark.parametrize("activation", ["silu", "gelu_tanh"])
def test_grouped_dual(anywhere, activation):
    x, gate, up = gaussian(1, 50, 96), gaussian(2, 3, 40, 96, size=0.1), gaussian(3, 3, 40, 96)
    rows = [20, 0, 30]
    anywhere.put({"x": x, "gate": gate, "up": up})
    anywhere.job(DUAL + f'rows = {rows}; activation = "{activation}";', top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        sides = [grouped(x, w, rows, row["recipe"]) for w in (gate, up)]
        assert_close(anywhere.output(row), getattr(reference, activation)(sides[0]) * sides[1], row)


@pytest.mark.parametrize("rows", [[0, 5, 0, 3, 0], [0, 0, 0], [g % 3 for g in range(300)]])
def test_rows_from_a_tensor_with_empty_groups(anywhere, rows):
    x, w = gaussian(1, sum(rows), 48), gaussian(2, len(rows), 24, 48)
    anywhere.put({"x": x, "w": w})
    with h5py.File(anywhere.path / "in.h5", "a") as file:
        file["rows"] = np.array(rows, np.uint8)
    anywhere.job(GEMM.replace('"gemm"', '"grouped_gemm"') + 'rows = "t:rows";', top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        assert_close(anywhere.output(row), grouped(x, w, rows, row["recipe"]), row)
        groups = anywhere.read(f"groups/a/{row['recipe']}")
        assert list(groups["rows"]) == rows
        assert list(np.isnan(groups["sqnr_db"])) == [count == 0 for count in rows]


def test_batch(anywhere):
    x, w = gaussian(1, 3, 9, 64), gaussian(2, 3, 20, 64)
    anywhere.put({"x": x, "w": w})
    anywhere.job(GEMM, top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        wanted = grouped(x.reshape(27, 64), w, [9] * 3, row["recipe"]).reshape(3, 9, 20)
        assert_close(anywhere.output(row), wanted, row)


def test_groups_that_each_have_their_own_shape(anywhere):
    shapes = [(33, 24, k) for k in (32, 40, 288, 384, 1664, 2880)]
    shapes += [(m, 10 + m, 80) for m in (0, 1, 31, 129)] + [(3, 0, 16), (3, 5, 0)]
    steps = 2.0 ** (np.arange(2880) // 32 % 3)
    xs = [gaussian(g, m, k) * steps[:k].astype(np.float32) for g, (m, _, k) in enumerate(shapes)]
    ws = [gaussian(99 + g, n, k) for g, (_, n, k) in enumerate(shapes)]
    anywhere.put({f"x/{g}": x for g, x in enumerate(xs)} | {f"w/{g}": w for g, w in enumerate(ws)})
    layer = 'name = "a"; op = "grouped_gemm"; input = "t:x/{g}"; weight = "t:w/{g}"; groups = 12;'
    anywhere.job(layer, top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        for g, (x, w) in enumerate(zip(xs, ws, strict=True)):
            assert_close(
                anywhere.output(row, g),
                rounded(x, row["recipe"]) @ rounded(w, row["recipe"]).T,
                row,
            )


def test_saved_bytes_are_the_recipes(anywhere):
    x = gaussian(1, 2, 30, 200) * 2 ** gaussian(2, 2, 30, 1, size=4).round()
    x[0, 0], x[0, 1, :8] = 0, -0.0
    gate, up = gaussian(3, 2, 20, 200) * np.float32([[[1]], [[64]]]), gaussian(4, 2, 20, 200)
    anywhere.put({"x": x, "gate": gate, "up/0": up[0], "up/1": up[1]})
    anywhere.job(DUAL.replace("t:up", "t:up/{g}") + 'save = ["quantized"];')
    anywhere.run()
    with h5py.File(anywhere.out) as file:
        assert "outputs" not in file
        for recipe in reference.RECIPES:
            saved = file[f"quantized/a/{recipe}"]
            cases = [("input", (), x), ("up/0", (), up[0]), ("up/1", (), up[1])]
            for name, index, values in cases + [("gate", g, gate[g]) for g in range(2)]:
                codes, scales, tensor_scale = reference.quantize(values, recipe)
                assert np.array_equal(saved[name]["codes"][index], codes)
                assert np.array_equal(saved[name]["scales"][index], scales)
                assert saved[name]["tensor_scale"][index] == tensor_scale
                assert saved[name]["amax"][index] == np.abs(values).max()
            assert dict(saved["up/1"].attrs) == {"k": 200, "source": "t:up/1"}


def test_every_bf16_value_quantizes_to_the_same_bytes_under_many_scales(anywhere):
    values = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32)
    window = np.lib.stride_tricks.sliding_window_view(values, 1024)[::37]
    rng = np.random.default_rng(5)
    xs = [
        rng.choice(row, (16, 256)) * rng.choice(np.float32([-1, 1]), (16, 256))
        for row in window[::4]
    ]
    anywhere.put({f"x/{g}": x for g, x in enumerate(xs)})
    layer = (
        f'name = "a"; op = "gemm"; input = "t:x/{{g}}"; weight = "t:x/{{g}}"; groups = {len(xs)};'
    )
    anywhere.job(layer + 'save = ["quantized"]; accuracy = false;')
    anywhere.run()
    with h5py.File(anywhere.out) as file:
        for recipe in reference.RECIPES:
            for g, x in enumerate(xs):
                codes, scales, _ = reference.quantize(x, recipe)
                assert np.array_equal(file[f"quantized/a/{recipe}/input/{g}/codes"], codes)
                assert np.array_equal(file[f"quantized/a/{recipe}/input/{g}/scales"], scales)


def test_narrow_outputs_are_rounded_once_and_overflows_counted(anywhere):
    anywhere.put({"x": gaussian(1, 40, 64, size=100), "w": gaussian(2, 40, 64, size=100)})
    each = 'each = { type = ["fp32", "bf16", "fp16"]; }; output_type = "{type}";'
    anywhere.job(GEMM.replace('"a"', '"{type}"') + each, top="")
    said = anywhere.run().stderr
    rows = anywhere.rows()
    wide, bf16, fp16 = map(anywhere.output, rows)
    assert np.array_equal(bf16, reference.bf16(wide))
    with np.errstate(over="ignore"):
        assert np.array_equal(fp16, wide.astype(np.float16))
    assert [row["overflows"] for row in rows] == [0, 0, np.isinf(fp16).sum()]
    assert f"{rows[2]['overflows']} outputs overflowed" in said


@pytest.mark.parametrize("value", [0, 2.0**-126])
def test_zero_and_faint_tensors_stay_finite(anywhere, value):
    x = np.full((4, 32), value, np.float32)
    x[2] = 0
    anywhere.put({"x": x, "w": np.full((8, 32), 2.0**100)})
    anywhere.job(GEMM, top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        wanted = np.repeat(x[:, :1], 8, 1).astype(float) * 32 * 2.0**100
        np.testing.assert_allclose(
            anywhere.output(row), wanted, rtol=1e-3
        )  # the scale is subnormal


def test_gate_and_up_keep_their_own_tensor_scales(anywhere):
    values = {"x": 0.25, "gate": 0.125, "up": 0.5}
    anywhere.put({name: np.full((4, 32), value) for name, value in values.items()})
    anywhere.job(DUAL, top=FP32)
    anywhere.run()
    for row in anywhere.rows():
        assert_close(anywhere.output(row), np.full((4, 4), silu(1.0) * 4), row)


def test_a_small_layer_after_a_large_one_equals_a_fresh_run(anywhere):
    layer = 'name = "m{m}"; op = "gemm"; input = "random:{m}x80"; weight = "random:72x80";'
    anywhere.job(layer + "each = { m = [1, 31, 33, 129, 700]; };")
    anywhere.run()
    after = [row["checksum"] for row in anywhere.rows() if row["layer"] == "m31"]
    anywhere.run("--fresh", "--only", "m31")
    assert [row["checksum"] for row in anywhere.rows()] == after


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
def test_other_floats_are_rounded_and_the_result_says_so(anywhere, dtype):
    x, w = np.random.default_rng(1).standard_normal((2, 24, 64)).astype(np.float32).astype(dtype)
    with h5py.File(anywhere.path / "in.h5", "a") as file:
        file["x"] = x
        file.create_dataset("w", data=w, chunks=(5, 7), compression="gzip")
    anywhere.job(GEMM, top=FP32)
    assert "input rounded to bf16 from fp" in anywhere.run().stdout
    for row in anywhere.rows():
        a, b = (rounded(reference.bf16(t), row["recipe"]) for t in (x, w))
        assert_close(anywhere.output(row), a @ b.T, row)


def test_timing_keeps_samples_and_a_baseline(anywhere):
    layer = 'name = "a"; op = "grouped_gemm"; input = "random:64x256"; weight = "random:4x128x256";'
    timing = "timing = { warmup = 1; repeats = 7; baseline = true; };"
    anywhere.job(layer + "rows = { groups = 4; };" + timing)
    anywhere.run()
    for row in anywhere.rows():
        for name in ("gemm", "baseline"):
            samples = anywhere.read(f"timings/a/{row['recipe']}/{name}_us")
            figures = [row[f"{name}{part}_us"] for part in ("_p5", "", "_p95")]
            assert len(samples) == 7
            assert figures == pytest.approx(np.percentile(samples, [5, 50, 95]))
        shares = row["tflops"] / row["peak_tflops"], row["gbps"] / row["peak_gbps"]
        assert row["cache"] == "cold" and row["roofline"] == max(shares)


def test_a_gpu_quantizes_random_tensors_as_the_cpu_does(gpu):
    layer = 'name = "a"; op = "gemm"; input = "random:300x4100"; weight = "random:1000x4100";'
    gpu.job(layer + 'save = ["quantized"];')
    gpu.run()
    rows = gpu.rows()
    gpu.run("--fresh", "--backend", "cpu")
    assert [r["quantized_checksum"] for r in rows] == [r["quantized_checksum"] for r in gpu.rows()]
    if "sm90_nvfp4" in gpu_kernels():
        assert [row["kernel"] for row in rows] == ["sm90_nvfp4", "sm90_mxfp4"]


@pytest.mark.parametrize("kernel", ["sm90", "gpu_mma"])
@pytest.mark.parametrize(("n", "k"), [(32768, 32), (32, 32768)])
def test_offsets_past_32_bits(gpu, kernel, n, k):
    """With `timing`, the corners of the output are held against float64."""
    if not any(name.startswith(kernel) for name in gpu_kernels()):
        pytest.skip(f"this GPU has no {kernel}")
    layer = f'name = "a"; op = "gemm"; input = "random:65537x{k}"; weight = "random:{n}x{k}";'
    gpu.job(layer + "save = []; timing = { warmup = 0; repeats = 1; };")
    gpu.run("--kernel", kernel)
    for row in gpu.rows():
        assert row["overflows"] == 0 and 15.5 < row["sqnr_db"] < 18
