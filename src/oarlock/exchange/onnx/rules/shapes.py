"""Reshaping, joining, splitting and rearranging."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.onnx.builder import Builder, Wire, computed_in, fixed, rewrites, translates
from oarlock.exchange.signatures import Unwritable

translates("assign", "share_data_")(lambda g, x: x)
translates("cast")(lambda g, x, dtype: g.cast(x, computed_in(dtype)))
translates("shape64")(lambda g, input: g.Shape(input))
translates("numel")(lambda g, x: g.Size(x))
translates("transpose")(lambda g, x, perm, **_: g.Transpose(x, perm=perm) if perm else x)
translates("squeeze")(lambda g, x, axis: g.Squeeze(x, g.integers(axis) if axis else None))
translates("concat")(lambda g, x, axis: g.Concat(*x, axis=fixed(axis, "axis")))
translates("stack")(lambda g, x, axis: g.Concat(*(g.Unsqueeze(n, [axis]) for n in x), axis=axis))


@rewrites("concat")
def _without_empty(x: list[Tensor], axis: Any) -> dict[str, Any]:
    return {"x": [each for each in x if each.shape != [0]] or x}


@rewrites("reshape")
def _without_copied_sizes(x: Tensor, shape: list[Any]) -> dict[str, Any]:
    """A zero asks for the size that the axis has, unless it is the size of something empty."""

    def meant(axis: int, size: Any) -> Any:
        if axis >= x.ndim or 0 in x.shape or getattr(size, "elements", None) is not None:
            return size
        if isinstance(size, Tensor):
            is_copied = (size == 0) & (x.numel() > 0)
            return ops.where(is_copied, ops.shape(x)[axis], size.astype(dtypes.int64))
        return ops.sizes_of(x)[axis] if size == 0 else size

    return {"shape": [meant(*each) for each in enumerate(shape)]}


@translates("reshape")
def _reshape(g: Builder, x: Wire, shape: Any) -> Wire:
    may_be_empty = isinstance(shape, Wire) or (0 in shape and -1 not in shape)
    return g.Reshape(x, g.integers(shape), allowzero=int(may_be_empty))


@rewrites("flatten")
def _flatten(x: Tensor, start_axis: int, stop_axis: int) -> Tensor:
    if x.ndim <= 1:
        return x if x.ndim else x.unsqueeze(0)
    sizes, start, stop = ops.sizes_of(x), start_axis % x.ndim, stop_axis % x.ndim + 1
    if stop - start == x.ndim:
        return x.reshape([-1])
    return x.reshape([*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]])


@translates("unsqueeze")
def _unsqueeze(g: Builder, x: Wire, axis: Any) -> Wire:
    """Paddle adds the axes one after another, and ONNX adds them at once."""
    for each in fixed(axis, "axis"):
        x = g.Unsqueeze(x, [each])
    return x


@rewrites("split")
def _without_rest(x: Tensor, sections: list[Any], axis: Any, **_: Any) -> dict[str, Any]:
    if isinstance(axis, Tensor):
        raise Unwritable("its axis is a tensor")
    if all(isinstance(each, int) and each >= 0 for each in sections):
        return {}
    missing = ops.sizes_of(x)[axis] - sum(sections)
    return {"sections": [each + (each == -1) * missing for each in sections]}


@translates("split")
def _split(g: Builder, x: Wire, sections: Any, axis: int, **_: Any) -> list[Wire]:
    sizes = g.integers(sections)
    return g.several("Split", [x, sizes], [x.dtype] * sizes.shape[0], axis=axis)


rewrites("split_with_num")(lambda x, axis, num: x.split([ops.sizes_of(x)[axis] // num] * num, axis))
rewrites("unstack")(lambda x, axis, num: [each.squeeze(axis) for each in x.split([1] * num, axis)])


@translates("expand")
def _expand(g: Builder, x: Wire, shape: Any) -> Wire:
    """ONNX keeps an axis for a 1, as Paddle does for a -1."""
    return g.Expand(x, g.Abs(g.integers(shape)) if isinstance(shape, Wire) else [*map(abs, shape)])


@rewrites("tile")
def _of_one_rank(x: Tensor, repeat_times: list[Any]) -> dict[str, Any]:
    missing = len(repeat_times) - x.ndim
    x = x.unsqueeze([0] * missing) if missing > 0 else x
    return {"x": x, "repeat_times": [1] * -missing + repeat_times}


translates("tile")(lambda g, x, repeat_times: g.Tile(x, g.integers(repeat_times)) if x.shape else x)


@rewrites("repeat_interleave_with_tensor_index")
def _repeat_interleave(x: Tensor, repeats: Tensor, axis: int, **_: Any) -> Tensor:
    ends = repeats.cumsum()
    marks = ops.zeros([repeats.sum() + 1], dtypes.int64)
    marks = ops.scatter_nd_add(marks, ends.unsqueeze(1), ops.ones_like(ends))
    return x.index_select(marks.cumsum()[:-1], axis)


@rewrites("flip")
def _flip(x: Tensor, axis: Any) -> Tensor:
    axes = [each % x.ndim for each in axis] if x.ndim else []
    return x[tuple(slice(None, None, -1 if at in axes else None) for at in range(x.ndim))]


@rewrites("roll")
def _roll(x: Tensor, shifts: list[Any], axis: list[int]) -> Tensor:
    if not axis:
        return x.flatten().roll(shifts, 0).reshape(ops.sizes_of(x))
    for shift, each in zip(shifts, axis, strict=True):
        size = ops.sizes_of(x)[each]
        start = -shift % (size + (size == 0))
        parts = ops.slice(x, [each], [start], [size]), ops.slice(x, [each], [0], [start])
        x = ops.concat(parts, each)
    return x


# Diagonals


def _diagonal_numbers(rows: Any, columns: Any) -> Tensor:
    return ops.arange(columns) - ops.arange(rows).unsqueeze(1)


def _kept(mask: Tensor, x: Tensor, other: Any = 0) -> Tensor:
    return ops.where(mask, x, ops.full([], other, x.dtype))


rewrites("tril")(lambda x, diagonal: _kept(_diagonal_numbers(*ops.sizes_of(x)[-2:]) <= diagonal, x))
rewrites("triu")(lambda x, diagonal: _kept(_diagonal_numbers(*ops.sizes_of(x)[-2:]) >= diagonal, x))


@rewrites("diagonal")
def _diagonal(x: Tensor, offset: int, axis1: int, axis2: int) -> Tensor:
    x = x.moveaxis([axis1, axis2], [-2, -1])[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = ops.shape(x)[-2:].unbind()
    places = ops.arange(ops.minimum(rows, columns)) * (columns + 1)
    return x.flatten(-2).index_select(places, -1)


def _on_diagonal(x: Tensor, offset: int, other: Any = 0) -> Tensor:
    side = ops.sizes_of(x)[-1] + abs(offset)
    row = ops.pad(x, [max(offset, 0), max(-offset, 0)], "constant", 0) if offset else x
    return _kept(_diagonal_numbers(side, side) == offset, row.unsqueeze(-2), other)


rewrites("trace")(lambda x, **axes: _diagonal(x, **axes).sum(-1))
rewrites("diag")(
    lambda x, offset, padding_value: (
        _diagonal(x, offset, 0, 1)
        if x.ndim == 2
        else _on_diagonal(x.flatten(), offset, padding_value)
    )
)
rewrites("diag_embed")(
    lambda input, offset, dim1, dim2: _on_diagonal(input, offset).moveaxis([-2, -1], [dim1, dim2])
)


# Images


def _for_either_layout(name: str) -> Any:
    def declare(rule: Any) -> Any:
        @rewrites(name)
        def rewrite(x: Tensor, data_format: str, **options: Any) -> Tensor:
            if data_format == "NCHW":
                return rule(x, **options)
            return rule(x.moveaxis(-1, 1), **options).moveaxis(1, -1)

        return rule

    return declare


@_for_either_layout("pixel_shuffle")
def _pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    (count, channels, height, width), n = ops.sizes_of(x), upscale_factor
    cells = x.reshape([count, channels // n**2, n, n, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return cells.reshape([count, channels // n**2, height * n, width * n])


@_for_either_layout("pixel_unshuffle")
def _pixel_unshuffle(x: Tensor, downscale_factor: int) -> Tensor:
    (count, channels, height, width), n = ops.sizes_of(x), downscale_factor
    cells = x.reshape([count, channels, height // n, n, width // n, n])
    return cells.transpose([0, 1, 3, 5, 2, 4]).flatten(1, 3)


@_for_either_layout("channel_shuffle")
def _channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, [groups, -1]).moveaxis(1, 2).flatten(1, 2)


@_for_either_layout("temporal_shift")
def _temporal_shift(x: Tensor, seg_num: int, shift_ratio: float) -> Tensor:
    if x.shape[1] == -1:
        raise Unwritable("it has an unknown number of channels")
    first, second = int(x.shape[1] * shift_ratio), int(x.shape[1] * 2 * shift_ratio)
    clips = ops.pad(x.unflatten(0, [-1, seg_num]), [0] * 6 + [1, 1], "constant", 0)
    parts = clips[:, :-2, :first], clips[:, 2:, first:second], clips[:, 1:-1, second:]
    return ops.concat(parts, 2).flatten(0, 1)
