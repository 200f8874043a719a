"""A `PyLayer` in a capture or a static graph means what it does eagerly."""

import numpy as np
import pytest

import oarlock as paddle
from oarlock.autograd import PyLayer
from oarlock.core.errors import OarlockWarning
from oarlock.distributed.fleet.utils import recompute
from support.graphs import building

# No gradient here is the true one, so differentiating forward would not pass.


class Tanh(PyLayer):
    @staticmethod
    def forward(ctx, x, factor=3.0):
        y = x.tanh()
        ctx.factor, ctx.sign = factor, x.sign()
        ctx.save_for_backward(y, x)
        return y

    @staticmethod
    def backward(ctx, seed):
        y, x = ctx.saved_tensor()
        return seed * (ctx.factor * (1 - y * y) + ctx.sign * x.square())


class Several(PyLayer):
    @staticmethod
    def forward(ctx, pair, w):
        mask = (pair[0] > 0).astype(w.dtype)
        ctx.mark_non_differentiable(mask)
        ctx.save_for_backward(mask, w)
        return pair[0] * w, "text", [pair[1].exp(), mask], pair[0].argmax(1)

    @staticmethod
    def backward(ctx, first, rest, whole):
        mask, w = ctx.saved_tensor()
        return [first * mask * w + rest[1], rest[0] * 2 + whole.sum()], None


class Optional(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x + 1, x + 2

    @staticmethod
    def backward(ctx, first, second):
        return first.clone() * 5 if second is None else first.clone() + second * 7


class Reverse(PyLayer):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, seed: -2 * seed)


