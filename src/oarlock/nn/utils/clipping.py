"""Clipping as a step of its own, between backward and the optimizer. It ignores `need_clip`."""

from __future__ import annotations

import math
from collections.abc import Iterable

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor

# Paddle adds this to the norm before dividing by it.
_EPSILON = 1e-6


def clip_grad_norm_(
    parameters: Iterable[Tensor] | Tensor,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Shrinks the gradients in place to a joint norm of `max_norm`, and returns the norm they had.

    `norm_type` is 0, 1, 2 or inf. With a `GradScaler`, call its `unscale_` first.
    """
    max_norm = checked_number("max_norm", max_norm, at_least=0, infinite=True)
    if norm_type not in (0, 1, 2, math.inf):
        raise ValueError(f"norm_type must be 0, 1, 2 or inf, got {norm_type!r}")
    grads = _gradients(parameters)
    if not grads:
        return ops.zeros([])
    with casting(None):
        norm = ops.joint_norm(grads, float(norm_type))
        if error_if_nonfinite and not norm.isfinite():
            raise RuntimeError(f"the gradients cannot be clipped: their norm is {norm.item()}")
        factor = (max_norm / (norm + _EPSILON)).clip(max=1.0)
        for grad in grads:
            ops.scale_gradient_(grad, factor)
    return norm


def clip_grad_value_(parameters: Iterable[Tensor] | Tensor, clip_value: float) -> None:
    """Clamps the gradients in place to [-clip_value, clip_value]."""
    limit = checked_number("clip_value", clip_value, at_least=0, infinite=True)
    for grad in _gradients(parameters):
        grad.set_value(ops.clamp_gradient(grad, -limit, limit))


def _gradients(parameters: Iterable[Tensor] | Tensor) -> list[Tensor]:
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    distinct = {id(each): each for each in parameters}
    return [grad for each in distinct.values() if (grad := each.grad) is not None]
