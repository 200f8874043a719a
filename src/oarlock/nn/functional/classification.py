"""Cross-entropy, with Paddle's shapes and its conventions for the mean."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_number
from oarlock.core.keywords import with_other_spellings
from oarlock.core.sizes import could_match
from oarlock.core.tensor import Tensor


@with_other_spellings
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """The cross-entropy of logits (or, without `use_softmax`, probabilities) along `axis`.

    Hard labels are whole numbers, without the class axis or with it as 1. Soft labels have the
    input's shape. As in Paddle, the mean under a negative `ignore_index` and no `weight` divides by
    all rows, ignored ones too; otherwise it divides by the weight of the rows that count.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
    smoothing = max(checked_number("label_smoothing", label_smoothing, at_most=1), 0.0)
    is_soft = label.dtype.is_floating_point
    if is_soft and not (soft_label or smoothing or could_match(label.shape, input.shape)):
        label, is_soft = label.astype("int64"), False
    _check_label(input, label, axis, is_soft, soft_label, smoothing, ignore_index)
    axis %= input.ndim
    keeps_axis = label.ndim == input.ndim or smoothing > 0

    if axis != input.ndim - 1:
        input = input.moveaxis(axis, -1)
    if label.ndim == input.ndim:
        label = label.moveaxis(axis, -1) if is_soft else label.squeeze(axis)
    is_plain_mean = reduction == "mean" and weight is None and (is_soft or ignore_index < 0)
    loss = ops.cross_entropy_with_softmax(
        input, label, use_softmax, ignore_index, smoothing, is_plain_mean
    )
    if is_plain_mean:
        return loss

    if weight is not None:
        if weight.shape != input.shape[-1:]:
            raise ValueError(f"weight has shape {list(weight.shape)} for {input.shape[-1]} classes")
        with casting(None):
            weight = _row_weight(weight, label, ignore_index, smoothing)
        loss = loss * weight
    if reduction == "none":
        return loss.unsqueeze(axis) if keeps_axis else loss
    if reduction == "sum":
        return loss.sum()
    return ops.mean_by_weight(loss, label != ignore_index if weight is None else weight)


def _check_label(
    input: Tensor,
    label: Tensor,
    axis: int,
    is_soft: bool,
    soft_label: bool,
    smoothing: float,
    ignore_index: int,
) -> None:
    shape = list(input.shape)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for an input of shape {shape}")
    if is_soft != soft_label and not smoothing:
        raise TypeError(
            f"soft_label={soft_label} needs {'floating' if soft_label else 'integer'} labels, "
            f"got {label.dtype}"
        )
    if is_soft and ignore_index >= 0:
        raise ValueError("ignore_index cannot be used with soft labels")
    axis %= len(shape)
    before, after = shape[:axis], shape[axis + 1 :]
    allowed = [shape] if is_soft else [before + after, [*before, 1, *after]]
    if not any(could_match(label.shape, each) for each in allowed):
        raise ValueError(
            f"for an input of shape {shape} with classes on axis {axis}, the label's shape must be "
            f"{' or '.join(map(str, allowed))}, got {list(label.shape)}"
        )


def _row_weight(weight: Tensor, label: Tensor, ignore_index: int, smoothing: float) -> Tensor:
    """Each row's weight: the classes' weights, averaged under the smoothed label."""

    def smoothed(chosen: Tensor) -> Tensor:
        return chosen * (1 - smoothing) + weight.mean() * smoothing if smoothing else chosen

    if label.dtype.is_floating_point:
        return smoothed((label * weight).sum(-1))
    is_ignored = label == ignore_index
    return smoothed(weight[label.masked_fill(is_ignored, 0)]).masked_fill(is_ignored, 0)
