import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.nn import initializer as init


def made(initializer, shape, dtype="float32"):
    return paddle.create_parameter(shape, dtype, default_initializer=initializer)


def quantiles(paddle, source):
    names = {"nn": paddle.nn, **vars(paddle.nn.initializer)}
    names["made"] = lambda i, *shape: paddle.create_parameter(shape, "float32", attr=i)
    paddle.seed(0)
    return np.quantile(eval(source, names).numpy(), [0.02, 0.2, 0.5, 0.8, 0.98])


@pytest.mark.parametrize(
    "source",
    [
        "nn.Linear(500, 100).weight",
        "nn.Embedding(500, 100).weight",
        "nn.Conv1D(64, 256, 3).weight",
        "nn.Conv2D(64, 256, 3, groups=4).weight",
        "nn.Conv3D(32, 64, 3).weight",
        "made(Normal(1.0, 2.0), 50000)",
        "made(Uniform(), 50000)",
        "made(ConstantInitializer(2.0), 5)",
        "made(NormalInitializer(loc=1.0, scale=2.0), 50000)",
        "made(TruncatedNormalInitializer(0.5, 1.0, 0, -1.0), 50000)",
        "made(UniformInitializer(-2.0, 3.0), 50000)",
        "made(XavierInitializer(), 500, 100)",
        "made(XavierInitializer(False, 10, gain=2.0), 500, 100)",
        "made(MSRAInitializer(), 500, 100)",
        "made(MSRAInitializer(False, 10), 500, 100)",
        "made(TruncatedNormal(std=0.02), 50000)",
        "made(TruncatedNormal(1.0, 2.0), 50000)",
        "made(TruncatedNormal(0.0, 1.0, 1.0, 3.0), 50000)",
        "made(XavierNormal(gain=2.0), 100, 50, 10)",
        "made(XavierUniform(fan_in=3), 500, 100)",
        "made(XavierUniform(), 50000)",
        "made(KaimingNormal(), 500, 100)",
        "made(KaimingNormal(mode='fan_out'), 200, 30, 3, 3)",
        "made(KaimingUniform(negative_slope=1.0, nonlinearity='leaky_relu'), 200, 30, 3, 3)",
        "made(Orthogonal(2.0), 100, 50, 10)",
    ],
)
def test_distribution_matches_paddle(real_paddle, source):
    theirs = real_paddle(quantiles, source)
    np.testing.assert_allclose(quantiles(paddle, source), theirs, atol=0.02 * np.ptp(theirs))


def test_the_global_initializer_ranks_between_attr_and_default(same_as_paddle):
    def run(paddle):
        nn, init = paddle.nn, paddle.nn.initializer
        init.set_global_initializer(init.Constant(3.0), init.Constant(4.0))
        try:
            layers = [nn.Conv1D(1, 1, 1), nn.BatchNorm1D(1), nn.Linear(1, 1, init.Assign([[5.0]]))]
        finally:
            init.set_global_initializer(None)
        return [each.parameters() for each in [*layers, nn.LayerNorm(1)]]

    same_as_paddle(run)


def test_gains(same_as_paddle):
    names = ["linear", "sigmoid", "conv2d", "tanh", "relu", "leaky_relu", "selu"]
    same_as_paddle("lambda p, names: [p.nn.initializer.calculate_gain(n) for n in names]", names)


@pytest.mark.parametrize("shape", [[3, 5], [5, 3], [4, 2, 2]])
def test_orthogonal(shape):
    matrix = made(init.Orthogonal(2.0), shape).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_extreme_draws_stay_near_a_narrow_truncated_normal():
    extremes = paddle.to_tensor([0.0, 1.0])
    values = paddle.ops.truncated_normal_quantile(extremes, 0.0, 0.02, -2.0, 2.0).numpy()
    assert (np.abs(values) < 6 * 0.02).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_parameters_are_rounded_float32_draws(dtype):
    paddle.seed(1)
    wide = made(init.XavierNormal(), [8, 8])
    paddle.seed(1)
    assert made(init.XavierNormal(), [8, 8], dtype).tolist() == wide.astype(dtype).tolist()


