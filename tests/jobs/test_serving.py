"""What `fp4run export` does for a server, and what `fp4run check` says of it beforehand."""

import json
import re

import h5py
import numpy as np
import pytest
from checkpoints import safetensors, save_tensors, torch
from reference import gaussian, quantize
from test_export import (
    DUAL,
    FUSED,
    GEMM,
    A,
    X,
    changed,
    checkpoint,
    export,
    refusal,
    study,
    tensors_in,
)

ATTENTION = "model.layers.0.self_attn"
SIZES = {"q": 4, "k": 1, "v": 0.25}
QKV = {f"{ATTENTION}.{p}_proj.weight": gaussian(ord(p), 64, 64, size=s) for p, s in SIZES.items()}
APART = f"""name = "{{p}}"; each = {{ p = ["q", "k", "v"]; }}; op = "gemm"; input = "t:/x";
    weight = "w:{ATTENTION}.{{p}}_proj.weight";"""
LLAMA = {"model_type": "llama"}


def assert_packed(new, module, codes, scales):
    assert np.array_equal(new[f"{module}.weight_packed"], codes)
    assert np.array_equal(new[f"{module}.weight_scale"].view(torch.uint8), scales)


def schemes(folder):
    return json.loads((folder.path / "new/config.json").read_text())["quantization_config"]


def claimed(folder, module):
    """The format of the group that claims a module, by compressed-tensors' own matching."""
    match = pytest.importorskip("compressed_tensors.utils.match").match_name
    groups = schemes(folder)["config_groups"].values()
    found = [g["format"] for g in groups if any(match(module, target) for target in g["targets"])]
    assert len(found) < 2 and not schemes(folder)["ignore"]
    return found[0] if found else None


def test_q_k_and_v_get_one_scale(cpu):
    checkpoint(cpu, QKV, config=LLAMA)
    cpu.put({"xq": X, "xk": 2 * X, "xv": X})
    study(cpu, [APART.replace("t:/x", "t:/x{p}")])
    said = export(cpu)
    assert "quantized 2 weights again" in said and "widened 2 input scales" in said
    new, whole = tensors_in(cpu.path / "new"), np.concatenate(list(QKV.values()))
    codes, scales, _ = quantize(whole, "nvfp4")
    for i, p in enumerate("qkv"):
        module, rows = f"{ATTENTION}.{p}_proj", np.s_[64 * i : 64 * i + 64]
        assert_packed(new, module, codes[rows], scales[rows])
        assert new[f"{module}.weight_global_scale"] == np.float32(2688) / abs(whole).max()
        assert new[f"{module}.input_global_scale"] == np.float32(2688) / abs(2 * X).max()


@pytest.mark.parametrize(
    "recipe",
    ['"nvfp4"', '"nvfp4-mse"', '"nvfp4-2d-4over6"', '"nvfp4-stochastic"', '"fp8"', "rotated"],
)
def test_weights_that_are_quantized_again_are_those_of_a_shared_scale(cpu, recipe):
    n = 17_000 if recipe == '"nvfp4"' else 40  # more rows than export holds at a time
    checkpoint(cpu, {"a.weight": gaussian(1, n, 64), "b.weight": gaussian(2, n, 64, size=4)})
    study(cpu, [DUAL], changed("nvfp4", "hadamard = 32;") if recipe == "rotated" else recipe)
    assert "quantized 1 weight again, such as a," in export(cpu)
    cpu.run("--set", "shared_scale=true")
    assert "again" not in cpu.call("export", "out.h5", "model", "shared").stderr
    files = (cpu.path / name / "model.safetensors" for name in ("new", "shared"))
    assert len({file.read_bytes() for file in files}) == 1


def test_separate_keeps_each_weight_as_it_was_studied(cpu):
    checkpoint(cpu, QKV, config=LLAMA)
    study(cpu, [APART])
    assert "vLLM may refuse" in export(cpu, "--separate", "--recipe", "v=none")
    new = tensors_in(cpu.path / "new")
    for p in "qk":
        module = f"{ATTENTION}.{p}_proj"
        assert_packed(new, module, *quantize(QKV[f"{module}.weight"], "nvfp4")[:2])
    assert not claimed(cpu, f"{ATTENTION}.v_proj") and not claimed(cpu, f"{ATTENTION}.qkv_proj")


