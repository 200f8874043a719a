"""A finished recording: its programs, and what a call does around them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock import backends
from oarlock.compiler.budget import Budget
from oarlock.compiler.node import Compiled
from oarlock.core import heap
from oarlock.core.access import (
    held_gradient,
    note_arrival,
    note_transient_gradients,
    set_data,
    set_zero_gradient,
    store_gradient,
    unwrap,
)
from oarlock.core.dispatch import casting
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.op import OPS
from oarlock.core.parameter import Parameter
from oarlock.core.places import torch_device
from oarlock.core.symbols import Bindings
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation, Program, Value
from oarlock.jit.aliasing import groups_in
from oarlock.jit.errors import NotCapturable
from oarlock.jit.gradients import Empty, Slot
from oarlock.jit.nests import flattened
from oarlock.jit.recording import Recording
from oarlock.jit.results import Fetches, Result, Run


class _GradientChange(NamedTuple):
    position: int
    slot: Slot
    fetched_at: int | None


class ConcreteProgram:
    """`forward_program` fetches the results and then the saved values. `backward_program`, which is
    None if no result needs one, takes those as keyword arguments."""

    def __init__(self, recording: Recording, memory_budget: float | None = None) -> None:
        capture = recording.capture
        if recording.has_open_sizes and any(map(assumes_rank, capture.block.walk())):
            raise NotCapturable("whether `squeeze` removes an axis depends on an unknown size")
        self._groups, self._made_trainable = recording.groups, capture.methods.made_trainable
        self._bases = [
            at for at, each in enumerate(capture.sources) if any(each is x for x in capture.bases)
        ]
        self._based = [*zip(self._bases, self._groups, strict=True)]
        self._fixed = capture.sources[capture.argument_count :]
        self._stashes = [(weakref.ref(layer), name) for layer, name, _ in recording.stashes]
        self._written = recording.written()
        self._watched_memory = {
            *(at for at in self._written if at not in self._bases),
            *(each.position for group in self._groups for each in group.members),
        }
        inputs = {at: op.returned[0] for at, op in capture.inputs.items()}
        self.inputs = [capture.handles[at] for at in range(capture.argument_count)]
        self.parameters = [each for each in self._fixed if isinstance(each, Parameter)]

        fetches = Fetches(capture)
        with capture.using(), casting(None):
            self._result = Result(fetches, recording.kept(), recording.observer.reach.is_lasting)
            self.outputs = self._result.tensors
            self.ordered_outputs = [
                each for _, each in flattened(recording.result) if isinstance(each, Tensor)
            ]
            self._rebased = {
                at: fetches.copy_of(capture.current(inputs[at]), flows=True)
                for at in sorted(self._written)
                if _is_seen_by_autograd(inputs[at], recording, at)
            }
            slots = [*capture.leaf_gradients.of_sources()]
            self._gradients = [
                _GradientChange(at, slot, _fetched_gradient(fetches, slot))
                for at, slot in slots
                if not slot.is_transient
            ]
            self._transients = [
                (at, slot.times_cleared > 0, slot.arrivals > 0, slot.gradient is Empty.ZERO)
                for at, slot in slots
                if slot.is_transient
            ]
            self._deferred = [
                (
                    function,
                    [*map(fetches.detached, args)],
                    {k: fetches.detached(v) for k, v in kwargs.items()},
                )
                for function, args, kwargs in capture.deferred
            ]
        freed = [
            at for at in fetches.flowing if capture.leaf_gradients.is_freed(fetches.values[at])
        ]
        device = torch_device()
        is_there = all(unwrap(each).device.type == device.type for each in capture.sources)
        backend = backends.backend_for(device) if is_there else None
        program, values = capture.program, fetches.values
        guarded = [inputs[at] for at in capture.fixed_tensors() if at in inputs]
        budget = None
        if memory_budget is not None:
            sizes = Bindings()
            for at, value in inputs.items():
                sizes.note(value.ir_type.sizes, unwrap(capture.sources[at]).shape)
            budget = Budget(memory_budget, sizes, is_on_cpu=is_there and device.type == "cpu")
        self._compiled = Compiled(
            program, inputs, values, fetches.flowing, freed, backend, guarded, device, budget
        )

    @property
    def forward_program(self) -> Program:
        return self._compiled.program

    main_program = forward_program

    @property
    def backward_program(self) -> Program | None:
        return None if self._compiled.backward is None else self._compiled.backward.code.program

    @property
    def why_not_replayed(self) -> str | None:
        """Why its latest call was not one CUDA graph, or None if it was."""
        return self._compiled.replayer.why_not

    def __str__(self) -> str:
        compiled = self._compiled
        kernels = "" if compiled.backward is None else compiled.backward.code.kernels()
        forward = f"forward {self.forward_program}{compiled.code.kernels()}"
        return f"{forward}\nbackward {self.backward_program}{kernels}"

    def _inputs_for(self, tensors: Sequence[Tensor]) -> tuple[list[Any], list[Any]] | None:
        """The sources and their data, unless they share memory otherwise than when recorded."""
        sources = [*tensors, *self._fixed]
        data = [*map(unwrap, sources)]
        if self._written:
            # A base is whatever its members view now, so the recorded one must not count.
            for at in self._bases:
                data[at] = torch.empty(0)
            if groups_in(data, self._watched_memory) != self._groups:
                return None
            for at, group in self._based:
                data[at] = group.base(data)
        return sources, data

    def _run(self, sources: list[Any], data: list[torch.Tensor]) -> Any:
        if not self._written:
            return self._run_with_effects(sources, data)
        heap.keep_freed_memory()
        with Uninterrupted():
            return self._run_with_effects(sources, data)

    def _run_with_effects(self, sources: list[Any], data: list[torch.Tensor]) -> Any:
        for at in self._made_trainable:
            sources[at].stop_gradient = False
            data[at] = unwrap(sources[at])
        # Backward may need an input as it was, and autograd must hear of the write to it.
        given = (
            [x.clone() if at in self._rebased else x for at, x in enumerate(data)]
            if self._rebased
            else data
        )
        run = Run(sources, data, self._compiled(given))
        for at, fetched_at in self._rebased.items():
            with torch.enable_grad():
                data[at].copy_(run.fetched[fetched_at])
        note_transient_gradients(sources, self._transients)
        for at, slot, index in self._gradients:
            _change_gradient(sources[at], slot, None if index is None else run.fetched[index])
        result = self._result.make(run)
        if self._stashes:
            result, *stashed = result
            for (layer, name), each in zip(self._stashes, stashed, strict=True):
                setattr(layer(), name, each)
        for function, args, kwargs in self._deferred:
            function(*[each(run) for each in args], **{k: v(run) for k, v in kwargs.items()})
        return result


def assumes_rank(op: Operation) -> bool:
    """A saved program can only check such a rank, but a call can record for the sizes at hand."""
    if op.definition is not OPS["squeeze"]:
        return False
    x, axes = op.arguments()
    is_named = len(op.inputs) == 1 and bool(axes)
    return any(n == -1 and (not is_named or at in axes) for at, n in enumerate(x.ir_type.shape))


def _is_seen_by_autograd(first: Value, recording: Recording, position: int) -> bool:
    """Whether a write gave an input a new history, rather than only new numbers."""
    capture = recording.capture
    version = capture.block.latest(first.memory)
    while version is not first:
        op = version.maker
        if op.origin.records_grad and not op.returned and not version.stops_flow:
            data = unwrap(capture.sources[position])
            untracked = [
                x for x, g in zip(capture.bases, recording.groups, strict=True) if not g.is_tracked
            ]
            if (data.is_leaf and not first.stops_flow) or any(
                capture.sources[position] is x for x in untracked
            ):
                raise NotCapturable(
                    "autograd cannot follow this write to a leaf or a detached tensor", op.location
                )
            return True
        version = op.operand_behind(version)
    return False


def _fetched_gradient(fetches: Fetches, slot: Slot) -> int | None:
    """The gradient that a leaf came with was changed in place, if at all."""
    if isinstance(slot.gradient, Tensor) and slot.gradient is not slot.on_entry:
        return fetches.copy_of(fetches.capture.current(slot.gradient))
    return None


def _change_gradient(leaf: Tensor, slot: Slot, gradient: torch.Tensor | None) -> None:
    if slot.first_clearing is not None:
        leaf.clear_gradient(slot.first_clearing)
    if gradient is not None:
        held = held_gradient(leaf) if slot.on_entry is not None and slot.arrivals else None
        store_gradient(leaf, wrap(gradient))
        if held is not None:
            # It was widened to be added to, and is the same gradient still.
            set_data(held, gradient)
    elif isinstance(slot.gradient, Empty):
        set_zero_gradient(leaf, slot.gradient is Empty.ZERO)
    if slot.arrivals:
        note_arrival(leaf)
