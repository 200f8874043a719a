"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.ops.layouts import check_spatial_rank, is_channels_last

_MODES = ("upscale_in_train", "downscale_in_infer")


def dropout(
    x: Tensor,
    p: float | Tensor = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """While training, zeroes each element with probability `p`.

    With `axis`, the choice varies along those axes only. 'upscale_in_train' divides what is kept
    by `1 - p`; 'downscale_in_infer' instead multiplies by `1 - p` when not training.
    """
    p = checked_rate(p, mode, inplace)
    upscale = mode == "upscale_in_train"
    axes = None if axis is None else _checked_axes(axis, x.ndim)
    if p == 0 or (upscale and not training):
        return x
    result = ops.dropout(x, p, axes, upscale) if training else x * (1 - p)
    return ops.assign_out_(x, result) if inplace else result


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Dropout of whole channels of a batch of images."""
    return _drop_channels(2, x, p, training, data_format)


def dropout3d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Dropout of whole channels of a batch of volumes."""
    return _drop_channels(3, x, p, training, data_format)


def _drop_channels(rank: int, x: Tensor, p: float, training: bool, data_format: str) -> Tensor:
    check_spatial_rank(x.shape, rank)
    return dropout(x, p, [0, -1 if is_channels_last(data_format, rank) else 1], training)


def checked_rate(p: float | Tensor, mode: str = _MODES[0], inplace: bool = False) -> float:
    """`p` as a float, once dropout's settings are found valid."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {_MODES}, got {mode!r}")
    # Older Paddle had `axis` or `mode` in this position.
    if not isinstance(inplace, bool | None):
        raise TypeError(f"inplace must be True or False, got {inplace!r}")
    return checked_number("p", p.item() if isinstance(p, Tensor) else p, at_least=0, at_most=1)


def _checked_axes(axis: int | Sequence[int], ndim: int) -> list[int]:
    axes = list(axis) if isinstance(axis, Sequence) else [axis]
    # PyTorch has `training` in this position.
    if any(isinstance(each, bool) for each in axes):
        raise TypeError("axis must hold integers, got a bool; pass `training` by keyword")
    if any(not -ndim <= each < ndim for each in axes):
        raise ValueError(f"axis {axis} is out of range for a tensor of {ndim} axes")
    return [each % ndim for each in axes]
