"""Reads a trace for the ops where trouble starts, and for what might mend each.

These are only suspects. The search tries their remedies, and reports those that proved needed.
"""

from __future__ import annotations

import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from oarlock.amp.plans.sites import Site
from oarlock.diagnosis.findings import Finding, Kind
from oarlock.diagnosis.limits import HEADROOM, Limits, figure
from oarlock.diagnosis.scales import power_of_two
from oarlock.diagnosis.tracing import Measured, OpCall, TracedRun, Value, Where

# A site, or the path of a parameter or a buffer.
Entry = Site | str

# An op is a suspect if its error is this many times its inputs', and this many roundings.
_GROWTH, _ROUNDINGS = 8, 16
_MASK = 1e8
_CANCELLING = ("subtract", "add", "scale", "sum", "mean", "cumsum")


@dataclass
class Suspect:
    """A finding on trial: the relative `error` that it causes, and the entries to mend it."""

    finding: Finding
    error: float
    remedy: list[Entry]
    # Whether it does harm for sure, and so is reported even if another's remedy mends it.
    is_certain: bool = False
    # A finding for each half op whose rounding may be to blame, the earliest first.
    trail: Sequence[Finding] = ()

    def narrowed_to(self, in_float32: Collection[Where]) -> Suspect:
        """Blames the earliest op on its trail that a plan had to have in float32."""
        blamed = (each for each in self.trail if each.where in in_float32)
        return replace(self, finding=next(blamed, self.finding))


