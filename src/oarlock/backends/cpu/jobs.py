"""Jobs that are laid out before the addresses of their arrays are known."""

from __future__ import annotations

import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from oarlock.backends.cpu.native.jit import Kernel
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import Buffer, offset_of
from oarlock.fusion.trace import Trace

# Its bits are those of a NaN that no arithmetic makes, and of an integer beyond any size.
_FIRST_TOKEN = 0x7FF5 << 48


class Job(NamedTuple):
    """`addresses` says which of the `words` a run must fill in: a buffer and an offset in it."""

    kernel: Kernel
    words: Sequence[int]
    addresses: dict[int, tuple[Buffer, int]]
    tasks: int
    elements: int


class Tokens:
    """Hands out numbers that stand for addresses, and finds them again in a job's words."""

    def __init__(self) -> None:
        self._places: list[tuple[Buffer, int]] = []

    def of(self, buffer: Buffer, offset: int = 0) -> int:
        self._places.append((buffer, offset))
        return _FIRST_TOKEN + len(self._places) - 1

    def of_constant(self, table: torch.Tensor) -> int:
        return self.of(Buffer(table, table.nbytes))

    def job(self, kernel: Kernel, arguments: Iterable[int] | bytes, tasks: int, size: int) -> Job:
        words = array.array("q", arguments)
        numbers = np.frombuffer(words, np.int64) - _FIRST_TOKEN
        found = np.flatnonzero((numbers >= 0) & (numbers < len(self._places))).tolist()
        return Job(kernel, words, {at: self._places[numbers[at]] for at in found}, tasks, size)


class Tracing:
    """A `Runner` that adds each launch to a trace."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._tokens, self.empty = trace, Tokens(), trace.empty

    def address(self, x: torch.Tensor) -> int:
        return self._tokens.of(self._trace.buffer(x), offset_of(x))

    def launch(
        self,
        kernel: Kernel,
        arguments: bytes,
        *,
        tasks: int,
        elements: int = 0,
        writes: Sequence[torch.Tensor] = (),
    ) -> None:
        job = self._tokens.job(kernel, arguments, tasks, elements)
        reads = [buffer for buffer, _ in job.addresses.values()]
        self._trace.add(Call(job, reads, [*map(self._trace.buffer, writes)]))
