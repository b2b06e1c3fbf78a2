"""`fp4run evaluate`: how far a candidate's predictions are from the model's."""

import contextlib
import math
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fp4run.study.candidate import Candidate
from fp4run.study.model import Model, counted, just_run
from fp4run.study.system import Progress, StudyError, call_program

SMOOTHED = "smoothed"  # the checkpoint that a result of `quantize` was made from, beside it


def divergence(wanted: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    """KL at each position, from logarithms. A token that the model rules out adds nothing."""
    terms = (wanted - got).mul_(wanted.exp())
    return terms.masked_fill_(wanted.isneginf(), 0).sum(-1)


def finite(value: Any) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None


class Tally:
    """Each list has a tensor for each window."""

    def __init__(self) -> None:
        self.kl: list[torch.Tensor] = []
        self.agreed: list[torch.Tensor] = []
        self.losses: list[torch.Tensor] = []

    def add(self, ids: torch.Tensor, wanted: torch.Tensor, got: torch.Tensor) -> None:
        following = ids[1:, None].to(got.device)
        losses = [-own[:-1].gather(1, following) for own in (got, wanted)]
        self.kl.append(divergence(wanted, got).double().cpu())
        self.agreed.append((wanted.argmax(-1) == got.argmax(-1)).cpu())
        self.losses.append(torch.cat(losses, 1).double().cpu())

    def error_over_windows(self) -> float:
        """The standard error of the mean. Windows are independent, and a window's tokens not."""
        kl, count = torch.cat(self.kl), len(self.kl)
        squares = sum(float((own - kl.mean()).sum()) ** 2 for own in self.kl)
        return math.sqrt(squares * count / (count - 1)) / len(kl) if count > 1 else math.nan

    def figures(self) -> dict[str, Any]:
        kl, (perplexity, base) = torch.cat(self.kl), torch.cat(self.losses).mean(0).exp()
        figures = {
            "kl": kl.mean(),
            "kl_error": self.error_over_windows(),
            "kl_p99": kl.quantile(0.99),
            "top1": torch.cat(self.agreed).double().mean(),
            "perplexity": perplexity,
            "base_perplexity": base,
        }
        return {name: finite(value) for name, value in figures.items()} | {"tokens": len(kl)}


def evaluate(
    model: Model, batches: Sequence[torch.Tensor], candidates: Sequence[Candidate]
) -> list[dict[str, Any]]:
    tallies = [Tally() for _ in candidates]
    passes = len(batches) * (len(candidates) + 1)
    progress = Progress("evaluating blocks", passes * len(model.blocks))
    for ids in batches:
        runner = counted(just_run, progress)
        outputs = [candidate.run(ids, runner) for candidate in candidates]
        exact = model.run(ids, runner)
        for window in range(len(ids)):
            wanted = model.log_probabilities(ids, exact, window)
            for candidate, output, tally in zip(candidates, outputs, tallies, strict=True):
                with candidate.outside.applied():
                    tally.add(ids[window], wanted, model.log_probabilities(ids, output, window))
    return [tally.figures() for tally in tallies]


@contextlib.contextmanager
def folder_of(candidate: str, model: Model) -> Iterator[Path]:
    """A result is exported for the while, which gives it a server's scales."""
    result, _, recipe = candidate.rpartition(":")
    if Path(candidate).is_dir():
        yield Path(candidate)
    elif Path(result).is_file() and recipe:
        beside = Path(result).parent / SMOOTHED
        source = beside if (beside.parent / "study.json").exists() else model.checkpoint.folder
        with tempfile.TemporaryDirectory(prefix="fp4run-") as temporary:
            folder = Path(temporary) / "exported"
            said = call_program("export", "--recipe", recipe, "--", result, source, folder)[1]
            sys.stderr.writelines(line for line in said.splitlines(True) if " again" in line)
            yield folder
    else:
        raise StudyError(f"{candidate}: name a checkpoint folder, or RESULT.h5:RECIPE")
