"""`static.gradients` and `static.append_backward`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from oarlock.autograd import ir_backward
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.ir import Value
from oarlock.static.mode import STATIC


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
) -> list[Any]:
    """Records the gradient of the summed `targets` for each of `inputs`; None if there is none."""
    first = targets if isinstance(targets, Tensor) else next(iter(targets), None)
    blocked = _by_name(first, no_grad_set or ())
    return ir_backward.grad(targets, inputs, target_gradients, no_grad_vars=blocked)


def append_backward(
    loss: Tensor,
    parameter_list: Iterable[Tensor | str] | None = None,
    no_grad_set: Iterable[Tensor | str] | None = None,
    callbacks: Sequence[Any] | None = None,
    checkpoints: Sequence[Any] | None = None,
    distop_context: None = None,
) -> list[tuple[Tensor, Any]]:
    """Records the backward pass, and returns (parameter, gradient or None) pairs.

    As in Paddle 3, `callbacks` are not called, and `checkpoints` recompute nothing.
    """
    if distop_context:
        raise NotImplementedError("distop_context is not supported")
    if callbacks or checkpoints:
        warn("append_backward does not use callbacks or checkpoints, as in Paddle 3")
    with STATIC.resuming(loss):
        trainable = [each for each in STATIC.program.all_parameters() if not each.stop_gradient]
        parameters = trainable if parameter_list is None else _by_name(loss, parameter_list)
        return list(zip(parameters, gradients(loss, parameters, None, no_grad_set), strict=True))


def _by_name(neighbour: Any, items: Iterable[Tensor | str]) -> list[Any]:
    """`items`, with each name looked up in `neighbour`'s program."""
    if not isinstance(neighbour, Value):
        raise TypeError(f"expected a value of a static graph, got {type(neighbour).__name__}")
    return [neighbour.program.find(each) if isinstance(each, str) else each for each in items]
