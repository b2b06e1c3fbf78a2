"""Stored modules on libfp4run, under the scales that vLLM gives them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from fp4run._library import ACTIVATIONS
from fp4run._packed import Matrix, Packed
from fp4run.study.model import upload
from fp4run.study.stored import Stored

Forward = Callable[..., torch.Tensor]


def fuse(members: Sequence[Stored]) -> list[Stored]:
    """vLLM keeps the largest scale as it is stored, and does not rescale the others' codes."""
    largest = min if members[0].scales_divide else max
    scale = largest(own.matrix.tensor_scale for own in members)
    return [own.with_scales(scale, largest(m.input_amax for m in members)) for own in members]


def on_device(own: Stored, bias: torch.Tensor | None, device: torch.device) -> Matrix:
    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return upload(tensor, device).contiguous()

    scales = own.matrix.scales
    return replace(
        own.matrix,
        values=moved(own.matrix.values),
        scales=None if scales is None else moved(scales),
        bias=None if bias is None else moved(bias.float()),
    )


def packing_of(own: Stored) -> dict[str, Any]:
    return {"recipe": own.recipe.encode(), "inputs": own.inputs.encode()}


def transform_input(own: Stored, x: torch.Tensor) -> torch.Tensor:
    if own.input_factors is not None:
        x = x * own.input_factors.to(x)
    if own.rotation is not None:
        size = len(own.rotation)
        turned = x.float().unflatten(-1, (-1, size)) @ own.rotation.to(x.device, torch.float32)
        x = turned.flatten(-2) / size**0.5
    return x.bfloat16()


def linear(own: Stored, module: Any, device: torch.device) -> Forward:
    matrix = on_device(own, module.bias, device)
    packed = Packed([[[matrix]]], packing_of(own), {"input_amax": own.input_amax})

    def forward(x: torch.Tensor) -> torch.Tensor:
        rows = transform_input(own, x).flatten(0, -2)
        return packed.run(rows, None, None).view(*x.shape[:-1], -1).to(x.dtype)

    return forward


def expert_biases(module: Any) -> dict[str, Any]:
    """[experts, n] for each role, if the module has any."""
    if not getattr(module, "has_bias", False):
        return {}
    both = module.gate_up_proj_bias
    gate, up = both.chunk(2, 1) if module.is_concatenated else (both[:, 0::2], both[:, 1::2])
    return {"gate": gate, "up": up, "down": module.down_proj_bias}


def experts(
    stored: dict[str, list[Stored]], module: Any, activation: str, device: torch.device
) -> Forward:
    """An up takes its gate's tensor scale, and all experts take the widest input scale."""
    pairs = zip(stored["gate"], stored["up"], strict=True)
    ups = [up.with_scales(gate.matrix.tensor_scale, up.input_amax) for gate, up in pairs]
    biases = expert_biases(module)
    gate, up, down = (
        [on_device(own, biases[role][e] if biases else None, device) for e, own in enumerate(side)]
        for role, side in (("gate", stored["gate"]), ("up", ups), ("down", stored["down"]))
    )
    layer = {
        "activation": ACTIVATIONS.index(activation),
        "input_amax": max(own.input_amax for own in stored["gate"] + ups),
        "middle_amax": max(own.input_amax for own in stored["down"]),
    }
    packed = Packed([[gate, up], [down]], packing_of(stored["gate"][0]), layer)

    def forward(x: torch.Tensor, *routing: torch.Tensor) -> torch.Tensor:
        ids, weights = routing or llama4_routing(x, len(gate))
        return packed.run(x.bfloat16(), ids, weights).to(x.dtype)

    return forward


def llama4_routing(x: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """It gives every expert every token, which is zero where the expert was not chosen."""
    ids = torch.arange(count, device=x.device).repeat_interleave(len(x) // count)
    ids = torch.where(x.any(-1), ids, -1)[:, None]
    return ids, torch.ones(ids.shape, device=x.device)
