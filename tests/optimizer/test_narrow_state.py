import copy
import inspect
import pickle

import numpy as np
import pytest

import oarlock as paddle
from benchmarks import convergence
from examples import train_gpt
from oarlock import nn
from oarlock.kernels import host
from oarlock.optimizer import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lamb, Momentum, RMSProp
from support.graphs import building
from support.memory import bytes_left_by, largest_allocation_in
from support.real_paddle import plain
from support.training import floats, parameter

NARROW = ["float16", "bfloat16", "int8", "int4"]
MASTERS = ["float32", "residual", "stochastic"]
KINDS = [SGD, Momentum, Adam, AdamW, Adagrad, RMSProp, Adadelta, Adamax, Lamb]
KINDS += [paddle.optimizer.RAdam, paddle.optimizer.NAdam]
PAIRS = [("float16", "float32"), ("bfloat16", "residual"), ("int8", "residual")]
PAIRS += [("int4", "stochastic")]
SIZE = 4096


def stepped(optimizer, steps):
    for _ in range(steps):
        optimizer.step()
    return optimizer


def moment(optimizer, name="moment1"):
    return next(each for key, each in optimizer.state_dict().items() if key.endswith(f"{name}_0"))


def test_no_entry_of_a_wide_sweep_moves_much_further_than_in_float32(rng):
    sweep = np.logspace(-3, -8, 1024)
    among_ones = np.where(np.arange(1024) % 16, sweep, 1)
    grad = np.concatenate([np.ones(1024), sweep, among_ones, rng.permutation(sweep)])
    moved = {}
    for moments in ["float32", *NARROW]:
        weight = parameter(np.zeros(SIZE), grad=grad)
        stepped(Adam(1e-3, parameters=[weight], moment_dtype=moments), 5000)
        moved[moments] = floats(weight) / moved.get("float32", 1)
    for moments in NARROW:
        assert moved[moments].max() <= 1.5
        assert np.median(moved[moments][:1024]) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "kind, moments",
    [*((each, None) for each in KINDS), *((k, m) for k in (Momentum, Adam) for m in NARROW)],
)
def test_zero_gradients_move_no_float16_weight(kind, moments, rng, monkeypatch):
    start = floats(paddle.to_tensor(rng.standard_normal(SIZE) ** 5, "float16"))
    options = {AdamW: {"weight_decay": 0.0}, Lamb: {"lamb_weight_decay": 0.0}}.get(kind, {})
    options |= {} if moments is None else {"moment_dtype": moments}
    # The twin for most, as each pairing is a kernel to compile.
    for masters, is_native in [*((each, False) for each in MASTERS), ("residual", kind is Adam)]:
        monkeypatch.setattr(host, "runs_native_kernels", lambda answer=is_native: answer)
        weight = parameter(start, "float16", grad=np.zeros(SIZE))
        optimizer = stepped(kind(1.0, parameters=[weight], master_weights=masters, **options), 3)
        np.testing.assert_array_equal(floats(weight), start)
        assert all(x.isfinite().all() for x in optimizer._state.find(weight).tensors())


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("masters, spread", [("residual", 1e-3), ("stochastic", 2e-2)])
def test_updates_below_the_spacing_add_up(half, masters, spread):
    weight = parameter(np.full(SIZE, 1.5), half, grad=np.ones(SIZE))
    stepped(SGD(2.0**-15, [weight], master_weights=masters), 1024)
    assert floats(weight).mean() == pytest.approx(1.5 - 2**-5, abs=1e-3)
    assert floats(weight).std() < spread


def test_noise_is_reproducible_differs_between_parameters_and_ignores_the_global_seed():
    def run(seed):
        paddle.seed(seed)
        weights = [parameter(np.ones(256), "bfloat16", grad=np.ones(256)) for _ in range(2)]
        before = paddle.get_rng_state()
        stepped(SGD(1e-3, weights, master_weights="stochastic"), 5)
        np.testing.assert_equal(plain(paddle.get_rng_state()), plain(before))
        return [floats(each) for each in weights]

    first, second = run(0)
    np.testing.assert_equal([first, second], run(1))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.25


