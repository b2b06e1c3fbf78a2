"""Loads checkpoints with vLLM's own model classes and weight loader, on a CPU, and computes layers
with what they loaded. It runs in vLLM's environment: each line of its input is a folder that holds
`new` and layers.pt, and it answers with a line once it has written outputs.pt there.

Only the choice of kernels is replaced. NVFP4's linear layers run in vLLM's emulation. The other
kernels need a GPU, so the loaded parameters are decoded here, by the rule that vLLM has for them.
"""

import importlib
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

os.environ.update(VLLM_TARGET_DEVICE="cpu", VLLM_LOGGING_LEVEL="ERROR", TQDM_DISABLE="1")
os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", HF_HUB_OFFLINE="1")
os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1")
ANSWERS = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # so that nothing which vLLM prints is taken for an answer

# ruff: noqa: E402
import torch
from vllm import distributed
from vllm.config import set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.kernels.linear import NvFp4LinearLayerConfig
from vllm.model_executor.kernels.linear.nvfp4.emulation import EmulationNvFp4LinearKernel
from vllm.model_executor.layers.fused_moe.routed_experts import RoutedExperts
from vllm.model_executor.layers.quantization.utils import nvfp4_emulation_utils as emulation
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.torch_utils import set_default_torch_dtype

FUSED = {"qkv": ["qkv_proj"], "qkv_a": ["fused_qkv_a_proj"], "qkvz": ["in_proj_qkvz"]}
OPTIONAL = ("k_scale", "v_scale", "q_scale", "prob_scale", "zero_point")  # of the KV cache


def replace_kernel_choices():
    def replace(module, name, choose):
        layers = "vllm.model_executor.layers.quantization"
        mock.patch.object(importlib.import_module(f"{layers}.{module}"), name, choose).start()

    def nothing(*arguments, **keywords):
        return mock.Mock(input_quant_key=lambda: None)

    def no_backend(*arguments, **keywords):
        return mock.Mock(), None

    linear = "compressed_tensors.schemes.compressed_tensors"
    experts = "compressed_tensors.compressed_tensors_moe.compressed_tensors_moe"
    emulated = EmulationNvFp4LinearKernel(NvFp4LinearLayerConfig())
    replace(f"{linear}_w4a4_nvfp4", "init_nvfp4_linear_kernel", lambda **_: emulated)
    replace(f"{linear}_w4a4_mxfp4", "init_mxfp4_linear_kernel", nothing)
    replace(f"{linear}_w8a8_fp8", "init_fp8_linear_kernel", nothing)
    replace(f"{linear}_w8a16_fp8", "init_wfp8_a16_linear_kernel", nothing)
    replace(f"{experts}_w4a4_nvfp4", "select_nvfp4_moe_backend", no_backend)
    replace(f"{experts}_w8a8_fp8", "select_fp8_moe_backend", no_backend)
    replace("mxfp4", "select_mxfp4_moe_backend", no_backend)
    replace("mxfp4", "select_deepseek_v4_mxfp4_moe_backend", no_backend)  # also for W4A8
    registry._run_in_subprocess = lambda call: call()

    def only_a_worker(config):  # the platform's own check wants triton-cpu, which loading does not
        config.parallel_config.worker_cls = "vllm.v1.worker.cpu_worker.CPUWorker"

    CpuPlatform.check_and_update_config = staticmethod(only_a_worker)


def load(folder, scratch):
    options = {"skip_tokenizer_init": True, "enforce_eager": True, "language_model_only": True}
    arguments = EngineArgs(model=str(folder), max_model_len=64, dtype="bfloat16", **options)
    config = arguments.create_engine_config()
    with set_current_vllm_config(config), set_default_torch_dtype(torch.bfloat16):
        if not torch.distributed.is_initialized():
            distributed.init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        distributed.destroy_model_parallel()
        distributed.ensure_model_parallel_initialized(1, 1)
        model = initialize_model(config)
        weights = get_model_loader(config.load_config).get_all_weights(config.model_config, model)
        loaded = model.load_weights(weights)
    for module in model.modules():  # W4A16 experts have room for input scales, and never use it
        if getattr(getattr(module, "quant_method", None), "use_a16", False):
            module.w13_input_global_scale = module.w2_input_global_scale = None
    aliases = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        aliases.setdefault(id(parameter), []).append(name)
    unloaded = [names[0] for names in aliases.values() if not set(names) & set(loaded)]
    missing = [name for name in unloaded if not name.endswith(OPTIONAL)]
    assert not missing, missing
    return model


def decode_mxfp4(codes, scales):
    values = emulation.break_fp4_bytes(codes, torch.float32)
    return values * torch.exp2(scales.float() - 127).repeat_interleave(32, dim=-1)


