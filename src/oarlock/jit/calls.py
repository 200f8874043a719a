"""Decides what to do about each call that captured code makes.

The user's own functions are recorded in turn, and Oarlock's are made of ops. Any other function
runs only while recording, which is right only if it is known to have no effect and no hidden input.
"""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.jit.capture import Capture
from oarlock.jit.reach import is_plain
from oarlock.jit.rewriting import Symbolic
from oarlock.jit.rewriting.source import is_library
from oarlock.nn.layer import Layer
from oarlock.optimizer.lr import LRScheduler

# Changes that these make to the user's objects are found afterwards, by a snapshot.
_PURE_MODULES = frozenset(
    """abc bisect builtins cmath collections contextlib copy dataclasses decimal enum fractions
    functools heapq inspect itertools json math numbers numpy oarlock operator re statistics string
    struct textwrap types typing warnings weakref""".split()  # noqa: SIM905
)
_IMPURE_NAMES = frozenset(("input", "open", "breakpoint", "load", "loadtxt", "fromfile", "dump"))
_SETTINGS = ("getenv", "Mapping.get", "getLogger")
_LOGGING_METHODS = frozenset(("debug", "info", "warning", "error", "critical", "log"))


class Calls:
    """The observer of one recording."""

    def __init__(self, capture: Capture, before_call: Callable[[FunctionType], None]) -> None:
        self._capture, self._before_call = capture, before_call
        # The user's, by their code and the id of their globals.
        self.functions: dict[tuple[CodeType, int], FunctionType] = {}

    def __call__(self, callee: Any) -> Callable[..., None] | None:
        """What to call instead, if anything."""
        owner, name = getattr(callee, "__self__", None), getattr(callee, "__name__", "")
        if isinstance(owner, LRScheduler) and name == "step":
            self._capture.stepped_schedulers.append(owner)
            return functools.partial(self._defer, callee)
        if (
            callee is print
            or callee is warnings.warn
            or (isinstance(owner, logging.Logger) and name in _LOGGING_METHODS)
        ):
            return functools.partial(self._defer, callee)
        if isinstance(callee, LRScheduler) or isinstance(owner, LRScheduler):
            self._capture.frozen("reading a scheduler")
        if isinstance(callee, functools.partial):
            # A call that must be deferred cannot be, from inside a partial.
            if self(callee.func) is not None:
                self._capture.frozen(f"calling {callee.func.__name__}")
            return None
        function = callee.__func__ if isinstance(callee, MethodType) else callee
        if isinstance(function, FunctionType) and not is_library(function.__code__.co_filename):
            if (key := (function.__code__, id(function.__globals__))) not in self.functions:
                self.functions[key] = function
                self._before_call(function)
        elif not _is_pure(function, owner, name):
            self._capture.frozen(
                f"calling {getattr(callee, '__qualname__', type(callee).__name__)}"
            )
        return None

    def _defer(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        for each in (*args, *(value for key, value in kwargs.items() if key != "file")):
            if not (isinstance(each, Tensor | Symbolic) or _is_data(each)):
                self._capture.frozen(f"{function.__name__}() of a {type(each).__name__}")
        self._capture.defer(function, *args, **kwargs)


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return is_plain(value) or isinstance(value, type)


def _is_pure(callee: Any, owner: Any, name: str) -> bool:
    # A layer's `forward` is observed when the layer calls it.
    if isinstance(callee, Layer) or getattr(callee, "__qualname__", None) in _SETTINGS:
        return True
    # A class or a callable object of the user's is not observed, but what it reaches is watched.
    kind = callee if isinstance(callee, type) else type(callee)
    methods = [getattr(kind, each, None) for each in ("__call__", "__init__", "__new__")]
    if any(isinstance(x, FunctionType) and not is_library(x.__code__.co_filename) for x in methods):
        return True
    module = (
        getattr(callee, "__module__", None) or type(callee if owner is None else owner).__module__
    )
    if isinstance(callee, FunctionType):  # A decorator takes the name of what it wraps.
        module = callee.__globals__.get("__name__", module)
    package = module.lstrip("_").partition(".")[0]
    if isinstance(callee, type) and package not in _PURE_MODULES:
        return _is_inert_class(callee)
    is_impure = "random" in module or (package != "oarlock" and name.startswith("save"))
    return package in _PURE_MODULES and not is_impure and name not in _IMPURE_NAMES


def _is_inert_class(kind: type) -> bool:
    """A class that adds no constructor to a pure one, or an exception."""
    makers = (each for each in kind.__mro__ if vars(each).keys() & {"__init__", "__new__"})
    package = next(makers).__module__.lstrip("_").partition(".")[0]
    return issubclass(kind, BaseException) or package in _PURE_MODULES
