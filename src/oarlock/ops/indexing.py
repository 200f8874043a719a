"""`x[index]` and `x[index] = value`.

An index reaches its op as a list of plain values and operands. Lists and arrays become tensors,
`...` becomes a string, and a slice with a tensor for a bound becomes `(start, stop, step)`.
"""

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.declare import composite, internal_op
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.symbols import Extent, greatest, is_at_least, least, new_size
from oarlock.core.tensor import Tensor
from oarlock.core.typing import Scalar, ShapeLike
from oarlock.ops.arguments import axis_index, integers
from oarlock.ops.conversion import to_tensor
from oarlock.ops.fills import fill_number, fill_tensor
from oarlock.ops.promotion import widened_for_backward
from oarlock.ops.queries import shape_of
from oarlock.ops.ranges import axes_taken, in_bounds
from oarlock.ops.sizing import Shape, Shaped, broadcast_of, ceil_divided, is_known, numbers_in

_Slice = builtins.slice
_WHOLE = _Slice(None)
_ELLIPSIS = "..."
_PLAIN_BOUNDS = frozenset((int, type(None)))


def _encoded(x: Tensor, index: Any) -> tuple[list[Any], bool]:
    """The index as an op takes it, and whether it picks elements that no view could."""
    items, picks = [], False
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) is _Slice:
            if not {type(item.start), type(item.stop), type(item.step)} <= _PLAIN_BOUNDS:
                item = tuple(_encoded_bound(each) for each in (item.start, item.stop, item.step))
        elif item is Ellipsis:
            item = _ELLIPSIS
        elif item is not None and type(item) is not int:
            item = int(item) if isinstance(item, np.integer) else _index_tensor(item, x)
            picks |= isinstance(item, Tensor) and (item.ndim > 0 or item.dtype is dtypes.bool)
        items.append(item)
    return items, picks


def _encoded_bound(bound: Any) -> Any:
    return bound if bound is None or isinstance(bound, Tensor) else operator.index(bound)


def _index_tensor(item: Any, x: Tensor) -> Tensor:
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = to_tensor(item, place=x.place)
        item = (
            item.astype(dtypes.int64) if item.size == 0 and item.dtype.is_floating_point else item
        )
    elif isinstance(item, int):
        item = to_tensor(int(item), place=x.place)
    if not isinstance(item, Tensor):
        raise IndexError(f"cannot index a tensor with {type(item).__name__} {item!r}")
    if item.dtype.is_floating_point:
        raise IndexError(f"an index must hold integers or booleans, got {item.dtype}")
    # PyTorch would read uint8 as a mask.
    return item if item.dtype in (dtypes.bool, dtypes.int32) else item.astype(dtypes.int64)


def _decoded(index: Sequence[Any]) -> tuple[tuple[Any, ...], bool]:
    """The index as Python writes it, and whether a slice in it runs backwards."""
    items, backwards = [], False
    for item in index:
        if type(item) is tuple:
            item = _Slice(*(None if each is None else operator.index(each) for each in item))
        elif type(item) is str:
            item = Ellipsis
        if type(item) is _Slice and item.step is not None and item.step < 0:
            backwards = True
        items.append(item)
    return tuple(items), backwards


def _read(x: torch.Tensor, index: Sequence[Any]) -> torch.Tensor:
    items, backwards = _decoded(index)
    if not backwards:
        return x[items]
    # PyTorch has no negative strides, so those slices are taken forwards and flipped.
    unnamed = x.ndim - sum(map(axes_taken, items))
    if unnamed < 0:
        raise IndexError(f"too many indices for a tensor of {x.ndim} dimensions")
    axis, rest = 0, []
    for item in items:
        if type(item) is _Slice and (item.step or 1) < 0:
            chosen = range(x.shape[axis])[item][::-1]
            forwards = _Slice(chosen.start, chosen.stop, chosen.step) if chosen else _Slice(0)
            x, item = x[(*[_WHOLE] * axis, forwards)].flip(axis), _WHOLE
        axis += unnamed if item is Ellipsis else axes_taken(item)
        rest.append(item)
    return x[tuple(rest)]


def _slice_length(size: Extent, bounds: Sequence[Any]) -> Extent:
    start, stop, step = (None if each is None else numbers_in(each)[0] for each in bounds)
    if is_known(size, start, stop, step):
        return len(range(cast(int, size))[start:stop:step])
    if step is not None and not is_known(step):
        return new_size()
    if start is None and stop is None:
        return ceil_divided(size, abs(step or 1))

    def clamped(bound: Extent) -> Extent | None:
        if is_at_least(bound, 0):
            return least(bound, size)
        return greatest(size + bound, 0) if is_at_least(-bound, 1) else None

    first, last = clamped(0 if start is None else start), clamped(size if stop is None else stop)
    if first is None or last is None or (step or 1) < 0:
        return new_size()
    return ceil_divided(greatest(last - first, 0), step or 1)


