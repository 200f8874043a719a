"""Dropout."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock import ops
from oarlock.core.errors import checked_number, warn
from oarlock.core.keywords import with_other_spellings
from oarlock.core.tensor import Tensor
from oarlock.ops.activations import SELU_ALPHA, SELU_SCALE
from oarlock.ops.layouts import check_spatial_rank, is_channels_last

_MODES = ("upscale_in_train", "downscale_in_infer")


@with_other_spellings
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


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of a [C, L] sequence, or of a batch of them."""
    if input.ndim not in (2, 3):
        raise ValueError(f"dropout1d needs 2 or 3 axes, got shape {list(input.shape)}")
    return dropout(input, p, range(input.ndim - 1), training, inplace)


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


def alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """Dropout to SELU's lowest value, rescaled to keep a mean of zero and a variance of one."""
    return _drop_to_selu_floor(x, p, None, training)


def feature_alpha_dropout(
    x: Tensor, p: float = 0.5, training: bool = True, name: str | None = None
) -> Tensor:
    """`alpha_dropout` of whole channels."""
    if x.ndim < 2:
        raise ValueError(f"expected a batch axis and a channel axis, got shape {list(x.shape)}")
    return _drop_to_selu_floor(x, p, [0, 1], training)


def _drop_to_selu_floor(x: Tensor, p: float, axes: list[int] | None, training: bool) -> Tensor:
    p, floor = checked_rate(p), -SELU_SCALE * SELU_ALPHA
    if p == 0 or not training:
        return x
    gain = 0.0 if p == 1 else ((1 - p) * (1 + p * floor**2)) ** -0.5
    return ops.dropout(x - floor, p, axes, upscale=False) * gain + gain * floor * (1 - p)


def _drop_channels(rank: int, x: Tensor, p: float, training: bool, data_format: str) -> Tensor:
    check_spatial_rank(x.shape, rank)
    return dropout(x, p, [0, -1 if is_channels_last(data_format, rank) else 1], training)


def checked_rate(p: float | Tensor, mode: str = _MODES[0], inplace: bool = False) -> float:
    """`p` as a float, once dropout's settings are found valid."""
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {_MODES}, got {mode!r}")
    # Older Paddle had `axis` or `mode` in this position.
    if inplace not in (True, False, None):
        raise TypeError(f"inplace must be True or False, got {inplace!r}")
    return checked_number("p", p, at_least=0, at_most=1)


def _checked_axes(axis: int | Sequence[int], ndim: int) -> list[int]:
    axes = list(axis) if isinstance(axis, Sequence) else [axis]
    # PyTorch has `training` in this position.
    if any(isinstance(each, bool) for each in axes):
        warn(f"dropout reads {axis} as its `axis`, as Paddle does: pass `training` by keyword")
    if any(not -ndim <= each < ndim for each in axes):
        raise ValueError(f"axis {axis} is out of range for a tensor of {ndim} axes")
    return [each % ndim for each in axes]
