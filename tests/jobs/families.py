"""A tiny random model of each family, and its layers as transformers computes them."""

import runpy
import sys
from unittest import mock

import h5py
import pytest
from checkpoints import edit_config, load_tensors, save_tensors, save_tokenizer, torch
from conftest import ROOT

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 264, "hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 2}
IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "max_position_embeddings": 512}
PLAIN = SIZES | IDS | {"num_attention_heads": 2, "num_key_value_heads": 2}
TEXT = PLAIN | {"head_dim": 64, "num_key_value_heads": 1}
EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 2}  # shapes hide a transpose
QWEN_MOE = TEXT | EXPERTS | {"num_experts": 4, "norm_topk_prob": True}
MIXTRAL = {"num_local_experts": 4, "num_experts_per_tok": 2}
WIDER = {"moe_intermediate_size": 96}
SHARED = {"shared_expert_intermediate_size": 96}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    **{"linear_key_head_dim": 32, "linear_value_head_dim": 32},
}
DEEPSEEK = {
    **(PLAIN | EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1}),
    **{"kv_lora_rank": 64, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 32},
    "first_k_dense_replace": 1,
}
GEMMA4 = TEXT | {"vocab_size_per_layer_input": 264, "hidden_size_per_layer_input": 0}
TOWER = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
QWEN_TOWER = {"depth": 1, "hidden_size": 64, "intermediate_size": 128, "num_heads": 2}
QWEN_TOWER |= {"out_hidden_size": 128, "deepstack_visual_indexes": [0]}
MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [8, 12, 12]}}


def wrapped(text, vision, **own):
    return {"text_config": text, "vision_config": vision, **own}


# By model type. After a colon comes what sets a second model of that type apart.
FAMILIES = {
    "llama": TEXT,
    "llama4": wrapped(
        TEXT | {"num_local_experts": 4, "intermediate_size": 64, "intermediate_size_mlp": 192}
        | {"interleave_moe_layer_step": 2},
        TOWER | {"vision_output_dim": 64, "projector_input_dim": 64, "projector_output_dim": 64},
    ),
    "llava": wrapped(TEXT | {"model_type": "llama"}, TOWER | {"model_type": "clip_vision_model"}),
    "mistral": TEXT,
    "mistral3": wrapped(
        TEXT | {"model_type": "mistral"}, TOWER | {"model_type": "pixtral", "head_dim": 32}
    ),
    "mixtral": TEXT | MIXTRAL,
    "qwen2": TEXT,
    "qwen2_5_vl": wrapped(TEXT | MROPE, QWEN_TOWER),
    "qwen2_moe": QWEN_MOE | SHARED,
    "qwen3": TEXT | {"tie_word_embeddings": True},
    "qwen3_moe": QWEN_MOE,
    "qwen3_moe:stacked": QWEN_MOE,
    "qwen3_moe:fp8": QWEN_MOE,
    "qwen3_next": QWEN_MOE | SHARED | HYBRID,
    "qwen3_vl": wrapped(TEXT | MROPE, QWEN_TOWER),
    "qwen3_vl_moe": wrapped(QWEN_MOE | MROPE, QWEN_TOWER),
    "qwen3_vl_moe:transposed": wrapped(QWEN_MOE | MROPE | WIDER, QWEN_TOWER),
    "qwen3_5": wrapped(TEXT | HYBRID, QWEN_TOWER),
    "qwen3_5_moe:stacked": wrapped(QWEN_MOE | SHARED | HYBRID, QWEN_TOWER),
    "gemma3_text": TEXT,
    "gemma3": wrapped(TEXT, TOWER, mm_tokens_per_image=4),
    "gemma4": wrapped(
        GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
        TOWER | {"num_key_value_heads": 2, "head_dim": 32, "position_embedding_size": 16},
    ),
    "gemma4_text": GEMMA4
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64},
    "granite": PLAIN,
    "granitemoe": PLAIN | MIXTRAL | {"intermediate_size": 64},
    "phi3": PLAIN,
    "glm4": TEXT,
    "glm4_moe": TEXT | EXPERTS | {"n_routed_experts": 4, "first_k_dense_replace": 1},
    "deepseek_v2": DEEPSEEK | {"q_lora_rank": None},
    "deepseek_v3": DEEPSEEK | {"q_lora_rank": 64, "topk_method": "noaux_tc"},
    "deepseek_v4": TEXT | EXPERTS
    | {"n_routed_experts": 4, "q_lora_rank": 64, "o_lora_rank": 32, "o_groups": 2}
    | {"swiglu_limit": 1e6, "mlp_layer_types": ["moe", "moe"]},
    "ernie4_5": TEXT,
    "ernie4_5_moe": PLAIN | {"moe_intermediate_size": 64, "moe_num_experts": 4, "moe_k": 2},
    "minimax_m2": TEXT | MIXTRAL
    | {"rotary_dim": 64, "scoring_func": "sigmoid", "use_routing_bias": True},
    "gpt_oss": TEXT | MIXTRAL | {"intermediate_size": 64},
}  # fmt: skip


def auto_class(name):
    multimodal = "vision_config" in FAMILIES[name]
    return getattr(transformers, f"AutoModelFor{'ImageTextToText' if multimodal else 'CausalLM'}")


