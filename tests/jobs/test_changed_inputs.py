"""A row knows what it was made from."""

import os
import re
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from reference import gaussian, to_bits
from whole_runs import tensors, write_checkpoint

SHAPE, UNSAMPLED = (256, 32), (40, 5)
MARK, OTHER_MARK = b"\x9a\x43\x9b\x43", b"\x9a\x44\x9b\x43"  # two values that occur nowhere else
LAYERS = 'name = "a{i}"; each = { i = "0..2"; }; op = "gemm"; input = "random:4x32";'
ONE_AT_A_TIME = 'timing = { repeats = 1; warmup = 0; cache = "warm"; };'


def marked():
    bits = to_bits(gaussian(1, *SHAPE))
    bits[UNSAMPLED[0], UNSAMPLED[1] : UNSAMPLED[1] + 2] = np.frombuffer(MARK, "u2")
    return bits


# Each of these stores a marked tensor, and gives the file that has the mark and a layer's settings.


def contiguous(file, folder):
    file["w"] = marked()
    return "in.h5", 'weight = "t:w";'


def chunked(file, folder):
    file.create_dataset("w", data=marked(), chunks=(7, 32))
    return "in.h5", 'weight = "t:w";'


def external_link(file, folder):
    with h5py.File(folder / "other.h5", "w") as other:
        other["w"] = marked()
    file["w"] = h5py.ExternalLink("other.h5", "/w")
    return "other.h5", 'weight = "t:w";'


def virtual(file, folder):
    with h5py.File(folder / "other.h5", "w") as other:
        other["w"] = marked()
        layout = h5py.VirtualLayout(SHAPE, "u2")
        layout[...] = h5py.VirtualSource("other.h5", "w", SHAPE)
    file.create_virtual_dataset("w", layout)
    return "other.h5", 'weight = "t:w";'


def raw_file(file, folder):
    (folder / "w.raw").write_bytes(marked().tobytes())
    file.create_dataset("w", SHAPE, "u2", external=[("w.raw", 0, h5py.h5f.UNLIMITED)])
    return "w.raw", 'weight = "t:w";'


def fp32_bias(file, folder):
    """The edit is to bits that bf16 does not have."""
    file["b"] = gaussian(1, 8192).astype("f4")
    file["b"][1500] = np.frombuffer(MARK, "f4")[0]
    return "in.h5", 'weight = "random:8192x32"; bias = "t:b"; output_type = "fp32";'


def checkpoint(file, folder):
    write_checkpoint(folder / "model", {"w": (marked().astype("u4") << 16).view("f4")})
    return "model/model.safetensors", 'weight = "m:w.weight";'


def quantized(file, folder):
    checkpoints = pytest.importorskip("checkpoints")
    codes = np.zeros((256, 16), "u1")
    codes[UNSAMPLED[0], :4] = list(MARK)
    parts = checkpoints.stored_parts("modelopt-mxfp4", "w", codes, np.full((256, 1), 127, "u1"), 1)
    checkpoints.save_tensors(folder / "model", parts)
    return "model/model.safetensors", 'weight = "m:w";'


FORMS = [contiguous, chunked, external_link, virtual, raw_file, fp32_bias, checkpoint, quantized]


def store(folder, form, top=""):
    """Gives the marked file, and leaves a copy with one value changed as `edited`."""
    with h5py.File(folder.path / "in.h5", "a") as file:
        name, settings = form(file, folder.path)
    folder.job(LAYERS + settings, top=top)
    if "model" in name:
        job = folder.path / "job.cfg"
        job.write_text(job.read_text().replace('t = "in.h5"', 'm = "model"'))
    data = (folder.path / name).read_bytes()
    assert data.count(MARK) == 1
    (folder.path / "edited").write_bytes(data.replace(MARK, OTHER_MARK))
    shutil.copymode(folder.path / name, folder.path / "edited")
    return name


def edit_command(name):
    return f"touch -r {name} edited && cp -p edited {name}"


def edit(folder, name):
    subprocess.run(edit_command(name), shell=True, cwd=folder.path, check=True)


def assert_as_a_new_run(folder):
    folder.run("-o", "new.h5", "--fresh")
    new = tensors(folder.path / "new.h5")
    assert all(new[k] == v for k, v in tensors(folder.out).items() if k.startswith("outputs"))


