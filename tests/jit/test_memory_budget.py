"""`memory_budget` against the same function without one, and against the allocator's own count."""

import copy
import itertools
import pickle
import re
import warnings

import numpy as np
import pytest
from torch.profiler import ProfilerActivity, profile

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock import nn
from oarlock.compiler.budget.costs import only_computes
from oarlock.core.op import OPS
from oarlock.distributed.fleet.utils import recompute
from oarlock.fusion import arena
from oarlock.ir import Operation
from oarlock.ir.operation import Origin, Outcome
from support.capturing import assert_alike, captured
from support.fusing import flags, spoil_arena
from support.memory import bytes_left_by
from support.rewriting import defined

WIDTH, ROWS = 32, 1024
ACTIVATION = 4 * WIDTH * ROWS


def stack(depth, *ends):
    return nn.Sequential(
        *(x for _ in range(depth) for x in (nn.Linear(WIDTH, WIDTH), *(end() for end in ends)))
    )


def rows(count=ROWS):
    return paddle.to_tensor(np.random.default_rng(0).standard_normal([count, WIDTH], "float32"))


class Cubed(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x**3).tanh()

    @staticmethod
    def backward(ctx, seed):
        return seed * ctx.saved_tensor()[0].cos()  # Not the true one, so that it shows.


class Staged(nn.Layer):
    """Each of its blocks runs through `stage(block, x)`."""

    def __init__(self, stage, *ends, depth=6):
        super().__init__()
        self.stage, self.blocks = stage, nn.LayerList(stack(2, *ends) for _ in range(depth))

    def forward(self, x):
        for block in self.blocks:
            x = self.stage(block, x)
        return x.square().mean()


def plainly(block, x):
    return block(x)


def branching(block, x):
    y = block(x)
    if y.sum() > -1e9:
        y = block(y)
    return y


def looping(block, x):
    x = block(x)
    for _ in range(paddle.full([], 3, "int64") + (x.sum() > 1e9).astype("int64")):
        x = block(x)
    return x


def writing(block, x):
    y = block(x) * 2
    y[:, :3] = x[:, 3:6]
    return y.add_(x).tanh_()


def penalised(block, x):
    y = block(inner := x + block[0].bias)
    return y + paddle.grad(y.sum(), inner, create_graph=True)[0]


MODELS = {
    "plain": lambda: Staged(plainly, nn.GELU),
    "residual": lambda: Staged(lambda f, x: x + f(x), lambda: nn.LayerNorm(WIDTH), nn.Silu),
    "batch norm": lambda: Staged(plainly, lambda: nn.BatchNorm1D(WIDTH), nn.Hardswish),
    "dropout": lambda: Staged(plainly, nn.Tanh, lambda: nn.Dropout(0.2)),
    "tapes": lambda: Staged(lambda f, x: f(x).cumsum(1).atan(), nn.RReLU),
    "branches": lambda: Staged(branching, nn.Tanh),
    "random branches": lambda: Staged(branching, nn.Tanh, lambda: nn.Dropout(0.2)),
    "loops": lambda: Staged(looping, nn.GELU, lambda: nn.Dropout(0.2)),
    "PyLayer": lambda: Staged(lambda f, x: Cubed.apply(f(x)), nn.GELU),
    "recompute": lambda: Staged(lambda f, x: f(recompute(f, x)), nn.GELU),
    "writes": lambda: Staged(writing, nn.GELU),
    "second derivative": lambda: Staged(penalised, nn.Tanh),
}


def in_turns(first):
    """Each model is fused in one test, and goes op by op in the other."""
    return list(zip(MODELS, itertools.cycle([first, not first])))


@pytest.fixture
def fusing(fuses):
    with flags(fusion_min_elements=1 << 14 if fuses else 1 << 40):
        yield


def peak_bytes(function):
    """Of tensors, and of the arena."""
    arena.release()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        function()
    events = [x for x in recording.profiler.kineto_results.events() if x.name() == "[memory]"]
    changes = (each.nbytes() for each in sorted(events, key=lambda each: each.start_ns()))
    return max(itertools.accumulate(changes), default=0) + arena.kept_bytes()


def gradients(model):
    found = [each.grad for each in model.parameters()]
    model.clear_gradients(False)
    return found


@pytest.mark.parametrize(("name", "fuses"), in_turns(True))
def test_a_forward_keeps_its_share_and_gives_the_same(name, fuses, fusing):
    model, x, found, kept = MODELS[name](), rows(), [], []
    for share in (None, 0.4):
        twin = captured(copy.deepcopy(model), memory_budget=share)
        paddle.seed(1)
        twin(x)  # Recording allocates too.
        spoil_arena()
        loss, size = bytes_left_by(lambda twin=twin: twin(x))
        loss.backward()
        kept.append(size)
        found.append([loss, gradients(twin), [*twin.state_dict().values()], paddle.rand([1])])
    assert_alike(*found, 1e-5)
    assert kept[1] <= 0.4 * kept[0] + ACTIVATION / 2  # The loss, and the generator's states.


