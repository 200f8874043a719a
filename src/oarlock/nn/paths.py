"""Where parameters are in their models, for an optimizer, which is given only the parameters."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock.core.provenance import Paths
from oarlock.core.tensor import Tensor

# Every layer that exists, by its id. A member does not know what holds it.
LAYERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def holders_of_members() -> tuple[dict[int, Any], dict[int, list[tuple[int, str]]]]:
    """By id: every layer, and for each member the layers that hold it, with its name there."""
    layers = {id(x): x for ref in LAYERS.valuerefs() if (x := ref()) is not None}
    holders: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
    for key, layer in layers.items():
        for name, member in [*layer._parameters.items(), *layer._sub_layers.items()]:
            if member is not None:
                holders[id(member)].append((key, name))
    return layers, holders


def paths_of(parameters: Sequence[Tensor]) -> Paths:
    """Each one's dotted path in the innermost layer that holds most of them, so that a wrapper
    changes nothing. Where no layer holds them all, a path starts with its layer's class."""
    layers, holders = holders_of_members()
    held: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for each in parameters:
        for key, path in _around(id(each), holders):
            held[key][each.name] = path

    def rank(key: int) -> tuple[int, int]:
        return -len(held[key]), sum(path.count(".") for path in held[key].values())

    roots = sorted(filter(held.__contains__, layers), key=rank)
    is_one_model = bool(roots) and len(held[roots[0]]) == len(set().union(*held.values()))
    paths: dict[str, str] = {}
    for key in roots:
        start = "" if is_one_model else f"{type(layers[key]).__name__}:"
        for name, path in held[key].items():
            paths.setdefault(name, start + path)
    uses = Counter(paths.values())
    names = Counter(each.name for each in parameters)
    return {x: paths[x] if names[x] == uses[paths.get(x, "")] == 1 else None for x in names}


def _around(member: int, holders: dict[int, list[tuple[int, str]]]) -> Iterator[tuple[int, str]]:
    """Each layer above `member`, and the shortest path from it, whatever the order of building."""
    seen, level = {member}, {member: ""}
    while level:
        above: dict[int, str] = {}
        for inner, rest in level.items():
            for key, name in holders.get(inner, ()):
                if key not in seen:
                    path = f"{name}.{rest}" if rest else str(name)
                    above[key] = min(path, above.get(key, path))
        seen.update(level := above)
        yield from above.items()
