"""Replicated and sustained runs, their verdicts, and compare."""

import json
import re
import shutil
import socket

import numpy as np
import pytest
from conftest import ROOT
from reports import write_result

LAYER = 'name = "a"; op = "gemm"; input = "random:8x64"; weight = "random:16x64";'
NODE = 'distribute = "replicate"; timing = { duration = 0.5; repeats = 20; }; output_type = "fp32";'


@pytest.fixture
def node(cpu):
    cpu.with_fake_gpus(3)
    cpu.env["FAKE_CLOCK"] = "1"
    cpu.job(LAYER, top=NODE + "accept = {};")
    return cpu


def verdicts(folder):
    return [row["verdict"] for row in folder.rows()]


def test_every_rank_runs_every_item_and_records_its_sensors(node):
    node.run(ranks=3)
    rows = node.rows()
    assert [(row["replica"], row["rank"], row["uuid"]) for row in rows] == [
        (i, i, f"GPU-{i}") for i in range(3)
    ]
    assert verdicts(node) == ["pass"] * 3 and len({row["checksum"] for row in rows}) == 1
    assert [row["saved"] for row in rows] == ["output", "", ""]
    assert (rows[2]["clock_mhz"], rows[2]["power_w"], rows[2]["temperature_c"]) == (1800, 650, 62)
    trace = node.read("timings/a/nvfp4/2/trace")
    assert len(trace) == 2 and trace["time_s"][-1] >= 0.5 and trace["gemm_us"][-1] == 100
    assert list(node.read("timings/a/nvfp4/gemm_us")) == [100] * 20
    assert "has 3 replicas" in node.run(ranks=2, status=2).stderr


def test_no_replica_starts_an_item_before_all_have_ended_the_last(node):
    node.job(
        LAYER, LAYER.replace('"a"', '"b"').replace(":8x", ":9x"), top='distribute = "replicate";'
    )
    node.run(ranks=3, FAKE_LOG=node.path / "log")
    log = np.loadtxt(node.path / "log")
    assert len(log) == 6 and log[log[:, 1] == 8, 2].max() < log[log[:, 1] == 9, 2].min()


@pytest.mark.parametrize(
    ("fault", "verdict", "reason"),
    [
        ("FAKE_SLOW", "slow", "0.67 of the median's speed"),
        ("FAKE_CORRUPT", "wrong", "differs from that of 2 of the other 2 replicas"),
        ("FAKE_FLAKY", "wrong", "changed between repeats"),
    ],
)
def test_the_bad_gpu_is_named(node, fault, verdict, reason):
    table = node.run(ranks=3, status=1, **{fault: 1}).stdout
    assert verdicts(node) == ["pass", verdict, "pass"]
    place = f"rank 1 on {socket.gethostname()}, GPU-1 at ffff:01:00.0"
    assert f"{verdict}: a nvfp4: {place}" in table and reason in table
    assert place in node.call("report", "out.h5", "--status", status=1).stdout
    assert reason in node.read("results")["verdict_reason"][1].decode()


def test_two_gpus_that_disagree_are_both_suspect(node):
    node.run(ranks=2, status=1, FAKE_CORRUPT=0)
    assert verdicts(node) == ["wrong", "wrong"]


def test_new_rules_judge_anew_and_run_nothing_again(node):
    node.run(ranks=3, status=1, FAKE_SLOW=2)
    assert node.rows()[2]["throttle"] == "power,heat"
    for rules, wanted in (
        ("min_speed = 0.5; max_temperature = 85;", ["pass", "pass", "hot"]),
        ("min_speed = 0.5; min_tflops = 1;", ["slow"] * 3),
        ("min_speed = 0.5;", ["pass"] * 3),
    ):
        node.job(LAYER, top=f"{NODE} accept = {{ {rules} }};")
        assert "has 3 finished" in node.run(ranks=3, status=int(wanted != ["pass"] * 3)).stderr
        assert verdicts(node) == wanted


def test_a_sustained_mlp_on_a_real_device(anywhere):
    mlp = 'name = "a"; op = "mlp"; input = "random:256x512"; gate = "random:256x512";'
    mlp += 'up = "random:256x512"; down = "random:128x256";'
    anywhere.job(mlp, top=NODE + "accept = {};")
    anywhere.run()
    (row,), trace = anywhere.rows(), anywhere.read("timings/a/nvfp4/trace")
    assert row["verdict"] == "pass" and row["unequal_repeats"] == 0
    assert trace["time_s"][0] >= 0.25 and trace["time_s"][1] >= 0.5
    if anywhere.backend == "cuda":
        assert row["clock_mhz"] > 100 and row["power_w"] > 5 and 5 < row["temperature_c"] < 110


def test_the_example_job_is_sound(cpu):
    assert "for each rank" in cpu.call("check", ROOT / "configs/accept.cfg", "-o", "x.h5").stdout


