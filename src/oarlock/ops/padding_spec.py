"""Reads the many ways that Paddle spells the stride and padding of a convolution or a pool."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from oarlock.ops.arguments import plain


def per_axis(value: Any, rank: int, name: str) -> tuple[int, ...]:
    """One positive integer for each spatial axis, from one integer or `rank` of them."""
    value = plain(value)
    values = tuple(value) if isinstance(value, list) else (value,) * rank
    if len(values) != rank or not all(hasattr(each, "__index__") and each > 0 for each in values):
        raise ValueError(f"{name} must be a positive integer or {rank} of them, got {value!r}")
    return tuple(map(operator.index, values))


def is_same(padding: Any) -> bool:
    return isinstance(padding, str) and padding.upper() == "SAME"


def spatial_padding(
    padding: Any,
    sizes: Sequence[int],
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    channels_last: bool,
) -> list[tuple[int, int]]:
    """The cells to add (before, after) each spatial axis.

    `padding` is 'SAME' or 'VALID', one integer, one per spatial axis, two per spatial axis, or a
    pair for every axis of the input, with zeros for the batch and the channels.
    """
    rank = len(sizes)
    if isinstance(padding, str):
        if padding.upper() == "VALID":
            return [(0, 0)] * rank
        if is_same(padding):
            return [_same(*axis) for axis in zip(sizes, window, stride, dilation, strict=True)]
        raise ValueError(f"padding must be 'SAME', 'VALID' or numbers, got {padding!r}")

    items = list(padding) if isinstance(padding, list | tuple) else [padding] * rank
    if all(isinstance(each, list | tuple) for each in items):
        if len(items) == rank + 2:
            unpadded = (items.pop(-1 if channels_last else 1), items.pop(0))
            if any(cells != 0 for pair in unpadded for cells in pair):
                raise ValueError(f"the batch and channel axes cannot be padded, got {padding!r}")
        items = [cells for pair in items for cells in pair]
    elif len(items) == rank:
        items = [cells for cells in items for _ in range(2)]
    if len(items) != 2 * rank or not all(hasattr(n, "__index__") and n >= 0 for n in items):
        raise ValueError(
            f"padding for {rank} spatial axes must be 1, {rank} or {2 * rank} integers, "
            f"none negative, got {padding!r}"
        )
    return [(int(items[axis]), int(items[axis + 1])) for axis in range(0, 2 * rank, 2)]


def _same(size: int, window: int, stride: int, dilation: int) -> tuple[int, int]:
    outputs = -(-size // stride)
    total = max((outputs - 1) * stride + (window - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2
