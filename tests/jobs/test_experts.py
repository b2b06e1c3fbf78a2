"""distribute = "experts": one block across ranks must be the block that one rank computes."""

import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from conftest import MPIRUN, ROOT
from reference import assert_close, gaussian, rounded
from whole_runs import tensors

EXPERTS = 'distribute = "experts"; output_type = "fp32"; save = ["output", "quantized"];'
NVFP4 = 'recipes = ["nvfp4"];'
RECIPES = """recipes = ("nvfp4", "mxfp4", "fp8", "none", "nvfp4-gptq",
    { name = "w4a8"; base = "mxfp4"; inputs = "fp8-token"; },
    { name = "rotated"; base = "nvfp4"; hadamard = 32; shared_scale = true; },
    { name = "static"; base = "nvfp4"; input_amax = 3.0; middle_amax = 50.0; });"""
ROUTED = 'name = "a"; input = "t:x"; topk_ids = "t:ids"; topk_weights = "t:p";'
MLP = ROUTED + 'op = "mlp"; gate_up = "t:gate_up"; down = "t:down"; down_bias = "t:bias";'
GEMM = ROUTED + 'op = "grouped_gemm"; weight = "t:gate_up";'
# The 8 experts of 32 that block 12 of ibm-granite/granite-3.1-1b-a400m-instruct (Apache-2.0) chose
# for each of 1,024 tokens of English.
GRANITE = np.load(ROOT / "tests/data/granite-routing.npy").astype(np.int64)


def skewed(tokens=101, experts=6, slots=2):
    """The last expert has no tokens, token 0 has no experts, and token 1 has one of them twice."""
    random = np.random.default_rng(0)
    odds = 0.4 ** np.arange(experts - 1)
    draw = [random.choice(experts - 1, slots, False, odds / odds.sum()) for _ in range(tokens)]
    ids = np.array(draw)
    ids[:1], ids[1:2] = -1, 2
    return ids


def block(folder, ids, experts=6, k=160, n=64, layer=MLP, top=RECIPES):
    """Returns the tensors. The last token has the maximum, so only one rank can know it."""
    made = {"x": gaussian(1, len(ids), k), "p": np.abs(gaussian(2, *ids.shape))}
    made["x"][-1] *= 8
    made |= {"gate_up": gaussian(3, experts, 2 * n, k, size=1 / 8), "bias": gaussian(4, experts, k)}
    made |= {"down": gaussian(5, experts, k, n)}
    folder.put(made)
    with h5py.File(folder.path / "in.h5", "a") as file:
        file["ids"] = ids
    folder.job(layer, top=EXPERTS + top)
    return made


def outcome(folder, *flags, **options):
    folder.run("--fresh", *flags, **options)
    return saved_block(folder)


def saved_block(folder):
    rows = folder.rows()
    quantized = {k: v for k, v in tensors(folder.out).items() if k.startswith("quantized/")}
    return rows, [folder.output(row) for row in rows], quantized


def assert_same_block(got, plain, exact_middle=True):
    """A GPU's kernels may add in another order for other rows, which can move a middle's codes."""
    for name, data in plain[2].items():
        assert got[2][name] == data or (not exact_middle and re.search("gptq/down|middle", name)), (
            name
        )
    for row, output, plain_row, wanted in zip(*got[:2], *plain[:2], strict=True):
        bound = 1e-6 if exact_middle else 2e-2
        assert np.linalg.norm(output - wanted) <= bound * np.linalg.norm(wanted), row["recipe"]
        for field in "input_sqnr_db", "channel", "input_amax", "m", "empty_groups":
            assert row[field] == pytest.approx(plain_row[field], abs=1e-6), field
        if row["recipe"] != "none":
            assert row["sqnr_db"] == pytest.approx(plain_row["sqnr_db"], abs=0.1)


