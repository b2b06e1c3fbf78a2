#!/usr/bin/env python3
"""Times the whole process of configs/stream.cfg beside an h5py and PyTorch script that does the
same layers in bf16, with the input in the page cache. Needs a GPU, torch, h5py and 7 GB of disk."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS, RUNS = 16, 3
SHAPES = {"x": "512x7168", "gate": "8192x7168", "up": "8192x7168"}

# It reads the bits as they are, since h5py's conversion of bf16 is far slower.
PEER = f"""
import h5py, numpy, torch
def read(dataset):
    bits = numpy.empty(dataset.shape, numpy.int16)
    dataset.id.read(h5py.h5s.ALL, h5py.h5s.ALL, bits, mtype=dataset.id.get_type())
    return torch.from_numpy(bits).cuda().view(torch.bfloat16)
with h5py.File("stream-input.h5") as source, h5py.File("peer.h5", "w") as out:
    for i in range({LAYERS}):
        x, gate, up = (read(source[str(i)][name]) for name in ("x", "gate", "up"))
        y = torch.nn.functional.silu(x @ gate.T) * (x @ up.T)
        out[str(i)] = y.view(torch.int16).cpu().numpy()
"""


def measure(name: str, command: list[str], messages_shown: int = 1) -> None:
    """Prints the run whose time is the median, with its peak memory and its last messages."""
    runs = []
    for _ in range(RUNS):
        with open("messages.txt", "w") as messages:
            start = time.monotonic()
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=messages)
            _, status, usage = os.wait4(child.pid, 0)
        said = Path("messages.txt").read_text()
        if status:
            sys.exit(f"{name} failed:\n{said}")
        last = said.splitlines()[-messages_shown:]
        runs.append((time.monotonic() - start, usage.ru_maxrss / 1024, last))
    seconds, mib, last = statistics.median_low(runs)
    print(f"{name}: {seconds:.2f} s, {mib:.0f} MiB", *last, sep="; ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--program", type=Path, default=ROOT / "build/fp4run")
    arguments = parser.parse_args()
    program = str(arguments.program.resolve())
    os.chdir(arguments.folder)
    shutil.copy(ROOT / "configs/stream.cfg", ".")
    if not Path("stream-input.h5").exists():
        tensors = [f"{i}/{name}={shape}" for i in range(LAYERS) for name, shape in SHAPES.items()]
        subprocess.run([program, "synth", "stream-input.h5", *tensors], check=True)

    run = [program, "run", "stream.cfg", "--fresh"]
    measure("fp4run", run)
    measure("two recipes", [*run, "--set", 'recipes=["nvfp4", "mxfp4"]'])
    measure("ten times the layers", [*run, "--set", 'each.j="0..9"', "--set", "name=ffn{i}.{j}"])
    measure("h5py and PyTorch", [sys.executable, "-c", PEER])


if __name__ == "__main__":
    main()
