"""Paddle passes most sizes and numbers as tensors. Those that are constant become plain again."""

from __future__ import annotations

import math
from typing import Any

from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange.graph import MOST_PARTS
from oarlock.exchange.signatures import Kind
from oarlock.ir import Value, builtin

_LISTS = (Kind.INTEGERS, Kind.I32S, Kind.I64S, Kind.F32S, Kind.F64S, Kind.SHAPE)


def as_argument(kind: Kind, given: Any) -> Any:
    if given is None or kind in (Kind.TENSOR, Kind.TENSORS, Kind.OLD):
        return given
    if kind in _LISTS:
        return numbers_of(given)
    (number,) = numbers_of(given)
    return number


def numbers_of(given: Any) -> list[Any]:
    """Each element: a number if it is known now, and otherwise a 0-D tensor."""
    if isinstance(given, list | tuple):
        # As an item, a tensor such as `counts[i : i + 1]` can only hold one number.
        items = (x.reshape([]) if isinstance(x, Value) and -1 in x.shape else x for x in given)
        return [number for each in items for number in numbers_of(each)]
    if not isinstance(given, Value):
        return [given]
    if (constant := constant_in(given)) is not None:
        return constant
    if given.ndim == 0:
        return [given]
    if -1 in given.shape or math.prod(given.shape) > MOST_PARTS:
        raise ValueError(f"a tensor of shape {list(given.shape)} cannot be a list of sizes")
    if given.is_defined_by(OPS["stack"]) and given.ndim == 1:
        return numbers_of(given.maker.inputs)
    flat = given if given.ndim == 1 else given.flatten()
    return [number for at in range(flat.shape[0]) for number in numbers_of(flat[at])]


def constant_in(x: Tensor) -> list[Any] | None:
    """The elements of a small tensor that no run can change."""
    if not isinstance(x, Value) or -1 in x.shape or math.prod(x.shape) > MOST_PARTS:
        return None
    if x.elements is not None and all(type(each) is int for each in x.elements.flat):
        return list(x.elements.flat)
    if x.is_defined_by(builtin.CONSTANT):
        return x.maker.arguments()[0].data.flatten().tolist()
    if x.is_defined_by(OPS["full"]) and not x.maker.inputs:
        return [x.maker.arguments()[1]] * math.prod(x.shape)
    return None
