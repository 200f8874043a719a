import gc
import weakref

import numpy as np
import pytest

import oarlock as paddle
from oarlock.autograd import PyLayer
from oarlock.core.errors import OarlockWarning


def leaf(values=(1.0, 2.0), dtype=None):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def layer(forward, backward=None):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (PyLayer,), methods).apply


class SavedExp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0]


class AttributeExp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.y = x.exp()
        return ctx.y

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.y


def test_mixed_arguments_and_outputs_match_paddle(same_as_paddle, rng):
    def run(paddle, values):
        class Mixed(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, factor, pair, mask, first=None, second=None):
                ctx.save_for_backward(*pair)
                ctx.factor = factor
                recording = paddle.is_grad_enabled()
                return pair[0] * pair[1], first * factor, "label", second * mask, recording

            @staticmethod
            def backward(ctx, product, scaled, masked):
                a, b = ctx.saved_tensor()
                return [product * b, product * a], None, masked * 7, scaled * ctx.factor

        a, b, c, d = leaves = [paddle.to_tensor(each, stop_gradient=False) for each in values]
        result = Mixed.apply(3.0, [a, b], paddle.to_tensor(values[0]), second=d, first=c)
        (result[0] * result[1] + result[3]).sum().backward()
        return result, [each.grad for each in leaves]

    same_as_paddle(run, rng.normal(size=(4, 3)).astype("float32"))


def test_a_list_of_outputs_gets_a_list_of_gradients():
    x = leaf()
    (a, b), c = layer(
        lambda ctx, x: ([x * 1, x * 1], x * 1),
        lambda ctx, pair, last: pair[0] * 100 + pair[1] * 10 + last,
    )(x)
    (a * 1 + b * 2 + c * 3).backward()
    assert x.grad.tolist() == [123, 123]


