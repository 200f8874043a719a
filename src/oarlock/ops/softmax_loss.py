"""The ops behind `cross_entropy`."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES, as_dtype, wide_type
from oarlock.core.op import OPS, Casts, Precision
from oarlock.core.typing import DTypeLike
from oarlock.kernels.softmax_loss import mean_softmax_loss, probability_loss, softmax_loss
from oarlock.ops.ranges import class_or_ignored
from oarlock.ops.sizing import Shape, Shaped, per_row


@internal_op(
    # Trainers list the last, which is Paddle's parallel form, to keep the loss in float32.
    legacy=(
        "softmax_with_cross_entropy",
        "cross_entropy",
        "cross_entropy2",
        "c_softmax_with_cross_entropy",
    ),
    precision=Precision.FLOAT32_AT_O1,
    casts=Casts.RESULT,
    sizes=per_row,
    backward=True,
)
def cross_entropy_with_softmax(
    logits: torch.Tensor,
    label: torch.Tensor,
    use_softmax: bool,
    ignore_index: int,
    smoothing: float,
    mean: bool,
    out_dtype: DTypeLike | None = None,
) -> torch.Tensor:
    """The loss of each row of the last axis, or their mean. Only a soft label has that axis.

    Half logits are not widened for a float32 result, so backward keeps them in 16 bits.
    """
    result_type = logits.dtype if out_dtype is None else as_dtype(out_dtype).torch_type
    if result_type in HALF_TYPES:
        logits = logits.to(result_type)
    rows, classes = logits.shape[:-1], logits.shape[-1]
    # A recorded call could not be checked while its sizes were unknown.
    if label.shape != (logits.shape if label.is_floating_point() else rows):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(logits.shape)}")
    if label.requires_grad:
        label = label.detach()  # As in Paddle, a teacher is not trained through its soft labels.
    if len(rows) != 1:
        logits = logits.reshape(-1, classes)
        label = label.reshape(-1, classes) if label.is_floating_point() else label.reshape(-1)
    if not label.is_floating_point():
        label = label if label.dtype is torch.int64 else label.long()
        label = class_or_ignored(label, classes, ignore_index)
    if mean and use_softmax:
        loss = mean_softmax_loss(logits, label, ignore_index, smoothing)
    else:
        by_row = softmax_loss if use_softmax else probability_loss
        loss = by_row(logits, label, ignore_index, smoothing)
        loss = loss.mean() if mean else loss.reshape(rows)
    return loss if loss.dtype is result_type else loss.to(result_type)


def _head_shapes(
    seed: Shaped, wanted: Sequence[str], x: Shaped, weight: Shaped, bias: Shaped | None
) -> list[Shape]:
    operands = {"x": x, "weight": weight, "bias": bias or x}
    return [seed.shape, *(operands[name].shape for name in wanted)]


@internal_op(precision=Precision.EXEMPT, one_dtype=True, sizes=_head_shapes)
def linear_cross_entropy(
    seed: torch.Tensor,
    wanted: Sequence[str],
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    label: torch.Tensor,
    use_softmax: bool,
    ignore_index: int,
    smoothing: float,
    mean: bool,
    out_dtype: DTypeLike | None,
) -> list[torch.Tensor]:
    """A linear layer's loss, and then the `wanted` gradients for that loss's `seed`."""
    options = (label, use_softmax, ignore_index, smoothing, mean, out_dtype)
    logits = OPS["linear"].kernel(x, weight.mT if is_transposed else weight, bias)
    rows = logits.reshape(*label.shape, logits.size(-1))
    loss = OPS["cross_entropy_with_softmax"].kernel(rows, *options)
    (grad,) = OPS["cross_entropy_with_softmax_backward"].kernel(seed, ["logits"], rows, *options)
    backward = OPS["linear_backward"].kernel
    return [loss, *backward(grad.view(logits.shape), x, weight, wanted, is_transposed)]


@internal_op(precision=Precision.EXEMPT)
def mean_by_weight(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`sum(x) / sum(weight)`, or 0 for no weight at all. The sums may exceed the range of half."""
    if not x.numel():
        return x.mean()  # NaN, with a gradient of the right shape.
    wide = wide_type(x.dtype)
    total = weight.sum(dtype=wide)
    return (x.sum(dtype=wide) / total.masked_fill(total == 0, 1)).to(x.dtype)