def test_what_is_fused_has_one_fate(cpu):
    exact = np.random.default_rng(0).choice([-6.0, -3, -1, 1, 3, 6], (64, 64))
    checkpoint(cpu, QKV | {f"{ATTENTION}.q_proj.weight": exact, "a.weight": exact}, config=LLAMA)
    study(cpu, [APART, GEMM], '"nvfp4", "mxfp4"')
    assert "give both one recipe" in refusal(cpu, "--recipe", "nvfp4", "--recipe", "k=mxfp4")
    assert "no layer is left" in refusal(cpu, "--recipe", "none", "--recipe", "q=nvfp4")
    said = export(cpu, "--recipe", "nvfp4", "--min-sqnr", "19")
    assert re.search(r"q stays unquantized, as does \S+k_proj.weight", said)
    assert set(QKV) < set(tensors_in(cpu.path / "new")) and claimed(cpu, "a")


def test_formats_are_chosen_by_pattern(cpu):
    checkpoint(cpu, {f"{name}.weight": A for name in "abcde"})
    layer = GEMM.replace('"a";', '"{n}"; each = { n = ["a", "b", "c", "d", "e"]; };')
    recipes = '"nvfp4", "mxfp4", "fp8", ' + changed("nvfp4", 'inputs = "none";')
    study(cpu, [layer.replace("w:a", "w:{n}")], recipes)
    choices = ["[b-e]=mxfp4", "nvfp4", "c=fp8", "d=mine", "e=none"]
    said = export(cpu, *(word for choice in choices for word in ("--recipe", choice)))
    assert "1 weight in MXFP4 W4A4, 1 weight in FP8 W8A8, 1 weight in NVFP4 W4A16" in said
    formats = [(claimed(cpu, name) or "").split("-")[0] for name in "abcde"]
    assert formats == ["nvfp4", "mxfp4", "float", "nvfp4", ""]
    assert schemes(cpu)["format"] == "mixed-precision"
    new, scale = tensors_in(cpu.path / "new"), abs(A).max() / np.float32(448)
    assert "a.input_global_scale" in new and "d.input_global_scale" not in new
    assert new["c.weight_scale"] == scale and np.array_equal(new["e.weight"].float(), A)
    assert torch.equal(
        new["c.weight"].float(), torch.tensor(A / scale).to(torch.float8_e4m3fn).float()
    )


@pytest.mark.parametrize("weights", ["fp8-token", "fp8"])
def test_fp8_has_a_scale_for_each_row_or_for_the_tensor(cpu, weights):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], changed(weights, 'inputs = "fp8-token";'))
    assert "FP8" in (said := export(cpu)) and "W8A8 by token" in said and "vLLM" not in said
    new, (group,) = tensors_in(cpu.path / "new"), schemes(cpu)["config_groups"].values()
    by_row = weights == "fp8-token"
    scales = (abs(A).max(1, keepdims=True) if by_row else abs(A).max()[None]) / np.float32(448)
    assert set(new) == {"a.weight", "a.weight_scale"}
    assert np.array_equal(new["a.weight_scale"], scales)
    codes = torch.tensor(A / scales).to(torch.float8_e4m3fn)
    assert torch.equal(new["a.weight"].view(torch.uint8), codes.view(torch.uint8))
    assert group["weights"]["strategy"] == ("channel" if by_row else "tensor")
    assert group["input_activations"].items() >= {"strategy": "token", "dynamic": True}.items()


def test_mxfp4_with_inputs_in_fp8_is_w4a8(cpu):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], changed("mxfp4", 'inputs = "fp8-token";'))
    assert "1 weight in MXFP4 W4A8" in export(cpu)
    new, (group,) = tensors_in(cpu.path / "new"), schemes(cpu)["config_groups"].values()
    assert set(new) == {"a.weight_packed", "a.weight_scale"}
    assert_packed(new, "a", *quantize(A, "mxfp4")[:2])
    wanted = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    assert group["input_activations"].items() >= wanted.items()


def test_the_config_claims_the_packed_modules_under_each_loaders_names(cpu):
    tail = "layers.1.mlp.down_proj"
    others = [f"vision_tower.transformer.{tail}", f"mtp.{tail}", f"model.{tail}_2"]
    others.append("language_model.model.layers.11.mlp.down_proj")
    checkpoint(cpu, {f"{name}.weight": A for name in [f"language_model.model.{tail}", *others]})
    study(cpu, [GEMM.replace("w:a", f"w:language_model.model.{tail}")])
    export(cpu)
    for start in "language_model.model.", "model.language_model.", "model.":
        assert claimed(cpu, start + tail)
    assert not any(claimed(cpu, name) for name in [*others, "lm_head"])


