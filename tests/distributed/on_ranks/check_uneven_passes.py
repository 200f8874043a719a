"""Ranks whose backward passes differ: in the layers they use, and in their gradients' dtypes."""

import copy

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core import deferred_errors
from oarlock.distributed.fleet.utils import recompute
from support.capturing import on_least_budget
from support.replicas import Reentrant, Run, assert_same_on_all_ranks, flattened

WIDTH = 4
TINY_BUCKETS = (None, 1e-5, 1e-5)


class OwnCollective(paddle.autograd.PyLayer):
    """A user's own collective in backward, which goes straight to PyTorch."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        torch.distributed.all_reduce(one := torch.ones(()))
        return grad * (one.item() / dist.get_world_size())


class Heads(nn.Layer):
    def __init__(self, norm=nn.SyncBatchNorm):
        super().__init__()
        self.stem, self.head, self.extra = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.norm = norm(WIDTH)

    def features(self, x):
        return self.norm(self.stem(x))

    def forward(self, x, uses_extra):
        x = self.features(x)
        return self.head(x) + (self.extra(x) if uses_extra else 0)


class WithOwnCollective(Heads):
    def features(self, x):
        return OwnCollective.apply(super().features(x))


class WithReentrantHead(Heads):
    def forward(self, x, uses_extra):
        x = self.features(x)
        return self.head(x) + (Reentrant.apply(x, self.extra) if uses_extra else 0)


class RecomputedOnSome(Heads):
    def forward(self, x, uses_extra):
        return recompute(super().forward, x, True) if uses_extra else super().forward(x, False)


def twin_of(net):
    alone = Heads(nn.BatchNorm1D)
    alone.set_state_dict(net.state_dict())
    return alone


def assert_gradients_of_the_joined_batch(net, alone, batches, users):
    """`users` says of each rank's batch whether it goes through the extra head."""
    x = alone.features(paddle.to_tensor(np.concatenate(batches)))
    used = paddle.to_tensor(np.repeat(users, len(batches[0]))[:, None], "float32")
    ((alone.head(x) + alone.extra(x) * used).sin().sum() / len(batches)).backward()
    ours, theirs = ([x.grad for x in each.parameters() if x.trainable] for each in (net, alone))
    torch.testing.assert_close(flattened(ours), flattened(theirs), rtol=1e-4, atol=1e-4)
    for each in (net, alone):
        each.clear_gradients()


def steps(rng, size):
    """All use the extra head until there is a plan. Then each rank in turn does not."""
    for step in range(-2, size):
        yield rng.standard_normal((size, 3, WIDTH), "float32"), [x != step for x in range(size)]


@pytest.mark.parametrize(
    ("kind", "captures"),
    [
        *((Heads, False), (Heads, True), (RecomputedOnSome, False), (RecomputedOnSome, True)),
        *((WithOwnCollective, False), (WithReentrantHead, False)),
    ],
)
def test_a_head_that_one_rank_skips(kind, captures, rank, size, rng):
    net = kind()
    model, alone = paddle.DataParallel(net, *TINY_BUCKETS), twin_of(net)
    model = paddle.jit.to_static(model, full_graph=True) if captures else model
    # Any larger model of an earlier check gives up the side lane, so that buckets leave early.
    for _ in range(8):
        model(paddle.ones([2, WIDTH]), True).backward()
    model.clear_gradients()
    for batches, users in steps(rng, size):
        model(paddle.to_tensor(batches[rank]), users[rank]).sin().sum().backward()
        assert_gradients_of_the_joined_batch(net, alone, batches, users)


def test_a_head_that_one_rank_of_a_smaller_group_skips(size, rng):
    if (pair := dist.new_group([0, size - 1])).is_member():
        model = paddle.DataParallel(net := Heads(), *TINY_BUCKETS, group=pair)
        alone = twin_of(net)
        for batches, users in steps(rng, 2):
            model(paddle.to_tensor(batches[pair.rank]), users[pair.rank]).sin().sum().backward()
            assert_gradients_of_the_joined_batch(net, alone, batches, users)


