import numpy as np
import pytest

from oarlock import static
from oarlock.nn.initializer import Assign, Constant


@pytest.mark.parametrize(("kept", "width"), [(1, 6), (2, 3), (-1, 3)])
def test_fc_adds_the_products_of_its_flattened_inputs(graph, rng, kept, width):
    xs, weights = rng.normal(size=(2, 5, 2, 3)), rng.normal(size=(2, width, 4))
    inputs = [graph.input(each, shape=[-1, 2, 3]) for each in xs]
    result = static.nn.fc(inputs, 4, kept, list(map(Assign, weights)), Constant(0.5), "tanh")
    products = [x.reshape(*x.shape[:kept], -1) @ w for x, w in zip(xs, weights, strict=True)]
    np.testing.assert_allclose(graph.start().run(result)[0], np.tanh(sum(products) + 0.5))


def test_fc_refuses_an_unknown_width(graph):
    with pytest.raises(ValueError, match="known sizes after the first 1 axes"):
        static.nn.fc(graph.input([[1.0]], shape=[1, -1]), 4)
