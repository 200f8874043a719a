"""Merges sweeps that a trace, which only ever moves one up to what feeds it, has left apart."""

from __future__ import annotations

import contextlib
from collections.abc import Collection

from oarlock.backends.triton.rewrites.walks import moved, spread
from oarlock.fusion.memory import Buffer, Declined
from oarlock.fusion.sweeps import Limits, Sweep
from oarlock.fusion.trace import Launch

# Moving further would keep memory for longer.
NEAR = 6
# Up to this many elements, a launch takes longer than its work.
_SMALL = 1 << 16
_MOST_COLUMN_SUMS = 4  # Each takes a tile of registers.


def merge_neighbours(launches: list[Launch], kept: Collection[Buffer], limits: Limits) -> None:
    done: list[Launch] = []
    for later in launches:
        done.append(later)
        at: int | None = len(done) - 1
        while at is not None:  # What it has become may now merge with another.
            at = _merge(done, at, limits)
    launches[:] = done


def _merge(launches: list[Launch], second: int, limits: Limits) -> int | None:
    """Merges that launch with an earlier one if it can, and says where the two now are."""
    later = launches[second]
    for first in reversed(range(max(second - NEAR, 0), second)):
        earlier, between = launches[first], launches[first + 1 : second]
        if not (isinstance(earlier, Sweep) and isinstance(later, Sweep) and _gains(earlier, later)):
            continue
        rises = not any(_conflict(later, each) for each in between)
        if not rises and any(_conflict(earlier, each) for each in between):
            continue
        if earlier.absorb(_in_the_rows_of(earlier, later), limits):
            launches[first : second + 1] = [earlier, *between] if rises else [*between, earlier]
            return first if rises else second - 1
    return None


def _gains(earlier: Sweep, later: Sweep) -> bool:
    if _writes_input(earlier) or _writes_input(later):
        return False
    # One program would add up all the layers of a row.
    adds_layers = any(each.layers for each in (*earlier.loads, *later.loads))
    if adds_layers and (earlier.reduces_rows or later.reduces_rows):
        return False
    if sum(bool(x.layers) for x in (*earlier.stores, *later.stores)) > _MOST_COLUMN_SUMS:
        return False
    return earlier.count <= _SMALL or not _large(earlier).isdisjoint(_large(later))


def _large(sweep: Sweep) -> set[Buffer]:
    rows = sweep.count // (sweep.row_width or sweep.count)
    return {x for x in (*sweep.reads, *sweep.writes) if x.size >= rows}


def _in_the_rows_of(host: Sweep, sweep: Sweep) -> Sweep:
    """A sweep with an element for each row that `host` reduces becomes one over those rows."""
    width = host.width
    is_in_place = not set(sweep.reads).isdisjoint(sweep.writes)
    if host.reduces_rows and sweep.count * width == host.count and not is_in_place:
        with contextlib.suppress(Declined):
            return moved(sweep, host.count, lambda access: spread(access, width))
    return sweep


def _writes_input(launch: Launch) -> bool:
    return any(each.is_input for each in launch.writes)


def _conflict(one: Launch, other: Launch) -> bool:
    """Whether their order matters. Inputs may share memory."""
    return any(
        not used.isdisjoint(a.writes) or (_writes_input(a) and any(x.is_input for x in used))
        for a, b in ((one, other), (other, one))
        for used in [{*b.reads, *b.writes}]
    )
