"""`fp4run init` on folders that transformers saved. test_capture.py checks the jobs' outputs."""

import re

import h5py
import numpy as np
import pytest
from checkpoints import (
    EXPERTS,
    HIDDEN,
    TOP_K,
    edit_config,
    load_tensors,
    pack,
    pack_gpt_oss,
    save_model,
    save_tensors,
    torch,
)

LAYERS = {
    "llama": "mlp0 mlp1 mlp2",
    "llama-biases": "mlp0 mlp1 mlp2",
    "qwen3": "mlp0 mlp1 mlp2",
    "qwen2-moe": "moe0 moe1 moe2 shared_mlp0 shared_mlp1 shared_mlp2",
    "qwen3-moe": "mlp1 moe0 moe2",
    "qwen3-moe-fused": "moe0 moe1 moe2",
    "mixtral": "moe0 moe1 moe2",
    "gpt-oss": "moe0 moe1 moe2",
}


def init(folder, *flags, status=0):
    done = folder.call("init", "model", "-o", "job.cfg", *flags, status=status)
    assert (folder.path / "job.cfg").exists() == (status == 0)
    return done.stderr


def left_out(folder):
    return re.findall(r"^#   (\S+)  ", (folder.path / "job.cfg").read_text(), re.MULTILINE)


@pytest.mark.parametrize("name", LAYERS)
def test_the_job_runs_as_it_stands_and_lists_the_rest(cpu, name):
    save_model(name, cpu.path / "model")
    said = init(cpu)
    cpu.run("-o", "out.h5")
    rows = cpu.rows()
    wanted = f"{LAYERS[name]} qkv0 qkv1 qkv2 o0 o1 o2".split()
    assert sorted(row["layer"] for row in rows) == sorted(wanted * 2)
    assert all(row["shared_scale"] == (row["op"] == "mlp") for row in rows)
    assert all(row["status"] == "done" and 5 < row["sqnr_db"] < 25 for row in rows)

    matrices = [key for key, values in load_tensors(cpu.path / "model").items() if values.ndim > 1]
    others = [key for key in matrices if not re.search(r"experts\.|_proj", key)]
    assert left_out(cpu) == sorted({re.sub(r"\.\d\.", ".*.", key) for key in others})
    assert "left out: lm_head.weight, 33.0 KiB" in said and "warning" not in said


def test_packed_gpt_oss_keeps_its_bytes(anywhere):
    save_model("gpt-oss", anywhere.path / "model")
    tensors = pack_gpt_oss(anywhere.path / "model")
    init(anywhere)
    anywhere.run("-o", "out.h5", "--set", 'save=["quantized"]')
    assert [row["recipe"] for row in anywhere.rows() if row["op"] == "mlp"] == ["mxfp4"] * 3
    assert not [name for name in left_out(anywhere) if "experts" in name]
    stem = "model.layers.2.mlp.experts"
    for operand, name, rows in [
        ("gate", "gate_up_proj", np.s_[0::2]),
        ("up", "gate_up_proj", np.s_[1::2]),
        ("down", "down_proj", np.s_[:]),
    ]:
        saved = f"quantized/moe2/mxfp4/{operand}"
        codes, scales = tensors[f"{stem}.{name}_blocks"], tensors[f"{stem}.{name}_scales"]
        assert np.array_equal(anywhere.read(f"{saved}/codes"), codes[:, rows].flatten(2))
        assert np.array_equal(anywhere.read(f"{saved}/scales"), scales[:, rows])


@pytest.mark.parametrize("packing", ["modelopt-nvfp4", "compressed-tensors-nvfp4"])
def test_packed_experts_keep_their_bytes_and_their_order(anywhere, packing):
    save_model("qwen3-moe", anywhere.path / "model")
    tensors = load_tensors(anywhere.path / "model")
    for name in [name for name in tensors if ".experts." in name]:
        tensors |= pack(packing, name, tensors.pop(name))
    save_tensors(anywhere.path / "model", tensors, shards=3)
    init(anywhere)
    anywhere.run("-o", "out.h5", "--set", 'save=["quantized"]')
    items = sorted(f"{row['layer']}/{row['recipe']}" for row in anywhere.rows())
    items = [item for item in items if item.startswith("m")]
    assert items == ["mlp1/mxfp4", "mlp1/nvfp4", "moe0/nvfp4", "moe2/nvfp4"]
    for operand in ("gate", "up", "down"):
        for expert in range(EXPERTS):
            name = f"model.layers.2.mlp.experts.{expert}.{operand}_proj.weight"
            saved = f"quantized/moe2/nvfp4/{operand}/{expert}"
            codes = tensors.get(name, tensors.get(f"{name}_packed"))
            assert np.array_equal(anywhere.read(f"{saved}/codes"), codes)
            scales = tensors[f"{name}_scale"].view(torch.uint8)
            assert np.array_equal(anywhere.read(f"{saved}/scales"), scales)


