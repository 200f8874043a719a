"""Ops that rearrange a tensor and share its memory where they can.

They are never cast, since a write through the result has to reach the input.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.access import become
from oarlock.core.declare import composite, front, op
from oarlock.core.methods import OpMethods
from oarlock.core.op import Effect, Gradients, Precision, Trait
from oarlock.core.row_major import with_usual_strides
from oarlock.core.symbols import Extent, exact_quotient, is_at_least, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Axes, Axis, DTypeLike, Number, ShapeLike
from oarlock.ops.arguments import are_plain, axis_index, integers, plain, spread_sizes
from oarlock.ops.assembly import slice_shapes, stack
from oarlock.ops.conversion import to_tensor
from oarlock.ops.queries import shape_of, sizes_of
from oarlock.ops.sizing import (
    Shape,
    Shaped,
    Stated,
    diagonal_shape,
    element_count,
    is_known,
    like_first,
    numbers_in,
    with_size,
)

_view = functools.partial(op, precision=Precision.EXEMPT, effect=Effect.VIEW)
_internal_view = functools.partial(_view, function=False, method=False)


def _resolved_shape(x: torch.Tensor, shape: ShapeLike) -> list[int]:
    sizes = integers(shape)
    if 0 not in sizes or x.numel() == 0:
        return sizes
    if 0 in sizes[x.ndim :]:
        raise ValueError(f"a 0 in {sizes} copies that axis of x, which has only {x.ndim}")
    return [size or x.shape[axis] for axis, size in enumerate(sizes)]


def _new_shape(x: Shaped, shape: Sequence[Extent]) -> Shape:
    """A 0 is taken to copy a size, which it does unless `x` is empty."""
    runs = {element_count(x.shape[a:b]) for a, b in itertools.combinations(range(x.ndim + 1), 2)}

    def size(axis: int, asked: Extent) -> Extent:
        if is_known(asked):
            return x.shape[axis] if asked == 0 and x.numel != 0 and axis < x.ndim else asked
        # One that turns out to be 0 or -1 means something else, unless it is a factor of the count.
        is_factor = is_at_least(asked, 0) and exact_quotient(x.numel, asked) is not None
        return asked if is_factor or asked in runs else new_size()

    sizes = list(itertools.starmap(size, enumerate(shape)))
    if -1 in sizes:
        left, others = list(x.shape), []
        for each in sizes:
            if each in left:
                left.remove(each)
            elif each != -1:
                others.append(each)
        sizes[sizes.index(-1)] = element_count(left) // element_count(others)
    return tuple(sizes)


def _reshaped_gradient(g: Tensor, out: Tensor, x: Tensor, *attributes: Any) -> Gradients:
    return {"x": lambda: reshaped(g, shape_of(x))}


@_internal_view(
    ir_name="reshape",
    legacy="reshape2",
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_new_shape,
    gradient=_reshaped_gradient,
)
def reshaped(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    sizes = _resolved_shape(x, shape)
    return x.reshape(*sizes) if sizes else x.reshape(())  # PyTorch is slow to read a list.


@composite()
def reshape(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor:
    """`x` in a new shape, in which -1 takes what is left and 0 copies the size of that axis.

    It shares the memory of `x`, unless `x` is a view whose strides cannot give that shape.

    >>> paddle.ones([2, 3, 4]).reshape([0, -1]).shape
    paddle.Size([2, 12])
    """
    return reshaped(x, spread_sizes(shape, sizes))


@composite()
def reshape_(x: Tensor, shape: ShapeLike, *sizes: Any, name: str | None = None) -> Tensor:
    """`reshape`, applied to the tensor itself."""
    become(x, reshape(x, shape, *sizes))
    return x


@_internal_view(
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE, sizes=_new_shape, gradient=_reshaped_gradient
)
def view_shape(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    return x.view(_resolved_shape(x, shape))


@_internal_view(
    sizes=lambda x, dtype: (*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize)
)
def view_dtype(x: torch.Tensor, dtype: DTypeLike) -> torch.Tensor:
    wanted = dtypes.torch_dtype(dtype)
    if wanted is x.dtype:
        return x.view_as(x)
    return (with_usual_strides(x) if x.is_contiguous() else x).view(wanted)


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


@_view(
    function=False,
    traits=Trait.REARRANGES,
    sizes=like_first,
    gradient=lambda g, out, x, *rest: {"x": lambda: g},
)
def contiguous(x: torch.Tensor) -> torch.Tensor:
    """`x` with its elements in row-major order: `x` itself if they already are."""
    return x.contiguous()


def _flat_shape(x: Shaped, start_axis: int, stop_axis: int) -> Shape:
    merged = element_count(x.shape[start_axis : stop_axis + 1])
    return (*x.shape[:start_axis], merged, *x.shape[stop_axis + 1 :]) if x.ndim else (1,)


@_view(
    legacy="flatten_contiguous_range",
    inplace=True,
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_flat_shape,
    gradient=_reshaped_gradient,
)
def flatten(x: torch.Tensor, start_axis: Axis = 0, stop_axis: Axis = -1) -> torch.Tensor:
    """`x` with the axes from `start_axis` to `stop_axis`, inclusive, merged into one.

    >>> paddle.ones([2, 3, 4]).flatten(1).shape
    paddle.Size([2, 12])
    """
    start, stop = axis_index(start_axis, x.ndim), axis_index(stop_axis, x.ndim) + 1
    if start >= stop:
        raise ValueError(f"start_axis {start_axis} comes after stop_axis {stop_axis}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def _unflattened_shape(x: Shaped, axis: int, shape: Sequence[Extent]) -> Shape:
    sizes = [each if each == -1 or is_at_least(each, 0) else new_size() for each in shape]
    if -1 in sizes:
        sizes[sizes.index(-1)] = x.shape[axis] // -element_count(sizes)
    return with_size(x.shape, axis, *sizes)


@_view(
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=_unflattened_shape,
    gradient=_reshaped_gradient,
)
def unflatten(x: torch.Tensor, axis: Axis, shape: ShapeLike) -> torch.Tensor:
    """`x` with `axis` divided into axes of the sizes in `shape`."""
    return x.unflatten(axis_index(axis, x.ndim), integers(shape))


def _squeezed_type(x: Shaped, axis: Sequence[int] | None) -> Stated | None:
    """An unknown size is taken to be 1 if its axis is named, and else not. A run checks that."""
    if is_known(*x.shape) or not all(0 <= each < x.ndim for each in axis or ()):
        return None
    if not axis:
        return Stated(tuple(size for size in x.shape if size != 1), x.dtype)
    gone = {at for at in axis if x.shape[at] == 1 or not is_known(x.shape[at])}
    return Stated(tuple(size for at, size in enumerate(x.shape) if at not in gone), x.dtype)


@_view(
    legacy="squeeze2",
    inplace=True,
    traits=Trait.REARRANGES | Trait.RANK_VARIES,
    stated=_squeezed_type,
    gradient=_reshaped_gradient,
)
def squeeze(x: torch.Tensor, axis: Axes = None) -> torch.Tensor:
    """`x` without its axes of size 1: all of them, or those among `axis`.

    A named axis of another size is left alone. The memory is shared.

    >>> paddle.ones([1, 3, 1]).squeeze([0, 1]).shape
    paddle.Size([3, 1])
    """
    axes = set() if axis is None else {axis_index(each, x.ndim) for each in integers(axis)}
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


def _unsqueezed_shape(x: Shaped, axis: Any) -> Shape | None:
    sizes, axes = list(x.shape), numbers_in(axis)
    if not is_known(*axes):
        return None
    for each in axes:
        sizes.insert(each % (len(sizes) + 1), 1)
    return tuple(sizes)


@_view(
    legacy="unsqueeze2",
    inplace=True,
    traits=Trait.REARRANGES,
    sizes=_unsqueezed_shape,
    gradient=_reshaped_gradient,
)
def unsqueeze(x: torch.Tensor, axis: Any) -> torch.Tensor:
    """`x` with an axis of size 1 inserted at each of `axis` in turn.

    A negative axis counts from the end of the result. The memory is shared.

    >>> paddle.ones([2, 3]).unsqueeze([0, -1]).shape
    paddle.Size([1, 2, 3, 1])
    """
    for each in integers(axis):
        x = x.unsqueeze(axis_index(each, x.ndim + 1))
    return x


def _permuted_gradient(g: Tensor, out: Tensor, x: Tensor, perm: Any) -> Gradients:
    return {"x": lambda: transpose(g, np.argsort(perm).tolist())} if are_plain(perm) else None


@_internal_view(
    ir_name="transpose",
    legacy="transpose2",
    traits=Trait.REARRANGES,
    sizes=lambda x, perm: tuple(x.shape[each] for each in perm),
    gradient=_permuted_gradient,
)
def permuted(x: torch.Tensor, perm: Axes) -> torch.Tensor:
    return x.permute([axis_index(each, x.ndim) for each in integers(perm)])


@composite(aliases=("swapaxes", "swapdims"))
def transpose(x: Tensor, perm: Any, *other: Any, name: str | None = None) -> Tensor:
    """`x` with its axes in the order `perm`. Given two ints instead, it swaps those axes.

    Axis `i` of the result is axis `perm[i]` of `x`. The memory is shared.

    >>> paddle.ones([2, 3, 4]).transpose([2, 0, 1]).shape
    paddle.Size([4, 2, 3])
    """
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
    become(x, transpose(x, perm, *other))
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
    become(input, t(input))
    return input


def _moved_shape(x: Shaped, source: Sequence[int], destination: Sequence[int]) -> Shape:
    numbered = np.empty(range(1, x.ndim + 1), np.dtype([]))  # It takes no memory.
    return tuple(x.shape[each - 1] for each in np.moveaxis(numbered, source, destination).shape)


@_view(traits=Trait.REARRANGES, sizes=_moved_shape)
def moveaxis(
    x: torch.Tensor, source: int | Sequence[int], destination: int | Sequence[int]
) -> torch.Tensor:
    """`x` with the axes `source` moved to `destination`, and the others kept in order."""
    return x.movedim(integers(source), integers(destination))


@_view(sizes=diagonal_shape)
def diagonal(x: torch.Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> torch.Tensor:
    """The diagonals over two axes, along a new last axis."""
    return x.diagonal(offset, axis_index(axis1, x.ndim), axis_index(axis2, x.ndim))


@_view(
    traits=Trait.REARRANGES | Trait.KEEPS_DTYPE,
    sizes=lambda x, axis: slice_shapes(x, axis, None),
    gradient=lambda seeds, outs, x, axis: {"input": lambda: stack(seeds, axis)},
)
def unbind(input: torch.Tensor, axis: Axis = 0) -> list[torch.Tensor]:
    """The slices of `input` along `axis`, each without that axis."""
    return list(input.unbind(axis_index(axis, input.ndim)))


@composite()
def ravel(input: Tensor) -> Tensor:
    """`input` as a vector."""
    return flatten(input)


@_view(sizes=lambda x, dim, length: with_size(x.shape, dim, length))
def narrow(input: torch.Tensor, dim: Axis, start: Number, length: Number) -> torch.Tensor:
    """`length` slices along `dim`, from `start` on."""
    return input.narrow(axis_index(dim, input.ndim), int(start), int(length))


@_view(sizes=lambda x, shape: tuple(shape))
def as_strided(
    x: torch.Tensor, shape: Sequence[int], stride: Sequence[int], offset: int = 0
) -> torch.Tensor:
    """The memory under `x`, read with other strides from `offset` bytes after its start."""
    if offset % x.itemsize:
        raise ValueError(f"offset counts bytes, so must be a multiple of {x.itemsize}: {offset}")
    geometry = integers(shape), integers(stride), offset // x.itemsize
    return _overlapping(lambda whole: whole.as_strided(*geometry), x)


@_internal_view(
    ir_name="tensor_unfold",
    sizes=lambda x, axis, size, step: (
        *with_size(x.shape, axis, (x.shape[axis] - size) // step + 1),
        size,
    ),
)
def sliding_windows(x: torch.Tensor, axis: Axis, size: int, step: int) -> torch.Tensor:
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