def test_a_step_that_one_rank_captures_beside_a_shared_norm(rank, size, rng):
    model = paddle.DataParallel(net := Heads(), *TINY_BUCKETS, group=dist.new_group())
    alone = twin_of(net)

    def backward(x):
        recompute(model, x, True).sin().sum().backward()

    captured = paddle.jit.to_static(backward, full_graph=True)
    for batches, are_eager in steps(rng, size):
        (backward if are_eager[rank] else captured)(paddle.to_tensor(batches[rank]))
        assert_gradients_of_the_joined_batch(net, alone, batches, [True] * size)


@pytest.mark.parametrize(
    "others_use",
    [lambda a, b, x: b(x), lambda a, b, x: x, lambda a, b, x: a(x).detach() + x],
    ids=["another", "none", "only its forward"],
)
def test_a_shared_norm_that_only_one_rank_uses_is_refused(others_use, rank):
    layers = nn.LayerList([nn.Linear(2, 2), nn.SyncBatchNorm(2), nn.SyncBatchNorm(2)])
    paddle.DataParallel(layers, group=dist.new_group())
    stem, a, b = layers
    x = stem(paddle.randn([3, 2]))
    where = "" if rank else ".* pass of 1 with 2 channels"
    with pytest.raises(ValueError, match=f"different SyncBatchNorms{where}"):
        (others_use(a, b, x) if rank else a(x)).sum().backward()


@pytest.mark.parametrize("captures", [False, True])
def test_recomputing_needs_no_other_rank(captures, rank, size):
    layer = nn.Linear(1, 1)

    def block(x):
        dist.all_reduce(x := x.clone())
        dist.broadcast(last := x + rank, size - 1)
        dist.all_gather(parts := [], last + rank)
        return layer(paddle.stack(parts)).sum()

    def forward(x):
        return recompute(block, x)

    loss = (paddle.jit.to_static(forward, full_graph=True) if captures else forward)(
        paddle.ones([1])
    )
    if rank == 0:
        loss.backward()
        assert layer.weight.grad.item() == sum(2 * size - 1 + each for each in range(size))
    dist.barrier()


@pytest.mark.filterwarnings("ignore:memory_budget")
def test_a_memory_budget_repeats_no_collective(rank, size):
    layer = nn.Linear(1, 1)

    def forward(x):
        dist.all_reduce(x := x.exp())
        return (layer(x) * x.square().square()).sum()

    loss = on_least_budget(forward)(paddle.zeros([1]))
    if rank == 0:
        loss.backward()
        assert layer.weight.grad.item() == size**5
    dist.barrier()


@pytest.mark.parametrize("captures", [False, True])
def test_two_wrappers_that_ranks_reach_in_opposite_orders(captures, rank, size):
    group = dist.new_group()
    large, small = (
        paddle.DataParallel(nn.Linear(1, width), *TINY_BUCKETS, group=group) for width in (9, 5)
    )

    def backward(x, has_both):
        terms = [(small, 1), (large, 10)][: 1 + has_both][:: 1 if rank else -1]
        sum(model(x * factor).sum() for model, factor in terms).backward()

    run = paddle.jit.to_static(backward, full_graph=True) if captures else backward
    for has_both in (False, False, True, True, False, True):
        run(paddle.to_tensor([float(rank)]), has_both)
        for model, factor in [(small, 1), (large, 10)][: 1 + has_both]:
            assert model._layers.weight.grad.numpy() == pytest.approx(factor * (size - 1) / 2)
            assert model._layers.bias.grad.numpy() == pytest.approx(1)
            model.clear_gradients()


def test_a_larger_wrapper_that_comes_while_only_some_ranks_have_sent_buckets(rank, size):
    group = dist.new_group()
    large, small = nn.Linear(1, 9), nn.Linear(1, 5)
    for each in (large, small):
        paddle.DataParallel(each, *TINY_BUCKETS, group=group)
    small(x := paddle.ones([1])).sum().backward()
    small.clear_gradients()
    (large(x).sum() + (small(x) if rank else small.bias).sum()).backward()
    assert small.weight.grad.numpy() == pytest.approx((size - 1) / size)
    assert large.weight.grad.numpy() == pytest.approx(1)


# Gradients that are half on some ranks and float32 on others


