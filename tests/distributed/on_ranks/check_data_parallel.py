import contextlib
import copy

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.kernels import exchange
from support.replicas import Reentrant, Run, assert_same_on_all_ranks, flattened, own_part


def gradients(model):
    return flattened(each.grad for each in model.parameters())


def assert_close(ours, theirs, tolerance=2e-6):
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_moved_alike(run, alone, tolerance):
    """By the distance travelled, which one element's rounding does not decide."""
    start = Run("alone", run.half).weights()
    assert (run.weights() - alone.weights()).norm() < tolerance * (alone.weights() - start).norm()
    assert_same_on_all_ranks(run.weights())


@pytest.mark.parametrize("how", ["replicated", "sharded"])
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 2e-4),
        ({"kind": "Momentum"}, 1e-5),
        ({"sparse": True, "lazy_mode": True}, 2e-4),
        ({"half": "float16"}, 1e-2),
        ({"half": "float16", "kind": "Momentum", "master_grad": True, "sparse": True}, 1e-2),
        ({"half": "bfloat16", "kind": "Momentum"}, 5e-2),
    ],
    ids=str,
)
def test_equals_one_process_on_the_joined_batch(how, options, tolerance, rank):
    run, alone = Run(how, **options), Run("alone", **options)
    for step in range(6):
        overflows = step == 2 and "half" in options
        run.step(*run.batch(step), np.inf if overflows and rank == 1 else 1.0)
        alone.step(*alone.batch(step), np.inf if overflows else 1.0)
        assert run.scaler.last_step_skipped == alone.scaler.last_step_skipped == overflows
    assert_moved_alike(run, alone, tolerance)
    assert run.scaler.state_dict() == alone.scaler.state_dict()


def test_gradients_are_the_mean_and_big_enough_to_be_clipped():
    run, alone = Run("replicated"), Run("alone")
    for step in range(3):
        for each in (run, alone):
            each.loss(*each.batch(step)).backward()
        assert_close(gradients(run.model), gradients(alone.model))
    assert gradients(alone.model).norm() > 2


@pytest.mark.parametrize("how", ["replicated", "sharded"])
@pytest.mark.parametrize("unscales_first", [False, True])
def test_ranks_agree_about_an_overflow_that_one_has(how, unscales_first, rank):
    """Pitfall 30."""
    run = Run(how, "float16").train([0])
    for parameter in (run.net.table.weight, run.net.head.bias):
        before = run.weights()
        run.scaler.scale(run.loss(*run.batch(1))).backward()
        if rank == 0:
            parameter.grad[-1] = np.inf
        if unscales_first:
            run.scaler.unscale_(run.optimizer)
        run.update()
        assert run.scaler.last_step_skipped and torch.equal(run.weights(), before)
    run.train([2])
    assert not run.scaler.last_step_skipped and run.scaler.state_dict()["scale"] == 64
    assert_same_on_all_ranks(run.weights())


def test_the_warning_about_endless_skips_says_which_rank_is_not_at_fault(rank):
    run = Run("replicated", "float16")
    run.scaler.set_init_loss_scaling(1)
    culprit = "another process" if rank else run.net.head.bias.name
    with pytest.warns(UserWarning, match=f"in the gradients of {culprit}"):
        for _ in range(5):
            run.scaler.scale(run.loss(*run.batch(0))).backward()
            run.net.head.bias.grad[0] = 0 if rank else np.inf
            run.update()


def test_rounding_noise_does_not_pull_replicas_apart(rank, folder):
    """Pitfall 31. Each rank has a seed of its own. Shards cannot part, as they copy their rows."""
    options = {"half": "bfloat16", "moment_dtype": "int8", "master_weights": "stochastic"}
    run = Run("replicated", **options).train(range(100))
    assert_same_on_all_ranks(run.weights())
    dist.save_state_dict(run.state(), folder)
    resumed = Run("replicated", **options).resume(folder)
    paddle.seed(100 + rank)
    assert torch.equal(resumed.train(range(3)).weights(), run.train(range(3)).weights())
    assert_same_on_all_ranks(resumed.weights())