@pytest.mark.parametrize(
    ("name", "gone", "words"),
    [
        ("qwen3-moe", "2.mlp.experts.7.", "layer 2 lacks expert 7 of 12"),
        ("qwen3-moe", "2.mlp.experts.0.", "layer 2 lacks expert 0 of 12"),
        (
            "mixtral",
            "experts.11.w2",
            "model.layers.0.block_sparse_moe.experts.11.w2.weight: no such",
        ),
        ("gpt-oss", "1.mlp.experts.gate_up", "model.layers.1.mlp.experts.gate_up_proj: no such"),
        ("llama", "1.mlp.up_proj", "model.layers.1.mlp.up_proj.weight: no such tensor"),
        ("llama", "layers.2.", "no tensor's name begins with model.layers.2;"),
        ("llama", ".mlp.", "no block is named as in Llama"),
    ],
)
def test_what_is_missing_is_named(cpu, name, gone, words):
    save_model(name, cpu.path / "model")
    tensors = load_tensors(cpu.path / "model")
    save_tensors(cpu.path / "model", {k: v for k, v in tensors.items() if gone not in k})
    assert words in init(cpu, status=2)


def test_experts_beyond_the_count_are_listed(cpu):
    save_model("mixtral", cpu.path / "model")
    edit_config(cpu.path / "model", num_local_experts=8)
    assert "experts.8.w1.weight and 11 like it" in init(cpu)
    assert "experts.*.w1.weight  BF16 [32, 64], 12 of them" in (cpu.path / "job.cfg").read_text()


def test_what_config_json_leaves_to_a_default_is_found(cpu):
    save_model("mixtral", cpu.path / "model")
    edit_config(cpu.path / "model", num_experts_per_tok=2)  # which is the class's default
    stated = cpu.call("init", "model").stdout
    (cpu.path / "model/config.json").write_text('{"model_type": "mixtral"}')
    assert cpu.call("init", "model").stdout == stated
    (cpu.path / "model/config.json").write_text(
        '{"text_config": {"model_type": "gemma3_text"}, "num_experts_per_tok": 1}'
    )
    assert "no `num_experts_per_tok`" in init(cpu, status=2)
    save_model("llama", cpu.path / "dense")
    (cpu.path / "dense/config.json").write_text('{"model_type": "gemma3", "text_config": {}}')
    assert 'activation = "gelu_tanh"' in cpu.call("init", "dense").stdout


def test_the_job_of_a_large_model_is_short(cpu):
    names = [f"mlp.experts.{e}.{p}_proj" for e in range(16) for p in ("gate", "up", "down")]
    names += [f"self_attn.{p}_proj" for p in "qkvo"] + ["mlp.gate"]
    matrix = torch.zeros(2, 2)
    tensors = {f"model.layers.{i}.{name}.weight": matrix for i in range(60) for name in names}
    save_tensors(cpu.path / "model", tensors)
    (cpu.path / "model/config.json").write_text('{"model_type": "qwen3_moe", "hidden_size": 2}')
    done = cpu.call("init", "model")
    assert len(done.stdout.splitlines()) < 40 and len(done.stderr.splitlines()) == 2


def packed_attention(folder, sizes, **beside):
    """q, k and v in NVFP4, with maxima of those sizes."""
    save_model("llama", folder.path / "model")
    tensors = load_tensors(folder.path / "model")
    for name in [name for name in tensors if re.search("[qkv]_proj", name)]:
        module, values = name.removesuffix("weight"), tensors.pop(name)
        values[0, 0] = sizes["qkv".index(module[-7])]
        tensors |= pack("modelopt-nvfp4", name, values) | {module + k: v for k, v in beside.items()}
    save_tensors(folder.path / "model", tensors)


MXFP4 = {"num_bits": 4, "type": "float", "strategy": "group", "group_size": 32}
BY_TOKEN = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}


