"""Past a limit the refusal is quick and small: each runs under a cap on memory and CPU time."""

import json
import os
import resource
import struct
import subprocess

import pytest
from conftest import BUILD

LAYER = 'name = "a{i}"; op = "gemm"; input = "random:2x8"; weight = "random:2x8";'
GROUPED = LAYER.replace('weight = "random:2x8"', 'weight = "random:{g}x8"')
MEMORY, SECONDS = 512 << 20, 10


def capped(folder, status=2):
    """A sanitizer reserves terabytes, and is slow, so it gets no caps."""

    def cap():
        if b"__asan_init" not in (BUILD / "fp4run").read_bytes():
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

    command = [folder.program, "check", "job.cfg"]
    done = subprocess.run(command, cwd=folder.path, preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert len(done.stderr) < 1 << 17
    return done.stderr + done.stdout


def job(layer=LAYER, each='i = "0..0";', top="", copies=1):
    own = [
        f"{{ {layer.replace('a{i}', f'{n}.{{i}}')} each = {{ {each} }}; }}" for n in range(copies)
    ]
    return f"{top}\nlayers = ({', '.join(own)});"


def settings(count, value="1"):
    return "".join(f"s{i} = {value};" for i in range(count))


def recipes(count):
    own = [f'{{ name = "r{i}"; base = "nvfp4"; }}' for i in range(count)]
    return f"recipes = ({', '.join(own)});"


PAST = {
    "values": (lambda: "a = [" + "1," * 4_000_001 + "];", "more than 4000000 values"),
    "nesting": (lambda: "a = " + "(" * 1_000_000, "nest more than 32 deep"),
    "nested groups": (lambda: "a = {" * 1_000_000, "nest more than 32 deep"),
    "settings": (lambda: settings(1_000_000), "more than 256 settings"),
    "inputs": (lambda: f"inputs = {{ {settings(10_001)} }};", "more than 10000 settings"),
    "a setting's name": (lambda: "a" * 10_000_000 + " = 1;", "longer than 255 bytes"),
    "a number": (lambda: "seed = " + "0" * 10_000_000, "longer than 255 bytes"),
    "a text": (lambda: f'output = "{"a" * 10_000_000}";', "longer than 4095 bytes"),
    "joined texts": (lambda: "output = " + '"ab" ' * 1_000_000, "more than 4095 bytes"),
    "a filled text": (
        lambda: job(LAYER.replace("2x8", "{i}" * 1000), f'i = ["{"x" * 4000}"];'),
        "longer than 4095 bytes",
    ),
    "a layer's name": (lambda: job(each=f'i = ["{"x" * 254}"];'), "1 to 255 bytes"),
    "a range": (lambda: job(each='i = "0..9000000000000000000";'), "more than 1000000 layers"),
    "variables": (lambda: job(each=settings(9, "[1]")), "up to 8 variables"),
    "items": (lambda: job(each='i = "1..500001";', top=recipes(2)), "more than 1000000 items"),
    "items of many layers": (
        lambda: job(each='i = "1..1000000";', copies=1000),
        "more than 1000000 items",
    ),
    "wrong items": (
        lambda: job("op = 3;", 'i = "1..1000000";', copies=1000),
        "more than 1000000 items",
    ),
    "recipes": (lambda: job(top=recipes(200_000)), "give up to 1000"),
    "groups": (lambda: job(GROUPED + "groups = 32768;"), "give 1 to 32767"),
    "rows": (lambda: job(LAYER + f"rows = [{'0,' * 32768}];"), "give 1 to 32767"),
    "groups in all": (
        lambda: job(GROUPED + "groups = 32767;", 'i = "1..1000000";'),
        "more than 4000000 groups",
    ),
    "stacked groups in all": (
        lambda: job(LAYER.replace("2x8", "32767x1x8"), 'i = "1..100000";'),
        "more than 4000000 groups",
    ),
    "expansion": (
        lambda: job(LAYER.replace("2x8", "x" * 4000), 'i = "1..1000000";'),
        "larger than 2 GiB",
    ),
    "expansion of a list": (
        lambda: job(LAYER + "save = [" + '"output",' * 100_000 + "];", 'i = "1..1000000";'),
        "larger than 2 GiB",
    ),
    "elements": (lambda: job(LAYER.replace("2x8", "4194304x4194305")), "2^44 elements"),
    "dimensions": (lambda: job(LAYER.replace("2x8", "1x" * 8 + "1")), "up to 8 sizes"),
    "one mistake in every layer": (
        lambda: job(LAYER + "acuracy = true;", 'i = "1..1000000";'),
        "unknown setting",
    ),
}


@pytest.mark.parametrize("name", PAST)
def test_a_job_past_a_limit(cpu, name):
    make, cause = PAST[name]
    (cpu.path / "job.cfg").write_text(make())
    assert cause in capped(cpu)


def test_a_job_at_the_limits_is_taken(cpu):
    name = f'i = ["{"x" * 253}"];'
    rows = LAYER.replace('weight = "random:2x8"', 'weight = "random:32767x1x8"')
    (cpu.path / "job.cfg").write_text(
        job(rows + f"rows = [{'0,' * 32766} 2];", name, recipes(1000))
    )
    assert "1000 items" in capped(cpu, 0)
    (cpu.path / "job.cfg").write_text(job(each='i = "1..20000";').ljust(64 << 20))
    assert "20000 items" in capped(cpu, 0)


def test_a_job_that_is_too_long_or_never_ends(cpu):
    with open(cpu.path / "job.cfg", "wb") as file:
        file.truncate(1 << 40)
    assert "larger than 64 MiB" in capped(cpu)
    (cpu.path / "job.cfg").unlink()
    (cpu.path / "job.cfg").symlink_to("/dev/zero")
    assert "larger than 64 MiB" in capped(cpu)


def test_includes_that_multiply_or_wait(cpu):
    for depth in range(9):
        (cpu.path / f"{depth}.cfg").write_text(f'@include "{depth + 1}.cfg"\n' * 100)
    (cpu.path / "job.cfg").write_text('@include "0.cfg"')
    (cpu.path / "9.cfg").write_text("")
    assert "more than 10000 includes" in capped(cpu)
    (cpu.path / "9.cfg").write_text("#" * 1_000_000)
    assert "larger than 64 MiB" in capped(cpu)
    (cpu.path / "9.cfg").unlink()
    os.mkfifo(cpu.path / "9.cfg")
    assert "it is a pipe" in capped(cpu)


def header(text, length=None):
    return struct.pack("<Q", length or len(text)) + text


def index(shards):
    return json.dumps({"weight_map": {f"w{i}": f"{i}.safetensors" for i in range(shards)}}).encode()


SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
CHECKPOINTS = {
    "a long header": (SINGLE, lambda: header(b"{", 100_000_001), 1 << 30, "than the format allows"),
    "a full header": (SINGLE, lambda: header(b'{"a":[' + b"{}," * 20_000_000), 0, "2000000 values"),
    "a deep header": (SINGLE, lambda: header(b'{"a":' + b"[" * 1_000_000), 0, "parsing depth"),
    "a long index": (INDEX, lambda: b"{", 1 << 40, "more than 100 MB"),
    "a full index": (INDEX, lambda: b"[" + b"[]," * 20_000_000, 0, "2000000 values"),
    "shards": (INDEX, lambda: index(300_000), 0, "more than 10000 files"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_past_a_limit(cpu, name):
    file_name, make, size, cause = CHECKPOINTS[name]
    with open(cpu.path / file_name, "wb") as file:
        file.write(make())
        file.truncate(size or None)
    (cpu.path / "job.cfg").write_text(job(top='inputs = { c = "."; };'))
    assert cause in capped(cpu)
