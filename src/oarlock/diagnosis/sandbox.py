"""Runs the user's code as often as is needed, always from the same state, and leaves no mark."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from oarlock.core.access import set_data, set_master, unwrap
from oarlock.core.dispatch import casting, running_in
from oarlock.core.dtypes import HALF_TYPES, as_dtype
from oarlock.core.eager import run_kernel
from oarlock.core.mode import EAGER, Mode
from oarlock.core.op import Effect, Op
from oarlock.core.precision import can_keep_in_float32, in_float32
from oarlock.core.row_major import settled
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir.operation import instances
from oarlock.jit.static_function import StaticFunction
from oarlock.nn import Layer


class Sandbox(Mode):
    """Eager execution, whose writes are undone afterwards.

    If `is_float32`, it widens half inputs and overrides the code's own casts and `auto_cast`
    blocks, so that a reference is a true one.
    """

    def __init__(self, is_float32: bool) -> None:
        self._is_float32 = is_float32
        self._overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        if self._is_float32 and can_keep_in_float32(op):
            with running_in(EAGER), casting(None):
                args = in_float32(op, args)
        for name in op.writes:
            for tensor in instances(args[op.parameters.index(name)], Tensor):
                self._remember(tensor)
        if op.effect is Effect.RANDOM and "dtype" in op.parameters:
            asked = args[op.parameters.index("dtype")]
            # A generator need not give the same numbers in another dtype.
            if asked is not None and (half := as_dtype(asked).torch_type) in HALF_TYPES:
                return wrap(unwrap(run_kernel(op, in_float32(op, args))).to(half))
        return run_kernel(op, args)

    def overwrite(self, tensor: Tensor, values: Tensor) -> None:
        self._remember(tensor)
        super().overwrite(tensor, values)

    def intercept(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        if name == "backward":
            raise ValueError("loss_fn must return the loss, and leave backward() to diagnose")
        return function(*args, **kwargs)

    def _remember(self, tensor: Tensor) -> None:
        if tensor.is_leaf:
            data = settled(unwrap(tensor)).detach()
            self._overwritten.append((data, data.clone()))

    @contextmanager
    def around(
        self, model: Layer, half: torch.dtype, narrowed: Collection[Tensor]
    ) -> Iterator[None]:
        """Inside, the model's tensors are copies, and those in `narrowed` are half."""
        with ExitStack() as stack:
            stack.callback(setattr, StaticFunction, "is_enabled", StaticFunction.is_enabled)
            StaticFunction.is_enabled = False
            stack.callback(self._undo_writes)
            for layer in model.sublayers(include_self=True):
                stack.callback(_restore_attributes, layer, dict(vars(layer)))
                for members in (layer._parameters, layer._buffers, layer._sub_layers):
                    stack.callback(members.replace, dict(members))
            for tensor in {*model.parameters(), *model.buffers()}:
                stack.callback(_restore_attributes, tensor, dict(vars(tensor)))
                data = unwrap(tensor)
                copy = data.detach().to(half if tensor in narrowed else data.dtype, copy=True)
                set_data(tensor, copy.requires_grad_(data.requires_grad))
                set_master(tensor, None)
            yield

    def _undo_writes(self) -> None:
        while self._overwritten:
            tensor, contents = self._overwritten.pop()
            tensor.copy_(contents)


def _restore_attributes(owner: object, attributes: dict[str, Any]) -> None:
    vars(owner).clear()
    vars(owner).update(attributes)
