import math

import numpy as np
import pytest

import oarlock as paddle
from oarlock.core.errors import OarlockWarning
from oarlock.optimizer import lr

SCHEDULES = [
    "lr.NoamDecay(64, 7, 2.0)",
    "lr.PiecewiseDecay([3, 3, 11], [1.0, 0.7, 0.5, 0.1])",
    "lr.NaturalExpDecay(0.5, 0.1)",
    "lr.InverseTimeDecay(0.5, 0.3)",
    "lr.ExponentialDecay(0.5, 0.9, last_epoch=4)",
    "lr.PolynomialDecay(0.5, 9, power=2.0)",
    "lr.PolynomialDecay(0.5, 9, 0.01, 0.5, cycle=True)",
    "lr.StepDecay(0.5, 4, 0.7)",
    "lr.MultiStepDecay(0.5, [2, 9, 20])",
    "lr.LambdaDecay(0.5, lambda epoch: 1 / (epoch + 2))",
    "lr.MultiplicativeDecay(0.5, lambda epoch: epoch / (epoch + 2), last_epoch=2)",
    "lr.LinearLR(0.5, 12)",
    "lr.LinearLR(0.5, 12, 0.9, 0.0)",
    "lr.CosineAnnealingDecay(0.5, 8, 0.01)",
    "lr.CosineAnnealingWarmRestarts(0.5, 5)",
    "lr.CosineAnnealingWarmRestarts(0.5, 2, 3, 0.01)",
    "lr.OneCycleLR(0.5, 30)",
    "lr.OneCycleLR(0.5, 31, 10.0, 0.01, 0.25, 'linear')",
    "lr.OneCycleLR(0.5, 30, phase_pct=0.21, three_phase=True)",
    "lr.OneCycleLR(0.5, 30, phase_pct=0.0)",
    "lr.CyclicLR(0.1, 0.5, 4)",
    "lr.CyclicLR(0.1, 0.5, 3, 5, 'triangular2')",
    "lr.CyclicLR(0.1, 0.5, 3, 5, 'exp_range', 0.9)",
    "lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda n: 1 / n)",
    "lr.CyclicLR(0.1, 0.5, 3, scale_fn=lambda n: 0.9**n, scale_mode='iterations')",
    "lr.LinearWarmup(0.3, 5, 0.01, 0.5)",
    "lr.LinearWarmup(lr.CosineAnnealingDecay(0.5, 20), 5, 0, 0.5)",
    "lr.LinearWarmup(lr.LinearWarmup(lr.StepDecay(0.5, 3), 4, 0.2, 0.5), 5, 0, 0.2)",
]
PLATEAUS = [
    {"patience": 1},
    {"mode": "max", "patience": 0, "factor": 0.5, "min_lr": 0.1},
    {"patience": 2, "cooldown": 2, "threshold": 0.3},
    {"patience": 0, "threshold_mode": "abs", "threshold": 0.2, "epsilon": 1e-3},
]


def trace(scheduler, steps):
    states = []
    for _ in range(steps):
        scheduler.step()
        states.append(scheduler.state_dict())
    return states


def test_every_scheduler_has_paddles_signature(same_as_paddle):
    def signatures(paddle):
        import inspect

        lr = paddle.optimizer.lr
        return {
            name: [
                (each.name, repr(each.default))
                for each in inspect.signature(getattr(lr, name)).parameters.values()
            ]
            for name in sorted(lr.__all__)
        }

    same_as_paddle(signatures)


