"""Turns a finished sweep into a call: tiles it, compiles its formula and lists its arguments."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels import sweep
from oarlock.backends.cpu.kernels.product import Stream
from oarlock.backends.cpu.kernels.sweep import Along, Array, Down, Formula, Placing, Tiling
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import Kernel, compiled, routine
from oarlock.backends.cpu.tiling import Finish, Tiler, Tiles, known_rest
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import Access, in_rows, offsets
from oarlock.fusion.sweeps import Sweep

_TILE_ELEMENTS = 1 << 14
# A column sum leaves one layer for each tile of rows. That should be small beside the tile, and
# not add up so many rows in float32 that it loses digits.
_FEWEST_SUMMED_ROWS, _MOST_SUMMED_ROWS, _MOST_SUMMED_COLUMNS = 32, 256, 512
_LONGEST_FLOAT32_SUM = 1 << 14
_FEWEST_STREAMED_BYTES = 1 << 18  # A smaller array is likely to be in the cache.


def encoded(work: Sweep) -> Call:
    width, tiler, tokens = work.width, work.producer or _Plain(work), Tokens()
    assert isinstance(tiler, Tiler)
    tiles = tiler.tiles(work.reduces_rows)
    for each in work.stores:
        if each.layers:
            each.layers.count, each.buffer.size = tiles.layers, tiles.layers * each.layers.stride
    formula, arguments = _formula(work, width, tiles.columns, tokens)
    finish = Finish(routine(sweep.tile, formula).address, [*_streams(work, width, tokens)])
    kernel, head = tiler.head(tiles, finish, tokens)
    tasks = tiles.layers * -(-width // tiles.columns)
    job = tokens.job(kernel, [*head, *arguments], tasks, tiler.cost)
    return Call(job, work.reads, work.writes, work.labels)


class _Plain(Tiler):
    """For a sweep with no producer."""

    def __init__(self, work: Sweep) -> None:
        self._width = work.width
        self._rows = work.count // self._width
        self._layers = max((each.layers.count for each in work.loads if each.layers), default=1)
        self._sums_columns = any(each.layers for each in work.stores)

    @property
    def cost(self) -> int:
        return self._rows * self._width * self._layers

    def tiles(self, has_whole_rows: bool) -> Tiles:
        elements = max(_TILE_ELEMENTS // self._layers // LANES, 1) * LANES
        columns = min(self._width, _MOST_SUMMED_COLUMNS if self._sums_columns else elements)
        columns = self._width if has_whole_rows else columns
        rows = max(elements // columns, 1)
        if self._sums_columns:
            rows = min(max(rows, _FEWEST_SUMMED_ROWS), _MOST_SUMMED_ROWS)
        return Tiles(rows, columns, -(-self._rows // rows))

    def head(self, tiles: Tiles, finish: Finish, tokens: Tokens) -> tuple[Kernel, Sequence[int]]:
        return compiled(sweep.each_tile), Tiling(
            finish.routine, self._rows, self._width, *tiles[:2]
        )


def _streams(work: Sweep, width: int, tokens: Tokens) -> Iterator[Stream]:
    for each in (*work.loads, *work.stores) if work.producer else ():
        if each.is_whole and each.buffer.size >= _FEWEST_STREAMED_BYTES:
            size = each.dtype.itemsize
            yield Stream(tokens.of(each.buffer, each.offset), width * size, size)


def _formula(work: Sweep, width: int, tile_width: int, tokens: Tokens) -> tuple[Formula, list[int]]:
    accesses = [*work.loads, *work.stores]
    numbers = [each.attribute for each in work.steps if each.name == "number"]
    positions = {"load": accesses.index, "number": numbers.index}
    steps = tuple(
        x._replace(attribute=positions[x.name](x.attribute)) if x.name in positions else x
        for x in work.steps
    )
    stores = tuple(enumerate(work.stores.values(), start=len(work.loads)))
    placed = [_placed(each, width, tokens) for each in accesses]
    has_long_rows = work.reduces_rows and width > _LONGEST_FLOAT32_SUM
    is_ragged = tile_width < width and tile_width % LANES
    rest = None if is_ragged or (work.reduces_rows and width % 4) else known_rest(width)
    formula = Formula(steps, tuple(each for each, _ in placed), stores, rest, has_long_rows)
    return formula, [*(word for _, placing in placed for word in placing), *map(_word, numbers)]


def _word(number: int | str) -> int:
    """A float is given as its hexadecimal text, and goes as the bits of a float64."""
    if isinstance(number, int):
        return number
    return struct.unpack("q", struct.pack("d", float.fromhex(number)))[0]


def _placed(access: Access, width: int, tokens: Tokens) -> tuple[Array, Placing]:
    rows, stride = in_rows(access.walk, width)
    along = Along.STRIDED if stride else Along.REPEATED
    if stride == access.dtype.itemsize or width == 1:
        along = Along.CONSECUTIVE
    row_stride, row_list = rows[0][1] if rows else 0, 0
    down = Down.REPEATED if rows and not row_stride else Down.STRIDED
    if access.picks is not None:
        (ids, row_stride), down = access.picks, Down.PICKED
        row_list = tokens.of(ids.buffer, ids.offset)
    elif len(rows) > 1:
        row_stride, row_list, down = 1, tokens.of_constant(offsets(rows)), Down.LISTED
    layers = (access.layers.count, access.layers.stride) if access.layers else (0, 0)
    address = tokens.of(access.buffer, access.offset)
    return (
        Array(access.dtype, along, down, access.layers is not None),
        Placing(address, row_stride, row_list, stride, *layers),
    )
