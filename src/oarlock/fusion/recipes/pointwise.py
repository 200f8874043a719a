"""Pointwise ops. Each rounds to its result's dtype, wherever the value goes next."""

from __future__ import annotations

import functools
from typing import Any

import torch

from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import Op
from oarlock.fusion.recipes.registry import (
    FLOATS,
    recipe,
    require,
    require_floats,
)
from oarlock.fusion.terms import read, term
from oarlock.fusion.trace import Trace
from oarlock.ops.fills import fill_number, is_beyond


def by_formula(op: Op, t: Trace, *args: Any) -> torch.Tensor:
    """The recipe of any op that has a formula."""
    assert op.formula is not None
    operands = [each for each in args if isinstance(each, torch.Tensor)]
    require(operands)
    require_floats(*operands)
    # As in a kernel, a 0-D operand does not widen the others.
    voters = [each for each in operands if each.ndim] or operands
    dtype = functools.reduce(torch.promote_types, [each.dtype for each in voters])
    require(not any(is_beyond(each, dtype) for each in args))
    value = op.formula(*(read(x) if isinstance(x, torch.Tensor) else x for x in args))
    require(value is not None)
    return t.evaluate(value, dtype)


@recipe("cast")
def _cast(t: Trace, x: torch.Tensor, dtype: Any) -> torch.Tensor:
    require(x.dtype in (*FLOATS, torch.bool))
    return t.evaluate(read(x), torch_dtype(dtype))


@recipe("keep")
def _keep(t: Trace, x: torch.Tensor, kept: torch.Tensor, factor: float) -> torch.Tensor:
    require_floats(x)
    return t.evaluate((read(x) * factor).where(read(kept), 0), x.dtype)


@recipe("where")
def _where(t: Trace, condition: torch.Tensor, x: Any, y: Any) -> torch.Tensor:
    require_floats(x, y)
    require(condition.dtype is torch.bool)
    dtype = torch.result_type(x, y)
    # The kernel keeps a wider 0-D operand finite.
    require(
        not any(
            isinstance(each, torch.Tensor) and each.itemsize > dtype.itemsize for each in (x, y)
        )
    )
    x, y = (each if isinstance(each, torch.Tensor) else fill_number(each, dtype) for each in (x, y))
    return t.evaluate(term(x).where(read(condition), term(y)), dtype)
