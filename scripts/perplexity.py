#!/usr/bin/env python3
"""Prints the perplexity of Hugging Face models on a text file. Needs torch and transformers, and
compressed-tensors for what `fp4run export` wrote."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

try:
    import torch
    import transformers
except ImportError as missing:
    sys.exit(f"perplexity.py: {missing}; run `pip install torch transformers compressed-tensors`")


def several(text: str) -> int:
    if int(text) < 2:
        raise argparse.ArgumentTypeError("give 2 or more")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a UTF-8 text file")
    parser.add_argument("models", nargs="+", help="folders, or names on the Hugging Face hub")
    parser.add_argument("--tokens", type=several, default=4096, help="at most (default 4096)")
    parser.add_argument("--context", type=several, default=512, help="per sequence (default 512)")
    return parser.parse_args()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}; name a text file") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: byte {error.start} is not UTF-8; convert the file") from error


def rotate_inputs(model: Any, name: str) -> None:
    """transformers passes over a checkpoint's `transform_config`, whose weights are rotated."""
    stored, _ = transformers.PretrainedConfig.get_config_dict(name)
    transforms = stored.get("quantization_config", {}).get("transform_config")
    if transforms:
        from compressed_tensors.transform import TransformConfig, apply_transform_config

        config = TransformConfig.model_validate(transforms)
        for scheme in config.config_groups.values():
            scheme.apply = [place for place in scheme.apply if place.is_online()]
        apply_transform_config(model, config)


def load(name: str) -> Any:
    """With bf16 weights, but computing in fp32, which is several times faster on most CPUs."""
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    model(input_ids=torch.zeros((1, 1), dtype=torch.long))  # the first call unpacks the weights
    rotate_inputs(model, name)
    return torch.nn.Module.float(model)  # its own float() takes them to be packed still


def losses(model: Any, ids: torch.Tensor, context: int) -> torch.Tensor:
    """Of every token but each sequence's first."""
    each = []
    with torch.no_grad():
        for sequence in ids.split(context):
            logits = model(input_ids=sequence[None]).logits[0, :-1].float()
            each.append(torch.nn.functional.cross_entropy(logits, sequence[1:], reduction="none"))
    return torch.cat(each)


def quantizes_inputs(model: Any) -> bool:
    schemes = (getattr(module, "quantization_scheme", None) for module in model.modules())
    return any(scheme and scheme.input_activations for scheme in schemes)


def measure(name: str, text: str, arguments: argparse.Namespace) -> str:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = torch.tensor(tokenizer(text, verbose=False)["input_ids"][: arguments.tokens])
    if len(ids) < 2:
        raise ValueError(f"{arguments.text}: it has fewer than 2 tokens; give a longer text")
    model = load(name)
    perplexity = math.exp(losses(model, ids, arguments.context).mean().item())
    inputs = "quantized" if quantizes_inputs(model) else "unquantized"
    return f"{name}: perplexity {perplexity:.2f} on {len(ids)} tokens, inputs {inputs}"


def main() -> int:
    arguments = parse_arguments()
    try:
        text = read_text(arguments.text)
        for name in arguments.models:
            print(measure(name, text, arguments), flush=True)
    except (ImportError, OSError, ValueError) as error:
        print(f"perplexity.py: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
