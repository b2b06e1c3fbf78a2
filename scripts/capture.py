#!/usr/bin/env python3
"""Runs a Hugging Face model on a text file, and writes its feed-forward weights and their real
inputs to OUT.h5 as bf16, with a job file OUT.cfg beside it. Needs torch, transformers and h5py."""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

try:
    import h5py
    import torch
    import transformers
except ImportError as missing:
    sys.exit(f"capture.py: {missing}; run `pip install torch transformers h5py`")

# What the gate, up and down projections are called: in Llama and its kin, and in T5.
NAMINGS = [("gate_proj", "up_proj", "down_proj"), ("wi_0", "wi_1", "wo")]
ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}

JOB = """\
# The feed-forward layers of {model}, on {tokens} tokens.
output  = {output};
inputs  = {{ model = {tensors}; }};
recipes = ["nvfp4", "mxfp4"];
layers  = (
  {{ name = "ffn{{i}}"; each = {{ i = "0..{last}"; }}; op = "dual_gemm";
    activation = "{activation}"; input = "model:/layers/{{i}}/input";
    gate = "model:/layers/{{i}}/gate"; up = "model:/layers/{{i}}/up"; }},
  {{ name = "down{{i}}"; each = {{ i = "0..{last}"; }}; op = "gemm";
    input = "model:/layers/{{i}}/middle"; weight = "model:/layers/{{i}}/down"; }}
);
"""


class CaptureError(Exception):
    """Its text names the cause and the fix."""


@dataclass
class Block:
    """One gated feed-forward block, and what has gone into it."""

    name: str
    gate: torch.nn.Linear
    up: torch.nn.Linear
    down: torch.nn.Linear
    inputs: list[torch.Tensor] = field(default_factory=list)
    middles: list[torch.Tensor] = field(default_factory=list)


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
    return parser.parse_args()


def find_activation(config: Any) -> str:
    settings = ("hidden_activation", "hidden_act", "dense_act_fn")
    name = next((getattr(config, s) for s in settings if getattr(config, s, None)), None)
    if name not in ACTIVATIONS:
        raise CaptureError(
            f"the activation is {name}; choose a model with one of {list(ACTIVATIONS)}"
        )
    return ACTIVATIONS[name]


def find_blocks(model: torch.nn.Module) -> list[Block]:
    blocks = []
    for name, module in model.named_modules():
        for naming in NAMINGS:
            parts: list[Any] = [getattr(module, part, None) for part in naming]
            if all(isinstance(part, torch.nn.Linear) for part in parts):
                blocks.append(Block(name, *parts))
    if not blocks:
        raise CaptureError("the model has no gated feed-forward block; choose one like Llama or T5")
    if any(part.bias is not None for b in blocks for part in (b.gate, b.up, b.down)):
        raise CaptureError("the feed-forward blocks have biases; choose a model without them")
    return blocks


def recorder(seen: list[torch.Tensor]) -> Callable[[torch.nn.Module, Any], None]:
    return lambda _, inputs: seen.append(inputs[0].flatten(0, -2).to(torch.bfloat16))


def run_model(model: Any, blocks: list[Block], ids: torch.Tensor, context: int) -> None:
    for block in blocks:
        block.gate.register_forward_pre_hook(recorder(block.inputs))
        block.down.register_forward_pre_hook(recorder(block.middles))
    with torch.inference_mode():
        for sequence in ids.split(context):
            model(input_ids=sequence[None])


def bf16_type() -> Any:
    """A 16-bit float type that h5py reads as float32, and fp4run as it is."""
    made = h5py.h5t.IEEE_F32LE.copy()
    made.set_fields(15, 7, 8, 0, 7)
    made.set_precision(16)
    made.set_size(2)
    return made


def write_tensor(group: Any, name: str, values: torch.Tensor) -> None:
    bits = values.detach().to(torch.bfloat16).contiguous().view(torch.int16).numpy()
    stored = bf16_type()
    dataset = h5py.h5d.create(group.id, name.encode(), stored, h5py.h5s.create_simple(bits.shape))
    dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, bits, mtype=stored)


def write_blocks(path: Path, blocks: list[Block]) -> None:
    partial = Path(f"{path}.partial")
    try:
        with h5py.File(partial, "w") as file:
            for index, block in enumerate(blocks):
                group = file.create_group(f"layers/{index}")
                group.attrs["module"] = block.name
                write_tensor(group, "input", torch.cat(block.inputs))
                write_tensor(group, "middle", torch.cat(block.middles))
                for name in ("gate", "up", "down"):
                    write_tensor(group, name, getattr(block, name).weight)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


def quoted(text: str) -> str:
    """As a libconfig string."""
    return '"' + "".join(f"\\x{ord(c):02x}" if c in '"\\' or c < " " else c for c in text) + '"'


def read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8")
    except OSError as error:
        raise CaptureError(f"{path}: {error.strerror}; name a text file") from error
    except UnicodeDecodeError as error:
        raise CaptureError(f"{path}: byte {error.start} is not UTF-8; convert the file") from error
    if not text.strip():
        raise CaptureError(f"{path}: it is empty; give some text for the model to read")
    return text


def capture(arguments: argparse.Namespace) -> None:
    stem = str(arguments.out).removesuffix(".h5")
    tensors, job = Path(f"{stem}.h5"), Path(f"{stem}.cfg")
    if tensors.exists() or job.exists():
        raise CaptureError(f"{tensors} or {job} exists; remove it, or choose another name")
    if not os.access(tensors.parent, os.W_OK):
        raise CaptureError(f"cannot write in folder {tensors.parent}; create it, or choose another")
    text = read_text(arguments.text)

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    ids = torch.tensor(tokenizer(text, verbose=False)["input_ids"][: arguments.tokens])
    model = transformers.AutoModel.from_pretrained(arguments.model, dtype=torch.bfloat16)
    activation = find_activation(model.config)
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    blocks = find_blocks(model)[: arguments.layers]
    run_model(model, blocks, ids, arguments.context)
    blocks = [block for block in blocks if block.inputs]  # an expert may have had no token

    write_blocks(tensors, blocks)
    job.write_text(
        JOB.format(
            model=quoted(arguments.model),
            tokens=len(ids),
            last=len(blocks) - 1,
            tensors=quoted(tensors.name),
            output=quoted(f"{tensors.stem}-result.h5"),
            activation=activation,
        ),
        encoding="utf-8",
    )
    print(f"wrote {len(blocks)} blocks on {len(ids)} tokens; next: fp4run run {job}")


def main() -> int:
    try:
        capture(parse_arguments())
    except (CaptureError, OSError, ValueError) as error:
        print(f"capture.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
