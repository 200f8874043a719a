"""The layers that are a table of weights: `linear`, `bilinear` and `embedding`."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.access import widen_gradients
from oarlock.core.errors import UnknownSizeError
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops import linear

__all__ = ["bilinear", "embedding", "linear"]


def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x1 @ weight[i] @ x2 + bias[0, i]`, for each pair of rows and each output `i`."""
    if not (x1.ndim == x2.ndim == 2 and weight.ndim == 3):
        shapes = [list(each.shape) for each in (x1, x2, weight)]
        raise ValueError(f"bilinear needs two matrices and a 3-D weight, got shapes {shapes}")
    result = ops.einsum("bi,oij,bj->bo", x1, weight, x2)
    return result if bias is None else result + bias


@with_other_spellings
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
        if rows < 0 and padding_idx < 0:
            raise UnknownSizeError("a negative padding_idx depends on a size that is not known yet")
        if rows >= 0 and not -rows <= padding_idx < rows:
            raise ValueError(f"padding_idx {padding_idx} is outside a table of {rows} rows")
        padding_idx += rows if padding_idx < 0 else 0
    if max_norm is not None:
        ops.embedding_renorm_(weight, x, max_norm, norm_type)
    if sparse and weight.dtype.itemsize == 2:
        widen_gradients(weight)
    return ops.embedding(x, weight, padding_idx, sparse, scale_grad_by_freq)
