"""Sizes that are not known until a program runs, as polynomials over symbols.

Equal expressions are equal in every run. Unequal ones may or may not be, so `==` means "provably",
and there is no order.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

from oarlock.core.errors import UnknownSizeError

Extent: TypeAlias = "int | Expression"


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor's size, or else an integer that a tensor holds, which may be negative."""

    is_size: bool
    number: int = field(default_factory=itertools.count().__next__)

    def __str__(self) -> str:
        return f"s{self.number}"


@dataclass(frozen=True)
class _Call:
    """`floordiv`, `min` or `max` of two extents, where that does not simplify."""

    function: Callable[[int, int], int]
    operands: tuple[Extent, Extent]

    def __str__(self) -> str:
        return f"{self.function.__name__}{self.operands}"


# Each factor with its power. The empty one is the constant term's.
_Monomial: TypeAlias = frozenset[tuple[Symbol | _Call, int]]
_Terms: TypeAlias = Mapping[_Monomial, int]
_ONE: _Monomial = frozenset()


class Expression:
    """An integer that depends on symbols. Arithmetic gives an `int` wherever they cancel."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: _Terms) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))

    def __add__(self, other: Extent) -> Extent:
        return _collected([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Extent) -> Extent:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _collected((_times(a, b), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: Extent) -> Extent:
        return -self + other

    def __floordiv__(self, other: Extent) -> Extent:
        return _divided(self, other)

    def __rfloordiv__(self, other: Extent) -> Extent:
        return _divided(other, self)

    def __mod__(self, other: Extent) -> Extent:
        return self - self // other * other

    def __rmod__(self, other: Extent) -> Extent:
        return other - other // self * self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __bool__(self) -> NoReturn:
        raise UnknownSizeError(f"whether {self} is zero is not known until the program runs")

    def __deepcopy__(self, memo: object) -> Expression:
        return self

    def __repr__(self) -> str:
        def text(monomial: _Monomial, count: int) -> str:
            factors = sorted(str(each) for each, power in monomial for _ in range(power))
            return "*".join([str(count)] * (count != 1 or not factors) + factors)

        return " + ".join(sorted(itertools.starmap(text, self.terms.items()), reverse=True))


def new_size() -> Expression:
    """A size that equals no other, as far as is known."""
    return _of(Symbol(is_size=True))


def new_integer() -> Expression:
    return _of(Symbol(is_size=False))


def depends_on_data(extent: Extent) -> bool:
    """Whether an integer that a tensor holds has a part in it."""
    factors = (factor for monomial in _terms(extent) for factor, _ in monomial)
    return any(
        not x.is_size if isinstance(x, Symbol) else any(map(depends_on_data, x.operands))
        for x in factors
    )


def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if one is found."""
    if dividend == divisor and divisor != 0:
        return 1
    if len(terms := _terms(divisor)) != 1:
        return None
    ((factors, count),) = terms.items()
    quotient = []
    for monomial, coefficient in _terms(dividend).items():
        powers = Counter(dict(monomial))
        powers.subtract(dict(factors))
        if coefficient % count or min(powers.values(), default=0) < 0:
            return None
        quotient.append((frozenset((+powers).items()), coefficient // count))
    return _collected(quotient)


def is_at_least(extent: Extent, bound: int) -> bool:
    """Whether that can be proved."""

    def is_natural(factor: Symbol | _Call) -> bool:
        if isinstance(factor, Symbol):
            return factor.is_size
        needed = any if factor.function is max else all
        return needed(is_at_least(each, 0) for each in factor.operands)

    return all(
        count > 0 and all(is_natural(factor) for factor, _ in monomial)
        for monomial, count in _terms(extent - bound).items()
    )


def least(first: Extent, second: Extent) -> Extent:
    return _chosen(min, first, second)


def greatest(first: Extent, second: Extent) -> Extent:
    return _chosen(max, first, second)


def _chosen(function: Callable[[int, int], int], *operands: Extent) -> Extent:
    for low, high in itertools.permutations(operands):
        if is_at_least(high - low, 0):
            return low if function is min else high
    first, second = sorted(operands, key=repr)
    return _of(_Call(function, (first, second)))


def evaluated(extent: Extent, value_of: Callable[[Symbol], int]) -> int:
    return _evaluated(extent, {}, value_of)


class Bindings:
    """The values that some expressions have in one run, and all that follows from them."""

    def __init__(self) -> None:
        self._known: dict[Expression, int] = {}

    def note(self, extents: Iterable[Extent], values: Iterable[int]) -> None:
        for extent, value in zip(extents, values, strict=True):
            if isinstance(extent, Expression) and extent not in self._known:
                self._known[extent] = value
                varying = [pair for pair in extent.terms.items() if pair[0] != _ONE]
                if len(varying) == 1:
                    ((monomial, count),) = varying
                    alone = Expression({monomial: 1})
                    self._known[alone] = (value - extent.terms.get(_ONE, 0)) // count

    def values(self, extents: Iterable[Extent]) -> list[int] | None:
        """None unless they all follow."""

        def unknown(symbol: Symbol) -> int:
            raise LookupError

        try:
            return [_evaluated(each, self._known, unknown) for each in extents]
        except (LookupError, ZeroDivisionError):
            return None


def _evaluated(
    extent: Extent, known: Mapping[Expression, int], value_of: Callable[[Symbol], int]
) -> int:
    def of(factor: Symbol | _Call) -> int:
        if known and _of(factor) in known:
            return known[_of(factor)]
        if isinstance(factor, Symbol):
            return value_of(factor)
        return factor.function(*(_evaluated(x, known, value_of) for x in factor.operands))

    if not isinstance(extent, Expression) or extent in known:
        return known[extent] if isinstance(extent, Expression) else extent
    return sum(
        count * math.prod(of(factor) ** power for factor, power in monomial)
        for monomial, count in extent.terms.items()
    )


def _of(factor: Symbol | _Call) -> Expression:
    return Expression({frozenset([(factor, 1)]): 1})


def _terms(extent: Extent) -> _Terms:
    if isinstance(extent, Expression):
        return extent.terms
    return {_ONE: int(extent)} if extent else {}


def _times(first: _Monomial, second: _Monomial) -> _Monomial:
    return frozenset((Counter(dict(first)) + Counter(dict(second))).items())


def _collected(terms: Iterable[tuple[_Monomial, int]]) -> Extent:
    totals = Counter[_Monomial]()
    for monomial, count in terms:
        totals[monomial] += count
    kept = {monomial: count for monomial, count in totals.items() if count}
    return Expression(kept) if kept.keys() - {_ONE} else kept.get(_ONE, 0)


def _divided(dividend: Extent, divisor: Extent) -> Extent:
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if isinstance(divisor, Expression) or divisor <= 0:
        return _of(_Call(operator.floordiv, (dividend, divisor)))
    # Whole multiples come out, so that equal quotients are spelled alike.
    terms = _terms(dividend).items()
    whole = _collected((monomial, count // divisor) for monomial, count in terms)
    rest = _collected((monomial, count % divisor) for monomial, count in terms)
    return (
        whole if isinstance(rest, int) else whole + _of(_Call(operator.floordiv, (rest, divisor)))
    )
