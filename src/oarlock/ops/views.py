"""Ops that rearrange a tensor and share its memory where they can.

They are never cast, since a write through the result has to reach the input.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite, front, op
from oarlock.core.methods import OpMethods
from oarlock.core.op import Effect, Precision
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, DTypeLike, ShapeLike
from oarlock.ops.arguments import axis_index, integers, plain, spread_sizes
from oarlock.ops.conversion import to_tensor
from oarlock.ops.queries import sizes_of

_view = functools.partial(op, precision=Precision.EXEMPT, effect=Effect.VIEW)
_internal_view = functools.partial(_view, function=False, method=False)


def _resolved_shape(x: torch.Tensor, shape: ShapeLike) -> list[int]:
    sizes = integers(shape)
    if 0 not in sizes or x.numel() == 0:
        return sizes
    if 0 in sizes[x.ndim :]:
        raise ValueError(f"a 0 in {sizes} copies that axis of x, which has only {x.ndim}")
    return [size or x.shape[axis] for axis, size in enumerate(sizes)]


@_internal_view(ir_name="reshape", legacy="reshape2")
def reshaped(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    return x.reshape(_resolved_shape(x, shape))


@composite()
def reshape(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor:
    """`x` in a new shape, in which -1 takes what is left and 0 copies the size of that axis."""
    return reshaped(x, spread_sizes(shape, sizes))


@composite()
def reshape_(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor:
    """`reshape`, applied to the tensor itself."""
    x._become(reshape(x, shape, *sizes))
    return x


@_internal_view()
def view_shape(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    return x.view(_resolved_shape(x, shape))


@_internal_view()
def view_dtype(x: torch.Tensor, dtype: DTypeLike) -> torch.Tensor:
    wanted = dtypes.torch_dtype(dtype)
    return x.view_as(x) if wanted is x.dtype else x.view(wanted)


@composite()
def view(x: Tensor, shape_or_dtype: Any, *sizes: Any, name: str | None = None) -> Tensor:
    """The same memory in another shape, or read as another dtype. It never copies."""
    if isinstance(shape_or_dtype, str | dtypes.dtype | np.dtype | type):
        return view_dtype(x, dtypes.as_dtype(shape_or_dtype))
    return view_shape(x, spread_sizes(shape_or_dtype, sizes))


@composite()
def view_as(x: Tensor, other: Tensor, name: str | None = None) -> Tensor:
    """The same memory in the shape of `other`."""
    return view(x, sizes_of(other))


@_view(function=False)
def contiguous(x: torch.Tensor) -> torch.Tensor:
    """`x` with its elements in row-major order: `x` itself if they already are."""
    return x.contiguous()


@_view(legacy="flatten_contiguous_range", inplace=True)
def flatten(x: torch.Tensor, start_axis: int = 0, stop_axis: int = -1) -> torch.Tensor:
    """`x` with the axes from `start_axis` to `stop_axis`, inclusive, merged into one."""
    start, stop = axis_index(start_axis, x.ndim), axis_index(stop_axis, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


@_view()
def unflatten(x: torch.Tensor, axis: int, shape: ShapeLike) -> torch.Tensor:
    """`x` with `axis` divided into axes of the sizes in `shape`."""
    return x.unflatten(axis_index(axis, x.ndim), integers(shape))


@_view(legacy="squeeze2", inplace=True)
def squeeze(x: torch.Tensor, axis: Axes = None) -> torch.Tensor:
    """`x` without its axes of size 1: all of them, or those among `axis`."""
    axes = set() if axis is None else {axis_index(each, x.ndim) for each in integers(axis)}
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


@_view(legacy="unsqueeze2", inplace=True)
def unsqueeze(x: torch.Tensor, axis: int | Sequence[int] | torch.Tensor) -> torch.Tensor:
    """`x` with an axis of size 1 inserted at each of `axis` in turn."""
    for each in integers(axis):
        x = x.unsqueeze(axis_index(each, x.ndim + 1))
    return x


@_internal_view(ir_name="transpose", legacy="transpose2")
def permuted(x: torch.Tensor, perm: Sequence[int]) -> torch.Tensor:
    return x.permute([axis_index(each, x.ndim) for each in perm])


@composite(aliases=("swapaxes", "swapdims"))
def transpose(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor:
    """`x` with its axes in the order `perm`. Given two ints instead, it swaps those axes."""
    if not isinstance(perm, int | np.integer):
        return permuted(x, plain(perm))
    if len(other) != 1:
        raise TypeError("transpose takes a list of all the axes, or two axes to swap")
    order = list(range(x.ndim))
    if order:
        first, second = axis_index(perm, x.ndim), axis_index(other[0], x.ndim)
        order[first], order[second] = second, first
    return permuted(x, order)


@composite()
def transpose_(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor:
    """`transpose`, applied to the tensor itself."""
    x._become(transpose(x, perm, *other))
    return x


@composite()
def permute(input: Tensor, dims: Any, *more: int) -> Tensor:
    """`input` with its axes in the order `dims`."""
    return permuted(input, [dims, *more] if isinstance(dims, int) else plain(dims))


def _reversed_axes(x: Tensor) -> Tensor:
    """The tensor with its axes in reverse order."""
    return permuted(x, list(reversed(range(x.ndim))))


@composite()
def matrix_transpose(x: Tensor, name: str | None = None) -> Tensor:
    """`x` with its last two axes swapped."""
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose needs at least 2 dimensions, got {x.ndim}")
    return transpose(x, -2, -1)


def _last_axes_swapped(x: Tensor) -> Tensor:
    """The tensor with its last two axes swapped."""
    return matrix_transpose(x)


for _name, _getter in {"T": _reversed_axes, "mT": _last_axes_swapped}.items():
    setattr(OpMethods, _name, property(_getter))


@composite()
def t(input: Tensor, name: str | None = None) -> Tensor:
    """The transpose of a matrix. A vector or a number stays as it is."""
    if input.ndim > 2:
        raise ValueError(f"t takes at most 2 dimensions, got {input.ndim}: use transpose")
    return _reversed_axes(input)


@composite()
def t_(input: Tensor, name: str | None = None) -> Tensor:
    """`t`, applied to the tensor itself."""
    input._become(t(input))
    return input


@_view()
def moveaxis(
    x: torch.Tensor, source: int | Sequence[int], destination: int | Sequence[int]
) -> torch.Tensor:
    """`x` with the axes `source` moved to `destination`, and the others kept in order."""
    return x.movedim(integers(source), integers(destination))


@_view()
def diagonal(x: torch.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> torch.Tensor:
    """The diagonals over two axes, along a new last axis."""
    return x.diagonal(offset, axis_index(axis1, x.ndim), axis_index(axis2, x.ndim))


@_view()
def unbind(input: torch.Tensor, axis: int = 0) -> list[torch.Tensor]:
    """The slices of `input` along `axis`, each without that axis."""
    return list(input.unbind(axis_index(axis, input.ndim)))


@composite()
def ravel(input: Tensor) -> Tensor:
    """`input` as a vector."""
    return flatten(input)


@_view()
def narrow(input: torch.Tensor, dim: int, start: int | torch.Tensor, length: int) -> torch.Tensor:
    """`length` slices along `dim`, from `start` on."""
    return input.narrow(axis_index(dim, input.ndim), int(start), int(length))


@_view()
def as_strided(
    x: torch.Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0
) -> torch.Tensor:
    """The memory under `x`, read with other strides from `offset` bytes after its start."""
    if offset % x.itemsize:
        raise ValueError(f"offset counts bytes, so must be a multiple of {x.itemsize}: {offset}")
    geometry = integers(shape), integers(stride), offset // x.itemsize
    return _overlapping(lambda whole: whole.as_strided(*geometry), x)


@_internal_view(ir_name="tensor_unfold")
def sliding_windows(x: torch.Tensor, axis: int, size: int, step: int) -> torch.Tensor:
    along = axis_index(axis, x.ndim)
    return _overlapping(lambda whole: whole.unfold(along, size, step), x)


def _overlapping(take: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """`take(x)`, a view that may show an element many times. Its gradient is summed in float32."""
    view = take(x)
    if x.dtype not in dtypes.HALF_TYPES or view.grad_fn is None:
        return view
    cells, geometry = x.untyped_storage().nbytes() // 2, (x.shape, x.stride(), x.storage_offset())

    def summed_wide(gradients: Any, seeds: Any) -> Any:
        if seeds[0] is None:
            return None
        is_recorded, seed = torch.is_grad_enabled(), seeds[0].float()
        with torch.enable_grad():
            twin = seed.new_empty(cells).as_strided(*geometry).requires_grad_()
            (gradient,) = torch.autograd.grad(take(twin), twin, seed, create_graph=is_recorded)
        return (gradient.to(seeds[0].dtype),)

    view.grad_fn.register_hook(summed_wide)
    return view


@front()
def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """The windows of `size` elements along `axis`, `step` apart, each along a new last axis."""
    return sliding_windows(x, axis, size, step)


def _declare_at_least(rank: int, added_axes: dict[int, list[int]]) -> None:
    def at_least(*inputs: Any, name: str | None = None) -> Any:
        if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
            is_list_of_tensors = inputs[0] and all(isinstance(each, Tensor) for each in inputs[0])
            inputs = tuple(inputs[0]) if is_list_of_tensors else inputs
        tensors = [each if isinstance(each, Tensor) else to_tensor(each) for each in inputs]
        results = [unsqueeze(x, added_axes[x.ndim]) if x.ndim < rank else x for x in tensors]
        return results[0] if len(results) == 1 else results

    at_least.__name__ = at_least.__qualname__ = f"atleast_{rank}d"
    at_least.__doc__ = f"Each input with axes of size 1 added, until it has {rank}."
    composite()(at_least)


_declare_at_least(1, {0: [0]})
_declare_at_least(2, {0: [0, 1], 1: [0]})
_declare_at_least(3, {0: [0, 1, 2], 1: [0, 2], 2: [2]})