@pytest.mark.parametrize(("name", "fuses"), in_turns(False))
def test_a_steps_peak_falls_and_it_trains_the_same(name, fuses, fusing):
    model, x, found, peaks = MODELS[name](), rows(), [], []
    for share in (None, 0.3):
        twin = copy.deepcopy(model)
        optimizer = paddle.optimizer.SGD(0.01, twin.parameters())

        def step(x, twin=twin, optimizer=optimizer):
            (loss := twin(x)).backward()
            optimizer.step()
            optimizer.clear_grad(False)
            return loss.detach()

        static = captured(step, memory_budget=share)
        paddle.seed(1)
        losses = [static(x)]
        peaks.append(peak_bytes(lambda static=static, losses=losses: losses.append(static(x))))
        found.append([losses, [*twin.state_dict().values()], paddle.rand([1])])
    assert_alike(*found, 1e-5)
    assert peaks[1] <= 0.8 * peaks[0]


@pytest.mark.parametrize(("workload", "dtype"), [("gpt", "bfloat16"), ("resnet", "float32")])
def test_a_network_gets_the_same_bits(workload, dtype, monkeypatch):
    size = workloads.GptSize(depth=3, width=32, heads=2, vocabulary=50, context=32)
    monkeypatch.setitem(paddle_api.MODELS, "gpt", lambda paddle: paddle_api.gpt(paddle, size))
    monkeypatch.setitem(paddle_api.MODELS, "resnet", lambda x: paddle_api.resnet(x, (8, 16, 32)))
    ids = paddle.randint(size.vocabulary, shape=[16, size.context + 1])
    images = paddle.randn([8, 3, 32, 32]), paddle.arange(8)
    found = []
    for share in (None, 0.3):
        paddle.seed(0)
        training = paddle_api.Training(paddle, workload, dtype, "step", share)
        for _ in range(2):
            training.step(*((ids[:, :-1], ids[:, 1:]) if workload == "gpt" else images))
        found.append([*training.model.state_dict().values()])
    assert_alike(*found, 0)


def test_a_loop_moves_a_norms_statistics_once_a_round():
    model, found = Staged(looping, lambda: nn.BatchNorm1D(WIDTH), nn.GELU, depth=1), []
    for share in (None, 0.6):
        twin = captured(copy.deepcopy(model), memory_budget=share)
        twin(rows(16)).backward()
        found.append([gradients(twin), [*twin.state_dict().values()]])
    assert_alike(*found, 1e-4)


def test_the_cheapest_goes_first():
    model = captured(Staged(plainly, nn.GELU), memory_budget=0.55)
    model(rows())
    repeated = [
        op.definition.name for op in model.forward.concrete_program.backward_program.global_block()
    ]
    assert repeated.count("gelu") >= 10 and "linear" not in repeated


def test_unknown_sizes_share_a_recording_and_its_budget():
    model, spec = MODELS["dropout"](), [paddle.static.InputSpec([None, WIDTH])]
    twins = [captured(copy.deepcopy(model), input_spec=spec, memory_budget=x) for x in (None, 0.3)]
    for count in (ROWS, 3 * ROWS + 1):
        found, kept, x = [], [], rows(count)
        for twin in twins:
            paddle.seed(1)
            loss, size = bytes_left_by(lambda twin=twin, x=x: twin(x))
            loss.backward()
            found.append([loss, gradients(twin)])
            kept.append(size)
        assert_alike(*found)
    assert kept[1] <= 0.3 * kept[0] and twins[1].forward.get_traced_count() == 1


def test_each_of_two_passes_is_within_the_budget():
    model, x, found, peaks = MODELS["residual"](), rows(), [], []

    def step(x):
        for half in x.chunk(2):
            model(half).backward()

    for share in (None, 0.3):
        static = captured(step, memory_budget=share)
        peaks.append(peak_bytes(lambda static=static: static(x)))
        found.append(gradients(model))
    assert_alike(*found)
    assert peaks[1] <= 0.7 * peaks[0]


def test_a_graph_can_be_kept_and_used_twice():
    model = captured(MODELS["dropout"](), memory_budget=0.3)
    loss = model(rows())
    first, second = (paddle.grad(loss, model.parameters(), retain_graph=True) for _ in range(2))
    assert_alike(first, second, 0)


