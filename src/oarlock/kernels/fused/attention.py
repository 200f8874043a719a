"""The cores of an attention block. Their inputs are the mask, the cache, and dropout's mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import get_gradient_edge

from oarlock.core.dtypes import wide_type
from oarlock.core.torch_private import vector_jacobian_product
from oarlock.kernels.fused.dropout import Dropout
from oarlock.kernels.fused.node import Tensors, cast

# Few enough to stay in a core's cache, and enough to hide Python's overhead.
_SCORES_PER_THREAD = 1 << 17


class Sizes(NamedTuple):
    batch: int
    length: int
    heads: int
    head_size: int

    def split(self, qkv: torch.Tensor) -> Tensors:
        """Views of the query, the key and the value, which each have these sizes."""
        return qkv.view(self.batch, self.length, 3, self.heads, self.head_size).unbind(2)

    def operands(self, qkv: torch.Tensor, cache: torch.Tensor | None) -> tuple[Tensors, Tensors]:
        """Query, key and value, and then the longer cache if there is one."""
        query, *new = self.split(qkv)
        if cache is None:
            return (query, *new), ()
        longer = torch.cat((cache.to(qkv.dtype), torch.stack(new).transpose(2, 3)), 3)
        return (query, *longer.transpose(2, 3).unbind()), [longer.to(cache.dtype)]

    @property
    def as_rows(self) -> tuple[int, int]:
        return self.batch * self.length, self.heads * self.head_size


@dataclass(frozen=True)
class FlashAttention:
    """Attention by `attend`, the kernel of the op `flash_attn`. It saves its result first."""

    attend: Callable[..., torch.Tensor]
    sizes: Sizes
    own_dropout: Dropout

    @property
    def dropout(self) -> Dropout:
        """The kernel divides by the share that it keeps, and this is the rest of the factor."""
        return Dropout(0.0, self.own_dropout.factor * (1 - self.own_dropout.rate))

    def forward(
        self, projected: torch.Tensor, stored: torch.dtype, mask: Any, cache: Any, kept: Any
    ) -> tuple[Tensors, Tensors]:
        if cache is not None:
            hidden, longer = self._attended(projected.to(stored), mask, cache)
            return (hidden.to(projected.dtype), longer), ()
        if torch.is_grad_enabled():
            return self._twice_differentiable().forward(projected, stored, mask, None, None)
        # A small graph of its own, which lives as long as these saved tensors do.
        qkv = projected.to(stored).detach().requires_grad_()
        mask = None if mask is None else mask.detach().requires_grad_(mask.requires_grad)
        with torch.enable_grad():
            (hidden,) = self._attended(qkv, mask, None)
        return [hidden.detach().to(projected.dtype)], (hidden, qkv, mask)

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        hidden, qkv, mask = saved
        leaves = (qkv, mask) if wanted[0] else (qkv,)
        grads = vector_jacobian_product(
            [get_gradient_edge(hidden)], [grad.to(hidden.dtype)], leaves
        )
        return hidden, cast(grads[0], grad.dtype), grads[1] if wanted[0] else None, None, None

    def _attended(self, qkv: torch.Tensor, mask: Any, cache: Any) -> Tensors:
        operands, longer = self.sizes.operands(qkv, cache)
        # It cannot drop everything, but then the factor is zero.
        rate = self.own_dropout.rate % 1
        return self.attend(*operands, mask, False, None, rate).reshape(self.sizes.as_rows), *longer

    def _twice_differentiable(self) -> TiledAttention:
        if self.own_dropout.rate:
            raise NotImplementedError(
                "on this device, fused attention with attn_dropout_rate above 0 has no second "
                "derivative, so its gradient cannot be taken with create_graph=True"
            )
        return TiledAttention(self.sizes, self.own_dropout)


@dataclass(frozen=True)
class TiledAttention:
    """Works wide, on a few heads at a time, and saves neither the weights nor its result.

    It is for what a CPU's flash attention cannot do: dropout, and gradients under an added mask.
    That gives the mask none, and a row that is masked throughout by -1e9 gets one many times too
    large, because the row's log-sum-exp rounds to -1e9.
    """

    sizes: Sizes
    dropout: Dropout

    def forward(
        self, projected: torch.Tensor, stored: torch.dtype, mask: Any, cache: Any, kept: Any
    ) -> tuple[Tensors, Tensors]:
        qkv = projected.to(stored)
        operands, longer = self.sizes.operands(qkv.to(wide_type(stored)), cache)
        query, key, value = _heads_first(*operands)
        bias, sees_a_key = self._bias(mask, key)
        context = query.new_empty(self.sizes)
        for tile in self._tiles(key):
            weights = self._weights(query, key, bias, tile)
            weights = weights if kept is None else weights * kept[tile]
            context.transpose(1, 2)[tile] = torch.bmm(weights, value[tile])
        if mask is not None:
            context *= sees_a_key.transpose(1, 2)
        return (context.view(self.sizes.as_rows).to(projected.dtype), *longer), [qkv]

    def backward(
        self, grad: torch.Tensor, inputs: Tensors, saved: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        (mask, _, kept), sizes, wide = inputs, self.sizes, wide_type(grad.dtype)
        qkv = saved[0].to(wide)
        hidden, grad_qkv = qkv.new_empty(sizes.as_rows), torch.empty_like(qkv)
        query, key, value = _heads_first(*sizes.split(qkv))
        grad_query, grad_key, grad_value = _heads_first(*sizes.split(grad_qkv))
        context, grad_context = _heads_first(hidden.view(sizes), grad.to(wide).view(sizes))
        bias, sees_a_key = self._bias(mask, key)
        grad_bias = bias.new_empty(bias.shape) if wanted[0] else None
        if mask is not None:
            grad_context *= sees_a_key

        for tile in self._tiles(key):
            weights = dropped = self._weights(query, key, bias, tile)
            seed = grad_context[tile]
            grad_weights = torch.bmm(seed, value[tile].mT)
            if kept is not None:
                factors = kept[tile].to(wide)
                grad_weights *= factors
                dropped = factors.mul_(weights)
            context[tile] = attended = torch.bmm(dropped, value[tile])
            grad_value[tile] = torch.bmm(dropped.mT, seed)
            # Softmax's gradient needs the sum of weights times their gradients, which equals this.
            grad_scores = grad_weights.sub_(attended.mul_(seed).sum(2, keepdim=True)).mul_(weights)
            torch.mul(torch.bmm(grad_scores, key[tile]), self._scale, out=grad_query[tile])
            torch.mul(torch.bmm(grad_scores.mT, query[tile]), self._scale, out=grad_key[tile])
            if grad_bias is not None:
                grad_bias[tile] = grad_scores

        if mask is not None:
            context *= sees_a_key
        grad_mask = None if grad_bias is None else grad_bias.sum_to_size(mask.shape)
        return hidden, grad_qkv.to(grad.dtype), grad_mask, None, None

    @property
    def _scale(self) -> float:
        return self.sizes.head_size**-0.5

    def _bias(self, mask: torch.Tensor | None, key: torch.Tensor) -> tuple[Any, Any]:
        """What is added to the scores, and which queries have any key to attend to.

        The others would give NaN, so they are left unmasked, and their results are zeroed.
        """
        if mask is None:
            return None, None
        bias = mask if mask.is_floating_point() else torch.where(mask, 0.0, -math.inf)
        bias = bias.to(key.dtype)
        sees_a_key = (bias != -math.inf).any(-1, keepdim=True)
        shape = (*key.shape[:2], self.sizes.length, key.shape[2])
        return bias.where(sees_a_key, 0.0).expand(shape), sees_a_key.to(key.dtype)

    def _tiles(self, key: torch.Tensor) -> Iterator[tuple[Any, Any]]:
        """Indices that leave one batch axis, so that a product reads its operands in place."""
        batch, length, heads, _ = self.sizes
        step = torch.get_num_threads() * max(1, _SCORES_PER_THREAD // max(1, length * key.shape[2]))
        for one in range(min(batch, heads)):
            for start in range(0, max(batch, heads), step):
                several = slice(start, start + step)
                yield (several, one) if batch > heads else (one, several)

    def _weights(
        self, query: torch.Tensor, key: torch.Tensor, bias: Any, tile: tuple[Any, Any]
    ) -> torch.Tensor:
        added, beta = (query.new_empty(()), 0) if bias is None else (bias[tile], 1)
        scores = torch.baddbmm(added, query[tile], key[tile].mT, beta=beta, alpha=self._scale)
        return scores.softmax(2)


def _heads_first(*tensors: torch.Tensor) -> Tensors:
    return [each.transpose(1, 2) for each in tensors]
