"""Raw ops that no model file has, or has otherwise: mostly what a hand-written backward calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock import ops
from oarlock.autograd import grad
from oarlock.base.raw_ops.calling import RawOp, call
from oarlock.core.dispatch import casting
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import widened
from oarlock.exchange.signatures import PADDLE_OPS

EAGER_ONLY: dict[str, RawOp] = {}


def _raw(function: RawOp) -> RawOp:
    EAGER_ONLY[function.__name__] = function
    return function


def _gradients(
    function: Callable[..., Tensor], operands: Sequence[Tensor | None], seed: Tensor
) -> tuple[Any, ...]:
    """The gradient of `function` for each operand. An absent one has None."""
    with torch.enable_grad(), casting(None):
        leaves = [None if each is None else each.detach() for each in operands]
        present = [each for each in leaves if each is not None]
        for each in present:
            each.stop_gradient = False
        result = function(*leaves)
        found = iter(grad([result], present, [seed.astype(result.dtype)]))
    return tuple(None if each is None else next(found).detach() for each in leaves)


# Small ops


@_raw
def assign_out_(x: Tensor, output: Tensor) -> Tensor:
    return ops.assign(x, output)


@_raw
def fill(x: Tensor, value: Any) -> Tensor:
    return ops.full_like(x, value)


@_raw
def squared_l2_norm(x: Tensor) -> Tensor:
    return widened(x).square().sum().reshape([1]).astype(x.dtype)


@_raw
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    norm = widened(x).square().sum().sqrt()
    return (x * (max_norm / norm.clip(min=max_norm))).astype(x.dtype)


# Gradients. Each takes the operands, perhaps some results, the seed, and then the attributes.


@_raw
def matmul_grad(x: Tensor, y: Tensor, seed: Tensor, flips_x: bool, flips_y: bool) -> Any:
    return _gradients(lambda x, y: ops.matmul(x, y, flips_x, flips_y), (x, y), seed)


@_raw
def swiglu_grad(x: Tensor, y: Tensor | None, seed: Tensor) -> Any:
    return _gradients(lambda x, y: call(PADDLE_OPS["swiglu"], {"x": x, "y": y}), (x, y), seed)


@_raw
def reshape_grad(x: Tensor, seed: Tensor) -> Tensor:
    return seed.reshape(ops.sizes_of(x))


EAGER_ONLY["flatten_grad"] = reshape_grad


@_raw
def gather_grad(x: Tensor, index: Tensor, seed: Tensor, axis: Any = 0) -> Tensor:
    return _gradients(lambda x: ops.gather(x, index, axis), [x], seed)[0]


@_raw
def topk_grad(x: Tensor, indices: Tensor, seed: Tensor, k: Any, axis: int, *order: bool) -> Tensor:
    return ops.put_along_axis(ops.zeros_like(x), indices, seed, axis, broadcast=False)


@_raw
def put_along_axis_grad(
    x: Tensor,
    indices: Tensor,
    values: Tensor,
    out: Tensor,
    seed: Tensor,
    axis: int,
    reduce: str,
    include_self: bool,
) -> Any:
    def forward(x: Tensor, values: Tensor) -> Tensor:
        return ops.put_along_axis(x, indices, values, axis, reduce, include_self, broadcast=False)

    return _gradients(forward, (x, values), seed)


@_raw
def fused_linear_param_grad_add(
    x: Tensor,
    seed: Tensor,
    weight_total: Tensor | None,
    bias_total: Tensor | None,
    multi_precision: bool = True,
    has_bias: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """Adds a linear layer's gradients to the totals, in place, or starts them."""

    def added(total: Tensor | None, term: Tensor) -> Tensor:
        if total is None:
            return term if multi_precision else term.astype(x.dtype)
        return total.add_(term.astype(total.dtype))

    with torch.no_grad(), casting(None):
        rows, seeds = (widened(each).reshape([-1, each.shape[-1]]) for each in (x, seed))
        weight = added(weight_total, ops.matmul(rows, seeds, True))
        return weight, added(bias_total, seeds.sum(0)) if has_bias else None


# Fused ops, which Paddle has on a GPU alone


