"""The hip back end: whole jobs in the instruction model.

FP4RUN_AMD_BUILD names the folder in which .ci/amd has built that.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import test_blocks
import test_libraries
import test_ops
import test_pieces
import test_recipes
from conftest import BOTH, BUILD, ROOT, Folder
from reference import gaussian

AMD_BUILD = Path(os.environ.get("FP4RUN_AMD_BUILD", "")).resolve()
MXFP4 = 'recipes = ["mxfp4"];'
FEW, MANY = (
    f'name = "{m}"; op = "gemm"; input = "random:{m}x300"; weight = "random:72x300";'
    for m in (9, 70)
)

# Every test of these files that holds on any back end runs on this one too, by the fixture below.
for module in test_blocks, test_libraries, test_ops, test_pieces, test_recipes:
    for name, test in vars(module).items():
        if name.startswith("test_") and "anywhere" in inspect.signature(test).parameters:
            globals()[name] = test
test_pieces.CAP["hip"] = test_pieces.CAP["cuda"]


def with_module(path, module):
    """A copy of the program that has `module` for its hip back end."""
    if "FP4RUN_AMD_BUILD" not in os.environ:
        pytest.skip("no build of the hip back end; .ci/amd makes one")
    folder = Folder(path, "hip")
    (path / "bin").mkdir()
    folder.program = shutil.copy(BUILD / "fp4run", path / "bin")
    for companion in ("fp4run-trial", "libfp4run-cpu.so"):
        shutil.copy(BUILD / companion, path / "bin")
    shutil.copy(AMD_BUILD / module, path / "bin/libfp4run-hip.so")
    folder.env = {k: v for k, v in folder.env.items() if not k.endswith("_VISIBLE_DEVICES")}
    return folder


@pytest.fixture
def model(tmp_path):
    folder = with_module(tmp_path, "libhip-right.so")
    folder.env["FP4RUN_TRIAL_SECONDS"] = "0"
    return folder


@pytest.fixture
def anywhere(model, request):
    shutil.copy(AMD_BUILD / "rocm/librocblas.so", model.path / "bin")
    if "timing =" in inspect.getsource(request.function):
        model.env["MODEL_TARGET"] = "gfx90a"  # a gfx950's cache is too large to outrun here
    return model


def paths(folder):
    return [row["tiling"].split()[0] for row in folder.rows()]


def kernels(folder):
    return [row["kernel"] for row in folder.rows()]


def test_auto_takes_hip_and_each_shape_and_format_its_kernel(model):
    model.backend = "auto"
    model.job(FEW, MANY, top=BOTH)
    assert "back end hip" in model.run().stderr
    assert kernels(model) == ["gpu_mma", "gfx950_mxfp4"] * 2
    for path in "direct", "lds":
        model.run("--fresh", "--set", 'recipes=["mxfp4"]', "--kernel", f"gfx950_{path}")
        assert paths(model) == [path] * 2


@pytest.mark.parametrize(
    ("target", "wanted"),
    [
        ("gfx942", ["gpu_mma", "gfx942_mxfp4"]),
        ("gfx90a", ["gpu_mma"] * 2),
        ("gfx908", ["gpu_fma"] * 2),
    ],
)
def test_other_targets_get_their_own_kernels(model, target, wanted):
    model.job(FEW, top=BOTH)
    model.run(MODEL_TARGET=target)
    assert kernels(model) == wanted
    refused = model.run("--kernel", "gfx950", status=2, MODEL_TARGET=target)
    assert "it needs a gfx950" in refused.stderr


def test_a_target_that_was_not_built_is_named_and_auto_passes_it_over(model):
    model.job(FEW)
    assert "device 0 is a gfx1100" in model.run(status=2, MODEL_TARGET="gfx1100").stderr
    model.backend = "auto"
    assert "on back end cpu" in model.run(MODEL_TARGET="gfx1100").stderr


@pytest.mark.parametrize(("path", "rows"), [("direct", [5, 0, 27]), ("lds", [45, 0, 70])])
def test_converted_operands_in_groups(model, path, rows):
    """Another rule's bytes reach gfx950's kernels ready made, and so as they reach the CPU's."""
    x, w = gaussian(1, sum(rows), 330), gaussian(2, 2, 3, 41, 330, size=0.1)
    model.put({"x": x, "gate": w[0], "up": w[1]})
    top = 'recipes = ("mxfp4-floor", { name = "h"; base = "mxfp4"; hadamard = 64; });'
    top += 'output_type = "fp32";'
    model.job(test_ops.DUAL + f"rows = {rows};", top=top)
    outputs = {}
    for model.backend, kernel in ("cpu", "cpu"), ("hip", f"gfx950_{path}"):
        model.run("--fresh", "--kernel", kernel)
        outputs[model.backend] = [model.output(row) for row in model.rows()]
    np.testing.assert_allclose(outputs["hip"], outputs["cpu"], rtol=1e-5, atol=1e-5)


