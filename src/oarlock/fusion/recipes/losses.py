"""Cross-entropy for class labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from oarlock.core.dtypes import HALF_TYPES
from oarlock.fusion.recipes.products import as_rows
from oarlock.fusion.recipes.reductions import summed
from oarlock.fusion.recipes.registry import Gradients, gradients_of, recipe, require
from oarlock.fusion.terms import FLOATS, Term, read
from oarlock.fusion.trace import Trace

_F32 = torch.float32


class Loss:
    """Takes the arguments of `cross_entropy_with_softmax`, with the logits' shape and dtype."""

    def __init__(
        self,
        t: Trace,
        shape: Sequence[int],
        dtype: torch.dtype,
        label: torch.Tensor,
        use_softmax: bool,
        ignore_index: int,
        smoothing: float,
        mean: bool,
        out_dtype: Any,
        *,
        classes: Term | None = None,  # Each column's number, from a back end that can count.
    ) -> None:
        require(use_softmax and not smoothing and dtype in FLOATS and label.shape == shape[:-1])
        label = t.checked_ids(label, shape[-1], exempt=ignore_index)
        self.t, self.shape, self.labels = t, label.shape, label.view(-1, 1)
        self.ignore_index, self.is_mean = ignore_index, mean
        self.dtype = dtype if out_dtype is None else out_dtype.torch_type
        self.rounding = self.dtype if self.dtype in HALF_TYPES else _F32
        self.classes = classes or read(t.constant(np.arange(shape[-1]), torch.int32))
        self.by_row = t.empty(self.labels.shape, _F32)

    def terms(self, logits: torch.Tensor, rows: slice) -> tuple[Term, Term, Term]:
        """Each row's loss, its slope in each logit, and whether the row is ignored."""
        x, label = read(logits), read(self.labels[rows])
        x = x if logits.dtype is self.rounding else x.to(self.rounding)
        shifted, is_label = x - x.row_max(), self.classes.eq(label.to(torch.int32))
        weights, is_ignored = shifted.exp_of_negative(), label.eq(self.ignore_index)
        loss = weights.row_sum().log() - shifted.where(is_label, 0).row_sum()
        return loss.unless(is_ignored, 0), weights * (1 / weights.row_sum()) - is_label, is_ignored

    def gradient(self, logits: torch.Tensor, rows: slice, seed: torch.Tensor) -> Term:
        _, slope, is_ignored = self.terms(logits, rows)
        if self.is_mean:
            share = read(seed) / len(self.labels)
        else:
            share = read(self.t.reshape(seed, self.labels.shape)[rows])
        return (slope * share.unless(is_ignored, 0)).to(self.rounding)

    def result(self) -> torch.Tensor:
        if self.is_mean:
            return summed(self.t, self.by_row, [0, 1], self.dtype, len(self.labels)).view(())
        return self.t.evaluate(read(self.by_row.view(self.shape)), self.dtype)


@recipe("cross_entropy_with_softmax")
def _cross_entropy(t: Trace, logits: torch.Tensor, *arguments: Any) -> torch.Tensor:
    loss = Loss(t, logits.shape, logits.dtype, *arguments)
    t.assign((loss.by_row, loss.terms(as_rows(t, logits), slice(None))[0]))
    return loss.result()


@gradients_of("cross_entropy_with_softmax")
def _gradient(t: Trace, seed: torch.Tensor, logits: torch.Tensor, *arguments: Any) -> Gradients:
    loss = Loss(t, logits.shape, logits.dtype, *arguments)
    gradient = loss.gradient(as_rows(t, logits), slice(None), seed)
    return {"logits": lambda: t.evaluate(gradient, logits.dtype).view(logits.shape)}
