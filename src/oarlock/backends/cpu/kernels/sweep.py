"""Generates the code of a formula, for one tile of rows and columns.

Every value is a vector, and a truth value is a vector of bits. A row reduction takes one more pass
over the row, which by then is in the cache. The last pass does all the stores. Column sums instead
go down a few rows at a time, so that they stay in registers.
"""

from __future__ import annotations

import enum
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from oarlock.backends.cpu.native import elementary
from oarlock.backends.cpu.native.emitter import WORD, Emitter, Span, Variable
from oarlock.backends.cpu.native.formats import FORMATS
from oarlock.backends.cpu.native.llvm import lanes_of
from oarlock.backends.cpu.native.values import Floats, Int, Ints
from oarlock.fusion.sweeps import Instruction

_F32, _F64 = torch.float32, torch.float64
# The distance between rows of a product's sums, which must hold `product.MOST_COLUMNS`. It is no
# power of two, so they share no cache set.
SUMS_STRIDE = (256 + 16) * _F32.itemsize
_ROWS_AHEAD, _ROW_BYTES_AHEAD = 16, 128
_ROWS_SUMMED_TOGETHER = 8


class Along(enum.Enum):
    """How an array's elements lie along a row."""

    REPEATED = enum.auto()
    CONSECUTIVE = enum.auto()
    STRIDED = enum.auto()


class Down(enum.Enum):
    """How an array's rows lie."""

    REPEATED = enum.auto()
    STRIDED = enum.auto()
    LISTED = enum.auto()
    PICKED = enum.auto()  # Listed too, but anywhere in a table.


class Array(NamedTuple):
    """What the code knows of an array. A load of a folded one adds up several layers, and a store
    to it adds to the layer of this tile."""

    dtype: torch.dtype
    along: Along
    down: Down
    is_folded: bool


class Placing(NamedTuple):
    """What the code is told of an array. Strides are in bytes."""

    address: int
    row_stride: int
    row_list: int  # If there is one, it gives what to multiply the row stride by.
    column_stride: int
    layers: int
    layer_stride: int


class Formula(NamedTuple):
    """Its arguments are a `Placing` for each array, and then the numbers. The `attribute` of a load
    or a number says which it is."""

    steps: tuple[Instruction, ...]
    arrays: tuple[Array, ...]
    stores: tuple[tuple[int, int], ...]  # An array, and the step to store there.
    rest: int | None  # The elements after a row's last whole vector, if the code is for one number.
    has_long_rows: bool  # Those are summed in float64.


def _comparison(symbol: str) -> Callable[[Any, Any], Ints]:
    def compare(x: Floats | Ints, y: Floats | Ints) -> Ints:
        instruction = x.builder.fcmp_ordered if isinstance(x, Floats) else x.builder.icmp_signed
        return Ints(x.builder, instruction(symbol, x.value, y.value))

    return compare


def _converted(x: Floats | Ints, dtype: torch.dtype) -> Any:
    """A truth value has one bit, and no sign."""
    if isinstance(x, Floats):
        return x.double() if dtype is _F64 else x.single()
    bits, builder = x.value.type.element.width, x.builder
    if dtype is _F32:
        return (_converted(x, torch.int32) if bits == 1 else x).float()
    widen = builder.zext if bits == 1 else builder.sext
    resize = widen if bits < 8 * dtype.itemsize else builder.trunc
    return Ints(builder, resize(x.value, lanes_of(x.value, FORMATS[dtype].stored)))


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negate": operator.neg,
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "equal": _comparison("=="),
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda x: x ^ 1,
    "where": lambda x, condition, other: x.where(condition.value, other),
    "abs": Floats.abs,
    "sqrt": Floats.sqrt,
    "binade": lambda x: (x.view(torch.int32) & 0x7F800000).view(_F32),
    "pair": Floats.paired,
    "exp": elementary.exp,
    "exp_of_negative": elementary.exp_of_negative,
    "log": elementary.log,
    "tanh": elementary.tanh,
    "erf": elementary.erf,
    "normal_share": lambda x: elementary.normal(x)[0],
    "normal_density": lambda x: elementary.normal(x)[1],
}
REDUCTIONS: dict[str, tuple[float, Callable[[Floats, Floats], Floats]]] = {
    "row_sum": (0.0, operator.add),
    "row_max": (-math.inf, Floats.maximum),
}


class Tiling(NamedTuple):
    """The arguments of `each_tile`. The formula's follow."""

    routine: int
    rows: int
    columns: int
    tile_rows: int
    tile_columns: int


