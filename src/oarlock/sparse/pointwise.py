"""Functions of each entry, and arithmetic between two tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dtypes import DTypeLike
from oarlock.core.sparse_tensor import SparseTensor, places_of
from oarlock.core.tensor import Tensor
from oarlock.sparse.creation import checked

# A quotient has an entry in every cell. It is refused if that makes it both larger and huge.
_MOST_CELLS_OF_A_QUOTIENT = 1 << 24


def of_values(name: str) -> Callable[..., SparseTensor]:
    function = getattr(ops, name)

    def unary(x: Tensor, name: str | None = None) -> SparseTensor:
        return checked(x).like(function(x.values()))

    unary.__name__ = unary.__qualname__ = name
    unary.__doc__ = f"`{name}` of each entry."
    return unary


sin, tan, asin, atan = map(of_values, ("sin", "tan", "asin", "atan"))
sinh, tanh, asinh, atanh = map(of_values, ("sinh", "tanh", "asinh", "atanh"))
sqrt, square, log1p, expm1 = map(of_values, ("sqrt", "square", "log1p", "expm1"))
abs, neg, deg2rad, rad2deg, isnan = map(of_values, ("abs", "neg", "deg2rad", "rad2deg", "isnan"))


def pow(x: Tensor, factor: float, name: str | None = None) -> SparseTensor:
    """Each entry to the power `factor`."""
    return checked(x).like(x.values() ** factor)


def cast(
    x: Tensor,
    index_dtype: DTypeLike | None = None,
    value_dtype: DTypeLike | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`x` with other dtypes for its indices and its values."""
    result = checked(x).astype(value_dtype or x.dtype)
    if index_dtype is not None:
        result.index_type = kind = dtypes.torch_dtype(index_dtype)
        if kind.is_floating_point or kind.is_complex or kind is torch.bool:
            raise TypeError(f"index_dtype must be an integer type, got {index_dtype}")
        largest = int(result.places.max()) if x.nnz() else 0
        largest = max(largest, x.nnz()) if x.is_sparse_csr() else largest
        if largest > torch.iinfo(kind).max:
            raise ValueError(f"the indices reach {largest}, which {index_dtype} cannot hold")
    return result


def mask_as(x: Tensor, mask: Tensor, name: str | None = None) -> SparseTensor:
    """The elements of `x` at the places of the sparse `mask`."""
    pattern = checked(mask, "mask")
    return pattern.like(pattern.entries_of(x))


def add(x: Tensor, y: Tensor, name: str | None = None) -> SparseTensor:
    """The sum. A dense `y` is a bias: it is added to each entry, along the dense axes."""
    if isinstance(y, SparseTensor):
        return _combined(ops.add, checked(x), y)
    if y.ndim > checked(x).dense_dim():
        raise ValueError("a dense y can only cover the dense axes of x: add it to x.to_dense()")
    return checked(x).like(x.values() + y)


def subtract(x: Tensor, y: Tensor, name: str | None = None) -> SparseTensor:
    """The difference."""
    return _combined(ops.subtract, checked(x), checked(y, "y"))


def multiply(x: Tensor, y: Tensor | float, name: str | None = None) -> SparseTensor:
    """The product. As a sum does, it has an entry wherever either has one."""
    if not isinstance(y, Tensor):
        return checked(x).like(x.values() * y)
    return _combined(ops.multiply, checked(x), checked(y, "y"))


def divide(x: Tensor, y: Tensor | float, name: str | None = None) -> SparseTensor:
    """The quotient. That of two tensors has an entry in every cell, since 0 / 0 is NaN."""
    first = checked(x)
    if not isinstance(y, Tensor):
        return first.like(x.values() / y)
    cells = math.prod(x.shape[: first.sparse_rank])
    if cells > max(_MOST_CELLS_OF_A_QUOTIENT, x.nnz() + checked(y, "y").nnz()):
        raise ValueError(
            f"the quotient would have an entry in each of its {cells} cells, as 0 / 0 is NaN: "
            "multiply by sparse.pow(y, -1) instead"
        )
    return _combined(
        ops.divide, first, checked(y, "y"), torch.arange(cells).to(first.places.device)
    )


def _combined(
    function: Any, x: SparseTensor, y: SparseTensor, keys: torch.Tensor | None = None
) -> SparseTensor:
    if (x.shape, x.sparse_rank) != (y.shape, y.sparse_rank):
        raise ValueError(
            f"the shapes {list(x.shape)} and {list(y.shape)} must be equal, with the same number "
            "of sparse axes"
        )
    keys = torch.cat([x.cell_keys(), y.cell_keys()]).unique() if keys is None else keys
    places = places_of(keys, x.shape[: x.sparse_rank])
    pattern = SparseTensor(places, x.values(), x.shape)
    return x.like(function(pattern.entries_of(x), pattern.entries_of(y)), places)