def network(moments, masters, dtype="float16", kind=AdamW):
    initial = paddle.nn.initializer.Assign(np.sin(np.arange(SIZE, dtype="float32")).reshape(64, 64))
    model = nn.Linear(64, 64, weight_attr=initial)
    optimizer = kind(
        0.01,
        parameters=model.parameters(),
        grad_clip=nn.ClipGradByGlobalNorm(0.5),
        moment_dtype=moments,
        master_weights=masters,
    )
    return *paddle.amp.decorate(model, optimizer, "O2", dtype), paddle.amp.GradScaler(True, 64.0)


def loss_of(model, x):
    with paddle.amp.auto_cast(level="O2", dtype=model.weight.dtype):
        return model(x).astype("float32").square().mean()


@pytest.mark.parametrize("moments, masters", PAIRS)
def test_a_static_graph_gives_eagers_bits_through_a_skipped_step(moments, masters, rng):
    batches = rng.standard_normal([4, 8, 64]).astype("float32")
    batches[2] *= 1e5
    model, optimizer, scaler = network(moments, masters)
    for batch in batches:
        before = plain([model.weight, optimizer.state_dict()])
        scaler.scale(loss_of(model, paddle.to_tensor(batch))).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        assert scaler.last_step_skipped == (batch.max() > 100)
        if scaler.last_step_skipped:
            np.testing.assert_equal(plain([model.weight, optimizer.state_dict()]), before)
    expected = plain([model.weight, moment(optimizer), optimizer.memory_report()])
    scale = moment(optimizer).get_tensor().get_xpu_scale_value()
    with building() as graph:
        model, optimizer, scaler = network(moments, masters)
        scaler.minimize(optimizer, loss_of(model, graph.input(batches[0], "x")))
        graph.start()
        for batch in batches:
            graph.run(x=batch)
        found = [model.weight.numpy(), moment(optimizer).numpy(), optimizer.memory_report()]
        np.testing.assert_equal(plain(found), expected)
        assert moment(optimizer).get_tensor().get_xpu_scale_value() == scale


@pytest.mark.parametrize("kind", [Momentum, AdamW])
@pytest.mark.parametrize("moments, masters", PAIRS)
def test_training_with_accumulation_follows_float32_state(kind, moments, masters, rng):
    batches = paddle.to_tensor(rng.standard_normal([20, 2, 8, 64]), "float32")

    def change(*formats):
        model, optimizer, scaler = network(*formats, kind=kind)
        optimizer.set_lr(0.01 if kind is AdamW else 0.3)
        start = floats(model.weight)
        for halves in batches:
            for half in halves:
                scaler.scale(loss_of(model, half)).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
        return floats(model.weight) - start

    exact, error = change("float32", "float32"), 0.2 if moments == "int4" else 0.03
    assert np.linalg.norm(change(moments, masters) - exact) < error * np.linalg.norm(exact)


@pytest.mark.parametrize("moments, masters", PAIRS)
def test_every_format_steps_on_a_device_that_holds_no_values(moments, masters):
    paddle.set_device("meta")
    try:
        model, optimizer, scaler = network(moments, masters)
        scaler.scale(loss_of(model, paddle.ones([2, 64]))).backward()
        scaler.step(optimizer)
    finally:
        paddle.set_device("cpu")
    assert {str(x.place) for x in optimizer._state.find(model.weight).tensors()} == {"Place(meta)"}


@pytest.mark.parametrize("moments, masters", PAIRS)
def test_no_step_makes_a_float32_copy(moments, masters):
    model, optimizer, _ = network(moments, masters)
    model.weight.grad = paddle.ones_like(model.weight)
    assert largest_allocation_in(optimizer.step) <= 2 * SIZE
    assert largest_allocation_in(optimizer.step) < 256


