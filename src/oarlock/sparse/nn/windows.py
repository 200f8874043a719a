"""Convolution and pooling over the occupied cells of a grid, [batch, *sizes, channels]."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.core.dtypes import wide_type
from oarlock.core.sparse_tensor import SparseTensor, keys_of, places_of, positions_in
from oarlock.core.tensor import Tensor, wrap
from oarlock.ops.padding_spec import per_axis, spatial_padding
from oarlock.sparse.creation import checked


class _Routes(NamedTuple):
    """The result's cells, and for each tap of the window, the entries that it reads and feeds."""

    places: torch.Tensor
    sizes: list[int]
    taps: list[tuple[torch.Tensor, torch.Tensor]]


def grid_of(x: Tensor, rank: int, data_format: str) -> SparseTensor:
    layout = f"N{'DHW'[-rank:]}C"
    if data_format != layout:
        raise ValueError(f"data_format must be {layout!r}, got {data_format!r}")
    if checked(x).ndim != rank + 2 or x.dense_dim() != 1:
        raise ValueError(
            f"x must be {layout}, with dense channels, as from to_sparse_coo({rank + 1}): got the "
            f"shape {list(x.shape)} with {checked(x).sparse_rank} sparse axes"
        )
    return checked(x).coalesce()


def convolve(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: tuple[Any, Any, Any],
    groups: int,
    keeps_cells: bool,
) -> SparseTensor:
    """`geometry` is the stride, the padding and the dilation. `weight` is [*window, in, out]."""
    if groups != 1:
        raise ValueError(f"a sparse convolution has one group, got groups={groups}")
    if weight.ndim != x.ndim or weight.shape[-2] != x.shape[-1]:
        raise ValueError(
            f"weight must be [*window, {x.shape[-1]}, out_channels], got {list(weight.shape)}"
        )
    window, (stride, padding, dilation) = weight.shape[:-2], geometry
    if keeps_cells:
        gaps = per_axis(dilation, len(window), "dilation")
        stride, padding = 1, [size // 2 * gap for size, gap in zip(window, gaps, strict=True)]
    routes = _routes(x, window, stride, padding, dilation, keeps_cells=keeps_cells)
    values, total = unwrap(x.values()), None
    for (sources, targets), matrix in zip(routes.taps, weight.flatten(0, -3), strict=True):
        term = unwrap(ops.matmul(wrap(values[sources]), matrix))
        if total is None:
            shape = routes.places.shape[1], term.shape[1]
            total = term.new_zeros(shape, dtype=wide_type(term.dtype))
        total.index_add_(0, targets, term.to(total.dtype))
    assert total is not None
    result = wrap(total.to(term.dtype))
    result = result if bias is None else result + bias.astype(result.dtype)
    return x.like(result, routes.places, [*routes.sizes, weight.shape[-1]])


def max_pool(x: SparseTensor, window: Any, stride: Any, padding: Any, ceil: bool) -> SparseTensor:
    """The largest of the entries in each window that has any. Empty cells do not count."""
    window = per_axis(window, x.ndim - 2, "kernel_size")
    routes = _routes(x, window, window if stride is None else stride, padding, 1, ceil=ceil)
    sources, targets = (torch.cat(each) for each in zip(*routes.taps, strict=True))
    values = unwrap(x.values())[sources]
    largest = values.new_full((routes.places.shape[1], x.shape[-1]), -torch.inf).scatter_reduce(
        0, targets.unsqueeze(1).expand_as(values), values, "amax", include_self=False
    )
    return x.like(wrap(largest), routes.places, [*routes.sizes, x.shape[-1]])


def _routes(
    x: SparseTensor,
    window: Sequence[int],
    stride: Any,
    padding: Any,
    dilation: Any,
    keeps_cells: bool = False,
    ceil: bool = False,
) -> _Routes:
    rank, (batch, *given, _) = len(window), x.shape
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    pads = spatial_padding(padding, given, window, stride, dilation, True)
    sizes = [
        (size + sum(pad) - (width - 1) * gap - 1 + (step - 1) * ceil) // step + 1
        for size, pad, width, gap, step in zip(given, pads, window, dilation, stride, strict=True)
    ]
    sizes = given if keeps_cells else sizes
    if min(sizes) < 1:
        raise ValueError(f"a window of {list(window)} does not fit in the sizes {given}")

    def column(numbers: Sequence[int]) -> torch.Tensor:
        return x.places.new_tensor(numbers).unsqueeze(1)

    padded, steps = x.places[1:] + column([before for before, _ in pads]), column(stride)
    limits, gaps, reached = column(sizes), column(dilation), []
    for tap in itertools.product(*map(range, window)):
        start = padded - column(tap) * gaps
        cells = start // steps
        (sources,) = ((start % steps == 0) & (cells >= 0) & (cells < limits)).all(0).nonzero().T
        places = torch.cat([x.places[:1], cells])[:, sources]
        reached.append((sources, keys_of(places, [batch, *sizes])))
    keys = x.cell_keys() if keeps_cells else torch.cat([each for _, each in reached]).unique()
    found = [(sources, positions_in(keys, each)) for sources, each in reached]
    taps = [(sources[at < len(keys)], at[at < len(keys)]) for sources, at in found]
    return _Routes(places_of(keys, [batch, *sizes]), [batch, *sizes], taps)
