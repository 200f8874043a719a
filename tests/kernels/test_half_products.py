"""Half products and convolutions on a CPU, over seeded shapes, against PyTorch's in float64.

Operands are views into NaN, so a read outside one shows. PyTorch's own bfloat16 kernels fail this
on a CPU that has the arithmetic, and on any CPU they must not be reached.
"""

import random

import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock.backends.cpu import eager_convolution as convolution
from oarlock.kernels import products
from ops.harness import all_cases
from support.half_kernels import HalfKernels

LIBRARY_PRODUCTS = {
    *("mm", "bmm", "mv", "dot", "addmm", "addmm_", "addmv", "baddbmm", "addbmm", "_trilinear"),
    *("convolution", "convolution_backward", "mkldnn_rnn_layer"),
    "_scaled_dot_product_flash_attention_for_cpu",
}
SIZES = (1, 1, 2, 3, 5, 8, 16, 17, 32, 33, 64, 130)


@pytest.fixture(params=["widened", "own"])
def kernels(request, monkeypatch):
    for module in (products, convolution):
        monkeypatch.setattr(module, "FEWEST_PRODUCTS", 1 if request.param == "own" else 1 << 60)
    monkeypatch.setattr(convolution, "_FEWEST_DEPTHWISE_PRODUCTS", convolution.FEWEST_PRODUCTS)


def view_among_nans(draw, shape, half):
    order = draw.sample(range(len(shape)), len(shape)) if draw.random() < 0.4 else range(len(shape))
    steps = [draw.choice((1, 1, 1, 2)) for _ in shape]
    margins = [draw.choice((0, 0, 1, 2)) for _ in shape]
    whole = torch.full([shape[a] * steps[a] + 2 * margins[a] for a in order], torch.nan, dtype=half)
    whole = whole.movedim(list(range(len(shape))), list(order))
    view = whole[
        tuple(slice(m, m + n * s, s) for m, n, s in zip(margins, shape, steps, strict=True))
    ]
    return view.copy_(torch.randn(shape)).requires_grad_()


def check(draw, half, ours, reference, *shapes):
    operands = [view_among_nans(draw, shape, half) for shape in shapes]
    wide = [each.detach().double().requires_grad_() for each in operands]
    exact = reference(*wide)
    seed = view_among_nans(draw, exact.shape, half).detach()
    with HalfKernels() as seen:
        result = ours(*map(paddle.interop.from_torch, operands)).to_torch()
        found = [result, *torch.autograd.grad(result, operands, seed)]
    assert not seen.names & LIBRARY_PRODUCTS
    for got, wanted in zip(
        found, [exact, *torch.autograd.grad(exact, wide, seed.double())], strict=True
    ):
        assert got.dtype is half
        torch.testing.assert_close(got.double(), wanted, rtol=torch.finfo(half).eps, atol=2e-3)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("seed", range(6))
def test_products(seed, half, kernels):
    draw = random.Random(seed)
    for _ in range(4):
        rows, depth, columns = (draw.choice(SIZES) for _ in range(3))
        batch = [draw.choice((1, 2, 3)) for _ in range(draw.randrange(3))]
        left, right = [*batch, rows, depth], [depth, columns]
        check(draw, half, F.linear, lambda x, w, b: x @ w + b, left, right, [columns])
        check(draw, half, paddle.matmul, torch.matmul, left, [*batch, *right])
        check(draw, half, paddle.matmul, torch.matmul, left, [depth])


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("seed", range(8))
def test_convolutions(seed, half, kernels):
    draw = random.Random(seed)
    for _ in range(5):
        rank, groups = draw.choice((1, 2, 2, 2, 2, 3)), draw.choice((1, 1, 1, 2, 4))
        channels, outputs = (groups * draw.choice((1, 2, 3, 16, 66)[: 6 - rank]) for _ in range(2))
        window, stride, padding, dilation = (
            [draw.choice(choices) for _ in range(rank)]
            for choices in ((1, 2, 3, 4, 8)[: 7 - rank], (1, 1, 2, 4), (0, 1, 2), (1, 1, 1, 2))
        )
        sizes = [
            max((k - 1) * d + 1 - 2 * p, 1) + draw.choice((0, 0, 3, 12))
            for k, d, p in zip(window, dilation, padding, strict=True)
        ]
        image = [draw.choice((1, 2, 3)), channels, *sizes]
        settings = {"stride": stride, "dilation": dilation, "groups": groups}
        for name, reference, weight, options in (
            ("conv{}d", "conv{}d", [outputs, channels // groups], settings | {"padding": padding}),
            ("conv{}d_transpose", "conv_transpose{}d", [channels, outputs // groups], settings),
        ):
            ours, theirs = getattr(F, name.format(rank)), getattr(torch, reference.format(rank))
            calls = (lambda x, w, f=f, options=options: f(x, w, **options) for f in (ours, theirs))
            check(draw, half, *calls, image, [*weight, *window])


def test_our_convolution_has_a_second_derivative_and_a_result_that_can_be_written(kernels):
    def curvature(convolve, x, weight):
        result = convolve(x, weight).relu_()
        first = torch.autograd.grad(result.square().sum(), (x, weight), create_graph=True)
        return torch.autograd.grad(sum(each.sum() for each in first), (x, weight))

    def ours(*operands):
        return F.conv2d(*map(paddle.interop.from_torch, operands), padding=[1, 0, 2, 1]).to_torch()

    def theirs(x, weight):
        return torch.conv2d(torch.nn.functional.pad(x, (2, 1, 1, 0)), weight)

    operands = [torch.randint(-1, 2, shape) for shape in ([2, 2, 4, 3], [2, 2, 2, 2])]
    narrow, wide = (
        [x.to(t).requires_grad_() for x in operands] for t in (torch.half, torch.double)
    )
    for got, wanted in zip(curvature(ours, *narrow), curvature(theirs, *wide), strict=True):
        assert got.tolist() == wanted.tolist()


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_no_op_reaches_the_librarys_half_products(half):
    for _, case in all_cases():
        if case.half:
            with HalfKernels() as seen:
                case.run(half)
            assert not seen.names & LIBRARY_PRODUCTS, case


@pytest.mark.parametrize("autocasts", [False, True])
def test_nor_does_a_wrapped_module_whose_buffers_stay_wide(autocasts):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(16, 16, 4, 4), torch.nn.BatchNorm2d(16)
            self.block = torch.nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True)
            self.register_buffer("positions", torch.randn(64, 16))

        def forward(self, x):
            return self.block(self.norm(self.conv(x)).flatten(2).mT + self.positions)

    layer, x = paddle.interop.as_layer(Net()), paddle.randn([4, 16, 32, 32])
    exact = layer(x)
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16")
    with HalfKernels() as seen, paddle.amp.auto_cast(autocasts, level="O2", dtype="bfloat16"):
        result = layer(x)
        result.sum().backward()
    assert not seen.names & LIBRARY_PRODUCTS
    assert layer.positions.dtype is paddle.float32
    assert float((result - exact).norm() / exact.norm()) < 0.01
