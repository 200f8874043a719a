"""All that the planner asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import torch

from oarlock.core.op import Op
from oarlock.fusion.launches import Call, Observer, RangeCheck
from oarlock.fusion.memory import Buffer, Homes
from oarlock.fusion.sweeps import Limits, Sweep

if TYPE_CHECKING:
    from oarlock.fusion.trace import Launch, Trace


class Stretch(Protocol):
    """The calls between two library calls, ready to run."""

    @property
    def scratch_bytes(self) -> int:
        """What it needs of the arena, after `Homes.arena_bytes`."""

    def __call__(self, arena: torch.Tensor, arrays: list[Any], observer: Observer | None) -> bool:
        """False if a check failed, and then nothing was changed. A device that the host does not
        wait for goes on instead, and reports it through `core/deferred_errors.py`."""


class Backend(Hashable, Protocol):
    device: torch.device
    limits: Limits
    # Its own, which come before an op's formula and the recipes that serve every device.
    recipes: Mapping[Op, Callable[..., Any]]
    # Each changes a finished trace's launches in place, given the buffers that must be kept.
    rewrites: Sequence[Callable[[list[Launch], Collection[Buffer], Limits], None]]

    def product(
        self, t: Trace, left: torch.Tensor, right: torch.Tensor, depth_axes: int, flips: int
    ) -> torch.Tensor:
        """`Trace.product`, by `Trace.produce` or by a library call."""

    def rearranged(self, t: Trace, x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
        """What a copy with its axes in `order` should read: `x`, or a producer's result."""

    def render(self, sweep: Sweep) -> Call:
        """Tiles and compiles a finished sweep, and says how many layers its column sums leave."""

    def link(
        self, checks: Sequence[RangeCheck], calls: Sequence[Call], homes: Homes
    ) -> Stretch: ...

    def stream(self) -> Hashable:
        """The queue that launches join now. Two may overlap, so they share no arena."""

    def allocate(self, size: int) -> torch.Tensor:
        """Bytes for an arena."""