@pytest.mark.parametrize("holds_back", [False, True])
def test_buckets_leave_while_backward_runs(holds_back, monkeypatch):
    run, events = Run("by hand"), []
    run.model = paddle.DataParallel(run.net, None, 1, 0.001, holds_back, dist.new_group())
    run.train([0])
    start = exchange.Averaging
    monkeypatch.setattr(exchange, "Averaging", lambda *a: events.append("sent") or start(*a))
    run.net.table.weight.register_hook(lambda _: events.append("table"))
    run.train([1])
    assert events == (["table", "sent", "sent"] if holds_back else ["sent", "table", "sent"])


def test_no_sync_accumulates_and_the_next_backward_averages(rank):
    run, alone = Run("replicated").train([5]), Run("alone").train([5])
    with run.model.no_sync():
        run.loss(*run.batch(0)).backward()
    dist.all_gather_object(norms := [], gradients(run.model).norm().item())
    assert len(set(norms)) == len(norms)
    run.loss(*run.batch(1)).backward()
    for step in (0, 1):
        alone.loss(*alone.batch(step)).backward()
    assert_close(gradients(run.model), gradients(alone.model), 1e-4)


@pytest.mark.parametrize("captures", [False, True])
def test_averaging_by_hand(captures):
    run, alone = Run("replicated", sparse=True), Run("alone", sparse=True)
    parameters = run.model.parameters()

    def backward(ids, labels):
        with run.model.no_sync():
            run.loss(ids, labels).backward()
            for part in [parameters] if captures else [parameters[:2], parameters[2:]]:
                fleet.utils.hybrid_parallel_util.fused_allreduce_gradients(part, None)

    (paddle.jit.to_static(backward, full_graph=True) if captures else backward)(*run.batch(0))
    alone.loss(*alone.batch(0)).backward()
    assert_close(gradients(run.model), gradients(alone.model))
    assert run.net.table.weight.grad.rows() == sorted(set(alone.net.table.weight.grad.rows()))


class Experts(nn.Layer):
    """A choice is a way to use one of its tables, or None."""

    def __init__(self):
        super().__init__()
        self.tables = nn.LayerList(nn.Embedding(6, 40) for _ in range(4))
        self.bias = self.create_parameter([1])

    def forward(self, choices, row):
        total = self.bias.sum()
        for table, sparse in zip(self.tables, choices, strict=True):
            if sparse is not None and not table.weight.stop_gradient:
                found = nn.functional.embedding(
                    paddle.to_tensor([row]), table.weight, sparse=sparse
                )
                total = total + found.square().sum()
        return total


def test_any_pattern_of_unused_sparse_frozen_and_accumulated_gradients(rank, size):
    model = paddle.DataParallel(Experts(), None, 0.001, 0.001)
    alone, rng = copy.deepcopy(model._layers), np.random.default_rng(0)
    for step in range(40):
        frozen = rng.random(4) < 0.15
        for each in (model._layers, alone):
            for table, is_frozen in zip(each.tables, frozen, strict=True):
                table.weight.stop_gradient = bool(is_frozen)
        for is_last in (False, True)[step % 2 :]:
            choices = rng.choice([None, True, False], (size, 4), p=[0.6, 0.2, 0.2])
            with contextlib.nullcontext() if is_last else model.no_sync():
                model(choices[rank], rank).backward()
            (sum(alone(choices[each], each) for each in range(size)) / size).backward()
        for ours, theirs in zip(model.parameters(), alone.parameters(), strict=True):
            assert (ours.grad is None) == (theirs.grad is None)
            if theirs.grad is not None:
                assert ours.grad.is_selected_rows() == theirs.grad.is_selected_rows()
                assert_close(flattened([ours.grad]), flattened([theirs.grad]))
        for each in (model, alone):
            each.clear_gradients(set_to_zero=step % 3 == 0)


def test_a_failed_backward_spoils_no_later_one():
    run, alone = Run("replicated"), Run("alone")
    run.loss(*run.batch(0)).backward()
    hook = run.net.table.weight.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run.loss(*run.batch(1)).backward()
    hook.remove()
    run.model.clear_gradients()
    for each in (run, alone):
        each.loss(*each.batch(2)).backward()
    assert_close(gradients(run.model), gradients(alone.model))


@pytest.mark.parametrize("again", [lambda f, x: Reentrant.apply(x, f), fleet.utils.recompute])
def test_a_shared_layer_that_backward_runs_again(again, rng):
    model = paddle.DataParallel(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), None, 1e-5, 1e-5)
    alone, (first, second) = copy.deepcopy(model._layers), model._layers
    for x in rng.standard_normal((2, 6, 4), "float32"):
        hidden = second(first(paddle.to_tensor(own_part(x))))
        second(again(second, hidden)).square().mean().backward()
        alone[1](alone[1](alone(paddle.to_tensor(x)))).square().mean().backward()
        assert_close(gradients(model), gradients(alone), 1e-5)


