import warnings
from contextlib import nullcontext
from math import inf, nan

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.amp import AmpScaler, GradScaler
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import SGD, Adam, Momentum
from support.training import loss_with_gradient, master_of, parameter, scale_of, scaled_step


def run(scaler, optimizer, weight, gradients):
    """Takes a step for each gradient, and returns the scales and the skips."""
    trace = []
    for gradient in gradients:
        scaled_step(scaler, optimizer, loss_with_gradient(weight, gradient))
        trace.append((scale_of(scaler), scaler.last_step_skipped))
    return [list(each) for each in zip(*trace, strict=True)]


@pytest.fixture
def weight():
    return parameter([0.0])


@pytest.fixture
def sgd(weight):
    return SGD(1.0, [weight])


def test_the_scale_follows_paddles_trace(weight, sgd):
    scaler = GradScaler(init_loss_scaling=8, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)
    scales, _ = run(scaler, sgd, weight, [1, 1, inf, 1, nan, inf, 1])
    assert scales == [8, 16, 16, 16, 16, 8, 8] and float(weight) == -4


def test_skipped_steps_show_and_adam_does_not_count_them(weight):
    optimizer = Adam(parameters=[weight])
    assert GradScaler().last_step_skipped is False
    _, skips = run(GradScaler(), optimizer, weight, [1, inf, 1, nan, 1])
    assert skips == [False, True, False, True, False]
    assert float(optimizer.state_dict()[f"{weight.name}_beta1_pow_acc_0"]) == pytest.approx(0.9**4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_scaled_loss_is_wide_and_gradients_end_unscaled(dtype):
    weight, scaler = parameter([1.0], dtype), GradScaler(init_loss_scaling=1024)
    with paddle.amp.auto_cast(level="O2", use_promote=False):
        scaled = scaler.scale(paddle.to_tensor(100, dtype))
    assert scaled.tolist() == [102400] and scaled.element_size() == max(weight.element_size(), 4)
    scaler.scale((weight * 2).sum()).backward()
    scaler.step(SGD(1.0, [weight]))
    assert (float(weight), float(weight.grad)) == (-1, 2)


@pytest.mark.parametrize("unscales_first", [False, True])
def test_a_tiny_float16_gradient_survives_unscaling(unscales_first):
    weight, scaler = parameter([0.0], "float16"), GradScaler()
    optimizer = SGD(1.0, [weight], multi_precision=True)
    for step in (1, 2):
        scaler.scale(loss_with_gradient(weight, 1e-8)).backward()
        assert weight.grad.dtype == paddle.float16
        if unscales_first:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_([weight], 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        np.testing.assert_allclose(master_of(optimizer, weight), -1e-8 * step, rtol=1e-3)


@pytest.mark.parametrize("scale", [1, 1024])
@pytest.mark.parametrize(
    "clip, expected",
    [
        (nn.ClipGradByGlobalNorm(1.0), [0.6, 0.8]),
        (nn.ClipGradByNorm(1.0), [0.6, 0.8]),
        (nn.ClipGradByGlobalNorm(10.0), [3, 4]),
        (nn.ClipGradByValue(3.5), [3, 3.5]),
    ],
)
def test_clipping_sees_unscaled_gradients(scale, clip, expected):
    weight = parameter([0.0, 0.0])
    run(GradScaler(init_loss_scaling=scale), SGD(1.0, [weight], grad_clip=clip), weight, [[3, 4]])
    np.testing.assert_allclose(-weight, expected, rtol=1e-6)


def test_an_overflow_in_one_group_skips_them_all():
    a, b = parameter([0.0]), parameter([0.0])
    optimizer = SGD(1.0, [{"params": [a]}, {"params": [b]}], grad_clip=nn.ClipGradByValue(1.0))
    scaled_step(GradScaler(), optimizer, loss_with_gradient(a, 1) + loss_with_gradient(b, inf))
    assert float(a) == float(b) == 0


class TestSeveralOptimizers:
    @pytest.mark.parametrize("unscales_first", [False, True])
    def test_each_has_its_own_verdict_and_any_lowers_the_scale(self, unscales_first):
        a, b, scaler = parameter([0.0]), parameter([0.0]), GradScaler(init_loss_scaling=8)
        optimizers = SGD(1.0, [a]), SGD(1.0, [b])
        scaler.scale(loss_with_gradient(a, inf) + loss_with_gradient(b, 1)).backward()
        for call in (scaler.unscale_, scaler.step)[not unscales_first :]:
            for optimizer in optimizers:
                call(optimizer)
        scaler.update()
        assert (float(a), float(b), scale_of(scaler), scaler.last_step_skipped) == (0, -1, 4, True)

    @pytest.mark.parametrize("unscales_first", [False, True])
    def test_minimize_unscales_once_by_the_scale_that_the_loss_got(self, unscales_first):
        a, b, scaler = parameter([0.0]), parameter([0.0]), GradScaler(incr_every_n_steps=1)
        scaled = scaler.scale((a + b).sum())
        scaled.backward()
        optimizers = SGD(1.0, [a]), SGD(1.0, [b])
        for optimizer in optimizers if unscales_first else ():
            scaler.unscale_(optimizer)
        for optimizer in optimizers:
            scaler.minimize(optimizer, scaled)
        assert float(a) == float(b) == -1

    def test_a_parameter_in_two_of_them_is_refused(self, weight, sgd):
        scaler = GradScaler()
        scaler.scale(weight.sum()).backward()
        scaler.step(sgd)
        with pytest.raises(RuntimeError, match="already unscaled"):
            scaler.step(SGD(1.0, [weight]))
        assert float(weight) == -1


@pytest.mark.parametrize("is_cleared", [True, False])
def test_a_scaled_backward_after_unscale_is_never_applied_as_it_is(is_cleared, weight, sgd):
    scaler = GradScaler()
    scaler.scale(weight.sum()).backward()
    scaler.unscale_(sgd)
    if is_cleared:
        sgd.clear_grad()
    scaler.scale(weight.sum()).backward()
    with (
        nullcontext()
        if is_cleared
        else pytest.raises(RuntimeError, match="after the last backward")
    ):
        scaler.step(sgd)
    assert float(weight) == -is_cleared


def test_a_step_whose_clip_failed_can_be_tried_again(weight):
    calls, scaler = iter([lambda pairs: 1 / 0, list]), GradScaler()
    optimizer = SGD(1.0, [weight], grad_clip=lambda pairs: next(calls)(pairs))
    scaler.scale(weight.sum()).backward()
    with pytest.raises(ZeroDivisionError):
        scaler.step(optimizer)
    scaler.step(optimizer)
    assert float(weight) == -1


def test_minimize_calls_a_subclasss_apply_gradients(weight):
    class Doubling(SGD):
        def apply_gradients(self, pairs):
            return super().apply_gradients([(each, grad * 2) for each, grad in pairs])

    scaler = GradScaler()
    scaled = scaler.scale(weight.sum())
    scaled.backward()
    scaler.minimize(Doubling(1.0, [weight]), scaled)
    assert float(weight) == -2


@pytest.mark.parametrize("kind", [GradScaler, AmpScaler])
def test_minimize_steps_and_updates(kind, weight, sgd):
    scaler = kind(init_loss_scaling=8)
    for gradient in (inf, 1):
        scaled = scaler.scale(loss_with_gradient(weight, gradient))
        scaled.backward()
        scaler.minimize(sgd, scaled)
        sgd.clear_grad()
    assert (float(weight), scale_of(scaler)) == (-1, 4)


def test_an_optimizers_own_step_is_called_unless_it_overflowed(weight):
    class Counting(SGD):
        steps = 0

        def step(self):
            self.steps += 1
            super().step()

    optimizer = Counting(1.0, [weight])
    run(GradScaler(), optimizer, weight, [1, inf, 1])
    assert (optimizer.steps, float(weight)) == (2, -2)


def test_a_plain_step_after_a_skipped_one_moves(weight, sgd):
    run(GradScaler(), sgd, weight, [inf])
    loss_with_gradient(weight, 1).backward()
    sgd.step()
    assert float(weight) == -1


def test_a_constant_scale_needs_no_update(weight, sgd):
    scaler = GradScaler(init_loss_scaling=8, use_dynamic_loss_scaling=False)
    for gradient in (1, inf, 1):
        scaler.scale(loss_with_gradient(weight, gradient)).backward()
        scaler.step(sgd)
        sgd.clear_grad()
        assert scaler.last_step_skipped == (gradient == inf)
    assert (float(weight), scale_of(scaler)) == (-2, 8)


def test_a_disabled_scaler_passes_through(weight, sgd):
    scaler, loss = GradScaler(enable=False), loss_with_gradient(weight, 1)
    assert scaler.scale(loss) is loss and scaler.state_dict() == {} and not scaler.is_enable()
    scaled_step(scaler, sgd, loss)
    assert float(weight) == -1 and scaler.get_init_loss_scaling() == 1


def test_a_step_without_gradients_is_not_an_overflow(sgd):
    scaler = GradScaler()
    scaler.step(sgd)
    scaler.update()
    scaler.update()
    assert not scaler.last_step_skipped and scaler.state_dict()["incr_count"] == 1


@pytest.mark.parametrize(
    "calls", [("unscale_", "unscale_"), ("step", "unscale_"), ("step", "step")]
)
def test_calls_out_of_order_are_refused_before_they_change_anything(calls, weight, sgd):
    scaler = GradScaler()
    scaler.scale(loss_with_gradient(weight, 1)).backward()
    getattr(scaler, calls[0])(sgd)
    with pytest.raises(RuntimeError, match=r"update\(\)"):
        getattr(scaler, calls[1])(sgd)
    assert float(weight.grad) == 1


class TestEndlessOverflow:
    def test_weights_keep_their_bits_and_one_warning_names_the_cause(self):
        bad, good = parameter([0.5], "float16", name="bad"), parameter([0.5], name="good")
        optimizer, scaler = Momentum(1.0, parameters=[good, bad]), GradScaler()
        with pytest.warns(
            OarlockWarning, match="gradients of bad. Loss scaling cannot help"
        ) as caught:
            for _ in range(200):
                scaled_step(scaler, optimizer, loss_with_gradient(bad, inf) + good.sum())
        assert len(caught) == 1 and caught[0].filename.endswith("training.py")
        assert (float(bad), float(good), scale_of(scaler)) == (0.5, 0.5, 1)
        run(scaler, optimizer, good, [1])
        assert float(good) == -0.5

    def test_the_first_search_for_a_scale_is_quiet(self):
        weight = parameter([0.0], "float16")
        with warnings.catch_warnings(action="error"):
            scales, skips = run(GradScaler(), SGD(1e-4, [weight]), weight, [20000] * 17)
        assert scales[-1] == 2 and skips == [True] * 15 + [False] * 2

    @pytest.mark.parametrize("unscales_first", [False, True])
    def test_an_uncleared_gradient_is_pointed_at(self, unscales_first):
        weight, scaler = parameter([0.0], "float16"), GradScaler(init_loss_scaling=8)
        optimizer = SGD(1.0, [weight])
        with pytest.warns(OarlockWarning, match=r"clear_grad\(\)") as caught:
            for gradient in (inf, 1, 1):
                scaler.scale(loss_with_gradient(weight, gradient)).backward()
                if unscales_first:
                    scaler.unscale_(optimizer)
                scaler.step(optimizer)
                scaler.update()
        optimizer.clear_grad()
        run(scaler, optimizer, weight, [1])
        assert len(caught) == 1 and float(weight) == -1

    def test_a_gradient_that_is_assigned_afresh_is_not_called_stale(self, weight, sgd):
        scaler = GradScaler(init_loss_scaling=8)
        for _ in range(2):
            weight.grad = paddle.to_tensor([inf])
            scaler.step(sgd)
            scaler.update()
        assert scale_of(scaler) == 2

    def test_the_scale_stops_growing(self, weight, sgd):
        scales, skips = run(GradScaler(incr_every_n_steps=1), sgd, weight, [1] * 150)
        assert scales[-1] == 2.0**64 and not any(skips) and float(weight) == -150


class TestState:
    def test_it_has_paddles_keys_and_types(self):
        state = GradScaler().state_dict()
        scale = state.pop("scale")
        assert (scale.dtype, scale.tolist()) == (np.float32, [65536])
        assert state == {
            "incr_ratio": 2.0,
            "decr_ratio": 0.5,
            "incr_every_n_steps": 2000,
            "decr_every_n_nan_or_inf": 1,
            "use_dynamic_loss_scaling": True,
            "incr_count": 0,
            "decr_count": 0,
        }

    @pytest.mark.parametrize("form", [np.array, paddle.to_tensor])
    def test_scale_settings_and_counters_carry_over(self, weight, sgd, form):
        first, second = GradScaler(init_loss_scaling=8, incr_every_n_steps=4), GradScaler()
        run(first, sgd, weight, [1] * 3)
        state = first.state_dict()
        second.load_state_dict(state | {"scale": form(state["scale"])})
        assert scale_of(second) == 8 and run(second, sgd, weight, [1])[0] == [16]

    @pytest.mark.parametrize(
        "damage, error",
        [
            (lambda state: {}, RuntimeError),
            (lambda state: {"scale": state["scale"]}, KeyError),
            (lambda state: state | {"decr_count": -1}, ValueError),
            (lambda state: state | {"scale": np.array([nan])}, ValueError),
            (lambda state: state | {"decr_ratio": 2.0}, ValueError),
        ],
    )
    def test_a_bad_one_changes_nothing(self, damage, error):
        scaler = GradScaler()
        with pytest.raises(error):
            scaler.load_state_dict(damage(GradScaler(True, 8, incr_ratio=3.0).state_dict()))
        np.testing.assert_equal(scaler.state_dict(), GradScaler().state_dict())


SETTINGS = {
    "init_loss_scaling": (4.0, -1.0),
    "incr_ratio": (3.0, 1.0),
    "decr_ratio": (0.25, -0.5),
    "incr_every_n_steps": (7, 0),
    "decr_every_n_nan_or_inf": (3, 0),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_each_setting_is_settable_and_checked(name):
    scaler, (good, bad) = GradScaler(), SETTINGS[name]
    setter = getattr(scaler, f"set_{name}")
    setter(good)
    for refuse in (lambda: setter(bad), lambda: GradScaler(**{name: bad})):
        with pytest.raises(ValueError, match=name):
            refuse()
    assert getattr(scaler, f"get_{name}")() == good
    assert scaler.state_dict().get(name, scale_of(scaler)) == good
