"""A float8 layer's products as library calls. The sweeps before one write its operands as it wants
them: both along the axis that is summed over."""

from __future__ import annotations

import functools

import torch

from oarlock.backends.triton.recipes.products import multiply
from oarlock.backends.triton.recipes.registry import recipe
from oarlock.fusion.recipes import float8
from oarlock.fusion.recipes.float8 import Operand
from oarlock.fusion.terms import read
from oarlock.fusion.trace import Trace
from oarlock.kernels import scaled_product
from oarlock.kernels.float8 import Scaled


def _multiply(
    t: Trace, left: Operand, right: Operand, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    if is_scaled := scaled_product.has_instructions(t.backend.device, bool(left.scaling.tile)):
        is_direct = bias is None or scaled_product.adds_bias(left.scaling, bias, dtype)
    else:
        is_direct = dtype is torch.bfloat16 and (bias is None or bias.dtype is dtype)
    shape, addend = [len(left.matrix), right.matrix.size(1)], bias if is_direct else None
    result = t.empty(shape, dtype if is_direct else torch.float32)
    if is_scaled:
        _by_instructions(t, result, left, right, addend)
    else:
        multiply(t, result, left.values(t), right.values(t), addend)
    if is_direct:
        return result
    return (
        t.rounded(result, dtype) if bias is None else t.evaluate(read(result) + read(bias), dtype)
    )


def _by_instructions(
    t: Trace, result: torch.Tensor, left: Operand, right: Operand, bias: torch.Tensor | None
) -> None:
    scalings, dtype = (left.scaling, right.scaling), result.dtype

    def call(*operands: torch.Tensor) -> list[torch.Tensor]:
        x, y = map(Scaled, operands[:2], operands[2:4], scalings)
        return [scaled_product.by_instructions(x, y, next(iter(operands[4:]), None), dtype)]

    operands = [left.codes(t), right.transposed.codes(t).mT, left.scales, right.scales]
    t.library(call, operands + ([] if bias is None else [bias]), [result])


recipe("float8_linear")(functools.partial(float8.linear, multiply=_multiply))
recipe("float8_weight_gradient")(functools.partial(float8.weight_gradient, multiply=_multiply))
