"""Asks for memory a few lines at a time from inside a product's loop, which has time to spare.

What the formula goes through next is then in the cache, so waiting overlaps arithmetic.
"""

from __future__ import annotations

from typing import NamedTuple

from oarlock.backends.cpu.native.emitter import CACHE_LINE_BYTES, WORD, Emitter, Variable
from oarlock.backends.cpu.native.values import Int

MOST_RECTANGLES = 4


class _Rectangle(NamedTuple):
    """Rows of memory, and how far the fetching has got. The queue's length comes before them."""

    row: int
    offset: int
    row_bytes: int
    row_stride: int
    lines_a_turn: int


class Queue:
    """Each rectangle is fetched over `turns` calls of `take_turn`."""

    def __init__(self, k: Emitter, turns: Int) -> None:
        self.k, self._turns = k, turns
        self.address = k.scratch((1 + MOST_RECTANGLES * len(_Rectangle._fields)) * WORD)
        k.set_word(self.address, 0, k.integer(0))

    def add(self, first: Int, rows: Int, row_bytes: Int, row_stride: Int) -> None:
        k, count = self.k, self.k.word(self.address)
        is_gapless = row_bytes.eq(row_stride)
        row_bytes, rows = (
            (rows * row_bytes).where(is_gapless, row_bytes),
            k.integer(1).where(is_gapless, rows),
        )
        lines = (rows * row_bytes.ceil_divide(CACHE_LINE_BYTES)).ceil_divide(self._turns)
        for at, word in enumerate((first, k.integer(0), row_bytes, row_stride, lines)):
            k.set_word(_entry(self.address, count), at, word)
        k.set_word(self.address, 0, count + 1)


def _entry(queue: Int, at: Int) -> Int:
    return queue + WORD + at * (len(_Rectangle._fields) * WORD)


def take_turn(k: Emitter, queue: Int) -> None:
    with k.each(0, k.word(queue)) as at:
        rectangle = k.record(_Rectangle, _entry(queue, at))
        row, offset = Variable(rectangle.row), Variable(rectangle.offset)
        with k.each(0, rectangle.lines_a_turn):
            k.prefetch(row.get() + offset.get(), 1)
            further = offset.get() + CACHE_LINE_BYTES
            is_within = further < rectangle.row_bytes
            row.set(row.get().where(is_within, row.get() + rectangle.row_stride))
            offset.set(further.where(is_within, 0))
        for field, value in enumerate((row, offset)):
            k.set_word(_entry(queue, at), field, value.get())
