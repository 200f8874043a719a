"""A finished trace, which can be run on any tensors that are laid out as its inputs were."""

from __future__ import annotations

import array
import ctypes
import struct
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from oarlock.backends.cpu.encoding import encoded
from oarlock.backends.cpu.kernels import sequencer
from oarlock.backends.cpu.native.emitter import WORD
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import openmp_team, run_job
from oarlock.fusion import arena
from oarlock.fusion.memory import ALIGNMENT, Buffer, aligned, place
from oarlock.fusion.sweeps import Sweep
from oarlock.fusion.trace import FIRST_TOKEN, Call, Trace
from oarlock.kernels import forking

# Between a schedule's launches the other threads are still spinning, so they are cheap to wake.
_FEWEST_SHARED_ELEMENTS = 1 << 15
_data_ptr = torch.Tensor.data_ptr

# Told of each launch: its labels, and when it started and ended.
Observer = Callable[[Sequence[object], int, int], None]
_Geometry = tuple[torch.Size, tuple[int, ...], int]


class _Result(NamedTuple):
    array: int  # Among the inputs, and then the tensors that a run makes.
    geometry: _Geometry | None  # None for all of it.


class Schedule:
    """Results are in new memory or are views of inputs. All else lies in the thread's arena."""

    def __init__(self, trace: Trace, results: Sequence[torch.Tensor], threads: int) -> None:
        owners = [trace.buffer(each) for each in results]
        made = list(dict.fromkeys(each for each in owners if not each.is_input))
        arrays = {buffer: at for at, buffer in enumerate([*trace.inputs, *made])}
        self._made = [(x.tensor.shape, x.tensor.stride(), x.tensor.dtype) for x in made]
        self._results = [
            _Result(arrays[owner], _geometry_within(owner.tensor, x))
            for x, owner in zip(results, owners, strict=True)
        ]
        needed = _needed(trace.launches, set(arrays))
        calls = [encoded(x, trace, threads) if isinstance(x, Sweep) else x for x in needed]
        written = {buffer for each in calls for buffer in each.writes if buffer.is_input}
        self._written = [arrays[each] for each in written]
        self._link(trace, trace.checks + calls, arrays)

    def _link(self, trace: Trace, calls: Sequence[Call], arrays: dict[Buffer, int]) -> None:
        """Lays the jobs end to end, and turns each token into an offset that a run completes."""
        image, starts = array.array("q", [0]), []
        for call in calls:
            image.extend([0] * (-len(image) % (ALIGNMENT // WORD)))
            starts.append(len(image) * WORD)
            image.extend([0, call.tasks, *call.arguments])
        temporaries = _lifetimes(calls, arrays)
        placed, self.arena_bytes = place(temporaries, start=aligned(len(image) * WORD))

        patches, self._constants = array.array("q"), []
        tokens = np.frombuffer(image, np.int64) - FIRST_TOKEN
        for word in np.flatnonzero((tokens >= 0) & (tokens < len(trace.places))).tolist():
            buffer, offset = trace.places[tokens[word]]
            if buffer is not None and buffer.tensor.is_cpu:
                self._constants.append(buffer.tensor)
                image[word] = buffer.tensor.data_ptr() + offset
            else:
                image[word] = offset + placed.get(buffer, 0)
                patches.extend((word, arrays.get(buffer, -1) + 1))

        self._steps = [
            (call.kernel, start, _most_threads(call), call.labels)
            for call, start in zip(calls, starts, strict=True)
        ]
        launches = array.array("q")
        for kernel, start, threads, _ in self._steps:
            launches.extend(sequencer.Launch(kernel.address, start, threads > 1))
        self._tables = image, patches, launches
        self._run = compiled(sequencer.run).worker
        self._team = ctypes.cast(team, ctypes.c_void_p).value if (team := openmp_team()) else 0
        addresses = [each.buffer_info()[0] for each in self._tables]
        lists = (addresses[0], len(image), addresses[1], len(patches) // 2, addresses[2])
        self._job_start = (0, 1, *lists, self._team)
        self._pack = struct.Struct(f"{2 + len(sequencer.Run._fields) + 1 + len(arrays)}q").pack

    @property
    def labels(self) -> list[Sequence[object]]:
        """Those of each launch."""
        return [labels for *_, labels in self._steps]

    def __call__(
        self, inputs: list[torch.Tensor], observer: Observer | None = None
    ) -> list[torch.Tensor] | None:
        """The results. If a check fails they are None, and nothing has been changed."""
        arrays = inputs + [
            torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            for shape, strides, dtype in self._made
        ]
        base = arena.reserve(self.arena_bytes)
        threads = 1 if forking.is_forked_child() else torch.get_num_threads()
        is_stepped = observer is not None or (threads > 1 and not self._team)
        count = 0 if is_stepped else len(self._steps)
        job = array.array(
            "q", self._pack(*self._job_start, threads, count, base, *map(_data_ptr, arrays))
        )
        self._run(job.buffer_info()[0])
        verdict = ctypes.c_int64.from_address(base)
        if is_stepped:
            self._step_through(base, verdict, observer)
        if verdict.value:
            return None
        if self._written:
            torch.autograd.graph.increment_version([inputs[at] for at in self._written])
        return [
            arrays[at] if geometry is None else _view(arrays[at], *geometry)
            for at, geometry in self._results
        ]

    def _step_through(self, base: int, verdict: ctypes.c_int64, observer: Observer | None) -> None:
        for kernel, start, most_threads, labels in self._steps:
            if verdict.value:
                return
            began = time.perf_counter_ns()
            run_job(kernel, base + start, most_threads)
            if observer is not None and labels:
                observer(labels, began, time.perf_counter_ns())


def _geometry_within(whole: torch.Tensor, x: torch.Tensor) -> _Geometry | None:
    geometry = x.shape, x.stride(), int(x.storage_offset())
    return None if geometry == (whole.shape, whole.stride(), 0) else geometry


def _view(x: torch.Tensor, shape: torch.Size, strides: Sequence[int], offset: int) -> torch.Tensor:
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def _most_threads(call: Call) -> int:
    return call.tasks if call.elements >= _FEWEST_SHARED_ELEMENTS else 1


def _needed(launches: Sequence[Sweep | Call], live: set[Buffer]) -> list[Sweep | Call]:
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


def _lifetimes(calls: Sequence[Call], arrays: dict[Buffer, int]) -> list[Buffer]:
    """The buffers that belong in the arena, each with its first and last use set."""
    found: dict[Buffer, None] = {}
    for at, call in enumerate(calls):
        for buffer in (*call.reads, *call.writes):
            if buffer not in arrays and buffer.tensor.is_meta:
                buffer.first, buffer.last_use = buffer.first if buffer in found else at, at
                found[buffer] = None
    return list(found)
