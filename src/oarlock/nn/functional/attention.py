"""Attention."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(query keyᵀ * scale + mask) value`, over [batch, sequence, heads, head size].

    The batch axis is optional, and `scale` defaults to 1 / sqrt(head size). A bool mask keeps where
    it is True; a floating one is added. It broadcasts to [batch, heads, query, key]. A query with
    no key to attend to gives zeros. `backend` is only a hint.
    """
    if not query.ndim == key.ndim == value.ndim or query.ndim not in (3, 4):
        shapes = [list(each.shape) for each in (query, key, value)]
        raise ValueError(f"query, key and value must all be 3-D or all 4-D, got shapes {shapes}")
    heads, key_heads = query.shape[-2], key.shape[-2]
    if heads != key_heads and (not enable_gqa or heads % key_heads):
        raise ValueError(
            f"{heads} query heads cannot share {key_heads} key heads with enable_gqa={enable_gqa}"
        )
    dropout = checked_number("dropout_p", dropout_p, at_least=0, at_most=1) if training else 0.0
    is_batched = query.ndim == 4
    if not is_batched:
        query, key, value = (each.unsqueeze(0) for each in (query, key, value))
    if attn_mask is not None and attn_mask.dtype.name.startswith(("INT", "UINT")):
        raise TypeError(f"attn_mask must be bool or floating, got {attn_mask.dtype}")
    attend = ops.flash_attn_with_dropout if dropout else ops.flash_attn
    result = attend(query, key, value, attn_mask, is_causal, scale, dropout)
    return result if is_batched else result.squeeze(0)


def sparse_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_csr_offset: Tensor,
    sparse_csr_columns: Tensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Attention over [batch, heads, sequence, head size], to the keys that a CSR pattern lists.

    A zero in the [batch, key] or the [query, key] mask hides that key too. The pattern is made
    dense, so it saves no work.
    """
    mask = ops.csr_mask(sparse_csr_offset, sparse_csr_columns)
    if key_padding_mask is not None:
        mask = mask & (key_padding_mask != 0).unsqueeze([1, 2])
    if attn_mask is not None:
        mask = mask & (attn_mask != 0)
    query, key, value = (each.moveaxis(1, 2) for each in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask).moveaxis(1, 2)
