"""Selections that give a tie's whole gradient to `x`, as Paddle's do.

PyTorch's releases differ on this: the newer ones drop it at a bound, or share it.
"""

from __future__ import annotations

from typing import Any

import torch


def clamped(x: torch.Tensor, lowest: Any = None, highest: Any = None) -> torch.Tensor:
    """`clamp`, for wherever a gradient may pass. The bounds get none."""
    if not x.requires_grad:
        return x.clamp(lowest, highest)
    result = x.detach().clamp(lowest, highest)
    return x.where(result == x, result)


def larger_number(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.where((x >= y) | y.isnan(), y)


def smaller_number(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.where((x <= y) | y.isnan(), y)
