"""State that a loop on tensors writes has a history only if it would have one in eager mode."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn


def rounds(model, x, count, total):
    at = paddle.zeros([], "int64")
    while at < count:
        if at != 1:
            x = model(x).tanh()
        total.add_(x.square().sum())
        at += 1
    return total * 2


@pytest.mark.parametrize("count", [1, 3])
def test_running_statistics_stay_out_of_the_graph(count):
    def run(function):
        paddle.seed(0)
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4))
        for _ in range(2):
            function(
                model, paddle.randn([8, 4]), paddle.to_tensor(count), paddle.zeros([])
            ).backward()
        assert model[1]._mean.stop_gradient and model[1]._variance.is_leaf
        return model[1]._mean, model[1]._variance, model[0].weight.grad

    for found, expected in zip(
        run(paddle.jit.to_static(rounds, full_graph=True)), run(rounds), strict=True
    ):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)
