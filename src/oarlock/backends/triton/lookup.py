"""Sums rows by their ids, in an order that is always the same, and without atomics.

The ids are sorted, and the program at the start of each run adds that run up. One id may fill a
whole batch, so the part of a run that opens each chunk of the sorted ids is summed beforehand.
"""

from __future__ import annotations

import torch

from oarlock.backends.triton.emitter import Array, Emitter, built
from oarlock.backends.triton.values import Floats, Ints, Value
from oarlock.kernels import triton

CHUNK = 128
_ROWS, _WIDEST_TILE = 8, 256
_F32, _I64 = torch.float32, torch.int64


def sum_by_id(
    table: torch.Tensor,
    rows: torch.Tensor,
    ids: torch.Tensor,
    order: torch.Tensor,
    heads: torch.Tensor,
) -> None:
    """Fills the rows of a zeroed `table` that the sorted `ids` name, and ignores ids outside it.

    `order` says which of `rows` each id came with. `heads` is room for a float32 row a chunk.
    """
    width = table.size(1)
    options = rows.dtype, table.dtype, width, (rows.data_ptr() | table.data_ptr()) % 16 == 0
    kernels = built(_sum_heads, *options), built(_sum_runs, *options)

    def launch(into: torch.Tensor) -> torch.Tensor:
        given: dict[str, torch.Tensor | int] = {"rows": rows, "ids": ids, "order": order}
        given |= {"table": into, "heads": heads, "count": len(ids), "limit": len(table)}
        for kernel, count in zip(kernels, (len(heads), len(ids)), strict=True):
            kernel.launch(count * -(-width // _WIDEST_TILE), given)
        return into

    def plain(x: torch.Tensor) -> torch.Tensor:
        safe = ids.clamp(0, len(table) - 1)
        terms = x[order].float().where((ids == safe)[:, None], 0)
        return terms.new_zeros(table.shape).index_put_((safe,), terms, accumulate=True)

    def trial() -> None:
        found, slack = launch(torch.zeros_like(table)), max(torch.finfo(table.dtype).eps, 2.0**-15)
        triton.compare(
            lambda: triton.count_apart(
                found, plain(rows).to(table.dtype), plain(rows.abs()) * slack
            )
        )

    if triton.is_sound(kernels, "sum_by_id", table.device, trial):
        launch(table)
    else:
        table.copy_(plain(rows))


class _Run:
    """A program's block of columns, for the id at one place among the sorted ones."""

    def __init__(
        self, k: Emitter, step: int, dtype: torch.dtype, width: int, is_aligned: bool
    ) -> None:
        blocks, self._size = (
            -(-width // _WIDEST_TILE),
            min(1 << (width - 1).bit_length(), _WIDEST_TILE),
        )
        self._k, self._width, self.count = k, width, k.word("count")
        self.place = k.program // blocks * step
        self.columns = k.let(
            Ints, f"{k.program % blocks * self._size} + tl.arange(0, {self._size})[None, :]"
        )
        self.mask = self.columns < width
        self.ids, self._order = k.argument("ids", _I64), k.argument("order", _I64)
        self._rows, self.heads = (
            k.argument("rows", dtype, is_aligned),
            k.argument("heads", _F32, True),
        )
        self.id = self.ids[self.place]

    def rows_until(self, stop: Ints) -> Floats:
        return self._summed(self._rows, self.place, stop, 1)

    def heads_from(self, chunk: Ints) -> Floats:
        return self._summed(self.heads, chunk, self.count.ceil_divide(CHUNK), CHUNK)

    def _summed(self, array: Array, start: Ints, stop: Ints, step: int) -> Floats:
        """The sum of its rows for as long as the ids, `step` apart, are this run's."""
        k, end, total = self._k, stop + 0, self._k.zeros(_ROWS, self._size)
        with k.each(start, end, _ROWS) as first:
            places = k.let(Ints, f"{first} + tl.arange(0, {_ROWS})[:, None]")
            is_own = self._is_own(places, stop, step)
            rows = places if array is self.heads else self._order.load([places], is_own)
            k.assign(
                total, total + array.load([rows * self._width + self.columns], is_own & self.mask)
            )
            k.assign(end, end.where(self._is_own(first + _ROWS, stop, step), first))
        return k.let(Floats, f"tl.sum({total}, 0, keep_dims=True)")

    def _is_own(self, places: Ints, stop: Ints, step: int) -> Value:
        is_inside = places < stop
        return is_inside & self.ids.load([places * step], is_inside).eq(self.id)


def _sum_heads(
    k: Emitter, dtype: torch.dtype, _: torch.dtype, width: int, is_aligned: bool
) -> None:
    run = _Run(k, CHUNK, dtype, width, is_aligned)
    total = run.rows_until((run.place + CHUNK).clamp(max=run.count))
    run.heads.store(total, [run.place // CHUNK * width, run.columns], run.mask)


def _sum_runs(
    k: Emitter, dtype: torch.dtype, result: torch.dtype, width: int, is_aligned: bool
) -> None:
    run = _Run(k, 1, dtype, width, is_aligned)
    is_repeat = (run.place > 0) & run.ids[(run.place - 1).clamp(0)].eq(run.id)
    k.leave_if(is_repeat | (run.id < 0) | (run.id > k.word("limit") - 1))
    chunk = run.place.ceil_divide(CHUNK)
    total = run.rows_until((chunk * CHUNK).clamp(max=run.count)) + run.heads_from(chunk)
    table = k.argument("table", result, is_aligned)
    table.store(total.to(result), [run.id * width, run.columns], run.mask)
