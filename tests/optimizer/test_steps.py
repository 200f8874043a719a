import math

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import SGD, Adam, AdamW, Momentum
from support.training import floats, master_of, parameter


def five_steps(paddle, source, dtype):
    random, nn = np.random.default_rng(0), paddle.nn
    attributes = [
        paddle.ParamAttr(),
        paddle.ParamAttr(learning_rate=0.5),
        paddle.ParamAttr(regularizer=paddle.regularizer.L1Decay(0.05)),
        paddle.ParamAttr(need_clip=False),
    ]
    ps = [paddle.create_parameter([5, 7], dtype, attr=each) for each in attributes]
    for each in ps:
        each.set_value(random.standard_normal([5, 7]).astype(dtype))
    names = {**vars(paddle.optimizer), **vars(nn), **vars(paddle.regularizer), "ps": ps}
    optimizer = eval(source, names)
    for step in range(5):
        # The last parameter goes unused after two steps, and then has a zero gradient.
        used = ps if step < 2 else ps[:-1]
        sum(
            (each * paddle.to_tensor(random.standard_normal([5, 7]), dtype)).sum() for each in used
        ).backward()
        optimizer.step()
        grads = [each.grad.numpy() for each in ps]
        optimizer.clear_grad()
    keeps_grads = "GlobalNorm" in source or "Clip" not in source
    return (
        ps,
        grads if keeps_grads and "decay" not in source else None,
        sorted(optimizer.state_dict()),
    )


