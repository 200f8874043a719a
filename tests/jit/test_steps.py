"""Whole training steps, captured."""

import copy
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from benchmarks import paddle_api, workloads
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.incubate.nn import FusedTransformerEncoderLayer
from support.capturing import assert_alike, captured, refused, tensor


class Trainer:
    def __init__(self, level="O2", **formats):
        paddle.seed(0)
        self.model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1D(64), nn.Dropout(0.1))
        self.schedule = paddle.optimizer.lr.StepDecay(0.01, 2)
        self.clip = nn.ClipGradByGlobalNorm(0.5)
        self.optimizer = paddle.optimizer.AdamW(
            self.schedule, parameters=self.model.parameters(), grad_clip=self.clip, **formats
        )
        paddle.amp.decorate(self.model, self.optimizer, level)
        self.scaler = paddle.amp.GradScaler(init_loss_scaling=64.0, incr_every_n_steps=2)
        self.average = paddle.static.ExponentialMovingAverage(
            0.9, parameters=self.model.parameters()
        )
        self.level = level

    def loss(self, x):
        with paddle.amp.auto_cast(level=self.level):
            return (self.model(x).astype("float32") - x).square().mean()

    def accumulate(self, x):
        loss = self.loss(x)
        self.scaler.scale(loss).backward()
        return loss

    def finish(self):
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()

    def step(self, x):
        loss = self.accumulate(x)
        self.finish()
        return loss

    def clears_first(self, x):
        self.optimizer.clear_grad(set_to_zero=False)
        loss = self.accumulate(x)
        self.scaler.minimize(self.optimizer, loss)
        return loss

    def everything(self, x):
        losses = [self.accumulate(half) for half in (x[:4], x[4:])]
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self.finish()
        self.average.update()
        self.schedule.step()
        return losses, norm

    def state(self):
        saved = self.optimizer.state_dict()
        tensors = [x.clone() for x in saved.values() if isinstance(x, paddle.Tensor)]
        weights = [(p.detach().clone(), _copy(p.grad)) for p in self.model.parameters()]
        scaler = {key: np.array(x).item() for key, x in self.scaler.state_dict().items()}
        return [tensors, weights, scaler, self.scaler.last_step_skipped, saved["LR_Scheduler"]]


def _copy(grad):
    return None if grad is None else grad.clone()


def batches(count=6, overflows_at=2):
    found = np.random.default_rng(0).standard_normal([count, 8, 64])
    found[overflows_at:][:1] *= 1e6
    return [tensor(each) for each in found]


def history(loop, wrap, **options):
    trainer, found = Trainer(**options), []
    step = loop(trainer, wrap)
    for x in batches():
        found.append([step(x), trainer.state()])
        trainer.schedule.step()
    assert [each[1][3] for each in found] == [False, False, True, False, False, False]
    return found


def with_accumulation(trainer, wrap):
    accumulate, step = wrap(trainer.accumulate), wrap(trainer.step)
    return lambda x: (accumulate(x[:4]), accumulate(x[2:6]), step(x[4:]))


def backward_inside(trainer, wrap):
    accumulate = wrap(trainer.accumulate)
    return lambda x: (accumulate(x), trainer.finish())


def update_inside(trainer, wrap):
    finish = wrap(trainer.finish)
    return lambda x: (trainer.accumulate(x), finish())


def model_alone(trainer, wrap):
    wrap(trainer.model)
    return trainer.step


LOOPS = [
    lambda trainer, wrap: wrap(trainer.step),
    lambda trainer, wrap: wrap(trainer.clears_first),
    lambda trainer, wrap: wrap(trainer.everything),
    with_accumulation,
    backward_inside,
    update_inside,
    model_alone,
]


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("loop", LOOPS)
def test_training_follows_eager_through_a_skipped_step(loop, level):
    ours, theirs = (history(loop, wrap, level=level) for wrap in (captured, lambda f: f))
    assert_alike(ours, theirs)


@pytest.mark.parametrize("formats", [("float16", "float32"), ("int8", "residual")])
def test_narrow_state_gives_eagers_bits(formats):
    options = dict(zip(("moment_dtype", "master_weights"), formats, strict=True))
    assert_alike(*(history(LOOPS[0], wrap, **options) for wrap in (captured, lambda f: f)), 0)


def test_a_step_is_one_program_which_outside_changes_reach():
    def run(wrap):
        trainer, inputs = Trainer(), batches(8, overflows_at=8)
        step = wrap(trainer.step)
        for x in inputs[:3]:
            step(x)
        parts = (trainer.model, trainer.optimizer)
        saved = [copy.deepcopy(each.state_dict()) for each in parts]
        step(inputs[3])
        for part, state in zip(parts, saved, strict=True):
            part.set_state_dict(state)
        trainer.scaler.set_init_loss_scaling(8.0)
        trainer.optimizer.set_lr_scheduler(paddle.optimizer.lr.StepDecay(0.1, 2))
        step(inputs[4])
        if wrap is captured:
            assert step.get_traced_count() == 1 and step.concrete_program.backward_program is None
        trainer.clip.clip_norm = 0.01
        step(inputs[5])
        trainer.model[0].bias.optimize_attr["learning_rate"] = 5.0
        step(inputs[6])
        trainer.model[0].weight.stop_gradient = True
        step(inputs[7])
        return trainer.state()

    assert_alike(run(captured), run(lambda function: function))


