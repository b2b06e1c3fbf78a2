#!/usr/bin/env python3
"""Measures the time and the peak memory of `fp4run export` on a model with the shapes of Granite
3.1 1B's experts, and on one with ten times its layers. Needs 5 GB of disk."""

import argparse
import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHAPES = {
    "block_sparse_moe.input_linear": [32, 1024, 1024],
    "block_sparse_moe.output_linear": [32, 1024, 512],
    **{f"self_attn.{part}_proj": [1024, 1024] for part in "qkvo"},
}
SETTINGS = ['recipes=({ name = "w4a16"; base = "nvfp4"; inputs = "none"; })']
SETTINGS += ['save=["quantized"]', "accuracy=false"]


def write_model(folder: Path, layers: int) -> None:
    """Without NumPy, since a child's peak memory starts at this process's."""
    header, end = {}, 0
    for layer in range(layers):
        for name, shape in SHAPES.items():
            begin, end = end, end + 2 * math.prod(shape)
            entry = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
            header[f"model.layers.{layer}.{name}.weight"] = entry
    text = json.dumps(header).encode()
    values = b"".join(struct.pack("<f", random.gauss(0, 0.02))[2:] for _ in range(1 << 14))
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.writelines(values for _ in range(end // len(values)))
    (folder / "config.json").write_text('{"model_type": "granitemoe", "hidden_size": 1024}')


def measure(program: Path, folder: Path, layers: int) -> str:
    write_model(folder / "model", layers)
    overrides = [word for setting in SETTINGS for word in ("--set", setting)]
    for command in ["init", "model", "-o", "job.cfg"], ["run", "job.cfg", *overrides]:
        subprocess.run([program, *command], cwd=folder, check=True, capture_output=True)
    start = time.monotonic()
    child = subprocess.Popen([program, "export", "job-result.h5", "model", "new"], cwd=folder)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the export failed")
    size = (folder / "model/model.safetensors").stat().st_size / 2**20
    seconds, mib = time.monotonic() - start, usage.ru_maxrss / 1024
    return f"{layers} layers, {size:.0f} MiB: {seconds:.2f} s, {mib:.1f} MiB of memory"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the temporary files")
    parser.add_argument("--layers", type=int, default=3, help="of the smaller model (default 3)")
    parser.add_argument("--program", type=Path, default=ROOT / "build/fp4run")
    arguments = parser.parse_args()
    for layers in arguments.layers, 10 * arguments.layers:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            print(measure(arguments.program.resolve(), Path(folder), layers), flush=True)


if __name__ == "__main__":
    main()
