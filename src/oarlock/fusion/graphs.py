"""All that replay asks of a device."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class Usage(NamedTuple):
    """A device's memory, in bytes."""

    reserved: int  # What the allocator holds.
    spare: int  # What no tensor occupies, inside the allocator or outside.


class Graphs(Protocol):
    """Its graphs share one pool, so a replay overwrites what any other left there."""

    def is_capturing(self) -> bool:
        """Whether this thread's launches are going into somebody's graph."""

    def turn(self) -> AbstractContextManager[None]:
        """A block whose launches follow those of the one before, on whichever stream."""

    def rehearsal(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """A block that runs where `capture` would. It tells if a kernel made the host wait."""

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        """Records what `launch` launches, and runs none of it. Gives the function that does."""

    def trim(self) -> None:
        """Hands idle memory back, since a pool and the ordinary allocator cannot trade it."""

    def usage(self) -> Usage: ...
