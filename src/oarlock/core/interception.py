"""Lets a mode answer for the methods of a tensor that are not ops, such as `grad` and `item`.

A capture records code that holds eager tensors. Those methods would read or change them at once,
and only while recording.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from oarlock.core.mode import Mode

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The mode of the innermost `dispatch.running_in` block.
block_mode: ContextVar[Mode] = ContextVar("mode")


def intercepted(name: str) -> Callable[[_Function], _Function]:
    """Calls `mode.intercept(name, function, ...)` instead, if the mode has an `intercept`."""

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            mode = block_mode.get(None)
            if mode is None or mode.intercept is None:
                return function(*args, **kwargs)
            return mode.intercept(name, function, *args, **kwargs)

        return cast(_Function, call)

    return decorate
