"""Paddle's lower-level handles on what a tensor holds."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy.typing as npt
import torch

from oarlock.core import dtypes
from oarlock.core.arrays import from_data, to_array
from oarlock.core.errors import checked_number
from oarlock.core.places import Place, PlaceLike, torch_device
from oarlock.core.storage_scale import UNSCALED, attached_scale, scale_cell
from oarlock.core.torch_private import sparse_rows

if TYPE_CHECKING:
    from oarlock.core.tensor import Tensor


class TensorKind(enum.Enum):
    """What `Tensor.type` gives, and `VarDesc.VarType` lists beside the dtypes."""

    DENSE_TENSOR = 7
    SELECTED_ROWS = 8


class DenseTensor:
    """What `get_tensor()` gives. One that is made on its own is empty until `set`."""

    def __init__(self, owner: Tensor | None = None) -> None:
        from oarlock.core.tensor import Tensor  # That module is built on this one.

        self._owner = Tensor() if owner is None else owner

    def get_tensor(self) -> Self:
        return self

    def shape(self) -> list[int]:
        return list(self._read().shape)

    def set(self, array: Any, place: PlaceLike | None = None) -> None:
        """Holds a copy of `array` from now on."""
        self._write(from_data(array).to(torch_device(place)))

    def get_xpu_scale_value(self) -> float:
        """The factor by which the stored numbers were multiplied, or -1.0 if they were not."""
        scale = self._scale()
        return UNSCALED if scale is None else scale.item()

    def set_xpu_scale_value(self, value: float) -> None:
        """Changes that factor, and none of the stored numbers."""
        number, scale = checked_scale("a scale", value), self._scale()
        (scale_cell(self._read()) if scale is None else scale).fill_(number)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        array = to_array(self._read())
        return array if dtype is None else array.astype(dtype)

    def _share_data_with(self, other: DenseTensor) -> Self:
        """Uses `other`'s memory from now on. Libraries load large models so, without a copy."""
        self._adopt(other._read())
        return self

    def _copy_from(self, tensor: DenseTensor, place: PlaceLike | None = None) -> None:
        self._write(tensor._read().detach().to(torch_device(place), copy=True))

    _get_dims = shape

    def _set_dims(self, dims: Sequence[int]) -> None:
        """Reads the same memory, from its start, in another shape that is no larger."""
        data, count = self._read().detach(), math.prod(dims)
        if count > data.numel():
            raise ValueError(f"{data.numel()} elements cannot fill the shape {list(dims)}")
        self._adopt(data.reshape(-1)[:count].view(tuple(dims)))

    def _numel(self) -> int:
        return self._read().numel()

    def _dtype(self) -> dtypes.dtype:
        return dtypes.FROM_TORCH[self._read().dtype]

    def _place(self) -> Place:
        return Place(self._read().device)

    def _is_initialized(self) -> bool:
        return not self._read().is_meta

    def _clear(self) -> None:
        """Lets go of the memory."""
        self._adopt(self._read().to("meta"))

    def _adopt(self, data: torch.Tensor) -> None:
        self._owner._replace_data(data)

    def _read(self) -> torch.Tensor:
        return self._owner._data

    def _write(self, data: torch.Tensor) -> None:
        own = self._read()
        if (own.shape, own.dtype, own.device) == (data.shape, data.dtype, data.device):
            own.detach().copy_(data)
        else:
            self._owner._replace_data(data)

    def _scale(self) -> torch.Tensor | None:
        return attached_scale(self._read())


def checked_scale(name: str, value: object) -> float:
    """A storage scale must fit float32, and be a normal number if it is positive."""
    limits = torch.finfo(torch.float32)
    scale = checked_number(name, value, at_least=limits.min, at_most=limits.max)
    return checked_number(name, scale, at_least=limits.tiny) if scale > 0 else scale


class SelectedRows:
    """What `get_selected_rows()` gives: some rows of a table. A row that repeats is their sum."""

    def __init__(self, data: torch.Tensor, values: Tensor) -> None:
        self._data, self._values = data, values

    def height(self) -> int:
        """The number of rows in the whole table."""
        return self._data.shape[0]

    def rows(self) -> list[int]:
        """Where in the table each stored row belongs."""
        return sparse_rows(self._data).tolist()

    def get_tensor(self) -> DenseTensor:
        """The stored rows, in the order of `rows()`."""
        return DenseTensor(self._values)
