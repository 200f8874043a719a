"""Boxes, the choice among them, and reading feature maps inside them."""

from __future__ import annotations

import math
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.onnx.builder import Builder, Wire, rewrites, translates
from oarlock.exchange.signatures import Unwritable


@rewrites("yolo_box")
def _yolo_box(
    x: Tensor, img_size: Tensor, anchors: Any, class_num: int, **given: Any
) -> tuple[Tensor, Tensor]:
    count, spread, factor = len(anchors) // 2, given["scale_x_y"], given["iou_aware_factor"]
    head = x[:, count * given["iou_aware"] :].unflatten(1, [count, 5 + class_num]).moveaxis(2, -1)
    confidence = head[..., 4:5].sigmoid()
    if given["iou_aware"]:
        confidence = confidence ** (1 - factor) * x[:, :count, :, :, None].sigmoid() ** factor
    rows, columns = ops.meshgrid(*map(ops.arange, ops.sizes_of(x)[2:]))
    cells = ops.stack([columns, rows], -1).astype(x.dtype)
    image = img_size.flip(1).astype(x.dtype)[:, None, None, None]
    cell_size = image / ops.shape(x)[2:].flip(0).astype(x.dtype)
    priors = ops.to_tensor(list(anchors)).astype(x.dtype).reshape([count, 1, 1, 2])
    middles = (cells + head[..., :2].sigmoid() * spread - (spread - 1) / 2) * cell_size
    sides = head[..., 2:4].exp() * priors * cell_size / given["downsample_ratio"]
    low, high = middles - sides / 2, middles + sides / 2
    if given["clip_bbox"]:
        low, high = low.clip(0), ops.minimum(high, image - 1)
    boxes, scores = (
        ops.where(confidence < given["conf_thresh"], 0.0, each).flatten(1, 3)
        for each in (ops.concat([low, high], -1), head[..., 5:].sigmoid() * confidence)
    )
    return boxes, scores


def _size(g: Builder, x: Wire, axis: int) -> Wire:
    return g.Gather(g.Shape(x), axis)


def _numbers(g: Builder, count: Wire) -> Wire:
    return g.Range(0, count, 1)


def _corners(g: Builder, boxes: Wire) -> tuple[Wire, Wire]:
    return g.Slice(boxes, [0], [2], [2]), g.Slice(boxes, [2], [4], [2])


def _survivors(g: Builder, boxes: Wire, scores: Wire, limit: Any, *thresholds: float) -> Wire:
    """Rows of (image, class, box), in that order, with the best of each class first."""
    if boxes.dtype is not dtypes.float32:
        raise Unwritable("it has groups, or is in float64")
    # ONNX would turn a box that is inside out, and Paddle takes it to be empty.
    low, high = _corners(g, boxes)
    boxes = g.Concat(low, g.Max(low, high), axis=2)
    return g.NonMaxSuppression(boxes, scores, limit, *thresholds, dtype=dtypes.int64)


@translates("nms")
def _nms(g: Builder, x: Wire, threshold: float) -> Wire:
    count = _size(g, x, 0)
    scores = g.Unsqueeze(g.Neg(g.cast(_numbers(g, count), dtypes.float32)), [0, 1])
    return g.Gather(_survivors(g, g.Unsqueeze(x, [0]), scores, count, min(threshold, 1)), 2, axis=1)


def _best(g: Builder, scores: Wire, count: Wire) -> list[Wire]:
    return g.several("TopK", [scores, g.Unsqueeze(count, [0])], [scores.dtype, dtypes.int64])


def _without_touching_lines(g: Builder, boxes: Wire, scores: Wire, threshold: float) -> Wire:
    """In Paddle, a box without area suppresses another that it touches. In ONNX it does not."""
    low, high = _corners(g, boxes)
    is_line = g.Unsqueeze(g.Equal(g.reduced("ReduceMin", g.Sub(high, low), [2], False), 0), [1])
    thickened = g.Concat(low, g.Add(high, g.Max(g.Mul(g.Abs(high), 2**-23), 1e-12)), axis=2)
    lines = g.Where(is_line, scores, -math.inf)
    rows = _survivors(g, thickened, lines, _size(g, boxes, 1), 0.0, threshold)
    return g.ScatterND(g.Where(is_line, -math.inf, scores), rows, g.GatherND(scores, rows))


@translates("multiclass_nms3")
def _multiclass_nms(
    g: Builder, bboxes: Wire, scores: Wire, nms_top_k: int, keep_top_k: int, **given: Any
) -> list[Wire]:
    if len(scores.shape) != 3 or bboxes.shape[-1] not in (4, -1):
        raise Unwritable("it has polygons, or boxes for each class")
    if not given["normalized"] or (given["nms_eta"] < 1 and given["nms_threshold"] > 0.5):
        raise Unwritable("it has normalized=False, or nms_eta")
    images, classes, boxes = (_size(g, scores, axis) for axis in range(3))
    is_background = g.Unsqueeze(g.Equal(_numbers(g, classes), given["background_label"]), [1])
    eligible = g.Where(is_background, -math.inf, scores)
    if nms_top_k >= 0:
        values, places = _best(g, eligible, g.Min(boxes, nms_top_k))
        none = g.Expand(g.constant(-math.inf, scores.dtype), g.Shape(scores))
        eligible = g.ScatterElements(none, places, values, axis=2)
    eligible = _without_touching_lines(g, bboxes, eligible, given["score_threshold"])
    thresholds = min(given["nms_threshold"], 1), given["score_threshold"]
    limit = boxes if keep_top_k < 0 else [keep_top_k]
    rows = _survivors(g, bboxes, eligible, limit, *thresholds)

    def by_image(rows: Wire) -> Wire:
        """A column for each image, with 1 in its rows."""
        return g.cast(g.Equal(g.Gather(rows, [0], axis=1), _numbers(g, images)), dtypes.int64)

    if keep_top_k >= 0:
        _, order = _best(g, g.GatherND(scores, rows), _size(g, rows, 0))
        marks = by_image(g.Gather(rows, order))
        ranks = g.reduced("ReduceSum", g.Mul(g.CumSum(marks, 0), marks), [1], False)
        is_kept = g.LessOrEqual(g.ScatterElements(ranks, order, ranks), keep_top_k)
        rows = g.Compress(rows, is_kept, axis=0)
    image, label, box = (g.Gather(rows, [at], axis=1) for at in range(3))
    index = g.Add(g.Mul(image, boxes), box)
    found = g.Concat(
        g.cast(label, scores.dtype),
        g.Unsqueeze(g.GatherND(scores, rows), [1]),
        g.Gather(g.Flatten(bboxes, axis=2), g.Squeeze(index, [1])),
        axis=1,
    )
    return [found, index, g.reduced("ReduceSum", by_image(rows), [0], False)]


@translates("roi_align")
def _roi_align(g: Builder, x: Wire, boxes: Wire, boxes_num: Wire, **given: Any) -> Wire:
    g.needs(16)
    places = g.Unsqueeze(_numbers(g, _size(g, boxes, 0)), [1])
    ends = g.CumSum(g.integers(boxes_num), 0)
    images = g.reduced(
        "ReduceSum", g.cast(g.GreaterOrEqual(places, ends), dtypes.int64), [1], False
    )
    return g.RoiAlign(
        x,
        boxes,
        images,
        output_height=given["pooled_height"],
        output_width=given["pooled_width"],
        spatial_scale=float(given["spatial_scale"]),
        sampling_ratio=max(given["sampling_ratio"], 0),
        coordinate_transformation_mode="half_pixel" if given["aligned"] else "output_half_pixel",
    )
