"""Resizing and warping sequences, images and volumes."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.ops.arguments import plain
from oarlock.ops.layouts import CHANNELS_FIRST, is_channels_last
from oarlock.ops.resizing import RESIZERS

# The number of spatial axes, for the modes that work on only one.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resizes the spatial axes to `size`, or by `scale_factor`. Either may hold tensors.

    `mode` is nearest, linear, bilinear, trilinear, bicubic or area. `align_corners` keeps the
    corner cells' centres in place. Otherwise output `i` is read at `(i + 0.5) / scale - 0.5`, or
    in the linear modes with `align_mode=1` at `i / scale`. `recompute_scale_factor` takes that
    scale from the rounded sizes.

    >>> paddle.nn.functional.interpolate(paddle.ones([1, 3, 4, 5]), scale_factor=2).shape
    paddle.Size([1, 3, 8, 10])
    """
    mode, rank = mode.lower(), x.ndim - 2
    if mode not in RESIZERS:
        raise ValueError(f"mode must be one of {tuple(RESIZERS)}, got {mode!r}")
    if rank not in (1, 2, 3) or rank != _RANKS.get(mode, rank):
        wanted = _RANKS[mode] + 2 if mode in _RANKS else "3, 4 or 5"
        raise ValueError(f"mode {mode!r} needs {wanted} axes, got shape {list(x.shape)}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give exactly one of size and scale_factor")
    if recompute_scale_factor and size is not None:
        raise ValueError("recompute_scale_factor needs scale_factor, not size")
    if align_mode not in (0, 1):
        raise ValueError(f"align_mode must be 0 or 1, got {align_mode!r}")
    if align_corners and mode == "nearest":
        raise ValueError("align_corners cannot be used with mode 'nearest'")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"antialias needs mode 'bilinear' or 'bicubic', got {mode!r}")
    # Here alone, Paddle calls a sequence's axis W.
    data_format = (data_format or CHANNELS_FIRST[rank]).upper()
    data_format = data_format.replace("W", "L") if rank == 1 else data_format
    return RESIZERS[mode](
        x,
        plain(size),
        plain(scale_factor),
        bool(align_corners),
        align_mode,
        bool(recompute_scale_factor),
        antialias,
        is_channels_last(data_format, rank),
    )


def upsample(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`interpolate`."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)


def affine_grid(
    theta: Tensor, out_shape: Any, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """The grid with which `grid_sample` applies each sample's affine map.

    `theta` is [N, 2, 3] for an `out_shape` of [N, C, H, W], or [N, 3, 4] for [N, C, D, H, W].
    """
    return ops.affine_grid(theta, plain(out_shape), align_corners)
