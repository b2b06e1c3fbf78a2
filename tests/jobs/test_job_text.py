"""Job files as editors save them and people type them mean the same, or the cause is named."""

import h5py
import numpy as np
import pytest

JOB = """# Größe
output = "out.h5";
seed = 10;
recipes = ["nvfp4", "mxfp4"];
layers = (
  { name = "é"; op = "gemm"; rows = [3, 5]; input = "random:8x32"; weight = "random:2x4x32"; },
  { name = "b"; op = "gemm"; rows = { groups = 2; skew = 1.0; };
    input = "random:8x32"; weight = "random:2x4x32"; }
);
"""


def outcome(folder, content, *flags):
    (folder.path / "job.cfg").write_bytes(content.encode() if isinstance(content, str) else content)
    folder.run("--fresh", *flags)
    return [(row["layer"], row["recipe"], row["checksum"]) for row in folder.rows()]


def refusal(folder, content):
    (folder.path / "job.cfg").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder.call("check", "job.cfg", status=2).stderr


def changed(old, new):
    assert old in JOB
    return JOB.replace(old, new, 1)


SAME = {
    **{
        f"{encoding}{' with a mark' * bool(mark)}": (mark + JOB).encode(encoding)
        for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        for mark in ("", "\ufeff")
    },
    "CRLF": JOB.replace("\n", "\r\n"),
    "CR": JOB.replace("\n", "\r"),
    "a comment in Latin-1": JOB.encode().replace("öß".encode(), b"\xf6\xdf"),
    "a last comment": JOB + "# the end",
    "a last comment with slashes": JOB + '// "the end',
    "quotes and an include in a comment": JOB + '/* "\n@include "none.cfg" **/',
    "pasted blanks": JOB.replace("  ", "\u00a0\u200b").replace("seed", "\ufeffseed"),
    "a comma after an array": changed("[3, 5]", "[3, 5, # more\n]"),
    "a comma after a list": changed("}\n)", "},\n)"),
    "colons and commas": JOB.replace(" =", ":").replace(";", ","),
    "no semicolons": JOB.replace(";", ""),
    "layers in an array": changed("(", "[").replace(")", "]"),
    "a mixed array": changed("[3, 5]", "[3.0, 5L]"),
    "a group in an array": changed('"mxfp4"', '{ name = "mxfp4"; base = "mxfp4"; }'),
    "1 for 1.0": changed("1.0", "1"),
    "10.0 for 10": changed("10", "10.0"),
    "an exponent": changed("10", "1e1"),
    "a leading zero": changed("10", "010"),
    "hexadecimal": changed("10", "0xA"),
    "a sign": changed("10", "+10"),
    "capitals": JOB.replace("gemm", "GEMM").replace("nvfp4", "NVFP4") + "accuracy = TRUE;",
    "joined strings": changed('"random:8x32"', '"random:"\n"8x32"'),
    "escapes": changed("é", "\\xc3\\XA9"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_variant_means_the_same(cpu, name):
    assert outcome(cpu, SAME[name]) == outcome(cpu, JOB)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("4294967297", 2**32 + 1),
        ("4294967297L", 2**32 + 1),
        ("0xFFFFFFFF", 2**32 - 1),
        ("-2147483649", -(2**31) - 1),
        ("9223372036854775807", 2**63 - 1),
        ("-9223372036854775808", -(2**63)),
        ("008", 8),
        ("0xFFFFFFFFFFFFFFFFL", -1),
    ],
)
def test_an_integer_has_its_true_value(cpu, written, value):
    job = changed('name = "b";', f'name = "{{i}}"; each = {{ i = [1, {written}]; }};')
    assert outcome(cpu, job)[-1][0] == str(value)
    assert outcome(cpu, job, "--set", f"each.i=[{written},]")[-1][0] == str(value)


