"""Functions that turn one random variable into another, with what a density needs to follow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Shape, summed_over_last
from oarlock.distribution.transformed import ChainTransform, Transform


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
