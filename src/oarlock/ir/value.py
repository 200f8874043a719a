"""Values: the tensors of a program, which have a type but no contents."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np
import torch

from oarlock.core import dtypes, names
from oarlock.core.access import set_master
from oarlock.core.backward_pass import skip_graph_dump
from oarlock.core.contents import DenseTensor
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import UnknownSizeError
from oarlock.core.interception import intercepted
from oarlock.core.parameter import Parameter
from oarlock.core.places import Place, torch_device
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.ir import builtin
from oarlock.ir.scope import global_scope
from oarlock.ir.types import Kind, TensorType

if TYPE_CHECKING:
    from oarlock.ir.block import Block
    from oarlock.ir.operation import Operation
    from oarlock.ir.program import Program

# What a user sets on a parameter, and its copies in other programs should have too.
_SETTINGS = (
    "optimize_attr",
    "regularizer",
    "need_clip",
    "do_model_average",
    "gradient_clip_attr",
    "_master",
    "_wants_master",
    "_master_grad",
)


_FIELDS = ("ir_type", "owner", "stops_flow", "uses", "memory", "viewed", "elements")


@dataclass(eq=False)
class Memory:
    """What a tensor's versions and views have in common. That of state has its name."""

    first: Value
    state_name: str | None = None


class Use(NamedTuple):
    """One operand of one op."""

    operation: Operation
    position: int

    def owner(self) -> Operation:
        """The op that reads the value."""
        return self.operation

    def source(self) -> Value:
        """The value that is read."""
        return self.operation.inputs[self.position]

    def set_source(self, value: Value) -> None:
        """Makes the op read `value` instead."""
        self.operation._set_operand(self.position, value)


