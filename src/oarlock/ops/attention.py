"""Scaled dot-product attention over [batch, sequence, heads, head size]."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Effect, Precision
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor
from oarlock.core.torch_private import saved_by_running_node
from oarlock.kernels import dropout as kernels
from oarlock.kernels.products import FEWEST_PRODUCTS, can_run_tuned
from oarlock.kernels.widening import needs_widening, widened
from oarlock.ops.dropping import draw_kept
from oarlock.ops.products import check_one_dtype
from oarlock.ops.queries import sizes_of
from oarlock.ops.sizing import Shape, Shaped, broadcast_of

_CPU_FLASH_NODE = "ScaledDotProductFlashAttentionForCpuBackward0"
_WEIGHT_TOLERANCE = 1e-4
# A bias whose last digit is worth more than this rounds the scores away when it is added to them.
_LARGEST_USUAL_SCORE = 16


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float = 0.0,
) -> torch.Tensor:
    kept = None
    if dropout and query.is_cpu:
        batch, queries, heads, _ = query.shape
        kept = kernels.draw_kept([batch, heads, queries, key.shape[1]], dropout, query.device)
    return _attend_keeping(query, key, value, mask, is_causal, scale, dropout, kept)


def _attend_keeping(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float,
    kept: torch.Tensor | None,
) -> torch.Tensor:
    """`kept` says which weights the dropout spares. Without it, PyTorch's kernel draws its own."""
    check_one_dtype(query, key, value)
    arguments = query, key, value, mask, is_causal, scale, dropout, kept
    if _wants_own_kernel(query, key, value, mask):
        from oarlock.backends.cpu.eager_attention import own_attention  # It imports LLVM.

        return own_attention(_attend_plainly, *arguments)
    return _attend_plainly(*arguments)


def _wants_own_kernel(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor | None
) -> bool:
    """In training only, where sizes repeat: each new one is traced afresh."""
    return (
        needs_widening(query)
        and torch.is_grad_enabled()
        and query.requires_grad
        and not (mask is not None and mask.requires_grad)
        and key.ndim == 4
        and query.numel() * key.size(1) >= FEWEST_PRODUCTS
        and can_run_tuned(query, key, value, mask)
    )


def _attend_plainly(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    is_causal: bool,
    scale: float | None,
    dropout: float,
    kept: torch.Tensor | None,
) -> torch.Tensor:
    if is_causal and (mask is not None or kept is not None):
        allowed = query.new_ones((query.shape[1], key.shape[1]), dtype=torch.bool).tril()
        mask = allowed if mask is None else mask
        mask = mask & allowed if mask.dtype is torch.bool else mask.where(allowed, -math.inf)
        is_causal = False

    def kernel(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        backend: AbstractContextManager[Any] = nullcontext()
        bias = mask
        if mask is not None and mask.is_floating_point():
            if not _is_on_host(q):
                q, bias = _levelled(q, mask)
            elif _spoils_gradient(bias := mask.to(q.dtype), q, k, v):
                backend = sdpa_kernel(SDPBackend.MATH)
        elif mask is not None and not _is_on_host(q):
            # For cuDNN, PyTorch 2.11 makes False finite, and a wholly masked row sees every key.
            bias = q.new_zeros(()).where(mask, -math.inf)
        if kept is not None:
            factor = kernels.kept_share_factor(dropout)
            return (_weights(q, k, bias, scale).where(kept, 0) * factor) @ _for_each_head(v, q)
        with backend:
            result = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, bias, dropout, is_causal, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )
        if result.grad_fn is not None and result.grad_fn.name() == _CPU_FLASH_NODE:
            result.grad_fn.register_hook(_made_differentiable)
        return result

    def stays_wide(saved: torch.Tensor) -> bool:
        is_log_sum_exp = saved.shape == (query.shape[0], query.shape[2], query.shape[1])
        # A float32 mask may hold values beyond float16's range.
        is_wide_mask = mask is not None and saved.is_set_to(mask)
        return is_log_sum_exp or is_wide_mask

    heads_first = [each.transpose(1, 2) for each in (query, key, value)]
    if needs_widening(query):
        return widened(kernel, *heads_first, stays_wide=stays_wide).transpose(1, 2)
    return kernel(*heads_first).transpose(1, 2)


