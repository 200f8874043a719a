"""Finds the Python state that a recording may have read, and notices when it changes.

From the function and its arguments it follows closures, the globals and attributes that the code
names, and everything in a layer, an optimizer or a container.
"""

from __future__ import annotations

import enum
import functools
import inspect
import itertools
import operator
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.places import Place
from oarlock.core.tensor import Tensor
from oarlock.jit.rewriting.snapshots import is_users_module
from oarlock.jit.rewriting.source import codes_in, is_library
from oarlock.nn import Layer
from oarlock.optimizer.lr import LRScheduler

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...), np.generic)
_PLAIN += (dtypes.dtype, np.dtype, Place, enum.Enum)  # type: ignore[assignment]
# What an optimizer or a clip reads of a parameter.
_OPTIONS = (
    *("optimize_attr", "regularizer", "need_clip", "gradient_clip_attr"),
    *("_master", "_master_grad"),
)
_ABSENT = object()
_LONGEST_LABEL = 80


def is_plain(value: Any) -> bool:
    return isinstance(value, _PLAIN)


def plain_key(value: Any) -> Any:
    """Equal exactly if the values would act alike: 1 is not True, nor 0.0 -0.0, and NaN is NaN."""
    return type(value), repr(value) if isinstance(value, float | complex | np.generic) else value


class Watch:
    def __init__(
        self, roots: Iterable[tuple[str, Any]], called: Iterable[FunctionType], trains: bool
    ) -> None:
        """`trains` says that an optimizer or a clip may have read the parameters' options."""
        self.tensors: list[Tensor] = []
        # Each is read by one call at C speed, and its labels are needed only to say what changed.
        self._containers: list[Collection[Any]] = []
        self._getters: list[Callable[..., Any]] = []
        self._keys: list[str] = []
        self._cells: list[CellType] = []
        self._arrays: list[tuple[str, Any, bytes]] = []
        self._labels: tuple[list[str], list[str], list[str]] = ([], [], [])
        _Walk(self, _OPTIONS if trains else ()).run(roots, called)
        self._sizes, self._values = list(map(len, self._containers)), self._read()

    def _read(self) -> list[Any]:
        return [
            *map(operator.call, self._getters, self._keys, itertools.repeat(_ABSENT)),
            *map(_contents, self._cells),
            *itertools.chain.from_iterable(self._containers),
        ]

    def change(self) -> str | None:
        """What is no longer as it was, if anything."""
        if list(map(len, self._containers)) != self._sizes:
            pairs = zip(self._labels[2], self._containers, self._sizes, strict=True)
            return next(label for label, each, size in pairs if len(each) != size)
        for label, array, contents in self._arrays:
            if array.tobytes() != contents:
                return label
        values = self._read()
        if all(map(operator.is_, values, self._values)):
            return None
        for index, (new, old) in enumerate(zip(values, self._values, strict=True)):
            if new is not old and not (is_plain(new) and plain_key(new) == plain_key(old)):
                return self._label(index)
        self._values = values
        return None

    def _label(self, index: int) -> str:
        labels = [*self._labels[0], *self._labels[1]]
        for label, container in zip(self._labels[2], self._containers, strict=True):
            keys = getattr(container, "mapping", None)
            labels += [label] * len(container) if keys is None else [f"{label}.{k}" for k in keys]
        return labels[index]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


