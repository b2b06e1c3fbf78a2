"""Moves the size of each layer's large input channels partly into its weights.

The inverse goes into the norm or the rows before it, so the copy of the checkpoint that this writes
computes the same function, and loaders need to know nothing."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from fp4run.study.checkpoint import Edit
from fp4run.study.folds import Fold, Scaling, Trace
from fp4run.study.model import Model, download, hidden_of, replaced, upload
from fp4run.study.places import Places
from fp4run.study.system import Progress

CHECKED_TOKENS = 32
TOLERANCE = 1e-3  # of what a block adds to a token. fp32 errs by 1e-6, and a wrong fold by 0.1.


def propose(model: Model, ids: torch.Tensor) -> list[list[Fold]]:
    folds: list[list[Fold]] = []
    progress = Progress("smoothing blocks", len(model.blocks))

    def run(index: int, forward: Callable[[], Any]) -> Any:
        trace = Trace(model.blocks[index])
        with contextlib.ExitStack() as hooks:
            for module in trace.block.modules():
                hooks.enter_context(module.register_forward_hook(trace.record))
            output = forward()
        folds.append(list(trace.folds()))
        progress.advance()
        return output

    model.run(ids, run)
    return folds


class Checker:
    """Runs each block on a few tokens with each fold, and keeps those that change nothing."""

    def __init__(self, model: Model, folds: list[list[Fold]]) -> None:
        self.folds, self.stored = folds, Places(model).stored
        self.kept: list[Scaling] = []
        self.skipped: dict[str, list[int]] = {}  # the numbers of the blocks, by the fold's name

    def _holds(self, choice: list[Scaling], forward: Any, wanted: Any) -> bool:
        if not all(own.tensor in self.stored for own in choice):
            return False
        with replaced((own.tensor, own.apply(own.tensor.data)) for own in choice):
            errors = (hidden_of(forward()) - wanted).norm(dim=-1)
        given = forward.args[0] if forward.args else forward.keywords["hidden_states"]
        return bool((errors <= TOLERANCE * (wanted - given).norm(dim=-1)).all())

    def run(self, index: int, forward: Callable[[], Any]) -> Any:
        wanted = hidden_of(forward())
        for fold in self.folds[index]:
            choice = next((own for own in fold.choices if self._holds(own, forward, wanted)), None)
            if choice:
                self.kept += choice
            else:
                self.skipped.setdefault(fold.name, []).append(index)
        return forward()  # again, since a block may leave state for later ones


def scaled(
    device: torch.device, scalings: Sequence[Scaling], index: Any, stored: torch.Tensor
) -> torch.Tensor:
    """It rounds once, to the stored type."""
    values = upload(stored, device)
    for scaling in scalings:
        values = scaling.apply(values, index)
    return download(values.to(stored.dtype))


def smooth(model: Model, ids: torch.Tensor, folder: Path, note: Callable[[Any], None]) -> None:
    """The model must compute in fp32. `note` gets what was folded and skipped, before the folder
    appears."""
    folds = propose(model, ids)
    checker = Checker(model, folds)
    model.run(ids[:1, :CHECKED_TOKENS], checker.run)
    by_tensor: dict[torch.Tensor, list[Scaling]] = {}
    for scaling in checker.kept:
        by_tensor.setdefault(scaling.tensor, []).append(scaling)
    edits: dict[str, Edit] = {
        name: functools.partial(scaled, model.device, scalings, place.index)
        for tensor, scalings in by_tensor.items()
        for name, place in checker.stored[tensor].items()
    }
    folded = sum(map(len, folds)) - sum(map(len, checker.skipped.values()))
    note({"folded": folded, "skipped": checker.skipped})
    model.checkpoint.copy(folder, edits)
