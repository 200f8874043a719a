"""Joining, splitting and repeating."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.graph import MOST_PARTS
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    I32,
    I64,
    I64s,
    Integers,
    Number,
    Old,
    Tensors,
    both_ways,
    paddle_op,
    writes,
)
from oarlock.ops.sizing import broadcast_of


def _of_one_dtype(xs: Sequence[Tensor]) -> list[Tensor]:
    widest = max((each.dtype for each in xs), key=lambda dtype: dtype.itemsize)
    return [each.astype(widest) for each in xs]


@paddle_op()
def _concat(x: Tensors, axis: Number = 0) -> Tensor:
    # Paddle skips a tensor that has no elements, whatever its rank.
    return ops.concat([each for each in x if each.shape != [0]] or x, axis)


_stack = both_ways("stack", x=Tensors, axis=(I32, 0))
writes("concat")(lambda x, axis: _concat(_of_one_dtype(x), axis))
writes("stack")(lambda x, axis: _stack(_of_one_dtype(x), axis))
writes("appended")(lambda flat, x: ops.concat([flat, x.flatten()]))


def _checked_count(count: int) -> int:
    if count > MOST_PARTS:
        raise ValueError(f"it splits a tensor into more than {MOST_PARTS} parts")
    return count


@paddle_op()
def _split(x: Tensor, sections: Integers = (), axis: Number = 0, *, num: Old = 0) -> list[Tensor]:
    return ops.split(x, _checked_count(num) or sections, axis)


@paddle_op()
def _split_with_num(x: Tensor, axis: Number, *, num: I32) -> list[Tensor]:
    return ops.split(x, _checked_count(num), axis)


@writes("split")
def _write_split(x: Tensor, parts: Any, axis: Any) -> list[Tensor]:
    return _split_with_num(x, axis, parts) if isinstance(parts, int) else _split(x, parts, axis)


@paddle_op()
def _unstack(x: Tensor, *, axis: I32 = 0, num: I32 = 0) -> list[Tensor]:
    return list(ops.unstack(x, axis, _checked_count(num or x.shape[axis])))


@paddle_op("unbind", "unbind input=X")
def _unbind(input: Tensor, *, axis: I32 = 0) -> list[Tensor]:
    return _unstack.read(input, axis=axis)


writes("unstack", "unbind")(lambda x, axis, num=None: _unstack(x, axis, num or x.shape[axis]))


writes("vstack")(lambda x: ops.concat([ops.atleast_2d(each) for each in x]))
writes("dstack")(lambda x: ops.concat([ops.atleast_3d(each) for each in x], 2))
writes("hstack")(lambda x: ops.concat([ops.atleast_1d(each) for each in x], int(x[0].ndim > 1)))
writes("column_stack")(
    lambda x: ops.concat([each.reshape([-1, 1]) if each.ndim < 2 else each for each in x], 1)
)


@writes("tensor_split")
def _write_tensor_split(x: Tensor, parts: Any, axis: int) -> list[Tensor]:
    size = ops.sizes_of(x)[axis]
    if isinstance(parts, int):
        longer = ops.to_tensor(size % parts)
        parts = [size // parts * at + longer.clip(max=at) for at in range(1, parts)]
    cuts = itertools.pairwise([0, *numbers_of(parts), size])
    return [ops.slice(x, [axis], [start], [end]) for start, end in cuts]


@writes("tensor_unfold")
def _write_windows(x: Tensor, axis: int, size: int, step: int) -> Tensor:
    starts = ops.arange(0, ops.sizes_of(x)[axis] - size + 1, step)
    windows = x.index_select((starts.unsqueeze(1) + ops.arange(size)).flatten(), axis)
    return windows.unflatten(axis, [-1, size]).moveaxis(axis + 1, -1)


# Repeating


@paddle_op("expand", "expand_v2 shape=Shape|expand_shapes_tensor|shape")
def _expand(x: Tensor, shape: Integers) -> Tensor:
    return ops.expand(x, shape)


@paddle_op("expand_as", "expand_as_v2 y=Y|target_tensor")
def _expand_as(x: Tensor, y: Tensor | None = None, *, target_shape: I64s = ()) -> Tensor:
    return ops.expand(x, target_shape if y is None else ops.sizes_of(y))


@paddle_op("broadcast_tensors", "broadcast_tensors input=X")
def _broadcast_tensors(input: Tensors) -> list[Tensor]:
    return list(ops.broadcast_tensors(input))


writes("expand")(lambda x, shape: x if numbers_of(shape) == [] else _expand(x, shape))


@writes("broadcast_tensors")
def _write_broadcast_tensors(xs: Sequence[Any]) -> list[Tensor]:
    whole, sizes = broadcast_of(*(each.type().sizes for each in xs)), []
    for axis in range(-len(whole), 0):
        here = [each for each in xs if each.ndim >= -axis]
        proved = next((each for each in here if each.type().sizes[axis] == whole[axis]), None)
        size = ops.sizes_of(here[0] if proved is None else proved)[axis]
        for each in here[1:] if proved is None else ():
            size = ops.where(ops.to_tensor(size) == 1, ops.sizes_of(each)[axis], size)
        sizes.append(size)
    return [each if each.type().sizes == whole else each.expand(sizes) for each in xs]


both_ways(
    "tile",
    "tile repeat_times=RepeatTimes|repeat_times_tensor|repeat_times",
    "expand repeat_times=ExpandTimes|expand_times_tensor|expand_times",
    x=Tensor,
    repeat_times=Integers,
)


@paddle_op("repeat_interleave", "repeat_interleave repeats=RepeatsTensor|Repeats axis=dim")
def _repeat_interleave(x: Tensor, *, repeats: Old, axis: I32 = 0, output_size: I64 = -1) -> Tensor:
    return ops.repeat_interleave(x, repeats, axis)


@paddle_op()
def _repeat_interleave_with_tensor_index(
    x: Tensor, repeats: Tensor, *, axis: I32, output_size: I64 = -1
) -> Tensor:
    return ops.repeat_interleave(x, repeats, axis)


@writes("repeat_interleave")
def _write_repeat_interleave(x: Tensor, repeats: Any, axis: int | None) -> Tensor:
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    sizes = ops.sizes_of(x)
    if isinstance(repeats, Tensor) and repeats.ndim:
        return _repeat_interleave_with_tensor_index(x, repeats.expand([sizes[axis]]), axis)
    copies = x.unsqueeze(axis + 1).expand([*sizes[: axis + 1], repeats, *sizes[axis + 1 :]])
    return copies.flatten(axis, axis + 1)


@paddle_op("meshgrid", "meshgrid inputs=X")
def _meshgrid(inputs: Tensors) -> list[Tensor]:
    return list(ops.meshgrid(*inputs))


@writes("meshgrid")
def _write_meshgrid(inputs: Sequence[Tensor], indexing: str) -> list[Tensor]:
    axes = (
        [1, 0, *range(2, len(inputs))]
        if indexing == "xy" and len(inputs) > 1
        else range(len(inputs))
    )
    shapes = ([-1 if at == axis else 1 for at in range(len(inputs))] for axis in axes)
    return ops.broadcast_tensors(
        list(itertools.starmap(ops.reshape, zip(inputs, shapes, strict=True)))
    )
