"""Compares a captured function with the same function run eagerly."""

import copy
import inspect
import re

import numpy as np
import pytest

import oarlock as paddle
from oarlock.compiler.budget import BudgetError
from oarlock.jit.errors import NotCapturable
from support.rewriting import leaves


def captured(function=None, **options):
    """With `full_graph`, nothing can fall back to eager."""
    return paddle.jit.to_static(function, full_graph=True, **options)


def on_least_budget(function, **options):
    """With the `memory_budget` that the error for a budget of nothing names."""
    static = captured(function, memory_budget=0, **options)

    def call(*arguments):
        nonlocal static
        try:
            return static(*arguments)
        except BudgetError as error:
            least = float(re.search(r"function is (\d\.\d+)", str(error))[1])
        static = captured(function, memory_budget=least, **options)
        return static(*arguments)

    return call


def tensor(values, trains=False, dtype="float32"):
    return paddle.to_tensor(values, dtype, stop_gradient=not trains)


def assert_alike(ours, theirs, tolerance=1e-5, branches=False):
    """With `branches`, a tensor of ours may want a gradient that only another path gives it."""
    ours, theirs = leaves(ours), leaves(theirs)
    assert len(ours) == len(theirs)
    for a, b in zip(ours, theirs, strict=True):
        if isinstance(b, paddle.Tensor):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            assert a.stop_gradient == b.stop_gradient or (branches and b.stop_gradient)
            assert a.is_selected_rows() == b.is_selected_rows()
            np.testing.assert_allclose(a.tolist(), b.tolist(), rtol=tolerance, atol=tolerance)
        else:
            assert type(a) is type(b) and a == b


def outcome(function, arguments, trained):
    """The results, the arguments afterwards, and the gradients of a loss on both."""
    paddle.seed(1)
    found = [function(*arguments), arguments]
    terms = [
        (x.astype("float32") + at).sin().sum()
        for at, x in enumerate(leaves(found))
        if isinstance(x, paddle.Tensor) and not x.stop_gradient
    ]
    if terms:
        sum(terms).backward()
    return [found, [each.grad for each in trained], paddle.rand([1])]


def check(function, make, calls=2, tolerance=1e-5):
    """`make()` gives the arguments and the leaves to compare the gradients of."""
    static = captured(function)
    for _ in range(calls):
        assert_alike(outcome(static, *make()), outcome(function, *make()), tolerance)
    return static


def twins(layer):
    return captured(copy.deepcopy(layer)), layer


def marked_line(function):
    lines, first = inspect.getsourcelines(function)
    (line,) = [first + offset for offset, text in enumerate(lines) if "# here" in text]
    return f"{inspect.getsourcefile(function)}:{line}"


def refused(function, *arguments, blaming=None):
    with pytest.raises(NotCapturable) as raised:
        captured(function)(*arguments)
    assert raised.value.location == marked_line(blaming or function)
    return raised.value.reason
