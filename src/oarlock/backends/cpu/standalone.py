"""Runs one kernel's trace as a schedule of its own, which is how eager mode calls tuned code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from oarlock.backends.cpu.backend import CPU
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace

Tracer = Callable[..., Sequence[torch.Tensor]]


def run(
    tracer: Tracer, operands: Sequence[torch.Tensor], *settings: Hashable
) -> list[torch.Tensor]:
    """The results of `tracer(trace, *operands, *settings)`, traced once for each layout."""
    # A gradient that comes out of complex arithmetic may be stored with the opposite sign.
    operands = [each.resolve_neg() for each in operands]
    layouts = [(each.shape, each.stride(), each.dtype) for each in operands]
    results = _schedule(tracer, settings, torch.get_num_threads(), *layouts)(operands)
    assert results is not None
    return results


@functools.lru_cache(maxsize=1024)
def _schedule(tracer: Tracer, settings: Sequence[Any], threads: int, *layouts: Any) -> Schedule:
    trace = Trace(CPU)
    inputs = [
        trace.input(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))
        for shape, strides, dtype in layouts
    ]
    return Schedule(trace, tracer(trace, *inputs, *settings))
