"""Finds the few ops of a model that must stay in float32, for some sample inputs.

The diagnosis names suspects, whose remedies are added until the outputs are close enough. Then
whatever proves needless is dropped.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import torch

from oarlock.core.errors import warn
from oarlock.diagnosis.causes import Entry, Reading, Suspect
from oarlock.diagnosis.findings import Finding
from oarlock.diagnosis.limits import Limits
from oarlock.diagnosis.summaries import norm_of
from oarlock.diagnosis.tracing import TracedRun
from oarlock.exchange import Model
from oarlock.inference.engine import Engine
from oarlock.inference.narrowing import Kept, Narrowing
from oarlock.inference.tracing import ProgramTracer
from oarlock.ir import Operation
from oarlock.kernels.transcripts import cpu_generator, drawing_aside

_MOST_ROUNDS, _MOST_REACH, _MOST_PRUNING_RUNS = 8, 2, 30
# What only just passes on these samples would fail on the next.
_COMFORTABLE_SHARE = 0.5
_CPU = torch.device("cpu")
# What a run raises if rounding has spoilt an index or a size.
_FAILURES = (ValueError, IndexError, RuntimeError)

Sample = Sequence[torch.Tensor]


class Search:
    """Making it runs it. Errors are listed by output, and each is the worst over the samples."""

    def __init__(
        self, model: Model, narrowing: Narrowing, samples: Sequence[Sample], tolerance: float
    ) -> None:
        self._model, self._narrowing, self._samples = model, narrowing, samples
        self._tolerance, self._limits = tolerance, Limits.of(narrowing.policy.half)
        self._draws = cpu_generator().get_state()  # Every run makes the same ones.
        self._expected = self._outputs_of(model)
        _warn_of_overflow(model, self._expected)
        positions = {op: at for at, op in enumerate(model.program.global_block().walk())}
        self._references = [self._traced(model, positions, each, None) for each in samples]
        self._costs = Counter[Kept]()
        for step in (step for each in self._references for step in each.trace.steps):
            if step.site is not None and step.is_product:
                self._costs[_kept_for(step.site)] += step.flops
        self._suspects: list[Suspect] = []
        self._runs_left = _MOST_PRUNING_RUNS

        self.kept: set[Kept] = set()
        self.plain_errors = self.errors = self._errors_with(self.kept)
        # These stay even if the samples pass without them, as the next input may be larger.
        self._at_risk: set[Kept] = set()
        self._grow()
        if self._passes():
            self._allowed = max(*self.errors, _COMFORTABLE_SHARE * tolerance)
            self._drop(sorted(self.kept - self._at_risk, key=self._turn_to_go))

    def findings(self) -> list[Finding]:
        """Those of the suspects whose remedies were needed, one for each op."""
        needed = [x for x in self._suspects if self.kept.intersection(map(_kept_for, x.remedy))]
        return list({each.finding.where: each.finding for each in reversed(needed)}.values())[::-1]

    def _passes(self) -> bool:
        return max(self.errors) <= self._tolerance

    def _keep(self, more: Iterable[Kept]) -> bool:
        """Returns whether any was new."""
        if self.kept.issuperset(more := set(more)):
            return False
        self.kept |= more
        self.errors = self._errors_with(self.kept)
        return True

    def _grow(self) -> None:
        for _ in range(_MOST_ROUNDS):
            if not self._add_remedies(self._traces(self.kept)):
                break
        if not self._passes():  # It is left to pruning to find what is needed.
            self._keep(range(sum(1 for _ in self._model.program.global_block().walk())))

    def _add_remedies(self, traces: Sequence[TracedRun]) -> bool:
        for reach in range(_MOST_REACH + 1):
            readings = [Reading(x, self._limits, 1.0, self._tolerance, reach) for x in traces]
            self._at_risk.update(_kept_for(x) for each in readings for x in each.near_overflow())
            suspects = [
                x for each in readings if not self._passes() for x in each.forward_suspects()
            ]
            self._suspects += suspects
            remedies = {_kept_for(entry) for each in suspects for entry in each.remedy}
            if self._keep(remedies | self._at_risk):
                return True
        return False

    def _turn_to_go(self, kept: Kept) -> tuple[int, bool, Kept]:
        """The dearest go first, then weights, then the earliest: that leaves ops near the cause."""
        return -self._costs[kept], isinstance(kept, int), kept

    def _drop(self, candidates: Sequence[Kept]) -> None:
        """Drops them all if it can, and otherwise tries each half."""
        if not candidates or self._runs_left <= 0:
            return
        self._runs_left -= 1
        rest = self.kept.difference(candidates)
        errors = self._errors_with(rest) if rest else self.plain_errors
        if max(errors) <= self._allowed:
            self.kept, self.errors = rest, errors
        elif middle := len(candidates) // 2:
            self._drop(candidates[:middle])
            self._drop(candidates[middle:])

    # Runs

    def _traces(self, kept: Collection[Kept]) -> list[TracedRun]:
        narrowed = self._narrowing.applied_to(self._model, kept)
        pairs = zip(self._samples, self._references, strict=True)
        try:
            return [self._traced(*narrowed, *pair).trace for pair in pairs]
        except _FAILURES:
            return []

    def _errors_with(self, kept: Collection[Kept]) -> list[float]:
        return self.errors_of(self._narrowing.applied_to(self._model, kept).model)

    def errors_of(self, narrowed: Model) -> list[float]:
        try:
            found = self._outputs_of(narrowed)
        except _FAILURES:
            return [math.inf] * len(narrowed.outputs)
        errors = [map(_error, *pair) for pair in zip(found, self._expected, strict=True)]
        return [max(each) for each in zip(*errors, strict=True)]

    def _outputs_of(self, model: Model) -> list[list[torch.Tensor]]:
        engine, outputs = Engine(model, _CPU), []
        for sample in self._samples:
            inputs = [y.to(x.dtype.torch_type) for x, y in zip(model.inputs, sample, strict=True)]
            with drawing_aside(self._draws):
                outputs.append(engine.run(inputs, engine.new_state()))
        return outputs

    def _traced(
        self,
        model: Model,
        positions: dict[Operation, int],
        sample: Sample,
        reference: ProgramTracer | None,
    ) -> ProgramTracer:
        with drawing_aside(self._draws):
            return ProgramTracer(model, positions, sample, reference)


def _kept_for(entry: Entry) -> Kept:
    return entry if isinstance(entry, str) else int(entry.layer or 0)


def _warn_of_overflow(model: Model, outputs: Sequence[Sequence[torch.Tensor]]) -> None:
    """-inf is usually a mask."""
    for name, found in zip(model.output_names, zip(*outputs, strict=True), strict=True):
        if any(x.is_floating_point() and not (x < math.inf).all() for x in found):
            warn(
                f"the model gives inf or NaN in {name} even before it is converted, and the error "
                "leaves those out. If it was saved in half precision, save it in float32"
            )


def _error(found: torch.Tensor, expected: torch.Tensor) -> float:
    """Relative, by norm. For integers it is the share of the elements that differ."""
    if found.shape != expected.shape:
        return math.inf
    if expected.is_complex():
        found, expected = (torch.view_as_real(each.resolve_conj()) for each in (found, expected))
    if not expected.is_floating_point():
        return int((found != expected).sum()) / max(expected.numel(), 1)
    is_finite = expected.isfinite()
    found, expected = found[is_finite].to(expected.dtype), expected[is_finite]
    distance = norm_of(found - expected)
    return distance / (norm_of(expected) or 1.0) if math.isfinite(distance) else math.inf
