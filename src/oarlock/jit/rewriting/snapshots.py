"""Notices changes to Python objects, which a program could not repeat.

It compares everything that the code can reach, before and after. So it does not matter whether a
change was made by an assignment, a method, a library or compiled code.
"""

from __future__ import annotations

import array
import ctypes
import gc
import inspect
import itertools
import mmap
import operator
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Collection, Iterable, Iterator
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    ModuleType,
    TracebackType,
)
from typing import Any

import numpy as np
import torch

from oarlock.core.mode import Mode
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.jit.rewriting.accesses import listener, untraced
from oarlock.jit.rewriting.source import OARLOCK, codes_in, is_installed, is_library
from oarlock.jit.rewriting.symbolic import Symbolic
from oarlock.jit.rewriting.writes import Write, Writes, changed_keys

# What is read from a variable or an attribute that is not set.
UNSET: Any = object()
# Plain memory. The `ctypes` ones are what `multiprocessing` shares between processes.
RAW_BUFFERS = (
    *(bytearray, array.array, memoryview, mmap.mmap),
    *(ctypes._SimpleCData, ctypes.Array, ctypes.Structure, ctypes.Union),
)

_ATOMS = frozenset((bool, int, float, complex, str, bytes, type(None), CodeType, range))
_CLOSED = (Tensor, torch.Tensor, np.ndarray, Mode, FrameType, TracebackType)
# What Python keeps for itself in modules and classes.
_BOOKKEEPING = frozenset(("__warningregistry__", "__builtins__", "__slotnames__"))
# The objects of these modules are caches, or are changed by recording itself.
_MACHINERY = (*(f"oarlock.{each}" for each in ("core", "ir", "compiler", "static", "jit")), "_abc")


class Snapshot:
    """The state of some objects, to compare with later and to put back."""

    @untraced
    def __init__(self, roots: Iterable[tuple[str, Any]], exempt: Collection[Any] = ()) -> None:
        """`roots` are objects, each with the words for it in a message."""
        self._states: dict[int, tuple[str, Any, list[Any], Any]] = {}
        self._members: dict[int, dict[str, Any]] = {}
        seen: set[int] = set()
        for name, root in roots:
            for each in reachable(root, seen):
                self.add(name, each)
                if type(each) is FunctionType and not is_library(each.__code__.co_filename):
                    self.add("a global variable", each.__globals__)
        for cell in exempt:
            self._states.pop(id(cell), None)

    def add(self, name: str, thing: Any) -> None:
        """Watches `thing` itself, but not the insides of what it holds."""
        if id(thing) not in self._states:
            # First, since asking for a generator's frame changes what it refers to.
            fingerprint = _fingerprint(thing)
            self._states[id(thing)] = (name, thing, _held(thing), fingerprint)
            self._members[id(thing)] = _members(thing)

    def add_with_attributes(self, name: str, thing: Any) -> None:
        self.add(name, thing)
        if (table := table_of(thing)) is not None and (
            isinstance(thing, dict) or any(each is table for each in self._states[id(thing)][2])
        ):
            self.add(name, table)

    def __contains__(self, thing: Any) -> bool:
        return id(thing) in self._states

    def things(self) -> list[Any]:
        return [thing for _, thing, _, _ in self._states.values()]

    def ids(self) -> set[int]:
        return set(self._states)

    def undo_changes(self) -> str | None:
        """Puts back what this thread changed, and names the first change."""
        heard = listener.get()
        return next((name for name, _ in self.undo(heard.writes if heard else None)), None)

    @untraced
    def undo(self, writes: Writes | None) -> list[tuple[str, str | None]]:
        """Puts back the changes that are among `writes`, or all. Gives each one's name and line."""
        changed = [state for state in self._states.values() if self._differs(*state[1:])]
        things = [thing for _, thing, _, _ in changed]
        own = writes.own(things) if writes else [Write(None, is_whole=True) for _ in things]
        return [
            (name, write.line)
            for (name, *state), write in zip(changed, own, strict=True)
            if write is not None and self._put_back(write, *state)
        ]

    def _differs(self, thing: Any, held: list[Any], fingerprint: Any) -> bool:
        members = self._members[id(thing)]
        return (
            not _are_identical(held, _held(thing))
            or fingerprint != _fingerprint(thing)
            or (isinstance(thing, type) and bool(changed_keys(members, _members(thing))))
        )

    def _put_back(self, write: Write, thing: Any, held: list[Any], fingerprint: Any) -> bool:
        """Returns whether `write` had changed anything."""
        has_changed = _restore_members(thing, self._members[id(thing)], write)
        if isinstance(thing, RAW_BUFFERS) and bytes_of(thing) != fingerprint:
            _restore_bytes(thing, fingerprint)
            return True
        if isinstance(thing, dict):
            has_changed |= _restore_items(thing, held, write)
        elif write.is_whole:
            _restore(thing, held, fingerprint)
        elif write.edits and not _are_identical(now := [*thing], items := write.rewound(now)):
            _restore(thing, items, None)
            return True
        return has_changed or write.is_whole


