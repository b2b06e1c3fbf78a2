"""safetensors files and checkpoint folders as inputs, plain and already quantized."""

import json
import os
import struct

import h5py
import numpy as np
import pytest
from checkpoints import PACKINGS, pack, safetensors, save_tensors, stored_parts, torch
from reference import BLOCK, assert_close, bf16, dequantize, gaussian, rounded

GEMM = 'name = "a"; op = "gemm"; input = "random:4x64"; weight = "c:w";'
EXACT = 'output_type = "fp32"; save = ["output", "quantized"];'


def job(folder, *layers, source="model", top=""):
    folder.job(*layers, top=top)
    path = folder.path / "job.cfg"
    path.write_text(path.read_text().replace('t = "in.h5";', f't = "in.h5"; c = "{source}";'))


def weight(seed=1, shape=(8, 64)):
    return torch.from_numpy(gaussian(seed, *shape)).bfloat16()


def refusal(folder, layer=GEMM, source="model"):
    job(folder, layer, source=source)
    message = folder.run(status=2).stderr
    assert not folder.out.exists()
    return message


def values_read(folder, k, source="model"):
    """What the source gives for `w`: times an identity, unquantized."""
    folder.put({"eye": np.eye(k)})
    layer = 'name = "a"; op = "gemm"; input = "t:eye"; weight = "c:w";'
    job(folder, layer, source=source, top='recipes = ["none"]; output_type = "fp32";')
    folder.run()
    return folder.read("outputs/a/none").T


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_floats_are_rounded_to_bf16(cpu, dtype):
    stored = torch.randn(24, 40, generator=torch.manual_seed(0)).to(getattr(torch, dtype))
    safetensors.save_file(
        {"odd": torch.zeros(3, dtype=torch.uint8), "w": stored}, cpu.path / "w.h5"
    )
    got = values_read(cpu, 40, source="w.h5")  # the content decides, not the name
    assert np.array_equal(got, stored.bfloat16().float().numpy())


def test_shards_behind_links_give_what_hdf5_gives(cpu):
    tensors = {"x": weight(0, (5, 1024)), "w": weight(1, (5000, 1024)), "other": weight(2)}
    save_tensors(cpu.path / "blobs", tensors, shards=3)
    (cpu.path / "snapshot").mkdir()
    for number, file in enumerate(sorted((cpu.path / "blobs").iterdir())):
        file.rename(file.with_name(str(number)))
        (cpu.path / "snapshot" / file.name).symlink_to(f"../blobs/{number}")
    cpu.put({name: values.float().numpy() for name, values in tensors.items()})
    layers = [f'name = "{a}"; op = "gemm"; input = "{a}:x"; weight = "{a}:w";' for a in "tc"]
    job(cpu, *layers, source="snapshot")
    cpu.run(ranks=2, OMP_NUM_THREADS=3)
    assert np.array_equal(cpu.read("outputs/c/nvfp4"), cpu.read("outputs/t/nvfp4"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])
def test_integers_of_any_width(cpu, dtype):
    counts = torch.tensor([3, 0, 200 if dtype != "int8" else 100]).to(getattr(torch, dtype))
    save_tensors(cpu.path / "model", {"rows": counts, "w": weight(1, (3, 8, 64))})
    cpu.put({"x": gaussian(0, sum(counts.tolist()), 64)})
    layer = 'op = "gemm"; input = "t:x"; weight = "c:w";'
    job(
        cpu,
        f'name = "a"; {layer} rows = "c:rows";',
        f'name = "b"; {layer} rows = {counts.tolist()};',
    )
    cpu.run()
    assert np.array_equal(cpu.read("outputs/a/nvfp4"), cpu.read("outputs/b/nvfp4"))


def test_narrow_integers_keep_their_sign(cpu):
    rows = torch.tensor([5, -1], dtype=torch.int8)
    save_tensors(cpu.path / "model", {"rows": rows, "w": weight(1, (2, 8, 64))})
    assert "has -1 at [1]" in refusal(cpu, f'{GEMM} rows = "c:rows";')


