"""An optimizer's memory of each parameter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.kernels.rules import Rule


class ParameterState(NamedTuple):
    """In the order of the rule's `slots` and `counters`."""

    parameter: Tensor
    slots: list[Tensor]
    counters: list[Tensor]


def state_dtype(parameter: Tensor) -> dtypes.dtype:
    """Half parameters get float32 state: epsilon and small second moments are zero in half."""
    return dtypes.float64 if parameter.dtype is dtypes.float64 else dtypes.float32


class State:
    """State by parameter. Names and `==` cannot tell parameters apart, so identity does."""

    def __init__(self, states: Sequence[ParameterState] = ()) -> None:
        self._by_id = {id(each.parameter): each for each in states}

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def __contains__(self, parameter: Tensor) -> bool:
        return id(parameter) in self._by_id

    def __reduce__(self) -> tuple[type, tuple[list[ParameterState]]]:
        return State, (list(self._by_id.values()),)

    def of(self, parameter: Tensor, rule: Rule, hyper: Sequence[float | Tensor]) -> ParameterState:
        """The parameter's state, made on first use."""
        state = self._by_id.get(id(parameter))
        if state is None:
            dtype = state_dtype(parameter)
            if not parameter.dtype.is_floating_point:
                raise TypeError(f"{parameter.name} is {parameter.dtype}, which cannot be trained")
            first = rule.advance([1.0] * len(rule.counters), [float(each) for each in hyper])
            state = self._by_id[id(parameter)] = ParameterState(
                parameter,
                [ops.zeros_like(parameter, dtype).contiguous() for _ in rule.slots],
                [ops.to_tensor([value], dtype, parameter.place) for value in first],
            )
        return state
