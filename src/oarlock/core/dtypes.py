"""Element types, and every spelling of them that Paddle accepts."""

from __future__ import annotations

import builtins
import functools
from typing import Any, TypeAlias

import numpy as np
import torch


class dtype:
    """An element type such as `paddle.float32`. There is one instance of each."""

    __slots__ = ("label", "torch_type")

    def __init__(self, label: str) -> None:
        self.label = label
        self.torch_type: torch.dtype = getattr(torch, label)

    @property
    def name(self) -> str:
        """`'FLOAT32'` for `paddle.float32`."""
        return self.label.upper()

    @property
    def value(self) -> int:
        """Its number in Paddle's `DataType`."""
        return _NUMBERS[self.label]

    def __int__(self) -> int:
        return self.value

    @property
    def itemsize(self) -> int:
        """The bytes that one element takes."""
        return self.torch_type.itemsize

    @property
    def is_floating_point(self) -> builtins.bool:
        return self.torch_type.is_floating_point

    def __repr__(self) -> str:
        return f"paddle.{self.label}"

    def __reduce__(self) -> str:
        # A bare name makes `copy` and `pickle` return the one instance.
        return self.label


_NUMBERS = {
    "bool": 1, "uint8": 2, "int8": 3, "int16": 5, "int32": 7, "int64": 9, "float32": 10,
    "float64": 11, "complex64": 12, "complex128": 13, "float16": 15, "bfloat16": 16,
    "float8_e4m3fn": 17, "float8_e5m2": 18,
}  # fmt: skip

bool = dtype("bool")
uint8 = dtype("uint8")
int8 = dtype("int8")
int16 = dtype("int16")
int32 = dtype("int32")
int64 = dtype("int64")
float16 = dtype("float16")
bfloat16 = dtype("bfloat16")
float32 = dtype("float32")
float64 = dtype("float64")
complex64 = dtype("complex64")
complex128 = dtype("complex128")
float8_e4m3fn = dtype("float8_e4m3fn")
float8_e5m2 = dtype("float8_e5m2")

DTypeLike: TypeAlias = dtype | str | np.dtype[Any] | type | torch.dtype

HALF_TYPES = (torch.float16, torch.bfloat16)
FLOAT8_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
FROM_TORCH = {each.torch_type: each for each in list(globals().values()) if isinstance(each, dtype)}

_SPELLINGS: dict[object, dtype] = {
    **{key: each for each in FROM_TORCH.values() for key in (each, each.label, each.torch_type)},
    # NumPy has no bfloat16, so Paddle carries its bits as uint16.
    "uint16": bfloat16,
}
_default = float32


def as_dtype(spelling: DTypeLike) -> dtype:
    """The dtype that a string, a NumPy type or a PyTorch dtype stands for."""
    key: object = spelling
    if isinstance(spelling, np.dtype | type):
        key = _numpy_name(spelling)
    try:
        if isinstance(key, str) and key not in _SPELLINGS:
            # Other strings mean what they do to NumPy, so 'float' and 'int' have 64 bits.
            key = key.lower() if key.lower() in _SPELLINGS else np.dtype(key).name
        return _SPELLINGS[key]
    except (KeyError, TypeError, ValueError, SyntaxError):
        known = ", ".join(each.label for each in FROM_TORCH.values())
        raise TypeError(f"{spelling!r} is not a supported dtype; use one of {known}") from None


@functools.lru_cache(maxsize=64)
def _numpy_name(spelling: Any) -> str:
    """NumPy works it out afresh each time, which takes longer than a small op."""
    return np.dtype(spelling).name


def torch_dtype(spelling: DTypeLike | None) -> torch.dtype:
    """PyTorch's form of a dtype. None means the default floating type."""
    return (_default if spelling is None else as_dtype(spelling)).torch_type


def dtype_label(element_type: torch.dtype) -> str:
    """`'float32'` for `torch.float32`, for use in messages."""
    return str(element_type).removeprefix("torch.")


def wide_type(element_type: torch.dtype) -> torch.dtype:
    """The type that arithmetic on `element_type` accumulates in."""
    return torch.float32 if element_type in HALF_TYPES else element_type


def get_default_dtype() -> str:
    """The name of the floating type that new tensors and parameters get."""
    return _default.label


def set_default_dtype(d: DTypeLike) -> None:
    """Sets the floating type that new tensors and parameters get."""
    global _default
    chosen = as_dtype(d)
    if not chosen.is_floating_point or chosen.torch_type in FLOAT8_TYPES:
        raise TypeError(f"the default dtype must be floating, and not float8, got {chosen}")
    _default = chosen
