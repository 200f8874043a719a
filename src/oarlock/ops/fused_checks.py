"""What the fused ops ask of their operands. An absent operand always passes."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.dtypes import as_dtype
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor

Operand = torch.Tensor | Tensor


def check_shapes(shape: Sequence[int], **operands: Operand | None) -> None:
    for name, operand in operands.items():
        if operand is not None and not could_match(operand.shape, shape):
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(operand.shape)}")


def check_floating(**operands: Operand | None) -> None:
    for name, operand in operands.items():
        if operand is not None and not operand.dtype.is_floating_point:
            raise TypeError(f"{name} must be floating, got {as_dtype(operand.dtype).label}")


def check_rows(x: Operand) -> None:
    if x.ndim == 0:
        raise ValueError("x must have at least one axis")
