"""Indices and labels that are safe to give a kernel, with an error for one that is out of range.

PyTorch's GPU kernels meet one with an assertion, after which the device cannot be used again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.deferred_errors import is_deferred, within

_INDEX_TYPES = (torch.int32, torch.int64)


def index_into(index: torch.Tensor, size: int) -> torch.Tensor:
    """Positions along an axis. A negative one counts from the end, and stays negative."""
    message = f"index {{}} is out of bounds for an axis of size {size}"
    return within(index, range(-size, size), IndexError, message)


def in_bounds(x: torch.Tensor, index: Sequence[Any]) -> tuple[Any, ...]:
    """The items of `x[index]`. PyTorch checks them itself on the CPU, and a 0-D tensor anywhere."""
    if not is_deferred(x.device):
        return tuple(index)
    unnamed, axis, items = x.ndim - sum(map(axes_taken, index)), 0, []
    for item in index:
        picks = isinstance(item, torch.Tensor) and item.ndim and item.dtype in _INDEX_TYPES
        items.append(index_into(item, x.shape[axis]) if picks and unnamed >= 0 else item)
        axis += unnamed if _is_ellipsis(item) else axes_taken(item)
    return tuple(items)


def axes_taken(item: Any) -> int:
    """How many axes an item of an index stands for, apart from `...`."""
    if isinstance(item, torch.Tensor) and item.dtype is torch.bool:
        return item.ndim
    return 0 if item is None or _is_ellipsis(item) else 1


def _is_ellipsis(item: Any) -> bool:
    return item is Ellipsis or type(item) is str  # An op's argument spells it as text.


def one_of_classes(
    label: torch.Tensor, classes: int, error: type[Exception] = ValueError
) -> torch.Tensor:
    """Class numbers, in int64."""
    message = f"label {{}} is out of range for {classes} classes"
    return within(label.long(), range(classes), error, message)


def class_or_ignored(label: torch.Tensor, classes: int, ignore_index: int) -> torch.Tensor:
    """For a loss that PyTorch checks by itself on the CPU, where a second check would cost time."""
    if not is_deferred(label.device):
        return label
    is_ignored = label == ignore_index
    safe = one_of_classes(label.masked_fill(is_ignored, 0), classes, IndexError)
    return safe.masked_fill(is_ignored, ignore_index)
