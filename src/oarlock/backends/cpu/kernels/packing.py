"""Routines that lay out a block of a product's operand as words, widening or pairing on the way.

Each takes the operand's address, the offsets of its lines (rows of the left operand, columns of
the right) and their count, the same for its depths, where to write, and the bytes that a line
of a panel takes. A panel holds a few lines, with those of one depth side by side. What is missing
from a word or a panel is zero, or unused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from llvmlite import ir

from oarlock.backends.cpu.kernels.amx import SIDE
from oarlock.backends.cpu.kernels.product import LINE_BYTES
from oarlock.backends.cpu.kernels.transposing import transposed
from oarlock.backends.cpu.native.emitter import Emitter, Span
from oarlock.backends.cpu.native.llvm import F32
from oarlock.backends.cpu.native.values import Floats, Int

_F32, _BF16 = torch.float32, torch.bfloat16
# Each line or depth is somewhere else in memory, so the hardware cannot guess where to read next.
_AHEAD = 4


class Packing(NamedTuple):
    """Everything that changes a routine's code. `per_word` is 2 for bfloat16 pairs."""

    dtype: torch.dtype
    per_word: int
    lanes: int
    panel_lines: int = 0


def copy_rows(k: Emitter, packing: Packing) -> None:
    """For lines that are consecutive in depth. They stay so, `LINE_BYTES` apart."""
    address, line_list, lines, depth_list, depth, packed, *_ = k.parameters
    address += k.word(depth_list)
    with k.each(0, lines) as line:
        source, target = address + k.word(line_list, line), packed + line * LINE_BYTES
        ahead = address + k.word(line_list, (line + _AHEAD).minimum(lines - 1))
        for word, (vector,) in _words_along(k, packing, [source], [ahead], depth):
            k.store(target, _F32, Span(word), vector)


def transpose_lines(k: Emitter, packing: Packing) -> None:
    """Makes panels of lines that are consecutive in depth."""
    address, line_list, lines, depth_list, depth, panels, line_bytes, _ = k.parameters
    address += k.word(depth_list)
    width, lanes = packing.panel_lines, packing.lanes
    with k.each(0, lines.ceil_divide(width) * width, lanes) as first:
        listed = [(first + at).minimum(lines - 1) for at in range(2 * lanes)]
        sources = [address + k.word(line_list, each) for each in listed]
        panel, span = panels + first // width * width * line_bytes, Span(first % width)
        for word, vectors in _words_along(k, packing, sources[:lanes], sources[lanes:], depth):
            for at, vector in enumerate(transposed(vectors)):
                k.store(panel + (word + at) * (width * 4), _F32, span, vector)


def copy_panels(k: Emitter, packing: Packing) -> None:
    """Makes panels of lines that are next to each other."""
    address, line_list, lines, depth_list, depth, panels, line_bytes, _ = k.parameters
    address += k.word(line_list)
    k.lanes, width = packing.lanes, packing.panel_lines

    with k.each(0, depth, packing.per_word) as at:
        listed = [at, (at + 1).minimum(depth - 1)][: packing.per_word]
        sources = [address + k.word(depth_list, each) for each in listed]
        later = [(each + _AHEAD * packing.per_word).minimum(depth - 1) for each in listed]
        ahead = [address + k.word(depth_list, each) for each in later]

        def copy(first: Int, spans: Sequence[Span]) -> None:
            target = panels + first * line_bytes
            for each in ahead:
                k.prefetch(each + first * packing.dtype.itemsize, width * packing.dtype.itemsize)
            for index, span in enumerate(spans):
                word, *second = (k.load(each, packing.dtype, span) for each in sources)
                if second:
                    word = word.paired(second[0].where(at + 1 < depth, 0))
                place = at // packing.per_word * width + index * k.lanes
                k.store(target, _F32, Span(place), word)

        whole, starts = lines // width * width, range(0, width, k.lanes)
        with k.each(0, whole, width) as first:
            # A panel that is narrower than a vector spills into the next depth's place.
            spans = [Span(first + at, None, width if width < k.lanes else None) for at in starts]
            copy(first, spans)
        with k.when(whole < lines):
            copy(whole, [k.span_before(whole + each, lines) for each in starts])


def gather_rows(k: Emitter, piece: int) -> None:
    """Rows of bfloat16 for the matrix unit, from depths that lie together `piece` at a time."""
    address, line_list, lines, depth_list, depth, packed, *_ = k.parameters
    with k.each(0, lines) as line:
        source, target = address + k.word(line_list, line), packed + line * LINE_BYTES
        ahead = address + k.word(line_list, (line + _AHEAD).minimum(lines - 1))
        k.lanes = SIDE  # The unit reads all of the last register's words.
        k.store(target, _F32, Span((depth - 1) // (2 * SIDE) * SIDE), k.floats(0))
        k.lanes = piece
        for span in k.spans(k.integer(0), depth, None if piece > 1 else 0):
            offset = k.word(depth_list, span.start)
            k.prefetch(ahead + offset, 1)
            bits = k.load_bits(source + offset, _BF16, span.at(k.integer(0)))
            k.store_bits(target, _BF16, Span(span.start), bits)


def transpose_rows(k: Emitter) -> None:
    """Rows of bfloat16 for the matrix unit, from lines that lie together `SIDE` at a time."""
    address, line_list, lines, depth_list, depth, packed, *_ = k.parameters
    k.lanes = SIDE
    with k.each(0, depth, 2 * SIDE) as start, k.each(0, lines, SIDE) as first:
        source = address + k.word(line_list, first)
        present = k.span_before(k.integer(0), lines - first)

        def lines_at(at: Int) -> Floats:
            k.prefetch(source + k.word(depth_list, (at + 2 * SIDE).minimum(depth - 1)), 1)
            loaded = k.load(source + k.word(depth_list, at.minimum(depth - 1)), _BF16, present)
            return loaded.where(at < depth, 0)

        pairs = [start + 2 * at for at in range(SIDE)]
        words = [lines_at(at).paired(lines_at(at + 1)) for at in pairs]
        for at, vector in enumerate(transposed(words)):
            k.store(packed + (first + at) * LINE_BYTES, _F32, Span(start // 2), vector)


def _words_along(
    k: Emitter, packing: Packing, sources: Sequence[Int], ahead: Sequence[Int], depth: Int
) -> Iterator[tuple[Int, list[Floats]]]:
    """Each position in words, with a vector of them from every source."""
    k.lanes = packing.lanes * packing.per_word
    for span in k.spans(k.integer(0), depth):
        for each in ahead:
            k.prefetch(each + span.start * packing.dtype.itemsize, 1)
        if packing.per_word == 1:
            vectors = [k.load(each, packing.dtype, span) for each in sources]
        else:
            words = ir.VectorType(F32, packing.lanes)
            bits = [k.load_bits(each, packing.dtype, span) for each in sources]
            vectors = [Floats(k.builder, k.builder.bitcast(each, words)) for each in bits]
        yield span.start // packing.per_word, vectors
