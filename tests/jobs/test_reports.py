"""`fp4run report`: selections, reasons, CSV, and the page in a real browser."""

import csv
import io
import json
import math
import os
import re
import resource
import shutil
import subprocess

import h5py
import numpy as np
import pytest
from conftest import ROOT
from reference import gaussian

GEMM = 'op = "gemm"; input = "random:64x256"; weight = "random:128x256";'
EXPERTS = 'op = "grouped_gemm"; rows = [40, 0, 24]; input = "t:/x"; weight = "t:/w";'
HOSTILE = [
    "<img src=x onerror=\"document.title='hit'\">",
    "<!--<script>",
    "=1+1",
    "+SUM(A1)",
    "-2",
    "@data@",
    "a,b;\"c\" 'd' &amp; \\u003c %s",
    "__proto__",
    "\u202eright to left \U0001f600\u2028",
    "W" * 255,
]


def table_of(rows):
    """A compound array. What a row leaves out is absent."""
    kinds = {name: type(value) for row in rows for name, value in row.items()}
    types, absent = {str: "S512", int: "<i8", float: "<f8"}, {str: "", int: -1, float: math.nan}
    values = [[row.get(name, absent[kind]) for name, kind in kinds.items()] for row in rows]
    values = [tuple(v.encode() if isinstance(v, str) else v for v in row) for row in values]
    return np.array(values, [(name, types[kind]) for name, kind in kinds.items()])


def write_result(folder, rows, groups=None):
    """A result with chosen figures. Readers find fields by name, so it needs only those."""
    usual = {"layer": "a", "recipe": "nvfp4", "op": "gemm", "status": "done"}
    with h5py.File(folder.out, "w") as file:
        file.attrs["format_version"] = 1
        file["results"] = table_of([usual | row for row in rows])
        for name, experts in (groups or {}).items():
            file[f"groups/{name}"] = table_of(experts)


def report(folder, *flags, **options):
    return folder.call("report", "out.h5", *flags, **options)


def as_json(folder, *flags):
    return json.loads(report(folder, "--json", *flags).stdout)


def as_csv(folder, *flags):
    return list(csv.DictReader(io.StringIO(report(folder, "--csv", *flags).stdout), strict=True))


@pytest.fixture
def study(cpu):
    write_result(
        cpu,
        [
            {"layer": "ffn10", "sqnr_db": 17.0, "gemm_us": 5.0, "cosine": 0.75},
            {"layer": "ffn10", "recipe": "mxfp4", "sqnr_db": -3.5, "gemm_us": 4.0},
            {"layer": "ffn9", "sqnr_db": 12.0, "gemm_us": 9.0, "cosine": 0.5},
            {"layer": "ffn9", "recipe": "mxfp4", "status": "failed", "error": "x is damaged"},
            {"layer": "head[0]", "sqnr_db": math.inf, "gemm_us": 5.0},
            {"layer": "head[0]", "recipe": "mxfp4", "status": "pending"},
        ],
    )
    return cpu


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


OLD_TIMES = {"gemm_us": 8.0, "gemm_p5_us": 7.0, "gemm_p95_us": 9.0, "baseline_us": 24.0}
TIMES = OLD_TIMES | {"layer_us": 12.0, "layer_p5_us": 11.0, "layer_p95_us": 13.0, "launches": 3}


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


def test_the_page_replaces_only_a_page(study):
    (study.path / "own.html").write_text("<!DOCTYPE html>\n<p>My own page, which is long enough.")
    (study.path / "link.html").symlink_to("own.html")
    os.mkfifo(study.path / "pipe")
    files = [path for path in study.path.iterdir() if path.is_file()]
    before = [path.read_bytes() for path in files]
    for name in "out.h5", "own.html", "link.html", "pipe":
        assert f"{name}: it exists" in report(study, "--html", name, status=2).stderr
    assert [path.read_bytes() for path in files] == before
    report(study, "--html", "page.html")
    report(study, "--html", "page.html", "--only", "ffn9")
    text = (study.path / "page.html").read_text()
    assert "ffn9" in text and "ffn10" not in text and "://" not in text


def test_a_page_that_cannot_be_written_leaves_the_old_one(study):
    report(study, "--html", "page.html")
    before = {path: path.read_bytes() for path in study.path.iterdir()}
    done = subprocess.run(
        [study.program, "report", study.out, "--html", study.path / "page.html"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
    )
    assert done.returncode == 3 and b"page.html: cannot write it" in done.stderr
    assert {path: path.read_bytes() for path in study.path.iterdir()} == before


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("no chromium")
    with api.sync_playwright() as playwright:
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def show(browser, cpu):
    """Opens the page of out.h5, which must ask for no other file and log no error."""
    page = browser.new_page(offline=True, viewport={"width": 1280, "height": 900})
    path, complaints, requests = cpu.path / "page.html", [], []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def opened():
        report(cpu, "--html", path)
        page.goto(path.as_uri())
        assert page.get_by_text("Layer error does not prove model accuracy").is_visible()
        assert not re.search(r"NaN|undefined|null|Infinity", page.inner_text("body"))
        return page

    yield opened
    for width in 1280, 420:
        page.set_viewport_size({"width": width, "height": 900})
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CLIPPED_OR_OVERLAPPING) == []
    page.close()
    assert complaints == [] and requests == [path.as_uri()]


