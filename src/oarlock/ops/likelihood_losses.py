"""More losses on probabilities and likelihoods. `losses.py` gives the conventions."""

from __future__ import annotations

import functools
import math

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import require
from oarlock.core.errors import checked_number
from oarlock.core.op import Precision
from oarlock.ops.losses import check_ids, reduced, widened_floats, widened_pair
from oarlock.ops.ranges import one_of_classes
from oarlock.ops.sizing import broadcast

_loss = functools.partial(internal_op, precision=Precision.FLOAT32_AT_O1)


@_loss(sizes=broadcast)
def log_loss(input: torch.Tensor, label: torch.Tensor, epsilon: float = 1e-4) -> torch.Tensor:
    """Each binary cross entropy of probabilities, with `epsilon` added inside the logarithms."""
    x, y, dtype = widened_pair(input, label.detach())
    return (-y * (x + epsilon).log() - (1 - y) * (1 - x + epsilon).log()).to(dtype)


@_loss(sizes=broadcast)
def sigmoid_focal_loss(
    logit: torch.Tensor,
    label: torch.Tensor,
    normalizer: torch.Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
) -> torch.Tensor:
    """The binary cross entropy times `(1 - p) ** gamma`, where `p` is the label's probability.

    Positives weigh `alpha` and negatives `1 - alpha`. `normalizer` divides the result.
    """
    checked_number("alpha", alpha, at_least=0, at_most=1)
    if normalizer is not None and normalizer.ndim > 1:
        raise ValueError(f"normalizer must have one axis or none, got {list(normalizer.shape)}")
    x, y, dtype = widened_pair(logit, label)
    # Below a power of 1, a miss of exactly zero would have an infinite gradient.
    miss = (y * (-x).sigmoid() + (1 - y) * x.sigmoid()).clamp_min(torch.finfo(x.dtype).tiny)
    weights = (alpha * y + (1 - alpha) * (1 - y)) * miss**gamma
    # As in Paddle, the label gets a gradient only through the weights.
    losses = weights * F.binary_cross_entropy_with_logits(x, y.detach(), reduction="none")
    return reduced(losses if normalizer is None else losses / normalizer, reduction, dtype)


@_loss(sizes=broadcast)
def poisson_nll_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
) -> torch.Tensor:
    """`rate - label * log(rate)`. The input is the rate's logarithm, or else `rate - epsilon`.

    `full` adds Stirling's estimate of `log(label!)`.
    """
    checked_number("epsilon", epsilon, above=0)
    if input.shape != label.shape:
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    x, y, dtype = widened_pair(input, label)
    losses = x.exp() - y * x if log_input else x - y * (x + epsilon).log()
    if full:
        count = y.clamp_min(1)
        stirling = count * count.log() - count + (2 * math.pi * count).log() / 2
        losses = losses + torch.where(y > 1, stirling, 0.0)
    return reduced(losses, reduction, dtype)


@_loss(sizes=lambda input, label: broadcast(input, label))
def gaussian_nll_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    variance: torch.Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
) -> torch.Tensor:
    """`(log(variance) + (input - label) ** 2 / variance) / 2`. `full` adds the constant term.

    The variance is raised to `epsilon`. It may lack the last axis, or have it as 1.
    """
    if input.ndim and variance.shape == input.shape[:-1]:
        variance = variance.unsqueeze(-1)
    if variance.shape not in (input.shape, (*input.shape[:-1], 1)):
        raise ValueError(f"variance {list(variance.shape)} does not fit {list(input.shape)}")
    require(~(variance < 0), ValueError, "variance has negative entries")
    x, y, dtype = widened_pair(input, label)
    variance = variance.to(x.dtype)
    # A raised variance keeps its gradient, so that it can recover.
    variance = variance.detach().clamp_min(epsilon) + (variance - variance.detach())
    losses = (variance.log() + (x - y).square() / variance) / 2
    return reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction, dtype)


@_loss()
def dice_loss(input: torch.Tensor, label: torch.Tensor, epsilon: float = 1e-5) -> torch.Tensor:
    """One minus each sample's Dice coefficient, averaged. `label` has the last axis as 1."""
    check_ids("label", label)
    if input.ndim < 2 or label.shape != (*input.shape[:-1], 1):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    x = widened_floats(input)
    overlap = x.gather(-1, one_of_classes(label, x.shape[-1])).flatten(1).sum(1)
    total = x.flatten(1).sum(1) + label.shape[1:].numel()
    return reduced(1 - 2 * overlap / (total + epsilon), "mean", input.dtype)


@_loss()
def npair_loss(
    anchor: torch.Tensor, positive: torch.Tensor, labels: torch.Tensor, l2_reg: float = 0.002
) -> torch.Tensor:
    """The cross entropy of each anchor picking the positives of its label, by dot product.

    It adds `l2_reg / 4` times the mean squared norms of both.
    """
    x, y, dtype = widened_pair(anchor, positive)
    labels = labels.reshape(len(x), 1)
    matches = (labels == labels.T).to(x.dtype)
    losses = F.cross_entropy(x @ y.T, matches / matches.sum(1, keepdim=True), reduction="none")
    return reduced(losses + l2_reg / 4 * (x.square() + y.square()).sum(1), "mean", dtype)
