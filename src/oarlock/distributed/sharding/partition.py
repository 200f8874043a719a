"""Shares out the rows of tensors among ranks, so that each holds about as many bytes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple


class Load(NamedTuple):
    """One tensor. It may be cut at multiples of `step` rows, into parts of at least `fewest`."""

    rows: int
    bytes_per_row: float
    step: int
    fewest: int

    @property
    def is_divisible(self) -> bool:
        return self.rows >= 2 * self.fewest


def cuts_for(loads: Sequence[Load], ranks: int) -> list[list[int]]:
    """For each tensor, the row at which each rank's part starts, and then the number of rows.

    Indivisible tensors go to the emptiest rank, largest first. The others then fill one rank after
    another to a common level, so at most `ranks - 1` cuts fall inside a tensor.
    """
    owned = [[0] * ranks for _ in loads]
    held = [0.0] * ranks

    def give(at: int, rank: int, rows: int) -> None:
        owned[at][rank] += rows
        held[rank] += rows * loads[at].bytes_per_row

    sizes = [each.rows * each.bytes_per_row for each in loads]
    for at in sorted(range(len(loads)), key=lambda at: -sizes[at]):
        if not loads[at].is_divisible:
            give(at, held.index(min(held)), loads[at].rows)

    level, rank = _level(held, sum(sizes)), 0
    for at, load in enumerate(loads):
        left = load.rows if load.is_divisible else 0
        while left:
            room = (level - held[rank]) / load.bytes_per_row
            rows = left if rank == ranks - 1 else _nearest_part(load, left, room)
            give(at, rank, rows)
            left -= rows
            rank += left > 0
    return [[0, *itertools.accumulate(each)] for each in owned]


def _level(held: Sequence[float], total: float) -> float:
    """What each rank ends up with, leaving out those that hold more already."""
    fullest_last = sorted(held)
    while len(fullest_last) > 1 and fullest_last[-1] > total / len(fullest_last):
        total -= fullest_last.pop()
    return total / len(fullest_last)


def _nearest_part(load: Load, left: int, room: float) -> int:
    """The allowed number of a tensor's `left` rows that comes nearest to `room`."""
    least = -(-load.fewest // load.step) * load.step
    most = (left - load.fewest) // load.step * load.step
    choices = [0, left]
    if least <= most:
        choices.append(min(max(round(room / load.step) * load.step, least), most))
    return min(choices, key=lambda rows: abs(rows - room))