def test_a_fused_dense_weight_stays_one_tensor(cpu):
    halves = np.concatenate([gaussian(1, 17_000, 64), gaussian(2, 17_000, 64, size=4)])
    checkpoint(cpu, {"a.weight": halves})
    study(cpu, [FUSED])
    export(cpu)
    assert_packed(tensors_in(cpu.path / "new"), "a", *quantize(halves, "nvfp4")[:2])


EXPERTS = "model.layers.0.mlp.experts"
GATE, UP, DOWN = (gaussian(i, 3, 64, 64, size=2.0**i) for i in range(3))
MOE = f"""name = "moe"; op = "mlp"; input = "t:/x"; rows = [10, 0, 14];
    gate_up = "w:{EXPERTS}.gate_up_proj"; down = "w:{EXPERTS}.down_proj";"""


def stacked(folder, family, gate_up=None, transposed=False, **others):
    stacks = {
        "gate_up": np.concatenate([GATE, UP], 1) if gate_up is None else gate_up,
        "down": DOWN,
    }
    tensors = {f"{EXPERTS}.{k}_proj": v.mT.copy() if transposed else v for k, v in stacks.items()}
    checkpoint(folder, tensors | others, config={"model_type": family})


@pytest.mark.parametrize("shared", ["false", "true"])
@pytest.mark.parametrize(("family", "transposed"), [("qwen3_5_moe", False), ("llama4", True)])
def test_stacked_experts_are_taken_apart(cpu, family, transposed, shared):
    stacked(cpu, family, transposed=transposed)
    study(cpu, [MOE + f"transposed = {transposed}; shared_scale = {shared};"])
    assert ("quantized 3 weights again" in (said := export(cpu))) == (shared == "false")
    assert "warning: layer" not in said
    new = tensors_in(cpu.path / "new")
    assert len(new) == 3 * 3 * 4
    for e in range(3):
        codes, scales, _ = quantize(np.concatenate([GATE[e], UP[e]]), "nvfp4")
        assert_packed(new, f"{EXPERTS}.{e}.gate_proj", codes[:64], scales[:64])
        assert_packed(new, f"{EXPERTS}.{e}.up_proj", codes[64:], scales[64:])
        assert_packed(new, f"{EXPERTS}.{e}.down_proj", *quantize(DOWN[e], "nvfp4")[:2])


@pytest.mark.parametrize("accuracy", ["true", "false"])
@pytest.mark.parametrize("base", ["nvfp4", "fp8"])
def test_down_gets_the_static_scale_of_the_middle_whatever_the_input_was(cpu, base, accuracy):
    stacked(cpu, "qwen3_moe")
    layer = MOE.replace("t:/x", "random:24x64") + f"accuracy = {accuracy};"
    study(cpu, [layer], changed(base, "input_amax = 1.75; middle_amax = 7;"))
    cpu.call("check", "job.cfg", "--export")
    cpu.call("merge", "copy.h5", "out.h5")  # which must keep the mark of a static middle
    (cpu.path / "copy.h5").rename(cpu.out)
    export(cpu)
    new = tensors_in(cpu.path / "new")
    for expert in range(3):
        for name, amax in ("gate", 1.75), ("up", 1.75), ("down", 7):
            module = f"{EXPERTS}.{expert}.{name}_proj"
            if base == "fp8":
                assert new[f"{module}.input_scale"] == amax / 448
            else:
                assert new[f"{module}.input_global_scale"] == 2688 / amax


def test_gpt_oss_gets_its_own_format(cpu):
    alternating = np.stack([GATE, UP], 2).reshape(3, 128, 64)
    stacked(cpu, "gpt_oss", alternating, transposed=True, **{"a.weight": A})
    study(
        cpu, [MOE + 'transposed = true; gate_up_order = "interleaved";', GEMM], '"mxfp4", "nvfp4"'
    )
    assert "experts only in MXFP4" in refusal(cpu, "--recipe", "nvfp4")
    assert "--recipe none --recipe 'moe*=mxfp4'" in refusal(cpu, "--recipe", "mxfp4")
    export(cpu, "--recipe", "none", "--recipe", "moe*=mxfp4")
    new = tensors_in(cpu.path / "new")
    for name, values in ("gate_up", alternating), ("down", DOWN):
        codes, scales, _ = quantize(values, "mxfp4")
        assert np.array_equal(new[f"{EXPERTS}.{name}_proj_blocks"].flatten(2), codes)
        assert np.array_equal(new[f"{EXPERTS}.{name}_proj_scales"], scales)
    assert schemes(cpu)["quant_method"] == "mxfp4"


