"""Batch norm over the batches of several processes."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import unless_failed
from oarlock.core.op import Casts
from oarlock.core.processes import Group, group_with
from oarlock.kernels import exchange, roll_call, transcripts
from oarlock.ops.norms import channels_first, checked_affine, checked_running
from oarlock.ops.sizing import like_first


@internal_op(
    ir_name="sync_batch_norm_",
    legacy="sync_batch_norm",
    listed_with="batch_norm_",
    casts=Casts.FIRST,
    writes=("running_mean", "running_var"),
    sizes=like_first,
)
def sync_batch_norm(
    x: torch.Tensor,
    running_mean: torch.Tensor,
    running_var: torch.Tensor,
    weight: torch.Tensor | None,
    bias: torch.Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    group: int,
    layer: str = "",
) -> torch.Tensor:
    """`batch_norm` in training, by the statistics of the group's joined batch."""
    x, restore = channels_first(x, data_format)
    channels, ranks = x.shape[1], group_with(group)
    weight, bias = checked_affine(x, channels, weight, bias, epsilon)
    running = checked_running(x, running_mean, running_var, momentum)
    label = f"{layer or 'one'} with {channels} channels"
    count, mean, variance = _joint_statistics(x.detach().to(weight.dtype), ranks, label)

    # As `batch_norm` does, pass a lone value through, and keep the running statistics finite.
    updated = torch.stack((mean, variance)).lerp_(running, momentum).to(running_var.dtype)
    has_spread = count > 1
    is_updated = unless_failed(updated.isfinite().all() & has_spread)
    new_mean, new_var = torch.where(is_updated, updated, running)
    running_mean.detach().copy_(new_mean)
    running_var.detach().copy_(new_var)
    mean, rstd = mean.where(has_spread, 0), (variance + epsilon).rsqrt().where(has_spread, 1)
    weight, bias = weight.where(has_spread, 1), bias.where(has_spread, 0)
    share = count.reciprocal().where(has_spread, 0)
    return restore(_Normalisation.apply(x, weight, bias, mean, rstd, share, ranks, label))


def _from_all(x: torch.Tensor, group: Group, where: str) -> torch.Tensor:
    if x.is_meta or group.nranks == 1:
        return x[None]
    if not transcripts.is_running_again():
        roll_call.note_exchange(group, where)
        # A GPU's host runs on, so one check a step does, which `DataParallel` makes.
        if x.is_cpu:
            roll_call.call_roll(group, where)
    return exchange.gathered(x, group)


def _other_axes(x: torch.Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _along_channels(vector: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return vector.view(-1, *[1] * (x.ndim - 2))


def _joint_statistics(x: torch.Tensor, group: Group, label: str) -> tuple[torch.Tensor, ...]:
    """Each channel's count, mean and biased variance. Sums of squares would cancel."""
    own = x.new_zeros(3, x.shape[1])
    if x.numel():
        own[0] = x.numel() // x.shape[1]
        own[2], own[1] = torch.var_mean(x, _other_axes(x), correction=0)
    counts, means, variances = _from_all(own, group, f"the forward pass of {label}").unbind(1)
    count = counts.sum(0)
    shares = counts / count.clamp(min=1)
    mean = (shares * means).sum(0)
    return count, mean, (shares * (variances + (means - mean).square())).sum(0)


class _Normalisation(torch.autograd.Function):
    """`x`'s gradient is that of the sum of all ranks' losses. The weights' are this rank's part."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, *rest: Any) -> torch.Tensor:
        weight, bias, mean, rstd, share, ctx.group, ctx.label = rest
        ctx.save_for_backward(x, weight, mean, rstd, share)
        mean, factor, bias = (_along_channels(each, x) for each in (mean, weight * rstd, bias))
        return torch.addcmul(bias, x - mean, factor).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("SyncBatchNorm has no second derivative across processes")
        x, weight, mean, rstd, share = ctx.saved_tensors
        grad, axes = grad.to(weight.dtype), _other_axes(x)
        unit = (x - _along_channels(mean, x)).mul_(_along_channels(rstd, x))
        sums = torch.stack(((grad * unit).sum(axes), grad.sum(axes)))
        where = f"the backward pass of {ctx.label}"
        slope, level = _from_all(sums, ctx.group, where).sum(0) * share
        centred = unit.mul_(_along_channels(-slope, x)).add_(grad).sub_(_along_channels(level, x))
        grad_x = centred.mul_(_along_channels(weight * rstd, x)).to(x.dtype)
        return grad_x, *sums, None, None, None, None, None
