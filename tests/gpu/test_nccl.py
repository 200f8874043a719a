"""NCCL in a world of one, or Gloo without a GPU. The world is made to pass for a larger one, since
a process that is alone sends nothing."""

import copy

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import distributed, nn
from oarlock.core.processes import Group
from oarlock.distributed.sharding import group_sharded_parallel
from support.fusing import flags


class NotAlone(int):
    def __eq__(self, other):
        return False

    def __gt__(self, other):
        return other <= 1

    __hash__ = int.__hash__


@pytest.fixture(autouse=True)
def world(device, monkeypatch):
    for each in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        monkeypatch.setenv(each, "lo")
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
    try:
        assert distributed.init_parallel_env().backend == ("NCCL" if "nccl" in backend else "GLOO")
        monkeypatch.setattr(Group, "nranks", NotAlone(1))
        yield
        assert torch.distributed.get_world_size() == 1
    finally:
        distributed.destroy_process_group()


@pytest.fixture
def sums(monkeypatch):
    """The device of each tensor that the backend was asked to sum."""
    seen, all_reduce = [], torch.distributed.all_reduce

    def noted(tensor, *args, **options):
        seen.append(tensor.device.type)
        return all_reduce(tensor, *args, **options)

    monkeypatch.setattr(torch.distributed, "all_reduce", noted)
    return seen


@pytest.mark.parametrize("sync_op", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_collectives(dtype, sync_op, sums, device):
    x, gathered, exchanged = paddle.arange(6).astype(dtype), [], []
    scattered = paddle.zeros_like(x)
    for start in (
        lambda: distributed.all_reduce(x, sync_op=sync_op),
        lambda: distributed.broadcast(x, 0, sync_op=sync_op),
        lambda: distributed.reduce(x, 0, sync_op=sync_op),
        lambda: distributed.all_gather(gathered, x, sync_op=sync_op),
        lambda: distributed.alltoall(exchanged, [x], sync_op=sync_op),
        lambda: distributed.reduce_scatter(scattered, [x], sync_op=sync_op),
    ):
        start().wait()
    distributed.barrier()
    for each in (x, scattered, *gathered, *exchanged):
        assert each.place == x.place and each.tolist() == [0, 1, 2, 3, 4, 5]
    assert device.type in sums


def test_objects():
    gathered = []
    distributed.all_gather_object(gathered, {"step": 3})
    assert gathered == [{"step": 3}]


@pytest.mark.parametrize("level", [None, "os", "os_g", "p_g_os"])
def test_parallel_training_gives_the_losses_of_one_process(level, sums, device):
    start = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 4))
    x, labels = paddle.randn([16, 8]), paddle.randint(0, 4, [16])

    def losses(is_parallel):
        model, clip = copy.deepcopy(start), nn.ClipGradByGlobalNorm(0.1)
        optimizer = paddle.optimizer.AdamW(0.01, parameters=model.parameters(), grad_clip=clip)
        if is_parallel and level:
            model, optimizer, _ = group_sharded_parallel(model, optimizer, level)
        elif is_parallel:
            model = paddle.DataParallel(model)
        for _ in range(3):
            loss = nn.functional.cross_entropy(model(x), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            yield loss.item()

    with flags(use_triton_kernels=device.type != "cpu"):  # Its interpreter is slow.
        np.testing.assert_allclose([*losses(True)], [*losses(False)], rtol=1e-4)
    assert sums
