"""Saved state in narrow formats: exact resumes, conversions, and finding its parameters."""

import copy
import io
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import SGD, Adam, AdamW, Lamb, Momentum
from support import resuming
from support.graphs import building
from support.real_paddle import plain
from support.training import floats, master_of, parameter

MOMENTS = ["float32", "float16", "bfloat16", "int8", "int4"]
MASTERS = ["float32", "residual", "stochastic"]
SIZE = 4096


def through_a_file(value):
    buffer = io.BytesIO()
    paddle.save(value, buffer)
    buffer.seek(0)
    return paddle.load(buffer)


def trained(moments="float32", masters=None, dtype="bfloat16", steps=3, kind=Adam, **options):
    random = np.random.default_rng(0)
    weight = parameter(random.uniform(1, 2, [128, 32]), dtype)
    weight.grad = paddle.to_tensor(random.uniform(1, 2, [128, 32]), dtype)
    options |= {} if moments == "float32" else {"moment_dtype": moments}
    optimizer = kind(1e-3, parameters=[weight], master_weights=masters, **options)
    for _ in range(steps):
        optimizer.step()
    return weight, optimizer


def bits(optimizer):
    tensors = [x for each in optimizer._state for x in (*each.tensors(), each.parameter._master)]
    return [(each.dtype, each.numpy().tobytes()) for each in tensors if each is not None]


def test_a_new_process_goes_on_with_the_bits_of_never_stopping(tmp_path):
    expected = {}
    for name, run in resuming.runs():
        run.train(3)
        paddle.save(run.state(), tmp_path / name)
        expected[name] = run.train(4)
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", "support.resuming", tmp_path], cwd=tests, check=True)
    assert paddle.load(tmp_path / "digests") == expected
    assert len(set(expected.values())) == len(MOMENTS) * len(MASTERS)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("moments", MOMENTS)
def test_saving_and_loading_keeps_dtypes_and_bits(dtype, moments, plain_kernels):
    for masters in MASTERS:
        _, saved = trained(moments, masters, dtype)
        _, loaded = trained(moments, masters, dtype, steps=0)
        loaded.set_state_dict(through_a_file(saved.state_dict()))
        assert bits(loaded) == bits(saved)


@pytest.mark.parametrize("source, target", list(itertools.permutations(MOMENTS, 2)))
def test_moments_load_into_another_format(source, target, plain_kernels):
    state = through_a_file(trained(source)[1].state_dict())
    (_, middle), (_, wide) = trained(target, steps=0), trained(steps=0)
    middle.set_state_dict(state)
    wide.set_state_dict(middle.state_dict())
    exact = trained()[1].state_dict().values()
    error = 0.3 if "int4" in (source, target) else 0.1 if "int8" in (source, target) else 0.01
    for found, expected in zip(wide.state_dict().values(), exact, strict=True):
        assert (found - expected).norm() <= error * expected.norm()
        assert float(found.mean()) == pytest.approx(float(expected.mean()), rel=error / 20)


@pytest.mark.parametrize("lazy", [False, True])
def test_blocks_load_whether_or_not_they_follow_rows(lazy):
    weight, saved = trained("int8", dtype="float32", lazy_mode=lazy)
    twin, loaded = trained("int8", dtype="float32", steps=0, lazy_mode=not lazy)
    twin.set_value(weight)
    loaded.set_state_dict(saved.state_dict())
    saved.step()
    loaded.step()
    np.testing.assert_allclose(twin, weight, atol=2e-4)


