"""NumPy's objects from their pickled parts. NumPy trusts those, and crashes if they disagree."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import numpy.typing as npt

_ALIGNED_STRUCT = 0x80
_numpy_scalar: Any = np.float32().__reduce__()[0]
_numpy_from_buffer: Any = np.empty(1).__reduce_ex__(5)[0]


def empty_array(*_: Any) -> npt.NDArray[Any]:
    """Stands for `_reconstruct`. The state that follows gives the shape and the contents."""
    return np.empty(0, np.int8)


def scalar(dtype: np.dtype[Any], contents: bytes | str) -> Any:
    if dtype.hasobject:
        raise TypeError("a scalar holds objects")
    return _numpy_scalar(dtype, contents)


def from_buffer(contents: bytes | bytearray, *description: Any) -> Any:
    if not isinstance(contents, bytes | bytearray):
        raise TypeError(f"an array's contents are a {type(contents).__name__}")
    return _numpy_from_buffer(contents, *description)


def bare_dtype(code: str, *_: Any) -> np.dtype[Any]:
    """Stands for `numpy.dtype`. `finished_dtype` applies the state that follows."""
    if not isinstance(code, str) or not code.isalnum():
        raise TypeError("a dtype has no code")
    return np.dtype(code, copy=True)


def finished_dtype(bare: np.dtype[Any], state: tuple[Any, ...]) -> np.dtype[Any]:
    """A new one, through the constructor, which checks what `__setstate__` does not."""
    _, order, subarray, names, fields, size, _, flags, *rest = state
    if subarray is not None:
        base, shape = subarray
        return np.dtype((_checked_dtype(base), shape))
    if names is not None:
        parts = [(*fields[name], None) for name in names]
        layout: Any = {
            "names": names,
            "formats": [_checked_dtype(each[0]) for each in parts],
            "offsets": [each[1] for each in parts],
            "titles": [each[2] for each in parts],
            "itemsize": size,
        }
        return np.dtype(layout, align=bool(flags & _ALIGNED_STRUCT))
    metadata = rest[0] if rest else None
    if bare.kind in "mM":
        metadata, (unit, count, *_) = rest[0]
        unit = unit.decode() if isinstance(unit, bytes) else unit
        bare = bare if unit == "generic" else np.dtype(f"{bare.kind}8[{count:d}{unit:s}]")
    ordered = bare.newbyteorder(order)
    return np.dtype(ordered.str, metadata=metadata) if metadata else np.dtype(ordered.str)


def array_bytes(array: npt.NDArray[Any], state: tuple[Any, ...]) -> int:
    """The memory that `state` would give a new array, beyond what the file spells out."""
    _, shape, dtype, _, contents = state
    if array.size or not all(type(size) is int for size in shape):
        raise TypeError("an array is filled twice, or has no shape")
    if not _checked_dtype(dtype).hasobject:
        return 0
    if len(contents) != math.prod(shape):
        raise ValueError(f"an array of shape {list(shape)} has {len(contents)} objects")
    return len(contents) * dtype.itemsize


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    if not isinstance(dtype, np.dtype):
        raise TypeError(f"a dtype is a {type(dtype).__name__}")
    return dtype
