"""What a NumPy array means as an op's argument. It is settled before any mode sees the call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oarlock.core.errors import user_line
from oarlock.core.op import Op
from oarlock.core.schema import kinds_of
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Kind


def without_arrays(op: Op, args: Sequence[Any], constant: Callable[[Tensor], Tensor]) -> list[Any]:
    """`args` with each array as a tensor, a number or a list, as its parameter's kind says."""

    def converted(name: str, kind: Kind, arg: Any) -> Any:
        if type(arg) in (list, tuple):
            return type(arg)(converted(name, kind, each) for each in arg)
        if not isinstance(arg, np.ndarray):
            return arg
        if name in op.writes or kind in (Kind.TENSOR, Kind.TENSORS):
            error = TypeError(f"{op.name}: {name} must be a Tensor, got ndarray")
            error.add_note(f"called at {user_line()}")
            raise error
        if kind is Kind.TENSOR_OR_NUMBER:
            place = next((each.place for each in args if isinstance(each, Tensor)), None)
            return constant(Tensor(arg, place=place))
        if kind in (Kind.NUMBER, Kind.AXIS) and arg.size == 1:
            return arg.item()
        is_list = kind in (Kind.NUMBERS, Kind.AXES, Kind.SHAPE) and arg.ndim
        return (arg.reshape(-1) if is_list else arg).tolist()

    return list(map(converted, op.parameters, kinds_of(op), args))
