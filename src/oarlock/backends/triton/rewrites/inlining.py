"""Computes values in the sweeps that read them, in whatever order those do, if less memory moves.

So a cast, a slice or a broadcast is never stored, and backward keeps one array where it can make
another from it.
"""

from __future__ import annotations

import bisect
import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence

from oarlock.backends.triton.rewrites.merging import NEAR
from oarlock.backends.triton.rewrites.walks import Mapping, composed, is_movable, moved
from oarlock.fusion.memory import Access, Buffer, Declined, innermost
from oarlock.fusion.rematerializing import replace_load
from oarlock.fusion.sweeps import Instruction, Limits, Sweep
from oarlock.fusion.trace import Launch

# An H100 has time for some ten instructions with each byte that it moves.
_MOST_STEPS = 40
# A value that is spread over many elements would be computed again for each.
_MOST_STEPS_SPREAD = 4
_MOST_PARTS = 4

# What gives one value, by each step's position in the sweep that it comes from.
_Steps = dict[int, Instruction]


class _Uses:
    """The positions of the launches that read and write each buffer."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self.writers: defaultdict[Buffer, list[int]] = defaultdict(list)
        for at, launch in enumerate(launches):
            for buffer in launch.reads:
                self.readers[buffer].add(at)
            for buffer in dict.fromkeys(launch.writes):
                self.writers[buffer].append(at)
        self._barriers = sorted(x for key, at in self.writers.items() if key.is_input for x in at)

    def is_steady(self, buffer: Buffer, first: int, last: int) -> bool:
        """Whether none of these launches changes it. Inputs may share memory."""
        writers = self._barriers if buffer.is_input else self.writers[buffer]
        return bisect.bisect_left(writers, first) == bisect.bisect(writers, last)


def part_readers(launches: list[Launch], kept: Collection[Buffer], limits: Limits) -> None:
    """Cuts the one reader of a concatenation into a sweep for each part, which can be inlined."""
    uses, parted = _Uses(launches), list[Launch]()
    for at, launch in enumerate(launches):
        parts: Sequence[Launch] = [launch]
        for load in launch.loads if isinstance(launch, Sweep) else ():
            makers = [launches[each] for each in uses.writers[load.buffer]]
            if load.is_whole and load.buffer not in kept and uses.readers[load.buffer] == {at}:
                with contextlib.suppress(Declined):
                    parts = _parts(launch, load.buffer, makers)
                    break
        parted += parts
    launches[:] = parted


def _parts(reader: Launch, buffer: Buffer, makers: Sequence[Launch]) -> list[Sweep]:
    sweeps = [each for each in makers if isinstance(each, Sweep)]
    pieces = [(x.count, store) for x in sweeps for store in x.stores if store.buffer is buffer]
    assert isinstance(reader, Sweep)
    is_tiled = len(sweeps) == len(makers) and sum(count for count, _ in pieces) == reader.count
    is_plain = all(store.elements == count and not store.layers for count, store in pieces)
    if not (is_tiled and is_plain and 1 < len(pieces) <= _MOST_PARTS) or reader.row_width:
        raise Declined
    if any(each.is_input or each in reader.reads for each in reader.writes):
        raise Declined
    return [moved(reader, count, functools.partial(composed, chosen=x)) for count, x in pieces]


def inline(launches: list[Launch], kept: Collection[Buffer], limits: Limits) -> None:
    """A store that nothing reads any more is left to be dropped."""
    uses = _Uses(launches)
    for at, sweep in enumerate(launches):
        if isinstance(sweep, Sweep):
            # The last first, since it may be made from the others, which then get its readers.
            for store in sorted(sweep.stores, key=sweep.stores.__getitem__, reverse=True):
                if not (store.layers or store.buffer.is_input):
                    _Inlining(launches, uses, at, store, limits).run(store.buffer in kept)


class _Inlining:
    """Of one `store`, which the sweep at `first` makes."""

    def __init__(
        self, launches: Sequence[Launch], uses: _Uses, first: int, store: Access, limits: Limits
    ) -> None:
        self._launches, self._uses, self._first, self._limits = launches, uses, first, limits
        sweep = launches[first]
        assert isinstance(sweep, Sweep)
        self._sweep, self._store, self._steps = sweep, store, list(sweep.steps)

    def run(self, is_kept: bool) -> None:
        buffer = self._store.buffer
        readers = sorted(self._uses.readers[buffer])
        writers = [self._launches[at] for at in self._uses.writers[buffer]]
        # Unless a writer reads it, the writes do not overlap.
        if not all(isinstance(x, Sweep) and buffer not in x.reads for x in writers):
            return
        plans = []
        for at in readers:
            reader = self._launches[at]
            if not isinstance(reader, Sweep):
                is_kept = True
                continue
            for load in (each for each in reader.loads if buffer in each.buffers):
                try:
                    plans.append((at, reader, load, self._plan(at, reader, load)))
                except Declined:
                    is_kept |= load == self._store or self._store.is_whole
        # A reader may move as much as before if the store goes, and more if that is all it does.
        shares = [_new_bytes(steps, reader) / _bytes(load) for _, reader, load, steps in plans]
        is_adjacent = len(plans) == 1 and plans[0][0] - self._first <= NEAR
        most = 2 if is_adjacent else 1
        if is_kept or max(shares, default=0) > most + 1 / 8:
            most = 0.5  # type: ignore[assignment]
        for (at, reader, load, steps), share in zip(plans, shares, strict=True):
            if share <= most + 1 / 8 and self._fits(steps, reader):
                replace_load(load, steps, reader)
                reader.labels[:0] = self._sweep.labels[-1:] * (len(self._sweep.stores) == 1)
                for source in _loads(steps):
                    self._uses.readers[source.buffer].add(at)
                if buffer not in reader.reads:
                    self._uses.readers[buffer].discard(at)

    def _plan(self, at: int, reader: Sweep, load: Access) -> _Steps:
        """The steps that give `load` and read least. Any value that is stored may be read."""
        if load.buffer is not self._store.buffer or load.layers or load.picks:
            raise Declined
        if load != self._store and not self._store.is_whole:
            raise Declined
        mapping: Mapping = functools.partial(composed, chosen=load)
        if load == self._store:
            mapping = lambda access: access  # noqa: E731
        stored = [
            (x, y) for x, y in self._sweep.stores.items() if not x.layers and x != self._store
        ]

        def read(position: int, access: Access, since: int) -> _Steps | None:
            if self._uses.is_steady(access.buffer, since, at):
                with contextlib.suppress(Declined):
                    dtype = self._steps[position].dtype
                    return {position: Instruction("load", dtype, (), mapping(access))}
            return None

        @functools.cache
        def best(position: int) -> _Steps | None:
            step = self._steps[position]
            ways = [read(position, x, self._first + 1) for x, y in stored if y == position]
            if is_movable(step) and step.name == "load":
                ways.append(read(position, step.attribute, self._first))
            elif is_movable(step) and None not in (parts := [*map(best, step.operands)]):
                ways.append(
                    {k: v for part in parts for k, v in (part or {}).items()} | {position: step}
                )
            return min(filter(None, ways), key=lambda x: _new_bytes(x, reader), default=None)

        steps = best(self._sweep.stores[self._store])
        is_spread = load.elements < reader.count
        if steps is None or len(steps) > (_MOST_STEPS_SPREAD if is_spread else _MOST_STEPS):
            raise Declined
        if not self._fits(steps, reader):
            raise Declined
        return dict(sorted(steps.items()))

    def _fits(self, steps: _Steps, reader: Sweep) -> bool:
        new = _loads(steps).difference(reader.loads)
        longest = math.gcd(reader.longest_row, *(innermost(each.walk)[0] for each in new))
        return (
            longest % (reader.row_width or longest) == 0
            and len(reader.steps) + len(steps) <= self._limits.most_steps
            and len(reader.loads) + len(reader.stores) + len(new) <= self._limits.most_arrays
        )


def _loads(steps: _Steps) -> set[Access]:
    return {each.attribute for each in steps.values() if each.name == "load"}


def _bytes(*accesses: Access) -> int:
    return sum(each.elements * each.dtype.itemsize for each in accesses)


def _new_bytes(steps: _Steps, reader: Sweep) -> int:
    return _bytes(*_loads(steps).difference(reader.loads))
