"""Scaled dot-product attention over [batch, sequence, heads, head size]."""

from __future__ import annotations

import math
from contextlib import nullcontext

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.op import Effect, Precision
from oarlock.kernels.widening import widened
from oarlock.ops.products import check_one_dtype

_WEIGHT_TOLERANCE = 1e-4


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float = 0.0,
) -> torch.Tensor:
    check_one_dtype(query, key, value)
    if mask is not None and is_causal:
        allowed = mask.new_ones((query.shape[1], key.shape[1]), dtype=torch.bool).tril()
        mask = mask & allowed if mask.dtype is torch.bool else mask.where(allowed, -math.inf)
        is_causal = False

    def kernel(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        bias = mask if mask is None or mask.dtype is torch.bool else mask.to(q.dtype)
        with sdpa_kernel(SDPBackend.MATH) if _spoils_gradient(bias, q, k, v) else nullcontext():
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, bias, dropout, is_causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )

    def stays_wide(saved: torch.Tensor) -> bool:
        is_log_sum_exp = saved.shape == (query.shape[0], query.shape[2], query.shape[1])
        # A float32 mask may hold values beyond float16's range.
        is_wide_mask = mask is not None and saved.is_set_to(mask)
        return is_log_sum_exp or is_wide_mask

    heads_first = [each.transpose(1, 2) for each in (query, key, value)]
    # Even with half arithmetic, PyTorch's CPU attention is not reliably faster in half.
    if query.is_cpu and query.dtype in HALF_TYPES:
        return widened(kernel, *heads_first, stays_wide=stays_wide).transpose(1, 2)
    return kernel(*heads_first).transpose(1, 2)


def _spoils_gradient(bias: torch.Tensor | None, *operands: torch.Tensor) -> bool:
    """Whether the CPU's flash kernel would give a wrong gradient, as it does for a row of -1e9.

    Its backward gets the weights from each row's log-sum-exp. Beside a huge bias that loses the
    log of the sum, so the weights no longer add up to one.
    """
    if bias is None or bias.dtype is torch.bool or not bias.is_cpu or not bias.numel():
        return False
    if not (torch.is_grad_enabled() and any(each.requires_grad for each in operands)):
        return False
    # A row of -inf has no weights at all, which the kernel knows.
    peak = bias.detach().amax(-1).nan_to_num(neginf=0.0).abs().max()
    return bool(peak * torch.finfo(bias.dtype).eps > _WEIGHT_TOLERANCE)


flash_attn = internal_op(name="flash_attn", precision=Precision.HALF)(_attend)
flash_attn_with_dropout = internal_op(
    name="flash_attn_with_dropout",
    legacy="flash_attn",
    precision=Precision.HALF,
    effect=Effect.RANDOM,
)(_attend)
