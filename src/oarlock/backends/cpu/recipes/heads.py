"""A linear layer with its cross-entropy and the gradients of both, a few rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu.recipes.registry import recipe
from oarlock.fusion.recipes.losses import Loss, as_rows
from oarlock.fusion.recipes.products import linear, require_one_dtype, weight_gradient
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace

_F32 = torch.float32
# Each chunk of rows reads and writes the weight's whole gradient, so it must be long beside that.
_FEWEST_CHUNK_ROWS, _CHUNK_ROWS_PER_FEATURE, _CHUNK_LOGITS = 256, 2, 1 << 20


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
    matrix, inputs, dtype = weight.mT if is_transposed else weight, as_rows(t, x), x.dtype
    (count, features), classes = inputs.shape, matrix.size(1)
    require(label.numel() == count)
    loss = Loss(t, (*label.shape, classes), dtype, label, *arguments)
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
            add("bias", read(logits).column_sums())
        if "x" in wanted:
            t.assign((as_rows(t, gradients["x"])[rows], read(t.product(logits, matrix.mT))))
        if "weight" in wanted:
            add("weight", weight_gradient(t, logits, inputs[rows], is_transposed))
    return [loss.result(), *gradients.values()]
