"""The arrays of a trace, and the ways in which kernels walk through them."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

# Sizes and strides in bytes, outermost first, with every two axes merged that can be.
Walk: TypeAlias = tuple[tuple[int, int], ...]
ALIGNMENT = 64
# Gaps of less than this are not worth a second plan, nor a colder cache.
_MOST_WASTE = 1 << 22


class Declined(Exception):
    """A trace cannot do this, or would not do it well."""


# What a recipe raises if it declines, or if the op's own kernel would refuse the arguments too.
REFUSALS = (Declined, ValueError, IndexError, RuntimeError)


@dataclass(eq=False)
class Buffer:
    """One allocation. `last_write` and `last_use` are positions among a trace's launches."""

    tensor: torch.Tensor  # All of it: on `meta`, unless it is a constant.
    size: int
    is_input: bool = False
    # It stands for something that only library calls understand, such as a tape.
    is_opaque: bool = False
    is_from_library: bool = False
    last_write: int = -1
    last_use: int = -1
    writes: int = 0

    @property
    def is_constant(self) -> bool:
        return not self.tensor.is_meta

    @property
    def may_start_anywhere(self) -> bool:
        """It may be a view of other memory. What a schedule allocates starts at a round address."""
        return self.is_input or self.is_constant or self.is_from_library


class Homes(NamedTuple):
    """Where each buffer but a constant is in a run: among its arrays, or else in the arena."""

    arrays: Mapping[Buffer, int]
    offsets: Mapping[Buffer, int]
    arena_bytes: int


@dataclass(eq=False)
class Layers:
    """Arrays that a load adds up. How many a column sum has is known only once it is tiled."""

    count: int
    stride: int


class Access(NamedTuple):
    """The elements that a loop visits, in its order. `picks` holds an index for each row."""

    buffer: Buffer
    offset: int
    dtype: torch.dtype
    walk: Walk
    layers: Layers | None = None
    picks: tuple[Access, int] | None = None  # With the stride that an index multiplies.

    @property
    def buffers(self) -> list[Buffer]:
        return [self.buffer] if self.picks is None else [self.buffer, self.picks[0].buffer]

    @property
    def elements(self) -> int:
        """How many different ones it visits."""
        return math.prod(size for size, stride in self.walk if stride)

    @property
    def is_whole(self) -> bool:
        """Whether it goes straight through all of its buffer."""
        size = self.dtype.itemsize
        return self.walk == ((self.buffer.size // size, size),) and not (self.layers or self.picks)


def offset_of(x: torch.Tensor) -> int:
    return int(x.storage_offset()) * x.itemsize


def walk_of(x: torch.Tensor, axes: Sequence[int]) -> Walk:
    """The walk through these axes of `x`, of which the first is outermost."""
    sizes, strides, itemsize = x.shape, x.stride(), x.itemsize
    return merged((sizes[at], strides[at] * itemsize) for at in axes)


def merged(axes: Iterable[tuple[int, int]]) -> Walk:
    """The walk through axes with these sizes and strides."""
    walk: list[tuple[int, int]] = []
    for size, stride in axes:
        if walk and walk[-1][1] == size * stride:
            walk[-1] = walk[-1][0] * size, stride
        elif size != 1:
            walk.append((size, stride))
    return tuple(walk)


def innermost(walk: Walk) -> tuple[int, int]:
    return walk[-1] if walk else (1, 0)


def in_rows(walk: Walk, width: int) -> tuple[Walk, int]:
    """The walk from row to row, and the stride within one. `width` divides the innermost size."""
    size, stride = innermost(walk)
    return walk[:-1] + (((size // width, stride * width),) if size > width else ()), stride


@functools.lru_cache(maxsize=256)
def offsets(walk: Walk) -> torch.Tensor:
    """The offset in bytes of each element that the walk visits, as int64."""
    listed = np.zeros(1, np.int64)
    for size, stride in walk:
        listed = (listed[:, None] + np.arange(size) * stride).ravel()
    return torch.from_numpy(listed)


def axes_by_stride(x: torch.Tensor) -> list[int]:
    """From outermost in memory to innermost. An axis of size 1 counts as outermost."""
    keys = [(size > 1, -stride) for size, stride in zip(x.shape, x.stride(), strict=True)]
    return sorted(range(x.ndim), key=keys.__getitem__)


def place(
    lifetimes: Mapping[Buffer, range], overwritten: Mapping[Buffer, Buffer]
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer, such that those in use together are apart, and the bytes in all.

    `overwritten` gives, in order, the buffer that one takes over from.
    """
    lifetimes = dict(lifetimes)
    firsts: dict[Buffer, Buffer] = {}
    for heir, buffer in overwritten.items():
        first = firsts[heir] = firsts.get(buffer, buffer)
        lifetimes[first] = range(lifetimes[first].start, lifetimes.pop(heir).stop)
    placed = _in_order_of_time(lifetimes)
    if _extent(placed) > _MOST_WASTE + _least_extent(lifetimes):
        placed = min(placed, _in_order_of_size(lifetimes), key=_extent)
    return placed | {heir: placed[first] for heir, first in firsts.items()}, _extent(placed)


def _extent(placed: Mapping[Buffer, int]) -> int:
    return max((offset + aligned(each.size) for each, offset in placed.items()), default=0)


def _least_extent(lifetimes: Mapping[Buffer, range]) -> int:
    ends = (((life.start, x.size), (life.stop, -x.size)) for x, life in lifetimes.items())
    changes = (change for _, change in sorted(itertools.chain(*ends)))
    return max(itertools.accumulate(changes), default=0)


def _in_order_of_time(lifetimes: Mapping[Buffer, range]) -> dict[Buffer, int]:
    """Each takes the lowest gap that fits, which is likely to be in the cache still."""
    placed: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # Start, end and end of life, in order.
    for buffer, life in sorted(lifetimes.items(), key=lambda pair: pair[1].start):
        taken = [each for each in taken if each[2] > life.start]
        size, offset = aligned(buffer.size), 0
        for low, high, _ in taken:
            if low - offset >= size:
                break
            offset = high
        bisect.insort(taken, (offset, offset + size, life.stop))
        placed[buffer] = offset
    return placed


def _in_order_of_size(lifetimes: Mapping[Buffer, range]) -> dict[Buffer, int]:
    """The largest go first, so that no small one parts two gaps. It takes longer to work out."""
    placed: dict[Buffer, int] = {}
    taken = np.zeros((4, len(lifetimes)), np.int64)  # Start, end, and those of its life.
    for at, buffer in enumerate(sorted(lifetimes, key=lambda each: -each.size)):
        life, size, (lows, highs, starts, stops) = lifetimes[buffer], aligned(buffer.size), taken
        met = np.flatnonzero((starts[:at] < life.stop) & (life.start < stops[:at]))
        met = met[np.argsort(lows[met])]
        gaps = np.maximum.accumulate(np.append(0, highs[met]))
        offset = placed[buffer] = int(
            gaps[np.argmax(np.append(lows[met] - gaps[:-1], size) >= size)]
        )
        taken[:, at] = offset, offset + size, life.start, life.stop
    return placed


def aligned(size: int) -> int:
    return rounded_up(size, ALIGNMENT)


def rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
