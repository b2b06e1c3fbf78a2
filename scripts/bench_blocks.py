#!/usr/bin/env python3
"""Times whole blocks of experts on a GPU: tokens and routing in, tokens out, each as a CUDA graph.

fp4run's block stands beside PyTorch's in bf16 and FP8, and beside Humming's, which needs
`pip install humming-kernels` and takes minutes to compile. Humming is not charged for sorting the
routing, and no peer for gpt-oss's biases. docs/performance.md has the method and the figures.
"""

import argparse
import functools
import itertools
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import fp4run.nn

BLOCKS = {  # experts, top-k, hidden size, width
    "qwen30": (128, 8, 2048, 768),
    "gptoss": (32, 4, 2880, 2880),
    "mixtral": (8, 2, 4096, 14336),
    "deepseek": (32, 8, 7168, 2048),  # an eighth of DeepSeek-V3's experts
    "granite": (32, 8, 1024, 512),
}
OURS: dict[str, dict[str, Any]] = {
    "nvfp4_a16": {"recipe": "nvfp4", "inputs": "none"},
    "nvfp4_a4": {"recipe": "nvfp4"},
    "mxfp4_a16": {"recipe": "mxfp4", "inputs": "none"},
    "mxfp4_a8": {"recipe": "mxfp4", "inputs": "fp8-token"},
    "mxfp4_a4": {"recipe": "mxfp4"},
}
NVFP4 = {"group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"}
MXFP4 = {"group_size": 32, "scale_dtype": "float8e8m0"}
HUMMING: dict[str, dict[str, Any]] = {
    "humming_nvfp4_a16": {"weight_config": {"dtype": "float4e2m1", **NVFP4}},
    "humming_mxfp4_a8": {
        "weight_config": {"dtype": "float4e2m1", **MXFP4},
        "input_config": {"dtype": "float8e4m3"},
    },
}
BYTES_PER_S, FLOPS_16, FLOPS_8 = 3.0e12, 800e12, 1400e12  # what an H100 SXM reaches
TURNS, REPEATS = 8, 5


Launch = Callable[[int], Tensor]


@dataclass
class Batch:
    """The experts' numbers turn from launch to launch, so that none finds its weights cached."""

    x: Tensor
    ids: list[Tensor]
    shares: Tensor


