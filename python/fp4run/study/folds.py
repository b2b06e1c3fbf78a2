"""Finds where a factor for each input channel of a layer can be folded into what comes before it.

These are proposals, from how tensors flow and from names. smoothing.py checks each one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fp4run.study.layers import is_linear
from fp4run.study.places import experts_of

# How much of a channel's size moves into the weights: 0 is none, and 1/2 makes both alike.
STRENGTH = 0.4
WIDEST_FACTOR = 64.0
PRIOR_TOKENS = 16  # as many average ones are added to an expert's, which may be few or none


@dataclass(frozen=True, eq=False)
class Scaling:
    tensor: torch.Tensor
    factors: torch.Tensor  # which broadcast to its shape
    offset: float = 0  # that its module adds to it, as Gemma's norms add 1

    def apply(self, values: torch.Tensor, index: Any = ...) -> torch.Tensor:
        factors = self.factors.to(values.device).expand(self.tensor.shape)[index]
        return (values.float() + self.offset) * factors - self.offset


@dataclass
class Fold:
    name: str  # of the module that its factors are folded into
    choices: list[list[Scaling]]  # of which one at most leaves the block's function unchanged


def factors_for(inputs: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """From the mean squares of each channel. A channel that is dead on either side keeps 1."""
    logs = ((inputs.log() - weights.log()) / 2).nan_to_num(torch.nan, torch.nan, torch.nan)
    logs = (logs - logs.nanmedian(-1, keepdim=True).values).nan_to_num(0)
    return (STRENGTH * logs).exp().clamp(1 / WIDEST_FACTOR, WIDEST_FACTOR).cpu()


def is_transposed(module: Any) -> bool:
    conv1d = is_linear(module) and not isinstance(module, torch.nn.Linear)
    return conv1d or getattr(module, "is_transposed", False)


def first_weight(module: Any) -> Any:
    """What a linear layer, a router or a stack of experts multiplies its input with, or None."""
    weight = getattr(module, "gate_up_proj", getattr(module, "weight", None))
    return weight if isinstance(weight, torch.Tensor) and weight.dim() > 1 else None


def column_energy(modules: list[Any]) -> torch.Tensor:
    matrices = [
        first_weight(own).mT if is_transposed(own) else first_weight(own) for own in modules
    ]
    return torch.cat([own.flatten(0, -2) for own in matrices]).float().square().mean(0)


def scale_columns(module: Any, factors: torch.Tensor) -> Scaling:
    return Scaling(first_weight(module), factors[:, None] if is_transposed(module) else factors)


def scale_last_rows(module: Any, factors: torch.Tensor) -> list[Scaling]:
    """v is the end of a fused qkv, and up that of a fused gate_up."""
    padded = torch.cat([torch.ones(module.out_features - len(factors)), factors])
    bias = [] if module.bias is None else [Scaling(module.bias, padded)]
    return [Scaling(module.weight, padded[:, None]), *bias]


class Trace:
    """What the modules of one block were given while it ran."""

    def __init__(self, block: torch.nn.Module) -> None:
        self.block = block
        self.inputs: dict[Any, torch.Tensor] = {}
        self.outputs: dict[Any, torch.Tensor] = {}
        self.routing: torch.Tensor | None = None

    def record(self, module: Any, arguments: Any, output: Any) -> None:
        weight = getattr(module, "weight", None)
        if isinstance(weight, torch.Tensor) and weight.dim() == 1 and torch.is_tensor(output):
            self.outputs[module] = output
        elif first_weight(module) is not None and arguments:
            self.inputs[module] = arguments[0]
        if hasattr(module, "_apply_gate") and len(arguments) > 1:
            self.routing = arguments[1]

    def energy(self, module: Any) -> torch.Tensor:
        return self.inputs[module].flatten(0, -2).float().square().mean(0)

    def _into_norm(self, name: str, norm: Any) -> Iterator[Fold]:
        output = self.outputs[norm]
        takers = [
            module
            for module, given in self.inputs.items()
            if given.data_ptr() == output.data_ptr()
            and given.shape[-1:] == norm.weight.shape
            and first_weight(module).shape[-1 - is_transposed(module)] == len(norm.weight)
        ]
        if takers:
            factors = factors_for(self.energy(takers[0]), column_energy(takers))
            rest = [scale_columns(module, factors) for module in takers]
            if getattr(norm, "bias", None) is not None:
                rest.append(Scaling(norm.bias, 1 / factors))
            yield Fold(name, [[Scaling(norm.weight, 1 / factors, o), *rest] for o in (0, 1)])

    def _pair(self, parent: Any, givers: tuple[str, ...], taker: str) -> tuple[str, Any, Any]:
        name = next((own for own in givers if getattr(parent, own, None) is not None), "")
        giver, module = getattr(parent, name, None), getattr(parent, taker, None)
        found = all(isinstance(own, torch.nn.Linear) for own in (giver, module))
        return (name, giver, module) if found and module in self.inputs else ("", None, None)

    def _into_up(self, path: str, parent: Any) -> Iterator[Fold]:
        name, up, down = self._pair(parent, ("up_proj", "gate_up_proj"), "down_proj")
        if name and up.out_features >= down.in_features:
            factors = factors_for(self.energy(down), column_energy([down]))
            scalings = [scale_columns(down, factors), *scale_last_rows(up, 1 / factors)]
            yield Fold(f"{path}.{name}", [scalings])

    def _into_values(self, path: str, parent: Any) -> Iterator[Fold]:
        """Heads that share their values get the geometric mean of their factors."""
        name, values, out = self._pair(parent, ("v_proj", "qkv_proj"), "o_proj")
        size, sharing = getattr(parent, "head_dim", 0), getattr(parent, "num_key_value_groups", 1)
        if not name or not size or out.in_features % (size * sharing):
            return
        heads = factors_for(self.energy(out), column_energy([out])).view(-1, sharing, size)
        shared = heads.log().mean(1, keepdim=True).exp()
        if shared.numel() <= values.out_features:
            columns = scale_columns(out, shared.expand_as(heads).flatten())
            yield Fold(
                f"{path}.{name}", [[columns, *scale_last_rows(values, 1 / shared.flatten())]]
            )

    def _middle_energy(self, experts: Any, ids: torch.Tensor) -> torch.Tensor:
        """[experts, width]"""
        chosen = (ids[..., None] == torch.arange(len(experts.down_proj)).to(ids)).any(1)
        sums = torch.stack([
            experts._apply_gate(self.inputs[experts][own] @ weight.T).float().square().sum(0)
            for own, weight in zip(chosen.T, experts.gate_up_proj, strict=True)
        ])  # fmt: skip
        return sums + PRIOR_TOKENS * sums.sum() / (chosen.sum() * sums.shape[1])

    def _into_experts(self, path: str, experts: Any) -> Iterator[Fold]:
        plain = getattr(experts, "is_concatenated", False) and not is_transposed(experts)
        if not plain or experts.has_bias or self.routing is None or experts not in self.inputs:
            return
        energy = self._middle_energy(experts, self.routing)
        factors = factors_for(energy, experts.down_proj.float().square().mean(1))
        rows = torch.cat([torch.ones_like(factors), 1 / factors], 1)[..., None]
        scalings = [
            Scaling(experts.down_proj, factors[:, None]),
            Scaling(experts.gate_up_proj, rows),
        ]
        yield Fold(path, [scalings])

    def folds(self) -> Iterator[Fold]:
        experts = experts_of(self.block)
        for path, module in self.block.named_modules():
            if module in self.outputs:
                yield from self._into_norm(path, module)
            if module is experts:
                yield from self._into_experts(path, module)
            yield from self._into_values(path, module)
            yield from self._into_up(path, module)
