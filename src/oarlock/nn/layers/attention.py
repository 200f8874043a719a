"""Multi-head attention, and the caches that let it decode one position at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layer import Layer
from oarlock.nn.layers.common import Linear
from oarlock.nn.parameters import AttrLike

_HIDDEN = -1e9
# Half of float16's range, so that adding a score does not overflow.
_HIDDEN_IN_FLOAT16 = -32768.0


def _convert_attention_mask(attn_mask: Tensor | None, dtype: dtypes.DTypeLike) -> Any:
    """A mask to add to the scores. A bool or integer one hides where it is zero."""
    if attn_mask is None:
        return None
    dtype = dtypes.as_dtype(dtype)
    hidden = _HIDDEN_IN_FLOAT16 if dtype is dtypes.float16 else _HIDDEN
    if not attn_mask.dtype.is_floating_point:
        return (1.0 - attn_mask.astype(dtype)) * hidden
    if dtype is dtypes.float16 and attn_mask.dtype is not dtype:
        attn_mask = attn_mask.clip(min=hidden)
    return attn_mask.astype(dtype)


class MultiHeadAttention(Layer):
    """Attention over [batch, sequence, features], with a projection for each input and the result.

    A mask broadcasts to [batch, heads, query, key]. A floating one is added to the scores, and any
    other keeps where it is true.

    Each head computes `softmax(q @ k.T / sqrt(embed_dim / num_heads) + mask) @ v`. `dropout` acts
    on the softmax's result.
    """

    class Cache(NamedTuple):
        """Past keys and values, as [batch, heads, sequence, head size]. Each call adds its own."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that stand in for those of every call, such as an encoder's."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        self.embed_dim = checked_integer("embed_dim", embed_dim, at_least=1)
        self.num_heads = checked_integer("num_heads", num_heads, at_least=1)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} is not divisible by num_heads {num_heads}")
        self.head_dim = embed_dim // num_heads
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.dropout = checked_number("dropout", dropout or 0.0, at_least=0, at_most=1)
        self.need_weights = need_weights

        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The result, then the weights if `need_weights`, then the next cache if one is given.

        `key` and `value` each default to `query`.
        """
        key = query if key is None else key
        value = query if value is None else value
        q, k, v, *caches = self._prepare_qkv(query, key, value, cache)
        mask = _convert_attention_mask(attn_mask, q.dtype)
        if self.need_weights:
            scores = ops.matmul(q * self.head_dim**-0.5, k, transpose_y=True)
            weights = F.softmax(scores if mask is None else scores + mask)
            weights = F.dropout(weights, self.dropout, training=self.training)
            heads = _swap_heads(ops.matmul(weights.astype(v.dtype), v))
            extras = [weights, *caches]
        else:
            if mask is not None and mask.ndim < 4:
                mask = mask.unsqueeze(list(range(4 - mask.ndim)))
            q, k, v = _swap_heads(q), _swap_heads(k), _swap_heads(v)
            heads = F.scaled_dot_product_attention(
                q, k, v, mask, self.dropout, training=self.training
            )
            extras = caches
        result = self.out_proj(heads.flatten(2))
        return (result, *extras) if extras else result

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, sequence, head size]."""
        return self._split_heads(self.k_proj(key)), self._split_heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A `StaticCache` of the projected `key` and `value`, or a `Cache` that holds them as is.

        Without `value`, the `Cache` is empty, with `key`'s batch size and dtype.
        """
        if type is MultiHeadAttention.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = [ops.sizes_of(key)[0], self.num_heads, 0, self.head_dim]
        return self.Cache(ops.zeros(shape, key.dtype), ops.zeros(shape, key.dtype))

    def _prepare_qkv(
        self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None
    ) -> tuple[Any, ...]:
        q = self._split_heads(self.q_proj(query))
        k, v = cache if isinstance(cache, self.StaticCache) else self.compute_kv(key, value)
        if isinstance(cache, self.Cache):
            # Under autocast, the first cache has the dtype of the inputs and not of the products.
            k = ops.concat([cache.k.astype(k.dtype), k], axis=2)
            v = ops.concat([cache.v.astype(v.dtype), v], axis=2)
            cache = self.Cache(k, v)
        return (q, k, v) if cache is None else (q, k, v, cache)

    def _split_heads(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(
                f"attention takes [batch, sequence, features], got a tensor of {x.ndim} axes"
            )
        return _swap_heads(x.reshape([0, 0, self.num_heads, self.head_dim]))


def _swap_heads(x: Tensor) -> Tensor:
    return x.transpose([0, 2, 1, 3])
