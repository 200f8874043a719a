"""The mode that appends each op call to a program."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oarlock import ops
from oarlock.compiler.elements import note_elements
from oarlock.compiler.fusing import wants_parts
from oarlock.compiler.inference import infer
from oarlock.core.access import set_data, unwrap
from oarlock.core.array_arguments import without_arrays
from oarlock.core.dispatch import casting, running_in
from oarlock.core.errors import user_line
from oarlock.core.mode import Mode
from oarlock.core.op import Effect, Op, Trait
from oarlock.core.parameter import Parameter
from oarlock.core.places import device_label, torch_device
from oarlock.core.running_layer import running_layer_name
from oarlock.core.schema import canonical
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Program, TensorType, Value, builtin
from oarlock.ir.operation import (
    Derivative,
    Literal,
    Origin,
    Outcome,
    Role,
    filled,
    instances,
    mapped,
    split,
    written_positions,
)
from oarlock.ir.types import Kind
from oarlock.kernels.streams import recorded_stream


class Recorder(Mode):
    """Values are immutable, but the user's tensors are not. So the recorder reads a tensor as its
    newest version, takes a stale view again, and turns a write to a view into one to the whole."""

    is_recording = True
    keeps_gradients = False

    def __init__(self, program: Program) -> None:
        self.block = program.global_block()
        self.before: Operation | None = None
        self.role = Role.FORWARD
        self.in_fp16_guard = False
        # The op that new ones are derived from. They get its origin, and read the exact versions
        # that they are given.
        self.deriving_from: Operation | None = None
        self.part_of: Derivative | None = None

    @property
    def program(self) -> Program:
        return self.block.program

    @contextmanager
    def using(self, **settings: Any) -> Iterator[None]:
        """Records, with some of the attributes above changed, inside the block."""
        earlier = {name: getattr(self, name) for name in settings}
        vars(self).update(settings)
        try:
            with running_in(self):
                yield
        finally:
            vars(self).update(earlier)

    @contextmanager
    def within(self, tensor: Tensor, **settings: Any) -> Iterator[None]:
        """Records into `tensor`'s program, unless the current one has it too."""
        if not isinstance(tensor, Value):
            raise TypeError(f"expected a value of a static graph, got {type(tensor).__name__}")
        is_here = tensor.program is self.program or tensor in self.program.inherited
        with self.using(block=self.block if is_here else tensor.program.global_block(), **settings):
            yield

    def origin(self) -> Origin:
        """The circumstances of an op that is recorded now."""
        if self.deriving_from is None:
            location, layer = user_line(), running_layer_name()
        else:
            location, layer = self.deriving_from.origin[:2]
        settings = (self.role, torch.is_grad_enabled(), self.in_fp16_guard, self.part_of)
        return Origin(location, layer, *settings)

    def append(
        self, op: Op, args: Sequence[Any], outcome: Outcome, blocks: Sequence[Block] = ()
    ) -> Operation:
        """Adds an op whose operands are this program's, and whose result types are known."""
        operation = Operation(op, args, outcome, self.origin(), blocks)
        note_elements(operation)
        return self.block.insert(operation, self.before)

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        if op.name == "memcpy" and args[1] == device_label(torch_device()):
            return args[0]
        for name, arg in zip(op.parameters, args, strict=True):
            if name in op.writes and any(not isinstance(e, Value) for e in instances(arg, Tensor)):
                raise TypeError(f"{op.name} cannot change an eager tensor from a static graph")
        current = canonical(op, mapped(self._without_arrays(op, args), Tensor, self.current))
        outcome = infer(op, current)
        if outcome is None:
            return args[0]
        if op.parts is not None and self._takes_parts(op, current):
            with casting(None):
                if (result := op.parts(*current)) is not None:
                    return result
        if op.effect is Effect.VIEW:
            operation = self._append_view(op, current, outcome)
        elif op.writes:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not op.untracked):
                operation = self._append_write(op, current, outcome)
        elif op.effect is Effect.RANDOM and (stream := recorded_stream.get()) is not None:
            ops.switch_stream(*stream)
            operation = self.append(op, current, outcome)
            ops.switch_stream(stream[0], None)
        else:
            operation = self.append(op, current, outcome)
        if operation.container is not None:
            return operation.container(operation.returned)
        if operation.returned:
            return operation.returned[0]
        return args[0] if op.writes == op.parameters[:1] else None

    def may_cast_later(self) -> bool:
        """Whether what is recorded now may yet be given a precision, as by `static.amp`."""
        return True

    def _takes_parts(self, op: Op, args: Sequence[Any]) -> bool:
        stays_whole = Trait.CAST_AS_ONE in op.traits and self.may_cast_later()
        return not stays_whole and wants_parts(list(instances(args, Value)))

    def _without_arrays(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        """An attribute is a plain value, which passes compare by its text and files can hold."""
        if any(True for _ in instances(args, torch.Tensor)):
            self.frozen("an op on a PyTorch tensor")
            raise TypeError(
                f"a static graph cannot give {op.name} a PyTorch tensor: convert it with to_tensor"
            )
        if not any(True for _ in instances(args, np.ndarray)):
            return args
        # Dispatch does not look inside lists, which would slow every eager op.
        return without_arrays(op, args, self.constant)

    def constant(self, tensor: Tensor) -> Value:
        data = unwrap(tensor).detach()
        outcome = Outcome((TensorType.of(data),), (True,))
        return self.append(builtin.CONSTANT, [Literal(data)], outcome).returned[0]

    # Reading

    def adopt(self, tensor: Tensor) -> Value:
        """The value that stands for `tensor` in this program."""
        if not isinstance(tensor, Value):
            if isinstance(tensor, Parameter) or not tensor.stop_gradient:
                raise TypeError(
                    f"{tensor.name} is an eager tensor that is trained or needs a gradient, so a "
                    "static graph cannot use it: make the layer after enable_static()"
                )
            return self.constant(Tensor(tensor))
        own = self.program.own(tensor)
        if own is None and tensor.state_name is not None:
            own = self.program.declare_state(tensor, self.origin())
        if own is None:
            return self._adopt_foreign(tensor)
        if own.ir_type.kind is Kind.TAPE:
            raise TypeError(f"{own.description()} is a tape, which only its gradient op can read")
        if not self.block.is_inside(own.block):
            raise ValueError(
                f"{own.description()} was made in a branch or loop, which must return it"
            )
        return own

    def _adopt_foreign(self, value: Value) -> Value:
        raise ValueError(f"{value.description()} belongs to another program than the current one")

    def is_intermediate(self, value: Value) -> bool:
        """Whether eager mode would have a history for it."""
        value = self.current(value)
        if value.stops_flow or value.is_defined_by(*builtin.NAMED):
            return False
        return value.get_defining_op() is None or not is_trainable_leaf(value)

    def current(self, tensor: Tensor) -> Value:
        """The value that reading `tensor` gives now, after all writes to it or its views."""
        value = self.adopt(tensor)
        if self.deriving_from is not None:
            return value
        whole = self.block.latest(value.memory)
        if value.viewed is None:
            return whole
        return value if value.viewed is whole else self._viewed_again(value, whole)

    def _viewed_again(self, view: Value, whole: Value) -> Value:
        for step in steps_to(view):
            op, source = step.maker, step.maker.inputs[0]
            args = filled(op.template, [whole, *op.inputs[1:]])
            # A view that the user cut from the graph stays cut, even if there was no graph yet.
            is_cut = step.stops_flow and (
                op.definition.name == "share_data" or not source.stops_flow
            )
            stops = whole.stops_flow or is_cut or not op.origin.records_grad
            types = [each.ir_type for each in op.returned]
            if whole.dtype is not source.dtype:
                types = [replace(each, dtype=whole.dtype) for each in types]
            outcome = Outcome(tuple(types), (stops,) * len(types), op.container, is_view=True)
            again = Operation(op.definition, args, outcome, op.origin._replace(role=self.role))
            self.block.insert(again, self.before)
            whole = again.returned[next(i for i, each in enumerate(op.returned) if each is step)]
        return whole

    def _append_view(self, op: Op, args: Sequence[Any], outcome: Outcome) -> Operation:
        """Some views are copies, as a reshape of a transpose is. Strided prototypes tell which."""
        source = unwrap(args[0])
        if op.name == "sum_to" and _is_smaller(outcome.types[0], args[0].ir_type):
            return self.append(op, args, outcome._replace(is_view=False))  # Its kernel needs SymPy.
        try:
            views = list(
                instances(op.kernel(*mapped(args, Value, lambda v: unwrap(v))), torch.Tensor)
            )
        except Exception:  # It reads an operand's contents, so it is taken to be a view.
            views = []
        is_view = all(each.untyped_storage() is source.untyped_storage() for each in views)
        operation = self.append(op, args, outcome._replace(is_view=is_view))
        for result, view in zip(operation.returned, views, strict=False):
            if result.ir_type.admits(view.shape):
                set_data(result, view)
        return operation

    # Writing

    def _append_write(self, op: Op, args: Sequence[Any], outcome: Outcome) -> Operation:
        template, operands = split(args)
        positions = written_positions(op, template)
        views = {each: operands[each] for each in positions if operands[each].viewed is not None}
        with casting(None):
            for position, view in views.items():
                operands[position] = self.adopt(view.clone())
            operation = self.append(op, filled(template, operands), outcome)
            for position, version in zip(positions, operation.versions, strict=True):
                if position in views:
                    self._write_through(views[position], version)
        return operation

    def _write_through(self, view: Value, contents: Value) -> None:
        whole, steps = self.block.latest(view.memory), steps_to(view)
        if any(step.maker.definition.name == "view_dtype" for step in steps):
            raise NotImplementedError("a static graph cannot write through a view of another dtype")
        is_cut = any(step.maker.definition.name == "share_data" for step in steps) or (
            view.stops_flow and not whole.stops_flow
        )
        if is_cut and not contents.stops_flow:
            raise NotImplementedError(
                "a static graph cannot write values that need a gradient into a detached tensor"
            )
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_cut):
            if all(step.maker.definition.name == "share_data" for step in steps):
                ops.assign_out_(whole, contents)
                return
            # Taking the same view of each element's index says where the contents go.
            indices = self._viewed_again(view, self.adopt(ops.element_indices(whole)))
            ops.put_(whole, indices, contents)


def _is_smaller(first: TensorType, second: TensorType) -> bool:
    are_known = first.is_static and second.is_static
    return are_known and math.prod(first.shape) < math.prod(second.shape)


def is_trainable_leaf(value: Value) -> bool:
    """An input, or a tensor on which the code set `stop_gradient=False`."""
    op = value.maker
    is_cut = op.definition.name == "share_data" or all(each.stops_flow for each in op.inputs)
    is_result = any(each is value for each in op.returned)
    return not value.stops_flow and is_cut and is_result and not op.nested


def steps_to(view: Value) -> list[Value]:
    """The views that lead from the whole tensor to `view`, which is the last."""
    steps, step = [], view
    while step.viewed is not None:
        steps.append(step)
        step = step.maker.inputs[0]
    return steps[::-1]
