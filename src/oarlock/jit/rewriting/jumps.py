"""How a part of a rewritten function ended."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace
from typing import Any

from oarlock.jit.rewriting.symbolic import ABSENT


class Way(enum.IntEnum):
    ONWARD = 0
    CONTINUE = 1
    BREAK = 2
    RETURN = 3
    EXHAUSTED = 4  # A loop's condition failed, or its items ran out.


@dataclass(frozen=True, eq=False)
class Jump:
    """It ended in one of `ways`. If there are several, `which` is a `Number`."""

    ways: frozenset[Way]
    which: Any
    # What was returned, on the paths that returned.
    value: Any = ABSENT

    @classmethod
    def certain(cls, way: Way, value: Any = ABSENT) -> Jump:
        return cls(frozenset([way]), int(way), value)

    def took(self, way: Way) -> Any:
        """A bool, or a `Number` that stands for one."""
        return way in self.ways and self.which == int(way)

    def without(self, way: Way) -> Jump:
        """The same, on the paths where it is known not to have taken `way`."""
        ways = self.ways - {way}
        return Jump.certain(min(ways), self.value) if len(ways) == 1 else replace(self, ways=ways)

    def turned(self, old: Way, new: Way) -> Jump:
        """The same, with `new` wherever it took `old`."""
        if old not in self.ways:
            return self
        ways = self.ways - {old} | {new}
        if len(ways) == 1:
            return Jump.certain(new, self.value)
        return Jump(ways, self.which + self.took(old) * (new - old), self.value)


ONWARD, CONTINUE, BREAK, EXHAUSTED = map(
    Jump.certain, (Way.ONWARD, Way.CONTINUE, Way.BREAK, Way.EXHAUSTED)
)
