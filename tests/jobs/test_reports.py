"""`fp4run report`: selections, reasons and CSV."""

import csv
import io
import json
import math
import re
import subprocess

import h5py
import numpy as np
import pytest
from reference import gaussian
from reports import GEMM, HOSTILE, OLD_TIMES, TIMES, as_json, report, write_result, write_study

EXPERTS = 'op = "grouped_gemm"; rows = [40, 0, 24]; input = "t:/x"; weight = "t:/w";'


def as_csv(folder, *flags):
    return list(csv.DictReader(io.StringIO(report(folder, "--csv", *flags).stdout), strict=True))


@pytest.fixture
def study(cpu):
    return write_study(cpu)


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("", [0, 1, 2, 3, 4, 5]),
        ("--worst 2", [1, 2]),
        ("--worst 99", [1, 2, 0, 4]),
        ("--sort sqnr_db", [1, 2, 0, 4, 3, 5]),
        ("--sort -gemm_us", [2, 0, 4, 1, 3, 5]),
        ("--sort layer", [2, 3, 0, 1, 4, 5]),
        ("--worst 2 --sort layer", [2, 1]),
        ("--only ffn? --only head[0]", [2, 3, 4, 5]),
        ("--recipe nv* --worst 1", [2]),
        ("--recipe mxfp4 --only ffn*", [1, 3]),
    ],
)
def test_every_form_has_the_same_selection(study, flags, order):
    with h5py.File(study.out) as file:
        names = [[row["layer"].decode(), row["recipe"].decode()] for row in file["results"]]
    wanted, flags = [names[i] for i in order], flags.split()
    for rows in as_json(study, *flags), as_csv(study, *flags):
        assert [[row["layer"], row["recipe"]] for row in rows] == wanted
    lines = report(study, *flags).stdout.splitlines()
    assert [line.split()[:2] for line in lines if line.startswith(("ffn", "head"))] == wanted


def test_the_worst_come_with_reasons_and_hide_no_failure(study):
    assert report(study, "--worst", 2, "--status", status=75).stdout.splitlines() == [
        "layer  recipe  output dB  Gaussian dB",
        "ffn10  mxfp4        -3.5         16.0",
        "  19.5 dB below Gaussian; no operand stands out",
        "ffn9   nvfp4        12.0         17.5",
        "  5.5 dB below Gaussian; no operand stands out",
        "failed: ffn9 mxfp4: x is damaged",
        "4 done, 1 failed, 1 pending",
    ]


def test_the_table_shows_the_field_that_it_is_sorted_by(study):
    heading, first = report(study, "--sort", "cosine").stdout.splitlines()[:2]
    assert (heading.split()[-1], first.split()[-1]) == ("cosine", "0.5")


def cells(line):
    return re.split(r"  +", line.strip())


def test_the_table_leads_with_the_layer_and_holds_only_the_gemm_to_the_baseline(cpu):
    write_result(cpu, [OLD_TIMES, TIMES | {"layer": "b"}])
    heading, new, old = map(cells, report(cpu, "--sort", "layer_us").stdout.splitlines()[:3])
    assert heading[4:8] == ["layer us", "p5", "p95", "launches"]
    assert heading[8:] == ["gemm us", "p5", "p95", "baseline gemm us", "gemm speedup"]
    assert old[4:] == ["8.0", "7.0", "9.0", "24.0", "3.00"]
    assert new[4:] == ["12.0", "11.0", "13.0", "3", *old[4:]]