def store_in_fp8(folder):
    """As DeepSeek and Qwen publish it. Gives the model as transformers decodes it."""
    pytest.importorskip("accelerate")
    tensors = load_tensors(folder)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        blocks = tensors[name].float().unflatten(0, (-1, 32)).unflatten(2, (-1, 32))
        scales = blocks.abs().amax(dim=(1, 3), keepdim=True) / 448
        tensors[name] = (blocks / scales).reshape_as(tensors[name]).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = scales[:, 0, :, 0]
    save_tensors(folder, tensors, shards=2)
    edit_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [32, 32]})
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def save_family(name, folder):
    """Each matrix gets a size of its own, so that a loader which takes a wrong scale shows."""
    model_type, _, variant = name.partition(":")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **FAMILIES[name])
    model = auto_class(name).from_config(config, dtype=torch.bfloat16)
    for key, values in model.named_parameters():
        if values.ndim > 1 or key.endswith("_proj.bias"):
            values.data.normal_(std=0.03 * 4 ** torch.rand(()).item())
    model.save_pretrained(folder, max_shard_size="500KB", save_original_format=variant != "stacked")
    if variant == "transposed":  # as Qwen3-VL-MoE is published
        tensors = load_tensors(folder).items()
        save_tensors(folder, {k: v.mT if ".experts." in k else v for k, v in tensors})
    if variant == "fp8":
        model = store_in_fp8(folder)
    save_tokenizer(folder)
    return model


def capture(folder, *flags):
    """Runs the script on a folder's `model`, in this process, since importing torch is slow. Gives
    its exit status."""
    paths = [folder.path / "model", ROOT / "README.md", folder.path / "job"]
    sizes = ["--tokens", "40", "--context", "16", "--program", folder.program]
    arguments = ["capture.py", *map(str, [*paths, *sizes, *flags])]
    with mock.patch.object(sys, "argv", arguments), pytest.raises(SystemExit) as ended:
        runpy.run_path(str(ROOT / "scripts/capture.py"), run_name="__main__")
    return ended.value.code


# For the layers that `init` writes: the modules of attention, with those of one input together.
ATTENTION = {
    "qkv": ["q_proj", "k_proj", "v_proj", "qkv_proj"],
    "qkv_a": ["q_a_proj", "kv_a_proj_with_mqa", "kv_proj"],
    "q_b": ["q_b_proj"],
    "kv_b": ["kv_b_proj"],
    "o": ["o_proj", "o_b_proj"],
    "qkvz": ["in_proj_qkv", "in_proj_z", "in_proj_qkvz"],
    "out": ["out_proj"],
}


def recorded_layers(path):
    """For each layer of the captured job: its kind, the number of the model's layer, its module
    there, and its recorded tensors."""
    found = {}

    def visit(_, group):
        if "module" not in group.attrs:
            return
        index, module = group.attrs["module"].rpartition("layers.")[2].split(".", 1)
        data = {k: torch.from_numpy(v[()]) for k, v in group.items() if isinstance(v, h5py.Dataset)}
        shared = "shared_" * group.name.endswith("/shared")
        if "topk_ids" in data:
            kinds = ["moe"]
        elif "middle" in data:
            kinds = [f"{shared}ffn", f"{shared}down"]
        else:
            module, leaf = module.split(".")
            kinds = [kind for kind, leaves in ATTENTION.items() if leaf in leaves]
        for kind in kinds:
            found[kind + index] = kind.removeprefix("shared_"), int(index), module, data

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def experts_in_transformers(module, x, ids, weights):
    if weights is not None:
        return module(x, ids.long(), weights)
    count = module.num_experts  # Llama 4's experts each take all tokens
    return module.experts(x.repeat(count, 1)).reshape(count, *x.shape)[ids[:, 0], range(len(x))]


@torch.no_grad()
def layer_in_transformers(model, kind, index, name, data):
    decoder, x = model.get_decoder(), data["input"]
    module = getattr(decoder, "model", decoder).layers[index].get_submodule(name)
    if kind == "moe":
        return experts_in_transformers(module, x, data["topk_ids"], data.get("topk_weights"))
    if kind == "down":
        return module.down_proj(data["middle"])
    if kind == "ffn":  # which is what the block hands to its down projection
        seen = []
        with module.down_proj.register_forward_pre_hook(lambda _, x: seen.extend(x), prepend=True):
            module(x)
        return seen[0]
    parts = (getattr(module, leaf, None) for leaf in ATTENTION[kind])
    return torch.cat([part(x) for part in parts if part is not None], dim=1)


def distance(got, wanted):
    assert got.shape == wanted.shape
    return ((got - wanted).norm() / wanted.norm()).item()


def run_with_outputs(folder, recipes):
    """Runs the captured job, and gives its outputs by layer and recipe."""
    settings = [f"recipes=({recipes})", "output_type=fp32", 'save=["output", "quantized"]']
    folder.run("-o", "out.h5", *(word for setting in settings for word in ("--set", setting)))
    return {(r["layer"], r["recipe"]): torch.from_numpy(folder.output(r)) for r in folder.rows()}


def assert_unquantized_agree(folder, model, outputs):
    """The bound for experts is that of rounding their middle to bf16."""
    layers = recorded_layers(folder.path / "job.h5")
    assert set(layers) == {layer for layer, _ in outputs}
    for layer, (kind, *place) in layers.items():
        wanted = layer_in_transformers(model.float().eval(), kind, *place)
        assert distance(outputs[layer, "none"], wanted) < (2**-8 if kind == "moe" else 1e-4), layer
