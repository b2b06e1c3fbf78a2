#!/usr/bin/env python3
"""Runs a Hugging Face model on a text file, and writes its feed-forward weights and their real
inputs and routing to OUT.h5, with a job file OUT.cfg beside it. With --activations-only it records
the inputs of attention too. Needs torch, transformers and h5py.
"""

import argparse
import inspect
import os
import re
import shutil
import subprocess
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

# What a dense block's projections are called: in Llama and its kin, in Phi-3, and in T5.
NAMINGS = [
    {"gate": "gate_proj", "up": "up_proj", "down": "down_proj"},
    {"gate_up": "gate_up_proj", "down": "down_proj"},
    {"gate": "wi_0", "up": "wi_1", "down": "wo"},
]
# transformers' names for DeepSeek V4's attention, and the checkpoint's, which `init` expects.
RENAMED = {
    "deepseek_v4": {
        "self_attn.q_a_proj": "attn.wq_a",
        "self_attn.q_b_proj": "attn.wq_b",
        "self_attn.o_b_proj": "attn.wo_b",
    }
}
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
{layers}
);
"""
BUILT = Path(__file__).resolve().parents[1] / "build/fp4run"


class CaptureError(Exception):
    """Its text names the cause and the fix."""


Tap = Callable[..., dict[str, torch.Tensor]]  # from a module's arguments to what is recorded


@dataclass
class Block:
    """A gated feed-forward block, a layer's experts or a linear layer, and what went into it."""

    name: str
    weights: dict[str, torch.Tensor]  # by the job's name for each, with the biases
    taps: dict[torch.nn.Module, Tap]
    layout: str = ""  # of a fused gate and up, as a job states it
    routed: bool = False
    subgroup: str = ""  # of its layer's group in OUT.h5
    layer: int = 0
    seen: dict[str, list[torch.Tensor]] = field(default_factory=dict)

    def group(self, layer: object) -> str:
        return f"/layers/{layer}{self.subgroup}"


def as_they_are(*names: str) -> Tap:
    return lambda *arguments: dict(zip(names, arguments[: len(names)], strict=True))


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


def find_activation(config: Any) -> str:
    if config.model_type == "gpt_oss":  # whose hidden_act says silu, and is not used
        constants = getattr(config, "swiglu_alpha", 1.702), getattr(config, "swiglu_limit", 7)
        if constants != (1.702, 7):
            raise CaptureError("swiglu_alpha and swiglu_limit must be gpt-oss's own, 1.702 and 7")
        return "swiglu_clamped"
    settings = ("hidden_activation", "hidden_act", "dense_act_fn")
    name = next((getattr(config, s) for s in settings if getattr(config, s, None)), None)
    if name not in ACTIVATIONS:
        raise CaptureError(
            f"the activation is {name}; choose a model with one of {list(ACTIVATIONS)}"
        )
    return ACTIVATIONS[name]


def layout_text(order: str, transposed: bool) -> str:
    return f'gate_up_order = "{order}"; transposed = {str(transposed).lower()};'


def dense_block(name: str, module: torch.nn.Module) -> Block | None:
    for naming in NAMINGS:
        parts = {role: getattr(module, part, None) for role, part in naming.items()}
        linears: dict[str, Any] = {r: p for r, p in parts.items() if isinstance(p, torch.nn.Linear)}
        if len(linears) == len(parts):
            weights = {role: getattr(part, "weight", None) for role, part in linears.items()}
            weights |= {f"{r}_bias": p.bias for r, p in linears.items() if p.bias is not None}
            first, *_, down = linears.values()
            taps = {first: as_they_are("input"), down: as_they_are("middle")}
            return Block(name, weights, taps, layout_text("halves", False) * ("gate_up" in parts))
    return None


