"""Where the tensors of a state dict came from, so that state can find its parameter again.

Generated names depend on the order in which layers were built, and an optimizer's keys are made of
them. A dict with more keys would not be Paddle's, so the tensors carry what the keys do not say.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oarlock.core.parameter import Parameter
from oarlock.core.tensor import Tensor

# By its generated name, each parameter's dotted path in its model, if it has one to itself.
Paths: TypeAlias = Mapping[str, str | None]


class Provenance(NamedTuple):
    """What a tensor or an array was in the dict that it was saved in."""

    name: str | None = None
    key: str | None = None
    # Only for state that is kept for parameters, such as an optimizer's.
    paths: Paths | None = None
    # Only for one rank's part: where it begins in the tensor that a lone process would have.
    offsets: tuple[int, ...] | None = None


class LoadedWeight(NamedTuple):
    """The name that a parameter's values were saved under, and whether under another key too."""

    name: str
    was_moved: bool


# An array takes no attributes.
_OF_ARRAYS: dict[int, Provenance] = {}
# Each is called with its key when weights are about to be loaded.
AWAITING_WEIGHTS: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = (
    weakref.WeakKeyDictionary()
)


def provenance_of(value: object) -> Provenance:
    if isinstance(value, Tensor):
        known: Provenance = vars(value).get("_provenance", Provenance())
        return known._replace(name=known.name or value._name)
    return _OF_ARRAYS.get(id(value), Provenance())


def set_provenance(value: Tensor | np.ndarray[Any, Any], provenance: Provenance) -> None:
    if isinstance(value, Tensor):
        vars(value)["_provenance"] = provenance
        return
    if id(value) not in _OF_ARRAYS:
        weakref.finalize(value, _OF_ARRAYS.pop, id(value))
    _OF_ARRAYS[id(value)] = provenance


def mark_state(state: Mapping[Any, Any], paths: Paths) -> None:
    """Says that the keys in `state`, at any depth, are made of the names in `paths`."""
    for key, value in _arrays_in(state):
        set_provenance(value, Provenance(None, key, paths))


def paths_in(state: Mapping[Any, Any]) -> Paths | None:
    """What `mark_state` was given. Whoever changes the keys has said where the state belongs."""
    marked = [(key, provenance_of(value)) for key, value in _arrays_in(state)]
    tables = {id(each.paths): each.paths for _, each in marked if each.paths is not None}
    if not tables or any(each.paths is not None and each.key != key for key, each in marked):
        return None
    return {name: path for table in tables.values() for name, path in table.items()}


def _arrays_in(state: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    for key, value in state.items():
        if isinstance(value, Mapping):
            yield from _arrays_in(value)
        elif isinstance(value, Tensor | np.ndarray):
            yield key, value


def loaded_weight(parameter: Tensor) -> LoadedWeight | None:
    return vars(parameter).get("_loaded_weight")


def note_weights(loads: Iterable[tuple[str, Tensor, object]]) -> None:
    """Takes the path, the parameter and the value of each weight that is about to be loaded."""
    is_news = False
    for path, parameter, value in loads:
        if isinstance(parameter, Parameter) and value is not parameter:
            # Another live parameter's name says nothing about any file.
            name, key, *_ = Provenance() if isinstance(value, Parameter) else provenance_of(value)
            was_moved = key is not None and not _is_same_place(key, path)
            vars(parameter)["_loaded_weight"] = LoadedWeight(name, was_moved) if name else None
            is_news = True
    for reference in AWAITING_WEIGHTS.keyrefs() if is_news else ():
        if (waiter := reference()) is not None and (react := AWAITING_WEIGHTS.get(waiter)):
            react(waiter)


def _is_same_place(first: str, second: str) -> bool:
    """A wrapper adds a prefix to every path."""
    return f".{first}".endswith(f".{second}") or f".{second}".endswith(f".{first}")


def forget_weights(parameters: Iterable[Tensor]) -> None:
    """A new state dict uses the present names, and outdates the file that was loaded."""
    for each in parameters:
        vars(each).pop("_loaded_weight", None)


def to_rows(provenances: Iterable[Provenance]) -> list[list[Any]]:
    """Plain values for a file. A table of paths is given once, and after that by its number."""
    numbers: dict[int, int] = {}
    rows: list[list[Any]] = []
    for name, key, paths, _ in provenances:
        if paths is None or id(paths) in numbers:
            rows.append([name, key, numbers.get(id(paths))])
        else:
            numbers[id(paths)] = len(numbers)
            rows.append([name, key, dict(paths)])
    return rows


def from_rows(rows: Iterable[Sequence[Any]]) -> list[Provenance]:
    """The inverse of `to_rows`."""
    tables, provenances = [], []
    for name, key, paths in rows:
        texts = [name, key]
        if isinstance(paths, dict):
            tables.append(paths)
            texts += paths.values()
        elif paths is not None:
            paths = tables[paths]
        if not all(isinstance(each, str | None) for each in texts):
            raise TypeError("a name or a path is not text")
        provenances.append(Provenance(name, key, paths))
    return provenances
