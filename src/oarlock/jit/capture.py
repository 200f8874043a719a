"""The mode that records code which holds eager tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn, Protocol

import torch

from oarlock import ops
from oarlock.amp.verdicts import Verdicts
from oarlock.compiler.recorder import Recorder
from oarlock.core.access import given_name, master_of, set_data, set_wide_gradient, unwrap
from oarlock.core.dispatch import active_policy, casting, running_in
from oarlock.core.mode import EAGER
from oarlock.core.parameter import Parameter
from oarlock.core.places import device_label, torch_device
from oarlock.core.row_major import settled
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.ir import Operation, Program, TensorType, Value, builtin
from oarlock.ir.operation import Origin, Outcome
from oarlock.jit import rewriting
from oarlock.jit.errors import NotCapturable
from oarlock.jit.gradients import Gradients
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.scalers import RecordedVerdicts
from oarlock.jit.tensor_methods import TensorMethods


class Source(Protocol):
    """Where each run finds an input. An eager tensor is one."""

    @property
    def _data(self) -> torch.Tensor: ...


class Reading(NamedTuple):
    """A source that is computed afresh for each run, such as the learning rate."""

    read: Callable[[], Tensor]

    @property
    def _data(self) -> torch.Tensor:
        return unwrap(self.read())


class Deferred(NamedTuple):
    """A call to make after each run, with what its arguments' values then hold."""

    function: Callable[..., object]
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Capture(Recorder):
    """Each tensor from outside becomes state of the program, so a write to it happens in place.

    `sources` lists them. `inputs` has the op that reads each, and `handles` the value that the
    code holds for it. The two differ for a tensor that is a view of another input.
    """

    keeps_gradients = True
    callee = staticmethod(rewriting.callee)

    def __init__(self, argument_count: int) -> None:
        super().__init__(Program())
        self.argument_count = argument_count
        self.program.keeps_draws = True
        self.sources: list[Source] = []
        self.inputs: dict[int, Operation] = {}
        self.handles: dict[int, Value] = {}
        # The op behind each handle, until the code reshapes it in place.
        self.first_makers: dict[int, Operation] = {}
        self.bases: list[Source] = []
        self.deferred: list[Deferred] = []
        # What else the recording depends on: each is true while it holds.
        self.conditions: list[tuple[str, Callable[[], bool]]] = []
        self.leaf_gradients = Gradients(self)
        self.methods = TensorMethods(self)
        self.intercept = self.methods.answer
        self.stepped_schedulers: list[object] = []
        self.inner_budgets: list[float] = []  # Those of the `to_static` functions that it calls.
        self._positions: dict[Tensor, int] = {}
        self._handle_positions: dict[Value, int] = {}
        self._verdicts: dict[Verdicts, RecordedVerdicts] = {}

    # Inputs

    def add_source(self, source: Source, is_argument: bool = False) -> int:
        """An argument that the code also reaches some other way is two inputs, as a later call may
        pass a different one."""
        if isinstance(source, Tensor) and not is_argument:
            self._positions[source] = len(self.sources)
        self.sources.append(source)
        return len(self.sources) - 1

    def fixed_tensors(self) -> dict[int, Tensor]:
        """The sources that are the same eager tensor in every run, by position."""
        bases = set(map(id, self.bases))
        later = enumerate(self.sources[self.argument_count :], start=self.argument_count)
        return {at: x for at, x in later if isinstance(x, Tensor) and id(x) not in bases}

    def declare(
        self, position: int, name: str, data: torch.Tensor, shape: Sequence[int] | None = None
    ) -> Value:
        """Reads a source, which now holds `data`, at the top of the program."""
        if data.device != torch_device():
            raise NotCapturable(
                f"{name} is on {device_label(data.device)}, which is not the current device"
            )
        source, type_ = self.sources[position], TensorType.of(data)
        definition = builtin.PARAMETER if isinstance(source, Parameter) else builtin.STATE
        name = name if name not in self.program.named_ops else f"{name}.{position}"
        outcome = Outcome((type_.covering(shape or type_.shape),), (not data.requires_grad,))
        op = Operation(definition, [name], outcome, self.origin())
        block = self.program.global_block()
        self.inputs[position] = block.insert(op, before=block.first_op)
        value = self.stand_for(position, op.returned[0])
        set_wide_gradient(value, getattr(source, "_master_grad", False))
        if value.ir_type.is_static and not data.is_sparse:
            # Strides decide whether a reshape is a view, and so whether a write to it comes back.
            set_data(
                value,
                torch.empty_strided(data.shape, data.stride(), dtype=data.dtype, device="meta"),
            )
        return value

    def stand_for(self, position: int, handle: Value) -> Value:
        self.handles[position], self.first_makers[position] = handle, handle.maker
        self._handle_positions.setdefault(handle, position)
        return handle

    def feed_arguments(self) -> list[Operation]:
        """Has the arguments fed, as a static graph's are. Returns their ops."""
        feeds = [self.inputs[at] for at in range(self.argument_count) if at in self.inputs]
        for op in feeds:
            op.definition, op.returned[0].memory.state_name = builtin.DATA, None
        return feeds

    @untraced
    def read(self, source: Source, name: str) -> Value:
        with running_in(EAGER):
            data = unwrap(source)
        return self.declare(self.add_source(source), name, data)

    def adopt(self, tensor: Tensor) -> Value:
        tensor = self.methods.replacements.get(tensor, tensor)
        if isinstance(tensor, Value):
            return super().adopt(tensor)
        position = self._positions.get(tensor)
        if position is None:
            position = self.add_source(tensor)
        if position not in self.handles:
            self.declare(position, given_name(tensor) or "tensor", settled(unwrap(tensor)))
        return self.handles[position]

    def is_intermediate(self, value: Value) -> bool:
        position = self.position_of(value)
        has_history = position is not None and not unwrap(self.sources[position]).is_leaf
        return has_history or super().is_intermediate(value)

    def position_of(self, tensor: Tensor) -> int | None:
        """Which source `tensor` is, or stands for."""
        return self._handle_positions.get(self.adopt(tensor))

    @untraced
    def apply(self, op: Any, args: Sequence[Any]) -> Any:
        adopted = [self._adopted(each) for each in args]
        result = super().apply(op, adopted)
        return args[0] if adopted and result is adopted[0] else result

    def _adopted(self, argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(map(self._adopted, argument))
        return self.adopt(argument) if isinstance(argument, Tensor) else argument

    def origin(self) -> Origin:
        """As in a static graph, `in_fp16_guard` marks an op that may still be cast later."""
        return super().origin()._replace(in_fp16_guard=self.may_cast_later())

    def may_cast_later(self) -> bool:
        return (policy := active_policy.get()) is not None and policy.leaves_to_caller()

    def within(self, tensor: Tensor, **settings: Any) -> Any:
        return self.using(**settings)

    # The host

    def reading(self, name: str, read: Callable[[], Tensor]) -> Tensor:
        if self.stepped_schedulers:
            raise NotCapturable("an optimizer steps after a scheduler did: step the scheduler last")
        return self.read(Reading(read), name)

    def observe(self, callback: Callable[..., None], *tensors: Tensor) -> None:
        self.defer(callback, *tensors)

    def defer(self, function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
        self.require_top_level("an effect outside the program")

        def now(argument: Any) -> Any:
            if type(argument) in (list, tuple, Size):  # The code may go on to change a list.
                return type(argument)([*map(now, argument)])
            return self.current(argument) if isinstance(argument, Tensor) else argument

        self.deferred.append(
            Deferred(function, [*map(now, args)], {key: now(each) for key, each in kwargs.items()})
        )

    def require_top_level(self, what: str) -> None:
        if self.block.parent_block is not None:
            raise NotCapturable(
                f"{what} cannot be inside a tensor's branch or loop, or a PyLayer's backward"
            )

    def frozen(self, what: str, advice: str = "move it outside") -> NoReturn:
        raise NotCapturable(f"{what} would happen only while recording: {advice}")

    def working_copy(self, verdicts: Any) -> Any:
        if verdicts not in self._verdicts:
            self.require_top_level("a loss scaler")
            self._verdicts[verdicts] = RecordedVerdicts(self, verdicts)
        return self._verdicts[verdicts]

    def finish(self) -> None:
        for each in self._verdicts.values():
            each.hand_back()

    # State

    def setup(self, owner: Tensor | None = None) -> AbstractContextManager[object]:
        """An optimizer's or a scaler's first state is the same whenever it is made."""
        return running_in(EAGER)

    def state(self, initial: Tensor, name: str | None = None) -> Tensor:
        return initial

    def parameter(self, initial: Tensor, name: str, **options: Any) -> NoReturn:
        self.frozen("making a parameter")

    def convert(self, tensor: Tensor, converted: Tensor) -> NoReturn:
        self.frozen("changing a parameter's dtype or device")

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        if master_of(tensor) is not None and values.dtype.itemsize > 2:
            self.frozen("loading a master weight")
        with torch.no_grad(), casting(None):
            ops.assign_out_(tensor, values)
