"""Makes each cell of an image from cells that two lists name, one for each axis.

That is a pool, a resizing or a padding, and with the lists turned round, the gradient of one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.kernels.lines import Images, Task
from oarlock.backends.cpu.native.emitter import Emitter, Span
from oarlock.backends.cpu.native.values import Floats, Int

_F32 = torch.float32


class Lists(NamedTuple):
    """The addresses of an axis's lists. The taps of cell `n` are from `starts[n]` to the next's."""

    starts: int
    cells: int
    weights: int


class _Resampler:
    """A job has a `Tiling`, the input's `Images`, and the `Lists` down and across."""

    def __init__(self, k: Emitter, rest: int | None) -> None:
        self.k, self.task, self._rest = k, Task(k), rest
        self.images = self.task.read(Images)
        self.down, self.across = self.task.read(Lists), self.task.read(Lists)

    def spans(self) -> Iterator[Span]:
        return self.k.spans(self.task.first_channel, self.task.end_channel, self._rest)

    def fill(self, address: Int, number: float) -> None:
        for span in self.spans():
            self.k.store(address, _F32, Span(span.start), self.k.floats(number))

    def taps(self, y: Int, x: Int) -> Iterator[tuple[Int, Int, Floats]]:
        """Each one's row, cell and weight."""
        for row, outer in self._listed(self.down, y):
            for cell, inner in self._listed(self.across, x):
                yield row, cell, outer * inner

    def _listed(self, lists: Any, at: Int) -> Iterator[tuple[Int, Floats]]:
        k = self.k
        with k.each(k.word(lists.starts, at), k.word(lists.starts, at + 1)) as tap:
            yield k.word(lists.cells, tap), k.element(lists.weights, _F32, tap)


def _address(images: Any, image: Int, row: Int, cell: Int) -> Int:
    line = images.address + image * images.image_stride + row * images.line_stride
    return line + cell * images.cell_stride


def _beats(value: Floats, best: Floats) -> Any:
    """A NaN always does."""
    return value.builder.or_(best < value, value.builder.not_(value.eq(value)))


def resample(k: Emitter, dtype: torch.dtype, rest: int | None, is_max: bool) -> None:
    """A producer's kernel: the weighted sum of the taps, or else the largest."""
    sampler = _Resampler(k, rest)
    for image, y in sampler.task.lines():
        for x, sums in sampler.task.cells():
            sampler.fill(sums, -math.inf if is_max else 0)
            for row, cell, weight in sampler.taps(y, x):
                for span in sampler.spans():
                    value = k.load(_address(sampler.images, image, row, cell), dtype, span)
                    total = k.load(sums, _F32, Span(span.start))
                    if is_max:
                        total = value.where(_beats(value, total), total)
                    else:
                        total = value.multiply_add(weight, total)
                    k.store(sums, _F32, Span(span.start), total)


def locate_maxima(k: Emitter, dtype: torch.dtype, rest: int | None) -> None:
    """A producer's kernel: the flat position of each cell's first largest tap."""
    sampler = _Resampler(k, rest)
    maxima, width = sampler.task.spare - sampler.task.first_channel * 4, sampler.images.width
    for image, y in sampler.task.lines():
        for x, places in sampler.task.cells():
            sampler.fill(maxima, -math.inf)
            sampler.fill(places, -1)
            for row, cell, _ in sampler.taps(y, x):
                for span in sampler.spans():
                    value = k.load(_address(sampler.images, image, row, cell), dtype, span)
                    whole = Span(span.start)
                    best, place = (k.load(each, _F32, whole) for each in (maxima, places))
                    is_new = k.builder.or_(_beats(value, best), place < 0)
                    k.store(maxima, _F32, whole, value.where(is_new, best))
                    k.store(
                        places, _F32, whole, k.repeated(row * width + cell).where(is_new, place)
                    )


def return_to_maxima(k: Emitter, dtype: torch.dtype, rest: int | None) -> None:
    """A producer's kernel: the sum of the taps whose maximum was at this cell.

    The `Images` of those places follow the lists.
    """
    sampler = _Resampler(k, rest)
    places = sampler.task.read(Images)
    for image, y in sampler.task.lines():
        for x, sums in sampler.task.cells():
            sampler.fill(sums, 0)
            here = k.repeated(y * sampler.task.tiling.width + x)
            for row, cell, _ in sampler.taps(y, x):
                for span in sampler.spans():
                    seed = k.load(_address(sampler.images, image, row, cell), dtype, span)
                    is_here = k.load(_address(places, image, row, cell), _F32, span).eq(here)
                    total = k.load(sums, _F32, Span(span.start)) + seed.where(is_here, 0)
                    k.store(sums, _F32, Span(span.start), total)
