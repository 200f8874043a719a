"""Replay against no replay. Without a GPU, `support.stand_in_graphs` acts CUDA's part."""

import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock as paddle
from benchmarks import paddle_api, workloads
from oarlock import nn
from oarlock.compiler.codegen import Code
from oarlock.compiler.replay import pool
from oarlock.core import deferred_errors, flags, graph_memory, names, transfers
from oarlock.core.access import replace_data, unwrap
from oarlock.core.errors import OarlockWarning
from oarlock.distributed.fleet.utils import recompute
from oarlock.inference import Config, create_predictor
from support.capturing import captured, marked_line
from support.serving import saved
from support.stand_in_graphs import StandInGraphs
from support.training import scaled_step

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F, aten = nn.functional, torch.ops.aten
# A plain run, and then the capture.
BEFORE_REPLAY = 2


@pytest.fixture(autouse=True)
def graphs(device, monkeypatch):
    """The stand-in, or None on a GPU."""
    if device.type not in ("cpu", "cuda"):
        pytest.skip("only CUDA and ROCm devices have graphs")
    monkeypatch.setattr(flags.CUDA_GRAPH, "value", True)
    monkeypatch.setattr(flags.EMBEDDING_DETERMINISTIC, "value", 1)
    monkeypatch.setattr(pool, "PLAIN_RUNS", 1)
    monkeypatch.setattr(
        deferred_errors, "CHECKED_AT_ONCE", () if device.type == "cpu" else ("cpu",)
    )
    monkeypatch.setattr(deferred_errors, "_ledgers", {})
    monkeypatch.setattr(graph_memory, "releasers", [])
    pool.pool_of.cache_clear()
    yield StandInGraphs(monkeypatch) if device.type == "cpu" else None
    graph_memory.release()
    pool.pool_of.cache_clear()


@pytest.fixture
def stand_in(graphs):
    return graphs or pytest.skip("this looks inside the stand-in")


@pytest.fixture
def plain_ops(monkeypatch):
    """For what does not depend on the kernels. Triton's interpreter is slow."""
    monkeypatch.setattr(flags.USE_TRITON, "value", False)
    monkeypatch.setattr(flags.FUSION, "value", False)


def is_replayed(function):
    why = function.concrete_program.why_not_replayed
    assert why is None or not flags.CUDA_GRAPH.value, why


def assert_same_with_replay(scenario, tolerance=0.0):
    """`scenario()` gives tensors, which are read only once both runs are over."""
    found = []
    for is_on in (True, False):
        flags.CUDA_GRAPH.set(is_on)
        paddle.seed(0)
        with names.guard():
            found.append([*scenario(), paddle.rand([2])])
    for at, pair in enumerate(zip(*found, strict=True)):
        ours, theirs = (each.astype("float32").numpy() for each in pair)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=f"tensor {at}")
    return found[0][:-1]


def batch(index, rows=4):
    random = np.random.default_rng(index)
    x, labels = random.standard_normal((rows, 8), np.float32), random.integers(4, size=rows)
    return paddle.to_tensor(x), paddle.to_tensor(labels)


class Training:
    def __init__(self, model=None, rate=0.05):
        self.model = model or nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))
        self.optimizer = paddle.optimizer.AdamW(rate, parameters=self.model.parameters())
        self.step = captured(self._step)

    def _step(self, x, labels):
        loss = F.cross_entropy(self.model(x), labels)  # here
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def run(self, count=BEFORE_REPLAY + 2):
        losses = [self.step(*batch(index)) for index in range(count)]
        is_replayed(self.step)
        return losses

    def state(self):
        return [each.clone() for each in self.model.state_dict().values()]


# The numbers


