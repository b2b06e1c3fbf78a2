"""Writes libraries.npz: bf16 tensors, and the bytes that real libraries quantize them to.

    pip install torch==2.16.0 transformers -r tests/vectors/requirements.txt
    python tests/vectors/make.py

The real tensors are slices of HuggingFaceTB/SmolLM2-135M-Instruct (Hugging Face, Apache-2.0).
Everything runs on the CPU: on CUDA, PyTorch divides by a number through its reciprocal.
"""

import functools
import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
from transformers import AutoModelForCausalLM, AutoTokenizer

# ModelOpt decorates functions that are not used here with this, which PyTorch 2.16 lacks.
torch.jit.script = lambda function: function
from modelopt.torch.quantization.qtensor import MXFP4QTensor, NVFP4QTensor  # noqa: E402

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = "A block of sixteen values shares one scale."
PACKAGES = ["torch", "torchao", "compressed-tensors", "nvidia-modelopt"]
TIES = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]


def gaussian():
    """The order of operations shows only at some tensor maxima, so there are several."""
    random = np.random.default_rng(0)
    sizes = [1, 0.02, 0.7, 13, 300, 1e-5]
    return {f"gaussian{i}": random.standard_normal((8, 256)) * s for i, s in enumerate(sizes)}


def real():
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    mlp, seen = model.model.layers[2].mlp, {}
    mlp.gate_proj.register_forward_pre_hook(lambda _, x: seen.update(input=x[0][0, :4]))
    mlp.down_proj.register_forward_pre_hook(lambda _, x: seen.update(middle=x[0][0, :2]))
    model(**AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt"))
    seen |= {"gate": mlp.gate_proj.weight[:4], "down": mlp.down_proj.weight[:2]}
    return {f"real-{name}": values.detach().float().numpy() for name, values in seen.items()}


def blocks(*starts):
    """Each list, repeated to fill a row of 32."""
    return np.array([np.resize(start, 32) for start in starts], np.float64)


def edges():
    random = np.random.default_rng(1)
    ties = np.array([6, *TIES, -6, *(-t for t in TIES)])
    noise = random.uniform(-1, 1, (128, 32))
    noise[:, ::16] = 1
    return {
        "ties": blocks([2688], *(ties * 2.0**e for e in range(-9, 9))),
        "inexact-ties": blocks([5.4375], *([2.234375, x] for x in (-0.6796875, 0.6796875))),
        "every-maximum": noise * (1 + np.arange(128) / 128)[:, None],
        "zero-blocks": blocks([0], [3, 0, -1], [0] * 16 + [1] * 16),
        "negative-zero": blocks([-0.0], [6, -0.0, 0, -0.1, 0.1]),
        "tiny-blocks": np.vstack([blocks([2688]), noise[:24] * 2.0 ** -np.arange(24)[:, None]]),
        "far-apart": noise[:25] * 2.0 ** np.arange(-120, 121, 10)[:, None],
        "underflow": blocks([2.0**100, *(-(2.0**-e) for e in range(30, 60, 2))]),
        "least-scale": np.vstack([blocks([1]), noise[:12] * 2.0 ** -np.arange(121, 133)[:, None]]),
        "all-zero": blocks([0]),
    }


def modelopt_nvfp4(x):
    packed, scales, tensor_scale = NVFP4QTensor.quantize(x, 16)
    return packed._quantized_data, scales, tensor_scale


def modelopt_mxfp4(x):
    packed, scales = MXFP4QTensor.quantize(x, 32)
    return packed._quantized_data, scales, 1


def torchao_nvfp4(x):
    tensor_scale = per_tensor_amax_to_scale(x.abs().max())
    scales, codes = nvfp4_quantize(x, 16, tensor_scale)
    return codes, scales, tensor_scale


def torchao_mxfp4(mode, x):
    scales, codes = to_mx(x, torch.float4_e2m1fn_x2, 32, mode)
    return codes, scales, 1


def compressed_tensors(form, x):
    """Min-max statistics in the tensor's own type. Its tensor scale is one to divide by."""
    scheme = preset_name_to_scheme(f"{form.upper()}A16", ["Linear"])
    state = {"weight": x}
    if form == "nvfp4":
        state["weight_global_scale"] = generate_gparam(x.min(), x.max())
    divisor = state.get("weight_global_scale")
    low, high = x.unflatten(-1, (-1, scheme.weights.group_size)).aminmax(dim=-1)
    state["weight_scale"], _ = calculate_qparams(low, high, scheme.weights, divisor)
    state = BaseCompressor.get_value_from_registry(f"{form}-pack-quantized").compress(state, scheme)
    return state["weight_packed"], state["weight_scale"], 1 if divisor is None else divisor[0]


QUANTIZERS = {
    "modelopt-nvfp4": modelopt_nvfp4,
    "modelopt-mxfp4": modelopt_mxfp4,
    "torchao-nvfp4": torchao_nvfp4,
    **{
        f"torchao-mxfp4-{mode.value}": functools.partial(torchao_mxfp4, mode)
        for mode in ScaleCalculationMode
    },
    "compressed-tensors-nvfp4": functools.partial(compressed_tensors, "nvfp4"),
    "compressed-tensors-mxfp4": functools.partial(compressed_tensors, "mxfp4"),
}


def main():
    """Tensors are laid end to end, since a few long arrays compress better than many short."""
    tensors = {
        name: torch.tensor(values).bfloat16()
        for name, values in (gaussian() | real() | edges()).items()
    }
    about = {
        "versions": {package: version(package) for package in PACKAGES},
        "credit": f"real-* are slices of {MODEL}, Apache-2.0",
        "shapes": {name: x.shape for name, x in tensors.items()},
    }
    bits = torch.cat([x.flatten() for x in tensors.values()]).view(torch.uint16)
    arrays = {"about": json.dumps(about), "bits": bits.numpy()}
    for name, quantize in QUANTIZERS.items():
        codes, scales, factors = zip(*(quantize(x.clone()) for x in tensors.values()), strict=True)
        for part, pieces in ("codes", codes), ("scales", scales):
            flat = [piece.view(torch.uint8).flatten() for piece in pieces]
            arrays[f"{name}.{part}"] = torch.cat(flat).numpy()
        arrays[f"{name}.tensor_scale"] = np.array([float(f) for f in factors], np.float32)
    np.savez_compressed(Path(__file__).with_name("libraries.npz"), **arrays)


if __name__ == "__main__":
    main()
