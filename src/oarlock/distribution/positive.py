"""Distributions of positive numbers: the gamma, those that are made from it, and the log-normal."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import (
    ExponentialFamily,
    Shape,
    as_parameters,
    as_value,
    evaluated_wide,
    register_kl,
    repeated,
    shares,
    times_log,
)
from oarlock.distribution.located import Normal
from oarlock.distribution.transform import ExpTransform
from oarlock.distribution.transformed import TransformedDistribution


class Gamma(ExponentialFamily):
    """The distribution of density proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Any, rate: Any) -> None:
        self.concentration, self.rate = as_parameters(concentration, rate)
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Shape = ()) -> Tensor:
        return ops.standard_gamma(repeated(self.concentration, shape)) / self.rate

    @evaluated_wide
    def entropy(self) -> Tensor:
        k = self.concentration
        return k - self.rate.log() + k.lgamma() + (1 - k) * k.digamma()

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        k, value = self.concentration, as_value(value, self.rate)
        return k * self.rate.log() + times_log(k - 1, value) - self.rate * value - k.lgamma()


class Chi2(Gamma):
    """The distribution of the sum of the squares of `df` standard normal samples."""

    def __init__(self, df: Any) -> None:
        (self.df,) = as_parameters(df)
        super().__init__(self.df / 2, 0.5)


class Exponential(ExponentialFamily):
    """The distribution of density `rate * exp(-rate * x)`."""

    def __init__(self, rate: Any) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, shape: Shape = ()) -> Tensor:
        return -shares(shape, self.rate).log().astype(self.rate.dtype) / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * as_value(value, self.rate)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * as_value(value, self.rate)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-as_value(value, self.rate)).log1p() / self.rate


class Dirichlet(ExponentialFamily):
    """The distribution of positive vectors that sum to 1, in proportion to gamma samples."""

    def __init__(self, concentration: Any) -> None:
        (self.concentration,) = as_parameters(concentration)
        if self.concentration.ndim == 0:
            raise ValueError("concentration needs at least one axis")
        super().__init__(self.concentration.shape[:-1], self.concentration.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: Shape = ()) -> Tensor:
        # Gamma samples of a small shape `k` underflow, so take the logarithms of equivalent ones:
        # a sample of shape `k + 1`, times a uniform one to the power `1 / k`.
        uniform, dtype = shares(shape, self.concentration), self.concentration.dtype
        k = repeated(self.concentration.astype(uniform.dtype), shape)
        parts = ops.softmax(ops.standard_gamma(k + 1).log() + uniform.log() / k)
        return parts.astype(dtype).clip(min=ops.finfo(dtype).tiny)

    @evaluated_wide
    def entropy(self) -> Tensor:
        return self._log_area() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        value = as_value(value, self.concentration)
        return times_log(self.concentration - 1, value).sum(-1) - self._log_area()

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    def _log_area(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self._total()[..., 0].lgamma()


class Beta(ExponentialFamily):
    """The distribution of the first of the two elements of a `Dirichlet` sample."""

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = as_parameters(alpha, beta)
        self._pair = Dirichlet(ops.stack([self.alpha, self.beta], -1))
        super().__init__(self.alpha.shape)

    @property
    def mean(self) -> Tensor:
        return self._pair.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair.variance[..., 0]

    def rsample(self, shape: Shape = ()) -> Tensor:
        share = self._pair.rsample(shape)[..., 0]
        # One that was rounded to 1 would have no finite `log_prob`.
        return share.clip(max=1 - ops.finfo(share.dtype).eps / 2)

    def entropy(self) -> Tensor:
        return self._pair.entropy()

    def log_prob(self, value: Tensor) -> Tensor:
        value = as_value(value, self.alpha)
        return self._pair.log_prob(ops.stack([value, 1 - value], -1))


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


@register_kl(Gamma, Gamma)
@evaluated_wide
def _of_gammas(p: Gamma, q: Gamma) -> Tensor:
    j, k = p.concentration, q.concentration
    of_shapes = (j - k) * j.digamma() + k.lgamma() - j.lgamma()
    return of_shapes + k * (p.rate / q.rate).log() + (q.rate - p.rate) * p.mean


@register_kl(Exponential, Exponential)
def _of_exponentials(p: Exponential, q: Exponential) -> Tensor:
    ratio = q.rate / p.rate
    return ratio - ratio.log() - 1


@register_kl(Dirichlet, Dirichlet)
@evaluated_wide
def _of_dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    gap = p.concentration - q.concentration
    return q._log_area() - p._log_area() + (gap * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _of_betas(p: Beta, q: Beta) -> Tensor:
    return _of_dirichlets(p._pair, q._pair)


@register_kl(LogNormal, LogNormal)
def _of_log_normals(p: LogNormal, q: LogNormal) -> Tensor:
    return p._base.kl_divergence(q._base)
