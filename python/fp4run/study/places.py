"""Where each tensor of a checkpoint is in the model that transformers has made of it.

Loaders rename tensors, and stack those of experts, by rules that differ between families and
versions. So a tensor whose name does not tell is found by its values."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fp4run.study.model import Model

EXPERT = re.compile(r"(?:^|\.)experts\.(\d+)\.(\w+)")
EXPERT_ROLES = {
    **{"gate_proj": "gate", "up_proj": "up", "down_proj": "down"},
    **{"w1": "gate", "w3": "up", "w2": "down"},
}
PLAIN_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


@dataclass(frozen=True, eq=False)
class Place:
    tensor: torch.Tensor  # a parameter or a buffer
    index: Any = ...  # of its part, where it is a stack


def is_same(stored: torch.Tensor, loaded: torch.Tensor) -> bool:
    if stored.shape != loaded.shape:
        return False
    return bool(stored.to(loaded.device, torch.bfloat16).equal(loaded.to(torch.bfloat16)))


def experts_of(block: torch.nn.Module) -> Any:
    return next((own for name, own in block.named_modules() if name.endswith("experts")
                 and isinstance(getattr(own, "down_proj", None), torch.Tensor)), None)  # fmt: skip


class Places:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.by_key = {model.key(k): v for k, v in model.module.state_dict(keep_vars=True).items()}
        self.in_block: dict[int | None, list[torch.Tensor]] = {}
        for key, tensor in self.by_key.items():
            self.in_block.setdefault(model.split(key)[0], []).append(tensor)

    def _candidates(self, name: str) -> Iterator[Place]:
        index, rest = self.model.split(name)
        found = EXPERT.search(rest)
        experts = experts_of(self.model.blocks[index]) if found and index is not None else None
        if not found or experts is None:
            yield from map(Place, self.in_block.get(index, []))
            return
        expert, role = int(found[1]), EXPERT_ROLES.get(found[2])
        if role == "down":
            yield Place(experts.down_proj, expert)
        elif role and hasattr(experts, "gate_up_proj"):
            half = experts.gate_up_proj.shape[1] // 2
            rows = slice(half, None) if role == "up" else slice(half)
            yield Place(experts.gate_up_proj, (expert, rows))

    def find(self, name: str) -> Place | None:
        """For a tensor of the model's own checkpoint. None if it has no one place."""
        stored, named = self.model.checkpoint[name], self.by_key.get(self.model.key(name))
        if stored.dtype not in PLAIN_TYPES:
            return None
        if named is not None and is_same(stored, named):
            return Place(named)
        fitting = [own for own in self._candidates(name) if is_same(stored, own.tensor[own.index])]
        return fitting[0] if len(fitting) == 1 else None

    @functools.cached_property
    def stored(self) -> dict[torch.Tensor, dict[str, Place]]:
        """For each of the blocks' parameters that the checkpoint has whole: its tensors there."""
        parts: dict[torch.Tensor, dict[str, Place]] = {}
        for name in self.model.checkpoint.shards:
            place = self.find(name) if self.model.split(name)[0] is not None else None
            if place:
                parts.setdefault(place.tensor, {})[name] = place
        return {
            tensor: own
            for tensor, own in parts.items()
            if sum(tensor[place.index].numel() for place in own.values()) == tensor.numel()
        }