def _made_differentiable(gradients: Sequence[Any], seeds: Sequence[Any]) -> Any:
    """PyTorch's flash kernel has no second derivative, so for one the weights are formed after
    all."""
    if not torch.is_grad_enabled() or seeds[0] is None:
        return None
    *operands, bias, is_causal, scale = saved_by_running_node(
        "query", "key", "value", "attn_mask", "is_causal", "scale"
    )
    query, key, value = operands = [each.view_as(each) for each in operands]
    if is_causal:
        bias = query.new_ones((query.size(2), key.size(2)), dtype=torch.bool).tril()
    result = _weights(query, key, bias, scale) @ _for_each_head(value, query)
    wanted = [x for x, gradient in zip(operands, gradients, strict=True) if gradient is not None]
    found = iter(torch.autograd.grad(result, wanted, seeds[0], create_graph=True))
    return tuple(None if each is None else next(found) for each in gradients)


def _for_each_head(x: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    group = query.shape[1] // x.shape[1]
    return x if group == 1 else x.repeat_interleave(group, 1)


def _weights(
    query: torch.Tensor, key: torch.Tensor, bias: torch.Tensor | None, scale: float | None
) -> torch.Tensor:
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ _for_each_head(key, query).mT * scale
    if bias is None:
        return scores.softmax(-1)
    scores = scores.where(bias, -math.inf) if bias.dtype is torch.bool else scores + bias
    sees_nothing = scores.detach().amax(-1, keepdim=True) == -math.inf
    return scores.masked_fill(sees_nothing, 0).softmax(-1).masked_fill(sees_nothing, 0)


def _is_on_host(x: torch.Tensor) -> bool:
    return x.is_cpu


def _peaks(bias: torch.Tensor) -> torch.Tensor:
    """Each row's largest. A row of -inf has no weights at all, which the kernels know."""
    return bias.detach().amax(-1, keepdim=True).nan_to_num(neginf=0.0)


def _spoils_gradient(bias: torch.Tensor, *operands: torch.Tensor) -> bool:
    """Whether a flash kernel would give a wrong gradient, as it does for a row of -1e9.

    Its backward gets the weights from each row's log-sum-exp. Beside a huge bias that loses the
    log of the sum, so the weights no longer add up to one.
    """
    if not (bias.numel() and torch.is_grad_enabled() and any(x.requires_grad for x in operands)):
        return False
    return bool(_peaks(bias).abs().max() * torch.finfo(bias.dtype).eps > _WEIGHT_TOLERANCE)


def _levelled(query: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A query and a bias that give the same weights and spoil no gradient, for a device whose
    mask the host must not wait to read. Each row of the bias peaks at zero, so it fits half too."""
    if not mask.numel():
        return query, mask.to(query.dtype)
    wide = mask.to(wide_type(query.dtype))
    peaks = _peaks(wide)
    is_drowned = peaks.abs() * torch.finfo(wide.dtype).eps > _LARGEST_USUAL_SCORE
    return query - query.detach().where(is_drowned, 0), (wide - peaks).to(query.dtype)


def _attended_shape(query: Shaped, key: Shaped, value: Shaped) -> Shape:
    batch = broadcast_of(*(each.shape[:1] for each in (query, key, value)))
    return (*batch, *query.shape[1:3], value.shape[3])


def _drawing_first(query: Tensor, key: Tensor, *rest: Any) -> Any:
    if torch_device().type != "cpu":  # A GPU's kernel draws as it goes.
        return None
    (batch, queries, heads, _), keys = sizes_of(query), sizes_of(key)[1]
    kept = draw_kept([batch, heads, queries, keys], rest[-1], "cpu")
    return attend_keeping(query, key, *rest, kept)


def _without_dropout(*arguments: Any) -> tuple[str, list[Any]]:
    return "flash_attn", [*arguments[:6], 0.0]


_attention_op = functools.partial(
    internal_op, precision=Precision.HALF, never_narrowed=("mask",), sizes=_attended_shape
)
flash_attn = _attention_op(name="flash_attn", backward=True)(_attend)
flash_attn_with_dropout = _attention_op(
    name="flash_attn_with_dropout",
    legacy="flash_attn",
    effect=Effect.RANDOM,
    parts=_drawing_first,
    in_eval=_without_dropout,
)(_attend)
attend_keeping = _attention_op(
    name="attend_keeping",
    legacy=("flash_attn", "flash_attn_with_dropout"),
    backward=True,
    in_eval=_without_dropout,
)(_attend_keeping)
