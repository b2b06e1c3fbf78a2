"""scripts/capture.py on real and random models, whose layers then run and are held to PyTorch."""

import subprocess
import sys

import families
import h5py
import numpy as np
import pytest
from checkpoints import MODELS, TOP_K, edit_config, pack_gpt_oss, save_model, save_tokenizer
from conftest import ROOT
from reference import assert_close, dequantize

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def operand(file, row, name):
    saved = file[f"quantized/{row['layer']}/{row['recipe']}/{name}"]
    parts = (saved[part][()] for part in ("codes", "scales", "tensor_scale"))
    return torch.from_numpy(dequantize(*parts, row["recipe"], saved.attrs["k"]))


def assert_agrees_with_torch(folder, row):
    with h5py.File(folder.out) as file:
        x = operand(file, row, "input")
        if row["op"] == "gemm":
            wanted = x @ operand(file, row, "weight").T
        else:
            gate = torch.nn.functional.silu(x @ operand(file, row, "gate").T)
            wanted = gate * (x @ operand(file, row, "up").T)
    assert_close(folder.output(row), wanted.numpy(), row)


def test_a_real_model(anywhere):
    try:
        transformers.AutoConfig.from_pretrained(MODEL)
    except OSError:
        pytest.skip(f"{MODEL} cannot be downloaded")
    capture = [sys.executable, ROOT / "scripts/capture.py", MODEL, ROOT / "README.md"]
    subprocess.run([*capture, anywhere.path / "job", "--tokens", "48", "--layers", "2"], check=True)
    save = 'save=["output", "quantized"]'
    anywhere.run("-o", "out.h5", "--set", save, "--set", "output_type=fp32", ranks=2)
    rows = anywhere.rows()
    assert len(rows) == 8 and all(row["m"] == 48 for row in rows)
    for row in rows:
        assert_agrees_with_torch(anywhere, row)

    with h5py.File(anywhere.path / "job.h5") as file:
        parts = ("input", "gate", "up", "middle")
        x, gate, up, middle = (torch.from_numpy(file[f"layers/1/{p}"][()]) for p in parts)
    again = torch.nn.functional.silu(x @ gate.T) * (x @ up.T)
    assert (again - middle).norm() < 2**-7 * middle.norm()  # the model's own, in bf16


@pytest.fixture
def capture(capsys):
    def call(folder, *flags, status=0):
        ended = families.capture(folder, *flags)
        said = capsys.readouterr().err
        assert ended == status, said
        return said

    return call


def run_unquantized(folder):
    settings = ['recipes=["none"]', "output_type=fp32", 'save=["output"]']
    folder.run("-o", "out.h5", *(word for setting in settings for word in ("--set", setting)))
    return {row["layer"]: torch.from_numpy(folder.output(row)) for row in folder.rows()}


def assert_near(got, wanted, bound):
    assert got.shape == wanted.shape and (got - wanted).norm() <= bound * wanted.norm()


def check_dense(outputs, prefix, index, block, recorded):
    x, middle = (torch.from_numpy(recorded[name][()]) for name in ("input", "middle"))
    wanted = block.act_fn(block.gate_proj(x)) * block.up_proj(x)
    assert_near(middle, wanted, 2**-7)  # the model's own, in bf16
    assert_near(outputs.pop(f"{prefix}ffn{index}"), wanted, 3e-4)
    assert_near(outputs.pop(f"{prefix}down{index}"), block.down_proj(middle), 1e-4)


def check_experts(outputs, index, block, recorded):
    names = ("input", "topk_ids", "topk_weights")
    x, ids, weights = (torch.from_numpy(recorded[name][()]) for name in names)
    assert ids.shape == (40, TOP_K)
    router = getattr(block, "router", None) or block.gate
    _, own_weights, own_ids = router.bfloat16()(x.bfloat16())
    assert torch.equal(ids.long(), own_ids) and torch.equal(weights, own_weights.float())
    # The bound is that of rounding the middle to bf16.
    assert_near(outputs.pop(f"moe{index}"), block.experts(x, own_ids, weights), 2**-8)


def assert_agrees_with_transformers(folder, model):
    outputs = run_unquantized(folder)
    with h5py.File(folder.path / "job.h5") as file, torch.no_grad():
        for index, layer in enumerate(model.model.layers):
            recorded = file[f"layers/{index}"]
            if hasattr(layer.mlp, "experts"):
                check_experts(outputs, index, layer.mlp, recorded)
            else:
                check_dense(outputs, "", index, layer.mlp, recorded)
            if hasattr(layer.mlp, "shared_expert"):
                check_dense(outputs, "shared_", index, layer.mlp.shared_expert, recorded["shared"])
    assert all(name.startswith(("qkv", "o")) for name in outputs)