def compare(folder, *flags, status=0):
    return json.loads(
        folder.call("compare", "old.h5", "out.h5", "--json", *flags, status=status).stdout
    )


def test_compare_finds_a_node_that_is_slow_throughout(node):
    node.run("-o", "old.h5")
    node.run(ranks=2)
    assert [row["verdict"] for row in compare(node)] == ["pass", "pass"]
    node.run("--fresh", FAKE_SLOW=0)
    (row,) = compare(node, status=1)
    assert (row["verdict"], row["layer_time_ratio"], row["time_ratio"]) == ("slower", 1.5, 1.5)
    compare(node, "--time-tolerance", 0.6)


def time_headings(folder, status=0):
    heading = folder.call("compare", "old.h5", "out.h5", status=status).stdout.splitlines()[0]
    return [name for name in re.split(r"  +", heading) if name.endswith((" us", " ratio"))]


@pytest.mark.parametrize(
    ("stored", "new", "verdict", "ratios"),
    [
        ({"layer_us": 20.0}, {"layer_us": 21.0}, "pass", (1.05, 1)),
        ({"layer_us": 20.0}, {"layer_us": 30.0}, "slower", (1.5, 1)),
        ({"layer_us": 20.0}, {"layer_us": 15.0, "gemm_us": 12.0}, "slower", (0.75, 1.5)),
        ({"layer_us": 20.0}, {"layer_us": 30.0, "cache": "warm"}, "pass", (None, None)),
        ({}, {"layer_us": 30.0}, "pass", (None, 1)),
        ({}, {"layer_us": 30.0, "gemm_us": 12.0}, "slower", (None, 1.5)),
    ],
)
def test_compare_holds_a_layer_to_a_layer_and_a_gemm_to_a_gemm(cpu, stored, new, verdict, ratios):
    timed, status = {"cache": "cold", "gemm_us": 8.0}, int(verdict != "pass")
    write_result(cpu, [timed | stored])
    cpu.out.rename(cpu.path / "old.h5")
    write_result(cpu, [timed | new])
    (row,) = compare(cpu, status=status)
    assert (row["verdict"], row["layer_time_ratio"], row["time_ratio"]) == (verdict, *ratios)
    assert (row["stored_layer_us"], row["stored_gemm_us"]) == (stored.get("layer_us"), 8)
    headings = time_headings(cpu, status)
    assert "layer" in headings[0] and all("layer" in h or "gemm" in h for h in headings)


def test_released_results_compare_as_they_did(cpu):
    for name in "old.h5", "out.h5":
        shutil.copy(ROOT / "tests/data/format-1.h5", cpu.path / name)
    assert time_headings(cpu)[:2] == ["stored us", "new us"]


def test_compare_holds_every_replica_to_the_tolerance_and_counts_them(node):
    node.run("-o", "old.h5", FAKE_CORRUPT=0)
    assert "has 1 replica," in node.run("-o", "old.h5", ranks=2, status=2).stderr
    node.run(ranks=2)
    assert all(0 < row["difference"] < 1e-6 for row in compare(node, "--tolerance", 1e-6))
    assert "missing" in node.call("compare", "out.h5", "old.h5", "--tolerance", 1, status=1).stdout


def test_compare_measures_how_far_values_differ(cpu):
    cpu.job(LAYER, top='output_type = "fp32";')
    cpu.run()
    old = cpu.read("outputs/a/nvfp4").astype(float)
    cpu.out.rename(cpu.path / "old.h5")
    cpu.run("--set", "output_type=bf16")
    distance = np.linalg.norm(cpu.read("outputs/a/nvfp4") - old) / np.linalg.norm(old)
    (row,) = compare(cpu, status=1)
    assert row["verdict"] == "differs" and row["difference"] == pytest.approx(distance)
    compare(cpu, "--tolerance", 1.01 * distance)
    compare(cpu, "--tolerance", 0.99 * distance, status=1)
    cpu.run("--set", "output_type=bf16", "--set", "save=[]")
    assert (
        "no saved outputs"
        in cpu.call("compare", "old.h5", "out.h5", "--tolerance", 1, status=1).stderr
    )


def test_compare_misses_nothing_that_the_stored_run_has(cpu):
    cpu.job(LAYER)
    cpu.run("-o", "old.h5")
    cpu.run("--set", 'recipes=["nvfp4", "fp8"]')
    assert [row["verdict"] for row in compare(cpu, status=1)] == ["pass", "new", "missing"]
    assert (
        "give a number"
        in cpu.call("compare", "old.h5", "out.h5", "--tolerance", "x", status=2).stderr
    )
    cpu.run("--fresh", "--set", "name=b")
    assert "none of the items" in cpu.call("compare", "old.h5", "out.h5", status=2).stderr
