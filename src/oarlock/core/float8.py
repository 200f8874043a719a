"""Conversion to float8, whose overflow PyTorch's versions treat each in their own way."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.dtypes import FLOAT8_TYPES


def converted(x: torch.Tensor, dtype: torch.dtype, copy: bool = False) -> torch.Tensor:
    """`x.to(dtype)`. In float8 a finite number saturates, and no other becomes finite."""
    if x.dtype is dtype or (x.dtype not in FLOAT8_TYPES and dtype not in FLOAT8_TYPES):
        return x.to(dtype, copy=copy)
    return _Conversion.apply(x, dtype)


class _Conversion(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        ctx.dtype, wide = x.dtype, x.float()
        if dtype in FLOAT8_TYPES:
            most = torch.finfo(dtype).max
            is_finite = (x if x.dtype is torch.float64 else wide).isfinite()
            special = wide if dtype is torch.float8_e5m2 else torch.nan  # e4m3 has no infinity.
            wide = wide.clamp(-most, most).where(is_finite, special)
        return wide.to(dtype)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        return converted(seeds[0], ctx.dtype), None
