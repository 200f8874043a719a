"""A loss scaler's memory between calls, when some of those calls are captured."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from oarlock.amp.verdicts import Verdicts
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable

if TYPE_CHECKING:
    from oarlock.jit.capture import Capture


class RecordedVerdicts(Verdicts):
    """Stands in while recording. A loss may be scaled on one side of the function's edge and its
    gradients unscaled on the other, but a round from `unscale_` to `update` stays on one side."""

    def __init__(self, capture: Capture, real: Verdicts) -> None:
        super().__init__()
        self._capture, self._real = capture, real

    def scale_carried_by(self, parameters: Sequence[Tensor], present: Tensor) -> Tensor:
        real = self._real
        reason = "whether the scaler is in the middle of a step"
        is_settled = not real._open
        self._capture.conditions.append((reason, lambda: (not real._open) is is_settled))
        if not is_settled:
            raise NotCapturable("the scaler's step began outside the function: capture all of it")
        carried = super().scale_carried_by(parameters, present)
        if self.applied_scale is not None or not self._served.isdisjoint(map(id, parameters)):
            return carried
        read = functools.partial(real.scale_carried_by, parameters, present)
        return self._capture.reading("applied_scale", lambda: read().clone())

    def hand_back(self) -> None:
        if self._open:
            raise NotCapturable("the scaler's step ends outside the function: call update() in it")
        if self.applied_scale is not None:
            self._capture.defer(self._real.note_scaling, self.applied_scale)
        self._capture.defer(self._real.note_served, self._served)
