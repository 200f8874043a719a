"""Python objects that stand for a kernel's values, and write lines of Triton as they are used.

`Floats` and `Ints` name their methods as `torch.Tensor` does, so the rules and formats that serve
the CPU serve here too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch

from oarlock.backends.triton.launcher import IS_INTERPRETED

_Kind = TypeVar("_Kind", bound="Value")
_SIGN_BIT = -(2**31)


class Body:
    """The lines of a function, in which each value is assigned once."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 1

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def let(self, kind: type[_Kind], expression: str) -> _Kind:
        name = f"v{len(self.lines)}"
        self.line(f"{name} = {expression}")
        return kind(self, name)


def _formula(template: str, is_test: bool = False) -> Callable[..., Any]:
    def method(self: Value, *others: Any) -> Any:
        expression = template.format(self, *map(self.coerce, others))
        return self.body.let(Value if is_test else type(self), expression)

    return method


class Value:
    """A scalar or a tile. Comparing gives a mask, which is false where there is a NaN."""

    def __init__(self, body: Body, name: str) -> None:
        self.body, self.name = body, name

    def __str__(self) -> str:
        return self.name

    def coerce(self, other: Value | float) -> str:
        return str(other)

    __add__ = __radd__ = _formula("{} + {}")
    __mul__ = __rmul__ = _formula("{} * {}")
    __sub__, __rsub__ = _formula("{} - {}"), _formula("{1} - {0}")
    __lt__, __gt__ = _formula("{} < {}", is_test=True), _formula("{} > {}", is_test=True)
    eq = _formula("{} == {}", is_test=True)
    __and__, __or__ = _formula("{} & {}"), _formula("{} | {}")
    where = _formula("tl.where({1}, {0}, {2})")

    def maximum(self, other: Self | float) -> Self:
        """The larger of the two. A NaN in `self` stays; one in `other` is passed over."""
        return self._replaced(self < other, other)

    def clamp(self, min: Self | float | None = None, max: Self | float | None = None) -> Self:
        raised = self if min is None else self.maximum(min)
        return raised if max is None else raised._replaced(raised > max, max)

    def amax(self, dim: int = -1, keepdim: bool = False) -> Self:
        return self.body.let(type(self), f"tl.max({self}, {dim}, keep_dims={keepdim})")

    _replaced = _formula("tl.where({1}, {2}, {0})")


class Ints(Value):
    """int32, whose arithmetic wraps around, or int64 for sizes and addresses."""

    __xor__ = _formula("{} ^ {}")
    __lshift__, __rshift__ = _formula("{} << {}"), _formula("{} >> {}")
    __floordiv__, __mod__ = _formula("{} // {}"), _formula("{} % {}")
    int, long = _formula("{}.to(tl.int32)"), _formula("{}.to(tl.int64)")
    # A promise to the compiler, which then moves several elements with one instruction.
    multiple_of = _formula("tl.multiple_of({}, {})")

    def ceil_divide(self, other: Any) -> Ints:
        return (self + (other - 1)) // other

    def view(self, dtype: torch.dtype) -> Floats:
        return self.body.let(Floats, f"{self}.to(tl.float32, bitcast=True)")

    def float(self) -> Floats:
        return self.body.let(Floats, f"{self}.to(tl.float32)")


class Floats(Value):
    """float32. Quotients and roots are correctly rounded, which Triton's usual ones are not."""

    __truediv__, __rtruediv__ = _formula("tl.div_rn({}, {})"), _formula("tl.div_rn({1}, {0})")
    sqrt, abs, sum = _formula("tl.sqrt_rn({})"), _formula("tl.abs({})"), _formula("tl.sum({})")
    max, exp, multiply_add = map(_formula, ("tl.max({})", "tl.exp({})", "tl.fma({}, {}, {})"))

    def coerce(self, other: Value | float) -> str:
        # Triton would make a bare subnormal number a float64.
        is_value = isinstance(other, Value)
        return str(other) if is_value else f'tl.full((), float("{other!r}"), tl.float32)'

    def view(self, dtype: torch.dtype) -> Ints:
        return self.body.let(Ints, f"{self}.to(tl.int32, bitcast=True)")

    def sign(self) -> Floats:
        one = self.body.let(Floats, self.coerce(1.0))
        return one.copysign(self).where(self.abs() > 0, 0.0)

    def copysign(self, other: Floats) -> Floats:
        bits = self.abs().view(torch.int32) | (other.view(torch.int32) & _SIGN_BIT)
        return bits.view(torch.float32)

    def to(self, dtype: torch.dtype) -> Floats:
        """What storing this as `dtype` and loading it again would give."""
        if dtype is torch.float16:
            return self.body.let(Floats, f"{self}.to(tl.float16).to(tl.float32)")
        if dtype is not torch.bfloat16:
            return self
        if not IS_INTERPRETED:
            return self.body.let(Floats, f"{self}.to(tl.bfloat16).to(tl.float32)")
        # Triton's interpreter truncates where a GPU rounds to the nearest.
        bits = self.view(torch.int32)
        rounded = (bits + ((bits >> 16) & 1) + 0x7FFF) & -0x10000
        return rounded.where(self.eq(self), 0x7FC00000).view(torch.float32)
