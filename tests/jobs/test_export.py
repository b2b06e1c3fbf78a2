"""`fp4run export`, read back by safetensors, and by transformers with compressed-tensors.
test_serving.py has what a server's fusion asks for, and tests/loaders/ every family."""

import json
import math
import resource
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from reference import dequantize, gaussian, quantize, rounded, silu

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

MLP = "model.layers.{i}.mlp"
GATE_UP = f'gate = "w:{MLP}.gate_proj.weight"; up = "w:{MLP}.up_proj.weight";'
EACH = 'each = { i = "0..1"; };'
LLAMA = (
    f'name = "ffn{{i}}"; {EACH} op = "dual_gemm"; input = "t:/x"; {GATE_UP}',
    f'name = "down{{i}}"; {EACH} op = "gemm"; input = "t:/h"; weight = "w:{MLP}.down_proj.weight";',
)
PLACES = {
    f"{MLP.format(i=i)}.{name}_proj": (f"{layer}{i}", role)
    for i in range(2)
    for name, layer, role in [
        ("gate", "ffn", "gate"),
        ("up", "ffn", "up"),
        ("down", "down", "weight"),
    ]
}
X, H = gaussian(1, 24, 64), gaussian(2, 24, 96, size=0.1)
GEMM = 'name = "a"; op = "gemm"; input = "t:/x"; weight = "w:a.weight";'
DUAL = 'name = "a"; op = "dual_gemm"; input = "t:/x"; gate = "w:a.weight"; up = "w:b.weight";'
FUSED = 'name = "a"; op = "dual_gemm"; input = "t:/x"; gate_up = "w:a.weight";'
A, B = gaussian(3, 64, 64), gaussian(4, 64, 64, size=4)


def changed(base, settings):
    return f'{{ name = "mine"; base = "{base}"; {settings} }}'


def study(folder, layers, recipes='"nvfp4"', status=0, top=""):
    folder.put({"x": X, "h": H})
    folder.job(*layers, top=f'recipes = ({recipes}); save = ["quantized"]; {top}')
    job = folder.path / "job.cfg"
    job.write_text(job.read_text().replace('t = "in.h5";', 't = "in.h5"; w = "model";'))
    folder.run(status=status)


def checkpoint(folder, tensors, dtype=torch.bfloat16, config=None):
    (folder.path / "model").mkdir(exist_ok=True)
    (folder.path / "model/config.json").write_text(json.dumps(config or {}))
    tensors = {name: torch.tensor(values).to(dtype) for name, values in tensors.items()}
    safetensors.save_file(tensors, folder.path / "model/model.safetensors")


def export(folder, *flags, **options):
    return folder.call("export", "out.h5", "model", "new", *flags, **options).stderr


def refusal(folder, *flags):
    before = set(folder.path.iterdir())
    message = export(folder, *flags, status=2)
    assert set(folder.path.iterdir()) == before
    return message


def tensors_in(path):
    files = sorted(path.glob("*.safetensors"))
    return {name: t for file in files for name, t in safetensors.load_file(file).items()}