def test_the_table_of_a_released_result_is_as_it_was(cpu):
    write_result(cpu, [OLD_TIMES])
    heading = cells(report(cpu).stdout.splitlines()[0])
    assert heading[4:] == ["gemm us", "p5", "p95", "baseline us", "speedup"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--worst 0", "whole number from 1"),
        ("--worst 3x", "--worst 3x"),
        ("--sort sqnr", "the nearest is"),
        ("--sort gemm_us --by-expert", "an expert has no such field"),
        ("--only ffn9 --only fnn10", "out.h5: --only fnn10 matches no layer; the nearest is ffn10"),
        ("--recipe nvpf4", "--recipe nvpf4 matches no recipe; the nearest is nvfp4"),
        ("--by-expert", "none of these layers has experts"),
        ("--json --csv", "only one of"),
        ("--html page.html --worst 3", "--html takes no --worst"),
        ("--html nowhere/page.html", "cannot write in folder nowhere"),
        ("--html page.html --only x", "matches no layer"),
    ],
)
def test_bad_selections(study, flags, words):
    done = report(study, *flags.split(), status=2)
    assert words in done.stderr and not done.stdout and not (study.path / "page.html").exists()


def test_nothing_to_rank(cpu):
    cpu.job(f'name = "a"; {GEMM}', top="accuracy = false;")
    cpu.run()
    done = report(cpu, "--worst", 1, "--json")
    assert json.loads(done.stdout) == [] and "`accuracy`" in done.stderr


def test_by_expert(cpu):
    cpu.put({"x": gaussian(0, 64, 256), "w": gaussian(1, 3, 32, 256)})
    cpu.job(f'name = "dense"; {GEMM}', f'name = "moe"; {EXPERTS}')
    cpu.run()
    stored = cpu.read("groups/moe/mxfp4")
    flags = "--by-expert", "--recipe", "mxfp4"
    rows = as_json(cpu, *flags)
    assert [(row["layer"], row["expert"], row["rows"], row["sqnr_db"]) for row in rows] == [
        ("moe", 0, 40, stored["sqnr_db"][0]),
        ("moe", 1, 0, None),
        ("moe", 2, 24, stored["sqnr_db"][2]),
    ]
    assert rows[1]["reason"] == as_csv(cpu, *flags)[1]["reason"] == "no tokens"
    lines = report(cpu, *flags).stdout.splitlines()
    assert "no tokens" in lines[2] and max(map(len, lines)) <= 100
    worst = [row["expert"] for row in as_json(cpu, *flags, "--worst", 3)]
    assert worst == sorted([0, 2], key=lambda expert: stored["sqnr_db"][expert])


def test_an_unfinished_item_shows_no_figures_of_experts(cpu):
    zeros = [{"rows": 0, "sqnr_db": 0.0}] * 3
    write_result(cpu, [{"status": "pending"}], {"a/nvfp4": zeros})
    [row] = as_json(cpu, "--by-expert")
    assert (row["status"], row["expert"], row["sqnr_db"]) == ("pending", None, None)


def test_a_damaged_table_of_groups_is_named(cpu):
    write_result(cpu, [{}], {"a/nvfp4": [{"other": 1}]})
    assert "/groups/a/nvfp4 is damaged" in report(cpu, "--by-expert", status=2).stderr


def test_csv_has_the_values_of_json(cpu):
    cpu.job(f'name = "a"; {GEMM}')
    cpu.run()
    for plain, typed in zip(as_csv(cpu), as_json(cpu), strict=True):
        assert list(plain) == list(typed) and set(typed) == set(cpu.read("results").dtype.names)
        read = {
            k: None if typed[k] is None and not v else type(typed[k])(v) for k, v in plain.items()
        }
        assert read == typed


def test_csv_keeps_text_as_text_and_numbers_as_numbers(cpu):
    write_result(cpu, [{"layer": name, "sqnr_db": -1.25} for name in HOSTILE])
    rows = as_csv(cpu)
    assert [row["layer"] for row in rows] == ["'" * (name[0] in "=+-@") + name for name in HOSTILE]
    assert {row["sqnr_db"] for row in rows} == {"-1.25"}
    raw = subprocess.check_output([cpu.program, "report", cpu.out, "--csv"])
    assert raw.count(b"\r\n") == raw.count(b"\n") == len(HOSTILE) + 1


