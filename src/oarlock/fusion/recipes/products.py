"""Matrix products. What follows one, such as its bias, fuses into its tiles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from oarlock.fusion.recipes.registry import recipe, require, traced
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace


def require_one_dtype(first: torch.Tensor, *others: torch.Tensor | None) -> None:
    require(all(each is None or each.dtype is first.dtype for each in others))


def as_rows(t: Trace, x: torch.Tensor) -> torch.Tensor:
    return t.reshape(x, [-1, x.size(-1)])


@recipe("linear")
def linear(
    t: Trace, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    require_one_dtype(x, weight, bias)
    require(x.ndim and weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]))
    sums = read(t.product(x, weight))
    return t.evaluate(sums if bias is None else sums + read(bias), x.dtype)


@recipe("matmul")
def _matmul(
    t: Trace, x: torch.Tensor, y: torch.Tensor, transpose_x: bool, transpose_y: bool
) -> torch.Tensor:
    require_one_dtype(x, y)
    require(min(x.ndim, y.ndim) > 1)
    x, y = x.mT if transpose_x else x, y.mT if transpose_y else y
    if y.ndim > 2:
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        x, y = x.expand(*batch, -1, -1), y.expand(*batch, -1, -1)
    return t.rounded(t.product(x, y), x.dtype)


def weight_gradient(t: Trace, grad: torch.Tensor, x: torch.Tensor, is_transposed: bool) -> Term:
    left, right = (grad, x) if is_transposed else (x, grad)
    return read(t.product(left.movedim(-1, 0), right, depth_axes=x.ndim - 1))


@recipe("linear_backward")
def _linear_backward(
    t: Trace,
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    wanted: Sequence[str],
    is_transposed: bool = False,
) -> list[torch.Tensor]:
    require_one_dtype(grad, x, weight)
    require(x.ndim > 1)
    gradients = {
        "x": lambda: linear(t, grad, weight if is_transposed else weight.mT, None),
        "weight": lambda: t.evaluate(weight_gradient(t, grad, x, is_transposed), x.dtype),
        "bias": lambda: t.evaluate(read(grad).column_sums(), x.dtype),
    }
    return traced(gradients, wanted)