def test_it_watches_which_gradients_exist_on_entry():
    def run(wrap):
        used, idle = (paddle.create_parameter([1], "float32", is_bias=True) for _ in range(2))
        optimizer = paddle.optimizer.Momentum(1.0, parameters=[used, idle])

        @wrap
        def step():
            used.sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        found = []
        for before in (None, None, idle.sum().backward, None, lambda: idle.clear_grad(False), None):
            before and before()
            step()
            found.append([float(used), float(idle), _copy(idle.grad)])
        return found

    assert_alike(run(captured), run(lambda function: function))


def test_one_network_steps_inside_and_the_others_loss_comes_out():
    def run(wrap):
        paddle.seed(0)
        maker, judge = nn.Linear(2, 2), nn.Linear(2, 1)
        optimizer = paddle.optimizer.SGD(0.1, judge.parameters())

        @wrap
        def step(x):
            made = maker(x)
            judged = judge(made.detach()).square().mean()
            judged.backward()
            optimizer.step()
            optimizer.clear_grad()
            return judged, judge(made).tanh().mean()

        for _ in range(3):
            judged, loss = step(tensor([[1.0, 2.0]]))
            loss.backward()
        with pytest.raises(RuntimeError, match="second time"):
            judged.backward()
        return [(p, p.grad) for p in (*maker.parameters(), *judge.parameters())]

    assert_alike(run(captured), run(lambda function: function))


def test_an_arguments_gradient_can_be_read_inside():
    def attack(x):
        x.stop_gradient = False
        (x**3).sum().backward()
        return x.grad.sign() + x.grad

    x = tensor([1.0, -2.0])
    assert captured(attack)(x).tolist() == [4, 13] and x.grad.tolist() == [3, 12]


def test_a_plateau_schedule_is_stepped_with_each_loss():
    schedule = paddle.optimizer.lr.ReduceOnPlateau(1.0, patience=0)
    step = captured(lambda x: schedule.step(x.sum()))
    for loss in (1.0, 2.0, 3.0):
        step(tensor([loss]))
    assert schedule() == pytest.approx(0.01) and step.get_traced_count() == 1


def test_what_a_step_cannot_hold():
    trainer, (x,) = Trainer(), batches(1)

    def schedules_first(x):
        trainer.schedule.step()
        trainer.loss(x).backward()
        trainer.optimizer.step()  # here

    def reads_the_rate(x):
        return x * trainer.optimizer.get_lr()  # here

    def asks_if_skipped(x):
        return trainer.step(x), trainer.scaler.last_step_skipped  # here

    def leaves_the_function(x):
        x.sum().backward()  # here

    def may_not_reach_a_weight(x):
        y = x.sum() + trainer.model[0].weight.sum()
        (y + trainer.model[0].bias.sum() if y > 0 else y).backward()  # here

    before = trainer.state()
    for function in (schedules_first, reads_the_rate, asks_if_skipped, may_not_reach_a_weight):
        refused(function, x)
    assert "outside" in refused(leaves_the_function, tensor([1.0], trains=True) * 2)
    trainer.model[0].bias.register_hook(lambda grad: grad)
    assert "hook" in refused(leaves_the_function, trainer.model[0].bias)
    assert_alike(trainer.state()[1:], before[1:])


def test_the_scaler_still_explains_hopeless_skips():
    trainer = Trainer()
    trainer.scaler.set_init_loss_scaling(1.0)
    step = captured(trainer.step)
    with pytest.warns(OarlockWarning, match="scaling cannot help"):
        for _ in range(6):
            step(paddle.full([8, 64], float("nan")))


def test_a_fused_encoder_layer_trains_in_float16():
    def run(wrap_model, wrap_step):
        paddle.seed(0)
        layer = FusedTransformerEncoderLayer(16, 2, 32, activation="gelu")
        clip = nn.ClipGradByGlobalNorm(1.0)
        optimizer = paddle.optimizer.Adam(
            0.01, parameters=layer.parameters(), grad_clip=clip, use_multi_tensor=True
        )
        paddle.amp.decorate(wrap_model(layer), optimizer, "O2")
        scaler, x = paddle.amp.GradScaler(init_loss_scaling=256.0), paddle.randn([2, 5, 16])

        @wrap_step
        def step(x):
            with paddle.amp.auto_cast(level="O2"):
                loss = F.mse_loss(layer(x).astype("float32"), x.flip(2))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.clear_grad()
            return loss

        return [float(step(x)) for _ in range(12)]

    def same(thing):
        return thing

    expected = run(same, same)
    assert expected[-1] < 0.7 * expected[0]
    np.testing.assert_allclose(
        [run(captured, same), run(same, captured)], [expected] * 2, rtol=2e-3
    )


