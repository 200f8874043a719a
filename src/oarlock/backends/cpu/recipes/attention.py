"""Attention, as products with the softmax in their tiles. Backward computes the weights again.

A few samples are taken at a time, so that their weights stay in the cache. With a causal mask,
queries are taken in blocks, and each stops at its last visible key.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from oarlock.backends.cpu.products import word_type
from oarlock.backends.cpu.recipes.registry import gradients_of, recipe
from oarlock.fusion.recipes.registry import Gradients, require
from oarlock.fusion.terms import FLOATS, Term, read
from oarlock.fusion.trace import Trace
from oarlock.kernels.dropout import kept_share_factor

_WEIGHTS_AT_ONCE = 1 << 20
# Beyond this for one sample, PyTorch's kernel, which never holds them all, is the better one.
_MOST_WEIGHTS = 1 << 24
_SHORTEST_BLOCK, _MOST_BLOCKS = 128, 4


class _Attention:
    """Takes the op's arguments. Its arrays are [batch, key heads, group, sequence, ...]."""

    def __init__(
        self,
        t: Trace,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        mask: torch.Tensor | None,
        is_causal: bool,
        scale: float | None,
        dropout: float,
        kept: torch.Tensor | None = None,
    ) -> None:
        require(query.ndim == key.ndim == value.ndim == 4 and (kept is not None or not dropout))
        require(query.dtype is key.dtype is value.dtype and query.dtype in FLOATS)
        (batch, self.queries, heads, size), self.keys = query.shape, key.size(1)
        require(key.shape[:3] == value.shape[:3] and len(key) == batch and heads % key.size(2) == 0)
        weights = heads * self.queries * self.keys
        require(weights <= _MOST_WEIGHTS)
        self.t, self.key_heads, self.dtype = t, key.size(2), query.dtype
        self.is_causal, self.scale = is_causal, 1 / math.sqrt(size) if scale is None else scale
        self.query = self.grouped(query)
        self.key, self.value = (
            self.grouped(each).expand(-1, -1, self.query.size(2), -1, -1) for each in (key, value)
        )
        self.mask = None
        if mask is not None:
            require(mask.dtype in (*FLOATS, torch.bool) and mask.ndim > 1)
            whole = mask.expand(batch, heads, self.queries, self.keys)
            self.mask = whole.unflatten(1, (self.key_heads, -1))
        self.kept = None if kept is None else kept.unflatten(1, (self.key_heads, -1))
        self.factor = kept_share_factor(dropout)
        self.positions = t.constant(np.arange(max(self.queries, self.keys)), torch.int32)
        self.samples = _cut(batch, max(_WEIGHTS_AT_ONCE // weights, 1))
        self.is_triangular = is_causal and self.queries == self.keys

    def grouped(self, x: torch.Tensor) -> torch.Tensor:
        return x.transpose(1, 2).unflatten(1, (self.key_heads, -1))

    def like(self, x: torch.Tensor, size: int = 0) -> torch.Tensor:
        """A new array with its heads outermost, which is the order in which products fill it."""
        return self.t.empty([*x.shape[:-1], size or x.size(-1)], self.dtype, (0, 2, 1, 3))

    def blocks(self, length: int) -> Iterator[tuple[slice, slice]]:
        """Cuts a sequence up. With each block come the keys that queries there can see."""
        size = max(_SHORTEST_BLOCK, -(-length // _MOST_BLOCKS)) if self.is_triangular else length
        for block in _cut(length, size):
            yield block, slice(block.stop if self.is_triangular else self.keys)

    def weights(self, samples: slice, queries: slice, keys: slice) -> Term:
        query, key = self.query[samples, :, :, queries], self.key[samples, :, :, keys]
        scores = read(self.t.product(query, key.mT)) * self.scale
        if self.mask is not None:
            mask = self.mask[samples, :, :, queries, keys]
            is_flag = mask.dtype is torch.bool
            scores = scores.where(read(mask), -math.inf) if is_flag else scores + read(mask)
        if self.is_causal:
            is_seen = read(self.positions[keys]) <= read(self.positions[queries, None])
            scores = scores.where(is_seen, -math.inf)
        # A query that sees no key gets no weights, rather than NaN.
        peak = scores.row_max()
        weights = (scores - peak.unless(peak.eq(-math.inf), 0)).exp_of_negative()
        return weights * (1 / weights.row_sum()).unless(weights.row_sum().eq(0), 0)

    def dropped(self, x: Term, samples: slice, queries: slice, keys: slice) -> Term:
        if self.kept is None:
            return x
        return (x * self.factor).where(read(self.kept[samples, :, :, queries, keys]), 0)


def _cut(length: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@recipe("flash_attn", "attend_keeping")
def attend(t: Trace, query: torch.Tensor, key: Any, value: Any, *options: Any) -> torch.Tensor:
    a = _Attention(t, query, key, value, *options)
    result = a.like(query, value.size(-1))
    for samples in a.samples:
        for queries, keys in a.blocks(a.queries):
            block = samples, queries, keys
            weights = t.evaluate(a.dropped(a.weights(*block), *block), word_type(a.dtype))
            mixed = t.product(weights, a.value[samples, :, :, keys])
            t.assign((a.grouped(result)[samples, :, :, queries], read(mixed)))
    return result


@gradients_of("flash_attn", "attend_keeping")
def gradients(
    t: Trace, seed: torch.Tensor, query: Any, key: Any, value: Any, *options: Any
) -> Gradients:
    a = _Attention(t, query, key, value, *options)
    grad, (of_query, of_key, of_value) = a.grouped(seed), map(a.like, (query, key, value))
    for samples in a.samples:
        shape = (*a.query[samples].shape[:-1], a.keys)
        weights, of_scores = (t.empty(shape, word_type(a.dtype)) for _ in range(2))
        for queries, keys in a.blocks(a.queries):
            here, slopes = weights[..., queries, keys], of_scores[..., queries, keys]
            block = samples, queries, keys
            whole = here if a.kept is None else t.empty(here.shape, here.dtype)
            found = a.weights(*block)
            t.assign((whole, found), (here, a.dropped(found, *block)))
            back = read(t.product(grad[samples, :, :, queries], a.value[samples, :, :, keys].mT))
            back = a.dropped(back, *block)
            t.assign((slopes, read(whole) * (back - (read(whole) * back).row_sum()) * a.scale))
            summed = t.product(slopes, a.key[samples, :, :, keys])
            t.assign((a.grouped(of_query)[samples, :, :, queries], read(summed)))
        for keys, _ in a.blocks(a.keys):
            later = slice(keys.start if a.is_triangular else 0, None)
            for result, left, right in ((of_key, of_scores, a.query), (of_value, weights, grad)):
                by_key = left[..., later, keys].movedim(-1, 2)
                summed = t.product(by_key, right[samples, :, :, later], depth_axes=2)
                t.assign((result.transpose(1, 2)[samples, :, keys], read(summed)))
    return {"query": lambda: of_query, "key": lambda: of_key, "value": lambda: of_value}
