#!/usr/bin/env python3
"""Plots the times of `bench_blocks.py --json` over tokens, against the limit. Needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

LINES = {
    "nvfp4_a16": ("NVFP4 W4A16", "C0o-"),
    "nvfp4_a4": ("NVFP4 W4A4", "C9s-"),
    "mxfp4_a8": ("MXFP4 W4A8", "C1o-"),
    "mxfp4_a4": ("MXFP4 W4A4", "C3s-"),
    "humming_nvfp4_a16": ("Humming NVFP4 W4A16", "C0x--"),
    "humming_mxfp4_a8": ("Humming MXFP4 W4A8", "C1x--"),
    "bf16": ("PyTorch bf16", "k+:"),
    "fp8": ("PyTorch FP8", "C7+:"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path)
    parser.add_argument("figures", type=Path)
    arguments = parser.parse_args()
    blocks = json.loads(arguments.figures.read_text())

    figure, (panels,) = pyplot.subplots(
        1, len(blocks), figsize=(10, 4.2), sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (block, rows) in zip(panels, blocks.items(), strict=True):
        for kind, (label, style) in LINES.items():
            own = {int(n): row[kind] / row["limit_mxfp4"] for n, row in rows.items() if kind in row}
            axes.plot(list(own), list(own.values()), style, label=label, markersize=4)
        axes.set(title=block, xscale="log", yscale="log", xlabel="tokens")
        axes.set_yticks([1, 2, 3, 5, 10], ["1", "2", "3", "5", "10"])
        axes.set_yticks([], minor=True)
    panels[0].set_ylabel("time over MXFP4's limit; lower is faster")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(arguments.picture, dpi=100)


if __name__ == "__main__":
    main()
