"""The ops and the layers, against NumPy and whole layers."""

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.distributed.fleet import meta_parallel as mpu
from oarlock.distributed.fleet.layers.mpu import mp_ops
from oarlock.distributed.fleet.utils import hybrid_parallel_util
from oarlock.distributed.fleet.utils import sequence_parallel_utils as sp
from support.grids import arranged, own_part

close = np.testing.assert_allclose


def everyones(value):
    dist.all_gather_object(found := [], value)
    return found


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=False)


def eagerly(function, x, seed):
    (y := function(x := leaf(x))).backward(paddle.to_tensor(seed))
    return y.numpy(), x.grad.numpy()


def captured(function, x, seed):
    return eagerly(paddle.jit.to_static(lambda x: function(x), full_graph=True), x, seed)


def in_a_static_graph(function, x, seed):
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(paddle.static.Program()):
        fed = paddle.static.data("x", [-1, -1])
        fed.stop_gradient = False
        y = function(fed)
        (grad,) = paddle.static.gradients(y, fed, paddle.static.data("seed", [-1, -1]))
        return paddle.static.Executor().run(feed={"x": x, "seed": seed}, fetch_list=[y, grad])


@pytest.mark.parametrize("run", [eagerly, captured, in_a_static_graph])
def test_each_collective_and_its_gradient(group, run):
    def split(x, axis):
        return np.split(x, group.nranks, axis)[group.rank]

    moves = {
        "keep": lambda each, axis: each[group.rank],
        "sum": lambda each, axis: sum(each),
        "join": np.concatenate,
        "split": lambda each, axis: split(each[group.rank], axis),
        "sum and split": lambda each, axis: split(sum(each), axis),
    }
    for function, forth, back, axis in [
        (mp_ops._c_identity, "keep", "sum", 0),
        (mp_ops._mp_allreduce, "sum", "keep", 0),
        (mp_ops._c_concat, "join", "split", 1),
        (mp_ops._c_split, "split", "join", 1),
        (sp.ScatterOp.apply, "split", "join", 0),
        (sp.GatherOp.apply, "join", "split", 0),
        (sp.AllGatherOp.apply, "join", "sum and split", 0),
        (sp.ReduceScatterOp.apply, "sum and split", "join", 0),
    ]:
        inputs = [normal(rank, 4, 8) for rank in group.ranks]
        expected = moves[forth](inputs, axis)
        seeds = [normal(9 + rank, *expected.shape) for rank in group.ranks]
        y, grad = run(function, inputs[group.rank], seeds[group.rank])
        close(y, expected, atol=1e-6)
        close(grad, moves[back](seeds, axis), atol=1e-6)


def test_a_rank_that_has_no_use_for_a_result_still_takes_part(group):
    @paddle.jit.to_static(full_graph=True)
    def total(x):
        found = mp_ops._mp_allreduce(x)
        return x if group.rank else found

    assert total(paddle.ones([1])).item() == (1 if group.rank else group.nranks)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_sum_is_rounded_once(group, dtype):
    terms = [paddle.to_tensor(normal(rank, 4, 251), dtype) for rank in group.ranks]
    expected = sum(each._data.double() for each in terms).to(terms[0]._data.dtype)
    assert torch.equal(mp_ops._mp_allreduce(terms[group.rank])._data, expected)
    own = sp.ReduceScatterOp.apply(terms[group.rank])
    assert torch.equal(own._data, expected.chunk(group.nranks)[group.rank])
    odd = mp_ops._mp_allreduce(terms[group.rank][0])
    assert torch.equal(odd._data, expected[0])


def test_a_second_derivative(group):
    x = leaf([3.0])
    y = mp_ops._mp_allreduce(mp_ops._c_identity(x) ** 3 * (group.rank + 1))
    (slope,) = paddle.grad(y, x, create_graph=True)
    assert paddle.grad(slope, x)[0].item() == 18 * sum(range(group.nranks + 1))


def test_the_second_derivative_of_the_loss(group):
    def curvature(losses, logits):
        loss = losses(x := leaf(logits), paddle.to_tensor([[1], [7]])).square().sum()
        return paddle.grad(paddle.grad(loss, x, create_graph=True)[0].square().sum(), x)[0].numpy()

    whole = curvature(nn.CrossEntropyLoss(reduction="none"), logits := normal(0, 2, 8))
    own, expected = (np.split(each, group.nranks, 1)[group.rank] for each in (logits, whole))
    close(curvature(mpu.ParallelCrossEntropy(), own), expected, atol=1e-5)