@dataclass
class Reading:
    """`reach` is how many products a remedy for lost precision may go back through."""

    trace: TracedRun
    limits: Limits
    scale: float
    tolerance: float
    reach: int = 0

    def __post_init__(self) -> None:
        self._kin: dict[tuple[str, str, int], list[OpCall]] = defaultdict(list)
        for step in self.trace.steps:
            self._kin[_line_of(step)].append(step)

    # Values

    def forward_suspects(self) -> Iterator[Suspect]:
        largest, faint, tainted = self.limits.largest, self.limits.faint, set[Value]()
        for step in self.trace.steps:
            large = [each for each in (*step.inputs, *step.outputs) if each.true.peak > largest]
            if not tainted.isdisjoint(step.inputs):
                tainted.update(each for each in step.outputs if each in large)
            elif (
                large
                and step.is_half
                and any(x in large or x.actual.non_finite for x in step.outputs)
            ):
                tainted.update(each for each in step.outputs if each in large)
                yield self._overflow(step, large[0])
            elif self._magnifies(step.outputs, step.inputs, _ROUNDINGS * self.limits.roundoff):
                worst = max(step.outputs, key=lambda each: each.error)
                if step.is_half and worst.error < math.inf and 0 < worst.true.typical < faint:
                    yield self._underflow(step, worst)
                else:
                    yield self._lost_precision(step, worst.error, is_gradient=False)

    def near_overflow(self) -> Iterator[Entry]:
        """What holds values that are too large, or nearly."""
        for step in self.trace.steps:
            for value in (*step.inputs, *step.outputs):
                if value.true.peak * HEADROOM > self.limits.largest:
                    yield from _entries(step, [value] if value in step.inputs else [])

    def _overflow(self, step: OpCall, value: Value) -> Suspect:
        subject = "Its result" if value.maker is step else value.name or "Its input"
        explanation = (
            f"{subject} reaches {figure(value.true.peak)}, and {self.limits.name} ends at "
            f"{figure(self.limits.largest)}, so it becomes inf."
        )
        finding = Finding.at(step, Kind.FORWARD_OVERFLOW, explanation)
        remedy = [*_entries(step, [value] if value.name else [])]
        # A mask of -1e9 does its job as well when it is -inf.
        is_mask = value.true.peak >= _MASK and not (value.true.sample > self.limits.largest).any()
        return Suspect(finding, math.inf, remedy, is_certain=not is_mask)

    def _underflow(self, step: OpCall, result: Value) -> Suspect:
        explanation = (
            f"Its result is about {result.true.typical:.1g}, and the least number in "
            f"{self.limits.name} is {self.limits.least:.1g}, so it is {_percent(result.error)} off."
        )
        finding = Finding.at(step, Kind.PRECISION_LOSS, explanation)
        return Suspect(finding, result.error, [*_entries(step, [])])

    # Gradients

    def gradient_suspects(self) -> Iterator[Suspect]:
        """A gradient may fade in a float32 op, and do its harm in a half one behind."""
        for step in reversed(self.trace.steps):
            seeds, gradients = step.seeds(), list(step.gradients.values())
            if any(map(self._is_too_large, seeds)) or (seeds and all(map(self._is_faint, seeds))):
                continue
            if remedy := self._holders_behind(step, self._is_too_large):
                yield Suspect(self._gradient_overflow(step), math.inf, remedy)
            elif remedy := self._holders_behind(step, self._is_faint):
                yield Suspect(self._gradient_underflow(step), 1.0, remedy)
            elif self._magnifies(gradients, seeds, self.tolerance):
                yield self._lost_precision(step, _worst(gradients), is_gradient=True)

    def gradients_out_of_range(self) -> Iterator[Entry]:
        for step in self.trace.steps:
            for at, gradient in step.gradients.items():
                if gradient.is_half and (self._is_too_large(gradient) or self._is_faint(gradient)):
                    yield from _entries(step, [step.inputs[at]])

    def _holders_behind(self, step: OpCall, is_troubled: Callable[[Measured], bool]) -> list[Entry]:
        """Whatever holds in half the troubled gradients that come from `step`."""
        entries: list[Entry] = []
        pending, seen = [step], {step}
        while pending:
            step = pending.pop()
            for at in (at for at, each in step.gradients.items() if is_troubled(each)):
                entries += _entries(step, [step.inputs[at]])
                if (maker := step.inputs[at].maker) is not None and maker not in seen:
                    seen.add(maker)
                    pending.append(maker)
        return entries

    def _is_too_large(self, gradient: Measured) -> bool:
        expected = gradient.expected
        peak = 0.0 if expected is None else expected.peak
        return gradient.is_half and peak * self.scale > self.limits.largest

    def _is_faint(self, gradient: Measured) -> bool:
        expected = gradient.expected
        return expected is not None and 0 < expected.typical * self.scale < self.limits.faint

    def _gradient_overflow(self, step: OpCall) -> Finding:
        peak = max(each.true.peak for each in step.gradients.values())
        if peak > self.limits.largest:
            remark = "No loss scale helps, as none is below 1"
        else:
            remark = f"The other gradients need a loss scale of about {power_of_two(self.scale)}"
        explanation = (
            f"Its backward gives a gradient of {figure(peak)}, and {self.limits.name} ends at "
            f"{figure(self.limits.largest)}. {remark}."
        )
        return Finding.at(step, Kind.GRADIENT_OVERFLOW, explanation)

    def _gradient_underflow(self, step: OpCall) -> Finding:
        size = min(each.true.typical for each in step.gradients.values() if self._is_faint(each))
        explanation = (
            f"Its backward gives gradients of about {size:.1g}. At a loss scale of "
            f"{power_of_two(self.scale)}, they fade to zero in {self.limits.name}, whose least "
            f"number is {self.limits.least:.1g}, and the layers behind stop learning. A larger "
            "scale would overflow other gradients."
        )
        return Finding.at(step, Kind.GRADIENT_UNDERFLOW, explanation)

    # Precision

    def _magnifies(self, made: Iterable[Measured], given: Iterable[Measured], least: float) -> bool:
        error, before = _worst(made), _worst(given)
        # Nothing can be said of an op whose inputs are wrong already.
        return before < self.tolerance and error > max(least, _GROWTH * before)

    def _lost_precision(self, symptom: OpCall, error: float, is_gradient: bool) -> Suspect:
        name = self.limits.name
        effect = "not finite" if error == math.inf else f"{_percent(error)} off"
        what = "gradient" if is_gradient else "result"

        def blaming(culprit: OpCall, kind: Kind, reason: str) -> Finding:
            if culprit is symptom:
                return Finding.at(culprit, kind, f"{reason} Its {what} is then {effect}.")
            file, line = os.path.basename(symptom.where.file), symptom.where.line
            place = "" if symptom.where[2:] == culprit.where[2:] else f" at {file}:{line}"
            outcome = f"The {what} of {symptom.where.op}{place} is then {effect}."
            return Finding.at(culprit, kind, f"{reason} {outcome}")

        trail: list[Finding] = []
        if flushed := self._flush_behind(symptom):
            culprit, kind = flushed, Kind.PRECISION_LOSS
            least = min(each.true.least for each in culprit.outputs)
            constant = self._vanishing_constant(culprit)
            subject = f"gives values as small as {least:.1g}"
            subject = subject if constant is None else f"uses the constant {constant:g}"
            reason = (
                f"It {subject}, and the least number in {name} is {self.limits.least:.1g}, "
                "so its result becomes zero."
            )
        elif error == math.inf and (emptied := _cancelled_to_zero(symptom)):
            culprit, kind = emptied, Kind.PRECISION_LOSS
            reason = (
                f"Cancellation: some of its terms differ by less than {name} can tell, and give 0."
            )
        elif is_gradient and error == math.inf:
            culprit, kind = symptom, Kind.GRADIENT_OVERFLOW
            reason = f"A term inside its backward is beyond the range of {name}."
        else:
            sources = self._sources_of_error(symptom, is_gradient)
            culprit, kind = sources[0], Kind.PRECISION_LOSS
            reason = self._how_digits_are_lost(culprit)
            trail = [blaming(x, kind, self._how_digits_are_lost(x)) for x in sources if x.is_half]
        # The same line in the other layers is hidden behind this one, or will be next.
        remedy = self._behind(self._kin[_line_of(symptom)])
        return Suspect(blaming(culprit, kind, reason), error, remedy, trail=trail)

    def _vanishing_constant(self, step: OpCall) -> float | None:
        return next((each for each in step.numbers if 0 < abs(each) < self.limits.least), None)

    def _flush_behind(self, step: OpCall) -> OpCall | None:
        """The first of an unbroken line of ops, ending at `step`, that round values to zero."""
        culprit = None
        while True:
            small = (each for each in step.inputs if each.true.least < self.limits.least / 2)
            maker = next((each.maker for each in small if each.is_half and each.maker), None)
            if maker is None or (culprit and self._vanishing_constant(culprit)):
                return culprit
            step = maker
            culprit = step if step.site else culprit

    def _sources_of_error(self, step: OpCall, is_gradient: bool) -> list[OpCall]:
        """The ops whose rounding `step` magnifies, from the one where its input's error began."""
        if step.where.op in _CANCELLING and not is_gradient:
            return [step]
        symptom, sources, error = step, list[OpCall](), 0.0
        while step.inputs:
            worst = max(step.inputs, key=lambda each: each.error)
            if worst.maker is None or worst.error <= error / 2:
                break
            step, error = worst.maker, max(error, worst.error)
            sources += [step] if step.site else []
            if step.is_product:
                break
        return sources[::-1] or [symptom]

    def _how_digits_are_lost(self, step: OpCall) -> str:
        name, result = self.limits.name, max(step.outputs, key=lambda each: each.error)
        digits = f"{name} keeps about {-math.log10(self.limits.roundoff):.0f} digits"
        terms = max((each.true.typical for each in step.inputs), default=0.0)
        if step.where.op in _CANCELLING and result.error > _GROWTH * _worst(step.inputs):
            return (
                f"Cancellation: terms of about {figure(terms)} nearly cancel, to leave about "
                f"{figure(result.true.typical)}, and {digits} of each."
            )
        exact_up_to = 1 / self.limits.roundoff
        if result.true.peak > exact_up_to and not (result.true.sample % 1).any():
            return (
                f"It gives whole numbers up to {result.true.peak:.0f}, and {name} cannot tell "
                f"neighbours apart above {exact_up_to:.0f}."
            )
        weights = [each.name for each in step.inputs if each.name and each.is_half]
        also = f" It reads {' and '.join(weights)} in {name} too." if weights else ""
        return f"Its values reach {figure(result.true.peak)}, and {digits} of them.{also}"

    def _behind(self, steps: Iterable[OpCall]) -> list[Entry]:
        """Whatever is half among `steps` and before them, back to the products."""
        entries: list[Entry] = []
        pending = [(step, self.reach) for step in steps]
        best: dict[OpCall, int] = {}
        while pending:
            step, reach = pending.pop()
            if best.get(step, -1) >= reach:
                continue
            best[step] = reach
            entries += _own_entries(step)
            if reach := reach + 1 - step.is_product:
                pending += [(each.maker, reach - 1) for each in step.inputs if each.maker]
        return entries


