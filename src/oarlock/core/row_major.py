"""An op's result is row-major, as in Paddle, as far as a program can tell.

That decides whether a reshape of it is a view, and so what a write reaches. Kernels are quicker in
orders of their own, such as channels last, and hand them from op to op. So such a result is only
marked, and is put in order when something first shares its memory or asks how it lies.
"""

from __future__ import annotations

import torch

from oarlock.core.torch_private import is_view

_UNSETTLED = "oarlock_unsettled"


def as_result(data: torch.Tensor) -> torch.Tensor:
    """For new memory, which nothing else shares."""
    if data.is_sparse or data.is_contiguous():
        return data
    if is_view(data):  # Autograd finds a view in its base by its strides, so they cannot change.
        return data.contiguous()
    vars(data)[_UNSETTLED] = True
    return data


def is_row_major(data: torch.Tensor) -> bool:
    return data.is_contiguous() or _UNSETTLED in vars(data)


def settled(data: torch.Tensor) -> torch.Tensor:
    """`data` itself, with its history, once it really lies as it seems to."""
    if not data.is_contiguous() and vars(data).pop(_UNSETTLED, False):
        data.data = data.detach().contiguous()
    return data


def with_usual_strides(data: torch.Tensor) -> torch.Tensor:
    """A view of contiguous `data`, in which a kernel may have left an axis of 1 any stride."""
    return data.view(-1).view(data.shape)


def strides_of(data: torch.Tensor) -> list[int]:
    is_new = settled(data).is_contiguous() and not is_view(data)
    return list((with_usual_strides(data) if is_new else data).stride())


def row_major_copy(data: torch.Tensor) -> torch.Tensor:
    return data.clone(memory_format=None if data.is_sparse else torch.contiguous_format)
