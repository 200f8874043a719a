"""Half products, through the public functions: wide arithmetic and narrow storage."""

import gc

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.nn.functional as F
from support.memory import bytes_left_by

PRODUCTS = {
    "linear": (F.linear, [3, 40, 64], [64, 48], [48]),
    "matmul": (lambda x, y: paddle.matmul(x, y, transpose_y=True), [3, 2, 40, 64], [2, 48, 64]),
    "strided": (lambda x, y: x.transpose([1, 0, 2])[:, :, ::2] @ y, [40, 3, 128], [64, 48]),
    "bmm": (paddle.bmm, [3, 40, 64], [3, 64, 48]),
    "einsum": (lambda x, y: paddle.einsum("bij,jk->bki", x, y), [3, 40, 64], [64, 48]),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), [2, 8, 16, 16], [8, 8, 3, 3]),
    "attention": (
        lambda x: F.scaled_dot_product_attention(*x.unbind(2), is_causal=True),
        [2, 40, 3, 2, 32],
    ),
}
each_product = pytest.mark.parametrize("name", PRODUCTS)
each_half = pytest.mark.parametrize("half", ["float16", "bfloat16"])


def leaves(name, half):
    return [
        paddle.to_tensor(paddle.randn(shape), half, None, False) for shape in PRODUCTS[name][1:]
    ]


@each_product
@each_half
def test_results_and_gradients_are_the_exact_ones_rounded_once(name, half):
    function, narrow = PRODUCTS[name][0], leaves(name, half)
    exact = [paddle.to_tensor(each, "float64", stop_gradient=False) for each in narrow]
    result, exact_result = function(*narrow), function(*exact)
    seed = paddle.randn(result.shape).astype(half)
    result.backward(seed)
    exact_result.backward(seed.astype("float64"))
    epsilon = torch.finfo(getattr(torch, half)).eps
    # Attention's backward reads its rounded output, as on a GPU.
    slack = 2 * epsilon if name == "attention" else 1e-4
    pairs = [
        (result, exact_result),
        *((a.grad, b.grad) for a, b in zip(narrow, exact, strict=True)),
    ]
    for ours, theirs in pairs:
        assert ours.dtype == getattr(paddle, half)
        np.testing.assert_allclose(ours.astype("float64"), theirs, rtol=epsilon / 2, atol=slack)


@each_product
def test_nothing_wide_is_kept_for_backward(name):
    function, narrow = PRODUCTS[name][0], leaves(name, "float16")
    wide = [paddle.to_tensor(each, "float32", stop_gradient=False) for each in narrow]
    _, narrow_bytes = bytes_left_by(lambda: function(*narrow))
    _, wide_bytes = bytes_left_by(lambda: function(*wide))
    assert 0 < narrow_bytes <= 0.52 * wide_bytes


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 0.1}])
@pytest.mark.parametrize("rows", [8, 256])
def test_the_loss_keeps_only_the_half_logits(level, options, rows):
    logits = paddle.to_tensor(paddle.randn([rows, 512]), "float16", stop_gradient=False)
    label = paddle.zeros([rows], "int64")
    with paddle.amp.auto_cast(level=level):
        _, kept = bytes_left_by(lambda: F.cross_entropy(logits, label, **options))
    assert kept <= 32 * rows


def test_backward_frees_what_was_saved_without_the_cycle_collector():
    x, weight, bias = leaves("linear", "float16")

    def step():
        loss = F.linear(F.linear(x + 1, weight, bias), weight.T).sum()
        paddle.grad(loss, weight)
        return loss

    gc.disable()
    try:
        loss, kept = bytes_left_by(step)
    finally:
        gc.enable()
    assert kept == loss.element_size()


@each_half
def test_a_long_sum_accumulates_in_float32(half):
    ones = paddle.ones([1, 4096], half)
    assert float(ones @ ones.T) == 4096


def test_overlapping_windows_sum_their_gradients_in_float32():
    image = paddle.zeros([1, 1, 47, 47], "bfloat16")
    image[0, 0, 23, 23] = 1
    image.stop_gradient = False
    F.max_pool2d(image, 24, stride=1).sum().backward()
    assert float(image.grad[0, 0, 23, 23]) == 24 * 24


def test_a_result_beyond_float16_overflows_as_on_a_gpu():
    big = paddle.full([1, 2], 300, "float16")
    assert float(big @ big.T) == np.inf


@each_half
def test_changing_a_saved_operand_is_an_error(half):
    x, weight, bias = leaves("linear", half)
    loss = F.linear(x, weight, bias).sum()
    weight.set_value(weight * 2)
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_second_derivative():
    def curvature(x):
        (grad,) = paddle.grad((x @ x).sum(), x, create_graph=True)
        return paddle.grad((grad * grad).sum(), x)[0].astype("float64")

    values = [[1, 2], [3, -1]]
    ours, exact = (paddle.to_tensor(values, each, None, False) for each in ("float16", "float64"))
    np.testing.assert_array_equal(curvature(ours), curvature(exact))
