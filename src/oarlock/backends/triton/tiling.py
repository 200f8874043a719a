"""Cuts a sweep into the tiles that a GPU's programs take.

The sizes are chosen for an H100, and never depend on the GPU at hand, so no sum's order does.
"""

from __future__ import annotations

from typing import NamedTuple

from oarlock.fusion.memory import in_rows, innermost
from oarlock.fusion.sweeps import Sweep

LONGEST_HELD_ROW = 8192  # Sixteen elements for each thread of sixteen warps.
_PROCESSORS, _WARP = 132, 32
# A longer row is read again for each reduction. With so many threads on each, the rows that are
# being worked on at once fit the L2 cache.
_PIECE_OF_A_ROW, _WARPS_ON_A_ROW = 4096, 16
_CACHE_LINE, _SECTOR = 64, 16  # In half elements.
_SMALLEST_TILE = 32


class Tiling(NamedTuple):
    """The sweep's elements as a matrix, of which a program takes `rows` x `columns` at a time."""

    height: int
    width: int
    rows: int
    columns: int
    depth: int  # How many layers a load adds up at a time.
    warps: int
    blocks: int  # Side by side. A program that reduces rows has them whole.
    stripes: int  # One below another. With column sums each is a layer, and takes many tiles.
    is_flat: bool  # Whether the sweep is one row, along which arrays may have several strides.

    @property
    def programs(self) -> int:
        return self.blocks * self.stripes


def tiling_of(sweep: Sweep) -> Tiling:
    width, sums = sweep.width, any(each.layers for each in sweep.stores)
    layers = max((each.layers.count for each in sweep.loads if each.layers), default=1)
    crossed = [
        each
        for each in (*sweep.loads, *sweep.stores)
        if innermost(each.walk)[1] not in (0, each.dtype.itemsize)
    ]
    even = width & -width
    # Rows of an odd length would leave lanes idle, or cut cache lines in two.
    is_flat = sweep.row_width is None and (
        width == sweep.count or (even < _CACHE_LINE and not (crossed and width > 1))
    )
    width = sweep.count if is_flat else width
    height = sweep.count // width

    # A thread moves 16 bytes of a half array with one instruction. In a loop, or with a reduction
    # to wait for, it needs two such loads in flight. Column sums leave few registers for them.
    streams = sum(each.elements == sweep.count for each in sweep.loads)
    is_crowded = sums and (sweep.reduces_rows or streams > 1)
    is_slow = sums or sweep.reduces_rows or layers > 1 or crossed
    per_thread = 16 if is_slow and not is_crowded else 8
    size = per_thread * _WARP * (8 if sums and not sweep.reduces_rows else 4)
    if layers > 1:  # Few results may stand for much work, which all the processors should share.
        shared = _power_of_two(sweep.count // (2 * _PROCESSORS) + 1)
        size = min(size, max(shared, size // _power_of_two(layers), _SMALLEST_TILE))

    if not sweep.reduces_rows:
        widest = _CACHE_LINE if crossed and height > 1 else 2 * _CACHE_LINE if sums else size
        exact = even if even >= _CACHE_LINE // 2 and not is_flat else widest
        columns = min(_power_of_two(width), widest, exact, size)
    elif any(innermost(in_rows(x.walk, width)[0])[1] == x.dtype.itemsize for x in crossed):
        # It is the rows that lie side by side, so a program takes a sector's worth of them.
        size, columns = _PIECE_OF_A_ROW, min(_power_of_two(width), _PIECE_OF_A_ROW // _SECTOR)
    else:
        columns = _power_of_two(width) if width <= LONGEST_HELD_ROW else _PIECE_OF_A_ROW
    rows = min(max(size // columns, 1), _power_of_two(height))
    depth = min(_power_of_two(layers), max(4096 // (rows * columns), 1))
    warps = min(max(rows * columns * depth // (per_thread * _WARP), 1), 16)
    if sweep.reduces_rows and width > columns == _PIECE_OF_A_ROW:
        warps = _WARPS_ON_A_ROW

    blocks = 1 if sweep.reduces_rows else -(-width // columns)
    stripes = -(-height // rows)
    if sums:  # As many as run at once. Each further one would be another layer to write and read.
        resident = _PROCESSORS * (16 if sweep.reduces_rows else 32) // warps
        stripes = min(stripes, max(resident // blocks, 1))
    return Tiling(height, width, rows, columns, depth, warps, blocks, stripes, is_flat)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
