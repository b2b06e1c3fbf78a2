#!/usr/bin/env python3
"""Tests, times and tunes this machine's kernels, and writes a report that you can send us.

Any --only and --set go to `fp4run run` and `fp4run tune`. The status is the
first of fp4run's that is not 0.
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[1]  # of a clone, or of an installed tree
IS_CLONE = (ROOT / "configs").is_dir()
PROGRAM = ROOT / ("build/fp4run" if IS_CLONE else "bin/fp4run")
CONFIGS = ROOT / ("configs" if IS_CLONE else "share/fp4run/configs")
NAMES = ["layer", "recipe", "kernel"]

# The contests' speed of light is a B200's at 1.5 GHz: the slower of memory and arithmetic.
PEAK_GBPS, PEAK_TFLOPS = 7680, 6900
# GPU MODE's reference-kernels, amd_202602/mxfp4-mm: microseconds on an MI355X, for one call that
# quantizes the input too.
AITER_US = {
    "4x2880x512": 8.198,
    "16x2112x7168": 20.873,
    "32x4096x512": 9.462,
    "32x2880x512": 9.173,
    "64x7168x2048": 12.738,
    "256x3072x1536": 12.219,
}

Row = dict[str, Any]
Columns = dict[str, Callable[[Row], float | None]]


class Contest(NamedTuple):
    backend: str
    job: str
    columns: Columns


def share_of_light(row: Row) -> float:
    return float(max(row["gbps"] / PEAK_GBPS, row["tflops"] / PEAK_TFLOPS))


NVIDIA = Contest(
    "cuda",
    "bench-blackwell",
    {
        "us": lambda row: row["gemm_us"],
        "light us": lambda row: row["gemm_us"] * share_of_light(row),
        "x light": lambda row: 1 / share_of_light(row),
        "bf16 us": lambda row: row["baseline_us"],
    },
)
AMD = Contest(
    "hip",
    "bench-amd",
    {
        "product us": lambda row: row["gemm_us"],
        "with input us": lambda row: row["input_and_gemm_us"],
        "AITER us": lambda row: AITER_US[row["layer"]],
    },
)


def describe(row: Row, columns: Columns) -> list[str]:
    names = [row[name] or "-" for name in NAMES]
    if row["status"] != "done":
        return [*names, *"-" * len(columns), row["error"] or row["status"]]
    figures = (figure(row) for figure in columns.values())
    return [*names, *("-" if x is None else f"{x:.3f}" for x in figures), ""]


def table(program: Path, result: Path, columns: Columns) -> str:
    rows = json.loads(subprocess.check_output([program, "report", result, "--json"]))
    lines = [[*NAMES, *columns, ""], *(describe(row, columns) for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    sides = "<" * len(NAMES) + ">" * len(columns) + "<"
    text = "\n"
    for line in lines:
        cells = zip(line, sides, widths, strict=True)
        text += "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip() + "\n"
    return text


class Report:
    """What is written to it is shown too, and is on disk if the next step hangs the machine."""

    def __init__(self, program: Path, file: TextIO) -> None:
        self.program, self.file, self.status = program, file, 0

    def write(self, text: str) -> None:
        for to in sys.stdout, self.file:
            print(text, end="", file=to, flush=True)

    def step(self, *arguments: str | Path) -> int:
        self.write(f"\n$ {shlex.join(map(str, ['fp4run', *arguments]))}\n")
        command = [self.program, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
            for line in child.stdout or []:
                self.write(line.decode(errors="replace"))
        if child.returncode:
            self.write(f"It ended with status {child.returncode}.\n")
        self.status = self.status or child.returncode
        return child.returncode


def try_all(report: Report, contest: Contest, folder: Path, backend: str, more: list[str]) -> None:
    """Goes on after a failure, which is what a report is most wanted for."""
    where = ["--backend", backend]
    job: list[str | Path] = [CONFIGS / f"{contest.job}.cfg", *where, *more]

    def run(name: str, *flags: str | Path) -> None:
        if report.step("run", *job, "-o", folder / name, *flags) in (0, 1):
            report.write(table(report.program, folder / name, contest.columns))

    report.step("--version")
    report.step("devices", *where)
    report.step("selftest", *where)
    run("kernels.h5", "--kernel", "all")
    if report.step("tune", *job, "-o", folder / "tuning") == 0:
        report.write("\n" + (folder / "tuning").read_text())
        run("tuned.h5", "--tuning", folder / "tuning")


def parse(about: str | None, backend: str, output: str) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=about, allow_abbrev=False)
    parser.add_argument("--program", default=PROGRAM, help="the fp4run to use")
    parser.add_argument("--backend", default=backend)
    parser.add_argument("-o", "--output", default=output, type=Path, help=f"{output} by default")
    options, more = parser.parse_known_args()
    try:
        devices = [options.program, "devices", "--backend", options.backend]
        found = subprocess.run(devices, capture_output=True, text=True)
    except OSError as error:
        parser.exit(
            2, f"{options.program}: {error.strerror}; run scripts/setup, or pass --program\n"
        )
    if found.returncode:
        parser.exit(found.returncode, found.stderr)
    options.found = found.stdout.splitlines()[1].split()[3]  # the back end
    return options, more


def main() -> int:
    options, more = parse(__doc__, "auto", "fp4run-try")
    folder, contest = options.output, AMD if options.found == "hip" else NVIDIA
    if options.found == "cpu" and options.backend != "cpu":
        print(
            "there is no usable GPU; see `fp4run devices`, or pass --backend cpu", file=sys.stderr
        )
        return 2
    check = [options.program, "check", CONFIGS / f"{contest.job}.cfg", "-o", f"{folder}.h5", *more]
    if status := subprocess.run(check, stdout=subprocess.DEVNULL).returncode:
        return status
    try:
        folder.mkdir()
    except OSError as error:
        print(f"{folder}: {error.strerror}; name a new folder with -o", file=sys.stderr)
        return 2
    with (folder / "report.txt").open("w") as file:
        report = Report(options.program, file)
        try_all(report, contest, folder, options.backend, more)
    print(f"\nAll of this is in {folder / 'report.txt'}. It names your host, GPU and folders.")
    return report.status


def time_only(about: str | None, contest: Contest, *flags: str) -> int:
    """The self-test and the times, into one result file."""
    options, more = parse(about, contest.backend, f"{contest.job}.h5")
    program, where = options.program, ["--backend", options.backend]
    tested = subprocess.run([program, "selftest", *where]).returncode
    if tested not in (0, 1):  # with 1, the kernels that passed are still worth timing
        return tested
    run = [program, "run", CONFIGS / f"{contest.job}.cfg", "-o", options.output, "--fresh", *where]
    ran = subprocess.run([*run, *flags, *more], stdout=subprocess.DEVNULL).returncode
    if ran in (0, 1):
        print(table(program, options.output, contest.columns), end="")
    return tested or ran


if __name__ == "__main__":
    sys.exit(main())
