"""Turning the windows of images into columns, and back.

`padding` is the cells added at the [top, left, bottom, right].
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.ops.arguments import integers
from oarlock.ops.promotion import widened_for_backward


@internal_op(legacy="unfold")
def im2col(
    x: torch.Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> torch.Tensor:
    """[N, C, H, W] as [N, C * window area, windows]."""
    top, left, bottom, right = padding
    dtype, x = x.dtype, widened_for_backward(x)
    if (top, left) != (bottom, right):
        x, top, left = F.pad(x, (left, right, top, bottom)), 0, 0
    return F.unfold(x, tuple(window), tuple(dilation), (top, left), tuple(stride)).to(dtype)


@internal_op(legacy="fold")
def col2im(
    x: torch.Tensor,
    size: Any,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> torch.Tensor:
    """The transpose of `im2col`, which adds up the windows where they overlap."""
    top, left, bottom, right = padding
    height, width = integers(size)
    padded = (top + height + bottom, left + width + right)
    images = F.fold(
        x.to(wide_type(x.dtype)), padded, tuple(window), tuple(dilation), 0, tuple(stride)
    )
    return F.pad(images, (-left, -right, -top, -bottom)).to(x.dtype)
