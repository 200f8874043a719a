"""Constants that are stored in a tensor. A finite one stays finite.

Code that was written for float32 hides scores with -1e9. As -inf, that would turn a wholly hidden
row of a softmax into NaN, so a half tensor gets the nearest number that it has.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from oarlock.core.dtypes import FLOAT8_TYPES, HALF_TYPES
from oarlock.core.float8 import converted
from oarlock.ops.arguments import number, storable

_LARGEST = {each: torch.finfo(each).max for each in (*HALF_TYPES, *FLOAT8_TYPES)}


def is_beyond(value: Any, dtype: torch.dtype) -> bool:
    """Whether this is a finite number that is too large for a narrow `dtype`."""
    if dtype not in _LARGEST:
        return False
    return isinstance(value, int | float) and _LARGEST[dtype] < abs(value) < math.inf


def fill_number(value: Any, dtype: torch.dtype) -> Any:
    """The number to give PyTorch, for it to store `value` in `dtype`."""
    value = number(value)
    if is_beyond(value, dtype):
        return math.copysign(_LARGEST[dtype], value)
    if dtype is torch.float8_e4m3fn and value in (math.inf, -math.inf):
        return math.nan  # It has no infinity.
    return storable(value, dtype)


def fill_tensor(value: Any, dtype: torch.dtype, device: torch.device | None) -> torch.Tensor:
    """A number or a tensor, in `dtype`. A tensor of several elements is data, and may overflow."""
    if not isinstance(value, torch.Tensor):
        return torch.full((), fill_number(value, dtype), dtype=dtype, device=device)
    if dtype in HALF_TYPES and value.numel() == 1 and value.dtype is not dtype:
        return saturated(value, dtype)
    return converted(value, dtype)


def saturated(x: torch.Tensor, half: torch.dtype) -> torch.Tensor:
    """`x` in `half`, with the nearest finite number for one that would overflow."""
    rounded = x.to(half)
    return rounded.where(rounded.isfinite() | ~x.isfinite(), rounded.detach().nan_to_num())


def scaled_mask(product: torch.Tensor, factor: Any, half: torch.dtype) -> torch.Tensor:
    """Rounds a product with a factor that `is_beyond` the range of `half`.

    `(1 - mask) * -1e9` and `(mask - 1) * 1e9` are fills too. Any other product overflows.
    """
    return product.masked_fill(product == -abs(factor), -_LARGEST[half]).to(half)
