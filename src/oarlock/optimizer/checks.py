"""Checks of optimizers' options. Each takes a name and a value, and returns the usable value."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.regularizer import L2Decay, WeightDecayRegularizer

Check: TypeAlias = Callable[[str, Any], Any]


def non_negative(name: str, value: Any) -> float:
    return checked_number(name, value, at_least=0)


def finite(name: str, value: Any) -> float:
    return checked_number(name, value)


def switch(name: str, value: Any) -> bool:
    return bool(value)


def number_or_tensor(**bounds: Any) -> Check:
    """A tensor is checked by its present value, and read again at each step."""

    def check(name: str, value: Any) -> float | Tensor:
        if not isinstance(value, Tensor):
            return checked_number(name, value, **bounds)
        checked_number(name, value, **bounds)
        return value

    return check


# Beyond these, float32 arithmetic sees an epsilon of 0 or a beta of 1, and divides 0 by 0.
_LEAST_EPSILON = 1e-37
as_beta = number_or_tensor(at_least=0, below=0.99999997)
as_share = number_or_tensor(at_least=0, at_most=1)


def as_epsilon(name: str, value: Any) -> float | Tensor:
    """A smaller number is raised to the least one, which changes only the result of 0 / 0."""
    if isinstance(value, Tensor):
        return number_or_tensor(at_least=_LEAST_EPSILON)(name, value)
    return max(non_negative(name, value), _LEAST_EPSILON)


def as_regularizer(name: str, value: Any) -> WeightDecayRegularizer | None:
    """A bare number means L2 decay."""
    if value is None or isinstance(value, WeightDecayRegularizer):
        return value
    return L2Decay(finite(name, value))


def as_clip(name: str, value: Any) -> Any:
    if value is not None and (not callable(value) or isinstance(value, type)):
        raise TypeError(
            f"{name} must be a clip such as nn.ClipGradByGlobalNorm(1.0), got {value!r}"
        )
    return value


def as_function(name: str, value: Any) -> Any:
    if value is not None and not callable(value):
        raise TypeError(f"{name} must be a function, got {value!r}")
    return value
