"""Expressions over unknown sizes, against the same arithmetic on plain integers."""

import operator
import random

import pytest

from oarlock.core import symbols
from oarlock.core.errors import UnknownSizeError
from oarlock.core.symbols import exact_quotient, greatest, is_at_least, least, new_integer, new_size

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)
OPERATIONS = [*((each, each) for each in ARITHMETIC), (least, min), (greatest, max)]


def test_equal_polynomials_are_spelled_alike():
    a, b = new_size(), new_size()
    assert (a + b) * (a - b) == a * a - b * b
    assert (2 * a + 3) // 2 == a + 1
    assert (a + 3) // 2 == (a + 1) // 2 + 1
    assert least(a, b) == least(b, a)
    assert (a - a, 4 * a % 2) == (0, 0)
    assert exact_quotient(6 * a * b, 2 * b) == 3 * a


def test_what_may_be_false_is_not_claimed():
    a, b = new_size(), new_size()
    assert a != b and a // 2 * 2 != a
    assert exact_quotient(a * b + 1, b) is None
    assert is_at_least(a + 1, 1) and not is_at_least(a, 1)
    assert not is_at_least(new_integer(), 0)
    with pytest.raises(UnknownSizeError):
        bool(a)


def test_bindings_give_only_what_follows():
    a, b, bindings = new_size(), new_size(), symbols.Bindings()
    bindings.note([2 * a + 1, b // 2], [7, 5])
    assert bindings.values([a * a, b // 2 + a, 4]) == [9, 8, 4]
    assert bindings.values([b]) is None


@pytest.mark.parametrize("seed", range(20))
def test_random_expressions_agree_with_integers(seed):
    rng = random.Random(seed)
    sizes, integers = [0, 1, 2, 3, 7, 2053], [-2053, -3, -1, 0, 1, 4]
    unknowns = [new_size(), new_size(), new_integer()]
    runs = [(rng.choice(sizes), rng.choice(sizes), rng.choice(integers)) for _ in range(8)]
    # Each extent, with its value in each run. A run that divides by zero has none.
    leaves = [*zip(unknowns, zip(*runs, strict=True), strict=True)]
    leaves += [(n, (n,) * len(runs)) for n in (-2, 1, 2, 3)]

    def drawn(depth):
        if depth == 0:
            return rng.choice(leaves[:3] if rng.random() < 0.6 else leaves[3:])
        (a, firsts), (b, seconds) = drawn(depth - 1), drawn(rng.randrange(depth))
        ours, plain = rng.choice(OPERATIONS)
        divides = plain in (operator.floordiv, operator.mod)
        if divides and b == 0:
            return a, firsts
        return ours(a, b), [
            None if None in (x, y) or (divides and y == 0) else plain(x, y)
            for x, y in zip(firsts, seconds, strict=True)
        ]

    for _ in range(25):
        extent, values = drawn(3)
        bounds = [bound for bound in (-1, 0, 1, 2) if is_at_least(extent, bound)]
        for run, value in zip(runs, values, strict=True):
            if value is not None:
                bindings = symbols.Bindings()
                bindings.note(unknowns, run)
                assert bindings.values([extent]) == [value], (extent, run)
                assert all(value >= bound for bound in bounds), (extent, run)
