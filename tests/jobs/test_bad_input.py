"""A wrong job gives status 2, names file, line and cause, and writes nothing."""

import h5py
import numpy as np
import pytest
from reference import gaussian

GOOD = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w";'
STACKED = GOOD.replace("t:w", "t:experts")

BAD_LAYERS = [
    (GOOD + "acuracy = true;", "unknown setting `acuracy`; the nearest is `accuracy`"),
    (GOOD + "repeats = 3;", "put it in `timing`"),
    (GOOD + "accuracy = 1;", "true or false"),
    (GOOD + "timing = { repeats = 0; };", "repeats: 0 is out of range"),
    (GOOD + "timing = { repeats = 1.5; };", "whole number"),
    (GOOD + 'recipes = ["nvfp8"];', 'the nearest is "nvfp4"'),
    (GOOD + 'recipes = ["nvfp4", "nvfp4"];', "listed twice"),
    (GOOD + "recipes = [];", "it is empty"),
    (GOOD + 'recipes = ( { name = "r"; } );', "`base` is missing"),
    (GOOD + 'save = ["all"];', 'choose from "output", "quantized"'),
    (GOOD + 'gate = "t:w";', "op gemm takes `weight`"),
    (GOOD + 'activation = "silu";', "has no activation"),
    (GOOD + 'each = { i = "0..1"; };', 'two layers are named "a"'),
    (GOOD + 'each = { i = "3..1"; };', "rising range"),
    (GOOD + 'each = { g = "0..1"; };', "reserved"),
    (GOOD + 'each = { i = "0..99999"; j = "0..99999"; };', "more than 1000000"),
    (GOOD + "rows = [8];", "but the layer is grouped"),
    (GOOD.replace('op = "gemm";', ""), "`op` is missing"),
    (GOOD.replace('"gemm"', '"conv"'), '"conv" is not known'),
    (GOOD.replace('"a"', '"a/b"'), "cannot be stored"),
    (GOOD.replace('"a"', '"' + "a" * 256 + '"'), "cannot be stored"),
    (GOOD.replace('"a"', '"a{i}"'), "{i} has no value"),
    (GOOD.replace('"a"', "a"), "syntax error"),
    (GOOD.replace("t:w", "t:/expert"), "no such dataset; the nearest name is /experts"),
    (GOOD.replace("t:w", "u:w"), "alias `u` is not in `inputs`"),
    (GOOD.replace("t:w", "w"), "write alias:name"),
    (GOOD.replace("t:w", "t:/"), "it is a group"),
    (GOOD.replace("t:w", "t:counts"), "8-byte integers"),
    (GOOD.replace("t:w", "t:unwritten"), "never written"),
    (GOOD.replace("t:w", "random:4x"), "not a shape"),
    (GOOD.replace("t:w", "random:4x64"), "weight random:4x64 is [4, 64], but input t:x is [8, 32]"),
    (GOOD.replace("t:w", "t:w{g}"), "set `groups`"),
    (GOOD + 'recipes = ( { name = "r"; base = "mxfp4"; hadamard = 24; } );', "16, 32, 64 or 128"),
    (GOOD + 'recipes = ( { name = "r"; base = "mxfp4"; input_amax = 3; } );', "no tensor scale"),
    (
        GOOD + 'recipes = ( { name = "r"; base = "nvfp4"; input_amax = "calibrated"; } );',
        "give the layer a `calibration` tensor",
    ),
    (GOOD + 'bias = "random:5";', "bias random:5 is [5]; the weights need [4]"),
    (GOOD + "transposed = true;", "t:w is [4, 32], transposed"),
    (GOOD + 'topk_weights = "t:x";', "add that"),
    (STACKED + 'topk_ids = "t:ids";', "has expert 2 at [5, 1]; the weights have experts 0 to 1"),
    (STACKED + 'topk_ids = "t:counts";', "store it as [8, k]"),
    (STACKED + 'topk_ids = "t:ids"; topk_weights = "random:8x3";', "they need the same shape"),
    (STACKED + 'topk_ids = "t:ids"; rows = [4, 4];', "keep one"),
    (GOOD.replace("t:w", "t:e{g}") + "groups = 12;", "tensor e7: no such dataset"),
    ('name = "a"; op = "mlp"; input = "t:x"; gate_up = "t:w";', "`down` is missing"),
    ('name = "a"; op = "mlp"; input = "t:x"; gate_up = "t:w"; down = "t:w";', "down's K"),
    ('name = "a"; op = "dual_gemm"; input = "t:x"; gate_up = "random:5x32";', "an even N"),
    (STACKED, "give `rows`, or a batch of [2, M, K]"),
    (STACKED + "rows = [4, 5];", "rows add up to 9"),
    (STACKED + "rows = [4, 2, 2];", "`weight` has 2 groups, but `rows` has 3"),
    (STACKED + "rows = [9, -1];", "out of range"),
    (STACKED + 'rows = "t:counts";', "has -1 at [1]"),
    (
        'name = "a"; op = "dual_gemm"; input = "t:x"; gate = "t:w"; up = "random:5x32";',
        "they need the same shape",
    ),
]


