"""Pointwise arithmetic on two operands."""

from __future__ import annotations

import torch

from oarlock.core.declare import op
from oarlock.core.typing import Scalar


@op(legacy="elementwise_add", inplace=True, aliases=("__add__", "__radd__"))
def add(x: torch.Tensor, y: torch.Tensor | Scalar) -> torch.Tensor:
    """`x + y`, with broadcasting."""
    return x + y
