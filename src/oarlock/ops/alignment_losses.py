"""Losses that sum over the alignments of a sequence with its labels: CTC and the transducer's.

Both take logits or log-probabilities. `losses.py` gives the other conventions.
"""

from __future__ import annotations

import torch
import torch.nn.functional as F

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import within
from oarlock.core.op import Precision
from oarlock.ops.losses import check_ids, reduced, widened_floats

# The log-probability of what cannot happen. Minus infinity would give gradients of NaN.
_IMPOSSIBLE = -1e30


@internal_op(
    ir_name="warpctc",
    legacy="ctc_loss",
    precision=Precision.FLOAT32_AT_O1,
    sizes=lambda log_probs: log_probs.shape[1:2],
)
def ctc_loss(
    log_probs: torch.Tensor,
    labels: torch.Tensor,
    input_lengths: torch.Tensor,
    label_lengths: torch.Tensor,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> torch.Tensor:
    """The CTC loss of [time, batch, classes] scores, for padded [batch, length] labels.

    The mean is of each loss over its number of labels. `norm_by_times` divides each sample's
    gradient, not its loss, by its time. As in Paddle, a sample whose labels cannot fit in its time
    has a loss of 0, whatever `zero_infinity` is.
    """
    if log_probs.ndim != 3:
        raise ValueError(f"the scores must be [time, batch, classes], got {list(log_probs.shape)}")
    time, batch, classes = log_probs.shape
    labels, times, counts = _checked(
        labels, input_lengths, label_lengths, (batch, time, classes), blank
    )
    scores = widened_floats(log_probs).log_softmax(-1)
    if scores.is_meta:
        losses = scores.sum((0, 2))
    else:
        scores = scores.masked_fill(scores.isneginf(), -torch.inf)  # Their gradient would be NaN.
        losses = F.ctc_loss(scores, labels, times, counts, blank, "none", zero_infinity=True)
    if norm_by_times:
        losses = _with_gradient_times(losses, 1 / times.clamp_min(1).to(losses.dtype))
    losses = losses / counts.clamp_min(1) if reduction == "mean" else losses
    return reduced(losses, reduction, log_probs.dtype)


@internal_op(
    ir_name="warprnnt",
    legacy="rnnt_loss",
    precision=Precision.FLOAT32_AT_O1,
    sizes=lambda input: input.shape[:1],
)
def rnnt_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    input_lengths: torch.Tensor,
    label_lengths: torch.Tensor,
    blank: int = 0,
    fastemit_lambda: float = 0.001,
    reduction: str = "mean",
) -> torch.Tensor:
    """The transducer loss of [batch, time, labels + 1, classes] scores.

    `fastemit_lambda` raises the gradient of emitting a label by that share, and leaves the loss.
    """
    if input.ndim != 4 or label.shape[1:] != (input.shape[2] - 1,):
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    batch, time, _, classes = input.shape
    label, times, counts = _checked(
        label, input_lengths, label_lengths, (batch, time, classes), blank, least_time=1
    )
    scores = widened_floats(input).log_softmax(-1)
    if scores.is_meta:
        return reduced(scores.sum((1, 2, 3)), reduction, input.dtype)
    emits = scores[:, :, :-1].gather(3, label[:, None, :, None].expand(-1, time, -1, 1)).squeeze(3)
    emits = _with_gradient_times(emits.clamp_min(_IMPOSSIBLE), 1 + fastemit_lambda)
    waits = scores[..., blank].clamp_min(_IMPOSSIBLE)
    samples, last = torch.arange(batch, device=times.device), times - 1
    ends = _reached(waits, emits)[samples, last + counts, counts] + waits[samples, last, counts]
    return reduced((-ends).masked_fill(ends <= _IMPOSSIBLE, torch.inf), reduction, input.dtype)


def _reached(waits: torch.Tensor, emits: torch.Tensor) -> torch.Tensor:
    """At [sample, t + u, u], the log-probability of having emitted `u` labels by frame `t`.

    Each such diagonal follows from the one before. A frame at a time would take differences of
    running sums, which lose every digit beside a masked score.
    """
    _, time, width = waits.shape
    emitted = torch.arange(width, device=waits.device)
    # Cells before the first frame stay impossible, and nothing reads those after the last.
    frames = torch.arange(time + width - 2, device=waits.device)[:, None] - emitted
    frames = frames.clamp(0, time - 1)
    waits, emits = waits[:, frames, emitted], emits[:, frames[:, :-1], emitted[:-1]]
    reached = [F.pad(waits.new_zeros(len(waits), 1), (0, width - 1), value=_IMPOSSIBLE)]
    for wait, emit in zip(waits.unbind(1), emits.unbind(1), strict=True):
        by_emitting = F.pad(reached[-1][:, :-1] + emit, (1, 0), value=_IMPOSSIBLE)
        reached.append(torch.stack((reached[-1] + wait, by_emitting)).logsumexp(0))
    return torch.stack(reached, 1)


def _with_gradient_times(x: torch.Tensor, factor: torch.Tensor | float) -> torch.Tensor:
    return x.detach() + (x - x.detach()) * factor


def _checked(
    labels: torch.Tensor,
    times: torch.Tensor,
    counts: torch.Tensor,
    sizes: tuple[int, int, int],
    blank: int,
    least_time: int = 0,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The three in int64, with zeros for the labels' padding. `sizes` is batch, time, classes."""
    batch, time, classes = sizes
    named = {"labels": labels, "input_lengths": times, "label_lengths": counts}
    for name, each in named.items():
        check_ids(name, each)
    if labels.ndim != 2 or not len(labels) == times.numel() == counts.numel() == batch:
        shapes = {name: list(each.shape) for name, each in named.items()}
        raise ValueError(f"a batch of {batch} needs as many rows of labels and lengths: {shapes}")
    if not 0 <= blank < classes:
        raise ValueError(f"blank must be one of the {classes} classes, got {blank}")
    times, counts = (each.flatten().to(labels.device, torch.int64) for each in (times, counts))
    labels = labels.long() * (torch.arange(labels.shape[1], device=labels.device) < counts[:, None])

    def between(name: str, values: torch.Tensor, low: int, high: int) -> torch.Tensor:
        message = f"{name} must be between {low} and {high}, got {{}}"
        return within(values, range(low, high + 1), ValueError, message)

    times = between("input_lengths", times, least_time, time)
    counts = between("label_lengths", counts, 0, labels.shape[1])
    return between("labels", labels, 0, classes - 1), times, counts
