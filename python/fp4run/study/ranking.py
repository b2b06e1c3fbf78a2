"""Measures the KL that each quantized layer costs alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fp4run.study.candidate import Candidate, Changes
from fp4run.study.evaluate import divergence, finite
from fp4run.study.model import Model
from fp4run.study.system import Progress


@dataclass
class Cost:
    layer: str
    weights: int
    kl: float | None  # None if the model's output was not finite

    @property
    def density(self) -> float:
        return float("inf") if self.kl is None else self.kl / self.weights


def trials_of(candidate: Candidate, index: int) -> Iterator[tuple[str, Changes]]:
    """If other tensors have changed, as by smoothing, a layer fits only into its own block."""
    changes = candidate.changes(index)
    if changes.tensors and changes.layers:
        yield f"block{index}", changes
    else:
        yield from ((layer.name, Changes([layer])) for layer in changes.layers)


class Baseline:
    """The unchanged model on one batch. A trial starts at its own block, from this one's input."""

    def __init__(self, model: Model, ids: torch.Tensor) -> None:
        self.model, self.ids = model, ids
        self.wanted = list(self._predictions(model.run(ids)))
        self.known: tuple[int, Any] = (0, None)
        # Later blocks of such a model need the keys and values of earlier ones.
        self.may_skip = not getattr(model.config, "num_kv_shared_layers", 0)

    def _predictions(self, output: Any) -> Iterator[torch.Tensor]:
        for window in range(len(self.ids)):
            yield self.model.log_probabilities(self.ids, output, window)

    def total_kl(self, index: int, changes: Changes) -> float:
        def run(own: int, forward: Callable[[], Any]) -> Any:
            if own == index:
                with changes.applied():
                    return forward()
            output = forward()
            if own < index and self.may_skip:
                self.known = own + 1, output
            return output

        got = self._predictions(self.model.run(self.ids, run, self.known))
        return sum(float(divergence(*pair).sum()) for pair in zip(self.wanted, got, strict=True))


def rank(model: Model, batches: Sequence[torch.Tensor], candidate: Candidate) -> list[Cost]:
    """The costliest come first. The model should compute in fp32, since the noise of bf16 is as
    large as most layers' cost."""
    totals: dict[tuple[str, int], float] = {}
    progress = Progress("ranking blocks", len(batches) * len(model.blocks))
    for ids in batches:
        baseline = Baseline(model, ids)
        for index in range(len(model.blocks)):
            for name, changes in trials_of(candidate, index):
                key = name, sum(layer.weights for layer in changes.layers)
                totals[key] = totals.get(key, 0) + baseline.total_kl(index, changes)
            progress.advance()
    tokens = sum(ids.numel() for ids in batches)
    costs = [Cost(*key, finite(total / tokens)) for key, total in totals.items()]
    return sorted(costs, key=lambda cost: -cost.density * cost.weights)


def choose_spared(costs: Sequence[Cost], share: float) -> list[Cost]:
    """Those that cost most for their size, while they fit."""
    room, spared = share * sum(cost.weights for cost in costs), []
    for cost in sorted(costs, key=lambda cost: -cost.density):
        if cost.weights <= room:
            spared.append(cost)
            room -= cost.weights
    return spared