def round_to_fp8(x, scale):
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def multiply(x, parts, by_token=False):
    """`parts` are a linear layer's parameters, or one expert's. Of the scales that fused matrices
    bring, vLLM keeps the largest, and it does not rescale the codes of NVFP4."""
    weight, scales = parts.get("weight_packed", parts.get("weight")), parts.get("weight_scale")
    if "input_global_scale" in parts:
        x = emulation.ref_nvfp4_quant_dequant(x, parts["input_global_scale"].max(), 16)
    elif "input_scale" in parts:
        x = round_to_fp8(x, parts["input_scale"].max())
    elif by_token:
        x = round_to_fp8(x, x.abs().amax(dim=1, keepdim=True) / 448)
    if "weight_global_scale" in parts:
        factor = 1 / parts["weight_global_scale"].max()
        weight = emulation.dequantize_to_dtype(weight, scales, factor, torch.float32, 16, False)
    elif weight.dtype == torch.uint8:
        weight = decode_mxfp4(weight, scales)
    elif scales is not None:
        weight = weight.float() * (scales if scales.ndim == 2 else scales.max())
    return x @ weight[:, : x.shape[1]].float().T + parts.get("bias", 0)


def takes_fp8_by_token(method):
    """Unless it has a static scale."""
    return re.search("W[48]A8", type(method).__name__) is not None


def linear(module, x):
    method, scheme = module.quant_method, getattr(module, "scheme", None)
    if getattr(method, "input_transform", None):  # its own kernel needs a GPU
        matrix = method.input_transform.weight.partitions[0].float()
        x = (x.unflatten(1, (-1, len(matrix))) @ matrix / len(matrix) ** 0.5).flatten(1)
        x = x.bfloat16().float()
    if not hasattr(module, "input_global_scale"):
        return multiply(x, dict(module.named_parameters(recurse=False)), takes_fp8_by_token(scheme))
    scheme.process_weights_after_loading(module)
    return scheme.apply_weights(module, x, module.bias)


def activate(both, activation):
    if activation == "swiglu_clamped":
        gate, up = both[:, 0::2].clamp(max=7), both[:, 1::2].clamp(-7, 7)
        return gate * torch.sigmoid(1.702 * gate) * (up + 1)
    gate, up = both.chunk(2, dim=1)
    functions = torch.nn.functional
    gelu = activation == "gelu_tanh"
    return (functions.gelu(gate, approximate="tanh") if gelu else functions.silu(gate)) * up


def experts(block, data, activation):
    (module,) = {own for own in block.modules() if isinstance(own, RoutedExperts)}
    x, ids = data["input"], data["topk_ids"]
    weights, by_token = (
        data.get("topk_weights", torch.ones(ids.shape)),
        takes_fp8_by_token(module.quant_method),
    )
    out = torch.zeros_like(x)
    for expert in ids.unique().tolist():
        front, back = (
            {k.removeprefix(w): v[expert] for k, v in module.named_parameters() if k.startswith(w)}
            for w in ("w13_", "w2_")
        )
        tokens, slots = torch.where(ids == expert)
        middle = activate(multiply(x[tokens], front, by_token), activation).bfloat16().float()
        product = multiply(middle, back, by_token)
        out.index_add_(0, tokens, product[:, : x.shape[1]] * weights[tokens, slots, None])
    return out


def find(model, index, name):
    """vLLM's name for a module is mostly transformers' own."""
    others = {"mlp": "block_sparse_moe", "self_attn": "attn"}
    first, dot, rest = name.partition(".")
    for own in name, others.get(first, first) + dot + rest:
        pattern = rf"(model\.|language_model\.)*layers\.{index}\.{re.escape(own)}"
        for found, module in model.named_modules(remove_duplicate=False):
            if re.fullmatch(pattern, found):
                return module
    raise KeyError(name)


def compute(model, kind, index, name, data, leaves, activation):
    block = find(model, index, name)
    if kind == "moe":
        return experts(block, data, activation)
    if kind == "down":
        return linear(block.down_proj, data["middle"])
    if kind == "ffn":
        return activate(linear(block.gate_up_proj, data["input"]), activation)
    fused = [leaf for leaf in FUSED.get(kind, []) if hasattr(block, leaf)]
    parts = [getattr(block, leaf) for leaf in fused or leaves if hasattr(block, leaf)]
    return torch.cat([linear(part, data["input"]) for part in parts], dim=1)


@torch.no_grad()
def answer(folder, scratch):
    try:
        model = load(folder / "new", scratch)
        layers = torch.load(folder / "layers.pt")
        outputs = {layer: compute(model, *settings) for layer, settings in layers.items()}
    except Exception:
        outputs = traceback.format_exc()
    torch.save(outputs, folder / "outputs.pt")


if __name__ == "__main__":
    replace_kernel_choices()
    with tempfile.TemporaryDirectory() as scratch:
        for line in sys.stdin:
            answer(Path(line.rstrip("\n")), scratch)
            print("done", file=ANSWERS)
