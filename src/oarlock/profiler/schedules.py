"""Which steps a profiler records."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

from oarlock.core.errors import checked_integer


class ProfilerState(enum.Enum):
    """What a profiler does in one step. RECORD_AND_RETURN is the last step of a recording."""

    CLOSED = 0
    READY = 1
    RECORD = 2
    RECORD_AND_RETURN = 3


Scheduler = Callable[[int], ProfilerState]


def make_scheduler(
    *, closed: int, ready: int, record: int, repeat: int = 0, skip_first: int = 0
) -> Scheduler:
    """After `skip_first` steps, cycles of so many steps in each state: `repeat`, or no end if 0."""
    counts = {"closed": closed, "ready": ready, "repeat": repeat, "skip_first": skip_first}
    for name, count in counts.items():
        checked_integer(name, count, at_least=0)
    period = closed + ready + checked_integer("record", record, at_least=1)

    def scheduler(step: int) -> ProfilerState:
        cycle, place = divmod(step - skip_first, period)
        if cycle < 0 or 0 < repeat <= cycle or place < closed:
            return ProfilerState.CLOSED
        if place < closed + ready:
            return ProfilerState.READY
        return ProfilerState.RECORD if place < period - 1 else ProfilerState.RECORD_AND_RETURN

    return scheduler


def as_scheduler(given: Scheduler | Sequence[int] | None) -> Scheduler:
    """None records every step, and `(start, end)` those in that range."""
    if given is None:
        return lambda step: ProfilerState.RECORD
    if callable(given):
        return given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise TypeError(f"scheduler must be a function of the step or (start, end), got {given!r}")
    start = checked_integer("the scheduler's start", given[0], at_least=0)
    end = checked_integer("the scheduler's end", given[1], at_least=start + 1)
    ready = min(start, 1)
    return make_scheduler(closed=start - ready, ready=ready, record=end - start, repeat=1)