def test_a_language_model_trains_alike_as_the_rate_and_scale_change_and_steps_are_skipped(device):
    size = workloads.GptSize(depth=2, width=256, heads=4, vocabulary=1000, context=128)
    if device.type == "cpu":
        size = workloads.GptSize(depth=0, width=16, heads=1, vocabulary=32, context=4)

    def scenario():
        model = paddle_api.gpt(paddle, size)
        schedule = paddle.optimizer.lr.ExponentialDecay(0.002, 0.7)
        clip = nn.ClipGradByGlobalNorm(1.0)
        optimizer = paddle.optimizer.AdamW(schedule, parameters=model.parameters(), grad_clip=clip)
        paddle.amp.decorate(model, optimizer, "O2", "float16")
        scaler = paddle.amp.GradScaler(init_loss_scaling=64.0, incr_every_n_steps=2)

        @captured
        def step(ids, weight):
            with paddle.amp.auto_cast(level="O2", dtype="float16"):
                loss = F.cross_entropy(model(ids[:, :-1]), ids[:, 1:])
            scaled_step(scaler, optimizer, loss * weight)
            schedule.step()
            return loss

        losses, skips, scales = [], [], []
        for weight in (1.0, 1.0, 1.0, 1e30, 1.0, 1.0):
            ids = paddle.randint(size.vocabulary, shape=[2, size.context + 1])
            losses.append(step(ids, paddle.to_tensor(weight)))
            skips.append(scaler.last_step_skipped)
            scales.append(scaler.state_dict()["scale"].item())
        is_replayed(step)
        assert skips == [False, False, False, True, False, False]
        assert scales == [64, 128, 128, 64, 64, 128]
        return [*losses, *model.parameters()]

    # A GPU's attention sums its gradient in no fixed order.
    assert_same_with_replay(scenario, 0.0 if device.type == "cpu" else 5e-3)


def test_each_replay_draws_the_next_numbers_and_recomputes_with_the_same():
    def scenario():
        weight = paddle.create_parameter(
            [64], "float32", default_initializer=nn.initializer.Constant(1)
        )

        @captured
        def step():
            dropped = recompute(F.dropout, weight)
            (F.dropout(dropped).sum() * 0 + dropped.sum()).backward()
            gradient = weight.grad.clone()
            weight.clear_gradient()
            return dropped.detach(), gradient

        found = [step() for _ in range(BEFORE_REPLAY + 2)]
        paddle.seed(0)
        found.append(step())
        is_replayed(step)
        assert all(dropped.tolist() == gradient.tolist() for dropped, gradient in found)
        assert len({str(dropped.tolist()) for dropped, _ in found[:-1]}) == len(found) - 1
        return [dropped for dropped, _ in found]

    assert_same_with_replay(scenario)


def test_loaded_state_and_a_set_rate_reach_the_graph(plain_ops):
    def scenario():
        training = Training()
        losses = training.run(BEFORE_REPLAY + 1)
        weights = {k: v.clone() for k, v in training.model.state_dict().items()}
        moments = {k: v.clone() for k, v in training.optimizer.state_dict().items()}
        losses += training.run(1)
        training.model.set_state_dict(weights)
        training.optimizer.set_state_dict(moments)
        losses.append(training.step(*batch(0)))
        assert losses[-1].item() == losses[-2].item()
        training.optimizer.set_lr(0.5)
        return [*losses, *training.run(BEFORE_REPLAY + 1), *training.state()]

    assert_same_with_replay(scenario)


def test_swapped_storage_is_followed_and_the_old_is_left_alone(plain_ops):
    def scenario():
        training = Training()
        training.run()
        weight = training.model[0].weight
        old = unwrap(weight).detach()
        before = old.clone()
        replace_data(weight, old * 2)
        losses = training.run()
        assert torch.equal(old, before)
        replace_data(weight, old)
        return [*losses, *training.run(1), *training.state()]

    assert_same_with_replay(scenario)


