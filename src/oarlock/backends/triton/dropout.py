"""`draw_kept` in eager mode, which gives the mask that a program would."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch

from oarlock.backends.triton.backend import backend_on
from oarlock.backends.triton.recipes.dropout import kept
from oarlock.fusion.schedule import Schedule
from oarlock.fusion.trace import Trace


def draw_kept(shape: Sequence[int], rate: float, device: torch.device) -> torch.Tensor:
    results = _schedule(math.prod(shape), rate, device)([])
    assert results is not None
    return results[0].view(shape)


@functools.lru_cache(maxsize=1024)
def _schedule(count: int, rate: float, device: torch.device) -> Schedule:
    trace = Trace(backend_on(device))
    return Schedule(trace, [kept(trace, [count], rate)])
