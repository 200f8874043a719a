"""What a GPU offers the planner."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton import ranges, sweeps
from oarlock.backends.triton.memory import Memory
from oarlock.backends.triton.recipes import RECIPES, products
from oarlock.backends.triton.rewrites import REWRITES
from oarlock.backends.triton.tiling import LONGEST_HELD_ROW
from oarlock.core.backends import BACKENDS
from oarlock.fusion.backend import Backend
from oarlock.fusion.launches import Call, LaunchError, Observer, RangeCheck
from oarlock.fusion.memory import Homes, aligned
from oarlock.fusion.sweeps import Limits
from oarlock.fusion.trace import Trace


class _Gpu:
    # A kernel walks short rows as one long one, so they cost it nothing.
    limits = Limits(
        shortest_row=1,
        most_steps=200,
        most_arrays=32,
        longest_layered_row=LONGEST_HELD_ROW,
        longest_summed_row=4 * LONGEST_HELD_ROW,
    )
    recipes = RECIPES
    rewrites = REWRITES
    product = staticmethod(products.traced_product)
    render = staticmethod(sweeps.rendered)

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def rearranged(self, t: Trace, x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
        return x  # Triton turns a tile in shared memory.

    def link(self, checks: Sequence[RangeCheck], calls: Sequence[Call], homes: Homes) -> _Launches:
        return _Launches(self.device, checks, calls, homes)

    def stream(self) -> torch.Stream | None:
        is_queued = self.device.type in BACKENDS
        return torch.accelerator.current_stream(self.device) if is_queued else None

    def allocate(self, size: int) -> torch.Tensor:
        with torch.inference_mode(False):  # It is kept, and written to again outside that mode.
            return torch.empty(aligned(size), dtype=torch.uint8, device=self.device)


@functools.cache
def backend_on(device: torch.device) -> Backend:
    return _Gpu(device)  # type: ignore[return-value]


class _Launches:
    """A `Stretch`, on the device's current stream. A job is a `SweepJob` or a `FunctionJob`."""

    scratch_bytes = 0

    def __init__(
        self,
        device: torch.device,
        checks: Sequence[RangeCheck],
        calls: Sequence[Call],
        homes: Homes,
    ) -> None:
        self._device, self._checks, self._calls, self._homes = device, checks, calls, homes
        for each in calls:
            each.job.prepare(device)

    def __call__(self, arena: torch.Tensor, arrays: list[Any], observer: Observer | None) -> bool:
        memory = Memory(self._device, self._homes, arena, arrays)
        with torch.accelerator.device_index(self._device.index), torch.no_grad():
            if not all(ranges.may_go_on(each, memory) for each in self._checks):
                return False
            for call in self._calls:
                began = observer and time.perf_counter_ns()
                try:
                    call.job(memory)
                except Exception as error:
                    raise LaunchError(error, call.labels[0]) from error
                if observer and began:
                    observer(call.labels, began, time.perf_counter_ns())
        return True
