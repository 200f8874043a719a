"""A result seems row-major, as in Paddle, whatever order its kernel left it in."""

import copy

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.distributed.fleet.utils import recompute

SHAPE = (2, 16, 24, 24)  # Large enough to fuse, and for our own convolution.
RANDOM = np.random.default_rng(0)
IMAGES, TAPS = (RANDOM.standard_normal(x, np.float32) for x in (SHAPE, (16, 1, 3, 3)))


def taps():
    return paddle.to_tensor(TAPS, stop_gradient=False)


def turned(x):
    return x.transpose([0, 3, 2, 1])


def convolved(x, weight):
    return F.conv2d(x, weight, padding=1, groups=16)


MAKERS = {
    "sum": lambda x, weight: turned(x) + 1,
    "cast": lambda x, weight: turned(x).astype("float64"),
    "unfused": lambda x, weight: paddle.lgamma(turned(x).abs() + 1),
    "picked": lambda x, weight: turned(x)[paddle.to_tensor([1, 0])],
    "several": lambda x, weight: paddle.frexp(turned(x))[0],
    "convolution": lambda x, weight: convolved(x, weight) * 2,
}


def written_through_a_view(y):
    y.view([-1])[1::2] = 9.0
    return y


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("name", MAKERS)
def test_a_write_to_a_reshaped_result_reaches_it(name, captured):
    def run(x, weight):
        return written_through_a_view(MAKERS[name](x, weight))

    x, weight = paddle.to_tensor(IMAGES), taps()
    expected = MAKERS[name](x, weight).numpy()
    expected.reshape(-1)[1::2] = 9
    found = (paddle.jit.to_static(run, full_graph=True) if captured else run)(x, weight)
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", MAKERS)
def test_a_captured_function_gives_row_major_results(name):
    function = paddle.jit.to_static(MAKERS[name], full_graph=True)
    assert function(paddle.to_tensor(IMAGES), taps()).to_torch().is_contiguous()


class Same(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, seed):
        return seed


def given_as_data(y):
    other = paddle.zeros([1])
    other.data = y
    return other


ALIASES = {
    "detach": lambda y: y.detach(),
    "data": lambda y: y.data,
    "assigned data": given_as_data,
    "slice": lambda y: y[:],
    "torch": lambda y: paddle.from_dlpack(y),
    "parameter": lambda y: paddle.nn.Parameter(y),
    "layer": Same.apply,
}


@pytest.mark.parametrize("name", ALIASES)
def test_an_earlier_alias_sees_the_write(name):
    y = turned(paddle.to_tensor(IMAGES)) + 1
    assert y.is_contiguous()
    alias = ALIASES[name](y)
    written_through_a_view(y)
    np.testing.assert_array_equal(alias.numpy(), y.numpy())


@pytest.mark.parametrize("clone", [paddle.Tensor, paddle.to_tensor, copy.deepcopy])
def test_a_copy_of_a_view_is_row_major(clone):
    assert clone(turned(paddle.to_tensor(IMAGES))).strides == [24 * 24 * 16, 24 * 16, 16, 1]


@pytest.mark.parametrize("run", [lambda f, *inputs: f(*inputs), recompute])
def test_gradients_cross_the_change_of_order(run):
    def block(x, weight):
        y = F.relu(convolved(x, weight)) * 2
        before = y.tanh()
        return before * written_through_a_view(y).sin()

    x, weight = paddle.to_tensor(IMAGES, stop_gradient=False), taps()
    run(block, x, weight).sum().backward()
    given = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (IMAGES, TAPS)]
    y = torch.conv2d(*given, padding=1, groups=16).relu() * 2
    is_written = torch.arange(y.numel()).view(SHAPE) % 2 == 1
    (y.tanh() * y.masked_fill(is_written, 9).sin()).sum().backward()
    for found, expected in zip((x, weight), given, strict=True):
        np.testing.assert_allclose(found.grad.numpy(), expected.grad, rtol=1e-3, atol=1e-4)


def test_gradients_that_users_get_are_row_major():
    y = convolved(paddle.to_tensor(IMAGES), taps())
    seen = []
    y.register_hook(lambda grad: seen.append(grad.is_contiguous()))
    y.retain_grads()
    loss = convolved(y, taps()).square().sum()
    seen += [paddle.grad(loss, y, retain_graph=True)[0].is_contiguous()]
    loss.backward()
    assert seen == [True] * 3 and y.grad.is_contiguous()


def test_an_axis_of_one_has_its_usual_stride():
    pooled = F.adaptive_avg_pool2d(convolved(paddle.to_tensor(IMAGES), taps()), 1)
    assert pooled.strides == [16, 1, 1, 1]
    np.testing.assert_array_equal(pooled.view("uint8").numpy(), pooled.numpy().view("uint8"))


def test_matrix_exp_takes_any_order():
    y = convolved(paddle.to_tensor(IMAGES), taps()) / 24
    expected = torch.linalg.matrix_exp(torch.tensor(y.clone().numpy()))
    np.testing.assert_allclose(paddle.linalg.matrix_exp(y).numpy(), expected, atol=1e-6)


def test_an_assigned_gradient_is_row_major():
    leaf = paddle.zeros(SHAPE[:1] + SHAPE[:0:-1], requires_grad=True)
    leaf.grad = turned(paddle.to_tensor(IMAGES)) + 1
    assert leaf.grad.is_contiguous()


@pytest.mark.parametrize("draw", [F.rrelu, F.gumbel_softmax, F.dropout, F.alpha_dropout])
def test_random_numbers_do_not_follow_the_order_in_memory(draw):
    def drawn(y):
        paddle.seed(0)
        return draw(y).numpy()

    y = convolved(paddle.to_tensor(IMAGES), taps())
    np.testing.assert_allclose(drawn(y * 1), drawn(y.clone()), atol=1e-5)


def test_a_tensor_that_a_captured_function_reaches_is_recorded_once():
    holder = paddle.nn.Layer()
    function = paddle.jit.to_static(lambda: holder.y.view([-1]) + 1, full_graph=True)
    holder.y = turned(paddle.to_tensor(IMAGES)) + 1
    function()
    program = function.concrete_program
    holder.y.data = turned(paddle.to_tensor(IMAGES)) + 2
    np.testing.assert_allclose(
        function().numpy(), IMAGES.transpose(0, 3, 2, 1).ravel() + 3, 0, 1e-6
    )
    assert function.concrete_program is program


def test_batch_norm_with_the_channels_last_keeps_its_digits():
    cells = RANDOM.standard_normal((4, 48, 48, 8)).astype("float32") + 1000
    found = paddle.nn.BatchNorm2D(8)(paddle.to_tensor(cells).transpose([0, 3, 1, 2]))
    wide = cells.astype("float64")
    expected = (wide - wide.mean((0, 1, 2))) / np.sqrt(wide.var((0, 1, 2)) + 1e-5)
    np.testing.assert_allclose(found.numpy(), expected.transpose(0, 3, 1, 2), atol=2e-4)
