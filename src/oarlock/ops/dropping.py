"""Dropout's training step. `nn.functional.dropout` checks the arguments and handles inference."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import dtype_label
from oarlock.core.op import Effect
from oarlock.kernels.dropout import draw_kept, kept_share_factor
from oarlock.ops.sizing import like_first


@internal_op(effect=Effect.RANDOM, sizes=like_first)
def dropout(
    x: torch.Tensor, p: float, axes: Sequence[int] | None = None, upscale: bool = True
) -> torch.Tensor:
    """Zeroes elements with probability `p`, choosing along `axes`. Backward keeps a bool mask."""
    if not x.is_floating_point():
        raise TypeError(f"dropout needs a floating tensor, got {dtype_label(x.dtype)}")
    upscale = upscale and p < 1
    if upscale and axes is None and x.is_cuda:
        return torch.native_dropout(x, p, True)[0]
    kept = draw_kept(drawn_shape(x.shape, axes), p, x.device)
    return keep(x, kept, kept_share_factor(p) if upscale else 1.0)


def drawn_shape(shape: Sequence[int], axes: Sequence[int] | None) -> list[int]:
    return [size if axes is None or axis in axes else 1 for axis, size in enumerate(shape)]


def keep(x: torch.Tensor, kept: torch.Tensor, factor: float) -> torch.Tensor:
    return torch.where(kept, x, 0.0) if factor == 1 else torch.where(kept, x, 0.0).mul_(factor)
