"""Checkpoints as they are published: their index, FP8, and all that stands beside a weight."""

import json

import numpy as np
import pytest
from checkpoints import pack, safetensors, save_tensors, torch
from reference import assert_close, bf16, dequantize, gaussian, quantize, rounded
from test_checkpoints import EXACT, FP8, arbitrary_bytes, job, refusal, values_read, weight

INDEX = "model.safetensors.index.json"
LAYER = 'name = "a"; op = "gemm"; input = "t:x"; weight = "c:a.weight";'
X = gaussian(0, 5, 64)


def save(folder, tensors, shards=1, **quantization_config):
    save_tensors(folder.path / "model", tensors, shards)
    config = {"quantization_config": quantization_config}
    (folder.path / "model/config.json").write_text(json.dumps(config))
    folder.put({"x": X})


def save_files(folder, files, weight_map):
    (folder.path / "model").mkdir()
    for name, tensors in files.items():
        safetensors.save_file(tensors, folder.path / "model" / name)
    (folder.path / "model" / INDEX).write_text(json.dumps({"weight_map": weight_map}))


@pytest.mark.parametrize("stale", ["base.safetensors", "model.safetensors"])
@pytest.mark.parametrize("packed", [False, True])
def test_the_index_alone_says_where_a_tensor_is(cpu, stale, packed):
    right = torch.full((8, 64), 0.75)
    new = pack("compressed-tensors-nvfp4", "w", right) if packed else {"w": right}
    files = {stale: {"w": weight(), "v": weight()}, "new.safetensors": new}
    save_files(cpu, files, {"v": stale} | dict.fromkeys(new, "new.safetensors"))
    assert np.array_equal(values_read(cpu, 64), right)


def test_a_tensor_exists_only_if_index_and_shard_both_have_it(cpu):
    save_files(cpu, {"s": {"w": weight(), "v": weight()}}, {"v": "s", "u": "s", "v.scale": "s"})
    layer = 'name = "a"; op = "gemm"; input = "random:4x64"; weight = "c:{}";'.format
    assert "tensor w: no such tensor" in refusal(cpu, layer("w"))
    assert "the index puts u in s, which lacks it" in refusal(cpu, layer("u"))
    assert "the index puts v.scale in s, which lacks it" in refusal(cpu, layer("v"))


def test_an_index_whose_shards_were_joined_is_passed_over(cpu):
    save_files(cpu, {"model.safetensors": {"w": weight()}}, {"w": "model-1-of-2.safetensors"})
    assert np.array_equal(values_read(cpu, 64), weight().float())


BY_BLOCK = {"config_groups": {"g": {"weights": {"block_structure": [32, 48]}}}}


@pytest.mark.parametrize(
    ("suffix", "shape", "block", "dtype", "config"),
    [
        ("_scale_inv", (33, 3), (128, 128), torch.float32, {}),
        ("_scale_inv", (66, 5), (64, 64), torch.bfloat16, {"weight_block_size": [64, 64]}),
        ("_scale_inv", (33, 3), (128, 128), torch.float8_e8m0fnu, {"scale_fmt": "ue8m0"}),
        ("_scale", (132, 6), (32, 48), torch.float32, BY_BLOCK),
        ("_scale", (4200, 9), (1, 32), torch.uint8, {}),
        ("_scale", (4200, 1), (1, 288), torch.float16, {}),
        ("_scale", (), (4200, 288), torch.float32, {}),
    ],
)
def test_fp8_is_multiplied_by_its_scales(cpu, suffix, shape, block, dtype, config):
    """It has partial blocks at both edges, and is read in pieces that begin within rows."""
    codes = (weight(1, (4200, 288)) * 100).clamp(-448, 448).to(FP8)
    scales = torch.rand(shape, generator=torch.manual_seed(0)) + 0.01
    scales = scales.to(torch.float8_e8m0fnu if dtype == torch.uint8 else dtype)
    save(cpu, {"w": codes, f"w{suffix}": scales.view(dtype)}, 2, quant_method="fp8", **config)
    spread = torch.kron(torch.atleast_2d(scales.float()), torch.ones(block))[:4200, :288]
    assert np.array_equal(values_read(cpu, 288), (codes.float() * spread).bfloat16().float())
    assert cpu.rows()[0]["notes"] == "weight rounded to bf16 from fp8"


