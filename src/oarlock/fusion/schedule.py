"""A finished trace, which can be run on any tensors that are laid out as its inputs were."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.core import graph_memory
from oarlock.core.torch_private import increment_versions
from oarlock.fusion import arena
from oarlock.fusion.backend import Stretch
from oarlock.fusion.launches import Call, LaunchError, LibraryCall, Observer
from oarlock.fusion.memory import Buffer, Homes, place
from oarlock.fusion.sweeps import Sweep
from oarlock.fusion.trace import Launch, Trace


class _View(NamedTuple):
    """How to get a traced tensor from a run's arrays."""

    array: int
    geometry: tuple[torch.Size, tuple[int, ...], int] | None  # None for all of it.

    def of(self, arrays: Sequence[Any]) -> Any:
        x = arrays[self.array]
        if self.geometry is None:
            return x
        shape, strides, offset = self.geometry
        return x.as_strided(shape, strides, x.storage_offset() + offset)


class _Stage(NamedTuple):
    """A stretch or a library call, and what happens to the run's arrays around it."""

    run: Stretch
    made: list[tuple[int, torch.Size, tuple[int, ...], torch.dtype]]
    written: list[int]  # Inputs, of whose change autograd must be told.
    finished: list[int]


class Schedule:
    """Results are in new memory or are views of inputs, and so is whatever a library call is given.
    All else lies in the thread's arena."""

    def __init__(self, trace: Trace, results: Sequence[torch.Tensor]) -> None:
        self._backend = trace.backend
        kept = [*trace.inputs, *map(trace.buffer, results)]
        needed = _needed(trace.launches, set(kept))
        for rewrite in trace.backend.rewrites:
            rewrite(needed, set(kept), trace.backend.limits)
            needed = _needed(needed, set(kept))
        launches = [trace.backend.render(x) if isinstance(x, Sweep) else x for x in needed]
        shown = (x.reads + x.writes for x in launches if isinstance(x, LibraryCall))
        arrays = list(dict.fromkeys(itertools.chain(kept, *shown)))
        self._blanks = [x.tensor if x.is_constant else None for x in arrays[len(trace.inputs) :]]
        positions = {buffer: at for at, buffer in enumerate(arrays)}
        lifetimes = _lifetimes(launches)
        temporaries = {key: life for key, life in lifetimes.items() if key not in positions}
        homes = Homes(positions, *place(temporaries, _overwritten(needed, temporaries)))
        self._results = [_view_of(trace, x, homes) for x in results]
        self._stages = [
            _stage(trace, launches, span, homes, lifetimes, set(kept))
            for span in _spans(launches, bool(trace.checks))
        ]
        # Each launch's labels, and whether it is a library call. The rest can go with the trace.
        self.outline = [(each.labels, isinstance(each, LibraryCall)) for each in launches]
        scratch = max((each.run.scratch_bytes for each in self._stages), default=0)
        self.arena_bytes = homes.arena_bytes + scratch

    def __call__(
        self, inputs: list[Any], observer: Observer | None = None
    ) -> list[torch.Tensor] | None:
        """The results. If a check fails they are None, and nothing has been changed."""
        arrays, backend = inputs + self._blanks, self._backend
        graph_memory.keep(self)
        block = arena.take(backend, self.arena_bytes)
        try:
            for run, made, written, finished in self._stages:
                for at, shape, strides, dtype in made:
                    arrays[at] = torch.empty_strided(
                        shape, strides, dtype=dtype, device=backend.device
                    )
                if not run(block, arrays, observer):
                    return None
                if written:
                    increment_versions([*map(arrays.__getitem__, written)])
                for at in finished:
                    arrays[at] = None
        finally:
            arena.give_back(backend, block)
        return [each.of(arrays) for each in self._results]


class _Library:
    """Runs a library call as a stretch of its own."""

    scratch_bytes = 0

    def __init__(self, trace: Trace, call: LibraryCall, homes: Homes) -> None:
        self.call = call
        self._operands = [_view_of(trace, x, homes) for x in call.operands]
        self._results = [(homes.arrays[x], None if x.is_opaque else x.tensor) for x in call.results]

    def __call__(self, arena: torch.Tensor, arrays: list[Any], observer: Observer | None) -> bool:
        began = observer and time.perf_counter_ns()
        try:
            results = self.call.function(*[each.of(arrays) for each in self._operands])
            for (at, planned), result in zip(self._results, results, strict=True):
                arrays[at] = result if planned is None else _as_planned(result, planned)
        except Exception as error:
            raise LaunchError(error, self.call.labels[0]) from error
        if observer and began:
            observer(self.call.labels, began, time.perf_counter_ns())
        return True