CLIPPED_OR_OVERLAPPING = """() => [...document.querySelectorAll(".chart")].flatMap((chart) => {
  const meet = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const labels = [...chart.querySelectorAll("text")], box = (own) => own.getBoundingClientRect();
  const whole = box(chart), inside = (b) => b.left >= whole.left - 1 && b.right <= whole.right + 1;
  return labels
    .filter((a) => !inside(box(a)) || labels.some((b) => a !== b && meet(box(a), box(b))))
    .map((label) => label.textContent);
})"""


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def centres(page, selector):
    boxes = [mark.bounding_box() for mark in page.locator(selector).all()]
    return np.array([(b["x"] + b["width"] / 2, b["y"] + b["height"] / 2) for b in boxes]).T


def test_page_of_one_row(cpu, show):
    cpu.job(f'name = "a"; {GEMM}', top="")
    cpu.run()
    page = show()
    assert texts(page, ".cell") == [f"{cpu.read('results')['sqnr_db'][0]:.1f}"]
    assert page.locator("#depth .point").count() == page.locator("#time .point").count() == 1
    assert texts(page, "#reasons .lines") == ["No layer is bad."]


def test_page_draws_each_figure_in_its_place(cpu, show):
    depths, sqnr, times = [10, 0, 9, 2], [17.5, 21.0, 11.0, 18.0], [30.0, 20.0, 50.0, 45.0]
    rows = zip(depths, sqnr, times, strict=True)
    write_result(cpu, [{"layer": f"ffn{d}", "sqnr_db": s, "layer_us": t} for d, s, t in rows])
    page = show()
    assert texts(page, ".map tbody tr") == ["ffn021.0", "ffn218.0", "ffn911.0", "ffn1017.5"]
    for section, across in ("#depth", depths), ("#time", times):
        x, y = centres(page, f"{section} .point")
        assert np.corrcoef(x, across)[0, 1] > 0.9999 and np.corrcoef(y, sqnr)[0, 1] < -0.9999
    colour = page.locator(".cell.bad").evaluate("cell => cell.style.backgroundColor")
    red, _, blue = map(int, re.findall(r"\d+", colour))
    assert red > 2 * blue
    assert texts(page, "#reasons .why") == [as_json(cpu, "--worst", 1)[0]["reason"]]
    page.hover(".cell.bad")
    assert "output 11.0 dB, Gaussian 17.5 dB" in page.inner_text("#tip")


def test_page_leads_with_the_layers_time_and_offers_the_gemms(cpu, show):
    layer, gemm = [30.0, 20.0, 50.0], [12.0, 19.0, 10.0]
    rows = [{"layer": f"a{i}", "layer_us": layer[i], "gemm_us": gemm[i]} for i in range(3)]
    write_result(cpu, [row | {"sqnr_db": 17.0, "launches": 4} for row in rows])
    page = show()
    assert texts(page, "#recipes td")[-2:] == ["30 µs", "12 µs"]
    page.locator(".cell").first.hover()
    assert "layer 30 µs in 4 kernels, GEMM 12 µs" in page.inner_text("#tip")
    for caption, times in ("layer time", layer), ("GEMM time", gemm):
        assert caption in texts(page, "#time text")
        assert np.corrcoef(centres(page, "#time .point")[0], times)[0, 1] > 0.9999
        page.select_option("#clock", label="Its GEMMs alone")


def test_page_never_mixes_the_two_times(cpu, show):
    write_result(cpu, [OLD_TIMES | {"sqnr_db": 17.0}, TIMES | {"layer": "b", "sqnr_db": 18.0}])
    page = show()
    assert texts(page, "#recipes td")[-2:] == ["–", "8 µs"]
    assert "GEMM time" in texts(page, "#time text") and page.locator("#time .point").count() == 2


def test_page_of_a_released_result(cpu, show):
    shutil.copy(ROOT / "tests/data/format-1.h5", cpu.out)
    page = show()
    assert "GEMM time" in texts(page, "#time text") and page.locator(".whole:visible").count() == 0


