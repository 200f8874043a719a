"""Whole networks and nested blocks: what fuses, and that it gives eager mode's numbers."""

import re

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import mobile, vocabulary
from oarlock import nn
from oarlock.distributed.fleet.utils import recompute
from support.fusing import as_array, flags, outcome, watching

V = vocabulary.of_paddle(paddle)


def gradients_of(model):
    def run(x):
        maps = model(x)
        loss = model.loss(maps, (x[:, :1] > 0).astype(x.dtype))
        return [loss, *paddle.grad(loss, [each for each in model.parameters() if each.trainable])]

    return run


def test_a_detector_is_one_region_with_no_library_kernel(monkeypatch, rng):
    stages = [
        [(3, 16, 2, False)],
        [(5, 32, 2, True), (3, 32, 1, False)],
        *[[(3, 32, 2, False)]] * 2,
    ]
    monkeypatch.setattr(mobile, "_DETECTOR_STAGES", stages)
    monkeypatch.setattr(mobile, "_BRANCHES", 2)
    # One rounding at a kink would move every gradient by a thousandth.
    for name in ("ReLU", "Hardswish"):
        monkeypatch.setattr(nn, name, nn.Silu)
    model, x = mobile.detector(V), paddle.to_tensor(rng.standard_normal([2, 3, 64, 96], "float32"))
    step = paddle.jit.to_static(gradients_of(model), full_graph=True)
    with watching() as (_, alone):
        found = step(x)
    assert not {name for name in alone if re.search("conv|pool|interp|norm|hard|concat", name)}
    assert str(step.concrete_program).partition("\nbackward")[0].count("region of") == 1

    exact = [*map(as_array, gradients_of(model.astype("float64"))(x.astype("float64")))]
    size = np.median([np.abs(each).max() for each in exact])
    for ours, wanted in zip(found, exact, strict=True):
        np.testing.assert_allclose(
            as_array(ours), wanted, atol=5e-4 * max(np.abs(wanted).max(), size)
        )


def test_a_norms_result_is_not_kept_for_backward():
    def arena_bytes(activation):
        blocks = ([nn.Conv2D(32, 32, 1), nn.BatchNorm2D(32), activation()] for _ in range(8))
        model = nn.Sequential(*(nn.Sequential(*each) for each in blocks))
        step = paddle.jit.to_static(lambda x: model(x).mean().backward(), full_graph=True)
        step(paddle.randn([4, 32, 32, 32]))
        return int(re.search(r"(\d+) bytes of arena", str(step.concrete_program))[1])

    # ReLU's gradient reads what the next layer keeps anyway, and hardswish's reads its input.
    assert arena_bytes(nn.Hardswish) < 1.1 * arena_bytes(nn.ReLU)


def branch(x, weight):
    return F.gelu(x @ weight) * x if x.sum() > 0 else x - 1


def loop(x, weight):
    count = paddle.zeros([])
    while count < 3:
        x, count = F.gelu(x @ weight) * x.tanh(), count + 1
    return x


def recomputed(x, weight):
    return recompute(lambda x, weight: F.dropout(F.gelu(x @ weight), 0.3) * x, x, weight)


@pytest.mark.parametrize("function", [branch, loop, recomputed])
def test_a_body_fuses_in_both_passes(function, rng):
    arrays = [rng.standard_normal([70, 48]) + 0.2, rng.standard_normal([48, 48]) / 7]
    static = paddle.jit.to_static(function, full_graph=True)
    with flags(fusion_min_elements=100), watching() as (kernels, alone):
        found = outcome(static, arrays, "float32")
        with paddle.no_grad():
            paddle.seed(0)
            again = static(*(paddle.to_tensor(each, "float32") for each in arrays))
    assert not [name for name in alone if "gelu" in name or "matmul" in name]
    assert any("gelu_backward" in name for name in kernels)
    expected = outcome(function, arrays, "float32")
    for ours, twin in zip([again, *found], [expected[0], *expected], strict=True):
        np.testing.assert_allclose(as_array(ours), as_array(twin), rtol=1e-4, atol=1e-4)


def test_a_body_still_has_a_second_derivative(rng):
    def curvature(x, weight):
        (slope,) = paddle.grad(branch(x, weight).sum(), x, create_graph=True)
        return slope * slope

    arrays = [rng.standard_normal([70, 48]) + 0.2, rng.standard_normal([48, 48]) / 7]
    with flags(fusion_min_elements=100):
        found = outcome(paddle.jit.to_static(curvature, full_graph=True), arrays, "float32")
    for ours, twin in zip(found, outcome(curvature, arrays, "float32"), strict=True):
        np.testing.assert_allclose(as_array(ours), as_array(twin), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_rows_that_end_in_a_single_element(half, rng):
    def function(x, weight, bias):
        with paddle.amp.auto_cast(dtype=half):
            y = F.conv2d(x, weight)
        return y.astype("float32") + bias

    # Small integers, so that the sums are exact in half.
    shapes = (2, 9, 31, 33), (17, 9, 1, 1), (17, 1, 1)
    operands = [paddle.to_tensor(rng.integers(-3, 4, each), "float32") for each in shapes]
    captured = paddle.jit.to_static(function, full_graph=True)
    np.testing.assert_array_equal(captured(*operands).numpy(), function(*operands).numpy())
    assert "conv2d + " in str(captured.concrete_program)
