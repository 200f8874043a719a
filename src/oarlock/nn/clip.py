"""Gradient clips: give one to an optimizer as `grad_clip`, or call it on (param, grad) pairs.

A clip only says what to multiply each gradient by, or what to clamp it to. Calling it applies that
to copies, and an optimizer folds it into its own pass over the gradients.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]

Pairs = list[tuple[Tensor, Tensor]]


def needs_clip(parameter: Tensor) -> bool:
    return getattr(parameter, "need_clip", True)


class ClipGradBase:
    """A subclass may define `_dygraph_clip`, as in Paddle, to clip in a way of its own."""

    _uses_norms = False
    # Whether the clipped gradient replaces the original.
    _in_place = False

    def __call__(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> Pairs:
        """The pairs with clipped gradients. Those without a gradient are dropped."""
        return self._dygraph_clip([(each, grad) for each, grad in params_grads if grad is not None])

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        raise NotImplementedError(f"{type(self).__name__} must define _dygraph_clip")

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        """What to multiply each gradient by, given their norms."""
        raise NotImplementedError

    def _bounds(self, parameter: Tensor) -> tuple[float, float]:
        return -math.inf, math.inf


class ClipGradByValue(ClipGradBase):
    """Clamps each element to [min, max]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = checked_number("max", max, infinite=True, above=0 if min is None else None)
        self.min = checked_number("min", -max if min is None else min, at_most=max, infinite=True)

    def _bounds(self, parameter: Tensor) -> tuple[float, float]:
        return (self.min, self.max) if needs_clip(parameter) else super()._bounds(parameter)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        return [
            (each, ops.clamp_gradient(grad, self.min, self.max) if needs_clip(each) else grad)
            for each, grad in params_grads
        ]

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"


class _ClipByNorms(ClipGradBase):
    _uses_norms = True

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = checked_number("clip_norm", clip_norm, at_least=0, infinite=True)

    def _dygraph_clip(self, params_grads: Pairs) -> Pairs:
        if not params_grads:
            return []
        parameters, grads = zip(*params_grads, strict=True)
        scale = ops.scale_gradient_ if self._in_place else ops.scale_gradient
        with casting(None):
            factors = self._factors(parameters, ops.l2_norms(grads)).unbind()
        return [
            (parameter, scale(grad, factor) if needs_clip(parameter) else grad)
            for (parameter, grad), factor in zip(params_grads, factors, strict=True)
        ]


class ClipGradByNorm(_ClipByNorms):
    """Shrinks each gradient whose own L2 norm exceeds `clip_norm` to that norm."""

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        return ops.clip_factors(norms, self.clip_norm, list(map(needs_clip, parameters)), False)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"


class ClipGradByGlobalNorm(_ClipByNorms):
    """Shrinks all gradients by one factor, in place, to a joint norm of at most `clip_norm`.

    An optimizer clips each parameter group on its own. With `auto_skip_clip`, a NaN norm leaves the
    gradients as they are, instead of making them all NaN.
    """

    _in_place = True

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        super().__init__(clip_norm)
        self.group_name = group_name
        self.auto_skip_clip = auto_skip_clip

    def _factors(self, parameters: Sequence[Tensor], norms: Tensor) -> Tensor:
        is_clipped = list(map(needs_clip, parameters))
        return ops.clip_factors(norms, self.clip_norm, is_clipped, True, self.auto_skip_clip)

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"
