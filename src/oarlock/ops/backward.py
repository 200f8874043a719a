"""Ops that only recorded graphs need: pieces of gradients, and writes through views."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.op import Effect, Precision
from oarlock.core.typing import ShapeLike
from oarlock.kernels.products import matrix_product
from oarlock.ops.arguments import integers


@internal_op(precision=Precision.EXEMPT, effect=Effect.VIEW)
def sum_to(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    """Undoes broadcasting from `shape`."""
    return x.sum_to_size(integers(shape))


@internal_op(precision=Precision.EXEMPT)
def relu_backward(grad: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    return torch.ops.aten.threshold_backward.default(grad, out, 0)


@internal_op(precision=Precision.EXEMPT)
def gelu_backward(grad: torch.Tensor, x: torch.Tensor, approximate: str) -> torch.Tensor:
    return torch.ops.aten.gelu_backward.default(grad, x, approximate=approximate)


@internal_op(precision=Precision.EXEMPT, one_dtype=True)
def linear_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    weight: torch.Tensor,
    wanted: Sequence[str],
    is_transposed: bool = False,
) -> list[torch.Tensor]:
    """The gradients of 'x', 'weight' and 'bias' that `wanted` names, in its order.

    A transposed weight is [out, in].
    """
    weight = weight.t() if is_transposed else weight
    rows = grad if grad.ndim == 2 else grad.reshape(-1, weight.shape[1])
    gradients = []
    for name in wanted:
        if name == "x":
            gradients.append(matrix_product(rows, weight.t()).view(x.shape))
        elif name == "weight":
            inputs = x.reshape(len(rows), len(weight))
            left, right = (rows, inputs) if is_transposed else (inputs, rows)
            gradients.append(matrix_product(left.t(), right))
        else:
            gradients.append(rows.sum(0))
    return gradients


@internal_op(precision=Precision.EXEMPT)
def element_indices(x: torch.Tensor) -> torch.Tensor:
    """Each element's index in row-major order, laid out in memory as `x` is."""
    indices = torch.arange(x.numel(), device=x.device).view(x.shape)
    return torch.empty_like(x, dtype=torch.int64).copy_(indices)


@internal_op(precision=Precision.EXEMPT, effect=Effect.VIEW)
def strided_view(
    x: torch.Tensor, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    """Any view of a contiguous `x`. `offset` counts from its first element."""
    return x.as_strided(shape, strides, x.storage_offset() + offset)


@internal_op(writes=("x",))
def put_(x: torch.Tensor, indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Stores `values` at distinct row-major `indices`."""
    return x.put_(indices, values)
