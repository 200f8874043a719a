"""Handles, through which a predictor's inputs are set and its outputs are read."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from oarlock.core import dtypes, tensor
from oarlock.core.access import read_contents
from oarlock.core.arrays import from_data, shared_with, to_array
from oarlock.core.errors import checked_integer
from oarlock.inference.enums import DataType
from oarlock.ir import Value


class Tensor:
    """One input or output of one predictor. It stays valid from run to run."""

    def __init__(self, name: str, declared: Value, device: torch.device) -> None:
        self._name, self._dtype, self._device = name, declared.dtype, device
        self._shape = list(declared.shape)
        self._lod: list[list[int]] = []
        # Replaced and never written to, so what a run read or gave stays as it was.
        self.contents: torch.Tensor | None = None

    def copy_from_cpu(self, data: npt.NDArray[Any]) -> None:
        """Takes a copy of an array, and its shape."""
        if not isinstance(data, np.ndarray):
            raise TypeError(f"copy_from_cpu takes a NumPy array, got {type(data).__name__}")
        self.contents = as_input(self._name, data, self._dtype, self._device, copy=True)

    def share_external_data(self, data: tensor.Tensor) -> None:
        """Reads a tensor in place, if it has the model's dtype and device and is contiguous."""
        if not isinstance(data, tensor.Tensor):
            raise TypeError(f"share_external_data takes a Tensor, got {type(data).__name__}")
        self.contents = as_input(self._name, data, self._dtype, self._device)

    def copy_to_cpu(self) -> npt.NDArray[Any]:
        """A new array. bfloat16 comes as its bits, in uint16."""
        if self.contents is None:
            raise ValueError(f"{self._name!r} holds nothing yet: set the inputs, and call run")
        return to_array(self.contents)

    def reshape(self, shape: Sequence[int]) -> None:
        """`copy_from_cpu` does not need it. Contents of another size are dropped."""
        self._shape = [checked_integer("a size", each, at_least=0) for each in shape]
        fits = self.contents is not None and self.contents.numel() == math.prod(self._shape)
        self.contents = self.contents.reshape(self._shape) if fits else None  # type: ignore[union-attr]

    def shape(self) -> list[int]:
        """That of the contents. At first it is the model's, with -1 for an unknown size."""
        return list(self._shape if self.contents is None else self.contents.shape)

    def type(self) -> DataType:
        if (name := self._dtype.label.upper()) not in DataType.__members__:
            raise ValueError(f"{self._name!r} is {self._dtype.label}, which DataType lacks")
        return DataType[name]

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Only remembered. A model with an op that reads sequence offsets is refused on loading."""
        self._lod = [list(each) for each in lod]

    def lod(self) -> list[list[int]]:
        return [list(each) for each in self._lod]


def as_input(
    name: str, given: Any, dtype: dtypes.dtype, device: torch.device, copy: bool = False
) -> torch.Tensor:
    """Floats may be of any width, and so may integers that fit."""
    if isinstance(given, tensor.Tensor):
        data = read_contents(given).detach()
    elif isinstance(given, np.ndarray):
        data = _from_array(name, given, dtype)
    else:
        raise TypeError(f"the input {name!r} must be a Tensor or an array, got {given!r:.60}")
    wanted = dtype.torch_type
    if _kind(data.dtype) != _kind(wanted):
        label = dtypes.dtype_label(data.dtype)
        raise ValueError(f"the input {name!r} has dtype {label}, but the model takes {dtype.label}")
    result = data.to(device, wanted, copy=copy).contiguous()
    may_wrap = data.dtype is not wanted and not any(_kind(wanted))
    if may_wrap and not torch.equal(result.to(data.device).long(), data.long()):
        raise ValueError(f"the numbers of the input {name!r} do not fit in {dtype.label}")
    return result


def _from_array(name: str, array: npt.NDArray[Any], dtype: dtypes.dtype) -> torch.Tensor:
    """uint16 holds bfloat16's bits only for an input of that dtype. Else it holds ids or pixels."""
    is_bits = array.itemsize == 2 and dtype.torch_type is torch.bfloat16
    if array.dtype.kind != "u" or array.itemsize == 1 or is_bits:
        return shared_with(array) if array.dtype.kind in "fi" else from_data(array)
    if any(_kind(dtype.torch_type)):
        raise ValueError(
            f"the input {name!r} has dtype {array.dtype.name}, but the model takes {dtype.label}"
        )
    if int(array.max(initial=0)) > np.iinfo(np.int64).max:
        raise ValueError(f"the numbers of the input {name!r} do not fit in {dtype.label}")
    return from_data(array.astype(np.int64))


def _kind(dtype: torch.dtype) -> tuple[bool, ...]:
    return dtype.is_floating_point, dtype.is_complex, dtype is torch.bool