def reachable(root: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """The objects that code could reach from `root`, short of those whose ids are in `seen`."""
    seen, pending = set() if seen is None else seen, [root]
    while pending:
        thing = pending.pop()
        if type(thing) not in _ATOMS and id(thing) not in seen:
            seen.add(id(thing))
            yield thing
            pending += _held(thing)
            if type(thing) is FunctionType and not is_library(thing.__code__.co_filename):
                names = {name for code in codes_in(thing.__code__) for name in code.co_names}
                pending += map(thing.__globals__.get, names)


def _held(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind in (list, tuple, set, Size, deque):
        return list(thing)
    if issubclass(kind, dict):
        pairs: Any = (OrderedDict if issubclass(kind, OrderedDict) else dict).items(thing)
        if dict.__contains__(thing, "__builtins__"):
            pairs = [pair for pair in [*pairs] if pair[0] not in _BOOKKEEPING]
        return list(itertools.chain.from_iterable(pairs))
    if issubclass(kind, Symbolic):
        return thing._tensors()
    if issubclass(kind, _CLOSED):
        return []
    if str(kind.__module__).startswith(_MACHINERY):
        return [inspect.getattr_static(thing, "__wrapped__", None)]
    if caches := getattr(kind, "_CACHES", None):
        return [each for name, each in [*vars(thing).items()] if name not in caches]
    if kind is FunctionType:
        return [thing.__closure__, thing.__defaults__, thing.__kwdefaults__, vars(thing)]
    if issubclass(kind, ModuleType):
        return [vars(thing)] if is_users_module(thing) else []
    if issubclass(kind, type):
        module = sys.modules.get(thing.__module__)
        if not is_users_module(module) and is_library(vars(module).get("__file__") or OARLOCK):
            return []
        members = [each for name, each in [*vars(thing).items()] if name not in _BOOKKEEPING]
        return [*thing.__bases__, *members]
    # Asking for the dict makes it, and so must come before asking what the object refers to.
    attributes = [object.__getattribute__(thing, "__dict__")] if kind.__dictoffset__ else []
    return attributes + gc.get_referents(thing)


def is_users_module(module: Any) -> bool:
    """A module that is not in `sys.modules` was loaded by hand, and `__main__` may have no file."""
    if module is None or module.__name__ == "__main__":
        return True
    filename = vars(module).get("__file__")
    return bool(filename) and not is_library(filename) and not is_installed(filename)


def _fingerprint(thing: Any) -> Any:
    """The state that is not held in other objects."""
    kind = type(thing)
    if issubclass(kind, (dict, list, tuple, set)):
        return None
    if issubclass(kind, Tensor):
        return thing.stops_flow if issubclass(kind, Value) else thing.stop_gradient
    if issubclass(kind, np.ndarray):
        return np.asarray(thing).tobytes()
    if issubclass(kind, RAW_BUFFERS):
        return bytes_of(thing)
    if kind is GeneratorType:
        return thing.gi_frame and thing.gi_frame.f_lasti
    if kind is itertools.count:
        return repr(thing)
    is_builtin_iterator = kind.__module__ == "builtins" and hasattr(kind, "__next__")
    return operator.length_hint(thing) if is_builtin_iterator else None


def bytes_of(buffer: Any) -> bytes:
    """The contents of one of `RAW_BUFFERS`."""
    try:
        return memoryview(buffer).tobytes()
    except ValueError:  # It is closed.
        return b""


def _restore_bytes(buffer: Any, contents: bytes) -> None:
    if isinstance(buffer, bytearray):
        buffer[:] = contents
    elif isinstance(buffer, array.array):
        buffer[:] = array.array(buffer.typecode, contents)
    elif contents and len(bytes_of(buffer)) == len(contents) and memoryview(buffer).c_contiguous:
        memoryview(buffer).cast("B")[:] = contents


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def contents_of(cell: CellType) -> Any:
    """What a closure's variable holds, or `UNSET`."""
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET


def table_of(thing: Any) -> dict[str, Any] | None:
    """The dict of an object's attributes, which is found without running any of its code."""
    kind = type(thing)
    if issubclass(kind, threading.local):
        return threading.local.__getattribute__(thing, "__dict__")
    has_one = kind.__dictoffset__ and not issubclass(kind, type)
    return object.__getattribute__(thing, "__dict__") if has_one else None


def slots_of(kind: type) -> list[str]:
    """The attributes that its instances keep in `__slots__`."""
    members = (each for base in kind.__mro__ for each in vars(base).items())
    return [
        name for name, each in members if type(each) is MemberDescriptorType and name[:2] != "__"
    ]


def _members(thing: Any) -> dict[str, Any]:
    """The attributes that are not in a dict which is watched, and restored, on its own."""
    if isinstance(thing, type) or hasattr(type(thing), "_CACHES"):
        skipped = (*_BOOKKEEPING, *getattr(type(thing), "_CACHES", ()))
        return {name: each for name, each in [*vars(thing).items()] if name not in skipped}
    kinds = type(thing).__mro__ if hasattr(type(thing), "__slots__") else ()
    names = slots_of(type(thing)) if any(vars(each).get("__slots__") for each in kinds) else ()
    return {name: getattr(thing, name) for name in names if hasattr(thing, name)}


def _restore_members(thing: Any, members: dict[str, Any], write: Write) -> bool:
    base: Any = type if isinstance(thing, type) else object
    names = [*filter(write.covers, changed_keys(members, _members(thing)))]
    for name in names:
        if name in members:
            base.__setattr__(thing, name, members[name])
        else:
            base.__delattr__(thing, name)
    return bool(names)


def _restore_items(thing: dict[Any, Any], held: list[Any], write: Write) -> bool:
    base: Any = OrderedDict if isinstance(thing, OrderedDict) else dict
    old, new = (dict(zip(x[::2], x[1::2], strict=True)) for x in (held, _held(thing)))
    keys = [*filter(write.covers, changed_keys(old, new))]
    for key in keys:
        if key in old:
            base.__setitem__(thing, key, old[key])
        else:
            base.__delitem__(thing, key)
    return bool(keys)


def _restore(thing: Any, held: list[Any], fingerprint: Any) -> None:
    kind = type(thing)
    if kind is list:
        thing[:] = held
    elif kind is np.ndarray and thing.dtype != object and thing.nbytes == len(fingerprint):
        thing[...] = np.frombuffer(fingerprint, thing.dtype).reshape(thing.shape)
    elif kind is deque:
        thing.clear()
        thing.extend(held)
    elif kind is set:
        thing.clear()
        thing.update(held)
    elif kind is CellType and held:
        thing.cell_contents = held[0]
