"""Depthwise convolution, its transpose, and the gradient of its weight.

A vector is some channels of one cell. A block of neighbouring cells stays in registers, so an input
is loaded once for all the taps of a row that use it. Nothing is padded: a row outside the image is
skipped, and a cell outside it is read from zeros. Weights are float32 [down, across, channels].
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.kernels.lines import Images, Task
from oarlock.backends.cpu.kernels.sweep import SUMS_STRIDE
from oarlock.backends.cpu.native.emitter import WORD, Emitter, Span, Variable
from oarlock.backends.cpu.native.values import Floats, Int

_F32 = torch.float32
# Enough sums to hide a multiply-add's latency, and few enough to leave registers for the taps.
_CELLS = 8
LONGEST_WINDOW = 32


class Across(NamedTuple):
    """Everything that changes the code. `phase` is None unless the convolution is transposed, and
    is then the padding's remainder by the stride."""

    dtype: torch.dtype
    lanes: int
    rest: int | None
    window: int
    stride: int
    dilation: int
    phase: int | None

    @property
    def cells(self) -> int:
        """Of a block. A transposed one starts each block in the same phase."""
        return _CELLS if self.phase is None else max(_CELLS // self.stride, 1) * self.stride

    def uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each input of a block in order, the cells that it reaches, and by which taps."""
        found = defaultdict(list)
        for cell in range(self.cells):
            for tap in range(self.window):
                if self.phase is None:
                    found[cell * self.stride + tap * self.dilation].append((cell, tap))
                elif (reach := cell + self.phase - tap * self.dilation) % self.stride == 0:
                    found[reach // self.stride].append((cell, tap))
        return dict(sorted(found.items()))


class Window(NamedTuple):
    """The run-time part of the geometry. `taps` is the weight, or the layers of its gradient."""

    taps: int
    height: int
    stride: int
    dilation: int
    above: int
    before: int


class _Stencil:
    """The loops that the kernels share. A job has a `Tiling`, the input's `Images`, a `Window`."""

    def __init__(self, k: Emitter, across: Across) -> None:
        self.k, self.across, self.task = k, across, Task(k)
        self.images, self.window = self.task.read(Images), self.task.read(Window)
        self._rows, self._row_count = k.scratch(2 * LONGEST_WINDOW * WORD), Variable(k.integer(0))
        self.tap_stride = self.task.tiling.channels * 4
        k.lanes = across.lanes
        self.zeros = k.scratch(k.lanes * 4)
        k.store(self.zeros, _F32, Span(k.integer(0)), k.floats(0))

    def spans(self) -> Iterator[Span]:
        return self.k.spans(self.task.first_channel, self.task.end_channel, self.across.rest)

    def list_rows(self, image: Int, y: Int) -> None:
        """Notes the input's rows that reach the line `y`, each with the offset of its taps."""
        k, window, images = self.k, self.window, self.images
        self._row_count.set(k.integer(0))
        with k.each(0, window.height) as tap:
            if self.across.phase is None:
                row, rest = y * window.stride - window.above + tap * window.dilation, k.integer(0)
            else:
                reach = y + window.above - tap * window.dilation
                row, rest = reach // window.stride, reach % window.stride
            with k.when(k.builder.and_(rest.eq(0), row.is_below(images.height))):
                at, first = self._row_count.get(), images.address + image * images.image_stride
                k.set_word(self._rows, 2 * at, first + row * images.line_stride)
                k.set_word(self._rows, 2 * at + 1, tap * self.across.window * self.tap_stride)
                self._row_count.set(at + 1)

    def first_input(self, cell: Int) -> Int:
        if self.across.phase is None:
            return cell * self.across.stride - self.window.before
        return (cell + self.window.before) // self.across.stride

    def is_inside(self, cell: Int) -> Any:
        first, inputs = self.first_input(cell), list(self.across.uses())
        ends = [(first + at).is_below(self.images.width) for at in (inputs[0], inputs[-1])]
        return self.k.builder.and_(*ends)

    def rows(
        self, cell: Int, span: Span, is_inside: bool
    ) -> Iterator[tuple[Int, Iterator[tuple[Floats, int, int]]]]:
        """Each row's taps, and its inputs, each with a cell that it reaches and by which tap."""
        k, first = self.k, self.first_input(cell)

        def inputs(row: Int) -> Iterator[tuple[Floats, int, int]]:
            for at, uses in self.across.uses().items():
                value = self.load(row, self.images, first + at, span, is_inside)
                yield from ((value, *each) for each in uses)

        with k.each(0, self._row_count.get()) as at:
            yield k.word(self._rows, 2 * at + 1), inputs(k.word(self._rows, 2 * at))

    def fetch_ahead(self, image: Int, y: Int, cell: Int, span: Span) -> None:
        """Asks for the rows that the next line is the first to read. The hardware would not, as a
        block's loads are far apart."""
        k, images, window, across = self.k, self.images, self.window, self.across
        if across.phase is None:
            last = y * window.stride - window.above + (window.height - 1) * window.dilation
            rows, cells = window.stride, across.cells * across.stride
        else:
            last, rows = (y + window.above) // window.stride, k.integer(1)
            cells = across.cells // across.stride
        first = images.address + image * images.image_stride + span.start * across.dtype.itemsize
        with k.each(last + 1, last + 1 + rows) as row:
            for at in range(cells):
                place = self.first_input(cell) + at
                k.prefetch(first + row * images.line_stride + place * images.cell_stride, 1)

    def load(self, row: Int, images: Any, cell: Int, span: Span, is_inside: bool) -> Floats:
        address = row + span.start * self.across.dtype.itemsize + cell * images.cell_stride
        if not is_inside:
            address = address.where(cell.is_below(images.width), self.zeros)
        return self.k.load(address, self.across.dtype, span.at(self.k.integer(0)))


def convolve(k: Emitter, across: Across) -> None:
    """A producer's kernel."""
    stencil = _Stencil(k, across)
    for image, y in stencil.task.lines():
        stencil.list_rows(image, y)
        for cell, sums in stencil.task.cells(across.cells):
            for is_inside in k.either(stencil.is_inside(cell)):
                for span in stencil.spans():
                    stencil.fetch_ahead(image, y, cell, span)
                    totals = [Variable(k.floats(0)) for _ in range(across.cells)]
                    for offset, inputs in stencil.rows(cell, span, is_inside):
                        first = stencil.window.taps + offset
                        starts = (first + at * stencil.tap_stride for at in range(across.window))
                        taps = [k.load(each, _F32, span) for each in starts]
                        for value, at, tap in inputs:
                            totals[at].set(value.multiply_add(taps[tap], totals[at].get()))
                    for at, total in enumerate(totals):
                        k.store(sums + at * SUMS_STRIDE, _F32, Span(span.start), total.get())


def correlate(k: Emitter, across: Across) -> None:
    """Leaves a layer of the weight's gradient for each tile of lines. The seed's `Images` follow.

    A layer's rows are `Tiling.channels` apart, like a weight's.
    """
    stencil = _Stencil(k, across)
    task, seeds = stencil.task, stencil.task.read(Images)
    tap_count = stencil.window.height * across.window
    layer = stencil.window.taps + task.layer * tap_count * stencil.tap_stride
    with k.each(0, tap_count) as at:
        for span in stencil.spans():
            k.store(layer + at * stencil.tap_stride, _F32, span, k.floats(0))

    def add_block(image: Int, y: Int, cell: Int, is_inside: bool) -> None:
        line = seeds.address + image * seeds.image_stride + y * seeds.line_stride
        for span in stencil.spans():
            stencil.fetch_ahead(image, y, cell, span)
            below = line + seeds.line_stride + span.start * across.dtype.itemsize
            for at in range(across.cells):
                k.prefetch(below + (cell + at) * seeds.cell_stride, 1)
            grads = [
                stencil.load(line, seeds, cell + at, span, is_inside) for at in range(across.cells)
            ]
            for offset, inputs in stencil.rows(cell, span, is_inside):
                starts = [layer + offset + at * stencil.tap_stride for at in range(across.window)]
                totals = [k.floats(0)] * across.window
                for value, at, tap in inputs:
                    total = value.multiply_add(grads[at], totals[tap])
                    # A cell past the line's end has a seed of zero, but its input may be infinite.
                    exists = None if is_inside else cell + at < seeds.width
                    totals[tap] = total if exists is None else total.where(exists, totals[tap])
                for start, total in zip(starts, totals, strict=True):
                    k.store(start, _F32, span, k.load(start, _F32, span) + total)

    for image, y in task.lines():
        stencil.list_rows(image, y)
        with k.each(0, seeds.width, across.cells) as cell:
            is_whole = k.builder.and_(stencil.is_inside(cell), cell + across.cells <= seeds.width)
            for is_inside in k.either(is_whole):
                add_block(image, y, cell, is_inside)
