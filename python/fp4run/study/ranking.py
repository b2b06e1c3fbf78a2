"""Measures the KL that each quantized layer costs alone."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fp4run.study.candidate import Candidate, Changes
from fp4run.study.evaluate import divergence, finite
from fp4run.study.model import Model
from fp4run.study.system import Progress

BLOCKS_AT_ONCE = 4


@dataclass
class Cost:
    layer: str
    weights: int
    kl: float | None  # None if the model's output was not finite

    @property
    def density(self) -> float:
        return float("inf") if self.kl is None else self.kl / self.weights


Key = tuple[str, int]  # a layer's name and weights
Outputs = Iterator[tuple[Key, Any]]  # of the last block, with that layer alone quantized


def trials_of(candidate: Candidate, index: int) -> Iterator[tuple[Key, Changes]]:
    """If other tensors have changed, as by smoothing, a layer fits only into its own block."""
    changes = candidate.changes(index)
    if changes.tensors and changes.layers:
        yield (f"block{index}", sum(layer.weights for layer in changes.layers)), changes
    else:
        yield from (((own.name, own.weights), Changes([own])) for own in changes.layers)


def run_together(model: Model, ids: torch.Tensor, candidate: Candidate, done: Progress) -> Outputs:
    """A trial starts at its own block. Several pass through the later ones together, since it
    takes longer to bring a block to the device than to run it."""
    depth, exact = len(model.blocks), None
    for first in range(0, depth, BLOCKS_AT_ONCE):
        outputs: dict[Key, Any] = {}
        for index in range(first, depth):
            with model.holding(index):
                for key in outputs:
                    outputs[key] = model.step(ids, index, outputs[key])
                if index >= first + BLOCKS_AT_ONCE:
                    continue
                for key, changes in trials_of(candidate, index):
                    with changes.applied():
                        outputs[key] = model.step(ids, index, exact)
                exact = model.step(ids, index, exact)
            done.advance()
        yield from outputs.items()


def run_apart(model: Model, ids: torch.Tensor, candidate: Candidate, done: Progress) -> Outputs:
    """For a model whose later blocks need the keys and values of earlier ones."""

    def run(changed: int, changes: Changes, index: int, forward: Callable[[], Any]) -> Any:
        with (changes if index == changed else Changes()).applied():
            return forward()

    for index in range(len(model.blocks)):
        for key, changes in trials_of(candidate, index):
            yield key, model.run(ids, functools.partial(run, index, changes))
        done.advance()


def rank(model: Model, batches: Sequence[torch.Tensor], candidate: Candidate) -> list[Cost]:
    """The costliest come first. The model should compute in fp32, since the noise of bf16 is as
    large as most layers' cost."""
    totals: dict[Key, float] = {}
    progress = Progress("ranking blocks", len(batches) * len(model.blocks))
    run = run_apart if getattr(model.config, "num_kv_shared_layers", 0) else run_together
    for ids in batches:
        exact = model.run(ids)
        wanted = [model.log_probabilities(ids, exact, window) for window in range(len(ids))]
        for key, output in run(model, ids, candidate, progress):
            totals[key] = totals.get(key, 0) + sum(
                float(divergence(own, model.log_probabilities(ids, output, window)).sum())
                for window, own in enumerate(wanted)
            )
    tokens = sum(ids.numel() for ids in batches)
    costs = [Cost(*key, finite(total / tokens)) for key, total in totals.items()]
    return costliest_first(costs)


def costliest_first(costs: Sequence[Cost]) -> list[Cost]:
    return sorted(costs, key=lambda cost: -cost.density * cost.weights)


def cost_outside(model: Model, batches: Sequence[torch.Tensor], candidate: Candidate) -> list[Cost]:
    """Of all that the candidate has changed outside the blocks, if anything."""
    changes, total = candidate.outside, 0.0
    sizes = [own.weights for own in changes.layers] + [own.numel() for _, own in changes.tensors]
    for ids in batches if sizes else ():
        exact = model.run(ids)
        with changes.applied():
            output = model.run(ids)
        for window in range(len(ids)):
            wanted = model.log_probabilities(ids, exact, window)
            with changes.applied():
                got = model.log_probabilities(ids, output, window)
            total += float(divergence(wanted, got).sum())
    tokens = sum(ids.numel() for ids in batches)
    return [Cost("outside", sum(sizes), finite(total / tokens))] if sizes else []


def choose_spared(costs: Sequence[Cost], share: float) -> list[Cost]:
    """Those that cost most for their size, while they fit."""
    room, spared = share * sum(cost.weights for cost in costs), []
    for cost in sorted(costs, key=lambda cost: -cost.density):
        if cost.weights <= room:
            spared.append(cost)
            room -= cost.weights
    return spared
