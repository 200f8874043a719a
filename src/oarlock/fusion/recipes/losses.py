"""Cross-entropy for class labels, alone or together with the layer that makes its logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.dtypes import HALF_TYPES, torch_dtype
from oarlock.fusion.recipes.products import linear, require_one_dtype, weight_gradient
from oarlock.fusion.recipes.reductions import summed
from oarlock.fusion.recipes.registry import (
    EXACT_IN_FLOAT32,
    FLOATS,
    Gradients,
    gradients_of,
    recipe,
    require,
)
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace

_F32 = torch.float32
# Each chunk of rows reads and writes the weight's whole gradient, so it must be long beside that.
_FEWEST_CHUNK_ROWS, _CHUNK_ROWS_PER_FEATURE, _CHUNK_LOGITS = 256, 2, 1 << 20


class _Loss:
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
    ) -> None:
        require(use_softmax and not smoothing and dtype in FLOATS and label.shape == shape[:-1])
        require(max(shape[-1], abs(ignore_index)) < EXACT_IN_FLOAT32)
        t.check_range(label, shape[-1], exempt=ignore_index)
        self.t, self.shape, self.labels = t, label.shape, label.view(-1, 1)
        self.ignore_index, self.is_mean = ignore_index, mean
        self.dtype = dtype if out_dtype is None else torch_dtype(out_dtype)
        self.rounding = self.dtype if self.dtype in HALF_TYPES else _F32
        self.classes = torch.arange(shape[-1], dtype=_F32, device="cpu")
        self.by_row = t.empty(self.labels.shape, _F32)

    def terms(self, logits: torch.Tensor, rows: slice) -> tuple[Term, Term, Term]:
        """Each row's loss, its slope in each logit, and whether the row is ignored."""
        x, label = read(logits), read(self.labels[rows])
        x = x if logits.dtype is self.rounding else x.to(self.rounding)
        shifted, is_label = x - x.row_max(), read(self.classes).eq(label)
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


def _as_rows(t: Trace, x: torch.Tensor) -> torch.Tensor:
    return t.reshape(x, [-1, x.size(-1)])


@recipe("cross_entropy_with_softmax")
def _cross_entropy(t: Trace, logits: torch.Tensor, *arguments: Any) -> torch.Tensor:
    loss = _Loss(t, logits.shape, logits.dtype, *arguments)
    t.assign((loss.by_row, loss.terms(_as_rows(t, logits), slice(None))[0]))
    return loss.result()


@gradients_of("cross_entropy_with_softmax")
def _gradient(t: Trace, seed: torch.Tensor, logits: torch.Tensor, *arguments: Any) -> Gradients:
    loss = _Loss(t, logits.shape, logits.dtype, *arguments)
    gradient = loss.gradient(_as_rows(t, logits), slice(None), seed)
    return {"logits": lambda: t.evaluate(gradient, logits.dtype).view(logits.shape)}


@recipe("linear_cross_entropy")
def _linear_cross_entropy(
    t: Trace,
    seed: torch.Tensor,
    wanted: Sequence[str],
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    label: torch.Tensor,
    *arguments: Any,
) -> list[torch.Tensor]:
    """Works on a chunk of rows at a time, whose logits are then replaced by their gradient."""
    require_one_dtype(x, weight, bias)
    matrix, inputs, dtype = weight.mT if is_transposed else weight, _as_rows(t, x), x.dtype
    (count, features), classes = inputs.shape, matrix.size(1)
    require(label.numel() == count)
    loss = _Loss(t, (*label.shape, classes), dtype, label, *arguments)
    shapes = {"x": x.shape, "weight": weight.shape, "bias": (classes,)}
    gradients = {name: t.empty(shapes[name], dtype) for name in wanted}
    totals = {name: x if dtype is _F32 else t.empty(x.shape, _F32) for name, x in gradients.items()}

    least = max(_FEWEST_CHUNK_ROWS, _CHUNK_ROWS_PER_FEATURE * features, _CHUNK_LOGITS // classes)
    size = -(-count // max(count // least, 1))
    for start in range(0, count, size):
        rows = slice(start, start + size)

        def add(name: str, part: Term, start: int = start) -> None:
            target = gradients if start + size >= count else totals
            t.assign((target[name], part + read(totals[name]) if start else part))

        logits = linear(t, inputs[rows], matrix, bias)
        t.assign(
            (loss.by_row[rows], loss.terms(logits, rows)[0]),
            (logits, loss.gradient(logits, rows, seed)),
        )
        if "bias" in wanted:
            add("bias", t.column_sums(read(logits)))
        if "x" in wanted:
            t.assign((_as_rows(t, gradients["x"])[rows], read(t.product(logits, matrix.mT))))
        if "weight" in wanted:
            add("weight", weight_gradient(t, logits, inputs[rows], is_transposed))
    return [loss.result(), *gradients.values()]