def test_a_model_in_fp8_exports_with_the_rest_in_bf16(cpu):
    codes = torch.tensor(A * 50).to(torch.float8_e4m3fn)
    parts = {
        "weight": codes,
        "weight_scale_inv": torch.tensor([[0.3]]),
        "input_scale": torch.ones(1),
    }
    checkpoint(cpu, {}, config={"quantization_config": {"quant_method": "fp8"}})
    save_tensors(cpu.path / "model", {f"{m}.{k}": v for m in "ab" for k, v in parts.items()}, 4)
    study(cpu, [GEMM], '"mxfp4"')
    assert "1 weight in FP8 that no layer packs will be bf16" in export(cpu)
    new, values = tensors_in(cpu.path / "new"), (codes.float() * 0.3).bfloat16()
    assert set(new) == {"a.weight_packed", "a.weight_scale", "b.weight"}
    assert torch.equal(new["b.weight"], values)
    assert_packed(new, "a", *quantize(values.float().numpy(), "mxfp4")[:2])


def test_export_follows_the_index(cpu):
    checkpoint(cpu, {"a.weight": 2 * A, "kept": A, "unlisted": A})
    safetensors.save_file({"a.weight": torch.tensor(A)}, cpu.path / "model/new.safetensors")
    places = {"kept": "model.safetensors", "a.weight": "new.safetensors"}
    (cpu.path / "model/model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    study(cpu, [GEMM], '"mxfp4"')
    assert "that the index does not name, such as unlisted" in export(cpu)
    new = tensors_in(cpu.path / "new")
    assert set(new) == {"a.weight_packed", "a.weight_scale", "kept"}
    assert_packed(new, "a", *quantize(A, "mxfp4")[:2])


ROTATED = changed("mxfp4", "hadamard = 32;")


@pytest.mark.parametrize(
    ("layer", "recipe", "words"),
    [
        (MOE, ROTATED, "no loader rotates the inputs of experts"),
        (MOE, changed("fp8", 'inputs = "none";'), "FP8 experts only with inputs of the same"),
        (MOE + "transposed = true;", '"mxfp4"', "otherwise than a loader does"),
        (MOE, changed("fp8", "middle_amax = 7;"), "give both, or neither"),
        (MOE.replace("t:/x", "random:24x64"), changed("nvfp4", "input_amax = 7;"), "`middle_amax`"),
        (GEMM, changed("nvfp4", 'inputs = "fp8-token";'), "which no loader multiplies"),
        (GEMM, ROTATED, "a layer with a bias"),
        (GEMM, changed("nvfp4", 'inputs = "fp8";'), "which no loader multiplies"),
        (GEMM.replace("t:/x", "random:4x64"), '"nvfp4"', "would come from random:4x64"),
    ],
)
def test_check_refuses_before_the_run_what_export_refuses_after_it(cpu, layer, recipe, words):
    square = {f"{EXPERTS}.gate_up_proj": np.concatenate([GATE, UP], 2 if "transp" in layer else 1)}
    stacked(cpu, "qwen3_moe", **square, **{"a.weight": A, "a.bias": A[0]})
    study(cpu, [layer], recipe)
    assert words in refusal(cpu)
    cpu.out.unlink()
    assert words in cpu.call("check", "job.cfg", "--export", status=2).stderr
    assert re.search(f"warning: export --recipe .*{words}", cpu.call("check", "job.cfg").stderr)


def test_check_passes_on_what_export_would_warn_of(cpu):
    stacked(cpu, "granitemoe")
    study(cpu, [MOE], '"nvfp4", "mxfp4"')
    said = cpu.call("check", "job.cfg", "--recipe", "moe=nvfp4").stderr
    assert said.replace("export: ", "") in export(cpu, "--recipe", "nvfp4") and "random" in said
    assert not cpu.call("check", "job.cfg", "--set", "save=[]").stderr
    assert (
        "needs save"
        in cpu.call("check", "job.cfg", "--set", "save=[]", "--recipe", "nvfp4", status=2).stderr
    )


@pytest.mark.parametrize(
    ("gate", "up", "activation", "words"),
    [
        ("0.mlp.up", "0.mlp.gate", "silu", "up_proj.weight as its `gate`"),
        ("0.mlp.gate", "1.mlp.up", "silu", "which are of different blocks"),
        ("0.mlp.gate", "0.mlp.up", "gelu", "the activation silu, but in config.json `hidden_act`"),
        ("0.mlp.gate", "0.mlp.up", "gelu_new", "activation silu, and the model has gelu_tanh"),
    ],
)
def test_a_layer_that_is_not_the_models_gets_a_warning(cpu, gate, up, activation, words):
    names = [f"model.layers.{name}_proj.weight" for name in (gate, up)]
    checkpoint(cpu, dict.fromkeys(names, A), config=LLAMA | {"hidden_act": activation})
    study(cpu, [DUAL.replace("a.weight", names[0]).replace("b.weight", names[1])])
    for said in cpu.call("check", "job.cfg", "--export").stderr, export(cpu):
        assert re.search(f"warning: layer a has .*{words}", said)
    if activation == "gelu_new":
        cpu.run("--set", 'activation="gelu_tanh"')
        assert "warning" not in cpu.call("export", "out.h5", "model", "mended").stderr


def test_a_choice_that_a_later_one_replaces_gets_a_warning(cpu):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], '"nvfp4", "mxfp4"')
    choices = ["nvfp4", "NONE", "a=nvfp4", "a=nvfp4", "a=MXFP4"]
    flags = [word for choice in choices for word in ("--recipe", choice)]
    for said in cpu.call("check", "job.cfg", *flags).stderr, export(cpu, *flags):
        assert "twice; NONE counts, and nvfp4 has no effect" in said
        assert "twice; a=MXFP4 counts, and a=nvfp4 has no effect" in said
        assert said.count("twice") == 3
    assert "1 weight in MXFP4" in said


