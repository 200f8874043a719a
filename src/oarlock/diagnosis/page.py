"""The report as HTML, with no script and nothing to fetch. All of the user's text is escaped."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape
from importlib.resources import files

from oarlock.diagnosis.findings import Finding
from oarlock.diagnosis.limits import Limits, figure, power_of_two
from oarlock.diagnosis.ranges import LayerRange, Spread
from oarlock.diagnosis.report import PLAN_INTRODUCTION, Report, shown_path

_MOST_TICKS = 8


def whole_page(report: Report) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{escape(report._headline())}</title>\n"
        f'<body style="margin: 0">\n{fragment(report)}\n</body>\n</html>\n'
    )


def fragment(report: Report) -> str:
    """Its styles apply only inside it, so it can stand in a notebook."""
    style = files("oarlock.diagnosis").joinpath("page.css").read_text(encoding="utf-8")
    parts = [_tag("h1", report._headline()), _tag("p", report._symptoms())]
    if report.findings:
        parts += [_tag("h2", "Findings"), *map(_finding, report.findings, range(1, 1 << 30))]
    if verdict := report._verdict():
        parts += [_tag("h2", "Plan"), _tag("p", f"{verdict} {report._scales()}")]
    parts += [_tag("p", each) for each in report._caveats()]
    if report.plan:
        entries = "".join(_tag("li", each) for each in report._entries())
        parts += [_tag("p", f"It {PLAN_INTRODUCTION}"), f"<ul>{entries}</ul>"]
    if usage := report._usage():
        parts.append(_tag("pre", usage))
    parts += _chart(report)
    body = "\n".join(parts)
    return (
        f'<div class="oarlock-report">\n<style>\n{style}</style>\n<main>\n{body}\n</main>\n</div>'
    )


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def _badge(number: int) -> str:
    return _tag("b", str(number), "badge")


def _finding(finding: Finding, number: int) -> str:
    code = "" if finding.code is None else _tag("pre", finding.code)
    return (
        f'<section class="finding"><h3>{_badge(number)}{escape(finding.title)}</h3>'
        f"{_tag('p', f'{shown_path(finding.file)}:{finding.line}', 'quiet')}{code}"
        f"{_tag('p', finding.explanation)}</section>"
    )


class _Axis:
    """Powers of ten, wide enough for the bulk of the data and for float16's limits."""

    def __init__(self, spreads: Iterable[Spread | None], limits: Limits) -> None:
        present = [each for each in spreads if each is not None]
        present = [each for each in present if each.is_half] or present
        self.limits = limits
        low = math.floor(math.log10(min([1e-9, *(each.low / 10 for each in present)])))
        high = math.ceil(math.log10(max([1e6, *(each.peak * 3 for each in present)])))
        self.step = math.ceil((high - low) / _MOST_TICKS)
        self.low, self.high = low, high

    def at(self, size: float) -> float:
        share = (math.log10(size) - self.low) / (self.high - self.low)
        return 100 * min(max(share, 0.0), 1.0)

    def span(self, kind: str, start: float, end: float) -> str:
        left, right = self.at(start), self.at(end)
        if right <= left and kind.startswith("zone"):
            return ""
        return f'<i class="{kind}" style="left:{left:.1f}%;width:{right - left:.1f}%"></i>'

    def ticks(self) -> str:
        powers = (each for each in range(self.low + 1, self.high) if each % self.step == 0)
        return "".join(
            f'<span style="left:{self.at(10.0**each):.1f}%">10<sup>{each}</sup></span>'
            for each in powers
        )

    def track(self, spread: Spread | None, marks: list[int]) -> str:
        limits = self.limits
        shapes = [
            self.span("zone lost", 1e-300, limits.least),
            self.span("zone coarse", limits.least, limits.least_normal),
            self.span("zone lost", limits.largest, 1e300),
        ]
        label, kind = "none", "track" if spread and spread.is_half else "track wide"
        if spread is not None:
            label = f"{spread.least:.2g} to {spread.peak:.3g}"
            label += f"; most from {spread.low:.2g} to {spread.high:.2g}"
            shapes += [
                self.span("whisker", spread.least, spread.peak),
                self.span("bar", spread.low, spread.high),
            ]
            if spread.is_half and spread.peak > limits.largest:
                shapes.append(self.span("bar beyond", max(limits.largest, spread.low), spread.peak))
            if spread.is_half and spread.low < limits.least:
                shapes.append(self.span("bar beyond", spread.low, min(limits.least, spread.high)))
        return (
            f'<td class="marks">{"".join(map(_badge, marks))}</td>'
            f'<td><div class="{kind}" role="img" aria-label="{label}" title="{label}">'
            f"{''.join(shapes)}</div></td>"
        )


def _chart(report: Report) -> Iterator[str]:
    limits, scale = report._limits, report._scale
    rows = [
        each._replace(gradients=each.gradients and each.gradients.times(scale))
        for each in report._ranges
    ]
    values = _Axis((each.values for each in rows), limits)
    gradients = _Axis((each.gradients for each in rows), limits)
    width = min(max([18, *(0.72 * len(each.layer or "") for each in rows)]), 40)
    scaled = "" if scale == 1 else f", times a loss scale of {power_of_two(scale)}"
    yield _tag("h2", f"Each layer's true magnitudes, against the range of {limits.name}")
    yield (
        '<p class="legend quiet"><span><i class="bar"></i>nine tenths of the elements</span>'
        '<span><i class="whisker"></i>all but zeros</span>'
        '<span class="wide"><i class="bar"></i>float32 even without a plan</span>'
        f'<span><i class="zone coarse"></i>fewer digits: below {limits.least_normal:.1g}</span>'
        f'<span><i class="zone lost"></i>zero below {limits.least:.1g}, '
        f"inf above {figure(limits.largest)}</span></p>"
    )
    yield (
        f'<table><thead><tr><th style="width:{width:.0f}%">Layer</th><th class="marks"></th>'
        f'<th>Values<div class="ticks">{values.ticks()}</div></th><th class="marks"></th>'
        f'<th>Gradients{scaled}<div class="ticks">{gradients.ticks()}</div></th></tr></thead>'
        "<tbody>"
    )
    marks = defaultdict[tuple[str | None, bool], list[int]](list)
    for number, finding in enumerate(report.findings, 1):
        for layer in (finding.layer, *finding.other_layers):
            marks[layer, finding.kind.is_in_backward].append(number)
    for row in rows:
        forward, backward = marks[row.layer, False], marks[row.layer, True]
        yield (
            f'<tr class="{"marked" if forward or backward else ""}">'
            f'<th class="name" scope="row">{_name(row, report)}</th>'
            f"{values.track(row.values, forward)}{gradients.track(row.gradients, backward)}</tr>"
        )
    yield "</tbody></table>"


def _name(row: LayerRange, report: Report) -> str:
    if row.layer:
        return escape(row.layer).replace(".", ".<wbr>")
    return _tag("em", "outside the model" if row.layer is None else f"{report.plan.model} itself")
