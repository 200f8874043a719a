"""A linear layer with its cross-entropy and the gradients of both, a chunk of rows at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton.places import COLUMN
from oarlock.backends.triton.recipes.products import multiply, rows_of
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.fusion.recipes.losses import Loss
from oarlock.fusion.recipes.products import require_one_dtype
from oarlock.fusion.recipes.registry import require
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
    """A chunk's logits are replaced by their gradient, so no more than one chunk's ever exist."""
    require_one_dtype(x, weight, bias)
    matrix, inputs, dtype = weight.mT if is_transposed else weight, rows_of(t, x), x.dtype
    (count, features), classes = inputs.shape, matrix.size(1)
    require(label.numel() == count and len(matrix) == features)
    require(bias is None or bias.shape == (classes,))
    loss = Loss(t, (*label.shape, classes), dtype, label, *arguments, classes=COLUMN)

    chunks = max(count // max(FEWEST_CHUNK_ROWS, CHUNK_LOGITS // classes), 1)
    size = _rounded_up(-(-count // chunks), min(_ROUND_ROWS, FEWEST_CHUNK_ROWS))
    of_x, of_weight = (
        t.empty(x.shape, dtype),
        t.empty(weight.shape, dtype if size >= count else _F32),
    )
    of_bias = term(0)
    for start in range(0, count, size):
        rows = slice(start, start + size)
        logits = t.empty([len(inputs[rows]), _rounded_up(classes, _ROUND_WIDTH)], dtype)[
            :, :classes
        ]
        multiply(t, logits, inputs[rows], matrix, bias)
        t.assign(
            (loss.by_row[rows], loss.terms(logits, rows)[0]),
            (logits, loss.gradient(logits, rows, seed)),
        )
        if "bias" in wanted:
            of_bias = read(t.evaluate(of_bias + read(logits).column_sums()))
        if "x" in wanted:
            multiply(t, rows_of(t, of_x)[rows], logits, matrix.mT)
        if "weight" in wanted:
            left, right = (logits, inputs[rows]) if is_transposed else (inputs[rows], logits)
            multiply(t, of_weight, left.mT, right, of_weight if start else None)
    gradients = {
        "x": lambda: of_x,
        "weight": lambda: t.rounded(of_weight, dtype),
        "bias": lambda: t.evaluate(of_bias, dtype),
    }
    return [loss.result(), *(gradients[name]() for name in wanted)]


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