def random_model(folder, kind="Llama", shard="1GB", dtype=torch.bfloat16, **settings):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("compressed_tensors")
    torch.manual_seed(0)
    sizes = dict(vocab_size=99, hidden_size=64, intermediate_size=96, num_hidden_layers=2)
    heads = dict(num_attention_heads=2, num_key_value_heads=2)
    config = getattr(transformers, f"{kind}Config")(**sizes, **heads, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.save_pretrained(folder.path / "model", max_shard_size=shard)
    return model


def load(folder):
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(
        folder.path / "new", output_loading_info=True
    )
    assert not any(report.values()), report
    assert model(torch.arange(8)[None]).logits.isfinite().all()  # which unpacks the weights
    return model


def assert_same_weight(loaded, folder, path, form):
    """The loader rounds to bf16, so it must have the nearest one, up to fp32's own rounding."""
    parts = [folder.read(f"quantized/{path}/{p}") for p in ("codes", "scales", "tensor_scale")]
    ours = torch.tensor(dequantize(*parts, form, loaded.shape[1]))
    low, high = ((ours * (1 + side * 2.0**-21)).bfloat16() for side in (-1, 1))
    assert ((loaded == low) | (loaded == high)).all()


@pytest.mark.parametrize(
    ("base", "settings", "preset"),
    [
        ("nvfp4", "shared_scale = true;", "NVFP4"),
        ("mxfp4", "", "MXFP4"),
        ("nvfp4-4over6", 'inputs = "none"; shared_scale = true;', "NVFP4A16"),
        ("mxfp4-mse", 'inputs = "none";', "MXFP4A16"),
    ],
)
def test_transformers_loads_our_weights(cpu, base, settings, preset):
    nv = base.startswith("nvfp4")
    original = random_model(cpu, shard="30KB" if nv else "1GB", tie_word_embeddings=nv)
    study(cpu, LLAMA, changed(base, settings))
    export(cpu)
    model = load(cpu)
    from compressed_tensors.quantization import preset_name_to_scheme

    standard = preset_name_to_scheme(preset, ["Linear"])
    for name, (layer, role) in PLACES.items():
        module = model.get_submodule(name)
        assert_same_weight(module.weight, cpu, f"{layer}/mine/{role}", base[:5])
        for operand in "weights", "input_activations":
            ours, theirs = (getattr(s, operand) for s in (module.quantization_scheme, standard))
            for key in "num_bits", "type", "strategy", "group_size", "dynamic", "scale_dtype":
                assert getattr(ours, key, None) == getattr(theirs, key, None)
        if preset == "NVFP4":
            amax = np.abs(H if role == "weight" else X).max()
            assert module.input_global_scale.item() == np.float32(2688) / amax
    for name, values in original.state_dict().items():
        if name.removesuffix(".weight") not in PLACES:
            assert torch.equal(model.state_dict()[name], values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_model_of_another_type_loads_in_bf16(cpu, dtype):
    random_model(cpu, dtype=dtype)
    study(cpu, LLAMA)
    assert "has the dtype bfloat16" in export(cpu)
    assert load(cpu).dtype == torch.bfloat16


@pytest.mark.parametrize("top", ["torch_dtype", "dtype", None])
def test_every_part_of_the_config_names_bf16(cpu, top):
    config = {"text_config": {"dtype": "float16"}, "mamba_ssm_dtype": "float32"}
    checkpoint(cpu, {"a.weight": A}, torch.float16, config | ({top: "float16"} if top else {}))
    study(cpu, [GEMM])
    assert "has the dtype bfloat16" in export(cpu)
    new = json.loads((cpu.path / "new/config.json").read_text())
    assert new[top or "dtype"] == new["text_config"]["dtype"] == "bfloat16"
    assert new["mamba_ssm_dtype"] == "float32"


def test_layers_under_the_limit_stay_as_they_are(cpu):
    original = random_model(cpu)
    study(cpu, LLAMA, '"mxfp4", "nvfp4"', top="shared_scale = true;")
    sqnr = {row["layer"]: row["sqnr_db"] for row in cpu.rows() if row["recipe"] == "nvfp4"}
    limit = sorted(sqnr.values())[1]
    message = export(cpu, "--recipe", "nvfp4", "--min-sqnr", repr(limit))
    assert f"{min(sqnr, key=sqnr.get)} stays unquantized" in message
    model = load(cpu)
    for name, (layer, role) in PLACES.items():
        weight, spared = model.get_submodule(name).weight, sqnr[layer] < limit
        assert torch.equal(weight, original.get_submodule(name).weight) == spared
        if not spared:
            assert_same_weight(weight, cpu, f"{layer}/nvfp4/{role}", "nvfp4")


def export_experts(folder, recipe):
    random_model(folder, "Mixtral", num_local_experts=3)
    w = "w:model.layers.{i}.block_sparse_moe.experts.{g}"
    layer = f"""name = "moe{{i}}"; {EACH} op = "mlp"; input = "t:/x";
        groups = 3; rows = [10, 0, 14];
        gate = "{w}.w1.weight"; up = "{w}.w3.weight"; down = "{w}.w2.weight";"""
    study(folder, [layer], recipe)
    return export(folder)


def test_transformers_loads_mxfp4_experts(cpu):
    export_experts(cpu, '"mxfp4"')
    for i, block in enumerate(load(cpu).model.layers):
        experts = block.mlp.experts
        for g in range(3):
            weights = *experts.gate_up_proj[g].chunk(2), experts.down_proj[g]
            for role, weight in zip(("gate", "up", "down"), weights, strict=True):
                assert_same_weight(weight, cpu, f"moe{i}/mxfp4/{role}/{g}", "mxfp4")


def test_compressed_tensors_unpacks_nvfp4_experts(cpu):
    assert "drops the global scales" in export_experts(
        cpu, changed("nvfp4", "shared_scale = true;")
    )
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    unpack = BaseCompressor.get_value_from_registry("nvfp4-pack-quantized").decompress
    new, scheme = tensors_in(cpu.path / "new"), preset_name_to_scheme("NVFP4A16", ["Linear"])
    for g in range(3):
        for role, name in ("gate", "w1"), ("up", "w3"), ("down", "w2"):
            module = f"model.layers.1.block_sparse_moe.experts.{g}.{name}."
            amax = cpu.read("quantized/moe1/mine/middle/amax") if role == "down" else abs(X).max()
            assert new[f"{module}input_global_scale"].item() == np.float32(2688) / amax
            state = {k.removeprefix(module): t for k, t in new.items() if k.startswith(module)}
            assert_same_weight(
                unpack(state, scheme)["weight"], cpu, f"moe1/mine/{role}/{g}", "nvfp4"
            )


def test_experts_with_inputs_of_their_own_have_input_scales_of_their_own(cpu):
    checkpoint(cpu, {f"{name}{g}.weight": A for name in "gud" for g in range(2)})
    cpu.put({"x0": X, "x1": 4 * X})
    weights = 'gate = "w:g{g}.weight"; up = "w:u{g}.weight"; down = "w:d{g}.weight";'
    study(cpu, ['name = "a"; op = "mlp"; groups = 2; input = "t:/x{g}";' + weights])
    export(cpu)
    new = tensors_in(cpu.path / "new")
    for g, x in enumerate((X, 4 * X)):
        product = rounded(x, "nvfp4") @ rounded(A, "nvfp4").T
        middle = silu(product) * product
        assert new[f"u{g}.input_global_scale"].item() == np.float32(2688) / abs(x).max()
        assert 2688 / new[f"d{g}.input_global_scale"] == pytest.approx(abs(middle).max(), 2**-8)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_large_weight_goes_in_pieces(cpu, dtype):
    weight, other = gaussian(5, 40_001, 64), gaussian(6, 3, 1_000_001)
    checkpoint(cpu, {"a.weight": weight, "other": other}, dtype)
    study(cpu, [GEMM])
    export(cpu)
    old, new = tensors_in(cpu.path / "model"), tensors_in(cpu.path / "new")
    codes, scales, _ = quantize(old["a.weight"].bfloat16().float().numpy(), "nvfp4")
    assert np.array_equal(new["a.weight_packed"], codes)
    assert np.array_equal(new["a.weight_scale"].view(torch.uint8), scales)
    assert torch.equal(new["other"], old["other"]) and "a.weight" not in new


def test_the_global_scale_is_one_to_divide_by(cpu):
    checkpoint(cpu, {"a.weight": np.full((4, 64), 0.75)})
    study(cpu, [GEMM], changed("nvfp4", "input_amax = 8.0;"))
    export(cpu)
    new = tensors_in(cpu.path / "new")
    assert new["a.weight_global_scale"].dtype == torch.float32
    assert new["a.weight_global_scale"].tolist() == [3584]
    assert new["a.input_global_scale"].tolist() == [336]


def test_compressed_tensors_recipe_gives_its_own_global_scale(cpu):
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization.utils import generate_gparam

    checkpoint(cpu, {f"{i}.weight": A * (1 + i / 32) for i in range(32)})
    layer = 'name = "{i}"; each = { i = "0..31"; }; op = "gemm"; input = "t:/x";'
    study(cpu, [layer + 'weight = "w:{i}.weight";'], '"nvfp4-compressed-tensors"')
    export(cpu)
    new = tensors_in(cpu.path / "new")
    for name, weight in tensors_in(cpu.path / "model").items():
        assert new[f"{name}_global_scale"] == generate_gparam(weight.min(), weight.max())


@pytest.mark.parametrize("recipe", ["nvfp4-stochastic", "nvfp4-2d", "nvfp4-mse", "mxfp4-modelopt"])
def test_other_rules_export_with_a_warning_about_inputs(cpu, recipe):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], f'"{recipe}"')
    assert ("its own plain rule" in export(cpu)) == (recipe != "nvfp4-2d")
    codes = cpu.read(f"quantized/a/{recipe}/weight/codes")
    assert np.array_equal(tensors_in(cpu.path / "new")["a.weight_packed"], codes)


