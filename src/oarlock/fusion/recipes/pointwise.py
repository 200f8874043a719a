"""Formulas. Each result is rounded to its dtype, wherever the value goes next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from oarlock.core.op import Op
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.terms import FLOATS, INTEGERS, Term, read
from oarlock.fusion.trace import Trace
from oarlock.ops.fills import is_beyond


class Unstored(NamedTuple):
    """A result that is handed to the next formula as a term, which saves planning a sweep."""

    term: Term
    dtype: torch.dtype


def by_formula(op: Op, dtypes: Sequence[torch.dtype], t: Trace, *args: Any) -> list[torch.Tensor]:
    """The recipe of any op that has a formula."""
    return [t.evaluate(*each) for each in unstored(op, dtypes, *args)]


def unstored(op: Op, dtypes: Sequence[torch.dtype], *args: Any) -> list[Unstored]:
    assert op.formula is not None
    stored = {each.dtype for each in args if isinstance(each, torch.Tensor | Unstored)}
    require(stored and all(each in FLOATS or each is torch.bool for each in dtypes))
    # A kernel rounds an integer to its partner's dtype, and keeps a mask's number finite.
    require(stored.isdisjoint(FLOATS) or stored.isdisjoint(INTEGERS))
    require(not any(is_beyond(each, dtypes[0]) for each in args))
    found = op.formula(*map(_operand, args))
    require(found is not None)
    values = [found] if isinstance(found, Term) else found
    return [Unstored(value.to(dtype), dtype) for value, dtype in zip(values, dtypes, strict=True)]


def _operand(x: Any) -> Any:
    return read(x) if isinstance(x, torch.Tensor) else x.term if isinstance(x, Unstored) else x
