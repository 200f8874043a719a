"""The range and resolution of each dtype."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from oarlock.core.declare import composite
from oarlock.core.dtypes import as_dtype
from oarlock.core.typing import DTypeLike


@dataclass(frozen=True)
class IntegerLimits:
    min: int
    max: int
    bits: int
    dtype: str


@dataclass(frozen=True)
class FloatLimits:
    min: float
    max: float
    eps: float
    resolution: float
    smallest_normal: float
    tiny: float
    bits: int
    dtype: str


@composite(method=False)
def finfo(dtype: DTypeLike) -> Any:
    """The `min`, `max`, `eps`, `resolution`, `tiny` and `bits` of a floating type."""
    kind = as_dtype(dtype).torch_type
    if not (kind.is_floating_point or kind.is_complex):
        raise ValueError(f"finfo needs a floating type, got {dtype}")
    of = torch.finfo(kind)
    return FloatLimits(of.min, of.max, of.eps, of.resolution, of.tiny, of.tiny, of.bits, of.dtype)


@composite(method=False)
def iinfo(dtype: DTypeLike) -> Any:
    """The `min`, `max` and `bits` of an integer type."""
    kind = as_dtype(dtype).torch_type
    if kind.is_floating_point or kind.is_complex or kind is torch.bool:
        raise ValueError(f"iinfo needs an integer type, got {dtype}")
    of = torch.iinfo(kind)
    return IntegerLimits(of.min, of.max, of.bits, of.dtype)
