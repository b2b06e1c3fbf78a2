#!/usr/bin/env python3
"""Times what distribute = "experts" adds on one GPU: a block on one rank beside the plain block,
and packing and unpacking tokens for 8 ranks beside the device's copy bandwidth."""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
RANKS, EXPERTS, TOP_K, HIDDEN = 8, 256, 8, 7168  # DeepSeek-V3's
SETTINGS = """output = "out.h5"; accuracy = false; save = []; timing = { repeats = 20; };
recipes = ("nvfp4", "mxfp4", { name = "w4a8"; base = "mxfp4"; inputs = "fp8-token"; });
"""
# A token's bytes where the GEMM reads it, and on its way. FP8 values are held as bf16.
TOKEN_BYTES = {"nvfp4": (4032, 4032), "mxfp4": (3808, 3808), "w4a8": (2 * HIDDEN, HIDDEN)}
QWEN = """layers = ({ name = "{t}"; each = { t = [16, 512, 8192]; }; op = "mlp";
input = "random:tokens/{t}x2048"; topk_ids = "random:{t}x8";
gate_up = "random:128x1536x2048"; down = "random:128x2048x768"; });
"""
# The experts are narrow, since packing does not depend on them.
DEEPSEEK = f"""inputs = {{ r = "routing.h5"; }}; distribute = "experts"; sums = "bf16";
estimate = {{ ranks = {RANKS}; bandwidth = 150.0; }};
layers = ({{ name = "a"; op = "mlp"; input = "random:tokens/TOKENSx{HIDDEN}"; topk_ids = "r:ids";
gate_up = "random:{EXPERTS}x256x{HIDDEN}"; down = "random:{EXPERTS}x{HIDDEN}x128"; }});
"""


def run(program: Path, folder: Path, job: str) -> Any:
    (folder / "job.cfg").write_text(SETTINGS + job)
    command = [str(program), "run", "job.cfg", "--fresh"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    with h5py.File(folder / "out.h5") as file:
        return file["results"][()]


def one_rank(program: Path, folder: Path) -> None:
    print("tokens  recipe  plain us  one rank us  ratio")
    spread = run(program, folder, QWEN + 'distribute = "experts";')
    for plain, own in zip(run(program, folder, QWEN), spread, strict=True):
        times = plain["layer_us"], own["layer_us"]
        print(f"{plain['tokens']:6}  {plain['recipe'].decode():6}  {times[0]:8.1f}", end="")
        print(f"  {times[1]:11.1f}  {times[1] / times[0]:5.3f}")


def packing(program: Path, folder: Path, each: int) -> None:
    """A token that goes to several ranks counts as read once."""
    scores = np.random.default_rng(0).random((RANKS * each, EXPERTS))
    ids = np.argsort(scores)[:, :TOP_K]
    with h5py.File(folder / "routing.h5", "w") as file:
        file["ids"] = ids
    needs = np.stack([(ids // (EXPERTS // RANKS) == rank).any(1) for rank in range(RANKS)], 1)
    records = needs.sum()
    for row in run(program, folder, DEEPSEEK.replace("TOKENS", str(len(ids)))):
        recipe = row["recipe"].decode()
        held, sent = TOKEN_BYTES[recipe]
        with h5py.File(folder / "out.h5") as file:
            shares = file[f"timings/a/{recipe}/shares"][()]
        print(f"{each:6}  {recipe:6}  {row['peak_gbps']:9.0f}", end="")
        for stage, tokens in ("pack_us", len(ids)), ("unpack_us", records):
            gbps = 1e-3 * (tokens * held + records * sent) / shares[stage].sum()
            print(f"  {shares[stage].mean():9.1f}  {100 * gbps / row['peak_gbps']:6.0f}", end="")
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/fp4run")
    program = parser.parse_args().program.resolve()
    with tempfile.TemporaryDirectory() as folder:
        one_rank(program, Path(folder))
        print("tokens  recipe  copy GB/s    pack us  % copy  unpack us  % copy")
        for each in 128, 4096:
            packing(program, Path(folder), each)


if __name__ == "__main__":
    main()
