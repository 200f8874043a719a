"""Boxes, the choice among them, and reading feature maps inside them.

Paddle 1 could count each image's boxes in a tensor's LoD. We have none, so a model that leaves out
the counts takes one image at a time.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import wide_dtype
from oarlock.exchange.signatures import (
    F32,
    I32,
    Bool,
    F32s,
    I32s,
    Str,
    Unused,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)

# Boxes

both_ways(
    "prior_box",
    "prior_box -> Boxes Variances",
    input=Tensor,
    image=Tensor,
    min_sizes=F32s,
    max_sizes=(F32s, ()),
    aspect_ratios=(F32s, ()),
    variances=F32s,
    flip=(Bool, True),
    clip=(Bool, True),
    step_w=(F32, 0.0),
    step_h=(F32, 0.0),
    offset=(F32, 0.5),
    min_max_aspect_ratios_order=(Bool, False),
)
both_ways(
    "box_coder",
    "box_coder -> OutputBox",
    prior_box=Tensor,
    prior_box_var=(Tensor, None),
    target_box=Tensor,
    code_type=(Str, "encode_center_size"),
    box_normalized=(Bool, True),
    axis=(I32, 0),
    variance=(F32s, ()),
)
_yolo_box = both_ways(
    "yolo_box",
    "yolo_box -> Boxes Scores",
    x=Tensor,
    img_size=Tensor,
    anchors=I32s,
    class_num=I32,
    conf_thresh=(F32, 0.01),
    downsample_ratio=(I32, 32),
    clip_bbox=(Bool, True),
    scale_x_y=(F32, 1.0),
    iou_aware=(Bool, False),
    iou_aware_factor=(F32, 0.5),
)


@writes("yolo_box")
def _write_yolo_box(x: Tensor, img_size: Tensor, *options: Any) -> Any:
    return _yolo_box(*_widened(x), _int32(img_size), *options)


@paddle_op("yolo_loss", "yolov3_loss gt_box=GTBox gt_label=GTLabel gt_score=GTScore -> Loss")
def _yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Tensor,
    gt_score: Tensor | None = None,
    *,
    anchors: I32s,
    anchor_mask: I32s,
    class_num: I32,
    ignore_thresh: F32 = 0.7,
    downsample_ratio: I32 = 32,
    use_label_smooth: Bool = True,
    scale_x_y: F32 = 1.0,
) -> Any:
    options = class_num, ignore_thresh, downsample_ratio, use_label_smooth, scale_x_y
    loss = ops.yolo_loss(x, gt_box, gt_label, gt_score, anchors, anchor_mask, *options)
    return loss, Unused(x.dtype), Unused(dtypes.int32)


@writes("yolo_loss")
def _write_yolo_loss(x: Tensor, boxes: Tensor, labels: Tensor, scores: Any, *options: Any) -> Any:
    x, boxes, scores = _widened(x, boxes, scores)
    return _yolo_loss(x, boxes, _int32(labels), scores, *options)[0]


@paddle_op(
    "distribute_fpn_proposals",
    "distribute_fpn_proposals -> MultiFpnRois MultiLevelRoIsNum RestoreIndex",
)
def _distribute(
    fpn_rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    min_level: I32,
    max_level: I32,
    refer_level: I32,
    refer_scale: I32,
    pixel_offset: Bool = True,
) -> Any:
    options = min_level, max_level, refer_level, refer_scale, pixel_offset
    *levels, restore = ops.distribute_fpn_proposals(fpn_rois, rois_num, *options)
    count = max_level - min_level + 1
    return levels[:count], levels[count:], restore


@writes("distribute_fpn_proposals")
def _write_distribute(boxes: Tensor, counts: Tensor | None, *options: Any) -> Any:
    return _distribute(*_widened(boxes), _counts(boxes, counts), *options)


def _widened(first: Tensor, *others: Tensor | None) -> list[Any]:
    """Paddle's kernels take their operands in one floating type, and not in a half one."""
    return [None if each is None else each.astype(wide_dtype(first)) for each in (first, *others)]


