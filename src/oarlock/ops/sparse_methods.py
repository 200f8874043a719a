"""What a dense tensor has to do with `paddle.sparse`. A sparse one overrides these methods."""

from __future__ import annotations

from typing import NoReturn

from oarlock.core.access import unwrap
from oarlock.core.declare import composite
from oarlock.core.dispatch import active_mode
from oarlock.core.sparse_tensor import SparseTensor
from oarlock.core.tensor import Tensor, wrap

_method = composite(function=False)


@_method
def to_sparse_coo(x: Tensor, sparse_dim: int) -> Tensor:
    """The parts of `x` that are not all zero, listed by their first `sparse_dim` indices."""
    if active_mode().is_recording:
        raise NotImplementedError("a program cannot hold a tensor of paddle.sparse")
    if not 1 <= sparse_dim <= x.ndim:
        raise ValueError(f"sparse_dim must be from 1 to {x.ndim}, got {sparse_dim}")
    data = unwrap(x.to_dense())
    places = (data != 0).unsqueeze(-1).flatten(sparse_dim).any(-1).nonzero().T.contiguous()
    return SparseTensor(places, wrap(data[tuple(places)]), x.shape)


@_method
def to_sparse_csr(x: Tensor) -> Tensor:
    """The elements of a matrix, or of a batch of them, that are not zero."""
    return to_sparse_coo(x, x.ndim).to_sparse_csr()


@_method
def sparse_dim(x: Tensor) -> int:
    """The number of axes that a sparse tensor's indices cover."""
    return 0


@_method
def dense_dim(x: Tensor) -> int:
    """The number of the other axes."""
    return x.ndim


def _refuse(name: str) -> NoReturn:
    raise TypeError(f"{name}() is for sparse tensors: call to_sparse_coo or to_sparse_csr")


@_method
def coalesce(x: Tensor, name: str | None = None) -> Tensor:
    """A sparse tensor in order, with the entries at one place added."""
    _refuse("coalesce")


def _declare_sparse_only(name: str, meaning: str, result: str = "Tensor") -> None:
    def method(x: Tensor) -> Tensor:
        _refuse(name)

    method.__name__ = method.__qualname__ = name
    method.__doc__, method.__annotations__["return"] = meaning, result
    _method(method)


_declare_sparse_only("values", "A sparse tensor's entries.")
_declare_sparse_only("indices", "A COO tensor's places, one in each column.")
_declare_sparse_only("crows", "Where each row of a CSR tensor starts among its entries.")
_declare_sparse_only("cols", "The column of each entry of a CSR tensor.")
_declare_sparse_only("nnz", "The number of a sparse tensor's entries.", "int")
_declare_sparse_only("is_coalesced", "Whether `coalesce` would change nothing.", "bool")
