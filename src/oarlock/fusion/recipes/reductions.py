"""Sums and means."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.op import tensors_in
from oarlock.fusion.memory import axes_by_stride
from oarlock.fusion.recipes.registry import recipe, require
from oarlock.fusion.terms import FLOATS, read, read_sum
from oarlock.fusion.trace import Trace
from oarlock.ops.arguments import integers, reduced_axes

_LONGEST_ROW = 1 << 12


def summed(
    t: Trace, x: torch.Tensor, axes: Sequence[int], dtype: torch.dtype, divisor: int = 1
) -> torch.Tensor:
    """The sum over `axes`, which are kept with size 1. It reads `x` in the order of its memory."""
    require(x.dtype in FLOATS and dtype in FLOATS and x.ndim)
    order = [each for each in axes_by_stride(x) if x.size(each) > 1]
    kept, gone = [at for at in range(x.ndim) if at not in axes], [a for a in order if a in axes]
    kept_shape, count = [x.size(at) for at in kept], math.prod(x.size(at) for at in gone)
    rest = [at for at in axes if at not in gone]
    result = t.empty([1 if at in axes else size for at, size in enumerate(x.shape)], dtype)
    target = result.view(kept_shape)
    if count == x.numel() and count > _LONGEST_ROW and len(order) > 1:
        t.assign((target[..., None], read(_partial_sums(t, x, order)).row_sum() / divisor))
    elif order and order[-1] in axes:
        rows = t.reshape(x.permute(*kept, *rest, *gone), [*kept_shape, count])
        t.assign((target[..., None], read(_shortened(t, rows)).row_sum() / divisor))
    elif sum(size > 1 for size in kept_shape) == 1:
        columns = x.movedim(order[-1], -1)
        t.assign((target.view(-1), read(columns).column_sums() / divisor))
    else:
        layers = t.reshape(x.permute(*rest, *gone, *kept), [count, *kept_shape])
        t.assign((target, read_sum(layers, 0) / divisor))
    return result


def _shortened(t: Trace, rows: torch.Tensor) -> torch.Tensor:
    """Rows with the same sums, which are no longer than the device likes."""
    piece = t.backend.limits.longest_summed_row
    if piece is None or rows.size(-1) <= piece:
        return rows
    count, rest = divmod(rows.size(-1), piece)
    sums = t.empty([*rows.shape[:-1], count + bool(rest)], torch.float32)
    pieces = rows[..., : count * piece].unflatten(-1, (count, piece))
    t.assign((sums[..., :count, None], read(pieces).row_sum()))
    if rest:
        t.assign((sums[..., count:], read(rows[..., -rest:]).row_sum()))
    return _shortened(t, sums)


def _partial_sums(t: Trace, x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """Sums down the innermost axis's columns, which threads can share and which fuse."""
    return t.evaluate(read(x.permute(*set(range(x.ndim)) - set(order), *order)).column_sums())


def _axes(axis: Any, x: torch.Tensor) -> list[int]:
    require(not any(True for _ in tensors_in([axis])))
    axes = reduced_axes(axis, x.ndim)
    require(len(set(axes)) == len(axes))
    return axes


@recipe("sum")
def _sum(t: Trace, x: torch.Tensor, axis: Any, dtype: Any, keepdim: bool) -> torch.Tensor:
    axes = _axes(axis, x)
    total = summed(t, x, axes, x.dtype if dtype is None else dtype.torch_type)
    return total if keepdim else total.squeeze(axes)


@recipe("mean")
def _mean(t: Trace, x: torch.Tensor, axis: Any, keepdim: bool) -> torch.Tensor:
    axes = _axes(axis, x)
    mean = summed(t, x, axes, x.dtype, math.prod(map(x.size, axes)))
    return mean if keepdim else mean.squeeze(axes)


@recipe("sum_to")
def _sum_to(t: Trace, x: torch.Tensor, shape: Any) -> torch.Tensor:
    sizes = integers(shape)
    padded = [1] * (x.ndim - len(sizes)) + sizes
    axes = [at for at, size in enumerate(padded) if size != x.size(at)]
    return t.reshape(summed(t, x, axes, x.dtype) if axes else x, sizes)


def is_global_mean(kind: str, size: Sequence[Any], *options: Any) -> bool:
    """For the arguments of `pool2d` that follow its images."""
    *_, is_adaptive, _ = options
    return kind == "avg" and is_adaptive and list(size) == [1, 1]


@recipe("pool2d")
def global_mean(t: Trace, x: torch.Tensor, *options: Any) -> torch.Tensor:
    require(x.ndim == 4 and is_global_mean(*options))
    *_, is_last, _, _ = options
    axes = [1, 2] if is_last else [2, 3]
    return summed(t, x, axes, x.dtype, math.prod(map(x.size, axes)))
