import copy

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import SGD, Adam, AdamW, Momentum
from support.real_paddle import plain
from support.training import master_of, parameter


def build(kind=AdamW, dtype=None):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
    optimizer = kind(schedule, parameters=model.parameters())
    if dtype:
        paddle.amp.decorate(model, optimizer, "O2", dtype)
    return model, optimizer


def train(model, optimizer, steps):
    for _ in range(steps):
        x = paddle.ones([2, 3], model[0].weight.dtype)
        model(x).astype("float32").square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()
    return plain(model.parameters())


@pytest.mark.parametrize("kind", [SGD, Momentum, AdamW])
@pytest.mark.parametrize("dtype", [None, "float16", "bfloat16"])
def test_resuming_under_other_names_equals_never_stopping(kind, dtype, tmp_path):
    model, optimizer = build(kind, dtype)
    train(model, optimizer, 3)
    paddle.save([model.state_dict(), optimizer.state_dict()], tmp_path / "state")
    expected = train(model, optimizer, 3)

    model, optimizer = build(kind, dtype)
    for part, state in zip((model, optimizer), paddle.load(tmp_path / "state"), strict=True):
        part.set_state_dict(state)
    np.testing.assert_equal(train(model, optimizer, 3), expected)


def test_keys_with_master_weights():
    model, optimizer = build(Momentum, "float16")
    assert list(optimizer.state_dict()) == ["master_weights", "LR_Scheduler"]
    train(model, optimizer, 1)
    state = optimizer.state_dict()
    assert state["linear_0.w_0_fp32_master_0_velocity_0"].dtype == paddle.float32
    assert list(state["master_weights"]) == [each.name for each in model.parameters()]


def test_real_paddle_and_oarlock_each_go_on_from_the_others_state(real_paddle):
    def two_steps(paddle, weight_values, state):
        weight = paddle.create_parameter([3], "float32")
        weight.set_value(np.array(weight_values, "float32"))
        optimizer = paddle.optimizer.Adam(0.1, parameters=[weight])
        if state:
            optimizer.set_state_dict({key: paddle.to_tensor(each) for key, each in state.items()})
        for _ in range(2):
            (weight**3).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return weight, optimizer.state_dict()

    def ours(*args):
        with paddle.utils.unique_name.guard():
            return plain(two_steps(paddle, *args))

    def theirs(*args):
        return real_paddle(two_steps, *args)

    expected = theirs(*theirs([1, 2, 3], None))[0]
    np.testing.assert_allclose(ours(*theirs([1, 2, 3], None))[0], expected, rtol=1e-5)
    np.testing.assert_allclose(theirs(*ours([1, 2, 3], None))[0], expected, rtol=1e-5)


def test_names_outrank_positions():
    a, b = parameter([0.0], grad=[1.0]), parameter([0.0], grad=[2.0])
    first, second = Momentum(parameters=[a, b]), Momentum(parameters=[b, a])
    first.step()
    with pytest.warns(OarlockWarning, match="another order"):
        second.set_state_dict(first.state_dict())
    assert float(second.state_dict()[f"{b.name}_velocity_0"]) == 2


def test_a_parameter_without_a_gradient_keeps_its_position():
    first = Momentum(parameters=[parameter([0.0]), parameter([0.0], grad=[2.0])])
    first.step()
    second = Momentum(parameters=[parameter([0.0]), parameter([0.0])])
    second.set_state_dict(first.state_dict())
    assert [float(each) for each in second.state_dict().values()] == [0, 2]


def test_loading_copies():
    weight = parameter([0.0], grad=[1.0])
    first, second = Momentum(parameters=[weight]), Momentum(parameters=[weight])
    first.step()
    second.set_state_dict(first.state_dict())
    second.step()
    assert [float(each) for each in first.state_dict().values()] == [1]


def test_a_deep_copy_trains_on_its_own():
    model, optimizer = build(dtype="bfloat16")
    train(model, optimizer, 2)
    twin = copy.deepcopy((model, optimizer))
    np.testing.assert_equal(train(*twin, 2), train(model, optimizer, 2))


def test_masters_loaded_before_decorate_survive_it():
    model, optimizer = build(dtype="float16")
    train(model, optimizer, 2)
    fresh_model, fresh = build()
    fresh_model.set_state_dict(model.state_dict())
    fresh.set_state_dict(optimizer.state_dict())
    paddle.amp.decorate(fresh_model, fresh, "O2")
    expected = master_of(optimizer, model[0].weight)
    np.testing.assert_array_equal(master_of(fresh, fresh_model[0].weight), expected)


@pytest.mark.parametrize(
    "damage, words",
    [
        (lambda s: s | {"foreign": np.ones(1)}, "'foreign' is not part of AdamW"),
        (lambda s: {k: v for k, v in s.items() if k != "linear_1.b_0_moment2_0"}, "lacks"),
        (lambda s: s | {"linear_1.b_0_moment2_0": np.ones(4)}, r"moment2 of linear_1.b_0 .* \[4\]"),
        (lambda s: s | {"other_moment1_0": np.ones(3)}, "5 parameters"),
        (lambda s: s | {"master_weights": {"other": np.ones(3)}}, "no moments for"),
        (lambda s: {}, "no moments"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(damage, words):
    model, optimizer = build()
    train(model, optimizer, 1)
    old = plain(optimizer.state_dict())
    train(model, optimizer, 1)
    before = plain(optimizer.state_dict())
    with pytest.raises(ValueError, match=words):
        optimizer.set_state_dict(damage(old))
    np.testing.assert_equal(plain(optimizer.state_dict()), before)


def test_an_empty_state_for_a_fresh_optimizer_warns():
    with pytest.warns(OarlockWarning, match="afresh"):
        Adam(parameters=[parameter([0.0])]).set_state_dict({})
