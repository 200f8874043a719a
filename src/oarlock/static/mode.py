"""Static mode: a recorder whose state is initialised by a startup program and kept in a scope."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.autodiff import differentiate
from oarlock.compiler.recorder import Recorder
from oarlock.core import names
from oarlock.core.access import become, master_of, read_contents, set_master, set_options, unwrap
from oarlock.core.dispatch import running_in
from oarlock.core.errors import warn
from oarlock.core.mode import EAGER
from oarlock.core.op import OPS
from oarlock.core.parameter import Parameter
from oarlock.core.running_layer import running_layer_name
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Operation, Program, TensorType, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Outcome, Role
from oarlock.ir.program import Observer
from oarlock.ir.scope import global_scope
from oarlock.ir.slicing import ops_behind
from oarlock.optimizer.masters import encoded_master, format_of


class StaticMode(Recorder):
    """What `enable_static` turns on. `STATIC` is the only one, and `program_guard` points it."""

    def __init__(self) -> None:
        super().__init__(Program())
        self.program.startup = Program()
        # While the startup program is being recorded: the main one.
        self.preparing: Program | None = None

    @property
    def main(self) -> Program:
        return self.program if self.preparing is None else self.preparing

    @property
    def startup(self) -> Program:
        if self.main.startup is None:
            self.main.startup = Program()
        return self.main.startup

    @contextmanager
    def resuming(self, tensor: Tensor, startup: Program | None = None) -> Iterator[list[Any]]:
        if not isinstance(startup, Program | None):
            raise TypeError(f"startup_program must be a Program, got {type(startup).__name__}")
        with self.within(tensor, role=Role.TRAINING):
            self.main.startup = self.startup if startup is None else startup
            last, recorded = self.block.last_op, list[Operation]()
            yield recorded
            op = self.block.last_op
            while op is not None and op is not last:
                recorded.append(op)
                op = op.previous
            recorded.reverse()

    # Data from the host

    def reading(self, name: str, read: Callable[[], Tensor]) -> Tensor:
        value = self.feed(names.generate(name), TensorType.of(unwrap(read())))
        self.program.readers[value.name] = read
        return value

    def feed(self, name: str, type_: TensorType) -> Value:
        op = Operation(builtin.DATA, [name], Outcome((type_,), (True,)), self.origin())
        return self.program.global_block().insert(op).returned[0]

    def observe(self, callback: Callable[..., None], *tensors: Tensor) -> None:
        # What a branch or a loop computes cannot be fetched.
        if self.block.parent_block is None:
            self.program.observers.append(Observer(callback, [*map(self.current, tensors)]))

    # State

    @contextmanager
    def setup(self, owner: Tensor | None = None) -> Iterator[None]:
        if owner is not None and not isinstance(owner, Value):
            with running_in(EAGER):
                yield
        elif self.preparing is not None or (owner is not None and not owner.persistable):
            yield
        else:
            is_here = owner is None or self.program.own(owner) is not None
            main = self.program if is_here else owner.program  # type: ignore[union-attr]
            with (
                self.using(preparing=main, before=None, role=Role.FORWARD, deriving_from=None),
                self.using(block=self.startup.global_block()),
            ):
                yield

    def state(self, initial: Tensor, name: str | None = None) -> Tensor:
        """A value that is state already, or that depends on a feed, stays as it is."""
        if (
            self.preparing is None
            and isinstance(initial, Value)
            and (initial.persistable or _needs_feeds(initial))
        ):
            return initial
        return self._new_state(initial, name or names.generate("buffer"), is_parameter=False)

    def parameter(self, initial: Tensor, name: str, trainable: bool = True, **options: Any) -> Any:
        parameter: Any = self._new_state(initial, name, is_parameter=True)
        parameter.trainable = trainable
        set_options(parameter, **options)
        return parameter

    def _new_state(self, initial: Tensor, name: str, is_parameter: bool) -> Value:
        with self.setup():
            stored = self._store(initial, name)
            if self.main is self.startup:
                raise ValueError("a program cannot be its own startup program")
            return self.main.declare_state(stored, self.origin(), is_parameter)

    def _store(self, contents: Tensor, name: str) -> Value:
        value = self.current(contents)
        if not value.ir_type.is_static:
            raise ValueError(
                f"{name} is state, so its shape must be known, not {list(value.shape)}"
            )
        outcome = Outcome((replace(value.ir_type, layout=None),), (True,))
        return self.append(builtin.SET_PARAMETER, [value, name], outcome).returned[0]

    def _adopt_foreign(self, value: Value) -> Value:
        """An initial value may be computed in the main program. It is then computed here too."""
        if self.preparing is None or value.block is not self.preparing.global_block():
            return super()._adopt_foreign(value)
        value = Recorder(self.preparing).current(value)
        if _needs_feeds(value):
            raise ValueError(
                f"{value.description()} depends on a feed, so it cannot initialise state"
            )
        copier = Copier()
        for op in ops_behind([value], stop_at=lambda each: each.persistable):
            for operand in op.inputs:
                if operand.persistable:
                    copier.copies[operand] = self.current(operand.memory.first)
            copier.copy_op(op, self.block)
        return copier.copies[value]

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        """In a layer's `forward`, or from a feed, this is part of each run. Otherwise it gives
        state its initial value, or, once the startup program has run, its present one."""
        if not isinstance(tensor, Value):
            return EAGER.overwrite(tensor, Tensor(values))
        is_each_run = running_layer_name() is not None or self.block.parent_block is not None
        if (
            self.preparing is not None
            or not tensor.persistable
            or is_each_run
            or _needs_feeds(values)
        ):
            with torch.no_grad():
                ops.assign_out_(tensor, values)
            return None
        with self.setup(tensor):
            if tensor.name in self.startup.initialised and global_scope().find_var(tensor.name):
                return overwrite_in_scope(tensor, Tensor(values))
            self.overwrite(tensor, values)
            if master_of(tensor) is not None and values.dtype.itemsize > 2:
                master = encoded_master(values, tensor.dtype, format_of(master_of(tensor)))
                self.overwrite(master_of(tensor), master)
        # A scope that `static.load` filled may never see the startup program.
        stored = global_scope().tensors.get(tensor.name)
        if stored is not None and stored.shape == tensor.shape and not isinstance(values, Value):
            overwrite_in_scope(tensor, values)
        return None

    def convert(self, tensor: Tensor, converted: Tensor) -> None:
        if not isinstance(tensor, Value):
            return EAGER.convert(tensor, converted)
        if not tensor.persistable:
            return become(tensor, converted)
        if tensor.block.latest(tensor.memory) is not tensor and converted.dtype is not tensor.dtype:
            raise ValueError(f"cannot convert {tensor.name}: the program already writes to it")
        with self.setup(tensor):
            stored = self._store(converted, tensor.name)
        retype(tensor, stored.ir_type)
        return None

    # Gradients

    def all_parameters(self) -> Sequence[Tensor]:
        return self.main.all_parameters()[::-1]

    def gradients(
        self, loss: Tensor, parameters: Sequence[Tensor], blocked: Sequence[Tensor] = ()
    ) -> list[Any]:
        grads = differentiate(self, [loss], parameters, [None], blocked)
        if parameters and all(each is None for each in grads):
            warn("the loss depends on none of the parameters that are to be trained")
        return grads

    def awaits_scaling(self, loss: Tensor, scale: Tensor | None) -> bool:
        behind = ops_behind([self.current(loss)])
        return not any(operand is scale for op in behind for operand in op.inputs)


def _needs_feeds(tensor: Tensor) -> bool:
    if not isinstance(tensor, Value):
        return False
    latest = tensor.block.latest(tensor.memory)
    values = [
        tensor,
        latest,
        *(each for op in ops_behind([tensor, latest]) for each in op.inputs),
    ]
    return any(
        each.get_defining_op() is None or each.is_defined_by(builtin.DATA) for each in values
    )


def overwrite_in_scope(state: Value, values: Tensor) -> None:
    """`set_value`, on the tensors in the global scope."""
    live = Parameter(wrap(read_contents(state)), name=state.name, trainable=False)
    if master_of(state) is not None and global_scope().find_var(master_of(state).name):
        set_master(live, wrap(read_contents(master_of(state))))
    EAGER.overwrite(live, values)


def retype(state: Value, type_: TensorType) -> None:
    """Changes the dtype of state. The ops that already read it are given the old one."""
    earlier, uses = state.ir_type, list(state.uses)
    state.set_type(type_)
    if uses and earlier != type_:
        declaration = state.maker
        outcome = Outcome((earlier,), (state.stops_flow,))
        cast = Operation(
            OPS["cast"],
            [state, earlier.dtype],
            outcome,
            declaration.origin._replace(records_grad=True),
        )
        state.block.insert(cast, before=declaration.following)
        for use in uses:
            use.set_source(cast.returned[0])


STATIC = StaticMode()
