"""Formulas over whole arrays. Nothing is computed until a trace is asked to store one.

A term's elements are float32, and its operands broadcast. A row is the last axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

from oarlock.fusion.memory import Declined, Layers

_READABLE = (torch.float32, torch.float16, torch.bfloat16, torch.bool, torch.int64)

Operand: TypeAlias = "Term | float"


class Source(NamedTuple):
    """What a term reads. With `picks`, `tensor` is the first row of a table, once for each pick."""

    tensor: torch.Tensor
    layers: Layers | None = None
    picks: tuple[torch.Tensor, int] | None = None


def _method(name: str, reflected: bool = False) -> Callable[..., Term]:
    def method(*given: Operand) -> Term:
        return Term(name, tuple(map(term, given[::-1] if reflected else given)))

    return method


class Term:
    """One node of a formula. `native.sweep` gives each `name` its code."""

    def __init__(self, name: str, operands: tuple[Term, ...] = (), attribute: Any = None) -> None:
        self.name, self.operands, self.attribute = name, operands, attribute

    __add__ = __radd__ = _method("add")
    __mul__ = __rmul__ = _method("multiply")
    __sub__, __rsub__ = _method("subtract"), _method("subtract", reflected=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", reflected=True)
    __neg__ = _method("negate")
    # These give 1 or 0, and 0 for NaN.
    __lt__, __gt__ = _method("less"), _method("less", reflected=True)
    __le__, __ge__ = _method("less_equal"), _method("less_equal", reflected=True)
    eq = _method("equal")
    where = _method("where")
    abs, sqrt, exp, log, tanh, erf = map(_method, ("abs", "sqrt", "exp", "log", "tanh", "erf"))
    exp_of_negative = _method("exp_of_negative")
    normal_share, normal_density = _method("normal_share"), _method("normal_density")
    pair = _method("pair")
    row_sum, row_max = _method("row_sum"), _method("row_max")

    def unless(self, condition: Term, other: Operand) -> Term:
        return term(other).where(condition, self)

    def clamp(self, low: float | None = None, high: float | None = None) -> Term:
        raised = self if low is None else self.unless(self < low, low)
        return raised if high is None else raised.unless(self > high, high)

    def sigmoid(self) -> Term:
        return 1 / (1 + (-self).exp())

    def is_finite(self) -> Term:
        return (self - self).eq(0)

    def to(self, dtype: torch.dtype) -> Term:
        """Rounded as storing it would, so that an overflow shows."""
        if dtype is torch.bool:
            return 1 - self.eq(0)
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise Declined
        return self if dtype is torch.float32 else Term("round", (self,), dtype)


def term(value: Operand | torch.Tensor) -> Term:
    if isinstance(value, Term):
        return value
    if isinstance(value, torch.Tensor):
        return read(value)
    if not isinstance(value, int | float):
        raise Declined
    return Term("number", (), float(value).hex())  # As text, -0.0 and NaN compare as they should.


def read(x: torch.Tensor) -> Term:
    """An int64 must be exact in float32."""
    if x.dtype not in _READABLE:
        raise Declined
    return Term("load", (), Source(x))


def read_sum(x: torch.Tensor, axis: int) -> Term:
    """The sum over one axis, in float64. It is quick if that axis is short."""
    return Term("load", (), Source(x.select(axis, 0), Layers(x.size(axis), _stride(x, axis))))


def read_rows(table: torch.Tensor, ids: torch.Tensor) -> Term:
    """`table[ids]`, for contiguous ids that are in range."""
    first = table[0].expand(*ids.shape, -1)
    return Term("load", (), Source(first, picks=(ids, _stride(table, 0))))


def _stride(x: torch.Tensor, axis: int) -> int:
    return x.stride(axis) * x.itemsize
