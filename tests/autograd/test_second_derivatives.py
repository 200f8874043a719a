"""Kernels whose own backward cannot be differentiated, against finite differences in float64."""

import itertools

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F


def check(function, *arrays, wrap=lambda function: function):
    rng, step = np.random.default_rng(1), 1e-6
    directions = [rng.standard_normal(each.shape) for each in arrays]

    def leaves(distance=0.0):
        moved = (each + distance * way for each, way in zip(arrays, directions, strict=True))
        return [paddle.to_tensor(each, stop_gradient=False) for each in moved]

    def slopes(inputs, create_graph=False):
        return paddle.grad([function(*inputs).sin().sum()], inputs, create_graph=create_graph)

    def curvatures(*inputs):
        first = slopes(list(inputs), create_graph=True)
        along = sum((each * way).sum() for each, way in zip(first, ways, strict=True))
        return first, paddle.grad([along], list(inputs))

    ways = [paddle.to_tensor(each) for each in directions]
    first, second = wrap(curvatures)(*leaves())
    for found, expected in zip(first, slopes(leaves()), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-10)
    for found, after, before in zip(
        second, slopes(leaves(step)), slopes(leaves(-step)), strict=True
    ):
        np.testing.assert_allclose(found.numpy(), (after - before).numpy() / (2 * step), atol=2e-6)


@pytest.mark.parametrize("sizes", [(4, 5), (1, 3), (3, 2, 4)], ids=str)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(sizes, padding):
    rng = np.random.default_rng(0)
    x, grid = (
        rng.standard_normal((2, 3, *sizes)),
        rng.uniform(-1, 1, (2, *[4] * len(sizes), len(sizes))),
    )
    grid[1] *= 4  # Far enough outside to be reflected twice.
    for options in itertools.product(["bilinear", "nearest"], [padding], [True, False]):
        check(lambda x, grid, options=options: F.grid_sample(x, grid, *options), x, grid)


def test_grid_sample_by_a_grid_from_its_input_and_in_a_capture():
    def warped(x):
        return F.grid_sample(x, x.transpose([0, 2, 3, 1]).tanh())

    x = np.random.default_rng(0).standard_normal((1, 2, 3, 3))
    check(warped, x)
    check(warped, x, wrap=paddle.jit.to_static(full_graph=True))


def test_a_captured_step_trains_a_weight_that_only_a_gradient_depends_on():
    def step(x, grid):
        (slope,) = paddle.grad([F.grid_sample(x, grid)], [grid], create_graph=True)
        slope.square().sum().backward()

    found = []
    for function in (step, paddle.jit.to_static(step, full_graph=True)):
        rng = np.random.default_rng(0)
        x, grid = (paddle.to_tensor(rng.random((1, 2, 3, 2)), stop_gradient=False) for _ in "xg")
        function(x, grid)
        found.append([x.grad.numpy(), grid.grad.numpy()])
    np.testing.assert_allclose(*found)


@pytest.mark.parametrize(
    "attend",
    [
        F.scaled_dot_product_attention,
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, q[:, None, :, 0, :5]),
        lambda q, k, v: F.flash_attention.flash_attention(q, k[:, :, :1], v[:, :, :1], causal=True)[
            0
        ],
    ],
)
def test_attention(attend):
    check(attend, *np.random.default_rng(0).standard_normal((3, 2, 5, 2, 8)))