def test_gradients_accumulate_and_those_that_are_kept_stay(plain_ops):
    def scenario():
        training, kept = Training(), []
        accumulate = captured(lambda x, y: F.cross_entropy(training.model(x), y).backward())
        update = captured(lambda: training.optimizer.step())
        for cycle in range(BEFORE_REPLAY + 1):
            accumulate(*batch(3 * cycle))
            held = training.model[0].weight.grad
            for part in (1, 2):
                accumulate(*batch(3 * cycle + part))
            assert held is training.model[0].weight.grad
            update()
            kept.append(held)
            training.optimizer.clear_grad(set_to_zero=False)
        is_replayed(accumulate)
        is_replayed(update)
        return [*kept, *training.state()]

    assert_same_with_replay(scenario)


def test_a_convolutional_network_keeps_its_running_statistics():
    def scenario():
        layers = nn.Conv2D(2, 4, 1), nn.BatchNorm2D(4), nn.ReLU(), nn.AdaptiveAvgPool2D(1)
        training = Training(nn.Sequential(nn.Unflatten(1, [2, 2, 2]), *layers, nn.Flatten()))
        return [*training.run(), *training.state()]

    assert_same_with_replay(scenario, 1e-4)


def test_arguments_of_any_layout_are_read_and_written_in_place(plain_ops):
    def scenario():
        @captured
        def add(into, part, spread):
            into.add_(spread)
            part.scale_(2.0)
            return into * 3, spread.t()

        found = []
        for _ in range(BEFORE_REPLAY + 1):
            table, spread = paddle.rand([3, 8]), paddle.rand([1, 3]).expand([4, 3])
            found += [table, *add(table[:, ::2].t(), table[0], spread)]
        is_replayed(add)
        return found

    assert_same_with_replay(scenario)


def test_autograd_hears_of_what_a_replay_wrote(plain_ops):
    training = Training()
    training.run()
    pending = training.model(batch(0)[0]).sum()
    training.run(1)
    with pytest.raises(RuntimeError, match=r"in-?place"):
        pending.backward()


@pytest.mark.parametrize("bad, error", [((9, 0), "9"), ((-1, 0), "-1"), ((0, 4), "label.* 4")])
def test_an_id_or_a_label_out_of_range_is_raised_by_the_next_read_and_moves_no_weight(bad, error):
    training = Training(nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 4)))

    def step(first_id, first_label):
        return training.step(paddle.to_tensor([first_id, 1]), paddle.to_tensor([first_label, 1]))

    for _ in range(BEFORE_REPLAY):
        step(0, 0)
    before = training.state()
    loss = step(*bad)
    is_replayed(training.step)
    with pytest.raises((ValueError, IndexError), match=error) as raised:
        loss.item()
    assert f"{marked_line(Training._step)}." in raised.value.__notes__[0]
    assert all(map(paddle.equal_all, before, training.state()))
    assert step(0, 0).item() > 0 and not any(map(paddle.equal_all, before, training.state()))


def test_a_static_program_is_replayed(graph, plain_ops):
    x = paddle.static.data("x", [-1, 8])
    loss = paddle.static.nn.fc(x, 4).square().mean()
    paddle.optimizer.SGD(0.1).minimize(loss)
    executor = paddle.static.Executor()

    def scenario():
        executor.run(paddle.static.default_startup_program())
        feeds = [{"x": np.full((2, 8), at / 4, np.float32)} for at in range(5)]
        return [executor.run(feed=x, fetch_list=[loss])[0].item() for x in feeds]

    paddle.seed(0)
    losses = scenario()
    (plan,) = paddle.static.default_main_program().plans.values()
    assert plan.replayer.why_not is None
    flags.CUDA_GRAPH.set(False)
    paddle.seed(0)
    assert losses == scenario()


def gpu_predictor(layer, folder, device):
    config = Config(*saved(layer, folder, [None, 8]))
    if device.type == "cuda":
        config.enable_use_gpu(100, device.index)
    return create_predictor(config)


