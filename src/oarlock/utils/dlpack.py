"""DLPack: shares a tensor's memory with another library, without its gradient history."""

from __future__ import annotations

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
    """A tensor on the memory of a capsule, or of an object that has `__dlpack__`."""
    active_mode().frozen("from_dlpack()")
    if not hasattr(dlpack, "__dlpack__") and type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"{type(dlpack).__name__} does not support DLPack")
    data = torch.from_dlpack(dlpack)
    data = data.view(as_dtype(data.dtype if data.dtype is not torch.uint16 else "uint16")._torch)
    target = data.device if device is None else torch_device(device)
    if copy is False and target != data.device:
        raise BufferError("another device needs a copy, and copy is False")
    return wrap(data.to(target, copy=bool(copy)))
