"""Odd arguments and private names that Paddle takes, and that real code therefore uses."""

import importlib
import io

import numpy as np
import pytest

import oarlock as paddle
from oarlock.hapi.progressbar import ProgressBar

init = paddle.nn.initializer


def made(initializer, shape=(200, 100), dtype="float32"):
    return paddle.create_parameter(list(shape), dtype, default_initializer=initializer).numpy()


@pytest.mark.parametrize("seed", [True, 1.5, "1", np.int8(1), paddle.to_tensor([1])])
def test_a_seed_is_anything_that_makes_an_integer(seed):
    paddle.seed(1)
    wanted = paddle.rand([3]).tolist()
    paddle.seed(seed)
    assert paddle.rand([3]).tolist() == wanted


@pytest.mark.parametrize(
    "source",
    [
        "PiecewiseDecay([3, 2], [0.1, 0.2, 0.3])",
        "PiecewiseDecay([1, 4, 2], [0.1, 0.2, 0.3, 0.4])",
        "PiecewiseDecay([2], [0.1, 0.2, -0.3])",
        "MultiStepDecay(0.1, [2], -0.5)",
        "StepDecay(0.1, True)",
        "StepDecay(0.1, 2, last_epoch=1.5)",
        "InverseTimeDecay(0.1, -0.1)",
        "PolynomialDecay(0.1, 3, -0.1)",
        "CosineAnnealingDecay(0.1, 3, -0.1)",
    ],
)
def test_odd_schedules(same_as_paddle, source):
    def run(paddle, source):
        schedule = eval(source, dict(vars(paddle.optimizer.lr)))
        return [(schedule(), schedule.step())[0] for _ in range(6)]

    same_as_paddle(run, source)


def test_a_plateau_with_fractional_counts(same_as_paddle):
    def run(paddle):
        schedule = paddle.optimizer.lr.ReduceOnPlateau(1.0, patience=1.5, cooldown=1.5)
        return [(schedule.step(1.0), schedule())[1] for _ in range(12)]

    same_as_paddle(run)


@pytest.mark.parametrize("size", [3, 70_000])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"learning_rate": -0.1}),
        ("SGD", {"weight_decay": -0.5}),
        ("SGD", {"weight_decay": False}),
        ("Momentum", {"momentum": -0.5, "weight_decay": -0.5}),
        ("Adam", {"epsilon": 0.0}),
        ("AdamW", {"weight_decay": -0.5}),
    ],
)
def test_odd_optimizers(same_as_paddle, name, options, size):
    def run(paddle, name, options, size):
        weight = paddle.create_parameter([size], "float32")
        weight.set_value(paddle.linspace(1, 2, size))
        options = {"learning_rate": 0.1, "parameters": [weight]} | options
        optimizer = getattr(paddle.optimizer, name)(**options)
        for _ in range(3):
            (weight * weight).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return weight

    same_as_paddle(run, name, options, size, rtol=1e-4, atol=1e-5)


def test_an_epsilon_of_zero_gives_no_nan():
    weight = paddle.create_parameter([1], "float32", default_initializer=init.Constant(1.0))
    (weight * 0).backward()
    paddle.optimizer.Adam(epsilon=0, parameters=[weight]).step()
    assert weight.item() == 1


@pytest.mark.parametrize(
    "source",
    [
        "nn.Dropout(False)(x)",
        "(nn.Dropout(None).p, nn.Dropout2D(1.5).p, nn.LayerNorm(0).weight, nn.BatchNorm2D(0).bias)",
        "(x.scale(-1.0, 3.0, act='relu'), paddle.scale(x, 0.1, act='tanh'))",
        "[((y := paddle.empty(shape)), y.copy_(x), y)[2] for shape in ([0], [2], [3, 3])]",
        "nn.functional.smooth_l1_loss(x, x * 3, delta=0.0)",
        "nn.functional.cosine_embedding_loss(x, x, paddle.to_tensor([-1, 1]), margin=-2.0)",
        "nn.functional.avg_pool2d(x[None, None], 2, divisor_override=-2)",
        "len(paddle.io.DataLoader(paddle.io.TensorDataset([x]), num_workers=0.0))",
        "nn.Linear(2, paddle.to_tensor(3)).weight.shape[1]",
        "nn.Conv2D(2, 4, 3, groups=True).weight.shape[1]",
        "nn.LayerNorm(2, epsilon=False)(x)",
        "nn.ClipGradByGlobalNorm('1e3').clip_norm",
        "len(paddle.io.BatchSampler(range(4), batch_size=True))",
        "paddle.assign(x, paddle.zeros([3], 'int64'))",
        "((y := paddle.zeros([3])), paddle.assign(x, y), x.zero_(), y)[3]",
        "(x.numpy(False), x.sum().numpy(True))",
        "x.type == paddle.base.core.VarDesc.VarType.DENSE_TENSOR",
        "(x[1:]._offset(), x[1:]._holder_size(), x._inplace_version(), x._place_str)",
        "(x.process_mesh, x.placements, x._local_value(), x._is_dense_tensor_hold_allocation())",
        "((y := paddle.zeros([3])), x._share_underline_tensor_to(y), x.add_(x))[0]",
        "[x._is_shared_underline_tensor_with(y) for y in (x.detach(), x.clone())]",
        "((w := nn.Linear(2, 2).weight).sum().backward(), w._zero_grads(), w.grad)",
        "nn.Linear(1, 1)._get_name()",
        "((w := nn.Linear(2, 2).weight), nn.initializer.Constant(3.0)(w, w.block))[0]",
        "((a := nn.Linear(2, 2, bias_attr=False)).load_state_dict({'weight': x}, assign=True), "
        "x.zero_(), a.weight)[2]",
    ],
)
def test_odd_calls(same_as_paddle, source):
    def run(paddle, source):
        x = paddle.to_tensor([[1.0, 2.0], [4.0, 8.0]])
        return eval(source, {"paddle": paddle, "nn": paddle.nn, "x": x})

    same_as_paddle(run, source, rtol=1e-5, atol=1e-5)


