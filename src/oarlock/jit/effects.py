"""Finds, undoes and blames what a recording did to Python, which a program would not repeat."""

from __future__ import annotations

import itertools
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes, places
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable
from oarlock.jit.reach import Reach, is_plain
from oarlock.jit.rewriting.snapshots import Snapshot
from oarlock.jit.rewriting.source import is_library
from oarlock.nn import Layer

_SETTINGS: list[tuple[str, Callable[[], Any], Callable[[Any], Any]]] = [
    ("draws one of Python's random numbers", random.getstate, random.setstate),
    ("draws one of NumPy's random numbers", np.random.get_state, np.random.set_state),
    (
        "draws random numbers outside the program",
        lambda: torch.get_rng_state().numpy(),
        lambda state: torch.set_rng_state(torch.from_numpy(state)),
    ),
    ("sets the default dtype", dtypes.get_default_dtype, dtypes.set_default_dtype),
    ("sets the device", places.get_device, places.set_device),
]
# What these give out cannot be put back, so they are refused before any code runs.
_STREAMS = (Iterator, random.Random, np.random.Generator, np.random.RandomState, torch.Generator)


class Effects:
    """Made before the code runs. An object is `in` it if it existed then."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.reach, self._snapshot, self._count = Reach(roots), Snapshot([]), 0
        self._settings = [get() for _, get, _ in _SETTINGS]
        self._layers: list[tuple[Layer, set[str]]] = []

    def __contains__(self, thing: Any) -> bool:
        return id(thing) in self.reach.things

    def protect(self, called: FunctionType | None = None) -> None:
        """Notes the state of all that was not yet noted, and that a function `called` can reach."""
        reach = self.reach
        if called is not None:
            reach.add_code_of(called)
        for label, thing in itertools.islice(reach.things.values(), self._count, None):
            if isinstance(thing, _STREAMS) and (line := reach.line_naming(label)):
                raise NotCapturable(
                    f"what {label} gives would be taken only while recording: pass it in", line
                )
            if not isinstance(thing, Tensor):
                self._snapshot.add_with_attributes(label, thing)
            if isinstance(thing, Layer):
                self._layers.append((thing, set(vars(thing))))
        self._count = len(reach.things)
        for label, thing in (*reach.cells, *((x.__name__, x) for x in reach.classes.values())):
            self._snapshot.add(label, thing)
        for scope in reach.scopes.values():
            self._snapshot.add("a global variable", scope)

    def take_additions(self) -> list[tuple[Layer, str, Any]]:
        """Removes and returns the new attributes of layers that hold plain values."""
        return [
            (layer, name, vars(layer).pop(name))
            for layer, known in self._layers
            for name, value in list(vars(layer).items())
            if name not in known and is_plain(value)
        ]

    def changes(self) -> list[str]:
        """What the code did, in words."""
        pairs = zip(_SETTINGS, self._settings, strict=True)
        return [f"changes {name}" for name in self._snapshot.changes()] + [
            words for (words, get, _), old in pairs if pickle.dumps(get()) != pickle.dumps(old)
        ]

    def undo(self) -> None:
        self._snapshot.undo_changes()
        for (_, get, set_), old in zip(_SETTINGS, self._settings, strict=True):
            if pickle.dumps(get()) != pickle.dumps(old):
                set_(old)


def line_before(
    has_happened: Callable[[], object], run: Callable[[], None], entry: CodeType
) -> Any:
    """Calls `run`, and returns the user's last line below `entry` before something happened."""
    lines: list[str | None] = [None]
    is_found = False

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal is_found
        # A named tuple's constructor has no file, and libraries call them by the thousand.
        is_generated = frame.f_globals.get("__name__", "").startswith("namedtuple_")
        if is_found or is_generated or is_library(frame.f_code.co_filename):
            return None
        is_found = event != "call" and bool(has_happened())
        if not is_found and event != "call":
            lines[0] = _users_line(frame.f_back if event == "return" else frame, entry) or lines[0]
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        run()
    finally:
        sys.settrace(outer)
    return lines[0]


def _users_line(frame: FrameType | None, entry: CodeType) -> str | None:
    while frame is not None and frame.f_code is not entry:
        if not is_library(frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None
