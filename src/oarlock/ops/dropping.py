"""Dropout's training step. `nn.functional.dropout` checks the arguments and handles inference."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import dtype_label
from oarlock.core.op import Effect


@internal_op(effect=Effect.RANDOM)
def dropout(
    x: torch.Tensor, p: float, axes: Sequence[int] | None = None, upscale: bool = True
) -> torch.Tensor:
    """Zeroes elements with probability `p`, choosing along `axes`. Backward keeps a bool mask."""
    if not x.is_floating_point():
        raise TypeError(f"dropout needs a floating tensor, got {dtype_label(x.dtype)}")
    upscale = upscale and p < 1
    if upscale and axes is None and x.is_cuda:
        return torch.native_dropout(x, p, True)[0]
    shape = [size if axes is None or axis in axes else 1 for axis, size in enumerate(x.shape)]
    kept = torch.where(torch.rand(shape, dtype=torch.float32, device=x.device) >= p, x, 0.0)
    return kept.mul_(1 / (1 - p)) if upscale else kept
