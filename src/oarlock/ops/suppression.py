"""Choosing among overlapping boxes, which are (x1, y1, x2, y2). The choice is made on the CPU.

A negative `nms_top_k` or `keep_top_k` is no limit. Unless `normalized`, a box includes its last
pixel. Among equal scores, the lower class wins, and then the earlier box.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import torch

from oarlock.core import dtypes
from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import OPS, Precision
from oarlock.core.symbols import new_size
from oarlock.kernels.overlaps import decays, overlaps, polygon_overlaps, survivors
from oarlock.ops.boxes import checked_counts
from oarlock.ops.sizing import Shaped, Stated

# Half types are too coarse for coordinates and for the numbers of classes.
_choosing_op = functools.partial(internal_op, precision=Precision.FLOAT32, untracked=True)
# Paddle lets a proposal grow from an anchor of 16 pixels to 1,000 at most.
_MOST_GROWTH = math.log(1000 / 16)
_POLYGON_WIDTHS = (8, 16, 24, 32)


@internal_op(precision=Precision.EXEMPT, stated=lambda boxes: Stated(boxes.shape[:1], dtypes.bool))
def nms(boxes: torch.Tensor, threshold: float, groups: torch.Tensor | None) -> torch.Tensor:
    """True for each box that no earlier kept box of its group overlaps by over `threshold`."""
    if boxes.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape [boxes, 4], got {list(boxes.shape)}")
    labels = None if groups is None else groups.cpu().numpy()
    kept = np.zeros(len(boxes), bool)
    kept[survivors(_array(boxes), lambda a, b: np.fmax(overlaps(a, b), 0), threshold, labels)] = 1
    return torch.from_numpy(kept).to(boxes.device)


class _Found(NamedTuple):
    """One image's detections. `places` are their boxes' rows, in all images' boxes as one table."""

    labels: np.ndarray
    scores: np.ndarray
    places: np.ndarray

    def at(self, chosen: np.ndarray) -> _Found:
        return _Found(*(each[chosen] for each in self))


def _detection_types(bboxes: Shaped, scores: Shaped, rois_num: Shaped | None) -> list[Stated]:
    count = new_size()
    images = scores.shape[:1] if scores.ndim == 3 else rois_num.shape if rois_num else (1,)
    return [
        Stated((count, bboxes.shape[-1] + 2), bboxes.dtype),
        Stated((count, 1), dtypes.int32),
        Stated(images, dtypes.int32),
    ]


