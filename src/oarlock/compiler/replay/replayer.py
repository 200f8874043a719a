"""Chooses, for each call of a program, between a plain run, a capture and a replay."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch

from oarlock.compiler.codegen import Code
from oarlock.compiler.replay.graph import Graph, Tensors
from oarlock.compiler.replay.obstacles import obstacle_in
from oarlock.compiler.replay.pool import MOST_GRAPHS, Pool, Seat, pool_of
from oarlock.core import flags, tally, timing
from oarlock.core.errors import warn_of_fallback
from oarlock.ir import Value

_MOST_SEATS = 4 * MOST_GRAPHS
_OFF = f"{flags.CUDA_GRAPH.name} is off"
_attributes_of = operator.attrgetter("shape", "dtype", "device")


class Replayer:
    """Runs `code`. The inputs in `resident`, such as weights, seldom move, so a graph uses them in
    place. `why_not` says why the latest call was no replay, and is None if it was one."""

    def __init__(
        self,
        code: Code,
        device: torch.device | None,
        resident: Collection[Value],
        obstacle: str | None = None,
    ) -> None:
        self._code, self._device = code, device
        self.why_not: str | None = "it has not run yet"
        if obstacle is not None:
            self._obstacle = obstacle
        inputs = [*enumerate(code.inputs)]
        self._resident = [at for at, x in inputs if x in resident]
        self._copied = [at for at, x in inputs if x not in resident]
        self._unguarded = [at for at, x in inputs if x not in code.guarded]
        self._seats: dict[Hashable, Seat] = {}  # The most recently used is last.

    @functools.cached_property
    def _obstacle(self) -> str | None:
        """One that no call can get past."""
        return obstacle_in(self._code)

    def run(self, inputs: list[Any], store: Callable[..., Any] | None = None) -> list[Any]:
        """As `Code.run`."""
        if not flags.CUDA_GRAPH.value:
            self.why_not = _OFF
        elif self._device is None or (pool := pool_of(self._device)) is None:
            self.why_not = "its device has no graphs"
        elif pool.graphs.is_capturing():
            self.why_not = "it is being captured into another graph"
        else:
            with pool.lock:
                if (results := self._by_graph(pool, inputs)) is not None:
                    return results
        return self._code.run(inputs, store)

    def _by_graph(self, pool: Pool, inputs: Tensors) -> Tensors | None:
        if why := self._obstacle or (timing.listeners and "the profiler times its kernels"):
            self.why_not = why
            pool.make_room()
            return None
        pool.calls += 1
        seat = self._seat_for(inputs)
        is_due, seat.last_call = seat.is_due(), pool.calls
        seat.runs += 1
        if seat.graph is not None:
            self.why_not = None
            with pool.graphs.turn():
                return seat.graph.replay(inputs)
        pool.make_room()
        is_due = is_due and self._may_capture(pool, seat, inputs)
        results = self._rehearse_and_capture(pool, seat, inputs) if is_due else None
        self.why_not = seat.why_not
        return results

    def _seat_for(self, inputs: Tensors) -> Seat:
        unguarded = [*map(inputs.__getitem__, self._unguarded)]
        key = (
            *map(torch.Tensor.data_ptr, map(inputs.__getitem__, self._resident)),
            *map(_attributes_of, unguarded),
            *map(torch.Tensor.stride, unguarded),
            *flags.kernel_choices(),
            flags.FUSION.value,
            flags.USE_TRITON.value,
        )
        seat = self._seats[key] = self._seats.pop(key) if key in self._seats else Seat()
        if len(self._seats) > _MOST_SEATS:
            del self._seats[next(key for key, each in self._seats.items() if each.graph is None)]
        return seat

    def _may_capture(self, pool: Pool, seat: Seat, inputs: Tensors) -> bool:
        if any(each.device != self._device for each in inputs):
            _refuse(seat, "an input is on another device")
        elif not pool.has_seat():
            _refuse(seat, f"its device has {MOST_GRAPHS} graphs in use already")
        return seat.is_due()

    def _rehearse_and_capture(self, pool: Pool, seat: Seat, inputs: Tensors) -> Tensors:
        """The rehearsal is this call's run, so it does not matter to the call what follows."""
        assert self._device is not None
        with pool.graphs.turn():
            graph = Graph(self._code, self._device, inputs, self._copied, self._written())
            results, obstacle = graph.rehearse(pool.graphs, inputs)
            if obstacle is not None:
                _refuse(seat, obstacle)
                return results
            try:
                pool.add(seat, graph, graph.capture(pool.graphs, inputs))
                seat.why_not = "it has only just been captured"
            except torch.OutOfMemoryError:
                pool.clear("other calls needed its graph's memory")
                _refuse(seat, "there is no memory for its graph")
            except Exception as error:
                self._obstacle = seat.why_not = f"its capture failed: {error}"
                warn_of_fallback(f"a program runs without a CUDA graph, as {self._obstacle}")
        return results

    def _written(self) -> list[int]:
        ops = self._code.program.global_block().ops
        memories = {x.memory for op in ops for x in op.versions if x.memory.state_name}
        return [at for at, each in enumerate(self._code.inputs) if each.memory in memories]


def _refuse(seat: Seat, why: str) -> None:
    seat.put_off(why)
    tally.note_fallback(f"a program runs without a CUDA graph, as {why}")
