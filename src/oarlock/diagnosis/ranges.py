"""Each layer's range of true values and gradients."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from oarlock.diagnosis.tracing import Measured, TracedRun


class Spread(NamedTuple):
    """Magnitudes other than zero. Nine tenths of them lie from `low` to `high`."""

    least: float
    low: float
    high: float
    peak: float
    is_half: bool

    def times(self, scale: float) -> Spread:
        least, low, high, peak = (each * scale for each in self[:4])
        return Spread(least, low, high, peak, self.is_half)


class LayerRange(NamedTuple):
    """One row of the chart. A spread is None if there are only zeros."""

    layer: str | None
    values: Spread | None
    gradients: Spread | None


def layer_ranges(traces: Iterable[TracedRun]) -> list[LayerRange]:
    """For the ops that each layer runs itself, in the order that the layers start."""
    found = defaultdict[str | None, tuple[list[Measured], list[Measured]]](lambda: ([], []))
    for step in (step for trace in traces for step in trace.steps):
        values, gradients = found[step.where.layer]
        values += step.outputs
        gradients += step.gradients.values()
    return [LayerRange(layer, *map(_spread, pair)) for layer, pair in found.items()]


def _spread(tensors: list[Measured]) -> Spread | None:
    """Of those that are half, if any is. The limits mean nothing to the others."""
    tensors = [each for each in tensors if each.true.typical]
    half = [each for each in tensors if each.is_half]
    summaries = [each.true for each in half or tensors]
    if not summaries:
        return None
    least, peak = min(each.least for each in summaries), max(each.peak for each in summaries)
    sizes = np.abs(np.concatenate([each.sample for each in summaries]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    low, high = np.quantile(sizes, (0.05, 0.95)).tolist() if sizes.size else (least, peak)
    return Spread(min(least, low), low, high, peak, bool(half))