def all_entries(trace: TracedRun) -> Iterator[Entry]:
    """All that a plan could keep in float32."""
    for step in trace.steps:
        yield from _own_entries(step)


def _own_entries(step: OpCall) -> Iterator[Entry]:
    """Its site, and the parameters and buffers that it reads."""
    return _entries(step, [each for each in step.inputs if each.name])


def _entries(step: OpCall, inputs: Iterable[Value]) -> Iterator[Entry]:
    """What must be in a plan for an op, and these of its inputs, to be float32."""
    if step.is_half and step.site is not None:
        yield step.site
    for value in filter(lambda each: each.is_half, inputs):
        while value.maker is not None and value.maker.site is None and value.maker.inputs:
            value = value.maker.inputs[0]
        if entry := value.name if value.maker is None else value.maker.site:
            yield entry


def _cancelled_to_zero(reader: OpCall) -> OpCall | None:
    """A sum that gave `reader` false zeros, although its result as a whole is nearly right."""
    for value in reader.inputs if reader.where.op not in _CANCELLING else ():
        is_emptied = value.is_half and value.actual.zeros > value.true.zeros
        if is_emptied and value.maker is not None and value.maker.where.op in _CANCELLING:
            return value.maker
    return None


def _line_of(step: OpCall) -> tuple[str, str, int]:
    return step.where.op, step.where.file, step.where.line


