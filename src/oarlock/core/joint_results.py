"""Refuses to show a gradient of which autograd sees only a part.

A captured function is one node. If it computes one result from another, what the second gets from
the first flows inside that node. The node lists such pairs in `readers`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

PARTIAL_GRADIENT = (
    "a to_static function computed one of its results from another, so that one's gradient cannot "
    "be hooked, retained or taken outside: use paddle.grad inside the function, or run it eagerly"
)


def note_watched(data: torch.Tensor) -> None:
    """Says that the user will see its gradient, which the node checks in its backward."""
    node: Any = data.grad_fn
    if hasattr(node, "readers"):
        node.barred |= node.readers[data.output_nr]


def check_whole_gradients(roots: Iterable[torch.Tensor], wanted: Iterable[torch.Tensor]) -> None:
    """Raises if a pass from `roots` would reach one of `wanted` from inside its own node."""
    nodes: list[tuple[Any, int]] = [(x.grad_fn, x.output_nr) for x in wanted]
    barred = {(x, each) for x, at in nodes if hasattr(x, "readers") for each in x.readers[at]}
    edges: list[Any] = [(each.grad_fn, each.output_nr) for each in roots] if barred else []
    seen = {None}
    for node, at in edges:
        if (node, at) in barred:
            raise NotImplementedError(PARTIAL_GRADIENT)
        if node not in seen:
            seen.add(node)
            edges += node.next_functions
