"""A size that only the run can tell is typed as unknown, and the others stay known."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.nn import functional as F


@pytest.mark.filterwarnings("error")
def test_unknown_sizes_need_not_be_equal(graph):
    x, weights = graph.input(np.eye(2, 3), shape=[-1, 3]), graph.input(np.ones(3), shape=[-1])
    result = paddle.linalg.cov(x, aweights=weights)
    assert result.shape == [-1, -1] and graph.run(result)[0].shape == (2, 2)


@pytest.mark.parametrize(
    ("function", "typed", "run"),
    [
        (lambda x, n: x[10:n], [-1, 3], [10, 3]),
        (lambda x, n: x[n:-35], [-1, 3], [0, 3]),
        (lambda x, n: x[-10:n], [-1, 3], [0, 3]),
        (lambda x, n: x[n::12], [-1, 3], [2, 3]),
        (lambda x, n: paddle.slice(x, [0], [10], [n]), [-1, 3], [10, 3]),
        (lambda x, n: paddle.strided_slice(x, [0], [10], [n], [2]), [-1, 3], [5, 3]),
        (lambda x, n: paddle.arange(10, n), [-1], [10]),
        (lambda x, n: paddle.arange(10.5, n.astype("float32")), [-1], [10]),
        (lambda x, n: paddle.topk(x, n, axis=0)[0], [-1, 3], [20, 3]),
        (lambda x, n: paddle.roll(x, n, 0), [40, 3], [40, 3]),
        (lambda x, n: x[n], [3], [3]),
        (lambda x, n: F.one_hot(n, 30), [30], [30]),
    ],
)
def test_a_bound_may_be_larger_than_any_made_up_number(graph, function, typed, run):
    result = function(graph.input(np.zeros((40, 3))), graph.input(20))
    assert result.shape == typed and list(graph.run(result)[0].shape) == run
