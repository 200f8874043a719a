"""Says why steps keep being skipped, when a smaller loss scale is not going to end it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from oarlock.amp.loss_scale import LossScale
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor

# One bad batch can overflow at any scale, so a few in a row are allowed at the lowest.
_SKIPS_BEFORE_WARNING = 5
_MOST_NAMES = 5


@dataclass
class _Run:
    """One optimizer's current run of skipped steps."""

    skips: int = 0
    hopeless_skips: int = 0
    has_warned: bool = False
    # How often each overflowed gradient had been cleared, at the previous skip.
    times_cleared: dict[int, int] = field(default_factory=dict)


class Watchdog:
    def __init__(self, loss_scale: LossScale) -> None:
        self._loss_scale = loss_scale
        self._runs: dict[int, _Run] = {}

    def observe(
        self,
        optimizer: int,
        parameters: Sequence[Tensor],
        overflowed: Tensor,
        scale: Tensor,
        *norms: Tensor,
    ) -> None:
        """Notes one verdict, and warns at most once for each run of skips."""
        if overflowed._data.is_meta or not overflowed:
            self._runs.pop(optimizer, None)
            return
        run = self._runs.setdefault(optimizer, _Run())
        if run.has_warned:
            return
        each_norm = [norm for batch in norms for norm in batch.tolist()]
        pairs = zip(parameters, each_norm, strict=True)
        culprits = [parameter for parameter, norm in pairs if not math.isfinite(norm)]
        cleared = [p for p in culprits if p._times_cleared is not None]
        stale = [p for p in cleared if run.times_cleared.get(id(p)) == p._times_cleared]
        run.times_cleared = {id(each): each._times_cleared for each in cleared}
        run.skips += 1
        run.hopeless_skips += not self._loss_scale.can_shrink_from(scale)
        run.has_warned = bool(stale) or run.hopeless_skips >= _SKIPS_BEFORE_WARNING
        if stale:
            warn(
                f"the step was skipped again: the gradients of {_names(stale)} still hold the "
                "inf or NaN of an earlier step. Call clear_grad() after every step, skipped or not."
            )
        elif run.has_warned:
            warn(
                f"{run.skips} steps in a row were skipped for inf or NaN in the gradients of "
                f"{_names(culprits)}. Loss scaling cannot help, as the scale will go no lower. "
                "Look for an overflow in the forward pass or a NaN in the data, or use bfloat16."
            )


def _names(parameters: Sequence[Tensor]) -> str:
    names = ", ".join(each.name for each in parameters[:_MOST_NAMES])
    others = len(parameters) - _MOST_NAMES
    return f"{names} and {others} more" if others > 0 else names
