"""Functions that turn one random variable into another, with what a density needs to follow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, Shape


def summed_over_last(x: Tensor, count: int) -> Tensor:
    return x.sum(list(range(-count, 0))) if count else x


class Transform:
    """A subclass gives `_forward`, `_inverse`, and the log determinant of either's Jacobian."""

    # How many of the last axes of an input, and of an output, belong to one event.
    _input_rank = _output_rank = 0

    def __call__(self, input: Any) -> Any:
        """A tensor or a distribution transformed, or this transform followed by another."""
        from oarlock.distribution.derived import TransformedDistribution

        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self._forward(x)

    def inverse(self, y: Tensor) -> Any:
        return self._inverse(y)

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        if hasattr(self, "_forward_log_det_jacobian"):
            return self._forward_log_det_jacobian(x)
        if hasattr(self, "_inverse_log_det_jacobian"):
            return -self._inverse_log_det_jacobian(self.forward(x))
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant")

    def inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        if hasattr(self, "_inverse_log_det_jacobian"):
            return self._inverse_log_det_jacobian(y)
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inverse_shape(shape)

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.loc, self.scale = loc, scale

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return tuple(ops.broadcast_shapes(shape, self.loc.shape, self.scale.shape))

    _inverse_shape = _forward_shape


class PowerTransform(Transform):
    """`x ** power`."""

    def __init__(self, power: Tensor) -> None:
        self.power = power

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (self.power * x ** (self.power - 1)).abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return tuple(ops.broadcast_shapes(shape, self.power.shape))

    _inverse_shape = _forward_shape


class ExpTransform(Transform):
    """`exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.logit()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return -ops.softplus(x) - ops.softplus(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - ops.softplus(-2 * x))


class AbsTransform(Transform):
    """`abs(x)`. Its inverse is the pair of values that give `y`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> tuple[Tensor, Tensor]:
        return -y, y

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        return y.new_zeros([]), y.new_zeros([])


class SoftmaxTransform(Transform):
    """`softmax(x)` along the last axis. Many inputs give one output, so it has no Jacobian."""

    _input_rank = _output_rank = 1

    def _forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """n numbers as n + 1 shares of 1. Each number says how much of what is left to break off."""

    _input_rank = _output_rank = 1

    def _forward(self, x: Tensor) -> Tensor:
        logits = x - self._log_pieces_left(x)
        ones = ops.ones_like(x[..., :1])
        left = ops.concat([ones, (-logits).sigmoid().cumprod(-1)], -1)
        return ops.concat([logits.sigmoid(), ones], -1) * left

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return (y[..., :-1] / left).log() + self._log_pieces_left(left)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        logits = x - self._log_pieces_left(x)
        return (self._forward(x)[..., :-1].log() - ops.softplus(logits)).sum(-1)

    def _log_pieces_left(self, x: Tensor) -> Tensor:
        """The offsets that make zeros give equal shares."""
        return ops.arange(ops.sizes_of(x)[-1], 0, -1, x.dtype, device=x.place).log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class StackTransform(Transform):
    """One of `transforms` for each slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = transforms, axis

    def _forward(self, x: Tensor) -> Tensor:
        return self._for_each_slice("forward", x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._for_each_slice("inverse", y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._for_each_slice("forward_log_det_jacobian", x)

    def _for_each_slice(self, method: str, x: Tensor) -> Tensor:
        pairs = zip(self.transforms, x.unstack(self.axis, len(self.transforms)), strict=True)
        results = [getattr(each, method)(part).expand_as(part) for each, part in pairs]
        return ops.stack(results, self.axis)


class ChainTransform(Transform):
    """Each of `transforms` in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        if not all(isinstance(each, Transform) for each in transforms):
            raise TypeError(f"transforms must be a sequence of Transform, got {transforms!r}")
        self.transforms = transforms
        for each in transforms:
            widening = max(each._input_rank - self._output_rank, 0)
            self._input_rank += widening
            self._output_rank += widening + each._output_rank - each._input_rank

    def _forward(self, x: Tensor) -> Tensor:
        for each in self.transforms:
            x = each.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for each in reversed(self.transforms):
            y = each.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total: Any = 0
        rank = self._input_rank
        for each in self.transforms:
            total += _log_det_of_events(each, x, rank)
            x, rank = each.forward(x), rank + each._output_rank - each._input_rank
        return total

    def _forward_shape(self, shape: Shape) -> Shape:
        for each in self.transforms:
            shape = each.forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        for each in reversed(self.transforms):
            shape = each.inverse_shape(shape)
        return shape


def _log_det_of_events(transform: Transform, x: Tensor, rank: int) -> Tensor:
    """The log determinant for events over the last `rank` axes of `x`."""
    own, log_det = transform._input_rank, transform.forward_log_det_jacobian(x)
    if rank == own:
        return log_det
    # That of an affine transform has the shape of its scale, and counts once for each element.
    return summed_over_last(log_det + summed_over_last(ops.zeros_like(x), own), rank - own)


class IndependentTransform(ChainTransform):
    """`base`, with its last `reinterpreted_batch_rank` batch axes as part of the event."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        super().__init__([base])
        extra = checked_integer("reinterpreted_batch_rank", reinterpreted_batch_rank, at_least=1)
        self._input_rank += extra
        self._output_rank += extra


class ReshapeTransform(Transform):
    """Gives each event another shape."""

    def __init__(self, in_event_shape: Shape, out_event_shape: Shape) -> None:
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"shapes {in_event_shape} and {out_event_shape} differ in size")
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        self._input_rank, self._output_rank = len(in_event_shape), len(out_event_shape)

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(self._forward_shape(ops.sizes_of(x)))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self._inverse_shape(ops.sizes_of(y)))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return summed_over_last(ops.zeros_like(x), self._input_rank)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[: len(shape) - self._input_rank], *self.out_event_shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[: len(shape) - self._output_rank], *self.in_event_shape)
