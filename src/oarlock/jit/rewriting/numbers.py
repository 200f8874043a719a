"""Python's functions of numbers, for numbers that only the program knows.

Each gives NotImplemented for arguments that the function itself can take.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.ir import Value, builtin
from oarlock.jit.rewriting.symbolic import Number, kind_of, require, tensor_of
from oarlock.jit.rewriting.tracing import choose


def _converted(kind: type, *args: Any) -> Any:
    value = args[0] if len(args) == 1 else None
    if isinstance(value, Value) and not value.is_defined_by(builtin.CONSTANT):
        value = Number._of(value.detach(), float if value.dtype.is_floating_point else int)
    if not isinstance(value, Number):
        return NotImplemented
    return math.trunc(value) if kind is int else operator.mul(value, 1.0)


def _extreme(replaces: Callable[[Any, Any], Any], of_integers: Any, *args: Any) -> Any:
    given = args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args
    if not any(isinstance(x, Number) for x in given) or not all(map(kind_of, given)):
        return NotImplemented

    def better(best: Any, other: Any) -> Any:
        is_replaced = replaces(other, best)
        if isinstance(is_replaced, Number) and kind_of(best) is kind_of(other) is int:
            return Number(of_integers(*(tensor_of(x, dtypes.int64) for x in (best, other))))
        is_replaced = (
            Number._of(is_replaced, bool) if isinstance(is_replaced, Tensor) else is_replaced
        )
        return choose(is_replaced, lambda: other, lambda: best)

    return functools.reduce(better, given)


def _real(function: Callable[[Tensor], Tensor], domain: Any, *args: Any) -> Any:
    if len(args) != 1 or not isinstance(args[0], Number):
        return NotImplemented
    require(domain is None or domain(args[0], 0), ValueError, "math domain error")
    with casting(None):
        return Number(function(tensor_of(args[0], dtypes.float64)))


def _power(*args: Any) -> Any:
    is_ours = len(args) == 2 and any(isinstance(each, Number) for each in args)
    return (args[0] * 1.0) ** args[1] if is_ours else NotImplemented


def _product(*args: Any) -> Any:
    is_list = len(args) == 1 and isinstance(args[0], list | tuple)
    is_ours = is_list and any(isinstance(each, Number) for each in args[0])
    return math.prod(args[0]) if is_ours else NotImplemented


def _about_kind(question: Callable[..., bool], *args: Any) -> Any:
    is_ours = args and isinstance(args[0], Number)
    return question(args[0]._kind(1), *args[1:]) if is_ours else NotImplemented


OF_NUMBERS: dict[Any, Callable[..., Any]] = {
    int: functools.partial(_converted, int),
    float: functools.partial(_converted, float),
    hasattr: functools.partial(_about_kind, hasattr),
    np.isscalar: functools.partial(_about_kind, np.isscalar),
    min: functools.partial(_extreme, operator.lt, ops.minimum),
    max: functools.partial(_extreme, operator.gt, ops.maximum),
    math.sqrt: functools.partial(_real, ops.sqrt, operator.ge),
    math.log: functools.partial(_real, ops.log, operator.gt),
    math.log2: functools.partial(_real, ops.log2, operator.gt),
    math.exp: functools.partial(_real, ops.exp, None),
    math.pow: _power,
    np.sqrt: functools.partial(_real, ops.sqrt, None),
    np.ceil: functools.partial(_real, ops.ceil, None),
    np.floor: functools.partial(_real, ops.floor, None),
    np.prod: _product,
}
