import os
import signal
import threading

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import io

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Calling(io.Dataset):
    def __init__(self, sample, count=4):
        self.sample, self.count = sample, count

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.count


def test_batches_match_paddle(same_as_paddle):
    def run(paddle):
        class Mixed(paddle.io.Dataset):
            def __getitem__(self, i):
                fields = {"pair": (i, np.float32(i)), "row": np.full(2, i, "int32")}
                return np.full((2, 1), i / 2), i / 4, i > 2, f"name {i}", fields

            def __len__(self):
                return 5

        def padded(samples):
            return {"rows": np.array([each[1] for each in samples]), "count": len(samples)}

        tensors = paddle.io.TensorDataset([paddle.arange(5), paddle.ones([5, 2])])
        np.random.seed(1)
        loaders = [
            paddle.io.DataLoader(Mixed(), batch_size=2),
            paddle.io.DataLoader(Mixed(), batch_size=2, shuffle=True, drop_last=True),
            paddle.io.DataLoader(Mixed(), batch_size=None),
            paddle.io.DataLoader(Mixed(), batch_sampler=[[4, 0], [1]], collate_fn=padded),
            paddle.io.DataLoader(tensors, batch_size=3),
        ]
        return [(len(each), list(each())) for each in loaders]

    same_as_paddle(run)


def test_samplers_and_datasets_match_paddle(same_as_paddle):
    def run(paddle):
        io = paddle.io
        np.random.seed(2)
        samplers = [
            io.SequenceSampler(range(3)),
            io.RandomSampler(range(9)),
            io.RandomSampler(range(9), num_samples=4),
            io.RandomSampler(range(3), True, 7),
            io.RandomSampler(range(3), generator=iter([7, 8, 9, 10])),
            io.WeightedRandomSampler(np.array([1.0, 0, 3, 4]), 6),
            io.WeightedRandomSampler(np.array([[1.0, 2, 3]]), 2, False),
            io.BatchSampler(sampler=io.RandomSampler(range(7)), batch_size=3),
            io.BatchSampler(range(7), shuffle=True, batch_size=3, drop_last=True),
        ]
        first, second = io.Subset([(1, 2), (3, 4), (5, 6)], [2, 0]), io.Subset([7, 8], [0, 1])
        joined = io.ConcatDataset([first, second])
        return (
            [(len(each), list(each)) for each in samplers],
            [joined[i] for i in range(-4, 4)],
            io.ComposeDataset([first, second])[1],
            [len(each) for each in io.random_split(range(11), [0.3, 0.3, 0.4])],
        )

    same_as_paddle(run)


def test_workers_have_paddles_order_and_seeds(same_as_paddle):
    def run(paddle):
        import random

        class Noisy(paddle.io.Dataset):
            def __getitem__(self, i):
                info = paddle.io.get_worker_info()
                return i, info.id, info.seed, self.offset, np.random.rand(), random.random()

            def __len__(self):
                return 7

        class Shards(paddle.io.IterableDataset):
            def __iter__(self):
                info = paddle.io.get_worker_info()
                return iter(range(info.id, 3 + 8 * info.id, info.num_workers))

        def start(worker_id):
            paddle.io.get_worker_info().dataset.offset = 10 + worker_id

        np.random.seed(3)
        noisy = paddle.io.DataLoader(
            Noisy(), batch_size=2, shuffle=True, num_workers=2, worker_init_fn=start
        )
        shards = paddle.io.DataLoader(Shards(), batch_size=2, num_workers=2)
        return [[batch for batch in each] for each in (noisy, noisy, shards)]  # noqa: C416

    same_as_paddle(run)


def test_random_subsets_are_disjoint_and_follow_the_seed():
    def split():
        paddle.seed(5)
        return [list(each) for each in io.random_split(range(10), [3, 7])]

    few, many = split()
    assert [few, many] == split()
    assert len(few) == 3 and sorted(few + many) == list(range(10)) != few + many
    assert sorted(io.SubsetRandomSampler(many)) == sorted(many)


@pytest.mark.parametrize("shared", [True, False])
def test_tensors_cross_from_workers(shared):
    dataset = Calling(lambda i: (paddle.full([2], i, "bfloat16"), torch.tensor(i)))
    before = torch.get_rng_state()
    halves, ids = next(
        iter(io.DataLoader(dataset, batch_size=3, num_workers=1, use_shared_memory=shared))
    )
    assert halves.dtype is paddle.bfloat16
    assert (halves.tolist(), ids.tolist()) == ([[0, 0], [1, 1], [2, 2]], [0, 1, 2])
    assert torch.equal(before, torch.get_rng_state())


