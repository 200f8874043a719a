"""The losses that are written in other ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.classification import cross_entropy
from oarlock.nn.functional.common import widened
from oarlock.nn.functional.linear import embedding

# Paddle clips a tree node's logit to this.
_LOGIT_LIMIT = 40.0


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Each `(input - label) ** 2`."""
    return ops.mse_loss(input, label, "none")


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Tensor:
    """Gives the share `epsilon` of one-hot labels to `prior_dist`, or to all classes evenly."""
    epsilon = checked_number("epsilon", epsilon, at_least=0, at_most=1)
    if not label.dtype.is_floating_point:
        raise TypeError(f"label_smooth needs floating one-hot labels, got {label.dtype}")
    if prior_dist is not None:
        return label * (1 - epsilon) + prior_dist.detach().flatten() * epsilon
    if 0 in label.shape:
        return label * (1 - epsilon)
    classes = label.shape[-1] if label.shape[-1] != -1 else ops.shape(label)[-1].astype(label.dtype)
    return label * (1 - epsilon) + epsilon / classes


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Each row's `cross_entropy`, with `axis` kept as 1. It is always computed stably."""
    if label.ndim < logits.ndim:
        label = label.unsqueeze(axis)
    ignored = -100 if soft_label else ignore_index
    loss = cross_entropy(logits, label, None, ignored, "none", soft_label, axis)
    return (loss, ops.softmax(logits, axis)) if return_softmax else loss


def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `pairwise_distance` of `p` and `epsilon`."""

    def distance(x: Tensor, y: Tensor) -> Tensor:
        return ops.pairwise_distance(x, y, p, epsilon)

    return triplet_margin_with_distance_loss(
        input, positive, negative, distance, margin, swap, reduction
    )


def triplet_margin_with_distance_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """`max(0, d(input, positive) - d(input, negative) + margin)`. `d` is Euclidean by default.

    `swap` measures the negative from the positive instead, where that is nearer.
    """
    margin = checked_number("margin", margin, at_least=0)
    if not all(could_match(input.shape, each.shape) for each in (positive, negative)):
        shapes = [list(each.shape) for each in (input, positive, negative)]
        raise ValueError(f"input, positive and negative must have one shape, got {shapes}")
    distance = distance_function or ops.pairwise_distance
    near, far = distance(input, positive), distance(input, negative)
    if swap:
        far = ops.minimum(far, distance(positive, negative))
    return ops.triplet_hinge(near, far, margin, reduction)


def hsigmoid_loss(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    weight: Tensor,
    bias: Tensor | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_sparse: bool = False,
    name: str | None = None,
) -> Tensor:
    """The binary cross entropies along each label's path down a tree, summed, as [batch, 1].

    Each node has a row of `weight`. The tree is the complete one, unless `path_table` lists each
    path's nodes, padded with -1, and `path_code` its turns. As in Paddle, a path counts `log(2)`
    for each node that it is short of the longest.
    """
    if (path_table is None) != (path_code is None):
        raise ValueError("give both path_table and path_code, or neither")
    if path_table is None or path_code is None:
        path_table, path_code = _paths_in_complete_tree(label, num_classes)
    is_node = path_table >= 0
    nodes = path_table.masked_fill(~is_node, 0)
    with casting(None):
        rows = widened(embedding(nodes, weight, sparse=is_sparse))
        logits = (rows * widened(input).unsqueeze(1)).sum(-1)
        if bias is not None:
            logits = logits + widened(bias).flatten()[nodes]
        logits = logits.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT).masked_fill(~is_node, 0.0)
        losses = ops.softplus(logits) - logits * path_code.astype(logits.dtype)
        return losses.sum(1, keepdim=True).astype(input.dtype)


def _paths_in_complete_tree(label: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Numbered from 1 at the root, node n has the parent n // 2, and the leaves follow the rest."""
    depth = (checked_integer("num_classes", classes, at_least=2) - 1).bit_length()
    label = label.astype("int64").reshape([-1, 1])
    # A negative label becomes one too large, which the lookup refuses.
    leaves = label.masked_fill(label < 0, classes) + classes
    below = ops.concat([leaves // 2**level for level in range(depth)], 1)
    return below // 2 - 1, below % 2


def margin_cross_entropy(
    logits: Tensor,
    label: Tensor,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
    group: Any = None,
    return_softmax: bool = False,
    reduction: str | None = "mean",
) -> Any:
    """The ArcFace family: the cross entropy of cosines times `scale`, with a margin at the label.

    There, `cos(t)` becomes `cos(margin1 * t + margin2) - margin3`.
    """
    _check_classes_are_local(group)
    logits = ops.with_angular_margin(logits, label, margin1, margin2, margin3) * scale
    loss = cross_entropy(logits, label.reshape([-1, 1]), reduction=reduction or "none")
    return (loss, ops.softmax(logits)) if return_softmax else loss


def class_center_sample(
    label: Tensor, num_classes: int, num_samples: int, group: Any = None
) -> tuple[Tensor, Tensor]:
    """Chooses the labels' classes, and others at random up to `num_samples` in all.

    Returns the labels as positions among the chosen classes, and those classes.
    """
    _check_classes_are_local(group)
    return ops.class_center_sample(label, num_classes, num_samples)


def _check_classes_are_local(group: Any) -> None:
    if group is None and torch.distributed.is_initialized():
        processes = torch.distributed.get_world_size()
    else:
        processes = group.nranks if group else 1
    if processes > 1:
        raise NotImplementedError(
            "classes cannot be split among processes; if each has them all, pass group=False"
        )
