"""Matrix products. A batch is multiplied as one matrix, with its members along the diagonal."""

from __future__ import annotations

import math

import torch

from oarlock.core.access import unwrap
from oarlock.core.sparse_tensor import SparseTensor, keys_of
from oarlock.core.tensor import Tensor, wrap
from oarlock.kernels import sparse_products
from oarlock.ops.promotion import widened
from oarlock.sparse.creation import checked
from oarlock.sparse.pointwise import add, multiply


def matmul(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The sparse `x` times `y`, with equal batch axes. The result is sparse if `y` is."""
    left, shape = checked(x), _shape_of_product(x, y)
    if isinstance(y, SparseTensor):
        return _times_sparse(left, y.coalesce(), shape)
    rows, dense = math.prod(shape[:-1]), unwrap(y).flatten(0, -2)
    product = sparse_products.times_dense(unwrap(x.values()), _on_diagonal(left), rows, dense)
    return wrap(product.reshape(shape))


def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """The sparse matrix `x` times a dense vector."""
    return matmul(x, vec.unsqueeze(-1)).squeeze(-1)


def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * matmul(x, y)`. `input` and `y` are both sparse or both dense."""
    if isinstance(y, SparseTensor):
        return add(multiply(checked(input, "input"), beta), multiply(matmul(x, y), alpha))
    return beta * input + alpha * matmul(x, y)


def masked_matmul(x: Tensor, y: Tensor, mask: Tensor, name: str | None = None) -> SparseTensor:
    """The product of two dense tensors, at the places of the sparse `mask` alone."""
    pattern = checked(mask, "mask")
    if (shape := _shape_of_product(x, y)) != list(mask.shape):
        raise ValueError(f"mask must have the product's shape {shape}, got {list(mask.shape)}")
    left, right = unwrap(x).flatten(0, -2), unwrap(y).mT.flatten(0, -2)
    return pattern.like(wrap(sparse_products.sampled(left, right, _on_diagonal(pattern))))


def _shape_of_product(x: Tensor, y: Tensor) -> list[int]:
    if not x.ndim == y.ndim >= 2 or [*x.shape[:-2], x.shape[-1]] != y.shape[:-1]:
        raise ValueError(f"cannot multiply the shapes {list(x.shape)} and {list(y.shape)}")
    return [*x.shape[:-1], y.shape[-1]]


def _on_diagonal(x: SparseTensor) -> torch.Tensor:
    """Each entry's row and column."""
    if x.dense_dim():
        raise ValueError("a sparse matrix in a product cannot have dense axes")
    batch = keys_of(x.places, x.shape[:-2])
    return torch.stack([batch * x.shape[axis] + x.places[axis] for axis in (-2, -1)])


def _times_sparse(x: SparseTensor, y: SparseTensor, shape: list[int]) -> SparseTensor:
    """Pairs each entry of `x` with those in the matching row of `y`, which is in order."""
    columns, rows = _on_diagonal(x)[1], _on_diagonal(y)[0]
    firsts = torch.searchsorted(rows, columns)
    counts = torch.searchsorted(rows, columns, right=True) - firsts
    left = torch.repeat_interleave(counts)
    right = (firsts + counts - counts.cumsum(0))[left] + torch.arange(len(left), device=left.device)
    places = torch.cat([x.places[:-1, left], y.places[-1:, right]])
    first, second = unwrap(x.values()), unwrap(y.values())
    terms = widened(first)[left] * widened(second)[right]
    product = x.like(wrap(terms), places, shape).coalesce()
    return product.astype(torch.result_type(first, second))