class _Walk:
    def __init__(self, watch: Watch, options: tuple[str, ...]) -> None:
        self.watch, self.options = watch, options
        self.names = {"forward"}
        self.seen: dict[int, Any] = {}
        self.pending: deque[tuple[str, Any]] = deque()
        # Tables of attributes, of which the named ones are watched, and those that already are.
        self.tables: dict[int, tuple[str, Mapping[str, Any], set[str]]] = {}
        self.globals: set[tuple[int, str]] = set()

    def run(self, roots: Iterable[tuple[str, Any]], called: Iterable[FunctionType]) -> None:
        self.pending += roots
        for function in called:
            self.code_of(function)
        # Following an attribute may lead to a function, which names more attributes.
        while self.pending or self.follow_named():
            label, thing = self.pending.popleft()
            if not is_plain(thing) and id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                self.visit(label[-_LONGEST_LABEL:], thing)

    def follow_named(self) -> bool:
        for label, table, done in self.tables.values():
            for key in sorted((self.names & table.keys()) - done):
                done.add(key)
                self.entry(f"{label}.{key}", table, key)
        return bool(self.pending)

    def entry(self, label: str, table: Mapping[str, Any], key: str) -> None:
        self.watch._getters.append(table.get)
        self.watch._keys.append(key)
        self.watch._labels[0].append(label)
        self.pending.append((label, table.get(key)))

    def container(self, label: str, items: Collection[Any]) -> None:
        self.watch._containers.append(items)
        self.watch._labels[2].append(label)

    def visit(self, label: str, thing: Any) -> None:
        if isinstance(thing, FunctionType):
            self.function(label, thing)
        elif isinstance(
            thing, MethodType | functools.partial | property | staticmethod | classmethod
        ):
            parts = ("__func__", "__self__", "func", "args", "keywords", "fget")
            self.pending += [(label, getattr(thing, each, None)) for each in parts]
        elif isinstance(thing, np.ndarray):
            self.watch._arrays.append((label, thing, thing.tobytes()))
        elif isinstance(thing, type):
            self.class_(thing)
        elif isinstance(thing, ModuleType):
            if is_users_module(thing):
                self.named(thing.__name__, vars(thing))
        else:
            self.contents(label, thing)
            self.attributes(label, thing)

    def contents(self, label: str, thing: Any) -> None:
        if isinstance(thing, dict):
            if thing:  # Otherwise its length says enough.
                self.container(label, dict.keys(thing))
            self.container(label, dict.values(thing))
            self.pending += [(f"{label}[{key!r:.30}]", each) for key, each in dict.items(thing)]
        elif isinstance(thing, list | tuple | set | frozenset | deque):
            if not isinstance(thing, tuple | frozenset):
                self.container(label, thing)
            self.pending += [(f"{label}[{at}]", each) for at, each in enumerate(thing)]

    def attributes(self, label: str, thing: Any) -> None:
        kind, table = type(thing), getattr(thing, "__dict__", None)
        self.pending.append((label, kind))
        slots = [name for each in kind.__mro__ for name in vars(each).get("__slots__", ())]
        if slots and not kind.__module__.startswith("oarlock."):
            self.named(label, _Slots(thing, slots))
        if not isinstance(table, dict) or kind.__module__.startswith("oarlock.jit"):
            self.pending.append((label, (table or {}).get("__wrapped__")))
        elif isinstance(thing, Layer):
            self.container(label, table.values())
            self.pending += [(f"{label}.{key}", each) for key, each in table.items()]
        else:
            if isinstance(thing, Tensor):
                self.watch.tensors.append(thing)
                always = self.options
            else:
                is_ours = any(each.__module__.startswith("oarlock.") for each in kind.__mro__)
                unwatched = (*getattr(thing, "_CACHES", ()), *getattr(thing, "_READ_EACH_RUN", ()))
                watches_all = is_ours and not isinstance(thing, LRScheduler)
                always = tuple(key for key in table if watches_all and key not in unwatched)
            self.named(label, table, always)
            self.pending.append((label, table.get("__wrapped__")))

    def named(self, label: str, table: Mapping[str, Any], always: Iterable[str] = ()) -> None:
        self.tables[id(table)] = (label, table, set(always))
        for key in always:
            self.entry(f"{label}.{key}", table, key)

    def class_(self, kind: type) -> None:
        for each in kind.__mro__:
            if id(each) not in self.tables and is_users_module(inspect.getmodule(each)):
                special = [key for key, x in vars(each).items() if key[:2] == "__" and callable(x)]
                self.tables[id(each)] = (each.__name__, vars(each), set())
                self.pending += [(each.__name__, vars(each)[key]) for key in special]

    def function(self, label: str, function: FunctionType) -> None:
        if is_library(function.__code__.co_filename):
            self.pending.append((label, vars(function).get("__wrapped__")))
            return
        self.code_of(function)
        self.named(label, vars(function))
        self.pending += [(label, function.__defaults__), (label, function.__kwdefaults__)]
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self.watch._cells.append(cell)
            self.watch._labels[1].append(name)
            self.pending.append((name, _contents(cell)))

    def code_of(self, function: FunctionType) -> None:
        scope = function.__globals__
        for code in codes_in(function.__code__):
            # A string may be given to `getattr`.
            self.names.update(code.co_names, (x for x in code.co_consts if isinstance(x, str)))
            for name in code.co_names:
                if name in scope and (id(scope), name) not in self.globals:
                    self.globals.add((id(scope), name))
                    self.entry(name, scope, name)


class _Slots(Mapping[str, Any]):
    """The attributes of an object that has no `__dict__` for them."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        self._owner, self._names = owner, names

    def __getitem__(self, name: str) -> Any:
        return getattr(self._owner, name, _ABSENT)

    def __iter__(self) -> Any:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
