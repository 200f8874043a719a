"""Formulas over whole arrays. Nothing is computed until a trace is asked to store one.

A term is float32, bool, int32 or int64, whatever its arrays are stored as. Operands broadcast, and
a row is the last axis. Arithmetic is in float32, so integers are only compared, chosen and
converted. For sums that would cancel, `double` gives a float64 term, which the four basic
operations and `column_sums` keep so.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from oarlock.core.dtypes import FLOAT8_TYPES
from oarlock.fusion.memory import Declined, Layers

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int32, torch.int64)
READABLE = (*FLOATS, *FLOAT8_TYPES, *INTEGERS, torch.bool)
_SMALL_INTEGERS = frozenset(range(-256, 257))
REDUCTIONS = ("row_sum", "row_max")
_F32, _F64 = torch.float32, torch.float64

Operand: TypeAlias = "Term | float"


class Source(NamedTuple):
    """What a term reads. With `picks`, `tensor` is the first row of a table, once for each pick."""

    tensor: torch.Tensor
    layers: Layers | None = None
    picks: tuple[torch.Tensor, int] | None = None


def _on(dtype: torch.dtype, name: str, reflected: bool = False) -> Callable[..., Term]:
    def method(*given: Operand) -> Term:
        operands = tuple(term(each, dtype) for each in given)
        return Term(name, dtype, operands[::-1] if reflected else operands)

    return method


def _basic(name: str, reflected: bool = False) -> Callable[..., Term]:
    def method(*given: Operand) -> Term:
        is_double = any(isinstance(each, Term) and each.dtype is _F64 for each in given)
        operands = tuple(term(each, _F64 if is_double else _F32) for each in given)
        return Term(name, operands[0].dtype, operands[::-1] if reflected else operands)

    return method


def _comparison(name: str, reflected: bool = False) -> Callable[..., Term]:
    def method(*given: Operand) -> Term:
        return Term(name, torch.bool, _alike(*(given[::-1] if reflected else given)))

    return method


_float = functools.partial(_on, _F32)


class Term:
    """One node of a formula. A back end gives each `name` its code."""

    def __init__(
        self, name: str, dtype: torch.dtype, operands: tuple[Term, ...] = (), attribute: Any = None
    ) -> None:
        self.name, self.dtype, self.operands, self.attribute = name, dtype, operands, attribute
        # A row's sum or maximum has the row's shape, and is the same all along it.
        self.shape = self._shape()

    __add__ = __radd__ = _basic("add")
    __mul__ = __rmul__ = _basic("multiply")
    __sub__, __rsub__ = _basic("subtract"), _basic("subtract", reflected=True)
    __truediv__, __rtruediv__ = _basic("divide"), _basic("divide", reflected=True)
    __neg__ = _float("negate")
    abs, sqrt, exp, log, tanh, erf = map(_float, ("abs", "sqrt", "exp", "log", "tanh", "erf"))
    binade = _float("binade")  # The exponent bits alone: a power of two, zero, or else inf.
    exp_of_negative = _float("exp_of_negative")
    normal_share, normal_density = _float("normal_share"), _float("normal_density")
    row_sum, row_max = map(_float, REDUCTIONS)
    # Each is false for NaN.
    __lt__, __gt__ = _comparison("less"), _comparison("less", reflected=True)
    __le__, __ge__ = _comparison("less_equal"), _comparison("less_equal", reflected=True)
    eq = _comparison("equal")
    __and__, __or__, __invert__ = (_on(torch.bool, each) for each in ("and", "or", "not"))

    def _shape(self) -> tuple[int, ...]:
        if self.name == "load":
            return tuple(self.attribute.tensor.shape)
        if self.name == "column_sums":
            return self.attribute.shape[-1:]
        return broadcast(*(each.shape for each in self.operands))

    @property
    def stored(self) -> torch.dtype:
        """The dtype of the array that a load reads."""
        return self.attribute.tensor.dtype

    def where(self, condition: Term, other: Operand) -> Term:
        chosen, otherwise = _alike(self, other)
        return Term("where", chosen.dtype, (chosen, condition.to(torch.bool), otherwise))

    def unless(self, condition: Term, other: Operand) -> Term:
        kept, replacement = _alike(self, other)
        return replacement.where(condition, kept)

    def clamp(self, low: float | None = None, high: float | None = None) -> Term:
        raised = self if low is None else self.unless(self < low, low)
        return raised if high is None else raised.unless(self > high, high)

    def sigmoid(self) -> Term:
        return 1 / (1 + (-self).exp())

    def expm1(self) -> Term:
        """For x <= 0. It is written in tanh, so nothing cancels near zero."""
        half = (self * 0.5).tanh()
        return 2 * half / (1 - half)

    def log1p(self) -> Term:
        """For finite x. The quotient makes up for the rounding of the sum."""
        total = 1 + self
        return self.where(total.eq(1), total.log() * self / (total - 1))

    def is_finite(self) -> Term:
        return (self - self).eq(0)

    def row_mean(self) -> Term:
        return self.row_sum() / self.shape[-1]

    def column_sums(self) -> Term:
        """The sum over every axis but the last. It takes a sweep of its own."""
        summed = self if self.dtype is _F64 else self.to(_F32)
        return Term("column_sums", summed.dtype, (), summed)

    def double(self) -> Term:
        return self if self.dtype is _F64 else Term("convert", _F64, (self.to(_F32),))

    def to(self, dtype: torch.dtype) -> Term:
        """Converted, and rounded as storing it would be, so that an overflow shows."""
        if dtype is self.dtype:
            return self
        if self.dtype is _F64:
            return Term("convert", _F32, (self,)).to(dtype)
        if dtype is torch.bool:
            return ~self.eq(0)
        if dtype not in READABLE or (dtype in INTEGERS and self.dtype is _F32):
            raise Declined
        if dtype is _F32 or dtype in INTEGERS:
            return Term("convert", dtype, (self,))
        return self if self._fits(dtype) else Term("round", _F32, (self.to(_F32),), dtype)

    def exact_in(self, dtype: torch.dtype) -> Term:
        """Promises that `dtype` holds this result of arithmetic, so storing it rounds nothing."""
        return Term(self.name, self.dtype, self.operands, dtype)

    def _fits(self, dtype: torch.dtype) -> bool:
        """Whether it is known to be a number that `dtype` holds exactly."""
        if self.name in ("where", "negate", "abs"):
            return all(each._fits(dtype) for each in self.operands[::2])
        if self.name == "number":
            is_small = self.dtype is _F32 and float.fromhex(self.attribute) in _SMALL_INTEGERS
            return is_small and dtype in FLOATS
        return dtype is (self.stored if self.name == "load" else self.attribute)


def term(value: Operand, dtype: torch.dtype = _F32) -> Term:
    if isinstance(value, Term):
        return value.double() if dtype is _F64 else value.to(dtype)
    if not isinstance(value, int | float):
        raise Declined
    if dtype in INTEGERS:
        return Term("number", dtype, (), int(value))
    # As text, -0.0 and NaN compare as they should.
    return Term("number", _F64 if dtype is _F64 else _F32, (), float(value).hex()).to(dtype)


def _alike(*operands: Operand) -> tuple[Term, ...]:
    """The operands in one type, which is an integer's only if that holds them all."""

    def least(value: Operand) -> torch.dtype:
        if isinstance(value, Term):
            return value.dtype if value.dtype in INTEGERS else _F32
        fitting = (x for x in INTEGERS if type(value) is int and abs(value) <= torch.iinfo(x).max)
        return next(fitting, _F32)

    dtype = functools.reduce(torch.promote_types, map(least, operands))
    return tuple(term(each, dtype) for each in operands)


@functools.lru_cache(maxsize=4096)
def broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def read(x: torch.Tensor) -> Term:
    return load(Source(x))


def read_sum(x: torch.Tensor, axis: int) -> Term:
    """The sum over one axis, in float64. It is quick if that axis is short."""
    return load(Source(x.select(axis, 0), Layers(x.size(axis), _stride(x, axis))))


def read_rows(table: torch.Tensor, ids: torch.Tensor) -> Term:
    """`table[ids]`, for ids that `Trace.checked_ids` gave."""
    first = table[0].expand(*ids.shape, -1)
    return load(Source(first, picks=(ids, _stride(table, 0))))


def load(source: Source) -> Term:
    if (dtype := source.tensor.dtype) not in READABLE:
        raise Declined
    return Term("load", _F32 if dtype.is_floating_point else dtype, (), source)


def _stride(x: torch.Tensor, axis: int) -> int:
    return x.stride(axis) * x.itemsize