def _worst(tensors: Iterable[Measured]) -> float:
    return max((each.error for each in tensors), default=0.0)


def _percent(share: float) -> str:
    return f"{share:,.0%}" if share >= 0.1 else f"{share:.1%}"


def non_finite_origin(trace: TracedRun) -> Finding | None:
    """For a float32 run: the op that the loss's, or else a gradient's, inf or NaN comes from."""

    def finding(step: OpCall, reason: str) -> Finding:
        advice = "Mend that first: half precision is not the cause."
        return Finding.at(step, Kind.NON_FINITE_IN_FLOAT32, f"{reason}, even in float32. {advice}")

    step = trace.loss.maker if trace.loss and trace.loss.actual.non_finite else None
    while step is not None:
        # An op with no inputs, such as `full`, makes its infinities on purpose.
        bad = [x for x in step.inputs if x.actual.non_finite and (not x.maker or x.maker.inputs)]
        if not bad:
            return finding(step, "Its result holds inf or NaN")
        if bad[0].maker is None:
            return finding(step, f"{bad[0].name or 'The data that it is given'} holds inf or NaN")
        step = bad[0].maker
    for step in reversed(trace.steps):
        if any(each.actual.non_finite for each in step.gradients.values()):
            return finding(step, "Its backward gives inf or NaN")
    return None
