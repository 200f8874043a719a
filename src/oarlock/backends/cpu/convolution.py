"""Convolution as a matrix product whose rows are windows of the image, read where they lie.

Images are [n, height, width, channels], in any layout, and a weight is [out, in, down, across].
Each group of channels is one product of a batch. Depthwise convolution has kernels of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu import depthwise
from oarlock.backends.cpu.kernels.product import MOST_COLUMNS, MOST_ROWS
from oarlock.backends.cpu.products import uses_matrix_unit, word_type
from oarlock.fusion.geometry import Axis
from oarlock.fusion.terms import Term, read, read_sum, term
from oarlock.fusion.trace import Trace
from oarlock.kernels.host import multiplies_pairs

# A weight's gradient is a small matrix, so the images are shared out to make about this many tasks,
# if each then has this many windows.
_TASKS, _FEWEST_WINDOWS = 16, 1024
# With more, the cells of one channel are so far apart that they compete for the same cache sets.
_MOST_CHANNELS_IN_PLACE = 64
# Moving so few channels to the last axis takes longer than it saves.
_MOST_PLANES = 4


def convolved(
    t: Trace, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    if depthwise.is_depthwise(x.size(-1), weight, axes):
        return depthwise.convolved(t, x, weight, axes)
    groups = x.size(-1) // weight.size(1)
    images = _padded(t, _grouped(x, groups), axes)
    taps = _taps(t, weight, images.size(-1)).unflatten(0, (groups, -1))
    sums = t.product(_windows(images, axes), taps.movedim(1, -1), depth_axes=3)
    if groups == 1:
        return t.rounded(sums[0], x.dtype)
    result = t.empty([*sums.shape[1:4], len(weight)], x.dtype)
    t.assign((_grouped(result, groups), read(sums)))
    return result


def _grouped(x: torch.Tensor, groups: int) -> torch.Tensor:
    """[groups, n, height, width, channels]."""
    return x.unflatten(-1, (groups, -1)).movedim(-2, 0)


def _padded(t: Trace, x: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    """Grouped images with zeros around them, which a product can read in place.

    Where it multiplies pairs, an odd number of channels gains one of zeros.
    """
    dtype, ((*_, top, bottom), (*_, left, right)) = word_type(x.dtype), axes
    groups, count, height, width, channels = x.shape
    spare = channels % 2 if multiplies_pairs(dtype) else 0
    is_planar = channels <= _MOST_PLANES and x.stride(3) == 1 and dtype is torch.float32
    is_readable = is_planar or x.stride(-1) == 1 or channels == 1
    # A product widens as it packs, which pays if it reads each cell only once.
    is_read_once = not is_planar and all(each.window == 1 for each in axes)
    is_bare = not top + bottom + left + right + spare
    if is_readable and is_bare and (x.dtype is dtype or is_read_once):
        return x
    if is_bare and not is_readable:
        return _padded(t, t.contiguous(x.movedim(0, -2)).movedim(-2, 0), axes)

    def pad() -> torch.Tensor:
        shape = [groups, count, top + height + bottom, left + width + right, channels + spare]
        whole = t.empty(shape, dtype, (1, 0, 4, 2, 3) if is_planar else (1, 2, 3, 0, 4))
        cells = whole.movedim(0, -2)
        band = cells[:, top : top + height]
        inside = band[:, :, left : left + width]
        source = x.movedim(0, -2)
        source = source if is_readable else t.backend.rearranged(t, source, range(x.ndim))
        t.assign((inside[..., :channels], read(source)))
        sides = band[:, :, :left], band[:, :, left + width :], inside[..., channels:]
        for edge in (cells[:, :top], cells[:, top + height :], *sides):
            if edge.numel():
                t.assign((edge, term(0)))
        return whole

    return t.remembered(("padded", top, bottom, left, right), x, pad)


def _windows(images: torch.Tensor, axes: Sequence[Axis]) -> torch.Tensor:
    """[groups, n, windows down, windows across, taps down, taps across, ...] of padded images."""
    for at, axis in enumerate(axes, start=2):
        images = images.unfold(at, axis.reach, axis.stride)[..., :: axis.dilation]
    return images.movedim((-2, -1), (4, 5))


def _taps(t: Trace, weight: torch.Tensor, channels: int | None = None) -> torch.Tensor:
    """[out, down, across, in], which both passes can pack, with zeros up to `channels`."""
    return _extended(t, weight.movedim(1, -1), -1, channels or weight.size(1))


def _extended(t: Trace, x: torch.Tensor, axis: int, size: int) -> torch.Tensor:
    """`x`, contiguous, with zeros along `axis` up to `size`."""

    def extend(t: Trace, x: torch.Tensor) -> torch.Tensor:
        shape, old = list(x.shape), x.size(axis)
        shape[axis] = size
        whole = t.empty(shape, x.dtype)
        t.assign((whole.narrow(axis, 0, old), read(x)))
        t.assign((whole.narrow(axis, old, size - old), term(0)))
        return whole

    return t.contiguous(x) if size == x.size(axis) else t.derived(("extended", axis), [x], extend)


def image_gradient(
    t: Trace, seed: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis], groups: int
) -> torch.Tensor:
    """The transposed convolution. For each phase, it convolves the seed with some taps, flipped."""
    shape = [len(seed), *(each.size for each in axes), weight.size(1) * groups]
    if depthwise.is_depthwise(shape[-1], weight, axes):
        return depthwise.image_gradient(t, seed, weight, axes)
    phases, margins = [axis.phases() for axis in axes], []
    for axis, own in zip(axes, phases, strict=True):
        reached = [each for each in own if each.dense.window]
        ends = [each.first + each.cell_count + each.dense.reach - 1 for each in reached]
        before = -min([0, *(each.first for each in reached)])
        after, window = max([axis.windows, *ends]) - axis.windows, max(x.dense.window for x in own)
        margins.append(axis._replace(window=window, before=before, after=after))
    padded, result = _padded(t, _grouped(seed, groups), margins), t.empty(shape, seed.dtype)
    taps = _extended(t, _taps(t, weight).unflatten(0, (groups, -1)), 1, padded.size(-1))
    if all(each.is_tiled for each in axes) and any(each.stride > 1 for each in axes):
        _spread(t, padded, taps, _grouped(result, groups))
        return result
    for down, across in itertools.product(*phases):
        cells, sums = _grouped(result, groups)[:, :, down.cells, across.cells], term(0)
        if down.dense.window and across.dense.window:
            start = padded[
                :, :, margins[0].before + down.first :, margins[1].before + across.first :
            ]
            windows = _windows(start, (down.dense, across.dense))
            windows = windows[:, :, : down.cell_count, : across.cell_count]
            chosen = taps.movedim(1, 3)[:, down.taps, across.taps]
            sums = read(t.product(windows, chosen, depth_axes=3, flips=2))
        t.assign((cells, sums))
    return result


def _spread(t: Trace, seed: torch.Tensor, taps: torch.Tensor, result: torch.Tensor) -> None:
    """For windows that do not overlap, one product gives all the phases."""
    windows = t.product(seed, taps.flatten(2)).unflatten(-1, taps.shape[2:])
    cells = result.unflatten(3, (-1, taps.size(3))).unflatten(2, (-1, taps.size(2)))
    t.assign((cells.permute(1, 2, 3, 4, 5, 0, 6), read(windows.permute(1, 2, 4, 3, 5, 0, 6))))


def weight_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, axes: Sequence[Axis]
) -> torch.Tensor:
    """The depth of this product is every window of every image."""
    if depthwise.is_depthwise(x.size(-1), weight, axes):
        return depthwise.weight_gradient(t, seed, x, weight, axes)
    inputs, groups = weight.size(1), x.size(-1) // weight.size(1)
    images = _padded(t, _grouped(x, groups), axes)
    by_tap = _by_tap if inputs > _MOST_CHANNELS_IN_PLACE else _by_window
    sums = by_tap(t, _grouped(t.contiguous(seed), groups), images, axes)[:, :, :inputs]
    result = t.empty(weight.shape, weight.dtype)
    t.assign((result.view(sums.shape), read(t.backend.rearranged(t, sums, range(sums.ndim)))))
    return result


def _shared(tiles: int, *operands: torch.Tensor) -> list[torch.Tensor]:
    """From [groups, n, lines, ...] to [shares of n, shares of lines, groups, n, lines, ...]."""
    groups, count, lines, width = operands[0].shape[:4]
    most = min(-(-_TASKS // (tiles * groups)), max(count * lines * width // _FEWEST_WINDOWS, 1))
    outer = max(n for n in range(1, most + 1) if count % n == 0)
    inner = max(n for n in range(1, most // outer + 1) if lines % n == 0)
    parted = (x.unflatten(2, (inner, -1)).unflatten(1, (outer, -1)) for x in operands)
    return [each.movedim((1, 3), (0, 1)) for each in parted]


def _summed(t: Trace, parts: torch.Tensor) -> torch.Tensor:
    parts = parts.flatten(0, 1)
    return parts[0] if len(parts) == 1 else t.evaluate(read_sum(parts, 0))


def _by_tap(t: Trace, seed: torch.Tensor, images: torch.Tensor, axes: Sequence[Axis]) -> Any:
    """For many channels: one product for each tap, with both operands packed."""
    taps = torch.Size(each.window for each in axes)
    tiles = taps.numel() * -(-seed.size(-1) // MOST_ROWS) * -(-images.size(-1) // MOST_COLUMNS)
    seed, windows = _shared(tiles, seed, _windows(images, axes))
    left = seed.movedim(-1, 3)[:, :, :, None, None].expand(*[-1] * 3, *taps, *[-1] * 4)
    parts = t.product(left, windows.movedim((6, 7), (3, 4)), depth_axes=3)
    return _summed(t, parts).permute(0, 3, 4, 1, 2)


def _by_window(t: Trace, seed: torch.Tensor, images: torch.Tensor, axes: Sequence[Axis]) -> Any:
    """For few channels: the left operand is the windows, read in place."""
    if uses_matrix_unit(images.dtype):  # Its packing makes the pairs.
        images, seed = images[..., None], seed[..., None, :]
    elif multiplies_pairs(seed.dtype) and seed.size(1) % 2 == 0:
        # Two images are interleaved, so that each word holds the same cell of both.
        halves = read(images[:, ::2]), read(images[:, 1::2])
        images = t.evaluate(Term("pair", torch.float32, halves))[..., None].view(seed.dtype)
        seed = seed.unflatten(1, (-1, 2)).movedim(2, -2)
    else:
        is_packable = all(each.window == 1 for each in axes) and images.stride(-1) == 1
        if images.dtype is not torch.float32 and (multiplies_pairs(seed.dtype) or not is_packable):
            images = t.evaluate(read(images))
        images, seed = images[..., None], seed[..., None, :]
    windows = _windows(images, axes)
    tiles = -(-windows.shape[4:7].numel() // MOST_ROWS) * -(-seed.size(-1) // MOST_COLUMNS)
    seed, windows = _shared(tiles, seed, windows)
    parts = t.product(windows.movedim((6, 7, 8), (3, 4, 5)), seed, depth_axes=4)
    return _summed(t, parts).permute(0, 4, 3, 1, 2)
