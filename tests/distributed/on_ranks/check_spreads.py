"""Weights that are cut among the ranks by hand, against whole ones in one process."""

import math

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core import spread
from support.replicas import assert_same_on_all_ranks

SHAPES = {"rows": ((120, 90), 0), "columns": ((90, 240), 1), "shared": ((7,), None)}


class Weights(nn.Layer):
    """Each element's gradient depends on that element alone, so no rank needs another's."""

    def __init__(self, group, half=None, **options):
        super().__init__(name_scope="weights")
        rng = np.random.default_rng(0)
        for name, (shape, axis) in SHAPES.items():
            values = rng.standard_normal(shape, np.float32)
            if group and axis is not None:
                values = np.split(values, group.nranks, axis)[group.rank]
            setattr(self, name, each := paddle.nn.Parameter(paddle.to_tensor(values)))
            each.name = name
            if group:
                spread.mark_replicated(each, group)
                axis is None or spread.mark_cut(each, axis, group)
        options.setdefault("grad_clip", nn.ClipGradByGlobalNorm(1.0))
        kind = getattr(paddle.optimizer, options.pop("kind", "AdamW"))
        self.optimizer = kind(0.05, parameters=self.parameters(), **options)
        if half:
            paddle.amp.decorate(self, self.optimizer, "O2", half)

    def forward(self):
        return sum(x.astype("float32").sin().sum() for x in self.parameters())

    def train_for(self, steps):
        for _ in range(steps):
            self().backward()
            self.optimizer.step()
            self.optimizer.clear_grad()
        return self

    def state(self):
        return {"model": self.state_dict(), "optimizer": self.optimizer.state_dict()}

    def resume(self, folder, state=None):
        dist.load_state_dict(state := self.state() if state is None else state, folder)
        self.set_state_dict(state["model"])
        self.optimizer.set_state_dict(state["optimizer"])
        return self


def assert_joins_to(cut, whole, tolerance=1e-6):
    for key, each in cut.full():
        difference = each._data.double() - whole.state_dict()[key]._data.double()
        assert difference.square().mean().sqrt() <= tolerance, key


@pytest.mark.parametrize("clip", [nn.ClipGradByGlobalNorm(1.0), nn.ClipGradByNorm(1.0)], ids=str)
@pytest.mark.parametrize("is_captured", [False, True])
def test_each_element_counts_once_in_a_norm(world, clip, is_captured):
    cut, whole = (Weights(group, kind="SGD", grad_clip=clip) for group in (world, None))
    train = paddle.jit.to_static(cut.train_for, full_graph=True) if is_captured else cut.train_for
    train(2)
    assert_joins_to(cut, whole.train_for(2), 1e-7)
    assert_same_on_all_ranks(cut.shared._data.detach())


@pytest.mark.parametrize("order", [0, 1, 2, math.inf])
def test_a_clip_by_hand_gives_the_whole_norm(world, order):
    norms = []
    for each in (Weights(world), Weights(None)):
        each().backward()
        norms.append(nn.utils.clip_grad_norm_(each.parameters(), 1.0, order).item())
    assert norms[0] == pytest.approx(norms[1], rel=1e-5)


def test_an_overflow_in_one_part_skips_the_step_everywhere(world):
    cut, scaler = Weights(world, grad_clip=None), paddle.amp.GradScaler()
    scaler.scale(cut()).backward()
    if world.rank == 1:
        cut.rows.grad[0, 0] = math.inf
    scaler.step(cut.optimizer)
    assert scaler.last_step_skipped
    assert_joins_to(cut, Weights(None), 0)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 1e-6),
        ({"kind": "ASGD", "batch_num": 2}, 1e-6),
        ({"half": "float16", "master_weights": "residual", "moment_dtype": "bfloat16"}, 5e-4),
        ({"half": "float16", "moment_dtype": "float16"}, 5e-4),
        ({"moment_dtype": "int8"}, 1e-3),
    ],
    ids=str,
)
def test_a_checkpoint_goes_between_cut_and_whole(world, folder, options, tolerance, plain_kernels):
    def fresh(group):
        return Weights(group, **options)

    for source in (fresh(world).train_for(2), fresh(None).train_for(2)):
        dist.save_state_dict(source.state(), folder)
        whole = fresh(None).train_for(1).resume(folder).train_for(1)
        assert_joins_to(source.train_for(1), whole, tolerance)
        assert_joins_to(fresh(world).resume(folder).train_for(1), whole, tolerance)
        assert_joins_to(fresh(world).resume(folder, {}).train_for(1), whole, tolerance)


@pytest.fixture(params=["os", "p_g_os"])
def cut_and_sharded(world, request, plain_kernels):
    """With four ranks, two cut each weight and two shard each part."""
    pairs = [[0, 1], [2, 3], [0, 2], [1, 3]] if world.nranks == 4 else [[0], [1], [0, 1]]
    cutting, sharding = (x for x in map(dist.new_group, pairs) if x.is_member())

    def fresh(is_whole=False):
        model = Weights(None if is_whole else cutting, "float16", moment_dtype="int8")
        if not is_whole:
            shard = dist.sharding.group_sharded_parallel
            shard(model, model.optimizer, request.param, group=sharding, segment_size=0)
        return model

    return fresh


def test_coded_moments_load_only_on_the_rank_that_saved_them(cut_and_sharded, rank, folder):
    source, resumed = cut_and_sharded().train_for(1), cut_and_sharded()
    paddle.save(source.optimizer.state_dict(), folder / f"{rank}")
    dist.barrier()
    with pytest.raises(ValueError, match="state of another rank"):
        resumed.optimizer.set_state_dict(paddle.load(folder / f"{rank ^ 1}"))
    resumed.set_state_dict(dict(source.full()))
    resumed.optimizer.set_state_dict(paddle.load(folder / f"{rank}"))
    expected = dict(source.train_for(1).full())
    for key, each in resumed.train_for(1).full():
        assert (each - expected[key]).astype("float32").square().mean().sqrt() < 2e-3


def test_coded_moments_go_between_cut_sharded_and_whole(cut_and_sharded, folder):
    fresh = cut_and_sharded
    for source in (fresh().train_for(2), fresh(is_whole=True).train_for(2)):
        dist.save_state_dict(source.state(), folder)
        whole = fresh(is_whole=True).train_for(1).resume(folder).train_for(1)
        assert_joins_to(source.train_for(1), whole, 2e-3)
        assert_joins_to(fresh().resume(folder).train_for(1), whole, 2e-3)


def test_cut_weights_in_paddles_layout(world, folder):
    cut, whole = Weights(world).train_for(1), Weights(None)
    dist.save_state_dict(cut.sharded_state_dict(), folder)
    dist.load_state_dict(whole.sharded_state_dict(), folder)
    assert_joins_to(cut, whole, 0)
    dist.load_state_dict((again := Weights(world)).state_dict(), folder)
    assert torch.equal(again.columns._data, cut.columns._data)


def test_a_trust_ratio_of_a_cut_weight_is_refused(world):
    with pytest.raises(NotImplementedError, match="Lamb needs the norm of all of rows"):
        Weights(world, kind="Lamb").train_for(1)
