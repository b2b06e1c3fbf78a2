"""The three commands, from their parsed arguments to what they print."""

import contextlib
import dataclasses
import json
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
import transformers

from fp4run.study import capture as capturing
from fp4run.study import evaluate as evaluating
from fp4run.study.candidate import Candidate
from fp4run.study.loading import load_tokenizer
from fp4run.study.model import Model
from fp4run.study.page import number
from fp4run.study.quantize import RANKING_TOKENS, Study
from fp4run.study.ranking import cost_outside, costliest_first, rank
from fp4run.study.system import FAULT, StudyError, check_can_create
from fp4run.study.text import batches, read_tokens

FIGURES = {"kl": ".4f", "kl_error": ".4f", "kl_p99": ".3f", "top1": ".3f"}
FIGURES |= {"perplexity": ".2f", "base_perplexity": ".2f", "tokens": "d"}
SHOWN_LAYERS = 10


def tokens_of(arguments: Namespace, least: int) -> torch.Tensor:
    """Without --tokens, a text may have fewer than the default."""
    transformers.utils.logging.disable_progress_bar()
    most = arguments.tokens or arguments.default_tokens
    tokenizer = load_tokenizer(arguments.model)
    return read_tokens(arguments.text, tokenizer, most, arguments.tokens or min(least, most))


def load(arguments: Namespace) -> tuple[torch.Tensor, Model]:
    ids = tokens_of(arguments, arguments.least_tokens)
    model = Model(arguments.model, offload=arguments.offload)
    model.check_tokens(ids, arguments.context)
    return ids, model


def print_table(head: list[str], rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(head, *rows, strict=True)]
    for first, *rest in (head, *rows):
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def print_figures(found: list[dict[str, Any]]) -> None:
    rows = [[own["candidate"], *(number(own[k], f) for k, f in FIGURES.items())] for own in found]
    print_table(["candidate", *FIGURES], rows)
    for own in filter(lambda own: "layers" in own, found):
        print(f"\nThe costliest layers of {own['candidate']}, each quantized alone:")
        worst = own["layers"][:SHOWN_LAYERS]
        rows = [[one["layer"], number(one["kl"], ".5f"), str(one["weights"])] for one in worst]
        print_table(["layer", "kl", "weights"], rows)


def capture(arguments: Namespace) -> None:
    stem = str(arguments.name).removesuffix(".h5").removesuffix(".cfg")
    tensors, job = Path(f"{stem}.h5"), Path(f"{stem}.cfg")
    check_can_create(tensors)
    check_can_create(job)
    ids, model = load(arguments)
    capturing.capture(model, batches(ids, arguments.context), tensors, job)
    print(f"recorded {len(ids)} tokens; next: fp4run run {shlex.quote(str(job))}")


def evaluate(arguments: Namespace) -> None:
    ids, model = load(arguments)
    with contextlib.ExitStack() as stack:
        names = arguments.candidates
        folders = [stack.enter_context(evaluating.folder_of(name, model)) for name in names]
        candidates = [Candidate(model, folder) for folder in folders]
        measured = evaluating.evaluate(model, batches(ids, arguments.context), candidates)
        found = [{"candidate": name, **own} for name, own in zip(names, measured, strict=True)]
        if arguments.rank:
            model = Model(arguments.model, torch.float32, arguments.offload)
            sample = batches(ids[: RANKING_TOKENS[1]], arguments.context)
            for own, folder in zip(found, folders, strict=True):
                trial = model, sample, Candidate(model, folder)
                costs = costliest_first(rank(*trial) + cost_outside(*trial))
                own["layers"] = [dataclasses.asdict(cost) for cost in costs]
    if arguments.json:
        print(json.dumps(found, indent=1))
    else:
        print_figures(found)


def quantize(arguments: Namespace) -> None:
    ids = tokens_of(arguments, max(arguments.context, arguments.least_tokens))
    choices = arguments.format, arguments.spare, arguments.launcher, arguments.offload
    study = Study(arguments.model, ids, arguments.context, arguments.new, *choices)
    print_figures([{"candidate": str(study.new), **study.run()}])
    print(f"\nThat is on the tokens that were kept aside. See {study.folder / 'study.html'}")


def run(command: str, arguments: Namespace) -> None:
    try:
        {"capture": capture, "evaluate": evaluate, "quantize": quantize}[command](arguments)
    except torch.cuda.OutOfMemoryError as error:
        fix = "free it, lower --context, or hide it with CUDA_VISIBLE_DEVICES="
        raise StudyError(f"the GPU has too little memory for a block; {fix}", FAULT) from error