def test_small_files_are_copied_and_old_weights_are_not(cpu):
    checkpoint(cpu, {"a.weight": A}, config={"name": "é", "eps": 1e-5})
    (cpu.path / "blob").write_text("words")
    (cpu.path / "model/tokenizer.json").symlink_to("../blob")
    (cpu.path / "model/pytorch_model.bin").write_text("old")
    (cpu.path / "model/onnx").mkdir()
    study(cpu, [GEMM])
    said = cpu.call("export", "out.h5", "model/", "new/").stderr
    assert "pytorch_model.bin has 3 bytes and is left behind" in said and "safetensors" not in said
    new = cpu.path / "new"
    assert {f.name for f in new.iterdir()} == {"config.json", "model.safetensors", "tokenizer.json"}
    assert (new / "tokenizer.json").read_text() == "words"
    assert not (new / "tokenizer.json").is_symlink()
    assert json.loads((new / "config.json").read_text()).items() > {("name", "é"), ("eps", 1e-5)}


@pytest.mark.parametrize(
    ("recipes", "flags", "words"),
    [
        ('"none"', [], "no layer's weights are quantized"),
        ('"nvfp4"', ["--recipe", "b*=nvfp4"], "--recipe b*=nvfp4 matches no layer"),
        (changed("nvfp4", 'weights = "none";'), [], "its weights are not quantized"),
        (changed("nvfp4", 'inputs = "fp8";'), [], "mixes nvfp4 weights with fp8 inputs"),
        (changed("nvfp4", 'inputs = "mxfp4";'), [], "mixes nvfp4 weights with mxfp4 inputs"),
        ('"nvfp4", "mxfp4"', [], "--recipe: nvfp4, mxfp4"),
        ('"nvfp4"', ["--recipe", "nvfp8"], 'no recipe "nvfp8"; choose one of nvfp4'),
        ('"nvfp4"', ["--min-sqnr", "99"], "no layer reaches 99 dB"),
        ('"nvfp4"', ["--min-sqnr", "15dB"], "give a number"),
    ],
)
def test_recipes_and_flags_that_are_refused(cpu, recipes, flags, words):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], recipes)
    assert words in refusal(cpu, *flags)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([GEMM + "save = [];"], "layer a under nvfp4: it has no saved weights"),
        ([GEMM + "accuracy = false;"], "no output SQNR"),
        ([GEMM + "transposed = true;"], "as one matrix with transposed = false"),
        ([GEMM, GEMM.replace('"a"', '"b"')], "a.weight is a weight of layer a too"),
        ([GEMM.replace("w:a.weight", "t:/x")], "tensor /x: no such tensor"),
        ([GEMM.replace("t:/x", "random:4x40").replace("a.w", "odd.w")], "whole number of blocks"),
        ([GEMM.replace("t:/x", "t:/zeros")], "no input but zeros reached a"),
        (
            ['name = "a"; op = "grouped_gemm"; input = "t:/x"; weight = "w:e"; rows = [20, 4];'],
            "e [2, 64, 64] is not a linear module's",
        ),
        ([FUSED + 'gate_up_order = "interleaved";'], "reads a.weight otherwise than a loader"),
    ],
)
def test_layers_that_are_refused(cpu, layers, words):
    checkpoint(cpu, {"a.weight": A, "b.weight": B, "odd.weight": A[:, :40], "e": np.stack([A, B])})
    cpu.put({"zeros": np.zeros((2, 64))})
    study(cpu, layers)
    assert words in refusal(cpu, *(["--min-sqnr", "0"] if "SQNR" in words else []))


