"""An optimizer's memory of each parameter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.dispatch import active_mode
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
            if not parameter.dtype.is_floating_point:
                raise TypeError(f"{parameter.name} is {parameter.dtype}, which cannot be trained")
            mode, dtype, place = active_mode(), state_dtype(parameter), parameter.place
            first = first_counters(rule, hyper)

            def filled(slot: str, shape: Sequence[int], value: float) -> Tensor:
                name = names.generate(f"{key_stem(parameter)}_{slot}")
                return mode.state(ops.full(shape, value, dtype, device=place), name)

            with mode.setup(parameter):
                state = self._by_id[id(parameter)] = ParameterState(
                    parameter,
                    [filled(slot, parameter.shape, 0.0) for slot in rule.slots],
                    [
                        filled(each, [1], value)
                        for each, value in zip(rule.counters, first, strict=True)
                    ],
                )
        return state


def first_counters(rule: Rule, hyper: Sequence[float | Tensor]) -> Sequence[float]:
    return rule.advance([1.0] * len(rule.counters), [float(each) for each in hyper])


def key_stem(parameter: Tensor) -> str:
    """What the names of a parameter's state start with, in Paddle."""
    return parameter.name if parameter._master is None else _master_name(parameter)


def make_master(parameter: Tensor) -> Tensor:
    """Gives a weight a master, which starts as a float32 copy of it."""
    mode = active_mode()
    with mode.setup(parameter):
        copy = parameter.detach().cast(dtypes.float32)
        parameter._master = mode.state(copy, _master_name(parameter))
    return parameter._master


def _master_name(parameter: Tensor) -> str:
    return f"{parameter.name}_fp32_master_0"
