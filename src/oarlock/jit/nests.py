"""Walks the containers that arguments and results come in, and makes them again."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Container, Iterator
from typing import Any

from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor
from oarlock.static.input_spec import InputSpec

_SEQUENCES, _MAPPINGS = (tuple, list, Size), (dict, OrderedDict)


def children_of(nest: Any) -> dict[Any, Any] | None:
    """What a container holds, or None for anything else."""
    kind = type(nest)
    if kind in _MAPPINGS:
        return nest
    if kind in _SEQUENCES or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return dict(enumerate(nest))
    if dataclasses.is_dataclass(kind) and not isinstance(nest, dict):
        fields = {each.name: getattr(nest, each.name) for each in dataclasses.fields(kind)}
        fields |= getattr(nest, "__dict__", {})
        has_tensors = any(isinstance(each, Tensor | InputSpec) for each in fields.values())
        return fields if has_tensors else None
    return None


def mapped_leaves(nest: Any, convert: Callable[[Any], Any], kept: Container[int] = ()) -> Any:
    """A nest of the same kinds of container, with everything else converted, as is a container
    whose id is in `kept`."""
    if id(nest) in kept or (children := children_of(nest)) is None:
        return convert(nest)
    return rebuilt(nest, {key: mapped_leaves(x, convert, kept) for key, x in children.items()})


def leaves_of(nest: Any) -> list[Any]:
    """Everything in it that is not a container, in order."""
    leaves: list[Any] = []
    mapped_leaves(nest, leaves.append)
    return leaves


def flattened(nest: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the keys that lead to it, in Paddle's order: a dict's keys are sorted."""
    if (children := children_of(nest)) is None:
        yield path, nest
        return
    keys = [*children]
    if isinstance(nest, dict):
        keys.sort(key=lambda key: (0, key) if isinstance(key, int) else (1, str(key)))
    for key in keys:
        yield from flattened(children[key], (*path, key))


def rebuilt(nest: Any, items: dict[Any, Any]) -> Any:
    """A container like `nest` that holds `items`, by position, key or attribute."""
    kind = type(nest)
    if kind in _MAPPINGS:
        return kind(items)
    if issubclass(kind, tuple | list):
        return getattr(kind, "_make", kind)(items.values())
    twin = copy.copy(nest)
    for name, each in items.items():
        object.__setattr__(twin, name, each)
    return twin
