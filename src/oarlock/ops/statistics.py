"""Quantiles, histograms, covariances, differences, and the reductions that pass over NaN."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.declare import composite, internal_op, op
from oarlock.core.deferred_errors import require
from oarlock.core.op import Precision, Trait
from oarlock.core.symbols import greatest
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, DTypeLike, Number
from oarlock.ops import reductions
from oarlock.ops.arguments import axis_index, reduced_axes
from oarlock.ops.promotion import as_floating, computed_wide, widened
from oarlock.ops.reductions import with_a_nan
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    is_known,
    numbers_in,
    operands_in,
    reduced_shape,
    with_size,
)

_EXACT_IN_FLOAT32 = 2**24
# From a quantile's rank among the sorted elements, the place to read, which may be between two.
_PLACES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "linear": lambda rank: rank,
    "lower": torch.floor,
    "higher": torch.ceil,
    "nearest": torch.round,
    "midpoint": lambda rank: rank.floor() + rank.frac().ceil() / 2,
}


@composite()
def nansum(
    x: Tensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum over `axis` of the elements that are not NaN."""
    return reductions.sum(x.masked_fill(x.isnan(), 0), axis, dtype, keepdim)


@op(precision=Precision.FLOAT32_AT_O1, sizes=reduced_shape)
@computed_wide
def nanmean(x: torch.Tensor, axis: Axes = None, keepdim: bool = False) -> torch.Tensor:
    """The mean over `axis` of the elements that are not NaN."""
    axes = reduced_axes(axis, x.ndim)
    if x.is_complex():
        return x.masked_fill(x.isnan(), 0).sum(axes, keepdim) / (~x.isnan()).sum(axes, keepdim)
    return as_floating(x).nanmean(axes, keepdim)


@internal_op(listed_with="var", precision=Precision.FLOAT32_AT_O1, sizes=reduced_shape)
@computed_wide
def corrected_var(x: torch.Tensor, axis: Axes, correction: float, keepdim: bool) -> torch.Tensor:
    return x.var(reduced_axes(axis, x.ndim), correction=correction, keepdim=keepdim)


def _as_rows(x: torch.Tensor, axis: Axes, keepdim: bool) -> tuple[torch.Tensor, list[int]]:
    """`x` with the reduced axes merged into a last one, and the shape of the reduction's result."""
    axes = reduced_axes(axis, x.ndim)
    others = [each for each in range(x.ndim) if each not in axes]
    kept = [x.shape[each] for each in others]
    rows = x.permute(others + axes) if x.ndim else x
    shape = [1 if at in axes else n for at, n in enumerate(x.shape)] if keepdim else kept
    return rows.reshape(*kept, math.prod(x.shape[each] for each in axes) if x.ndim else 1), shape


