"""Padding."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.windows import (
    is_channels_last,
)
from oarlock.exchange.operands import numbers_of
from oarlock.exchange.signatures import (
    F64,
    I32s,
    Integers,
    Number,
    Str,
    paddle_op,
    writes,
)


@paddle_op()
def _pad(x: Tensor, pad_value: Number = 0.0, *, paddings: I32s) -> Tensor:
    pairs = [paddings[at : at + 2] for at in range(0, len(paddings), 2)]
    return ops.pad(x, [cells for pair in reversed(pairs) for cells in pair], "constant", pad_value)


@paddle_op("pad3d", "pad3d pad_value=value")
def _pad3d(
    x: Tensor,
    paddings: Integers,
    *,
    mode: Str = "constant",
    pad_value: F64 = 0.0,
    data_format: Str = "NCDHW",
) -> Tensor:
    return ops.pad(x, paddings, mode, pad_value, is_channels_last(data_format))


@paddle_op()
def _pad2d(
    x: Tensor,
    paddings: Integers,
    *,
    mode: Str = "constant",
    pad_value: F64 = 0.0,
    data_format: Str = "NCHW",
) -> Tensor:
    cells, mode = [*paddings[2:], *paddings[:2]], "replicate" if mode == "edge" else mode
    return ops.pad(x, cells, mode, pad_value, is_channels_last(data_format))


@writes("pad")
def _write_pad(x: Tensor, amounts: Any, mode: str, value: Any, channels_last: bool) -> Tensor:
    cells = numbers_of(amounts)
    if channels_last:
        return _write_pad(x.moveaxis(-1, 1), cells, mode, value, False).moveaxis(1, -1)
    pairs = {x.ndim - 1 - at // 2: cells[at : at + 2] for at in range(0, len(cells), 2)}
    if mode == "constant" and all(isinstance(each, int) and each >= 0 for each in cells):
        return _pad(x, value, [n for axis in range(x.ndim) for n in pairs.get(axis, (0, 0))])
    if mode != "constant":
        added = list(range(5 - x.ndim)) if len(pairs) == x.ndim - 1 else list(range(2, 7 - x.ndim))
        padded = _pad3d(x.unsqueeze(added), [*cells, *[0] * (6 - len(cells))], mode)
        return padded.squeeze(added) if added else padded
    for axis, pair in pairs.items():  # A negative amount crops.
        sizes, (before, after) = ops.sizes_of(x), (ops.to_tensor(each) for each in pair)
        borders = [
            ops.full([*sizes[:axis], n.clip(0), *sizes[axis + 1 :]], value, x.dtype)
            for n in (before, after)
        ]
        x = ops.concat([borders[0], x, borders[1]], axis)
        start = (-before).clip(0)
        x = ops.slice(x, [axis], [start], [start + sizes[axis] + before + after])
    return x