@pytest.mark.parametrize("what", ["model", "wrapper"])
def test_a_captured_model(what):
    run, alone = Run("replicated"), Run("alone")
    captured = paddle.jit.to_static(run.net if what == "model" else run.model, full_graph=True)
    assert_moved_alike(run.train(range(3)), alone.train(range(3)), 2e-4)
    assert captured.forward.get_traced_count() == 1


@pytest.mark.parametrize(
    ("how", "options"), [("replicated", {"sparse": True}), ("sharded", {"half": "float16"})]
)
def test_a_captured_step(how, options, rank):
    run, eager = Run(how, **options), Run(how, **options)
    captured = paddle.jit.to_static(run.step, full_graph=True)
    for step in range(5):
        overflows = step == 3 and "half" in options
        factor = paddle.to_tensor(np.inf if overflows and rank == 0 else 1.0)
        captured(*run.batch(step), factor)
        eager.step(*eager.batch(step), factor)
        assert run.scaler.last_step_skipped == overflows
    assert_moved_alike(run, eager, 1e-2 if "half" in options else 2e-4)
    assert captured.get_traced_count() <= 3


def test_one_rank_may_run_eagerly_the_step_that_the_others_capture(rank):
    """As happens when only its batch leads to a line that cannot be captured."""
    run, alone = (Run(how, sparse=True, grad_clip=None) for how in ("replicated", "alone"))
    captured = paddle.jit.to_static(run.step, full_graph=True)
    for step in range(3):
        (run.step if rank == step else captured)(*run.batch(step))
    assert_moved_alike(run, alone.train(range(3)), 2e-4)


def test_a_captured_backward_heeds_no_sync(rank, size):
    layer = nn.Linear(1, 1, bias_attr=False)
    backward = paddle.jit.to_static(lambda x: layer(x).sum().backward(), full_graph=True)

    def gradient():
        layer.clear_gradients(set_to_zero=False)
        backward(paddle.to_tensor([[float(rank)]]))
        return layer.weight.grad.item()

    assert gradient() == rank
    model = paddle.DataParallel(layer)
    assert gradient() == pytest.approx((size - 1) / 2)
    with model.no_sync():
        assert gradient() == rank


def test_a_captured_backward_refuses_ranks_that_differ(rank):
    model = paddle.DataParallel(Experts())
    choices = [False, False if rank else None, None, None]
    backward = paddle.jit.to_static(lambda: model(choices, 0).backward(), full_graph=True)
    with pytest.raises(ValueError, match="gradients for different parameters"):
        backward()


def test_models_that_differ_are_refused(rank):
    with pytest.raises(ValueError, match=r"rank 0 has weight: .*\[2, 1\], where rank 1 has"):
        paddle.DataParallel(nn.Linear(2, 1 + rank))


@pytest.mark.parametrize("captures", [False, True])
def test_a_parameter_that_is_added_after_wrapping_is_refused(captures):
    model = paddle.DataParallel(layer := nn.Linear(2, 1))
    nn.utils.weight_norm(layer)

    def backward():
        layer(paddle.ones([1, 2])).backward()

    with pytest.raises(RuntimeError, match=r"weight_. joined the model after"):
        (paddle.jit.to_static(backward, full_graph=True) if captures else backward)()
    model = paddle.DataParallel(layer)
    backward()
    assert_same_on_all_ranks(gradients(model))


def test_a_parameter_that_asks_not_to_be_averaged_is_refused():
    layer = nn.Linear(1, 1)
    layer.bias.no_sync = True
    with pytest.raises(NotImplementedError, match="has no_sync set"):
        paddle.DataParallel(layer)


def test_a_model_without_values_is_refused():
    with pytest.raises(ValueError, match="no values yet"):
        paddle.DataParallel(nn.Linear(1, 1).to("meta"))


def test_a_copy_of_the_wrapper_averages_on_its_own(rank, size):
    model = paddle.DataParallel(nn.Linear(1, 1))
    twin = copy.deepcopy(model)
    twin(paddle.to_tensor([[float(rank)]])).backward()
    assert twin._layers.weight.grad.item() == pytest.approx((size - 1) / 2)
    assert model._layers.weight.grad is None


