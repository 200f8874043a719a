"""Finds a small plan: grows one by the suspects' remedies until it passes, and then prunes it."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace

from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.amp.plans.sites import Site
from oarlock.diagnosis.causes import Entry, Reading, Suspect, all_entries
from oarlock.diagnosis.findings import Finding, Kind
from oarlock.diagnosis.limits import Limits
from oarlock.diagnosis.scales import best_scaled
from oarlock.diagnosis.tracing import OpCall
from oarlock.diagnosis.trials import CLOSE_MISS, COMFORTABLE_MISS, Trial, Trials

_MOST_ROUNDS, _MOST_REACH, _MOST_PRUNING_RUNS = 8, 2, 40


class Search:
    """Making it runs it. `failed` is the traced trial without a plan."""

    def __init__(self, trials: Trials, failed: Trial, limits: Limits) -> None:
        self._trials, self._failed, self._limits = trials, failed, limits
        self._suspects: list[Suspect] = []
        self._entries: dict[Entry, None] = {}
        # Entries whose numbers are beyond the range, or nearly. They go only with all their kin.
        self._at_risk: set[Entry] = set()
        self._runs_left = _MOST_PRUNING_RUNS
        self.best = self._grow()
        self._scale = self.best.scale
        if self.best.passed:
            self._prune()

    def _plan(self, entries: Collection[Entry]) -> PrecisionPlan:
        return replace(
            self._failed.plan,
            sites=tuple(each for each in entries if isinstance(each, Site)),
            parameters=tuple(each for each in entries if isinstance(each, str)),
        )

    # Growing

    def _grow(self) -> Trial:
        trial = self._failed
        for _ in range(_MOST_ROUNDS):
            if not self._add_remedies(trial):
                break
            trial = self._traced(trial.scale)
            if trial.passed:
                return trial
        # The suspects were not enough, so it is left to pruning to find what is needed.
        if self._add(each for trace in self._failed.traces for each in all_entries(trace)):
            trial = self._traced(trial.scale)
        return trial

    def _traced(self, scale: float) -> Trial:
        return best_scaled(self._trials, self._plan(self._entries), scale, self._limits)

    def _add(self, entries: Iterable[Entry]) -> bool:
        count = len(self._entries)
        self._entries |= dict.fromkeys(entries)
        return len(self._entries) > count

    def _add_remedies(self, trial: Trial) -> bool:
        """Wrong values give wrong gradients, so those are looked at only once values are right."""
        for reach in range(_MOST_REACH + 1):
            readings = [
                Reading(trace, self._limits, trial.scale, trial.tolerance.widest, reach)
                for trace in trial.traces
            ]
            for suspects_in, at_risk_in in (
                (Reading.forward_suspects, Reading.near_overflow),
                (Reading.gradient_suspects, Reading.gradients_out_of_range),
            ):
                suspects = [each for reading in readings for each in suspects_in(reading)]
                at_risk = [each for reading in readings for each in at_risk_in(reading)]
                self._suspects += suspects
                self._at_risk.update(at_risk)
                remedies = [entry for each in suspects for entry in each.remedy]
                if suspects and self._add([*remedies, *at_risk]):
                    return True
        return False

    # Pruning

    def _prune(self) -> None:
        steps = self._steps_by_entry(self.best)
        self._entries = {each: None for each in steps if each in self._entries} | self._entries
        self._costs = {
            entry: sum(each.flops for each in steps.get(entry, ()) if each.is_product)
            for entry in self._entries
        }
        self._miss = self.best.miss
        families = defaultdict[Hashable, list[Entry]](list)
        for entry in self._entries:
            families[_family_of(entry)].append(entry)
        self._drop_from(list(families.values()))
        self._drop_from(
            [
                [entry]
                for family in families.values()
                for entry in family
                if len(family) > 1 and entry in self._entries and entry not in self._at_risk
            ]
        )

        self._needed = set(self._entries)
        self.best = self._traced(self._scale)
        steps = self._steps_by_entry(self.best)
        # An op whose inputs are float32 follows them, so dropping its site changes no number.
        busy = [x for x in self._entries if isinstance(x, str) or not _is_idle(steps.get(x, ()))]
        if len(busy) < len(self._entries):
            lean = self._trials.run(self._plan(busy), self.best.scale)
            self.best = replace(lean, traces=self.best.traces) if lean.passed else self.best

    def _drop_from(self, groups: list[list[Entry]]) -> None:
        """The dearest go first, and then the earliest, which leaves the ops nearest the cause."""

        def cost(group: list[Entry]) -> int:
            return sum(self._costs[each] for each in group)

        # Some accuracy is given up to have a product in half, and little for any other op.
        self._drop(sorted(filter(cost, groups), key=cost, reverse=True), COMFORTABLE_MISS)
        self._drop([each for each in groups if not cost(each)], CLOSE_MISS)

    def _drop(self, groups: Sequence[list[Entry]], allowed: float) -> None:
        """Drops them all if it can, and otherwise tries each half."""
        dropped = {entry for group in groups for entry in group}
        if not dropped or self._runs_left <= 0:
            return
        rest = dict.fromkeys(each for each in self._entries if each not in dropped)
        if rest and (trial := self._pruned_trial(rest)).is_nearly_as_good(self._miss, allowed):
            self._entries, self._scale = rest, trial.scale
            self._miss = max(self._miss, min(trial.miss, allowed))
        elif len(groups) > 1:
            self._drop(groups[: len(groups) // 2], allowed)
            self._drop(groups[len(groups) // 2 :], allowed)

    def _pruned_trial(self, entries: Collection[Entry]) -> Trial:
        """No entry should stay only to make room for a larger loss scale."""
        for scale in dict.fromkeys((self._scale, min(self._scale, self._failed.scale))):
            self._runs_left -= 1
            trial = self._trials.run(self._plan(entries), scale)
            if trial.gradient_error < math.inf or trial.loss_error > trial.tolerance.loss:
                break
        return trial

    @staticmethod
    def _steps_by_entry(trial: Trial) -> dict[Entry, list[OpCall]]:
        """In the order of the run. A parameter's steps are none, as it costs no arithmetic."""
        steps: dict[Entry, list[OpCall]] = {}
        for step in (step for trace in trial.traces for step in trace.steps):
            steps |= {each.name: [] for each in step.inputs if each.name}
            if step.site is not None:
                steps.setdefault(step.site, []).append(step)
        return steps

    # Reporting

    def findings(self) -> list[Finding]:
        """The suspects whose remedies were needed, worst first, and one for each line."""
        steps = [step for trace in self._failed.traces for step in trace.steps]
        times = {step.where: at for at, step in reversed(list(enumerate(steps)))}

        def rank(suspect: Suspect) -> tuple[float, int]:
            """Of two that are as bad, the one that a training step meets first."""
            found = suspect.finding
            time = times.get(found.where, len(steps))
            return -suspect.error, 2 * len(steps) - time if found.kind.is_in_backward else time

        suspects = self._suspects
        if self.best.passed:
            wide = {x.where for trace in self.best.traces for x in trace.steps if not x.is_half}
            suspects = [
                each.narrowed_to(wide)
                for each in suspects
                if each.is_certain or self._needed.intersection(each.remedy)
            ]
        grave = [each for each in suspects if each.error > self._failed.tolerance.widest]
        suspects = grave or suspects
        by_line: dict[Hashable, list[Finding]] = defaultdict(list)
        for suspect in sorted(suspects, key=rank):
            finding = suspect.finding
            by_line[finding.kind, finding.op, finding.file, finding.line].append(finding)
        return [*map(_merged, by_line.values())] or self._unexplained()

    def _unexplained(self) -> list[Finding]:
        """For errors that no one op makes, but that add up."""
        if not self.best.passed:
            return []
        plan, miss = self.best.plan, self._failed
        error = max(miss.loss_error, miss.gradient_error)
        size = "not finite" if error == math.inf else f"{error:.0%} off"
        explanation = (
            f"Its rounding is small, but it adds up or is magnified later, and leaves the loss or "
            f"a gradient {size}. Trials showed that float32 is needed here."
        )
        by_line: dict[Hashable, list[Finding]] = defaultdict(list)
        for step in (step for trace in miss.traces for step in trace.steps):
            if step.site in plan.sites or any(x.name in plan.parameters for x in step.inputs):
                finding = Finding.at(step, Kind.PRECISION_LOSS, explanation)
                by_line[finding.op, finding.file, finding.line].append(finding)
        return [*map(_merged, by_line.values())]


def _family_of(entry: Entry) -> Hashable:
    """The same thing in each of a model's repeated blocks."""
    if isinstance(entry, str):
        return re.sub(r"\d+", "", entry)
    return entry.layer and re.sub(r"\d+", "", entry.layer), entry.op, entry.code


def _is_idle(steps: Iterable[OpCall]) -> bool:
    return all(each.is_promoted for each in steps)


def _merged(findings: list[Finding]) -> Finding:
    _, *others = dict.fromkeys(each.layer for each in findings)
    return replace(findings[0], other_layers=tuple(others))
