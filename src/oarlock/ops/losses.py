"""Elementwise losses, and one-hot labels.

A loss is computed and reduced in float32 or wider, and rounded once to its inputs' common dtype.
`reduction` is 'mean', 'sum' or 'none'.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import is_deferred, require
from oarlock.core.dtypes import dtype_label, wide_type
from oarlock.core.errors import checked_number
from oarlock.core.op import Precision
from oarlock.ops.ranges import class_or_ignored, one_of_classes
from oarlock.ops.sizing import agreed, broadcast, with_size

REDUCTIONS = ("mean", "sum", "none")
_IGNORED_BINARY_LABEL = -100


@internal_op(precision=Precision.FLOAT32_AT_O1, sizes=broadcast)
def mse_loss(input: torch.Tensor, label: torch.Tensor, reduction: str = "mean") -> torch.Tensor:
    """`(input - label) ** 2`. The two broadcast."""
    errors, dtype = _errors(input, label)
    return reduced(errors.square(), reduction, dtype)


@internal_op(precision=Precision.FLOAT32_AT_O1, sizes=broadcast)
def l1_loss(input: torch.Tensor, label: torch.Tensor, reduction: str = "mean") -> torch.Tensor:
    """`abs(input - label)`. The two broadcast."""
    errors, dtype = _errors(input, label)
    return reduced(errors.abs(), reduction, dtype.to_real())


@internal_op(
    ir_name="huber_loss",
    legacy="smooth_l1_loss",
    precision=Precision.FLOAT32_AT_O1,
    sizes=broadcast,
)
def smooth_l1_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
) -> torch.Tensor:
    """`error ** 2 / 2` up to `delta`, and linear beyond. `is_huber=False` divides by `delta`."""
    x, y, dtype = widened_pair(input, label)
    x, y = torch.broadcast_tensors(x, y)
    limit = checked_number("delta", delta, at_least=0)
    if is_huber:
        losses = F.huber_loss(x, y, "none", limit) if limit else (x - y).abs() * 0
    else:
        losses = F.smooth_l1_loss(x, y, reduction="none", beta=limit)
    return reduced(losses, reduction, dtype)


@internal_op(ir_name="bce_loss", precision=Precision.FLOAT32_AT_O1, sizes=broadcast)
def binary_cross_entropy(
    input: torch.Tensor,
    label: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
) -> torch.Tensor:
    """`-label * log(input) - (1 - label) * log(1 - input)`, each logarithm floored at -100.

    As in Paddle, `label` gets no gradient.
    """
    x, y, dtype = widened_pair(input, label.detach())
    if is_deferred(x.device):
        is_probability = (x >= 0) & (x <= 1)
        require(is_probability, ValueError, "binary_cross_entropy takes inputs between 0 and 1")
        x = x.where(is_probability, 0)
    # PyTorch refuses a label outside [0, 1], such as an overlap that rounding put just above 1.
    if_one, if_zero = (
        F.binary_cross_entropy(x, torch.full_like(y, each), reduction="none") for each in (1, 0)
    )
    losses = y * if_one + (1 - y) * if_zero
    return reduced(losses if weight is None else losses * weight, reduction, dtype)


@internal_op(
    ir_name="sigmoid_cross_entropy_with_logits", precision=Precision.FLOAT32_AT_O1, sizes=broadcast
)
def binary_cross_entropy_with_logits(
    logit: torch.Tensor,
    label: torch.Tensor,
    weight: torch.Tensor | None = None,
    reduction: str = "mean",
    pos_weight: torch.Tensor | None = None,
) -> torch.Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`. `pos_weight` multiplies the positive term.

    A label of -100 gives a loss of zero, which still counts towards the mean.
    """
    x, y, dtype = widened_pair(logit, label.detach())
    pos_weight = None if pos_weight is None else pos_weight.detach().to(x.dtype)
    losses = F.binary_cross_entropy_with_logits(x, y, reduction="none", pos_weight=pos_weight)
    losses = losses.masked_fill(y == _IGNORED_BINARY_LABEL, 0.0)
    return reduced(losses if weight is None else losses * weight, reduction, dtype)


