"""`to_static` and its switches."""

from __future__ import annotations

import functools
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
) -> Any:
    """Records a function, a method or a layer's `forward`, and runs the recording from then on.

    It gives eager's result, and records again when anything that it depended on changes. Code that
    cannot be captured runs eagerly with a warning or, with `full_graph=True`, is an error.

    `input_spec` has an entry for each of the first arguments. A size of None there may change
    without a new recording. `build_strategy` and `backend` choose among Paddle's compilers, and
    change no result.
    """
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {_BACKENDS}, got {backend!r}")
    if not isinstance(input_spec, list | tuple | None):
        raise TypeError(f"input_spec must be a list, got {type(input_spec).__name__}")
    if function is None:
        return functools.partial(to_static, input_spec=input_spec, full_graph=full_graph)
    if isinstance(function, Layer):
        forward = to_static(function.forward, input_spec, full_graph=full_graph)
        vars(function)["forward"] = forward
        return function
    if isinstance(function, StaticFunction):
        input_spec = function._input_spec if input_spec is None else input_spec
        full_graph = function._full_graph if full_graph is None else full_graph
        function = function.dygraph_function
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"to_static takes a function or a Layer, got {function!r}")
    return StaticFunction(function, input_spec, bool(full_graph))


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
