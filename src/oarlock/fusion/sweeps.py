"""A sweep is one loop over some elements. This is where two become one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import torch

from oarlock.fusion.memory import Access, Buffer, innermost
from oarlock.fusion.terms import REDUCTIONS


class Limits(NamedTuple):
    """How far merging sweeps pays on a device."""

    shortest_row: int  # A shorter one leaves part of a vector idle.
    most_steps: int
    most_arrays: int
    # Beyond this, a sweep that reduces its rows should not also make or add up layers.
    longest_layered_row: float = math.inf
    # A longer row is summed in pieces of this length, which many threads can share.
    longest_summed_row: int | None = None


class Instruction(NamedTuple):
    """A term in a sweep. `operands` are earlier steps."""

    name: str
    dtype: torch.dtype
    operands: tuple[int, ...] = ()
    attribute: Any = None

    def reading(self, operands: tuple[int, ...]) -> Instruction:
        return Instruction(self.name, self.dtype, operands, self.attribute)


class Producer(Protocol):
    """A back end's kernel that hands each tile of its float32 results straight to a sweep."""

    @property
    def buffers(self) -> list[Buffer]:
        """Those that it reads."""

    @property
    def widest_row(self) -> int:
        """The most columns that one tile can have."""


@dataclass(eq=False)
class Sweep:
    """A load's attribute is its `Access`. The step 'produced' is the producer's result."""

    count: int
    row_width: int | None = None  # If the results depend on where rows end.
    producer: Producer | None = None
    steps: dict[Instruction, int] = field(default_factory=dict)
    stores: dict[Access, int] = field(default_factory=dict)
    labels: list[object] = field(default_factory=list)

    def step(self, step: Instruction) -> int:
        """Its position. An equal step is never added again."""
        return self.steps.setdefault(step, len(self.steps))

    @property
    def loads(self) -> list[Access]:
        return [each.attribute for each in self.steps if each.name == "load"]

    @property
    def reads(self) -> list[Buffer]:
        operands = [] if self.producer is None else self.producer.buffers
        return operands + [buffer for each in self.loads for buffer in each.buffers]

    @property
    def writes(self) -> list[Buffer]:
        return [each.buffer for each in self.stores]

    @property
    def reduces_rows(self) -> bool:
        return any(each.name in REDUCTIONS for each in self.steps)

    @property
    def longest_row(self) -> int:
        """Every row's width must divide this, for each array to have one stride along it."""
        return math.gcd(self.count, *(innermost(x.walk)[0] for x in (*self.loads, *self.stores)))

    @property
    def width(self) -> int:
        return self.row_width or self.longest_row

    def absorb(self, later: Sweep, limits: Limits) -> bool:
        """Takes on the work of `later` if it can, with what that loads from here in registers."""
        if not (self._has_room_for(later, limits) and self._feeds_in_step(later)):
            return False
        moved: list[int] = []
        for step in later.steps:
            if step.name == "load" and step.attribute in self.stores:
                moved.append(self.stores[step.attribute])
            else:
                operands = tuple(moved[at] for at in step.operands)
                moved.append(self.step(step.reading(operands)))
        self.stores |= {access: moved[at] for access, at in later.stores.items()}
        self.row_width = self.row_width or later.row_width
        self.labels += later.labels
        return True

    def _has_room_for(self, later: Sweep, limits: Limits) -> bool:
        longest = math.gcd(self.longest_row, later.longest_row)
        width = self.row_width or later.row_width or longest
        accesses = {*self.loads, *self.stores, *later.loads, *later.stores}
        is_layered = any(each.layers for each in accesses)
        reduces_rows = self.reduces_rows or later.reduces_rows
        return (
            later.producer is None
            and later.count == self.count
            and later.row_width in (None, width)
            and longest % width == 0
            and width >= min(limits.shortest_row, max(self.width, later.width))
            and not (self.producer and later.reduces_rows and width > self.producer.widest_row)
            and len(self.steps) + len(later.steps) <= limits.most_steps
            and len(accesses) <= limits.most_arrays
            and not (is_layered and reduces_rows and width > limits.longest_layered_row)
        )

    def _feeds_in_step(self, later: Sweep) -> bool:
        """Whether each element of `later` needs only the same element of this one."""
        written = set(self.writes)
        taken = (each for each in later.loads if each.buffer in written)
        is_in_step = all(each in self.stores and each.layers is None for each in taken)
        return is_in_step and set(self.reads).isdisjoint(later.writes)

    def keep_only(self, stores: Iterable[Access]) -> None:
        """Drops the other stores, and every step that only they need."""
        kept, steps = {each: self.stores[each] for each in stores}, list(self.steps)
        needed = set(kept.values())
        for at in reversed(range(len(steps))):
            if at in needed:
                needed.update(steps[at].operands)
        if len(needed) == len(steps):
            self.stores = kept
            return
        moved = {old: new for new, old in enumerate(sorted(needed))}
        self.steps = {
            steps[old].reading(tuple(moved[at] for at in steps[old].operands)): new
            for old, new in moved.items()
        }
        self.stores = {access: moved[at] for access, at in kept.items()}
