"""A linear layer with its cross-entropy and the gradients of both, a few rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.cpu.recipes.registry import recipe
from oarlock.fusion.recipes.heads import Head
from oarlock.fusion.recipes.products import as_rows, linear, weight_gradient
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace

_F32 = torch.float32
# Each chunk of rows reads and writes the weight's whole gradient, so it must be long beside that.
_FEWEST_CHUNK_ROWS, _CHUNK_ROWS_PER_FEATURE, _CHUNK_LOGITS = 256, 2, 1 << 20


@recipe("linear_cross_entropy")
def _linear_cross_entropy(
    t: Trace, seed: torch.Tensor, wanted: Sequence[str], *arguments: Any
) -> list[torch.Tensor]:
    head = Head(t, seed, *arguments)
    dtype, fewest = head.x.dtype, max(_FEWEST_CHUNK_ROWS, _CHUNK_ROWS_PER_FEATURE * head.features)
    size = head.chunk_size(fewest, _CHUNK_LOGITS)
    shapes = {"x": head.x.shape, "weight": head.weight.shape, "bias": (head.classes,)}
    gradients = {name: t.empty(shapes[name], dtype) for name in wanted}
    totals = {name: x if dtype is _F32 else t.empty(x.shape, _F32) for name, x in gradients.items()}

    def add(name: str, part: Term, rows: slice) -> None:
        target = gradients if rows.stop >= head.count else totals
        t.assign((target[name], part + read(totals[name]) if rows.start else part))

    for start in range(0, head.count, size):
        rows = slice(start, start + size)
        logits = linear(t, head.inputs[rows], head.matrix, head.bias)
        head.differentiate(logits, rows)
        if "bias" in wanted:
            add("bias", read(logits).column_sums(), rows)
        if "x" in wanted:
            t.assign((as_rows(t, gradients["x"])[rows], read(t.product(logits, head.matrix.mT))))
        if "weight" in wanted:
            add("weight", weight_gradient(t, logits, head.inputs[rows], head.is_transposed), rows)
    return [head.loss.result(), *gradients.values()]
