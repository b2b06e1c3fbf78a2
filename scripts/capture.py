#!/usr/bin/env python3
"""Runs a Hugging Face model on a text file, and writes its feed-forward weights and their real
inputs and routing to OUT.h5, with a job file OUT.cfg beside it. With --activations-only it records
the inputs of attention too, as `fp4run capture` does. Needs torch, transformers and h5py.
"""

import argparse
import contextlib
import shutil
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "python"))

try:
    import torch
    import transformers

    from fp4run.study.capture import quoted, run_init
    from fp4run.study.loading import checkpoint_folder, decoding_options
    from fp4run.study.recorder import recording
    from fp4run.study.system import StudyError, check_can_create
    from fp4run.study.taps import Block, find_activation, find_blocks, separate
    from fp4run.study.text import read_text
except ImportError as missing:
    sys.exit(f"capture.py: {missing}; run `pip install torch transformers h5py`")

PROBING_TOKENS = 16
JOB = """\
# The feed-forward layers of {model}, on {tokens} tokens.
output  = {output};
inputs  = {{ model = {tensors}; }};
recipes = ["nvfp4", "mxfp4"];
layers  = (
{layers}
);
"""


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("out", type=Path, help="the path of both new files, without the suffix")
    parser.add_argument("--tokens", type=positive, default=2048, help="at most (default 2048)")
    parser.add_argument("--context", type=positive, default=512, help="per sequence (default 512)")
    parser.add_argument("--layers", type=positive, help="only the first so many")
    parser.add_argument(
        "--activations-only",
        action="store_true",
        help="leave the weights in the checkpoint, where the job and `fp4run export` find them",
    )
    parser.add_argument(
        "--program", help="the fp4run that writes that job (default: build/fp4run, or the PATH's)"
    )
    return parser.parse_args()


def block_layers(block: Block, activation: str) -> list[tuple[str, str]]:
    """The name and the settings of each layer that runs a block from OUT.h5."""

    def tensors(names: dict[str, str]) -> str:
        there = {key: name for key, name in names.items() if name in (*block.weights, *block.seen)}
        group = block.group("{i}")
        return "".join(f'\n    {key} = "model:{group}/{name}";' for key, name in there.items())

    gated = f'activation = "{activation}";'
    if block.routed:
        everything = tensors({name: name for name in (*block.seen, *block.weights)})
        return [("moe", f'op = "mlp"; {gated}\n    {block.layout}{everything}')]
    front = tensors({n: n for n in ("input", *block.weights) if not n.startswith("down")})
    back = tensors({"input": "middle", "weight": "down", "bias": "down_bias"})
    prefix = "shared_" if block.subgroup else ""
    return [
        (f"{prefix}ffn", f'op = "dual_gemm"; {gated} {block.layout}'.rstrip() + front),
        (f"{prefix}down", f'op = "gemm";{back}'),
    ]


def job_layers(blocks: list[Block], activation: str) -> str:
    alike: dict[tuple[str, str], list[int]] = {}
    for block in blocks:
        for layer in block_layers(block, activation):
            alike.setdefault(layer, []).append(block.layer)
    entries = []
    for (name, settings), numbers in alike.items():
        unbroken = numbers == list(range(numbers[0], numbers[-1] + 1))
        each = f'"{numbers[0]}..{numbers[-1]}"' if unbroken else str(numbers)
        entries.append(f'  {{ name = "{name}{{i}}"; each = {{ i = {each}; }}; {settings} }}')
    return ",\n".join(entries)


def find_program(given: str | None) -> str:
    found = (
        shutil.which(given)
        if given
        else shutil.which(ROOT / "build/fp4run") or shutil.which("fp4run")
    )
    if not found:
        raise StudyError(f"cannot run {given or 'fp4run'}; build it, or name it with --program")
    return found


def load_model(name: str, activations_only: bool) -> Any:
    config = transformers.AutoConfig.from_pretrained(name)
    if getattr(config, "quantization_config", None) and not activations_only:
        raise StudyError("the model is quantized; add --activations-only, which keeps its bytes")
    options = decoding_options(config)
    return transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16, **options)


def reached_blocks(model: Any, blocks: list[Block], ids: torch.Tensor) -> list[Block]:
    """Those of a vision tower, for one, get no tokens."""
    called = set()
    with contextlib.ExitStack() as hooks, torch.inference_mode():
        for module in (module for block in blocks for module in block.taps):
            hooks.enter_context(module.register_forward_pre_hook(lambda own, _: called.add(own)))
        model(input_ids=ids[None])
    reached = [block for block in blocks if called & block.taps.keys()]
    if not reached:
        raise StudyError("no token reached a feed-forward block; raise --layers")
    return reached


def record(
    model: Any, blocks: list[Block], windows: list[torch.Tensor], path: Path, with_weights: bool
) -> None:
    with recording(path, blocks) as recorder, torch.inference_mode():
        for window in windows:
            model(input_ids=window[None])
        for block in blocks if with_weights else []:
            for name, values in block.weights.items():
                recorder.append(block, name, values)


def capture(arguments: argparse.Namespace) -> None:
    stem = str(arguments.out).removesuffix(".h5")
    tensors, job = Path(f"{stem}.h5"), Path(f"{stem}.cfg")
    check_can_create(tensors)
    check_can_create(job)
    text = read_text(arguments.text)
    program = find_program(arguments.program) if arguments.activations_only else None

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    ids = torch.tensor(tokenizer(text, verbose=False)["input_ids"][: arguments.tokens])
    model = load_model(arguments.model, arguments.activations_only)
    activation = find_activation(model.config.get_text_config())
    if program:
        # So that a refusal comes before the long part.
        run_init(checkpoint_folder(arguments.model), program=program)
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    blocks = find_blocks(model, arguments.activations_only)
    blocks = [b for b in blocks if not arguments.layers or b.layer < arguments.layers]
    blocks = reached_blocks(model, blocks, ids[:PROBING_TOKENS])
    separate(blocks, arguments.activations_only)
    record(model, blocks, ids.split(arguments.context), tensors, not program)
    if program:
        flags = "--activations", tensors, "-o", job
        sys.stderr.write(run_init(checkpoint_folder(arguments.model), *flags, program=program))
    else:
        job.write_text(
            JOB.format(
                model=quoted(arguments.model),
                tokens=len(ids),
                tensors=quoted(tensors.name),
                output=quoted(f"{tensors.stem}-result.h5"),
                layers=job_layers(blocks, activation),
            ),
            encoding="utf-8",
        )
    count = sum(bool(block.weights) for block in blocks)
    print(f"wrote {count} feed-forward blocks on {len(ids)} tokens; next: fp4run run {job}")


def main() -> int:
    try:
        capture(parse_arguments())
    except (StudyError, ImportError, OSError, ValueError) as error:
        print(f"capture.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
