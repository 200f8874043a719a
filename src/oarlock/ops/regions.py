"""Reading feature maps inside boxes, or at learned offsets. Boxes are (x1, y1, x2, y2)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Casts, Trait
from oarlock.ops.products import check_one_dtype
from oarlock.ops.promotion import widened_for_backward

# Half types are too coarse for the coordinates of an image.
_box_op = functools.partial(internal_op, casts=Casts.FIRST)


@_box_op(sizes=lambda x, boxes, size: (boxes.shape[0], x.shape[1], *size))
def roi_align(
    x: torch.Tensor,
    boxes: torch.Tensor,
    boxes_num: torch.Tensor,
    size: Sequence[int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> torch.Tensor:
    """The mean of a grid of bilinear samples in each cell of each box."""
    images, (_, channels, height, width) = _images_of(x, boxes, boxes_num), x.shape
    if x.is_meta or not len(boxes):
        return _blank(x, len(boxes), channels, *size)
    corners = _scalable(boxes, x) * spatial_scale - (0.5 if aligned else 0.0)
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    extents = extents if aligned else extents.clamp(min=1)
    rows, row_weights = _taps(starts[:, 1], extents[:, 1], size[0], sampling_ratio, height)
    columns, column_weights = _taps(starts[:, 0], extents[:, 0], size[1], sampling_ratio, width)
    rows = rows + images[:, None, None] * height
    pixels = (rows[:, :, None, :, None] * width + columns[:, None, :, None, :]).flatten(3)
    weights = (row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]).flatten(3)
    # A small box has fewer samples than the largest.
    is_used = weights != 0
    counts = is_used.sum(-1).flatten()
    sums = F.embedding_bag(
        pixels[is_used],
        _pixel_table(x),
        counts.cumsum(0) - counts,
        mode="sum",
        per_sample_weights=weights[is_used],
    )
    return sums.view(len(boxes), *size, channels).permute(0, 3, 1, 2).contiguous().to(x.dtype)


def _taps(
    starts: torch.Tensor, extents: torch.Tensor, cells: int, sampling_ratio: int, length: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Along one axis, the pixels that each cell reads, and their weights: [boxes, cells, taps]."""
    step = (extents / cells)[:, None, None]
    samples = torch.full_like(step, sampling_ratio) if sampling_ratio > 0 else step.ceil()
    sample = torch.arange(max(int(samples.max()), 1), device=starts.device)
    cell, divisor = torch.arange(cells, device=starts.device)[:, None], samples.clamp(min=1)
    at = starts[:, None, None] + cell * step + (sample + 0.5) * step / divisor
    share = ((sample < samples) & (at >= -1) & (at <= length)) / divisor
    at = at.clamp(0, length - 1)
    low, beyond = at.long(), at.frac()
    pixels = torch.cat([low, (low + 1).clamp(max=length - 1)], -1)
    return pixels, torch.cat([share * (1 - beyond), share * beyond], -1)


@_box_op(sizes=lambda x, boxes, size: (boxes.shape[0], x.shape[1], *size))
def roi_pool(
    x: torch.Tensor,
    boxes: torch.Tensor,
    boxes_num: torch.Tensor,
    size: Sequence[int],
    spatial_scale: float,
) -> torch.Tensor:
    """The maximum in each cell of each box, or zero for a cell outside the image."""
    images, (_, channels, height, width) = _images_of(x, boxes, boxes_num), x.shape
    if x.is_meta or not len(boxes):
        return _blank(x, len(boxes), channels, *size)
    winners = torch.full((len(boxes), channels, *size), -1, device=x.device)
    corners = _rounded(_scalable(boxes, x) * spatial_scale).long().tolist()
    for found, image, (x1, y1, x2, y2) in zip(winners, images.tolist(), corners, strict=True):
        rows, columns = (
            torch.arange(first, max(first, last) + 1, device=x.device)
            for first, last in ((y1, y2), (x1, x2))
        )
        is_inside = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
        pixels = (rows[:, None] * width + columns).where(is_inside, -1)
        window = x.detach()[image].flatten(1)[:, pixels].where(is_inside, -math.inf)
        found.copy_(pixels.flatten()[F.adaptive_max_pool2d(window, [*size], True)[1]])
    planes = images[:, None] * channels + torch.arange(channels, device=x.device)
    cells = widened_for_backward(x).take(planes[..., None, None] * height * width + winners)
    return cells.to(x.dtype).where(winners >= 0, 0)


