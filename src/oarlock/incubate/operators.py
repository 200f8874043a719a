"""Softmaxes of masked attention scores."""

from __future__ import annotations

import math

from oarlock import ops
from oarlock.core.tensor import Tensor


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """`softmax(x + mask)` along the last axis, in the dtype of `x`."""
    wide = "float32" if x.itemsize < 4 else x.dtype
    return ops.softmax(x.astype(wide) + mask.astype(wide)).astype(x.dtype)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """`softmax` of each row of square matrices, up to the diagonal. The rest is zero."""
    is_later = ops.ones(ops.sizes_of(x)[-2:], "bool", device=x.place).triu(1)
    return ops.softmax(x.masked_fill(is_later, -math.inf)).astype(x.dtype)
