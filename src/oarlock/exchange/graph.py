"""A model in Paddle's ops, whichever format it came from.

Unlike a program's values, a variable may be assigned again, and a nested body sees those around it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from oarlock.core import dtypes
from oarlock.ir.operation import instances

MOST_AXES, MOST_ELEMENTS, MOST_NESTING, MOST_PARTS = 32, 1 << 48, 32, 1 << 16
IF, WHILE = "if", "while"


@dataclass(eq=False)
class Variable:
    """A tensor, or an array of them, with the type that the file declares."""

    dtype: dtypes.dtype | None
    shape: tuple[int, ...]
    name: str | None = None
    stops_flow: bool = False
    is_parameter: bool = False
    # For an array: whether a write has confirmed its elements' type.
    is_settled: bool = False


@dataclass(eq=False)
class Node:
    """One op. `arguments` has its operands and attributes alike, by their names in PIR.

    An `if` has a `condition` and two bodies. A `while` has a `condition` and `inputs`, and its one
    body takes the inputs and gives the next condition, and then the next inputs.
    """

    op: str
    arguments: dict[str, Any]
    results: list[Any]
    bodies: list[Body] = field(default_factory=list)
    line: str | None = None
    layer: str | None = None
    # Whether its author chose its dtype, so that a caller's `auto_cast` leaves it alone.
    keeps_precision: bool = False

    def operands(self) -> Iterator[Variable]:
        return instances(list(self.arguments.values()), Variable)


@dataclass(eq=False)
class Body:
    parameters: list[Variable] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Variable] = field(default_factory=list)

    def walk(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def reads(self) -> Iterator[Variable]:
        """Each variable, as often as it is read."""
        yield from self.results
        for node in self.nodes:
            yield from node.operands()
            for body in node.bodies:
                yield from body.reads()


@dataclass(eq=False)
class Graph:
    """The body's parameters are the model's inputs. `weights` are in the order of declaration."""

    body: Body
    weights: list[Variable]
    output_names: list[str]
    has_py_layer: bool = False


def checked_shape(sizes: Sequence[Any]) -> tuple[int, ...]:
    if not all(type(size) is int for size in sizes):
        raise ValueError(f"{sizes!s:.80} is not a shape")
    if len(sizes) > MOST_AXES or math.prod(max(size, 1) for size in sizes) > MOST_ELEMENTS:
        raise ValueError(f"the shape {list(sizes)!s:.80} is too large for any tensor")
    return tuple(max(size, -1) for size in sizes)


def check_nesting(depth: int) -> None:
    if depth > MOST_NESTING:
        raise ValueError(f"its branches and loops are nested more than {MOST_NESTING} deep")
