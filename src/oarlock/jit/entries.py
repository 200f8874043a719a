"""Keeps a function's recordings, without keeping alive the models that were passed to it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.jit.concrete_program import ConcreteProgram
from oarlock.jit.guards import Guards
from oarlock.jit.recording import Recording
from oarlock.jit.rewriting.snapshots import reachable, table_of
from oarlock.nn import Layer

MOST_RECORDINGS = 32
_LODGINGS = "_static_functions"


@dataclass
class Recorded:
    guards: Guards
    program: ConcreteProgram | None  # None runs eagerly.


@dataclass(eq=False)
class Entry:
    """`key` holds the ids of the objects that were passed, so it is dropped when one of them is."""

    key: Any
    recorded: Recorded
    objects: Sequence[Callable[[], Any]]
    specs: Any  # Of the call that it was recorded for.


class Entries:
    """`recent` has the most recently used first."""

    def __init__(self) -> None:
        self.recent: list[Entry] = []

    def __len__(self) -> int:
        return len(self.recent)

    def keep(
        self, key: Any, recording: Recording, program: ConcreteProgram | None, specs: Any
    ) -> None:
        owner = weakref.ref(self)

        def drop(dead: Any) -> None:
            if (entries := owner()) is not None:
                # A new list, as a call may be going through the old one.
                entries.recent = [
                    x for x in entries.recent if all(y() is not None for y in x.objects)
                ]

        objects = recording.arguments.objects
        recorded = Recorded(Guards(recording, program is None), program)
        entry = Entry(key, recorded, [reference_to(each, drop) for each in objects], specs)
        # A recording that refers to its argument is kept by that, so that the two go together.
        held = recording.observer.reach.held | set(map(id, reachable(recording.result)))
        for each, reference in zip(objects, entry.objects, strict=True):
            is_held = id(each) in held or isinstance(each, Tensor)
            if is_held and isinstance(reference, weakref.ref) and table_of(each) is not None:
                with recorded.guards.watch.overlooking():
                    lodgings_of(each).recordings[entry] = recorded
                entry.recorded = weakref.proxy(recorded)
                break
        self.recent = [entry, *self.recent[: MOST_RECORDINGS - 1]]


def reference_to(thing: Any, on_death: Callable[[Any], None] | None = None) -> Callable[[], Any]:
    """A weak one if `thing` leads to a tensor, and can have one."""
    if isinstance(thing, MethodType):
        function, owner = thing.__func__, reference_to(thing.__self__)
        return lambda: None if owner() is None else MethodType(function, owner())
    is_model = isinstance(thing, Layer) or any(isinstance(x, Tensor) for x in reachable(thing))
    if is_model and type(thing).__weakrefoffset__ and not isinstance(thing, type):
        return weakref.ref(thing, on_death)
    return lambda: thing


class Lodgings:
    """What an object keeps for static functions. A copy of the object starts afresh."""

    def __init__(self) -> None:
        # Its own static methods, by their class's.
        self.methods: dict[Any, Any] = {}
        self.recordings: weakref.WeakKeyDictionary[Entry, Recorded] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lodgings, ()


def lodgings_of(thing: Any) -> Lodgings:
    if _LODGINGS not in vars(thing):
        vars(thing)[_LODGINGS] = Lodgings()
    return vars(thing)[_LODGINGS]