@pytest.mark.parametrize("name", ["model.embed_tokens", "lm_head", "model.layers.0.mlp.gate"])
def test_what_is_no_linear_module_is_refused(cpu, name):
    checkpoint(cpu, {f"{name}.weight": A}, config={"tie_word_embeddings": True})
    study(cpu, [GEMM.replace("w:a.", f"w:{name}.")])
    assert "loaders do not unpack" in refusal(cpu)


def test_an_input_scale_from_random_data_is_refused(cpu):
    checkpoint(cpu, {"a.weight": A})
    recipes = '"nvfp4", ' + changed("nvfp4", "input_amax = 4.0;")
    study(cpu, [GEMM.replace("t:/x", "random:4x64")], recipes)
    assert "would come from random:4x64" in refusal(cpu, "--recipe", "nvfp4")
    export(cpu, "--recipe", "mine")
    assert tensors_in(cpu.path / "new")["a.input_global_scale"] == 2688 / 4


def test_a_failed_layer_is_refused(cpu):
    checkpoint(cpu, {"a.weight": np.where(A > 3, np.nan, A)})
    study(cpu, [GEMM], status=1)
    assert "layer a under nvfp4: it failed" in refusal(cpu)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        ({"a.weight": A + B / 400}, {}, "run the job on this one with `run --verify`"),
        (
            {"a.weight": np.where(abs(A) == abs(A).max(), 9 * A, A)},
            {},
            "is not what layer a quantized",
        ),
        ({"aa.weight": A}, {}, "no such tensor; the nearest name is aa.weight"),
        ({"a.weight": A, "a.weight_scale": B}, {}, "a.weight_scale stands beside it"),
        ({"a.weight": A, "a.input_global_scale": B}, {}, "has a tensor a.input_global_scale al"),
        ({"a.weight": A}, {"quantization_config": {}}, "quantized already"),
    ],
)
def test_another_checkpoint_is_refused(cpu, tensors, config, words):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM])
    checkpoint(cpu, tensors, config=config)
    assert words in refusal(cpu)


