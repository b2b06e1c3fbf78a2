"""The GPTQ recipes, with their fallbacks and the tokens that they hold out."""

import h5py
import numpy as np
import pytest
from reference import RECIPES, bf16, gaussian, rotate, rounded, saved, silu, sqnr_db
from reference_gptq import assert_fitted, gptq
from reference_gptq import correlated_tokens as tokens

N, K = 70, 160  # more than one tile of rows, and more than one panel of columns
WEIGHT = gaussian(1, N, K, size=0.05)
GEMM = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";'
CALIBRATED = f'{GEMM} calibration = "t:c";'


def fit(folder, recipe, layer=CALIBRATED, settings="", **options):
    own = f'{{ name = "fit"; base = "{recipe}-gptq"; inputs = "none"; {settings} }}'
    saving = 'save = ["output", "quantized"]; output_type = "fp32";'
    folder.job(layer, top=f"recipes = ( {own} ); {saving}")
    folder.run("--fresh", **options)
    return folder.rows()[0]


def weights_of(folder, recipe, name="weight"):
    with h5py.File(folder.out) as file:
        return saved(file[f"quantized/a/fit/{name}"], recipe)


@pytest.mark.parametrize("k", [K, 100])
@pytest.mark.parametrize("recipe", RECIPES)
def test_weights_are_those_of_the_paper_and_beat_nearest_rounding(anywhere, recipe, k):
    w, x, c = WEIGHT[:, :k], tokens(4, 200, k), tokens(5, 1500, k)
    anywhere.put({"w": w, "x": x, "c": c})
    row = fit(anywhere, recipe)
    got = weights_of(anywhere, recipe)[:, :k]
    assert_fitted(got, gptq(w, c, recipe))
    assert row["sqnr_db"] == pytest.approx(sqnr_db(x @ w.T, x @ got.T), abs=0.02)
    assert row["sqnr_db"] > sqnr_db(x @ w.T, x @ rounded(w, recipe).T) + 3
    assert not row["notes"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_without_calibration_errors_are_of_tokens_that_were_held_out(anywhere, recipe):
    x = tokens(4, 400)
    x[350:] = gaussian(6, 50, K)  # unlike the others, so that their error is larger
    anywhere.put({"w": WEIGHT, "x": x})
    row = fit(anywhere, recipe, GEMM)
    got = weights_of(anywhere, recipe)
    assert_fitted(got, gptq(WEIGHT, x[:350], recipe))
    assert row["sqnr_db"] == pytest.approx(sqnr_db(x[350:] @ WEIGHT.T, x[350:] @ got.T), abs=0.02)
    assert "last eighth" in row["notes"] and len(anywhere.output(row)) == 400


def test_each_expert_is_fitted_to_its_own_tokens_and_its_down_to_their_middle(anywhere):
    x, ids = tokens(4, 800, 64), np.arange(800)[:, None] % 2
    ids[5:15] = 2  # and expert 3 gets none
    gate, up = gaussian(7, 2, 4, 96, 64, size=0.05)
    down = gaussian(8, 4, 64, 96, size=0.05)
    anywhere.put({"x": x, "gate": gate, "up": up, "down": down})
    with h5py.File(anywhere.path / "in.h5", "a") as file:
        file["ids"] = ids
    layer = 'name = "a"; op = "mlp"; input = "t:x"; topk_ids = "t:ids";'
    layer += 'gate = "t:gate"; up = "t:up"; down = "t:down";'
    row = fit(anywhere, "nvfp4", layer, "shared_scale = true;")
    assert "had no tokens" in row["notes"] and "fewer tokens than K" in row["notes"]
    got = {name: weights_of(anywhere, "nvfp4", name) for name in ("gate", "up", "down")}
    for e in range(3):
        own, amax = x[:700][ids[:700, 0] == e], max(np.abs(gate[e]).max(), np.abs(up[e]).max())
        assert_fitted(got["gate"][e], gptq(gate[e], own, "nvfp4", amax))
        assert_fitted(got["up"][e], gptq(up[e], own, "nvfp4", amax))
        middle = bf16(silu(own @ gate[e].T) * (own @ up[e].T))
        assert_fitted(got["down"][e], gptq(down[e], middle, "nvfp4"))
    assert sqnr_db(down[3], got["down"][3]) > sqnr_db(down[3], rounded(down[3], "nvfp4"))


def test_a_dead_channel_keeps_its_weights(anywhere):
    c = tokens(5, 600)
    c[:, 7] = 0
    anywhere.put({"w": WEIGHT, "x": tokens(4, 8), "c": c})
    assert "dead channel" in fit(anywhere, "mxfp4")["notes"]
    assert np.array_equal(weights_of(anywhere, "mxfp4")[:, 7], rounded(WEIGHT, "mxfp4")[:, 7])


def test_a_calibration_of_zeros_gives_nearest_rounding(anywhere):
    anywhere.put({"w": WEIGHT, "x": tokens(4, 8), "c": np.zeros((300, K))})
    assert "had no tokens" in fit(anywhere, "mxfp4")["notes"]
    assert np.array_equal(weights_of(anywhere, "mxfp4"), rounded(WEIGHT, "mxfp4"))


def test_a_failed_factorization_gives_nearest_rounding(cpu):
    cpu.put({"w": WEIGHT, "x": tokens(4, 8), "c": tokens(5, 600)})
    row = fit(cpu, "mxfp4", LD_PRELOAD=cpu.program.with_name("libfailing-lapack.so"))
    assert "could not factor" in row["notes"]
    assert np.array_equal(weights_of(cpu, "mxfp4"), rounded(WEIGHT, "mxfp4"))


@pytest.mark.parametrize("exponent", [-100, 100])
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_size_of_the_values_does_not_matter(anywhere, recipe, exponent):
    c, size = tokens(5, 600), np.float32(2.0**exponent)
    anywhere.put({"w": WEIGHT / size, "x": tokens(4, 8), "c": c * size})
    fit(anywhere, recipe)
    assert_fitted(weights_of(anywhere, recipe) * size, gptq(WEIGHT, c, recipe))


def test_rotated_weights_are_fitted_to_rotated_tokens(anywhere):
    c = tokens(5, 600)
    anywhere.put({"w": WEIGHT, "x": tokens(4, 8), "c": c})
    fit(anywhere, "mxfp4", settings="hadamard = 32;")
    assert_fitted(weights_of(anywhere, "mxfp4"), gptq(rotate(WEIGHT, 32), rotate(c, 32), "mxfp4"))


def test_threads_and_a_device_without_a_solver_change_no_byte(cpu):
    cpu.put({"w": gaussian(1, 200, 800), "x": tokens(4, 8, 800), "c": tokens(5, 1100, 800)})
    checksums = {fit(cpu, "nvfp4", OMP_NUM_THREADS=n)["quantized_checksum"] for n in (1, 3)}
    cpu.with_fake_gpus(1)
    row = fit(cpu, "nvfp4")
    assert checksums == {row["quantized_checksum"]} and row["backend"] == "cuda"


def test_nan_in_the_calibration_fails_the_item(cpu):
    c = tokens(5, 600)
    c[17, 3] = np.nan
    cpu.put({"w": WEIGHT, "x": tokens(4, 8), "c": c})
    error = fit(cpu, "nvfp4", status=1)["error"]
    assert "NaN" in error and "17" in error