@pytest.mark.parametrize(
    "source",
    [
        "SGD(0.1, ps)",
        "SGD(0.1, ps, weight_decay=0.1, grad_clip=ClipGradByValue(0.5, -0.2))",
        "SGD(0.1, ps, weight_decay=L1Decay(0.1), grad_clip=ClipGradByNorm(2.0))",
        "Momentum(0.1, 0.8, ps, weight_decay=L2Decay(0.1))",
        "Momentum(0.1, 0.8, ps, use_nesterov=True, grad_clip=ClipGradByGlobalNorm(1.0))",
        "Adam(0.1, parameters=ps)",
        "Adam(0.1, 0.5, 0.7, 1e-2, ps, weight_decay=0.1, amsgrad=True)",
        "Adam(lr.StepDecay(0.1, 2), parameters=ps, use_multi_tensor=True)",
        "AdamW(0.1, parameters=ps, grad_clip=ClipGradByGlobalNorm(1.0))",
        "AdamW(0.1, parameters=ps, weight_decay=0.3, apply_decay_param_fun=ps[0].name.__eq__)",
        "AdamW(0.1, grad_clip=ClipGradByGlobalNorm(1.0), parameters=["
        "{'params': ps[:2], 'learning_rate': 0.1, 'beta1': 0.5},"
        "{'params': ps[2:], 'weight_decay': 0.5}])",
        "Momentum(0.1, parameters=[{'params': ps[:2], 'momentum': 0.5, 'weight_decay': 0.2},"
        "{'params': ps[3:], 'grad_clip': ClipGradByNorm(1.0)}])",
        "Adagrad(0.1, parameters=ps)",
        "Adagrad(0.1, 1e-2, ps, 0.1, ClipGradByGlobalNorm(1.0), initial_accumulator_value=0.5)",
        "Adadelta(0.5, parameters=ps)",
        "Adadelta(0.5, 1e-2, 0.7, ps, weight_decay=0.1)",
        "RMSProp(0.1, parameters=ps)",
        "RMSProp(0.1, 0.7, 1e-2, 0.5, True, ps, weight_decay=0.1)",
        "RMSProp(0.1, parameters=[{'params': ps[:2], 'rho': 0.5, 'momentum': 0.3}])",
        "ASGD(0.1, parameters=ps)",
        "ASGD(lr.StepDecay(0.1, 2), 3, ps, 0.1, ClipGradByGlobalNorm(1.0))",
        "ASGD(0.1, 2, [{'params': ps[:2], 'learning_rate': 0.5}, {'params': ps[3:]}])",
        "Rprop(0.1, parameters=ps)",
        "Rprop(0.1, (0.04, 0.2), ps, (0.3, 1.5), ClipGradByGlobalNorm(1.0))",
        "Adamax(0.1, parameters=ps)",
        "Adamax(0.1, 0.5, 0.7, 0.1, ps, weight_decay=0.1)",
        "Lamb(0.1, parameters=ps, grad_clip=ClipGradByGlobalNorm(1.0))",
        "Lamb(0.1, 0.3, 0.5, 0.7, 1e-2, ps, None, lambda p: p.need_clip is False)",
        "Lamb(0.1, 0.0, parameters=ps, always_adapt=True)",
    ],
)
def test_weights_gradients_and_state_keys_match_paddle(same_as_paddle, source):
    same_as_paddle(five_steps, source, "float32", rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(
    "ours, theirs",
    [
        (
            lambda ps: Momentum(0.1, 0.9, ps, True, 0.1),
            lambda ps: torch.optim.SGD(ps, 0.1, 0.9, 0, 0.1, True),
        ),
        (
            lambda ps: Adam(0.1, parameters=ps, amsgrad=True),
            lambda ps: torch.optim.Adam(ps, 0.1, amsgrad=True),
        ),
        (lambda ps: AdamW(0.1, parameters=ps), lambda ps: torch.optim.AdamW(ps, 0.1)),
    ],
)
def test_float64_matches_pytorch_to_the_last_digits(ours, theirs, rng):
    start = rng.standard_normal(20)
    weight, reference = parameter(start, "float64"), torch.tensor(start, requires_grad=True)
    optimizers = ours([weight]), theirs([reference])
    for grad in rng.standard_normal([6, 20]):
        weight.grad, reference.grad = paddle.to_tensor(grad), torch.tensor(grad)
        for optimizer in optimizers:
            optimizer.step()
    np.testing.assert_allclose(weight, reference.detach(), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("source", ["RAdam(0.1, 0.8, 0.99, 0.01", "NAdam(0.1, 0.8, 0.9, 0.01, 2.0"])
def test_radam_and_nadam_match_paddle_beyond_their_first_steps(same_as_paddle, source, dtype):
    def run(paddle, source, dtype):
        ps = [paddle.create_parameter([3], dtype, attr=paddle.nn.initializer.Assign([1.0, 2, -3]))]
        optimizer = eval(f"paddle.optimizer.{source}, ps, 0.1)", {"paddle": paddle, "ps": ps})
        weights = []
        for step in range(12):
            (ps[0].sin() * (step % 3 + 1)).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
            weights.append(ps[0].clone())
        return weights

    same_as_paddle(run, source, dtype, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("kind", [Momentum, Adam])
def test_multi_tensor_over_mixed_dtypes_with_some_gradients_missing(kind, rng):
    dtypes = ["float32", "float16", "bfloat16"] * 2
    start = rng.integers(-8, 8, 37) / 4
    weights, exact = [parameter(start, each) for each in dtypes], parameter(start, "float64")
    optimizer = kind(0.01, parameters=weights, multi_precision=True, use_multi_tensor=True)
    reference = kind(0.01, parameters=[exact])
    for grad in rng.integers(-8, 8, [4, 37]) / 8:
        for weight in [*weights[:3], exact]:
            weight.grad = paddle.to_tensor(grad, weight.dtype)
        optimizer.step()
        reference.step()
    np.testing.assert_allclose(weights[0], exact, atol=1e-5)
    for weight in weights[1:3]:
        master = master_of(optimizer, weight)
        np.testing.assert_allclose(master, exact, atol=1e-5)
        np.testing.assert_array_equal(weight, paddle.to_tensor(master, weight.dtype))
    for weight in weights[3:]:
        np.testing.assert_array_equal(floats(weight), start)


@pytest.mark.parametrize("multi_precision, expected", [(True, 0.98), (False, 1.0)])
def test_only_a_master_keeps_small_steps(multi_precision, expected):
    weight = parameter([1.0], "bfloat16", grad=[1.0])
    optimizer = SGD(1e-3, [weight], multi_precision=multi_precision)
    for _ in range(20):
        optimizer.step()
    assert float(weight) == pytest.approx(expected, abs=2e-3)


def test_options_that_paddle_drops_on_a_cpu_are_honoured():
    first, second, third = (parameter([0.0], grad=[2.0]) for _ in range(3))
    Momentum(1.0, parameters=[first], rescale_grad=0.25).step()
    AdamW(1.0, parameters=[second], lr_ratio=lambda weight: 0.25).step()
    Adam(1.0, beta1=paddle.to_tensor([0.5]), parameters=[third]).step()
    assert [float(each) for each in (first, second, third)] == pytest.approx([-0.5, -0.25, -1])


def test_a_changed_rate_takes_effect():
    weight, schedule = parameter([0.0], grad=[1.0]), paddle.optimizer.lr.StepDecay(4.0, 1, 0.5)
    optimizer = SGD(1.0, [weight])
    for change in (
        lambda: optimizer.set_lr(8),
        lambda: optimizer.set_lr_scheduler(schedule),
        schedule.step,
    ):
        change()
        optimizer.step()
    assert float(weight) == -14 and optimizer.get_lr() == 2
    with pytest.raises(RuntimeError, match="scheduler"):
        optimizer.set_lr(1.0)


def test_group_options_do_not_leak_into_a_later_optimizer():
    weight = parameter([1.0], grad=[0.0])
    SGD(1.0, [{"params": [weight], "weight_decay": 0.5, "learning_rate": 0.5}])
    SGD(1.0, [weight]).step()
    assert float(weight) == 1


def test_a_parameters_own_regulariser_outranks_its_groups():
    weight = parameter([1.0], grad=[0.0], regularizer=paddle.regularizer.L2Decay(0.25))
    SGD(1.0, [{"params": [weight], "weight_decay": 0.5}]).step()
    assert float(weight) == 0.75


def test_minimize_steps_the_chosen_parameters_of_any_group():
    a, b, c = (parameter([0.0], grad=[1.0]) for _ in range(3))
    optimizer = SGD(1.0, [{"params": [a]}, {"params": [b, c]}])
    _, pairs = optimizer.minimize(paddle.zeros([]), parameters=[a, b.name], no_grad_set={a})
    assert [float(each) for each in (a, b, c)] == [0, -1, 0] and pairs[0][0] is b


def test_minimize_steps_a_parameter_once_however_often_it_is_chosen():
    weight = parameter([0.0], grad=[1.0])
    SGD(1.0, [weight]).minimize(paddle.zeros([]), parameters=[weight, weight.name])
    assert float(weight) == -1


def test_two_gradients_for_one_parameter_are_refused():
    weight = parameter([0.0])
    pairs = [(weight, paddle.full([1], each)) for each in (1.0, 2.0)]
    with pytest.raises(ValueError, match="is given two gradients"):
        SGD(1.0, [weight]).apply_gradients(pairs)
    assert float(weight) == 0


def test_a_plain_tensor_and_a_strided_one_can_be_trained():
    plain = paddle.to_tensor([1.0], "float16", stop_gradient=False)
    strided = paddle.ones([2, 3]).T.detach()
    strided.stop_gradient = False
    optimizer = Adam(0.5, parameters=[plain, strided], multi_precision=True)
    (plain.sum() + strided[0].sum()).backward()
    optimizer.step()
    assert float(plain) == 0.5
    np.testing.assert_allclose(strided, [[0.5, 0.5], [1, 1], [1, 1]], rtol=1e-6)


def test_parameters_that_meet_through_views_do_not_share_a_gradient():
    a, b = parameter([0.0, 0.0]), parameter([0.0, 0.0])
    for _ in range(2):
        ((a.reshape([2, 1]) + b.reshape([2, 1])) * 4).sum().backward()
    SGD(1.0, [a, b], grad_clip=paddle.nn.ClipGradByGlobalNorm(8.0)).step()
    assert a.tolist() == b.tolist() == [-4, -4]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_infinite_weight_stays_infinite(dtype):
    weight = parameter([-math.inf, 0.0], dtype, grad=[0.0, 1.0])
    Momentum(1.0, parameters=[weight]).step()
    assert weight.tolist() == [-math.inf, -1]


def test_later_changes_to_a_multiplier_and_the_regulariser_are_honoured():
    weight = parameter([1.0], grad=[1.0])
    optimizer = SGD(1.0, [{"params": [weight]}])
    weight.optimize_attr["learning_rate"] = 0.25
    optimizer.regularization = paddle.regularizer.L2Decay(1.0)
    optimizer.step()
    assert float(weight) == 0.5


def test_a_frozen_parameter_stays_still_despite_an_old_gradient():
    frozen, free = parameter([1.0], grad=[1.0]), parameter([1.0], grad=[1.0])
    frozen.stop_gradient = True
    SGD(1.0, [frozen, free]).step()
    assert (float(frozen), float(free)) == (1, 0)


def test_a_step_inside_auto_cast_is_not_cast():
    weight = parameter([0.0, 0.0], grad=[3e10, 4e10])
    with paddle.amp.auto_cast(level="O2", use_promote=False):
        SGD(1.0, [weight], grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0)).step()
    np.testing.assert_allclose(weight, [-0.6, -0.8], rtol=1e-6)


class TestBadInput:
    @pytest.mark.parametrize(
        "make, error, words",
        [
            (lambda w: SGD(parameters=[]), ValueError, "no parameters"),
            (lambda w: SGD(), ValueError, "needs `parameters`"),
            (lambda w: SGD(parameters=w), TypeError, "list of tensors"),
            (lambda w: SGD(parameters=[w * 2]), UserWarning, "computed from"),
            (lambda w: SGD(parameters=[("name", w)]), TypeError, "tuple"),
            (
                lambda w: SGD(parameters=[{"params": [w]}, {"params": w}]),
                ValueError,
                "more than one",
            ),
            (lambda w: SGD(parameters=[{"weights": [w]}]), ValueError, "'params'"),
            (lambda w: SGD(float("inf"), [w]), ValueError, "learning_rate must be a finite"),
            (lambda w: SGD(math.nan, [w]), ValueError, "learning_rate"),
            (lambda w: SGD(0.1, [w], grad_clip=1.0), TypeError, "grad_clip"),
            (lambda w: Momentum(0.1, float("nan"), [w]), ValueError, "momentum"),
            (lambda w: Adam(beta1=1.0, parameters=[w]), ValueError, "beta1"),
            (lambda w: Adam(epsilon=-1, parameters=[w]), ValueError, "epsilon"),
            (lambda w: Adam(parameters=[{"params": [w], "beta2": 2}]), ValueError, "beta2"),
            (
                lambda w: AdamW(parameters=[w], weight_decay=float("nan")),
                ValueError,
                "weight_decay",
            ),
            (lambda w: AdamW(parameters=[w], weight_decay=None), TypeError, "weight_decay"),
            (lambda w: AdamW(parameters=[w], lr_ratio=0.5), TypeError, "lr_ratio"),
        ],
    )
    def test_is_refused(self, make, error, words):
        with pytest.raises(error, match=words):
            make(parameter([1.0]))

    def test_a_parameter_listed_twice_is_updated_once(self):
        weight = parameter([0.0], grad=[1.0])
        SGD(1.0, [weight, weight]).step()
        assert float(weight) == -1

    def test_pytorchs_lr_key_warns_at_the_users_line(self):
        with pytest.warns(OarlockWarning, match="'lr'.*no effect") as caught:
            SGD(parameters=[{"params": [parameter([1.0])], "lr": 0.1}])
        assert caught[0].filename == __file__

    def test_a_failure_in_a_later_group_leaves_the_earlier_one_alone(self):
        a, b = parameter([0.0], grad=[1.0]), parameter([0.0], grad=[1.0])
        groups = [{"params": [a]}, {"params": [b]}]
        optimizer = AdamW(parameters=groups, lr_ratio=lambda each: 1.0 if each is a else math.nan)
        with pytest.raises(ValueError, match="lr_ratio"):
            optimizer.step()
        assert float(a) == 0

    def test_a_nan_from_a_schedule_is_refused(self):
        weight = parameter([0.0], grad=[1.0])
        schedule = paddle.optimizer.lr.LambdaDecay(1.0, lambda step: math.nan if step else 1.0)
        optimizer = SGD(schedule, [weight])
        with pytest.raises(ValueError, match=r"rate|lr"):
            schedule.step()
            optimizer.step()
        assert float(weight) == 0
