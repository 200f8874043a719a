"""Notices, quickly, when the Python state that a recording may have read has changed."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from oarlock.jit.reach import Reach, is_plain, plain_key
from oarlock.jit.rewriting.snapshots import UNSET, contents_of

_call: Any = operator.call


class Watch:
    """Everything is read by a few calls at C speed. Labels are only for saying what changed."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._getters: list[Any] = [table.get for _, table, _ in reach.entries]
        self._keys = [key for _, _, key in reach.entries]
        self._cells = [cell for _, cell in reach.cells]
        self._containers = [each for _, each in reach.containers]
        self._tables = [table for _, table, _ in reach.tables.values()]
        things = reach.things.values()
        self._arrays = [(name, x, _state_of(x)) for name, x in things if isinstance(x, np.ndarray)]
        self._sizes, self._table_sizes = [*map(len, self._containers)], [*map(len, self._tables)]
        self._values = self._read()

    def _read(self) -> list[Any]:
        return [
            *map(_call, self._getters, self._keys, itertools.repeat(UNSET)),
            *map(contents_of, self._cells),
            *itertools.chain.from_iterable(self._containers),
        ]

    def change(self) -> str | None:
        """What is no longer as it was, if anything."""
        if [*map(len, self._containers)] != self._sizes:
            pairs = zip(self._reach.containers, self._sizes, strict=True)
            return next(label for (label, each), size in pairs if len(each) != size)
        if (sizes := [*map(len, self._tables)]) != self._table_sizes:
            for label, table, watched in self._reach.tables.values():
                if added := (self._reach.names & table.keys()) - watched:
                    return f"{label}.{min(added)}"
            self._table_sizes = sizes
        for label, array, state in self._arrays:
            if _state_of(array) != state:
                return label
        values = self._read()
        if all(map(operator.is_, values, self._values)):
            return None
        for index, (new, old) in enumerate(zip(values, self._values, strict=True)):
            if new is not old and not (is_plain(new) and plain_key(new) == plain_key(old)):
                return self._labels()[index]
        self._values = values
        return None

    def _labels(self) -> list[str]:
        reach = self._reach
        labels = [each[0] for each in reach.entries] + [each[0] for each in reach.cells]
        for label, container in reach.containers:
            keys = getattr(container, "mapping", None)
            labels += [label] * len(container) if keys is None else [f"{label}.{k}" for k in keys]
        return labels


def _state_of(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()