def test_an_input_with_a_lod_level_takes_a_plain_array():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(program := paddle.static.Program()):
            doubled = paddle.static.data("x", [None], lod_level=1) * 2
        (result,) = paddle.static.Executor().run(program, {"x": np.ones(2, "float32")}, [doubled])
    finally:
        paddle.disable_static()
    assert result.tolist() == [2, 2]


def test_a_scaler_takes_tensors_and_floats():
    scaler = paddle.amp.GradScaler(
        init_loss_scaling=paddle.to_tensor(8.0), incr_ratio=np.array([4.0]), incr_every_n_steps=2.0
    )
    layer = paddle.nn.Linear(1, 1)
    optimizer = paddle.optimizer.SGD(0.1, layer.parameters())
    for _ in range(2):
        scaler.scale(layer.weight.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
    assert scaler.scale(paddle.ones([])).item() == 32


@pytest.mark.parametrize(
    "kind",
    [init.XavierNormal, init.KaimingNormal, init.Normal, init.TruncatedNormal, init.Orthogonal],
)
def test_an_odd_initializer_fails_only_when_it_is_used(kind):
    initializer = kind(paddle.ones([2, 2]))
    with pytest.raises(TypeError, match="must be a number"):
        made(initializer)


@pytest.mark.parametrize(
    ("initializer", "std"),
    [
        (init.Normal(std=-2), 2),
        (init.XavierNormal(0, 2), 1),
        (init.XavierUniform(1, 1, -3), 3),
        (init.TruncatedNormal(a=1, b=1), 0),
    ],
)
def test_odd_spreads(initializer, std):
    assert made(initializer).std() == pytest.approx(std, rel=0.03)


@pytest.mark.parametrize(
    ("draw", "mean", "std"),
    [
        (lambda seed: made(init.NormalInitializer(1, 2, seed)), 1, 2),
        (lambda seed: made(init.NormalInitializer(1, 2, seed), dtype="float64"), 1, 2),
        (lambda seed: made(init.TruncatedNormalInitializer(seed=seed)), 0, 0.8796),
        (lambda seed: made(init.UniformInitializer(0, 6, seed)), 3, 3**0.5),
        (lambda seed: made(init.XavierInitializer(True, 1, 1, seed)), 0, 1),
        (lambda seed: made(init.MSRAInitializer(False, 2, seed)), 0, 1),
        (lambda seed: paddle.tensor.random.gaussian([20_000], 1, 2, seed).numpy(), 1, 2),
        (lambda seed: paddle.distribution.Normal(1.0, 2.0).sample([20_000], seed).numpy(), 1, 2),
        (lambda seed: paddle.distribution.Uniform(0, 6).sample([20_000], seed).numpy(), 3, 3**0.5),
    ],
)
def test_a_seed_of_its_own_repeats_and_spares_the_generator(draw, mean, std):
    before = paddle.get_rng_state()[0].numpy()
    values = draw(3)
    assert (values == draw(3)).all() and (values != draw(4)).any()
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.05)
    assert (paddle.get_rng_state()[0].numpy() == before).all()


@pytest.mark.parametrize(
    "path",
    ["vision.datasets.cifar.Cifar10", "vision.datasets.mnist.MNIST", "distribution.normal.Normal"],
)
def test_deep_paths(path):
    module, _, name = f"oarlock.{path}".rpartition(".")
    public = importlib.import_module(module.rpartition(".")[0])
    assert getattr(importlib.import_module(module), name) is getattr(public, name)


@pytest.mark.parametrize(("verbose", "head"), [(1, "\rstep 2/4 [====>...] - "), (2, "step 2/4 - ")])
def test_a_progress_bar(verbose, head):
    bar = ProgressBar(4, 8, verbose, file=(file := io.StringIO()))
    bar.update(2, [("loss", [0.5]), ("n", 3), ("rate", 1e-5)])
    assert file.getvalue().startswith(head + "loss: 0.5000 - n: 3 - rate: 1.0000e-05 - ")
    bar.update(4)
    assert file.getvalue().endswith("ms/step\n") or file.getvalue().endswith(" \n")
