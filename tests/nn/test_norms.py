"""The norms in mixed precision, and batch norm's running statistics."""

import copy

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.core.dispatch import casting
from oarlock.core.precision import Policy

NORMS = {
    "batch": lambda: nn.BatchNorm2D(8),
    "batch, channels last": lambda: nn.BatchNorm2D(8, data_format="NHWC"),
    "batch, frozen": lambda: nn.BatchNorm2D(8).eval(),
    "layer": lambda: nn.LayerNorm(8),
    "layer, bias only": lambda: nn.LayerNorm([8, 8], weight_attr=False),
    "group": lambda: nn.GroupNorm(2, 8),
    "group, channels last": lambda: nn.GroupNorm(2, 8, data_format="NHWC"),
    "instance": lambda: nn.InstanceNorm2D(8),
}


def wide(tensor):
    return tensor.astype("float64").numpy()


@pytest.mark.parametrize("kind", NORMS)
@pytest.mark.parametrize(
    ("x_dtype", "weight_dtype"),
    [
        ("float16", "float32"),
        ("bfloat16", "float32"),
        ("bfloat16", "bfloat16"),
        ("float32", "float16"),
    ],
)
def test_mixed_dtypes_accumulate_wide_and_save_narrow(rng, kind, x_dtype, weight_dtype):
    layer = NORMS[kind]().astype(weight_dtype)
    exact = copy.deepcopy(layer).astype("float64")
    # Thousands of rows with gradients of one sign: a half accumulator would stall.
    x = paddle.to_tensor(rng.normal(2, 3, (64, 8, 8, 8)), x_dtype, stop_gradient=False)
    seed = paddle.to_tensor(rng.uniform(0.5, 1.5, x.shape), x_dtype)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = layer(x)
    y.backward(seed)
    exact_x = paddle.to_tensor(x, "float64", stop_gradient=False)
    exact_y = exact(exact_x)
    exact_y.backward(seed.astype("float64"))

    assert y.dtype == x.dtype
    assert sum(t.nbytes for t in saved) < 1.6 * x.size * x.element_size()
    pairs = [(y, exact_y), (x.grad, exact_x.grad)]
    for ours, theirs in zip(layer.parameters(), exact.parameters(), strict=True):
        pairs.append((ours.grad, theirs.grad) if ours.trainable else (ours, theirs))
    for ours, theirs in pairs:
        np.testing.assert_allclose(wide(ours), wide(theirs), atol=0.01 * np.abs(wide(theirs)).max())


def test_half_layer_norm_has_second_derivatives(rng):
    def curvature(x):
        (slope,) = paddle.grad((nn.LayerNorm(4)(x) ** 3).sum(), x, create_graph=True)
        return wide(paddle.grad((slope * slope).sum(), x)[0])

    x = paddle.to_tensor(rng.normal(size=(3, 4)), "float16", stop_gradient=False)
    expected = curvature(paddle.to_tensor(x, "float32", stop_gradient=False))
    np.testing.assert_allclose(curvature(x), expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("dtype", "bad"), [("float16", np.inf), ("bfloat16", np.nan), ("float32", 1e30)]
)
def test_an_overflowing_batch_leaves_the_statistics_alone(rng, dtype, bad):
    layer, undisturbed = nn.BatchNorm1D(2), nn.BatchNorm1D(2)
    first, overflowing, last = rng.normal(size=(3, 4, 2))
    overflowing[0, 0] = bad
    for norm, batches in ((layer, (first, overflowing, last)), (undisturbed, (first, last))):
        for batch in batches:
            norm(paddle.to_tensor(batch, dtype))
    assert layer._mean.tolist() == undisturbed._mean.tolist() != [0, 0]
    assert layer._variance.tolist() == undisturbed._variance.tolist() != [1, 1]


@pytest.mark.parametrize("first_is_training", [True, False])
def test_a_second_call_does_not_disturb_backward(rng, first_is_training):
    def gradient(calls_again):
        layer, x = nn.BatchNorm1D(2), paddle.to_tensor(batch, stop_gradient=False)
        y = layer.train(first_is_training)(x)
        if calls_again:
            layer.train()(x * 5)
        (y * x).backward()
        return x.grad.tolist(), layer.weight.grad.tolist()

    batch = rng.normal(size=(4, 2)).astype("float32")
    assert gradient(True) == gradient(False)


def test_one_value_per_channel_passes_through(same_as_paddle):
    def run(paddle):
        layer = paddle.nn.BatchNorm1D(2)
        return layer(paddle.to_tensor([[3.0, 4.0]])), layer._mean, layer._variance

    same_as_paddle(run)


@pytest.mark.parametrize(
    ("policy", "dtype"),
    [
        (Policy("O1", torch.float16), paddle.float16),
        (Policy("O1", torch.float16, black=frozenset(["batch_norm"])), paddle.float32),
    ],
)
def test_batch_norm_updates_its_statistics_under_casting(policy, dtype):
    layer = nn.BatchNorm1D(1)
    with casting(policy):
        assert layer(paddle.to_tensor([[0.0], [4.0]], "float16")).dtype == dtype
    assert [layer._mean.item(), layer._variance.item()] == pytest.approx([0.2, 1.3])


@pytest.mark.parametrize("kind", NORMS)
def test_norms_read_no_values(kind):
    x = paddle.ones([2, 8, 8, 8], "float16").to("meta")
    assert NORMS[kind]().to("meta")(x).shape == x.shape


@pytest.mark.parametrize("kind", ["batch", "batch, frozen", "group", "instance"])
@pytest.mark.parametrize("axis", [0, 2, 3])
def test_gradients_do_not_depend_on_the_stride_of_an_axis_of_one(kind, axis):
    def channels_last(x):
        channels = 0 if axis == 0 else 1
        cells = x.squeeze(axis).moveaxis(channels, -1).contiguous()
        return cells.moveaxis(-1, channels).unsqueeze(axis)

    def gradient(x, seed):
        x = x.detach()
        x.stop_gradient = False
        return wide(paddle.grad(layer(x), x, seed)[0])

    layer, shape = NORMS[kind](), [3, 8, 4, 5]
    shape[axis] = 1
    x, seed = paddle.randn(shape), paddle.randn(shape)
    for operands in ((channels_last(x), seed), (x, channels_last(seed))):
        np.testing.assert_allclose(gradient(*operands), gradient(x, seed), atol=1e-5)
