"""The page that `fp4run quantize` leaves behind. It has no scripts, and needs no network."""

import html
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fp4run.study.ranking import Cost

MIB = 1 << 20
SHOWN_ROWS = 20
WIDTH, HEIGHT, MARGIN = 720, 340, 56
STYLE = """
:root { color-scheme: light dark; --accent: #2f7ed8; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 760px; margin: 2em auto; padding: 0 1em; }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15em .8em; text-align: right; border-bottom: 1px solid #8884; }
th:first-child, td:first-child { text-align: left; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
line { stroke: #8884; } circle { fill: var(--accent); }
polyline { fill: none; stroke: var(--accent); stroke-dasharray: 4 3; }
"""


@dataclass
class Findings:
    model: str
    format: str
    calibration_tokens: int
    source_bytes: int
    measured: list[dict[str, Any]]  # with nothing spared, and then as chosen if that differs
    costs: list[Cost]
    spared: list[str]
    unloadable: list[str]
    smoothing: dict[str, Any]
    rows: list[dict[str, Any]]  # of the result
    experts: list[dict[str, Any]]

    def saved_bytes(self, cost: Cost) -> float:
        return cost.weights * (2 - (17 / 32 if self.format == "mxfp4" else 9 / 16))

    @property
    def labels(self) -> list[str]:
        return ["nothing spared", "chosen"][-len(self.measured) :]


def number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def table(head: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(own))}</{tag}>" for own in cells)

    return "\n".join(["<table>", line("th", head), *(line("td", row) for row in rows), "</table>"])


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def estimated_curve(findings: Findings) -> list[tuple[float, float]]:
    """Sparing one layer after another, if each took its share of the measured KL with it."""
    first, costs = findings.measured[0], sorted(findings.costs, key=lambda cost: -cost.density)
    total = sum(cost.kl or 0 for cost in costs) or 1
    sizes = itertools.accumulate(map(findings.saved_bytes, costs), initial=first["bytes"])
    shares = itertools.accumulate((cost.kl or 0 for cost in costs), initial=0)
    return [(x, (first["kl"] or 0) * (1 - y / total)) for x, y in zip(sizes, shares, strict=True)]


def axis_end(largest: float) -> float:
    """A little above it, such that a quarter of it is a round number."""
    power = 10.0 ** math.floor(math.log10(largest or 1) - 1)
    ends = (4 * step * power for step in (3, 4, 5, 6, 8, 10, 15, 20, 25, 30))
    return next(end for end in ends if end >= 1.1 * largest)


