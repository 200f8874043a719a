"""Every case of the table, recorded once with unknown sizes and run at several, against eager.

A size of the case is made unknown in every input that has it, so that the inputs still fit each
other. Where eager mode refuses the new size, the case has nothing to say.
"""

import math
import random
import zlib

import numpy as np
import pytest

import oarlock as paddle
from oarlock import static
from oarlock.core.symbols import evaluated
from oarlock.ir.types import Kind
from ops.harness import all_cases
from support.graphs import building

SIZES = (0, 1, 7, 2053)
MOST_ELEMENTS = 50_000
SCOPE = {"paddle": paddle, "np": np, "ops": paddle.ops, "F": paddle.nn.functional}
# What cannot be recorded, or is refused by a guard, says so in these words.
REFUSALS = ("depends on a size that is not known yet", "the program was built for")
# Their cost grows with the square or the cube of a size.
COSTLY = (
    "L.",
    "tensordot",
    "matmul",
    "einsum",
    "_transpose",
    "orthonormalize",
    "combinations",
    "kron",
    "dist",
    "diag",
    "meshgrid",
    "attention",
    "cov",
    "vander",
)


def results_of(case, inputs):
    result = eval(case.call, SCOPE | inputs)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    terms = [
        (each * each.detach()).sum()
        for each in outputs
        if not each.stop_gradient and each.dtype.is_floating_point
    ]
    leaves = [inputs[name] for name in case.differentiated]
    if not (terms and leaves):
        return outputs
    found = paddle.grad(terms, leaves, allow_unused=True)
    pairs = zip(leaves, found, strict=True)
    return outputs + [paddle.zeros_like(x) if grad is None else grad for x, grad in pairs]


def eagerly(case, arrays):
    inputs = {name: paddle.to_tensor(each) for name, each in arrays.items()}
    for name in case.differentiated:
        inputs[name].stop_gradient = False
    paddle.seed(1)
    try:
        return results_of(case, inputs)
    except (ValueError, IndexError, RuntimeError, ZeroDivisionError, TypeError):
        return None


def assert_sizes_are_true(values, shapes):
    """A symbol takes its value where it first stands alone, and then every expression must hold."""
    pairs = [
        pair
        for value, shape in zip(values, shapes, strict=True)
        for pair in zip(value.type().sizes, shape, [value] * len(shape), strict=True)
    ]
    bound = {str(size): actual for size, actual, _ in reversed(pairs)}
    for size, actual, value in pairs:
        try:
            assert evaluated(size, lambda symbol: bound[str(symbol)]) == actual, value
        except KeyError:  # It depends on what a tensor holds.
            continue


@pytest.mark.parametrize("case", [case for _, case in all_cases() if case.inputs], ids=str)
def test_one_recording_gives_eagers_results_at_any_size(case):
    draw = random.Random(zlib.crc32(case.call.encode()))
    present = sorted({size for each in case.inputs.values() for size in each.shape})
    for opened in draw.sample(present, min(len(present), 2)):
        check(case, opened)


def check(case, opened):
    def shape_with(size, array):
        return [size if each == opened else each for each in array.shape]

    runs = []
    for size in (opened, *SIZES):
        shapes = {name: shape_with(size, each) for name, each in case.inputs.items()}
        is_costly = size > 100 and any(each in case.call for each in COSTLY)
        if not is_costly and max(map(math.prod, shapes.values())) <= MOST_ELEMENTS:
            feed = {name: np.resize(each, shapes[name]) for name, each in case.inputs.items()}
            if (expected := eagerly(case, feed)) is not None:
                runs.append((feed, expected))

    with building() as graph:
        inputs = {
            name: graph.input(each, name, shape_with(-1, each), name not in case.differentiated)
            for name, each in case.inputs.items()
        }
        try:
            recorded = results_of(case, inputs)
        except ValueError as error:
            assert REFUSALS[0] in str(error)
            return
        ops = graph.main.global_block().ops
        made = [
            x for op in ops if not op.versions for x in op.returned if x.type().kind is Kind.DENSE
        ]
        executor = static.Executor()
        for feed, expected in runs:
            paddle.seed(1)
            try:
                found = executor.run(graph.main, feed, [*recorded, *made], return_numpy=False)
            except ValueError as error:
                assert REFUSALS[1] in str(error)
                continue
            assert_sizes_are_true(made, [each.shape for each in found[len(recorded) :]])
            for ours, theirs in zip(found, expected, strict=False):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                ours, theirs = (np.asarray(each, np.complex128) for each in (ours, theirs))
                scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
                np.testing.assert_allclose(ours, theirs, 1e-3, 1e-3 * scale)