def test_page_of_48_layers_by_12_recipes(cpu, show):
    random = np.random.default_rng(0)
    recipes = ["nvfp4", "nvfp4-torchao", "nvfp4-transformer-engine", "nvfp4-compressed-tensors"]
    recipes += ["nvfp4-4over6", "nvfp4-2d", "nvfp4-mse", "mxfp4", "mxfp4-floor", "mxfp4-rceil"]
    recipes += ["mxfp4-ceil", "fp8"]
    rows = [
        {"layer": f"model.layers.{i}.mlp", "recipe": recipe, "op": "mlp"}
        | {"sqnr_db": 13 - r / 4 + 2 * math.sin(i / 5) + random.normal(0, 0.2) + 14 * (r == 11)}
        | {"weight_sqnr_db": float(r), "gemm_us": random.uniform(90, 110) * 1.3**r}
        for i in range(48)
        for r, recipe in enumerate(recipes)
    ]
    write_result(cpu, rows)
    page = show()
    assert texts(page, ".cell") == [f"{row['sqnr_db']:.1f}" for row in rows]
    assert page.locator("#heat .scroll").evaluate("own => own.scrollWidth <= own.clientWidth")
    assert page.locator("#depth .trace").count() == page.locator("#time .major").count() == 12
    bad_layers = page.locator(".map tr:has(.bad)").count()
    assert page.locator("#reasons .line:visible").count() == bad_layers > 0
    for box in page.locator("#recipes input").all()[:10]:
        box.uncheck()
    page.select_option("#figure", label="Weight SQNR")
    assert texts(page, ".cell") == ["10.0", "11.0"] * 48
    assert page.locator("#depth .trace").count() == 2


def test_page_of_failed_pending_and_exact_rows(study, show):
    page = show()
    assert texts(page, ".cell") == ["12.0", "failed", "17.0", "-3.5", "exact", "pending"]
    assert texts(page, "#failures .why") == ["x is damaged"]
    assert "4 done, 1 failed, 1 pending" in page.inner_text("#counts")


def test_page_without_figures(cpu, show):
    write_result(cpu, [{"layer": "a0"}, {"layer": "a1", "status": "pending"}])
    page = show()
    assert texts(page, ".cell") == ["–", "pending"] and page.locator(".chart").count() == 0
    assert texts(page, "#reasons .lines") == ["No layer can be judged."]


def test_page_shows_hostile_names_as_text(cpu, show):
    error = "</script><script>document.title='hit'</script>"
    rows = [{"layer": a, "recipe": b, "weight_recipe": "nvfp4"} for a in HOSTILE for b in HOSTILE]
    rows = [row | {"input_recipe": "none", "sqnr_db": 9.0, "gemm_us": 1.0} for row in rows]
    write_result(cpu, [*rows[:-1], rows[-1] | {"status": "failed", "error": error}])
    page = show()
    assert texts(page, ".map tbody th") == texts(page, ".map thead .name") == HOSTILE
    assert texts(page, "#failures .why") == [error]
    page.locator(".cell").first.hover()
    assert HOSTILE[0] in page.inner_text("#tip")
    assert page.title().startswith("out.h5") and page.locator("img").count() == 0


def test_the_page_names_the_gpu_that_is_rejected(cpu, show):
    cpu.with_fake_gpus(3)
    top = 'distribute = "replicate"; timing = { duration = 1; repeats = 5; }; accept = {};'
    cpu.job('name = "a"; op = "gemm"; input = "random:8x64"; weight = "random:16x64";', top=top)
    cpu.run(ranks=3, status=1, FAKE_CLOCK=1, FAKE_SLOW=2)
    page, host = show(), cpu.rows()[2]["host"]
    assert page.inner_text("#verdict") == f"Rejected: rank 2, {host}, GPU-2, ffff:02:00.0"
    assert page.locator("#devices tbody tr").count() == 3
    assert page.locator("#devices .chart").count() == 4
    assert page.locator("#devices .trace").count() == 12


@pytest.mark.parametrize("ranks", [3, 100])
def test_the_page_has_a_timeline_and_the_traffic_of_each_block(cpu, show, ranks):
    layer = """name = "<b>{i}"; each = { i = [0, 1]; }; op = "mlp"; input = "random:300x64";
        gate_up = "random:8x64x64"; down = "random:8x64x32"; topk_ids = "random:300x2";"""
    cpu.job(layer, top='distribute = "experts";')
    if ranks == 3:
        cpu.run(ranks=ranks)
    else:
        cpu.run("--set", f"estimate={{ ranks = {ranks}; bandwidth = 0.1; }}")
    page = show()
    page.select_option("#block", index=1)
    assert texts(page, "#block option")[1].startswith("<b>1, nvfp4")
    how = "Measured over MPI:" if ranks == 3 else "Estimate from one device:"
    assert texts(page, "#exchange strong") == [how]
    assert page.locator("#exchange rect[data-tip*='dispatch']").count() == ranks
    assert page.locator("#exchange td").count() == (9 if ranks == 3 else 25**2)
    assert page.locator("#clock").is_visible() == (ranks == 3)  # no estimate among measured times
    if ranks == 3:
        sent = cpu.read("timings/<b>1/nvfp4/traffic")[0, 2] / 1024
        assert (
            page.locator("#exchange td")
            .nth(2)
            .get_attribute("data-tip")
            .endswith(f"{sent:.4g} KiB")
        )