@pytest.mark.parametrize("how", ["replicated", "sharded"])
@pytest.mark.parametrize(
    ("half", "options"),
    [
        ("bfloat16", {}),
        ("float16", {"sparse": True}),
        ("bfloat16", {"grad_clip": nn.ClipGradByValue(0.3)}),
    ],
)
@pytest.mark.parametrize("captures", [False, True])
def test_one_rank_with_float32_gradients(how, half, options, captures, rank):
    options = {"kind": "Momentum", **options}
    run = Run(how, half, master_grad=rank == 1, **options)
    alone = Run("alone", half, master_grad=True, **options)
    start, step = alone.weights(), run.step
    step = paddle.jit.to_static(step, full_graph=True) if captures else step
    for at in range(3):
        step(*run.batch(at))
    assert_same_on_all_ranks(run.weights())
    masters = [each._master for each in run.net.parameters() if each._master is not None]
    if how == "replicated":
        assert_same_on_all_ranks(flattened(masters))
    expected = alone.train(range(3)).weights()
    assert (run.weights() - expected).norm() < 0.1 * (expected - start).norm()


def test_a_captured_backward_widens_once_it_has_met_a_float32_gradient(rank, size):
    layer = nn.Linear(1, 1, bias_attr=False)
    paddle.amp.decorate(layer, level="O2", dtype="bfloat16", master_grad=rank == 0)
    model, mean = paddle.DataParallel(layer), (256 * (size - 1) + 1) / size
    backward = paddle.jit.to_static(lambda x: model(x).backward(), full_graph=True)
    for expected in (torch.tensor(mean).bfloat16().item(), mean):
        layer.clear_gradients(set_to_zero=False)
        backward(paddle.to_tensor([256.0 if rank else 1.0], "bfloat16"))
        assert layer.weight.grad.item() == pytest.approx(expected)


@pytest.mark.parametrize("wide_rank_skips", [False, True])
def test_a_mean_is_float32_everywhere_if_anywhere(wide_rank_skips, rank, size):
    layers = nn.LayerList(nn.Linear(1, 1, bias_attr=False) for _ in range(2))
    narrow = paddle.amp.decorate(copy.deepcopy(layers), level="O2", dtype="bfloat16")
    paddle.amp.decorate(layers, level="O2", dtype="bfloat16", master_grad=rank == 0)
    x = paddle.to_tensor([256.0 if rank else 1.0], "bfloat16")
    for each in (layers, narrow):
        paddle.DataParallel(each)
        used = each[:1] if wide_rank_skips and rank == 0 else each
        sum(layer(x) for layer in used).backward()
    mean = (256 * (size - 1) + (not wide_rank_skips)) / size
    assert layers[1].weight.grad.dtype is paddle.float32
    assert layers[1].weight.grad.item() == pytest.approx(mean)
    assert narrow[1].weight.grad.dtype is paddle.bfloat16


def trained(level):
    model = nn.Sequential(nn.Embedding(8, 128), nn.Linear(128, 128))
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    if level is None:
        return paddle.DataParallel(model), optimizer
    return dist.sharding.group_sharded_parallel(model, optimizer, level)[:2]


def test_a_step_that_one_rank_makes_without_backward_is_an_error(rank):
    model, optimizer = trained(None)

    def step(has_backward=True):
        if has_backward:
            model(paddle.arange(4)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for has_backward in (True, False, True):
        step(has_backward)
    if rank == 1:
        step(has_backward=False)
    with pytest.raises(RuntimeError, match="without the backward that the others ran"):
        step()


@pytest.mark.parametrize("level", [None, "os", "os_g"])
def test_a_bad_id_that_a_device_finds_holds_back_every_rank(level, rank, monkeypatch):
    monkeypatch.setattr(deferred_errors, "CHECKED_AT_ONCE", ())
    monkeypatch.setattr(deferred_errors, "_ledgers", {})
    model, optimizer = trained(level)
    before = flattened(model.parameters()).clone()
    model(paddle.to_tensor([8 if rank == 1 else 0])).sum().backward()
    optimizer.step()
    with pytest.raises(Exception, match="8" if rank == 1 else "another rank has found"):
        paddle.ones([]).item()
    assert torch.equal(flattened(model.parameters()), before)
