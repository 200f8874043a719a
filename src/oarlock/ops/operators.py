"""Python's binary operators on tensors. There is no `__iadd__`: `x += y` makes a new tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite
from oarlock.core.tensor import Tensor
from oarlock.ops import arithmetic, logic, products
from oarlock.ops.conversion import to_tensor

_READY = (Tensor, float, int, complex, torch.Tensor)


def _declare(name: str, function: Callable[..., Tensor], reflected: bool = False) -> None:
    def method(x: Tensor, y: Any) -> Tensor:
        if not isinstance(y, _READY):
            if isinstance(y, np.ndarray):
                y = to_tensor(y, place=x.place)
            elif isinstance(y, np.number | np.bool_):
                y = y.item()
            else:
                return NotImplemented
        return function(y, x) if reflected else function(x, y)

    method.__name__ = method.__qualname__ = f"__{name}__"
    composite()(method)


for _name, _function in {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less_than,
    "le": logic.less_equal,
    "gt": logic.greater_than,
    "ge": logic.greater_equal,
}.items():
    _declare(_name, _function)

# These commute, and a number on the right takes the fast path.
for _name, _function in {
    "add": arithmetic.add,
    "mul": arithmetic.multiply,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
}.items():
    _declare(_name, _function)
    _declare(f"r{_name}", _function)

for _name, _function in {
    "sub": arithmetic.subtract,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": arithmetic.pow,
    "lshift": logic.bitwise_left_shift,
    "rshift": logic.bitwise_right_shift,
}.items():
    _declare(_name, _function)
    _declare(f"r{_name}", _function, reflected=True)


@composite()
def __pos__(x: Tensor) -> Tensor:
    return x


@composite(method=False)
def positive(x: Tensor, name: str | None = None) -> Tensor:
    """`+x`, which is `x` itself."""
    if x.dtype is dtypes.bool:
        raise TypeError("positive takes numbers, not booleans")
    return x


_declare("rmatmul", products.matmul, reflected=True)
_declare("div", arithmetic.divide)
_declare("rdiv", arithmetic.divide, reflected=True)