@pytest.mark.parametrize(
    ("figures", "reason"),
    [
        ({"sqnr_db": 14.0}, "3.5 dB below Gaussian; no operand stands out"),
        ({"sqnr_db": 14.0, "op": "dual_gemm"}, "within 1 dB of Gaussian: the format's own error"),
        (
            {"sqnr_db": 25.0, "channel": 3, "channel_ratio": 90.0},
            "7.5 dB above Gaussian; input channel 3 is 90x the median",
        ),
        ({"sqnr_db": math.inf}, "exact"),
        ({"sqnr_db": 55.0, "recipe": "none"}, "no yardstick for this recipe"),
        ({"sqnr_db": math.nan, "overflows": 7}, "7 outputs overflowed"),
        ({"channel": 1337, "channel_ratio": 900.2}, "input channel 1337 is 900x the median"),
        ({"middle_channel": 5, "middle_channel_ratio": 80.0}, "middle channel 5 is 80x the median"),
        ({"channel_ratio": 9.0, "middle_channel_ratio": 29.0}, "no operand stands out"),
        ({"channel_ratio": math.inf}, "most input channels are zero"),
        ({"input_clipped": 0.25}, "25% of input values clip"),
        ({"weight_flushed": 0.5}, "50% of weight blocks flush to zero"),
        ({"weight_sqnr_db": 15.0, "input_sqnr_db": 18.0}, "the weights have only 15.0 dB"),
        ({"weight_sqnr_db": 18.0, "input_sqnr_db": 15.0}, "the input has only 15.0 dB"),
        (
            {"sqnr_db": 25.0, "worst_token": 9, "worst_token_sqnr_db": 2.0},
            "token 9 has 2.0 dB; no operand stands out",
        ),
        (
            {"input_recipe": "none", "channel_ratio": 900.0},
            "10.5 dB below Gaussian; no operand stands out",
        ),
    ],
)
def test_reasons(cpu, figures, reason):
    write_result(cpu, [{"sqnr_db": 10.0} | figures])
    [row] = as_json(cpu, "--worst", 1)
    assert row["reason"] in (reason, f"7.5 dB below Gaussian; {reason}")


@pytest.mark.parametrize(
    "operands",
    [
        'op = "gemm"; weight = "{0}";',
        'op = "dual_gemm"; gate = "{0}"; up = "{0}";',
        'op = "mlp"; gate = "{0}"; up = "{0}"; down = "{0}";',
    ],
)
def test_gaussian_data_meets_its_yardstick(cpu, operands):
    recipes = """recipes = ("nvfp4", "mxfp4", "fp8",
        { name = "w4a16"; base = "nvfp4"; inputs = "none"; },
        { name = "w4a8"; base = "mxfp4"; inputs = "fp8"; }, "fp8-token");"""
    weights = operands.format("random:512x512")
    cpu.job(f'name = "a"; input = "random:256x512"; {weights}', top=recipes)
    cpu.run()
    rows = as_json(cpu, "--worst", 6)
    assert len(rows) == 6
    for row in rows:
        assert row["sqnr_db"] == pytest.approx(row["gaussian_sqnr_db"], abs=0.4)
        assert row["reason"] == "within 1 dB of Gaussian: the format's own error"


def test_a_planted_outlier_is_named(cpu):
    x, w = gaussian(0, 64, 64), gaussian(1, 128, 64)
    x[:, 37], w[:, 37] = 900 * np.median(np.abs(x).max(0)), 0
    cpu.put({"x": x, "w": w})
    cpu.job('name = "a"; op = "gemm"; input = "t:/x"; weight = "t:/w";')
    cpu.run()
    reason = as_json(cpu, "--worst", 1)[0]["reason"]
    assert re.search(r"below Gaussian.*input channel 37 is (89|90)\dx the median", reason)


def test_a_good_mean_does_not_hide_a_bad_expert(cpu):
    experts = [{"rows": 900, "sqnr_db": 17.6}, {"rows": 0, "sqnr_db": 0.0}]
    write_result(cpu, [{"sqnr_db": 17.4}], {"a/nvfp4": [*experts, {"rows": 3, "sqnr_db": 6.0}]})
    assert as_json(cpu, "--worst", 1)[0]["reason"].startswith("expert 2 has 6.0 dB on 3 tokens")
