"""PyTorch's ways to make a tensor from data, which Paddle 3.3 also has."""

from __future__ import annotations

from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.declare import composite
from oarlock.core.tensor import Tensor
from oarlock.core.typing import DTypeLike, PlaceLike
from oarlock.ops.conversion import to, to_tensor
from oarlock.ops.creation import full

_function = composite(method=False)
_TYPED = {
    "Bool": dtypes.bool,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
}


@_function
def as_tensor(data: Any, dtype: DTypeLike | None = None, device: PlaceLike | None = None) -> Tensor:
    """`to_tensor`, with PyTorch's keywords."""
    return to_tensor(data, dtype, device)


@_function
def asarray(
    obj: Any,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as a tensor. One that already fits is copied only if `copy`; False forbids a copy."""
    if isinstance(obj, Tensor) and not copy:
        result = to(obj, device=device, dtype=dtype)
    else:
        result = to_tensor(obj, dtype, device)
    if copy is False and result is not obj:
        raise ValueError("copy=False needs a tensor that already has that dtype and device")
    return result


@_function
def from_numpy(ndarray: Any) -> Tensor:
    """A tensor on the CPU with the values of a NumPy array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, got {type(ndarray).__name__}")
    return to_tensor(ndarray, place="cpu")


def _declare_typed(prefix: str, dtype: dtypes.dtype) -> None:
    def make(*args: Any, device: PlaceLike | None = None) -> Tensor:
        if all(isinstance(each, int) for each in args):
            return full(list(args) or [0], 0, dtype, device=device)
        if len(args) != 1:
            raise TypeError(f"{prefix}Tensor takes data, or the sizes of a shape")
        return to_tensor(args[0], dtype, device)

    make.__name__ = make.__qualname__ = f"{prefix}Tensor"
    make.__doc__ = f"A `{dtype}` tensor of the given data, or of zeros in the given sizes."
    _function(make)


for _prefix, _dtype in _TYPED.items():
    _declare_typed(_prefix, _dtype)