def test_a_tuning_may_name_a_kernel_that_the_weights_were_not_packed_for(model):
    model.job(FEW, top=MXFP4 + 'timing = { cache = "warm"; repeats = 1; };')
    table = model.call("tune", "job.cfg", "-o", "tuned", "--backend", "hip").stdout
    assert table.splitlines()[1].split()[3] == str(17 + 7 + 11)  # each row's tilings, and its own
    text = (model.path / "tuned").read_text()
    (model.path / "tuned").write_text(re.sub(r": gfx950\S+ \S+", ": gfx950_lds 2", text))
    model.run("--tuning", "tuned")
    assert [(row["kernel"], row["tiling"]) for row in model.rows()] == [
        ("gfx950_lds", "tuned lds 128x128")
    ]


def test_ranks_take_the_visible_devices_and_name_them_by_uuid(model):
    model.job(FEW, MANY, top=MXFP4)
    model.run(ranks=2, ROCR_VISIBLE_DEVICES="GPU-4b2c1d0e9f8a7652,0")
    uuids = {uuid.decode() for uuid in model.read("ranks")["uuid"]}
    assert uuids == {"GPU-4b2c1d0e9f8a7652", "GPU-4b2c1d0e9f8a7650"}


def test_masks_that_hide_every_device_are_shown(model):
    model.job(FEW)
    said = model.run(status=2, ROCR_VISIBLE_DEVICES=7, CUDA_VISIBLE_DEVICES=1).stderr
    for words in ("it has no device", "ROCR_VISIBLE_DEVICES=7", "CUDA_VISIBLE_DEVICES=1"):
        assert words in said


def test_timing_by_graphs_with_a_baseline(model):
    x, w = gaussian(1, 12, 6100), gaussian(2, 2, 2, 24, 6100)
    model.put({"x": x, "gate": w[0], "up": w[1]})
    timing = 'timing = { warmup = 1; repeats = 2; cache = "warm"; baseline = true; };'
    model.job(test_ops.DUAL + "rows = [5, 7];", top=MXFP4 + timing)
    model.run(status=1)
    assert "librocblas.so is not on the library path" in model.rows()[0]["error"]

    shutil.copy(AMD_BUILD / "rocm/librocblas.so", model.path / "bin")  # beside the runtime
    model.run(MODEL_BLAS_RESULTS="products")
    (row,) = model.rows()
    assert (row["tiling"], row["baseline"]) == ("direct 16x64, K in 6", "rocblas")
    assert row["gemm_us"] > 0 and row["input_and_gemm_us"] > 0
    wanted = [a @ np.vstack(w[:, g]).T for g, a in enumerate(np.split(x, [5]))]
    products = np.fromfile(model.path / "products", np.float32)[: 12 * 48].reshape(12, 48)
    np.testing.assert_allclose(products, np.vstack(wanted), atol=1e-3)


def test_a_kernel_that_fails_its_trial_gives_way(tmp_path):
    flawed = with_module(tmp_path, "libhip-flawed.so")
    flawed.job(MANY, top=MXFP4)
    said = flawed.run(MODEL_FLAW="scale").stderr
    assert "kernel gfx950_mxfp4 will not be used" in said and "float64" in said
    assert kernels(flawed) == ["gfx950_direct"]


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_the_kernels_pass_their_trials(model, target):
    model.job(FEW, top=MXFP4)
    assert "warning" not in model.run(MODEL_TARGET=target, FP4RUN_TRIAL_SECONDS=900).stderr
    assert kernels(model) == [f"{target}_mxfp4"]


def try_amd(folder, *arguments):
    command = [sys.executable, ROOT / "scripts/try_amd.py", "--program", folder.program, *arguments]
    return subprocess.run(command, cwd=folder.path, env=folder.env, capture_output=True, text=True)


def test_the_owners_command_stops_without_a_device(model):
    model.env["ROCR_VISIBLE_DEVICES"] = ""
    done = try_amd(model)
    assert done.returncode == 2 and "it has no device" in done.stderr


def test_the_owners_command_sets_six_shapes_beside_aiters_times(model):
    """On the CPU: the model would take minutes over the self-test and the cold cache."""
    done = try_amd(model, "--backend", "cpu", "--set", "timing={ warmup = 0; repeats = 1; }")
    assert done.returncode == 0, done.stderr
    table = [line.split() for line in done.stdout.splitlines()[-6:]]
    assert [table[1][i] for i in (0, 1, -1)] == ["16x2112x7168", "mxfp4", "20.873"]
    assert all(float(line[-2]) > 0 for line in table)
