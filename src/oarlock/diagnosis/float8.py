"""Measures a model's float8 layers, and finds those that must stay in half.

It starts from a plan that passes in half, so keeping every layer there is sure to pass too.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from oarlock.amp.float8 import Float8
from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.amp.plans.statements import running_statement
from oarlock.core.access import unwrap
from oarlock.core.errors import user_frame
from oarlock.core.op import Op
from oarlock.core.tensor import Tensor
from oarlock.diagnosis.findings import Finding, Kind
from oarlock.diagnosis.tracing import Where
from oarlock.diagnosis.trials import Trial, Trials
from oarlock.kernels.float8 import RECIPES, Scaling, dequantized, quantized
from oarlock.nn import Layer

_MOST_PRUNING_RUNS = 40
# A sound tensor loses a percent or so, and those are its least important elements.
_HARMFUL_UNDERFLOW = 0.1


class Underflow(NamedTuple):
    """The shares of a layer's nonzero elements that float8 makes zero, in its worst call."""

    input: float
    weight: float
    gradient: float


@dataclass
class _Measures:
    where: Where
    statement: str | None
    underflow: Underflow
    # The error of the worst of its three products.
    error: float = 0.0

    def rounded(self, name: str, x: torch.Tensor, scaling: Scaling) -> torch.Tensor:
        result = dequantized(quantized(x, scaling))
        lost = int(((result == 0) & (x != 0)).sum()) / max(int(x.count_nonzero()), 1)
        self.underflow = self.underflow._replace(**{name: max(lost, getattr(self.underflow, name))})
        return result

    def compare(self, found: torch.Tensor, exact: torch.Tensor) -> None:
        """Row by row, since the outlier that sets a scale would hide the others in a norm."""
        found, exact = found.double(), exact.double()
        errors = ((found - exact).norm(dim=1) / exact.norm(dim=1))[exact.any(1)]
        if len(errors):
            self.error = max(self.error, float(errors.nan_to_num(1.0).clamp(max=1).mean()))


@dataclass(frozen=True, kw_only=True)
class _Measuring(Float8):
    paths: Mapping[Layer, str]
    measures: dict[str, _Measures] = field(default_factory=dict)

    def product(self, op: Op, layer: Layer | None, *arguments: Any) -> Tensor:
        result = super().product(op, layer, *arguments)
        if layer is None or layer not in self.paths:
            return result
        path, (frame, _) = self.paths[layer], user_frame()
        where = Where(op.name, path, frame.f_code.co_filename, frame.f_lineno)
        own = self.measures.setdefault(
            path, _Measures(where, running_statement(frame), Underflow(0, 0, 0))
        )
        recipe, (x, weight, _, is_transposed, _) = RECIPES[self.recipe], arguments
        x, weight = _rows(unwrap(x)), _rows(unwrap(weight).mT if is_transposed else unwrap(weight))
        matrix = own.rounded("weight", weight, recipe.weight)
        own.compare(own.rounded("input", x, recipe.input) @ matrix, x @ weight)

        def measure_backward(seed: torch.Tensor) -> None:
            seed = _rows(seed)
            own.compare(own.rounded("gradient", seed, recipe.seed) @ matrix.mT, seed @ weight.mT)
            left = own.rounded("input", x, recipe.input.transposed).mT
            own.compare(left @ own.rounded("gradient", seed, recipe.seed.transposed), x.mT @ seed)

        if not result.stop_gradient:
            unwrap(result).register_hook(measure_backward)
        return result


def _rows(x: torch.Tensor) -> torch.Tensor:
    return x.detach().reshape(math.prod(x.shape[:-1]), x.size(-1)).to(torch.float32, copy=True)


class Float8Search:
    """Making it runs it. `plain` is the trial with every eligible layer in float8."""

    def __init__(self, trials: Trials, plan: PrecisionPlan, scale: float, setting: Float8) -> None:
        self._trials, self._scale, self._setting = trials, scale, setting
        self._plan = replace(plan, float8=setting.recipe)
        paths = {layer: path for path, layer in trials.model.named_sublayers(include_self=True)}
        measuring = _Measuring(setting.recipe, setting.include, setting.exclude, paths=paths)
        self.plain = self.best = trials.run(self._plan, scale, float8=measuring)
        self._measures = measuring.measures
        suspects = sorted(self._measures, key=lambda path: -self._measures[path].error)
        count = 0
        while not self.best.passed and count < len(suspects):
            count = max(2 * count, 1)
            self.best = self._keeping(suspects[:count])
        self._runs_left = _MOST_PRUNING_RUNS
        if self.best.passed and count > 1:
            self._drop(suspects[:count][::-1], is_needed=True)

    @property
    def underflow(self) -> dict[str, Underflow]:
        return {path: each.underflow for path, each in self._measures.items()}

    def findings(self) -> list[Finding]:
        """One for each layer that stays in half, worst first."""
        kept = map(self._measures.__getitem__, self.best.plan.half_layers)
        return [_finding(each, self._setting.recipe) for each in kept if self.best.passed]

    def _keeping(self, paths: Collection[str]) -> Trial:
        plan = replace(self._plan, half_layers=tuple(paths))
        return self._trials.run(plan, self._scale, float8=replace(self._setting))

    def _drop(self, paths: list[str], is_needed: bool = False) -> None:
        """Gives these back to float8 if the rest still pass, and else tries each half of them."""
        if not is_needed and self._runs_left:
            self._runs_left -= 1
            trial = self._keeping([x for x in self.best.plan.half_layers if x not in paths])
            if trial.passed:
                self.best = trial
                return
        if len(paths) > 1 and self._runs_left:
            self._drop(paths[: len(paths) // 2])
            self._drop(paths[len(paths) // 2 :])


def _finding(measures: _Measures, recipe: str) -> Finding:
    share, name = max(zip(measures.underflow, Underflow._fields, strict=True))
    kind, effect = Kind.FLOAT8_ROUNDING, f"its products are up to {measures.error:.0%} off"
    explanation = f"Little underflows here, but with float8's few digits {effect}."
    if share >= _HARMFUL_UNDERFLOW:
        kind = Kind.FLOAT8_UNDERFLOW
        explanation = (
            f"A few large values set the scale of its {name}, so {share:.0%} of that becomes zero, "
            f"and {effect}."
        ) + (" float8='block' has finer scales." if recipe == "tensor" else "")
    return Finding(kind, *measures.where, measures.statement, explanation)