def each_tile(k: Emitter) -> None:
    """The kernel of a sweep with no product: a task calls the formula's routine on one tile."""
    job = k.record(Tiling, k.arguments)
    across = job.columns.ceil_divide(job.tile_columns)
    layer = k.task // across
    row, column = layer * job.tile_rows, k.task % across * job.tile_columns
    rows = row, job.rows.minimum(row + job.tile_rows)
    columns = column, job.columns.minimum(column + job.tile_columns)
    k.call(job.routine, k.arguments + len(job) * WORD, *rows, *columns, layer)


def tile(k: Emitter, formula: Formula) -> None:
    """A routine. Its last parameters are where a producer left the tile's sums, if one did, and
    whether an earlier call has begun this layer."""
    _Tile(k, formula).emit()


class _Tile:
    def __init__(self, k: Emitter, formula: Formula) -> None:
        self.k, self.formula = k, formula
        arguments, self.first_row, self.end_row, *self.columns = k.parameters[:5]
        self.layer, self.sums, self.is_begun = k.parameters[5:]
        size = len(Placing._fields) * WORD
        self.placings = [
            k.record(Placing, arguments + at * size) for at in range(len(formula.arrays))
        ]
        numbers = arguments + len(formula.arrays) * size
        self.numbers = {
            at: _number(k, numbers, step)
            for at, step in enumerate(formula.steps)
            if step.name == "number"
        }
        # How many passes each step must wait for, and whether it is the same all along a row.
        self.passes: list[int] = []
        self.is_uniform: list[bool] = []
        for name, _, operands, attribute in formula.steps:
            waits = max((self.passes[each] for each in operands), default=0)
            self.passes.append(waits + (name in REDUCTIONS))
            if name == "load":
                self.is_uniform.append(formula.arrays[attribute].along is Along.REPEATED)
            else:
                inherits = name != "produced" and all(self.is_uniform[each] for each in operands)
                self.is_uniform.append(inherits or name in REDUCTIONS)

    def emit(self) -> None:
        k, formula = self.k, self.formula
        totals = [at for at, _ in formula.stores if formula.arrays[at].is_folded]
        with k.when(self.is_begun.eq(0)):
            for span in self._spans() if totals else ():
                for at in totals:
                    k.store(self._own_layer(at), formula.arrays[at].dtype, span, self._zeros(at))
        if totals and len(self._whole_stores) == len(formula.stores) and not max(self.passes):
            self._by_columns(totals)
        else:
            self._by_rows()

    def _by_rows(self) -> None:
        with self.k.each(self.first_row, self.end_row) as row:
            self._enter(row)
            self._fetch_ahead(row)
            known = dict(self.numbers)
            for number in range(max(self.passes) + 1):
                ready = [at for at, each in enumerate(self.passes) if each == number]
                steps = self.formula.steps
                self._reduce([at for at in ready if steps[at].name in REDUCTIONS], known)
                for at in ready:
                    if self.is_uniform[at]:
                        self._value(at, None, known)
            self._store_row(known)

    def _by_columns(self, totals: list[int]) -> None:
        k = self.k
        with k.each(self.first_row, self.end_row, _ROWS_SUMMED_TOGETHER) as top:
            for span in self._spans():
                sums = {at: Variable(self._zeros(at)) for at in totals}
                with k.each(top, self.end_row.minimum(top + _ROWS_SUMMED_TOGETHER)) as row:
                    self._enter(row)
                    for at, value in self._stored_values(span, self.numbers):
                        if at in sums:
                            sums[at].set(sums[at].get() + value)
                        else:
                            self._store(at, span, value)
                for at, total in sums.items():
                    self._store(at, span, total.get())

    def _spans(self) -> Iterator[Span]:
        return self.k.spans(self.columns[0], self.columns[1], self.formula.rest)

    def _zeros(self, array: int) -> Floats:
        zeros = self.k.floats(0)
        return zeros.double() if self.formula.arrays[array].dtype is _F64 else zeros

    def _enter(self, row: Int) -> None:
        self.starts = [self._start(at, row) for at in range(len(self.formula.arrays))]
        self.row_sums = self.sums + (row - self.first_row) * SUMS_STRIDE - self.columns[0] * 4

    def _start(self, array: int, row: Int) -> Int:
        placing, down = self.placings[array], self.formula.arrays[array].down
        if down is Down.REPEATED:
            return placing.address
        index = row if down is Down.STRIDED else self.k.word(placing.row_list, row)
        return placing.address + index * placing.row_stride

    def _fetch_ahead(self, row: Int) -> None:
        """A table's rows are each a miss in every cache."""
        for at, array in enumerate(self.formula.arrays):
            if array.down is Down.PICKED:
                later = self._start(at, (row + _ROWS_AHEAD).minimum(self.end_row - 1))
                self.k.prefetch(later, _ROW_BYTES_AHEAD)

    def _own_layer(self, array: int) -> Int:
        return self.placings[array].address + self.layer * self.placings[array].layer_stride

    def _reduce(self, steps: list[int], known: dict[int, Any]) -> None:
        if not steps:
            return
        widen = Floats.double if self.formula.has_long_rows else _unchanged
        narrow = Floats.single if self.formula.has_long_rows else _unchanged
        kinds = {at: REDUCTIONS[self.formula.steps[at].name] for at in steps}
        totals = {at: Variable(widen(self.k.floats(kinds[at][0]))) for at in steps}
        for span in self._spans():
            values = dict(known)
            for at, (neutral, combine) in kinds.items():
                term = self._value(self.formula.steps[at].operands[0], span, values)
                term = term if span.mask is None else term.where(span.mask, neutral)
                totals[at].set(combine(totals[at].get(), widen(term)))
        known |= {at: narrow(totals[at].get().across(kinds[at][1])) for at in steps}

    @property
    def _whole_stores(self) -> list[tuple[int, int]]:
        arrays = self.formula.arrays
        return [each for each in self.formula.stores if arrays[each[0]].along != Along.REPEATED]

    def _stored_values(self, span: Span, known: dict[int, Any]) -> list[tuple[int, Any]]:
        """Every load comes before any store, which may be to the same place."""
        values = dict(known)
        return [(at, self._value(step, span, values)) for at, step in self._whole_stores]

    def _store_row(self, known: dict[int, Any]) -> None:
        k, arrays = self.k, self.formula.arrays
        for span in self._spans() if self._whole_stores else ():
            for at, value in self._stored_values(span, known):
                self._store(at, span, value)
        for at, step in self.formula.stores:
            if arrays[at].along is Along.REPEATED:
                dtype = arrays[at].dtype
                k.set_element(self.starts[at], dtype, 0, _storable(known[step], dtype))

    def _store(self, at: int, span: Span, value: Floats) -> None:
        k, (dtype, along, _, is_folded) = self.k, self.formula.arrays[at]
        if is_folded:
            layer = self._own_layer(at)
            k.store(layer, dtype, span, k.load(layer, dtype, span) + value)
        elif along is Along.CONSECUTIVE:
            k.store(self.starts[at], dtype, span, _storable(value, dtype), is_exact=True)
        else:
            stride = self.placings[at].column_stride
            k.scatter(self.starts[at], dtype, span, stride, _storable(value, dtype))

    def _value(self, at: int, span: Any, values: dict[int, Any]) -> Any:
        if at not in values:
            name, dtype, operands, attribute = self.formula.steps[at]
            inputs = [self._value(each, span, values) for each in operands]
            if name == "load":
                values[at] = self._load(attribute, span)
            elif name == "produced":
                values[at] = self.k.load(self.row_sums, _F32, span)
            elif name == "round":
                values[at] = inputs[0].to(attribute)
            elif name == "convert":
                values[at] = _converted(inputs[0], dtype)
            else:
                values[at] = OPERATIONS[name](*inputs)
        return values[at]

    def _load(self, at: int, span: Span) -> Floats:
        k, placing = self.k, self.placings[at]
        read = functools.partial(self._read, self.formula.arrays[at], placing.column_stride, span)
        if not self.formula.arrays[at].is_folded:
            return read(self.starts[at])
        total = Variable(k.floats(0).double())
        with k.each(0, placing.layers) as layer:
            total.set(total.get() + read(self.starts[at] + layer * placing.layer_stride).double())
        return total.get() if self.formula.arrays[at].dtype is _F64 else total.get().single()

    def _read(self, array: Array, stride: Int, span: Span, start: Int) -> Any:
        if array.along is Along.REPEATED:
            found = self.k.element(start, array.dtype)
        elif array.along is Along.CONSECUTIVE:
            found = self.k.load(start, array.dtype, span)
        else:
            found = self.k.gather(start, array.dtype, span, stride)
        return Ints(found.builder, found > 0) if array.dtype is torch.bool else found


def _number(k: Emitter, numbers: Int, step: Instruction) -> Any:
    stored = _F64 if step.dtype.is_floating_point else torch.int64
    value = k.element(numbers, stored, step.attribute)
    return value if step.dtype is stored else _converted(value, step.dtype)


def _unchanged(value: Floats) -> Floats:
    return value


def _storable(value: Any, dtype: torch.dtype) -> Any:
    return _converted(value, torch.int32) if dtype is torch.bool else value
