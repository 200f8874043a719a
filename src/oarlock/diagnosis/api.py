"""`diagnose`: checks its arguments, runs the trials, and gathers the report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from oarlock.amp.casting import auto_cast, checked_level
from oarlock.amp.float8 import Float8, checked_float8
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import HALF_TYPES, DTypeLike
from oarlock.core.errors import checked_number
from oarlock.diagnosis.causes import Reading, non_finite_origin
from oarlock.diagnosis.findings import Finding, Kind
from oarlock.diagnosis.float8 import Float8Search
from oarlock.diagnosis.limits import Limits
from oarlock.diagnosis.ranges import layer_ranges
from oarlock.diagnosis.report import Errors, Report
from oarlock.diagnosis.scales import (
    USUAL_SCALE,
    ScaleRange,
    best_scaled,
    gradients_in,
    power_of_two,
    predicted_range,
    preferred_scale,
    safe_range,
)
from oarlock.diagnosis.search import Search
from oarlock.diagnosis.tracing import TracedRun
from oarlock.diagnosis.trials import LossFunction, Tolerance, Trial, Trials
from oarlock.nn import Layer

# Rounding flips a few ReLUs, so even a healthy model's gradients are off by several percent.
_GRADIENT_TOLERANCE = {torch.float16: 0.15, torch.bfloat16: 0.35}
_FLOAT8_TOLERANCE = 0.35
_LOSS_SHARE = 0.1


def diagnose(
    model: Layer,
    loss_fn: LossFunction | Sequence[LossFunction],
    dtype: DTypeLike = "float16",
    level: str = "O2",
    *,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    use_promote: bool = True,
    tolerance: float | None = None,
    float8: str | None = None,
    float8_include: Any = None,
    float8_exclude: Any = None,
) -> Report:
    """Finds where mixed precision departs from float32, and a verified plan that mends it.

    `loss_fn()` runs the float32 model on one fixed batch and returns the loss. A list of such
    functions gives several batches. Weights, gradients, buffers and random state are left as they
    were. The other settings are `auto_cast`'s.

    `tolerance` is the relative error allowed in each layer's gradients: by default 0.15 in float16
    and 0.35 in bfloat16. The loss is allowed a tenth of it. The default widens, to at most 0.75,
    for layers whose float32 gradients move far when only the weights are rounded, unless one op is
    to blame for that. The report says when it did.

    With `float8`, it goes on to measure what underflows in each linear layer, and the plan also
    names the layers that must stay in half. The default tolerance is then 0.35.
    """
    batches = _checked_batches(model, loss_fn)
    level = checked_level(level, ("OD", "O1", "O2"))
    lists = (custom_white_list, custom_black_list)
    policy = auto_cast(True, *lists, level, dtype, use_promote)._policy
    assert policy is not None
    setting = checked_float8(float8, float8_include, float8_exclude)
    allowed = _GRADIENT_TOLERANCE[policy.half]
    if tolerance is not None:
        allowed = checked_number("tolerance", tolerance, above=0, below=1)
    limits = Limits.of(policy.half)
    no_plan = PrecisionPlan(type(model).__name__, limits.name, level)

    trials = Trials(model, batches, policy, Tolerance(allowed * _LOSS_SHARE, allowed))
    _check_that_it_ran(model, trials.reference_traces)
    report = Report(no_plan, trials.tolerance, len(batches), limits, policy)
    if broken := [each.trace for each in trials.references if each.trace and not each.is_finite()]:
        report.findings = [*dict.fromkeys(filter(None, map(non_finite_origin, broken)))]
        report._ranges = layer_ranges(trials.reference_traces)
        return report

    plain = best = _without_plan(trials, no_plan, limits, may_widen=tolerance is None)
    report.tolerance, report.unjudged_layers = trials.tolerance, trials.noisy_layers
    if not plain.passed:
        search = Search(trials, plain, limits)
        best, report.findings = search.best, search.findings()
    report.plan, report.verified = best.plan if best.passed else no_plan, best.passed
    report.errors, report.errors_with_plan = _errors(plain), _errors(best)
    report.half_flops, report._scale = _half_share(best if best.passed else plain), plain.scale
    report._ranges, report._has_gradients = layer_ranges(plain.traces), trials.has_gradients
    if best.passed:
        report.loss_scale_with_plan = scales = safe_range(trials, best, limits)
        report._scale = max(preferred_scale(scales, limits), scales.low)
        report.loss_scale = scales if plain.passed else None
        if plain.passed and scales.low > USUAL_SCALE:
            report.findings = [_needs_large_scale(plain, scales, limits)]
    if setting is not None and best.passed:
        if tolerance is None:
            trials.tolerance = _for_float8(trials.tolerance)
        _add_float8(report, trials, setting, needs_plan=not plain.passed)
    return report


def _for_float8(tolerance: Tolerance) -> Tolerance:
    widened = {layer: x for layer, x in tolerance.widened.items() if x > _FLOAT8_TOLERANCE}
    return Tolerance(_FLOAT8_TOLERANCE * _LOSS_SHARE, _FLOAT8_TOLERANCE, widened)


def _add_float8(report: Report, trials: Trials, setting: Float8, needs_plan: bool) -> None:
    search = Float8Search(trials, report.plan, report._scale, setting)
    report.tolerance, report.underflow = trials.tolerance, search.underflow
    report.verified = search.best.passed
    report.plan = (search.best if report.verified else search.plain).plan
    report.errors_with_plan, report._float8 = _errors(search.best), setting
    report.findings += search.findings()
    if not needs_plan:
        report.errors = _errors(search.plain)
    if not search.plain.passed:
        report.loss_scale = None
    if not search.best.passed:
        report.loss_scale_with_plan = None


def _checked_batches(model: Any, loss_fn: Any) -> list[LossFunction]:
    if not isinstance(model, Layer):
        raise TypeError(f"model must be a Layer, got {type(model).__name__}")
    if active_mode().is_recording:
        raise RuntimeError(
            "diagnose runs in eager mode. Its plan then serves static graphs and to_static too"
        )
    batches = list(loss_fn) if isinstance(loss_fn, list | tuple) else [loss_fn]
    if not batches:
        raise ValueError("loss_fn is an empty list")
    for each in batches:
        if not callable(each):
            raise TypeError(
                "loss_fn must be a function that takes no arguments and returns the loss, or a "
                f"list of them, got {type(each).__name__}"
            )
    for path, parameter in model.named_parameters():
        if unwrap(parameter).dtype in HALF_TYPES:
            raise ValueError(
                f"diagnose needs the float32 model, but {path} is {parameter.dtype.label}: call "
                "it before decorate, or on copy.deepcopy(model).astype('float32')"
            )
    return batches


def _check_that_it_ran(model: Layer, traces: list[TracedRun]) -> None:
    steps = [step for trace in traces for step in trace.steps]
    if not steps:
        raise ValueError("loss_fn ran no op: it must run the model, not return an earlier loss")
    if model.parameters() and not any(each.name for step in steps for each in step.inputs):
        raise ValueError(
            f"loss_fn read no parameter of the {type(model).__name__} that diagnose was given: it "
            "must run that very model, and not a copy"
        )


def _without_plan(trials: Trials, no_plan: PrecisionPlan, limits: Limits, may_widen: bool) -> Trial:
    """A trial that fails only if neither the loss scale nor the model's own noise is to blame."""
    # Until a mixed run shows which gradients are half, all are taken to be.
    scales = predicted_range(gradients_in(trials.reference_traces, only_half=False), limits)
    trial = best_scaled(trials, no_plan, preferred_scale(scales, limits), limits)
    if trial.passed:
        return trial

    def shows_a_cause(trace: TracedRun) -> bool:
        return any(Reading(trace, limits, 1.0, trials.tolerance.gradient).forward_suspects())

    changes = [trials.rule_out_chance(), may_widen and trials.allow_for_sensitivity(shows_a_cause)]
    return trials.run(no_plan, trial.scale, is_traced=True) if any(changes) else trial