def _indexed_shape(x: Shaped, index: Sequence[Any]) -> Shape:
    def taken(item: Any) -> int:
        is_mask = isinstance(item, Shaped) and item.dtype is dtypes.bool
        return item.ndim if is_mask else int(item is not None and item != _ELLIPSIS)

    left, unnamed = iter(x.shape), x.ndim - sum(map(taken, index))
    sizes: list[Extent] = []
    # The shape of each index that picks elements, and how many axes of the result come before it.
    picks: list[Shape] = []
    places: set[int] = set()
    for item in index:
        own = [*itertools.islice(left, unnamed if item == _ELLIPSIS else taken(item))]
        if item is None or item == _ELLIPSIS:
            sizes += [1] if item is None else own
        elif isinstance(item, _Slice | tuple):
            bounds = item if isinstance(item, tuple) else (item.start, item.stop, item.step)
            sizes.append(_slice_length(own[0], bounds))
        elif isinstance(item, Shaped) and (item.ndim or item.dtype is dtypes.bool):
            picks.append((new_size(),) if item.dtype is dtypes.bool else item.shape)
            places.add(len(sizes))
    at = places.pop() if len(places) == 1 else 0
    return (*sizes[:at], *broadcast_of(*picks), *sizes[at:], *left)


@internal_op(
    precision=Precision.EXEMPT, traits=Trait.KEEPS_DTYPE, sizes=lambda grad, shape: tuple(shape)
)
def slice_backward(grad: torch.Tensor, shape: ShapeLike, index: Sequence[Any]) -> torch.Tensor:
    return _store(grad.new_zeros(integers(shape)), index, grad)


@internal_op(
    ir_name="slice",
    legacy="strided_slice",
    precision=Precision.EXEMPT,
    effect=Effect.VIEW,
    traits=Trait.REARRANGES,
    sizes=_indexed_shape,
    gradient=lambda g, out, x, index: {"x": lambda: slice_backward(g, shape_of(x), index)},
)
def sliced(x: torch.Tensor, index: Sequence[Any]) -> torch.Tensor:
    return _read(x, index)


@internal_op(ir_name="index_elementwise_get", precision=Precision.EXEMPT, sizes=_indexed_shape)
def picked(x: torch.Tensor, index: Sequence[Any]) -> torch.Tensor:
    return _read(widened_for_backward(x), in_bounds(x, index)).to(x.dtype)


def _store(x: torch.Tensor, index: Sequence[Any], value: torch.Tensor | Scalar) -> torch.Tensor:
    index = in_bounds(x, index)
    items, backwards = _decoded(index)
    if backwards:
        positions = _read(torch.arange(x.numel(), device=x.device).view(x.shape), index)
        items = torch.unravel_index(positions, x.shape)
    if isinstance(value, torch.Tensor):
        x[items] = fill_tensor(value, x.dtype, x.device)
    else:
        x[items] = fill_number(value, x.dtype)
    return x


@internal_op(ir_name="set_value_", writes=("x",), traits=Trait.ONLY_WRITES)
def store_(x: torch.Tensor, index: Sequence[Any], value: torch.Tensor | Scalar) -> torch.Tensor:
    # The source may overlap the target, as in `x[1:] = x[:-1]`.
    if isinstance(value, torch.Tensor) and value.untyped_storage() is x.untyped_storage():
        value = value.clone()
    return _store(x, index, value)


@composite()
def __getitem__(x: Tensor, index: Any) -> Tensor:
    """NumPy's indexing. Ints, forward slices, None and `...` give a view."""
    items, picks = _encoded(x, index)
    return picked(x, items) if picks else sliced(x, items)


@composite()
def __setitem__(x: Tensor, index: Any, value: Any) -> None:
    """Stores `value`, broadcast and converted, in the indexed elements. Gradients flow to it."""
    if not isinstance(value, Tensor | int | float | complex):
        value = to_tensor(value, x.dtype, x.place)
    store_(x, _encoded(x, index)[0], value)


@composite()
def slice(input: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor:
    """`input[start:end]` along each of `axes`."""
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


@composite()
def strided_slice(
    x: Tensor,
    axes: Sequence[int],
    starts: ShapeLike,
    ends: ShapeLike,
    strides: ShapeLike,
    name: str | None = None,
) -> Tensor:
    """`x[start:end:stride]` along each of `axes`."""
    return x[index_of_slices(x, axes, starts, ends, strides)]


def index_of_slices(
    x: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike, strides: ShapeLike
) -> tuple[Any, ...]:
    if not len(axes) == len(starts) == len(ends) == len(strides):
        raise ValueError(f"each of the axes {list(axes)} needs one start, end and stride")
    index = [_WHOLE] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        index[axis_index(axis, x.ndim)] = _Slice(*bounds)
    return tuple(index)