def test_persistent_workers_last_between_epochs():
    loader = io.DataLoader(
        Calling(lambda i: os.getpid(), 2), num_workers=1, persistent_workers=True
    )
    pids = [batch.item() for _ in range(2) for batch in loader]
    assert len(pids) == 4 and len(set(pids)) == 1 and pids[0] != os.getpid()


@pytest.mark.parametrize(
    ("sample", "options", "error", "message"),
    [
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, RuntimeError, "DataLoader worker"),
        (lambda i: {}["label"], {}, KeyError, "label"),
        (lambda i: next(iter(())), {}, RuntimeError, "raised StopIteration"),
        (lambda i: threading.Lock(), {"batch_size": None}, TypeError, "cannot pickle"),
        (lambda i: threading.Event().wait(1), {"timeout": 0.05}, RuntimeError, "timed out"),
    ],
    ids=["killed", "raises", "stops", "unpicklable", "slow"],
)
def test_a_failing_worker_is_an_error(sample, options, error, message):
    with pytest.raises(error, match=message):
        list(io.DataLoader(Calling(sample, 1), num_workers=1, **options))


def test_writing_to_a_batch_leaves_the_dataset_alone():
    rows = [(np.zeros(2), paddle.zeros([2]))]
    for field in next(iter(io.DataLoader(rows, batch_size=None))):
        field += 1
    assert not rows[0][0].any() and not rows[0][1].any()


def test_a_loader_feeds_a_program_without_joining_it(graph):
    x = paddle.static.data("x", [None, 2], "float32")
    total = x.sum()
    ops = graph.op_names()
    dataset = Calling(lambda i: paddle.full([2], i) * 2)
    loader = io.DataLoader(dataset, feed_list=[x], return_list=False, batch_size=2)
    assert [graph.executor.run(graph.main, feed, [total])[0] for feed in loader] == [4, 20]
    assert graph.op_names() == ops


class Endless(io.IterableDataset):
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: io.DataLoader([1], batch_size=0), "batch_size must be at least 1"),
        (lambda: io.DataLoader([1], batch_sampler=[[0]], shuffle=True), "replaces"),
        (lambda: io.DataLoader(Endless(), shuffle=True), "sets its order"),
        (lambda: len(io.DataLoader(Endless())), "has no length"),
        (lambda: list(io.DataLoader([np.ones(1), np.ones(2)], batch_size=2)), "collate_fn"),
        (lambda: io.TensorDataset([np.ones(1), np.ones(2)]), r"lengths \[1, 2\]"),
        (lambda: io.random_split(range(4), [1, 2]), "add up to 3"),
        (lambda: list(io.WeightedRandomSampler([1, 0], 2, False)), "at least 2"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="it reads /proc")
def test_kept_batches_hold_no_files_or_shared_memory():
    def sample(index):
        large = np.full(20_000, index, "float32")
        return large, large, paddle.to_tensor(large).astype("bfloat16"), np.array(index)

    def held():
        with open("/proc/self/maps") as maps:
            return len(os.listdir("/proc/self/fd")) + maps.read().count("/dev/shm")

    before = held()
    kept = list(io.DataLoader(Calling(sample, 40), batch_size=None, num_workers=1))
    assert held() - before < 10
    for index, (first, second, half, label) in enumerate(kept):
        first.zero_()
        assert (second == index).all() and (half == index).all() and label.tolist() == index
        assert half.dtype == paddle.bfloat16


@pytest.mark.parametrize("is_a_stream", [False, True])
def test_passes_over_persistent_workers_can_overlap(is_a_stream):
    class Stream(io.IterableDataset):
        def __iter__(self):
            return iter(range(io.get_worker_info().id, 8, 2))

    dataset = Stream() if is_a_stream else Calling(int, 8)
    loader = io.DataLoader(dataset, num_workers=2, persistent_workers=True)
    outer = []
    for each in loader:
        outer.append(each.item())
        if len(outer) in (2, 5):
            assert next(iter(loader)).item() == 0
            assert [inner.item() for inner in loader] == list(range(8))
    assert outer == list(range(8))


def test_persistent_workers_outlast_a_pass_that_is_dropped():
    loader = io.DataLoader(Calling(lambda _: os.getpid()), num_workers=1, persistent_workers=True)
    assert len({next(iter(loader)).item() for _ in range(3)}) == 1


def test_float8_crosses_from_a_worker_as_itself():
    rows = paddle.to_tensor([[1.5], [-2.0]]).astype("float8_e4m3fn")
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([rows]), batch_size=2, num_workers=1)
    ((batch,),) = loader
    assert (batch.dtype, batch.tolist()) == (paddle.float8_e4m3fn, [[1.5], [-2.0]])
