"""Finds a model's feed-forward blocks and attention, and where to listen for their inputs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from fp4run.study.system import StudyError, say

# What a dense block's projections are called: in Llama and its kin, in Phi-3, and in T5.
NAMINGS = [
    {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"},
    {"gate_up": "gate_up_proj", "down": "down_proj"},
    {"gate": "wi_0", "up": "wi_1", "down": "wo"},
]
# transformers' names for DeepSeek V4's attention, and the checkpoint's, which `init` expects.
RENAMED = {
    "deepseek_v4": {
        "self_attn.q_a_proj": "attn.wq_a",
        "self_attn.q_b_proj": "attn.wq_b",
        "self_attn.o_b_proj": "attn.wo_b",
    }
}
ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}

Tap = Callable[..., dict[str, torch.Tensor]]  # from a module's arguments to what is recorded


@dataclass
class Block:
    """A gated feed-forward block, a layer's experts or a linear layer, and what went into it."""

    name: str
    weights: dict[str, torch.Tensor]  # by the job's name for each, with the biases
    taps: dict[torch.nn.Module, Tap]
    layout: str = ""  # of a fused gate and up, as a job states it
    routed: bool = False
    subgroup: str = ""  # of its layer's group in the file
    layer: int = 0
    seen: set[str] = field(default_factory=set)  # the names of what has been recorded

    def group(self, layer: object) -> str:
        return f"/layers/{layer}{self.subgroup}"


def as_they_are(*names: str) -> Tap:
    return lambda *arguments: dict(zip(names, arguments[: len(names)], strict=True))


def find_activation(config: Any) -> str:
    if config.model_type == "gpt_oss":  # whose hidden_act says silu, and is not used
        constants = getattr(config, "swiglu_alpha", 1.702), getattr(config, "swiglu_limit", 7)
        if constants != (1.702, 7):
            raise StudyError("swiglu_alpha and swiglu_limit must be gpt-oss's own, 1.702 and 7")
        return "swiglu_clamped"
    settings = ("hidden_activation", "hidden_act", "dense_act_fn")
    name = next((getattr(config, s) for s in settings if getattr(config, s, None)), None)
    if name not in ACTIVATIONS:
        raise StudyError(
            f"the activation is {name}; choose a model with one of {list(ACTIVATIONS)}"
        )
    return ACTIVATIONS[name]


def layout_text(order: str, transposed: bool) -> str:
    return f'gate_up_order = "{order}"; transposed = {str(transposed).lower()};'


def dense_block(name: str, module: torch.nn.Module) -> Block | None:
    for naming in NAMINGS:
        parts = {role: getattr(module, part, None) for role, part in naming.items()}
        linears: dict[str, Any] = {r: p for r, p in parts.items() if isinstance(p, torch.nn.Linear)}
        if len(linears) == len(parts):
            weights = {role: getattr(part, "weight", None) for role, part in linears.items()}
            weights |= {f"{r}_bias": p.bias for r, p in linears.items() if p.bias is not None}
            first, *_, down = linears.values()
            taps = {first: as_they_are("input"), down: as_they_are("middle")}
            return Block(name, weights, taps, layout_text("halves", False) * ("gate_up" in parts))
    return None


def llama4_block(name: str, module: Any) -> Block | None:
    """Its router's weight multiplies an expert's input, so each slot becomes a token of its own."""
    if type(module).__name__ != "Llama4TextMoe":
        return None

    def weighted(x: torch.Tensor) -> dict[str, torch.Tensor]:
        scores, logits = module.router.forward(x)
        ids = logits.topk(module.top_k).indices
        return {"input": x[:, None] * scores.gather(1, ids)[..., None], "topk_ids": ids[..., None]}

    stacks = {"gate_up": "gate_up_proj", "down": "down_proj"}
    weights = {role: getattr(module.experts, stack, None) for role, stack in stacks.items()}
    return Block(name, weights, {module.router: weighted}, layout_text("halves", True), routed=True)


def expert_block(name: str, module: Any, own_gating: bool) -> Block | None:
    """transformers keeps a layer's experts in one module, which states its layout."""
    if not name.endswith(".experts") or not hasattr(module, "is_transposed"):
        return None
    gating = getattr(type(module), "_apply_gate", None)
    known = own_gating or getattr(gating, "__name__", None) == "_default_apply_gate"
    gated = hasattr(module, "gate_up_proj")
    if not known or not gated or getattr(module, "has_post_expert_norm", False):
        say(f"left out {name}, whose arithmetic is its own")
        return None
    weights = {"gate_up": module.gate_up_proj, "down": module.down_proj}
    if module.has_bias:
        weights |= {"gate_up_bias": module.gate_up_proj_bias, "down_bias": module.down_proj_bias}
    order = "halves" if module.is_concatenated else "interleaved"
    taps = {module: as_they_are("input", "topk_ids", "topk_weights")}
    return Block(name, weights, taps, layout_text(order, module.is_transposed), routed=True)


def attention_block(name: str, module: torch.nn.Module, model_type: str) -> Block | None:
    found = re.search(r"\blayers\.\d+\.((self|linear)_attn\.\w+)$", name)
    if not found or not isinstance(module, torch.nn.Linear):
        return None
    stored = RENAMED.get(model_type, {}).get(found[1], found[1])
    return Block(name, {}, {module: as_they_are("input")}, subgroup=f"/{stored}")


def find_blocks(model: Any, activations_only: bool) -> list[Block]:
    kind = model.config.model_type
    own_gating = kind == "gpt_oss" or (kind == "deepseek_v4" and activations_only)
    blocks: list[Block] = []
    for name, module in model.named_modules():
        block = (
            dense_block(name, module)
            or llama4_block(name, module)
            or expert_block(name, module, own_gating)
            or (attention_block(name, module, kind) if activations_only else None)
        )
        if block:
            number = re.search(r"\blayers\.(\d+)\.", name)
            block.layer = int(number[1]) if number else len(blocks)
            blocks.append(block)
    if not any(block.weights for block in blocks):
        raise StudyError("the model has no gated feed-forward block; choose one like Llama or T5")
    with_experts = {block.layer for block in blocks if block.routed}
    for block in blocks:
        beside = block.layer in with_experts or ".shared_expert" in block.name
        if block.weights and not block.routed and beside:
            block.subgroup = "/shared"
    return blocks


def separate(blocks: list[Block], activations_only: bool) -> None:
    """Numbers the blocks in turn if some layer has several."""
    if len({block.group(block.layer) for block in blocks}) == len(blocks):
        return
    if activations_only:
        raise StudyError("a layer has several feed-forward blocks; leave --activations-only out")
    for index, block in enumerate(blocks):
        block.layer = index
