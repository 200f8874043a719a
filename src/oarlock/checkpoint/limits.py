"""Bounds on what a file may describe, so that a few bytes cannot take all the memory or time."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

MOST_LEVELS = 100
# A pickle can refer to a container many times, so it may stand for more values than it has bytes.
_FREE_VALUES, _VALUES_PER_BYTE = 1_000_000, 16
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)


class Refused(ValueError):
    """A pickle that is well formed as far as it was read, and that we will not build."""


class _Extent(NamedTuple):
    levels: int
    values: int
    # Held so that no other object takes its id.
    container: Any


class Nests:
    """Measures containers as a reader would walk them, but visits a shared one only once."""

    def __init__(
        self, most_values: float = float("inf"), states: Mapping[int, Any] | None = None
    ) -> None:
        """`states` has, by id, what each object that is no container is made of."""
        self._most_values, self._states = most_values, {} if states is None else states
        self._known: dict[int, _Extent] = {}

    def check(self, value: Any) -> None:
        """Raises `Refused` if `value` is too deep, holds itself or has too many values."""
        if self._has_parts(value):
            self._measured(value, MOST_LEVELS)

    def has_measured(self, value: Any) -> bool:
        return id(value) in self._known

    def _has_parts(self, value: Any) -> bool:
        return id(value) in self._states or isinstance(value, _CONTAINERS)

    def _measured(self, container: Any, levels_left: int) -> _Extent:
        extent = self._known.get(id(container))
        if levels_left < (extent.levels if extent else 1):
            raise Refused(f"a container holds itself, or is nested more than {MOST_LEVELS} deep")
        if extent is None:
            parts = self._states.get(id(container), container)
            nested = filter(self._has_parts, _values_in(parts))
            inner = [self._measured(each, levels_left - 1) for each in nested]
            levels = 1 + max((each.levels for each in inner), default=0)
            values = len(parts) + sum(each.values for each in inner)
            check_count(values, self._most_values)
            extent = self._known[id(container)] = _Extent(levels, values, container)
        return extent


def most_values_in(file_bytes: int) -> int:
    return _FREE_VALUES + _VALUES_PER_BYTE * file_bytes


def check_count(values: int, most_values: float) -> None:
    if values > most_values:
        raise Refused(f"it expands to more than the {most_values:,} values that its size allows")


def _values_in(container: Any) -> Iterable[Any]:
    return itertools.chain(container, container.values() if isinstance(container, dict) else ())