def _needs_large_scale(trial: Trial, scales: ScaleRange, limits: Limits) -> Finding:
    faintness = [
        (each.true.typical, step)
        for trace in trial.traces
        for step in reversed(trace.steps)
        for each in step.gradients.values()
        if each.is_half and each.true.typical
    ]
    faint = (pair for pair in faintness if pair[0] * USUAL_SCALE < limits.faint)
    typical, step = next(faint, min(faintness, key=lambda pair: pair[0]))
    explanation = (
        f"From here back, gradients are about {typical:.1g} or less. They fade to zero at the "
        f"loss scale that GradScaler starts from, and need at least {power_of_two(scales.low)}."
    )
    return Finding.at(step, Kind.GRADIENT_UNDERFLOW, explanation)


def _errors(trial: Trial) -> Errors:
    """The worst layer is one that is beyond its tolerance, if any is."""
    errors = trial.gradient_errors
    beyond = [layer for layer, error in errors.items() if error > trial.tolerance.of(layer)]
    worst = max(beyond or errors, key=errors.__getitem__, default=None)
    return Errors(trial.loss_error, 0.0 if worst is None else errors[worst], worst)


def _half_share(trial: Trial) -> float:
    steps = [step for trace in trial.traces for step in trace.steps]
    return sum(each.flops for each in steps if each.is_half) / (sum(x.flops for x in steps) or 1)
