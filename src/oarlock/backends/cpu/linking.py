"""Lays jobs end to end, so that one call of the sequencer runs them all."""

from __future__ import annotations

import array
import ctypes
import struct
import time
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu.jobs import Job, Tokens
from oarlock.backends.cpu.kernels import lookup, sequencer
from oarlock.backends.cpu.native.emitter import WORD
from oarlock.backends.cpu.native.jit import compiled
from oarlock.backends.cpu.native.launcher import openmp_team, run_job
from oarlock.fusion.launches import Call, Observer, RangeCheck
from oarlock.fusion.memory import ALIGNMENT, Buffer, Homes
from oarlock.kernels import forking

# Between a schedule's launches the other threads are still spinning, so they are cheap to wake.
_FEWEST_SHARED_ELEMENTS = 1 << 15
# The first word of the jobs, which stops the run if it is set.
_VERDICT = Buffer(torch.empty(1, dtype=torch.int64, device="meta"), WORD)
# The sequencer's list of addresses starts with these two, and the run's arrays follow.
_JOBS, _ARENA = 0, 1
_data_ptr = torch.Tensor.data_ptr


class LinkedJobs:
    """A `Stretch`. Each run copies the jobs into the arena, and fills in its addresses there.

    A call has a `Job`, or a function that makes one, so that a trial trace compiles nothing.
    """

    def __init__(self, checks: Sequence[RangeCheck], calls: Sequence[Call], homes: Homes) -> None:
        labelled: list[tuple[Job, Sequence[object]]] = [(_checking(each), ()) for each in checks]
        labelled += [(x.job() if callable(x.job) else x.job, x.labels) for x in calls]
        self._image, self._patches = array.array("q", [0]), array.array("q")
        self._arrays: dict[int, int] = {}  # The place in the list of each that it uses.
        self._constants: list[torch.Tensor] = []
        self._steps = [
            (job.kernel, self._append(job, homes), _most_threads(job), labels)
            for job, labels in labelled
        ]
        self._launches = array.array("q")
        for kernel, start, threads, _ in self._steps:
            self._launches.extend(sequencer.Launch(kernel.address, start, threads > 1))
        self.scratch_bytes, self._jobs_offset = len(self._image) * WORD, homes.arena_bytes
        self._run = compiled(sequencer.run).worker
        self._team = ctypes.cast(team, ctypes.c_void_p).value if (team := openmp_team()) else 0
        image, patches, launches = (
            each.buffer_info()[0] for each in (self._image, self._patches, self._launches)
        )
        lists = (image, len(self._image), patches, len(self._patches) // 2, launches)
        self._job_start = (0, 1, *lists, self._team)
        self._pack = struct.Struct(f"{4 + len(sequencer.Run._fields) + len(self._arrays)}q").pack

    def _append(self, job: Job, homes: Homes) -> int:
        """Returns where the job starts, in bytes."""
        image = self._image
        image.extend([0] * (-len(image) % (ALIGNMENT // WORD)))
        start = len(image)
        image.extend([0, job.tasks, *job.words])
        for at, (buffer, offset) in job.addresses.items():
            word = start + 2 + at
            if buffer.is_constant:
                self._constants.append(buffer.tensor)
                image[word] = buffer.tensor.data_ptr() + offset
                continue
            if buffer in homes.arrays:
                base = self._arrays.setdefault(homes.arrays[buffer], _ARENA + 1 + len(self._arrays))
            else:
                base = _JOBS if buffer is _VERDICT else _ARENA
            image[word] = offset + homes.offsets.get(buffer, 0)
            self._patches.extend((word, base))
        return start * WORD

    def __call__(self, arena: torch.Tensor, arrays: list[Any], observer: Observer | None) -> bool:
        base = _data_ptr(arena)
        jobs, addresses = (
            base + self._jobs_offset,
            map(_data_ptr, map(arrays.__getitem__, self._arrays)),
        )
        threads = 1 if forking.is_forked_child() else torch.get_num_threads()
        is_stepped = observer is not None or (threads > 1 and not self._team)
        count = 0 if is_stepped else len(self._steps)
        job = array.array("q", self._pack(*self._job_start, threads, count, jobs, base, *addresses))
        self._run(job.buffer_info()[0])
        verdict = ctypes.c_int64.from_address(jobs)
        if is_stepped:
            self._step_through(jobs, verdict, observer)
        return not verdict.value

    def _step_through(self, jobs: int, verdict: ctypes.c_int64, observer: Observer | None) -> None:
        for kernel, start, most_threads, labels in self._steps:
            if verdict.value:
                return
            began = time.perf_counter_ns()
            run_job(kernel, jobs + start, most_threads)
            if observer is not None and labels:
                observer(labels, began, time.perf_counter_ns())


def _checking(check: RangeCheck) -> Job:
    tokens, (ids, count, limit, exempt, *_) = Tokens(), check
    address = tokens.of(ids.buffer, ids.offset)
    words = lookup.Range(address, count, limit, exempt, tokens.of(_VERDICT))
    return tokens.job(compiled(lookup.check_range, ids.dtype), words, 1, 0)


def _most_threads(job: Job) -> int:
    return job.tasks if job.elements >= _FEWEST_SHARED_ELEMENTS else 1
