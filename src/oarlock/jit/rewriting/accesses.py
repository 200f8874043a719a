"""How rewritten code tells a recording which objects it reads and changes."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from oarlock.jit.rewriting.writes import Writes

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Listener(Protocol):
    """Hears of each access before it happens."""

    writes: Writes

    def reads(self, owner: Any, name: str) -> list[Any]: ...

    def sets(self, owner: Any, name: str) -> list[Any]: ...

    def replaces(self, owner: Any, name: str) -> None: ...

    def examines(self, value: Any) -> None: ...

    def opens(self, values: Iterable[Any]) -> list[Any]: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def untraced(function: _Function) -> _Function:
    """A recording traces Python's calls, which is slow. It need not trace its own work."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if listener.get() is None or (trace := sys.gettrace()) is None:
            return function(*args, **kwargs)
        sys.settrace(None)
        try:
            return function(*args, **kwargs)
        finally:
            sys.settrace(trace)

    return cast(_Function, call)


def reading(owner: Any, name: str) -> Any:
    """`owner`, for `owner.name`."""
    if (heard := listener.get()) is not None:
        heard.reads(owner, name)
    return owner


def setting(owner: Any, name: str, is_augmented: bool) -> Any:
    """`owner`, for `owner.name = ...`, `owner.name += ...` or `del owner.name`."""
    if (heard := listener.get()) is not None:
        if not is_augmented:
            heard.replaces(owner, name)
        for value in heard.sets(owner, name):
            if is_augmented:
                heard.writes.note(value)
    return owner


def examined(value: Any) -> Any:
    """`value`, for formatting or comparing, which reads all of a namespace."""
    if (heard := listener.get()) is not None:
        heard.examines(value)
    return value


def altered(value: Any) -> Any:
    """`value`, for `value += ...` or `value[...] = ...`."""
    if (heard := listener.get()) is not None:
        heard.writes.note(value)
    return value


class Items:
    """Stands for a dict or a list in the target of an assignment, to learn the key."""

    def __init__(self, container: Any) -> None:
        self._container = container

    def __getitem__(self, key: Any) -> Any:
        return altered(self._container[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._change(operator.setitem, key, value)

    def __delitem__(self, key: Any) -> None:
        self._change(operator.delitem, key)

    def _change(self, function: Callable[..., None], *arguments: Any) -> None:
        change = functools.partial(function, self._container, *arguments)
        if (heard := listener.get()) is None:
            change()
        else:
            heard.writes.call(change, self._container, function.__name__, arguments)
