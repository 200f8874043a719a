"""Eager convolution and batch norm at sizes that get our own kernels, against float64."""

import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.backends.cpu import eager_convolution
from oarlock.core.op import OPS
from oarlock.kernels import host


def check(function, shapes, node, dtype=torch.float32):
    """Two orders of derivative. A result must lie as PyTorch's does, for views of it to agree."""
    drawn = [torch.randn(each).to(dtype) for each in shapes]

    def derivatives(kind):
        inputs = [each.to(kind).requires_grad_() for each in map(torch.clone, drawn)]
        result = function(*map(paddle.interop.from_torch, inputs)).to_torch()
        seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        seed = seed.to(dtype).to(kind)
        first = torch.autograd.grad(result, inputs, seed, retain_graph=True)
        slope = torch.autograd.grad(result, inputs[0], seed, create_graph=True)[0]
        return [result, *first, *torch.autograd.grad(slope.square().sum(), inputs[1])]

    found = derivatives(dtype)
    assert node in found[0].grad_fn.name() and found[0].is_contiguous()
    for ours, exact in zip(found, derivatives(torch.float64), strict=True):
        slack = (1e-5 if dtype is torch.float32 else 2e-2) * float(exact.detach().abs().max())
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=slack)


@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ([2, 32, 21, 19], [32, 1, 3, 3], {"padding": 1, "groups": 32}),
        ([3, 16, 21, 19], [24, 16, 1, 1], {}),
        ([3, 32, 3, 5], [48, 32, 1, 1], {}),
        ([2, 32, 9, 9], [32, 16, 3, 3], {"stride": 2, "groups": 2}),
    ],
)
def test_convolution(image, weight, options, monkeypatch):
    monkeypatch.setattr(host, "is_amd", lambda: True)
    for name in ("FEWEST_PRODUCTS", "_FEWEST_DEPTHWISE_PRODUCTS"):
        monkeypatch.setattr(eager_convolution, name, 1)
    check(lambda x, w: F.conv2d(x, w, **options), [image, weight], "_Convolution")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_batch_norm(dtype):
    def function(x, weight, bias):
        kind = "float64" if x.dtype == paddle.float64 else "float32"
        mean, variance = paddle.zeros([24], kind), paddle.ones([24], kind)
        result = F.batch_norm(x, mean, variance, weight, bias, training=True)
        cells = x.to_torch().detach().double()
        expected = 0.1 * cells.mean((0, 2, 3)), 0.9 + 0.1 * cells.var((0, 2, 3), correction=0)
        for ours, exact in zip((mean, variance), expected, strict=True):
            torch.testing.assert_close(ours.to_torch().double(), exact, rtol=1e-5, atol=1e-7)
        return result

    check(function, [[4, 24, 40, 36], [24], [24]], "_BatchNorm", dtype)


@pytest.mark.parametrize("shape", [[4, 60, 50, 24], [9000, 24]])
def test_batch_norm_with_the_channels_last_keeps_its_digits(shape):
    def normalised(x):
        statistics = (paddle.ones([24], x.dtype) for _ in range(2))
        return F.batch_norm(x, *statistics, training=True, data_format="NHWC")

    x = paddle.randn(shape) + 100
    ours, exact = normalised(x).to_torch(), normalised(x.astype("float64")).to_torch()
    assert ours.is_contiguous()
    torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-5)


def test_a_strided_window_of_one_cell_over_few_channels_spoils_no_memory():
    x, weight = (torch.randn(each, requires_grad=True) for each in ([4, 3, 32, 32], [16, 3, 1, 1]))
    convolve = OPS["conv2d"].kernel
    exact = torch.conv2d(x.double(), weight.double(), None, 2)
    expected = torch.autograd.grad(exact.square().mean(), [x, weight])
    for _ in range(50):
        result = convolve(x, weight, 2, 0, 1, 1, False)
        torch.testing.assert_close(
            torch.autograd.grad(result.square().mean(), [x, weight]), expected
        )


@pytest.mark.parametrize(
    ("layer", "weight", "node"),
    [
        (lambda x, w: F.conv2d(x, w, padding=1, groups=24), [24, 1, 3, 3], "_Convolution"),
        (
            lambda x, w: F.batch_norm(x, *(paddle.ones_like(w) for _ in "mv"), w, w, training=True),
            [24],
            "_BatchNorm",
        ),
    ],
)
def test_a_weight_that_is_used_twice_is_counted_twice_under_create_graph(layer, weight, node):
    drawn = torch.randn(4, 24, 40, 36), torch.randn(weight)

    def gradient(dtype):
        x, w = (paddle.to_tensor(each.to(dtype).numpy(), stop_gradient=False) for each in drawn)
        result = layer(layer(x, w).tanh(), w)
        assert (node in result.to_torch().grad_fn.name()) == (dtype is torch.float32)
        return paddle.grad((result * x).mean(), w, create_graph=True)[0].to_torch().double()

    torch.testing.assert_close(gradient(torch.float32), gradient(torch.float64), rtol=0, atol=1e-5)