@pytest.mark.parametrize("source, target", list(itertools.product(MASTERS, repeat=2)))
@pytest.mark.parametrize("order", ["wod", "owd", "dwo", "dow", "odw", "wdo"])
def test_masters_load_into_another_format_in_any_order(source, target, order):
    weight, saved = trained(masters=source, kind=Momentum)
    state, finest = through_a_file(saved.state_dict()), floats(weight)
    if "stochastic" not in (source, target):
        finest = floats(trained(masters="float32", kind=Momentum)[0]._master)
    model = nn.Linear(128, 32, bias_attr=False)
    loaded = Momentum(0.0, parameters=[model.weight], master_weights=target)
    actions = {
        "w": lambda: model.set_state_dict({"weight": weight}),
        "o": lambda: loaded.set_state_dict(state),
        "d": lambda: paddle.amp.decorate(model, loaded, "O2", "bfloat16"),
    }
    for letter in order:
        actions[letter]()
    model.weight.grad = paddle.zeros_like(model.weight)
    loaded.step()
    np.testing.assert_allclose(floats(model.weight), floats(weight), atol=2**-7)
    if target != "stochastic" and (source != "stochastic" or order.index("w") < order.index("d")):
        wide = SGD(0.0, [model.weight], master_weights="float32")
        wide.step()
        np.testing.assert_allclose(master_of(wide, model.weight), finest, atol=2**-13)


@pytest.mark.parametrize("source", [("int4", "float32"), ("float16", "residual")])
@pytest.mark.parametrize("target", [("int4", "residual"), ("float16", "float32")])
def test_a_static_graph_loads_what_eager_mode_saved(source, target):
    weight, saved = trained(*source)
    twin, expected = trained(*target, steps=0)
    twin.set_value(weight)
    expected.set_state_dict(saved.state_dict())
    expected.state_dict()
    with building() as graph:
        model = nn.Linear(128, 32, bias_attr=False)
        loaded = Adam(moment_dtype=target[0], master_weights=target[1])
        model, loaded = paddle.amp.decorate(model, loaded, "O2", "bfloat16")
        loaded.minimize(model.weight.astype("float32").sum())
        graph.start()
        model.weight.set_value(weight)
        loaded.set_state_dict(saved.state_dict())
        assert bits(loaded) == bits(expected)


def test_a_master_behind_a_float16_one_survives():
    weight = parameter([1.0], "float16", grad=[-1.0])
    first = SGD(1e-4, [weight], multi_precision=True)
    first.step()
    twin = parameter([1.0], "float16")
    second = SGD(1e-4, [twin], multi_precision=True)
    second.set_state_dict(through_a_file(first.state_dict()))
    assert float(weight) == 1 and master_of(second, twin) == pytest.approx(1.0001)


def test_scales_come_back_exactly_before_the_first_step():
    weight, saved = trained("float16")
    keys = [f"{weight.name}_moment{n}_0.SCALE_VALUE" for n in (1, 2)]
    twin, loaded = trained("float16", steps=0)
    twin.name = weight.name
    loaded.set_state_dict(through_a_file(saved.state_dict() | {keys[0]: 0.75, keys[1]: 12.3125}))
    assert [through_a_file(loaded.state_dict())[key] for key in keys] == [0.75, 12.3125]


def test_a_missing_scale_is_an_error_only_if_we_saved_one():
    state = trained("float16")[1].state_dict()
    state = {key: value for key, value in state.items() if not key.endswith("SCALE_VALUE")}
    _, loaded = trained("float16")
    with pytest.raises(ValueError, match="saved scaled"):
        loaded.set_state_dict(state)
    loaded.set_state_dict(
        {key: value for key, value in state.items() if "moment" in key or "pow" in key}
    )
    assert {value for key, value in loaded.state_dict().items() if "SCALE" in key} == {-1.0}


@pytest.mark.parametrize("kept", [through_a_file, copy.deepcopy, lambda state: state])
def test_an_old_state_dicts_moments_stay_with_their_scales(kept):
    _, optimizer = trained("float16")
    state, moments = optimizer.state_dict(), bits(optimizer)[:4]
    optimizer.step()
    optimizer.set_state_dict(kept(state))
    assert bits(optimizer)[:4] == moments


@pytest.mark.parametrize("moments", ["float16", "int4"])
def test_a_deep_copy_goes_on_alike(moments):
    weight, optimizer = trained(moments, "residual")
    twin, copied = copy.deepcopy((weight, optimizer))
    twin.grad = weight.grad
    optimizer.step()
    copied.step()
    assert bits(copied) == bits(optimizer)


def without(ending):
    return lambda state: {key: each for key, each in state.items() if not key.endswith(ending)}