@internal_op(ir_name="kldiv_loss", precision=Precision.FLOAT32_AT_O1, sizes=broadcast)
def kl_div(
    input: torch.Tensor, label: torch.Tensor, reduction: str = "mean", log_target: bool = False
) -> torch.Tensor:
    """`label * (log(label) - input)`, or zero where `label` is not positive.

    `log_target` takes the labels as logarithms. 'batchmean' divides the sum by the batch size.
    As in Paddle, `label` gets no gradient.
    """
    check_reduction(reduction, (*REDUCTIONS, "batchmean"))
    x, y, dtype = widened_pair(input, label.detach())
    impossible = y == -torch.inf if log_target else y <= 0
    y = y.masked_fill(impossible, 1.0)
    losses = y.exp() * (y - x) if log_target else y * (y.log() - x)
    losses = losses.masked_fill(impossible, 0.0)
    if reduction == "batchmean":
        losses, reduction = torch.atleast_1d(losses).unsqueeze(-1).flatten(1).sum(1), "mean"
    return reduced(losses, reduction, dtype)


@internal_op(
    precision=Precision.FLOAT32_AT_O1,
    sizes=lambda input, label: tuple(map(agreed, with_size(input.shape, 1), label.shape)),
)
def nll_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    weight: torch.Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> torch.Tensor:
    """`-input[label]`, with classes on axis 1, times the class's `weight`.

    The mean divides by the total weight of the labels not ignored, and is zero if all are.
    """
    check_reduction(reduction)
    check_ids("label", label)
    if input.ndim == 2 and label.shape[1:] == (1,):
        label = label.squeeze(1)
    if input.ndim < 2 or label.shape != (input.shape[0], *input.shape[2:]):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    # Picking a half value loses nothing, so only what was picked is widened.
    label = class_or_ignored(label.long(), input.shape[1], ignore_index)
    losses = F.nll_loss(input, label, ignore_index=ignore_index, reduction="none")
    losses = losses.to(wide_type(input.dtype))
    counted = shares = label != ignore_index
    if weight is not None:
        if weight.shape != input.shape[1:2]:
            raise ValueError(f"weight must have shape [{input.shape[1]}], got {list(weight.shape)}")
        shares = weight.detach().to(losses.dtype)[label * counted] * counted
        losses = losses * shares
    if reduction == "mean":
        total = shares.sum()
        losses, reduction = losses.sum() / total.masked_fill(total == 0, 1), "none"
    return reduced(losses, reduction, input.dtype)


@internal_op(
    legacy="one_hot_v2",
    precision=Precision.EXEMPT,
    sizes=lambda x, num_classes: (*x.shape, num_classes),
)
def one_hot(x: torch.Tensor, num_classes: int) -> torch.Tensor:
    """Adds a last axis of float32 zeros with a one at each id."""
    check_ids("x", x)
    zeros = x.new_zeros((*x.shape, int(num_classes)), dtype=torch.float32)
    return zeros.scatter_(-1, one_of_classes(x, int(num_classes)).unsqueeze(-1), 1.0)


def check_reduction(reduction: str, known: Sequence[str] = REDUCTIONS) -> None:
    if reduction not in known:
        raise ValueError(f"reduction must be one of {known}, got {reduction!r}")


def check_ids(name: str, ids: torch.Tensor) -> None:
    if ids.is_floating_point() or ids.is_complex() or ids.dtype is torch.bool:
        raise TypeError(f"{name} must hold integers, got {dtype_label(ids.dtype)}")


def widened_floats(x: torch.Tensor) -> torch.Tensor:
    """`x` in the type that arithmetic on it accumulates in."""
    if not x.is_floating_point():
        raise TypeError(f"this loss needs a floating input, got {dtype_label(x.dtype)}")
    return x.to(wide_type(x.dtype))


def widened_pair(
    x: torch.Tensor, y: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.dtype]:
    """Both in the type that arithmetic on them accumulates in, and their common dtype."""
    if not (x.is_floating_point() and y.is_floating_point()):
        got = f"{dtype_label(x.dtype)} and {dtype_label(y.dtype)}"
        raise TypeError(f"this loss needs a floating input and label, got {got}")
    dtype = torch.promote_types(x.dtype, y.dtype)
    return x.to(wide_type(dtype)), y.to(wide_type(dtype)), dtype


def _errors(x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.dtype]:
    """`x - y`, and the dtype of a loss on it. Integers and complex numbers have errors too."""
    if x.dtype is y.dtype and (x.is_complex() or x.dtype in (torch.int32, torch.int64)):
        return x - y, x.dtype
    x, y, dtype = widened_pair(x, y)
    return x - y, dtype


def reduced(losses: torch.Tensor, reduction: str, dtype: torch.dtype) -> torch.Tensor:
    check_reduction(reduction)
    if reduction == "mean":
        if not (losses.is_floating_point() or losses.is_complex()):
            raise TypeError(f"a mean loss needs a floating input, got {dtype_label(losses.dtype)}")
        losses = losses.mean()
    return (losses.sum() if reduction == "sum" else losses).to(dtype)
