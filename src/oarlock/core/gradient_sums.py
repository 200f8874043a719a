"""Has eager backward add up half gradients in float32.

PyTorch's engine adds a tensor's gradients in the tensor's own dtype, in which a bfloat16 sum of
ones stops at 256. A weight in a recurrent cell gets a term for each step, and so does the memory
that a decoder attends to.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.utils.hooks import RemovableHandle

from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.torch_private import input_dtype

# One half addition is already the exact sum, rounded once.
MOST_TERMS_IN_HALF = 2

_Edge = tuple[Any, int]


class wide_sums:
    """A block for one backward pass from `roots`. It gives the seeds to start that pass with."""

    def __init__(
        self, roots: Sequence[torch.Tensor | GradientEdge], seeds: Sequence[torch.Tensor]
    ) -> None:
        self._starts = [_edge_of(each) for each in roots]
        self._seeds = seeds
        self._handles: list[RemovableHandle] = []
        # Each edge of the graph, with the node at its start once for each term that it carries.
        self._senders = _senders(self._starts)

    def leaves(self) -> Iterable[torch.Tensor]:
        """The tensors whose `grad` the pass would add to."""
        return (node.variable for node, _ in self._senders if hasattr(node, "variable"))

    def __enter__(self) -> Sequence[torch.Tensor]:
        sums = {
            edge: _Sum(len(senders))
            for edge, senders in self._senders.items()
            if len(senders) > MOST_TERMS_IN_HALF
            and input_dtype(*edge) in HALF_TYPES
            and senders[1] is not None
        }
        if not sums:
            return self._seeds
        for node in {each for edge in sums for each in self._senders[edge]} - {None}:
            own = [sums.get(edge) for edge in node.next_functions]
            self._handles.append(node.register_hook(functools.partial(_diverted, own)))
        # The engine would copy a seed of another dtype, and so miss what the stand-in becomes.
        return [
            seed if edge not in sums else sums[edge].take_seed(seed.to(input_dtype(*edge)))
            for edge, seed in zip(self._starts, self._seeds, strict=True)
        ]

    def __exit__(self, *exception: object) -> None:
        for handle in self._handles:
            handle.remove()


def _edge_of(root: torch.Tensor | GradientEdge) -> _Edge:
    if isinstance(root, torch.Tensor):
        return (root.grad_fn or get_gradient_edge(root).node), root.output_nr
    return root.node, root.output_nr


def _senders(starts: Sequence[_Edge]) -> dict[_Edge, list[Any]]:
    senders: dict[_Edge, list[Any]] = {}
    for edge in starts:
        senders.setdefault(edge, []).append(None)
    seen = {node for node, _ in starts}
    pending = list(seen)
    for node in pending:
        for edge in node.next_functions:
            if (receiver := edge[0]) is None:
                continue
            if receiver in seen:
                senders.setdefault(edge, []).append(node)
            else:
                seen.add(receiver)
                pending.append(receiver)
                senders[edge] = [node]
    return senders


class _Sum:
    """The engine is given a stand-in for the first term, and no other. The last one fills it in."""

    def __init__(self, terms: int) -> None:
        self._awaited = terms
        self._total: torch.Tensor | None = None
        self._stand_in: torch.Tensor | None = None
        self._is_left_alone = False

    def take(self, term: torch.Tensor | None) -> torch.Tensor | None:
        """What the engine gets in place of `term`."""
        self._awaited -= 1
        passed = None
        if self._total is not None:
            if term is not None:
                self._total += term
        elif term is not None:
            # A leaf may take float32 gradients, and sparse rows are merged later.
            self._is_left_alone |= term.dtype not in HALF_TYPES or term.is_sparse
            if self._is_left_alone:
                return term
            self._total = term.float()
            self._stand_in = passed = torch.empty_like(self._total, dtype=term.dtype)
        if not self._awaited and self._stand_in is not None and self._total is not None:
            self._stand_in.copy_(self._total)
            self._stand_in = self._total = None
        return passed

    def take_seed(self, seed: torch.Tensor) -> torch.Tensor:
        """Each root needs a seed, and there is only one stand-in, so a root must come once."""
        passed = self.take(seed)
        assert passed is not None
        return passed


def _diverted(sums: Sequence[_Sum | None], terms: Sequence[Any], seeds: object) -> Any:
    pairs = zip(sums, terms, strict=True)
    return tuple(term if total is None else total.take(term) for total, term in pairs)


def summed_gradients(
    outputs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor],
    **options: Any,
) -> Sequence[torch.Tensor | None]:
    """`torch.autograd.grad` with wide sums. An input that is not reached gets None."""
    with wide_sums(outputs, seeds) as starts:
        return torch.autograd.grad(outputs, inputs, starts, allow_unused=True, **options)
