"""The objects from outside that a recording has come to, and which parts of them it read.

An object is added before the code gets it. Libraries read a container's items, a layer's members
and an optimizer's options, so those come with it. Other attributes are followed only when read.
"""

from __future__ import annotations

import functools
import gc
import sys
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from oarlock.core.methods import OpMethods
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.jit.nests import children_of
from oarlock.jit.plain import is_plain
from oarlock.jit.rewriting.snapshots import (
    UNSET,
    Snapshot,
    contents_of,
    reachable,
    slots_of,
    table_of,
)
from oarlock.jit.rewriting.source import OARLOCK, is_library
from oarlock.jit.watching import BUFFERS, Watch
from oarlock.nn import Layer
from oarlock.nn.members import Members
from oarlock.optimizer.lr import LRScheduler

Found = list[tuple[str, Any]]

SEQUENCES = (list, tuple, set, frozenset, deque)
_WRAPPERS = (
    *(MethodType, functools.partial, functools.partialmethod, functools.cached_property),
    *(property, staticmethod, classmethod, BuiltinMethodType, MethodWrapperType),
)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_PARTS = ("__func__", "__self__", "func", "args", "keywords", "fget", "fset", "fdel")
_BELOW_LAYERS = ("oarlock.core.", "oarlock.ir.")
_IMMUTABLE_TYPE = 1 << 8
_LONGEST_LABEL = 80