class Value(Tensor):
    """An op's result or a block's argument. It has Tensor's methods, and they record ops."""

    # A recorded gradient is made afresh by each run, so it is never stale.
    _times_cleared: Any = None
    # What a small integer value holds, as ints and expressions, if that is known.
    elements: np.ndarray | None = None

    def __init__(self, type_: TensorType, owner: Operation | Block, stops: bool = True) -> None:
        self.ir_type, self.owner, self.stops_flow = type_, owner, stops
        self.uses: dict[Use, None] = {}
        self.memory = Memory(self)
        # For a view: the version of the whole tensor that it was taken from.
        self.viewed: Value | None = None

    @functools.cached_property
    def _data(self) -> torch.Tensor:  # type: ignore[override]
        """A `meta` tensor. It answers questions of dtype and rank, and refuses to be read."""
        return self.ir_type.prototype()

    # Its type

    def type(self) -> TensorType:
        return self.ir_type

    def set_type(self, type_: TensorType) -> None:
        """Changes the type of this value alone. Those computed from it keep theirs."""
        self.ir_type = type_
        vars(self).pop("_data", None)
        self.program.mark_edited()

    @property
    def shape(self) -> Size:
        """The size of each axis. One that is not known until the program runs is -1."""
        return Size(self.ir_type.shape) if self.ir_type.is_static else self._open_shape()

    @intercepted("open_shape")
    def _open_shape(self) -> Size:
        return Size(self.ir_type.shape)

    @property
    def strides(self) -> list[int]:
        if not self.ir_type.is_static:
            raise UnknownSizeError(
                f"the strides of {self.description()} are not known until the program runs"
            )
        return super().strides

    @property
    def ndim(self) -> int:
        return len(self.ir_type.shape)

    @property
    def size(self) -> Any:
        """The number of elements: an int if it is known now, else a value that counts them."""
        return super().size if self.ir_type.is_static else self._open_size()

    @intercepted("open_size")
    def _open_size(self) -> Any:
        return self.numel()

    @property
    def dtype(self) -> dtypes.dtype:
        return self.ir_type.dtype

    @property
    def place(self) -> Place:
        """The executor chooses where a program runs. Until then, it is the current place."""
        return Place(torch_device())

    @property
    def is_parameter(self) -> bool:
        return isinstance(self, Parameter)

    def initialized(self) -> bool:
        """Always True: no op leaves a result without a type."""
        return True

    def is_dense_tensor_type(self) -> bool:
        return self.ir_type.kind is Kind.DENSE

    def is_selected_row_type(self) -> bool:
        return self.ir_type.kind is Kind.SELECTED_ROWS

    is_selected_rows = is_selected_row_type

    def __len__(self) -> int:
        if self.ir_type.shape[:1] == (-1,):
            raise UnknownSizeError(
                "the first size is not known until the program runs; use paddle.shape"
            )
        return super().__len__()

    @property
    def has_users_attributes(self) -> bool:
        return any(name[0] != "_" and name not in _FIELDS for name in vars(self))

    # Its place in the graph

    def get_defining_op(self) -> Operation | None:
        """The op whose result this is. A block's argument has none."""
        return self.owner._as_operation()

    @property
    def block(self) -> Block:
        return self.owner.as_block()

    @property
    def program(self) -> Program:
        return self.block.program

    def is_same(self, other: Value) -> bool:
        """Whether the two are one value. `==` would record a comparison."""
        return self is other

    def use_empty(self) -> bool:
        """Whether no op reads it."""
        return not self.uses

    def has_one_use(self) -> bool:
        return len(self.uses) == 1

    def first_use(self) -> Use:
        """The earliest use to be added. Raises ValueError if there is none."""
        if not self.uses:
            raise ValueError(f"{self!r} is not used")
        return next(iter(self.uses))

    def all_used_ops(self) -> list[Operation]:
        """The op of each use."""
        return [use.operation for use in self.uses]

    def replace_all_uses_with(self, value: Value) -> None:
        """Makes every op that reads this value read `value`, except `value`'s own."""
        if not isinstance(value, Value) or value.program is not self.program:
            raise ValueError(f"{self!r} can only be replaced by a value of the same program")
        for use in list(self.uses):
            if use.operation is not value.owner:
                use.set_source(value)

    @property
    def maker(self) -> Operation:
        """The defining op, of a value that is known to have one."""
        op = self.get_defining_op()
        assert op is not None
        return op

    @property
    def is_computed(self) -> bool:
        """Whether it is more than an input: an argument, a feed or state."""
        return self.get_defining_op() is not None and not self.is_defined_by(*builtin.NAMED)

    def is_defined_by(self, *definitions: Any) -> bool:
        return getattr(self.owner, "definition", None) in definitions

    @property
    def state_name(self) -> str | None:
        return self.memory.state_name if self.viewed is None else None

    @property
    def persistable(self) -> bool:
        """Whether this is state, which a scope keeps from run to run."""
        return self.state_name is not None

    @persistable.setter
    def persistable(self, persistable: bool) -> None:
        """Paddle code sets this so as to fetch a value, and here any value can be fetched."""
        if self.persistable and not persistable:
            raise ValueError(f"{self.name} is state, so it always lasts from run to run")

    @property
    def has_name(self) -> bool:
        return self._name is not None

    @property
    def name(self) -> str:
        """The name to feed or fetch it by. An unnamed value is given one when it is asked."""
        if self._name is None:
            self.name = names.generate("tmp")
        return str(self._name)

    @name.setter
    def name(self, name: str) -> None:
        if name != self._name and self.is_defined_by(*builtin.NAMED):
            raise ValueError(f"{self._name} is fed or stored by that name, so cannot be renamed")
        self._name = name
        self.program.mark_edited()

    def description(self) -> str:
        """Enough to recognise it by in a message."""
        op = self.get_defining_op()
        if self._name is not None or op is None:
            return repr(self._name or "a block's argument")
        return f"the result of {op.name()} from {op.location}"

    def __repr__(self) -> str:
        op = self.get_defining_op()
        origin = "argument" if op is None else f"define_op_name={op.name()}"
        name = "" if self._name is None else f"name={self._name!r}, "
        return f"Value({name}{origin}, dtype={self.ir_type}, stop_gradient={self.stop_gradient})"

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        return (self.block.latest(self.memory) if self.memory.first is self else self).stops_flow

    @stop_gradient.setter
    @intercepted("set_stop_gradient")
    def stop_gradient(self, stop: bool) -> None:
        self.stops_flow = bool(stop) or not self.ir_type.can_have_gradient
        if self.memory.first is self:
            self.block.latest(self.memory).stops_flow = self.stops_flow
        self.program.mark_edited()

    @property
    def is_leaf(self) -> bool:
        return self.stops_flow or not self.is_computed

    def _needs_eager(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "a static graph has no backward(), .grad or hooks: "
            "use optimizer.minimize, static.gradients or static.append_backward"
        )

    _gradient = _needs_eager
    register_hook = intercepted("register_hook()")(_needs_eager)

    def backward(
        self,
        grad_tensor: Tensor | None = None,
        retain_graph: bool = False,
        *,
        dump_backward_graph_path: str | None = None,
    ) -> None:
        skip_graph_dump(dump_backward_graph_path)
        intercepted("backward")(self._needs_eager)([self], [grad_tensor], retain_graph)

    @intercepted("clear_gradient")
    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Nothing to do: each run computes its gradients afresh."""

    clear_grad = clear_gradient

    @intercepted("store_gradient")
    def _store_gradient(self, gradient: Tensor) -> None:
        """Nothing to do: a recorded gradient is a value of its own."""

    @intercepted("widen_gradients")
    def _widen_gradients(self) -> None:
        self._master_grad = self._master_grad or self.is_leaf

    # Contents

    @intercepted("contents")
    def _contents(self) -> torch.Tensor:
        """State is read from the global scope. Other values have nothing to read."""
        if self.state_name is not None:
            return global_scope().read(self.state_name)
        if self.is_defined_by(builtin.CONSTANT) and self.block.latest(self.memory) is self:
            return self.maker.arguments()[0].data
        raise TypeError(
            f"{self.description()} has no contents until its program runs: fetch it with an "
            "Executor, or branch on it with static.nn.cond"
        )

    @intercepted("get_tensor()")
    def get_tensor(self) -> DenseTensor:
        """State's variable in the global scope."""
        if self.state_name is None:
            raise TypeError(f"{self.description()} is not state, so no scope holds it")
        return global_scope().var(self.state_name)

    def __bool__(self) -> bool:
        # Even for state: the answer would be frozen into the program.
        raise TypeError(
            f"cannot branch on {self.description()} while recording: use static.nn.cond"
        )

    def __index__(self) -> int:
        raise TypeError(f"{self.description()} is not a Python integer: it has no contents yet")

    @intercepted("turning a tensor into text")
    def __str__(self) -> str:
        return repr(self)

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    @intercepted("assigning to data")
    def data(self, value: Tensor) -> None:
        self.set_value(value)

    @intercepted("become")
    def _become(self, other: Tensor) -> None:
        """The two objects trade places in the graph, so this one now stands for `other`."""
        if other is self:
            return
        if self.state_name is not None or not isinstance(other, Value):
            raise ValueError(
                f"{self.description()} is state, whose shape cannot change in a program"
            )
        if other.block is not self.block:
            raise NotImplementedError("a branch or loop cannot reshape an outer tensor in place")
        self.program.trade(self, other)

    def _take_settings(self, other: Tensor) -> None:
        vars(self).update({key: vars(other)[key] for key in _SETTINGS if key in vars(other)})

    @intercepted("copying a tensor")
    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """New state that starts as this does. Any other value is immutable, and so is shared."""
        if self.state_name is None:
            return self
        mode, name = active_mode(), self.name + names.generate("_deepcopy")
        with mode.setup(self):
            make: Any = mode.parameter if isinstance(self, Parameter) else mode.state
            twin = make(self.detach(), name)
        twin._take_settings(self)
        twin.stops_flow = self.stops_flow
        set_master(twin, None)
        return twin

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("a value cannot be pickled: save its program with static.save")


class ParameterValue(Value, Parameter):
    """The result of a `builtin.parameter`."""

    def __init__(self, type_: TensorType, owner: Operation | Block, stops: bool = True) -> None:
        super().__init__(type_, owner, stops)
        self._set_options()
