"""Keeps the reducers' messages in one order on all ranks, whatever else their backward passes do.

Ranks that use different parameters fill their buckets at different points of a pass. So buckets
that leave early cannot share a connection with any other collective, another reducer's included.
They take the group's `side_lane`, which one reducer holds at a time. All else is sent when the
outermost pass has ended, by one reducer after another.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import Protocol
from weakref import WeakKeyDictionary, WeakValueDictionary

from oarlock.core import torch_private
from oarlock.core.processes import Group

# How many of a group's exchanges a reducer may sit out before a smaller one gets the lane.
_TURNS_REMEMBERED = 8


class Participant(Protocol):
    # Ranks make their reducers together, so they agree on the order of these.
    number: int
    elements: int

    def finish(self) -> None: ...


class SideLane:
    """Who may use a group's side lane: the largest reducer in use, as it has the most to gain."""

    def __init__(self) -> None:
        # Whether this rank has sent some of the holder's buckets, and not yet all.
        self.is_busy = False
        self._is_reserved = False
        self._turns: deque[tuple[int, int]] = deque(maxlen=_TURNS_REMEMBERED)

    def is_held_by(self, reducer: Participant) -> bool:
        holder = None if self._is_reserved else max(self._turns, default=None)
        return holder == (reducer.elements, reducer.number)

    def reserve(self) -> None:
        """Keeps it from every reducer, for sharding's meetings."""
        self._is_reserved = True

    def note_turn(self, reducer: Participant) -> None:
        """The lane may change hands, so all ranks call it together, and when it is busy on none."""
        self._turns.append((reducer.elements, reducer.number))


_lanes: WeakKeyDictionary[Group, SideLane] = WeakKeyDictionary()


def side_lane_of(group: Group) -> SideLane:
    return _lanes.get(group) or _lanes.setdefault(group, SideLane())


class _Ending:
    """What a backward pass calls last. Only the pass keeps it, so it goes if that fails."""

    def __init__(self) -> None:
        self.reducers: set[Participant] = set()

    def __call__(self) -> None:
        if (node := torch_private.running_node()) is None:
            for each in sorted(self.reducers, key=lambda each: each.number):
                each.finish()
            return

        # This pass was started inside another, as by a `PyLayer` that other ranks may skip.
        def hand_on(*gradients: object) -> None:
            hook.remove()
            finish_after_backward(self.reducers)

        hook = node.register_hook(hand_on)


_endings: WeakValueDictionary[int, _Ending] = WeakValueDictionary()


def finish_after_backward(reducers: Iterable[Participant]) -> None:
    """Has each of them finish, once, when the outermost running pass ends."""
    current = torch_private.backward_pass()
    if (ending := _endings.get(current)) is None:
        ending = _endings[current] = _Ending()
        torch_private.after_backward_pass(ending)
    ending.reducers.update(reducers)