@_raw
def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """The norm over the last axis, and each row's inverse root mean square."""
    with casting(None):
        factor = (widened(x).square().mean(-1, keepdim=True) + epsilon).rsqrt()
        return (x * factor * scale).astype(scale.dtype), factor.detach().flatten()


@_raw
def fused_rms_norm_ext_grad(
    x: Tensor, scale: Tensor, factor: Tensor, seed: Tensor, epsilon: float
) -> Any:
    return _gradients(lambda *both: fused_rms_norm_ext(*both, epsilon)[0], (x, scale), seed)


@_raw
def fused_bias_act(
    x: Tensor,
    bias: Tensor | None,
    dequant_scales: Tensor | None,
    shift: Tensor | None,
    smooth: Tensor | None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    *rounding: float,
) -> Tensor:
    if quant_scale > 0 or any(each is not None for each in (dequant_scales, shift, smooth)):
        raise NotImplementedError("fused_bias_act does not support quantisation")
    gated: dict[str, RawOp] = {"geglu": ops.gelu, "swiglu": ops.silu}
    plain: dict[str, RawOp] = {"gelu": ops.gelu, "relu": ops.relu}
    activation = (plain | gated).get(act_method)
    if activation is None:
        raise ValueError(f"act_method must be gelu, relu, geglu or swiglu, got {act_method!r}")
    total = x if bias is None else x + bias
    if act_method not in gated:
        return activation(total)
    gate, value = total.chunk(2, -1)
    return activation(gate) * value


def _by_head(x: Tensor, query: Tensor) -> Tensor:
    """[batch, heads, length, size], with a head for each of the query's."""
    return widened(x).transpose([0, 2, 1, 3]).repeat_interleave(query.shape[2] // x.shape[2], 1)


def _scores(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    scores = ops.matmul(_by_head(query, query), _by_head(key, query), False, True)
    scores = scores * query.shape[-1] ** -0.5
    if causal:  # The last query lines up with the last key.
        queries, keys = ops.sizes_of(scores)[2:]
        allowed = ops.arange(queries).unsqueeze(1) + (keys - queries) >= ops.arange(keys)
        scores = ops.where(allowed, scores, -math.inf)
    return scores if mask is None else scores + mask


@_raw
def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Tensor | None,
    attn_mask: Tensor | None,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    rng_name: str = "",
) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
    """The result, the weights if asked, each query's log-sum-exp, and zeros for the seed."""
    if dropout and not is_test and fixed_seed_offset is not None:
        raise NotImplementedError("attention's dropout cannot have a seed of its own")
    named = {"attn_mask": attn_mask, "dropout": dropout, "causal": causal, "is_test": is_test}
    out = call(PADDLE_OPS["flash_attn"], {"q": q, "k": k, "v": v, "rng_name": rng_name, **named})
    with torch.no_grad(), casting(None):
        scores = _scores(q, k, attn_mask, causal)
        weights = ops.softmax(scores).astype(out.dtype) if return_softmax else None
        return out, weights, scores.logsumexp(-1), ops.zeros([2], "int64")


@_raw
def flash_attn_grad(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    log_sums: Tensor,
    seed_offset: Tensor | None,
    attn_mask: Tensor | None,
    seed: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
) -> tuple[Tensor, ...]:
    """`out` and `log_sums` may cover more keys than `k` has, as in ring attention."""
    if dropout:
        raise NotImplementedError("flash_attn_grad cannot repeat dropout: use paddle.grad")

    def like(gradient: Tensor, x: Tensor) -> Tensor:
        return (
            gradient.unflatten(1, [x.shape[2], -1]).sum(2).transpose([0, 2, 1, 3]).astype(x.dtype)
        )

    with casting(None):
        queries, keys, values, outs, seeds = (_by_head(each, q) for each in (q, k, v, out, seed))
        scores = _scores(q, k, attn_mask, causal)
        weights = (scores - log_sums[:, :, : ops.sizes_of(q)[1], None]).exp()
        weights = ops.where(scores == -math.inf, 0.0, weights)
        pulls = ops.matmul(seeds, values, False, True) - (seeds * outs).sum(-1, keepdim=True)
        pulls = pulls * weights * q.shape[-1] ** -0.5
        return (
            like(ops.matmul(pulls, keys), q),
            like(ops.matmul(pulls, queries, True), k),
            like(ops.matmul(weights, seeds, True), v),
        )