class InPlace(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.scratch = x.cos()
        return x.scale_(2.0)

    @staticmethod
    def backward(ctx, seed):
        return ctx.scratch.multiply_(seed)


class Product(PyLayer):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x @ w.t()

    @staticmethod
    def backward(ctx, seed):
        x, w = ctx.saved_tensor()
        return Tanh.apply(seed @ w), seed.t() @ x * 2


def reused(layer):
    def function(x, w):
        h = x * w
        before = h.sin()
        return layer.apply(h) * h + before

    return function


def overwritten(x, w):
    y = Reverse.apply(x * w).exp()
    z = Product.apply(y, w)
    return z.add_(y).abs()


def in_half(x, w):
    with paddle.amp.auto_cast(dtype="bfloat16"):
        y = Product.apply(x, w)
    return y.astype("float32")


def second_derivative(x, w):
    (slope,) = paddle.grad([Tanh.apply(x * w).square().sum()], [x], create_graph=True)
    return slope


def through_unanswered(x, w):
    (slope,) = paddle.grad([Several.apply([x, x], w)[0].sum()], [x], create_graph=True)
    return slope * x


FUNCTIONS = {
    "saved tensors": lambda x, w: Tanh.apply(x * w, factor=2.0) * w,
    "several results": lambda x, w: sum((y := Several.apply([x, x * 2], w))[2]) + y[0],
    "an unused result": lambda x, w: Several.apply([x, x * w], w)[0],
    "no seed": lambda x, w: Optional.apply(x * w)[0],
    "both seeds": lambda x, w: paddle.multiply(*Optional.apply(x * w)),
    "a leaf returned": lambda x, w: Reverse.apply(x) * x * w,
    "an input returned": reused(Reverse),
    "in place": lambda x, w: InPlace.apply(h := x + w) * h,
    "overwritten": overwritten,
    "auto_cast": in_half,
    "no_grad": lambda x, w: paddle.no_grad()(Reverse.apply)(x) * w * x,
    "a branch": lambda x, w: paddle.static.nn.cond(
        w.sum() != 0, lambda: Tanh.apply(x * w), lambda: x * w
    ),
    "recomputed": lambda x, w: recompute(lambda x: Tanh.apply(x * w).sin(), x),
    "second derivative": second_derivative,
    "second derivative of no gradient": through_unanswered,
}


def arrays(rows=3):
    return np.random.default_rng(0).standard_normal((2, rows, rows), "float32") / rows**0.5


def outcome(function, rows=3):
    x, w = (paddle.to_tensor(each, stop_gradient=False) for each in arrays(rows))
    y = function(x, w)
    if y.ndim:
        y.square().sum().backward()
    return [y, x.grad, w.grad]


def assert_same(found, expected, tolerance=1e-5):
    assert [each is None for each in found] == [each is None for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        if theirs is not None:
            scale = tolerance * float(theirs.abs().max())
            np.testing.assert_allclose(np.asarray(ours), theirs.numpy(), tolerance, scale)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_mode_gives_the_eager_gradients(name):
    function = FUNCTIONS[name]
    expected = outcome(function)
    assert_same(outcome(paddle.jit.to_static(function, full_graph=True)), expected)

    def step(x, w):
        loss = function(x, w).square().sum()
        loss.backward()
        return loss.detach()

    assert_same(outcome(paddle.jit.to_static(step, full_graph=True))[1:], expected[1:])
    with building() as graph:
        x, w = (graph.input(each, shape=[-1, 3], stop_gradient=False) for each in arrays())
        y = function(x, w)
        values = [y, *paddle.static.gradients([y.square().sum()], [x, w])]
        fetched = iter(graph.run(*(each for each in values if each is not None)))
    assert_same([each if each is None else next(fetched) for each in values], expected)


@pytest.mark.parametrize("name", ["saved tensors", "overwritten"])
def test_at_a_size_that_fuses(name):
    captured = paddle.jit.to_static(FUNCTIONS[name], full_graph=True)
    assert_same(outcome(captured, 160), outcome(FUNCTIONS[name], 160), 1e-4)


def test_an_argument_with_a_history_goes_on_through_backward():
    def outer(inner):
        return lambda x, w: inner(h := x * w) + h

    captured = paddle.jit.to_static(lambda h: Reverse.apply(h).sin(), full_graph=True)
    assert_same(outcome(outer(captured)), outcome(outer(lambda h: Reverse.apply(h).sin())))


def test_what_backward_reads_is_watched():
    settings = {"factor": 2.0}

    class Scaled(PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)

        @staticmethod
        def backward(ctx, seed):
            if seed.sum() > 0:
                return seed * settings["factor"]
            return seed * 0

    captured = paddle.jit.to_static(lambda x: Scaled.apply(x), full_graph=True)
    x = paddle.to_tensor([1.0], stop_gradient=False)
    for settings["factor"] in (2.0, 5.0):
        assert float(paddle.grad([captured(x)], [x])[0]) == settings["factor"]
    assert float(paddle.grad([-captured(x)], [x])[0]) == 0


def test_a_backward_with_an_effect_runs_eagerly():
    total = paddle.zeros([1])

    class Counting(PyLayer):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, seed: total.add_(seed) * 1)

    x = paddle.to_tensor([1.0], stop_gradient=False)
    with pytest.warns(OarlockWarning, match="whose backward writes"):
        paddle.jit.to_static(lambda x: Counting.apply(x))(x).backward()
    assert float(total) == 1


@pytest.mark.parametrize("is_in_branch", [False, True])
@pytest.mark.parametrize(
    "change", [lambda g: g.clip(-0.5, 0.5), lambda g: g * g, lambda g: g + 1, lambda g: g.abs()]
)
def test_a_second_derivative_of_a_backward_that_is_not_linear(change, is_in_branch):
    class Exp(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(ctx, seed):
            return change(seed) * ctx.saved_tensor()[0]

    def slope(x, w):
        y = Exp.apply(x * w) if not is_in_branch or w.sum() != 0 else x
        return paddle.grad([y.square().sum()], [x], create_graph=True)[0]

    def curvature(x, w):
        return paddle.grad([slope(x, w).sum()], [x])[0].sum()

    for function in (slope, curvature):
        with pytest.warns(OarlockWarning, match="not known to be linear"):
            found = outcome(paddle.jit.to_static(function))
        assert_same(found, outcome(function))


def test_a_case_that_fails_raises_when_it_arises():
    y = paddle.jit.to_static(lambda x: Optional.apply(x), full_graph=True)(
        paddle.to_tensor([1.0], stop_gradient=False)
    )
    with pytest.raises(ValueError, match="AttributeError in a PyLayer's backward"):
        y[1].backward()


def test_static_pylayer(same_as_paddle):
    def run(paddle):
        static = paddle.static
        with paddle.pir_utils.IrGuard(), static.program_guard(static.Program(), static.Program()):
            x = static.data("x", [-1, 2])
            x.stop_gradient = False
            y = static.nn.static_pylayer(lambda x: x.exp(), [x], lambda seed: seed * 3)
            constant = static.nn.static_pylayer(lambda x: x * 2, [x.detach()])
            fetches = [y, *static.gradients([(y * y * constant).sum()], [x])]
            return static.Executor().run(feed={"x": np.float32([[1, 0.5]])}, fetch_list=fetches)

    same_as_paddle(run)


def test_a_saved_model_has_the_forward(real_paddle, tmp_path):
    def save(paddle, path):
        class Round(paddle.autograd.PyLayer):
            @staticmethod
            def forward(ctx, x):
                return paddle.round(x)

            @staticmethod
            def backward(ctx, seed):
                return seed * 1

        def function(x):
            return Round.apply(x * 2) + x

        spec = paddle.static.InputSpec([None, 2], stop_gradient=False)
        paddle.jit.save(paddle.jit.to_static(function, [spec], full_graph=True), path)

    def run(paddle, path):
        return paddle.jit.load(path)(paddle.to_tensor([[0.3, 1.1]]))

    path, x = str(tmp_path / "model"), paddle.to_tensor([[0.3, 1.1]], stop_gradient=False)
    save(paddle, path)
    np.testing.assert_allclose(real_paddle(run, path), [[1.3, 3.1]])
    loaded = paddle.jit.load(path)
    for model in (loaded, paddle.jit.to_static(lambda x: loaded(x), full_graph=True)):
        np.testing.assert_allclose(model(x).numpy(), [[1.3, 3.1]])
        with pytest.raises((RuntimeError, ValueError), match="backward is not in the file"):
            model(x).sum().backward()
    with building():
        program, _, (result,) = paddle.static.load_inference_model(path, paddle.static.Executor())
        with paddle.static.program_guard(program), pytest.raises(ValueError, match="not in the"):
            paddle.static.gradients(result, program.global_block().ops[0].result(0))
