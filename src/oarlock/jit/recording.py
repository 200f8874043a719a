"""Runs a function once under a capture, and checks that the program is all that it did."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np
import torch

from oarlock import ops
from oarlock.core.dispatch import casting, running_in
from oarlock.core.mode import EAGER
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value
from oarlock.jit import rewriting
from oarlock.jit.aliasing import Group, check_recordable, groups_in
from oarlock.jit.arguments import Arguments
from oarlock.jit.calls import Calls
from oarlock.jit.capture import Capture, Reading, Source
from oarlock.jit.errors import NotCapturable, refusals
from oarlock.jit.rewriting.aliases import check_writes
from oarlock.jit.rewriting.snapshots import Snapshot
from oarlock.jit.rewriting.source import is_library

# Code that is not rewritten, such as a generator's, makes calls that nothing observes.
_GENERATORS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (random.getstate, random.setstate),
    (np.random.get_state, np.random.set_state),
    (torch.get_rng_state, torch.set_rng_state),
]


@dataclass
class Recording:
    """One attempt. `arguments.nest` is a dict of the function's parameters."""

    function: Callable[..., Any]
    call: Callable[[Callable[..., Any], Any], Any]  # Calls a function with a nest.
    arguments: Arguments
    has_open_sizes: bool
    checks_rewriting: bool = True
    groups: tuple[Group, ...] = ()
    # The sources that an earlier attempt found, of which `groups` speaks.
    known: Sequence[Source] = ()
    result: Any = None
    capture: Capture = field(init=False)
    calls: Calls = field(init=False)
    snapshot: Snapshot = field(init=False)

    def record(self) -> None:
        """Whether or not it raises, it leaves every tensor and Python object as it was."""
        self._attempt()
        data = self.data()
        if groups := groups_in(data, self.written()):
            for group in groups:
                check_recordable(group, data)
                if not all(
                    isinstance(self.capture.sources[x.position], Tensor) for x in group.members
                ):
                    raise NotCapturable("it writes to a gradient that is also one of its inputs")
            # The other sources are found again, so nothing may be read in their old places.
            self.known = [
                x if isinstance(x, Tensor) else Reading(lambda: wrap(torch.empty(0)))
                for x in self.capture.sources
            ]
            self.groups, self.has_open_sizes = groups, False
            self._attempt()

    def data(self) -> list[torch.Tensor]:
        return [each._data for each in self.capture.sources]

    def written(self) -> set[int]:
        """The positions of the sources that the program writes to."""
        block = self.capture.block
        firsts = {at: op.returned[0] for at, op in self.capture.inputs.items()}
        return {at for at, each in firsts.items() if block._latest(each._memory) is not each}

    def _attempt(self) -> None:
        states = [get() for get, _ in _GENERATORS]
        try:
            self._run()
        finally:
            changes = self._changes()
            self.snapshot.undo_changes()
            has_drawn = _put_back(states)
        if changes:
            name, has_changed = changes[0]
            # A container among the arguments is made anew for each attempt.
            is_argument = name in self.arguments.nest
            location = self._line_where(self._changes if is_argument else has_changed)
            _put_back(states)
            raise NotCapturable(
                f"it changes a Python object (through {name}), which would happen only while "
                "recording: move that outside, or write to a tensor in place",
                location,
            )
        if has_drawn:
            raise NotCapturable("it draws a random number, other than a tensor's, or sets a seed")

    def _changes(self) -> list[tuple[str, Callable[[], bool]]]:
        return self.snapshot.changes()

    def _run(self) -> None:
        self.capture = capture = Capture(len(self.arguments.tensors))
        self.calls = Calls(capture, self.has_open_sizes and self.checks_rewriting)
        self.snapshot = Snapshot([])
        noted: list[NotCapturable] = []
        with ExitStack() as stack:
            stack.callback(refusals.reset, refusals.set(noted))
            stack.callback(rewriting.call_observer.reset, rewriting.call_observer.set(self.calls))
            stack.enter_context(capture.using())
            nest = self.arguments.with_tensors(self._declare_inputs())
            name = getattr(self.function, "__name__", "the function")
            self.snapshot = Snapshot([*nest.items(), (name, self.function)])
            self.result = self.call(rewriting.callee(self.function), nest)
            check_writes(capture, self.result)
            capture.finish()
            if noted:  # The code caught it.
                raise noted[0]

    def _declare_inputs(self) -> list[Value]:
        capture, tensors = self.capture, self.arguments.tensors
        for tensor in tensors:
            capture.add_source(tensor, is_argument=True)
        for source in self.known[len(tensors) :]:
            capture.add_source(source)
        for group in self.groups:
            with running_in(EAGER):
                base = wrap(group.base([each._data for each in self.known]))
            capture.bases.append(base)
            with casting(None), torch.enable_grad():
                whole = capture.read(base, "shared_memory")
                for position, offset, sizes, strides in group.members:
                    view = ops.strided_view(whole, offset, sizes, strides)
                    capture.stand_for(position, capture.adopt(view))
        for position, (tensor, name) in enumerate(
            zip(tensors, self.arguments.names(), strict=True)
        ):
            if position not in capture.handles:
                shape = self.arguments.shapes.get(position) if self.has_open_sizes else None
                capture.declare(position, name, tensor._data, shape)
        return [capture.handles[position] for position in range(len(tensors))]

    def _line_where(self, has_changed: Callable[[], object]) -> str | None:
        """Records again, one line at a time, to find the line that changes an object."""
        lines: list[str | None] = [None]

        def trace(frame: FrameType, event: str, argument: Any) -> Any:
            if is_library(frame.f_code.co_filename):
                return None
            if not has_changed() and event != "call":
                lines[0] = _users_line(frame.f_back if event == "return" else frame) or lines[0]
            return trace

        outer = sys.gettrace()
        sys.settrace(trace)
        try:
            self._run()
        finally:
            sys.settrace(outer)
            self.snapshot.undo_changes()
        return lines[0]


def _users_line(frame: FrameType | None) -> str | None:
    """The innermost line of the user's that is inside the recording."""
    while frame is not None and frame.f_code is not Recording._run.__code__:
        if not is_library(frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def _put_back(states: Sequence[Any]) -> bool:
    """Restores the generators, and says whether any had moved."""
    has_moved = False
    for (get, set_), state in zip(_GENERATORS, states, strict=True):
        has_moved |= _bits(get()) != _bits(state)
        set_(state)
    return has_moved


def _bits(state: Any) -> bytes:
    return pickle.dumps(state.numpy() if isinstance(state, torch.Tensor) else state)
