"""DLPack: shares a tensor's memory with another library, without its gradient history."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import as_dtype
from oarlock.core.places import PlaceLike, torch_device
from oarlock.core.tensor import Tensor, wrap

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(x: Tensor) -> Any:
    """A capsule on `x`'s memory, which one `from_dlpack` may consume."""
    if not isinstance(x, Tensor):
        raise TypeError(f"to_dlpack takes a Tensor, got {type(x).__name__}")
    return x.__dlpack__()


def from_dlpack(
    dlpack: Any, *, device: PlaceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor on the memory of a capsule, or of an object that has `__dlpack__`.

    Memory that is read-only, unaligned or in reverse order is copied.
    """
    active_mode().frozen("from_dlpack()")
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"{type(dlpack).__name__} does not support DLPack")
    source = _Source(dlpack)
    data = torch.from_dlpack(source if hasattr(dlpack, "__dlpack__") else source.examined(dlpack))
    data = data.view(
        as_dtype(data.dtype if data.dtype is not torch.uint16 else "uint16").torch_type
    )
    target = data.device if device is None else torch_device(device)
    if copy is False and target != data.device:
        raise BufferError("another device needs a copy, and copy is False")
    if source.reversed_axes or source.is_read_only or data.data_ptr() % data.itemsize:
        if copy is False:
            raise BufferError("read-only, unaligned or reversed memory needs a copy")
        return wrap(data.flip(source.reversed_axes).to(target))
    return wrap(data.to(target, copy=bool(copy)))


class _Array(ctypes.Structure):
    """The standard's `DLTensor`, with which an unversioned capsule begins."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


class _Versioned(ctypes.Structure):
    """The standard's `DLManagedTensorVersioned`."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("array", _Array),
    )


_READ_ONLY = 1
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Source:
    """Stands between a producer and PyTorch, which ends the process over a negative stride."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.reversed_axes: list[int] = []
        self.is_read_only = False

    def __dlpack__(self, **options: Any) -> Any:
        return self.examined(self._producer.__dlpack__(**options))

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def examined(self, capsule: Any) -> Any:
        """The capsule, changed to walk forwards along the axes that it then lists as reversed."""
        name = _name_of(capsule)
        if name == b"dltensor_versioned":
            managed = _Versioned.from_address(_address_in(capsule, name))
            array, self.is_read_only = managed.array, bool(managed.flags & _READ_ONLY)
        elif name == b"dltensor":
            array = _Array.from_address(_address_in(capsule, name))
        else:
            return capsule  # It is used up, as PyTorch will say.
        for axis in range(array.ndim if array.strides else 0):
            stride, last = array.strides[axis], array.shape[axis] - 1
            if stride < 0:
                array.strides[axis] = -stride
                if last > 0:
                    array.data += last * stride * array.bits // 8
                    self.reversed_axes.append(axis)
        return capsule