@_box_op(sizes=lambda x, boxes, size: (boxes.shape[0], x.shape[1] // math.prod(size), *size))
def psroi_pool(
    x: torch.Tensor,
    boxes: torch.Tensor,
    boxes_num: torch.Tensor,
    size: Sequence[int],
    spatial_scale: float,
) -> torch.Tensor:
    """The mean in each cell of each box, where each cell reads channels of its own."""
    _images_of(x, boxes, boxes_num)
    channels, rest = divmod(x.shape[1], math.prod(size))
    if rest:
        raise ValueError(f"{x.shape[1]} channels cannot be shared among {[*size]} cells")
    if x.is_meta or not len(boxes):
        return _blank(x, len(boxes), channels, *size)
    corners = _rounded(_scalable(boxes, x))
    starts = corners[:, :2] * spatial_scale
    extents = ((corners[:, 2:] + 1) * spatial_scale - starts).clamp(min=0.1)

    def shares(axis: int, cells: int, length: int) -> tuple[torch.Tensor, ...]:
        steps = torch.arange(cells + 1, device=x.device)[:, None]
        edges = steps * (extents[:, axis, None, None] / cells) + starts[:, axis, None, None]
        pixels = torch.arange(length, device=x.device)
        is_in = ((pixels >= edges[:, :-1].floor()) & (pixels < edges[:, 1:].ceil())).to(edges.dtype)
        return (is_in / is_in.sum(-1, keepdim=True).clamp(min=1)).split(boxes_num.tolist())

    maps = x.to(corners.dtype).unflatten(1, (channels, *size))
    parts = zip(maps, shares(1, size[0], x.shape[2]), shares(0, size[1], x.shape[3]), strict=True)
    return torch.cat([torch.einsum("cijhw,rih,rjw->rcij", *each) for each in parts]).to(x.dtype)


@internal_op(
    one_dtype=True,
    traits=Trait.KEEPS_DTYPE,
    sizes=lambda x, offset, weight: (x.shape[0], weight.shape[0], *offset.shape[2:]),
)
def deformable_conv(
    x: torch.Tensor,
    offset: torch.Tensor,
    weight: torch.Tensor,
    mask: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    deformable_groups: int,
    groups: int,
) -> torch.Tensor:
    """A convolution whose every tap is moved by a (y, x) offset, and scaled by `mask`."""
    check_one_dtype(x, offset, weight, mask)
    (batch, channels, height, width), kernel = x.shape, weight.shape[2:]
    # Along each axis, where each tap of each output would read, as [taps, outputs].
    rows, columns = (
        torch.arange(taps, device=x.device)[:, None] * gap
        + torch.arange(-pad, length + pad - gap * (taps - 1), step, device=x.device)
        for length, taps, step, pad, gap in zip(
            (height, width), kernel, stride, padding, dilation, strict=True
        )
    )
    size, taps = (rows.shape[1], columns.shape[1]), deformable_groups * math.prod(kernel)
    for name, given, count in (("offset", offset, 2 * taps), ("mask", mask, taps)):
        if given is not None and given.shape != (batch, count, *size):
            raise ValueError(f"{name} must be {[batch, count, *size]}, got {list(given.shape)}")
    if channels != weight.shape[1] * groups or channels % deformable_groups:
        raise ValueError(f"{channels} channels do not fit the weight and the groups")
    if x.is_meta:
        links = (each.sum() for each in (offset, weight, mask) if each is not None)
        return _blank(x, batch, len(weight), *size) + sum(links)

    wide, planes = wide_type(x.dtype), batch * deformable_groups
    moves = offset.to(wide).reshape(planes, *kernel, 2, *size).unbind(3)
    rows, row_weights = _neighbours(moves[0] + rows[:, None, :, None], height)
    columns, column_weights = _neighbours(moves[1] + columns[:, None, :], width)
    rows = rows + height * torch.arange(planes, device=x.device).view(-1, 1, 1, 1, 1, 1)
    weights = (row_weights[..., None] * column_weights[..., None, :]).reshape(-1, 4)
    samples = F.embedding_bag(
        (rows[..., None] * width + columns[..., None, :]).reshape(-1, 4),
        _pixel_table(x.reshape(planes, -1, height, width)),
        mode="sum",
        per_sample_weights=weights if mask is None else weights * mask.reshape(-1, 1),
    )
    patches = samples.view(planes, -1, samples.shape[1]).mT.reshape(
        batch, groups, -1, math.prod(size)
    )
    filters = weight.to(wide).reshape(groups, len(weight) // groups, -1)
    return (filters @ patches).view(batch, len(weight), *size).to(x.dtype)


def _neighbours(at: torch.Tensor, length: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The pixels to either side of each position, and their weights, which are zero outside."""
    low = at.detach().floor()
    pixels, weights = torch.stack([low, low + 1], -1), torch.stack([low + 1 - at, at - low], -1)
    is_inside = (pixels >= 0) & (pixels < length) & (at > -1)[..., None]
    return pixels.where(is_inside, 0).long(), weights * is_inside


def _images_of(x: torch.Tensor, boxes: torch.Tensor, boxes_num: torch.Tensor) -> torch.Tensor:
    """The index of each box's image."""
    if x.ndim != 4 or boxes.shape[1:] != (4,) or boxes_num.shape != x.shape[:1]:
        shapes = [list(each.shape) for each in (x, boxes, boxes_num)]
        raise ValueError(f"x, boxes and boxes_num must be NCHW, [boxes, 4] and [N], got {shapes}")
    if not boxes_num.is_meta and (boxes_num.sum() != len(boxes) or (boxes_num < 0).any()):
        raise ValueError(f"boxes_num is {boxes_num.tolist()}, but there are {len(boxes)} boxes")
    return torch.repeat_interleave(boxes_num.to(x.device, torch.int64), output_size=len(boxes))


def _blank(x: torch.Tensor, *shape: int) -> torch.Tensor:
    """A result without contents, which still depends on `x`."""
    return x.new_zeros(shape) + x.sum()


def _scalable(boxes: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return boxes.detach().to(wide_type(x.dtype))


def _rounded(values: torch.Tensor) -> torch.Tensor:
    """Halves go away from zero."""
    return (values + 0.5 * values.sign()).trunc()


def _pixel_table(x: torch.Tensor) -> torch.Tensor:
    return x.permute(0, 2, 3, 1).to(wide_type(x.dtype)).contiguous().flatten(0, 2)
