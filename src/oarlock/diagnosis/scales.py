"""The loss scales that fit a model's gradients into the range of a half type."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.diagnosis.limits import HEADROOM, Limits
from oarlock.diagnosis.summaries import Summary
from oarlock.diagnosis.tracing import TracedRun
from oarlock.diagnosis.trials import CLOSE_MISS, Trial, Trials

# `GradScaler` starts at the first, and goes no higher than the second.
USUAL_SCALE, _MOST_SCALE = 2.0**16, 2.0**64
_ONE = Summary((), np.ones(1), 0, 0, 1.0, 1.0, 1.0)


class ScaleRange(NamedTuple):
    """Powers of two. Both ends were run, and came within tolerance."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{power_of_two(self.low)} to {power_of_two(self.high)}"


def power_of_two(scale: float) -> str:
    """A scale as Python would spell it, such as `2**16`."""
    return f"{scale:g}" if scale <= 2 else f"2**{round(math.log2(scale))}"


def gradients_in(traces: Iterable[TracedRun], only_half: bool = True) -> Iterator[Summary]:
    """The true gradients, the loss's own among them."""
    for trace in traces:
        if trace.loss is not None and (trace.loss.is_half or not only_half):
            yield _ONE
        for each in (each for step in trace.steps for each in step.gradients.values()):
            if not only_half:
                yield each.actual
            elif each.is_half and each.expected is not None:
                yield each.expected


def predicted_range(
    gradients: Iterable[Summary], limits: Limits, passed: float = 1.0
) -> ScaleRange:
    """Its ends are crossed if no scale suits them all. Neither is below 1.

    A gradient that no scale can fit has no say. Nor has one that overflows at a scale which
    `passed`, as it then cannot matter to any parameter.
    """
    low, high = 1.0, _MOST_SCALE
    for each in filter(lambda each: each.typical, gradients):
        if (least := limits.faint / each.typical) <= _MOST_SCALE:
            low = max(low, least)
        if (most := limits.largest / each.peak) >= passed:
            high = min(high, max(most / HEADROOM, passed))
    return ScaleRange(2.0 ** math.ceil(math.log2(low)), 2.0 ** math.floor(math.log2(high)))


def preferred_scale(scales: ScaleRange, limits: Limits) -> float:
    """Where a dynamic scaler would soon settle, unless that is too near the low end."""
    if limits.name == "bfloat16":
        return 1.0
    return min(scales.high, max(USUAL_SCALE, 16 * scales.low))


def best_scaled(trials: Trials, plan: PrecisionPlan, guess: float, limits: Limits) -> Trial:
    """A traced trial that passes, or whose failure is not for want of a better loss scale."""
    trial = trials.run(plan, guess, is_traced=True)
    if trial.passed or trial.loss_error > trial.tolerance.loss:
        return trial
    scale = preferred_scale(predicted_range(gradients_in(trial.traces), limits), limits)
    if scale != guess:
        trial = trials.run(plan, scale, is_traced=True)
    # A term inside some op's backward may be larger than any gradient that comes out of it.
    if trial.gradient_error == math.inf:
        for lower in dict.fromkeys(max(scale / each, 1.0) for each in (16, 1024, scale)):
            if lower < scale and trials.run(plan, lower).gradient_error < math.inf:
                return trials.run(plan, lower, is_traced=True)
    return trial


def safe_range(trials: Trials, passed: Trial, limits: Limits) -> ScaleRange:
    """The scales at which runs are about as accurate as `passed`, up to the predicted high end."""
    if not trials.has_gradients:
        return ScaleRange(1.0, _MOST_SCALE)

    def is_safe(power: int) -> bool:
        return trials.run(passed.plan, 2.0**power).is_nearly_as_good(passed.miss, CLOSE_MISS)

    def furthest(bound: float) -> float:
        good, bad = round(math.log2(passed.scale)), round(math.log2(bound))
        if good == bad or is_safe(bad):
            return bound
        while abs(good - bad) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if is_safe(middle) else (good, middle)
        return 2.0**good

    # The low end cannot be predicted, as the faintest gradients may matter to no parameter.
    high = predicted_range(gradients_in(passed.traces), limits, passed.scale).high
    return ScaleRange(furthest(1.0), furthest(high))
