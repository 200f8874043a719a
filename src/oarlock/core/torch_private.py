"""Every use of a PyTorch name that its releases do not promise to keep."""

from __future__ import annotations

import torch


def version(tensor: torch.Tensor) -> int:
    """A counter that rises with each in-place write to the tensor or a view of it."""
    return tensor._version


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()


def extension_path() -> str:
    """The shared object through which PyTorch's OpenMP runtime can be found."""
    return torch._C.__file__
