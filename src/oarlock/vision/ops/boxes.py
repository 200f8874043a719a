"""Making, coding and choosing boxes, which are (x1, y1, x2, y2). All are written in ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened


def nms(
    boxes: Tensor,
    iou_threshold: float = 0.3,
    scores: Tensor | None = None,
    category_idxs: Tensor | None = None,
    categories: Sequence[int] | None = None,
    top_k: int | None = None,
) -> Tensor:
    """The indices of the boxes that no better one of their category overlaps by the threshold.

    The best come first; without `scores`, an earlier box is better. Only `categories` count.
    `top_k` always applies, where Paddle ignores it without `category_idxs`.
    """
    if scores is None:
        order = ops.arange(ops.sizes_of(boxes)[0])
    else:
        order = ops.argsort(scores, descending=True, stable=True)
    if category_idxs is not None:
        if categories is None:
            raise ValueError("category_idxs needs categories")
        wanted = ops.to_tensor(categories, category_idxs.dtype, boxes.place)
        order = order[(category_idxs[order][:, None] == wanted).any(1)]
        category_idxs = category_idxs[order]
    return order[ops.nms(boxes[order], iou_threshold, category_idxs)][:top_k]


def yolo_box(
    x: Tensor,
    img_size: Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The boxes and class scores in a YOLOv3 head's output, for images of (height, width).

    Both are zero where the confidence is under `conf_thresh`. With `iou_aware`, `x` starts with
    one more channel for each anchor.
    """
    count, (batch, _, height, width) = len(anchors) // 2, ops.sizes_of(x)
    channels = count * (5 + class_num + iou_aware)
    if x.shape[1] not in (channels, -1):
        raise ValueError(f"x must have {channels} channels, got shape {list(x.shape)}")
    dtype, x = x.dtype, widened(x.detach())
    head = x[:, count * iou_aware :].reshape([batch, count, 5 + class_num, height, width])
    head = head.transpose([0, 1, 3, 4, 2])
    confidence = head[..., 4:5].sigmoid()
    if iou_aware:
        overlap = x[:, :count, :, :, None].sigmoid()
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor

    cells, grid = _cells(x, height, width)
    image = img_size.flip([1]).astype(x.dtype).reshape([-1, 1, 1, 1, 2])
    middles = (cells + (head[..., :2].sigmoid() - 0.5) * scale_x_y + 0.5) * image / grid
    priors = _constant(x, anchors).reshape([count, 1, 1, 2])
    sizes = head[..., 2:4].exp() * priors * image / (grid * downsample_ratio)
    low, high = middles - sizes / 2, middles + sizes / 2
    if clip_bbox:
        low, high = low.clip(min=0), ops.minimum(high, image - 1)
    boxes, scores = (
        ops.where(confidence < conf_thresh, 0.0, each).flatten(1, 3).astype(dtype)
        for each in (ops.concat([low, high], -1), head[..., 5:].sigmoid() * confidence)
    )
    return boxes, scores


def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Any,
    max_sizes: Any = None,
    aspect_ratios: Any = (1.0,),
    variance: Sequence[float] = (0.1, 0.1, 0.2, 0.2),
    flip: bool = False,
    clip: bool = False,
    steps: Sequence[float] = (0.0, 0.0),
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """SSD's boxes at each position, as fractions of the image, and their variances.

    Both are [height, width, boxes, 4].
    """
    ratios = [1.0]
    for ratio in np.ravel(aspect_ratios).tolist():
        if not any(abs(ratio - each) < 1e-6 for each in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    smallest = np.ravel(min_sizes).tolist()
    largest = [] if max_sizes is None else np.ravel(max_sizes).tolist()
    if largest and len(largest) != len(smallest):
        raise ValueError(f"got {len(largest)} max_sizes for {len(smallest)} min_sizes")
    sizes = []
    for at, side in enumerate(smallest):
        shapes = [[side * math.sqrt(each), side / math.sqrt(each)] for each in ratios]
        if largest:
            square = [math.sqrt(side * largest[at])] * 2
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), square)
        sizes += shapes

    like = widened(input)
    cells, grid = _cells(like, *ops.sizes_of(input)[2:])
    extent = _constant(like, ops.sizes_of(image)[:1:-1])
    middles = (cells[:, :, None] + offset) * (
        _constant(like, steps) if all(steps) else extent / grid
    )
    halves = _constant(like, sizes) / 2
    boxes = ops.concat([(middles - halves) / extent, (middles + halves) / extent], -1)
    boxes = (boxes.clip(0, 1) if clip else boxes).astype(input.dtype)
    return boxes, ops.zeros_like(boxes) + _constant(boxes, variance)


