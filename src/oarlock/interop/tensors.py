"""Tensors crossing from PyTorch, and back."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.dispatch import active_mode
from oarlock.core.dtypes import as_dtype
from oarlock.core.gradient_hooks import require_grad
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.torch_private import map_leaves


def from_torch(tensor: torch.Tensor) -> Tensor:
    """A Tensor that shares a PyTorch tensor's memory, gradient and history."""
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"from_torch takes a torch.Tensor, got {type(tensor).__name__}")
    if tensor.layout is not torch.strided:
        raise TypeError(f"from_torch takes a dense tensor, got one of layout {tensor.layout}")
    as_dtype(tensor.dtype)
    active_mode().frozen("from_torch()")
    return wrap(require_grad(tensor, tensor.requires_grad) if tensor.is_leaf else tensor)


def all_from_torch(nest: Any) -> Any:
    """`from_torch` of each PyTorch tensor inside containers. All else stays as it is."""
    return map_leaves(torch.Tensor, from_torch, nest)


def all_to_torch(nest: Any) -> Any:
    """The inverse of `all_from_torch`."""
    return map_leaves(Tensor, lambda each: each.to_torch(), nest)
