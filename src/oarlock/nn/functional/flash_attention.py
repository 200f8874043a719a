"""Attention under the names of FlashAttention's kernels, on any device and in any floating dtype.

As in those kernels, `causal` aligns the last query with the last key. `return_softmax` also gives
the weights, as [batch, heads, query, key] and before any dropout. An `rng_name` names a stream of
`fleet`'s tracker for the dropout to draw from.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.kernels.streams import TRACKED
from oarlock.nn.functional.attention import scaled_dot_product_attention
from oarlock.nn.functional.common import widened

__all__ = [
    "flash_attention",
    "flash_attn_qkvpacked",
    "flash_attn_unpadded",
    "flash_attn_varlen_qkvpacked",
    "flashmask_attention",
    "scaled_dot_product_attention",
    "sdp_kernel",
]


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Attention over [batch, sequence, heads, head size], and its weights or None."""
    dropout = _checked_dropout(dropout, training, fixed_seed_offset)
    # Two sizes that are not known yet may prove to differ.
    is_square = query is key or query.shape[-3] == key.shape[-3] != -1
    needs_mask = causal and (return_softmax or not is_square)
    mask = _distances(query, key) >= 0 if needs_mask else None
    is_causal = causal and not needs_mask
    result = _attend(query, key, value, mask, dropout, rng_name, softmax_scale, is_causal)
    return result, _weights(query, key, mask, softmax_scale) if return_softmax else None


