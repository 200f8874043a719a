"""Turning the windows of images into columns, and back.

`padding` is the cells added at the [top, left, bottom, right].
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Trait
from oarlock.core.typing import ShapeLike
from oarlock.ops.arguments import integers
from oarlock.ops.promotion import widened_for_backward
from oarlock.ops.sizing import Shape, Shaped, element_count


def _columns_shape(
    x: Shaped,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Shape:
    axes = zip(x.shape[2:], window, stride, dilation, padding[:2], padding[2:], strict=True)
    counts = ((n + a + b - (k - 1) * gap - 1) // step + 1 for n, k, step, gap, a, b in axes)
    return x.shape[0], x.shape[1] * math.prod(window), element_count(counts)


@internal_op(legacy="unfold", sizes=_columns_shape)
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


@internal_op(
    legacy="fold",
    traits=Trait.KEEPS_DTYPE,
    sizes=lambda x, size, window: (x.shape[0], x.shape[1] // math.prod(window), *size),
)
def col2im(
    x: torch.Tensor,
    size: ShapeLike,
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