def _int32(x: Tensor) -> Tensor:
    return x.astype(dtypes.int32)


def _counts(boxes: Tensor, counts: Tensor | None) -> Tensor:
    return _int32(ops.shape(boxes)[:1] if counts is None else counts)


# Choosing


@paddle_op("nms", "nms x=Boxes threshold=iou_threshold -> KeepBoxesIdxs")
def _nms(x: Tensor, *, threshold: F32 = 1.0) -> Tensor:
    return ops.nonzero(ops.nms(x, threshold, None)).flatten()


@writes("nms")
def _write_nms(boxes: Tensor, threshold: float, groups: Tensor | None) -> Tensor:
    if groups is not None:
        # Paddle's op has no groups, so each is moved clear of the others, in a type with room.
        if boxes.dtype != dtypes.float64:
            # An overlap that rounded to the threshold must still pass.
            threshold = float(np.nextafter(np.float32(threshold), np.float32(np.inf)))
        boxes = boxes.astype(dtypes.float64)
        reach = ops.concat([boxes.flatten().abs(), ops.ones([1], dtypes.float64)]).max()
        boxes = boxes + groups.astype(dtypes.float64).unsqueeze(1) * (3 * reach)
    kept = _nms(*_widened(boxes), threshold)
    marks = ops.zeros(ops.shape(boxes)[:1], dtypes.int64)
    return ops.scatter(marks, kept, ops.ones_like(kept)).astype(dtypes.bool)


@paddle_op(
    "multiclass_nms3",
    "multiclass_nms3 bboxes=BBoxes -> Out Index NmsRoisNum",
    "multiclass_nms2 bboxes=BBoxes -> Out Index",
)
def _multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None = None,
    *,
    score_threshold: F32,
    nms_top_k: I32,
    keep_top_k: I32,
    nms_threshold: F32 = 0.3,
    normalized: Bool = True,
    nms_eta: F32 = 1.0,
    background_label: I32 = 0,
) -> Any:
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    options = normalized, nms_eta, background_label
    return tuple(ops.multiclass_nms3(bboxes, scores, rois_num, *limits, *options))


@writes("multiclass_nms3")
def _write_multiclass_nms3(bboxes: Tensor, scores: Tensor, counts: Any, *options: Any) -> Any:
    counts = _counts(bboxes, counts) if scores.ndim == 2 else None
    return _multiclass_nms3(*_widened(bboxes, scores), counts, *options)


both_ways(
    "multiclass_nms",
    "multiclass_nms bboxes=BBoxes",
    bboxes=Tensor,
    scores=Tensor,
    score_threshold=F32,
    nms_top_k=I32,
    keep_top_k=I32,
    nms_threshold=(F32, 0.3),
    nms_eta=(F32, 1.0),
    normalized=(Bool, True),
    background_label=(I32, 0),
)


@writes("multiclass_nms")
def _write_oldest_nms(bboxes: Tensor, scores: Tensor, *options: Any) -> Tensor:
    """PIR has no kernel for it. With nothing found, its result is [[-1]]."""
    *limits, eta, normalized, background = options
    rows = _write_multiclass_nms3(bboxes, scores, None, *limits, normalized, eta, background)[0]
    count, width = ops.shape(rows).unbind()
    padded = ops.concat([rows, ops.full([1, width], -1, rows.dtype)])
    return padded[: count.clip(1), : ops.where(count == 0, 1, width)]


@paddle_op("matrix_nms", "matrix_nms bboxes=BBoxes -> Out Index RoisNum")
def _matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    *,
    score_threshold: F32,
    nms_top_k: I32,
    keep_top_k: I32,
    post_threshold: F32 = 0.0,
    use_gaussian: Bool = False,
    gaussian_sigma: F32 = 2.0,
    background_label: I32 = 0,
    normalized: Bool = True,
) -> Any:
    limits = score_threshold, nms_top_k, keep_top_k, post_threshold
    options = use_gaussian, gaussian_sigma, background_label, normalized
    return tuple(ops.matrix_nms(bboxes, scores, *limits, *options))