@pytest.mark.parametrize("flags", [[], ["--activations-only"]], ids=["copied", "in place"])
@pytest.mark.parametrize("name", MODELS)
def test_unquantized_blocks_agree_with_transformers(anywhere, capture, name, flags):
    model = save_model(name, anywhere.path / "model")
    capture(anywhere, *flags)
    assert_agrees_with_transformers(anywhere, model)
    with h5py.File(anywhere.path / "job.h5") as file:
        assert ("down" in file["layers/0"]) == (not flags)


@pytest.mark.parametrize(
    "name", ["qwen2", "phi3", "llama4", "gemma4_text", "granitemoe", "qwen3_vl_moe:transposed"]
)
def test_the_layers_of_a_family_agree_with_transformers(cpu, capture, name):
    """tests/loaders/ does this for every family."""
    model = families.save_family(name, cpu.path / "model")
    capture(cpu, "--activations-only")
    families.assert_unquantized_agree(cpu, model, families.run_with_outputs(cpu, '"none"'))
    with h5py.File(cpu.path / "job.h5") as file:
        if name != "phi3":
            assert (
                file["layers/0/self_attn.k_proj/input"] == file["layers/0/self_attn.q_proj/input"]
            )


@pytest.mark.parametrize("name", ["phi3", "llama4"])
def test_fused_blocks_are_copied_too(cpu, capture, name):
    model = families.save_family(name, cpu.path / "model")
    capture(cpu)
    families.assert_unquantized_agree(cpu, model, families.run_with_outputs(cpu, '"none"'))


@pytest.mark.parametrize("name", ["llama", "llama-biases"])
def test_a_dense_mlp_agrees_with_transformers(anywhere, name):
    model = save_model(name, anywhere.path / "model")
    x = torch.randn(40, model.config.hidden_size).bfloat16().float()
    anywhere.put({"layers/1/input": x.numpy()})
    anywhere.call("init", "model", "--activations", "in.h5", "-o", "job.cfg")
    assert_near(run_unquantized(anywhere)["mlp1"], model.model.layers[1].mlp(x), 2**-8)


def test_packed_gpt_oss_agrees_with_transformers(anywhere, capture):
    folder = anywhere.path / "model"
    save_model("gpt-oss", folder)
    pack_gpt_oss(folder)
    assert "add --activations-only" in capture(anywhere, status=2)
    capture(anywhere, "--activations-only")
    plain = transformers.Mxfp4Config(dequantize=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=plain)
    assert_agrees_with_transformers(anywhere, model.float())


def test_the_saved_weights_name_the_checkpoints_tensors(cpu, capture):
    save_model("mixtral", cpu.path / "model")
    assert "left out 3 blocks" in capture(cpu, "--activations-only", "--layers", "2")
    cpu.run()
    with h5py.File(cpu.path / "job-result.h5") as file:
        assert list(file["quantized"]) == ["moe0", "moe1", "o0", "o1", "qkv0", "qkv1"]
        source = file["quantized/moe1/nvfp4/up/10"].attrs["source"]
    assert np.asarray(source, str) == "w:model.layers.1.block_sparse_moe.experts.10.w3.weight"


def test_t5_is_copied_and_cannot_stay_in_place(cpu, capture):
    sizes = {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 2, "vocab_size": 400}
    config = transformers.T5Config(feed_forward_proj="gated-gelu", **sizes)
    transformers.T5Model(config).save_pretrained(cpu.path / "model")
    save_tokenizer(cpu.path / "model")
    assert "by hand" in capture(cpu, "--activations-only", status=2)
    assert not list(cpu.path.glob("job*"))
    capture(cpu)
    assert sorted(run_unquantized(cpu)) == ["down0", "down1", "ffn0", "ffn1"]


def test_refusals_write_nothing(cpu, capture):
    save_model("gpt-oss", cpu.path / "model")
    said = capture(cpu, "--activations-only", "--program", cpu.path / "absent", status=2)
    assert "absent; build it" in said
    edit_config(cpu.path / "model", swiglu_limit=10.0)
    assert "swiglu_limit" in capture(cpu, status=2)
    assert not list(cpu.path.glob("job*"))
