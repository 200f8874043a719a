"""Chooses the elements that a dropout keeps."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from oarlock.kernels import host, triton
from oarlock.kernels.transcripts import drawn

_FEWEST_NATIVE_ELEMENTS = 1 << 14


def draw_kept(shape: Sequence[int], rate: float, device: torch.device) -> torch.Tensor:
    """A bool tensor, in which each element is false with probability `rate`."""
    is_large = math.prod(shape) >= _FEWEST_NATIVE_ELEMENTS
    if device.type == "cpu" and is_large and host.runs_native_kernels():
        from oarlock.backends.cpu.kernels import dropout

        return dropout.draw_kept(shape, rate)
    if triton.serves(device) and 0 not in shape:
        from oarlock.backends.triton import dropout as on_gpu

        return on_gpu.draw_kept(shape, rate, device)
    return drawn(torch.rand, shape, dtype=torch.float32, device=device) >= rate


def kept_share_factor(rate: float) -> float:
    """What keeps the mean as it was."""
    return 1 / (1 - rate) if rate < 1 else 1.0
