"""The layers of a job: a block's linear modules, joined as a server runs them.

They have the names that `fp4run init` gives them, from io/checkpoint/naming.c."""

from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from fp4run.study.places import experts_of

ATTENTION = {
    "qkv": ("q_proj", "k_proj", "v_proj", "qkv_proj"),
    "qkv_a": ("q_a_proj", "kv_a_proj_with_mqa"),
    "q_b": ("q_b_proj",),
    "kv_b": ("kv_b_proj",),
    "o": ("o_proj",),
    "qkvz": ("in_proj_qkv", "in_proj_z", "in_proj_qkvz"),
    "out": ("out_proj",),
}
FEED_FORWARD = {
    "ffn": ("gate_proj", "up_proj", "gate_up_proj", "w1", "w3"),
    "down": ("down_proj", "w2"),
}
KINDS = {leaf: kind for kind, leaves in (ATTENTION | FEED_FORWARD).items() for leaf in leaves}


def is_linear(module: Any) -> bool:
    return isinstance(module, torch.nn.Linear | Conv1D)


def kind_of(block: torch.nn.Module, path: str) -> str:
    """The name of the layer that has the block's module `path`, without the block's number."""
    parent, _, leaf = path.rpartition(".")
    kind = KINDS.get(leaf)
    if kind in FEED_FORWARD:
        return f"shared_{kind}" if experts_of(block) is not None else kind
    if kind and parent in ("self_attn", "linear_attn"):
        return kind
    return f"{parent}.{kind}_" if kind else f"{path}_"


def linear_layers(block: torch.nn.Module) -> dict[str, list[str]]:
    """The paths of the modules of each kind of layer."""
    layers: dict[str, list[str]] = {}
    for path, module in block.named_modules():
        if is_linear(module):
            layers.setdefault(kind_of(block, path), []).append(path)
    return layers
