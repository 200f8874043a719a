"""A linear layer with its cross-entropy and the gradients of both, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton.places import COLUMN
from oarlock.backends.triton.recipes.products import multiply
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.fusion.memory import rounded_up
from oarlock.fusion.recipes.heads import Head
from oarlock.fusion.recipes.products import as_rows
from oarlock.fusion.recipes.registry import traced
from oarlock.fusion.terms import read, term
from oarlock.fusion.trace import Trace

_F32 = torch.float32
# Each chunk reads and writes the weight's whole gradient in float32. With this many rows the
# product that does so still has 500 operations a byte, and an H100 needs 300.
FEWEST_CHUNK_ROWS, CHUNK_LOGITS = 2048, 1 << 26
# The libraries' fast kernels need rows that start at round addresses, and whole tiles of rows.
_ROUND_WIDTH, _ROUND_ROWS = 64, 128


@recipe("linear_cross_entropy")
def _linear_cross_entropy(
    t: Trace, seed: torch.Tensor, wanted: Sequence[str], *arguments: Any
) -> list[torch.Tensor]:
    head = Head(t, seed, *arguments, columns=COLUMN)
    dtype, width = head.x.dtype, rounded_up(head.classes, _ROUND_WIDTH)
    size = head.chunk_size(FEWEST_CHUNK_ROWS, CHUNK_LOGITS)
    size = rounded_up(size, min(_ROUND_ROWS, FEWEST_CHUNK_ROWS))
    of_x, of_bias = t.empty(head.x.shape, dtype), term(0)
    of_weight = t.empty(head.weight.shape, dtype if size >= head.count else _F32)
    for start in range(0, head.count, size):
        rows = slice(start, start + size)
        inputs = head.inputs[rows]
        logits = t.empty([len(inputs), width], dtype)[:, : head.classes]
        multiply(t, logits, inputs, head.matrix, head.bias)
        head.differentiate(logits, rows)
        if "bias" in wanted:
            of_bias = read(t.evaluate(of_bias + read(logits).column_sums()))
        if "x" in wanted:
            multiply(t, as_rows(t, of_x)[rows], logits, head.matrix.mT)
        if "weight" in wanted:
            left, right = (logits, inputs) if head.is_transposed else (inputs, logits)
            multiply(t, of_weight, left.mT, right, of_weight if start else None)
    gradients = {
        "x": lambda: of_x,
        "weight": lambda: t.rounded(of_weight, dtype),
        "bias": lambda: t.evaluate(of_bias, dtype),
    }
    return [head.loss.result(), *traced(gradients, wanted)]