def test_a_predictor_keeps_each_output_and_serves_other_sizes(device, tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "PLAIN_RUNS", 3)
    layer = Training().model
    predictor = gpu_predictor(layer, tmp_path, device)
    inputs = [batch(index, rows=2 + index % 2)[0] for index in range(12)]
    outputs = [predictor.run([x])[0] for x in inputs]
    assert predictor.why_not_replayed is None
    handle = predictor.get_output_handle(predictor.get_output_names()[0])
    twin = predictor.clone()
    twin.run([inputs[1]])
    assert twin.why_not_replayed is None
    np.testing.assert_array_equal(handle.copy_to_cpu(), outputs[-1].numpy())
    for x, output in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(output.numpy(), layer(x).numpy(), atol=1e-5)


def test_clones_on_threads_get_their_own_results(device, tmp_path, plain_ops):
    layer, errors = Training().model, {}
    first = gpu_predictor(layer, tmp_path, device)

    def serve(predictor, index):
        x = batch(index)[0]
        errors[index] = max(
            (predictor.run([x])[0] - layer(x)).abs().max().item() for _ in range(30)
        )

    threads = [threading.Thread(target=serve, args=(first.clone(), at)) for at in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    assert len(errors) == 3 and max(errors.values()) < 1e-5
    assert first.why_not_replayed is None


# The schedule


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.calls.add(func.overloadpacket)
        return func(*args, **kwargs or {})


def test_between_two_steps_only_the_batch_the_rate_and_the_loss_move(stand_in, monkeypatch):
    schedule = paddle.optimizer.lr.ExponentialDecay(0.05, 0.9)
    training = Training(rate=schedule)
    training.run(BEFORE_REPLAY + 1)
    (graph,), batches = stand_in.alive, [batch(5), batch(6)]
    assert any("update" in str(each.kernel.__name__) for each in graph.launches)
    # Nothing that a cache could drop is needed, and no Python of the program is.
    transfers._sent_lately.cache_clear()
    with monkeypatch.context() as patch, Kernels() as outside:
        patch.setattr(Code, "run", None)
        for each in batches:
            schedule.step()
            training.step(*each)
    assert outside.calls == {aten.detach, aten.full, aten.copy_, aten.new_empty_strided}
    assert (graph.replays, stand_in.captures) == (3, 1)

    launches = [each.signature() for each in graph.launches]
    del graph
    paddle.device.cuda.empty_cache()
    assert not stand_in.alive
    training.run(6)
    (graph,) = stand_in.alive
    assert [each.signature() for each in graph.launches] == launches


def test_a_graph_outlives_its_region_s_plans(monkeypatch):
    monkeypatch.setattr("oarlock.compiler.regions._MOST_SCHEDULES", 2)

    def over_rows(x):  # Each plan has the count as a constant.
        return (x * 2).sum(1) + paddle.shape(x * 3)[0].astype("float32")

    static = captured(over_rows, input_spec=[paddle.static.InputSpec([None, 8])])
    for rows in (2, 2, 3, 4, 5, 2):
        x = batch(rows, rows)[0]
        gc.collect()
        np.testing.assert_allclose(static(x).numpy(), over_rows(x).numpy(), atol=1e-5)
    is_replayed(static)


# What is not replayed


def branching(x):
    if x.sum() > 0:  # here
        return x * 2
    return x


def selecting(x):
    return paddle.masked_select(x, x > 0).sum()  # here


def seeded(x):
    return x + paddle.uniform([8], seed=7)  # here


def counting(x):
    return paddle.unique(x.round()).sum()  # here


@pytest.mark.parametrize(
    "function, why",
    [
        (branching, "reads a value on the host"),
        (selecting, "has a result whose size depends on data"),
        (seeded, "a seed of its own"),
        (counting, "has a result whose size depends on data"),
    ],
)
def test_what_the_host_must_see_runs_normally_and_says_why(function, why, plain_ops):
    static = captured(function)
    for index in range(8):
        x = batch(index)[0]
        assert static(x).tolist() == function(x).tolist()
    found = static.concrete_program.why_not_replayed
    assert marked_line(function) in found
    assert why in found or "reads a value" in found  # A GPU may report its wait first.


def test_a_sparse_gradient_and_an_outer_backward_say_why(plain_ops):
    training = Training(nn.Embedding(4, 4, sparse=True))
    for index in range(4):
        training.step(batch(index)[1], batch(index)[1])
    assert "sparse gradient" in training.step.concrete_program.why_not_replayed
    forward = captured(nn.Linear(8, 4).forward)
    for index in range(4):
        forward(batch(index)[0]).sum().backward()
    assert "backward()" in forward.concrete_program.why_not_replayed
    flags.CUDA_GRAPH.set(False)
    forward(batch(0)[0])
    assert "FLAGS_use_cuda_graph" in forward.concrete_program.why_not_replayed


@pytest.mark.parametrize("is_a_wait", [False, True])
def test_a_failed_capture_warns_once_and_changes_nothing(is_a_wait, monkeypatch, plain_ops):
    run = Code.run

    def failing(code, inputs, store=None):
        results = run(code, inputs, store)
        if pool.pool_of(results[0].device).graphs.is_capturing():
            results[0].item() if is_a_wait else 1 / 0
        return results

    def scenario():
        training = Training(nn.Sequential(nn.Dropout(0.2), nn.Linear(8, 4)))
        return [*(training.step(*batch(index)) for index in range(8)), *training.state()]

    with (
        monkeypatch.context() as patch,
        pytest.warns(OarlockWarning, match="capture failed") as told,
    ):
        patch.setattr(Code, "run", failing)
        assert_same_with_replay(scenario)
    assert sum(each.category is OarlockWarning for each in told) == 1
    flags.CUDA_GRAPH.set(True)
    Training().run()


# Memory


def doubling():
    return captured(lambda x: x * 2, input_spec=[paddle.static.InputSpec([None, 8])])


def test_many_shapes_get_a_bounded_number_of_graphs(stand_in, monkeypatch, plain_ops):
    monkeypatch.setattr(pool, "_IDLE_CALLS", 400)
    double = doubling()
    for rows in [*range(1, 61)] * 4:
        assert double(paddle.ones([rows, 8])).sum().item() == 16 * rows
    assert len(stand_in.alive) == stand_in.captures == pool.MOST_GRAPHS
    assert "graphs in use" in double.concrete_program.why_not_replayed
    for _ in range(500):
        double(paddle.ones([60, 8]))
    is_replayed(double)
    assert len(stand_in.alive) == pool.MOST_GRAPHS


def test_graphs_give_way_when_memory_is_short(stand_in, plain_ops):
    double, stand_in.capacity = doubling(), 20_000
    for rows in [*range(100, 140)] * 30:
        double(paddle.ones([rows, 8]))
        assert stand_in.usage().reserved <= stand_in.capacity / 2
    assert stand_in.captures <= 40 * 3


def test_a_graph_s_products_outlive_another_graph(cuda):
    """Deep products are split, and their parts are summed in cuBLAS's workspace."""
    x = paddle.ones([16, 1 << 16], "bfloat16")
    kept, dropped = (paddle.jit.to_static(lambda x: x @ x.T, full_graph=True) for _ in range(2))
    for _ in range(BEFORE_REPLAY + 1):
        kept(x), dropped(x)
    is_replayed(dropped)
    del dropped
    gc.collect()
    torch.cuda.empty_cache()
    bystander = paddle.zeros([1 << 23])
    assert (kept(x) == 1 << 16).all() and not bystander.any()
    is_replayed(kept)


def test_a_graph_goes_with_its_function(stand_in, plain_ops):
    training = Training()
    training.run()
    weight = weakref.ref(training.model[0].weight)
    del training
    gc.collect()
    assert not stand_in.alive and weight() is None
