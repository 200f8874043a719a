"""Matrix products, attention and recurrent layers."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.tensor import Tensor
from oarlock.exchange.mappings.binary import in_wide, widened
from oarlock.exchange.signatures import (
    F32,
    I32,
    Bool,
    Old,
    Str,
    Tensors,
    Unused,
    Unwritable,
    both_ways,
    paddle_op,
    writes,
)
from oarlock.kernels.streams import TRACKED
from oarlock.ops.contractions import contracted_axes


@paddle_op(
    "matmul",
    "matmul_v2 transpose_x=trans_x transpose_y=trans_y",
    "matmul transpose_x=transpose_X transpose_y=transpose_Y",
)
def _matmul(
    x: Tensor, y: Tensor, *, transpose_x: Bool = False, transpose_y: Bool = False, alpha: Old = 1.0
) -> Tensor:
    product = ops.matmul(x, y, transpose_x, transpose_y)
    return product if alpha == 1 else product * alpha


writes("matmul")(_matmul)
writes("bmm")(ops.matmul)
writes("linear")(lambda x, weight, bias: x @ weight if bias is None else x @ weight + bias)
writes("dot")(in_wide(lambda x, y: (x * y).sum(-1)))
both_ways("bmm", x=Tensor, y=Tensor)
both_ways("dot", x=Tensor, y=Tensor)
both_ways("kron", x=Tensor, y=Tensor)
both_ways("cross", "cross axis=dim", x=Tensor, y=Tensor, axis=(I32, 9))
both_ways("addmm", input=Tensor, x=Tensor, y=Tensor, beta=(F32, 1.0), alpha=(F32, 1.0))
both_ways("baddbmm", input=Tensor, x=Tensor, y=Tensor, beta=(F32, 1.0), alpha=(F32, 1.0))
writes("vecdot")(in_wide(lambda x, y, axis: ((x.conj() if x.is_complex() else x) * y).sum(axis)))
writes("inner")(lambda x, y: ops.tensordot(x, y, [[-1], [-1]]) if x.ndim and y.ndim else x * y)


@writes("addmm", "baddbmm")
def _write_addmm(input: Tensor, x: Tensor, y: Tensor, beta: float, alpha: float) -> Tensor:
    # A product may be out of a half type's range until it is scaled.
    product = x @ y if alpha == 1 else widened(x) @ widened(y) * alpha
    return product if beta == 0 else widened(input) * beta + product


@writes("tensordot")
def _write_tensordot(x: Tensor, y: Tensor, axes: Any) -> Tensor:
    left, right = list(string.ascii_lowercase[: x.ndim]), list(string.ascii_uppercase[: y.ndim])
    for of_x, of_y in zip(*contracted_axes(axes, x.ndim), strict=True):
        right[of_y] = left[of_x]
    kept = "".join(each for each in left + right if not (each in left and each in right))
    return _write_einsum([x, y], f"{''.join(left)},{''.join(right)}->{kept}")


@paddle_op()
def _mv(x: Tensor, vec: Tensor) -> Tensor:
    return x @ vec


@paddle_op()
def _linear_v2(
    input: Tensor, weight: Tensor, bias: Tensor, *, transpose_weight: Bool = False
) -> Any:
    return ops.linear(input, weight.t() if transpose_weight else weight, bias)


@paddle_op("matmul_with_flatten", "mul")
def _mul(x: Tensor, y: Tensor, *, x_num_col_dims: I32 = 1, y_num_col_dims: I32 = 1) -> Tensor:
    product = x.flatten(x_num_col_dims) @ y.flatten(y_num_col_dims).flatten(0, y_num_col_dims - 1)
    return (
        product.unflatten(-1, y.shape[y_num_col_dims:]) if y.ndim > y_num_col_dims + 1 else product
    )


@paddle_op("einsum", "einsum x=Operands")
def _einsum(x: Tensors, *, equation: Str) -> Any:
    return ops.einsum(equation, *x), *([Unused(each.dtype) for each in x] for _ in range(2))


@writes("einsum", "plain_einsum")
def _write_einsum(operands: Sequence[Tensor], equation: str) -> Tensor:
    """Paddle's op takes two operands at most, small letters alone, and needs its result's
    indices."""
    indices = sorted(set(filter(str.isalpha, equation)))
    renamed = equation.translate(dict(zip(map(ord, indices), string.ascii_lowercase, strict=False)))
    given, arrow, result = renamed.replace(" ", "").partition("->")
    spare = string.ascii_lowercase[len(indices) :]
    pairs = list(zip(given.split(","), operands, strict=True))
    counts = [x.ndim - len(term) + 3 if "..." in term else 0 for term, x in pairs]
    spare = spare[: max(counts)]
    terms = [
        term.replace("...", spare[len(spare) - n :])
        for (term, _), n in zip(pairs, counts, strict=True)
    ]
    once = "".join(sorted(each for each in given if each.isalpha() and given.count(each) == 1))
    result = result.replace("...", spare) if arrow else spare + once
    operands, terms = _without_broadcasts(operands, terms)
    total, term = operands[0], terms[0]
    for at in range(1, len(terms)):
        needed = "".join(terms[at + 1 :]) + result
        kept = "".join(dict.fromkeys(each for each in term + terms[at] if each in needed))
        kept = result if at == len(terms) - 1 else kept
        total, term = _einsum([total, operands[at]], f"{term},{terms[at]}->{kept}")[0], kept
    return total if term == result else _einsum([total], f"{term}->{result}")[0]


def _without_broadcasts(
    operands: Sequence[Tensor], terms: list[str]
) -> tuple[list[Tensor], list[str]]:
    """Drops each axis of size one whose index is longer elsewhere, since Paddle's op misreads
    it."""
    longer = {
        n
        for x, term in zip(operands, terms, strict=True)
        for n, size in zip(term, x.shape, strict=True)
        if size != 1
    }
    pairs = []
    for x, term in zip(operands, terms, strict=True):
        gone = [at for at, index in enumerate(term) if x.shape[at] == 1 and index in longer]
        kept = "".join(index for at, index in enumerate(term) if at not in gone)
        pairs.append((x.squeeze(gone) if gone else x, kept))
    return [x for x, _ in pairs], [term for _, term in pairs]


# Attention


@paddle_op()
def _flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Tensor | None = None,
    attn_mask: Tensor | None = None,
    *,
    dropout: F32 = 0.0,
    causal: Bool = False,
    is_test: Bool = False,
    rng_name: Str = "",
) -> Tensor:
    if causal:  # Paddle lines the last query up with the last key.
        queries, keys = ops.sizes_of(q)[1], ops.sizes_of(k)[1]
        allowed = ops.arange(queries).unsqueeze(1) + (keys - queries) >= ops.arange(keys)
        attn_mask = allowed if attn_mask is None else ops.where(allowed, attn_mask, -math.inf)
    if dropout and not is_test:
        with TRACKED.in_use(rng_name) if rng_name else nullcontext():
            return ops.flash_attn_with_dropout(q, k, v, attn_mask, False, None, dropout)
    return ops.flash_attn(q, k, v, attn_mask, False, None)


@writes("flash_attn")
def _write_attention(
    query: Any,
    key: Any,
    value: Tensor,
    mask: Any,
    is_causal: bool,
    scale: Any,
    dropout: float,
) -> Tensor:
    if dropout:
        raise Unwritable("it has dropout")
    q, k, v = (each.transpose([0, 2, 1, 3]) for each in (query, key, value))
    if query.type().sizes[2] != key.type().sizes[2]:
        group = ops.sizes_of(q)[1] // ops.sizes_of(k)[1]
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    *_, queries, size = ops.sizes_of(q)
    q, k = widened(q), widened(k)  # A half type has neither the range nor the digits for scores.
    scores = ops.matmul(q * (size**-0.5 if scale is None else scale), k, transpose_y=True)
    if is_causal:
        allowed = ops.arange(queries).unsqueeze(1) >= ops.arange(ops.sizes_of(k)[2])
        scores = scores + ops.where(allowed, 0.0, -math.inf).astype(scores.dtype)
    if mask is None:
        weights = ops.softmax(scores)
    else:
        bias = ops.where(mask, 0.0, -math.inf) if mask.dtype is dtypes.bool else mask
        scores = scores + bias.astype(scores.dtype)
        sees_nothing = scores.max(-1, keepdim=True) == -math.inf
        weights = ops.where(sees_nothing, 0.0, ops.softmax(ops.where(sees_nothing, 0.0, scores)))
    return (weights.astype(v.dtype) @ v).transpose([0, 2, 1, 3])


@paddle_op()
def _swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    return ops.swiglu(x, y)


@writes("swiglu")
@in_wide
def _write_swiglu(x: Tensor, y: Tensor | None) -> Tensor:
    gate, value = x.split(2, -1) if y is None else (x, y)
    return ops.silu(gate) * value


# Recurrent layers


@paddle_op("rnn", "rnn x=Input -> Out DropoutState State")
def _rnn(
    x: Tensor,
    pre_state: Tensors,
    weight_list: Tensors,
    sequence_length: Tensor | None = None,
    dropout_state_in: Tensor | None = None,
    *,
    dropout_prob: F32 = 0.0,
    is_bidirec: Bool = False,
    input_size: I32 = 10,
    hidden_size: I32 = 100,
    num_layers: I32 = 1,
    mode: Str = "RNN_TANH",
    seed: I32 = 0,
    is_test: Bool = False,
) -> Any:
    """The list has each cell's two weights, and then each cell's two biases."""
    ways, biases = 1 + is_bidirec, len(weight_list) // 2
    if len(weight_list) != 4 * ways * num_layers:
        raise ValueError(f"{num_layers} layers cannot have {len(weight_list)} weights")
    last = []
    for layer in range(num_layers):
        cells = range(layer * ways, (layer + 1) * ways)
        weights = [
            weight_list[part + 2 * n + at] for n in cells for part in (0, biases) for at in (0, 1)
        ]
        if layer and dropout_prob and not is_test:
            x = ops.dropout(x, dropout_prob)
        states = [each[cells.start : cells.stop] for each in pre_state]
        x, *states = ops.rnn(x, states, weights, sequence_length, mode)
        last.append(states)
    states = [ops.concat(list(each)) for each in zip(*last, strict=True)]
    return x, Unused(dtypes.uint8), states, Unused(dtypes.uint8)


@writes("rnn")
def _write_rnn(x: Tensor, states: Any, weights: Sequence[Tensor], lengths: Any, mode: str) -> Any:
    listed = [
        each
        for part in (0, 2)
        for at in range(part, len(weights), 4)
        for each in weights[at : at + 2]
    ]
    result, _, last, _ = _rnn(
        x,
        states,
        listed,
        None if lengths is None else lengths.astype(dtypes.int32),
        ops.zeros([1], dtypes.uint8),
        is_bidirec=len(weights) == 8,
        input_size=weights[0].shape[1],
        hidden_size=weights[1].shape[1],
        mode=mode,
        is_test=True,
    )
    return result, last
