"""YOLOv3's head. For each anchor it has channels for x, y, width, height, an object and classes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import require
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Precision, Trait
from oarlock.core.transfers import constant, sent_like
from oarlock.ops.boxes import grid_cells
from oarlock.ops.sizing import Shape, Shaped

# Paddle's bounds: a smaller box is padding, and an object with a lower score is background.
_SMALLEST_SIDE, _LOWEST_SCORE = 1e-6, 1e-5
_MOST_SMOOTHING = 1 / 40
_head_op = functools.partial(internal_op, precision=Precision.FLOAT32, traits=Trait.KEEPS_DTYPE)


def _box_shapes(x: Shaped, anchors: Sequence[int], class_num: int) -> list[Shape]:
    count = len(anchors) // 2 * x.shape[2] * x.shape[3]
    return [(x.shape[0], count, 4), (x.shape[0], count, class_num)]


@_head_op(untracked=True, sizes=_box_shapes)
def yolo_box(
    x: torch.Tensor,
    img_size: torch.Tensor,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float,
    downsample_ratio: int,
    clip_bbox: bool,
    scale_x_y: float,
    iou_aware: bool,
    iou_aware_factor: float,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The corners and class scores of every box, or zeros where the confidence is too low."""
    wide = x.detach().to(wide_type(x.dtype))
    priors = _priors(wide, anchors)
    head = _head(wide, len(priors), class_num, len(priors) * iou_aware)
    if img_size.shape != (len(x), 2):
        raise ValueError(f"img_size must have shape {[len(x), 2]}, got {list(img_size.shape)}")
    confidence = head[..., 4:5].sigmoid()
    if iou_aware:
        overlap = wide[:, : len(priors), :, :, None].sigmoid()
        confidence = confidence ** (1 - iou_aware_factor) * overlap**iou_aware_factor

    image, grid = img_size.detach().flip(1).to(wide), sent_like(wide, x.shape[:1:-1])
    image = image[:, None, None, None]
    middles, sides = _decoded(head, priors, scale_x_y)
    middles, sides = middles * image / grid, sides * image / (grid * downsample_ratio)
    low, high = middles - sides / 2, middles + sides / 2
    if clip_bbox:
        low, high = low.clamp(min=0), high.minimum(image - 1)
    boxes, scores = (
        each.masked_fill(confidence < conf_thresh, 0).flatten(1, 3).contiguous().to(x.dtype)
        for each in (torch.cat([low, high], -1), head[..., 5:].sigmoid() * confidence)
    )
    return boxes, scores


@_head_op(sizes=lambda x: x.shape[:1])
def yolo_loss(
    x: torch.Tensor,
    gt_box: torch.Tensor,
    gt_label: torch.Tensor,
    gt_score: torch.Tensor | None,
    anchors: Sequence[int],
    anchor_mask: Sequence[int],
    class_num: int,
    ignore_thresh: float,
    downsample_ratio: int,
    use_label_smooth: bool,
    scale_x_y: float,
) -> torch.Tensor:
    """Each image's loss for places, sizes, classes and objects."""
    head = _head(x.to(wide_type(x.dtype)), len(anchor_mask), class_num)
    priors, (images, _, height, width, _) = _priors(head, anchors), head.shape
    if not anchor_mask or not all(0 <= each < len(priors) for each in anchor_mask):
        raise ValueError(f"anchor_mask must choose among {len(priors)} anchors, got {anchor_mask}")
    middles, sides, weights, is_real = _truths(head, gt_box, gt_label, gt_score)
    grid, mask = (
        sent_like(head, [width, height]),
        constant(tuple(anchor_mask), torch.int64, x.device),
    )
    priors = priors / (grid * downsample_ratio)

    # A true box belongs to the anchor that is most like it, which may be another head's.
    origin = head.new_zeros(2)
    best = _overlaps(origin, sides[:, :, None], origin, priors).argmax(-1)
    is_chosen = best[..., None] == mask
    is_ours = is_real & is_chosen.any(-1)
    cells = (middles * grid).floor().minimum(grid - 1)
    places = (is_chosen.int().argmax(-1) * height + cells[..., 1].long()) * width
    places = places + cells[..., 0].long()
    flat = head.flatten(1, 3)
    found = flat[torch.arange(images, device=x.device)[:, None], places].where(
        is_ours[..., None], 0
    )

    smoothing = min(1 / class_num, _MOST_SMOOTHING) if use_label_smooth else 0.0
    is_label = gt_label[..., None] == torch.arange(class_num, device=x.device)
    classes = _entropy(found[..., 5:], (is_label.to(head.dtype) - smoothing).abs()).sum(-1)
    moves = _entropy(found[..., :2], middles * grid - cells)
    growth = (found[..., 2:4] - (sides / priors[best]).log()).abs()
    matched = ((moves + growth).sum(-1) * (2 - sides.prod(-1)) + classes) * weights

    # A guess that is near a true box, and is not the one that answers for it, costs nothing.
    guesses, extents = (x.flatten(1, 3) for x in _decoded(head.detach(), priors[mask], scale_x_y))
    near = _overlaps(
        guesses[:, None] / grid, extents[:, None], middles[:, :, None], sides[:, :, None]
    )
    is_near = ((near > ignore_thresh) & is_real[..., None]).any(1)
    # Of several true boxes in one place, the last gives the weight. Number 0 is none.
    numbers = torch.arange(1, places.shape[1] + 1, device=x.device) * is_ours
    owners = places.new_zeros(flat.shape[:2]).scatter_reduce(1, places, numbers, "amax")
    scores = F.pad(weights, (1, 0)).gather(1, owners)
    is_object = scores > _LOWEST_SCORE
    shares = scores.where(is_object, (owners > 0) | ~is_near)
    objects = _entropy(flat[..., 4], is_object.to(head.dtype)) * shares
    return (matched.where(is_ours, 0).sum(1) + objects.sum(1)).to(x.dtype)