def flash_attn_qkvpacked(
    qkv: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`flash_attention` of [batch, sequence, query groups + 2, key heads, head size].

    The last two of the third axis are the key and the value.
    """
    dropout = _checked_dropout(dropout, training, fixed_seed_offset)
    return flash_attention(*_unpacked(qkv, 5), dropout, causal, return_softmax, rng_name=rng_name)


def flash_attn_unpadded(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """Attention within each of several sequences, laid end to end as [tokens, heads, head size].

    `cu_seqlens_*` hold where each sequence starts, and then the total. Time and memory are those
    of a batch that is padded to `max_seqlen_*`.
    """
    dropout = _checked_dropout(dropout, training, fixed_seed_offset)
    query_rows, is_query = ops.padded_positions(cu_seqlens_q, max_seqlen_q)
    key_rows, is_key = ops.padded_positions(cu_seqlens_k, max_seqlen_k)
    query, key, value = query[query_rows], key[key_rows], value[key_rows]
    mask = _within_lengths(is_query, is_key, causal)
    result = _attend(query, key, value, mask, dropout, rng_name, scale)
    return result[is_query], _weights(query, key, mask, scale) if return_softmax else None


def flash_attn_varlen_qkvpacked(
    qkv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    scale: float,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    varlen_padded: bool = True,
    training: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Tensor | None]:
    """`flash_attn_unpadded` of [tokens, query groups + 2, key heads, head size].

    With `varlen_padded`, each sequence takes up `max_seqlen_q` tokens, and padding gives zeros.
    """
    dropout = _checked_dropout(dropout, training, fixed_seed_offset)
    query, key, value = _unpacked(qkv, 4)
    if not varlen_padded:
        lengths = (cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k)
        return flash_attn_unpadded(
            query, key, value, *lengths, scale, dropout, causal, return_softmax, rng_name=rng_name
        )
    query, key, value = (
        each.reshape([-1, max_seqlen_q, *each.shape[1:]]) for each in (query, key, value)
    )
    is_query, is_key = (
        ops.padded_positions(each, max_seqlen_q)[1] for each in (cu_seqlens_q, cu_seqlens_k)
    )
    mask = _within_lengths(is_query, is_key, causal)
    result = _attend(query, key, value, mask, dropout, rng_name, scale)
    return result.flatten(0, 1), _weights(query, key, mask, scale) if return_softmax else None


def flashmask_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    startend_row_indices: Tensor | None = None,
    *,
    dropout: float = 0.0,
    causal: bool = False,
    window_size: int | tuple[int, int] | None = None,
    return_softmax_lse: bool = False,
    return_seed_offset: bool = False,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
    block_mask: Tensor | None = None,
) -> Any:
    """Attention in which each key is hidden from some ranges of queries. The mask is built whole.

    `startend_row_indices` is [batch, key heads or 1, key, bounds]. With `causal`, the bounds are a
    start, or a start and an end. Otherwise they are a start and then the end of a range from 0, or
    two starts and ends. `window_size` instead keeps the keys that near, (before, after) a query.
    """
    dropout = _checked_dropout(dropout, training, fixed_seed_offset)
    if return_seed_offset or block_mask is not None:
        raise NotImplementedError("return_seed_offset and block_mask are not supported")
    if window_size is not None and startend_row_indices is not None:
        raise ValueError("give window_size or startend_row_indices, not both")
    distances = _distances(query, key)
    mask = distances >= 0 if causal else ops.ones_like(distances, "bool")
    if window_size is not None:
        sizes = window_size if isinstance(window_size, tuple | list) else [window_size] * 2
        before, after = (checked_integer("window_size", each, at_least=0) for each in sizes)
        mask = mask & (distances <= before) & (distances >= -after)
    elif startend_row_indices is not None:
        hidden = _hidden(startend_row_indices, _positions(query).unsqueeze(1), causal)
        mask = mask & ~_for_each_head(hidden, query, 1)
    result = _attend(query, key, value, mask, dropout, rng_name, softmax_scale)
    if not return_softmax_lse:
        return result
    with casting(None):
        return [result, ops.logsumexp(_scores(query, key, mask, softmax_scale), -1)]


@contextmanager
def sdp_kernel(
    enable_math: bool = False, enable_flash: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """A hint about kernels, which changes no result. PyTorch chooses among those that apply."""
    yield


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    rng_name: str,
    scale: float | None,
    is_causal: bool = False,
) -> Tensor:
    with TRACKED.in_use(rng_name) if dropout and rng_name else nullcontext():
        return scaled_dot_product_attention(
            query, key, value, mask, dropout, is_causal, scale=scale
        )


def _checked_dropout(dropout: float, training: bool, seed: Tensor | None) -> float:
    if training and dropout and seed is not None:
        raise NotImplementedError("fixed_seed_offset is not supported: dropout follows paddle.seed")
    return dropout if training else 0.0


def _unpacked(qkv: Tensor, ndim: int) -> tuple[Tensor, Tensor, Tensor]:
    if qkv.ndim != ndim or qkv.shape[-3] < 3:
        raise ValueError(
            f"qkv needs {ndim} axes, ending in [query groups + 2, key heads, head size], "
            f"got shape {list(qkv.shape)}"
        )
    return qkv[..., :-2, :, :].flatten(-3, -2), qkv[..., -2, :, :], qkv[..., -1, :, :]


def _positions(x: Tensor) -> Tensor:
    """0, 1, ... along the sequence axis, whose size may not be known yet."""
    return ops.ones_like(x[0, :, 0, 0] if x.ndim == 4 else x[:, 0, 0], "int64").cumsum() - 1


def _distances(query: Tensor, key: Tensor) -> Tensor:
    """How far each key lies before each query, as [query, key], when their ends are aligned."""
    return _positions(key).flip(0) - _positions(query).flip(0).unsqueeze(1)


def _within_lengths(is_query: Tensor, is_key: Tensor, causal: bool) -> Tensor:
    """The mask of a padded batch, given which of its tokens are real."""
    mask = is_query.unsqueeze(2) & is_key.unsqueeze(1)
    if causal:
        queries_left, keys_left = (
            each.sum(1, keepdim=True) - each.astype("int64").cumsum(1)
            for each in (is_query, is_key)
        )
        mask = mask & (keys_left.unsqueeze(1) >= queries_left.unsqueeze(2))
    return mask.unsqueeze(1)


def _hidden(indices: Tensor, rows: Tensor, causal: bool) -> Tensor:
    if indices.ndim != 4 or indices.shape[-1] not in ((1, 2) if causal else (2, 4)):
        raise ValueError(
            f"with causal={causal}, startend_row_indices must be [batch, heads, key, "
            f"{'1 or 2' if causal else '2 or 4'}], got {list(indices.shape)}"
        )
    reached = [rows >= bound for bound in indices.astype("int64").unsqueeze(2).unbind(-1)]
    if len(reached) == 4:
        return (reached[0] & ~reached[1]) | (reached[2] & ~reached[3])
    if len(reached) == 2:
        return reached[0] & ~reached[1] if causal else reached[0] | ~reached[1]
    return reached[0]


def _for_each_head(shared: Tensor, query: Tensor, axis: int) -> Tensor:
    """Repeats what is given per key head, so that it broadcasts to the query's heads."""
    heads = shared.shape[axis]
    return shared if heads == 1 else shared.repeat_interleave(query.shape[-2] // heads, axis)


def _scores(query: Tensor, key: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    keys = widened(_for_each_head(key, query, -2)).moveaxis(-3, -1)
    scores = widened(query).moveaxis(-3, -2) @ keys
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    return scores if mask is None else ops.where(mask, scores, -math.inf)


def _weights(query: Tensor, key: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    with casting(None):
        weights = ops.softmax(_scores(query.detach(), key.detach(), mask, scale))
        return (weights if mask is None else ops.where(mask, weights, 0.0)).astype(query.dtype)
