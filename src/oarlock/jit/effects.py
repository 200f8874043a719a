"""Finds, undoes and blames what a recording did to Python, which a program would not repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core import dtypes, places
from oarlock.ir import Value
from oarlock.jit.nests import children_of, flattened
from oarlock.jit.observer import Observer
from oarlock.jit.plain import is_plain
from oarlock.nn import Layer

_SETTINGS: list[tuple[str, Callable[[], Any], Callable[[Any], Any]]] = [
    ("sets the default dtype", dtypes.get_default_dtype, dtypes.set_default_dtype),
    ("sets the device", places.get_device, places.set_device),
]


class Effects:
    """Made before the code runs. What other threads do meanwhile is left alone."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._settings = [get() for _, get, _ in _SETTINGS]
        self._stashed: set[tuple[int, str]] = set()

    def take_additions(self) -> list[tuple[Layer, str, Any]]:
        """Removes and returns the plain attributes that the code gave to layers."""
        layers = [
            (layer, known)
            for layer, known in self._observer.reach.layers
            if len(vars(layer)) != len(known)
        ]
        writes = self._observer.writes.own([vars(layer) for layer, _ in layers])
        return [
            (layer, name, vars(layer).pop(name))
            for (layer, known), write in zip(layers, writes, strict=True)
            for name, value in list(vars(layer).items())
            if name not in known and is_plain(value) and write and write.covers(name)
        ]

    def take_stashes(self) -> list[tuple[Layer, str, Any]]:
        """Puts back each container that the code replaced, unread, by one with its own tensors.
        Returns the new ones."""
        stashes, reach = [], self._observer.reach
        for (_, name), (layer, old) in reach.replaced.items():
            new = vars(layer).get(name)
            if children_of(new) and any(isinstance(x, Value) for _, x in flattened(new)):
                stashes.append((layer, name, new))
                vars(layer)[name] = old
        self._stashed = {(id(layer), name) for layer, name, _ in stashes}
        return stashes

    def undo(self) -> list[tuple[str, str | None]]:
        """Returns what the code did, in words, each with its line if that is known."""
        observer = self._observer
        changes = observer.reach.snapshot.undo(observer.writes)
        for layer, _ in observer.reach.layers if changes else ():
            for members in (layer._parameters, layer._buffers, layer._sub_layers):
                members.find_mirrors()
        for key in observer.reach.replaced.keys() - self._stashed:
            observer.reach.read(observer.reach.replaced.pop(key)[0], key[1])
        done = [(f"changes {name}", line) for name, line in changes]
        for (words, get, set_), old in zip(_SETTINGS, self._settings, strict=True):
            if set_ in observer.settings and get() != old:
                set_(old)
                done.append((words, observer.settings[set_]))
        return sorted(done, key=lambda each: each[1] is None)