@_choosing_op(stated=_detection_types)
def multiclass_nms3(
    bboxes: torch.Tensor,
    scores: torch.Tensor,
    rois_num: torch.Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> list[torch.Tensor]:
    """NMS within each class: rows of (class, score, box), their boxes' indices, and image counts.

    Classes share [images, boxes, 4] boxes, with [images, classes, boxes] scores. Or else the boxes
    are [boxes, classes, 4] and the scores [boxes, classes], and `rois_num` counts each image's.
    A shared box may also be a polygon of 4, 8, 12 or 16 points.
    """
    is_shared = scores.ndim != 2
    width = bboxes.shape[-1] if is_shared and bboxes.shape[-1] in _POLYGON_WIDTHS else 4
    images = (
        _shared_boxes(bboxes, scores, width) if is_shared else _own_boxes(bboxes, scores, rois_num)
    )
    table, results = _array(bboxes).reshape(-1, width), []
    measure = functools.partial(overlaps, pixel=not normalized) if width == 4 else polygon_overlaps
    for image in images:
        found = _candidates(*image, score_threshold, nms_top_k, background_label)
        found = found.at(_best_first(found.scores))
        boxes = table[found.places]
        found = found.at(
            survivors(boxes, measure, nms_threshold, found.labels, nms_eta, keep_top_k)
        )
        keys = (found.labels,) if is_shared else (found.places, found.labels)
        results.append(found.at(np.lexsort(keys)))
    return _detections(results, table, bboxes)


@_choosing_op(stated=lambda bboxes: Stated((new_size(), new_size()), bboxes.dtype))
def multiclass_nms(
    bboxes: torch.Tensor,
    scores: torch.Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    nms_eta: float = 1.0,
    normalized: bool = True,
    background_label: int = 0,
) -> torch.Tensor:
    """The oldest form of `multiclass_nms3`, which gives only the rows, or [[-1]] for none."""
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    kernel = OPS["multiclass_nms3"].kernel
    rows = kernel(bboxes, scores, None, *limits, normalized, nms_eta, background_label)[0]
    return rows if len(rows) else rows.new_full((1, 1), -1)


@_choosing_op(stated=lambda bboxes, scores: _detection_types(bboxes, scores, None))
def matrix_nms(
    bboxes: torch.Tensor,
    scores: torch.Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> list[torch.Tensor]:
    """Like `multiclass_nms3`, but overlap lowers a score, and an image's best rows come first."""
    images, results = _shared_boxes(bboxes, scores, 4), []
    table, sigma = _array(bboxes).reshape(-1, 4), gaussian_sigma if use_gaussian else None
    for image in images:
        found = _candidates(*image, score_threshold, nms_top_k, background_label)
        best, floor = np.arange(0), np.float32(post_threshold)
        starts = np.flatnonzero(np.diff(found.labels)) + 1
        for members in np.split(np.arange(len(found.labels)), starts):
            # A score only falls towards zero, and affects none above it, so most need no work.
            members = members[(found.scores[members] > floor) | (floor < 0)]
            found.scores[members] *= decays(table[found.places[members]], not normalized, sigma)
            best = np.concatenate([best, members[found.scores[members] > floor]])
            best = best[_best_first(found.scores[best])][: keep_top_k if keep_top_k >= 0 else None]
            if len(best) == keep_top_k > 0:
                floor = found.scores[best[-1]]
        results.append(found.at(best))
    return _detections(results, table, bboxes)


def _proposal_types(scores: Shaped, bbox_deltas: Shaped) -> list[Stated]:
    count = new_size()
    return [
        Stated((count, 4), bbox_deltas.dtype),
        Stated((count, 1), scores.dtype),
        Stated(scores.shape[:1], dtypes.int32),
    ]


@_choosing_op(stated=_proposal_types)
def generate_proposals(
    scores: torch.Tensor,
    bbox_deltas: torch.Tensor,
    im_shape: torch.Tensor,
    anchors: torch.Tensor,
    variances: torch.Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> list[torch.Tensor]:
    """The best anchors once moved, clipped and thinned, their scores, and each image's count."""
    _check_proposals(scores, bbox_deltas, im_shape, anchors, variances)
    all_scores, all_deltas = (_array(each.permute(0, 2, 3, 1)) for each in (scores, bbox_deltas))
    priors, scales = (_array(each).reshape(-1, 4) for each in (anchors, variances))
    pixel, limit = int(pixel_offset), post_nms_top_n if post_nms_top_n > 0 else -1
    measure, results = functools.partial(overlaps, pixel=pixel), []
    for image, deltas, size in zip(all_scores, all_deltas, _array(im_shape), strict=True):
        chosen = _best_first(image.ravel(), pre_nms_top_n if pre_nms_top_n > 0 else -1)
        extent = size[1::-1].astype(deltas.dtype)
        boxes = _moved(priors[chosen], deltas.reshape(-1, 4)[chosen] * scales[chosen], pixel)
        boxes = np.maximum(np.minimum(boxes, np.tile(extent - pixel, 2)), 0)
        sides = boxes[:, 2:] - boxes[:, :2] + pixel
        is_fit = (sides >= max(min_size, 1)) & (boxes[:, :2] + sides / 2 <= extent)
        rows = np.column_stack([boxes, image.ravel()[chosen]])[is_fit.all(1)]
        if nms_thresh > 0:
            # As in Paddle, the later of two with equal scores now wins.
            rows = rows[np.argsort(rows[:, 4], kind="stable")[::-1]]
            rows = rows[survivors(rows[:, :4], measure, nms_thresh, None, eta, limit)]
        results.append(rows if len(rows) else np.zeros((1, 5)))
    joined = torch.from_numpy(np.concatenate([np.zeros((0, 5)), *results]))
    return [
        joined[:, :4].contiguous().to(bbox_deltas),
        joined[:, 4:].contiguous().to(scores),
        torch.tensor([*map(len, results)], dtype=torch.int32, device=scores.device),
    ]


def _check_proposals(*operands: torch.Tensor) -> None:
    scores, deltas, sizes, anchors, variances = operands
    if scores.ndim == 4:
        images, count, *grid = scores.shape
        is_anchored = anchors.numel() == variances.numel() == 4 * count * math.prod(grid)
        is_sized = sizes.ndim == 2 and len(sizes) == images and sizes.shape[1] >= 2
        if is_anchored and is_sized and deltas.shape == (images, 4 * count, *grid):
            return
    raise ValueError(
        "scores, deltas, image sizes, anchors and variances must be [N, A, H, W], [N, 4A, H, W], "
        f"[N, 2] and twice [H, W, A, 4], got {[list(each.shape) for each in operands]}"
    )


def _moved(anchors: np.ndarray, deltas: np.ndarray, pixel: int) -> np.ndarray:
    sides = anchors[:, 2:] - anchors[:, :2] + pixel
    middles = deltas[:, :2] * sides + (anchors[:, :2] + sides / 2)
    halves = np.exp(np.minimum(deltas[:, 2:], _MOST_GROWTH)) * sides / 2
    return np.hstack([middles - halves, middles + halves - pixel])


def _array(x: torch.Tensor) -> np.ndarray:
    return x.detach().to("cpu", wide_type(x.dtype)).numpy()


def _shared_boxes(
    bboxes: torch.Tensor, scores: torch.Tensor, width: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each image's scores and their boxes' places, both as [classes, boxes]."""
    if scores.ndim != 3 or bboxes.shape != (len(scores), scores.shape[2], width):
        raise ValueError(
            "bboxes and scores must be [images, boxes, 4] and [images, classes, boxes], "
            f"got {list(bboxes.shape)} and {list(scores.shape)}"
        )
    places = np.arange(bboxes.numel() // width).reshape(len(scores), 1, scores.shape[2])
    return list(zip(_array(scores), np.broadcast_to(places, scores.shape), strict=True))


def _own_boxes(
    bboxes: torch.Tensor, scores: torch.Tensor, rois_num: torch.Tensor | None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The same, where each class has its own boxes."""
    if bboxes.shape != (*scores.shape, 4):
        raise ValueError(
            "bboxes and scores must be [boxes, classes, 4] and [boxes, classes], "
            f"got {list(bboxes.shape)} and {list(scores.shape)}"
        )
    counts = [len(scores)] if rois_num is None else checked_counts(rois_num, len(scores))
    values, places = _array(scores), np.arange(scores.numel()).reshape(scores.shape)
    spans = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [(values[start:end].T, places[start:end].T) for start, end in spans]


def _candidates(
    scores: np.ndarray, places: np.ndarray, threshold: float, top_k: int, background: int
) -> _Found:
    """Each class's best `top_k` over the threshold, in order of class and then of score."""
    is_over = scores > np.float32(threshold)
    is_over[np.arange(len(scores)) == background] = False
    chosen = [
        (over := np.flatnonzero(wanted))[_best_first(row[over], top_k)]
        for row, wanted in zip(scores, is_over, strict=True)
    ]
    labels = np.repeat(np.arange(len(scores)), np.array([*map(len, chosen)], int))
    boxes = np.concatenate([np.arange(0), *chosen])
    return _Found(labels, scores[labels, boxes], places[labels, boxes])


def _best_first(scores: np.ndarray, limit: int = -1) -> np.ndarray:
    keys = -scores
    if not 0 < limit < len(keys):
        return np.argsort(keys, kind="stable")[: limit if limit >= 0 else None]
    # This comparison also holds if the bound is NaN.
    near = np.flatnonzero(~(keys > np.partition(keys, limit - 1)[limit - 1]))
    return near[np.argsort(keys[near], kind="stable")[:limit]]


def _detections(images: list[_Found], table: np.ndarray, like: torch.Tensor) -> list[torch.Tensor]:
    nothing = _Found(*[np.arange(0)] * 3)
    labels, scores, places = map(np.concatenate, zip(nothing, *images, strict=True))
    return [
        torch.from_numpy(np.column_stack([labels, scores, table[places]])).to(like).contiguous(),
        torch.from_numpy(places[:, None]).to(like.device, torch.int32),
        torch.tensor([len(each.labels) for each in images], dtype=torch.int32, device=like.device),
    ]
