"""What the recording's own thread changes, so that another thread's work is never undone."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from oarlock.core.errors import user_line
from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable

_IN_PLACE = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift concat"
# The methods and functions of Python and NumPy that change their first argument.
MUTATORS = frozenset(
    (
        *"""add append appendleft clear difference_update discard extend extendleft insert
        intersection_update move_to_end pop popitem popleft remove reverse rotate setdefault sort
        subtract symmetric_difference_update update heapify heappop heappush heappushpop heapreplace
        insort insort_left insort_right at byteswap copyto fill fill_diagonal partition place put
        put_along_axis putmask resize setitem delitem __setitem__ __delitem__""".split(),  # noqa: SIM905
        *(form.format(each) for each in _IN_PLACE.split() for form in ("i{}", "__i{}__")),
    )
)
_BY_KEY = frozenset(("__setitem__", "__delitem__", "setitem", "delitem", "setdefault", "pop"))
_UNCHANGING = (int, float, str, tuple, Tensor)


@dataclass
class Write:
    """How one object was changed: at `keys` and by `edits`, unless `is_whole`."""

    line: str | None
    is_whole: bool = False
    keys: set[Any] = field(default_factory=set)
    # The items of a list, a deque or a set, before and after each call that changed it.
    edits: list[tuple[list[Any], list[Any]]] = field(default_factory=list)

    def covers(self, key: Any) -> bool:
        return self.is_whole or key in self.keys

    def rewound(self, items: list[Any]) -> list[Any]:
        """`items` without the edits, but with all else that came or went. It forgets the edits."""
        while self.edits:
            before, after = self.edits.pop()
            gained, lost = _without(items, after), _without(after, items)
            is_at_front = bool(after and gained) and gained[0] is items[0] and not lost
            items = gained + before if is_at_front else _without(before, lost) + gained
        return items


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    left, rest = Counter(map(id, others)), []
    for each in items:
        left[id(each)] -= 1
        if left[id(each)] < 0:
            rest.append(each)
    return rest


class Writes:
    """`shared()` gives the ids of the objects that another thread could reach, and `reached` has
    those of them that the code did."""

    def __init__(self, shared: Callable[[], set[int]], reached: Container[Any]) -> None:
        self._shared, self._reached = shared, reached
        # By the id of the target. The targets are kept, so that no id is used twice.
        self._writes: dict[int, Write] = {}
        self._targets: list[Any] = []
        self._had_company = _has_company()

    def note(self, target: Any, line: str | None = None) -> None:
        """Any part of `target` is about to change."""
        if isinstance(target, torch.Tensor):
            raise NotCapturable("changing a PyTorch tensor would happen only while recording", line)
        if not isinstance(target, _UNCHANGING):
            self._write(target, line).is_whole = True

    def note_keys(self, target: Any, keys: Iterable[Any], line: str | None = None) -> None:
        """Some attributes, or some of a dict's items, are about to change."""
        self._write(target, line).keys.update(keys)

    def call(
        self, change: Callable[[], Any], target: Any, name: str, arguments: Sequence[Any]
    ) -> Any:
        """`change()`, which calls the one of `MUTATORS` that has this name."""
        is_shared = target in self._reached and _has_company()
        if arguments and name in _BY_KEY and isinstance(target, dict):
            self.note_keys(target, arguments[:1])
            return change()
        if is_shared and isinstance(target, dict) and name != "move_to_end":
            old = dict(target)
            try:
                return change()
            finally:
                self.note_keys(target, changed_keys(old, dict(target)))
        if is_shared and type(target) in (list, deque, set):
            before = [*target]
            try:
                return change()
            finally:
                after = [*target]
                self._write(target).edits.append((before, after))
        self.note(target)
        return change()

    def _write(self, target: Any, line: str | None = None) -> Write:
        target = _whole_of(target)
        if id(target) not in self._writes:
            self._writes[id(target)] = Write(line or user_line())
            self._targets.append(target)
        return self._writes[id(target)]

    def own(self, changed: Sequence[Any]) -> list[Write | None]:
        """This thread's part in the change of each. What no other could have done is all its."""
        found = [self._writes.get(id(_whole_of(each))) for each in changed]
        has_company = bool(changed) and (self._had_company or _has_company())
        shared = self._shared() if has_company else ()
        return [
            write if id(each) in shared else Write(write.line if write else None, is_whole=True)
            for each, write in zip(changed, found, strict=True)
        ]


def changed_keys(old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    absent = object()
    return [key for key in old | new if old.get(key, absent) is not new.get(key, absent)]


def _has_company() -> bool:
    return len(sys._current_frames()) > 1


def _whole_of(target: Any) -> Any:
    """A write to a view is one to the array that it views."""
    while isinstance(target, np.ndarray) and isinstance(target.base, np.ndarray):
        target = target.base
    return target
