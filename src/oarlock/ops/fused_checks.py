"""What the fused ops ask of their operands. An absent operand always passes."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.dtypes import dtype_label


def check_shapes(shape: Sequence[int], **operands: torch.Tensor | None) -> None:
    for name, operand in operands.items():
        if operand is not None and operand.shape != tuple(shape):
            raise ValueError(f"{name} must have shape {list(shape)}, got {list(operand.shape)}")


def check_floating(**operands: torch.Tensor | None) -> None:
    for name, operand in operands.items():
        if operand is not None and not operand.is_floating_point():
            raise TypeError(f"{name} must be floating, got {dtype_label(operand.dtype)}")


def check_rows(x: torch.Tensor) -> None:
    if x.ndim == 0:
        raise ValueError("x must have at least one axis")