@op(
    sizes=lambda x, axis, keepdim: (
        reduced_shape(x, axis, keepdim) if is_known(*numbers_in(axis)) else None
    )
)
@computed_wide
def nanmedian(x: torch.Tensor, axis: Any = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """`median` of the elements that are not NaN. `'min'` with an int axis also returns indices."""
    if mode not in ("avg", "min"):
        raise ValueError(f"mode must be 'avg' or 'min', got {mode!r}")
    rows, shape = _as_rows(x, axis, keepdim)
    if not rows.shape[-1]:
        x = rows = with_a_nan(rows, -1)
    lower, indices = (each.reshape(shape) for each in rows.nanmedian(-1))
    if mode == "min":
        return (lower, indices) if isinstance(axis, numbers.Integral) else lower
    if x.is_floating_point():
        return lower / 2 - (-rows).nanmedian(-1).values.reshape(shape) / 2
    # By bits, since a negation or a sum could wrap round. The mean is rounded towards zero.
    upper = ~(~rows).median(-1).values.reshape(shape)
    floor = (lower & upper) + ((lower ^ upper) >> 1)
    return floor + ((lower ^ upper) & (floor < 0))


def _quantile_shape(x: Shaped, q: Any, axis: Sequence[int] | None, keepdim: bool) -> Shape:
    count, shape = len(numbers_in(q)), reduced_shape(x, axis, keepdim)
    return shape if count == 1 else (count, *shape)


def _quantiles(rows: torch.Tensor, q: Any, interpolation: str, skips_nan: bool) -> torch.Tensor:
    """Of the last axis, along a new first one. PyTorch's own refuses a row of over 2 ** 24."""
    if interpolation not in _PLACES:
        raise ValueError(f"interpolation must be one of {[*_PLACES]}, got {interpolation!r}")
    if not (length := rows.shape[-1]):
        raise ValueError("an empty axis has no quantiles")
    exact = rows.dtype if length <= _EXACT_IN_FLOAT32 else torch.float64
    shares = torch.as_tensor(q, dtype=exact, device=rows.device).detach().reshape(-1)
    is_share = (shares >= 0) & (shares <= 1)
    require(is_share, ValueError, "q must be between 0 and 1")
    counts = (~rows.isnan()).sum(-1, keepdim=True)
    places = _PLACES[interpolation](shares.where(is_share, 0) * (counts - 1).clamp(min=0))
    if not skips_nan:
        places = places.where(counts == length, length - 1)  # NaN is sorted last.
    ordered = rows.sort(stable=True).values
    below, above = (ordered.gather(-1, each.long()) for each in (places, places.ceil()))
    between = below.lerp(above, places.frac().to(rows.dtype))
    between = between.where(~between.isnan(), below + above)  # One may be infinite.
    return below.where(places.frac() == 0, between).movedim(-1, 0)


def _declare_quantile(name: str, doc: str) -> None:
    def kernel(
        x: torch.Tensor,
        q: float | Sequence[float] | torch.Tensor,
        axis: Axes = None,
        keepdim: bool = False,
        interpolation: str = "linear",
    ) -> torch.Tensor:
        rows, shape = _as_rows(as_floating(x), axis, keepdim)
        found = _quantiles(rows, q, interpolation, skips_nan=name == "nanquantile")
        return found.reshape(shape if len(found) == 1 else [len(found), *shape]).contiguous()

    kernel.__name__, kernel.__doc__ = name, doc
    op(sizes=_quantile_shape)(computed_wide(kernel))


_declare_quantile("quantile", "The `q` quantiles over `axis`. Several lie along a new first axis.")
_declare_quantile("nanquantile", "`quantile` of the elements that are not NaN.")


@op(precision=Precision.EXEMPT)
def bincount(
    x: torch.Tensor, weights: torch.Tensor | None = None, minlength: Number = 0
) -> torch.Tensor:
    """How often each integer from 0 up occurs, or the sum of its `weights`."""
    if weights is None:
        return x.bincount(minlength=int(minlength))
    return x.bincount(widened(weights.detach()), int(minlength)).to(
        weights.dtype if weights.is_floating_point() else torch.float64
    )


def _bin_range(x: torch.Tensor, low: float, high: float) -> tuple[torch.Tensor, torch.Tensor]:
    if low > high:
        raise ValueError(f"min must not exceed max, got {low} and {high}")
    if low == high and x.numel():
        first, last = x.aminmax()
    else:
        first, last = x.new_full((), low), x.new_full((), high)
    return first, last


@op(precision=Precision.EXEMPT, sizes=lambda x, bins: (bins,))
def histogram(
    input: torch.Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: torch.Tensor | None = None,
    density: bool = False,
) -> torch.Tensor:
    """How many elements are in each of `bins` equal parts of [min, max], by default their range.

    With `weight` or `density` the result is float32.
    """
    if bins < 1:
        raise ValueError(f"bins must be at least 1, got {bins}")
    values = input.detach().reshape(-1)
    # Float32 would merge neighbouring integers, such as times in seconds.
    is_long = values.dtype in (torch.int32, torch.int64)
    values = values.double() if is_long else widened(as_floating(values))
    first, last = _bin_range(values, min, max)
    margin = (first == last).to(values.dtype)
    first, last = first - margin, last + margin
    is_inside = (first <= values) & (values <= last)
    shares = is_inside.long() if weight is None else weight.detach().reshape(-1).float() * is_inside
    places = ((values - first) * bins / (last - first)).nan_to_num().clamp(0, bins - 1).long()
    counts = shares.new_zeros(bins).index_add(0, places, shares)
    return (counts / counts.sum() * bins / (last - first)).float() if density else counts


@op(precision=Precision.EXEMPT, sizes=lambda x, bins: (bins + 1,))
def histogram_bin_edges(
    input: torch.Tensor, bins: int = 100, min: float = 0.0, max: float = 0.0
) -> torch.Tensor:
    """The float32 edges of `histogram`'s bins."""
    first, last = _bin_range(input.detach().float(), min, max)
    margin = (first == last) / 2
    steps = torch.linspace(0, 1, bins + 1, device=input.device)
    return torch.lerp(first - margin, last + margin, steps)


@internal_op(ir_name="histogramdd", precision=Precision.EXEMPT)
@computed_wide
def counts_and_edges(
    x: torch.Tensor, bins: Any, ranges: Any, density: bool, weights: torch.Tensor | None
) -> list[torch.Tensor]:
    # PyTorch has this kernel for the CPU alone.
    options: dict[str, Any] = {
        "density": density,
        "weight": None if weights is None else weights.detach().cpu(),
    }
    if isinstance(bins, int) or not isinstance(bins[0], torch.Tensor):
        options["range"] = ranges
    else:
        bins = [each.detach().cpu() for each in bins]
    counts, edges = torch.histogramdd(x.detach().cpu(), bins, **options)
    return [each.to(x.device) for each in (counts, *edges)]


@composite()
def histogramdd(
    x: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor] = 10,
    ranges: Sequence[float] | None = None,
    density: bool = False,
    weights: Tensor | None = None,
    name: str | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """The histogram of the points along the last axis of `x`, and its edges on each axis."""
    counts, *edges = counts_and_edges(x, bins, ranges, density, weights)
    return counts, edges


def _variables_in_rows(x: torch.Tensor, rowvar: bool) -> torch.Tensor:
    return x if rowvar or x.ndim < 2 or len(x) == 1 else x.T


@op(
    function=False,
    traits=Trait.RANK_VARIES,
    sizes=lambda x, rowvar: (x.shape[0 if rowvar else 1],) * 2,
)
@computed_wide
def cov(
    x: torch.Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: torch.Tensor | None = None,
    aweights: torch.Tensor | None = None,
) -> torch.Tensor:
    """The covariance matrix of the rows of `x`, or else of its columns."""
    counts = None if fweights is None else fweights.long()
    weights = None if aweights is None else aweights.to(x.dtype)
    variables = _variables_in_rows(x, rowvar)
    return torch.cov(variables, correction=int(ddof), fweights=counts, aweights=weights)


@op(
    function=False,
    traits=Trait.RANK_VARIES,
    sizes=lambda x, rowvar: (x.shape[0 if rowvar else 1],) * 2,
)
@computed_wide
def corrcoef(x: torch.Tensor, rowvar: bool = True) -> torch.Tensor:
    """The correlation matrix of the rows of `x`, or else of its columns."""
    return torch.corrcoef(_variables_in_rows(x, rowvar))


def _differences_shape(x: Shaped, n: int, axis: int, prepend: Any, append: Any) -> Shape:
    size = sum(each.shape[axis] for each in operands_in([x, prepend, append])) - n
    return with_size(x.shape, axis, greatest(size, 0))


@op(sizes=_differences_shape)
@computed_wide
def diff(
    x: torch.Tensor,
    n: int = 1,
    axis: Axis = -1,
    prepend: torch.Tensor | None = None,
    append: torch.Tensor | None = None,
) -> torch.Tensor:
    """The differences of neighbours along `axis`, taken `n` times."""
    if n < 1:
        raise ValueError(f"n must be at least 1, got {n}")
    return x.diff(n, axis_index(axis, x.ndim), prepend, append)


def _declare_integral(name: str, doc: str) -> None:
    def kernel(
        y: torch.Tensor,
        x: torch.Tensor | None = None,
        dx: float | torch.Tensor | None = None,
        axis: int = -1,
    ) -> torch.Tensor:
        if x is not None and dx is not None:
            raise ValueError("give the points x or their spacing dx, not both")
        integrate, along = getattr(torch, name), axis_index(axis, y.ndim)
        if x is None:
            return integrate(y, dim=along) * (1 if dx is None else dx)
        return integrate(y, x, dim=along)

    kernel.__name__, kernel.__doc__ = name, doc
    op(precision=Precision.TOTAL)(computed_wide(kernel))


_declare_integral("trapezoid", "The integral of `y` along `axis`, by the trapezoidal rule.")
_declare_integral("cumulative_trapezoid", "`trapezoid` up to each point but the first.")


@op(
    precision=Precision.FLOAT32_AT_O1,
    traits=Trait.KEEPS_DTYPE,
    sizes=lambda x, target: target.shape,
)
@computed_wide
def reduce_as(x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """`x` summed over the axes along which `target` would broadcast to it."""
    return x.sum_to_size(target.shape).clone()
