"""Ops that only recorded graphs need: pieces of gradients, and writes through views."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.op import Effect, Precision, Trait
from oarlock.core.typing import ShapeLike
from oarlock.ops.arguments import integers
from oarlock.ops.sizing import like_first


@internal_op(
    precision=Precision.EXEMPT,
    effect=Effect.VIEW,
    traits=Trait.KEEPS_DTYPE,
    sizes=lambda x, shape: tuple(shape),
)
def sum_to(x: torch.Tensor, shape: ShapeLike) -> torch.Tensor:
    """Undoes broadcasting from `shape`."""
    return x.sum_to_size(integers(shape))


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def element_indices(x: torch.Tensor) -> torch.Tensor:
    """Each element's index in row-major order, laid out in memory as `x` is."""
    indices = torch.arange(x.numel(), device=x.device).view(x.shape)
    return torch.empty_like(x, dtype=torch.int64).copy_(indices)


@internal_op(precision=Precision.EXEMPT, effect=Effect.VIEW, sizes=lambda x, shape: tuple(shape))
def strided_view(
    x: torch.Tensor, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    """Any view of a contiguous `x`. `offset` counts from its first element."""
    return x.as_strided(shape, strides, x.storage_offset() + offset)


@internal_op(writes=("x",), traits=Trait.ONLY_WRITES)
def put_(x: torch.Tensor, indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Stores `values` at distinct row-major `indices`."""
    return x.put_(indices, values)