def _as_planned(x: torch.Tensor, planned: torch.Tensor) -> torch.Tensor:
    """Later kernels were built for one layout, and would read outside any other."""
    if x.shape != planned.shape or x.dtype is not planned.dtype:
        raise ValueError(
            f"the result is {x.dtype} {list(x.shape)}, but the program was built for "
            f"{planned.dtype} {list(planned.shape)}"
        )
    strides = zip(x.shape, x.stride(), planned.stride(), strict=True)
    if not x.is_neg() and all(size == 1 or found == wanted for size, found, wanted in strides):
        return x
    return x.new_empty_strided(planned.shape, planned.stride()).copy_(x)


def _view_of(trace: Trace, x: torch.Tensor, homes: Homes) -> _View:
    buffer, geometry = trace.buffer(x), (x.shape, x.stride(), int(x.storage_offset()))
    is_whole = geometry == (buffer.tensor.shape, buffer.tensor.stride(), 0)
    return _View(homes.arrays[buffer], None if is_whole else geometry)


def _needed(launches: Sequence[Launch], live: set[Buffer]) -> list[Launch]:
    """Drops each store that nothing reads. Fusion leaves many."""
    needed = []
    for launch in reversed(launches):
        if isinstance(launch, Sweep):
            launch.keep_only([each for each in launch.stores if each.buffer in live])
            if not launch.stores:
                continue
        live.update(launch.reads)
        needed.append(launch)
    return needed[::-1]


def _lifetimes(launches: Sequence[Call | LibraryCall]) -> dict[Buffer, range]:
    """The launches from the first that uses each buffer to the last. Constants need no memory."""
    found: dict[Buffer, range] = {}
    for at, launch in enumerate(launches):
        for buffer in (*launch.reads, *launch.writes):
            if not buffer.is_constant:
                found[buffer] = range(found[buffer].start if buffer in found else at, at + 1)
    return found


def _overwritten(launches: Sequence[Launch], lives: dict[Buffer, range]) -> dict[Buffer, Buffer]:
    """For a sweep's result, an operand whose memory it can take. That is in the cache already."""
    found = {}
    for at, sweep in enumerate(launches):
        if not isinstance(sweep, Sweep):
            continue
        uses = Counter([*sweep.reads, *sweep.writes])
        free, new = (
            [x for x in accesses if uses[x.buffer] == 1 and x.is_whole and x.buffer in lives]
            for accesses in (sweep.loads, sweep.stores)
        )
        free = [each for each in free if lives[each.buffer][-1] == at]
        for store in (each for each in new if lives[each.buffer].start == at):
            if load := next((each for each in free if each.walk == store.walk), None):
                found[store.buffer] = load.buffer
                free.remove(load)
    return found


def _spans(launches: Sequence[Call | LibraryCall], has_checks: bool) -> list[range]:
    """Each library call alone, and the runs between. Checks need a run to start with."""
    cuts = [at + n for at, x in enumerate(launches) if isinstance(x, LibraryCall) for n in (0, 1)]
    spans = list(itertools.starmap(range, itertools.pairwise([0, *cuts, len(launches)])))
    return [each for at, each in enumerate(spans) if each or (has_checks and at == 0)]


def _stage(
    trace: Trace,
    launches: Sequence[Any],
    span: range,
    homes: Homes,
    lifetimes: dict[Buffer, range],
    kept: set[Buffer],
) -> _Stage:
    own = launches[span.start : span.stop]
    used = dict.fromkeys(x for each in own for x in (*each.reads, *each.writes))
    arrays = {x: homes.arrays[x] for x in used if x in homes.arrays and not x.is_constant}
    finished = [at for x, at in arrays.items() if x not in kept and lifetimes[x][-1] in span]
    if own and isinstance(own[0], LibraryCall):
        return _Stage(_Library(trace, own[0], homes), [], [], finished)
    made = [
        (at, x.tensor.shape, x.tensor.stride(), x.tensor.dtype)
        for x, at in arrays.items()
        if not x.is_input and lifetimes[x].start in span
    ]
    written = {arrays[x] for each in own for x in each.writes if x.is_input}
    stretch = trace.backend.link(trace.checks if span.start == 0 else [], own, homes)
    return _Stage(stretch, made, list(written), finished)