@writes("matrix_nms")
def _write_matrix_nms(bboxes: Tensor, scores: Tensor, *options: Any) -> Any:
    return _matrix_nms(*_widened(bboxes, scores), *options)


@paddle_op(
    "generate_proposals",
    "generate_proposals_v2 pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN"
    " -> RpnRois RpnRoiProbs RpnRoisNum",
)
def _generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    *,
    pre_nms_top_n: I32,
    post_nms_top_n: I32,
    nms_thresh: F32,
    min_size: F32,
    eta: F32,
    pixel_offset: Bool = True,
) -> Any:
    options = pre_nms_top_n, post_nms_top_n, nms_thresh, min_size, eta, pixel_offset
    return tuple(
        ops.generate_proposals(scores, bbox_deltas, im_shape, anchors, variances, *options)
    )


@writes("generate_proposals")
def _write_generate_proposals(*arguments: Any) -> Any:
    return _generate_proposals(*_widened(*arguments[:5]), *arguments[5:])


# Reading feature maps

_REGIONS = "boxes=ROIs boxes_num=RoisNum"


@paddle_op("roi_align", f"roi_align {_REGIONS}")
def _roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    spatial_scale: F32 = 1.0,
    sampling_ratio: I32 = -1,
    aligned: Bool = False,
) -> Tensor:
    options = [pooled_height, pooled_width], spatial_scale, sampling_ratio, aligned
    return ops.roi_align(x, boxes, _counts(boxes, boxes_num), *options)


@paddle_op("roi_pool", f"roi_pool {_REGIONS}")
def _roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    spatial_scale: F32 = 1.0,
) -> Any:
    options = [pooled_height, pooled_width], spatial_scale
    return ops.roi_pool(x, boxes, _counts(boxes, boxes_num), *options), Unused(dtypes.int64)


@paddle_op("psroi_pool", f"psroi_pool {_REGIONS}")
def _psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None = None,
    *,
    pooled_height: I32 = 1,
    pooled_width: I32 = 1,
    output_channels: I32 = 1,
    spatial_scale: F32 = 1.0,
) -> Tensor:
    options = [pooled_height, pooled_width], spatial_scale
    return ops.psroi_pool(x, boxes, _counts(boxes, boxes_num), *options)


@writes("roi_align")
def _write_roi_align(x: Tensor, boxes: Tensor, counts: Tensor, size: Any, *options: Any) -> Tensor:
    return _roi_align(*_widened(x, boxes), _int32(counts), *size, *options)


@writes("roi_pool")
def _write_roi_pool(x: Tensor, boxes: Tensor, counts: Tensor, size: Any, scale: float) -> Tensor:
    return _roi_pool(*_widened(x, boxes), _int32(counts), *size, scale)[0]


@writes("psroi_pool")
def _write_psroi_pool(x: Tensor, boxes: Tensor, counts: Tensor, size: Any, scale: float) -> Tensor:
    if x.shape[1] < 0:
        raise Unwritable("its number of channels is not known")
    return _psroi_pool(
        *_widened(x, boxes), _int32(counts), *size, x.shape[1] // math.prod(size), scale
    )


@paddle_op("deformable_conv", "deformable_conv x=Input", "deformable_conv_v1 x=Input")
def _deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    *,
    strides: I32s = (1, 1),
    paddings: I32s = (0, 0),
    dilations: I32s = (1, 1),
    deformable_groups: I32 = 1,
    groups: I32 = 1,
    im2col_step: I32 = 1,
) -> Tensor:
    geometry = strides, paddings, dilations
    return ops.deformable_conv(x, offset, filter, mask, *geometry, deformable_groups, groups)


writes("deformable_conv")(_deformable_conv)
