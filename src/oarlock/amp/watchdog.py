"""Says why steps keep being skipped, when a smaller loss scale is not going to end it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from oarlock.amp.loss_scale import LossScale
from oarlock.core import tally
from oarlock.core.access import times_cleared, unwrap
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.transfers import Receipt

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


class _Report(NamedTuple):
    """One verdict. The receipt is for the overflow flag, the scale and the norms."""

    optimizer: int
    parameters: Sequence[Tensor]
    times_cleared: Sequence[int | None]
    receipt: Receipt


class Watchdog:
    """Warns of gradients that were never cleared, and of skips that go on at the lowest scale."""

    def __init__(self, loss_scale: LossScale) -> None:
        self._loss_scale = loss_scale
        self._runs: dict[int, _Run] = {}
        self._unread: deque[_Report] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts afresh: a device's events cannot be copied."""
        return Watchdog, (self._loss_scale,)

    def observe(
        self,
        optimizer: int,
        parameters: Sequence[Tensor],
        overflowed: Tensor,
        scale: Tensor,
        *norms: Tensor,
    ) -> None:
        """Notes one verdict. An accelerator's is read by a later call, once it has arrived."""
        flag = unwrap(overflowed)
        if tally.IS_ON and not flag.is_meta:
            tally.TALLY.scaled_steps[bool(flag)] += 1
        if flag.is_meta or (flag.is_cpu and not self._unread and not flag):
            self._runs.pop(optimizer, None)
            return
        receipt = Receipt([unwrap(each) for each in (overflowed, scale, *norms)])
        clearings = [times_cleared(each) for each in parameters]
        self._unread.append(_Report(optimizer, parameters, clearings, receipt))
        while self._unread and self._unread[0].receipt.has_arrived():
            self._read(self._unread.popleft())

    def _read(self, report: _Report) -> None:
        """Warns at most once for each run of skips."""
        optimizer, parameters, clearings, receipt = report
        overflowed, scale, *norms = receipt.tensors
        if not overflowed:
            self._runs.pop(optimizer, None)
            return
        run = self._runs.setdefault(optimizer, _Run())
        if run.has_warned:
            return
        each_norm = [norm for batch in norms for norm in batch.tolist()]
        pairs = zip(parameters, each_norm, strict=True)
        culprits = [parameter for parameter, norm in pairs if not math.isfinite(norm)]
        counts = dict(zip(map(id, parameters), clearings, strict=True))
        cleared = {id(p): count for p in culprits if (count := counts[id(p)]) is not None}
        stale = [p for p in culprits if cleared.get(id(p), -1) == run.times_cleared.get(id(p))]
        run.times_cleared = cleared
        run.skips += 1
        run.hopeless_skips += not self._loss_scale.can_shrink_from(wrap(scale))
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
                "Look for an overflow in the forward pass or a NaN in the data, or use bfloat16. "
                "paddle.amp.diagnose(model, loss_fn) finds the line, and a plan that mends it."
            )


def _names(parameters: Sequence[Tensor]) -> str:
    # With none at fault here, the verdict came from another replica.
    names = ", ".join(each.name for each in parameters[:_MOST_NAMES]) or "another process"
    others = len(parameters) - _MOST_NAMES
    return f"{names} and {others} more" if others > 0 else names
