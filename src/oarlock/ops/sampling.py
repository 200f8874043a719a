"""Random tensors. They draw from the generator of their device, which `seed` sets."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite, op
from oarlock.core.deferred_errors import is_deferred, require, within
from oarlock.core.errors import checked_number
from oarlock.core.op import Effect, Precision
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import draw_gamma
from oarlock.core.typing import Device, DTypeLike, PlaceLike, ShapeLike
from oarlock.kernels.transcripts import drawn
from oarlock.ops.arguments import integers, number, plain
from oarlock.ops.conversion import assign_out_
from oarlock.ops.creation import creating_op, options, resolved, resolved_like, takes_spread_shape
from oarlock.ops.initial_values import truncated_normal_quantile
from oarlock.ops.promotion import computed_wide
from oarlock.ops.queries import sizes_of
from oarlock.ops.sizing import broadcast, given, like_first

_random_op = functools.partial(creating_op, effect=Effect.RANDOM)
# In standard deviations: no float64 draw lies further out.
_FAR_TAIL = 40.0


def _floating(shape: ShapeLike, dtype: DTypeLike, place: Device) -> torch.Tensor:
    values = torch.empty(integers(shape), **options(dtype, place))
    if not (values.is_floating_point() or values.is_complex()):
        raise TypeError(f"dtype must be a floating type, got {dtype}")
    return values


def _drawable(x: torch.Tensor, is_valid: torch.Tensor, message: str) -> torch.Tensor:
    """Parameters that are safe to draw with. A GPU's kernel meets a bad one with an assertion."""
    require(is_valid, ValueError, message)
    return x.where(is_valid, 1) if is_deferred(x.device) else x