class Reach:
    """Each of `things` has a label such as `self.config.sizes[0]`. `watch` notices later changes to
    what was read, and `snapshot` holds each thing as it was before the code got it."""

    def __init__(self) -> None:
        self.things: dict[int, tuple[str, Any]] = {}
        self.watch, self.snapshot = Watch(), Snapshot([])
        # The ids of the things that another of them holds.
        self.held: set[int] = set()
        self.cells: list[tuple[str, CellType]] = []
        # With the names of their attributes.
        self.layers: list[tuple[Layer, set[str]]] = []
        # The containers that the code replaced without reading them, by their layer's id and their
        # name. Each has its layer, and they are not watched.
        self.replaced: dict[tuple[int, str], tuple[Layer, Any]] = {}
        # What Oarlock's own code may have asked of its objects, and of layers.
        self.library_names, self.layer_names = {"forward"}, {"forward"}
        # By the id of a table or an owner, and a key.
        self._values: dict[tuple[int, Any], Any] = {}
        # Each class, and the names that were looked up in it.
        self._classes: dict[int, tuple[type, Mapping[str, Any], set[str]]] = {}
        self._lookups: dict[tuple[int, str], list[Any]] = {}
        # The ids of the things whose every attribute is watched, and of the layers among those.
        self._opened: set[int] = set()
        self._whole_layers: set[int] = set()
        # The ids of the functions that were called, and of the code of all among the things.
        self._defined: set[int] = set()
        self._codes: set[int] = set()
        # The ids of the things that only this call has.
        self._passing: set[int] = set()

    def __contains__(self, thing: Any) -> bool:
        return id(thing) in self.things

    def is_lasting(self, thing: Any) -> bool:
        """Whether it is from outside, and the same object in every call."""
        return id(thing) in self.things and id(thing) not in self._passing

    def label_of(self, thing: Any) -> str:
        return self.things[id(thing)][0] if thing in self else type(thing).__name__

    def shared(self) -> set[int]:
        """The ids of all that could be reached from outside, whether or not the code did."""
        seen = self.snapshot.ids()
        deeper: set[int] = set()
        # Kept, so that no id is used twice.
        _ = [*reachable([each for _, each in self.things.values()], deeper)]
        return seen | deeper

    # Adding

    def add(self, label: str, thing: Any, is_held: bool = True) -> Any:
        """Adds `thing` and what comes with it, and returns it."""
        if is_held:
            self.held.add(id(thing))
        pending = [(label, thing)]
        for name, each in pending:
            if not (is_plain(each) or self.is_lasting(each) or each is UNSET):
                self._passing.discard(id(each))
                self.things[id(each)] = name[-_LONGEST_LABEL:], each
                pending += (found := self._visit(*self.things[id(each)]))
                if found and not isinstance(each, weakref.ref):
                    self.held.update([id(part) for _, part in found])
        return thing

    def add_argument(self, label: str, thing: Any) -> None:
        """Each call has its own containers, which its key stands for, so those are not watched."""
        if (children := children_of(thing)) is None:
            if isinstance(thing, MethodType):
                self.add(label, thing.__self__, is_held=False)
                self.add(label, thing.__func__)
            elif not isinstance(thing, np.ndarray | Value):
                self.add(label, thing, is_held=False)
                return
        else:
            self.add(type(thing).__name__, type(thing))
        self.things[id(thing)] = label, thing
        self._passing.add(id(thing))
        if not isinstance(thing, Value):
            self.snapshot.add_with_attributes(label, thing)
        for key, each in (children or {}).items():
            self.add_argument(f"{label}[{key!r:.30}]", each)

    def add_closures_of(self, code: CodeType) -> None:
        """For code that Python or a library called. A frame does not know its function."""
        if id(code) not in self._codes:
            gc.unfreeze()  # The search would pass over whatever `gc.freeze` has set aside.
            for each in gc.get_referrers(code):
                if type(each) is FunctionType:
                    self.add(each.__name__, each)

    def _visit(self, label: str, thing: Any) -> Found:
        kind = type(thing)
        if kind is FunctionType:
            return self._function(label, thing)
        if issubclass(kind, type):
            return self._class(thing)
        if issubclass(kind, ModuleType):
            return []
        if issubclass(kind, _WRAPPERS):
            return [(label, part) for part in parts_of(thing)]
        if issubclass(kind, weakref.ref):
            return [(label, thing())]
        if kind is MappingProxyType or issubclass(kind, _VIEWS):
            return [(label, each) for each in gc.get_referents(thing)]
        if kind is ContextVar:
            return [(label, self.watch.add(label, value_of, thing))]
        if issubclass(kind, BUFFERS):
            self.watch.add_buffer(label, thing)
        if kind is dict or kind is Members:
            self.snapshot.add(label, thing)
            return self._contents(label, thing)
        if not issubclass(kind, Tensor):
            self.snapshot.add_with_attributes(label, thing)
        found = self._contents(label, thing)
        if not kind.__flags__ & _IMMUTABLE_TYPE:
            found.append((kind.__name__, kind))
            if kind.__weakrefoffset__ and not issubclass(kind, Tensor):
                self.watch.add_class_of(label, thing)
        return found + self._read_by_libraries(label, thing)

    def _contents(self, label: str, thing: Any) -> Found:
        if isinstance(thing, dict):
            keys = self.watch.add_container(label, dict.keys(thing)) if thing else []
            values = self.watch.add_container(label, dict.values(thing))
            pairs = zip(keys, values, strict=False)
            return [(label, key) for key in keys if type(key) is not str] + [
                (f"{label}[{key if is_plain(key) else ...!r:.30}]", each)
                for key, each in pairs
                if not is_plain(each)
            ]
        if isinstance(thing, np.ndarray) and thing.dtype == object:
            return [(label, each) for each in thing.flat]
        if not isinstance(thing, SEQUENCES):
            return []
        is_fixed = isinstance(thing, tuple | frozenset)
        items = thing if is_fixed else self.watch.add_container(label, thing)
        return [(f"{label}[{at}]", each) for at, each in enumerate(items) if not is_plain(each)]

    def _read_by_libraries(self, label: str, thing: Any) -> Found:
        kind = type(thing)
        if isinstance(thing, Tensor) or (table := table_of(thing)) is None:
            return []
        if isinstance(thing, Layer):
            return self._layer(label, thing, table)
        found = [(label, table.get("__wrapped__"))]
        if is_opaque(thing):
            return found
        keys: Iterable[str] = ()
        if is_oarlocks(kind) and not isinstance(thing, LRScheduler):
            unread = (*getattr(kind, "_CACHES", ()), *getattr(kind, "_READ_EACH_RUN", ()))
            keys = [key for key in [*table] if key not in unread]
            self.watch.add_absences(label, table, _Names(self.library_names, unread))
        elif isinstance(thing, Collection) and any(map(is_librarys, kind.__mro__[:-1])):
            keys = [*table]
        return found + [self._entry(f"{label}.{key}", table, key) for key in keys]

    def _layer(self, label: str, layer: Layer, table: dict[str, Any]) -> Found:
        """Its public data, such as a count of steps, waits until some code names it."""
        self.layers.append((layer, set(table)))
        keys = [key for key, each in [*table.items()] if not _is_public_data(key, each)]
        if len(keys) < len(table):
            self.watch.add_absences(label, table, self.layer_names)
            return [self._entry(f"{label}.{key}", table, key) for key in keys]
        self._opened.add(id(layer))
        self._whole_layers.add(id(layer))
        pairs = zip(keys, self.watch.add_container(label, table.values()), strict=False)
        return [(f"{label}.{key}", each) for key, each in pairs if not is_plain(each)]

    def _function(self, label: str, function: FunctionType) -> Found:
        if is_library(function.__code__.co_filename):
            return [(label, vars(function).get("__wrapped__"))]
        self._codes.add(id(function.__code__))
        found: Found = [(label, function.__defaults__), (label, function.__kwdefaults__)]
        names = function.__code__.co_freevars
        for name, cell in zip(names, function.__closure__ or (), strict=True):
            self.cells.append((name, cell))
            self.snapshot.add(name, cell)
            found.append((name, self.watch.add(name, contents_of, cell)))
        return found

    def _class(self, kind: type) -> Found:
        if kind.__flags__ & _IMMUTABLE_TYPE:
            return []
        table, names = vars(kind), set[str]()
        self._classes[id(kind)] = kind, table, names
        self.watch.add_absences(kind.__name__, table, names)
        found: Found = [(each.__name__, each) for each in kind.__bases__]
        if is_librarys(kind):
            # A tensor has hundreds of methods, and those with names are watched when read.
            keys = [key for key in [*table] if key[:2] == "__" or kind is not OpMethods]
            patches = [key for key in keys if _is_patch(kind, table.get(key))]
            return found + [self._entry(f"{kind.__name__}.{x}", table, x, kind) for x in patches]
        self.snapshot.add(kind.__name__, kind)
        # Python calls special methods without naming them, and Oarlock those that override its own.
        for key, member in [*table.items()]:
            if key[:2] == "__" and isinstance(member, FunctionType):
                found.append(self._entry(f"{kind.__name__}.{key}", table, key, kind))
            elif isinstance(member, FunctionType | property) and _overrides(kind, key):
                found.append((f"{kind.__name__}.{key}", member))
        return found

    def _entry(
        self, label: str, table: Mapping[Any, Any], key: Any, owner: Any = None
    ) -> tuple[str, Any]:
        index = id(table if owner is None else owner), key
        if index not in self._values:
            self._values[index] = self.watch.add_entry(label, table, key)
        return label, self._values[index]

    # Reading

    def read_key(self, label: str, table: Mapping[Any, Any], key: Any) -> Any:
        """Watches one item of a table from outside, such as a global, and returns it."""
        return self.add(*self._entry(label, table, key))

    def read(self, owner: Any, name: str) -> list[Any]:
        """Watches what `owner.name` depends on. Returns what it and its classes hold by that name.

        An owner that the code made is not watched, but its classes are."""
        if type(owner) is super:
            owner = owner.__self__  # type: ignore[attr-defined]
        if name == "__dict__":
            self.read_all(owner)
        found = self._look_up(type(owner), name)
        if isinstance(owner, type):
            return self._look_up(owner, name) + found
        if isinstance(owner, ModuleType):
            self.add(owner.__name__, owner)
            if name not in vars(owner):  # It may be imported on first use.
                getattr(owner, name, None)
        if (value := self._own(owner, name, found)) is UNSET:
            return found
        return [value, *found]

    def _own(self, owner: Any, name: str, members: list[Any]) -> Any:
        is_slot = bool(members) and type(members[0]) is MemberDescriptorType
        read: Any = _in_slot if is_slot else _in_table
        is_watched = id(owner) in self._whole_layers and not is_slot
        if not self.is_lasting(owner) or is_watched or (id(owner), name) in self.replaced:
            return read(owner, name)
        label = f"{self.label_of(owner)}.{name}"
        # A thread-local object has another table in each thread.
        if is_slot or isinstance(owner, threading.local):
            if (id(owner), name) not in self._values:
                self._values[id(owner), name] = self.watch.add(label, read, owner, name)
                self.held.add(id(owner))
            return self.add(label, self._values[id(owner), name])
        if (table := table_of(owner)) is None or name == "_data":
            return UNSET
        return self.read_key(label, table, name)

    def note_replacement(self, owner: Any, name: str) -> None:
        is_plain_layer = type(owner).__setattr__ is Layer.__setattr__ and self.is_lasting(owner)
        if not is_plain_layer or id(owner) in self._opened or self._look_up(type(owner), name):
            return
        old = vars(owner).get(name)
        is_unread = (id(vars(owner)), name) not in self._values and name not in self.layer_names
        if is_unread and type(old) in (dict, list, tuple):
            self.replaced.setdefault((id(owner), name), (owner, old))

    def _look_up(self, kind: type, name: str) -> list[Any]:
        if (found := self._lookups.get((id(kind), name))) is not None:
            return found
        found = []
        for each in kind.__mro__:
            # A class that is defined inside a function may have been made by this recording.
            if "<locals>" not in each.__qualname__:
                self.add(each.__name__, each)
            _, table, names = self._classes.get(id(each), (each, None, set()))
            names.add(name)
            if name in vars(each) and table is None:
                found.append(vars(each)[name])
            elif table is not None and name in table:
                label = f"{each.__name__}.{name}"
                found.append(self.add(*self._entry(label, table, name, each)))
        if kind in self:
            self._lookups[id(kind), name] = found
        return found

    def read_all(self, owner: Any) -> list[Any]:
        """Watches every attribute of `owner`, and that it gets no more. Returns their values."""
        kinds = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
        names = [name for kind in kinds if not is_librarys(kind) for name in [*vars(kind)]]
        table = None if isinstance(owner, type | Tensor) else table_of(owner)
        names += [*(table or ()), *slots_of(type(owner))]
        if isinstance(owner, Tensor):
            names += [name for name in vars(owner) if name[0] != "_"]
        skipped = getattr(type(owner), "_CACHES", ())
        names = [x for x in names if type(x) is str and x[:2] != "__" and x not in skipped]
        if self.is_lasting(owner) and id(owner) not in self._opened and not skipped:
            self._opened.add(id(owner))
            label = self.label_of(owner)
            if isinstance(owner, threading.local):
                self.watch.add(label, _listing, owner)
            elif table is not None:
                self.watch.add_container(label, table.keys())
                self.snapshot.add(label, table)
            for kind in kinds:
                if kind in self and not is_librarys(kind):
                    # Copying an object leaves this note in its class.
                    self.watch.add_absences(
                        kind.__name__, vars(kind), _Names(None, ["__slotnames__"])
                    )
        return [value for name in names for value in self.read(owner, name)]

    def read_definition(self, function: FunctionType) -> None:
        """A notebook that reloads a module gives its functions new code."""
        if function in self and id(function) not in self._defined:
            self._defined.add(id(function))
            self.held.add(id(function))
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self.watch.add(f"{function.__name__}.{name}", getattr, function, name)

    def read_options(self, tensor: Tensor, names: Iterable[str]) -> None:
        for name in names:
            self.read_key(f"{self.label_of(tensor)}.{name}", vars(tensor), name)

    def read_library_names(self) -> None:
        """Watches what Oarlock's code may have read of layers, and of classes: they get patched."""
        for layer, _ in self.layers:
            for name in () if id(layer) in self._opened else self.layer_names & vars(layer).keys():
                self._own(layer, name, [])
        for kind, table, names in [*self._classes.values()]:
            asked = self.layer_names if issubclass(kind, Layer) else self.library_names
            names |= asked if is_oarlocks(kind) else set()
            if is_oarlocks(kind) and not str(kind.__module__).startswith(_BELOW_LAYERS):
                for name in (asked & table.keys()) - {"__init__"}:
                    self.add(*self._entry(f"{kind.__name__}.{name}", table, name, kind))


