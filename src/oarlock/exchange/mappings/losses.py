"""Losses, for models that return one. Ours are written in simpler ops."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.signatures import (
    F32,
    I32,
    I64,
    Bool,
    Str,
    Unused,
    both_ways,
    paddle_op,
    writes,
)

_IGNORED_BINARY_LABEL = -100


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight


def _chosen(scores: Tensor, label: Tensor, ignore_index: int, axis: int) -> Tensor:
    """The score of each label, or zero. Both have an axis of classes."""
    counts = label != ignore_index
    index = ops.where(counts, label, 0).astype(dtypes.int64)
    return ops.where(counts, ops.take_along_axis(scores, index, axis, False), 0.0)


@paddle_op("cross_entropy_with_softmax", "softmax_with_cross_entropy input=Logits -> Softmax Loss")
def _cross_entropy(
    input: Tensor,
    label: Tensor,
    *,
    soft_label: Bool = False,
    use_softmax: Bool = True,
    numeric_stable_mode: Bool = True,
    ignore_index: I32 = -100,
    axis: I32 = -1,
) -> tuple[Tensor, Tensor]:
    logs = ops.log_softmax(widened(input), axis) if use_softmax else widened(input).log()
    if soft_label:
        chosen = ops.where(label == 0, 0.0, label * logs).sum(axis, keepdim=True)
    else:
        chosen = _chosen(
            logs, label if label.ndim == logs.ndim else label.unsqueeze(axis), ignore_index, axis
        )
    return logs.exp().astype(input.dtype), -chosen.astype(input.dtype)


@writes("cross_entropy_with_softmax")
def _write_cross_entropy(logits: Tensor, label: Tensor, use_softmax: bool, *options: Any) -> Tensor:
    ignore_index, smoothing, mean, _ = options
    logs = ops.log_softmax(widened(logits)) if use_softmax else widened(logits).log().clip(-1e20)
    if label.dtype.is_floating_point:
        label = label * (1 - smoothing) + smoothing / ops.sizes_of(label)[-1]
        losses = -ops.where(label == 0, 0.0, label * logs).sum(-1)
        return losses.mean() if mean else losses
    label = label.reshape([*ops.sizes_of(logits)[:-1], 1])
    counts, losses = label != ignore_index, -_chosen(logs, label, ignore_index, -1)
    if smoothing:
        losses = losses * (1 - smoothing) - ops.where(counts, logs.mean(-1, True), 0.0) * smoothing
    return losses.mean() if mean else losses.squeeze(-1)


@writes("mean_by_weight")
def _write_mean_by_weight(x: Tensor, weight: Tensor) -> Tensor:
    total = widened(weight).sum()
    return widened(x).sum() / ops.where(total == 0, 1, total)


@paddle_op("label_smooth", "label_smooth label=X")
def _label_smooth(label: Tensor, prior_dist: Tensor | None = None, *, epsilon: F32 = 0.0) -> Tensor:
    prior = 1 / ops.sizes_of(label)[-1] if prior_dist is None else prior_dist.flatten()
    return label * (1 - epsilon) + prior * epsilon


@paddle_op("nll_loss", "nll_loss input=X")
def _nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: I64 = -100,
    reduction: Str = "mean",
) -> Tensor:
    return ops.nll_loss(input, label, weight, ignore_index, reduction)


@writes("nll_loss")
def _write_nll_loss(
    x: Tensor, label: Tensor, weight: Any, ignore_index: int, reduction: str
) -> Any:
    label = label if label.ndim == x.ndim else label.unsqueeze(1)
    shares = (label != ignore_index).astype(widened(x).dtype)
    shares = shares if weight is None else shares * weight[ops.where(shares == 0, 0, label)]
    losses = (-_chosen(x, label, ignore_index, 1) * shares).squeeze(1)
    return (
        ops.mean_by_weight(losses, shares) if reduction == "mean" else _reduced(losses, reduction)
    )


@paddle_op("bce_loss", "bce_loss input=X")
def _bce_loss(input: Tensor, label: Tensor) -> Tensor:
    return ops.binary_cross_entropy(input, label, None, "none")


writes("bce_loss")(
    lambda x, label, weight, reduction: _reduced(
        _weighted(_bce_loss(widened(x), widened(label)), weight), reduction
    )
)


def _logistic(x: Tensor, label: Tensor, pos_weight: Tensor | None) -> Tensor:
    x = widened(x)
    losses = -_weighted(label, pos_weight) * ops.log_sigmoid(x) - (1 - label) * ops.log_sigmoid(-x)
    return ops.where(label == _IGNORED_BINARY_LABEL, 0.0, losses)


@paddle_op()
def _sigmoid_cross_entropy_with_logits(
    x: Tensor,
    label: Tensor,
    pos_weight: Tensor | None = None,
    *,
    normalize: Bool = False,
    ignore_index: I32 = _IGNORED_BINARY_LABEL,
) -> Tensor:
    losses = (1 - label) * widened(x) - _weighted(ops.log_sigmoid(widened(x)), pos_weight)
    losses = ops.where(label == ignore_index, 0.0, losses)
    return (losses / (label != ignore_index).sum().clip(1) if normalize else losses).astype(x.dtype)


writes("sigmoid_cross_entropy_with_logits")(
    lambda x, label, weight, reduction, pos_weight: _reduced(
        _weighted(_logistic(x, label, pos_weight), weight), reduction
    )
)


@paddle_op("kldiv_loss", "kldiv_loss label=Target -> Loss")
def _kldiv_loss(
    x: Tensor, label: Tensor, *, reduction: Str = "mean", log_target: Bool = False
) -> Any:
    return ops.kl_div(x, label, reduction, log_target)


writes("kldiv_loss")(lambda x, label, *options: _kldiv_loss(widened(x), widened(label), *options))


@paddle_op("huber_loss", "huber_loss input=X label=Y")
def _huber_loss(input: Tensor, label: Tensor, *, delta: F32) -> tuple[Tensor, Unused]:
    return ops.smooth_l1_loss(input, label, "none", delta), Unused(input.dtype)


@writes("huber_loss")
def _write_huber_loss(
    x: Tensor, label: Tensor, reduction: str, delta: float, is_huber: bool
) -> Any:
    gap = (widened(x) - label).abs()
    losses = ops.where(gap < delta, gap.square() / 2, (gap - delta / 2) * delta)
    return _reduced(losses if is_huber else losses / delta if delta else gap, reduction)


both_ways(
    "log_loss",
    "log_loss input=Predicted label=Labels -> Loss",
    input=Tensor,
    label=Tensor,
    epsilon=F32,
)
writes("mse_loss")(lambda x, label, reduction: _reduced((widened(x) - label).square(), reduction))
writes("l1_loss")(lambda x, label, reduction: _reduced((widened(x) - label).abs(), reduction))
writes("triplet_hinge")(lambda near, far, margin, how: _reduced(ops.relu(near - far + margin), how))
writes("margin_ranking_loss")(
    lambda x, y, label, margin, how: _reduced(ops.relu(margin - label * (widened(x) - y)), how)
)
writes("soft_margin_loss")(
    lambda x, label, how: _reduced(-ops.log_sigmoid(widened(x) * label.astype(x.dtype)), how)
)


@writes("sigmoid_focal_loss")
def _write_focal_loss(x: Tensor, label: Tensor, normalizer: Any, *options: Any) -> Tensor:
    alpha, gamma, reduction = options
    miss = label * (-x).sigmoid() + (1 - label) * x.sigmoid()
    losses = (alpha * label + (1 - alpha) * (1 - label)) * miss**gamma
    losses = losses * _logistic(x, label, None)
    return _reduced(losses if normalizer is None else losses / normalizer, reduction)
