"""Says why steps keep being skipped, when a smaller loss scale is not going to end it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.optimizer.optimizer import Batch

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
    def __init__(self) -> None:
        self._runs: dict[int, _Run] = {}

    def observe(
        self,
        optimizer: object,
        batches: Sequence[Batch],
        norms: Sequence[Tensor],
        overflowed: Tensor,
        can_shrink: Callable[[], bool],
    ) -> None:
        """Notes one verdict, and warns at most once for each run of skips."""
        if overflowed._data.is_meta or not overflowed:
            self._runs.pop(id(optimizer), None)
            return
        run = self._runs.setdefault(id(optimizer), _Run())
        if run.has_warned:
            return
        culprits = [
            parameter
            for batch, batch_norms in zip(batches, norms, strict=True)
            for parameter, norm in zip(batch.parameters, batch_norms.tolist(), strict=True)
            if not math.isfinite(norm)
        ]
        stale = [p for p in culprits if run.times_cleared.get(id(p)) == p._times_cleared]
        run.times_cleared = {id(each): each._times_cleared for each in culprits}
        run.skips += 1
        run.hopeless_skips += not can_shrink()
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
