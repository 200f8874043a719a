"""Making, coding and choosing boxes, which are (x1, y1, x2, y2)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core.tensor import Tensor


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
    options = clip_bbox, scale_x_y, iou_aware, iou_aware_factor
    anchors = _listed(anchors)
    return ops.yolo_box(x, img_size, anchors, class_num, conf_thresh, downsample_ratio, *options)


def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    gt_score: Tensor | None = None,
    use_label_smooth: bool = True,
    name: str | None = None,
    scale_x_y: float = 1.0,
) -> Tensor:
    """YOLOv3's loss for each image, at the head that has the anchors in `anchor_mask`.

    A true box is (middle x, middle y, width, height) as fractions of the image, and one without
    area is padding. `gt_score` weights it. A guess that overlaps one by over `ignore_thresh` is
    not counted as background. Only `x` gets a gradient.
    """
    anchors, anchor_mask = _listed(anchors), _listed(anchor_mask)
    options = class_num, ignore_thresh, downsample_ratio, use_label_smooth, scale_x_y
    return ops.yolo_loss(x, gt_box, gt_label, gt_score, anchors, anchor_mask, *options)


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
    if len(steps) != 2:
        raise ValueError(f"steps must be a width and a height, got {steps!r}")
    smallest, largest, ratios = map(_listed, (min_sizes, max_sizes, aspect_ratios))
    options = flip, clip, steps[0], steps[1], offset, min_max_aspect_ratios_order
    return ops.prior_box(input, image, smallest, largest, ratios, _listed(variance), *options)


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
    each, shared = (
        (prior_box_var, []) if isinstance(prior_box_var, Tensor) else (None, _listed(prior_box_var))
    )
    return ops.box_coder(prior_box, each, target_box, code_type, box_normalized, axis, shared)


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
    *levels, restore = ops.distribute_fpn_proposals(
        fpn_rois, rois_num, min_level, max_level, refer_level, refer_scale, pixel_offset
    )
    count = len(levels) // 2
    return levels[:count], restore, None if rois_num is None else levels[count:]


def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    img_size: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int = 6000,
    post_nms_top_n: int = 1000,
    nms_thresh: float = 0.5,
    min_size: float = 0.1,
    eta: float = 1.0,
    pixel_offset: bool = False,
    return_rois_num: bool = False,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Faster R-CNN's proposals, their scores, and on request how many each image has.

    `scores` are [N, A, H, W], `bbox_deltas` [N, 4A, H, W], and `anchors` and `variances`
    [H, W, A, 4]. The best anchors are moved, clipped to their image's (height, width), dropped if a
    side is under `min_size` or one pixel, and thinned by NMS. An image that is left with none gets
    one box of zeros.
    """
    limits = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta
    boxes, kept, counts = ops.generate_proposals(
        scores, bbox_deltas, img_size, anchors, variances, *limits, pixel_offset
    )
    return boxes, kept, counts if return_rois_num else None


def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    post_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
    return_index: bool = False,
    return_rois_num: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """Lowers each score by its box's overlap with better ones of its class, and keeps the best.

    `bboxes` are [images, boxes, 4], and `scores` [images, classes, boxes]. `score_threshold` and
    `nms_top_k` limit each class beforehand, and `post_threshold` and `keep_top_k` each image after.
    Returns rows of (class, score, box), how many each image has, and their boxes' flat indices.
    """
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold
    rows, index, counts = ops.matrix_nms(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized
    )
    return rows, counts if return_rois_num else None, index if return_index else None


def _listed(numbers: Any) -> list[Any]:
    return [] if numbers is None else np.ravel(numbers).tolist()
