"""Reading and writing by an index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import as_tensor
from oarlock.exchange.mappings.creation import constant
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    I32s,
    I64s,
    Integers,
    Old,
    paddle_op,
    writes,
)

# Paddle's way to say "as far as it goes".
_END = (1 << 31) - 1
_VALUES = "values=ValueTensor|values|fp32_values|fp64_values|int32_values|int64_values|bool_values"


def _index(
    x: Tensor, axes: Sequence[int], bounds: Sequence[Sequence[Any]], dropped: Sequence[int]
) -> tuple[Any, ...]:
    index: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, *bounds, strict=True):
        if axis in dropped:
            index[axis] = start
        elif isinstance(step, int) and isinstance(end, int) and end * step >= _END * abs(step):
            index[axis] = slice(start, None, step)
        else:
            index[axis] = slice(start, end, step)
    return tuple(index)


@paddle_op()
def _slice(
    input: Tensor,
    starts: Integers,
    ends: Integers,
    *,
    axes: I64s,
    infer_flags: I64s = (),
    decrease_axis: I64s = (),
) -> Any:
    if not isinstance(input, Tensor):  # Older files index an array of tensors with this op.
        return input.item(starts[0]) if decrease_axis else input.part(starts[0], ends[0])
    return input[_index(input, axes, (starts, ends, [1] * len(axes)), decrease_axis)]


@paddle_op("strided_slice", "strided_slice x=Input")
def _strided_slice(
    x: Tensor,
    starts: Integers,
    ends: Integers,
    strides: Integers,
    *,
    axes: I32s,
    decrease_axis: Old = (),
) -> Tensor:
    return x[_index(x, axes, (starts, ends, strides), decrease_axis)]


@paddle_op()
def _crop(x: Tensor, shape: Integers, offsets: Integers) -> Tensor:
    return ops.crop(x, shape, offsets)


@writes("crop")
def _write_crop(x: Tensor, shape: Any, offsets: Any) -> Tensor:
    starts = [0] * x.ndim if offsets is None else numbers_of(offsets)
    sizes = [-1] * x.ndim if shape is None else numbers_of(shape)
    ends = [
        _END if isinstance(n, int) and n == -1 else at + n
        for at, n in zip(starts, sizes, strict=True)
    ]
    return ops.slice(x, range(x.ndim), starts, ends)


@writes("narrow")
def _write_narrow(x: Tensor, axis: int, start: Any, length: Any) -> Tensor:
    return ops.slice(ops.slice(x, [axis], [start], [_END]), [axis], [0], [length])


def _is_picking(item: Any) -> bool:
    return isinstance(item, Tensor) and (item.ndim > 0 or item.dtype is dtypes.bool)


def _axes_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is dtypes.bool:
        return item.ndim
    return 0 if item is None or isinstance(item, str) else 1


def _spelled_out(x: Tensor, index: Sequence[Any]) -> list[Any]:
    """The index without its `...`, and with a tuple of three bounds for each slice."""
    items: list[Any] = []
    for item in index:
        if isinstance(item, str):
            items += [(None, None, None)] * (x.ndim - sum(map(_axes_taken, index)))
        else:
            items.append((item.start, item.stop, item.step) if isinstance(item, slice) else item)
    return items


def _bounds(item: Any) -> tuple[Any, Any, Any]:
    """The start, end and step that select a slice, or the one place that a number names."""
    if isinstance(item, Tensor):
        return item, ops.where(item == -1, _END, item + 1), 1
    if not isinstance(item, tuple):
        return item, item + 1 or _END, 1
    start, end, step = item
    if isinstance(step, Tensor) and (start is None or end is None):
        first, last = ops.where(step < 0, _END, 0), ops.where(step < 0, -_END, _END)
    else:
        first, last = (_END, -_END) if isinstance(step, int) and step < 0 else (0, _END)
    start, end = first if start is None else start, last if end is None else end
    start, end = (max(-_END, min(n, _END)) if isinstance(n, int) else n for n in (start, end))
    return start, end, 1 if step is None else step


def _is_whole(item: Any) -> bool:
    return isinstance(item, tuple) and all(each is None for each in item)


def _sliced(x: Tensor, items: dict[int, Any], drops: bool) -> Tensor:
    if not items:
        return x
    starts, ends, steps = map(list, zip(*map(_bounds, items.values()), strict=True))
    if not all(type(step) is int and step == 1 for step in steps):
        return _strided_slice(x, starts, ends, steps, list(items))
    flags = [1 if type(a) is type(b) is int else -1 for a, b in zip(starts, ends, strict=True)]
    return _slice(x, starts, ends, list(items), flags, list(items) if drops else [])


@writes("slice")
def _write_slice(x: Tensor, index: Sequence[Any]) -> Tensor:
    items = _spelled_out(x, index)
    taking = [item for item in items if item is not None]
    # Apart from the ranges, since Paddle cannot drop an axis of what turns out to be empty.
    x = _sliced(x, {at: n for at, n in enumerate(taking) if not isinstance(n, tuple)}, drops=True)
    ranges = enumerate(item for item in taking if isinstance(item, tuple))
    x = _sliced(x, {at: item for at, item in ranges if not _is_whole(item)}, drops=False)
    kept = [item for item in items if item is None or isinstance(item, tuple)]
    added = [at for at, item in enumerate(kept) if item is None]
    return x.unsqueeze(added) if added else x


@writes("index_elementwise_get")
def _write_picked(x: Tensor, index: Sequence[Any]) -> Tensor:
    """Slices first, and then gathers along the axes that tensors pick from."""
    basic: list[Any] = []
    picks: dict[int, Tensor] = {}
    for item in _spelled_out(x, index):
        axis = sum(each is None or isinstance(each, tuple) for each in basic)
        if not _is_picking(item):
            basic.append(item)
            continue
        is_mask = item.dtype is dtypes.bool
        found = (
            ops.nonzero(item if item.ndim else item.reshape([1])).unbind(1) if is_mask else [item]
        )
        basic += [(None, None, None) if item.ndim else None] * len(found)
        picks |= enumerate(found, axis)
    x, axes = _write_slice(x, basic), list(picks)
    coordinates = ops.broadcast_tensors([each.astype(dtypes.int64) for each in picks.values()])
    if len(axes) == 1 and coordinates[0].ndim == 1:
        return ops.index_select(x, coordinates[0], axes[0])
    found = ops.gather_nd(x.moveaxis(axes, list(range(len(axes)))), ops.stack(coordinates, -1))
    if axes != list(range(axes[0], axes[0] + len(axes))):
        return found
    rank = coordinates[0].ndim
    return found.moveaxis(list(range(rank)), list(range(axes[0], axes[0] + rank)))


# Writing to a part


def _with_part(
    x: Tensor, value: Tensor, axes: Any, bounds: Any, dropped: Any, added: Any
) -> Tensor:
    index = list(_index(x, axes, bounds, dropped))
    kept = [at for at, item in enumerate(index) if isinstance(item, slice)]
    for count, axis in enumerate(added):
        before = sum(each < axis for each in range(x.ndim + len(added)) if each not in added)
        index.insert(before + count, None)
    while value.ndim > len(kept) + len(added):
        value = value.squeeze(0)
    x = x.clone()
    x[tuple(index)] = value
    return x


@paddle_op("set_value", f"set_value x=Input {_VALUES}")
def _set_value(
    x: Tensor,
    starts: Integers = (),
    ends: Integers = (),
    steps: Integers = (),
    *,
    axes: I64s = (),
    decrease_axes: I64s = (),
    none_axes: I64s = (),
    shape: I64s = (),
    values: Old = (),
    dtype: Old = None,
) -> Tensor:
    value = values if isinstance(values, Tensor) else constant(values, shape, x.dtype)
    return _with_part(x, value, axes, (starts, ends, steps), decrease_axes, none_axes)


@paddle_op()
def _set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Integers,
    ends: Integers,
    steps: Integers,
    *,
    axes: I64s,
    decrease_axes: I64s = (),
    none_axes: I64s = (),
) -> Tensor:
    return _with_part(x, values, axes, (starts, ends, steps), decrease_axes, none_axes)


@writes("set_value_")
def with_value(x: Tensor, index: Sequence[Any], value: Any) -> Tensor:
    value, items = as_tensor(value, x.dtype), _spelled_out(x, index)
    is_mask = len(items) == 1 and getattr(items[0], "dtype", None) is dtypes.bool
    if is_mask and items[0].ndim == x.ndim and not value.ndim:
        return ops.where(items[0], value, x)
    read = _write_picked if any(map(_is_picking, items)) else _write_slice
    while value.ndim > read(x, index).ndim:
        value = value.squeeze(0)
    if read is _write_picked or not x.ndim or any(each is None for each in items):
        positions = read(element_indices(x), index)
        return put(x, positions, value.expand(ops.sizes_of(positions)))
    items = items or [(None, None, None)]
    starts, ends, steps = map(list, zip(*map(_bounds, items), strict=True))
    dropped = [axis for axis, item in enumerate(items) if not isinstance(item, tuple)]
    return _set_value_with_tensor(x, value, starts, ends, steps, [*range(len(items))], dropped)


@writes("element_indices")
def element_indices(x: Tensor) -> Tensor:
    return ops.arange(x.size).reshape(ops.sizes_of(x))


@writes("put_")
def put(x: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    # Paddle's kernel lacks bools.
    flat, updates = (
        each.flatten() + 0 if each.dtype is dtypes.bool else each.flatten() for each in (x, values)
    )
    return ops.scatter(flat, positions.flatten(), updates).reshape(ops.sizes_of(x))
