"""Pooling whose cells are found by index: fractional windows, and the inverse of a max pool."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import within
from oarlock.core.errors import checked_integer
from oarlock.core.op import Trait
from oarlock.core.symbols import new_size
from oarlock.ops.arguments import integers
from oarlock.ops.padding_spec import spatial_padding
from oarlock.ops.promotion import widened_for_backward
from oarlock.ops.sizing import Shape, Shaped, numbers_in


@internal_op(
    legacy=("fractional_max_pool2d", "fractional_max_pool3d"),
    never_narrowed=("u",),
    sizes=lambda x, sizes: (
        *x.shape[:2],
        *(old if new is None else new for old, new in zip(x.shape[2:], sizes, strict=True)),
    ),
)
def fractional_max_pool(
    x: torch.Tensor, u: torch.Tensor, sizes: Sequence[int | None], window: Sequence[int | None]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The maxima of `sizes` windows that `u` shifts, and their flat positions.

    Along an axis with no `window`, each reaches up to the next.
    """
    shape = x.shape[2:]
    best = x.detach()
    index = torch.arange(shape.numel(), device=x.device).reshape(shape).expand_as(x)
    # From the last axis, so that a tie goes to the first cell.
    for axis in reversed(range(len(shape))):
        count = shape[axis] if sizes[axis] is None else sizes[axis]
        cells = _cells(
            shape[axis],
            checked_integer("output_size", count, at_least=1),
            window[axis],
            u.to(x.device).float(),
        )
        take = (slice(None),) * (axis + 2) + (cells,)
        best, choice = best[take].max(axis + 3)
        index = index[take].gather(axis + 3, choice.unsqueeze(axis + 3)).squeeze(axis + 3)
    maxima = widened_for_backward(x).flatten(2).gather(2, index.flatten(2))
    return maxima.to(x.dtype).reshape(index.shape), index.int()


def _cells(size: int, count: int, window: int | None, u: torch.Tensor) -> torch.Tensor:
    """The cells of each window, as rows. A short window repeats its last."""
    if count + (window or 1) - 1 > size:
        raise ValueError(f"{count} windows of {window or 1} or more do not fit {size} cells")
    if window:
        step = (size - window) / max(count - 1, 1)
    else:
        step, least = size / count, size // count
        # Graham's limits, beyond which the first or the last window would be of a third width.
        u = u * min((least + 2) / step - 1, (size + 1 - least) / step - (count - 1))
    edges = ((torch.arange(count + 1, device=u.device) + u) * step).long() - (u * step).long()
    ends = edges[:-1] + window if window else edges[1:]
    offsets = torch.arange(window or math.ceil(step) + 1, device=u.device)
    return torch.minimum(edges[:-1, None] + offsets, ends.clamp_max(size)[:, None] - 1)


def _unpooled_shape(
    x: Shaped, window: Sequence[int], strides: Sequence[int], padding: Any, output_size: Any
) -> Shape:
    if output_size is not None:
        return (*x.shape[:2], *numbers_in(output_size)[-len(window) :])
    if isinstance(padding, str):
        return (*x.shape[:2], *(new_size() for _ in window))
    pairs = spatial_padding(padding, window, window, strides, (1,) * len(window), False)
    axes = zip(x.shape[2:], window, strides, pairs, strict=True)
    return (
        *x.shape[:2],
        *((size - 1) * step + width - sum(pair) for size, width, step, pair in axes),
    )


@internal_op(legacy="unpool3d", traits=Trait.KEEPS_DTYPE, sizes=_unpooled_shape)
def unpool(
    x: torch.Tensor,
    indices: torch.Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    output_size: Any,
) -> torch.Tensor:
    """Zeros, but for each value of `x` at its flat position in its channel."""
    rank = len(window)
    if indices.shape != x.shape or indices.is_floating_point():
        raise ValueError(f"indices must be integers of shape {list(x.shape)}")
    pairs = spatial_padding(padding, x.shape[2:], window, strides, (1,) * rank, False)
    axes = zip(x.shape[2:], window, strides, pairs, strict=True)
    sizes = usual = [(size - 1) * step + width - sum(pair) for size, width, step, pair in axes]
    if output_size is not None:
        sizes = integers(output_size)
        sizes = sizes[2:] if len(sizes) == rank + 2 else sizes
        if len(sizes) != rank or any(
            abs(given - each) >= step
            for given, each, step in zip(sizes, usual, strides, strict=True)
        ):
            raise ValueError(f"output_size must be within a stride of {usual}, got {sizes}")
    message = f"index {{}} is out of range for an output of size {sizes}"
    indices = within(indices.long(), range(math.prod(sizes)), ValueError, message)
    columns = (each.flatten(2).unsqueeze(3) for each in (x, indices))
    return torch.ops.aten.max_unpool2d(*columns, (math.prod(sizes), 1)).reshape(
        *x.shape[:2], *sizes
    )
