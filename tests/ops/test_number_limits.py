"""Numbers at and beyond the ends of a dtype, against Python's exact arithmetic."""

import itertools
import operator
from fractions import Fraction

import numpy as np
import pytest

import oarlock as paddle

INTEGERS = ["uint8", "int8", "int16", "int32"]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
BITWISE = [operator.and_, operator.or_, operator.xor]


def ends_of(dtype):
    """Elements that span the dtype, and numbers just outside it and far from it."""
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return [low or 1, 2, high], [low - 1, high + 1, high + high // 2]


@pytest.mark.parametrize("given_as", [int, paddle.to_tensor], ids=["number", "0-D"])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_an_operand_outside_the_range_keeps_its_value(dtype, given_as):
    elements, numbers = ends_of(dtype)
    x = paddle.to_tensor(elements, dtype)
    functions = [*COMPARISONS, *ARITHMETIC, *BITWISE, operator.truediv]
    for function, number, order in itertools.product(functions, numbers, (1, -1)):
        got = function(*(x, given_as(number))[::order]).numpy()
        exact = np.array([function(*(each, number)[::order]) for each in elements])
        assert got.dtype == {"b": "bool", "f": "float32", "i": dtype}[exact.dtype.kind]
        np.testing.assert_allclose(got, exact.astype(got.dtype), 1e-6 * (got.dtype.kind == "f"))


def test_comparisons_with_numbers_beyond_int64():
    x = paddle.to_tensor([-(2**63), 2**63 - 1])
    for function, number in itertools.product(COMPARISONS, [2**63, -(2**63) - 1]):
        assert function(x, number).tolist() == [function(each, number) for each in x.tolist()]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_bound_outside_the_range_limits_nothing_or_is_refused(dtype):
    elements, (below, above, _) = ends_of(dtype)
    x = paddle.to_tensor(elements, dtype)
    for low, high in [(below, above), map(paddle.to_tensor, (below, above))]:
        for got in (x.clip(low, high), x.maximum(low), x.minimum(high)):
            assert (got.dtype, got.tolist()) == (x.dtype, elements)
    for impossible in (lambda: x.clip(max=below), lambda: x.maximum(above)):
        with pytest.raises(ValueError, match=f"{dtype} cannot hold"):
            impossible()


def test_a_captured_function_keeps_the_value_too():
    x = paddle.to_tensor([1, 2], "uint8")
    captured = paddle.jit.to_static(lambda x: (-1 / x, x > -1, x.clip(-1, 300)), full_graph=True)
    assert [each.tolist() for each in captured(x)] == [[-1, -0.5], [True, True], [1, 2]]


@pytest.mark.parametrize("dtype", [*INTEGERS, "int64"])
def test_nanmedian_of_integers_never_wraps(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    pairs = list(itertools.product([low, low + 1, low + 3, 0, 1, high - 1, high], repeat=2))
    got = paddle.nanmedian(paddle.to_tensor(np.array(pairs, dtype)), axis=1)
    assert got.dtype == getattr(paddle, dtype)
    assert got.tolist() == [int(Fraction(a + b, 2)) for a, b in pairs]


@pytest.mark.parametrize("dtype", [*INTEGERS, "int64"])
@pytest.mark.parametrize("decimals", [-1, -2, -3, -18, -30])
def test_integers_round_to_the_nearest_multiple_that_their_dtype_holds(dtype, decimals):
    low, high, unit = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max), 10**-decimals
    elements = [low, high, high // 2, *range(max(low, -160), min(high, 160))]
    nearest = [round(each, decimals) for each in elements]
    expected = [each + unit * ((each < low) - (each > high)) for each in nearest]
    assert paddle.to_tensor(np.array(elements, dtype)).round(decimals).tolist() == expected


def test_arange_ends_where_paddles_does(same_as_paddle):
    def ranges(paddle):
        return [
            paddle.arange(start, round(start + count * step, 9), step, dtype).numpy()
            for dtype in (None, "float64")
            for start in (0, 0.5, 1, -0.3, 100.1)
            for step in (0.1, 0.01, 0.3, 1 / 3, -0.1)
            for count in (-2, 0, 1, 3, 7, 29)
        ]

    same_as_paddle(ranges)


def test_arange_counts_whole_numbers_exactly():
    assert len(paddle.arange(10**9, 10**9 + 10, 1, "float32")) == 10


def test_the_mean_of_integers_never_wraps():
    rows = list(itertools.product([-(2**63), -7, 0, 5, 2**63 - 1], repeat=3))
    expected = [int(Fraction(sum(row), 3)) for row in rows]
    assert paddle.to_tensor(rows).mean(1).tolist() == expected
