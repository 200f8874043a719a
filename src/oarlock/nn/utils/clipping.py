"""Clipping as a step of its own, between backward and the optimizer. It ignores `need_clip`."""

from __future__ import annotations

import math
from collections.abc import Iterable

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_number
from oarlock.core.spread import await_backward, groups_sharing
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import Pairs, whole_norms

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
    parameters = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    await_backward(parameters, "clip_grad_norm_")
    grads = _gradients(parameters)
    if not grads:
        return ops.zeros([])
    with casting(None):
        norm = _joint_norm(grads, float(norm_type))
        if error_if_nonfinite and not norm.isfinite():
            raise RuntimeError(f"the gradients cannot be clipped: their norm is {norm.item()}")
        factor = (max_norm / (norm + _EPSILON)).clip(max=1.0)
        for _, grad in grads:
            ops.scale_gradient_(grad, factor)
    return norm


def clip_grad_value_(parameters: Iterable[Tensor] | Tensor, clip_value: float) -> None:
    """Clamps the gradients in place to [-clip_value, clip_value]."""
    limit = checked_number("clip_value", clip_value, at_least=0, infinite=True)
    for _, grad in _gradients(parameters):
        grad.set_value(ops.clamp_gradient(grad, -limit, limit))


def _joint_norm(pairs: Pairs, order: float) -> Tensor:
    parameters, grads = zip(*pairs, strict=True)
    if not groups_sharing(parameters):
        return ops.joint_norm(grads, order)
    own = ops.stack([ops.joint_norm([each], order) for each in grads])
    return ops.joint_norm(whole_norms(parameters, own, order).unbind(), order)


def _gradients(parameters: Iterable[Tensor] | Tensor) -> Pairs:
    if isinstance(parameters, Tensor):
        parameters = [parameters]
    distinct = {id(each): each for each in parameters}
    return [(each, grad) for each in distinct.values() if (grad := each.grad) is not None]