def test_a_damaged_result_is_refused(cpu):
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM])
    with h5py.File(cpu.out, "a") as file:
        file["quantized/a/nvfp4/weight/codes"][3, 3] ^= 1
    assert "it is damaged" in refusal(cpu)


def digest(data):
    return pytest.importorskip("xxhash").xxh3_64_hexdigest(data)


def edit_row(file, **fields):
    row = file["results"][0]
    for name, value in fields.items():
        row[name] = value
    row["row_checksum"] = digest(row.tobytes()[: row.dtype.fields["row_checksum"][1]])
    file["results"][0] = row


def test_a_row_of_the_first_release_knows_its_source_by_its_codes(cpu):
    stacked(cpu, "llama4", transposed=True)
    study(cpu, [MOE + "transposed = true;"], '"nvfp4-4over6"')
    with h5py.File(cpu.out, "a") as file:
        edit_row(file, weight_checksum="")
        for operand in file["quantized/moe/nvfp4-4over6"].values():
            for name in set(operand.attrs) - {"k", "source"}:
                del operand.attrs[name]
    cpu.call("export", "out.h5", "model", "right")
    stacked(cpu, "llama4", np.concatenate([GATE, UP + GATE / 100], 1), transposed=True)
    assert "gate_up_proj, or another weight, is not what layer moe quantized" in refusal(cpu)


def test_the_source_is_known_by_its_checksum_and_not_by_its_codes(cpu):
    """So codes need not be the nearest, and a change that no code shows is still found."""
    checkpoint(cpu, {"a.weight": A})
    study(cpu, [GEMM], '"mxfp4", "fp8"')
    if not cpu.rows()[0]["weight_checksum"]:
        pytest.skip("this build records no checksums of its inputs")
    with h5py.File(cpu.out, "a") as file:
        saved, leaves = file["quantized/a/mxfp4"], ("codes", "scales", "tensor_scale", "amax")
        saved["weight/codes"][...] = codes = saved["weight/codes"][()] ^ 1
        parts = [saved[operand][leaf][()] for operand in ("input", "weight") for leaf in leaves]
        edit_row(file, quantized_checksum=digest(b"".join(part.tobytes() for part in parts)))
    cpu.call("export", "out.h5", "model", "far", "--recipe", "mxfp4")
    assert np.array_equal(tensors_in(cpu.path / "far")["a.weight_packed"], codes)

    checkpoint(cpu, {"a.weight": np.where(abs(A) == abs(A).min(), 2 * A, A)})
    for recipe in "mxfp4", "fp8":
        assert "a.weight is not what layer a quantized" in refusal(cpu, "--recipe", recipe)