@pytest.mark.parametrize(("part", "words"), [(0, "has NaN at [3, 0]"), (1, "which is no scale")])
def test_nan_in_fp8_is_named(cpu, part, words):
    parts = weight().to(FP8), torch.ones(8, 1)
    parts[part][3, 0] = float("nan")
    save(cpu, {"a.weight": parts[0], "a.weight_scale": parts[1]})
    job(cpu, LAYER)
    cpu.run(status=1)
    assert words in cpu.rows()[0]["error"]


def test_deepseek_v4_mixes_mxfp4_and_fp8(anywhere):
    """Against transformers' own decoder."""
    finegrained = pytest.importorskip("transformers.integrations.finegrained_fp8")
    codes, scales = map(torch.from_numpy, arbitrary_bytes("mxfp4", 8, 64))
    tensors = {"a.weight": codes.view(torch.int8), "a.scale": scales.view(torch.float8_e8m0fnu)}
    tensors |= {"b.weight": weight().to(FP8), "b.scale": tensors["a.scale"][:1, :1]}
    save(anywhere, tensors, quant_method="fp8", weight_block_size=[128, 128])
    recipe = 'recipes = ({ name = "r"; base = "mxfp4"; inputs = "none"; });'
    other = LAYER.replace('"a"', '"b"').replace("c:a", "c:b") + ' recipes = ["none"];'
    job(anywhere, LAYER, other, top=recipe + EXACT)
    anywhere.run()
    assert np.array_equal(anywhere.read("quantized/a/r/weight/codes"), codes)
    for row in anywhere.rows():
        parts = (tensors[f"{row['layer']}.{part}"] for part in ("weight", "scale"))
        values = finegrained.Fp8Dequantize(None)._dequantize_one(*parts).double().numpy()
        assert_close(anywhere.output(row), X @ values.T, row)


def test_joined_weights_are_one_matrix_with_one_scale(anywhere):
    sizes = {"q": 9000, "k": 8000, "v": 3}  # so that a piece of the reading spans members
    members = {p: weight(n, (n, 64)) * (i + 1) for i, (p, n) in enumerate(sizes.items())}
    biases = {f"{p}.bias": values[:, 0].float() for p, values in members.items()}
    tensors = {f"{p}.weight": values for p, values in members.items()} | biases
    save(anywhere, tensors | {"k.weight": members["k"].float()}, shards=3)
    layer = LAYER.replace("c:a", "c:(q|k|v)") + 'bias = "c:(q|k|v).bias";'
    job(anywhere, layer, top=EXACT)
    anywhere.run()
    whole = torch.cat(list(members.values())).float().numpy()
    assert np.array_equal(
        anywhere.read("quantized/a/nvfp4/weight/codes"), quantize(whole, "nvfp4")[0]
    )
    (row,) = anywhere.rows()
    wanted = rounded(X, "nvfp4") @ rounded(whole, "nvfp4").T + whole[:, 0]
    assert_close(anywhere.output(row), wanted, row)


def test_joined_weights_keep_their_own_bytes(cpu):
    codes, scales = arbitrary_bytes("nvfp4", 8, 64)
    tensors = {}
    for name, rows in ("q", np.s_[:5]), ("k", np.s_[5:]):
        tensors[f"{name}.weight"] = torch.from_numpy(codes[rows])
        tensors[f"{name}.weight_scale"] = torch.from_numpy(scales[rows]).view(FP8)
        tensors[f"{name}.weight_scale_2"] = torch.tensor(0.25)
    save(cpu, tensors)
    job(cpu, LAYER.replace("c:a", "c:(q|k)"), top=EXACT)
    cpu.run()
    for name, wanted in ("codes", codes), ("scales", scales), ("tensor_scale", 0.25):
        assert np.array_equal(cpu.read(f"quantized/a/nvfp4/weight/{name}"), wanted)


