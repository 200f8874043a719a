"""What a transform is, how several compose, and the distribution that they make of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, Independent, Shape, summed_over_last


class Transform:
    """A subclass gives `_forward`, `_inverse`, and the log determinant of either's Jacobian."""

    # How many of the last axes of an input, and of an output, belong to one event.
    _input_rank = _output_rank = 0

    def __call__(self, input: Any) -> Any:
        """A tensor or a distribution transformed, or this transform followed by another."""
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
        """`log(abs(det(dy / dx)))` for each event of `x`."""
        if hasattr(self, "_forward_log_det_jacobian"):
            return self._forward_log_det_jacobian(x)
        if hasattr(self, "_inverse_log_det_jacobian"):
            return -self._inverse_log_det_jacobian(self.forward(x))
        raise NotImplementedError(f"{type(self).__name__} has no Jacobian determinant")

    def inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        """`log(abs(det(dx / dy)))` for each event of `y`."""
        if hasattr(self, "_inverse_log_det_jacobian"):
            return self._inverse_log_det_jacobian(y)
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape that `forward` gives for an input of `shape`."""
        return self._forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape that `inverse` gives for an input of `shape`."""
        return self._inverse_shape(shape)

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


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


class TransformedDistribution(Distribution):
    """The distribution of a sample of `base` after each of `transforms`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._chain = chain = ChainTransform(transforms)
        missing = chain._input_rank - len(base.event_shape)
        self._base = Independent(base, missing) if missing > 0 else base
        chain._input_rank += max(-missing, 0)
        chain._output_rank += max(-missing, 0)
        shape = chain.forward_shape((*base.batch_shape, *base.event_shape))
        batch_rank = len(shape) - chain._output_rank
        super().__init__(shape[:batch_rank], shape[batch_rank:])

    def sample(self, shape: Shape = ()) -> Tensor:
        return self._chain.forward(self._base.sample(shape))

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self._chain.forward(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        source = self._chain.inverse(value)
        return self._base.log_prob(source) - self._chain.forward_log_det_jacobian(source)
