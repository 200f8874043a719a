"""The factor by which a float16 moment's stored numbers exceed its real ones.

It belongs to the memory, so every view sees it. It is a one-element tensor, which an optimizer
renews without the host having to wait.
"""

from __future__ import annotations

import weakref

import torch

UNSCALED = -1.0
SCALE_SUFFIX = ".SCALE_VALUE"

_scales: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.Tensor] = weakref.WeakKeyDictionary()


def attach_scale(data: torch.Tensor, scale: torch.Tensor) -> None:
    _scales[data.untyped_storage()] = scale


def attached_scale(data: torch.Tensor) -> torch.Tensor | None:
    return _scales.get(data.untyped_storage()) if _scales and not data.is_sparse else None


def scale_cell(data: torch.Tensor) -> torch.Tensor:
    """The attached scale, made if there is none."""
    if attached_scale(data) is None:
        attach_scale(data, data.new_full([1], UNSCALED, dtype=torch.float32))
    return _scales[data.untyped_storage()]


def with_scale_of(source: torch.Tensor, copy: torch.Tensor) -> torch.Tensor:
    """Returns `copy`, after giving it `source`'s scale if that has one."""
    if (scale := attached_scale(source)) is not None:
        scale_cell(copy).copy_(scale)
    return copy
