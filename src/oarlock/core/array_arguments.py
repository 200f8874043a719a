"""What a NumPy array means as an op's argument. It is settled before any mode sees the call."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core.errors import user_line
from oarlock.core.op import Op
from oarlock.core.tensor import Tensor

_TENSORS_ONLY = {"torch.Tensor", "torch.Tensor | None", "Sequence[torch.Tensor]"}
_NUMBERS = {"int", "float", "Scalar", "int | None", "float | None"}
_SIZES = {"Axes", "ShapeLike", "Sequence[int]"}


def without_arrays(op: Op, args: Sequence[Any], constant: Callable[[Tensor], Tensor]) -> list[Any]:
    """`args` with each array as a tensor, a number or a list, as its parameter is annotated."""
    declared = inspect.signature(op.kernel).parameters

    def converted(name: str, arg: Any) -> Any:
        if type(arg) in (list, tuple):
            return type(arg)(converted(name, each) for each in arg)
        if not isinstance(arg, np.ndarray):
            return arg
        kind = declared[name].annotation if name in declared else None
        if name in op.writes or kind in _TENSORS_ONLY:
            error = TypeError(f"{op.name}: {name} must be a Tensor, got ndarray")
            error.add_note(f"called at {user_line()}")
            raise error
        if "Tensor" in str(kind):
            place = next((each.place for each in args if isinstance(each, Tensor)), None)
            return constant(Tensor(arg, place=place))
        if kind in _NUMBERS and arg.size == 1:
            return arg.item()
        return (arg.reshape(-1) if kind in _SIZES and arg.ndim else arg).tolist()

    return [converted(name, arg) for name, arg in zip(op.parameters, args, strict=True)]
