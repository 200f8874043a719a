"""Python objects that stand for run-time values, and emit LLVM instructions as they are used.

`Floats` names its methods as `torch.Tensor` does, so one formula serves a kernel and its twin.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

# One AVX-512 register. LLVM splits it into two for AVX2 and four for NEON, so sums are taken in
# the same order on every host.
LANES = 16

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)
F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()


def vector(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, LANES)


def constant(element: ir.Type, value: float) -> ir.Constant:
    return ir.Constant(vector(element), [value] * LANES)


def splat(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    undefined = ir.Constant(vector(scalar.type), ir.Undefined)
    first = builder.insert_element(undefined, scalar, I32(0))
    return builder.shuffle_vector(first, undefined, constant(I32, 0))


def intrinsic(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
    function = builder.module.globals.get(name)
    if function is None:
        signature = ir.FunctionType(result, [each.type for each in args])
        function = ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def suffix(type_: ir.VectorType) -> str:
    """How an intrinsic's name spells a vector type."""
    return f"v{type_.count}{type_.element.intrinsic_name}"


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Int | Floats, other: Any) -> Any:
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
    __sub__ = _arithmetic("sub")
    __floordiv__ = _arithmetic("sdiv")

    def __lt__(self, other: Int | int) -> ir.Value:
        return self.builder.icmp_signed("<", self.value, self.coerce(other))

    def __le__(self, other: Int | int) -> ir.Value:
        return self.builder.icmp_signed("<=", self.value, self.coerce(other))

    def where(self, condition: ir.Value, other: Int | int) -> Int:
        return Int(self.builder, self.builder.select(condition, self.value, self.coerce(other)))

    def minimum(self, other: Int | int) -> Int:
        return self.where(self < other, other)


class Floats:
    """`LANES` floats, in float32 unless widened. Comparing gives a mask, false where NaN."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def coerce(self, other: Floats | float) -> ir.Value:
        return (
            other.value if isinstance(other, Floats) else constant(self.value.type.element, other)
        )

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv"), _arithmetic("fdiv", reflected=True)

    def __lt__(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered("<", self.value, self.coerce(other))

    def __gt__(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self.coerce(other))

    def eq(self, other: Floats | float) -> ir.Value:
        return self.builder.fcmp_ordered("==", self.value, self.coerce(other))

    def full_like(self, number: float) -> Floats:
        return Floats(self.builder, self.coerce(number))

    def where(self, mask: ir.Value, other: Floats | float) -> Floats:
        return Floats(self.builder, self.builder.select(mask, self.value, self.coerce(other)))

    def maximum(self, other: Floats) -> Floats:
        """The larger of the two. A NaN in `self` stays; one in `other` is passed over."""
        return other.where(self < other, self)

    def clamp(self, lowest: Floats, highest: Floats) -> Floats:
        return highest.where(self > highest, self.maximum(lowest))

    def sign(self) -> Floats:
        return self.full_like(1).where(self > 0, self.full_like(-1).where(self < 0, 0))

    def sqrt(self) -> Floats:
        return self._call("sqrt")

    def multiply_add(self, factor: Floats | float, addend: Floats | float) -> Floats:
        return self._call("fmuladd", factor, addend)

    def double(self) -> Floats:
        return Floats(self.builder, self.builder.fpext(self.value, vector(F64)))

    def single(self) -> Floats:
        return Floats(self.builder, self.builder.fptrunc(self.value, vector(F32)))

    def across(self, combine: Callable[[Floats, Floats], Floats]) -> Floats:
        """Combines all lanes, pairwise, and leaves the result in each."""
        total, distance = self, LANES // 2
        while distance:
            partners = ir.Constant(vector(I32), [lane ^ distance for lane in range(LANES)])
            swapped = self.builder.shuffle_vector(total.value, total.value, partners)
            total, distance = combine(total, Floats(self.builder, swapped)), distance // 2
        return total

    def exp_of_negative(self) -> Floats:
        """e to the power x, for x <= 0, within 2 units in the last place; 0 below e^-87.

        Writes x as n ln 2 + r, sums the Taylor series of e^r, and adds n to the exponent.
        """
        builder = self.builder
        # Adding 1.5 * 2^23 rounds to an integer, and leaves that integer in the low bits.
        shifted = self.multiply_add(1 / math.log(2), _ROUNDER)
        n = shifted - _ROUNDER
        r = n.multiply_add(-_LN2_LOW, n.multiply_add(-_LN2_HIGH, self))
        series = self.full_like(1 / math.factorial(7))
        for power in reversed(range(7)):
            series = series.multiply_add(r, 1 / math.factorial(power))
        exponent = builder.add(builder.bitcast(shifted.value, vector(I32)), constant(I32, 127))
        two_to_n = builder.bitcast(builder.shl(exponent, constant(I32, 23)), vector(F32))
        return self.full_like(0).where(self < -87, series * Floats(builder, two_to_n))

    def _call(self, name: str, *others: Floats | float) -> Floats:
        type_, args = self.value.type, map(self.coerce, others)
        result = intrinsic(self.builder, f"llvm.{name}.{suffix(type_)}", type_, self.value, *args)
        return Floats(self.builder, result)


_ROUNDER = 1.5 * 2**23
# ln 2 in two parts. The first has few enough bits for its product with n to be exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
