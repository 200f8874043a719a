"""Conversion between PyTorch tensors and NumPy arrays or nested Python data."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.dtypes import FLOAT8_TYPES, DTypeLike, as_dtype, torch_dtype
from oarlock.core.float8 import converted

_CARRIERS = {torch.bfloat16: torch.uint16, **dict.fromkeys(FLOAT8_TYPES, torch.int8)}


def to_array(data: torch.Tensor) -> npt.NDArray[Any]:
    """A copy on the host. bfloat16, which NumPy lacks, comes as its bits in uint16, and float8 as
    its bits in int8."""
    raise_deferred(data.device)
    data = data.detach()
    if data.is_sparse:
        data = data.to_dense()
    data = data.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return (data.view(_CARRIERS[data.dtype]) if data.dtype in _CARRIERS else data).numpy()


def shared_with(array: npt.NDArray[Any]) -> torch.Tensor:
    """A CPU tensor on an array's memory, or on a copy if PyTorch cannot use that memory."""
    # NumPy calls an array contiguous even if an axis of one element runs backwards.
    if not (array.flags.carray and array.dtype.isnative) or min(array.strides, default=0) < 0:
        return from_data(array)
    element_type, tensor = torch_dtype(array.dtype), torch.from_numpy(array)
    return tensor if tensor.dtype is element_type else tensor.view(element_type)


def from_data(data: Any, dtype: DTypeLike | None = None) -> torch.Tensor:
    """A new CPU tensor from an array, a number or nested lists of numbers.

    An array keeps its dtype, and uint16 is read as bfloat16's bits. Python numbers become int64 or
    the default floating type. A `dtype` converts the values, as `astype` would, but an int8 array
    is float8's bits.
    """
    wanted = None if dtype is None else torch_dtype(dtype)
    try:
        array = np.array(data, order="C")
    except ValueError as error:
        raise ValueError(f"cannot make a tensor from ragged data: {error}") from None
    if array.dtype.kind not in "biufc":
        raise TypeError(f"cannot make a tensor from {type(data).__name__} of {array.dtype}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    tensor = torch.from_numpy(array)

    if wanted is not None and wanted in FLOAT8_TYPES:
        is_bits = array.dtype == np.int8
        return tensor.view(wanted) if is_bits else converted(from_data(array), wanted)
    if wanted is not None and not (wanted is torch.bfloat16 and array.dtype == np.uint16):
        return tensor.to(wanted)
    tensor = tensor.view(as_dtype(array.dtype).torch_type)
    if isinstance(data, np.ndarray | np.generic) or array.dtype == np.uint16:
        return tensor
    if tensor.is_floating_point():
        return tensor.to(torch_dtype(None))
    if tensor.is_complex():
        return tensor.to(torch.promote_types(torch_dtype(None), torch.complex64))
    return tensor.long() if tensor.dtype is torch.int32 else tensor
