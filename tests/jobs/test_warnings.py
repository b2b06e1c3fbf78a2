"""Nothing is ignored, or cut off, in silence."""

import h5py
import numpy as np
import pytest
from conftest import ROOT

GEMM = 'name = "a"; op = "gemm"; input = "random:8x32"; weight = "random:8x32";'
DUAL = 'name = "b"; op = "dual_gemm"; input = "random:8x32"; gate = "random:8x32";'
DUAL += 'up = "random:8x32";'
MLP = DUAL.replace("dual_gemm", "mlp") + 'down = "random:32x8";'
FUSED = 'name = "c"; op = "dual_gemm"; input = "random:8x32"; gate_up = "random:8x32";'
STORED = 'name = "d"; op = "gemm"; input = "t:x"; weight = "t:x";'
CALIBRATION, CALIBRATED = 'calibration = "random:8x32";', 'input_amax = "calibrated";'
ORDER = 'gate_up_order = "interleaved";'
REPLICAS = 'distribute = "replicate"; timing = true;'


def recipe(base, settings):
    return f'recipes = ({{ name = "r"; base = "{base}"; {settings} }});'


# A setting; a job's top and layers in which it has no effect; and others in which it has one.
CASES = [
    ("calibration", ["", GEMM + CALIBRATION], [recipe("nvfp4", CALIBRATED), GEMM + CALIBRATION]),
    ("gate_up_order", ["", DUAL + ORDER], ["", FUSED + ORDER]),
    (
        "fallback",
        [recipe("nvfp4", 'fallback = "dynamic";'), GEMM],
        [recipe("nvfp4", CALIBRATED + 'fallback = "dynamic";'), GEMM + CALIBRATION],
    ),
    (
        "shared_scale",
        [recipe("mxfp4", "shared_scale = true;"), DUAL],
        [recipe("nvfp4", "shared_scale = true;"), GEMM, DUAL],
    ),
    (
        "shared_scale",
        [recipe("nvfp4", "shared_scale = true;"), GEMM, DUAL + 'recipes = "nvfp4";'],
        ["", GEMM, DUAL + recipe("nvfp4", "shared_scale = true;")],
    ),
    (
        "middle_amax",
        [recipe("nvfp4", "middle_amax = 2;"), GEMM, DUAL],
        [recipe("nvfp4", "middle_amax = 2;"), GEMM, MLP],
    ),
    (
        "calibration",
        ["", MLP + CALIBRATION],
        [recipe("nvfp4", 'middle_amax = "calibrated";'), MLP + CALIBRATION],
    ),
    ("seed", ["seed = 1;", STORED], ["seed = 1;", STORED, GEMM]),
    ("accuracy", ["accuracy = false;", GEMM + "accuracy = true;"], ["accuracy = false;", GEMM]),
    (
        "save",
        ['save = "quantized"; recipes = "none";', GEMM],
        ['save = "quantized"; recipes = ["none", "mxfp4"];', GEMM],
    ),
    (
        "min_speed",
        ["accept = { min_speed = 0.5; };", GEMM],
        [REPLICAS + "accept = { min_speed = 0.5; };", GEMM],
    ),
    (
        "equal_checksums",
        ["accept = { equal_checksums = true; };", GEMM],
        [REPLICAS + "accept = { equal_checksums = true; };", GEMM],
    ),
]


@pytest.mark.parametrize(("name", "idle", "used"), CASES, ids=[case[0] for case in CASES])
def test_a_setting_without_effect_is_a_warning(cpu, name, idle, used):
    cpu.put({"x": np.ones((8, 32))})
    cpu.job(*idle[1:], top=idle[0])
    for said in (cpu.call("check", "job.cfg").stderr, cpu.run().stderr):
        assert said.count("warning") == 1 and f"`{name}` has no effect" in said
        assert "warning: job.cfg:3:" in said or "warning: job.cfg:5:" in said
    cpu.job(*used[1:], top=used[0])
    assert "warning" not in cpu.call("check", "job.cfg").stderr


