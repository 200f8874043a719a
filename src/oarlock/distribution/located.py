"""Distributions that are a standard one, moved and stretched."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import (
    Distribution,
    Shape,
    as_parameters,
    as_value,
    evaluated_wide,
    register_kl,
    repeated,
    shares,
    standard_normal,
)

_LOG_ROOT_TAU = math.log(math.tau) / 2


class _Located(Distribution):
    """That of `loc + scale * z`. A subclass describes `z`."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        self.name = name or type(self).__name__
        super().__init__(self.loc.shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def rsample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        return self.loc + self.scale * self._draw(shape).astype(self.loc.dtype)

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density(self._standardised(value)) - self.scale.log()

    def _standardised(self, value: Tensor) -> Tensor:
        return (as_value(value, self.loc) - self.loc) / self.scale

    def _draw(self, shape: Shape) -> Tensor:
        raise NotImplementedError

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError


class Normal(_Located):
    """The normal distribution of mean `loc` and standard deviation `scale`."""

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, shape: Shape = (), seed: int = 0) -> Tensor:
        """`rsample`: as in Paddle, gradients reach the parameters."""
        return self.loc + self.scale * standard_normal(shape, self.loc, seed)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + _LOG_ROOT_TAU)

    def _draw(self, shape: Shape) -> Tensor:
        return standard_normal(shape, self.loc)

    def _log_density(self, z: Tensor) -> Tensor:
        return -0.5 * z.square() - _LOG_ROOT_TAU


def _side(x: Tensor) -> Tensor:
    """The sign, but 1 at 0, where `sign` and `abs` would take the slope from a smooth function."""
    return ops.ones_like(x).masked_fill(x < 0, -1)


class Laplace(_Located):
    """The distribution of density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardised(value)
        side = _side(z)
        return 0.5 - 0.5 * side * (-side * z).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._quantile(as_value(value, self.loc))

    def _quantile(self, share: Tensor) -> Tensor:
        side = _side(share - 0.5)
        return -side * (-2 * side * (share - 0.5)).log1p()

    def _draw(self, shape: Shape) -> Tensor:
        return self._quantile(shares(shape, self.loc))

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)


class Cauchy(_Located):
    """The Cauchy distribution, which has neither a mean nor a variance."""

    @property
    def mean(self) -> Tensor:
        raise ValueError("the Cauchy distribution has no mean")

    @property
    def variance(self) -> Tensor:
        raise ValueError("the Cauchy distribution has no variance")

    def sample(self, shape: Shape = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standardised(value).atan() / math.pi + 0.5

    def _draw(self, shape: Shape) -> Tensor:
        return ((shares(shape, self.loc) - 0.5) * math.pi).tan()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)


class Gumbel(_Located):
    """The distribution of the largest of many samples, with its mode at `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc + self.scale * np.euler_gamma

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (math.pi**2 / 6)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + np.euler_gamma)

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardised(value)).exp()).exp()

    def _draw(self, shape: Shape) -> Tensor:
        return -(-shares(shape, self.loc).log()).log()

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()


class StudentT(_Located):
    """Student's distribution with `df` degrees of freedom."""

    def __init__(self, df: Any, loc: Any, scale: Any, name: str | None = None) -> None:
        self.df, loc, scale = as_parameters(df, loc, scale)
        super().__init__(loc, scale, name)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    @evaluated_wide
    def entropy(self) -> Tensor:
        half, above = self.df / 2, (self.df + 1) / 2
        return self.scale.log() + above * (above.digamma() - half.digamma()) + self._log_area()

    def _log_area(self) -> Tensor:
        return (self.df * math.pi).log() / 2 + (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()

    def _draw(self, shape: Shape) -> Tensor:
        half = repeated(self.df / 2, shape)
        return standard_normal(shape, self.loc) * (half / ops.standard_gamma(half)).sqrt()

    def _log_density(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_area()


class Uniform(Distribution):
    """The even distribution between `low` and `high`. As in Paddle, neither end has a density."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        self.low, self.high = as_parameters(low, high)
        self.name = name or "Uniform"
        super().__init__(self.low.shape)

    def sample(self, shape: Shape = (), seed: int = 0) -> Tensor:
        """`rsample`: as in Paddle, gradients reach the parameters."""
        share = shares(shape, self.low, seed).astype(self.low.dtype)
        return self.low + (self.high - self.low) * share

    def rsample(self, shape: Shape = ()) -> Tensor:
        return Uniform.sample(self, shape)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def log_prob(self, value: Tensor) -> Tensor:
        value = as_value(value, self.low)
        is_inside = (self.low < value) & (value < self.high)
        return is_inside.astype(value.dtype).log() - self.entropy()


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, from any one of three descriptions of its spread."""

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1 or given[0].ndim < 2:
            raise ValueError("give one matrix: covariance_matrix, precision_matrix or scale_tril")
        self.covariance_matrix, self.precision_matrix = covariance_matrix, precision_matrix
        if scale_tril is None:
            scale_tril = ops.cholesky(given[0] if precision_matrix is None else given[0].inverse())
        self.scale_tril = scale_tril
        self.loc = as_value(loc, scale_tril) + ops.zeros_like(scale_tril[..., 0])
        super().__init__(self.loc.shape[:-1], self.loc.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale_tril.square().sum(-1).expand_as(self.loc)

    def rsample(self, shape: Shape = ()) -> Tensor:
        return self.loc + (self.scale_tril @ standard_normal(shape, self.loc)[..., None])[..., 0]

    def entropy(self) -> Tensor:
        entropy = self._log_volume() + self.event_shape[0] * (0.5 + _LOG_ROOT_TAU)
        return entropy.expand_as(self.loc[..., 0])

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._squared_length((as_value(value, self.loc) - self.loc)[..., None])
        return -distance / 2 - self._log_volume() - self.event_shape[0] * _LOG_ROOT_TAU

    def _log_volume(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1)

    def _squared_length(self, columns: Tensor) -> Tensor:
        """The sum over the columns, each measured in standard deviations."""
        return ops.triangular_solve(self.scale_tril, columns, upper=False).square().sum([-2, -1])


@register_kl(Normal, Normal)
def _of_normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(Laplace, Laplace)
def _of_laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _of_cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


@register_kl(Uniform, Uniform)
def _of_uniforms(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((p.low < q.low) | (p.high > q.high), math.inf)


@register_kl(MultivariateNormal, MultivariateNormal)
def _of_multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = q._squared_length(p.scale_tril) + q._squared_length((p.loc - q.loc)[..., None])
    return q._log_volume() - p._log_volume() + (spread - p.event_shape[0]) / 2
