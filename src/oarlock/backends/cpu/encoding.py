"""Turns a finished sweep into a call: tiles it, compiles its formula and lists its arguments."""

from __future__ import annotations

import struct

import torch

from oarlock.backends.cpu.jobs import Tokens
from oarlock.backends.cpu.kernels import product, sweep
from oarlock.backends.cpu.kernels.sweep import Along, Array, Formula, Placing, Tiling
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.native.jit import compiled, routine
from oarlock.backends.cpu.products import Product
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import Access, in_rows, offsets
from oarlock.fusion.sweeps import Sweep

_TILE_ELEMENTS = 1 << 14
# A column sum leaves one layer for each tile of rows. That should be small beside the tile, and
# not add up so many rows in float32 that it loses digits.
_FEWEST_SUMMED_ROWS, _MOST_SUMMED_ROWS, _MOST_SUMMED_COLUMNS = 32, 256, 512
_LONGEST_FLOAT32_SUM = 1 << 14


def encoded(work: Sweep) -> Call:
    width, producer, tokens = work.width, work.producer, Tokens()
    assert producer is None or isinstance(producer, Product)
    rows, totals = work.count // width, [each for each in work.stores if each.layers]
    if producer is None:
        tile = _tile(work, width, bool(totals))
        layers = -(-rows // tile[0])
    else:
        tile = producer.tile(work.reduces_rows, torch.get_num_threads())
        layers = producer.batches * -(-producer.rows // tile[0])
    for each in totals:
        assert each.layers is not None
        each.layers.count, each.buffer.size = layers, layers * each.layers.stride

    formula, arguments = _formula(work, width, tile[1], tokens)
    finish, tasks = routine(sweep.tile, formula).address, layers * -(-width // tile[1])
    if producer is None:
        kernel, head = compiled(sweep.each_tile), [*Tiling(finish, rows, width, *tile)]
        elements = work.count * _most_layers(work)
    else:
        kernel = compiled(product.sum_tile)
        head = producer.arguments(tile, finish, tokens)
        elements = work.count * producer.depth if producer.is_shared else 0
    job = tokens.job(kernel, head + arguments, tasks, elements)
    return Call(job, work.reads, work.writes, work.labels)


def _most_layers(work: Sweep) -> int:
    return max((each.layers.count for each in work.loads if each.layers), default=1)


def _tile(work: Sweep, width: int, sums_columns: bool) -> tuple[int, int]:
    elements = max(_TILE_ELEMENTS // _most_layers(work) // LANES, 4) * LANES
    columns = min(width, _MOST_SUMMED_COLUMNS if sums_columns else elements)
    columns = width if work.reduces_rows else columns
    rows = max(elements // columns, 1)
    return min(max(rows, _FEWEST_SUMMED_ROWS), _MOST_SUMMED_ROWS) if sums_columns else rows, columns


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
    is_ragged = bool(width % LANES or min(tile_width, width) % LANES)
    formula = Formula(steps, tuple(each for each, _ in placed), stores, is_ragged, has_long_rows)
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
    if access.picks is not None:
        ids, row_stride = access.picks
        row_list = tokens.of(ids.buffer, ids.offset)
    elif len(rows) > 1:
        row_stride, row_list = 1, tokens.of_constant(offsets(rows))
    layers = (access.layers.count, access.layers.stride) if access.layers else (0, 0)
    address = tokens.of(access.buffer, access.offset)
    return (
        Array(
            access.dtype, along, bool(row_list), access.layers is not None, access.picks is not None
        ),
        Placing(address, row_stride, row_list, stride, *layers),
    )
