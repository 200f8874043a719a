"""Paddle's type promotion.

Where Paddle promotes at all it agrees with PyTorch: a number or a 0-D tensor widens the other
operand only if it is of a higher kind. Two tensors with axes promote only if both are floating or
one is complex.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.arrays import from_data
from oarlock.core.dtypes import HALF_TYPES, dtype_label, wide_type
from oarlock.core.tensor import Tensor
from oarlock.kernels import widening
from oarlock.ops.arguments import storable

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

_REALS = (float, int)
_WIDE_FLOATS = (torch.float32, torch.float64)
_SCALINGS = (torch.mul, torch.div)
_EXACT_IN_HALF = 256  # bfloat16's 8 significant bits hold every whole number up to here
_INTEGER_RANGES = {
    each: range(torch.iinfo(each).min, torch.iinfo(each).max + 1)
    for each in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
}


def result_type(x: Any, y: Any) -> torch.dtype:
    """The dtype of `x + y`, or the TypeError that Paddle raises for the pair."""
    if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.ndim and y.ndim:
        floating = x.is_floating_point() and y.is_floating_point()
        if not (x.dtype is y.dtype or floating or x.is_complex() or y.is_complex()):
            raise TypeError(
                f"{dtype_label(x.dtype)} and {dtype_label(y.dtype)} tensors do not promote to a "
                "common dtype: convert one with astype()"
            )
    common = torch.result_type(x, y)
    return torch.complex64 if common is torch.complex32 else common


def promoted(x: Any, y: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Both operands as tensors of their common dtype."""
    if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.dtype is y.dtype:
        return x, y
    x, y, device = _operands(x, y)
    dtype = result_type(x, y)
    return as_operand(x, dtype, device), as_operand(y, dtype, device)


