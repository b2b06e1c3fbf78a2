"""Several ranks, and what happens when a device or the disk fails under them."""

import collections
import shutil

import h5py
import numpy as np
import pytest
from conftest import gpu_kernels
from whole_runs import LAYERS, SAVE_ALL, assert_done_items_equal, tensors


def test_any_number_of_ranks_gives_the_same_bits(anywhere):
    anywhere.job(LAYERS, top=SAVE_ALL)
    anywhere.run()
    alone, rows = tensors(anywhere.out), anywhere.rows()
    for ranks in (2, 3):
        anywhere.run("--fresh", ranks=ranks)
        assert tensors(anywhere.out) == alone
        assert {row["rank"] for row in anywhere.rows()} == set(range(ranks))
        for field in ("checksum", "quantized_checksum", "fingerprint", "sqnr_db"):
            assert [row[field] for row in anywhere.rows()] == [row[field] for row in rows]


def test_more_ranks_than_layers(cpu):
    cpu.job(LAYERS)
    cpu.run("--only", "m1", ranks=4)
    assert [row["status"] for row in cpu.rows()] == ["done", "done"]


def test_many_small_outputs_reach_rank_0_in_several_messages(cpu):
    layer = 'name = "a{i}"; each = { i = "0..1"; }; op = "gemm"; groups = 150;'
    cpu.put({f"x{g}": np.full((100, 16), g) for g in range(150)})
    cpu.job(layer + 'input = "t:x{g}"; weight = "random:150x300x16";', top="")
    cpu.run()
    alone = tensors(cpu.out)
    cpu.run("--fresh", ranks=2)
    assert tensors(cpu.out) == alone


def test_each_rank_takes_its_own_gpu_and_sharing_is_a_warning(cpu):
    cpu.with_fake_gpus(2)
    cpu.job(LAYERS)
    assert "warning" not in cpu.run(ranks=2).stderr
    assert list(cpu.read("ranks")["uuid"]) == [b"GPU-0", b"GPU-1"]
    assert "ranks 0 and 2 share GPU-0" in cpu.call("devices", ranks=3).stderr


def test_granted_gpus_are_not_swapped_for_the_cpu(cpu):
    cpu.with_fake_gpus(0)
    cpu.job(LAYERS)
    assert "Slurm has granted GPUs" in cpu.run(status=2, SLURM_JOB_GPUS=0).stderr
    said = cpu.run(status=2, SLURM_GPUS_ON_NODE=1, ROCR_VISIBLE_DEVICES=1, CUDA_VISIBLE_DEVICES=1)
    masks = "CUDA_VISIBLE_DEVICES=1, ROCR_VISIBLE_DEVICES=1, HIP_VISIBLE_DEVICES unset"
    assert masks in said.stderr and not cpu.out.exists()
    assert "back end cpu" in cpu.run().stderr


def test_timing_a_shared_gpu_must_be_asked_for(cpu):
    cpu.with_fake_gpus(1)
    cpu.job(LAYERS, top="timing = { repeats = 1; };")
    said = cpu.run("--only", "m1", ranks=2, status=2).stderr
    assert "share GPU-0" in said and "--allow-shared-gpu" in said and not cpu.out.exists()
    assert "warning" in cpu.run("--only", "m1", "--allow-shared-gpu", ranks=2).stderr


def test_ranks_whose_masks_overlap_still_get_a_gpu_each(cpu):
    cpu.with_fake_gpus(2)
    second = [":", "-n", 1, "env", "CUDA_VISIBLE_DEVICES=0", cpu.program, "devices"]
    lines = cpu.call("devices", *second, ranks=1).stdout.splitlines()
    assert "GPU-1" in lines[1] and "GPU-0" in lines[2]


def test_all_kernels_that_fit_run_side_by_side(cpu):
    cpu.with_fake_gpus(1)
    cpu.put({"plain": np.ones((4, 32)), "vast": np.full((4, 32), 2.0**50)})
    layer = 'name = "{x}"; each = { x = ["plain", "vast"]; }; op = "gemm"; input = "t:{x}";'
    top = 'recipes = ["nvfp4", "mxfp4", "fp8"]; timing = { repeats = 3; };'
    cpu.job(layer + 'weight = "random:8x32";', top=top)
    cpu.run("--kernel", "all")
    rows = cpu.rows()
    assert [row["requested_kernel"] for row in rows] == ["cpu_blas", "cpu_blas", "picky", ""] * 2
    assert [row["kernel"] for row in rows[:4]] == ["cpu_blas", "cpu_blas", "picky", "cpu_mixed"]
    assert rows[6]["kernel"] == "cpu_blas" and "does not take these values" in rows[6]["notes"]
    assert [row["saved"] for row in rows[1:3]] == ["output", ""]
    assert np.median(cpu.read("timings/plain/mxfp4/1/gemm_us")) == rows[2]["gemm_us"]