@pytest.mark.parametrize("materialize", [True, False])
def test_unused_and_constant_outputs_match_paddle(same_as_paddle, materialize):
    def run(paddle, materialize):
        seen = []

        class Three(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                outputs = x * 1, x * 2, x * 3
                ctx.mark_non_differentiable(outputs[2])
                ctx.set_materialize_grads(materialize)
                return outputs

            @staticmethod
            def backward(ctx, used, unused, constant):
                seen.append(unused)
                return used

        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        outputs = Three.apply(x)
        outputs[0].sum().backward()
        return seen, x.grad, [each.stop_gradient for each in outputs]

    same_as_paddle(run, materialize)


@pytest.mark.parametrize("way", ["returned", "written"])
def test_a_returned_input_matches_paddle(same_as_paddle, way):
    def run(paddle, way):
        class Reverse(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                return x.add_(paddle.ones_like(x)) if way == "written" else x

            @staticmethod
            def backward(ctx, grad):
                return grad * -5

        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        hidden = x * 2
        y = Reverse.apply(hidden)
        (y * 3 + hidden).sum().backward()
        return y is hidden, y, x.grad

    same_as_paddle(run, way)


def test_an_input_marked_not_inplace_keeps_its_history():
    x = leaf()
    hidden = x * 2
    y = layer(lambda ctx, x: ctx.mark_not_inplace(x) or x, lambda ctx, grad: grad * -5)(hidden)
    (y * 3 + hidden).backward()
    assert x.grad.tolist() == [2 * (3 * -5 + 1)] * 2


def test_a_returned_leaf_stays_a_leaf():
    x = leaf()
    layer(lambda ctx, x: x, lambda ctx, grad: grad * -1)(x).backward()
    assert x.is_leaf
    assert x.grad.tolist() == [-1, -1]


@pytest.mark.parametrize("exp", [SavedExp, AttributeExp])
def test_second_derivatives_pass_through_a_kept_output(exp):
    x = leaf()
    (first,) = paddle.grad(exp.apply(x), x, create_graph=True)
    np.testing.assert_allclose(paddle.grad(first, x)[0].numpy(), np.exp([1, 2]), rtol=1e-6)


def test_second_derivatives_pass_through_a_saved_input():
    square = layer(
        lambda ctx, x: ctx.save_for_backward(x, None) or x * x,
        lambda ctx, grad: grad * 2 * ctx.saved_tensor()[0],
    )
    x = leaf()
    (first,) = paddle.grad(square(square(x)), x, create_graph=True)
    assert paddle.grad(first, x)[0].tolist() == [12, 48]


@pytest.mark.parametrize("exp", [SavedExp, AttributeExp])
@pytest.mark.parametrize("run_backward", [False, True])
def test_the_graph_is_freed_without_the_collector(exp, run_backward):
    gc.disable()
    try:
        y = exp.apply(leaf() * 2)
        probes = [weakref.ref(y._data), weakref.ref(y._data.untyped_storage())]
        if run_backward:
            y.backward(retain_graph=True)
        del y
        assert [probe() for probe in probes] == [None, None]
    finally:
        gc.enable()


def test_a_saved_tensor_that_changed_is_an_error():
    y = SavedExp.apply(leaf())
    y[0] = 5
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        y.backward()


def test_a_saved_parameter_comes_back_as_itself():
    weight, seen = paddle.nn.Linear(1, 1).weight, []
    scale = layer(
        lambda ctx, w: ctx.save_for_backward(w) or w * 2,
        lambda ctx, grad: seen.extend(ctx.saved_tensor()) or grad,
    )
    scale(weight).backward()
    assert seen[0] is weight


def test_a_returned_buffer_gains_no_history():
    buffer = paddle.to_tensor([5.0, 6.0])
    assert not layer(lambda ctx, x: buffer)(leaf()).stop_gradient
    assert buffer.stop_gradient


@pytest.mark.parametrize(("dtype", "given"), [("bfloat16", "float32"), ("float32", "float16")])
def test_a_gradient_takes_its_inputs_dtype(dtype, given):
    x = leaf(dtype=dtype)
    layer(lambda ctx, x: x * 2, lambda ctx, grad: grad.astype(given) * 2)(x).backward()
    assert (x.grad.dtype, x.grad.tolist()) == (x.dtype, [2, 2])


@pytest.mark.parametrize("backward", [lambda ctx, g: g, lambda ctx, g: (g, g)])
def test_a_stopped_input_needs_no_gradient(backward):
    x, mask = leaf(), paddle.to_tensor([1.0, 0.0])
    layer(lambda ctx, x, mask: x * mask, backward)(x, mask).backward()
    assert (x.grad.tolist(), mask.grad) == ([1, 1], None)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: g, "must return 2 gradients"),
        (lambda ctx, g: (g, g, g), "must return 2 gradients"),
        (lambda ctx, g: (g, paddle.stack([g, g])), r"gradient 1 has shape \[2, 2\]"),
        (lambda ctx, g: (g.numpy(), g), "gradient 0 must be a floating Tensor"),
        (lambda ctx, g: (g, g.astype("int64")), "gradient 1 must be a floating Tensor"),
    ],
)
def test_bad_gradients_name_the_layer(backward, message):
    y = layer(lambda ctx, a, b: a * b, backward)(leaf(), leaf())
    with pytest.raises((TypeError, ValueError), match=f"Custom.backward.*{message}"):
        y.backward()


def test_forward_must_return_a_tensor():
    with pytest.raises(ValueError, match="at least one Tensor"):
        layer(lambda ctx, x: 1.0)(leaf())


def test_a_tensor_hidden_in_a_dict_warns():
    with pytest.warns(OarlockWarning, match="inside a dict"):
        layer(lambda ctx, inputs: inputs["x"] * 2)({"x": leaf()})


def test_backward_may_run_a_backward_of_its_own():
    weight = leaf([3.0, 4.0])

    def recompute(ctx, grad):
        x = ctx.saved_tensor()[0].detach()
        x.stop_gradient = False
        with paddle.enable_grad():
            paddle.autograd.backward(x * weight, grad)
        return x.grad

    x = leaf()
    layer(lambda ctx, x: ctx.save_for_backward(x) or x * weight, recompute)(x).backward()
    assert (x.grad.tolist(), weight.grad.tolist()) == ([3, 4], [1, 2])
