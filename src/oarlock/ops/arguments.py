"""Reading the sizes, axes and numbers that kernels are given, in every form that Paddle takes."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
import torch

from oarlock.core.tensor import Tensor

_SEQUENCES, _ARRAYS = (list, tuple, range), (torch.Tensor, np.ndarray)


def integers(values: Any) -> list[int]:
    """An int, an integer tensor, or a sequence of ints and one-element tensors, as a list."""
    if type(values) is int:
        return [values]
    if not isinstance(values, _SEQUENCES):
        values = values.reshape(-1).tolist() if isinstance(values, _ARRAYS) else (values,)
    return [*map(operator.index, values)]


def axis_index(axis: Any, ndim: int) -> int:
    """`axis` counted from the front. A 0-D tensor answers to 0 and -1."""
    index, count = operator.index(axis), max(ndim, 1)
    if not -count <= index < count:
        raise ValueError(f"axis {index} is out of range for {ndim} dimensions")
    return index % count


def reduced_axes(axis: Any, ndim: int) -> list[int]:
    """The axes that a reduction runs over. None and the empty list both mean all."""
    if type(axis) is int:
        return [axis_index(axis, ndim)]
    named = () if axis is None else integers(axis)
    return [axis_index(each, ndim) for each in named] or list(range(ndim))


def flat_or_along(x: torch.Tensor, axis: Any) -> tuple[torch.Tensor, int]:
    """The tensor and the axis for a running total. None means along the flattened tensor."""
    return (x.reshape(-1), 0) if axis is None else (x, axis_index(axis, x.ndim))


def number(value: Any) -> Any:
    """A Python number, from one or from a one-element tensor or array."""
    return value.item() if isinstance(value, torch.Tensor | np.ndarray | np.generic) else value


def storable(value: Any, dtype: torch.dtype) -> Any:
    """A number that PyTorch will store in `dtype`: it refuses those that overflow to infinity."""
    value = number(value)
    if dtype.is_floating_point and torch.finfo(dtype).max < abs(value) < math.inf:
        return torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype).item()
    return value


def plain(values: Any) -> Any:
    """Sizes or axes as an op takes them: NumPy's values and `Size` become Python's own."""
    if type(values) in (list, int):
        return values
    if isinstance(values, np.ndarray | np.generic):
        return values.tolist()
    return list(values) if isinstance(values, list | tuple | range) else values


def spread_sizes(first: Any, rest: tuple[Any, ...]) -> Any:
    """The sizes in `f([2, 3])`, `f(2, 3)` or `f([2, 3], name)`."""
    return [first, *rest] if rest and not isinstance(rest[0], str | None) else plain(first)


def are_plain(*arguments: Any) -> bool:
    """Whether a recorded op's attributes are known now, rather than given by tensors."""
    return not any(
        isinstance(each, Tensor)
        for argument in arguments
        for each in (argument if isinstance(argument, list | tuple) else [argument])
    )