@pytest.mark.parametrize("name", [k for k, v in convergence.SETUPS.items() if v.most_bytes])
def test_the_gpt_examples_bytes_are_within_target_and_truly_reported(name):
    def after_a_step():
        trainer = convergence.new_trainer(name)
        trainer.losses(np.zeros([1, train_gpt.CONTEXT + 1], "int64")).mean().backward()
        trainer.optimizer.step()
        return trainer

    trainer, allocated = bytes_left_by(after_a_step)
    report = trainer.optimizer.memory_report()
    assert report["bytes_per_parameter"] <= convergence.SETUPS[name].most_bytes
    assert report["total"] == pytest.approx(allocated, abs=256)


def test_the_report_by_kind():
    weight = parameter(np.zeros(1000), "bfloat16", grad=np.zeros(1000))
    report = stepped(Momentum(parameters=[weight], multi_precision=True), 1).memory_report()
    sizes = {"weights": 2000, "gradients": 2000, "masters": 4000, "moments": 4000, "total": 12000}
    assert report == sizes | {"parameters": 1000, "bytes_per_parameter": 12}
    assert " ".join(str(report).split()).endswith("total 12,000 bytes 12.000 a parameter")


@pytest.mark.parametrize("masters", ["residual", "stochastic"])
def test_masters_that_decorate_kept_are_converted_when_the_optimizer_is_made(masters):
    model = nn.Linear(1, 1, nn.initializer.Constant(1 + 2**-9))
    paddle.amp.decorate(model, level="O2", dtype="bfloat16")
    report = SGD(parameters=[model.weight], master_weights=masters).memory_report()
    assert report["masters"] == (masters == "residual")
    assert masters == "stochastic" or int(model.weight._master) == 64


@pytest.mark.parametrize("masters", MASTERS)
def test_loaded_weights_outrank_any_master(masters, rng):
    weight = parameter(rng.standard_normal(64), "bfloat16", grad=rng.standard_normal(64))
    optimizer = stepped(Momentum(0.01, parameters=[weight], master_weights=masters), 1)
    weight.set_value(np.full(64, 8.0))
    optimizer.set_lr(0.0)
    optimizer.step()
    assert set(weight.tolist()) == {8}


def test_float32_values_that_are_loaded_reach_the_residual():
    weight = parameter([0.0], "bfloat16", grad=[0.0])
    optimizer = stepped(SGD(1.0, [weight], master_weights="residual"), 1)
    weight.set_value(np.array([1 - 2**-10], "float32"))
    assert optimizer.state_dict()["master_residuals"][weight.name].tolist() == [-64]


def test_float64_weights_take_narrow_moments():
    weight = parameter(np.zeros(SIZE), "float64", grad=np.ones(SIZE))
    optimizer = stepped(Adam(1.0, parameters=[weight], moment_dtype="int8"), 1)
    np.testing.assert_allclose(weight, -1 / (1 + 1e-8), rtol=1e-12)
    assert moment(optimizer).dtype is paddle.uint8


# One scale for each float16 moment


def test_float16_moments_follow_paddles_formula():
    grad = np.array([1e-6, -4e-6])
    optimizer = Adam(parameters=[parameter([0.0, 0.0], grad=grad)], moment_dtype="float16")
    stepped(optimizer, 2)
    for name, exact in (("moment1", 0.19 * grad), ("moment2", 0.001999 * grad**2)):
        stored = moment(optimizer, name)
        scale = stored.get_tensor().get_xpu_scale_value()
        assert scale == pytest.approx(65504 / abs(exact).max() / 2, rel=2e-3)
        np.testing.assert_allclose(floats(stored) / scale, exact, rtol=2e-3)
        assert optimizer.state_dict()[f"{stored.name}.SCALE_VALUE"] == scale


