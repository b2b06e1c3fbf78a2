#!/usr/bin/env python3
"""Times Humming's NVFP4 and MXFP4 kernels, with bf16 inputs, on the grouped layers of result files,
in the way that fp4run times its own. A dual layer is one product over both matrices, with no
gating. Needs a GPU and `pip install humming-kernels h5py`."""

import argparse
import itertools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import h5py
import torch
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config

FORMATS = {
    "nvfp4": {"group_size": 16, "scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
    "mxfp4": {"group_size": 32, "scale_dtype": "float8e8m0"},
}
GROUPED = "grouped_contiguous"
LEAST_TURNS, CACHES_TO_ROTATE, WARMUP, REPEATS = 8, 3, 2, 10


def make_layer(weights: torch.Tensor, recipe: str) -> Any:
    groups, n, k = weights.shape
    layer = HummingLayer(
        shape_n=n,
        shape_k=k,
        num_experts=groups,
        weight_config={"dtype": "float4e2m1", **FORMATS[recipe]},
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
    ).cuda()
    layer.load_from_unquantized(weights)
    layer.transform()
    return layer


def median_us(launch: Callable[[int], None], turns: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for turn in range(turns):
            launch(turn)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(WARMUP + REPEATS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = [a.elapsed_time(b) for a, b in itertools.pairwise(marks[WARMUP:])]
    return float(statistics.median(spans) * 1e3 / turns)


def time_layer(rows: list[int], n: int, k: int, recipe: str) -> float:
    weights = torch.randn(len(rows), n, k, dtype=torch.bfloat16, device="cuda")
    cache = torch.cuda.get_device_properties(0).L2_cache_size
    copies = math.ceil(CACHES_TO_ROTATE * cache / (sum(map(bool, rows)) * n * k / 2))
    layers = [make_layer(weights, recipe) for _ in range(copies)]
    x = torch.randn(sum(rows), k, dtype=torch.bfloat16, device="cuda")
    out = torch.empty(sum(rows), n, dtype=torch.bfloat16, device="cuda")
    starts = torch.tensor([0, *itertools.accumulate(rows)], device="cuda")
    tuning = get_heuristics_config(layers[0].humming_config, shape_m=len(x), gemm_type=GROUPED)

    def launch(turn: int) -> None:
        layers[turn % copies](
            x,
            out,
            expert_layout=starts,
            compute_config={"gemm_type": GROUPED},
            tuning_config=tuning,
        )

    launch(0)
    wanted = torch.cat([part @ w.T for part, w in zip(x.split(rows), weights, strict=True)]).float()
    if not (out - wanted).norm() < 0.15 * wanted.norm():  # quantizing the weights costs about 0.11
        raise SystemExit(f"Humming's {recipe} result is wrong for N = {n}, K = {k}")
    return median_us(launch, math.ceil(LEAST_TURNS / copies) * copies)


def grouped_items(path: str) -> Iterator[tuple[Any, list[int]]]:
    with h5py.File(path) as file:
        for row in file["results"]:
            if row["groups"] > 1 and row["status"] == b"done":
                yield row, file["groups"][row["layer"]][row["recipe"]]["rows"].tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", help="files that `fp4run run` wrote on this GPU")
    ratios: dict[str, list[float]] = {}
    print("layer recipe fp4run_us humming_us ratio")
    for path in parser.parse_args().results:
        for row, rows in grouped_items(path):
            recipe, sides = row["recipe"].decode(), 2 if row["op"] == b"dual_gemm" else 1
            theirs, ours = (
                time_layer(rows, sides * int(row["n"]), int(row["k"]), recipe),
                row["gemm_us"],
            )
            ratios.setdefault(recipe, []).append(theirs / ours)
            print(
                f"{row['layer'].decode()} {recipe} {ours:.1f} {theirs:.1f} {theirs / ours:.2f}",
                flush=True,
            )
    for recipe, values in ratios.items():
        print(
            f"{recipe}: {statistics.geometric_mean(values):.2f} times as fast, as a geometric mean"
        )


if __name__ == "__main__":
    main()
