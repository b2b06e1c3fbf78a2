"""Checkpoints for the tests: small random models, and weights packed as each library packs them."""

import json

import numpy as np
import pytest
from reference import quantize

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")

HIDDEN, WIDTH, EXPERTS, TOP_K = 64, 32, 12, 3  # 2 * WIDTH == HIDDEN hides a transpose from shapes
QWEN_MOE = {"num_experts": EXPERTS, "moe_intermediate_size": WIDTH}
MODELS = {
    "llama": ("llama", {}),
    "llama-biases": ("llama", {"mlp_bias": True, "hidden_act": "gelu_pytorch_tanh"}),
    "qwen3": ("qwen3", {}),
    "qwen2-moe": ("qwen2_moe", {**QWEN_MOE, "shared_expert_intermediate_size": 96}),
    "qwen3-moe": ("qwen3_moe", {**QWEN_MOE, "mlp_only_layers": [1], "norm_topk_prob": True}),
    "qwen3-moe-fused": ("qwen3_moe", QWEN_MOE),
    "mixtral": ("mixtral", {"num_local_experts": EXPERTS}),
    "gpt-oss": ("gpt_oss", {"num_local_experts": EXPERTS}),
}


def save_tokenizer(folder):
    """One token for each byte."""
    transformers = pytest.importorskip("transformers")
    tokenizers = pytest.importorskip("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    made = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=made).save_pretrained(folder)


def save_model(name, folder):
    """Saves three layers in several shards, as transformers does, and gives the model in fp32."""
    transformers = pytest.importorskip("transformers")
    model_type, own = MODELS[name]
    if "moe" in model_type or "num_local_experts" in own:
        own = {**own, "num_experts_per_tok": TOP_K}
    sizes = {"hidden_size": HIDDEN, "intermediate_size": WIDTH, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=264, **sizes, **heads, **own)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for key, values in model.named_parameters():
        if ".mlp." in key:  # large enough for gpt-oss's clamps, and with biases that are not zero
            values.data.normal_(std=0.05 if key.endswith(("gate.weight", "router.weight")) else 0.5)
    fused = name.endswith("fused")
    model.save_pretrained(folder, max_shard_size="200KB", save_original_format=not fused)
    save_tokenizer(folder)
    return model.float().eval()


def load_tensors(folder):
    return {k: v for p in folder.glob("*.safetensors") for k, v in safetensors.load_file(p).items()}


def save_tensors(folder, tensors, shards=1):
    """Replaces a folder's tensors. They are dealt out in turn, so a weight spans shards."""
    folder.mkdir(exist_ok=True)
    for old in folder.glob("model*.safetensors*"):
        old.unlink()
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    files = files if shards > 1 else ["model.safetensors"]
    where = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        own = {k: v.contiguous().clone() for k, v in tensors.items() if where[k] == file}
        safetensors.save_file(own, folder / file, {"format": "pt"})
    if shards > 1:
        index = {"metadata": {}, "weight_map": where}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


PACKINGS = {
    "modelopt-nvfp4": "nvfp4",
    "modelopt-mxfp4": "mxfp4",
    "compressed-tensors-nvfp4": "nvfp4",
    "compressed-tensors-mxfp4": "mxfp4",
    "gpt-oss": "mxfp4",
    "gpt-oss-original": "mxfp4",
}


def stored_parts(packing, name, codes, scales, tensor_scale):
    codes, scales = torch.from_numpy(codes), torch.from_numpy(scales)
    if packing.startswith("gpt-oss"):
        joint = "." if packing.endswith("original") else "_"
        return {
            f"{name}{joint}blocks": codes.unflatten(-1, (-1, 16)),
            f"{name}{joint}scales": scales,
        }
    ours = packing.startswith("modelopt")
    parts = {name if ours else f"{name}_packed": codes, f"{name}_scale": scales}
    if PACKINGS[packing] == "nvfp4":
        parts[f"{name}_scale"] = scales.view(torch.float8_e4m3fn)
        factor = torch.from_numpy(np.asarray(tensor_scale, np.float32))
        if ours:
            parts[f"{name}_scale_2"] = factor
        else:
            parts[f"{name}_global_scale"] = 1 / factor.reshape(-1)
    return parts


def pack(packing, name, values):
    return stored_parts(packing, name, *quantize(values.float().numpy(), PACKINGS[packing]))


def pack_gpt_oss(folder):
    """Turns a saved gpt-oss model into what is published: MXFP4 experts, [E, N, K]."""
    tensors = load_tensors(folder)
    for name in [name for name in tensors if name.endswith("_proj") and ".experts." in name]:
        tensors |= pack("gpt-oss", name, tensors.pop(name).transpose(1, 2))
    save_tensors(folder, tensors, shards=2)
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})
    return tensors


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
