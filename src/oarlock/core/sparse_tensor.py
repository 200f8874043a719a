"""The tensors of `paddle.sparse`. An embedding's sparse gradient is not one: see `SelectedRows`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import torch

from oarlock.core import dtypes
from oarlock.core.backward_pass import skip_graph_dump
from oarlock.core.dispatch import active_mode
from oarlock.core.places import Place
from oarlock.core.printing import elements_of
from oarlock.core.sizes import Size
from oarlock.core.tensor import Tensor, wrap


def keys_of(places: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
    """The position of each column of `places` in a flattened array of `sizes`."""
    if math.prod(sizes) >= 2**63:
        raise ValueError(f"the shape {list(sizes)} has more cells than an int64 can count")
    keys = places.new_zeros(places.shape[1])
    for along, size in zip(places, sizes, strict=False):
        keys = keys * size + along
    return keys


def places_of(keys: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
    """The reverse of `keys_of`."""
    steps = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
    return torch.stack([keys // step % size for step, size in zip(steps, sizes, strict=True)])


def summed_into(values: torch.Tensor, slots: torch.Tensor, count: int) -> torch.Tensor:
    """`count` rows, each the sum of the `values` that have its slot."""
    wide = values.to(dtypes.wide_type(values.dtype))
    return wide.new_zeros((count, *values.shape[1:])).index_add(0, slots, wide).to(values.dtype)


class SparseTensor(Tensor):
    """An entry of `values()` for each column of `places`, and zeros elsewhere.

    The gradient is that of the values. A CSR tensor differs only in how it shows its places, which
    are in the order of their rows.
    """

    def __init__(
        self,
        places: torch.Tensor,
        values: Tensor,
        shape: Sequence[int],
        is_csr: bool = False,
        index_type: torch.dtype = torch.int64,
    ) -> None:
        if active_mode().is_recording:
            raise NotImplementedError("a program cannot hold a tensor of paddle.sparse")
        self.places, self.index_type = places, index_type
        self._values, self._shape, self._is_csr = values, tuple(shape), is_csr

    def like(
        self, values: Tensor, places: torch.Tensor | None = None, shape: Sequence[int] | None = None
    ) -> SparseTensor:
        """One of the same format. With other `places`, a CSR tensor is put in order."""
        shape = self._shape if shape is None else shape
        given = self.places if places is None else places
        twin = SparseTensor(given, values, shape, self._is_csr, self.index_type)
        if not self._is_csr or places is None:
            return twin
        _check_rank_of_csr(len(shape))
        return twin.coalesce()

    @property
    def _data(self) -> NoReturn:  # type: ignore[override]
        raise TypeError(
            "this needs a dense tensor, and got a sparse one: use paddle.sparse, or its "
            "values() or to_dense()"
        )

    # What it is

    @property
    def shape(self) -> Size:
        return Size(self._shape)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> dtypes.dtype:
        return self._values.dtype

    @property
    def place(self) -> Place:
        return self._values.place

    def dim(self) -> int:
        return self.ndim

    def __len__(self) -> int:
        return self._shape[0]

    def is_sparse(self) -> bool:
        return True

    def is_sparse_coo(self) -> bool:
        return not self._is_csr

    def is_sparse_csr(self) -> bool:
        return self._is_csr

    def is_selected_rows(self) -> bool:
        return False

    def is_dense(self) -> bool:
        return False

    def nnz(self) -> int:
        return self.places.shape[1]

    @property
    def sparse_rank(self) -> int:
        return len(self.places)

    def sparse_dim(self) -> int:
        """A CSR tensor's batch axis does not count."""
        return 2 if self._is_csr else self.sparse_rank

    def dense_dim(self) -> int:
        return self.ndim - len(self.places)

    # Its parts

    def values(self) -> Tensor:
        return self._values

    def parts(self) -> list[Any]:
        """The arguments of `from_parts`."""
        return [wrap(self.places.to(self.index_type)), self._values, [*self._shape], self._is_csr]

    @classmethod
    def from_parts(
        cls, indices: Tensor, values: Tensor, shape: Sequence[int], is_csr: bool
    ) -> SparseTensor:
        """They may come from a damaged file."""
        places = indices._data
        is_whole = (
            places.ndim == 2
            and places.dtype in (torch.int32, torch.int64)
            and all(type(size) is int and 0 <= size < 2**63 for size in shape)
            and 0 < len(places) <= len(shape)
            and values.shape == [places.shape[1], *shape[len(places) :]]
            and all(
                ((along >= 0) & (along.long() < size)).all()
                for along, size in zip(places, shape, strict=False)
            )
        )
        if not is_whole:
            raise ValueError("a sparse tensor's indices, values and shape do not fit together")
        tensor = cls(places.long(), values, shape, False, places.dtype)
        return tensor.to_sparse_csr() if is_csr else tensor

    def indices(self) -> Tensor:
        self._require(False, "indices")
        return wrap(self.places.to(self.index_type, copy=True))

    def cols(self) -> Tensor:
        self._require(True, "cols")
        return wrap(self.places[-1].to(self.index_type, copy=True))

    def crows(self) -> Tensor:
        self._require(True, "crows")
        rows = self._shape[:-1]
        counts = keys_of(self.places, rows).bincount(minlength=math.prod(rows)).view(rows)
        starts = torch.nn.functional.pad(counts.cumsum(-1), (1, 0))
        return wrap(starts.flatten().to(self.index_type))

    def _require(self, is_csr: bool, name: str) -> None:
        if self._is_csr != is_csr:
            form = "csr()" if is_csr else f"coo({self.ndim})"
            raise TypeError(f"this format has no {name}(): call to_sparse_{form} first")

    def cell_keys(self) -> torch.Tensor:
        return keys_of(self.places, self._shape[: self.sparse_rank])

    # Other forms

    def is_coalesced(self) -> bool:
        return bool((self.cell_keys().diff() > 0).all())

    def coalesce(self, name: str | None = None) -> SparseTensor:
        if self.is_coalesced():
            return self.like(self._values)
        keys, slots = self.cell_keys().unique(return_inverse=True)
        values = wrap(summed_into(self._values._data, slots, len(keys)))
        places = places_of(keys, self._shape[: self.sparse_rank])
        return SparseTensor(places, values, self._shape, self._is_csr, self.index_type)

    def to_dense(self, name: str | None = None) -> Tensor:
        """Entries at one place are added."""
        count = math.prod(self._shape[: self.sparse_rank])
        return wrap(summed_into(self._values._data, self.cell_keys(), count).view(self._shape))

    def to_sparse_coo(self, sparse_dim: int | None = None) -> SparseTensor:
        if not self._is_csr:
            return self
        return SparseTensor(self.places, self._values, self._shape, False, self.index_type)

    def to_sparse_csr(self) -> SparseTensor:
        if self._is_csr:
            return self
        _check_rank_of_csr(self.ndim)
        if self.dense_dim():
            raise ValueError("a CSR tensor has no dense axes, and this one has")
        merged = self.coalesce()
        return SparseTensor(merged.places, merged._values, self._shape, True, self.index_type)

    def _contents(self) -> torch.Tensor:
        return self.to_dense()._data

    def detach(self, name: str | None = None) -> SparseTensor:
        return self.like(self._values.detach())

    def clone(self, name: str | None = None) -> SparseTensor:
        return self.like(self._values.clone())

    def astype(self, dtype: Any) -> SparseTensor:
        return self.like(self._values.astype(dtype))

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        return self._beside(self._values.to(*args, **kwargs))

    def cpu(self) -> SparseTensor:
        return self._beside(self._values.cpu())

    def cuda(self, *args: Any, **kwargs: Any) -> SparseTensor:
        return self._beside(self._values.cuda(*args, **kwargs))

    def _beside(self, values: Tensor) -> SparseTensor:
        twin = self.like(values)
        twin.places = self.places.to(values._data.device)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        twin = self.detach().clone()
        twin.stop_gradient = self.stop_gradient
        return twin

    def __repr__(self) -> str:
        names = ("crows", "cols", "values") if self._is_csr else ("indices", "values")
        parts = "".join(
            f", \n       {name}={elements_of(getattr(self, name)(), 8 + len(name))}"
            for name in names
        )
        return (
            f"Tensor(shape={list(self._shape)}, dtype={self.dtype}, place={self.place}, "
            f"stop_gradient={self.stop_gradient}{parts})"
        )

    __str__ = __repr__

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        return self._values.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if bool(stop) != self.stop_gradient:  # Other tensors may share the values.
            self._values = self._values.detach()
            self._values.stop_gradient = stop

    @property
    def is_leaf(self) -> bool:
        return self._values.is_leaf

    @property
    def grad(self) -> Tensor | None:
        return None if (grad := self._values.grad) is None else self.like(grad)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        self._values.grad = None if grad is None else self.entries_of(grad)

    def retain_grads(self) -> None:
        self._values.retain_grads()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        self._values.clear_gradient(set_to_zero)

    clear_grad = clear_gradient

    def backward(
        self,
        grad_tensor: Tensor | None = None,
        retain_graph: bool = False,
        *,
        dump_backward_graph_path: str | None = None,
    ) -> None:
        skip_graph_dump(dump_backward_graph_path)
        seed = None if grad_tensor is None else self.entries_of(grad_tensor)
        self._values.backward(seed, retain_graph)

    def entries_of(self, other: Tensor) -> Tensor:
        """What a tensor of the same shape holds at each of this one's places."""
        if other.shape != self.shape:
            raise ValueError(f"the shapes {list(other.shape)} and {list(self.shape)} must be equal")
        if not isinstance(other, SparseTensor):
            return wrap(other._data[tuple(self.places)])
        if other.sparse_rank != self.sparse_rank:
            raise ValueError("both tensors must have the same number of sparse axes")
        other = other.coalesce()
        values = other._values._data
        padded = torch.cat([values, values.new_zeros((1, *values.shape[1:]))])
        return wrap(padded[positions_in(other.cell_keys(), self.cell_keys())])


def positions_in(ordered: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """Where each of `keys` is among the `ordered` ones, or their number if it is not there."""
    at = torch.searchsorted(ordered, keys)
    is_found = torch.cat([ordered, ordered.new_full((1,), -1)])[at] == keys
    return torch.where(is_found, at, len(ordered))


def _check_rank_of_csr(rank: int) -> None:
    if rank not in (2, 3):
        raise ValueError(f"a CSR tensor has 2 or 3 axes, not {rank}")