def turned(ids: Tensor, experts: int) -> list[Tensor]:
    return [((ids + turn * max(experts // TURNS, 1)) % experts).int() for turn in range(TURNS)]


def make_batch(tokens: int, experts: int, top_k: int, hidden: int) -> Batch:
    """Experts are as popular as Zipf's law with exponent 0.5 has it. Tokens have Student's tails,
    channels of unlike sizes, and one channel in 256 that is 16 times larger."""
    draw = functools.partial(torch.randn, device="cuda")
    popularity = -0.5 * torch.arange(1, experts + 1, device="cuda").log()
    noise = torch.empty(tokens, experts, device="cuda").exponential_().log()
    shares, ids = (popularity - noise).topk(top_k)
    sizes = (0.5 * draw(hidden)).exp() * torch.where(torch.arange(hidden).cuda() % 256 == 7, 16, 1)
    x = draw(tokens, hidden) * draw(4, tokens, hidden).square().mean(0).rsqrt() * sizes / 2
    return Batch(x.bfloat16(), turned(ids, experts), shares.softmax(-1))


def to_fp8(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1).float().clamp(min=1e-9) / 448
    return (x / scale[..., None]).to(torch.float8_e4m3fn), scale


def gate(both: Tensor) -> Tensor:
    first, second = both.chunk(2, -1)
    return torch.nn.functional.silu(first) * second


def add_up(rows: Tensor, shares: Tensor) -> Tensor:
    return (rows.float() * shares[..., None]).sum(1).bfloat16()


fused = functools.partial(torch.compile, dynamic=True)
gather8, gate8 = fused(lambda x, at: to_fp8(x[at])), fused(lambda both: to_fp8(gate(both)))
gate16, add_up16 = fused(gate), fused(add_up)
combine = fused(lambda rows, places, shares: add_up(rows[places], shares))


def pytorch_block(weights: list[Any], experts: int, batch: Batch, turn: int) -> Tensor:
    ids, (gate_up, down) = batch.ids[turn], weights
    ordered, order = ids.flatten().sort()
    numbers = torch.arange(experts, device="cuda", dtype=ids.dtype)
    ends = torch.searchsorted(ordered, numbers, right=True, out_int32=True)
    rows = torch.arange(len(order), device="cuda")
    places, tokens = torch.empty_like(order).scatter_(0, order, rows), order // ids.shape[1]

    def multiply(a: Any, w: Any) -> Tensor:
        if isinstance(w, Tensor):
            return torch._grouped_mm(a, w.mT, offs=ends)
        return torch._scaled_grouped_mm(a[0], w[0].mT, a[1], w[1], ends, out_dtype=torch.bfloat16)

    if isinstance(down, Tensor):
        middle = gate16(multiply(batch.x[tokens], gate_up))
    else:
        middle = gate8(multiply(gather8(batch.x, tokens), gate_up))
    return combine(multiply(middle, down), places.view_as(ids), batch.shares)


def humming_layer(weights: Tensor, config: dict[str, Any]) -> Any:
    from humming.layer import HummingLayer

    experts, n, k = weights.shape
    sizes = {"shape_n": n, "shape_k": k, "num_experts": experts}
    padding = {"pad_n_to_multiple": 256, "pad_k_to_multiple": 128}
    layer = HummingLayer(**sizes, **padding, torch_dtype=weights.dtype, **config).cuda()
    layer.load_from_unquantized(weights)
    layer.transform()
    return layer


def humming_gemm(layer: Any, ids: Tensor, experts: int) -> Any:
    from humming.testing.data import generate_moe_tensors
    from humming.tune import get_heuristics_config

    table = get_heuristics_config(layer.humming_config, gemm_type="indexed")
    tuning = next(config for low, high, config in table if low < ids.numel() <= high)
    tile_rows = tuning["block_shape"][0]
    order, owners, count = generate_moe_tensors(ids, experts, "indexed", tile_rows)[2:]
    return functools.partial(
        layer,
        sorted_ids=order,
        expert_ids=owners,
        num_tokens_padded=count,
        valid_shape_m=ids.numel(),
        compute_config={"gemm_type": "indexed"},
        tuning_config=tuning,
    )


def humming_block(layers: list[Any], experts: int, batch: Batch) -> Launch:
    gemms = [[humming_gemm(layer, ids, experts) for layer in layers] for ids in batch.ids]

    def launch(turn: int) -> Tensor:
        gate_up, down = gemms[turn]
        rows = down(gate16(gate_up(batch.x, top_k=batch.shares.shape[1])), top_k=1)
        return add_up16(rows.unflatten(0, batch.shares.shape), batch.shares)

    return launch


def prepare(kind: str, block: str, gate_up: Tensor, down: Tensor) -> Callable[[Batch], Launch]:
    experts = len(down)
    if kind in HUMMING:
        layers = [humming_layer(weights, HUMMING[kind]) for weights in (gate_up, down)]
        return functools.partial(humming_block, layers, experts)
    if kind not in OURS:
        weights = [to_fp8(w) if kind == "fp8" else w for w in (gate_up, down)]
        return lambda batch: functools.partial(pytorch_block, weights, experts, batch)
    options = OURS[kind]
    if block == "gptoss":
        biases = {"gate_up_bias": gate_up[..., 0], "down_bias": down[..., 0]}
        options = {**options, **biases, "activation": "swiglu_clamped"}
    module = fp4run.nn.Experts(gate_up, down, **options)
    return lambda batch: lambda turn: module(batch.x, batch.ids[turn], batch.shares)


def check(output: Tensor, batch: Batch, gate_up: Tensor, down: Tensor, clamped: bool) -> None:
    """Holds the last token against the unquantized block. Quantizing costs up to 0.3."""
    ids = batch.ids[0][-1].long()
    both = gate_up[ids] @ batch.x[-1]
    middle = gate(both)
    if clamped:
        first, second = both.chunk(2, -1)
        first = first.clamp(max=7)
        middle = first * torch.sigmoid(1.702 * first) * (second.clamp(-7, 7) + 1)
    wanted = batch.shares[-1] @ (down[ids] @ middle[..., None])[..., 0].float()
    if not (output[-1] - wanted).norm() < 0.4 * wanted.norm():
        raise SystemExit("a block's result is wrong")


def time_us(launch: Launch, seconds: float) -> float:
    """The median of a few replays, after the card has rested or else has run for that long."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(TURNS):
            launch(turn)
    start = time.monotonic()
    while time.monotonic() < start + seconds:
        graph.replay()
        torch.cuda.synchronize()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    ms = [a.elapsed_time(b) for a, b in itertools.pairwise(marks)]
    time.sleep(min(2e-3 * sum(ms), 0.3))
    return float(statistics.median(ms)) * 1e3 / TURNS


def limits_us(batch: Batch, expert_values: int) -> dict[str, float]:
    values, flops = len(batch.ids[0].unique()) * expert_values, 2 * batch.ids[0].numel()
    return {
        "limit_nvfp4": 1e6 * max(values * 9 / 16 / BYTES_PER_S, flops * expert_values / FLOPS_16),
        "limit_mxfp4": 1e6 * max(values * 17 / 32 / BYTES_PER_S, flops * expert_values / FLOPS_8),
    }


Block = tuple[Tensor, Tensor, dict[int, Batch]]  # gate_up, down, and a batch for each token count


def random_block(name: str, counts: list[int]) -> Block:
    experts, top_k, hidden, width = BLOCKS[name]
    torch.manual_seed(1)
    gate_up, down = (
        torch.randn(experts, *shape, device="cuda", dtype=torch.bfloat16) * 0.02
        for shape in ((2 * width, hidden), (hidden, width))
    )
    return gate_up, down, {tokens: make_batch(tokens, experts, top_k, hidden) for tokens in counts}


def captured_block(path: str, counts: list[int]) -> Block:
    import h5py

    def read(dataset: Any) -> Tensor:
        """As bits, since NumPy has no bf16."""
        values = torch.empty(dataset.shape, dtype=torch.int16)
        dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, values.numpy(), mtype=dataset.id.get_type())
        return values.view(torch.bfloat16).cuda()

    with h5py.File(path) as file:
        layer = file["layers/0"]
        gate_up, down, x = (read(layer[name]) for name in ("gate_up", "down", "input"))
        ids, shares = (torch.tensor(layer[f"topk_{n}"][()]).cuda() for n in ("ids", "weights"))
    fitting = (n for n in counts if n <= len(x))
    return (
        gate_up,
        down,
        {n: Batch(x[-n:], turned(ids[-n:], len(down)), shares[-n:]) for n in fitting},
    )


def time_block(block: str, options: argparse.Namespace) -> dict[int, dict[str, float]]:
    load = random_block if block in BLOCKS else captured_block
    gate_up, down, batches = load(block, options.tokens)
    figures = {tokens: limits_us(batch, 3 * down[0].numel()) for tokens, batch in batches.items()}
    for kind in options.kinds:
        launch_for = prepare(kind, block, gate_up, down)
        for tokens, batch in batches.items():
            launch = launch_for(batch)
            check(launch(0), batch, gate_up, down, clamped=kind in OURS and block == "gptoss")
            figures[tokens][kind] = time_us(launch, options.seconds)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = [*OURS, "bf16", "fp8", *HUMMING]
    blocks = f"{', '.join(BLOCKS)}; or a file of capture.py's, for its first block of experts"
    parser.add_argument("--blocks", nargs="+", default=list(BLOCKS), help=blocks)
    parser.add_argument("--kinds", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024, 8192])
    parser.add_argument("--seconds", type=float, default=0, help="of load before each timing")
    parser.add_argument("--json", type=Path, help="a file that gets the microseconds too")
    options = parser.parse_args()
    torch._dynamo.config.recompile_limit = 99
    figures = {}
    print("block tokens limit_nvfp4 limit_mxfp4", *options.kinds)
    for block in options.blocks:
        figures[block] = time_block(block, options)
        for tokens, row in figures[block].items():
            print(block, tokens, *(f"{us:.1f}" for us in row.values()), flush=True)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
