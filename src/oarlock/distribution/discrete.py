"""Distributions of whole numbers. In several, `probs` is a parameter and not the method."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.distribution.base import (
    Distribution,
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

# A Poisson sample is almost never further than this many standard deviations above its mean.
_POISSON_REACH = 30
# From this rate on, the series for its entropy is within 2e-9, and a sum would cancel badly.
_LARGE_RATE = 100


def _log_factorial(n: Tensor) -> Tensor:
    return (n + 1).lgamma()


def _tails_log_prob(tails: Tensor, chance: Tensor) -> Tensor:
    """`times_log(tails, 1 - chance)`, without rounding a small chance away."""
    return tails * (-chance).masked_fill((tails == 0) & (chance == 1), 0).log1p()


def _coin_log_prob(heads: Tensor, tails: Tensor, chance: Tensor) -> Tensor:
    return times_log(heads, chance) + _tails_log_prob(tails, chance)


def _coin_divergence(p: Tensor, q: Tensor) -> Tensor:
    return _coin_log_prob(p, 1 - p, p) - _coin_log_prob(p, 1 - p, q)


def _counts_up_to(largest: Tensor, like: Tensor) -> Tensor:
    """0 to `largest`, along an axis in front of those of `like`."""
    counts = ops.arange(largest.detach().max() + 1, dtype=like.dtype, device=like.place)
    return counts.reshape([-1] + [1] * like.ndim)


def _draw_categories(weights: Tensor, count: int) -> Tensor:
    """`count` indices into the last axis, along a new first one."""
    rows = weights.detach().unsqueeze(0).flatten(0, -2)
    return ops.multinomial(rows, count, True).T.reshape([count, *ops.sizes_of(weights)[:-1]])


class Categorical(Distribution):
    """A choice among the last axis of `logits`.

    As in Paddle, `probs` and `log_prob` read `logits` as weights, and the rest as logarithms.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,) = as_parameters(logits)
        self.name = name or "Categorical"
        super().__init__(self.logits.shape[:-1])

    def sample(self, shape: Shape = ()) -> Tensor:
        samples = _draw_categories(ops.softmax(self.logits), math.prod(shape))
        return samples.reshape([*shape, *ops.sizes_of(self.logits)[:-1]])

    def entropy(self) -> Tensor:
        return -self._mean_of(ops.log_softmax(self.logits))[..., 0]

    def probs(self, value: Tensor) -> Tensor:
        """The weights of the categories in `value`. A vector of them applies to every row."""
        weights = self.logits / self.logits.sum(-1, keepdim=True)
        if weights.ndim == 1 or value.ndim == 1:
            return weights[..., value]
        return ops.take_along_axis(weights, value, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.probs(value).log()

    def _mean_of(self, x: Tensor) -> Tensor:
        chances = ops.softmax(self.logits)
        return (chances * x.masked_fill(chances == 0, 0)).sum(-1, keepdim=True)


class Bernoulli(ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Any, name: str | None = None) -> None:
        (given,) = as_parameters(probs)
        margin = ops.finfo(given.dtype).eps
        # Half types are coarse only near 1, so a small probability can stay small.
        self.probs = given.clip(min(margin, ops.finfo("float32").eps), 1 - margin)
        self.logits, self.name = self.probs.logit(), name or "Bernoulli"
        super().__init__(given.shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        return ops.bernoulli(repeated(self.probs, shape))

    def rsample(self, shape: Shape = (), temperature: float = 1.0) -> Tensor:
        """Logits with logistic noise. Their `sigmoid` nears a sample as `temperature` falls."""
        noise = shares(shape, self.probs).logit().astype(self.probs.dtype)
        return (self.logits + noise) / temperature

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value = as_value(value, self.probs)
        return _coin_log_prob(value, 1 - value, self.probs)

    def cdf(self, value: Tensor) -> Tensor:
        return (1 - self.probs).masked_fill(value < 0, 0).masked_fill(value >= 1, 1)


class Geometric(Distribution):
    """The number of failures before a success, which each trial is with probability `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Any) -> None:
        (self.probs,) = as_parameters(probs)
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def rsample(self, shape: Shape = ()) -> Tensor:
        waits = shares(shape, self.probs).log() / (-self.probs).log1p()
        return waits.floor().astype(self.probs.dtype)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.probs.log() + _tails_log_prob(as_value(value, self.probs), self.probs)

    def log_pmf(self, k: Tensor) -> Tensor:
        return self.log_prob(k)

    def pmf(self, k: Tensor) -> Tensor:
        return self.prob(k)

    def cdf(self, k: Tensor) -> Tensor:
        return -_tails_log_prob(as_value(k, self.probs) + 1, self.probs).expm1()


class Binomial(Distribution):
    """The number of successes in `total_count` trials, each of probability `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: Any, probs: Any) -> None:
        self.probs, self.total_count = as_parameters(probs, total_count)
        if self.probs.dtype.torch_type in HALF_TYPES:  # bfloat16 would round a count of 257.
            self.total_count = as_parameters(self.probs.astype("float32"), total_count)[1]
        super().__init__(self.probs.shape)

    @property
    def mean(self) -> Tensor:
        return (self.total_count * self.probs).astype(self.probs.dtype)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        return ops.binomial(self.total_count, repeated(self.probs, shape)).astype(self.probs.dtype)

    @evaluated_wide
    def entropy(self) -> Tensor:
        counts = _counts_up_to(self.total_count, self.probs)
        chances = self.prob(counts.minimum(self.total_count))
        return -times_log(chances, chances).masked_fill(counts > self.total_count, 0).sum(0)

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        hits = as_value(value, self.probs)
        misses = self.total_count - hits
        ways = _log_factorial(self.total_count) - _log_factorial(hits) - _log_factorial(misses)
        return ways + _coin_log_prob(hits, misses, self.probs)


class Multinomial(Distribution):
    """How often each category comes up in `total_count` draws, with the weights `probs`."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: int, probs: Any) -> None:
        self.total_count = checked_integer("total_count", total_count, at_least=1)
        (weights,) = as_parameters(probs)
        if weights.ndim == 0:
            raise ValueError("probs needs at least one axis")
        self.probs = weights / weights.sum(-1, keepdim=True)
        super().__init__(weights.shape[:-1], weights.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Shape = ()) -> Tensor:
        draws = _draw_categories(repeated(self.probs, shape), self.total_count).moveaxis(0, -1)
        counts = ops.zeros_like(repeated(self.probs, shape), "int64")
        return counts.put_along_axis(draws, 1, -1, "add").astype(self.probs.dtype)

    @evaluated_wide
    def entropy(self) -> Tensor:
        total = as_value(self.total_count, self.probs)
        counts = _counts_up_to(total, self.probs)
        of_counts = (Binomial(total, self.probs).prob(counts) * _log_factorial(counts)).sum(0)
        return (of_counts - times_log(self.mean, self.probs)).sum(-1) - _log_factorial(total)

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        counts = as_value(value, self.probs)
        of_each = times_log(counts, self.probs) - _log_factorial(counts)
        return _log_factorial(counts.sum(-1)) + of_each.sum(-1)


class Poisson(Distribution):
    """The number of independent events in a span, of which there are `rate` on average."""

    def __init__(self, rate: Any) -> None:
        (self.rate,) = as_parameters(rate)
        super().__init__(self.rate.shape)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Shape = ()) -> Tensor:
        return ops.poisson(repeated(self.rate.detach(), shape))

    @evaluated_wide
    def entropy(self) -> Tensor:
        small, large = self.rate.clip(max=_LARGE_RATE), self.rate.clip(min=_LARGE_RATE)
        largest = small + _POISSON_REACH * small.clip(min=1).sqrt()
        chances = Poisson(small).prob(_counts_up_to(largest, small))
        correction = (1 / 12 + (1 / 24 + 19 / 360 / large) / large) / large
        series = (large.log() + math.log(2 * math.pi * math.e)) / 2 - correction
        return ops.where(self.rate < _LARGE_RATE, -times_log(chances, chances).sum(0), series)

    @evaluated_wide
    def log_prob(self, value: Tensor) -> Tensor:
        counts = as_value(value, self.rate)
        return times_log(counts, self.rate) - self.rate - _log_factorial(counts)


@register_kl(Categorical, Categorical)
def _of_categoricals(p: Categorical, q: Categorical) -> Tensor:
    # Paddle keeps the axis of the categories here, though not in `entropy`.
    return p._mean_of(ops.log_softmax(p.logits) - ops.log_softmax(q.logits))


@register_kl(Bernoulli, Bernoulli)
def _of_bernoullis(p: Bernoulli, q: Bernoulli) -> Tensor:
    return _coin_divergence(p.probs, q.probs)


@register_kl(Geometric, Geometric)
def _of_geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _coin_divergence(p.probs, q.probs) / p.probs


@register_kl(Binomial, Binomial)
@evaluated_wide
def _of_binomials(p: Binomial, q: Binomial) -> Tensor:
    counts = _counts_up_to(p.total_count, p.probs + q.probs)
    possible = counts.minimum(p.total_count)
    log_p = p.log_prob(possible)
    terms = log_p.exp() * (log_p - q.log_prob(possible))
    return terms.masked_fill((counts > p.total_count) | log_p.isneginf(), 0).sum(0)


@register_kl(Poisson, Poisson)
@evaluated_wide
def _of_poissons(p: Poisson, q: Poisson) -> Tensor:
    return times_log(p.rate, p.rate) - times_log(p.rate, q.rate) + q.rate - p.rate
