"""What a scaler knows between two updates: whose gradients it has unscaled, and what it found.

Most of this is here so that each gradient is unscaled exactly once, however calls are ordered.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from oarlock import ops
from oarlock.core.access import gradient_stamp
from oarlock.core.gradient_hooks import GradientStamp
from oarlock.core.tensor import Tensor


@dataclass
class Verdict:
    """Whether one optimizer's gradients overflowed, and what they were when that was found."""

    optimizer: Any
    overflowed: Tensor
    stamps: list[tuple[Tensor, GradientStamp]]
    applied_scale: Tensor | None
    has_stepped: bool = False


class Verdicts:
    """The verdicts of the present round, one for each optimizer. `close` ends a round."""

    def __init__(self) -> None:
        self._open: dict[int, Verdict] = {}
        # The scale of the latest `scale` call, and the parameters that it was since removed from.
        self.applied_scale: Tensor | None = None
        self._served: set[int] = set()

    def note_scaling(self, scale: Tensor) -> None:
        self.applied_scale, self._served = scale, set()

    def note_served(self, parameter_ids: Iterable[int]) -> None:
        self._served.update(parameter_ids)

    def scale_carried_by(self, parameters: Sequence[Tensor], present: Tensor) -> Tensor:
        """One optimizer's `minimize` may move the scale while other gradients carry the old one."""
        for verdict in self._open.values():
            done = {id(each) for each, stamp in verdict.stamps if gradient_stamp(each) == stamp}
            if twice := [each.name for each in parameters if id(each) in done]:
                raise RuntimeError(
                    f"the gradient of {twice[0]} was already unscaled for another optimizer: "
                    "give each parameter to one"
                )
        is_fresh = self._served.isdisjoint(map(id, parameters))
        return self.applied_scale if is_fresh and self.applied_scale is not None else present

    def add(self, optimizer: Any, parameters: Sequence[Tensor], overflowed: Tensor) -> Verdict:
        self.note_served(map(id, parameters))
        stamps = [(each, gradient_stamp(each)) for each in parameters]
        self._open[id(optimizer)] = Verdict(optimizer, overflowed, stamps, self.applied_scale)
        return self._open[id(optimizer)]

    def pending(self, optimizer: Any, call: str, needs_update: bool) -> Verdict | None:
        """The verdict of an earlier `unscale_`, if it still holds for the optimizer's gradients."""
        verdict = self._open.get(id(optimizer))
        if verdict is not None and verdict.has_stepped:
            if needs_update:
                raise RuntimeError(f"{call}() cannot follow step() until update() is called")
            self.close(only_stepped=True)
            return None
        if verdict is None or verdict.applied_scale is self.applied_scale:
            return verdict
        pairs = [(stamp, gradient_stamp(each)) for each, stamp in verdict.stamps]
        if all(then.arrivals == now.arrivals for then, now in pairs):
            return verdict
        if any(then.times_cleared == now.times_cleared for then, now in pairs):
            raise RuntimeError(
                "scaled gradients were added to those that unscale_() had unscaled: "
                "call unscale_() once, after the last backward()"
            )
        del self._open[id(optimizer)]
        return None

    def any_stepped_overflowed(self) -> Tensor:
        return _any_overflowed(each for each in self._open.values() if each.has_stepped)

    def close(self, only_stepped: bool) -> Tensor | None:
        """Ends the round, and says whether any of its verdicts, if it has one, was an overflow."""
        closing = [key for key, each in self._open.items() if each.has_stepped or not only_stepped]
        return _any_overflowed(map(self._open.pop, closing)) if closing else None


def _any_overflowed(verdicts: Iterable[Verdict]) -> Tensor:
    return functools.reduce(ops.logical_or, [each.overflowed for each in verdicts])
