"""Each layer's range of values and gradients, in float32."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oarlock.diagnosis.summaries import Summary
from oarlock.diagnosis.tracing import Trace


class Spread(NamedTuple):
    """Magnitudes other than zero. The ends are exact, and nine tenths lie from `low` to `high`."""

    least: float
    low: float
    high: float
    peak: float


class LayerRange(NamedTuple):
    layer: str | None
    values: Spread | None
    gradients: Spread | None


def layer_ranges(traces: Iterable[Trace]) -> list[LayerRange]:
    """For the ops that each layer runs itself, in the order that the layers start."""
    found = defaultdict[str | None, tuple[list[Summary], list[Summary]]](lambda: ([], []))
    for step in (step for trace in traces for step in trace.steps):
        values, gradients = found[step.where.layer]
        values += [each.actual for each in step.outputs]
        gradients += [each.actual for each in step.gradients.values()]
    return [LayerRange(layer, *map(_spread, pair)) for layer, pair in found.items()]


def _spread(summaries: list[Summary]) -> Spread | None:
    summaries = [each for each in summaries if each.peak]
    if not summaries:
        return None
    least, peak = min(each.least for each in summaries), max(each.peak for each in summaries)
    sizes = np.abs(np.concatenate([each.sample for each in summaries]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    low, high = np.quantile(sizes, (0.05, 0.95)).tolist() if sizes.size else (least, peak)
    return Spread(min(least, low), low, high, peak)