def test_an_initializer_overwrites_an_existing_parameter():
    weight = nn.Linear(2, 1).astype("float64").weight
    init.Assign([0.1, 0.2])(weight)
    assert weight.tolist() == [[0.1], [0.2]] and weight.trainable and weight.is_leaf


def assigned(paddle, declared, given):
    values = np.arange(np.prod(given), dtype="float32").reshape(given)
    assign = paddle.nn.initializer.Assign(values)
    new = paddle.create_parameter(declared, "float32", default_initializer=assign)
    old = paddle.create_parameter([5, 7], "float32")
    assign(old)
    (new * old).sum().backward()
    return [[list(each.shape), each.numpy(), each.grad.numpy()] for each in (new, old)]


@pytest.mark.parametrize(
    ("declared", "given"), [([4], [4, 2]), ([3, 2], [2, 3]), ([3], [1, 3, 1, 1]), ([2, 3], [6])]
)
def test_a_parameter_takes_the_shape_of_assigned_values(same_as_paddle, declared, given):
    same_as_paddle(assigned, declared, given)
    with paddle.LazyGuard():
        assert made(init.Assign(np.zeros(given).tolist()), declared).shape == given


def test_param_attr_reaches_the_parameter():
    attr = paddle.ParamAttr("w", init.Constant(2.0), 0.5, "decay", False, need_clip=False)
    weight = nn.Linear(1, 1, attr).weight
    assert (weight.name, weight.item(), weight.optimize_attr) == ("w", 2, {"learning_rate": 0.5})
    assert (weight.regularizer, weight.stop_gradient, weight.need_clip) == ("decay", True, False)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: made(init.Normal(std=float("nan")), [1]), ValueError, "std"),
        (lambda: init.Uniform(1, 0), ValueError, "high"),
        (lambda: made(init.TruncatedNormal(a=2, b=1), [1]), ValueError, "b must"),
        (lambda: made(init.KaimingNormal(nonlinearity="rleu"), [1]), ValueError, "rleu"),
        (lambda: made(init.Orthogonal(), [3]), ValueError, "two axes"),
        (lambda: made(init.Normal(), [3], "int64"), TypeError, "floating"),
        (lambda: made(init.Normal, [3]), TypeError, "initializer"),
        (lambda: made(None, [-1]), ValueError, "size"),
        (lambda: paddle.ParamAttr(learning_rate=float("nan")), ValueError, "learning_rate"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("initializer.Bilinear()", [2, 1, 4, 4]),
        ("initializer.Bilinear()", [1, 2, 5, 5]),
        ("initializer.Dirac(2)", [4, 3, 4]),
        ("init.dirac_", [3, 2, 3, 2]),
        ("init.eye_", [2, 3]),
        ("init.ones_", [2]),
    ],
)
def test_fixed_patterns_match_paddle(same_as_paddle, source, shape):
    def run(paddle, source, shape):
        parameter = paddle.create_parameter(shape, "float32")
        eval(source, dict(vars(paddle.nn)))(parameter)
        return parameter

    same_as_paddle(run, source, shape)


def test_the_functions_of_init_spread_as_paddles_do(same_as_paddle):
    def run(paddle):
        init, x, spreads = paddle.nn.init, paddle.zeros([400, 100]), []
        for function, *options in (
            (init.uniform_, -1.0, 3.0),
            (init.normal_, 1.0, 2.0),
            (init.trunc_normal_, 0.0, 2.0, -1.0, 3.0),
            (init.orthogonal_, 2.0),
            (init.xavier_normal_, 2.0, 10),
            (init.xavier_uniform_, 2.0, None, 10),
            (init.kaiming_normal_, 1.0, "fan_out"),
            (init.kaiming_uniform_,),
        ):
            function(x, *options)
            spreads.append(x.square().mean().sqrt())
        return spreads

    same_as_paddle(run, rtol=0.02)
