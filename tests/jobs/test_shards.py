"""--shard and merge."""

import os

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


def run_shards(folder, *arguments, shards=3):
    for index in range(shards):
        folder.run("--shard", f"{index}/{shards}", *arguments)


def test_old_shards_do_not_replace_newer_results(cpu, whole):
    cpu.call("merge", "out.h5", *SHARDS)
    cpu.run("--set", "seed=1")
    newer = essence(cpu)
    said = cpu.call("merge", "out.h5", *SHARDS).stderr
    assert "passing over 20 finished items" in said and essence(cpu) == newer
    run_shards(cpu)  # which has nothing to do, but makes their job the latest
    said = cpu.call("merge", "out.h5", *SHARDS).stderr
    assert "replacing 20 finished items" in said and essence(cpu) == whole


def test_a_stale_shard_is_named_by_every_command(cpu, whole):
    cpu.call("merge", "good.h5", *SHARDS)
    cpu.run("--shard", "0/3", "--set", "seed=1")
    stale = "12 finished items, such as m2 nvfp4, whose settings have changed"
    assert stale in cpu.call("merge", "out.h5", *SHARDS, status=75).stderr
    assert stale in cpu.call("report", "out.h5").stderr
    assert stale in cpu.call("report", "out.h5", "--status", status=75).stderr
    compared = cpu.call("compare", "good.h5", "out.h5", status=1)
    assert stale in compared.stderr and compared.stdout.count(" stale ") == 12
    assert "not of one job: the new one has 8 finished items" in compared.stderr
    assert "has 8 finished items" in cpu.run("--set", "seed=1").stderr
    assert not cpu.call("report", "out.h5", "--status").stderr


def test_an_edit_of_one_shards_layer_leaves_the_others_current(cpu):
    other = 'name = "z"; op = "gemm"; input = "random:4x32"; weight = "random:8x32";'
    cpu.job(other, LAYERS)
    run_shards(cpu)
    cpu.job(other + 'output_type = "fp32";', LAYERS)
    cpu.run("--shard", "0/3")
    assert "warning" not in cpu.call("merge", "out.h5", *SHARDS).stderr
    assert cpu.read("job").decode() == (cpu.path / "job.cfg").read_text()


def test_a_layer_that_no_shard_has_run_is_missed(cpu, whole):
    cpu.job(
        LAYERS,
        'name = "z"; op = "gemm"; input = "random:4x32"; weight = "random:8x32";',
        top=SAVE_ALL,
    )
    cpu.run("--shard", "0/3")
    assert "lacks 2 items of its job" in cpu.call("merge", "out.h5", *SHARDS, status=75).stderr
    cpu.run("--only", "m1")
    cpu.call("report", "out.h5", "--status", status=75)


def test_an_earlier_set_of_shards_may_match_the_wildcard(cpu, whole):
    cpu.run("--shard", "0/2", "--set", "seed=1")
    run_shards(cpu)
    cpu.call("merge", "out.h5", "out.shard-0-of-2.h5", *SHARDS)
    assert essence(cpu) == whole and list(cpu.read("shards")) == [1, 1, 1]


def test_shards_on_copies_of_the_inputs_merge_and_those_on_other_data_do_not(cpu):
    cpu.put({"x": [[1.0] * 32]})
    cpu.job('name = "a{i}"; each = { i = "0..2"; }; op = "gemm"; input = "t:x"; weight = "t:x";')
    for index in range(3):
        os.utime(cpu.path / "in.h5")
        cpu.run("--shard", f"{index}/3")
    assert "agree in a sample" in cpu.call("merge", "out.h5", *SHARDS).stderr
    assert "has 6 finished items" in cpu.run().stderr
    with h5py.File(cpu.path / "in.h5", "a") as file:
        file["x"][0, 0] = 0
    cpu.run("--shard", "0/3")
    assert "whose inputs have changed" in cpu.call("merge", "new.h5", *SHARDS, status=75).stderr


def test_a_damaged_shard_does_not_replace_a_sound_row(cpu, whole):
    cpu.call("merge", "out.h5", *SHARDS)
    with h5py.File(cpu.path / SHARDS[0], "a") as file:
        file["quantized/m1/nvfp4/up/scales"][0] = 0
    assert "does not match" in cpu.call("merge", "out.h5", *SHARDS).stderr
    assert essence(cpu) == whole
    assert " damaged " in cpu.call("compare", "out.h5", SHARDS[0], status=1).stdout
    cpu.call("merge", "new.h5", *SHARDS, status=75)


def test_verdicts_by_other_rules_are_not_merged(cpu):
    cpu.job(LAYERS, top="accept = { min_tflops = 1e-9; };")
    run_shards(cpu)
    cpu.call("merge", "out.h5", *SHARDS)
    cpu.run("--shard", "0/3", "--set", "accept.min_tflops=2e-9")
    assert "other `accept` rules" in cpu.call("merge", "out.h5", *SHARDS, status=75).stderr
    assert "has 10 finished items" in cpu.run().stderr


def test_a_pending_item_that_has_left_the_job_is_dropped(cpu, whole):
    cpu.with_faulty_disk()
    extra = 'name = "z"; op = "gemm"; input = "random:4x32"; weight = "random:8x32";'
    cpu.job(LAYERS, extra, top=SAVE_ALL)
    cpu.run(status=-9, DISK_KILL=1)
    cpu.job(LAYERS, top=SAVE_ALL)
    run_shards(cpu)
    cpu.call("merge", "out.h5", *SHARDS)
    assert essence(cpu) == whole


def test_a_pending_row_of_old_settings_does_not_beat_a_finished_one(cpu, whole):
    cpu.with_faulty_disk()
    cpu.run("--set", "seed=1", status=-9, DISK_KILL=1)
    cpu.run("--only", "m1")
    cpu.call("merge", "out.h5", *SHARDS)
    assert essence(cpu) == whole