REFUSED = [
    (changed("10", "9223372036854775808"), 3, "out of range"),
    (changed("10", "0x8000000000000000"), 3, "out of range"),
    (changed("10", "9007199254740993.0"), 3, "whole number"),
    (changed("1.0", "1e999"), 7, "out of range"),
    (changed("1.0", "1e-999"), 7, "out of range"),
    (changed("1.0", "."), 7, ". is no number"),
    (changed("1.0", "1,5"), 7, "write 1000.5"),
    (changed("10", "1_000"), 3, "1_000 is no number"),
    (changed("10", "0..29"), 3, "put text in double quotes"),
    (changed("10", "\u221210"), 3, "stray `\u2212`"),
    (changed("10", ""), 3, "a value is missing"),
    (changed("10;", "10;;"), 3, "separates nothing"),
    (changed("seed =", "seed"), 3, "`seed` has no value"),
    (changed("seed", '"seed"'), 3, "without quotes"),
    (changed("seed", "model.layers"), 3, "give tensor names as values"),
    (changed("[3, 5]", "[3, 4.5]"), 6, "whole number"),
    (changed("[3, 5]", "[3 5]"), 6, "missing comma"),
    (changed("[3, 5]", "[3; 5]"), 6, "write a comma"),
    (changed("[3, 5]", "[3, 5)"), 6, "the `[` of line 6 is still open"),
    (changed('4", "mx', '4" "mx'), 4, "missing comma"),
    (changed("},\n", "}\n"), 7, "missing comma"),
    (changed(");", ""), 5, "this `(` is never closed"),
    (JOB + "}", 10, "closes nothing"),
    (JOB + "seed = 2;", 10, "duplicate setting"),
    (JOB + "/* off\naccuracy = false;", 10, "never closed; end it with */"),
    (JOB + "\x1a", 10, "stray byte 0x1A"),
    (changed('.h5"', ".h5"), 2, "a quote is not closed"),
    (changed('"out.h5"', "'out.h5'"), 2, "single quotes"),
    (changed('"out.h5"', "\u201cout.h5\u201d"), 2, "curly quotes"),
    (changed('"out.h5"', '"out.h5\u201d'), 2, "curly quotes"),
    (changed('"b"', '"b\u201d'), 7, "curly quotes"),
    (changed('"out.h5"', "\u201cout.h5\u201d").encode("cp1252"), 2, "curly quotes"),
    (changed('out.h5";', 'out.h5"; inputs = { t = "é.h5"; };').encode("latin-1"), 2, "as UTF-8"),
    (changed("out.h5", "runs\\new.h5"), 2, "write / between folders"),
    (changed("out.h5", "out\\x00.h5"), 2, "cut the text short"),
    (changed("10", "1.5").replace("\n", "\r\n"), 3, "whole number"),
    (changed("10", "1.5").replace("\n", "\r").encode("utf-16"), 3, "whole number"),
    (changed('"mxfp4"', '\n"mxfp9"\n\n'), 5, "mxfp9"),
    (JOB + '@include "none.cfg"', 10, "@include none.cfg: No such file"),
    (JOB + '@include "."', 10, "it is a directory"),
    (JOB + "@include common.cfg", 10, "names no file"),
    ('@include "job.cfg"', 1, "let no file include itself"),
]


@pytest.mark.parametrize(("content", "line", "cause"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_mistake_is_named_with_its_line(cpu, content, line, cause):
    said = refusal(cpu, content)
    assert said.startswith(f"fp4run: job.cfg:{line}: ") and cause in said


@pytest.mark.parametrize("content", [b"\x89HDF\r\n\x1a\n", b"seed = 1;\0", b"\xff\xfes\0\0\xd8"])
def test_a_file_that_is_no_text(cpu, content):
    assert "job.cfg: it is not UTF-8 or UTF-16 text" in refusal(cpu, content)


def test_includes_are_relative_to_the_job_and_then_to_the_file_that_names_them(cpu):
    wanted = outcome(cpu, JOB)
    home = cpu.path / "mes études"
    (home / "parts").mkdir(parents=True)
    (cpu.path / "seed.cfg").write_text("seed = 1;")
    (home / "parts/by job.cfg").write_text('output_type = "fp32";')
    (home / "parts/seed.cfg").write_text("seed = 010; # no newline", "utf-16")
    (home / "parts/top.cfg").write_text('\ufeff@include "seed.cfg"\r\n@include "by job.cfg"')
    (home / "by job.cfg").write_text("accuracy = true;")
    (cpu.path / "recipes.cfg").write_text('"nvfp4", "mxfp4",')
    job = changed("seed = 10;", '@include "parts/top.cfg"')
    job = job.replace('"nvfp4", "mxfp4"', f'\n@include "{cpu.path}/recipes.cfg"\n')
    (home / "job é.cfg").write_text(job)
    cpu.call("run", home / "job é.cfg", "--backend", "cpu")
    cpu.out = home / "out.h5"
    assert [(row["layer"], row["recipe"], row["checksum"]) for row in cpu.rows()] == wanted
    stored = bytes(cpu.read("job")).decode()
    assert "seed = 010;" in stored and "@include" not in stored

    (home / "parts/seed.cfg").write_text("\n\nsede = 1;")
    (home / "job é.cfg").write_text(job + "sav = [];")
    lines = cpu.call("check", "mes études/job é.cfg", status=2).stderr.splitlines()
    places = ["mes études/parts/seed.cfg:3", "mes études/job é.cfg:12"]
    assert [line.split(": ")[1] for line in lines] == places


def test_a_comment_does_not_run_on_past_its_file(cpu):
    (cpu.path / "part.cfg").write_text("\n/* off")
    assert "part.cfg:2: " in refusal(cpu, f'@include "part.cfg"\n{JOB} /* */')


def test_escapes_and_bytes_that_are_not_utf8_reach_a_tensors_name(cpu):
    with h5py.File(cpu.path / "in.h5", "w") as file:
        file[b"a\tb\xe9"] = np.ones((8, 32), np.float32)
    cpu.job('name = "a"; op = "gemm"; input = "t:a\\tbé"; weight = "random:8x32";')
    assert len(outcome(cpu, (cpu.path / "job.cfg").read_text().encode("latin-1"))) == 2


def test_a_text_given_to_set_may_begin_with_a_bracket(cpu):
    (cpu.path / "job.cfg").write_text(JOB)
    cpu.run("--set", "output=[a].h5")
    assert (cpu.path / "[a].h5").exists()


def test_a_backslash_that_escapes_nothing_stays(cpu):
    assert outcome(cpu, changed('"b"', r'"\a\b\v\\\""'))[-1][0] == r"\a\b\v\""
