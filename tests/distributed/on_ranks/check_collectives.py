import os
import sys

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock.distributed import ReduceOp, stream
from support.replicas import listening_addresses

DTYPES = "float32 float16 bfloat16 float64 int64 int16 int8 uint8 bool complex64".split()  # noqa: SIM905
both_ways = pytest.mark.parametrize("sync", [True, False])


def array_of(rank, salt=0):
    return np.random.default_rng([rank, salt]).integers(1, 5, (2, 3))


def tensor_of(rank, dtype="float32", salt=0):
    """Not contiguous."""
    return paddle.to_tensor(array_of(rank, salt).T.copy()).astype(dtype).T


def finish(task, sync):
    if not sync:
        task.wait()
    assert task.is_completed()


def listed(tensors):
    return [each.tolist() for each in tensors]


def test_every_way_of_asking_gives_one_place_in_the_job(rank, size):
    env = dist.ParallelEnv()
    assert (rank, size) == (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    assert (env.rank, env.nranks) == (dist.get_rank(), dist.get_world_size()) == (rank, size)
    assert dist.is_initialized() and dist.get_backend() == "GLOO"
    assert dist.init_parallel_env() is dist.get_group()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_everything_listens_on_one_address():
    listening = listening_addresses(os.getpid()) | listening_addresses(os.getppid())
    assert listening == {os.environ.get("OWN_ADDRESS", "127.0.0.1")}


@both_ways
@pytest.mark.parametrize(
    ("op", "reference"),
    [
        (ReduceOp.SUM, np.sum),
        (ReduceOp.MAX, np.max),
        (ReduceOp.MIN, np.min),
        (ReduceOp.PROD, np.prod),
        (ReduceOp.AVG, np.mean),
    ],
)
def test_reductions(op, reference, sync, rank, size):
    def expected(salt=0):
        return pytest.approx(reference([array_of(each, salt) for each in range(size)], 0))

    finish(dist.all_reduce(x := tensor_of(rank), op, sync_op=sync), sync)
    assert x.numpy() == expected()
    finish(dist.reduce(x := tensor_of(rank), 1, op, sync_op=sync), sync)
    assert x.numpy() == (expected() if rank == 1 else pytest.approx(array_of(rank)))
    parts = [tensor_of(rank, salt=each) for each in range(size)]
    finish(dist.reduce_scatter(x, parts, op, sync_op=sync), sync)
    assert x.numpy() == expected(rank)


@both_ways
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_travels(dtype, sync, rank, size):
    everyones = [tensor_of(each, dtype) for each in range(size)]
    finish(dist.all_reduce(x := tensor_of(rank, dtype), sync_op=sync), sync)
    total = sum(array_of(each) for each in range(size))
    assert x.tolist() == paddle.to_tensor(total).astype(dtype).tolist()
    finish(dist.broadcast(x := tensor_of(rank, dtype), 1, sync_op=sync), sync)
    assert x.tolist() == everyones[1].tolist()
    finish(dist.all_gather(found := [], everyones[rank], sync_op=sync), sync)
    assert listed(found) == listed(everyones) and found[0].dtype is x.dtype
    finish(dist.gather(everyones[rank], found := [], 1, sync_op=sync), sync)
    assert listed(found) == listed(everyones if rank == 1 else [])
    finish(dist.scatter(x, everyones[::-1] if rank == 1 else None, 1, sync_op=sync), sync)
    assert x.tolist() == everyones[-1 - rank].tolist()
    sent = [tensor_of(rank, dtype, each) for each in range(size)]
    finish(dist.alltoall(found := [], sent, sync_op=sync), sync)
    assert listed(found) == listed(tensor_of(each, dtype, rank) for each in range(size))


@pytest.mark.parametrize("shape", [[], [0, 2], [1]])
def test_odd_shapes(shape, rank, size):
    x = paddle.full(shape, rank + 1.0, "float16")
    dist.all_gather(found := [], x)
    assert listed(found) == listed(paddle.full(shape, each + 1.0) for each in range(size))
    dist.all_reduce(x, ReduceOp.MAX)
    dist.broadcast(x, 0)
    assert x.tolist() == found[-1].tolist()


@pytest.mark.parametrize(("sync", "odd"), [(True, "size"), (True, "dtype"), (False, "dtype")])
def test_tensors_that_differ_are_refused(sync, odd, rank, size):
    x = paddle.ones([size], "float32")
    if rank == 1:
        x = x.tile([2]) if odd == "size" else x.astype("int32")
    for collective, *arguments in [
        (dist.all_reduce, x),
        (dist.broadcast, x, 0),
        (dist.all_gather, [], x),
        (dist.reduce, x, 0),
        (dist.gather, x, []),
        (dist.scatter, x, [x] * size),
        (dist.reduce_scatter, x, [x] * size),
        (dist.alltoall, [], [x] * size),
        (dist.alltoall_single, x, x),
    ]:
        with pytest.raises(ValueError, match=f"{collective.__name__} .*of float32.*rank 1 has"):
            collective(*arguments, sync_op=sync).wait()
        assert set(x.tolist()) == {1}
        dist.barrier()
    if rank == 0:
        dist.send(x, 1)
    elif rank == 1:
        with pytest.raises(ValueError, match=f"recv needs .*rank 0 has {size} of float32"):
            dist.recv(x, 0)


def test_a_half_mean_survives_a_sum_that_overflows():
    dist.all_reduce(x := paddle.full([2], 60000, "float16"), ReduceOp.AVG)
    assert x.tolist() == [60000, 60000]


def test_a_parameter_can_be_written_to(rank):
    weight = paddle.nn.Linear(2, 2, paddle.nn.initializer.Constant(rank)).weight
    dist.broadcast(weight, 1)
    assert weight.tolist() == [[1, 1], [1, 1]] and weight.is_leaf and not weight.stop_gradient


def test_uneven_parts(rank, size):
    sent = paddle.full([size * (rank + 1), 2], rank, "int64")
    counts = [each + 1 for each in range(size)]
    expected = np.repeat(np.arange(size), counts).tolist()
    dist.alltoall_single(x := paddle.zeros([sum(counts), 2], "int64"), sent, None, counts)
    assert x[:, 1].tolist() == expected
    stream.alltoall_single(x := paddle.zeros_like(x), sent, counts, use_calc_stream=True)
    assert x[:, 0].tolist() == expected


@both_ways
def test_one_tensor_stands_for_a_list(sync, rank, size):
    joined = np.concatenate([array_of(each) for each in range(size)])
    finish(stream.all_gather(x := paddle.zeros([2 * size, 3]), tensor_of(rank), None, sync), sync)
    assert x.tolist() == joined.tolist()
    stream.reduce_scatter(part := paddle.zeros([2, 3]), x)
    assert part.tolist() == (size * array_of(rank)).tolist()
    stream.scatter(part, x * (rank + 1), 1, None, True, True)
    assert part.tolist() == (2 * array_of(rank)).tolist()
    stream.alltoall(swapped := paddle.zeros_like(x), x)
    assert swapped.tolist() == array_of(rank).tolist() * size


def test_round_a_ring(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    sending = dist.isend(tensor_of(rank), after)
    dist.recv(x := paddle.zeros([2, 3]), before)
    sending.wait()
    assert x.tolist() == array_of(before).tolist()
    transfers = [
        dist.P2POp(dist.isend, tensor_of(rank, salt=1), before),
        dist.P2POp(dist.irecv, x, after),
    ]
    for task in dist.batch_isend_irecv(transfers):
        task.wait()
    assert x.tolist() == array_of(after, 1).tolist()


def test_objects(rank, size):
    objects = [{"rank": each, "text": "é" * 100 * each} for each in range(size)]
    dist.all_gather_object(found := ["stale"], objects[rank])
    assert found == objects
    dist.broadcast_object_list(found := [objects[rank], tensor_of(rank)], 1)
    assert found[0] == objects[1] and found[1].tolist() == array_of(1).tolist()
    dist.scatter_object_list(found := [], objects if rank == 1 else None, 1)
    assert found == [objects[rank]]
    if rank == 0:
        dist.send_object_list(objects, 1)
    elif rank == 1:
        dist.recv_object_list(found := [None], src_in_group=0)
        assert found == objects


def test_a_group_leaves_the_others_alone(rank, size):
    pair = dist.new_group([size - 1, size - 2])
    assert pair.ranks == [size - 2, size - 1] and dist.get_group(pair.id) is pair
    assert dist.get_rank(pair) == max(rank - size + 2, -1) and dist.get_world_size(pair) == 2
    task = dist.all_reduce(x := paddle.to_tensor(rank), group=pair)
    assert (x.item(), task is None) == ((2 * size - 3, False) if pair.is_member() else (rank, True))
    dist.broadcast(x := paddle.to_tensor(rank), size - 1, pair)
    assert x.item() == (size - 1 if pair.is_member() else rank)
    dist.barrier(pair)
    dist.destroy_process_group(pair)
    with pytest.raises(ValueError, match="destroyed"):
        dist.all_reduce(x, group=pair)


def test_a_rank_outside_the_group_neither_transfers_nor_saves(rank, size, folder):
    pair, x = dist.new_group([0, 1]), paddle.to_tensor(-1)
    peer = 0 if rank else 1
    transfers = [
        dist.P2POp(dist.isend, paddle.to_tensor(rank), peer, pair),
        dist.P2POp(dist.irecv, x, peer, pair),
    ]
    for task in dist.batch_isend_irecv(transfers):
        task.wait()
    assert x.item() == (peer if pair.is_member() else -1)

    last = dist.new_group([size - 1])
    dist.save_state_dict({"rank": paddle.to_tensor(rank)}, folder, last)
    dist.barrier()
    dist.load_state_dict(state := {}, folder)
    assert state["rank"].item() == size - 1 and len(list(folder.iterdir())) == 2


def test_a_barrier_waits_for_the_last_rank(rank, size, folder):
    if rank == size - 1:
        torch.ones(500, 500).svd()
        folder.touch()
    dist.barrier()
    assert folder.exists()


def test_a_captured_collective_runs_where_its_result_is_unused(rank, size):
    @paddle.jit.to_static(full_graph=True)
    def total(x):
        y, found = x * 2, []
        dist.all_reduce(y)
        dist.all_gather(found, x)
        return y + found[1] if rank == 0 else x

    for value in (1.0, 5.0):
        result = total(paddle.to_tensor(value + rank)).item()
        assert result == (
            2 * value * size + size * (size - 1) + value + 1 if rank == 0 else value + rank
        )


def test_in_a_static_graph(graph, rank, size):
    y = paddle.static.data("x", [-1]) * 2
    dist.all_reduce(y)
    with pytest.raises(NotImplementedError, match="barrier cannot be part of a static graph"):
        dist.barrier()
    with pytest.raises(NotImplementedError, match="to_static"):
        paddle.DataParallel(paddle.nn.Linear(1, 1))
    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    (result,) = executor.run(feed={"x": np.full(2, rank, "float32")}, fetch_list=[y])
    assert result.tolist() == [size * (size - 1)] * 2
