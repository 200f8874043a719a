"""Python objects that stand for run-time values, and emit LLVM instructions as they are used.

`Floats` and `Ints` name their methods as `torch.Tensor` does, so one formula serves a kernel and
its twin.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

import torch
from llvmlite import ir

from oarlock.backends.cpu.native.formats import FORMATS
from oarlock.backends.cpu.native.llvm import (
    F32,
    F64,
    I32,
    I64,
    constant,
    intrinsic,
    lanes_of,
    shuffled,
    splat,
    suffix,
)


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Int | _Vector, other: Any) -> Any:
        operands = (self.value, self.coerce(other))
        emit = getattr(self.builder, instruction)
        return type(self)(self.builder, emit(*(operands[::-1] if reflected else operands)))

    return method


class Int:
    """A 64-bit integer: a count, an index or an address. Comparing gives an LLVM condition."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def coerce(self, other: Int | int) -> ir.Value:
        return other.value if isinstance(other, Int) else I64(other)

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __sub__, __and__ = _arithmetic("sub"), _arithmetic("and_")
    __floordiv__, __mod__ = _arithmetic("sdiv"), _arithmetic("srem")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")

    def __lt__(self, other: Int | int) -> ir.Value:
        return self.builder.icmp_signed("<", self.value, self.coerce(other))

    def __le__(self, other: Int | int) -> ir.Value:
        return self.builder.icmp_signed("<=", self.value, self.coerce(other))

    def is_below(self, limit: Int) -> ir.Value:
        """Whether it is in `range(limit)`."""
        return self.builder.icmp_unsigned("<", self.value, limit.value)

    def eq(self, other: Int | int) -> ir.Value:
        return self.builder.icmp_signed("==", self.value, self.coerce(other))

    def where(self, condition: ir.Value, other: Int | int) -> Int:
        return Int(self.builder, self.builder.select(condition, self.value, self.coerce(other)))

    def minimum(self, other: Int | int) -> Int:
        return self.where(self < other, other)

    def maximum(self, other: Int | int) -> Int:
        return self.where(self.builder.not_(self < other), other)

    def ceil_divide(self, other: Int | int) -> Int:
        return (self + other - 1) // other


class _Vector:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def coerce(self, other: Self | float) -> ir.Value:
        return other.value if isinstance(other, _Vector) else constant(self.value.type, other)

    def full_like(self, number: float) -> Self:
        return type(self)(self.builder, self.coerce(number))

    def where(self, mask: ir.Value, other: Self | float) -> Self:
        return type(self)(self.builder, self.builder.select(mask, self.value, self.coerce(other)))

    def _call(self, name: str, *others: Self | float) -> Self:
        type_, args = self.value.type, map(self.coerce, others)
        result = intrinsic(self.builder, f"llvm.{name}.{suffix(type_)}", type_, self.value, *args)
        return type(self)(self.builder, result)


class Ints(_Vector):
    """A vector of integers, int32 unless loaded wider, whose arithmetic wraps around."""

    __add__, __sub__, __mul__ = map(_arithmetic, ("add", "sub", "mul"))
    __and__, __or__, __xor__ = map(_arithmetic, ("and_", "or_", "xor"))
    __lshift__, __rshift__ = map(_arithmetic, ("shl", "ashr"))

    def __lt__(self, other: Ints | int) -> ir.Value:
        return self.builder.icmp_signed("<", self.value, self.coerce(other))

    def __gt__(self, other: Ints | int) -> ir.Value:
        return self.builder.icmp_signed(">", self.value, self.coerce(other))

    def clamp(self, min: int | None = None, max: int | None = None) -> Ints:
        raised = self if min is None else self._call("smax", min)
        return raised if max is None else raised._call("smin", max)

    def amax(self, dim: int, keepdim: bool) -> Ints:
        """The largest lane, in every lane."""
        name = f"llvm.vector.reduce.smax.{suffix(self.value.type)}"
        largest = intrinsic(self.builder, name, I32, self.value)
        return Ints(self.builder, splat(self.builder, largest, self.value.type.count))

    def view(self, dtype: torch.dtype) -> Floats:
        return Floats(self.builder, self.builder.bitcast(self.value, lanes_of(self.value, F32)))

    def float(self) -> Floats:
        return Floats(self.builder, self.builder.sitofp(self.value, lanes_of(self.value, F32)))


class Floats(_Vector):
    """A vector of floats, in float32 unless widened. Comparing gives a mask, false where NaN."""

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)

    def __lt__(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered("<", self.value, self.coerce(other))

    def __gt__(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self.coerce(other))

    def __le__(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered("<=", self.value, self.coerce(other))

    def __neg__(self) -> Floats:
        return Floats(self.builder, self.builder.fneg(self.value))

    def eq(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered("==", self.value, self.coerce(other))

    def maximum(self, other: Floats) -> Floats:
        """The larger of the two. A NaN in `self` stays; one in `other` is passed over."""
        return other.where(self < other, self)

    def clamp(self, min: Floats | float, max: Floats | float | None = None) -> Floats:
        raised = self.maximum(Floats(self.builder, self.coerce(min)))
        return raised if max is None else raised.where(self.builder.not_(self > max), max)

    def abs(self) -> Floats:
        return self._call("fabs")

    def copysign(self, other: Floats) -> Floats:
        return self._call("copysign", other)

    def view(self, dtype: torch.dtype) -> Ints:
        return Ints(self.builder, self.builder.bitcast(self.value, lanes_of(self.value, I32)))

    def to(self, dtype: torch.dtype) -> Floats:
        """What storing this as `dtype` and loading it again would give."""
        builder, format_ = self.builder, FORMATS[dtype]
        if format_.round is not None:
            return Floats(builder, format_.round(builder, self.value))
        return Floats(builder, format_.decode(builder, format_.encode(builder, self.value)))

    def sign(self) -> Floats:
        return self.full_like(1).where(self > 0, self.full_like(-1).where(self < 0, 0))

    def sqrt(self) -> Floats:
        return self._call("sqrt")

    def multiply_add(self, factor: Floats | float, addend: Floats | float) -> Floats:
        return self._call("fmuladd", factor, addend)

    def paired(self, second: Floats) -> Floats:
        """The bits of two bfloat16 numbers, side by side in each lane."""
        first = (self.view(torch.int32) >> 16) & 0xFFFF
        return (first | second.view(torch.int32)).view(torch.float32)

    def dot_add(self, pairs: Floats, addend: Floats) -> Floats:
        """`multiply_add` of both `paired` numbers at once. Subnormal ones count as zero."""
        operands = (addend.value, self.view(torch.int32).value, pairs.view(torch.int32).value)
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        return Floats(self.builder, intrinsic(self.builder, name, self.value.type, *operands))

    def int(self) -> Ints:
        return Ints(self.builder, self.builder.fptosi(self.value, lanes_of(self.value, I32)))

    def double(self) -> Floats:
        return Floats(self.builder, self.builder.fpext(self.value, lanes_of(self.value, F64)))

    def single(self) -> Floats:
        return Floats(self.builder, self.builder.fptrunc(self.value, lanes_of(self.value, F32)))

    def across(self, combine: Callable[[Floats, Floats], Floats]) -> Floats:
        """Combines all lanes, pairwise, and leaves the result in each."""
        lanes = range(self.value.type.count)
        total, distance = self, len(lanes) // 2
        while distance:
            swapped = shuffled(self.builder, total.value, [lane ^ distance for lane in lanes])
            total, distance = combine(total, Floats(self.builder, swapped)), distance // 2
        return total