@pytest.mark.parametrize(
    "damage, words",
    [
        (without("moment2_0.BLOCK_SCALES"), "lacks moment2.BLOCK_SCALES"),
        (without("seed_0"), "lacks rounding_seed"),
        (without("oarlock_formats"), "uint8"),
        (lambda s: s | {"oarlock_formats": {"version": 2}}, "version 2"),
        (lambda s: s | {"master_residuals": []}, "must be a dict"),
        (lambda s: s | {"master_residuals": dict.fromkeys(s["master_residuals"], 1.0)}, "int8"),
    ],
)
def test_damaged_narrow_state_changes_nothing(damage, words):
    state, (_, optimizer) = trained("int8", "residual", steps=1)[1].state_dict(), trained("int8")
    before = bits(optimizer)
    with pytest.raises(ValueError, match=words):
        optimizer.set_state_dict(damage(state))
    assert bits(optimizer) == before


def test_blocks_for_another_shape_of_equal_size_are_refused():
    other = Adam(parameters=[parameter(np.zeros([32, 128]))], moment_dtype="int8")
    with pytest.raises(ValueError, match=r"had shape \[128, 32\]"):
        other.set_state_dict(trained("int8")[1].state_dict())


def test_the_file_of_format_version_1_still_loads():
    saved = paddle.load(Path(__file__).with_name("narrow_state_version_1.pdopt"))
    for name, error in {"float16": 0.002, "bfloat16": 0.01, "int8": 0.13, "int4": 0.5}.items():
        # Each is Adam after one step of rate 1e-3, from weights of 1.
        weight, grad = parameter(np.full(SIZE, 1.0), "bfloat16"), np.resize([1.0, -2, 3], SIZE)
        optimizer = Adam(parameters=[weight], multi_precision=True)
        optimizer.set_state_dict(saved[name])
        first, second = list(optimizer.state_dict().values())[:2]
        np.testing.assert_allclose(first, grad / 10, rtol=error)
        np.testing.assert_allclose(second, grad**2 / 1000, rtol=error)
        np.testing.assert_allclose(
            master_of(optimizer, weight), 1 - np.sign(grad) / 1000, atol=4e-5
        )


class Pair(nn.Layer):
    def __init__(self, order):
        super().__init__()
        for name in order:
            self.add_sublayer(name, nn.Linear(1, 1, bias_attr=False))


def built_in(order):
    with paddle.utils.unique_name.guard():
        model = Pair(order)
    return model, Momentum(parameters=model.parameters())


def velocities(model, optimizer):
    return [float(optimizer._state.find(each.weight).slots[0]) for each in (model.a, model.b)]


def saved_pair():
    model, optimizer = built_in("ab")
    (model.a.weight + 2 * model.b.weight).backward()
    optimizer.step()
    return through_a_file(model.state_dict()), through_a_file(optimizer.state_dict())


def test_layers_built_in_another_order_get_their_own_state():
    (weights, state), (model, optimizer) = saved_pair(), built_in("ba")
    model.set_state_dict(weights)
    optimizer.set_state_dict(state)
    assert velocities(model, optimizer) == [1, 2]
    optimizer.set_state_dict(through_a_file(optimizer.state_dict()))
    assert velocities(model, optimizer) == [1, 2]


def test_live_state_can_change_places():
    model, optimizer = built_in("ab")
    optimizer.set_state_dict(saved_pair()[1])
    state = optimizer.state_dict()
    optimizer.set_state_dict(dict(zip(state, reversed(state.values()), strict=True)))
    assert velocities(model, optimizer) == [2, 1]


