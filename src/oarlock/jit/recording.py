"""Runs a function once under a capture, and checks that the program is all that it did."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.core.dispatch import casting, running_in
from oarlock.core.mode import EAGER
from oarlock.core.op import Effect
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Value
from oarlock.ir.value import Memory
from oarlock.jit import rewriting
from oarlock.jit.aliasing import Group, check_recordable, groups_in
from oarlock.jit.arguments import Arguments
from oarlock.jit.calls import Calls
from oarlock.jit.capture import Capture, Reading, Source
from oarlock.jit.effects import Effects
from oarlock.jit.errors import NotCapturable, refusals
from oarlock.jit.observer import Observer
from oarlock.jit.rewriting.aliases import check_writes


@dataclass
class Recording:
    """One attempt. `arguments.nest` is a dict of the function's parameters."""

    function: Callable[..., Any]
    call: Callable[[Callable[..., Any], Any], Any]  # Calls a function with a nest.
    arguments: Arguments
    has_open_sizes: bool
    groups: tuple[Group, ...] = ()
    # The sources that an earlier attempt found, of which `groups` speaks.
    known: Sequence[Source] = ()
    result: Any = None
    # Attributes that the code gave to layers. With any, the program stands for this call alone.
    additions: list[tuple[Any, str, Any]] = field(default_factory=list)
    # Containers of tensors that it left on layers. Each run leaves its own there.
    stashes: list[tuple[Any, str, Any]] = field(default_factory=list)
    # Whether changes to Python objects are only undone and listed, each with its line.
    allows_changes: bool = False
    changes: list[tuple[str, str | None]] = field(default_factory=list)
    capture: Capture = field(init=False)
    observer: Observer = field(init=False)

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

    def kept(self) -> Any:
        """What outlives the call: the result, or with any stashes a list of it and them."""
        return [self.result, *(each for *_, each in self.stashes)] if self.stashes else self.result

    def make_additions(self) -> None:
        for layer, name, value in self.additions:
            vars(layer)[name] = value

    def data(self) -> list[torch.Tensor]:
        return [unwrap(each) for each in self.capture.sources]

    def written(self) -> set[int]:
        """The positions of the sources that the program writes to."""
        block = self.capture.block
        firsts = {at: op.returned[0] for at, op in self.capture.inputs.items()}
        return {at for at, each in firsts.items() if block.latest(each.memory) is not each}

    def _attempt(self) -> None:
        self.observer = Observer()
        effects = Effects(self.observer)
        try:
            self._run(effects)
            self.additions = effects.take_additions()
        finally:
            self.changes = effects.undo()
        if self.changes and not self.allows_changes:
            words, line = self.changes[0]
            raise NotCapturable(
                f"it {words}, which would happen only while recording: move that outside, or "
                "write to a tensor in place",
                line,
            )
        _check_views(self.capture)

    def _run(self, effects: Effects) -> None:
        self.capture = capture = Capture(len(self.arguments.tensors))
        calls, noted = Calls(capture, self.observer), list[NotCapturable]()
        with ExitStack() as stack:
            stack.callback(refusals.reset, refusals.set(noted))
            stack.callback(rewriting.call_observer.reset, rewriting.call_observer.set(calls))
            stack.enter_context(capture.using())
            nest = self.arguments.with_tensors(self._declare_inputs())
            self._add_roots(nest)
            with self.observer.observing():
                self.result = self.call(rewriting.callee(self.function), nest)
            self.stashes = effects.take_stashes()
            check_writes(capture, self.kept())
            capture.finish()
            self._check_schedulers()
            if noted:  # The code caught it.
                raise noted[0]
            if not self.observer.was_traced:
                raise NotCapturable("it replaces or stops the tracing that watches what it reads")

    def _add_roots(self, nest: dict[str, Any]) -> None:
        reach, function = self.observer.reach, self.function
        reach.add("Tensor", Value)  # Its operators may be patched.
        reach.add("self", getattr(function, "__self__", None))
        reach.add(getattr(function, "__name__", ""), function)
        for name, argument in nest.items():
            reach.add_argument(name, argument)
        if code := getattr(inspect.unwrap(function), "__code__", None):
            self.observer.receives(code, nest)

    def _check_schedulers(self) -> None:
        """A scheduler's step is put off until after the run, so code would see it too early."""
        for each in self.capture.stepped_schedulers:
            if line := self.observer.scheduler_reads.get(id(each)):
                raise NotCapturable("it reads a scheduler that it also steps: do one outside", line)

    def _declare_inputs(self) -> list[Value]:
        capture, tensors = self.capture, self.arguments.tensors
        for tensor in tensors:
            capture.add_source(tensor, is_argument=True)
        for source in self.known[len(tensors) :]:
            capture.add_source(source)
        for group in self.groups:
            with running_in(EAGER):
                base = wrap(group.base([unwrap(each) for each in self.known]))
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
                capture.declare(position, name, unwrap(tensor), shape)
        return [capture.handles[position] for position in range(len(tensors))]


def _check_views(capture: Capture) -> None:
    """Whether a reshape is a view can depend on a size being 1, which a later write would show."""
    written_later = set[Memory]()
    for outer in reversed(capture.block.ops):
        # In a loop, any write may come later.
        written_later.update(each.memory for each in outer.versions)
        nested = (op for block in outer.nested for op in block.walk())
        for op in (outer, *nested) if written_later else ():
            if op.definition.effect is Effect.VIEW and not op.is_view:
                source, result = op.inputs[0], op.returned[0]
                if not source.ir_type.is_static and written_later & {source.memory, result.memory}:
                    raise NotCapturable("unknown sizes decide whether this is a view", op.location)
