"""Cross-entropy over classes that a group's ranks share. Three numbers a row travel."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.deferred_errors import within
from oarlock.core.dtypes import wide_type
from oarlock.core.processes import Group
from oarlock.kernels.exchange import gathered
from oarlock.kernels.moves import Move
from oarlock.kernels.softmax_loss import tuned_kernels


class SplitLoss(torch.autograd.Function):
    """Each row's loss and the log of its softmax's divisor, from this rank's columns of logits."""

    @staticmethod
    def forward(
        ctx: Any, logits: torch.Tensor, label: torch.Tensor, ignore_index: int, group: Group
    ) -> Any:
        width, is_ignored = logits.shape[1], label == ignore_index
        # No rank would own such a label, and its loss would look like any other.
        message = f"label {{}} is out of range for {(classes := width * group.nranks)} classes"
        label = within(label.masked_fill(is_ignored, 0), range(classes), IndexError, message)
        columns = (label - width * group.rank)[:, None]
        is_own = (columns >= 0) & (columns < width)
        columns = columns.where(is_own, 0)
        ctx.group, ctx.kernels = group, None if logits.is_meta else tuned_kernels(logits)
        peak, total = (ctx.kernels.row_statistics if ctx.kernels else _row_statistics)(logits)
        # All of a rank's classes may be masked, as those that pad a vocabulary are.
        total = total.masked_fill(peak == -torch.inf, 0)
        own = torch.stack([peak, total, logits.gather(1, columns).where(is_own, 0)[:, 0]])
        is_local = logits.is_meta or group.nranks == 1
        peaks, totals, picked = (own[None] if is_local else gathered(own, group)).unbind(1)
        peak = peaks.amax(0)
        total = (totals * (peaks - peak).exp()).sum(0)
        ctx.save_for_backward(logits, columns, is_own, is_ignored, peak, total)
        ctx.mark_non_differentiable(log_divisor := peak + total.log())
        return (peak - picked.sum(0) + total.log()).masked_fill_(is_ignored, 0), log_divisor

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor, unused: torch.Tensor) -> Any:
        logits, columns, is_own, is_ignored, peak, total = ctx.saved_tensors
        seed = seed.masked_fill(is_ignored, 0)
        if torch.is_grad_enabled():  # A second derivative flows through what all ranks share.
            total = Move.apply((logits - peak[:, None]).exp().sum(1), "sum", "sum", 0, ctx.group)
            seed = Move.apply(seed, "keep", "sum", 0, ctx.group)

        def gradient(x: torch.Tensor, target: torch.Tensor | int) -> torch.Tensor:
            softmax = (x - peak[:, None]).exp() / total[:, None]
            return ((softmax - target) * seed[:, None]).to(logits.dtype)

        if ctx.kernels and not torch.is_grad_enabled():
            grad = ctx.kernels.gradient(logits, columns[:, 0], peak, total, seed)
        else:
            grad = gradient(logits, 0)
        # The tuned kernel takes every row's label to be here, and the plain one none.
        at_label = gradient(logits.gather(1, columns), is_own.to(seed.dtype))
        return grad.scatter_(1, columns, at_label), None, None, None


def _row_statistics(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    peak = logits.amax(1).to(wide_type(logits.dtype))
    return peak, (logits - peak[:, None]).exp_().sum(1)
