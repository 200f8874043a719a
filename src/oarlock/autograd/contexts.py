"""What passes between a `PyLayer`'s methods and the framework, in any mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.core.access import unwrap
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor

# Stands for a tensor in a structure that must not keep the tensor alive.
SLOT = object()


class MissingBackward(NotImplementedError):
    """There is no backward to run. A program raises it only if a gradient gets that far."""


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
        self._non_differentiable = set(tensors_in(args))

    def mark_not_inplace(self, *args: Tensor) -> None:
        """Lets `forward` return these inputs as new tensors, leaving their own history alone."""
        self._not_inplace = set(tensors_in(args))

    def set_materialize_grads(self, value: bool) -> None:
        """Whether `backward` gets zeros, the default, or None for an output with no gradient."""
        self._materialize_grads = bool(value)


def marks_of(context: PyLayerContext) -> tuple[set[Tensor], set[Tensor], bool]:
    """The outputs with no gradient, those not in place, and whether gradients are materialised."""
    return context._non_differentiable, context._not_inplace, context._materialize_grads


def checked_gradients(
    layer: type,
    result: Any,
    counts: Sequence[int],
    shapes: Sequence[Sequence[int]],
    needed: Sequence[bool],
) -> list[Tensor | None]:
    """What the user's `backward` returned, as one gradient for each tensor input.

    `counts` has the number of tensors in each argument that has any.
    """
    name = f"{layer.__name__}.backward"
    entries = result if isinstance(result, list | tuple) else [result]
    if len(entries) == len(counts):
        pairs = zip(entries, counts, strict=True)
        entries = [[None] * count if entry is None else entry for entry, count in pairs]
    grads = list(_leaves(entries))
    if len(grads) > len(needed) or any(needed[len(grads) :]):
        raise ValueError(
            f"{name} must return {len(needed)} gradients, one for each tensor input, "
            f"but returned {len(grads)}"
        )
    checked: list[Tensor | None] = [None] * len(needed)
    for index, (grad, shape) in enumerate(zip(grads, shapes, strict=False)):
        if grad is None or not needed[index]:
            continue
        # The engine converts among floating types, to the one that the input accumulates in.
        data = unwrap(grad) if isinstance(grad, Tensor) else None
        if data is None or not (data.is_floating_point() or data.is_complex()):
            got = type(grad).__name__ if data is None else grad.dtype
            raise TypeError(f"{name}: gradient {index} must be a floating Tensor, got {got}")
        if not could_match(grad.shape, shape):
            if not {*grad.shape, *shape} <= {1}:
                raise ValueError(
                    f"{name}: gradient {index} has shape {list(grad.shape)}, "
                    f"but its input has shape {list(shape)}"
                )
            grad = grad.reshape(list(shape))
        checked[index] = grad
    return checked


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Tensor]:
    return (each for each in _leaves(value) if isinstance(each, Tensor))


def counts_in(values: Sequence[Any]) -> list[int]:
    """How many tensors each of `values` has, if it has any."""
    return [count for each in values if (count := len(list(tensors_in(each))))]


def output_slots(result: Any) -> list[Any]:
    """The outline of backward's arguments, for what forward returned."""
    return _slots(result if isinstance(result, list | tuple) else [result])


def _slots(values: Sequence[Any]) -> list[Any]:
    """The outline of `values`, with a slot for each tensor and without anything else."""
    outline = [
        SLOT if isinstance(each, Tensor) else _slots(each)
        for each in values
        if isinstance(each, Tensor | list | tuple)
    ]
    return [each for each in outline if each]


def filled(value: Any, items: Iterator[Any]) -> Any:
    """`value` with the next of `items` in place of each tensor or slot."""
    if value is SLOT or isinstance(value, Tensor):
        return next(items)
    if not isinstance(value, list | tuple):
        return value
    parts = [filled(each, items) for each in value]
    return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
