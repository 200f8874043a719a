"""Reads a half weight at the precision that its master keeps."""

from __future__ import annotations

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor


def finest(weight: Tensor, master: Tensor | None) -> Tensor:
    """The weight, refined wherever its master still stands for it."""
    if master is None or weight.dtype.itemsize != 2:
        return weight
    with casting(None):
        if master.dtype is dtypes.int8:
            master = ops.refined_weight(weight, master)
        is_current = master.astype(weight.dtype) == weight
        return ops.where(is_current, master, weight.astype(dtypes.float32))