def test_inputs_and_results_may_change_before_backward_as_they_may_without_a_budget():
    weight = paddle.randn([WIDTH])
    weight.stop_gradient = False

    def function(x):
        shown = x + weight
        return shown, (shown * 2).sin().sin().sin().sin().sum()

    found = []
    for static in (captured(function), captured(function, memory_budget=0.3)):
        with warnings.catch_warnings(action="ignore"):
            shown, total = static(x := rows())
        x.zero_(), shown.detach().zero_()
        found.append(paddle.grad(total, weight))
    assert_alike(*found)


def test_without_a_budget_what_is_cheaper_than_storing_is_not_stored():
    model, x = stack(3, lambda: nn.BatchNorm1D(WIDTH), nn.Hardswish), rows()
    static = captured(copy.deepcopy(model))
    static(x)
    y, size = bytes_left_by(lambda: static(x))
    assert size < 6.1 * ACTIVATION  # A product and an activation in each layer, but no norm.
    y.sin().sum().backward(), model(x).sin().sum().backward()
    assert_alike(gradients(static), gradients(model), 1e-3)


def test_a_budget_that_cannot_be_met_says_what_can_and_changes_nothing():
    model, x = stack(4, lambda: nn.BatchNorm1D(WIDTH)), rows()

    def step(x):
        y = model(x)
        y.take_along_axis(y.argsort(1), 1).sin().sum().backward()

    with pytest.raises(ValueError, match=r"memory_budget=0\.1 cannot be met") as raised:
        paddle.jit.to_static(step, memory_budget=0.1)(x)
    assert model[0].weight.grad is None and not model[1]._mean.any()
    least = float(re.search(r"is (\d\.\d+)", str(raised.value))[1])
    with pytest.raises(ValueError, match="cannot be met"):
        captured(step, memory_budget=least - 0.011)(x)
    with warnings.catch_warnings(action="ignore"):
        captured(step, memory_budget=least)(x)
    assert model[0].weight.grad is not None


def test_a_budget_so_small_that_the_peak_rises_again_names_a_better_one():
    with pytest.warns(UserWarning, match=r"holds 1\.\d+ at its peak. With memory_budget=0\.[23]"):
        captured(Staged(plainly, nn.Tanh), memory_budget=0)(rows())


def test_a_function_that_runs_eagerly_says_that_it_has_no_budget():
    static = paddle.jit.to_static(lambda x: x * float(x.numpy()[0]), memory_budget=0.5)
    with pytest.warns(UserWarning, match="eagerly, with no memory budget"):
        static(paddle.ones([1]))


@pytest.mark.parametrize(
    ("share", "error"),
    [
        (-0.1, ValueError),
        (30, ValueError),
        (np.nan, ValueError),
        ("1", TypeError),
        (True, TypeError),
    ],
)
def test_a_budget_is_a_share(share, error):
    with pytest.raises(error, match="memory_budget"):
        paddle.jit.to_static(memory_budget=share)


class Decorated(nn.Layer):
    @paddle.jit.to_static(memory_budget=0.5)
    def forward(self, x):
        return x.sin().sin().sin().sin().sin()


def test_the_budget_goes_with_methods_copies_pickles_and_callers():
    x, layer = rows(), captured(stack(3, nn.GELU), memory_budget=0.5)
    x.stop_gradient = False
    twins = copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), captured(layer), Decorated()
    outer = (captured(nn.Sequential(each)) for each in (layer, Decorated()))
    for each in (*twins, *outer):
        each(x)
        assert any(
            op.origin.is_pinned
            for op in each.forward.concrete_program.backward_program.global_block()
        )


def test_no_op_that_talks_to_other_ranks_runs_twice():
    collectives = [each for each in OPS.values() if {"group", "receipt"} & set(each.parameters)]
    assert OPS["all_reduce_"] in collectives and OPS["sync_batch_norm_"] in collectives
    for each in collectives:
        op = Operation(each, [None] * len(each.parameters), Outcome(), Origin())
        # That one is a view, and only its gradient is a collective.
        assert not only_computes(op, may_draw=True) or each.name == "shared_input", each


def test_a_loop_that_is_computed_again_keeps_its_checks():
    checked = defined(  # pytest rewrites the assertions of this file.
        "def f(x):\n"
        "    for _ in range(3 + (x.sum() > 1e9).astype('int64')):\n"
        "        x = x.sin().exp().cos() * x\n"
        "        assert x.max() < 100, 'too large'\n"
        "    return x.sum()\n"
    )
    static = paddle.jit.to_static(checked, full_graph=True, memory_budget=0.5)
    (x := paddle.rand([64, 64])).stop_gradient = False
    np.testing.assert_allclose(*(paddle.grad(f(x), x)[0] for f in (static, checked)), atol=1e-6)
    with pytest.raises(AssertionError, match="too large"):
        static(x * 1e4)
