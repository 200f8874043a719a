"""Makes what meets after a branch, or at the head of a loop, agree in dtype and rank.

A program needs that, and Paddle does not: its files start a variable as a number or a placeholder,
and assign it a matrix later.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.operands import constant_in
from oarlock.exchange.tensor_arrays import TensorArray


class Mismatch(Exception):
    """A loop's body gave these, by position, for variables that began as something else."""

    def __init__(self, found: dict[int, Any]) -> None:
        self.found = found


def as_condition(x: Tensor) -> Tensor:
    return (x if x.ndim == 0 else x.reshape([])).astype(dtypes.bool)


def either(first: Any, second: Any) -> Any:
    """The one whose type the other must take. None stands for a variable that was not assigned."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, TensorArray) and isinstance(second, TensorArray):
        first.join(second)
        return first
    return max(
        first,
        second,
        key=lambda x: (isinstance(x, TensorArray) or constant_in(x) is None, getattr(x, "ndim", 0)),
    )


def fitted(value: Any, model: Any) -> list[Tensor]:
    """The tensors that carry `value`, with the dtype and rank of `model`'s."""
    if isinstance(model, TensorArray):
        is_array = isinstance(value, TensorArray)
        return list((value if is_array else TensorArray.empty(model.element)).packed)
    if value is None:
        return [ops.zeros([max(size, 0) for size in model.shape], model.dtype)]
    if value.ndim != model.ndim:
        sizes = [1] * model.ndim + ops.sizes_of(value)
        value = value.reshape(sizes[len(sizes) - model.ndim :])
    return [value.astype(model.dtype)]


def regrouped(flat: Sequence[Tensor], models: Sequence[Any]) -> list[Any]:
    """The reverse of `fitted`, for a list of values."""
    left = iter(flat)
    return [
        each.holding(next(left), next(left)) if isinstance(each, TensorArray) else next(left)
        for each in models
    ]


def next_round(carried: Sequence[Any], results: Sequence[Any]) -> list[Tensor]:
    found = {}
    for at, (old, new) in enumerate(zip(carried, results, strict=True)):
        if isinstance(old, TensorArray) and isinstance(new, TensorArray):
            old.join(new)
        elif isinstance(new, TensorArray) or old.dtype is not new.dtype or old.ndim < new.ndim:
            found[at] = new
    if found:
        raise Mismatch(found)
    return [each for pair in zip(results, carried, strict=True) for each in fitted(*pair)]
