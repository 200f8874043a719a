"""A NumPy array, given to an op, means one thing in every mode."""

import numpy as np
import pytest

import oarlock as paddle
from support.capturing import captured
from support.graphs import building

F = paddle.nn.functional
X = np.float32([[-1, -2, 3], [-3, -4, 5]])


def eagerly(function):
    return function(paddle.to_tensor(X)).numpy()


def in_a_graph(function):
    with building() as graph:
        return graph.run(function(graph.input(X)))[0]


def when_captured(function):
    return eagerly(captured(function))


each_mode = pytest.mark.parametrize("run", [eagerly, in_a_graph, when_captured])
LABELS, WEIGHTS = paddle.to_tensor([0, 1]), paddle.to_tensor([1.0, 3.0, 1.0])


@each_mode
@pytest.mark.parametrize(
    ("call", "number"),
    [
        (lambda x, n: x.tensor_split(n, 1)[0], 3),
        (lambda x, n: x.chunk(n, 1)[0], 3),
        (lambda x, n: x.split(n, 1)[0], 3),
        (lambda x, n: F.nll_loss(x, LABELS, WEIGHTS, ignore_index=n), 1),
        (lambda x, n: F.leaky_relu(x, n), 0.2),
        (lambda x, n: x.nanmedian(n, mode="min")[1], 0),
    ],
)
def test_an_array_without_axes_is_its_number(run, call, number):
    expected = eagerly(lambda x: call(x, number))
    np.testing.assert_array_equal(run(lambda x: call(x, np.array(number))), expected, strict=True)


@each_mode
def test_an_array_of_one_element_can_be_a_number(run):
    found = run(lambda x: paddle.nan_to_num(x.log(), np.array([7.0])))
    np.testing.assert_array_equal(found == 7, X < 0)


@each_mode
@pytest.mark.parametrize(
    "call",
    [
        lambda x, array: paddle.assign(x * 2, output=array),
        lambda x, array: paddle.add_(array, x),
        lambda x, array: paddle.matmul(x, array, transpose_y=True),
        lambda x, array: paddle.concat([x, array]),
    ],
)
def test_an_array_is_refused_where_only_a_tensor_will_do(run, call):
    array = np.zeros_like(X)
    with pytest.raises(TypeError, match="ndarray"):
        run(lambda x: call(x, array))
    assert not array.any()


@each_mode
def test_auto_cast_treats_an_array_as_a_tensor(run):
    def add(x, y):
        with paddle.amp.auto_cast(level="O2", use_promote=False):
            return paddle.add(x.astype("float16"), y)

    np.testing.assert_array_equal(run(lambda x: add(x, X)), np.float16(2 * X), strict=True)
