#!/usr/bin/env python3
"""Times `fp4run quantize` and `evaluate` on a GPU, for models with Llama-3-8B's shapes and random
weights. It needs 9 GB of disk and 3 GB more for each block, and compressed-tensors as a peer."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from fp4run.study.candidate import Candidate
from fp4run.study.model import Model
from fp4run.study.system import call_program

SHAPES = {"hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
HEADS = {"num_attention_heads": 32, "num_key_value_heads": 8}
WORDS, CONTEXT, EVALUATED = 4096, 512, 16384


def write_model(folder: Path, blocks: int, tokens: int) -> torch.Tensor:
    """Gives the text's tokens, whose frequencies follow Zipf's law."""
    torch.manual_seed(1)
    config = transformers.LlamaConfig(**SHAPES, **HEADS, num_hidden_layers=blocks)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder / "model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "model")
    ids = (1 / torch.arange(1, WORDS + 1)).multinomial(tokens, replacement=True)
    (folder / "text.txt").write_text(" ".join(map(str, ids.tolist())))
    return ids


def own_memory(pid: int) -> int:
    """Of a process and its children, in bytes. Mapped files are left out: the system drops them."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    kib = sum(int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
    return 1024 * kib + sum(own_memory(int(child)) for child in children)


def time_quantize(folder: Path, blocks: int) -> None:
    torch.cuda.empty_cache()
    command = [sys.executable, "-m", "fp4run", "quantize", "model", "text.txt", "new"]
    free = least_free = torch.cuda.mem_get_info()[0]
    start, host = time.monotonic(), 0
    child = subprocess.Popen(command, cwd=folder)
    while child.poll() is None:
        host = max(host, own_memory(child.pid))
        least_free = min(least_free, torch.cuda.mem_get_info()[0])
        time.sleep(0.02)
    if child.returncode:
        sys.exit("quantize failed")
    seconds = time.monotonic() - start
    rows = json.loads(call_program("report", "--json", folder / "new-study/job-result.h5")[0])
    fitting = sum(row["weight_quantize_us"] for row in rows) / 1e6
    print(
        f"{blocks} blocks: quantize {seconds:.1f} s, of which GPTQ {fitting:.2f} s;",
        f"{host / 2**30:.1f} GiB of host memory, {(free - least_free) / 2**30:.1f} on the GPU",
        flush=True,
    )


def time_pass(name: str, run: Callable[[], Any], repeats: int = 3) -> None:
    times = []
    for _ in range(repeats + 1):
        start = time.monotonic()
        run()
        torch.cuda.synchronize()
        times.append(time.monotonic() - start)
    print(f"{name}: {statistics.median(times[1:]):.3f} s, at first {times[0]:.3f} s", flush=True)


def time_passes(folder: Path, ids: torch.Tensor) -> None:
    model = Model(str(folder / "model"))
    time_pass("evaluate, bf16", functools.partial(model.run, ids))
    time_pass("evaluate, W4A4", functools.partial(Candidate(model, folder / "new").run, ids))
    for name, title in ("model", "transformers, bf16"), ("new", "compressed-tensors, W4A4"):
        whole = transformers.AutoModelForCausalLM.from_pretrained(
            folder / name, dtype=torch.bfloat16, device_map="cuda"
        )
        run = functools.partial(whole, ids.cuda(), use_cache=False, logits_to_keep=1)
        time_pass(f"{title}, all on the GPU", run, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="for the temporary files")
    parser.add_argument("--blocks", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    transformers.utils.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    for blocks in arguments.blocks:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            ids = write_model(Path(folder), blocks, 32768)
            time_quantize(Path(folder), blocks)
            if blocks == max(arguments.blocks):
                time_passes(Path(folder), ids[:EVALUATED].view(-1, CONTEXT))


if __name__ == "__main__":
    main()
