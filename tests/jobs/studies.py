"""Calls the commands that need PyTorch, and measures a checkpoint as transformers loads it."""

import contextlib
import io
import json
import os
from types import SimpleNamespace
from unittest import mock

import pytest
from conftest import BUILD, ROOT
from families import auto_class, torch, transformers

from fp4run.study import cli

TEXT = ROOT / "docs/inputs.md"
CONTEXT = 32


def command(name, *words, status=0):
    """In this process, since importing torch is slow."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, FP4RUN_PROGRAM=str(BUILD / "fp4run")),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        ended = cli.main(name, [*map(str, words), "--context", str(CONTEXT)])
    assert ended == status, err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def quantize(folder, *flags, new="new", status=0):
    paths = folder / "model", TEXT, folder / new
    return command("quantize", *paths, "--tokens", 512, *flags, status=status)


def evaluate(model, *words):
    return json.loads(command("evaluate", model, TEXT, *words, "--tokens", 256, "--json").stdout)


def windows(model):
    ids = transformers.AutoTokenizer.from_pretrained(model)(TEXT.read_text())["input_ids"]
    return torch.tensor(ids[:256]).view(-1, CONTEXT)


@torch.no_grad()
def predictions(family, folder, ids, fp32=True):
    """Logarithms in float64, from a model that computes in fp32, or else in bf16."""
    pytest.importorskip("compressed_tensors")
    model = auto_class(family).from_pretrained(folder, dtype=torch.bfloat16)
    model(input_ids=ids[:1])  # which unpacks it
    model = torch.nn.Module.float(model) if fp32 else model
    return model(input_ids=ids).logits.double().log_softmax(-1)


def kl_in_transformers(family, model, candidate, fp32=True):
    """[windows, tokens]"""
    ids = windows(model)
    wanted, got = (predictions(family, folder, ids, fp32) for folder in (model, candidate))
    return (wanted.exp() * (wanted - got)).sum(-1).numpy()
