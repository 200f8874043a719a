"""Counts an op's forward arithmetic. Backward is in proportion, so shares hold for a whole step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from oarlock.core.op import Effect, Op
from oarlock.ir.operation import instances


def product_flops(op: Op, named: Mapping[str, Any], result: torch.Tensor) -> int:
    """Two for each multiply and add of a product, a convolution or attention. Otherwise zero."""
    name, size = op.name, result.numel()
    if name in ("matmul", "bmm", "addmm", "linear", "fused_gemm_epilogue"):
        x, is_flipped = named["x"], named.get("transpose_x") or named.get("trans_x")
        return 2 * size * x.shape[-2 if is_flipped and x.ndim > 1 else -1]
    if name.startswith("conv") and "weight" in named:
        positions = named["x"].numel() if "transpose" in name else size
        return 2 * positions * math.prod(named["weight"].shape[1:])
    if name.startswith("flash_attn"):
        return 4 * size * named["key"].shape[1]
    if name in ("inner", "tensordot"):
        return 2 * math.isqrt(named["x"].numel() * named["y"].numel() * size)
    if name == "rnn":
        weights = sum(each.numel() for each in instances(named["weights"], torch.Tensor))
        return 2 * math.prod(named["x"].shape[:-1]) * weights
    if name == "einsum":
        return _einsum_flops(named["equation"], named["operands"])
    if name in ("fused_attention", "fused_feedforward"):
        weights = sum(each.numel() for key, each in named.items() if key.endswith("weight"))
        attending = 4 * size * result.shape[-2] if name == "fused_attention" else 0
        return 2 * math.prod(result.shape[:-1]) * weights + attending
    return 0


def other_flops(op: Op, operands: Sequence[torch.Tensor], result: torch.Tensor) -> int:
    """One for each element. A lookup reads only what it gives."""
    if op.effect is Effect.VIEW:
        return 0
    return max(each.numel() for each in (result, *(() if op.name == "embedding" else operands)))


def _einsum_flops(equation: str, operands: Sequence[torch.Tensor]) -> int:
    sizes: dict[str, int] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for term, operand in zip(terms, operands, strict=True):
        head, _, tail = term.partition("...")
        shape, end = operand.shape, operand.ndim - len(tail)
        pairs = (*zip(head, shape, strict=False), *zip(tail, shape[end:], strict=True))
        for index, size in (*pairs, ("...", math.prod(shape[len(head) : end]))):
            sizes[index] = max(size, sizes.get(index, 1))
    return 2 * math.prod(sizes.values())
