"""A float8 layer's three products, against a float64 model and PyTorch's scaled product."""

import re

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.kernels import float8, scaled_product
from support import float8_model
from support.float8_layers import (
    assert_close,
    in_bfloat16,
    in_float32,
    operands,
    run,
    under_auto_cast,
)

each_recipe = pytest.mark.parametrize("recipe", ["tensor", "block"])
each_mode = pytest.mark.parametrize("mode", ["eager", "captured"])
# Small enough for PyTorch's kernels; ragged every way; whole blocks; one row.
SHAPES = [((3, 5, 7), 4), ((2, 150, 200), 137), ((256, 256), 128), ((300,), 129)]


@each_mode
@each_recipe
@pytest.mark.parametrize(("shape", "width"), SHAPES)
def test_products_are_the_float64_models(mode, recipe, shape, width):
    given = operands(shape, width)
    found = run(mode, in_float32(recipe, is_transposed=width % 2 == 1), *given)
    assert_close(found, float8_model.linear(recipe, *given))


@each_mode
@each_recipe
def test_auto_cast_rounds_each_product_once(mode, recipe):
    given = in_bfloat16(operands((256, 256), 128))
    found = run(mode, under_auto_cast(recipe), *given)
    expected = float8_model.linear(recipe, *given)
    assert_close(found[1:3], expected[1:3])
    assert_close(found, expected, 2**-8)


@each_recipe
@pytest.mark.parametrize(("shape", "width"), [((0, 4), 3), ((3, 0), 2), ((2, 4), 0)])
def test_empty_operands(recipe, shape, width):
    given = operands(shape, width)
    assert_close(run("eager", in_float32(recipe), *given), float8_model.linear(recipe, *given))


@each_recipe
def test_zeros_and_extremes_stay_finite(recipe):
    x, weight, bias, seed = operands((256, 256), 128)
    for factor in (0.0, 2.0**-60, 2.0**90):
        given = x * np.float32(factor), weight, bias * 0, seed
        assert_close(run("eager", in_float32(recipe), *given), float8_model.linear(recipe, *given))


@each_mode
@each_recipe
@pytest.mark.parametrize("shape", [(3, 7), (256, 256)])
def test_inf_and_nan_reach_every_product_that_reads_them(mode, recipe, shape):
    layer = under_auto_cast(recipe)
    if mode == "captured":
        layer = paddle.jit.to_static(layer, full_graph=True)
    # Which of the result, the input's gradient and the weight's each operand reaches.
    for at, reached in ((0, (0, 2)), (1, (0, 1)), (3, (1, 2))):
        for bad in (np.inf, -np.inf, np.nan):
            given = operands(shape, 128)
            given[at][1, 2] = bad
            found = run("eager", layer, *given)[:3]
            assert [not np.isfinite(x).all() for x in found] == [n in reached for n in range(3)]


@pytest.mark.skipif(
    not torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm_v2", "CPU"),
    reason="this PyTorch has the scaled product only on GPUs",
)
@pytest.mark.parametrize("sizes", [(32, 64, 48), (5, 23, 7), (1, 1, 1)])
def test_pytorchs_scaled_product_agrees(sizes, monkeypatch):
    rows, depth, width = sizes
    given = operands((rows, depth), width)
    ours = run("eager", in_float32("tensor"), *given)
    monkeypatch.setattr(scaled_product, "has_instructions", lambda device, is_blocked: True)
    assert_close(run("eager", in_float32("tensor"), *given), ours)


def arena_of_step(recipe, depth):
    layers = [paddle.nn.Linear(128, 128, bias_attr=False) for _ in range(depth)]
    paddle.amp.decorate(layers, level="O2", dtype="bfloat16")

    @paddle.jit.to_static(full_graph=True)
    def step(x):
        with paddle.amp.auto_cast(level="O2", dtype="bfloat16", float8=recipe):
            for layer in layers:
                x = layer(x)
        x.sum().backward()

    step(paddle.randn([1024, 128]))
    return int(re.search(r"(\d+) bytes of arena", str(step.concrete_program))[1])


@each_recipe
def test_a_captured_step_holds_one_byte_for_each_more_layer(recipe):
    """Neither the input nor the bfloat16 form of its codes may last until backward."""
    growth = arena_of_step(recipe, 7) - arena_of_step(recipe, 3)
    assert growth / (4 * 1024 * 128) == pytest.approx(1, abs=0.3)


@each_recipe
def test_a_memory_budget_changes_no_gradient(recipe):
    model = paddle.nn.Sequential(
        *(x for _ in range(4) for x in (paddle.nn.Linear(128, 128), paddle.nn.GELU()))
    )
    x = paddle.randn([256, 128])

    def gradients(x):
        with paddle.amp.auto_cast(dtype="bfloat16", float8=recipe):
            return paddle.grad(model(x).astype("float32").square().sum(), model.parameters())

    plain, tight = (
        paddle.jit.to_static(gradients, full_graph=True, memory_budget=each)(x)
        for each in (None, 0.4)
    )
    assert_close([each.numpy() for each in tight], [each.numpy() for each in plain], 1e-5)


@each_recipe
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_backward_keeps_one_byte_of_the_input_and_no_copy_of_the_weight(recipe, level):
    layer = paddle.amp.decorate(paddle.nn.Linear(256, 256), level=level, dtype="bfloat16")
    x, kept = paddle.randn([256, 256]).astype("bfloat16"), []
    x.stop_gradient = False
    with (
        torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x),
        paddle.amp.auto_cast(level=level, dtype="bfloat16", float8=recipe),
    ):
        layer(x)
    own = sum(each.nbytes for each in kept if each is not unwrap(layer.weight))
    assert own == 256 * 256 + (4 if recipe == "tensor" else 4 * 256 * 256 // float8.BLOCK)


@each_recipe
def test_a_gradient_penalty_has_gradients_and_a_weights_gradient_says_why_not(recipe):
    x, weight, _, _ = operands((6, 8), 5)
    x, weight = (paddle.to_tensor(each, stop_gradient=False) for each in (x, weight))
    y = ops.float8_linear(x, weight, None, False, recipe, "float32")
    of_x, of_weight = paddle.grad(y.sum(), [x, weight], create_graph=True)
    (found,) = paddle.grad(of_x.sum(), [weight], retain_graph=True)
    np.testing.assert_array_equal(found.numpy(), np.full([8, 5], 6))
    with pytest.raises(NotImplementedError, match="float8_exclude"):
        of_weight.sum().backward()
