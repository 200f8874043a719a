"""Moving the cells of a batch of images between channels, space and time."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.errors import checked_integer, checked_number
from oarlock.ops.layouts import check_spatial_rank, is_channels_last
from oarlock.ops.sizing import Shape, Shaped, images_like, like_first, spatial


def _spread_shape(x: Shaped, upscale_factor: int, data_format: str) -> Shape:
    is_last = is_channels_last(data_format)
    sizes = (each * upscale_factor for each in spatial(x.shape, is_last))
    return images_like(x, sizes, is_last, x.shape[-1 if is_last else 1] // upscale_factor**2)


@internal_op(sizes=_spread_shape)
def pixel_shuffle(x: torch.Tensor, upscale_factor: int, data_format: str = "NCHW") -> torch.Tensor:
    """Spreads each run of `upscale_factor ** 2` channels over a square of cells."""
    factor = checked_integer("upscale_factor", upscale_factor, at_least=1)
    if not x.numel():  # PyTorch gives these, or their gradients, the wrong shape.
        return x.reshape(_spread_shape(x, factor, data_format))  # type: ignore[arg-type]
    return _on_images(x, data_format, lambda images: torch.pixel_shuffle(images, factor))


def _gathered_shape(x: Shaped, downscale_factor: int, data_format: str) -> Shape:
    is_last = is_channels_last(data_format)
    sizes = (each // downscale_factor for each in spatial(x.shape, is_last))
    return images_like(x, sizes, is_last, x.shape[-1 if is_last else 1] * downscale_factor**2)


@internal_op(sizes=_gathered_shape)
def pixel_unshuffle(
    x: torch.Tensor, downscale_factor: int, data_format: str = "NCHW"
) -> torch.Tensor:
    """The inverse of `pixel_shuffle`."""
    factor = checked_integer("downscale_factor", downscale_factor, at_least=1)
    if not x.numel():
        return x.reshape(_gathered_shape(x, factor, data_format))  # type: ignore[arg-type]
    return _on_images(x, data_format, lambda images: torch.pixel_unshuffle(images, factor))


@internal_op(sizes=like_first)
def channel_shuffle(x: torch.Tensor, groups: int, data_format: str = "NCHW") -> torch.Tensor:
    """Interleaves `groups` equal groups of channels."""
    groups = checked_integer("groups", groups, at_least=1)
    return _on_images(x, data_format, lambda images: torch.channel_shuffle(images, groups))


@internal_op(sizes=like_first)
def temporal_shift(
    x: torch.Tensor, seg_num: int, shift_ratio: float, data_format: str
) -> torch.Tensor:
    """Shifts some channels one frame later, and as many one frame earlier."""
    ratio = checked_number("shift_ratio", shift_ratio, above=0, at_most=0.5)
    if len(x) % checked_integer("seg_num", seg_num, at_least=1):
        raise ValueError(f"cannot split {len(x)} frames into clips of {seg_num}")

    def shifted(images: torch.Tensor) -> torch.Tensor:
        first, second = (int(images.shape[1] * ratio * n) for n in (1, 2))
        clips = F.pad(images.unflatten(0, (len(x) // seg_num, seg_num)), (0,) * 6 + (1, 1))
        parts = clips[:, :-2, :first], clips[:, 2:, first:second], clips[:, 1:-1, second:]
        return torch.cat(parts, 2).flatten(0, 1)

    return _on_images(x, data_format, shifted)


def _on_images(
    x: torch.Tensor, data_format: str, shuffle: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    check_spatial_rank(x.shape, 2)
    if is_channels_last(data_format, 2):
        return shuffle(x.movedim(-1, 1)).movedim(1, -1)
    return shuffle(x)