NV = pack("modelopt-nvfp4", "a.weight", weight())
PLAIN = {"a.weight": weight()}


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (PLAIN, "b.weight: no such tensor"),
        (PLAIN | {"b.weight": weight(1, (8, 32))}, "matrices of one K"),
        (NV | {"b.weight": weight()}, "a.weight is nvfp4, but b.weight is bf16"),
        (NV | pack("modelopt-nvfp4", "b.weight", weight() * 2), "has the tensor scale"),
        (PLAIN | {"b.weight": weight(), "b.pre_quant_scale": torch.ones(64)}, "differ in their"),
    ],
)
def test_weights_that_cannot_be_joined_are_named(cpu, tensors, words):
    save(cpu, tensors)
    assert words in refusal(cpu, LAYER.replace("c:a", "c:(a|b)"))


@pytest.mark.parametrize(
    ("packing", "name", "stored"),
    [
        ("modelopt-nvfp4", "input_scale", 1.75 / 2688),
        ("compressed-tensors-nvfp4", "input_global_scale", 2688 / 1.75),
    ],
)
def test_a_stored_input_scale_clips_as_in_a_server(anywhere, packing, name, stored):
    save(anywhere, pack(packing, "a.weight", weight()) | {f"a.{name}": torch.tensor([stored])})
    own = '{{ name = "{}"; base = "nvfp4"; input_amax = {}; }}'.format
    recipes = ", ".join(['"nvfp4"', own("served", '"checkpoint"'), own("stated", 1.75)])
    job(anywhere, LAYER, top=f"recipes = ({recipes}); {EXACT}")
    anywhere.run()
    dynamic, served, stated = anywhere.rows()
    assert anywhere.read("quantized/a/served/input/tensor_scale") == np.float32(1.75) / 2688
    assert served["checksum"] == stated["checksum"] != dynamic["checksum"]
    assert "input scale is not used" in dynamic["notes"] and "scale" not in served["notes"]
    assert "has 3 finished items; keeping" in anywhere.run().stderr


def test_a_missing_input_scale_is_named(cpu):
    save(cpu, NV)
    layer = LAYER + 'recipes = ({ name = "r"; base = "nvfp4"; input_amax = "checkpoint"; });'
    assert "c:a.weight has no positive input_scale" in refusal(cpu, layer)


MLP = """name = "a"; op = "mlp"; input = "t:many";
    gate = "c:gate.weight"; up = "c:up.weight"; down = "c:down.weight";"""


def save_mlp(folder, tokens, **maxima):
    tensors = {f"{name}.input_scale": torch.tensor(amax / 2688) for name, amax in maxima.items()}
    for seed, name in enumerate(["gate", "up", "down"]):
        tensors |= pack("modelopt-nvfp4", f"{name}.weight", weight(seed, (64, 64)))
    save(folder, tensors)
    folder.put({"many": gaussian(3, tokens, 64)})


@pytest.mark.parametrize("flags", [[], ["--device-memory", "8M"]], ids=["whole", "in pieces"])
def test_the_input_scale_of_down_is_that_of_the_middle(anywhere, flags):
    save_mlp(anywhere, 12_000 if flags else 5, gate=1.75, up=1.75, down=5.25)
    own = '{{ name = "{}"; base = "nvfp4"; input_amax = "checkpoint"; {} }}'.format
    middles = {"dynamic": "", "served": 'middle_amax = "checkpoint";'}
    middles["stated"] = "middle_amax = 5.25;"
    recipes = ", ".join(own(*pair) for pair in middles.items())
    job(anywhere, MLP, top=f"recipes = ({recipes}); {EXACT}")
    anywhere.run(*flags)
    dynamic, served, stated = anywhere.rows()
    assert anywhere.read("quantized/a/served/middle/amax") == 5.25
    assert anywhere.read("quantized/a/dynamic/middle/amax") > 5.25  # so it clips
    assert served["checksum"] == stated["checksum"] != dynamic["checksum"]
    assert "input scale for down is not used" in dynamic["notes"]
    assert "scale" not in served["notes"] and bool(served["pieces"]) == bool(flags)