@pytest.mark.parametrize("level", ["O0", "O1", "O2"])
def test_layers_that_take_and_give_whole_tensors(group, level):
    paddle.seed(0)
    whole = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 8), nn.Linear(8, 3))
    for each in whole.parameters():
        each.set_value(paddle.randn(each.shape))
    cut = nn.Sequential(
        mpu.VocabParallelEmbedding(8, 4),
        mpu.ColumnParallelLinear(4, 8, has_bias=True),
        mpu.RowParallelLinear(8, 3),
    )
    cut.set_state_dict(whole.state_dict())
    ids, tolerance = paddle.to_tensor([[0, 7, 3], [4, 4, 1]]), 1e-5 if level == "O0" else 2e-2
    for ours, theirs in zip(cut, whole, strict=True):
        with paddle.amp.auto_cast(level=level):
            found, ids = ours(ids), theirs(ids)
        assert found.dtype is ids.dtype
        close(found.numpy(), ids.numpy(), tolerance, tolerance)
    for model in (cut, whole):
        with paddle.amp.auto_cast(level=level):
            model(paddle.to_tensor([0, 7, 7, 2])).astype("float32").sin().sum().backward()
    for ours, theirs in zip(cut.parameters(), whole.parameters(), strict=True):
        close(ours.grad.numpy(), own_part(theirs.grad.numpy(), ours), tolerance, 10 * tolerance)


