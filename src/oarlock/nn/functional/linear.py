"""The two layers that are a table of weights: `linear` and `embedding`."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.ops import linear

__all__ = ["embedding", "linear"]


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` at the ids `x`. The output is zero at `padding_idx`.

    `max_norm` first shrinks those rows of `weight` in place. With `sparse`, the gradient holds
    only the rows that were read. A half table's is float32, as repeated rows could overflow half.
    """
    if weight.ndim != 2:
        raise ValueError(f"an embedding table must be 2-D, got shape {list(weight.shape)}")
    if sparse and scale_grad_by_freq:
        raise ValueError("scale_grad_by_freq cannot be used with sparse=True")
    if padding_idx is not None:
        rows = weight.shape[0]
        if not -rows <= padding_idx < rows:
            raise ValueError(f"padding_idx {padding_idx} is outside a table of {rows} rows")
        padding_idx %= rows
    if max_norm is not None:
        ops.embedding_renorm_(weight, x, max_norm, norm_type)
    if sparse and weight.dtype.itemsize == 2:
        weight._widen_gradients()
    return ops.embedding(x, weight, padding_idx, sparse, scale_grad_by_freq)