@pytest.mark.parametrize("routing", ["skewed", "granite"])
def test_any_number_of_ranks_gives_one_ranks_bytes_and_outputs(cpu, routing):
    if routing == "skewed":
        block(cpu, skewed())
    else:
        block(cpu, GRANITE, experts=32, k=64, n=32, top=NVFP4 + 'placement = "balanced";')
    plain = outcome(cpu, "--set", "distribute=share")
    checksums = set()
    for ranks in range(1, 9):
        got = outcome(cpu, ranks=ranks)
        assert_same_block(got, plain)
        assert {(r["ranks"], r["estimated"]) for r in got[0]} == {(ranks, 0)}
        assert got[0][0]["transport"] == ("mpi" if ranks > 1 else "none")
        checksums.add(got[0][0]["input_checksum"])
    assert len(checksums) == 1


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("ranks", [2, 7])
def test_outputs_keep_their_bound_against_float64(anywhere, recipe, ranks):
    ids = skewed()
    made = block(anywhere, ids, layer=GEMM, top=f'recipes = ["{recipe}"];')
    estimate = f"estimate={{ ranks = {ranks}; bandwidth = 1.0; }}"
    x, wanted = rounded(made["x"], recipe), np.zeros((len(ids), 128))
    weights = [rounded(w, recipe) for w in made["gate_up"]]
    for token, slot in np.argwhere(ids >= 0):
        wanted[token] += made["p"][token, slot] * (weights[ids[token, slot]] @ x[token])
    for options in {"ranks": ranks}, {}:
        (row,), (got,), _ = outcome(anywhere, *([] if options else ["--set", estimate]), **options)
        assert_close(got, wanted, row)
    _, (halved,), _ = outcome(anywhere, "--set", estimate, "--set", "sums=bf16")
    assert 1e-4 < np.linalg.norm(halved - wanted) / np.linalg.norm(wanted) < 2**-8


@pytest.mark.parametrize("ids", [skewed(3), np.full((5, 2), -1), skewed(0).reshape(0, 2)], ids=len)
def test_ranks_may_have_no_tokens(anywhere, ids):
    made = {"x": gaussian(1, len(ids), 64), "p": gaussian(2, *ids.shape)}
    anywhere.put(made | {"gate_up": gaussian(3, 6, 64, 64)})
    with h5py.File(anywhere.path / "in.h5", "a") as file:
        file["ids"] = ids.astype(np.int64)
    anywhere.job(GEMM, top=EXPERTS + NVFP4 + "timing = { repeats = 2; warmup = 0; };")
    flag = "--allow-shared-gpu"
    _, (wanted,), _ = outcome(anywhere, "--set", "distribute=share")
    (row,), (got,), _ = outcome(anywhere, flag, ranks=4)
    assert_close(got, wanted, row)


@pytest.mark.parametrize("ranks", [2, 4])
def test_nccl_gives_the_same(gpu, ranks):
    """NCCL takes two ranks on one GPU only if they claim to be on different hosts."""
    nccl = pytest.importorskip("nvidia.nccl")
    gpu.env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    gpu.env["FP4RUN_NCCL"] = f"{nccl.__path__[0]}/lib/libnccl.so.2"
    ids = skewed() if ranks == 2 else GRANITE
    block(gpu, ids, experts=max(6, ids.max() + 1), k=256, n=128)
    plain = outcome(gpu, "--set", "distribute=share")
    wrap(gpu, "export NCCL_HOSTID=$OMPI_COMM_WORLD_RANK")
    got = outcome(gpu, ranks=ranks)
    assert {row["transport"] for row in got[0]} == {"nccl"}
    assert_same_block(got, plain, exact_middle=False)
    timed = ["--allow-shared-gpu", "--set", "timing={ warmup = 0; repeats = 1; }"]
    _, (again,), _ = outcome(gpu, *timed, "--set", "recipes=nvfp4", ranks=ranks)
    assert np.array_equal(again, got[1][0])


def wrap(folder, line, under=""):
    """Has each rank run a line of shell first."""
    script = folder.path / "wrapped"
    script.write_text(f'#!/bin/sh\n{line}\nexec {under} "{folder.program}" "$@"\n')
    script.chmod(0o755)
    folder.program = script


