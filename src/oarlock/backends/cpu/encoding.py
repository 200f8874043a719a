"""Turns a finished sweep into a call: tiles it, compiles its formula and lists its arguments."""

from __future__ import annotations

import array

from oarlock.backends.cpu.kernels import product, sweep
from oarlock.backends.cpu.kernels.sweep import Along, Array, Formula, Placing, Step, Tiling
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import compiled, routine
from oarlock.backends.cpu.native.launcher import words
from oarlock.fusion.memory import Access, in_rows, offsets
from oarlock.fusion.sweeps import Sweep
from oarlock.fusion.trace import Call, Trace

_TILE_ELEMENTS = 1 << 14
# A column sum leaves one layer for each tile of rows. That should be small beside the tile, and
# not add up so many rows in float32 that it loses digits.
_FEWEST_SUMMED_ROWS, _MOST_SUMMED_ROWS, _MOST_SUMMED_COLUMNS = 32, 256, 512
_LONGEST_FLOAT32_SUM = 1 << 14


def encoded(work: Sweep, trace: Trace, threads: int) -> Call:
    width = work.width
    rows, totals = work.count // width, [each for each in work.stores if each.layers]
    if work.product is None:
        tile = _tile(work, width, bool(totals))
        layers = -(-rows // tile[0])
    else:
        tile = work.product.tile(work.reduces_rows, threads)
        layers = work.product.batches * -(-work.product.rows // tile[0])
    for each in totals:
        assert each.layers is not None
        each.layers.count, each.buffer.size = layers, layers * each.layers.stride

    formula, arguments = _formula(work, width, tile[1], trace)
    finish, tasks = routine(sweep.tile, formula).address, layers * -(-width // tile[1])
    if work.product is None:
        kernel, head = compiled(sweep.each_tile), [*Tiling(finish, rows, width, *tile)]
        elements = work.count * _most_layers(work)
    else:
        kernel = compiled(product.sum_tile)
        head = work.product.arguments(tile, finish, trace.address)
        elements = work.count * work.product.depth if work.product.is_shared else 0
    return Call(kernel, head + arguments, tasks, elements, work.reads, work.writes, work.labels)


def _most_layers(work: Sweep) -> int:
    return max((each.layers.count for each in work.loads if each.layers), default=1)


def _tile(work: Sweep, width: int, sums_columns: bool) -> tuple[int, int]:
    elements = max(_TILE_ELEMENTS // _most_layers(work) // LANES, 4) * LANES
    columns = min(width, _MOST_SUMMED_COLUMNS if sums_columns else elements)
    columns = width if work.reduces_rows else columns
    rows = max(elements // columns, 1)
    return min(max(rows, _FEWEST_SUMMED_ROWS), _MOST_SUMMED_ROWS) if sums_columns else rows, columns


def _formula(work: Sweep, width: int, tile_width: int, trace: Trace) -> tuple[Formula, list[int]]:
    accesses = [*work.loads, *work.stores]
    numbers = [each.attribute for each in work.steps if each.name == "number"]
    positions = {"load": accesses.index, "number": numbers.index}
    steps = tuple(
        Step(name, operands, positions[name](attribute) if name in positions else attribute)
        for name, operands, attribute in work.steps
    )
    stores = tuple(enumerate(work.stores.values(), start=len(work.loads)))
    placed = [_placed(each, width, trace) for each in accesses]
    has_long_rows = work.reduces_rows and width > _LONGEST_FLOAT32_SUM
    is_ragged = bool(width % LANES or min(tile_width, width) % LANES)
    formula = Formula(steps, tuple(each for each, _ in placed), stores, is_ragged, has_long_rows)
    bits = array.array("q", words(*map(float.fromhex, numbers), layout="d"))
    return formula, [*(word for _, placing in placed for word in placing), *bits]


def _placed(access: Access, width: int, trace: Trace) -> tuple[Array, Placing]:
    rows, stride = in_rows(access.walk, width)
    along = Along.STRIDED if stride else Along.REPEATED
    if stride == access.dtype.itemsize or width == 1:
        along = Along.CONSECUTIVE
    row_stride, row_list = rows[0][1] if rows else 0, 0
    if access.picks is not None:
        ids, row_stride = access.picks
        row_list = trace.address(ids.buffer, ids.offset)
    elif len(rows) > 1:
        row_stride, row_list = 1, trace.address(offsets(rows))
    layers = (access.layers.count, access.layers.stride) if access.layers else (0, 0)
    address = trace.address(access.buffer, access.offset)
    return (
        Array(
            access.dtype, along, bool(row_list), access.layers is not None, access.picks is not None
        ),
        Placing(address, row_stride, row_list, stride, *layers),
    )