def _truths(
    head: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor, scores: torch.Tensor | None
) -> tuple[torch.Tensor, ...]:
    """Their middles, sides and weights, with harmless ones for padding, and which are real."""
    shapes = [list(each.shape) for each in (boxes, labels, scores) if each is not None]
    count = [len(head), *boxes.shape[1:2]]
    if shapes != [[*count, 4], count, count][: len(shapes)]:
        wanted = f"[{len(head)}, boxes, 4], and gt_label and gt_score [{len(head)}, boxes]"
        raise ValueError(f"gt_box must be {wanted}, got {shapes}")
    boxes = boxes.detach().to(head.dtype)
    is_real = ~(boxes[..., 2:] < _SMALLEST_SIDE).any(-1)
    middles, sides = boxes.where(is_real[..., None], 0.5).split(2, -1)
    is_inside = (middles >= 0) & (middles <= 1)
    message = "the middles in gt_box must be fractions of the image, from 0 to 1"
    require(is_inside, ValueError, message)
    middles = middles.where(is_inside, 0.5)
    weights = head.new_ones(count) if scores is None else scores.detach().to(head.dtype)
    return middles, sides, weights, is_real


def _priors(like: torch.Tensor, anchors: Sequence[int]) -> torch.Tensor:
    if not anchors or len(anchors) % 2:
        raise ValueError(f"anchors must be pairs of a width and a height, got {anchors}")
    return sent_like(like, anchors).view(-1, 2)


def _head(x: torch.Tensor, anchors: int, classes: int, skipped: int = 0) -> torch.Tensor:
    """As [images, anchors, height, width, 5 + classes], without the first `skipped` channels."""
    channels = skipped + anchors * (5 + classes)
    if x.ndim != 4 or x.shape[1] != channels:
        raise ValueError(f"x must have {channels} channels, got shape {list(x.shape)}")
    return x[:, skipped:].unflatten(1, (anchors, 5 + classes)).permute(0, 1, 3, 4, 2)


def _decoded(head: torch.Tensor, priors: torch.Tensor, scale: float) -> tuple[torch.Tensor, ...]:
    """The boxes' middles, in cells, and their sides, in the unit of `priors`."""
    middles = grid_cells(head, *head.shape[2:4]) + (head[..., :2].sigmoid() - 0.5) * scale + 0.5
    return middles, head[..., 2:4].exp() * priors[:, None, None]


def _overlaps(
    middles: torch.Tensor, sides: torch.Tensor, others: torch.Tensor, other_sides: torch.Tensor
) -> torch.Tensor:
    high = torch.minimum(middles + sides / 2, others + other_sides / 2)
    low = torch.maximum(middles - sides / 2, others - other_sides / 2)
    shared = torch.mul(*(high - low).clamp(min=0).unbind(-1))
    return shared / (sides.prod(-1) + other_sides.prod(-1) - shared)


def _entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
