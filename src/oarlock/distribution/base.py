"""What all distributions share, and the table of divergences between them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor

Shape = Sequence[int]
_Rule = TypeVar("_Rule", bound=Callable[[Any, Any], Tensor])
_Formula = TypeVar("_Formula", bound=Callable[..., Tensor])

_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


class Distribution:
    """A batch of distributions. A sample has the shape `shape + batch_shape + event_shape`."""

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    def sample(self, shape: Shape = ()) -> Tensor:
        """Samples that no gradient flows through."""
        with torch.no_grad():
            return self.rsample(shape)

    def rsample(self, shape: Shape = ()) -> Tensor:
        """Samples through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob` over samples, in nats."""
        raise self._lacks("entropy")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, of `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """The density, or the probability, of `value`."""
        return self.log_prob(value).exp()

    def probs(self, value: Tensor) -> Tensor:
        """`prob`, under its older name."""
        return self.prob(value)

    def kl_divergence(self, other: Distribution) -> Tensor:
        """The mean over samples of `log_prob(x) - other.log_prob(x)`."""
        return kl_divergence(self, other)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")


class ExponentialFamily(Distribution):
    """The distributions whose log density is linear in some statistics of the value."""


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


def register_kl(cls_p: type, cls_q: type) -> Callable[[_Rule], _Rule]:
    """Decorates the function that gives `kl_divergence` for two classes and their subclasses."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise TypeError("register_kl takes two subclasses of Distribution")

    def register(rule: _Rule) -> _Rule:
        _DIVERGENCES[cls_p, cls_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _DIVERGENCES:
                return _DIVERGENCES[first, second](p, q)
    raise NotImplementedError(
        f"no divergence of {type(p).__name__} from {type(q).__name__} is known: see register_kl"
    )


def evaluated_wide(formula: _Formula) -> _Formula:
    """Has a formula of half distributions use float32, and round once. Large terms cancel in it."""

    @functools.wraps(formula)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        halves: list[dtypes.dtype] = []

        def widened(arg: Any) -> Any:
            if not isinstance(arg, Distribution):
                return arg
            wide = copy.copy(arg)
            for name, each in vars(arg).items():
                if isinstance(each, Tensor) and each.dtype.torch_type in dtypes.HALF_TYPES:
                    halves.append(each.dtype)
                    vars(wide)[name] = each.astype("float32")
            return wide

        result = formula(*map(widened, args), **kwargs)
        return result.astype(halves[0]) if halves else result

    return cast(_Formula, call)


def as_parameters(*values: Any) -> list[Tensor]:
    """Numbers, lists, arrays and tensors, as floating tensors of one dtype and shape."""
    given = [each for each in values if isinstance(each, Tensor)]
    typed = [dtypes.as_dtype(v.dtype) for v in values if isinstance(v, Tensor | np.ndarray)]
    dtype = next((each for each in typed if each.is_floating_point), dtypes.get_default_dtype())
    place = given[0].place if given else None
    tensors = [
        each.astype(dtype) if isinstance(each, Tensor) else ops.to_tensor(each, dtype, place)
        for each in values
    ]
    # An unknown size may prove to be 1.
    if len(tensors) == 1 or all(-1 not in x.shape == tensors[0].shape for x in tensors):
        return tensors
    return ops.broadcast_tensors(tensors)


def as_value(value: Any, like: Tensor) -> Tensor:
    """A value to evaluate a distribution at, in the dtype of one of its parameters."""
    if isinstance(value, Tensor):
        return value.astype(like.dtype)
    return ops.to_tensor(value, like.dtype, like.place)


def repeated(parameter: Tensor, shape: Shape) -> Tensor:
    """`parameter`, once for each sample."""
    return parameter.expand([*shape, *ops.sizes_of(parameter)])


def standard_normal(shape: Shape, like: Tensor, seed: int = 0) -> Tensor:
    sizes = [*shape, *ops.sizes_of(like)]
    return ops.gaussian(sizes, seed=seed, dtype=like.dtype, device=like.place)


def shares(shape: Shape, like: Tensor, seed: int = 0) -> Tensor:
    """Uniform samples in float32 or wider. None is 0 or 1, so each has a finite quantile."""
    wide = dtypes.wide_type(like.dtype.torch_type)
    samples = ops.uniform([*shape, *ops.sizes_of(like)], wide, seed=seed, device=like.place)
    return samples.clip(min=torch.finfo(wide).eps / 2)


def summed_over_last(x: Tensor, count: int) -> Tensor:
    return x.sum(list(range(-count, 0))) if count else x


def times_log(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, which is 0 where both are."""
    return x * y.masked_fill((x == 0) & (y == 0), 1).log()