@pytest.mark.parametrize(("classes", "dtype"), [(8, "float32"), (8, "float16"), (48000, "float32")])
def test_the_loss_with_large_masked_and_ignored_logits(group, classes, dtype):
    logits, labels = normal(0, 2, 3, classes) * 30, np.array([[0, classes - 1, 5], [-1, 2, 1]])
    logits = logits.astype(dtype)
    logits[1, :, classes // 2 :] = -np.inf
    whole = torch.tensor(logits, dtype=torch.float64, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        whole.mT, torch.tensor(labels), ignore_index=-1, reduction="none"
    )
    expected.backward(torch.tensor(seed := normal(1, 2, 3)))
    own = leaf(np.split(logits, group.nranks, 2)[group.rank])
    loss, softmax = mp_ops._c_softmax_with_cross_entropy(
        own, paddle.to_tensor(labels), group, True, -1
    )
    loss.backward(paddle.to_tensor(seed[..., None], dtype))
    tolerance = 2e-5 if dtype == "float32" else 2e-3
    close(loss.numpy(), expected.detach()[..., None], tolerance, tolerance)
    for ours, theirs in ((own.grad, whole.grad), (softmax, whole.detach().softmax(2))):
        close(ours.numpy(), theirs.chunk(group.nranks, 2)[group.rank], tolerance, tolerance)


def test_bad_input_is_refused_on_every_rank(group):
    for bad in (-1, 8):
        with pytest.raises(ValueError, match=f"id {bad} is out of range"):
            mpu.VocabParallelEmbedding(8, 2)(paddle.to_tensor([0, bad]))
    with pytest.raises(IndexError, match="label 9 is out of range"):
        mpu.ParallelCrossEntropy()(paddle.ones([1, 2]), paddle.to_tensor([9]))
    with pytest.raises(ValueError, match="out_features is 7"):
        mpu.ColumnParallelLinear(4, 7)
    with pytest.raises(ValueError, match="cannot be shared equally"):
        mp_ops._c_split(paddle.ones([7]))
    layer = mpu.RowParallelLinear(4, 2)
    with pytest.raises(ValueError, match="no replicas"):
        paddle.DataParallel(layer)
    with pytest.raises(ValueError, match="no replicas"):
        dist.sharding.group_sharded_parallel(
            layer, paddle.optimizer.SGD(1, layer.parameters()), "os_g"
        )


def test_libraries_can_tell_sequence_layers_from_the_others():
    assert not issubclass(sp.ColumnSequenceParallelLinear, mpu.ColumnParallelLinear)
    assert not issubclass(sp.RowSequenceParallelLinear, mpu.RowParallelLinear)


def test_ranks_that_disagree_all_hear_of_it(group):
    with pytest.raises(ValueError, match="strategies differ: rank 0 has the arrangement"):
        arranged(mp=1 if group.rank else group.nranks)
    with pytest.raises((ValueError, RuntimeError), match="mp_degree is 3"):
        arranged(mp=3 if group.rank else group.nranks)
    with pytest.raises(ValueError, match="rank 1 has need_broadcast_data False"):
        arranged(mp=group.nranks, mp_configs={"need_broadcast_data": not group.rank})
    with pytest.raises(ValueError, match="models differ"):
        fleet.distributed_model(mpu.RowParallelLinear(4, 2 + bool(group.rank)))
    with pytest.raises(ValueError, match="inputs differ"):
        fleet.distributed_model(nn.ReLU())(paddle.ones([1], "float64" if group.rank else "float32"))


def test_every_rank_runs_on_the_first_ones_input(group):
    model = fleet.distributed_model(nn.Embedding(9, 2))
    ids = paddle.to_tensor([group.rank + 1] * (group.rank + 2))
    (model(ids) + model(ids)).sum().backward()
    assert ids.tolist() == [1, 1] and model._layers.weight.grad[1].tolist() == [4, 4]
    own = paddle.to_tensor([group.rank])
    found = paddle.jit.to_static(model, full_graph=True)(own).tolist()
    assert everyones(found) == [found] * group.nranks


@pytest.mark.parametrize(("mode", "factor"), [("broadcast", 0), ("average", 0.5)])
def test_replicated_gradients_can_be_made_equal(group, mode, factor):
    arranged(mp=group.nranks, mp_configs={"sync_grad": True, "sync_mode": mode})
    layer = nn.Linear(1, 1)
    (fleet.distributed_model(layer)(paddle.ones([1, 1])) * (group.rank + 1)).backward()
    assert layer.bias.grad.item() == 1 + factor * (group.nranks - 1)
    assert layer.weight.grad.item() == group.rank + 1
    hybrid_parallel_util.fused_allreduce_gradients_with_group([layer.weight], group, scale=2.0)
    assert layer.weight.grad.item() == group.nranks * (group.nranks + 1)


def test_parts_start_apart_and_the_rest_alike_even_under_lazy_guard(group):
    def first_values():
        mpu.model_parallel_random_seed(7)
        return mpu.ColumnParallelLinear(2, 4).weight, nn.Linear(2, 2).weight

    part, whole = (each.tolist() for each in first_values())
    assert everyones(part).count(part) == 1 and everyones(whole).count(whole) == group.nranks
    with paddle.LazyGuard():
        assert [each.tolist() for each in first_values()] == [part, whole]
    np.random.seed(group.rank)
    mpu.model_parallel_random_seed()
    assert len(set(everyones(paddle.rand([]).item()))) == 1


@pytest.mark.parametrize(("axis", "operation"), [(0, "linear"), (1, "linear"), (0, "embedding")])
def test_split_trains_in_a_static_graph(group, axis, operation):
    whole, x = normal(0, 8, 4), normal(1, 3, 8)
    if operation == "embedding":
        x = np.eye(8, dtype="float32")[fed := np.array([7, 0, 7])]
    own = nn.initializer.Assign(np.split(whole, group.nranks, axis)[group.rank])
    with paddle.pir_utils.IrGuard():
        main, startup, executor = (
            paddle.static.Program(),
            paddle.static.Program(),
            paddle.static.Executor(),
        )
        with paddle.static.program_guard(main, startup):
            fed = fed if operation == "embedding" else x
            data = paddle.static.data("x", fed.shape, fed.dtype)
            y = dist.split(data, (8, 4), operation, axis, group.nranks, True, own, False)
            clip = nn.ClipGradByGlobalNorm(0.5)
            fleet.distributed_optimizer(paddle.optimizer.SGD(1.0, grad_clip=clip)).minimize(y.sum())
        executor.run(startup)
        found = [executor.run(main, {"x": fed}, [y])[0] for _ in range(2)]
    grad = x.T @ np.ones([3, 4])
    close(found, [x @ whole, x @ (whole - 0.5 * grad / np.linalg.norm(grad))], atol=1e-5)


def test_a_part_of_a_model_is_not_exported(tmp_path):
    arranged(mp=dist.get_world_size())
    layer = mpu.ColumnParallelLinear(8, 8)
    with pytest.raises(NotImplementedError, match="load that in one process"):
        paddle.jit.save(layer, str(tmp_path / "part"), [paddle.static.InputSpec([None, 8])])
    assert not [*tmp_path.iterdir()]
