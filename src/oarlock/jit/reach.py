"""Finds the Python state that a function can read or change.

From the function and its arguments it follows closures, the globals and attributes that the code
names, and everything in a layer, an optimizer or a container.
"""

from __future__ import annotations

import dis
import enum
import functools
import logging
import re
import sys
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.places import Place
from oarlock.core.tensor import Tensor
from oarlock.jit.rewriting.snapshots import UNSET, contents_of, is_users_module, slots_of
from oarlock.jit.rewriting.source import codes_in, is_library
from oarlock.nn import Layer
from oarlock.optimizer.lr import LRScheduler

_PLAIN = (
    *(type(None), bool, int, float, complex, str, bytes, range, type(...), enum.Enum),
    *(np.generic, np.dtype, dtypes.dtype, Place),
)
_WRAPPERS = (MethodType, functools.partial, property, staticmethod, classmethod)
# Logging is repeated by each run, so how a message gets out is no part of a recording.
_LOG_OUTPUT = (logging.Handler, logging.Formatter)
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_LONGEST_LABEL = 80


def is_plain(value: Any) -> bool:
    """Whether it is an immutable value, such as a number or a dtype, that leads to nothing else."""
    return isinstance(value, _PLAIN)


def plain_key(value: Any) -> Any:
    """Equal exactly if the values would act alike: 1 is not True, nor 0.0 -0.0, and NaN is NaN."""
    if type(value) is tuple:
        return tuple, tuple(map(plain_key, value))
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else value


