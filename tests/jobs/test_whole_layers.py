"""A layer as a whole: its time and launches, its static maxima, and the loops that Hopper takes."""

import h5py
import numpy as np
import pytest
from conftest import BOTH, gpu_kernels
from reference import assert_close, bf16, gaussian, rounded, silu

TIMED = "timing = { warmup = 1; repeats = 3; };"
FORMATS = """recipes = ("nvfp4", "mxfp4", { name = "nv16"; base = "nvfp4"; inputs = "none"; },
    { name = "mx16"; base = "mxfp4"; inputs = "none"; },
    { name = "mx8"; base = "mxfp4"; inputs = "fp8-token"; },
    { name = "static"; base = "nvfp4"; input_amax = 8; middle_amax = 900; });"""
GEMM = 'name = "a"; op = "gemm"; input = "t:x"; weight = "t:w"; output_type = "fp32";'
MLP = 'name = "a"; op = "mlp"; input = "t:x"; gate = "t:gate"; up = "t:up"; down = "t:down";'


@pytest.fixture
def hopper(gpu):
    if "sm90_nvfp4" not in gpu_kernels():
        pytest.skip("no Hopper GPU")
    return gpu


def block(folder, experts, tokens):
    name = f"e{experts}t{tokens}"
    with h5py.File(folder.path / "in.h5", "a") as file:
        file[name] = np.random.default_rng(0).random((tokens, experts)).argsort()[:, :2]
    return f"""name = "{name}"; op = "mlp"; input = "random:tokens/{tokens}x256";
        topk_ids = "t:{name}"; gate_up = "random:{experts}x256x256";
        down = "random:{experts}x256x128";"""


@pytest.mark.parametrize("timing", ["", TIMED])
def test_rows_have_the_whole_layers_time(anywhere, timing):
    anywhere.job(block(anywhere, 4, 30) + timing)
    anywhere.run()
    for row in anywhere.rows():
        assert row["launches"] >= 3
        if timing:
            assert 0 < row["layer_p5_us"] <= row["layer_us"] <= row["layer_p95_us"]
        else:
            assert row["layer_us"] > row["gemm_us"] + row["input_quantize_us"] > 0


def test_timing_changes_no_output(anywhere):
    layer = block(anywhere, 4, 30)
    checksums = []
    for timing in "", TIMED:
        anywhere.job(layer + timing, top=FORMATS)
        anywhere.run("--fresh")
        checksums.append([row["checksum"] for row in anywhere.rows()])
    assert checksums[0] == checksums[1]


def test_a_block_takes_at_most_seven_launches(hopper):
    sizes = (2, 1), (8, 100), (300, 3), (1100, 5000)
    hopper.job(*(block(hopper, *own) for own in sizes), top=FORMATS + "accuracy = false;")
    hopper.run()
    kernels = "nvfp4", "mxfp4", "nvfp4_a16", "mxfp4_a16", "mxfp4_a8", "nvfp4"
    rows = hopper.rows()
    assert [row["kernel"] for row in rows] == [f"sm90_{name}" for name in kernels] * len(sizes)
    assert all(3 <= row["launches"] <= 7 for row in rows)
    assert all("fused" in row["tiling"] and row["launches"] == 3 for row in rows[:6])
    assert all("queued" in row["tiling"] for row in rows[-6:])


def test_a_block_on_blackwell_takes_at_most_seven_launches(gpu):
    family = gpu_kernels()[0].split("_")[0]
    if family not in ("sm100", "sm120"):
        pytest.skip("no Blackwell GPU")
    gpu.job(block(gpu, 8, 100), top=BOTH + "accuracy = false;")
    gpu.run()
    got = [(row["kernel"], row["launches"]) for row in gpu.rows()]
    assert got == [(f"{family}_nvfp4", 7), (f"{family}_mxfp4", 6)]