def test_a_missing_input_scale_of_down_is_named_and_a_gemm_needs_none(cpu):
    save_mlp(cpu, 5, gate=1.75, up=1.75)
    recipe = 'recipes = ({ name = "r"; base = "nvfp4"; middle_amax = "checkpoint"; });'
    assert "middle_amax from the checkpoint, but c:down.weight has no" in refusal(cpu, MLP + recipe)
    job(cpu, LAYER.replace("c:a", "c:down") + recipe)
    assert "`middle_amax` has no effect" in cpu.run().stderr


@pytest.mark.parametrize("flags", [[], ["--device-memory", "8M"]], ids=["whole", "in pieces"])
def test_the_input_is_multiplied_by_pre_quant_scale(anywhere, flags):
    factors, x = (weight(2, (64,)).abs() + 0.1), gaussian(3, 40_000, 64)
    save(anywhere, NV | {"a.pre_quant_scale": factors}, shards=4)
    anywhere.put({"many": x})
    job(anywhere, LAYER.replace("t:x", "t:many"), top=EXACT)
    anywhere.run(*flags)
    (row,) = anywhere.rows()
    values = dequantize(*quantize(weight().float().numpy(), "nvfp4"), "nvfp4", 64)
    wanted = rounded(bf16(x * factors.float().numpy()), "nvfp4") @ values.T
    assert_close(anywhere.output(row), wanted, row)
    assert "pre_quant_scale" in row["notes"] and bool(row["pieces"]) == bool(flags)


@pytest.mark.parametrize(("role", "words"), [("up", "another pre_quant"), ("down", "of a gemm")])
def test_a_pre_quant_scale_that_cannot_be_applied_is_refused(cpu, role, words):
    tensors = {f"{name}.weight": weight(1, (64, 64)) for name in ("gate", "up", "down")}
    save(cpu, tensors | {f"{role}.pre_quant_scale": torch.ones(64)})
    weights = " ".join(f'{name[:-7]} = "c:{name}";' for name in tensors)
    assert words in refusal(cpu, f'name = "a"; op = "mlp"; input = "t:x"; {weights}')


ONE = torch.ones(1)
ROTATED = {"config_groups": {"u": {"apply": [{"location": "input"}]}}}


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        (NV | {"a.weight_zero_point": ONE}, {}, "a.weight_zero_point stands beside it"),
        (NV | {"a.svdquant_lora_a": ONE}, {}, "a.svdquant_lora_a stands beside it"),
        (NV | {"a.comfy_quant": ONE}, {}, "a.comfy_quant stands beside it"),
        (NV | {"a.anything_new": ONE}, {}, "a.anything_new stands beside it"),
        (NV | {"a.pre_quant_scale": ONE}, {}, "a.pre_quant_scale is F32 [1]"),
        (PLAIN | {"a.weight_scale": ONE}, {}, "a.weight_scale stands beside it"),
        (PLAIN | {"a.lora_A.weight": ONE}, {}, "a.lora_A.weight stands beside it"),
        (PLAIN, {"transform_config": ROTATED}, "`transform_config` rotates"),
        (NV, {"quant_method": "fp_quant"}, "`quant_method` is fp_quant"),
    ],
)
def test_what_may_change_a_weights_meaning_is_refused_by_name(cpu, tensors, config, words):
    save(cpu, tensors, **config)
    assert words in refusal(cpu, LAYER)


def test_metadata_that_may_mean_swizzled_scales_is_refused(cpu):
    cpu.put({"x": X})
    safetensors.save_file(NV, cpu.path / "w", {"_quantization_metadata": "{}"})
    assert "the metadata `_quantization_metadata` of w" in refusal(cpu, LAYER, source="w")


@pytest.mark.parametrize(
    "tensors",
    [
        NV | {"a.bias": ONE, "a.k_scale": ONE, "a.weight_zero_point": 0 * ONE, "ab.scale": ONE},
        PLAIN | {"a.input": ONE, "a.e_score_correction_bias": ONE},
    ],
)
def test_what_leaves_the_product_alone_is_accepted(cpu, tensors):
    folded = {"config_groups": {"r": {"apply": [{"location": "weight_input"}]}}}
    save(cpu, tensors, quant_method="compressed-tensors", transform_config=folded)
    job(cpu, LAYER)
    assert "1 done" in cpu.run().stdout