def test_a_token_travels_quantized_and_once_for_each_rank(cpu):
    block(cpu, GRANITE, experts=32, k=256, n=32, top='recipes = ["nvfp4", "mxfp4", "none"];')
    rows, _, _ = outcome(cpu, ranks=4)
    needs = np.stack([(to == GRANITE // 8).any(1) for to in range(4)], 1)
    tokens = needs.reshape(4, 256, 4).sum(1) * (1 - np.eye(4, dtype=int))
    loads = np.bincount(GRANITE.ravel() // 8)
    for row, size in zip(rows, [128 + 16, 128 + 8, 512], strict=True):
        tables = f"timings/a/{row['recipe']}"
        shares = cpu.read(f"{tables}/shares")
        assert np.array_equal(cpu.read(f"{tables}/traffic"), tokens * size)
        assert list(cpu.read(f"{tables}/placement")) == [g // 8 for g in range(32)]
        assert row["sent_bytes"] == tokens.sum() * size == shares["received_bytes"].sum()
        assert list(shares["rows"]) == list(loads) and list(shares["tokens"]) == [256] * 4
        assert row["imbalance"] == pytest.approx(loads.max() / loads.mean())
        assert row["dispatch_us"] == pytest.approx(shares["dispatch_us"].max())
        assert row["layer_us"] >= shares["layer_us"].max() * (1 - 1e-9)


def estimate_for(folder, ranks, *flags, bandwidth=1.0):
    cluster = f"estimate={{ ranks = {ranks}; bandwidth = {bandwidth}; latency = 7.0; }}"
    return outcome(folder, "--set", cluster, *flags)


def test_balanced_placement_evens_out_granites_routing(cpu):
    block(cpu, GRANITE, experts=32, k=32, n=32, top=NVFP4)
    (in_order,), _, _ = estimate_for(cpu, 4)
    (balanced,), _, _ = estimate_for(cpu, 4, "--set", "placement=balanced")
    placement = cpu.read("timings/a/nvfp4/placement")
    assert balanced["imbalance"] == np.bincount(placement[GRANITE].ravel()).max() / 2048
    assert balanced["imbalance"] < 1.01 < 1.1 < in_order["imbalance"]
    assert list(np.bincount(placement)) == [8] * 4  # so that memory is even too


def test_balanced_placement_finds_the_best_where_no_even_one_exists(cpu):
    loads = [40, 9, 8, 7, 3, 1]
    block(cpu, np.repeat(np.arange(6), loads)[:, None], top=NVFP4 + 'placement = "balanced";')
    (row,), _, _ = estimate_for(cpu, 3)
    best = min(np.bincount(ranks, loads).max() for ranks in itertools.product(range(3), repeat=6))
    assert row["imbalance"] == pytest.approx(best * 3 / sum(loads))


def test_balanced_placement_is_never_worse_than_contiguous(cpu):
    loads = [15, 14, 16, 7, 20, 10, 12, 11, 1, 14, 20, 18]  # runs of four have 52, 53 and 53
    ids = np.repeat(np.arange(12), loads)[:, None]
    block(cpu, ids, experts=12, top=NVFP4 + 'placement = "balanced";')
    (row,), _, _ = estimate_for(cpu, 3)
    assert row["imbalance"] == pytest.approx(53 * 3 / 158)


def test_an_estimate_rotates_its_weights_for_a_cold_cache(cpu):
    cpu.with_fake_gpus(1)
    cpu.env["FAKE_TURNS"] = "1"
    top = NVFP4 + "timing = { warmup = 0; repeats = 1; };"
    block(cpu, np.arange(6)[:, None], k=32, n=32, top=top)
    launches = {}
    for cache in "warm", "cold":
        estimate_for(cpu, 2, "--set", f"timing.cache={cache}")
        launches[cache] = cpu.read("timings/a/nvfp4/shares")["experts_us"]
    assert (launches["warm"] == 8).all() and (launches["cold"] > 8).all()


def test_an_estimate_is_the_same_block_and_is_marked(anywhere):
    block(anywhere, skewed())
    plain = outcome(anywhere, "--set", "distribute=share")
    for ranks in 256 if anywhere.backend == "cpu" else 9, 3:
        got = estimate_for(anywhere, ranks, bandwidth=0.5)
        assert_same_block(got, plain, exact_middle=anywhere.backend == "cpu")
    row, shares = got[0][0], anywhere.read("timings/a/nvfp4/shares")
    assert row["estimated"] == 1 and "an estimate" in row["notes"]
    moved = max(shares["sent_bytes"].max(), shares["received_bytes"].max())
    assert moved / 500 <= row["dispatch_us"] - 7 <= 1.5 * moved / 500  # each token has its routing
    assert row["tokens_per_s"] == pytest.approx(101e6 / row["layer_us"])
    assert anywhere.call("report", "out.h5").stdout.splitlines()[1].count("~") == 4
    compared = json.loads(anywhere.call("compare", "out.h5", "out.h5", "--json").stdout)
    assert compared[0]["new_layer_us"] is None


# A process's counts include those of the children that it has waited for.
COUNT = """import os, resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, close_fds=False)
with open("/proc/self/io") as io, open("used." + os.environ["OMPI_COMM_WORLD_RANK"], "w") as out:
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, io.read().split()[1], file=out)
"""


def test_each_ranks_reading_and_memory_fall(cpu):
    cpu.call("synth", "in.h5x", "x=64x1024", "w=64x1024x1024")
    (cpu.path / "in.h5x").replace(cpu.path / "in.h5")
    layer = 'name = "a"; op = "grouped_gemm"; input = "t:x"; weight = "t:w";'
    cpu.job(layer + 'topk_ids = "random:64x4";', top='distribute = "experts"; accuracy = false;')
    wrap(
        cpu, "export ASAN_OPTIONS=$ASAN_OPTIONS:quarantine_size_mb=0", f"{sys.executable} count.py"
    )
    (cpu.path / "count.py").write_text(COUNT)
    peaks, reads = [], []
    for ranks in 2, 4, 8:
        cpu.run("--fresh", ranks=ranks)
        counts = np.max([np.loadtxt(cpu.path / f"used.{rank}") for rank in range(ranks)], 0)
        peaks.append(counts[0] / 2**10)
        reads.append(counts[1] / 2**20)
        assert cpu.read("timings/a/nvfp4/shares")["read_bytes"].max() == (2**27 + 2**17) / ranks
    assert reads[0] - reads[1] > 30 and reads[1] - reads[2] > 15  # of 64, 32 and 16 MiB
    assert peaks[0] - peaks[1] > 30 and peaks[1] - peaks[2] > 15


@pytest.mark.parametrize("stored", ["modelopt-nvfp4", "per expert", "transposed"])
def test_experts_come_from_any_kind_of_tensor(cpu, stored):
    from checkpoints import pack, save_tensors, torch

    made = block(cpu, skewed(), layer=GEMM, top=NVFP4)
    weights = torch.from_numpy(made["gate_up"]).bfloat16()
    saved, layer = {"w": weights.mT.contiguous()}, 'weight = "c:w"; transposed = true;'
    if stored == "per expert":
        saved, layer = {f"w{g}": w.clone() for g, w in enumerate(weights)}, 'weight = "c:w{g}";'
        layer += "groups = 6;"
    elif stored != "transposed":
        saved, layer = pack(stored, "w.weight", weights), 'weight = "c:w.weight";'
    save_tensors(cpu.path / "model", saved)
    job = (cpu.path / "job.cfg").read_text().replace('weight = "t:gate_up";', layer)
    (cpu.path / "job.cfg").write_text(job.replace('"in.h5";', '"in.h5"; c = "model";'))
    assert_same_block(outcome(cpu, ranks=4), outcome(cpu, "--set", "distribute=share"))
    outcome(cpu, ranks=3)
    assert "keeping that" in cpu.run("--verify").stderr


def test_other_layers_are_shared_out_and_a_run_resumes_on_other_ranks(cpu):
    block(cpu, skewed())
    dense = 'name = "d"; op = "gemm"; input = "t:x"; weight = "random:32x160";'
    cpu.job(MLP, dense, MLP.replace('"a"', '"b"'), top=EXPERTS + NVFP4)
    cpu.run("--only", "a", ranks=3)
    kept = tensors(cpu.out)
    assert "keeping that" in cpu.run("--verify", ranks=2).stderr
    assert [row["ranks"] for row in cpu.rows()] == [3, None, 2]
    assert tensors(cpu.out).items() >= kept.items()
    assert "3 finished items" in cpu.run().stderr
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["x"][50, 77] = 3
    cpu.run(ranks=4)
    assert [row["ranks"] for row in cpu.rows()] == [4, None, 4]
    cpu.run("--only", "d")
    cpu.call("report", "out.h5", "--status")  # the blocks that were left out are still current


def test_bad_input_on_one_rank_fails_the_item_with_its_name(cpu):
    block(cpu, skewed(), top=NVFP4)
    cpu.job(MLP, GEMM.replace('"a"', '"b"'), top=EXPERTS + NVFP4)
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["down"][5, 3, 4] = 0x7FC0
    cpu.run(ranks=3, status=1)
    failed, done = cpu.rows()
    assert (
        failed["error"].startswith("rank 2 on ")
        and "t:down has NaN at [5, 3, 4]" in failed["error"]
    )
    assert failed["rank"] == 2 and done["status"] == "done"


def test_a_rank_that_runs_out_of_memory_anywhere_ends_the_item_on_all(cpu):
    from test_failures import SANITIZED, numbers

    if SANITIZED:
        pytest.skip("the sanitizer has its own allocator")
    block(cpu, skewed(), top=NVFP4)
    cpu.with_fake_gpus(2)
    cpu.with_faulty_disk()
    cpu.env |= {"FAIL_KIND": "alloc", "FAIL_FROM": "libfp4run-cpu"}
    wrap(cpu, '[ "$OMPI_COMM_WORLD_RANK" = "$VICTIM" ] || unset FAIL_AT FAIL_COUNT')
    for victim in 0, 1:
        _, (whole,), _ = outcome(cpu, ranks=2, VICTIM=victim, FAIL_COUNT="count")
        for n in numbers(max(map(int, (cpu.path / "count").read_text().split()))):
            env = {"VICTIM": victim, "FAIL_AT": n, "FAIL_HOW": "always"}
            cpu.run("--fresh", "--hang-timeout", 20, ranks=2, status=[0, 1], **env)
            (row,) = cpu.rows()
            if row["status"] == "done":
                assert np.array_equal(cpu.output(row), whole), env
            else:
                assert row["failure"] == "memory" and row["rank"] == victim, env


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"FAKE_HANG": 1}, "with no progress"),
        ({"FAKE_FREEZE": 1}, "has not answered"),
        ({"FAKE_FAULT": "1 3"}, "rank 1 on "),
        ({"FAKE_FAULT": "1 25"}, "rank 1 on "),
    ],
    ids=str,
)
def test_a_rank_that_hangs_or_fails_is_named_and_the_rest_resumes(cpu, fault, words):
    block(cpu, skewed(), top='recipes = ["nvfp4", "mxfp4"];')
    cpu.with_fake_gpus(3)
    said = cpu.run("--hang-timeout", 3, ranks=3, status=3, **fault).stderr
    assert not re.search("rank [02] on .* hangs", said)
    failed = [row for row in cpu.rows() if row["status"] == "failed"]
    assert failed and all(words in row["error"] and row["rank"] == 1 for row in failed)
    assert "MPI and host memory" in cpu.run(ranks=2).stderr


def test_a_signal_to_one_rank_stops_all(cpu):
    block(cpu, skewed(), top=NVFP4)
    cpu.job(MLP.replace('"a"', '"a{i}"') + 'each = { i = "0..999"; };', top=EXPERTS + NVFP4)
    wrap(cpu, "echo $$ > pid.$OMPI_COMM_WORLD_RANK")
    command = [*MPIRUN, "-n", "3", cpu.program, "run", "job.cfg", "--backend", "cpu"]
    env = cpu.env | {"ASAN_OPTIONS": "detect_leaks=0"}
    with subprocess.Popen(command, cwd=cpu.path, env=env, stderr=subprocess.DEVNULL) as run:
        while not cpu.out.exists() or cpu.rows()[0]["status"] != "done":
            time.sleep(0.05)
        os.kill(int((cpu.path / "pid.2").read_text()), signal.SIGUSR1)
        assert run.wait(60) == 75
    assert {row["status"] for row in cpu.rows()} == {"done", "pending"}


def test_check_foresees_the_memory_of_an_estimate(cpu):
    block(cpu, skewed(), top=NVFP4 + "estimate = { ranks = 64; bandwidth = 1.0; };")
    size, unit = re.search(
        r"peak memory: about (\S+) (\w)", cpu.call("check", "job.cfg").stdout
    ).groups()
    assert "an estimate holds all" in cpu.run("--device-memory", "30M", status=1).stderr
    cpu.run("--device-memory", size + unit, OMP_NUM_THREADS=1)


def test_drawn_routing_gives_each_token_different_experts(cpu):
    layer = 'name = "a"; op = "grouped_gemm"; input = "random:50x32"; weight = "random:4x8x32";'
    cpu.job(layer + 'topk_ids = "random:50x4";', top=NVFP4)
    cpu.run()
    assert list(cpu.read("groups/a/nvfp4")["rows"]) == [50] * 4
    cpu.job(layer + 'topk_ids = "random:50x5";')
    assert "up to the weights' 4 experts" in cpu.run(status=2).stderr


@pytest.mark.parametrize(
    ("top", "status", "words"),
    [
        (EXPERTS + "timing = { duration = 1.0; };", 2, "a `duration` cannot run"),
        (EXPERTS + "estimate = { ranks = 8; };", 2, "`bandwidth` is missing; add it in `estimate`"),
        (EXPERTS + "estimate = { ranks = 8; bandwidth = 0; };", 2, "bandwidth is 0"),
        (EXPERTS + "estimate = { ranks = 5000; bandwidth = 1; };", 2, "give 1 to 1024"),
        ('placement = "balanced";', 0, "`placement` has no effect"),
    ],
)
def test_settings_that_cannot_hold_are_named(cpu, top, status, words):
    block(cpu, skewed())
    cpu.job(MLP, top=top)
    assert words in cpu.call("check", "job.cfg", status=status).stderr
