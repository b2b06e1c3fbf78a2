#!/usr/bin/env python3
"""Plots speed against the baseline, from the output of `fp4run report --json`. Needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("reports", type=Path, nargs="+")
    arguments = parser.parse_args()
    rows = [row for path in arguments.reports for row in json.loads(path.read_text())]

    figure, axes = pyplot.subplots(figsize=(7.5, 4), layout="constrained")
    for recipe, marker in (("nvfp4", "o"), ("mxfp4", "^")):
        own = [row for row in rows if row["recipe"] == recipe and row["baseline_us"]]
        sizes = [max(row["m"] / row["groups"], 0.1) for row in own]
        speedups = [row["baseline_us"] / row["gemm_us"] for row in own]
        axes.scatter(sizes, speedups, marker=marker, s=22, alpha=0.75, label=recipe)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(xscale="log", xlabel="rows per group", ylabel="times as fast as cuBLAS bf16", ylim=0)
    axes.legend()
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
