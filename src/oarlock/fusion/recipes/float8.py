"""A float8 linear layer's products.

Here they multiply the bfloat16 numbers that the codes stand for. A back end with a better way gives
its own `multiply`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import torch

from oarlock.core.dtypes import as_dtype
from oarlock.core.typing import DTypeLike
from oarlock.fusion.recipes.products import as_rows
from oarlock.fusion.recipes.registry import recipe, require, require_floats
from oarlock.fusion.recipes.scaling import by_tiles, is_by_columns, scales_of
from oarlock.fusion.terms import Term, read
from oarlock.fusion.trace import Trace
from oarlock.kernels.float8 import RECIPES, Scaling


class Operand(NamedTuple):
    """A matrix that is yet to be rounded, or else codes. What is made of it lies by rows.

    If it `lasts` from forward to backward, that is made for one product, and just before it. It
    would otherwise last too.
    """

    matrix: torch.Tensor
    scales: torch.Tensor
    scaling: Scaling
    lasts: bool = False

    @staticmethod
    def of(t: Trace, x: torch.Tensor, scaling: Scaling, lasts: bool = False) -> Operand:
        require_floats(x)
        rows = t.remembered("rows", x, lambda: as_rows(t, x))
        return Operand(rows, scales_of(t, rows, scaling), scaling, lasts)

    @property
    def transposed(self) -> Operand:
        return Operand(self.matrix.mT, self.scales.mT, self.scaling.transposed, self.lasts)

    def codes(self, t: Trace) -> torch.Tensor:
        x, dtype = self.matrix, self.scaling.dtype
        return x if x.dtype is dtype else self._made(t, x, dtype, _code, merges=not self.lasts)

    def values(self, t: Trace) -> torch.Tensor:
        """These lie as the matrix does. Their sweep merges into that of new codes, which are then
        stored only if they are kept."""
        if is_by_columns(self.matrix):
            return self.transposed.values(t).mT
        codes = self.codes(t)
        return self._made(t, codes, torch.bfloat16, _value, merges=codes is not self.matrix)

    def _made(
        self,
        t: Trace,
        x: torch.Tensor,
        dtype: torch.dtype,
        formula: Callable[[Term, Term], Term],
        merges: bool,
    ) -> torch.Tensor:
        def made() -> torch.Tensor:
            target = t.empty(x.shape, dtype)
            return by_tiles(t, target, x, self.scales, self.scaling.tile, formula, merges)

        return made() if self.lasts else t.remembered((self.scaling, dtype), x, made)


def _code(element: Term, scale: Term) -> Term:
    return element * (1 / scale)  # Exact, for a power of two.


def _value(code: Term, scale: Term) -> Term:
    return (code * scale).exact_in(torch.bfloat16)


# `left @ right + bias`, as a new matrix of the dtype.
Multiply: TypeAlias = Callable[
    [Trace, Operand, Operand, torch.Tensor | None, torch.dtype], torch.Tensor
]


def _multiply(
    t: Trace, left: Operand, right: Operand, bias: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    sums = read(t.product(left.values(t), right.values(t)))
    return t.evaluate(sums if bias is None else sums + read(bias), dtype)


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
    multiply: Multiply = _multiply,
) -> torch.Tensor:
    require(x.size(-1) == weight.size(int(is_transposed)))
    scalings = RECIPES[name]
    left = Operand.of(t, x, scalings.seed if is_seed else scalings.input)
    right = Operand.of(t, weight, scalings.weight, lasts=True)
    right = right.transposed if is_transposed else right
    return multiply(t, left, right, bias, as_dtype(dtype).torch_type).view(*x.shape[:-1], -1)


@recipe("float8_saved_input")
def saved_input(t: Trace, x: torch.Tensor, name: str, is_turned: bool) -> list[torch.Tensor]:
    saved = Operand.of(t, x, RECIPES[name].input.transposed)
    return [(saved.transposed if is_turned else saved).codes(t), saved.scales]


@recipe("float8_weight_gradient")
def weight_gradient(
    t: Trace,
    seed: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    weight: torch.Tensor,
    is_transposed: bool,
    name: str,
    is_turned: bool,
    multiply: Multiply = _multiply,
) -> torch.Tensor:
    x = Operand(
        codes.mT if is_turned else codes, scales, RECIPES[name].input.transposed, lasts=True
    )
    g = Operand.of(t, seed, RECIPES[name].seed.transposed)
    left, right = (g, x) if is_transposed else (x, g)
    return multiply(t, left.transposed, right, None, weight.dtype)