def test_replicas_in_a_smaller_group(rank, size):
    pair = dist.new_group([size - 2, size - 1])
    if not pair.is_member():
        with pytest.raises(ValueError, match="not in the group"):
            paddle.DataParallel(nn.Linear(1, 1), group=pair)
        return
    layers = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(rank + 1)), nn.SyncBatchNorm(1))
    paddle.DataParallel(layers, group=pair)(paddle.to_tensor([[float(rank)]]))
    assert layers[1]._mean.item() == pytest.approx(0.1 * (size - 1) * (size - 1.5))


def test_fleet(rank, size):
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"dp_degree": size}
    fleet.init(is_collective=True, strategy=strategy)
    axes = fleet.get_hybrid_communicate_group()
    assert (axes.get_data_parallel_rank(), axes.get_data_parallel_world_size()) == (rank, size)
    assert axes.get_model_parallel_group().ranks == [rank] == [fleet.worker_index()]
    run, alone = Run("by fleet", "float16"), Run("alone", "float16")
    run.model = fleet.distributed_model(run.net)
    run.optimizer = fleet.distributed_optimizer(run.optimizer)
    run.scaler = fleet.distributed_scaler(run.scaler)
    assert_moved_alike(run.train(range(3)), alone.train(range(3)), 1e-2)


# SyncBatchNorm


@pytest.mark.parametrize(
    ("data_format", "dtype", "captures", "tolerance"),
    [
        ("NCHW", "float32", False, 2e-3),
        ("NHWC", "float32", True, 2e-3),
        ("NCHW", "float16", False, 2e-2),
    ],
)
def test_sync_batch_norm_uses_the_joined_batch(
    data_format, dtype, captures, tolerance, rank, size, rng
):
    """The batches differ in size, a third rank's is empty, and the mean dwarfs the spread."""
    offset = 1000 if dtype == "float32" else 1
    x, seed = (rng.standard_normal((7, 3, 3, 3)).astype(dtype) + by for by in (offset, 0))
    own = slice(*[0, 2, 7, 7][rank : rank + 2])
    layer = nn.SyncBatchNorm(
        3, weight_attr=nn.initializer.Assign([1.0, 2, -3]), data_format=data_format
    )
    model = paddle.DataParallel(layer)
    model = paddle.jit.to_static(model, full_graph=True) if captures else model
    result = model(part := paddle.to_tensor(x[own], stop_gradient=False))
    result.backward(paddle.to_tensor(seed[own]))

    axis = data_format.index("C")
    reference = torch.nn.BatchNorm2d(3, dtype=torch.float64)
    reference.weight.data = layer.weight._data.detach().double()
    whole = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = reference(whole.movedim(axis, 1)).movedim(1, axis)
    expected.backward(torch.tensor(seed).double())
    variance, mean = torch.var_mean(whole.movedim(axis, 0).flatten(1), 1, correction=0)
    assert result.dtype is part.dtype
    for ours, theirs in [
        (result, expected[own]),
        (part.grad, whole.grad[own]),
        (layer.weight.grad, reference.weight.grad / size),
        (layer.bias.grad, reference.bias.grad / size),
        (layer._mean, 0.1 * mean),
        (layer._variance, 0.9 + 0.1 * variance),
    ]:
        assert_close(flattened([ours]), theirs.detach().flatten(), tolerance)


def test_a_converted_network_trains_as_one_process_does(rng):
    alone = nn.Sequential(
        nn.Conv2D(2, 4, 3), nn.BatchNorm(4, "relu"), nn.Conv2D(4, 2, 1), nn.BatchNorm2D(2)
    )
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(alone))
    model = paddle.DataParallel(converted, None, 1e-5, 1e-5)
    alone.set_state_dict(model.state_dict())
    optimizers = [paddle.optimizer.SGD(0.1, each.parameters()) for each in (model, alone)]
    for x in rng.standard_normal((3, 6, 2, 5, 5), "float32"):
        for each, optimizer, part in zip((model, alone), optimizers, (own_part(x), x), strict=True):
            paddle.sin(each(paddle.to_tensor(part))).mean().backward()
            optimizer.step()
            optimizer.clear_grad()
    assert_close(flattened(model.parameters()), flattened(alone.parameters()), 1e-5)