def test_a_set_needs_only_one_layer_that_uses_it(cpu):
    cpu.job(GEMM, GEMM.replace('"a"', '"b"'))
    said = cpu.call("check", "job.cfg", "--set", "activation=gelu_tanh").stderr
    assert said.count("warning: --set: `activation` has no effect") == 1
    assert "no layer reads input `t`" in said
    cpu.job(GEMM, DUAL)
    flags = ["--set", "activation=gelu_tanh", "--only", "a"]
    assert "warning" not in cpu.call("check", "job.cfg", *flags).stderr


@pytest.mark.parametrize("job", sorted(ROOT.glob("configs/*.cfg")), ids=lambda path: path.name)
def test_our_own_jobs_get_no_warning(cpu, job):
    assert "warning" not in cpu.call("check", job, "-o", "out.h5", status=[0, 2]).stderr


def test_set_turns_a_switch_into_a_group(cpu):
    cpu.job(GEMM, DUAL + "timing = false;", top="timing = false;")
    cpu.run("--set", "timing.repeats=3")
    assert [len(cpu.read(f"timings/{name}/nvfp4/gemm_us")) for name in "ab"] == [3, 3]


@pytest.mark.parametrize(
    "flags",
    [
        ["-o", "first.h5", "--output", "out.h5"],
        ["--fresh", "--fresh"],
        ["--only", "a", "--only", "a"],
        ["--set", "seed=1", "--set", "seed=2"],
        ["--set", "timing.repeats=1", "--set", "timing=false"],
    ],
)
def test_a_flag_given_twice_is_one_warning(cpu, flags):
    cpu.job(GEMM)
    said = cpu.run(*flags, ranks=2 * (flags[0] == "-o")).stderr
    assert said.count("is given twice") == 1 and cpu.out.exists()


def test_repeatable_flags_with_other_values_are_none(cpu):
    cpu.job(GEMM, DUAL)
    flags = ["--only", "a", "--only", "b", "--set", "timing=true", "--set", "timing.repeats=1"]
    assert "warning" not in cpu.run(*flags).stderr


def test_every_note_that_a_row_can_have_fits(cpu):
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["x"], file["w"], file["c"] = (
            np.ones((40000, 32)),
            np.ones((1, 32, 32)),
            np.ones((0, 32)),
        )
        file["b"], file["ids"] = np.zeros((1, 32), "u2"), np.zeros((40000, 1), "i4")
        file["shares"] = np.full((40000, 1), 0x3F80, "u2")
    floats = {"input": "x", "gate": "w", "up": "w", "down": "w", "calibration": "c"}
    bits = {"gate_bias": "b", "up_bias": "b", "down_bias": "b", "topk_weights": "shares"}
    layer = f'name = "{"a" * 255}"; op = "mlp"; topk_ids = "t:ids";'
    layer += "".join(f'{role} = "t:{name}";' for role, name in (floats | bits).items())
    top = recipe("nvfp4", CALIBRATED + 'fallback = "dynamic";').replace('"r"', f'"{"r" * 255}"')
    cpu.job(layer, top=top)
    printed = cpu.run("--device-memory", "8M").stdout
    notes = [f"{role} rounded to bf16 from fp64" for role in floats]
    notes += [f"{role} taken as bf16 bits" for role in bits]
    notes += ["ran in pieces, for want of memory", "dynamic scale where calibration was empty"]
    assert sorted(cpu.rows()[0]["notes"].split("; ")) == sorted(notes)
    assert cpu.rows()[0]["notes"] in printed


def test_a_long_error_keeps_its_cause_and_its_fix(cpu):
    name = "é" * 300
    cpu.put({name: np.full((8, 32), np.nan)})
    cpu.job(GEMM.replace("random:8x32", f"t:{name}", 1))
    cpu.run(status=1)
    error = cpu.rows()[0]["error"]
    assert error.startswith("input t:é") and "NaN at [0, 0]" in error and error.endswith("in.h5")