@pytest.mark.parametrize("name", ["Adagrad", "Adadelta", "RMSProp", "Adamax", "Lamb", "AdamW"])
def test_paddle_and_oarlock_go_on_from_each_others_files(name, real_paddle, tmp_path):
    def two_steps(paddle, name, source, target):
        with paddle.utils.unique_name.guard():
            model = paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(0.5))
            optimizer = getattr(paddle.optimizer, name)(0.1, parameters=model.parameters())
            parts = {".pdparams": model, ".pdopt": optimizer}
            for suffix, part in parts.items() if source else ():
                part.set_state_dict(paddle.load(source + suffix))
            for _ in range(2):
                (model(paddle.to_tensor([[1.0, 2.0]])) ** 3).sum().backward()
                optimizer.step()
                optimizer.clear_grad()
            for suffix, part in parts.items():
                paddle.save(part.state_dict(), target + suffix)
        return model.weight

    ours, theirs, unused = (str(tmp_path / each) for each in ("ours", "theirs", "unused"))
    two_steps(paddle, name, None, ours)
    real_paddle(two_steps, name, None, theirs)
    expected = real_paddle(two_steps, name, theirs, unused)
    np.testing.assert_allclose(plain(two_steps(paddle, name, theirs, unused)), expected, rtol=1e-4)
    np.testing.assert_allclose(real_paddle(two_steps, name, ours, unused), expected, rtol=1e-4)


@pytest.mark.parametrize("kind", [SGD, Lamb, AdamW])
def test_rounding_noise_resumes(kind):
    weight, saved = trained(masters="stochastic", kind=kind)
    twin, loaded = trained(masters="stochastic", kind=kind, steps=0)
    twin.set_value(weight)
    loaded.set_state_dict(through_a_file(saved.state_dict()))
    saved.step()
    loaded.step()
    np.testing.assert_array_equal(twin.numpy(), weight.numpy())


def test_a_copy_of_a_layer_does_not_draw_its_state_away():
    model, optimizer = built_in("ab")
    model.b.set_state_dict(model.a.state_dict())
    optimizer.set_state_dict(saved_pair()[1])
    assert velocities(model, optimizer) == [1, 2]


def test_another_models_state_is_reported():
    (weights, _), (model, optimizer) = saved_pair(), built_in("ab")
    model.set_state_dict(weights)
    with pytest.warns(OarlockWarning, match="another model's"):
        optimizer.set_state_dict({f"other_{n}_velocity_0": np.ones([1, 1]) for n in range(2)})


def test_an_average_finds_its_layers_too():
    def with_average(order):
        model = built_in(order)[0]
        return model, paddle.static.ExponentialMovingAverage(parameters=model.parameters())

    (model, average), (twin, loaded) = with_average("ab"), with_average("ba")
    average.update()
    twin.set_state_dict(through_a_file(model.state_dict()))
    loaded.set_state_dict(through_a_file(average.state_dict()))
    with loaded.apply():
        np.testing.assert_allclose(twin.a.weight, model.a.weight, rtol=1e-4)


def test_masters_are_saved_before_the_first_step():
    def decorated():
        model = nn.Linear(4, 4)
        return paddle.amp.decorate(model, Adam(parameters=model.parameters()), "O2")

    (model, saved), (twin, loaded) = decorated(), decorated()
    twin.set_state_dict(model.state_dict())
    loaded.set_state_dict(through_a_file(saved.state_dict()))
    np.testing.assert_array_equal(master_of(loaded, twin.weight), master_of(saved, model.weight))


def test_an_optimizer_with_a_step_of_its_own_resumes_its_schedule():
    def built():
        schedule = paddle.optimizer.lr.StepDecay(1.0, 1)
        return type("Own", (paddle.optimizer.Optimizer,), {})(schedule, [parameter([0.0])])

    saved, loaded = built(), built()
    saved._learning_rate.step()
    loaded.set_state_dict(saved.state_dict())
    assert loaded.get_lr() == pytest.approx(0.1)


def test_a_program_refuses_scaled_moments_that_it_would_misread(tmp_path):
    def built(graph, moments):
        with paddle.utils.unique_name.guard():
            Adam(moment_dtype=moments).minimize(nn.Linear(2, 2).weight.sum())
        return graph.start().main

    with building() as graph:
        paddle.static.save(built(graph, "float16"), tmp_path / "run")
    with building() as graph, pytest.raises(ValueError, match="another moment_dtype"):
        paddle.static.load(built(graph, "float32"), tmp_path / "run")