def test_every_kernel_of_a_gpu_gives_the_same_figures(gpu):
    gpu.job(LAYERS)
    gpu.run("--only", "m300", "--kernel", "all")
    rows = gpu.rows()
    for_fp4_inputs = {name for name in gpu_kernels() if not name.endswith(("_a16", "_a8"))}
    assert {row["kernel"] for row in rows} == for_fp4_inputs
    for recipe in ("nvfp4", "mxfp4"):
        assert np.ptp([row["sqnr_db"] for row in rows if row["recipe"] == recipe]) < 0.01


@pytest.mark.parametrize("rank", [0, 1])
def test_a_device_fault_ends_the_run_and_keeps_what_was_done(cpu, rank):
    cpu.with_fake_gpus(2)
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run()
    whole = tensors(cpu.out)
    fault = f"{rank} 24"  # in that rank's second item, however slow the other rank is
    said = cpu.run("--fresh", ranks=2, status=3, FAKE_FAULT=fault).stderr
    assert f"rank {rank}, layer" in said and f"GPU-{rank} fell off the bus" in said
    assert 0 < assert_done_items_equal(cpu, whole) < 20
    cpu.call("report", "out.h5", "--status", status=3)


def test_a_timed_result_that_is_wrong_is_not_done(cpu):
    cpu.with_fake_gpus(1)
    cpu.job(LAYERS, top="timing = { repeats = 1; };")
    cpu.run(status=3, FAKE_WRONG=1)
    assert "done" not in [row["status"] for row in cpu.rows()]


def test_no_page_has_two_writers_and_data_is_synced_before_its_row(cpu):
    cpu.with_faulty_disk()
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run(ranks=3, DISK_LOG=cpu.path / "log")
    with h5py.File(cpu.out) as file:
        table, row_size = file["results"].id.get_offset(), file["results"].dtype.itemsize
        outputs = [file[f"outputs/{r['layer']}/{r['recipe']}"].id for r in cpu.rows()]
        spans = [range(o.get_offset(), o.get_offset() + o.get_storage_size()) for o in outputs]
    writers, unsynced, rows = collections.defaultdict(set), collections.defaultdict(list), 0
    for line in (cpu.path / "log").read_text().splitlines():
        what, pid, offset, size = line.split()[0], *map(int, line.split()[1:])
        if what == "sync":
            unsynced[pid] = []
            continue
        for page in range(offset >> 16, (offset + size - 1 >> 16) + 1):
            writers[page].add(pid)
        if table <= offset < table + len(spans) * row_size and size == row_size:
            span, rows = spans[(offset - table) // row_size], rows + 1
            assert not any(at in span for pending in unsynced.values() for at in pending)
        unsynced[pid].append(offset)
    assert rows == 20 and len(set.union(*writers.values())) == 3
    assert all(len(pids) == 1 for pids in writers.values())


def test_short_writes_lose_nothing(cpu):
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run()
    whole = tensors(cpu.out)
    cpu.with_faulty_disk()
    cpu.run("--fresh", ranks=2, DISK_SHORT=999)
    assert tensors(cpu.out) == whole


@pytest.mark.parametrize(
    ("fault", "cause"), [({"DISK_FULL": 40}, "No space left"), ({"DISK_SYNC": 2}, "cannot sync")]
)
def test_a_failed_disk_ends_the_run(cpu, fault, cause):
    cpu.job(LAYERS, top=SAVE_ALL)
    cpu.run()
    whole = tensors(cpu.out)
    cpu.with_faulty_disk()
    assert cause in cpu.run("--fresh", ranks=2, status=3, **fault).stderr
    assert assert_done_items_equal(cpu, whole) < 20


def test_the_file_is_valid_when_the_run_is_killed_within_any_write(cpu):
    cpu.job(LAYERS.replace("2, 3, 40, 41, 42, 300, 301, 500,", ""))
    cpu.run()
    whole = tensors(cpu.out)
    cpu.with_faulty_disk()
    for write in range(1, 13):  # each of four items has an output, a table of groups and a row
        cpu.run("--fresh", status=-9, DISK_KILL=write)
        assert assert_done_items_equal(cpu, whole) < 4
        cpu.call("report", "out.h5", "--status", status=75)


def test_report_knows_of_a_failed_sync(cpu):
    cpu.job(LAYERS)
    cpu.with_faulty_disk()
    cpu.run(status=3, DISK_SYNC=1)
    assert "disk" in [row["failure"] for row in cpu.rows()]
    cpu.call("report", "out.h5", "--status", status=3)


def test_a_rank_that_sees_another_file_of_that_name_writes_nothing(cpu):
    cpu.job(LAYERS)
    cpu.run()
    other = cpu.path / "other"
    other.mkdir()
    for name in ("job.cfg", "in.h5", "out.h5"):
        shutil.copy(cpu.path / name, other)
    before = (other / "out.h5").read_bytes()
    second = [":", "-n", 1, "-wdir", other, cpu.program, "run", "job.cfg", "--backend", "cpu"]
    assert "not the file that rank 0 made" in cpu.run("--fresh", *second, ranks=1, status=3).stderr
    assert (other / "out.h5").read_bytes() == before