def llama4_block(name: str, module: Any) -> Block | None:
    """Its router's weight multiplies an expert's input, so each slot becomes a token of its own."""
    if type(module).__name__ != "Llama4TextMoe":
        return None

    def weighted(x: torch.Tensor) -> dict[str, torch.Tensor]:
        scores, logits = module.router.forward(x)
        ids = logits.topk(module.top_k).indices
        return {"input": x[:, None] * scores.gather(1, ids)[..., None], "topk_ids": ids[..., None]}

    stacks = {"gate_up": "gate_up_proj", "down": "down_proj"}
    weights = {role: getattr(module.experts, stack, None) for role, stack in stacks.items()}
    return Block(name, weights, {module.router: weighted}, layout_text("halves", True), routed=True)


def expert_block(name: str, module: Any, own_gating: bool) -> Block | None:
    """transformers keeps a layer's experts in one module, which states its layout."""
    if not name.endswith(".experts") or not hasattr(module, "is_transposed"):
        return None
    gating = getattr(type(module), "_apply_gate", None)
    known = own_gating or getattr(gating, "__name__", None) == "_default_apply_gate"
    gated = hasattr(module, "gate_up_proj")
    if not known or not gated or getattr(module, "has_post_expert_norm", False):
        print(f"capture.py: left out {name}, whose arithmetic is its own", file=sys.stderr)
        return None
    weights = {"gate_up": module.gate_up_proj, "down": module.down_proj}
    if module.has_bias:
        weights |= {"gate_up_bias": module.gate_up_proj_bias, "down_bias": module.down_proj_bias}
    order = "halves" if module.is_concatenated else "interleaved"
    taps = {module: as_they_are("input", "topk_ids", "topk_weights")}
    return Block(name, weights, taps, layout_text(order, module.is_transposed), routed=True)


def attention_block(name: str, module: torch.nn.Module, model_type: str) -> Block | None:
    found = re.search(r"\blayers\.\d+\.((self|linear)_attn\.\w+)$", name)
    if not found or not isinstance(module, torch.nn.Linear):
        return None
    stored = RENAMED.get(model_type, {}).get(found[1], found[1])
    return Block(name, {}, {module: as_they_are("input")}, subgroup=f"/{stored}")


def find_blocks(model: Any, activations_only: bool) -> list[Block]:
    kind = model.config.model_type
    own_gating = kind == "gpt_oss" or (kind == "deepseek_v4" and activations_only)
    blocks: list[Block] = []
    for name, module in model.named_modules():
        block = (
            dense_block(name, module)
            or llama4_block(name, module)
            or expert_block(name, module, own_gating)
            or (attention_block(name, module, kind) if activations_only else None)
        )
        if block:
            number = re.search(r"\blayers\.(\d+)\.", name)
            block.layer = int(number[1]) if number else len(blocks)
            blocks.append(block)
    if not any(block.weights for block in blocks):
        raise CaptureError("the model has no gated feed-forward block; choose one like Llama or T5")
    with_experts = {block.layer for block in blocks if block.routed}
    for block in blocks:
        beside = block.layer in with_experts or ".shared_expert" in block.name
        if block.weights and not block.routed and beside:
            block.subgroup = "/shared"
    return blocks


class Recorder:
    """Copies what the taps give. Modules that get one tensor in a row, as q, k and v do, share the
    copy."""

    TYPES = {"topk_ids": torch.int32, "topk_weights": torch.float32}

    def __init__(self) -> None:
        self.given = self.kept = None

    def hook(self, block: Block, tap: Tap) -> Callable[..., None]:
        def record(module: torch.nn.Module, arguments: Any, keywords: Any) -> None:
            given = inspect.signature(module.forward).bind(*arguments, **keywords).args
            for name, values in tap(*given).items():
                if values is not self.given:
                    kept = values.flatten(0, -2).to(self.TYPES.get(name, torch.bfloat16), copy=True)
                    self.given, self.kept = values, kept
                block.seen.setdefault(name, []).append(self.kept)

        return record


def run_model(model: Any, blocks: list[Block], ids: torch.Tensor, context: int) -> list[Block]:
    """Gives the blocks that a token reached."""
    recorder = Recorder()
    for block in blocks:
        for module, tap in block.taps.items():
            module.register_forward_pre_hook(recorder.hook(block, tap), with_kwargs=True)
    with torch.inference_mode():
        for sequence in ids.split(context):
            model(input_ids=sequence[None])
    reached = [block for block in blocks if block.seen]
    if not reached:
        raise CaptureError("no token reached a feed-forward block; raise --layers")
    return reached


