"""Convolution as a matrix product whose rows are windows of the image, read where they lie.

Images are [n, height, width, channels], in any layout, and a weight is [out, in, down, across].
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.kernels.product import MOST_COLUMNS, MOST_ROWS
from oarlock.backends.cpu.products import uses_matrix_unit, word_type
from oarlock.fusion.terms import Term, read, read_sum, term
from oarlock.fusion.trace import Trace
from oarlock.kernels.host import multiplies_pairs

# A weight's gradient is a small matrix, so the images are shared out to make about this many tasks.
_TASKS = 16
# With more, the cells of one channel are so far apart that they compete for the same cache sets.
_MOST_CHANNELS_IN_PLACE = 64


class Axis(NamedTuple):
    size: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def windows(self) -> int:
        reach = (self.window - 1) * self.dilation + 1
        return (self.size + self.before + self.after - reach) // self.stride + 1


class _Phase(NamedTuple):
    """The cells of an axis whose index leaves one remainder by the stride. The same taps of the
    window reach them all, the last tap from the window `first`, which may lie before the edge."""

    cells: slice
    cell_count: int
    taps: slice
    tap_count: int
    first: int

    @classmethod
    def of(cls, axis: Axis, remainder: int) -> _Phase:
        latest, tap = divmod(remainder + axis.before, axis.stride)
        tap_count = len(range(tap, axis.window, axis.stride))
        cell_count = len(range(remainder, axis.size, axis.stride))
        cells, taps = slice(remainder, None, axis.stride), slice(tap, None, axis.stride)
        return cls(cells, cell_count, taps, tap_count, latest - (tap_count - 1) * axis.dilation)


def can_convolve(axes: Sequence[Axis]) -> bool:
    """The gradient's phases cannot express a stride together with a dilation."""
    is_plain = all(each.stride == 1 for each in axes) or all(each.dilation == 1 for each in axes)
    return is_plain and all(each.windows > 0 for each in axes)