@pytest.fixture
def folder(cpu):
    cpu.put({"x": gaussian(1, 8, 32), "w": gaussian(2, 4, 32), "experts": gaussian(3, 2, 4, 32)})
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["counts"] = [9, -1]
        file["ids"] = [[0, 1]] * 5 + [[-1, 2]] * 3
        for g in set(range(12)) - {7}:
            file[f"e{g}"] = file["w"]
        file.create_dataset("unwritten", (4, 32), "f4")
    cpu.job(GOOD)
    return cpu


def names(folder):
    return sorted(path.name for path in folder.path.iterdir())


@pytest.mark.parametrize(("layer", "cause"), BAD_LAYERS, ids=[cause for _, cause in BAD_LAYERS])
def test_a_bad_layer(folder, layer, cause):
    folder.job(layer)
    for said in folder.run(status=2).stderr, folder.call("check", "job.cfg", status=2).stderr:
        assert said.startswith("fp4run: job.cfg:5: ") and cause in said
    assert names(folder) == ["in.h5", "job.cfg"]


def test_check_lists_every_error_once(folder):
    each = 'each = { i = "0..9"; }; sav = [];'
    folder.job(GOOD.replace('"a"', '"a{i}"') + each, GOOD.replace("t:x", "t:y"), top="sede = 1;")
    lines = folder.call("check", "job.cfg", status=2).stderr.splitlines()
    assert [line.split(": ")[1] for line in lines] == ["job.cfg:3", "job.cfg:5", "job.cfg:6"]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: path.write_text("weights"), "not an HDF5 file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
    ],
)
def test_a_bad_input_file(folder, spoil, cause):
    spoil(folder.path / "in.h5")
    said = folder.run(status=2).stderr
    assert "job.cfg:2: input t: in.h5" in said and cause in said and not folder.out.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--only", "b*"], "matches no layer"),
        (["--set", "seeed=1"], "--set: unknown setting `seeed`"),
        (["--set", "seed"], "write NAME=VALUE"),
        (["--set", "seed=1;accuracy=false"], "whole number"),
        (["--set", 'recipes=["nvfp4" "mxfp4"]'], "missing comma"),
        (["--set", 'output="new.h5'], "a quote is not closed"),
        (["--set", "seed=99999999999999999999"], "whole number"),
        (["--set", "a." * 200 + "b=1"], "longer than 255 bytes"),
        (["--set", "inputs.tt=in.h5"], "no such input"),
        (["-o", "."], "no folder's"),
        (["--kernel", "fast"], "this device has cpu_blas"),
        (["--backend", "tpu"], "auto|cpu|cuda|hip"),
        (["--backend", "hip"], "back end hip"),
        (["-o", "no/such/out.h5"], "cannot write in folder no/such"),
        (["-o", "in.h5", "--fresh"], "the job's input"),
        (["-o", "job.cfg", "--fresh"], "no result file"),
        (["--json"], "unknown flag --json"),
        (["-o"], "needs a value"),
        (["second.cfg"], "one argument too many"),
    ],
)
def test_a_bad_command_line(folder, arguments, cause):
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    assert cause in folder.run(*arguments, status=2).stderr
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == before