def separate(blocks: list[Block], activations_only: bool) -> None:
    """Numbers the blocks in turn if some layer has several."""
    if len({block.group(block.layer) for block in blocks}) == len(blocks):
        return
    if activations_only:
        raise CaptureError("a layer has several feed-forward blocks; leave --activations-only out")
    for index, block in enumerate(blocks):
        block.layer = index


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


def write_blocks(path: Path, blocks: list[Block], activations_only: bool) -> None:
    partial = Path(f"{path}.partial")
    written: dict[int, Any] = {}  # by the identity of the first piece, which Recorder may share
    try:
        with h5py.File(partial, "w") as file:
            for block in blocks:
                group = file.require_group(block.group(block.layer))
                group.attrs["module"] = block.name
                for name, pieces in block.seen.items():
                    if name.startswith("topk_"):
                        group[name] = torch.cat(pieces).numpy()
                    elif id(pieces[0]) in written:
                        group[name] = written[id(pieces[0])]
                    else:
                        write_tensor(group, name, torch.cat(pieces))
                        written[id(pieces[0])] = group[name]
                for name, values in {} if activations_only else block.weights.items():
                    write_tensor(group, name, values)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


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
    found = shutil.which(given) if given else shutil.which(BUILT) or shutil.which("fp4run")
    if not found:
        raise CaptureError(f"cannot run {given or 'fp4run'}; build it, or name it with --program")
    return found


def checkpoint_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(transformers.utils.cached_file(model, "config.json")).parent


def run_init(program: str, model: str, *flags: str | Path) -> str:
    """Gives the messages of `fp4run init`, which alone knows the names in checkpoints."""
    command = [program, "init", *flags, "--", checkpoint_folder(model)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise CaptureError(done.stderr.strip() or f"{program} ended with status {done.returncode}")
    return done.stderr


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


def load_model(name: str, activations_only: bool) -> Any:
    quantized = getattr(transformers.AutoConfig.from_pretrained(name), "quantization_config", None)
    options = {}
    if quantized and not activations_only:
        raise CaptureError("the model is quantized; add --activations-only, which keeps its bytes")
    decoded = {"mxfp4": transformers.Mxfp4Config, "fp8": transformers.FineGrainedFP8Config}
    if quantized and quantized.get("quant_method") in decoded:  # their kernels hide the routing
        options["quantization_config"] = decoded[quantized["quant_method"]](dequantize=True)
    return transformers.AutoModel.from_pretrained(name, dtype=torch.bfloat16, **options)


def capture(arguments: argparse.Namespace) -> None:
    stem = str(arguments.out).removesuffix(".h5")
    tensors, job = Path(f"{stem}.h5"), Path(f"{stem}.cfg")
    if tensors.exists() or job.exists():
        raise CaptureError(f"{tensors} or {job} exists; remove it, or choose another name")
    if not os.access(tensors.parent, os.W_OK):
        raise CaptureError(f"cannot write in folder {tensors.parent}; create it, or choose another")
    text = read_text(arguments.text)
    program = find_program(arguments.program) if arguments.activations_only else None

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    ids = torch.tensor(tokenizer(text, verbose=False)["input_ids"][: arguments.tokens])
    model = load_model(arguments.model, arguments.activations_only)
    activation = find_activation(model.config.get_text_config())
    if program:
        run_init(program, arguments.model)  # so that a refusal comes before the long part
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    blocks = find_blocks(model, arguments.activations_only)
    blocks = [b for b in blocks if not arguments.layers or b.layer < arguments.layers]
    blocks = run_model(model, blocks, ids, arguments.context)
    separate(blocks, arguments.activations_only)

    write_blocks(tensors, blocks, arguments.activations_only)
    if program:
        sys.stderr.write(run_init(program, arguments.model, "--activations", tensors, "-o", job))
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
    except (CaptureError, ImportError, OSError, ValueError) as error:
        print(f"capture.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
