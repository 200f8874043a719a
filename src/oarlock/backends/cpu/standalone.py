"""Runs one kernel's trace as a schedule of its own, which is how eager mode calls tuned code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.backend import CPU
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace

Tracer = Callable[..., Sequence[torch.Tensor]]


class _Layout(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    def within(self, trace: Trace) -> torch.Tensor:
        like = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")
        return trace.input(like)


def run(tracer: Tracer, *arguments: Any) -> list[torch.Tensor]:
    """The results of `tracer(trace, *arguments)`. It is traced once for each layout of the tensors
    among those, and each value of the others."""
    operands, described = [], list(arguments)
    for at, each in enumerate(arguments):
        if isinstance(each, torch.Tensor):
            # A gradient that comes out of complex arithmetic may be stored with the opposite sign.
            operands.append(x := each.resolve_neg())
            described[at] = _Layout(x.shape, x.stride(), x.dtype)
    results = _schedule(tracer, torch.get_num_threads(), *described)(operands)
    assert results is not None
    return results


@functools.lru_cache(maxsize=1024)
def _schedule(tracer: Tracer, threads: int, *described: Hashable) -> Schedule:
    trace = Trace(CPU)
    arguments = [x.within(trace) if isinstance(x, _Layout) else x for x in described]
    return Schedule(trace, tracer(trace, *arguments))
