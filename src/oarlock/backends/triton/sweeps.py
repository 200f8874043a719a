"""A sweep as a job: its kernel once that has passed a trial, and else the plain ops."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import NamedTuple, cast

import torch

from oarlock.backends.triton import plain
from oarlock.backends.triton.emitter import ALIGNMENT
from oarlock.backends.triton.launcher import Kernel
from oarlock.backends.triton.memory import Memory
from oarlock.backends.triton.sweep_kernel import SweepWriter
from oarlock.backends.triton.tiling import tiling_of
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import Access
from oarlock.fusion.sweeps import Sweep
from oarlock.kernels import triton

_MOST_NAMES = 6


class Form(NamedTuple):
    """A kernel, and what `SweepWriter.words` says of its parameters."""

    kernel: Kernel
    words: list[int | Access]


def rendered(sweep: Sweep) -> Call:
    job = SweepJob(sweep)
    for each in sweep.stores:
        if each.layers:
            each.layers.count = job.tiling.stripes
            each.buffer.size = each.layers.count * each.layers.stride
    return Call(job, sweep.reads, sweep.writes, sweep.labels)


class SweepJob:
    def __init__(self, sweep: Sweep) -> None:
        self.sweep, self.tiling = sweep, tiling_of(sweep)
        given = (x for x in (*sweep.reads, *sweep.writes) if x.may_start_anywhere)
        self._given = list(dict.fromkeys(given))
        self._forms: dict[bool, Form] = {}

    def form(self, is_aligned: bool = True) -> Form:
        if is_aligned not in self._forms:
            writer = SweepWriter(self.sweep, self.tiling, is_aligned)
            kernel = writer.k.kernel(self._name(), self.tiling.warps)
            self._forms[is_aligned] = Form(kernel, writer.words)
        return self._forms[is_aligned]

    def _name(self) -> str:
        ops = (getattr(each, "definition", None) for each in self.sweep.labels)
        names = list(dict.fromkeys(each.name.strip("_") for each in ops if each))
        return "_".join(["sweep", *filter(str.isidentifier, names[:_MOST_NAMES])])

    def prepare(self, device: torch.device) -> None:
        with contextlib.suppress(Exception):  # The trial meets it again, and reports it.
            self.form().kernel.start_compiling(device)

    def __call__(self, memory: Memory) -> None:
        is_aligned = not any(memory.address(each) % ALIGNMENT for each in self._given)
        try:
            kernel = self.form(is_aligned).kernel
            key, name = cast(Hashable, kernel), kernel.name
        except Exception:  # It cannot even be written. The trial says why.
            key = name = self._name()
        if triton.is_sound(key, name, memory.device, lambda: self._try(is_aligned, memory)):
            self._launch(self.form(is_aligned), memory)
        else:
            plain.run(self.sweep, memory)

    def _launch(self, form: Form, memory: Memory) -> None:
        address = memory.address
        words = [x if isinstance(x, int) else address(x.buffer) + x.offset for x in form.words]
        form.kernel.run(self.tiling.programs, words, memory.device)

    def _try(self, is_aligned: bool, memory: Memory) -> None:
        sandbox = memory.sandbox(self.sweep.writes, self.sweep.reads)
        self._launch(self.form(is_aligned), sandbox)
        triton.compare(lambda: plain.differences(self.sweep, memory, sandbox))
