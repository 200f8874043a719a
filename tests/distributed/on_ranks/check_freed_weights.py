"""What a program may do with a weight at `p_g_os`, beyond reading it in an op."""

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core.access import piece_of
from support.replicas import whole_weights

pytestmark = pytest.mark.usefixtures("plain_kernels")
WIDTH = 160


class Keeper(nn.Layer):
    """The ranks share one weight's rows, and each of the others has one owner."""

    def __init__(self):
        super().__init__()
        self.layers = nn.LayerList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.kept, self.at_start = [], lambda: None

    def weights(self):
        return [each.weight for each in self.layers]

    def keep(self, view):
        self.kept = self.kept or [*map(view, self.weights())]

    def forward(self, x):
        self.at_start()
        for each in self.kept:
            x = x + (x @ each).sin()
        for each in self.layers:
            x = each(x).tanh()
        return x.square().mean()


class Trial:
    """Every rank has the whole batch."""

    def __init__(self):
        paddle.seed(0)
        self.model = self.net = Keeper()
        self.optimizer = paddle.optimizer.SGD(0.5, parameters=self.net.parameters())
        self.x, self.make_whole = paddle.randn([4, WIDTH]), lambda: None

    def shard(self):
        self.model = dist.sharding.group_sharded_parallel(
            self.net, self.optimizer, "p_g_os", segment_size=0
        )[0]
        self.make_whole = self.model.get_all_parameters

    def step(self, penalty=0.0):
        (self.model(self.x) + penalty).backward()
        self.optimizer.step()
        self.optimizer.clear_grad()


def assert_same_with_sharding(program):
    """`program` takes a trial and the function that shards it, and yields tensors."""
    ours, theirs = Trial(), Trial()
    for found, expected in zip(program(ours, ours.shard), program(theirs, lambda: 0), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)
    torch.testing.assert_close(*(whole_weights(x.net) for x in (ours, theirs)), atol=1e-5, rtol=0)
    return ours


def assert_nothing_is_whole(trial):
    for piece in map(piece_of, trial.net.weights()):
        assert piece.leaf.untyped_storage().nbytes() == 4 and not piece._viewed._copies


@pytest.mark.parametrize("view", [paddle.Tensor.detach, paddle.t], ids=["detach", "transpose"])
@pytest.mark.parametrize("when", ["before sharding", "in a call", "while whole"])
def test_a_kept_view_follows_its_weight(when, view, folder):
    def program(trial, shard):
        net = trial.net
        if when == "before sharding":
            net.keep(view)
        shard()
        dist.save_state_dict(net.state_dict(), folder)
        if when == "while whole":
            trial.make_whole()
            net.keep(view)
        net.at_start = lambda: net.keep(view)
        for _ in range(2):
            trial.step()
            yield from net.kept
        net.kept[1].detach().scale_(0.5)
        trial.step()
        yield from net.kept
        net.layers[0].weight.set_value(paddle.eye(WIDTH))
        yield net.kept[0]
        trial.make_whole()
        net.layers[1].weight.set_value(paddle.eye(WIDTH))
        yield trial.model(trial.x)
        dist.load_state_dict(net.state_dict(), folder)
        yield from net.kept
        yield trial.model(trial.x)
        net.kept, net.at_start = [], lambda: None

    trial = assert_same_with_sharding(program)
    trial.step()
    trial.step()
    assert_nothing_is_whole(trial)


@pytest.mark.parametrize("when", ["before sharding", "in a call"])
def test_a_write_stays_though_its_view_is_dropped(when):
    def program(trial, shard):
        net = trial.net
        if when == "before sharding":
            net.keep(paddle.Tensor.detach)
        shard()
        net.at_start = lambda: net.keep(paddle.Tensor.detach)
        trial.step()
        net.at_start = lambda: None
        while net.kept:
            net.kept.pop().scale_(0.5)
        trial.step()
        yield trial.model(trial.x)

    assert_nothing_is_whole(assert_same_with_sharding(program))


def test_a_kept_view_follows_a_load_in_paddles_layout(folder):
    def program(trial, shard):
        trial.net.keep(paddle.t)
        shard()
        dist.save_state_dict(trial.net.sharded_state_dict(), folder)
        trial.step()
        dist.load_state_dict(trial.net.sharded_state_dict(), folder)
        yield from trial.net.kept

    assert_same_with_sharding(program)


def test_a_view_that_one_rank_keeps_follows_too(rank):
    def program(trial, shard):
        shard()
        trial.make_whole()
        kept = [each.detach() for each in trial.net.weights() if rank == 1]
        trial.step()
        yield from kept

    assert_same_with_sharding(program)


@pytest.mark.parametrize("in_forward", [False, True])
def test_data_can_be_assigned(in_forward):
    def program(trial, shard):
        shard()
        olds = []

        def shrink():
            for each in trial.net.weights():
                olds.append(each.data)
                each.data = each.data.clip(-0.05, 0.05)

        if in_forward:
            trial.net.at_start = shrink
        for _ in range(2):
            if not in_forward:
                trial.net.layers[1].weight.data = paddle.eye(WIDTH)
            trial.step(penalty=trial.model(trial.x))
        yield from olds

    weight = assert_same_with_sharding(program).net.layers[0].weight
    with pytest.raises(ValueError, match="must keep its shape, dtype and place"):
        weight.data = paddle.ones([2])


def test_a_penalty_can_be_computed_before_forward():
    def program(trial, shard):
        shard()
        for _ in range(2):
            trial.make_whole()
            yield (penalty := 0.01 * sum(each.square().sum() for each in trial.net.weights()))
            trial.step(penalty)

    assert_nothing_is_whole(assert_same_with_sharding(program))
