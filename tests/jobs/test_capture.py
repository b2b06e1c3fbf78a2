"""scripts/capture.py on a real model, whose layers then run and are held against PyTorch."""

import subprocess
import sys

import h5py
import pytest
from conftest import ROOT
from reference import assert_close, dequantize

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def operand(file, row, name):
    saved = file[f"quantized/{row['layer']}/{row['recipe']}/{name}"]
    parts = (saved[part][()] for part in ("codes", "scales", "tensor_scale"))
    return torch.from_numpy(dequantize(*parts, row["recipe"], saved.attrs["k"]))


def assert_agrees_with_torch(folder, row):
    with h5py.File(folder.out) as file:
        x = operand(file, row, "input")
        if row["op"] == "gemm":
            wanted = x @ operand(file, row, "weight").T
        else:
            gate = torch.nn.functional.silu(x @ operand(file, row, "gate").T)
            wanted = gate * (x @ operand(file, row, "up").T)
    assert_close(folder.output(row), wanted.numpy(), row)


def test_a_real_model(anywhere):
    try:
        transformers.AutoConfig.from_pretrained(MODEL)
    except OSError:
        pytest.skip(f"{MODEL} cannot be downloaded")
    capture = [sys.executable, ROOT / "scripts/capture.py", MODEL, ROOT / "README.md"]
    subprocess.run([*capture, anywhere.path / "job", "--tokens", "48", "--layers", "2"], check=True)
    save = 'save=["output", "quantized"]'
    anywhere.run("-o", "out.h5", "--set", save, "--set", "output_type=fp32", ranks=2)
    rows = anywhere.rows()
    assert len(rows) == 8 and all(row["m"] == 48 for row in rows)
    for row in rows:
        assert_agrees_with_torch(anywhere, row)

    with h5py.File(anywhere.path / "job.h5") as file:
        parts = ("input", "gate", "up", "middle")
        x, gate, up, middle = (torch.from_numpy(file[f"layers/1/{p}"][()]) for p in parts)
    again = torch.nn.functional.silu(x @ gate.T) * (x @ up.T)
    assert (again - middle).norm() < 2**-7 * middle.norm()  # the model's own, in bf16