def test_nothing_is_overwritten_or_left_behind(cpu):
    checkpoint(cpu, {"a.weight": A, "other": gaussian(7, 100, 1000)})
    study(cpu, [GEMM])
    (cpu.path / "new").mkdir()
    assert "new: it exists" in refusal(cpu)
    (cpu.path / "new").rmdir()
    full = subprocess.run(
        [cpu.program, "export", "out.h5", "model", "new"],
        cwd=cpu.path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
        capture_output=True,
        text=True,
    )
    assert full.returncode == 3 and "make room" in full.stderr
    assert not list(cpu.path.glob("new*"))
    shutil.rmtree(cpu.path / "model")
    assert "model: no such folder" in refusal(cpu)


def test_what_only_python_writes_into_json_is_kept(cpu):
    odd = [float("inf"), -float("inf"), 2**70, "a\0b", '\ud800"\\', "NaN", "\U0001f600", 1e-5]
    checkpoint(cpu, {"a.weight": A}, config={"odd": odd, "nan": float("nan"), "\0": 1})
    study(cpu, [GEMM])
    export(cpu)
    kept = json.loads((cpu.path / "new/config.json").read_text())
    assert kept["odd"] == odd and math.isnan(kept["nan"]) and kept["\0"] == 1


def test_perplexity_is_transformers_own_loss(cpu):
    tokenizers = pytest.importorskip("tokenizers")
    original = random_model(cpu, initializer_range=0.2)
    from transformers import PreTrainedTokenizerFast

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(99)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(cpu.path / "model")
    ids = torch.randint(99, (2, 16))
    (cpu.path / "text").write_text(" ".join(map(str, ids.flatten().tolist())))
    study(cpu, LLAMA, '"nvfp4", ' + changed("fp8", "hadamard = 32;"))
    export(cpu, "--recipe", "nvfp4")
    cpu.call("export", "out.h5", "model", "rotated", "--recipe", "mine")
    script = [sys.executable, ROOT / "scripts/perplexity.py", "--context=16", "text"]
    printed = subprocess.check_output([*script, "model", "new", "rotated"], cwd=cpu.path, text=True)
    *lines, rotated = printed.splitlines()
    assert float(rotated.split()[2]) == pytest.approx(float(lines[0].split()[2]), rel=0.05)
    assert len(lines) == 2 and "inputs unquantized" in lines[0] and "inputs quantized" in lines[1]
    for line, model in zip(lines, (original, load(cpu)), strict=True):
        torch.nn.Module.float(model)
        loss = sum(model(row[None], labels=row[None]).loss.item() for row in ids) / 2
        assert float(line.split()[2]) == pytest.approx(math.exp(loss), abs=0.01)
