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
    assert sorted(row["layer"] for row in rows) == sorted(LAYERS[name].split() * 2)
    assert all(row["status"] == "done" and 5 < row["sqnr_db"] < 25 for row in rows)

    matrices = [key for key, values in load_tensors(cpu.path / "model").items() if values.ndim > 1]
    others = [key for key in matrices if not re.search(r"experts\.|(gate|up|down)_proj", key)]
    assert left_out(cpu) == sorted(others)
    assert "left out: lm_head.weight, 33.0 KiB" in said and "warning" not in said
    assert "left out: model.layers.0.self_attn.q_proj.weight and 2 like it, 24.0 KiB" in said


def test_packed_gpt_oss_keeps_its_bytes(anywhere):
    save_model("gpt-oss", anywhere.path / "model")
    tensors = pack_gpt_oss(anywhere.path / "model")
    init(anywhere)
    anywhere.run("-o", "out.h5", "--set", 'save=["quantized"]')
    assert [row["recipe"] for row in anywhere.rows()] == ["mxfp4"] * 3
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


def test_experts_beyond_the_count_are_listed_with_10_after_9(cpu):
    save_model("mixtral", cpu.path / "model")
    edit_config(cpu.path / "model", num_local_experts=8)
    assert "experts.8.w1.weight and 11 like it" in init(cpu)
    listed = re.findall(r"layers\.0\.\w+\.experts\.(\d+)\.w1", " ".join(left_out(cpu)))
    assert listed == ["8", "9", "10", "11"]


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
        ("mixtral", {"num_local_experts": None}, "config.json has no `num_experts`"),
        ("qwen3-moe-fused", {"model_type": "new"}, "the layout in a new model is unknown"),
    ],
)
def test_a_layout_is_never_guessed(cpu, name, changes, words):
    save_model(name, cpu.path / "model")
    edit_config(cpu.path / "model", **changes)
    assert words in init(cpu, status=2)


def test_fp8_weights_are_refused(cpu):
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
        assert "6 items" in cpu.call("check", name).stdout
    assert str(cpu.path) not in (cpu.path / "near.cfg").read_text()


def record(folder, **tensors):
    with h5py.File(folder.path / "x.h5", "w") as file:
        for name, values in tensors.items():
            file[f"layers/{name[-1]}/{name[:-1]}"] = values


def test_activations_decide_the_layers(cpu):
    save_model("qwen3-moe", cpu.path / "model")
    x, ids = np.ones((4, HIDDEN), np.float32), np.tile(np.arange(TOP_K), (4, 1))
    record(cpu, input0=x, topk_ids0=ids, input1=x)
    assert "left out 1 block with no input in x.h5" in init(cpu, "--activations", "x.h5")
    assert "model.layers.2.mlp.experts.11.up_proj.weight" in left_out(cpu)
    cpu.run("-o", "out.h5")
    assert {row["layer"] for row in cpu.rows()} == {"moe0", "mlp1"}

    (cpu.path / "job.cfg").unlink()
    for tensors, words in [
        ({"input0": x}, "layer 0 has experts, and needs routing"),
        ({"input1": x[:, :8]}, "is [4, 8], but the model's hidden_size is 64"),
        ({"inputs0": x}, "tensor /layers/0/input: no such dataset"),
    ]:
        record(cpu, **tensors)
        assert words in init(cpu, "--activations", "x.h5", status=2)
