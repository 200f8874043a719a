"""The page's chart: each layer's values and gradients, against the range of the half type."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape

from oarlock.diagnosis.findings import Finding
from oarlock.diagnosis.limits import Limits, figure
from oarlock.diagnosis.markup import badge, tag
from oarlock.diagnosis.ranges import LayerRange, Spread
from oarlock.diagnosis.scales import power_of_two

_MOST_TICKS = 8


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
            f'<td class="marks">{"".join(map(badge, marks))}</td>'
            f'<td><div class="{kind}" role="img" aria-label="{label}" title="{label}">'
            f"{''.join(shapes)}</div></td>"
        )


def chart(
    model: str,
    ranges: Iterable[LayerRange],
    findings: Iterable[Finding],
    limits: Limits,
    scale: float,
) -> Iterator[str]:
    """Lines of HTML, with a row for each layer. Gradients are shown times the loss `scale`."""
    rows = [
        each._replace(gradients=each.gradients and each.gradients.times(scale)) for each in ranges
    ]
    values = _Axis((each.values for each in rows), limits)
    gradients = _Axis((each.gradients for each in rows), limits)
    width = min(max([18, *(0.72 * len(each.layer or "") for each in rows)]), 40)
    scaled = "" if scale == 1 else f", times a loss scale of {power_of_two(scale)}"
    yield tag("h2", f"Each layer's true magnitudes, against the range of {limits.name}")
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
    for number, finding in enumerate(findings, 1):
        for layer in (finding.layer, *finding.other_layers):
            marks[layer, finding.kind.is_in_backward].append(number)
    for row in rows:
        forward, backward = marks[row.layer, False], marks[row.layer, True]
        yield (
            f'<tr class="{"marked" if forward or backward else ""}">'
            f'<th class="name" scope="row">{_name(row, model)}</th>'
            f"{values.track(row.values, forward)}{gradients.track(row.gradients, backward)}</tr>"
        )
    yield "</tbody></table>"


def _name(row: LayerRange, model: str) -> str:
    if row.layer:
        return escape(row.layer).replace(".", ".<wbr>")
    return tag("em", "outside the model" if row.layer is None else f"{model} itself")
