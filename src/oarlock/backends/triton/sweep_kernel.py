"""Writes a sweep's kernel.

Addresses, sizes and strides are arguments, unless an index is divided by them. So a model's blocks
share their kernels, and most batch sizes do too.

No two programs touch the same element of an array that the sweep writes. Within one, several
threads may load an element that one of them stores, so stores wait for all the loads.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from oarlock.backends.triton.emitter import ALIGNMENT, Array, Emitter
from oarlock.backends.triton.operations import computed, converted
from oarlock.backends.triton.places import hashed
from oarlock.backends.triton.tiling import Tiling
from oarlock.backends.triton.values import Floats, Ints, Value
from oarlock.fusion.memory import Access, Walk, in_rows
from oarlock.fusion.sweeps import Sweep
from oarlock.fusion.terms import REDUCTIONS

_F32, _F64 = torch.float32, torch.float64
_WIDEST_LOAD = 8  # In half elements.


class _Lanes(NamedTuple):
    """The rows or the columns of a tile. `mask` is None if all are within the sweep."""

    first: Ints
    numbers: Ints
    mask: Value | None


class _Tile(NamedTuple):
    """`values` has the steps that are computed so far, by position."""

    rows: _Lanes
    columns: _Lanes
    values: dict[int, Any]


class SweepWriter:
    """Writes into `k`. `words` says what each parameter is: a number, or an access's address.

    With `is_aligned`, every buffer starts at a multiple of `ALIGNMENT`.
    """

    def __init__(self, sweep: Sweep, tiling: Tiling, is_aligned: bool) -> None:
        self.k, self._sweep, self._tiling = Emitter(), sweep, tiling
        self._steps, self._is_aligned = list(sweep.steps), is_aligned
        self.words: list[int | Access] = []
        self._parameters: dict[Hashable, int] = {}
        accesses = [*sweep.loads, *sweep.stores]
        accesses += [each.picks[0] for each in accesses if each.picks]
        # Masked lanes count too, and a loop's index goes one step past its end.
        reach = max([sweep.count, *map(_reach, accesses)])
        self._is_long = reach + 2 * tiling.stripes * tiling.rows + tiling.columns >= 2**31
        self._arrays = {each: self._array(each) for each in dict.fromkeys(accesses)}
        self._is_looped = tiling.blocks * tiling.columns < tiling.width

        self._varies: list[bool] = []  # Along a row.
        self._levels: list[int] = []  # How many reductions, one after another, it waits for.
        for name, _, operands, access in self._steps:
            is_reduction = name in REDUCTIONS
            is_own = name in ("column", "random_level") or (
                name == "load" and _moves(self._walks(access)[1])
            )
            self._varies.append(
                is_own or (not is_reduction and any(map(self._varies.__getitem__, operands)))
            )
            self._levels.append(
                is_reduction + max(map(self._levels.__getitem__, operands), default=0)
            )
        self._write()

    # Arguments and indices

    def _word(self, meaning: int | Access, role: Hashable = None) -> Ints:
        """Equal numbers are one argument only in one role, or chance would make new kernels."""
        at = self._parameters.setdefault((meaning, role), len(self.words))
        if at == len(self.words):
            self.words.append(meaning)
        return self.k.word(f"word{at}")

    def _array(self, access: Access) -> Array:
        is_aligned = self._is_aligned and access.offset % ALIGNMENT == 0
        return self.k.array_at(self._word(access), access.dtype, is_aligned)

    def _index(self, x: Ints) -> Ints:
        return x if self._is_long else x.int()

    def _count(self, count: int, role: Hashable) -> Ints:
        return self._index(self._word(count, role))

    def _length(self, length: int, role: str) -> Ints:
        """A load stays in one piece only if its bounds and strides are seen to be multiples."""
        unit = math.gcd(length, _WIDEST_LOAD)
        return self._count(length // unit, role) * unit

    def _offsets(self, access: Access, walk: Walk, index: Ints) -> list[Ints]:
        size, pairs = access.dtype.itemsize, _coordinates(walk, index, moving=True)
        return [x if n == size else x * self._length(n // size, "stride") for x, n in pairs]

    def _walks(self, access: Access) -> tuple[Walk, Walk]:
        """From row to row, and along a row."""
        if self._tiling.is_flat:
            return (), access.walk
        down, stride = in_rows(access.walk, self._tiling.width)
        return down, ((self._tiling.width, stride),) * (self._tiling.width > 1)

    def _lanes(self, first: Ints, count: int, axis: int, stop: Ints | int | None) -> _Lanes:
        spread = ("[:, None]", "[None, :]")[axis]
        index = self.k.let(Ints, f"{first} + tl.arange(0, {count}){spread}")
        return _Lanes(first, index, None if stop is None else index < stop)

    def _place(self, access: Access, tile: _Tile) -> tuple[list[Ints], Value | None]:
        """The offsets and the mask of just those axes along which `access` moves."""
        pairs = zip(self._walks(access), (tile.rows, tile.columns), strict=True)
        moving = [(walk, lanes) for walk, lanes in pairs if _moves(walk)]
        offsets = [x for walk, lanes in moving for x in self._offsets(access, walk, lanes.numbers)]
        total = functools.reduce(operator.add, offsets or [self.k.zeros(1, 1, dtype=torch.int32)])
        return [total], _all(lanes.mask for _, lanes in moving)

    # The loops

    def _write(self) -> None:
        k, t = self.k, self._tiling
        stripe, block = self._position()
        stop = self._length(t.width, "width") if t.width % t.columns else None
        columns = self._lanes(block * t.columns, t.columns, 1, stop)
        stop = self._length(t.height, "height") if t.height % t.rows else None
        sums = [each for each in self._sweep.stores if each.layers]
        if not sums:
            rows = self._lanes(stripe * t.rows, t.rows, 0, stop)
            self._rows(_Tile(rows, columns, {}), stripe, {})
            return
        shape, step = (t.rows, t.columns), self._count(t.stripes, "stripes") * t.rows
        totals = {} if self._is_looped else {x: k.zeros(*shape, dtype=x.dtype) for x in sums}
        with k.each(stripe * t.rows, self._count(t.height, "rows"), step) as first:
            self._rows(_Tile(self._lanes(first, t.rows, 0, stop), columns, {}), stripe, totals)
        for access, total in totals.items():
            layer = k.let(Floats, f"tl.sum({total}, 0, keep_dims=True)")
            self._arrays[access].store(layer, self._in_layer(stripe, columns), columns.mask)

    def _position(self) -> tuple[Ints, Ints]:
        """The program's stripe and block. Neighbours in memory run at the same time."""
        t, program = self._tiling, self._index(self.k.program)
        if t.is_flat:
            return program * 0, program
        if self._sweep.reduces_rows:
            return program, program * 0
        blocks = self._count(t.blocks, "blocks")
        return program // blocks, program % blocks

    def _in_layer(self, stripe: Ints, columns: _Lanes) -> list[Ints]:
        return [stripe * self._length(self._tiling.width, "width"), columns.numbers]

    def _rows(self, tile: _Tile, stripe: Ints, totals: dict[Access, Floats]) -> None:
        stores = self._sweep.stores
        if not self._is_looped:
            self._finish(stores, tile, stripe, totals)
            return
        for level in range(max(self._levels) + 1):
            self._reduce_in_pieces(level, tile)
        along = [x for x, at in stores.items() if self._varies[at] or _moves(self._walks(x)[1])]
        for piece in self._pieces(tile) if along else ():
            self._finish(along, piece, stripe, totals)
        self._finish([each for each in stores if each not in along], tile, stripe, totals)

    def _pieces(self, tile: _Tile) -> Iterator[_Tile]:
        """A loop over a long row's whole pieces, which need no mask, and then the rest."""
        t = self._tiling
        whole = t.width - t.width % t.columns
        with self.k.each(tile.columns.first, whole, t.columns) as first:
            lanes = self._lanes(first, t.columns, 1, None)
            yield _Tile(tile.rows, lanes, dict(tile.values))
        if whole < t.width:
            lanes = self._lanes(tile.columns.first + whole, t.columns, 1, t.width)
            yield _Tile(tile.rows, lanes, dict(tile.values))

    def _reduce_in_pieces(self, level: int, tile: _Tile) -> None:
        """One pass for the reductions at this level, and then what is constant along the row."""
        k, shape = self.k, (self._tiling.rows, self._tiling.columns)
        here = [at for at, each in enumerate(self._levels) if each == level]
        partial = {
            at: k.zeros(*shape) + _identity(self._steps[at].name)
            for at in here
            if self._steps[at].name in REDUCTIONS
        }
        for piece in self._pieces(tile) if partial else ():
            for at, total in partial.items():
                template = "{} + {}" if self._steps[at].name == "row_sum" else "tl.maximum({}, {})"
                k.line(f"{total} = {template.format(total, self._reducible(at, piece))}")
        tile.values.update({at: self._reduced(at, total) for at, total in partial.items()})
        for at in here:
            if not self._varies[at]:
                self._value(at, tile)

    # Steps

    def _value(self, at: int, tile: _Tile) -> Any:
        if at not in tile.values:
            tile.values[at] = self._computed(at, tile)
        return tile.values[at]

    def _computed(self, at: int, tile: _Tile) -> Any:
        step = self._steps[at]
        if step.name == "load":
            return self._loaded(step.attribute, step.dtype, tile)
        if step.name in REDUCTIONS:
            return self._reduced(at, self._reducible(at, tile))
        if step.name == "column":
            return tile.columns.numbers.int()
        operands = [self._value(each, tile) for each in step.operands]
        if step.name == "random_level":
            index = tile.columns.numbers
            if self._tiling.height > 1:
                index += tile.rows.numbers * self._tiling.width
            return hashed(operands[0], operands[1], index, self._is_long)
        return computed(self.k, step, operands)

    def _whole(self, x: Value) -> Floats:
        shape = self._tiling.rows, self._tiling.columns
        return self.k.let(Floats, f"tl.broadcast_to({x}, {shape})")

    def _reducible(self, at: int, tile: _Tile) -> Floats:
        name, _, (operand,), _ = self._steps[at]
        x = self._whole(self._value(operand, tile))
        return x if tile.columns.mask is None else x.where(tile.columns.mask, _identity(name))

    def _reduced(self, at: int, x: Floats) -> Floats:
        function = self._steps[at].name.replace("row_", "tl.")
        return self.k.let(Floats, f"{function}({x}, 1, keep_dims=True)")

    def _loaded(self, access: Access, dtype: torch.dtype, tile: _Tile) -> Any:
        k, array, (offsets, mask) = self.k, self._arrays[access], self._place(access, tile)
        if access.picks:
            ids, stride = access.picks
            rows = self._offsets(ids, ids.walk, tile.rows.numbers) or [tile.rows.numbers * 0]
            picked = self._arrays[ids].load(rows, tile.rows.mask)
            # An id out of range is reported later, and must do no harm until then.
            is_inside = (picked > -1) & (picked < picks_in(access))
            offsets = [picked * (stride // access.dtype.itemsize) + offsets[0]]
            mask = _all([mask, is_inside])
        if not access.layers:
            return array.load(offsets, mask)

        t, count = self._tiling, self._count(access.layers.count, access)
        wide = _F64 if access.dtype.itemsize > 2 else _F32
        total = k.zeros(t.depth, t.rows, t.columns, dtype=wide)
        spread = k.let(Ints, f"tl.broadcast_to({offsets[0]}, {t.rows, t.columns})[None, :, :]")
        mask = mask and k.let(Value, f"{mask}[None, :, :]")
        with k.each(count * 0, count, t.depth) as first:
            layers = k.let(Ints, f"{first} + tl.arange(0, {t.depth})[:, None, None]")
            down = layers * self._length(access.layers.stride // access.dtype.itemsize, "layer")
            loaded = array.load([down + spread], _all([mask, layers < count]))
            k.assign(total, total + converted(loaded, wide))
        return converted(k.let(Floats, f"tl.sum({total}, 0)"), dtype)

    # Stores

    def _finish(
        self, stores: Iterable[Access], tile: _Tile, stripe: Ints, totals: dict[Access, Floats]
    ) -> None:
        values = {each: self._value(self._sweep.stores[each], tile) for each in stores}
        if any(map(self._may_overwrite_a_load, values)):
            self.k.barrier()
        for access, value in values.items():
            if not access.layers:
                self._store(access, value, tile)
                continue
            value = self._whole(value)
            value = value if tile.rows.mask is None else value.where(tile.rows.mask, 0.0)
            if access in totals:
                self.k.assign(totals[access], totals[access] + value)
            else:
                self._add_to_layer(access, value, tile, stripe)

    def _may_overwrite_a_load(self, store: Access) -> bool:
        """The memory plan may yet put a whole result where a whole operand was."""
        return store.buffer.is_input or any(
            x.buffer is store.buffer or (store.is_whole and x.is_whole and x.walk == store.walk)
            for x in self._sweep.loads
        )

    def _store(self, access: Access, value: Value, tile: _Tile) -> None:
        """Where many elements have one address, the first of them is stored."""
        k, t, (down, along) = self.k, self._tiling, self._walks(access)
        is_wide = _moves(along) or self._varies[self._sweep.stores[access]]
        columns = tile.columns if is_wide else self._lanes(tile.columns.first, 1, 1, None)
        firsts = [
            coordinate.eq(0)
            for walk, lanes in ((down, tile.rows), (along, columns))
            for coordinate, _ in _coordinates(walk, lanes.numbers, moving=False)
        ]
        shape = t.rows, t.columns if is_wide else 1
        offsets = k.let(Ints, f"tl.broadcast_to({self._place(access, tile)[0][0]}, {shape})")
        self._arrays[access].store(value, [offsets], _all([tile.rows.mask, columns.mask, *firsts]))

    def _add_to_layer(self, access: Access, value: Floats, tile: _Tile, stripe: Ints) -> None:
        """For rows too long to keep their column sums in registers."""
        array, offsets = self._arrays[access], self._in_layer(stripe, tile.columns)
        is_begun = tile.rows.first > stripe * self._tiling.rows
        total = array.load(offsets, _all([tile.columns.mask, is_begun]))
        total += self.k.let(Floats, f"tl.sum({value}, 0, keep_dims=True)")
        self.k.barrier()
        array.store(total, offsets, tile.columns.mask)


def picks_in(access: Access) -> int:
    """How many rows start within the table's buffer."""
    assert access.picks is not None
    return -(-(access.buffer.size - access.offset) // max(access.picks[1], 1))


def _identity(reduction: str) -> float:
    return 0.0 if reduction == "row_sum" else -math.inf


def _moves(walk: Walk) -> bool:
    return any(stride for _, stride in walk)


def _reach(access: Access) -> int:
    """How far its last element is from its first, in elements."""
    axes = [*access.walk, *([(access.layers.count, access.layers.stride)] if access.layers else [])]
    return sum((size - 1) * stride for size, stride in axes) // access.dtype.itemsize


def _coordinates(walk: Walk, index: Ints, moving: bool) -> Iterator[tuple[Ints, int]]:
    """Those on the axes that have a stride, or that have none, each with its stride."""
    inner = 1
    for at, (size, stride) in reversed(list(enumerate(walk))):
        if bool(stride) == moving:
            quotient = index if inner == 1 else index // inner
            yield quotient % size if at else quotient, stride
        inner *= size


def _all(masks: Iterable[Value | None]) -> Value | None:
    present = [each for each in masks if each is not None]
    return functools.reduce(operator.and_, present) if present else None