def chart(findings: Findings) -> str:
    curve = estimated_curve(findings)
    points = {"bf16": (findings.source_bytes, 0.0)}
    for label, own in zip(findings.labels, findings.measured, strict=True):
        points[label] = own["bytes"], own["kl"] or 0
    sizes, kls = zip(*curve, *points.values(), strict=True)
    right, top = MIB * axis_end(max(sizes) / MIB), axis_end(max(kls))

    def at(size: float, kl: float) -> tuple[int, int]:
        across, up = size / right * (WIDTH - 2 * MARGIN), kl / top * (HEIGHT - MARGIN - 20)
        return round(MARGIN + across), round(HEIGHT - MARGIN - up)

    def text(x: int, y: int, words: str, anchor: str = "middle") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'

    parts = [text(WIDTH // 2, HEIGHT - 14, "size in MiB"), text(MARGIN - 6, 10, "KL", "end")]
    for share in (step / 4 for step in range(5)):
        x, y = at(share * right, share * top)
        parts.append(f'<line x1="{MARGIN}" x2="{WIDTH - MARGIN}" y1="{y}" y2="{y}"/>')
        parts.append(text(MARGIN - 6, y + 4, f"{share * top:.3g}", "end"))
        parts.append(text(x, HEIGHT - MARGIN + 18, f"{share * right / MIB:g}"))
    path = " ".join("{},{}".format(*at(*point)) for point in curve)
    parts.append(f'<polyline points="{path}"/>')
    for label, point in points.items():
        x, y = at(*point)
        parts.append(f'<circle cx="{x}" cy="{y}" r="5"/>{text(x + 9, y - 6, label, "start")}')
    head = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="KL against size">'
    return "\n".join([head, *parts, "</svg>"])


def size_section(findings: Findings) -> list[str]:
    last = findings.measured[-1]
    forms = {"kl": ".4f", "kl_error": ".4f", "kl_p99": ".3f", "top1": ".1%", "perplexity": ".2f"}
    rows = [
        [label, f"{own['bytes'] / MIB:.1f}", *(number(own[key], f) for key, f in forms.items())]
        for label, own in zip(findings.labels, findings.measured, strict=True)
    ]
    base = number(last["base_perplexity"], ".2f")
    rows.append(["bf16", f"{findings.source_bytes / MIB:.1f}", "0", "", "0", "100%", base])
    return [
        "<h2>KL against size</h2>",
        paragraph(
            f"Points are measured on {last['tokens']} tokens that were kept aside; other kinds of "
            "text give more. The dashed line is an estimate for sparing more and more layers."
        ),
        chart(findings),
        table(["checkpoint", "MiB", "KL", "±", "99th percentile", "top-1", "perplexity"], rows),
    ]


def layer_section(findings: Findings) -> list[str]:
    sqnr = {row["layer"]: row["sqnr_db"] for row in findings.rows}
    rows = (
        [
            cost.layer,
            number(cost.kl, ".5f"),
            f"{findings.saved_bytes(cost) / MIB:.2f}",
            number(sqnr.get(cost.layer), ".1f"),
            "bf16" if cost.layer in findings.spared else findings.format,
        ]
        for cost in findings.costs[:SHOWN_ROWS]
    )
    return [
        "<h2>The costliest layers</h2>",
        paragraph("The KL of the model with that layer alone quantized, on calibration tokens."),
        table(["layer", "KL alone", "MiB to spare it", "SQNR in dB", "stored as"], rows),
    ]


def expert_section(findings: Findings) -> list[str]:
    kl = {cost.layer: cost.kl or 0 for cost in findings.costs}
    experts = [own for own in findings.experts if own["sqnr_db"] is not None]
    noises = [own["rows"] * 10 ** (-own["sqnr_db"] / 10) for own in experts]
    totals = dict.fromkeys((own["layer"] for own in experts), 0.0)
    for own, noise in zip(experts, noises, strict=True):
        totals[own["layer"]] += noise
    costs = [
        kl.get(e["layer"], 0) * n / totals[e["layer"]] for e, n in zip(experts, noises, strict=True)
    ]
    worst = sorted(zip(costs, experts, strict=True), key=lambda pair: -pair[0])[:SHOWN_ROWS]
    rows = (
        [own["layer"], own["expert"], f"{cost:.5f}", own["rows"], f"{own['sqnr_db']:.1f}"]
        for cost, own in worst
    )
    return [
        "<h2>The costliest experts</h2>",
        paragraph(
            "An estimate: each layer's KL, shared by its experts' tokens and relative errors."
        ),
        table(["layer", "expert", "estimated KL", "tokens", "SQNR in dB"], rows),
    ]


def choice_section(findings: Findings) -> list[str]:
    notes: dict[str, list[str]] = {}
    for row in findings.rows:
        for note in filter(lambda own: "GPTQ" in own, row["notes"].split("; ")):
            notes.setdefault(note, []).append(row["layer"])
    skipped = findings.smoothing["skipped"].items()
    items = [
        f"{findings.format}, fitted by GPTQ to {findings.calibration_tokens} tokens.",
        f"Smoothing made {findings.smoothing['folded']} folds.",
        *(f"It skipped {name} in {len(blocks)} blocks." for name, blocks in skipped),
        *(f"{note[0].upper()}{note[1:]}: {', '.join(layers)}." for note, layers in notes.items()),
        f"Spared, in bf16: {', '.join(findings.spared) or 'none'}.",
    ]
    if findings.unloadable:
        items.append(f"In bf16 for the loaders' sake: {', '.join(findings.unloadable)}.")
    listed = "".join(f"<li>{html.escape(item)}</li>" for item in items)
    return ["<h2>What was chosen</h2>", f"<ul>{listed}</ul>"]


def render(findings: Findings) -> str:
    title = html.escape(f"{findings.model} in {findings.format}")
    head = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>",
    ]
    experts = expert_section(findings) if findings.experts else []
    sections = *size_section(findings), *layer_section(findings), *experts
    return "\n".join([*head, *sections, *choice_section(findings), ""])