class _Names:
    """The names in a set that is still growing, or all names, except for some."""

    def __init__(self, names: set[str] | None, excepted: Collection[str]) -> None:
        self._names, self._excepted = names, excepted

    def __contains__(self, name: object) -> bool:
        return (self._names is None or name in self._names) and name not in self._excepted


def parts_of(thing: Any) -> list[Any]:
    """What a method, a partial, a property or the like is made of."""
    if isinstance(thing, BuiltinMethodType) and isinstance(thing.__self__, ModuleType | type):
        return []  # A library's plain function.
    return [getattr(thing, each, None) for each in _PARTS] if isinstance(thing, _WRAPPERS) else []


def is_opaque(thing: Any) -> bool:
    """The state of a static function is no input of its caller, and `os.environ` is read by key."""
    return str(type(thing).__module__).startswith("oarlock.jit.") or type(thing).__module__ == "os"


def is_oarlocks(kind: type) -> bool:
    return any(str(each.__module__).startswith("oarlock.") for each in kind.__mro__)


def is_librarys(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    if module is None or module.__name__ == "__main__":
        return False
    filename = getattr(module, "__file__", None)
    return not filename or is_library(filename)


def _is_public_data(name: str, value: Any) -> bool:
    """None may stand for a member that the layer does not have."""
    is_member = callable(value) or isinstance(value, Tensor | None)
    return not (is_member or name[:1] == "_" or name == "training")


def _is_patch(kind: type, member: Any) -> bool:
    """Whether a member of a library's class comes from elsewhere. A dataclass's have no file."""
    function = member.fget if type(member) is property else member
    if type(function) is not FunctionType or function.__code__.co_filename.startswith(OARLOCK):
        return False
    is_generated = function.__globals__.get("__name__") == kind.__module__
    return not (is_generated or is_library(function.__code__.co_filename))


def _overrides(kind: type, name: str) -> bool:
    return any(name in vars(each) and is_librarys(each) for each in kind.__mro__[1:])


def value_of(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return UNSET


def _in_slot(owner: Any, name: str) -> Any:
    try:
        return object.__getattribute__(owner, name)
    except (AttributeError, TypeError):
        return UNSET


def _in_table(owner: Any, name: str) -> Any:
    return (table_of(owner) or {}).get(name, UNSET)


def _listing(owner: Any) -> str:
    return repr([*(table_of(owner) or ())])