SMALL_GPT = dataclasses.replace(workloads.GPT, depth=1, width=32)


@pytest.mark.parametrize(
    "workload, dtype",
    [("gpt", "float16"), ("resnet", "bfloat16"), ("mlp", "float32"), ("recsys", "float32")],
)
def test_every_workload_runs_captured(workload, dtype, monkeypatch):
    monkeypatch.setattr(workloads, "RECSYS_ROWS", 1000)
    monkeypatch.setitem(paddle_api.MODELS, "gpt", lambda paddle: paddle_api.gpt(paddle, SMALL_GPT))

    def run(part):
        paddle.seed(0)
        training = paddle_api.Training(paddle, workload, dtype, part)
        inputs = [training.tensor(each[:2]) for each in workloads.batch(workload, 0)]
        for _ in range(3):
            training.step(*inputs)
        backward = lambda: training.loss(*inputs).backward()  # noqa: E731
        (captured(backward) if part == "step" else backward)()
        first = training.model.parameters()[0]
        assert first.grad.is_selected_rows() == (workload == "recsys")
        return training.loss(*inputs), first, first.grad

    expected = run(None)
    for part in ("model", "step"):
        assert_alike(run(part), expected, 1e-5 if dtype == "float32" else 5e-3)


def test_the_optimizer_workload_runs_captured(monkeypatch):
    monkeypatch.setattr(workloads, "STEP_TENSORS", 2)
    weights, create = [], paddle.create_parameter
    monkeypatch.setattr(
        paddle, "create_parameter", lambda *a: weights.append(create(*a)) or weights[-1]
    )
    for captures in (True, False):
        renew, step = paddle_api.optimizer_step(paddle, "float16", captures=captures)
        for _ in range(2):
            renew()
            step()
    assert weights[0].equal_all(weights[2]) and weights[0].grad.equal_all(weights[2].grad)
    assert (weights[0].numpy() != workloads.step_values(0).astype("float16")).mean() > 0.5


@pytest.mark.parametrize("is_whole", [False, True])
def test_recompute_under_capture_gives_the_bits_of_a_plain_run(is_whole):
    def run(wrap, call):
        paddle.seed(0)
        block = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1D(8), nn.Dropout(), nn.Softmax())
        precision = paddle.amp.auto_cast(custom_white_list=["softmax"], dtype="bfloat16")

        def loss_of(x):
            with precision:
                return (call(block, x) * x).sum()

        step = wrap(lambda x: loss_of(x).backward()) if is_whole else None
        loss_of = loss_of if is_whole else wrap(loss_of)
        for _ in range(2):
            x = paddle.randn([4, 8])
            step(x) if is_whole else loss_of(x).backward()
        return [(p, p.grad) for p in block.parameters()], paddle.rand([1])

    plain = run(lambda function: function, lambda block, x: block(x))
    assert_alike(run(captured, paddle.distributed.fleet.utils.recompute), plain, 0)


@pytest.mark.parametrize("use", ["stepped unused", "read first"])
def test_no_gradient_is_told_from_a_cleared_one_where_that_matters(use):
    found = []
    for wrap in (captured, lambda step: step):
        paddle.seed(0)
        used, unused = nn.Linear(2, 2), nn.Linear(2, 2)
        optimizer = paddle.optimizer.AdamW(0.1, parameters=[*used.parameters(), unused.weight])

        def step(x, used=used, optimizer=optimizer):
            is_new = use == "read first" and used.weight.grad is None
            used(x + is_new).sum().backward()
            optimizer.step()
            optimizer.clear_grad()

        run = wrap(step)
        run(paddle.ones([1, 2]))
        if use == "stepped unused":
            unused.weight.sum().backward()
            optimizer.clear_grad()
        run(paddle.ones([1, 2]))
        found.append([used.weight, unused.weight])
    assert_alike(*found)


def test_recording_never_loads_dynamo_and_a_second_process_needs_no_sympy(tmp_path):
    (script := tmp_path / "step.py").write_text(
        "import sys, oarlock as paddle\n"
        "model = paddle.nn.Sequential(paddle.nn.Linear(4, 4), paddle.nn.BatchNorm1D(4))\n"
        "paddle.jit.to_static(lambda x: model(x).exp().mean().backward())(paddle.ones([3, 4]))\n"
        "print('torch._dynamo' in sys.modules, 'sympy' in sys.modules)"
    )
    first, second = (subprocess.check_output([sys.executable, script]).split() for _ in range(2))
    assert first[0] == b"False" and second == [b"False", b"False"]
