"""A search along a line for a step that meets the strong Wolfe conditions.

It brackets such a step and then narrows the bracket, as in Nocedal and Wright's algorithms 3.5 and
3.6, with cubic interpolation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

_DECREASE, _CURVATURE, _MOST_TRIALS = 1e-4, 0.9, 25


class Trial(NamedTuple):
    """What was found at some distance along the line. `slope` is the loss's, along it."""

    step: float
    loss: float
    slope: float
    grad: torch.Tensor


def _cubic_minimum(a: Trial, b: Trial, lowest: float, highest: float) -> float:
    """Where the cubic through both is least, within bounds. Their middle if it has no minimum."""
    a, b = (a, b) if a.step <= b.step else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.step - b.step)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        share = (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        share = math.nan
    if math.isnan(share):
        return (lowest + highest) / 2
    return min(max(b.step - (b.step - a.step) * share, lowest), highest)


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, step: float, resolution: float
) -> Trial:
    """The best trial found, beginning with `step`. It tells no steps within `resolution` apart."""

    def is_too_high(trial: Trial) -> bool:
        # Written so that a NaN loss is too high.
        return not trial.loss <= start.loss + _DECREASE * trial.step * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    last, trial = start, evaluate(step)
    for count in range(_MOST_TRIALS):
        if is_too_high(trial) or (count > 1 and trial.loss >= last.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.step + 0.01 * (trial.step - last.step)
        last, trial = trial, evaluate(_cubic_minimum(last, trial, nearest, 10 * trial.step))
    else:
        return trial if trial.loss < start.loss else start

    best, other = (trial, last) if trial.loss < last.loss else (last, trial)
    was_near_an_end = False
    for _ in range(count, _MOST_TRIALS):
        left, right = sorted((best.step, other.step))
        if right - left < resolution:
            break
        step, margin = _cubic_minimum(best, other, left, right), 0.1 * (right - left)
        is_near_an_end = min(right - step, step - left) < margin
        # Twice near an end would hardly narrow the bracket.
        if is_near_an_end and (was_near_an_end or not left < step < right):
            step = right - margin if right - step < step - left else left + margin
            is_near_an_end = False
        was_near_an_end, trial = is_near_an_end, evaluate(step)
        if is_too_high(trial) or trial.loss >= best.loss:
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.step - best.step) >= 0 else other
    return best
