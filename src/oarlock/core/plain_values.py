"""The part of a tensor that hands its values to Python, NumPy, PyTorch and DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from oarlock.core import dtypes
from oarlock.core.arrays import to_array
from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.interception import intercepted
from oarlock.core.row_major import settled


class PlainValues:
    """A base of `Tensor`. Every read goes through `_contents`, which a recorded value overrides."""

    _data: torch.Tensor

    @intercepted("contents")
    def _contents(self) -> torch.Tensor:
        """The data to read values from."""
        return settled(self._data)

    def numpy(self, _zero_dim_as_vector: bool = False, /) -> npt.NDArray[Any]:
        """A copy as a NumPy array. bfloat16 comes as its bits in uint16, and float8 in int8.

        As in Paddle 3, the flag that older code passes has no effect.
        """
        return to_array(self._contents())

    def tolist(self) -> Any:
        """The values as nested lists of Python numbers."""
        data = self._contents()
        raise_deferred(data.device)
        return data.to_dense().tolist()

    def item(self, *args: int) -> Any:
        """The only element, or the one at a flat or full index, as a Python number."""
        data = self._contents()
        raise_deferred(data.device)
        if args:
            return (data.reshape(-1) if len(args) == 1 else data)[args].item()
        if data.numel() != 1:
            raise ValueError(f"a tensor of shape {list(data.shape)} is not a single number")
        return data.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> npt.NDArray[Any]:
        if copy is False:
            return np.asarray(np.from_dlpack(self), dtype, copy=False)
        if dtype is None or np.dtype(dtype) == np.uint16:
            return np.asarray(self.numpy(), dtype)
        data = self._contents()
        if data.dtype in dtypes.FLOAT8_TYPES:
            data = data.float()
        return to_array(data.to(dtypes.wide_type(data.dtype))).astype(dtype, copy=False)

    @intercepted("to_torch()")
    def to_torch(self) -> torch.Tensor:
        """The PyTorch tensor that shares this one's memory, gradient and history."""
        return self._contents()

    def __dlpack__(self, **options: Any) -> Any:
        return self.to_torch().detach().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        data = self._data
        if data.numel() != 1 or data.is_complex() or (number := self.item()) % 1:
            raise TypeError(
                f"a {dtypes.FROM_TORCH[data.dtype]} tensor of shape {list(data.shape)} is not an "
                "index, which is one whole number"
            )
        return int(number)
