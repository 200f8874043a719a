"""Losses that ask for a margin. `losses.py` gives the conventions."""

from __future__ import annotations

import functools

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.errors import checked_number
from oarlock.core.op import Precision
from oarlock.ops.losses import check_ids, reduced, widened_floats, widened_pair
from oarlock.ops.ranges import one_of_classes
from oarlock.ops.sizing import broadcast, like_first, per_row
from oarlock.ops.ties import clamped

_loss = functools.partial(internal_op, precision=Precision.FLOAT32_AT_O1)
# What Paddle adds to a squared norm in `cosine_embedding_loss`.
_COSINE_EPSILON = 1e-11


@_loss(sizes=broadcast)
def margin_ranking_loss(
    input: torch.Tensor,
    other: torch.Tensor,
    label: torch.Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
) -> torch.Tensor:
    """`max(0, margin - label * (input - other))`, for labels of 1 and -1."""
    x, y, dtype = widened_pair(input, other)
    return reduced((margin - label * (x - y)).relu(), reduction, dtype)


@_loss(sizes=broadcast)
def soft_margin_loss(
    input: torch.Tensor, label: torch.Tensor, reduction: str = "mean"
) -> torch.Tensor:
    """`log(1 + exp(-label * input))`, for labels of 1 and -1."""
    _check_same_shape(input, label)
    return reduced(-F.logsigmoid(widened_floats(input) * label), reduction, input.dtype)


@_loss(sizes=broadcast)
def hinge_embedding_loss(
    input: torch.Tensor, label: torch.Tensor, margin: float = 1.0, reduction: str = "mean"
) -> torch.Tensor:
    """`input` where the label is 1, and `max(0, margin - input)` where it is -1."""
    x = widened_floats(input)
    return reduced(_by_sign(label, x, (margin - x).relu()), reduction, input.dtype)


@_loss()
def cosine_embedding_loss(
    input1: torch.Tensor,
    input2: torch.Tensor,
    label: torch.Tensor,
    margin: float = 0,
    reduction: str = "mean",
) -> torch.Tensor:
    """`1 - cosine` where the label is 1, and `max(0, cosine - margin)` where it is -1."""
    _check_same_shape(input1, input2)
    if input1.ndim not in (1, 2) or label.ndim != 1:
        raise ValueError("the inputs must be vectors or rows of them, with one label for each")
    margin = checked_number("margin", margin)
    x, y, dtype = widened_pair(input1, input2)
    first, second = (each.square().sum(-1) + _COSINE_EPSILON for each in (x, y))
    cosine = (x * y).sum(-1) / (first.sqrt() * second.sqrt())
    return reduced(_by_sign(label, 1 - cosine, clamped(cosine - margin, 0)), reduction, dtype)


@_loss(sizes=broadcast)
def triplet_hinge(
    positive: torch.Tensor, negative: torch.Tensor, margin: float, reduction: str
) -> torch.Tensor:
    """`max(0, positive - negative + margin)`, of two distances from an anchor."""
    near, far, dtype = widened_pair(positive, negative)
    return reduced(clamped(near - far + margin, 0), reduction, dtype)


@_loss(sizes=per_row)
def multi_margin_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """`max(0, margin - input[label] + input) ** p` over the other classes, divided by all of them.

    `weight` has a factor for each label's class.
    """
    check_ids("label", label)
    if input.ndim != 2 or label.numel() != len(input):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    x, label = widened_floats(input), one_of_classes(label, input.shape[1]).reshape(-1, 1)
    losses = (clamped(margin - x.gather(1, label) + x, 0) ** p).scatter(1, label, 0.0).mean(1)
    if weight is not None:
        if weight.numel() != input.shape[1]:
            raise ValueError(f"weight has {weight.numel()} values for {input.shape[1]} classes")
        losses = losses * weight.flatten()[label.flatten()]
    return reduced(losses, reduction, input.dtype)


@_loss(sizes=per_row)
def multi_label_margin_loss(
    input: torch.Tensor, label: torch.Tensor, reduction: str = "mean"
) -> torch.Tensor:
    """`max(0, 1 - input[target] + input[other])` over all such pairs, divided by the classes.

    Each row of `label` lists its target classes, up to a -1.
    """
    check_ids("label", label)
    _check_same_shape(input, label)
    if input.ndim != 2:
        raise ValueError(f"the input must be [batch, classes], got {list(input.shape)}")
    x, is_listed = widened_floats(input), (label != -1).cumprod(1)
    targets = one_of_classes(label * is_listed, x.shape[1])
    is_other = torch.zeros_like(targets).scatter_add(1, targets, is_listed) == 0
    hinges = (1 - x.gather(1, targets).unsqueeze(2) + x.unsqueeze(1)).relu()
    losses = (hinges * (is_listed.unsqueeze(2) * is_other.unsqueeze(1))).sum(1).mean(1)
    return reduced(losses, reduction, input.dtype)


@_loss(sizes=per_row)
def multi_label_soft_margin_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """The binary cross entropy of logits, times `weight`, averaged over the last axis."""
    _check_same_shape(input, label)
    x = widened_floats(input)
    losses = F.binary_cross_entropy_with_logits(x, label.to(x.dtype), reduction="none")
    losses = losses if weight is None else losses * weight
    return reduced(losses.mean(-1), reduction, input.dtype)


@internal_op(legacy="margin_cross_entropy", precision=Precision.FLOAT32_AT_O1, sizes=like_first)
def with_angular_margin(
    cosines: torch.Tensor, label: torch.Tensor, factor: float, angle: float, offset: float
) -> torch.Tensor:
    """Replaces each row's `cos(t)` at its label by `cos(factor * t + angle) - offset`."""
    check_ids("label", label)
    if cosines.ndim != 2 or label.numel() != len(cosines):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(cosines.shape)}")
    label = one_of_classes(label, cosines.shape[1]).reshape(-1, 1)
    chosen = widened_floats(cosines.gather(1, label))
    if (factor, angle) != (1, 0):
        # Rounding can take a cosine to 1 or beyond, where its angle has no gradient.
        limit = 1 - torch.finfo(wide_type(cosines.dtype)).eps
        chosen = (factor * clamped(chosen, -limit, limit).acos() + angle).cos()
    return cosines.scatter(1, label, (chosen - offset).to(cosines.dtype))


def _by_sign(label: torch.Tensor, alike: torch.Tensor, unlike: torch.Tensor) -> torch.Tensor:
    return torch.where(label == 1, alike, torch.where(label == -1, unlike, 0.0))


def _check_same_shape(x: torch.Tensor, y: torch.Tensor) -> None:
    if x.shape != y.shape:
        raise ValueError(f"the shapes {list(x.shape)} and {list(y.shape)} must be the same")
