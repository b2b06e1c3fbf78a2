"""`fp4run report --html`: the page, in a real browser."""

import math
import os
import re
import resource
import shutil
import subprocess

import numpy as np
import pytest
from conftest import ROOT
from reports import GEMM, HOSTILE, OLD_TIMES, TIMES, as_json, report, write_result, write_study


@pytest.fixture
def study(cpu):
    return write_study(cpu)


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
