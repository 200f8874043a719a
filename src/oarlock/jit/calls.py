"""Decides what to do about each call that captured code makes.

The user's own functions are recorded in turn, and Oarlock's are made of ops. Any other function
runs only while recording, which is right only if it is known to have no effect and no hidden input.
"""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Callable, Sequence
from types import MethodType, ModuleType
from typing import Any

import numpy as np

from oarlock.core.tensor import Tensor
from oarlock.jit.capture import Capture
from oarlock.jit.observer import Observer
from oarlock.jit.plain import is_plain
from oarlock.jit.purity import (
    EXAMINERS,
    SETTERS,
    check_unrewritten,
    is_pure,
    is_reflective,
    is_users,
    module_of,
    refuse,
    sets_grad_mode,
)
from oarlock.jit.reach import is_librarys
from oarlock.jit.rewriting import Symbolic
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.rewriting.writes import MUTATORS
from oarlock.nn.layer import Layer
from oarlock.optimizer.lr import LRScheduler

_LOGGING_METHODS = frozenset(("debug", "info", "warning", "error", "critical", "log"))
# These read their caller's frame, or have substitutes. By id, as a callee may not be hashable.
_CALLED_DIRECTLY = frozenset(
    map(id, (super, locals, globals, eval, exec, range, len, bool, isinstance, issubclass, type))
)
_READERS = ("getattr", "hasattr", "__getattribute__")


class Calls:
    """Is shown each callee of one recording."""

    def __init__(self, capture: Capture, observer: Observer) -> None:
        self._capture, self._observer = capture, observer

    def __call__(self, callee: Any) -> Callable[..., Any] | None:
        """What to call instead, if anything."""
        if isinstance(callee, Layer):
            return None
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
            inner = self(callee.func)
            return inner and functools.partial(inner, *callee.args, **callee.keywords)
        function = callee.__func__ if isinstance(callee, MethodType) else callee
        if is_users(function):
            self._observer.calls(function)
            return None
        if sets_grad_mode(function) and is_users(vars(function).get("__wrapped__")):
            return None  # Its twin calls the user's, which is then observed.
        if not is_pure(callee):
            refuse(callee)
        kind = callee if isinstance(callee, type) else type(callee)
        is_seen = module_of(callee).startswith("oarlock") or not is_librarys(kind)
        if is_seen or id(callee) in _CALLED_DIRECTLY:
            return None
        return functools.partial(self._call_library, callee)

    def _call_library(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        is_method = not (owner is None or isinstance(owner, ModuleType | type | np.ufunc))
        operands = [owner, *args] if is_method else args
        self._note_arguments(function, operands, [*args, *kwargs.values()], kwargs)
        call = functools.partial(function, *args, **kwargs)
        if name in MUTATORS and operands and not isinstance(function, np.ufunc):
            return self._observer.writes.call(call, operands[0], name, operands[1:])
        result = call()
        if function is logging.getLogger:
            self._observer.reach.add("a logger", result)
        return result

    @untraced
    def _note_arguments(
        self, function: Any, args: Sequence[Any], given: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        """Tells the observer what a library's function will read of them, and change.

        `args` begin with a method's owner, which is not among those that were `given`.
        """
        observer, name = self._observer, getattr(function, "__name__", "")
        if name in (*_READERS, *SETTERS) and len(args) > 1 and isinstance(args[1], str):
            (observer.reads if name in _READERS else observer.sets)(*args[:2])
        elif is_reflective(function) or any(map(is_reflective, given)):
            observer.opens([*args, *kwargs.values()], is_deep=name not in ("vars", "dir"))
        elif name in EXAMINERS:
            observer.examines(args)
        for each in (kwargs.get("out"), *args[getattr(function, "nin", len(args)) :]):
            observer.writes.note(each)
        # A partial is seen when it is called. Any other function that is handed over is not.
        if function is not functools.partial and name not in (*_READERS, *SETTERS, "callable"):
            for each in given:
                if not isinstance(each, type):
                    check_unrewritten(each.func if type(each) is functools.partial else each)

    def _defer(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        for each in (*args, *(value for key, value in kwargs.items() if key != "file")):
            if not (isinstance(each, Tensor | Symbolic) or _is_data(each)):
                self._capture.frozen(f"{function.__name__}() of a {type(each).__name__}")
        self._capture.defer(function, *args, **kwargs)


def _is_data(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return is_plain(value) or isinstance(value, type)
