"""`PyLayer`: a computation with a gradient written by the user."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.autograd.contexts import (
    SLOT,
    MissingBackward,
    PyLayerContext,
    checked_gradients,
    counts_in,
    filled,
    output_slots,
    tensors_in,
)
from oarlock.core import torch_private
from oarlock.core.access import set_data, unwrap
from oarlock.core.dispatch import active_mode, active_policy, casting
from oarlock.core.errors import warn
from oarlock.core.parameter import Parameter
from oarlock.core.row_major import settled
from oarlock.core.tensor import Tensor, wrap


class PyLayer:
    """Subclass it with static `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` takes a gradient for each tensor output, and returns one, or None, for each tensor
    input in the order of the call. A list of tensors has a list of gradients. An intermediate
    tensor that `forward` returns as it came is taken to be changed in place: its later uses go
    through `backward` too, unless `ctx.mark_not_inplace` names it.

    `backward` runs under the `auto_cast` that `apply` was called in. A program records both methods
    at the call of `apply`.

    >>> class Rounded(paddle.autograd.PyLayer):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         return x.round()
    ...     @staticmethod
    ...     def backward(ctx, grad):
    ...         return grad
    >>> x = paddle.to_tensor([0.4], stop_gradient=False)
    >>> Rounded.apply(x).backward()
    >>> x.grad.tolist()
    [1.0]
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes one tensor or several, with no history. `ctx` is a `PyLayerContext`."""
        raise NotImplementedError("a PyLayer must define forward()")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Takes the outputs' gradients, and returns the inputs'."""
        raise MissingBackward("a PyLayer must define backward()")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward` without history, and records `backward` as its gradient."""
        if (mode := active_mode()).is_recording:
            # Eager code does not need the compiler, which is slow to import.
            from oarlock.autograd.recorded_layers import record

            return record(mode, cls, args, kwargs)  # type: ignore[arg-type]
        call = _Call(cls, args, kwargs)
        for each in call.arguments:
            inside = tensors_in(list(each.values())) if isinstance(each, dict) else ()
            if call.records and not all(tensor.stop_gradient for tensor in inside):
                warn(f"{cls.__name__} passes no gradient to tensors inside a dict: use a list")
        results = PyLayerFunction.apply(
            call, *(unwrap(each) for each in tensors_in(call.arguments))
        )
        outputs = []
        for returned, data in zip(tensors_in(call.result), results, strict=True):
            if returned in call.inplace:
                set_data(returned, data)
            outputs.append(returned if returned in call.inplace else wrap(data))
        return filled(call.result, iter(outputs))


@dataclass
class _Call:
    """One `apply`. The graph never refers to it, so it may hold the outputs."""

    layer: type[PyLayer]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    records: bool = field(default_factory=torch.is_grad_enabled)
    result: Any = None
    inplace: set[Tensor] = field(default_factory=set)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return (*self.args, *self.kwargs.values())


class PyLayerFunction(torch.autograd.Function):
    """The node that stands for a PyLayer in PyTorch's graph."""

    @staticmethod
    def forward(node: Any, call: _Call, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = list(tensors_in(call.arguments))
        versions = {each: torch_private.version(unwrap(each)) for each in inputs}
        context = PyLayerContext()
        call.result = call.layer.forward(context, *call.args, **call.kwargs)
        returned = list(tensors_in(call.result))
        if not returned:
            raise ValueError(f"{call.layer.__name__}.forward must return at least one Tensor")

        outputs = {each: settled(unwrap(each)) for each in returned}
        written = []
        for each, data in outputs.items():
            if each not in versions:
                # PyTorch records history on the very object that it is given, which may be a
                # buffer of the user's. An input's view stays one, so writes through it are checked.
                if not any(_shares_memory(data, operand) for operand in operands):
                    outputs[each] = data.detach()
            elif each in context._not_inplace or each in context._non_differentiable:
                continue
            elif torch_private.version(data) != versions[each]:
                written.append(data)
                call.inplace.add(each)
            elif not data.is_leaf and call.records:
                outputs[each] = data.detach()
                call.inplace.add(each)
        node.mark_dirty(*written)
        constants = context._non_differentiable.intersection(outputs)
        node.mark_non_differentiable(*(outputs[each] for each in constants))
        node.set_materialize_grads(context._materialize_grads)

        node.layer, node.context, node.policy = call.layer, context, active_policy.get()
        node.input_shapes = [each.shape for each in operands]
        node.input_counts = counts_in(call.arguments)
        node.output_slots = output_slots(call.result)
        _store(node, context, {t: data for t, data in outputs.items() if t not in versions})
        return tuple(outputs[each] for each in returned)

    @staticmethod
    def backward(node: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        attributes = vars(node.context)
        saved = (node.saved_parameters.get(i, wrap(t)) for i, t in enumerate(node.saved_tensors))
        attributes.update(zip(node.saved_names, filled(node.saved_slots, saved), strict=True))
        seeds = (g if g is None else wrap(g if g.is_sparse else g.contiguous()) for g in grads)
        arguments = filled(node.output_slots, seeds)
        try:
            with casting(node.policy):
                result = node.layer.backward(node.context, *arguments)
        finally:
            for name in node.saved_names:
                attributes.pop(name, None)
        outline = node.input_counts, node.input_shapes, node.needs_input_grad[1:]
        checked = checked_gradients(node.layer, result, *outline)
        return None, *(each if each is None else unwrap(each) for each in checked)


def _store(node: Any, context: PyLayerContext, outputs: dict[Tensor, torch.Tensor]) -> None:
    """Moves the saved tensors, and attributes that hold outputs, into PyTorch's keeping.

    There an output keeps its history, for a second derivative, yet forms no reference cycle.
    """
    context._non_differentiable, context._not_inplace = set(), set()
    attributes = vars(context)
    node.saved_names = [
        name
        for name, value in attributes.items()
        if name == "_saved" or any(each in outputs for each in tensors_in(value))
    ]
    values = [attributes.pop(name) for name in node.saved_names]
    tensors = list(tensors_in(values))
    node.saved_slots = filled(values, itertools.repeat(SLOT))
    # Parameters come back as themselves, with their names and options.
    node.saved_parameters = {i: t for i, t in enumerate(tensors) if isinstance(t, Parameter)}
    node.save_for_backward(*(outputs.get(each, unwrap(each)) for each in tensors))


def _shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return not (a.is_sparse or b.is_sparse) and a.untyped_storage() is b.untyped_storage()
