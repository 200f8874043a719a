"""Slices, gathers and scatters."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.signatures import PADDLE_OPS, Unwritable

# ONNX's name for each way to combine scattered values, and the opset that brought it.
_REDUCTIONS = {
    "assign": ("none", 16),
    "add": ("add", 16),
    "mul": ("mul", 16),
    "multiply": ("mul", 16),
    "amax": ("max", 18),
    "amin": ("min", 18),
}


@translates("slice")
def _slice(
    g: Builder, input: Wire, starts: Any, ends: Any, axes: Any, decrease_axis: Any, **_: Any
) -> Wire:
    part = g.Slice(input, g.integers(starts), g.integers(ends), axes)
    return g.Squeeze(part, decrease_axis) if decrease_axis else part


@translates("strided_slice")
def _strided_slice(
    g: Builder, x: Wire, starts: Any, ends: Any, strides: Any, axes: Any, **_: Any
) -> Wire:
    return g.Slice(x, g.integers(starts), g.integers(ends), axes, g.integers(strides))


@rewrites("set_value_with_tensor")
def _set_value(
    x: Tensor, values: Tensor, starts: Any, ends: Any, steps: Any, axes: Any, **given: Any
) -> Tensor:
    """The axes are the leading ones, so a scatter of whole rows does it."""
    sizes, dropped = ops.sizes_of(x), given["decrease_axes"]
    places = [
        ops.arange(sizes[axis])[start if axis in dropped else slice(start, end, step)]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    ]
    kept = [ops.sizes_of(each)[0] for each in places if each.ndim]
    rows: Any = 0
    for axis, each in zip(axes, places, strict=True):
        rows = (rows.unsqueeze(-1) if axis and each.ndim else rows) * sizes[axis] + each
    updates = values.expand([*kept, *sizes[len(axes) :]])
    updates = updates.flatten(0, len(kept) - 1) if kept else updates.unsqueeze(0)
    scatter = PADDLE_OPS["scatter"]
    return scatter(x.flatten(0, len(axes) - 1), rows.flatten(), updates).reshape(sizes)


translates("index_select")(lambda g, x, index, axis: g.Gather(x, index, axis=axis))
translates("nonzero")(
    lambda g, condition: g.Transpose(g.NonZero(g.cast(condition, dtypes.bool)), perm=[1, 0])
)
translates("masked_select")(
    lambda g, x, mask: g.Compress(g.Reshape(x, [-1]), g.Reshape(mask, [-1]))
)
translates("take_along_axis")(
    lambda g, arr, indices, axis: g.GatherElements(arr, indices, axis=axis)
)


@translates("gather_nd")
def _gather_nd(g: Builder, x: Wire, index: Wire) -> Wire:
    if index.shape[-1] == 0:
        raise Unwritable("its index has no coordinates")
    return g.GatherND(x, g.integers(index))


@translates("embedding")
def _embedding(g: Builder, x: Wire, weight: Wire, padding_idx: int, **_: Any) -> Wire:
    rows = g.Gather(weight, x)
    if padding_idx == -1:
        return rows
    return g.Where(g.Unsqueeze(g.Equal(x, padding_idx), [-1]), 0, rows)


def _summable(g: Builder, x: Wire) -> Wire:
    """ONNX Runtime does not combine scattered halves."""
    return g.cast(x, dtypes.float32) if x.dtype is dtypes.float16 else x


@translates("scatter_nd_add")
def _scatter_nd_add(g: Builder, x: Wire, index: Wire, updates: Wire) -> Wire:
    g.needs(16)
    return g.ScatterND(_summable(g, x), g.integers(index), _summable(g, updates), reduction="add")


@rewrites("scatter")
def _scatter_as_rows(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool) -> Any:
    updates = updates.unsqueeze(0) if updates.ndim < x.ndim else updates
    index = index.flatten()
    updates = updates[: ops.sizes_of(index)[0]]
    if overwrite:
        return {"index": index, "updates": updates}
    cleared = ops.scatter(x, index, ops.zeros_like(updates))
    return ops.scatter_nd_add(cleared, index.unsqueeze(1), updates)


@translates("scatter")
def _scatter(g: Builder, x: Wire, index: Wire, updates: Wire, **_: Any) -> Wire:
    """Unlike ScatterND, this goes in order in ONNX Runtime, so a repeated index takes the last."""
    column = g.Reshape(index, [-1] + [1] * (len(x.shape) - 1))
    return g.ScatterElements(x, g.Expand(column, g.Shape(updates)), updates)


@rewrites("index_add")
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, axis: int) -> Tensor:
    rows, updates = x.moveaxis(axis, 0), add_value.moveaxis(axis, 0)
    return ops.scatter_nd_add(rows, index.reshape([-1, 1]), updates).moveaxis(0, axis)


@rewrites("put_along_axis")
def _put_with_self(
    arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str, include_self: bool
) -> Any:
    def put(into: Tensor, what: Tensor, how: str, with_self: bool = True) -> Tensor:
        return PADDLE_OPS["put_along_axis"](into, indices, what, axis, how, with_self)

    if reduce == "mean":
        counts = put(ops.ones_like(arr), ops.ones_like(values), "add", include_self)
        total = put(arr, values, "add", include_self)
        return total // counts if arr.is_integer() else total / counts
    if include_self or reduce == "assign":
        return {}
    neutral = {"add": ops.zeros_like, "mul": ops.ones_like}.get(_REDUCTIONS[reduce][0])
    return put(put(arr, neutral(values) if neutral else values, "assign"), values, reduce)


@translates("put_along_axis")
def _put_along_axis(
    g: Builder, arr: Wire, indices: Wire, values: Wire, axis: int, reduce: str, **_: Any
) -> Wire:
    reduction, opset = _REDUCTIONS[reduce]
    g.needs(opset)
    operands = _summable(g, arr), indices, _summable(g, values)
    return g.ScatterElements(*operands, axis=axis, reduction=reduction)