def convolved(
    t: Trace, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    windows = _windows(_padded(t, x, [each[-2:] for each in axes]), axes)
    sums = t.product(windows, _taps(t, weight).movedim(0, -1), depth_axes=3)
    return t.evaluate(read(sums), x.dtype)


def _padded(t: Trace, x: torch.Tensor, margins: Sequence[tuple[int, int]]) -> torch.Tensor:
    """Images [n, h, w, c] with zeros around them, in a dtype that a product reads in place."""
    dtype = word_type(x.dtype) if x.size(-1) % 2 == 0 else torch.float32
    (top, bottom), (left, right) = margins
    if x.dtype is dtype and x.is_contiguous() and not top + bottom + left + right:
        return x

    def pad() -> torch.Tensor:
        count, height, width, channels = x.shape
        whole = t.empty([count, top + height + bottom, left + width + right, channels], dtype)
        band = whole[:, top : top + height]
        t.assign((band[:, :, left : left + width], read(x)))
        sides = band[:, :, :left], band[:, :, left + width :]
        for edge in (whole[:, :top], whole[:, top + height :], *sides):
            if edge.numel():
                t.assign((edge, term(0)))
        return whole

    return t.remembered(("padded", *margins), x, pad)


def _windows(images: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    """[n, windows down, windows across, taps down, taps across, ...] of padded images."""
    for at, axis in enumerate(axes, start=1):
        reach = (axis.window - 1) * axis.dilation + 1
        images = images.unfold(at, reach, axis.stride)[..., :: axis.dilation]
    return images.movedim((-2, -1), (3, 4))


def _taps(t: Trace, weight: torch.Tensor) -> torch.Tensor:
    """[out, down, across, in], which both passes can pack."""
    return t.contiguous(weight.movedim(1, -1))


def image_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    """For each phase, a convolution of the seed with that phase's taps, flipped."""
    phases = [[_Phase.of(axis, at) for at in range(min(axis.stride, axis.size))] for axis in axes]
    margins = []
    for axis, own in zip(axes, phases, strict=True):
        reached = [each for each in own if each.tap_count]
        ends = [p.first + p.cell_count + (p.tap_count - 1) * axis.dilation for p in reached]
        before = -min([0, *(each.first for each in reached)])
        margins.append((before, max([axis.windows, *ends]) - axis.windows))
    padded, taps = _padded(t, seed, margins), _taps(t, weight).movedim(0, 2)

    result = t.empty(x.shape, x.dtype)
    for down, across in itertools.product(*phases):
        cells, sums = result[:, down.cells, across.cells], term(0)
        if down.tap_count and across.tap_count:
            start = padded[:, margins[0][0] + down.first :, margins[1][0] + across.first :]
            pairs = zip(axes, (down, across), strict=True)
            dense = [axis._replace(window=phase.tap_count, stride=1) for axis, phase in pairs]
            windows = _windows(start, dense)[:, : down.cell_count, : across.cell_count]
            sums = read(t.product(windows, taps[down.taps, across.taps], depth_axes=3, flips=2))
        t.assign((cells, sums))
    return result


def weight_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    """The depth of this product is every window of every image."""
    images = _padded(t, x, [each[-2:] for each in axes])
    by_tap = _by_tap if x.size(-1) > _MOST_CHANNELS_IN_PLACE else _by_window
    result = t.empty(weight.shape, weight.dtype)
    t.assign((result.movedim(1, -1), read(by_tap(t, seed, images, axes))))
    return result


def _shares(images: int, tiles: int) -> int:
    return max(n for n in range(1, -(-_TASKS // tiles) + 1) if images % n == 0)


def _by_tap(t: Trace, seed: torch.Tensor, images: torch.Tensor, axes: Sequence[Axis]) -> Any:
    """For many channels: one product for each tap, with both operands packed."""
    windows, outputs = _windows(images, axes), seed.size(-1)
    taps = windows.shape[3:5]
    tiles = taps.numel() * -(-outputs // MOST_ROWS) * -(-images.size(-1) // MOST_COLUMNS)
    shares = _shares(len(images), tiles)
    left = (
        seed.unflatten(0, (shares, -1)).movedim(-1, 1)[:, None, None].expand(-1, *taps, *[-1] * 4)
    )
    parts = t.product(left, windows.unflatten(0, (shares, -1)).movedim((4, 5), (1, 2)), 3)
    return (parts[0] if shares == 1 else t.evaluate(read_sum(parts, 0))).movedim(2, 0)


def _by_window(t: Trace, seed: torch.Tensor, images: torch.Tensor, axes: Sequence[Axis]) -> Any:
    """For few channels: the left operand is the windows, read in place."""
    if uses_matrix_unit(images.dtype):  # Its packing makes the pairs.
        images, seed = images[..., None], seed[..., None, :]
    elif multiplies_pairs(seed.dtype) and len(seed) % 2 == 0:
        # Two images are interleaved, so that each word holds the same cell of both.
        words = t.evaluate(Term("pair", torch.float32, (read(images[::2]), read(images[1::2]))))
        images, seed = words[..., None].view(seed.dtype), seed.unflatten(0, (-1, 2)).movedim(1, -2)
    else:
        images = images if images.dtype is torch.float32 else t.evaluate(read(images))
        images, seed = images[..., None], seed[..., None, :]
    windows = _windows(images, axes)
    tiles = -(-windows.shape[3:6].numel() // MOST_ROWS) * -(-seed.size(-1) // MOST_COLUMNS)
    shares = _shares(len(images), tiles)
    left = windows.unflatten(0, (shares, -1)).permute(0, 4, 5, 6, 1, 2, 3, 7)
    parts = t.product(left, seed.unflatten(0, (shares, -1)), depth_axes=4)
    return t.evaluate(read_sum(parts, 0)).movedim(-1, 0)