@pytest.mark.parametrize("form", FORMS)
def test_a_touch_keeps_the_work_and_one_changed_value_does_not(cpu, form):
    name = store(cpu, form)
    cpu.run()
    before = cpu.rows()
    os.utime(cpu.path / name)
    assert "reading them" in cpu.run().stderr and cpu.rows() == before
    assert "reading them" not in cpu.run().stderr
    edit(cpu, name)
    said = cpu.run().stderr
    assert "discarding 3 finished items, such as a0 nvfp4, whose inputs have changed" in said
    assert all(
        new["checksum"] != old["checksum"] for new, old in zip(cpu.rows(), before, strict=True)
    )
    assert_as_a_new_run(cpu)


@pytest.mark.parametrize("form", [contiguous, virtual, quantized])
def test_a_layer_in_pieces_has_the_same_checksum_and_notices_an_edit(cpu, form):
    name = store(cpu, form)
    many = ["--set", "input=random:20000x32", "--fresh"]
    cpu.run(*many)
    whole = cpu.rows()[0]
    cpu.with_faulty_disk()
    cpu.run(*many, "--device-memory", "8M", status=1, DISK_SHELL=edit_command(name))
    first, _, last = cpu.rows()
    assert first["pieces"] > 1 and first["input_checksum"] == whole["input_checksum"]
    assert f"{name}: it changed during" in last["error"]


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_during_the_run_fails_the_layers_after_it(cpu, form):
    name = store(cpu, form, ONE_AT_A_TIME)
    cpu.with_faulty_disk()
    assert f"{name}: it changed during" in cpu.run(status=1, DISK_SHELL=edit_command(name)).stderr
    assert [row["status"] for row in cpu.rows()] == ["done", "failed", "failed"]
    assert "discarding 1 finished item" in cpu.run().stderr
    assert_as_a_new_run(cpu)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("mv edited other.h5", 1),
        ("rm other.h5", 1),
        ("chmod 600 other.h5", 0),
        ("ln other.h5 x", 0),
    ],
)
@pytest.mark.parametrize("only", ["a0", "*"], ids=["after the last read", "between layers"])
def test_a_file_that_is_replaced_has_changed_and_one_with_a_new_mode_has_not(
    cpu, command, status, only
):
    store(cpu, virtual, ONE_AT_A_TIME)
    cpu.with_faulty_disk()
    said = cpu.run("--only", only, status=status, DISK_SHELL=command).stderr
    assert ("other.h5: it changed" in said) == bool(status)


def test_swapped_files_of_equal_size_and_time_do_not_pass(cpu):
    for name, seed in (("a.h5", 1), ("b.h5", 2)):
        cpu.call("synth", name, "w=8x32", "--seed", seed)
        os.utime(cpu.path / name, (1, 1))
    (cpu.path / "job.cfg").write_text(
        'output = "out.h5"; inputs = { a = "a.h5"; b = "b.h5"; }; layers = ({ name = "l";'
        'op = "dual_gemm"; input = "random:4x32"; gate = "a:w"; up = "b:w"; });'
    )
    cpu.run()
    said = cpu.run("--set", "inputs.a=b.h5", "--set", "inputs.b=a.h5").stderr
    assert "discarding 1 finished item" in said


def bytes_read_by_a_run(folder, *flags):
    """A shell's count includes the children that it has waited for."""
    script = '"$0" run job.cfg --backend cpu "$@" >/dev/null && cat /proc/$$/io'
    command = ["sh", "-c", script, folder.program, *flags]
    done = subprocess.run(command, cwd=folder.path, capture_output=True, text=True, check=True)
    return int(re.search(r"rchar: (\d+)", done.stdout)[1])


def test_a_moved_or_copied_study_keeps_its_work_and_reads_little(cpu):
    size = 2 * 5000 * 1024  # several pieces, and not a whole number of them
    (cpu.path / "study").mkdir()
    cpu.path /= "study"
    cpu.call("synth", "in.h5", "w=5000x1024")
    cpu.job('name = "a"; op = "gemm"; input = "random:1x1024"; weight = "t:w";', top="")
    cpu.run()
    before = cpu.call("report", "out.h5", "--json").stdout
    cpu.path = cpu.path.rename(cpu.path.with_name("moved"))
    assert bytes_read_by_a_run(cpu) < size / 10
    cpu.path = shutil.copytree(cpu.path, cpu.path.with_name("copied"))
    assert bytes_read_by_a_run(cpu) < size / 10
    assert bytes_read_by_a_run(cpu, "--verify") > size
    assert cpu.call("report", "out.h5", "--json").stdout == before


