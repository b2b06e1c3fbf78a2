"""What the owner of a GPU runs first: the self-test, and then a job beside published figures."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NAMES = ["layer", "recipe", "kernel"]

Row = dict[str, Any]
Columns = dict[str, Callable[[Row], float | None]]


def describe(row: Row, columns: Columns) -> list[str]:
    names = [row[name] or "-" for name in NAMES]
    if row["status"] != "done":
        return [*names, *"-" * len(columns), row["error"] or row["status"]]
    figures = (figure(row) for figure in columns.values())
    return [*names, *("-" if x is None else f"{x:.3f}" for x in figures), ""]


def show(rows: list[Row], columns: Columns) -> None:
    lines = [[*NAMES, *columns, ""], *(describe(row, columns) for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    sides = "<" * len(NAMES) + ">" * len(columns) + "<"
    print()
    for line in lines:
        cells = zip(line, sides, widths, strict=True)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def try_out(about: str, backend: str, job: str, columns: Columns, *flags: str) -> int:
    """Runs configs/JOB.cfg with `flags`, and gives the first of fp4run's statuses that is not 0."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--program", default=ROOT / "build/fp4run", help="the fp4run to use")
    parser.add_argument("--backend", default=backend)
    parser.add_argument("-o", "--output", default=f"{job}.h5")
    options, more = parser.parse_known_args()
    program, where = options.program, ["--backend", options.backend]
    try:
        tested = subprocess.run([program, "selftest", *where]).returncode
    except OSError as error:
        print(f"{program}: {error.strerror}; run scripts/setup, or pass --program", file=sys.stderr)
        return 2
    if tested not in (0, 1):  # with 1, the kernels that passed are still worth timing
        return tested
    run = [program, "run", ROOT / f"configs/{job}.cfg", "-o", options.output, "--fresh", *where]
    ran = subprocess.run([*run, *flags, *more], stdout=subprocess.DEVNULL).returncode
    if ran in (0, 1):
        report = subprocess.check_output([program, "report", options.output, "--json"])
        show(json.loads(report), columns)
    return tested or ran
