"""Finds, undoes and blames what a recording did to Python, which a program would not repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oarlock.core import dtypes, places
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

    def undo(self) -> list[tuple[str, str | None]]:
        """Returns what the code did, in words, each with its line if that is known."""
        observer = self._observer
        changes = observer.reach.snapshot.undo(observer.writes)
        for layer, _ in observer.reach.layers if changes else ():
            for members in (layer._parameters, layer._buffers, layer._sub_layers):
                members.find_mirrors()
        done = [(f"changes {name}", line) for name, line in changes]
        for (words, get, set_), old in zip(_SETTINGS, self._settings, strict=True):
            if set_ in observer.settings and get() != old:
                set_(old)
                done.append((words, observer.settings[set_]))
        return sorted(done, key=lambda each: each[1] is None)
