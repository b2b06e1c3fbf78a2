"""--shard and merge."""

import h5py
import pytest
from whole_runs import LAYERS, SAVE_ALL, tensors

SHARDS = [f"out.shard-{i}-of-3.h5" for i in range(3)]
KEPT = ("layer", "recipe", "status", "checksum", "quantized_checksum", "fingerprint", "sqnr_db")


def essence(folder):
    return tensors(folder.out), [[row[field] for field in KEPT] for row in folder.rows()]


@pytest.fixture
def whole(cpu):
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run()
    found = essence(cpu)
    cpu.out.unlink()
    for index in (1, 2, 3):
        cpu.run("--shard", f"{index}/3")
    return found


def test_merged_shards_are_the_whole_run(cpu, whole):
    cpu.call("merge", "out.h5", *reversed(SHARDS))
    assert essence(cpu) == whole and len(cpu.read("ranks")) == 3
    with h5py.File(cpu.out) as file:
        assert dict(file["quantized/m1/nvfp4/up"].attrs) == {"k": 96, "source": "random:3x200x96"}
    cpu.call("report", "out.h5", "--verify", "--status")
    assert "has 20 finished items" in cpu.run().stderr


@pytest.mark.parametrize("rest", [["merge", "-o", "out.h5", *SHARDS], ["run", "job.cfg"]])
def test_a_missing_shard_is_named_and_can_be_made_up(cpu, whole, rest):
    assert "such as 1/3" in cpu.call("merge", "out.h5", *SHARDS[::2], status=75).stderr
    cpu.call(*rest, *(["--backend", "cpu"] if rest[0] == "run" else []))
    assert essence(cpu) == whole


def test_results_of_different_settings_are_not_merged(cpu, whole):
    cpu.run("--shard", "1/3", "-o", "other.h5", "--set", "seed=1")
    said = cpu.call("merge", "out.h5", *SHARDS, "other.h5", status=2).stderr
    assert f"{SHARDS[1]} and other.h5" in said and not cpu.out.exists()


def test_shards_can_be_merged_one_by_one(cpu, whole):
    for shard, status in zip(SHARDS, (75, 75, 0), strict=True):
        cpu.call("merge", "out.h5", shard, status=status)
    assert essence(cpu)[0] == whole[0]
    assert "it is a shard" in cpu.call("merge", *SHARDS, status=2).stderr


def test_a_changed_shard_replaces_what_was_merged_even_if_it_is_unfinished(cpu, whole):
    cpu.call("merge", "out.h5", *SHARDS)
    cpu.with_fake_gpus(1)
    cpu.run("--shard", "0/3", "--set", "seed=1", status=-9, FAKE_KILLER=700)
    assert "different settings" in cpu.call("merge", "out.h5", *SHARDS, status=75).stderr
    assert [row["status"] for row in cpu.rows() if row["layer"] == "m700"] == ["pending"] * 2


def test_merge_replaces_nothing_that_is_no_result(cpu, whole):
    before = (cpu.path / "in.h5").read_bytes()
    assert "not an fp4run result" in cpu.call("merge", "in.h5", *SHARDS, status=2).stderr
    assert (cpu.path / "in.h5").read_bytes() == before


def test_more_shards_than_layers(cpu):
    cpu.job('name = "a"; op = "gemm"; input = "random:4x32"; weight = "random:8x32";')
    for index in range(3):
        cpu.run("--shard", f"{index}/3", SLURM_STEP_NUM_TASKS=3)
    cpu.call("merge", "out.h5", *SHARDS)
    assert [row["status"] for row in cpu.rows()] == ["done", "done"]


@pytest.mark.parametrize("text", ["4/3", "1", "/3", "-1/3", "0/0", "1/3x"])
def test_a_bad_shard_is_refused(cpu, text):
    cpu.job(LAYERS)
    assert "write I/N" in cpu.run("--shard", text, status=2).stderr
