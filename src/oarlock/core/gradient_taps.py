"""Shows the gradients that one eager op's backward gives, without changing the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from oarlock.core.torch_private import base_of

Listener = Callable[[int, torch.Tensor], None]


class GradientTaps:
    """Make it before the op runs, as a write gives its operand a new history."""

    def __init__(self, operands: Sequence[torch.Tensor]) -> None:
        self._positions: dict[tuple[Any, int], int] = {}
        self._outside: set[Any] = {None}
        for position, operand in enumerate(operands if torch.is_grad_enabled() else ()):
            if operand.requires_grad:
                edge = get_gradient_edge(operand)
                self._positions.setdefault((edge.node, edge.output_nr), position)
                # A write through a view is recorded on the whole tensor.
                self._outside |= {edge.node, base_of(operand).grad_fn}

    def attach(self, results: Iterable[torch.Tensor], listener: Listener) -> None:
        """Has backward call `listener(position, gradient)`, once for each use of an operand."""
        pending: list[Any] = [each.grad_fn for each in results] if self._positions else []
        seen = set(self._outside)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                edges = node.next_functions
                pending += [following for following, _ in edges]
                positions = [self._positions.get(edge) for edge in edges]
                if any(each is not None for each in positions):
                    node.register_hook(functools.partial(_tell, listener, positions))


def _tell(
    listener: Listener,
    positions: list[int | None],
    gradients: Sequence[torch.Tensor | None],
    seeds: object,
) -> None:
    for position, gradient in zip(positions, gradients, strict=False):
        if position is not None and gradient is not None:
            listener(position, gradient)
