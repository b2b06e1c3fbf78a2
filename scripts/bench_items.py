#!/usr/bin/env python3
"""Times `check` and `run` on jobs of many small items, to show how they grow and what rank 0 spends
on each. It needs no GPU."""

import argparse
import os
from pathlib import Path

from bench_stream import ROOT, measure

JOB = """output = "items.h5"; recipes = ["nvfp4", "mxfp4"]; accuracy = false;
layers = ({{ name = "a{{i}}"; each = {{ i = "1..{layers}"; }}; op = "gemm";
            input = "random:4x64"; weight = "random:16x64"; }});
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--program", type=Path, default=ROOT / "build/fp4run")
    parser.add_argument("--ranks", type=int, default=8)
    arguments = parser.parse_args()
    program = str(arguments.program.resolve())
    os.chdir(arguments.folder)
    mpirun = ["mpirun", "-n", str(arguments.ranks), "--allow-run-as-root", "--bind-to", "none"]
    run = [*mpirun, program, "run", "items.cfg", "--backend", "cpu"]
    for items in (10_000, 100_000):
        Path("items.cfg").write_text(JOB.format(layers=items // 2))
        Path("items.h5").unlink(missing_ok=True)
        measure(f"check {items}", [program, "check", "items.cfg"])
        measure(f"run {items}", [*run, "--fresh"], messages_shown=2)
        measure(f"find {items} finished", run)


if __name__ == "__main__":
    main()
