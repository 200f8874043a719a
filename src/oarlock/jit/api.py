"""`to_static` and its switches."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from oarlock.jit.static_function import StaticFunction
from oarlock.nn import Layer

_BACKENDS = (None, "CINN", "PHI")


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    memory_budget: float | None = None,
) -> Any:
    """Records a function, a method or a layer's `forward`, and runs the recording from then on.

    It gives eager's result, and records again when anything that it depended on changes. Code that
    cannot be captured runs eagerly with a warning or, with `full_graph=True`, is an error.

    `input_spec` has an entry for each of the first arguments. A size of None there may change
    without a new recording. `build_strategy` and `backend` choose among Paddle's compilers, and
    change no result.

    With a `memory_budget` from 0 to 1, backward keeps at most that share of the bytes that it would
    have kept, and computes the rest again. A budget that cannot be met is a ValueError at the first
    call, which names the least that can.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {_BACKENDS}, got {backend!r}")
    if not isinstance(input_spec, list | tuple | None):
        raise TypeError(f"input_spec must be a list, got {type(input_spec).__name__}")
    memory_budget = _checked_budget(memory_budget)
    options: dict[str, Any] = {"full_graph": full_graph, "memory_budget": memory_budget}
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, **options)
    if isinstance(function, Layer):
        forward = to_static(function.forward, input_spec, **options)
        vars(function)["forward"] = forward
        return function
    if isinstance(function, StaticFunction):
        input_spec = function._input_spec if input_spec is None else input_spec
        full_graph = function._full_graph if full_graph is None else full_graph
        memory_budget = function._memory_budget if memory_budget is None else memory_budget
        function = function.dygraph_function
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function or a Layer, got {function!r}")
    return StaticFunction(function, input_spec, bool(full_graph), memory_budget)


def _checked_budget(share: Any) -> float | None:
    if share is None:
        return None
    if isinstance(share, bool) or not isinstance(share, numbers.Real):
        raise TypeError(f"memory_budget must be a number from 0 to 1, got {share!r}")
    if not 0 <= float(share) <= 1:
        raise ValueError(f"memory_budget is a share of the bytes, from 0 to 1, got {share!r}")
    return float(share)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Has a function recorded as it is written, without turning its control flow into a graph's.

    If it does what a program cannot repeat, such as drawing NumPy's random numbers, its caller runs
    eagerly.
    """
    if func is None:
        return not_to_static
    vars(getattr(func, "__func__", func))["_not_to_static"] = True
    return func


def _unified(fn: Any = None, *, for_sot: bool = True, for_ast: bool = True) -> Any:
    """Paddle's mark for code that needs no rewriting. Here rewriting it changes no result."""
    return _unified if fn is None else fn


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Paddle's list of modules that need no rewriting. Here rewriting them changes no result."""
    for each in modules:
        if not isinstance(each, ModuleType):
            raise TypeError(f"ignore_module takes a list of modules, got {each!r} in it")


def set_dynamic_shape(variable: Any, shape_list: Sequence[int]) -> None:
    """Paddle's hint that a loop changes a tensor's sizes. Here a loop finds those by itself."""


def enable_to_static(enable_to_static_bool: bool) -> None:
    """With False, every `to_static` function runs eagerly."""
    if enable_to_static_bool not in (True, False):
        raise TypeError(f"expected True or False, got {enable_to_static_bool!r}")
    StaticFunction.is_enabled = bool(enable_to_static_bool)
