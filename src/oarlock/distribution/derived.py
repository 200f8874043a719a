"""Distributions that are made from another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.distribution.base import Distribution, Shape, register_kl
from oarlock.distribution.located import Normal
from oarlock.distribution.transform import (
    ChainTransform,
    ExpTransform,
    Transform,
    summed_over_last,
)


class Independent(Distribution):
    """`base`, with its last `reinterpreted_batch_rank` batch axes as part of the event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        batch, self._rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < self._rank <= len(batch):
            raise ValueError(f"the rank must be from 1 to {len(batch)}, got {self._rank}")
        self._base = base
        super().__init__(batch[: -self._rank], (*batch[-self._rank :], *base.event_shape))

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Shape = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self._base.rsample(shape)

    def entropy(self) -> Tensor:
        return summed_over_last(self._base.entropy(), self._rank)

    def log_prob(self, value: Tensor) -> Tensor:
        return summed_over_last(self._base.log_prob(value), self._rank)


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


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is `Normal(loc, scale)`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc


@register_kl(LogNormal, LogNormal)
def _of_log_normals(p: LogNormal, q: LogNormal) -> Tensor:
    return p._base.kl_divergence(q._base)