def compared(x: Any, y: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """`promoted`, but to a dtype in which no integer wraps round."""
    if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.dtype is y.dtype:
        return x, y
    x, y, device = _operands(x, y)
    x, y = _within_int64(x, y), _within_int64(y, x)
    dtype = _holding(result_type(x, y), x, y)
    return as_operand(x, dtype, device), as_operand(y, dtype, device)


def _within_int64(value: Any, other: Any) -> Any:
    """A number that compares with `other` as `value` does, and that PyTorch can take."""
    if type(value) is not int or -(2**63) <= value < 2**63:
        return value
    is_integral = isinstance(other, torch.Tensor) and other.dtype in _INTEGER_RANGES
    return math.copysign(math.inf, value) if is_integral else float(value)


def _holding(dtype: torch.dtype, *operands: Any) -> torch.dtype:
    """`dtype`, or int64 if a number or a 0-D tensor among the operands may not fit in it."""
    if (held := _INTEGER_RANGES.get(dtype)) is not None:
        for each in operands:
            if each.dtype is not dtype if isinstance(each, torch.Tensor) else int(each) not in held:
                return torch.int64
    return dtype


def as_bound(value: Any, dtype: torch.dtype, is_lower: bool) -> Any:
    """A number to limit a tensor by. An integer that limits nothing becomes the dtype's own end."""
    value, held = storable(value, dtype), _INTEGER_RANGES.get(dtype)
    if held is None or not isinstance(value, int):
        return value
    bound = max(value, held[0]) if is_lower else min(value, held[-1])
    if int(bound) not in held:
        raise ValueError(f"every element would be {value}, which {dtype_label(dtype)} cannot hold")
    return bound


def pointwise(function: Callable[..., torch.Tensor], x: Any, y: Any) -> torch.Tensor:
    """`rounded_once`, as a single call wherever PyTorch's own result is the same."""
    if not isinstance(x, torch.Tensor):
        is_ready = type(x) in _REALS and isinstance(y, torch.Tensor) and y.dtype in _WIDE_FLOATS
    elif isinstance(y, torch.Tensor):
        is_ready = x.dtype is y.dtype
    elif type(y) in _REALS and x.dtype in HALF_TYPES:
        # The other functions first round the number to half.
        is_ready = function in _SCALINGS or (abs(y) <= _EXACT_IN_HALF and y % 1 == 0)
    else:
        is_ready = type(y) in _REALS and x.dtype is not torch.bool
    return function(x, y) if is_ready else rounded_once(function, x, y)


def rounded_once(function: Callable[..., torch.Tensor], x: Any, y: Any) -> torch.Tensor:
    """`function(x, y)` in the common dtype. A half result is computed in float32.

    An integer operand keeps its value, even if that dtype cannot hold it. Only the result may wrap.
    """
    x, y, device = _operands(x, y)
    dtype = result_type(x, y)
    wide = _holding(wide_type(dtype), x, y)
    result = function(as_operand(x, wide, device), as_operand(y, wide, device))
    return result.to(dtype) if wide is not dtype and result.dtype is wide else result


def as_operand(value: Any, dtype: torch.dtype, device: torch.device | None) -> torch.Tensor:
    """A tensor converted to `dtype`, or a number as a 0-D tensor of it."""
    if isinstance(value, torch.Tensor):
        return value.to(dtype)
    return torch.full((), storable(value, dtype), dtype=dtype, device=device)


def widened(x: torch.Tensor) -> torch.Tensor:
    """`x` in the dtype that sums over it accumulate in."""
    return x.float() if x.dtype in HALF_TYPES else x


def computed_wide(kernel: _Kernel) -> _Kernel:
    """Has a kernel compute half operands in float32, and rounds its float32 results once."""

    @functools.wraps(kernel)
    def call(*args: Any) -> Any:
        floating: set[torch.dtype] = set()

        def widen(operand: torch.Tensor) -> torch.Tensor:
            floating.update([operand.dtype] if operand.is_floating_point() else [])
            return widened(operand)

        result = kernel(*_each_tensor(widen, args))
        if len(floating) != 1 or (half := floating.pop()) not in HALF_TYPES:
            return result
        return _each_tensor(lambda t: t.to(half) if t.dtype is torch.float32 else t, result)

    return cast(_Kernel, call)


def steep(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """For a function whose derivative, such as `1 / x ** 2`, leaves float16's range before the
    seed brings it back. PyTorch would round it on the way, so it is given float32 operands."""

    def call(*operands: Any) -> torch.Tensor:
        is_float16 = getattr(operands[0], "dtype", None) is torch.float16
        if is_float16 and any(getattr(each, "requires_grad", False) for each in operands):
            return widening.widened(function, *operands)
        return function(*operands)

    return call


def _each_tensor(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, list | tuple):
        items = [_each_tensor(change, each) for each in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value) if isinstance(value, torch.Tensor) else value


def as_floating(x: torch.Tensor) -> torch.Tensor:
    """`x`, in float32 if it holds integers or booleans."""
    return x if x.is_floating_point() or x.is_complex() else x.float()


def widened_for_backward(x: torch.Tensor) -> torch.Tensor:
    """`x` for an op that may read an element many times, and so sums in its backward."""
    return widened(x) if x.requires_grad and torch.is_grad_enabled() else x


def of_one_dtype(tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Checks the inputs of an op that never promotes."""
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"expected a list of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError("expected at least one tensor")
    for each in tensors:
        if not isinstance(each, torch.Tensor):
            raise TypeError(f"expected a list of tensors, but it holds {type(each).__name__}")
        if each.dtype is not tensors[0].dtype:
            raise TypeError(
                f"the tensors must have one dtype, got {dtype_label(tensors[0].dtype)} and "
                f"{dtype_label(each.dtype)}: convert one with astype()"
            )
    return tensors


def _operands(x: Any, y: Any) -> tuple[Any, Any, torch.device | None]:
    device = next((each.device for each in (x, y) if isinstance(each, torch.Tensor)), None)
    return _operand(x, device), _operand(y, device), device


def _operand(value: Any, device: torch.device | None) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return from_data(value).to(device)
    if not isinstance(value, torch.Tensor | int | float | complex):
        raise TypeError(f"an operand must be a Tensor or a number, got {type(value).__name__}")
    return value


def ranged(x: Tensor) -> Tensor:
    """What `steep` does, for a gradient rule."""
    return x.astype("float32") if x.dtype is dtypes.float16 else x


def wide(x: Tensor) -> Tensor:
    """`widened`, in ops: for a gradient rule that would lose digits if it rounded on the way."""
    return x.astype("float32") if x.dtype.itemsize == 2 else x
