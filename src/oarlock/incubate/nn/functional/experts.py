"""What a mixture of experts uses to keep its experts evenly loaded."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.dtypes import DTypeLike
from oarlock.core.tensor import Tensor
from oarlock.nn.functional.common import widened


def int_bincount(
    x: Tensor, low: int, high: int, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """How often each of `range(low, high)` occurs in `x`. Other values are not counted."""
    if x.dtype.is_floating_point:
        raise TypeError(f"x must be integers, got {x.dtype}")
    if high < low:
        raise ValueError(f"high must be at least low, got {high} and {low}")
    matches = x.reshape([-1, 1]) == ops.arange(low, high, dtype=x.dtype, device=x.place)
    return matches.sum(0).astype(dtype or x.dtype)


def cal_aux_loss(
    gate_prob: Tensor,
    dispatch_mask: Tensor,
    tokens_mask: Tensor | None,
    dispatch_tokens_mask: Tensor | None,
    num_experts: int,
    use_group: bool,
    moe_k: int,
    clip_min: float,
    name: str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The Switch Transformer's balancing loss, the count of tokens, and each expert's share.

    `gate_prob` is [tokens, experts], and `dispatch_mask` counts what each expert was sent. The
    masks mark the real tokens of this rank and of all ranks. Where they differ, the loss's value is
    scaled up to all the ranks', and its gradient is not.
    """
    with casting(None):
        chances = widened(gate_prob)
        own, everyones = (
            None if each is None else each.detach().astype(chances.dtype).sum()
            for each in (tokens_mask, dispatch_tokens_mask)
        )
        counted = own if everyones is None else everyones
        tokens = ops.ones_like(chances).sum() / num_experts if counted is None else counted
        tokens = tokens.detach().clip(min=clip_min)
        sent = dispatch_mask.detach().astype(chances.dtype).reshape([-1, chances.shape[-1]])
        shares = sent.sum(0) / tokens
        loss = (chances.sum(0) * shares).sum() * num_experts / tokens / (moe_k if use_group else 1)
        is_part = (
            dispatch_tokens_mask is not None and dispatch_tokens_mask.shape[0] != chances.shape[0]
        )
        if is_part and own is not None and everyones is not None:
            loss = loss + (everyones / own.clip(min=clip_min) - 1) * loss.detach()
        loss, tokens, shares = (each.astype(gate_prob.dtype) for each in (loss, tokens, shares))
        return loss, tokens, shares
