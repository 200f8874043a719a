"""A float8 linear layer's products.

A device with the instructions is given codes, laid out as those want them. Any other multiplies
the bfloat16 numbers that the codes stand for.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

import torch

from oarlock.core.dtypes import as_dtype
from oarlock.core.typing import DTypeLike
from oarlock.fusion.memory import axes_by_stride
from oarlock.fusion.recipes.registry import recipe, require, require_floats
from oarlock.fusion.recipes.scaling import by_tiles, scales_of
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace
from oarlock.kernels import scaled_product
from oarlock.kernels.float8 import RECIPES, Scaled, Scaling

_BY_ROWS, _BY_COLUMNS = (0, 1), (1, 0)


class _Operand(NamedTuple):
    """A matrix that is yet to be rounded, or else codes.

    What is made of one that `lasts` from forward to backward is made where it is read, and for that
    product alone: it would otherwise last too.
    """

    matrix: torch.Tensor
    scales: torch.Tensor
    scaling: Scaling
    lasts: bool = False

    @staticmethod
    def of(t: Trace, x: torch.Tensor, scaling: Scaling, lasts: bool = False) -> _Operand:
        require_floats(x)
        rows = t.remembered("rows", x, lambda: t.reshape(x, [-1, x.size(-1)]))
        return _Operand(rows, scales_of(t, rows, scaling), scaling, lasts)

    @property
    def transposed(self) -> _Operand:
        return _Operand(self.matrix.mT, self.scales.mT, self.scaling.transposed, self.lasts)

    def codes(self, t: Trace, order: tuple[int, int]) -> torch.Tensor:
        x, dtype = self.matrix, self.scaling.dtype
        if x.dtype is dtype:
            return x
        return self._made(t, x, dtype, order, operator.truediv, merges=not self.lasts)

    def values(self, t: Trace) -> torch.Tensor:
        """Their sweep merges into that of new codes, which are stored only if they are kept."""
        order = _BY_COLUMNS if axes_by_stride(self.matrix)[-1] == 0 else _BY_ROWS
        codes = self.codes(t, order)
        return self._made(t, codes, torch.bfloat16, order, _value, merges=codes is not self.matrix)

    def _made(
        self,
        t: Trace,
        x: torch.Tensor,
        dtype: torch.dtype,
        order: tuple[int, int],
        formula: Callable[[Term, Term], Term],
        merges: bool,
    ) -> torch.Tensor:
        def made() -> torch.Tensor:
            target = t.empty(x.shape, dtype, order)
            return by_tiles(t, target, x, self.scales, self.scaling.tile, formula, merges)

        return made() if self.lasts else t.remembered((self.scaling, dtype, order), x, made)


def _value(code: Term, scale: Term) -> Term:
    return (code * scale).exact_in(torch.bfloat16)


def _has_instructions(t: Trace, scaling: Scaling) -> bool:
    return scaled_product.has_instructions(t.backend.device, scaling.tile is not None)


@recipe("float8_linear")
def linear(
    t: Trace,
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    name: str,
    dtype: DTypeLike,
    is_seed: bool,
) -> torch.Tensor:
    scalings, element_type = RECIPES[name], as_dtype(dtype).torch_type
    left = _Operand.of(t, x, scalings.seed if is_seed else scalings.input)
    right = _Operand.of(t, weight, scalings.weight, lasts=True)
    right = right.transposed if is_transposed else right
    require(x.size(-1) == right.matrix.size(0))
    if _has_instructions(t, left.scaling):
        codes = left.codes(t, _BY_ROWS), right.codes(t, _BY_COLUMNS)
        result = _by_instructions(t, left, right, codes, bias, element_type)
        return result.view(*x.shape[:-1], -1)
    sums = read(t.product(left.values(t), right.values(t)).view(*x.shape[:-1], -1))
    return t.evaluate(sums if bias is None else sums + read(bias), element_type)


@recipe("float8_saved_input")
def saved_input(t: Trace, x: torch.Tensor, name: str) -> list[torch.Tensor]:
    saved = _Operand.of(t, x, RECIPES[name].input.transposed)
    order = _BY_COLUMNS if _has_instructions(t, saved.scaling) else _BY_ROWS
    return [saved.codes(t, order), saved.scales]


@recipe("float8_weight_gradient")
def weight_gradient(
    t: Trace,
    seed: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    weight: torch.Tensor,
    is_transposed: bool,
    name: str,
) -> torch.Tensor:
    x = _Operand(codes, scales, RECIPES[name].input.transposed, lasts=True)
    g = _Operand.of(t, seed, RECIPES[name].seed.transposed)
    left, right = (g, x) if is_transposed else (x, g)
    if _has_instructions(t, x.scaling):
        pair = left.codes(t, _BY_COLUMNS).mT, right.codes(t, _BY_COLUMNS)
        return _by_instructions(t, left.transposed, right, pair, None, weight.dtype)
    return t.rounded(t.product(left.values(t).mT, right.values(t)), weight.dtype)


def _by_instructions(
    t: Trace,
    left: _Operand,
    right: _Operand,
    codes: tuple[torch.Tensor, torch.Tensor],
    bias: torch.Tensor | None,
    dtype: torch.dtype,
) -> torch.Tensor:
    scalings = left.scaling, right.scaling

    def call(*operands: torch.Tensor) -> list[torch.Tensor]:
        x, y = map(Scaled, operands[:2], operands[2:4], scalings)
        return [scaled_product.by_instructions(x, y, next(iter(operands[4:]), None), dtype)]

    result = t.empty([codes[0].size(0), codes[1].size(1)], dtype)
    operands = [*codes, left.scales, right.scales, *([] if bias is None else [bias])]
    t.library(call, operands, [result])
    return result
