"""Compares a function, run eagerly, with one recording of its rewritten twin."""

import inspect
import itertools
import linecache

import numpy as np
import pytest

import oarlock as paddle
from oarlock import static
from oarlock.jit.errors import NotCapturable
from oarlock.jit.rewriting import Symbolic, rewritten
from support.graphs import building

# Values of `x` and `n` that send the tests' functions down each of their paths.
INPUTS = [
    (np.float32(x), np.array(n, "int64"))
    for x, n in [([0.5, 1.5], 3), ([-1.0, 0.25], 0), ([2.0, 4.0], 1), ([-3.0, -0.5], 4)]
]
_numbers = itertools.count()


def defined(text, name="f"):
    """The function `name` of a module with that source, kept as a notebook keeps a cell's."""
    filename, scope = f"<cell {next(_numbers)}>", {"paddle": paddle}
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    exec(compile(text, filename, "exec"), scope)
    return scope[name]


def leaves(nest):
    if isinstance(nest, Symbolic) or not isinstance(nest, dict | list | tuple):
        return [nest]
    values = nest.values() if isinstance(nest, dict) else nest
    return [type(nest), *(leaf for each in values for leaf in leaves(each))]


def _loss(results):
    tensors = [each for each in results if isinstance(each, paddle.Tensor)]
    terms = [(e * e).astype("float32").sum() for e in tensors if not e.stop_gradient]
    return sum(terms[1:], terms[0]) if terms else None


def _fetched(leaf):
    if isinstance(leaf, Symbolic):
        return leaf._tensors()
    return [leaf] if isinstance(leaf, paddle.Tensor) else []


def check(function, inputs=INPUTS, shape=None):
    """Checks results, dtypes, the gradient of `x`, and `n` afterwards. Returns the ops' names."""
    with building() as graph:
        x = graph.input(inputs[0][0], "x", shape, stop_gradient=False)
        n = graph.input(inputs[0][1], "n")
        recorded = [*leaves(rewritten(function)(x, n)), n]
        loss = _loss(recorded)
        grad = None if loss is None else static.gradients(loss, x)[0]
        fetches = [
            *(t for each in recorded for t in _fetched(each)),
            x * 0 if grad is None else grad,
        ]
        runs = [graph.run(*fetches, x=x, n=n.copy()) for x, n in inputs]
        names = [op.name() for op in graph.main.global_block().walk()]
    for (x, n), (*arrays, grad) in zip(inputs, runs, strict=True):
        x, n = paddle.to_tensor(x, stop_gradient=False), paddle.to_tensor(n)
        expected, fetched = [*leaves(function(x, n)), n], map(paddle.to_tensor, arrays)
        for ours, theirs in zip(recorded, expected, strict=True):
            if isinstance(ours, Symbolic):
                ours = ours._resolved(fetched)
            elif isinstance(ours, paddle.Tensor):
                ours = next(fetched)
            assert type(ours) is type(theirs)
            if isinstance(theirs, paddle.Tensor):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                np.testing.assert_allclose(ours.numpy(), theirs.numpy(), 1e-5, 1e-6)
            else:
                assert ours == theirs
        kept = [b for a, b in zip(recorded, expected, strict=True) if not isinstance(a, Symbolic)]
        if (loss := _loss(kept)) is not None:
            loss.backward()
        np.testing.assert_allclose(grad, 0 if x.grad is None else x.grad.numpy(), 1e-4, 1e-5)
    return names


def refusal(function, shape=None):
    """The error from recording `function`, which must blame its line that says `# here`."""
    with building() as graph, pytest.raises(NotCapturable) as raised:
        x = graph.input(INPUTS[0][0], "x", shape, stop_gradient=False)
        rewritten(function)(x, graph.input(INPUTS[0][1], "n"))
    lines, first = inspect.getsourcelines(function)
    (line,) = [first + offset for offset, text in enumerate(lines) if "# here" in text]
    assert raised.value.location == f"{function.__code__.co_filename}:{line}"
    return raised.value
