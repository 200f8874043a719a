"""A nested state dict as flat entries, each of which may be one rank's part of a larger tensor.

A sharded optimizer's dict says which parts it holds, under a key of its own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from oarlock.core.spread import box, held_of, placed
from oarlock.core.tensor import Tensor

SHARD, SHARD_VERSION = "oarlock_shard", 1

# The keys that lead from the outermost dict to an entry.
KeyPath: TypeAlias = tuple[Any, ...]


class Extent(NamedTuple):
    """Where an entry belongs. For a value that is no tensor, `offsets` and `shape` are empty."""

    # Where its parameter comes in the optimizer, as loading may match the two by their order.
    position: int
    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of_whole(cls, value: Any, position: int = -1) -> Extent:
        shape = tuple(value.shape) if isinstance(value, Tensor) else ()
        return cls(position, (0,) * len(shape), shape)

    def slices(self, sizes: Iterable[int]) -> tuple[slice, ...]:
        return box(self.offsets, sizes)


def label(path: KeyPath) -> str:
    return "".join(f"[{key!r}]" for key in path)


def leaves(nest: Mapping[Any, Any], prefix: KeyPath = ()) -> dict[KeyPath, Any]:
    """Every value that is not a dict with items, by the keys that lead to it."""
    found: dict[KeyPath, Any] = {}
    for key, value in nest.items():
        if key != SHARD:
            is_nest = isinstance(value, Mapping) and value
            found |= leaves(value, (*prefix, key)) if is_nest else {(*prefix, key): value}
    return found


def shards_in(
    nest: Mapping[Any, Any], prefix: KeyPath = ()
) -> dict[KeyPath, dict[KeyPath, Extent]]:
    """The extents of each sharded dict's entries, by the path of that dict."""
    found = {}
    for key, value in nest.items():
        if key == SHARD:
            if value.get("version") != SHARD_VERSION:
                raise ValueError(
                    f"the sharded state has version {value.get('version')!r}, "
                    f"but this Oarlock reads version {SHARD_VERSION}"
                )
            found[prefix] = {
                (*prefix, *path): Extent(position, tuple(offsets), tuple(shape))
                for path, position, offsets, shape in value["extents"]
            }
        elif isinstance(value, Mapping):
            found |= shards_in(value, (*prefix, key))
    return found


def extents_in(nest: Mapping[Any, Any]) -> dict[KeyPath, Extent]:
    """The extent of every leaf."""
    parts = {path: x for shard in shards_in(nest).values() for path, x in shard.items()}
    return {path: parts.get(path) or Extent.of_whole(x) for path, x in leaves(nest).items()}


def parts_in(nest: Mapping[Any, Any]) -> tuple[dict[KeyPath, Any], dict[KeyPath, Extent]]:
    """What this rank has of every leaf, and where that lies in what one process would have."""
    values, extents = leaves(nest), extents_in(nest)
    for path, value in values.items():
        if isinstance(value, Tensor):
            values[path], spreads = held_of(value)
            position, offsets, shape = extents[path]
            extents[path] = Extent(position, *placed(offsets, shape, spreads))
    return values, extents


def marker(extents: Mapping[KeyPath, Extent]) -> dict[str, Any]:
    """What goes under `SHARD`, in plain lists."""
    rows = [[list(path), x.position, list(x.offsets), list(x.shape)] for path, x in extents.items()]
    return {"version": SHARD_VERSION, "extents": rows}


def in_order(extents: Mapping[KeyPath, Extent]) -> list[KeyPath]:
    """The paths of several ranks' entries, as one process would have written them."""
    return sorted(extents, key=lambda path: extents[path].position)


def put(nest: dict[Any, Any], path: KeyPath, value: Any) -> None:
    """Sets an entry, and makes the dicts that lead to it."""
    for key in path[:-1]:
        nest = nest.setdefault(key, {})
    nest[path[-1]] = value


def empty(nest: dict[Any, Any], path: KeyPath) -> None:
    """Removes all the items of the dict at `path`."""
    functools.reduce(operator.getitem, path, nest).clear()


def nested(flat: Mapping[KeyPath, Any]) -> dict[Any, Any]:
    """The inverse of `leaves`."""
    nest: dict[Any, Any] = {}
    for path, value in flat.items():
        put(nest, path, value)
    return nest