class Reach:
    """What was found, each with a label such as `self.config.sizes[0]`."""

    def __init__(self, roots: Iterable[tuple[str, Any]], options: Sequence[str] = ()) -> None:
        """`options` are attributes of tensors to follow even if the code does not name them."""
        self.things: dict[int, tuple[str, Any]] = {}
        self.entries: list[tuple[str, Mapping[str, Any], str]] = []
        self.cells: list[tuple[str, CellType]] = []
        self.containers: list[tuple[str, Collection[Any]]] = []
        # Tables of attributes, and the keys of each that are among `entries`.
        self.tables: dict[int, tuple[str, Mapping[str, Any], set[str]]] = {}
        self.scopes: dict[int, dict[str, Any]] = {}
        self.classes: dict[int, type] = {}
        self._globals: set[tuple[int, str]] = set()
        self.names, self._options = {"forward"}, options
        # With the id of its globals, since code from two modules can be equal.
        self._codes: dict[tuple[CodeType, int], None] = {}
        self._pending = deque(roots)
        self._follow()

    def add_code_of(self, function: FunctionType) -> None:
        """For a function that was called, and may have been made during the recording."""
        self._code_of(function)
        self._follow()

    def line_naming(self, label: str) -> str | None:
        """Where the code uses the last name in `label`, if it does."""
        name = re.sub(r"\[.*", "", label.rpartition(".")[2])
        for code, _ in self._codes:
            for each in dis.get_instructions(code):
                if each.opname.startswith("LOAD") and each.argval == name and each.positions:
                    return f"{code.co_filename}:{each.positions.lineno}"
        return None

    def _follow(self) -> None:
        # Following an attribute may lead to a function, which names more attributes.
        while self._pending or self._follow_named():
            label, thing = self._pending.popleft()
            if not is_plain(thing) and id(thing) not in self.things:
                self.things[id(thing)] = label[-_LONGEST_LABEL:], thing
                self._visit(*self.things[id(thing)])

    def _follow_named(self) -> bool:
        for label, table, done in self.tables.values():
            for key in sorted((self.names & table.keys()) - done):
                done.add(key)
                self._entry(f"{label}.{key}", table, key)
        return bool(self._pending)

    def _entry(self, label: str, table: Mapping[str, Any], key: str) -> None:
        self.entries.append((label, table, key))
        self._pending.append((label, table.get(key)))

    def _visit(self, label: str, thing: Any) -> None:
        if isinstance(thing, FunctionType):
            self._function(label, thing)
        elif isinstance(thing, _WRAPPERS):
            parts = ("__func__", "__self__", "func", "args", "keywords", "fget", "fset")
            self._pending += [(label, getattr(thing, each, None)) for each in parts]
        elif isinstance(thing, weakref.ref):
            self._pending.append((label, thing()))
        elif isinstance(thing, type):
            self._class(thing, is_called=True)
        elif isinstance(thing, ModuleType):
            if is_users_module(thing):
                self._table(thing.__name__, vars(thing))
        elif not isinstance(thing, _LOG_OUTPUT):
            self._contents(label, thing)
            self._attributes(label, thing)

    def _contents(self, label: str, thing: Any) -> None:
        if isinstance(thing, dict):
            self.containers += [(label, dict.keys(thing))] if thing else []
            self.containers.append((label, dict.values(thing)))
            self._pending += [(f"{label}[{key!r:.30}]", each) for key, each in dict.items(thing)]
        elif isinstance(thing, list | tuple | set | frozenset | deque):
            self.containers += [] if isinstance(thing, tuple | frozenset) else [(label, thing)]
            self._pending += [(f"{label}[{at}]", each) for at, each in enumerate(thing)]

    def _attributes(self, label: str, thing: Any) -> None:
        kind, table = type(thing), getattr(thing, "__dict__", None)
        self._class(kind, is_called=False)
        if not _is_oarlocks(kind) and (slots := slots_of(kind)):
            self._table(label, _Slots(thing, slots))
        if not isinstance(table, dict):
            return
        self._pending.append((label, table.get("__wrapped__")))
        if isinstance(thing, Layer):
            self.containers.append((label, table.values()))
            self._pending += [(f"{label}.{key}", each) for key, each in table.items()]
        elif not kind.__module__.startswith("oarlock.jit"):
            self._table(label, table, self._read_by_libraries(thing))

    def _read_by_libraries(self, thing: Any) -> Sequence[str]:
        """The attributes that code which is not the user's may read."""
        if isinstance(thing, Tensor):
            return self._options
        if isinstance(thing, Collection):
            return list(vars(thing))
        if isinstance(thing, LRScheduler) or not _is_oarlocks(type(thing)):
            return ()
        unread = (*getattr(thing, "_CACHES", ()), *getattr(thing, "_READ_EACH_RUN", ()))
        return [key for key in vars(thing) if key not in unread]

    def _table(self, label: str, table: Mapping[str, Any], always: Sequence[str] = ()) -> None:
        self.tables[id(table)] = (label, table, set(always))
        for key in always:
            self._entry(f"{label}.{key}", table, key)

    def _class(self, kind: type, is_called: bool) -> None:
        for each in kind.__mro__:
            if (id(each) in self.tables and not is_called) or _is_librarys(each):
                continue
            self.tables.setdefault(id(each), (each.__name__, vars(each), set()))
            self._pending += [
                (each.__name__, member)
                for key, member in vars(each).items()
                if key[:2] == "__" and callable(member) and (is_called or key not in _CONSTRUCTORS)
            ]
            self.classes.setdefault(id(each), each)

    def _function(self, label: str, function: FunctionType) -> None:
        if is_library(function.__code__.co_filename):
            self._pending.append((label, vars(function).get("__wrapped__")))
            return
        self._code_of(function)
        self._table(label, vars(function))
        self._pending += [(label, function.__defaults__), (label, function.__kwdefaults__)]
        names = function.__code__.co_freevars
        for name, cell in zip(names, function.__closure__ or (), strict=True):
            self.cells.append((name, cell))
            self._pending.append((name, contents_of(cell)))

    def _code_of(self, function: FunctionType) -> None:
        scope = self.scopes.setdefault(id(function.__globals__), function.__globals__)
        for code in codes_in(function.__code__):
            if (code, id(scope)) in self._codes:
                continue
            self._codes[code, id(scope)] = None
            # A string may be given to `getattr`.
            self.names.update(code.co_names, (x for x in code.co_consts if isinstance(x, str)))
            for each in dis.get_instructions(code):
                if each.opname == "IMPORT_NAME":
                    self._pending.append((each.argval, sys.modules.get(each.argval)))
                elif each.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    self._global(scope, each.argval)
                    if each.argval in ("globals", "eval"):
                        self._every_global(scope)

    def _every_global(self, scope: dict[str, Any]) -> None:
        """For code that can compute a global's name."""
        self.tables.setdefault(id(scope), ("globals()", scope, set()))
        self.containers.append(("globals()", scope.keys()))
        for name in [*scope]:
            if not name.startswith("__"):
                self._global(scope, name)

    def _global(self, scope: dict[str, Any], name: str) -> None:
        """A name that the module lacks is watched too, as it may come to hide a builtin."""
        if (id(scope), name) not in self._globals:
            self._globals.add((id(scope), name))
            self._entry(name, scope, name)


def _is_oarlocks(kind: type) -> bool:
    return any(str(each.__module__).startswith("oarlock.") for each in kind.__mro__)


def _is_librarys(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    filename = getattr(module, "__file__", None)
    return not filename or is_library(filename)


class _Slots(Mapping[str, Any]):
    """The attributes of an object that has no `__dict__` for them."""

    def __init__(self, owner: Any, names: Sequence[str]) -> None:
        self._owner, self._names = owner, names

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, UNSET)

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