@pytest.mark.parametrize(
    ("inputs", "recipe"),
    [
        ([BY_TOKEN, BY_TOKEN], "fp8-token"),
        ([None], "none"),
        ([MXFP4], "mxfp4"),
        ([BY_TOKEN, None], None),
        ([BY_TOKEN | {"type": "int"}], None),
    ],
)
def test_mxfp4_weights_get_the_inputs_that_the_config_names(cpu, inputs, recipe):
    save_model("llama", cpu.path / "model")
    tensors = load_tensors(cpu.path / "model")
    for name in [name for name in tensors if "o_proj" in name]:
        tensors |= pack("compressed-tensors-mxfp4", name, tensors.pop(name))
    save_tensors(cpu.path / "model", tensors)
    groups = {f"g{i}": {"weights": MXFP4, "input_activations": x} for i, x in enumerate(inputs)}
    groups["fp8"] = {"weights": BY_TOKEN, "input_activations": BY_TOKEN}
    config = {"quant_method": "compressed-tensors", "config_groups": groups}
    edit_config(cpu.path / "model", quantization_config=config)
    assert ("warning" in init(cpu)) == (recipe is None)
    cpu.run("-o", "out.h5", "--only", "o0")
    assert [row["input_recipe"] for row in cpu.rows()] == [recipe or "mxfp4"]


def test_a_published_model_runs_with_its_input_scales(cpu):
    packed_attention(cpu, [1, 1, 1], input_scale=torch.tensor(5.25 / 2688))
    assert "warning" not in init(cpu)
    cpu.run("-o", "out.h5", "--only", "qkv*")
    assert [(row["recipe"], row["input_amax"]) for row in cpu.rows()] == [("nvfp4", 5.25)] * 3


@pytest.mark.parametrize("family", ["llama", "qwen3-moe"])
@pytest.mark.parametrize("down_has_one", [True, False])
def test_a_published_block_runs_with_the_input_scale_of_its_down(cpu, family, down_has_one):
    save_model(family, cpu.path / "model")
    tensors = load_tensors(cpu.path / "model")
    for name in [name for name in tensors if re.search("(gate|up|down)_proj", name)]:
        tensors |= pack("modelopt-nvfp4", name, tensors.pop(name))
        if down_has_one or "down" not in name:
            amax = 1.75 if "down" in name else 5.25
            tensors[name.removesuffix("weight") + "input_scale"] = torch.tensor(amax / 2688)
    save_tensors(cpu.path / "model", tensors)
    assert "warning" not in init(cpu)
    assert "warning" not in cpu.run("-o", "out.h5", "--set", "save=quantized").stderr
    rows = {row["layer"]: row for row in cpu.rows()}
    if family == "llama" and not down_has_one:
        assert rows["ffn1"]["input_amax"] == 5.25 and rows["down1"]["input_recipe"] == "none"
        return
    layer = "mlp1" if family == "llama" else "moe0"
    assert rows[layer]["input_amax"] == 5.25 and "not used" not in rows[layer]["notes"]
    assert (cpu.read(f"quantized/{layer}/nvfp4/middle/amax") == 1.75) == down_has_one


def test_weights_that_cannot_be_joined_get_their_own_layers(cpu):
    packed_attention(cpu, [1, 2, 1])
    assert "3 sets of weights that a server fuses had to be split" in init(cpu)
    cpu.run("-o", "out.h5", "--only", "*_0")
    rows = {row["layer"]: row["input_recipe"] for row in cpu.rows()}
    assert rows == {"q_proj_0": "none", "k_proj_0": "none", "v_proj_0": "none"}


def test_a_down_projection_with_a_pre_quant_scale_gets_its_own_layer(cpu):
    save_model("llama", cpu.path / "model")
    tensors = load_tensors(cpu.path / "model")
    tensors["model.layers.1.mlp.down_proj.pre_quant_scale"] = torch.full((32,), 2.0)
    save_tensors(cpu.path / "model", tensors)
    init(cpu)
    cpu.run("-o", "out.h5")
    notes = {row["layer"]: row["notes"] for row in cpu.rows()}
    assert "pre_quant_scale" in notes["down1"] and not notes["ffn1"] and not notes["mlp0"]


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("llama", {"hidden_act": "relu"}, "config.json: `hidden_act` is relu"),
        ("llama", {"num_hidden_layers": "3"}, "config.json: `num_hidden_layers` is not a number"),
        (
            "llama",
            {"hidden_size": 32},
            "is [32, 64], but by config.json a llama model has [..., 32]",
        ),
        ("gpt-oss", {"swiglu_limit": 10.0}, "`swiglu_limit` is 10"),
        ("mixtral", {"num_experts_per_tok": 13}, "has 12 experts, but config.json has no `num_"),
        ("qwen3-moe-fused", {"model_type": "new"}, "the layout in a new model is unknown"),
    ],
)
def test_a_layout_is_never_guessed(cpu, name, changes, words):
    save_model(name, cpu.path / "model")
    edit_config(cpu.path / "model", **changes)
    assert words in init(cpu, status=2)