def test_verify_finds_an_edit_that_a_copy_has_hidden(cpu):
    name = store(cpu, contiguous)
    cpu.run()
    cpu.path = shutil.copytree(cpu.path, cpu.path / "copy")
    cpu.out = cpu.path / "out.h5"
    edit(cpu, name)
    assert "discarding" not in cpu.run().stderr
    assert "discarding 3 finished items" in cpu.run("--verify").stderr
    assert_as_a_new_run(cpu)


def test_ranks_that_see_other_data_stop_and_copies_are_a_warning(cpu):
    store(cpu, contiguous)
    other = shutil.copytree(cpu.path, cpu.path / "other")
    output = ["-o", cpu.out]
    second = [":", "-n", 1, "-wdir", other, cpu.program, "run", "job.cfg", "--backend", "cpu"]
    assert "agree with them in a sample" in cpu.run(*output, *second, *output, ranks=1).stderr
    with h5py.File(other / "in.h5", "a") as file:
        file["w"][0] = 0
    said = cpu.run(*output, *second, *output, ranks=1, status=2).stderr
    assert "rank 1: job.cfg: its inputs differ from rank 0's" in said


@pytest.fixture
def released(cpu):
    """Shard 0/2 as release 0.1.0 left it when it was killed, with its job and its inputs."""
    shutil.copy(ROOT / "tests/data/format-1-shard.h5", cpu.out)
    shutil.copy(ROOT / "tests/data/format-1-input.h5", cpu.path / "in.h5")
    write_checkpoint(cpu.path / "model", {"w": np.ones((32, 32))})
    for name in ("in.h5", "model/model.safetensors"):
        os.utime(cpu.path / name, (1700000000, 1700000000))
    (cpu.path / "job.cfg").write_bytes(cpu.read("job"))
    return cpu


@pytest.mark.parametrize("flags", [[], ["--verify"], ["--shard", "0/2", "-o", "out.h5"]])
def test_a_released_result_resumes_without_redoing_an_item(released, flags):
    before, saved = released.rows()[:2], tensors(released.out)
    said = released.run(*flags).stderr
    assert "has 2 finished items" in said and ("older fp4run" in said) == ("--verify" in flags)
    assert [row["status"] for row in before] == ["done", "done"]
    assert all(
        new | {"row_checksum": old["row_checksum"]} == old
        for new, old in zip(released.rows(), before, strict=False)
    )
    assert all(tensors(released.out)[k] == v for k, v in saved.items() if "/l0/" in k)
    assert "warning" not in released.call("report", "out.h5", "--status", "--verify").stderr


def test_a_released_row_notices_other_data_once_it_has_been_resumed(released):
    released.run()
    before = (released.path / "in.h5").stat()
    (released.path / "in.h5").unlink()
    released.call("synth", "in.h5", "x=4x32", "b=32", "--seed", 1)
    os.truncate(released.path / "in.h5", before.st_size)
    os.utime(released.path / "in.h5", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "discarding 8 finished items" in released.run().stderr


def test_a_released_shard_merges_with_a_new_one(released):
    released.out.rename(released.path / "old.h5")
    assert "lacks 1 shard of 2" in released.call("merge", "out.h5", "old.h5", status=75).stderr
    released.run("--shard", "1/2")
    said = released.call("merge", "out.h5", "old.h5", "out.shard-1-of-2.h5", status=75).stderr
    assert "warning" not in said and "has 6 finished items" in released.run().stderr


def test_a_finished_released_result_is_left_as_it_is(cpu):
    shutil.copy(ROOT / "tests/data/format-1.h5", cpu.out)
    (cpu.path / "job.cfg").write_bytes(cpu.read("job"))
    assert "has 2 finished items" in cpu.run("-o", "out.h5").stderr
    assert cpu.out.read_bytes() == (ROOT / "tests/data/format-1.h5").read_bytes()