@_random_op(ir_name="uniform", legacy="uniform_random", sizes=given)
def draw_uniform(
    shape: ShapeLike, min: Any, max: Any, seed: int, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    values = _floating(shape, dtype, place)
    bounds = sorted((number(min), number(max)))
    if not seed:
        return drawn(torch.Tensor.uniform_, values, *bounds)
    generator = torch.Generator(values.device).manual_seed(seed)
    return values.uniform_(*bounds, generator=generator)


@_random_op(ir_name="gaussian", legacy="gaussian_random", sizes=given)
def draw_normal(
    shape: ShapeLike, mean: float, std: float, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    return drawn(torch.Tensor.normal_, _floating(shape, dtype, place), mean, abs(std))


@_random_op(ir_name="randint", sizes=given)
def draw_integers(
    shape: ShapeLike, low: int, high: int, dtype: DTypeLike, place: Device
) -> torch.Tensor:
    if low >= high:
        raise ValueError(f"low must be less than high, got {low} and {high}")
    return drawn(torch.randint, low, high, integers(shape), **options(dtype, place))


@_random_op(ir_name="randperm", sizes=lambda n: (n,))
def draw_permutation(n: int, dtype: DTypeLike, place: Device) -> torch.Tensor:
    return drawn(torch.randperm, n, **options(dtype, place))


@composite(method=False)
def uniform(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    min: float = 0.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Samples spread evenly over [min, max). A nonzero `seed` gives the same ones each time."""
    return draw_uniform(plain(shape), plain(min), plain(max), seed, *resolved(dtype, device))


@composite(method=False)
@takes_spread_shape
def rand(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Samples spread evenly over [0, 1)."""
    return uniform(shape, dtype, device=device)


@composite(method=False, aliases=("standard_normal",))
@takes_spread_shape
def randn(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """Samples of the standard normal distribution."""
    return draw_normal(plain(shape), 0.0, 1.0, *resolved(dtype, device))


@composite(function=False, method=False)
def gaussian(
    shape: ShapeLike,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """`normal`, in any floating dtype. A nonzero `seed` gives the same samples each time."""
    dtype, place = resolved(dtype, device)
    if not seed:
        return draw_normal(plain(shape), float(mean), float(std), dtype, place)
    wide = dtypes.FROM_TORCH[dtypes.wide_type(dtypes.torch_dtype(dtype))]
    if wide.torch_type.is_complex:
        pairs = [*integers(shape), 2]
        parts = gaussian(
            pairs, 0.0, std / math.sqrt(2), seed, wide.torch_type.to_real(), device=device
        )
        return parts.as_complex() + mean
    shares = draw_uniform(plain(shape), 0.0, 1.0, int(seed), wide, place)
    standard = truncated_normal_quantile(shares, 0.0, 1.0, -_FAR_TAIL, _FAR_TAIL)
    return (standard * float(std) + float(mean)).astype(dtype)


@composite(method=False)
def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: PlaceLike | None = None,
) -> Tensor:
    """`rand` with the shape, and by default the dtype and device, of `input`."""
    return draw_uniform(sizes_of(input), 0.0, 1.0, 0, *resolved_like(input, dtype, device))


@composite(method=False)
def randn_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
) -> Tensor:
    """`randn` with the shape, and by default the dtype and device, of `x`."""
    return draw_normal(sizes_of(x), 0.0, 1.0, *resolved_like(x, dtype, device))


@composite(method=False)
def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Normal samples. If `mean` or `std` is a tensor, they give the shape, dtype and device."""
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if not tensors:
        if shape is None:
            raise ValueError("normal needs a shape, or a tensor for mean or std")
        return draw_normal(plain(shape), float(mean), float(std), *resolved(None, None))
    sizes = sizes_of(tensors[0] if len(tensors) == 1 else tensors[0] + tensors[1])
    return draw_normal(sizes, 0.0, 1.0, *resolved_like(tensors[0], None, None)) * std + mean


@composite(function=False)
def uniform_(
    x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Fills `x` with samples spread evenly over [min, max)."""
    return assign_out_(x, uniform(sizes_of(x), x.dtype, min, max, seed, device=x.place))


@composite()
def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fills `x` with normal samples."""
    samples = draw_normal(sizes_of(x), float(mean), float(std), *resolved_like(x, None, None))
    return assign_out_(x, samples)


@composite(method=False)
def randint(
    low: int = 0,
    high: int | None = None,
    shape: Sequence[Any] | Tensor = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Integers from [low, high), or from [0, low) if there is no `high`."""
    bounds = (0, int(low)) if high is None else (int(low), int(high))
    chosen = dtypes.int64 if dtype is None else dtype
    return draw_integers(plain(shape), *bounds, *resolved(chosen, None))


@composite(method=False)
def randint_like(
    x: Tensor,
    low: int = 0,
    high: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`randint` with the shape, device and by default the dtype of `x`."""
    bounds = (0, int(low)) if high is None else (int(low), int(high))
    kind, place = resolved_like(x, dtype, None)
    return draw_integers(sizes_of(x), *bounds, dtypes.int64, place).astype(kind)


@composite(function=False)
def random_(x: Tensor, from_: int = 0, to: int | None = None, *, generator: None = None) -> Tensor:
    """Fills `x` with integers from [from_, to), or from [0, from_) if there is no `to`.

    With neither, they run from 0 for as far as the dtype of `x` holds every integer.
    """
    if generator is not None:
        raise NotImplementedError("random_ takes no generator: it follows paddle.seed")
    if to is None and from_ == 0:
        kind = x.dtype.torch_type
        if kind.is_floating_point:
            to = round(2 / torch.finfo(kind).eps)
        else:
            to = 2 if kind is torch.bool else torch.iinfo(kind).max
    return assign_out_(x, randint_like(x, from_, to))


@composite(method=False)
def randperm(
    n: int, dtype: DTypeLike = "int64", name: str | None = None, *, device: PlaceLike | None = None
) -> Tensor:
    """The numbers from 0 to `n - 1`, shuffled."""
    return draw_permutation(int(n), *resolved(dtype, device))


@op(precision=Precision.EXEMPT, effect=Effect.RANDOM, sizes=like_first)
def bernoulli(x: torch.Tensor, p: float | None = None) -> torch.Tensor:
    """Ones with the probabilities in `x`, or with probability `p`, and otherwise zeros."""
    if p is not None:
        return drawn(torch.bernoulli, x.detach(), checked_number("p", p, at_least=0, at_most=1))
    message = "probabilities must be between 0 and 1"
    return drawn(torch.bernoulli, _drawable(x.detach(), (x >= 0) & (x <= 1), message))


@op(
    precision=Precision.EXEMPT,
    effect=Effect.RANDOM,
    sizes=lambda x, num_samples: (*x.shape[:-1], num_samples),
)
def multinomial(x: torch.Tensor, num_samples: int = 1, replacement: bool = False) -> torch.Tensor:
    """Indices drawn from each row of weights in `x`."""
    weights = x.detach().to(dtypes.wide_type(x.dtype))
    lowest, highest = weights.aminmax(dim=-1, keepdim=True)
    is_valid = (lowest >= 0) & (highest > 0) & (highest < math.inf)
    message = "each row's weights must be finite, none negative, and not all zero"
    weights = _drawable(weights / highest, is_valid, message)  # Scaled, so that no sum overflows.
    if not replacement and num_samples > 1:
        # PyTorch would go on to draw categories of weight zero.
        message = f"cannot draw {num_samples} of {{}} categories without replacement"
        within((weights > 0).sum(-1), range(num_samples, x.size(-1) + 1), ValueError, message)
    return drawn(torch.multinomial, weights, num_samples, replacement)


@composite(function=False)
def top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Tensor | None = None,
    topp_seed: Tensor | None = None,
    seed: int = -1,
    k: int = 0,
    mode: str = "truncated",
    return_top: bool = False,
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """One probability from each row of `x`, and its index, both of shape [rows, 1].

    It draws among the fewest likeliest whose sum reaches the row's `ps`, and never below the row's
    `threshold` unless all are. A `seed` that is not negative gives the same draws each time.
    `return_top` adds the `k` largest probabilities and their indices.
    """
    if topp_seed is not None or mode != "truncated":
        raise NotImplementedError("Oarlock lacks top_p_sampling with topp_seed or another mode")
    if x.ndim != 2:
        raise ValueError(f"top_p_sampling takes rows of probabilities, got shape {list(x.shape)}")
    order = x.argsort(-1, descending=True, stable=True)
    ranked = x.take_along_axis(order, -1)
    weights = ranked.astype(_wide_type_of(x))
    is_kept = weights.cumsum(-1) - weights < ps.reshape([-1, 1]).astype(weights.dtype)
    if threshold is not None:
        is_kept = is_kept & (ranked >= threshold.reshape([-1, 1]))
    sums = (weights * is_kept.astype(weights.dtype)).cumsum(-1)
    draws = uniform([sizes_of(x)[0], 1], sums.dtype, seed=max(seed + 1, 0), device=x.place)
    rank = (sums < draws * sums[:, -1:]).sum(-1, keepdim=True)
    chosen = ranked.take_along_axis(rank, -1), order.take_along_axis(rank, -1)
    return (*chosen, ranked[:, :k], order[:, :k]) if return_top else chosen


@op(precision=Precision.EXEMPT, effect=Effect.RANDOM, method=False, sizes=like_first)
@computed_wide
def poisson(x: torch.Tensor) -> torch.Tensor:
    """Counts from the Poisson distributions whose means are in `x`."""
    return drawn(torch.poisson, _drawable(x, x >= 0, "rates must be 0 or more"))


@op(precision=Precision.EXEMPT, effect=Effect.RANDOM, method=False, sizes=broadcast)
def binomial(count: torch.Tensor, prob: torch.Tensor) -> torch.Tensor:
    """How many of `count` trials succeed, each with probability `prob`, as int64."""
    wide = dtypes.wide_type(prob.dtype)
    trials, chances = torch.broadcast_tensors(count.detach().to(wide), prob.detach().to(wide))
    return drawn(torch.binomial, trials, chances).long()


@op(precision=Precision.EXEMPT, effect=Effect.RANDOM, method=False, sizes=like_first)
@computed_wide
def standard_gamma(x: torch.Tensor) -> torch.Tensor:
    """Samples of the gamma distributions of rate 1 whose shapes are in `x`."""
    return drawn(draw_gamma, x)


@composite(method=False)
def log_normal(
    mean: float | Tensor = 1.0,
    std: float | Tensor = 2.0,
    shape: ShapeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """`exp(normal(mean, std, shape))`."""
    return normal(mean, std, shape).exp()


def _wide_type_of(x: Tensor) -> dtypes.dtype:
    return dtypes.float64 if x.dtype is dtypes.float64 else dtypes.float32


def _shares(x: Tensor) -> Tensor:
    """A sample of [0, 1) for each element, in float32 or wider."""
    return rand_like(x, dtype=_wide_type_of(x))


@composite()
def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fills `x` with `log_normal` samples."""
    return assign_out_(x, (randn_like(x, _wide_type_of(x)) * std + mean).exp())


@composite()
def bernoulli_(x: Tensor, p: float | Tensor = 0.5, name: str | None = None) -> Tensor:
    """Fills `x` with ones with probability `p`, and otherwise zeros."""
    chance = p if isinstance(p, Tensor) else checked_number("p", p, at_least=0, at_most=1)
    return assign_out_(x, _shares(x) < chance)


@composite(function=False)
def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fills `x` with samples of the exponential distribution of rate `lam`."""
    return assign_out_(x, (-_shares(x)).log1p() / -checked_number("lam", lam, above=0))


@composite()
def cauchy_(x: Tensor, loc: float = 0, scale: float = 1, name: str | None = None) -> Tensor:
    """Fills `x` with samples of the Cauchy distribution."""
    return assign_out_(x, ((_shares(x) - 0.5) * math.pi).tan() * scale + loc)


@composite()
def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor:
    """Fills `x` with waiting times whose ceilings are geometric, as Paddle's does."""
    if isinstance(probs, Tensor):
        return assign_out_(x, (-_shares(x)).log1p() / (-probs.astype(_wide_type_of(x))).log1p())
    return exponential_(x, -math.log1p(-checked_number("probs", probs, above=0, below=1)))
