"""Comparisons, and the ops that choose by them.

A kernel rounds a number to its partner's dtype first. A formula cannot, as terms have no dtype.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch

from oarlock.fusion.recipes.reductions import summed
from oarlock.fusion.recipes.registry import Gradients, gradients_of, recipe, require, require_floats
from oarlock.fusion.terms import FLOATS, Term, read, term
from oarlock.fusion.trace import Trace
from oarlock.ops.fills import fill_number
from oarlock.ops.layouts import is_channels_last

_COMPARISONS: dict[str, Callable[[Term, Term], Term]] = {
    "equal": Term.eq,
    "not_equal": lambda x, y: ~x.eq(y),
    "less_than": operator.lt,
    "less_equal": operator.le,
    "greater_than": operator.gt,
    "greater_equal": operator.ge,
}


def _promoted(*operands: Any) -> tuple[Term, Term, torch.dtype]:
    require_floats(*operands)
    require(all(isinstance(each, torch.Tensor | int | float) for each in operands))
    dtype = torch.result_type(*operands)
    require(dtype in FLOATS and any(isinstance(each, torch.Tensor) for each in operands))
    x, y = (term(read(v) if isinstance(v, torch.Tensor) else v).to(dtype) for v in operands)
    return x, y, dtype


def _compare(holds: Callable[[Term, Term], Term], t: Trace, *operands: Any) -> torch.Tensor:
    return t.evaluate(holds(*_promoted(*operands)[:2]), torch.bool)


def _extreme(loses: Callable[[Term, Term], Term], t: Trace, *operands: Any) -> torch.Tensor:
    x, y, dtype = _promoted(*operands)
    return t.evaluate(y.where(loses(x, y) | ~y.eq(y), x), dtype)


def _extreme_gradients(
    loses: Callable[[Term, Term], Term], t: Trace, seed: torch.Tensor, *operands: Any
) -> Gradients:
    x, y, _ = _promoted(*operands)
    share = (read(seed) * 0.5).where(x.eq(y), read(seed))

    def of(operand: torch.Tensor, has_lost: Term) -> torch.Tensor:
        require(operand.shape == seed.shape)
        return t.evaluate(share.unless(has_lost, 0), operand.dtype)

    return {"x": lambda: of(operands[0], loses(x, y)), "y": lambda: of(operands[1], loses(y, x))}


for _name, _holds in _COMPARISONS.items():
    recipe(_name)(functools.partial(_compare, _holds))
for _name, _holds in (("maximum", operator.lt), ("minimum", operator.gt)):
    recipe(_name)(functools.partial(_extreme, _holds))
    gradients_of(_name)(functools.partial(_extreme_gradients, _holds))


def _clipped(x: torch.Tensor, *bounds: Any) -> Term:
    require(x.dtype in FLOATS and all(isinstance(each, int | float | None) for each in bounds))
    require(all(each == each for each in bounds) and (None in bounds or bounds[0] <= bounds[1]))
    return read(x).clamp(*bounds).to(x.dtype)


@recipe("clip")
def _clip(t: Trace, x: torch.Tensor, *bounds: Any) -> torch.Tensor:
    return t.evaluate(_clipped(x, *bounds), x.dtype)


@gradients_of("clip")
def _clip_gradient(t: Trace, seed: torch.Tensor, x: torch.Tensor, *bounds: Any) -> Gradients:
    require(bounds != (None, None))
    passed = read(seed).where(_clipped(x, *bounds).eq(read(x)), 0)
    return {"x": lambda: t.evaluate(passed, x.dtype)}


@recipe("where")
def _where(t: Trace, condition: torch.Tensor, x: Any, y: Any) -> torch.Tensor:
    require_floats(x, y)
    dtype = torch.result_type(x, y)
    require(condition.dtype is torch.bool and dtype in FLOATS)
    return t.evaluate(_stored(x, dtype).where(read(condition), _stored(y, dtype)), dtype)


@recipe("masked_fill")
def _masked_fill(t: Trace, x: torch.Tensor, mask: torch.Tensor, value: Any) -> torch.Tensor:
    require_floats(x, value)
    return t.evaluate(read(x).unless(read(mask), _stored(value, x.dtype)), x.dtype)


@gradients_of("masked_fill")
def _masked_fill_gradient(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, mask: torch.Tensor, value: Any
) -> Gradients:
    require(x.shape == seed.shape)
    return {"x": lambda: t.evaluate(read(seed).unless(read(mask), 0), x.dtype)}


def _stored(value: Any, dtype: torch.dtype) -> Term:
    if not isinstance(value, torch.Tensor):
        return term(fill_number(value, dtype))
    require(value.itemsize <= dtype.itemsize)  # The kernel keeps a wider 0-D operand finite.
    return read(value)


def _slopes(x: torch.Tensor, weight: torch.Tensor, data_format: str) -> torch.Tensor:
    """`weight`, with as many axes as `x`."""
    require(x.dtype in FLOATS and weight.dtype in FLOATS and weight.ndim <= 1 < x.ndim)
    shape, axis = [1] * x.ndim, -1 if is_channels_last(data_format) else 1
    shape[axis] = weight.numel()
    require(shape[axis] in (1, x.size(axis)))
    return weight.view(shape)


@recipe("prelu")
def _prelu(t: Trace, x: torch.Tensor, weight: torch.Tensor, data_format: str) -> torch.Tensor:
    slopes = read(_slopes(x, weight, data_format)).to(x.dtype)
    return t.evaluate(read(x).where(read(x) > 0, slopes * read(x)), x.dtype)


@gradients_of("prelu")
def _prelu_gradients(
    t: Trace, seed: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, data_format: str
) -> Gradients:
    slopes, grad, is_positive = _slopes(x, weight, data_format), read(seed), read(x) > 0

    def of_weight() -> torch.Tensor:
        shares = t.evaluate((grad * read(x)).unless(is_positive, 0), x.dtype)
        axes = [at for at, size in enumerate(slopes.shape) if size == 1]
        return summed(t, shares, axes, weight.dtype).view(weight.shape)

    of_x = grad.where(is_positive, read(slopes).to(x.dtype) * grad)
    return {"x": lambda: t.evaluate(of_x, x.dtype), "weight": of_weight}