@pytest.mark.parametrize("source", SCHEDULES)
def test_rates_and_states_match_paddle(same_as_paddle, source):
    def run(paddle, source):
        scheduler = eval(source, {"lr": paddle.optimizer.lr})
        seen = [float(scheduler())]
        for _ in range(30):
            scheduler.step()
            seen += [float(scheduler()), scheduler.state_dict()]
        return seen

    same_as_paddle(run, source, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("source", SCHEDULES)
@pytest.mark.parametrize("stop", [2, 13])
def test_resuming_equals_never_stopping(source, stop):
    whole = trace(eval(source), 30)
    resumed = eval(source)
    resumed.set_state_dict(whole[stop - 1])
    assert resumed() == whole[stop - 1]["last_lr"]
    assert trace(resumed, 30 - stop) == whole[stop:]


@pytest.mark.parametrize("source", SCHEDULES)
def test_a_jump_lands_where_stepping_does(source):
    scheduler = eval(source)
    states = trace(scheduler, 25)
    for state in (states[3], states[20]):
        scheduler.step(state["last_epoch"])
        assert scheduler() == state["last_lr"]


@pytest.mark.parametrize("options", PLATEAUS)
def test_plateau_matches_paddle(same_as_paddle, rng, options):
    def run(paddle, options, metrics):
        scheduler = paddle.optimizer.lr.ReduceOnPlateau(1.0, **options)
        states = [scheduler.state_dict()]
        for metric in metrics:
            scheduler.step(metric)
            states.append(scheduler.state_dict())
        return states

    same_as_paddle(run, options, rng.normal(0.5, 1, 40).tolist(), rtol=1e-12, atol=0)


def test_plateau_resumes_and_takes_any_single_number(rng):
    metrics = rng.normal(size=20)
    whole, resumed = (lr.ReduceOnPlateau(1.0, patience=1, cooldown=2) for _ in range(2))
    for metric in metrics[:7]:
        whole.step(paddle.to_tensor([metric], "float64"))
    resumed.set_state_dict(whole.state_dict())
    for metric in metrics[7:]:
        whole.step(metric)
        resumed.step(np.array([metric]))
        assert resumed.state_dict() == whole.state_dict()
    assert whole() < 1
    with pytest.raises(TypeError, match="one-element"):
        whole.step(paddle.to_tensor([1.0, 2.0]))


def test_a_nan_metric_never_becomes_the_best():
    scheduler = lr.ReduceOnPlateau(1.0, patience=1)
    for metric in (math.nan, 3.0, 2.0, 1.0):
        scheduler.step(metric)
    assert (scheduler.best, scheduler()) == (1.0, 1.0)


def test_warmup_only_reads_a_plateau_scheduler():
    plateau = lr.ReduceOnPlateau(1.0, patience=0)
    warmup = lr.LinearWarmup(plateau, 2, 0, 1.0)
    assert trace(warmup, 5)[-1]["last_lr"] == 1.0
    plateau.step(1.0)
    plateau.step(2.0)
    assert trace(warmup, 1)[-1]["last_lr"] == 0.1


def test_warm_restarts_take_fractional_epochs(same_as_paddle):
    def run(paddle):
        scheduler = paddle.optimizer.lr.CosineAnnealingWarmRestarts(1.0, 2, 2)
        return [scheduler.step(epoch) or scheduler() for epoch in (0.5, 3.5, None, 6.25)]

    same_as_paddle(run, rtol=1e-12)


def test_one_cycle_ends_without_a_negative_rate():
    scheduler = lr.OneCycleLR(1.0, 12, anneal_strategy="linear")
    last = trace(scheduler, 12)[-1]
    assert last["last_lr"] == 0
    with pytest.raises(ValueError, match="total_steps is 12"):
        scheduler.step()
    assert scheduler.state_dict() == last


def test_a_subclass_can_add_state(same_as_paddle):
    def run(paddle):
        class Halving(paddle.optimizer.lr.LRScheduler):
            def __init__(self):
                self.calls = 0
                super().__init__(0.8)

            def state_keys(self):
                super().state_keys()
                self.keys.append("calls")

            def get_lr(self):
                self.calls += 1
                return self.base_lr / 2**self.calls

        first, second = Halving(), Halving()
        first.step(5)
        second.set_dict(first.state_dict())
        second.step()
        return second(), second.state_dict()

    same_as_paddle(run)


def test_verbose_prints_each_rate(capsys):
    lr.StepDecay(1.0, 1, 0.5, verbose=True).step()
    assert capsys.readouterr().out.endswith("Epoch 1: StepDecay set learning rate to 0.5.\n")


@pytest.mark.parametrize(
    ("source", "culprit"),
    [
        ("lr.StepDecay(-1.0, 2)", "learning_rate"),
        ("lr.StepDecay(math.nan, 2)", "learning_rate"),
        ("lr.StepDecay('0.1', 2)", "learning_rate"),
        ("lr.StepDecay(1.0, 0)", "step_size"),
        ("lr.StepDecay(1.0, 2, 1.5)", "gamma"),
        ("lr.MultiStepDecay(1.0, [4, 2])", "milestones"),
        ("lr.PiecewiseDecay([2], [1.0])", "more elements"),
        ("lr.PiecewiseDecay([4, '2'], [1.0, 0.5, 0.1])", "boundary"),
        ("lr.LambdaDecay(1.0, 0.5)", "lr_lambda"),
        ("lr.LinearWarmup(1.0, 5, 0.5, 0.1)", "end_lr"),
        ("lr.CosineAnnealingDecay(1.0, 0)", "T_max"),
        ("lr.OneCycleLR(1.0, 9, phase_pct=0.5, three_phase=True)", "phase_pct"),
        ("lr.OneCycleLR(1.0, 9, anneal_strategy='cosine')", "anneal_strategy"),
        ("lr.CyclicLR(0.1, 1.0, 4, mode='square')", "mode"),
        ("lr.ReduceOnPlateau(1.0, factor=1.0)", "factor"),
    ],
)
def test_bad_arguments_are_named(source, culprit):
    with pytest.raises((TypeError, ValueError), match=culprit):
        eval(source)


@pytest.mark.parametrize(
    "state",
    [
        None,
        {},
        {"last_epoch": 9, "last_lr": 0.2},
        {"last_epoch": 9, "last_lr": 0.2, "LinearWarmup_LR": {"last_epoch": 4}},
        {"last_epoch": 9, "last_lr": math.nan, "LinearWarmup_LR": {"last_epoch": 4, "last_lr": 1}},
    ],
)
def test_a_refused_state_changes_nothing(state):
    scheduler = lr.LinearWarmup(lr.StepDecay(1.0, 2), 2, 0, 1.0)
    before = trace(scheduler, 3)[-1]
    with pytest.raises((TypeError, ValueError, RuntimeError), match=r"state of|last_lr"):
        scheduler.set_state_dict(state)
    assert scheduler.state_dict() == before


def test_another_schedulers_state_warns():
    with pytest.warns(OarlockWarning, match="best"):
        lr.StepDecay(1.0, 2).set_state_dict(lr.ReduceOnPlateau(1.0).state_dict())
