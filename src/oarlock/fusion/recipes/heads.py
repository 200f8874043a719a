"""What back ends share of a linear layer with its cross-entropy and the gradients of both."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.fusion.recipes.losses import Loss
from oarlock.fusion.recipes.products import as_rows, require_one_dtype
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.terms import Term
from oarlock.fusion.trace import Trace


class Head:
    """Takes the arguments of `linear_cross_entropy`, but for `wanted`.

    A back end takes a chunk of rows at a time, so that no more than one chunk's logits ever exist.
    """

    def __init__(
        self,
        t: Trace,
        seed: torch.Tensor,
        x: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        is_transposed: bool,
        label: torch.Tensor,
        *options: Any,
        columns: Term | None = None,
    ) -> None:
        require_one_dtype(x, weight, bias)
        self._t, self._seed = t, seed
        self.x, self.weight, self.bias, self.is_transposed = x, weight, bias, is_transposed
        self.inputs, self.matrix = as_rows(t, x), weight.mT if is_transposed else weight
        (self.count, self.features), self.classes = self.inputs.shape, self.matrix.size(1)
        require(label.numel() == self.count and len(self.matrix) == self.features)
        require(bias is None or bias.shape == (self.classes,))
        self.loss = Loss(t, (*label.shape, self.classes), x.dtype, label, *options, classes=columns)

    def chunk_size(self, fewest_rows: int, fewest_logits: int) -> int:
        """That of the most like chunks which each have so many."""
        chunks = max(self.count // max(fewest_rows, fewest_logits // self.classes), 1)
        return -(-self.count // chunks)

    def differentiate(self, logits: torch.Tensor, rows: slice) -> None:
        """Notes the losses of these rows, and overwrites their logits with their gradient."""
        self._t.assign(
            (self.loss.by_row[rows], self.loss.terms(logits, rows)[0]),
            (logits, self.loss.gradient(logits, rows, self._seed)),
        )
