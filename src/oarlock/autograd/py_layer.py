"""`PyLayer`: a computation with a gradient written by the user."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.core import torch_private
from oarlock.core.access import set_data, unwrap
from oarlock.core.dispatch import active_mode, active_policy, casting
from oarlock.core.errors import warn
from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor, wrap

# Stands for a tensor in a structure that must not keep the tensor alive.
_SLOT = object()


class PyLayerContext:
    """Carries tensors, and any attributes you set, from `forward` to `backward`."""

    def __init__(self) -> None:
        self._saved: tuple[Any, ...] = ()
        self._non_differentiable: set[Tensor] = set()
        self._not_inplace: set[Tensor] = set()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keeps `tensors` until backward, which raises if one was changed in place meanwhile."""
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        """What `save_for_backward` was given."""
        return self._saved

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Gives these outputs `stop_gradient=True`. `backward` still has an argument for each."""
        self._non_differentiable = set(_tensors_in(args))

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Lets `forward` return these inputs as new tensors, leaving their own history alone."""
        self._not_inplace = set(_tensors_in(args))

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, the default, or None for an output with no gradient."""
        self._materialize_grads = bool(value)


class PyLayer:
    """Subclass it with static `forward(ctx, ...)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` takes a gradient for each tensor output, and returns one, or None, for each tensor
    input in the order of the call. A list of tensors has a list of gradients. An intermediate
    tensor that `forward` returns as it came is taken to be changed in place: its later uses go
    through `backward` too, unless `ctx.mark_not_inplace` names it.

    `backward` runs under the `auto_cast` that `apply` was called in.
    """

    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        """Computes one tensor or several, with no history. `ctx` is a `PyLayerContext`."""
        raise NotImplementedError("a PyLayer must define forward()")

    @staticmethod
    def backward(ctx: Any, *args: Any) -> Any:
        """Takes the outputs' gradients, and returns the inputs'."""
        raise NotImplementedError("a PyLayer must define backward()")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward` without history, and records `backward` as its gradient."""
        if active_mode().is_recording:
            raise NotImplementedError(f"a static graph cannot hold the PyLayer {cls.__name__}")
        call = _Call(cls, args, kwargs)
        for each in call.arguments:
            inside = _tensors_in(list(each.values())) if isinstance(each, dict) else ()
            if call.records and not all(tensor.stop_gradient for tensor in inside):
                warn(f"{cls.__name__} passes no gradient to tensors inside a dict: use a list")
        results = PyLayerFunction.apply(
            call, *(unwrap(each) for each in _tensors_in(call.arguments))
        )
        outputs = []
        for returned, data in zip(_tensors_in(call.result), results, strict=True):
            if returned in call.inplace:
                set_data(returned, data)
            outputs.append(returned if returned in call.inplace else wrap(data))
        return _filled(call.result, iter(outputs))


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
        inputs = list(_tensors_in(call.arguments))
        versions = {each: torch_private.version(unwrap(each)) for each in inputs}
        context = PyLayerContext()
        call.result = call.layer.forward(context, *call.args, **call.kwargs)
        returned = list(_tensors_in(call.result))
        if not returned:
            raise ValueError(f"{call.layer.__name__}.forward must return at least one Tensor")

        outputs = {each: unwrap(each) for each in returned}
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
        node.input_counts = [len(group) for group in _groups(call.arguments)]
        many = isinstance(call.result, list | tuple)
        node.output_slots = _slots(call.result if many else [call.result])
        _store(node, context, {t: data for t, data in outputs.items() if t not in versions})
        return tuple(outputs[each] for each in returned)

    @staticmethod
    def backward(node: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        attributes = vars(node.context)
        saved = (node.saved_parameters.get(i, wrap(t)) for i, t in enumerate(node.saved_tensors))
        attributes.update(zip(node.saved_names, _filled(node.saved_slots, saved), strict=True))
        arguments = _filled(node.output_slots, (g if g is None else wrap(g) for g in grads))
        try:
            with casting(node.policy):
                result = node.layer.backward(node.context, *arguments)
        finally:
            for name in node.saved_names:
                attributes.pop(name, None)
        return None, *_input_gradients(node, result)


def _store(node: Any, context: PyLayerContext, outputs: dict[Tensor, torch.Tensor]) -> None:
    """Moves the saved tensors, and attributes that hold outputs, into PyTorch's keeping.

    There an output keeps its history, for a second derivative, yet forms no reference cycle.
    """
    context._non_differentiable, context._not_inplace = set(), set()
    attributes = vars(context)
    node.saved_names = [
        name
        for name, value in attributes.items()
        if name == "_saved" or any(each in outputs for each in _tensors_in(value))
    ]
    values = [attributes.pop(name) for name in node.saved_names]
    tensors = list(_tensors_in(values))
    node.saved_slots = _filled(values, itertools.repeat(_SLOT))
    # Parameters come back as themselves, with their names and options.
    node.saved_parameters = {i: t for i, t in enumerate(tensors) if isinstance(t, Parameter)}
    node.save_for_backward(*(outputs.get(each, unwrap(each)) for each in tensors))


def _input_gradients(node: Any, result: Any) -> list[torch.Tensor | None]:
    """What the user's `backward` returned, as one checked gradient for each tensor input."""
    name, needed = f"{node.layer.__name__}.backward", node.needs_input_grad[1:]
    entries = result if isinstance(result, list | tuple) else [result]
    if len(entries) == len(node.input_counts):
        pairs = zip(entries, node.input_counts, strict=True)
        entries = [[None] * count if entry is None else entry for entry, count in pairs]
    grads = list(_leaves(entries))
    if len(grads) > len(needed) or any(needed[len(grads) :]):
        raise ValueError(
            f"{name} must return {len(needed)} gradients, one for each tensor input, "
            f"but returned {len(grads)}"
        )
    checked: list[torch.Tensor | None] = [None] * len(needed)
    for index, (grad, shape) in enumerate(zip(grads, node.input_shapes, strict=False)):
        if grad is None or not needed[index]:
            continue
        # The engine converts among floating types, to the one that the input accumulates in.
        data = unwrap(grad) if isinstance(grad, Tensor) else None
        if data is None or not (data.is_floating_point() or data.is_complex()):
            got = type(grad).__name__ if data is None else grad.dtype
            raise TypeError(f"{name}: gradient {index} must be a floating Tensor, got {got}")
        if data.shape != shape and not data.numel() == shape.numel() == 1:
            raise ValueError(
                f"{name}: gradient {index} has shape {list(data.shape)}, "
                f"but its input has shape {list(shape)}"
            )
        checked[index] = data if data.shape == shape else data.reshape(shape)
    return checked


def _shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return not (a.is_sparse or b.is_sparse) and a.untyped_storage() is b.untyped_storage()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _tensors_in(value: Any) -> Iterator[Tensor]:
    return (each for each in _leaves(value) if isinstance(each, Tensor))


def _groups(values: Sequence[Any]) -> list[list[Tensor]]:
    """The tensors in each of `values` that has any."""
    return [group for each in values if (group := list(_tensors_in(each)))]


def _slots(values: Sequence[Any]) -> list[Any]:
    """The outline of `values`, with a slot for each tensor and without anything else."""
    outline = [
        _SLOT if isinstance(each, Tensor) else _slots(each)
        for each in values
        if isinstance(each, Tensor | list | tuple)
    ]
    return [each for each in outline if each]


def _filled(value: Any, items: Iterator[Any]) -> Any:
    """`value` with the next of `items` in place of each tensor or slot."""
    if value is _SLOT or isinstance(value, Tensor):
        return next(items)
    if not isinstance(value, list | tuple):
        return value
    filled = [_filled(each, items) for each in value]
    return type(value)(*filled) if hasattr(value, "_fields") else type(value)(filled)
