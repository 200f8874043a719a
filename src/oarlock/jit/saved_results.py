"""How a saved model's results are nested, as plain data.

A tensor is its place among the outputs, or None for the next one. Anything else is an object with
one key, which names its kind.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.jit.errors import NotCapturable
from oarlock.jit.nests import children_of, flattened, leaves_of, mapped_leaves
from oarlock.jit.rewriting.symbolic import Number

RESULTS = "results"


@dataclass
class _Place:
    at: int


def described(result: Any) -> tuple[list[Tensor], Any]:
    """The tensors in Paddle's order, and the description. A number that varies is a tensor."""
    found = {path: x for path, x in flattened(result) if isinstance(x, Tensor | Number)}
    places = {path: at for at, path in enumerate(found)}

    def describe(part: Any, path: tuple[Any, ...]) -> Any:
        if path in places:
            return places[path]
        is_finite = type(part) is float and math.isfinite(part)
        if part is None or is_finite or type(part) in (bool, int, str):
            return {"value": part}
        children = children_of(part)
        if children is None or not all(isinstance(key, str | int) for key in children):
            raise NotCapturable(f"a saved program cannot return a {type(part).__name__}")
        items = [[key, describe(each, (*path, key))] for key, each in children.items()]
        if isinstance(part, list | tuple):
            return {"list" if isinstance(part, list) else "tuple": [each for _, each in items]}
        return {"dict": items}

    tensors = [x if isinstance(x, Tensor) else x._tensor for x in found.values()]
    return tensors, describe(result, ())


def plain_description(count: int) -> Any:
    """Paddle's own nesting: a list, unless there is one result."""
    return {"list": [None] * count} if count > 1 else None


class Nesting:
    """Puts `count` outputs where a description says. One that does not fit is a ValueError."""

    def __init__(self, description: Any, count: int) -> None:
        self._next = itertools.count()
        try:
            self._template = self._rebuilt(description)
            places = sorted(x.at for x in leaves_of(self._template) if isinstance(x, _Place))
        except (ValueError, TypeError, AttributeError, RecursionError):
            places = None
        if places != list(range(count)):
            raise ValueError("the description of its results is damaged")

    def __call__(self, outputs: Sequence[Tensor]) -> Any:
        return mapped_leaves(self._template, lambda x: outputs[x.at] if type(x) is _Place else x)

    def _rebuilt(self, description: Any) -> Any:
        if description is None or type(description) is int:
            return _Place(next(self._next) if description is None else description)
        ((kind, content),) = description.items()
        match kind:
            case "value":
                return content
            case "list" | "tuple":
                return (list if kind == "list" else tuple)(map(self._rebuilt, content))
            case "dict":
                return {key: self._rebuilt(each) for key, each in content}
        raise ValueError(kind)
