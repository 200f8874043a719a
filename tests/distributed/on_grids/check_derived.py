"""What is made from a cut weight: copies, files and reparameterisations."""

import copy

import numpy as np
import pytest

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.distributed.fleet import meta_parallel as mpu
from support.grids import arranged


def assert_alike(cut, whole):
    joined = dict(cut.full())
    for key, each in whole.state_dict().items():
        np.testing.assert_allclose(joined[key].numpy(), each.numpy(), atol=1e-6)


def whole_and_cut():
    paddle.seed(0)
    whole, cut = nn.Linear(6, 8), mpu.ColumnParallelLinear(6, 8, has_bias=True)
    cut.load_state_dict(whole.state_dict(), strict=True)
    return whole, cut


@pytest.mark.parametrize(
    "derive", [paddle.clone, lambda x: x.astype("bfloat16"), lambda x: x * 0.5]
)
def test_a_part_that_seems_whole_is_not_saved(group, folder, derive):
    whole, cut = whole_and_cut()
    with pytest.raises(ValueError, match=r"\['average'\]\['weight'\] differs among the ranks"):
        dist.save_state_dict({"average": {"weight": derive(cut.weight)}}, folder)
    assert not list(folder.iterdir())

    average = copy.deepcopy(cut.weight)
    average.set_value(derive(cut.weight).astype("float32"))
    rounded = whole.weight * (1 + 1e-6 * group.rank)
    own = {group.rank: derive(cut.weight)}
    dist.barrier()
    dist.save_state_dict({"average": average, "rounded": rounded, "own": own}, folder)
    dist.load_state_dict(loaded := {}, folder)
    assert loaded["average"].equal_all(derive(whole.weight).astype("float32"))


@pytest.mark.parametrize("return_numpy", [False, True])
@pytest.mark.parametrize("safetensors", [False, True])
def test_another_ranks_file_is_refused(group, folder, return_numpy, safetensors):
    whole, cut = whole_and_cut()
    state = cut.state_dict() if safetensors else {"model": cut.state_dict()}
    paddle.save(state, folder / f"{group.rank}", safetensors=safetensors)
    dist.barrier()
    own, other = (
        paddle.load(folder / f"{rank}", return_numpy=return_numpy, safetensors=safetensors)
        for rank in (group.rank, (group.rank + 1) % group.nranks)
    )
    own, other = (each.get("model", each) for each in (own, other))
    cut.weight.detach().zero_()
    cut.set_state_dict(own)
    with pytest.raises(ValueError, match="another rank's part"):
        cut.set_state_dict(other)
    assert_alike(cut, whole)


@pytest.mark.parametrize("moment_dtype", ["float32", "float16"])
def test_another_ranks_optimizer_file_is_refused(group, folder, moment_dtype):
    _, cut = whole_and_cut()
    optimizer = paddle.optimizer.Adam(parameters=cut.parameters(), moment_dtype=moment_dtype)
    cut.weight.square().sum().backward()
    optimizer.step()
    paddle.save(optimizer.state_dict(), folder / f"{group.rank}")
    dist.barrier()
    optimizer.set_state_dict(paddle.load(folder / f"{group.rank}"))
    with pytest.raises(ValueError, match="another rank's part"):
        optimizer.set_state_dict(paddle.load(folder / f"{(group.rank + 1) % group.nranks}"))


def test_a_parameter_of_ones_own_is_cut_before_anything_wraps_it(group):
    layer, whole = nn.Layer(), paddle.arange(2.0 * group.nranks).reshape([2, -1])
    layer.gain = layer.create_parameter([2, 1])
    layer.gain.is_distributed, layer.gain.split_axis = True, 1
    layer.set_state_dict({"gain": whole})
    assert layer.gain.flatten().equal_all(whole[:, group.rank])
    assert dict(layer.full())["gain"].equal_all(whole)


def test_weight_norm_along_the_cut(group):
    whole, cut = (nn.utils.weight_norm(each, dim=1) for each in whole_and_cut())
    x = paddle.randn([3, 6])
    for model in (whole, fleet.distributed_model(cut)):
        clip = nn.ClipGradByGlobalNorm(0.1)
        model(x).square().sum().backward()
        paddle.optimizer.SGD(1.0, model.parameters(), grad_clip=clip).step()
    assert_alike(cut, whole)
    assert_alike(*map(nn.utils.remove_weight_norm, (cut, whole)))


def test_norms_across_the_cut_are_refused(group):
    _, cut = whole_and_cut()
    for normalise in (nn.utils.weight_norm, nn.utils.spectral_norm):
        with pytest.raises(NotImplementedError, match="cut along axis 1"):
            normalise(cut)
    assert list(cut.state_dict()) == ["weight", "bias"]


def test_sharded_state_is_not_saved_without_its_marker(folder):
    layer = nn.Embedding(1024, 64)
    optimizer = paddle.optimizer.Adam(parameters=layer.parameters())
    arranged(sharding=dist.get_world_size())
    fleet.distributed_optimizer(optimizer)
    state = optimizer.state_dict()
    tensors = {key: each for key, each in state.items() if isinstance(each, paddle.Tensor)}
    with pytest.raises(ValueError, match="keep a sharded optimizer's entry"):
        dist.save_state_dict(tensors, folder)
    dist.save_state_dict(state, folder)