@pytest.mark.parametrize(
    "outlier, loop", [(1, " chained"), (2.0**12, ""), (2.0**32, ", 2 wide")], ids=str
)
def test_outliers_change_the_loop_and_keep_the_kernel_and_the_bound(hopper, outlier, loop):
    x, w = gaussian(1, 96, 2048), gaussian(2, 1024, 2048)
    x[[5, 70], 40] *= outlier
    hopper.put({"x": x, "w": w})
    hopper.job(GEMM, top='recipes = ["mxfp4"];')
    hopper.run()
    (row,) = hopper.rows()
    assert row["kernel"] == "sm90_mxfp4" and row["tiling"].endswith(loop)
    assert loop or not row["tiling"].endswith(("chained", "wide"))
    wanted, got = rounded(x, "mxfp4") @ rounded(w, "mxfp4").T, hopper.output(row)
    for tokens in [5, 70], slice(6, 70):
        assert_close(got[tokens], wanted[tokens], row)


@pytest.mark.parametrize("weights", ["mxfp4", "nvfp4", "fp8-token"])
def test_fp8_token_scales_each_row_alone(anywhere, weights):
    x, w = gaussian(1, 50, 200) * 2 ** gaussian(2, 50, 1, size=6).round(), gaussian(3, 70, 200)
    x[4] = 0
    anywhere.put({"x": x, "w": w})
    anywhere.job(
        GEMM, top=f'recipes = ({{ name = "r"; base = "{weights}"; inputs = "fp8-token"; }});'
    )
    anywhere.run()
    (row,) = anywhere.rows()
    wanted, got = rounded(x, "fp8-token") @ rounded(w, weights).T, anywhere.output(row)
    for token in range(len(x)):
        assert_close(got[token], wanted[token], row)


@pytest.mark.parametrize("amax", ["2.5", '"calibrated"'])
def test_a_static_maximum_for_the_middle(anywhere, amax):
    x, seen, down = gaussian(1, 40, 64), gaussian(2, 9, 64), gaussian(3, 48, 32)
    gate, up = gaussian(4, 2, 32, 64, size=0.2)
    anywhere.put({"x": x, "seen": seen, "gate": gate, "up": up, "down": down})
    calibrated = amax != "2.5"
    anywhere.job(
        MLP + 'save = ["output", "quantized"];' + 'calibration = "t:seen";' * calibrated,
        'name = "middle"; op = "dual_gemm"; input = "t:x"; gate = "t:gate"; up = "t:up";'
        'output_type = "bf16"; recipes = ["nvfp4"];',
        top=f'recipes = ({{ name = "r"; base = "nvfp4"; middle_amax = {amax}; }});'
        'output_type = "fp32";',
    )
    anywhere.run()
    whole, half = anywhere.rows()
    wanted = np.abs(bf16(silu(seen @ gate.T) * (seen @ up.T))).max() if calibrated else 2.5
    used, middle = anywhere.read("quantized/a/r/middle/amax"), anywhere.output(half)
    assert used == pytest.approx(wanted, rel=2**-7) and used < np.abs(middle).max()
    assert_close(
        anywhere.output(whole), rounded(middle, "nvfp4", used) @ rounded(down, "nvfp4").T, whole
    )


def test_random_tokens_have_students_tails_and_large_channels(cpu):
    cpu.put({"w": np.eye(512)})
    cpu.job(GEMM.replace("t:x", "random:tokens/2000x512"), top='recipes = ["none"];')
    cpu.run()
    x = np.abs(cpu.output(cpu.rows()[0]))
    sizes = np.median(x, 0) / 0.7407  # the median of |t| with 4 degrees of freedom
    assert (x / sizes > 4.604).mean() == pytest.approx(0.01, rel=0.1)  # from the tables
    assert np.log(np.delete(sizes, [7, 263])).std() == pytest.approx(0.5, rel=0.1)
    assert set(np.argsort(sizes)[-2:]) == {7, 263}
