"""`fp4run capture`: records the inputs of a model's layers, and writes a job for them."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from fp4run.study import taps
from fp4run.study.layers import linear_layers
from fp4run.study.model import Model, counted, just_run
from fp4run.study.places import Places, experts_of
from fp4run.study.recorder import recording
from fp4run.study.system import Progress, StudyError, appearing, call_program, say

PLAIN_JOB = """\
# Each linear layer of a {kind} model's blocks.

# Paths are relative to this file.
output = "";
inputs = {{
  w = {weights};
  x = {tensors};
}};

recipes = ( "nvfp4", "mxfp4" );
save = ["quantized"];

layers = (
{layers}
);
"""


def quoted(text: str) -> str:
    """As a libconfig string."""
    return '"' + "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in text) + '"'


def run_init(folder: Path, *flags: str | Path, program: str | None = None) -> str:
    """Gives the messages of `fp4run init`, which knows the layouts of the families."""
    return call_program("init", *flags, "--", folder, program=program)[1]


def family_blocks(model: Model) -> list[taps.Block] | None:
    """The blocks that `fp4run init` writes a job for, or None if it cannot."""
    try:
        run_init(model.checkpoint.folder)
        found = taps.find_blocks(model.module, activations_only=True)
    except StudyError:
        if any(experts_of(block) is not None for block in model.blocks):
            raise
        return None
    inside = set(model.blocks.modules())
    blocks = [block for block in found if inside.issuperset(block.taps)]
    taps.separate(blocks, activations_only=True)
    return blocks


def plain_blocks(model: Model) -> list[taps.Block]:
    """One for each set of linear modules that a server fuses. The first has the input of all."""
    blocks = []
    for index, block in enumerate(model.blocks):
        for kind, paths in linear_layers(block).items():
            modules = [block.get_submodule(path) for path in paths]
            weights = {path: module.weight for path, module in zip(paths, modules, strict=True)}
            listening = {modules[0]: taps.as_they_are("input")}
            blocks.append(taps.Block(kind, weights, listening, subgroup=f"/{kind}", layer=index))
    return blocks


def stored_name(places: Places, tensors: Sequence[torch.Tensor]) -> str:
    """As a job names one tensor, or several that are joined."""
    if any(len(places.stored.get(tensor, ())) != 1 for tensor in tensors):
        raise StudyError(
            f"{places.model.name}: transformers changes its weights as it loads them; save the "
            "model with save_pretrained(save_original_format=False), and name that folder"
        )
    names = [next(iter(places.stored[tensor])).rsplit(".", 2) for tensor in tensors]
    choices = "|".join(name[1] for name in names)
    return f"w:{names[0][0]}.{f'({choices})' if len(names) > 1 else choices}.{names[0][2]}"


def plain_layer(places: Places, block: taps.Block, calibrated: bool) -> str:
    modules = [places.model.blocks[block.layer].get_submodule(path) for path in block.weights]
    settings = {
        "name": f"{block.name}{block.layer}",
        "op": "gemm",
        "input": f"x:{block.group(block.layer)}/input",
        "weight": stored_name(places, list(block.weights.values())),
    }
    if calibrated:
        settings["calibration"] = f"{settings['input']}_calibration"
    if biases := [module.bias for module in modules if module.bias is not None]:
        settings["bias"] = stored_name(places, biases)
    lines = [f"{key} = {quoted(value)};" for key, value in settings.items()]
    if not isinstance(modules[0], torch.nn.Linear):
        lines.append("transposed = true;")
    return "  { " + "\n    ".join(lines) + " }"


def path_from(job: Path, path: Path) -> str:
    """Relative within the job's folder, so that both can move together."""
    whole, home = Path(os.path.abspath(path)), os.path.abspath(job.parent)
    return quoted(str(whole.relative_to(home) if whole.is_relative_to(home) else whole))


def write_plain_job(model: Model, layers: list[str], tensors: Path, job: Path) -> None:
    text = PLAIN_JOB.format(
        kind=model.config.model_type,
        weights=path_from(job, model.checkpoint.folder),
        tensors=path_from(job, tensors),
        layers=",\n".join(layers),
    )
    job.write_text(text, encoding="utf-8", errors="surrogateescape")


def capture(
    model: Model,
    batches: Sequence[torch.Tensor],
    tensors: Path,
    job: Path,
    calibration: Sequence[torch.Tensor] = (),
    edit_job: Callable[[str], str] = str,
) -> None:
    """The batches of `calibration` come first. Experts get them in one dataset with the others."""
    blocks, layers = family_blocks(model), None
    if blocks is None:
        say(f"a {model.config.model_type} model is of no known family; each linear layer is a gemm")
        blocks, places = plain_blocks(model), Places(model)
        layers = [plain_layer(places, block, bool(calibration)) for block in blocks]
    progress = Progress("capturing blocks", len(model.blocks) * (len(calibration) + len(batches)))
    with recording(tensors, blocks) as recorder:
        if layers is None:  # a known family's modules get the same rows for every token
            sets = {True: calibration, False: batches}
            recorder.totals = {kind: sum(map(torch.numel, own)) for kind, own in sets.items()}
        for number, batch in enumerate([*calibration, *batches]):
            recorder.calibrating, recorder.tokens = number < len(calibration), batch.numel()
            model.run(batch, counted(just_run, progress))
    output = f"{job.stem}-result.h5"
    with appearing(job) as partial:
        if layers is None:
            said = run_init(model.checkpoint.folder, "--activations", tensors, "-o", partial)
            sys.stderr.write(said.replace(partial.name, job.name))
        else:
            reached = [own for own, block in zip(layers, blocks, strict=True) if block.seen]
            write_plain_job(model, reached, tensors, partial)
        text = partial.read_text(encoding="utf-8", errors="surrogateescape")
        text = re.sub(r"^output = .*", lambda _: f"output = {quoted(output)};", text, flags=re.M)
        partial.write_text(edit_job(text), encoding="utf-8", errors="surrogateescape")
