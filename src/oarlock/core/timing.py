"""How running code tells a profiler where the time goes.

Whatever runs ops reads the clock only while `listeners` is not empty, so that an unprofiled run
pays nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class Span(NamedTuple):
    """One op or fused kernel, on the clock of `time.perf_counter_ns`."""

    name: str
    start_ns: int
    end_ns: int
    location: str = ""  # The user's `file:line`, if it is known.


listeners: list[Callable[[Span], None]] = []


def report(span: Span) -> None:
    for listener in listeners:
        listener(span)