def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | Sequence[float] | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    name: str | None = None,
) -> Tensor:
    """Encodes [N, 4] boxes against [M, 4] priors as [N, M, 4], or decodes such codes.

    Decoding shares the priors along `axis`. Unless `box_normalized`, a box includes its last pixel.
    As in Paddle, the result has no gradient.
    """
    if code_type not in ("encode_center_size", "decode_center_size") or axis not in (0, 1):
        raise ValueError(f"unknown code_type {code_type!r} or axis {axis!r}")
    pixel = 0.0 if box_normalized else 1.0
    variance = prior_box_var
    if not isinstance(variance, Tensor):
        variance = _constant(prior_box, [1.0] * 4 if variance is None else variance)
    is_encoding = code_type == "encode_center_size"
    if axis == 1 and not is_encoding:
        prior_box, variance = prior_box.unsqueeze(-2), variance.unsqueeze(-2)
    prior_sizes = prior_box[..., 2:] - prior_box[..., :2] + pixel
    prior_middles = prior_box[..., :2] + prior_sizes / 2
    if is_encoding:
        low, high = target_box[:, None, :2], target_box[:, None, 2:]
        moves = ((low + high) / 2 - prior_middles) / prior_sizes
        codes = ops.concat([moves, ((high - low + pixel) / prior_sizes).abs().log()], -1)
        return (codes / variance).detach()
    codes = target_box * variance
    middles = codes[..., :2] * prior_sizes + prior_middles
    halves = codes[..., 2:].exp() * prior_sizes / 2
    return ops.concat([middles - halves, middles + halves - pixel], -1).detach()


def distribute_fpn_proposals(
    fpn_rois: Tensor,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
    rois_num: Tensor | None = None,
    name: str | None = None,
) -> tuple[list[Tensor], Tensor, list[Tensor] | None]:
    """Sorts boxes into the levels of a pyramid by their size.

    Returns each level's boxes, the indices that restore their order, and, given the number of
    boxes of each image, that number at each level.
    """
    sides = widened(fpn_rois[:, 2:] - fpn_rois[:, :2])
    scales = ops.where((sides < 0).any(1), 0.0, (sides + float(pixel_offset)).prod(1)).sqrt()
    levels = ((scales / refer_scale + 1e-6).log2() + refer_level).floor().clip(min_level, max_level)
    chosen = [(levels == level).nonzero().flatten() for level in range(min_level, max_level + 1)]
    restore = ops.concat(chosen).argsort().astype("int32")[:, None]
    counts = None
    if rois_num is not None:
        ends = rois_num.astype("int64").cumsum()[:, None]
        starts = ends - rois_num.astype("int64")[:, None]
        counts = [((each >= starts) & (each < ends)).sum(1).astype("int32") for each in chosen]
    return [fpn_rois[each] for each in chosen], restore, counts


def _constant(like: Tensor, values: Any) -> Tensor:
    return ops.to_tensor(values, like.dtype, like.place)


def _cells(like: Tensor, height: Any, width: Any) -> tuple[Tensor, Tensor]:
    """The (x, y) of each position as [height, width, 2], and (width, height)."""
    rows, columns = ops.meshgrid(ops.arange(height), ops.arange(width))
    return ops.stack([columns, rows], -1).to(like), _constant(like, [width, height])
