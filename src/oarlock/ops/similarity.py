"""How alike two batches of vectors are. Sums are float32 or wider."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.op import Precision
from oarlock.ops.losses import widened_pair
from oarlock.ops.sizing import broadcast, with_size
from oarlock.ops.ties import clamped


@internal_op(
    precision=Precision.FLOAT32_AT_O1, sizes=lambda x1, x2, axis: with_size(broadcast(x1, x2), axis)
)
def cosine_similarity(
    x1: torch.Tensor, x2: torch.Tensor, axis: int = 1, eps: float = 1e-8
) -> torch.Tensor:
    """The dot product along `axis`, over the product of the norms or `eps` if that is larger."""
    x, y, dtype = widened_pair(x1, x2)
    x, y = torch.broadcast_tensors(x, y)
    norms = torch.linalg.vector_norm(x, dim=axis) * torch.linalg.vector_norm(y, dim=axis)
    return ((x * y).sum(axis) / clamped(norms, eps)).to(dtype)


@internal_op(
    precision=Precision.TOTAL,
    sizes=lambda x, y, keepdim: broadcast(x, y)[:-1] + (1,) * keepdim,
)
def pairwise_distance(
    x: torch.Tensor, y: torch.Tensor, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False
) -> torch.Tensor:
    """The `p`-norm of `x - y + epsilon` along the last axis."""
    x, y, dtype = widened_pair(x, y)
    return torch.linalg.vector_norm(x - y + epsilon, p, -1, keepdim).to(dtype)