def test_ranks_tell_of_an_error_once(folder):
    folder.job(GOOD.replace("t:x", "t:y"))
    assert folder.run(ranks=3, status=2).stderr.count("no such dataset") == 1


def test_nan_and_inf_fail_only_their_items(anywhere):
    experts = gaussian(3, 3, 4, 32)
    x = gaussian(1, 2, 4, 32)
    anywhere.put({"x": x, "w": experts[0]})
    experts[2, 1, 30], x[1, 3, 5] = np.nan, -np.inf
    anywhere.put({"experts": experts, "y": x})
    nan = STACKED.replace('"a"', '"nan"') + "rows = [8, 0, 0];"
    anywhere.job(nan, GOOD, GOOD.replace('"a"', '"inf"').replace("t:x", "t:y"), top="")
    anywhere.run(ranks=2, status=1)
    rows = anywhere.rows()
    assert [row["status"] for row in rows] == ["failed", "done", "failed"]
    assert "weight t:experts has NaN at [2, 1, 30]" in rows[0]["error"]
    assert "input t:y has Inf at [1, 3, 5]" in rows[2]["error"]
    anywhere.call("report", "out.h5", "--status", status=1)


def test_a_layer_too_large_for_memory_fails_alone(anywhere):
    huge = (
        'name = "huge"; op = "gemm"; input = "random:1x1000000"; weight = "random:9000000x1000000";'
    )
    small = 'name = "small"; op = "gemm"; input = "random:4x32"; weight = "random:4x32";'
    anywhere.job(huge, small, top="")
    anywhere.run(status=1)
    huge_row, small_row = anywhere.rows()
    assert "out of memory" in huge_row["error"] and small_row["status"] == "done"


def test_a_typo_does_not_hide_a_missing_tensor(folder):
    folder.job(GOOD.replace("t:x", "t:xx") + "acuracy = false;")
    said = folder.call("check", "job.cfg", status=2).stderr
    assert "`acuracy`" in said and "the nearest name is /x" in said


def test_data_that_would_read_as_zeros_is_refused(folder):
    with h5py.File(folder.path / "source.h5", "w") as file:
        file["w"] = gaussian(2, 4, 32)
    with h5py.File(folder.path / "in.h5", "a") as file:
        file.create_dataset("part", (4, 32), "f4", chunks=(1, 32))[:3] = 1
        layout = h5py.VirtualLayout((4, 32), "f4")
        layout[:] = h5py.VirtualSource("source.h5", "w", (4, 32))
        file.create_virtual_dataset("virtual", layout)
    assert "never written" in folder.run("--set", "weight=t:part", status=2).stderr

    rows = []
    for weight in ("t:w", "t:virtual", "t:virtual"):
        (folder.path / "source.h5").touch()
        folder.run("--fresh", "--set", f"weight={weight}")
        rows.append(folder.rows()[0])
    assert rows[0]["checksum"] == rows[1]["checksum"]
    assert rows[1]["fingerprint"] != rows[2]["fingerprint"]
    (folder.path / "source.h5").unlink()
    assert "source.h5: No such file" in folder.run("--set", "weight=t:virtual", status=2).stderr


def test_an_input_that_changes_during_the_run_fails_its_items(folder):
    folder.with_faulty_disk()
    timed = GOOD.replace('"a"', '"a{i}"') + 'each = { i = "0..1"; };'
    folder.job(timed, top='timing = { repeats = 1; cache = "warm"; };')  # one layer at a time
    assert "in.h5: it changed" in folder.run(status=1, DISK_TOUCH="in.h5").stderr
    assert "in.h5: it changed" in folder.rows()[-1]["error"]
    folder.run()
    assert [row["status"] for row in folder.rows()] == ["done", "done"]