def test_fp8_weights_without_scales_are_refused(cpu):
    save_model("llama", cpu.path / "model")
    tensors = load_tensors(cpu.path / "model")
    save_tensors(cpu.path / "model", {k: v.to(torch.float8_e4m3fn) for k, v in tensors.items()})
    assert "gate_proj.weight: it is F8_E4M3 (FP8)" in init(cpu, status=2)


def test_nothing_is_overwritten(cpu):
    save_model("llama", cpu.path / "model")
    (cpu.path / "mine.cfg").write_text("mine")
    (cpu.path / "link.cfg").symlink_to("absent.cfg")
    for name in ("mine.cfg", "link.cfg"):
        assert f"{name}: it exists" in cpu.call("init", "model", "-o", name, status=2).stderr
    assert (cpu.path / "mine.cfg").read_text() == "mine" and not (cpu.path / "absent.cfg").exists()
    assert "no such folder" in cpu.call("init", "mine.cfg", status=2).stderr
    (cpu.path / "model/config.json").unlink()
    assert "config.json: No such file" in init(cpu, status=2)


def test_paths_and_names_stay_text(cpu):
    odd = 'a "b" \\ {c} %s é\nd'
    save_model("llama", cpu.path / odd)
    tensors = load_tensors(cpu.path / odd)
    save_tensors(cpu.path / odd, tensors | {"x\nseed = oops; /*": torch.zeros(2, 2)})
    edit_config(cpu.path / odd, model_type="new\nseed = oops;")
    (cpu.path / "jobs").mkdir()
    assert "not a known model type" in cpu.call("init", f"{odd}/", "-o", "jobs/far.cfg").stderr
    cpu.call("init", odd, "-o", "near.cfg")
    cpu.call("init", odd, "-o", f"{odd}/inside.cfg")
    (cpu.path / "jobs/printed.cfg").write_text(cpu.call("init", odd).stdout)
    for name in ("jobs/far.cfg", "near.cfg", f"{odd}/inside.cfg", "jobs/printed.cfg"):
        assert "18 items" in cpu.call("check", name).stdout
    assert str(cpu.path) not in (cpu.path / "near.cfg").read_text()


def record(folder, **tensors):
    with h5py.File(folder.path / "x.h5", "w") as file:
        for name, values in tensors.items():
            file[f"layers/{name[-1]}/{name[:-1]}"] = values


def test_activations_decide_the_layers(cpu):
    save_model("qwen3-moe", cpu.path / "model")
    x, ids = np.ones((4, HIDDEN), np.float32), np.tile(np.arange(TOP_K), (4, 1))
    record(cpu, input0=x, topk_ids0=ids, input1=x)
    assert "left out 7 blocks with no input in x.h5" in init(cpu, "--activations", "x.h5")
    assert "model.layers.*.mlp.experts.*.up_proj.weight" in left_out(cpu)
    cpu.run("-o", "out.h5")
    assert {row["layer"] for row in cpu.rows()} == {"moe0", "mlp1"}

    (cpu.path / "job.cfg").unlink()
    for tensors, words in [
        ({"input0": x}, "layer 0 has experts, and needs routing"),
        ({"input1": x[:, :8]}, "is [4, 8], but the model's hidden_size is 64"),
        ({"inputs0": x}, "tensor /layers/0/self_attn.q_proj/input: no such"),
    ]:
        record(cpu, **tensors)
        assert words in init(cpu, "--activations", "x.h5", status=2)


def test_llama_4_takes_no_weights_for_its_experts_outputs(cpu):
    save_model("mixtral", cpu.path / "model")
    edit_config(cpu.path / "model", model_type="llama4_text")
    ids = np.zeros((4, 1), np.int32)
    record(cpu, input0=np.ones((4, HIDDEN), np.float32), topk_ids0=ids, topk_weights0=ids + 0.5)
    assert "weighs its experts' inputs" in init(cpu, "--activations", "x.h5", status=2)