def test_the_fingerprint_covers_the_shards_of_every_part(cpu):
    save_tensors(cpu.path / "model", {**pack("modelopt-nvfp4", "w", weight()), "x": weight()}, 4)
    job(cpu, GEMM)
    prints = []
    for shard in [None, *sorted((cpu.path / "model").glob("*.safetensors"))]:
        if shard:
            os.utime(shard, ns=(0, shard.stat().st_mtime_ns + 1))
        cpu.run("--fresh")
        prints.append(cpu.rows()[0]["fingerprint"])
    assert len(set(prints[:4])) == 4 and prints[4] == prints[3]


def test_a_shard_that_changes_during_the_run_is_noticed(cpu):
    save_tensors(cpu.path / "model", {"w": weight(), "v": weight()}, shards=2)
    job(cpu, GEMM.replace('"a";', '"a{i}"; each = { i = "0..29"; };'))
    cpu.with_faulty_disk()
    shard = "model-00001-of-00002.safetensors"
    cpu.run(status=1, DISK_TOUCH=cpu.path / "model" / shard)
    assert f"{shard}: it changed during the run" in cpu.rows()[-1]["error"]


def arbitrary_bytes(recipe, *shape):
    """Bytes that no quantizer would choose, so that quantizing again cannot bring them back."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (*shape[:-1], shape[-1] // 2), np.uint8) & 0xBB
    low, high = (0, 0x7F) if recipe == "nvfp4" else (122, 128)
    return codes, random.integers(low, high, (*shape[:-1], shape[-1] // BLOCK[recipe]), np.uint8)


@pytest.mark.parametrize("packing", PACKINGS)
def test_quantized_weights_decode(cpu, packing):
    recipe, k = PACKINGS[packing], 96  # so the pieces that threads read begin within rows
    codes, scales = arbitrary_bytes(recipe, 12000, k)
    factor = np.float32(1) / np.float32(1234.5) if recipe == "nvfp4" else np.float32(1)
    save_tensors(cpu.path / "model", stored_parts(packing, "w", codes, scales, factor), shards=2)
    assert np.array_equal(values_read(cpu, k), bf16(dequantize(codes, scales, factor, recipe, k)))


@pytest.mark.parametrize("packing", PACKINGS)
def test_quantized_weights_run_with_their_own_bytes(anywhere, packing):
    recipe = PACKINGS[packing]
    codes, scales = arbitrary_bytes(recipe, 3, 40, 96)
    factors = np.float32([2.0**-9, 2.0**-7, 2.0**-8] if recipe == "nvfp4" else [1, 1, 1])
    save_tensors(anywhere.path / "model", stored_parts(packing, "w", codes, scales, factors), 2)
    x = gaussian(0, 3, 5, 96)
    anywhere.put({"x": x})
    layer = 'name = "a"; op = "gemm"; input = "t:x"; weight = "c:w";'
    job(anywhere, layer, top=f'recipes = ["{recipe}"]; {EXACT}')
    anywhere.run()
    for name, wanted in (("codes", codes), ("scales", scales), ("tensor_scale", factors)):
        assert np.array_equal(anywhere.read(f"quantized/a/{recipe}/weight/{name}"), wanted)
    values = dequantize(codes, scales, factors[:, None, None], recipe, 96)
    (row,) = anywhere.rows()
    assert_close(anywhere.output(row), rounded(x, recipe) @ values.transpose(0, 2, 1), row)


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(
    ("packing", "name", "scale"),
    [
        ("modelopt-nvfp4", "w_scale_2", torch.tensor(1 / 3584)),
        ("modelopt-nvfp4", "w_scale_2", torch.tensor(1 / 3584).bfloat16()),
        ("compressed-tensors-nvfp4", "w_global_scale", torch.tensor(3584.0)),
        ("compressed-tensors-nvfp4", "w_global_scale", torch.tensor(3584.0).bfloat16()),
    ],
)
def test_a_tensor_scale_may_be_inverted_or_bf16(cpu, packing, name, scale, shape):
    parts = pack(packing, "w", torch.full((8, 64), 0.75))
    save_tensors(cpu.path / "model", parts | {name: scale.reshape(shape)})
    assert np.array_equal(values_read(cpu, 64), np.full((8, 64), 0.75))
    cpu.run("--fresh", "--set", 'recipes=["nvfp4"]', "--set", 'save=["quantized"]')
    wanted = scale.item() if name == "w_scale_2" else np.float32(1) / np.float32(3584)
    assert cpu.read("quantized/a/nvfp4/weight/tensor_scale") == wanted


@pytest.mark.parametrize(
    ("packing", "part", "value", "words"),
    [
        ("modelopt-nvfp4", "w_scale", 0x7F, "the scale at [5, 1] is NaN"),
        ("compressed-tensors-nvfp4", "w_scale", 0xFF, "the scale at [5, 1] is NaN"),
        ("modelopt-nvfp4", "w_scale", 0xB8, "the scale at [5, 1] is negative"),
        ("gpt-oss", "w_scales", 0xFF, "the scale at [5, 1] is NaN"),
        ("modelopt-nvfp4", "w_scale_2", float("nan"), "it has nan"),
        ("modelopt-nvfp4", "w_scale_2", -1.0, "it has -1"),
        ("compressed-tensors-nvfp4", "w_global_scale", 0.0, "it has 0"),
        ("compressed-tensors-nvfp4", "w_global_scale", float("inf"), "it has inf"),
    ],
)
def test_a_bad_scale_fails_its_layer_alone(cpu, packing, part, value, words):
    parts = pack(packing, "w", weight()) | {"good": weight()}
    if isinstance(value, int):
        parts[part].view(torch.uint8)[5, 1] = value
    else:
        parts[part].fill_(value)
    save_tensors(cpu.path / "model", parts)
    job(cpu, GEMM, GEMM.replace('"a"', '"b"').replace("c:w", "c:good"))
    cpu.run(status=1)
    bad, good = cpu.rows()
    assert f"model.safetensors: tensor {part}: {words}" in bad["error"]
    assert good["status"] == "done"


def changed(packing, **changes):
    parts = pack(packing, "w", weight()) | changes
    return {name: values for name, values in parts.items() if values is not None}


FP8 = torch.float8_e4m3fn


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"w": weight().to(FP8)}, "it is F8_E4M3 (FP8), and has no scale"),
        ({"w": weight().to(FP8), "w_scale_inv": torch.ones(2, 3)}, "w_scale_inv is F32 [2, 3]"),
        ({"w": weight().to(torch.float8_e5m2), "w_scale": torch.ones(1)}, "it is F8_E5M2"),
        ({"w": weight().to(torch.int8)}, "it is I8, and only bf16"),
        ({"w": torch.tensor(1.0)}, "it is a single number"),
        ({"W1_packed": weight()}, "no such tensor; the nearest name is W1\n"),
        (changed("gpt-oss", w_scales=None), "w_scales is missing"),
        (changed("modelopt-nvfp4", w_scale_2=None), "w_scale_2 is missing"),
        (changed("compressed-tensors-nvfp4", w_global_scale=None), "w_global_scale is missing"),
        (changed("modelopt-nvfp4", w_scale_2=torch.ones(8)), "w_scale_2 is F32 [8]"),
        (changed("modelopt-nvfp4", w_scale=torch.ones(128, 4).to(FP8)), "its scales [128, 4]"),
        (changed("modelopt-mxfp4", w_scale=torch.ones(8, 2)), "neither NVFP4 nor MXFP4"),
        (changed("compressed-tensors-mxfp4", w_packed=weight().int()), "its codes are I32"),
    ],
)
def test_a_tensor_that_cannot_be_read_is_named(cpu, tensors, words):
    save_tensors(cpu.path / "model", tensors)
    message = refusal(cpu)
    assert "model: tensor w: " in message and words in message


def test_naming_a_part_gives_the_weights_name(cpu):
    save_tensors(cpu.path / "model", pack("gpt-oss", "w", weight()))
    assert "a part of a quantized weight; name w\n" in refusal(cpu, GEMM.replace(":w", ":w_blocks"))


@pytest.mark.parametrize("fused", [False, True])
def test_a_pattern_that_misses_an_expert_gives_the_nearest_name(cpu, fused):
    tensors = {f"experts.{e}.gate_proj": weight() for e in range(12) if e != 7}
    save_tensors(cpu.path / "model", {"experts.gate_up_proj": weight()} if fused else tensors)
    layer = GEMM.replace("c:w", "c:experts.{g}.gate_proj") + " rows = { groups = 12; };"
    message = refusal(cpu, layer)
    assert f"tensor experts.{0 if fused else 7}.gate_proj: no such tensor" in message
    assert f"nearest name is experts.{'gate_up_proj' if fused else '0.gate_proj'}" in message


def raw_file(header, data=1024, length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text) if length is None else length) + text + bytes(data)


def entry(**changes):
    return {"dtype": "BF16", "shape": [8, 64], "data_offsets": [0, 1024]} | changes


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a safetensors file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (raw_file({"w": entry()}, data=1000), "tensor w: it ends at byte 1024"),
        (raw_file({"w": entry()}, length=2**40), "more than the format allows"),
        (raw_file({"w": entry()}, length=5000), "more than the file has"),
        (raw_file({"w": entry()}, length=0), "its header is damaged"),
        (raw_file(b'{"w": {"dtype"'), "its header is damaged"),
        (raw_file(b'{"w": {}, "w": {}}'), "duplicate"),
        (raw_file({"w": 3}), "tensor w: it lacks a proper"),
        (raw_file({"w": entry(data_offsets=[-8, 1016])}), "tensor w: it lacks a proper"),
        (raw_file({"w": entry(data_offsets=[0, 2**63 - 1])}), "cut short"),
        (raw_file({"w": entry(shape=[8, 65])}), "1024 bytes do not fit BF16 [8, 65]"),
        (raw_file({"w": entry(shape=[2**32, 2**32])}), "its shape is not"),
        (raw_file({"w": entry(shape=[-8, -64])}), "its shape is not"),
        (raw_file({"w": entry(), "v": entry()}), "tensors v and w overlap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(cpu, content, words):
    (cpu.path / "w.safetensors").write_bytes(content)
    message = refusal(cpu, source="w.safetensors")
    assert "w.safetensors: " in message and words in message


SHARD, INDEX = "model-00002-of-00002.safetensors", "model.safetensors.index.json"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda folder: (folder / SHARD).unlink(), f"{SHARD}: No such file"),
        (lambda folder: (folder / INDEX).unlink(), "it has no model.safetensors or"),
        (lambda folder: (folder / INDEX).write_text("{\n,"), f"{INDEX}:2: "),
        (lambda folder: (folder / INDEX).write_text("{}"), "it has no weight_map"),
        (
            lambda folder: (folder / INDEX).write_text('{"weight_map": {"w": "../in.h5"}}'),
            "gives w no file of this folder",
        ),
    ],
)
def test_a_damaged_folder_is_refused(cpu, damage, words):
    save_tensors(cpu.path / "model", {"w": weight(), "v": weight()}, shards=2)
    damage(cpu.path / "model")
    assert words in refusal(cpu)


def test_an_hdf5_file_is_known_by_its_content(cpu):
    with h5py.File(cpu.path / "w.safetensors", "w") as file:
        file["w"] = gaussian(1, 8, 64)
    assert np.array_equal(values_read(cpu, 64, source="w.safetensors"), gaussian(1, 8, 64))