@pytest.mark.parametrize(
    "copied",
    [
        paddle.clone,
        paddle.assign,
        paddle.to_tensor,
        paddle.Tensor,
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: paddle.assign(x, paddle.zeros_like(x)),
        lambda x: (y := paddle.zeros_like(x)).set_value(x) or y,
    ],
)
def test_a_scale_follows_copies_and_is_shared_by_views(copied):
    x = paddle.ones([2])
    assert x.get_tensor().get_xpu_scale_value() == -1.0
    x.get_tensor().set_xpu_scale_value(-1.25)
    twin, views = copied(x), [x.detach(), x[1:], x.data]
    x.value().get_tensor().set_xpu_scale_value(0.75)
    scales = [each.get_tensor().get_xpu_scale_value() for each in (twin, *views, x + 0)]
    assert scales == [-1.25, 0.75, 0.75, 0.75, -1.0] and type(scales[0]) is float


@pytest.mark.parametrize("value", [float("nan"), 1e39, 1e-45, "1"])
def test_a_scale_must_be_a_usable_number(value):
    with pytest.raises((TypeError, ValueError), match="a scale must be"):
        paddle.ones([1]).get_tensor().set_xpu_scale_value(value)


def test_the_environment_selects_float16_for_adamw_alone(monkeypatch):
    def dtype_of(kind, **options):
        optimizer = kind(parameters=[parameter([0.0], grad=[1.0])], **options)
        keys = stepped(optimizer, 1).state_dict()
        return moment(optimizer).dtype, sum(key.endswith(".SCALE_VALUE") for key in keys)

    assert dtype_of(AdamW) == (paddle.float32, 0)
    monkeypatch.setenv("xpu_adamw_moment_dtype", "fp16")
    assert dtype_of(AdamW) == (paddle.float16, 4)
    assert dtype_of(Adam) == dtype_of(AdamW, moment_dtype="float32") == (paddle.float32, 0)
    monkeypatch.setenv("xpu_adamw_moment_dtype", "bf16")
    with pytest.raises(ValueError, match="xpu_adamw_moment_dtype must be"):
        dtype_of(AdamW)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_low_precision_moments_have_their_parameters_dtype(dtype):
    weight = parameter([0.0], dtype, grad=[1.0])
    optimizer = stepped(AdamW(parameters=[weight], use_lowprecision_moment=True), 1)
    assert moment(optimizer).dtype is weight.dtype


@pytest.mark.parametrize(
    "options, words",
    [
        ({"moment_dtype": "int2"}, "moment_dtype must be one of"),
        ({"master_weights": "none"}, "master_weights must be one of"),
        ({"master_weights": True}, "master_weights must be one of"),
        ({"moment_dtype": "float16", "lazy_mode": True}, "lazy_mode"),
        ({"moment_dtype": "int8", "use_lowprecision_moment": True}, "not both"),
    ],
)
def test_refused_options(options, words):
    with pytest.raises(ValueError, match=words):
        AdamW(parameters=[parameter([0.0])], **options)


def test_decorate_refuses_to_drop_a_master_that_the_optimizer_asked_for():
    model = nn.Linear(1, 1)
    optimizer = SGD(parameters=model.parameters(), master_weights="residual")
    with pytest.raises(ValueError, match="contradicts"):
        paddle.amp.decorate(model, optimizer, "O2", master_weight=False)
    assert model.weight.dtype is paddle.float32


@pytest.mark.parametrize("kind", KINDS)
def test_signatures_are_paddles_with_the_formats_as_keywords(kind, real_paddle):
    ours = inspect.signature(kind).parameters.values()
    theirs = real_paddle(
        "lambda paddle, name: [(each.name, repr(each.default)) for each in "
        "__import__('inspect').signature(getattr(paddle.optimizer, name)).parameters.values()]",
        kind.__name__,
    )
    assert [[x.name, repr(x.default)] for x in ours if x.kind is not x.KEYWORD_ONLY] == theirs


@pytest.mark.parametrize("moments", NARROW)
def test_a_gradient_whose_square_overflows_throws_no_weight_away(moments):
    weight = parameter(np.zeros(SIZE), grad=np.full(SIZE, 1e25))
    optimizer = stepped(Adam(1.0, parameters=[weight], moment_dtype=moments), 1)
    weight.grad = paddle.ones_like(weight)
    stepped(optimizer, 5)
    assert abs(floats(weight)).max() < 1e-6
