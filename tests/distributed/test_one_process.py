"""What needs no second process: a world of one, the sampler, bad input, and checkpoint files."""

import copy
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed import fleet
from oarlock.distributed.sharding import group_sharded_parallel
from oarlock.distributed.sharding.partition import Load, cuts_for
from support.replicas import Run, assert_same_state


def test_a_lone_process_is_a_world_of_one():
    world, x = dist.init_parallel_env(), paddle.to_tensor([1.0, 2.0])
    assert (world.ranks, dist.get_rank(), dist.get_world_size()) == ([0], 0, 1)
    assert not dist.is_initialized()
    dist.barrier()
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.broadcast(x, 0)
    dist.reduce(x, 0)
    dist.reduce_scatter(x, [x * 2])
    dist.scatter(x, [x * 2])
    dist.alltoall_single(x, x * 2)
    dist.all_gather(first := [], x)
    dist.gather(x, second := [])
    dist.alltoall(third := [], [x])
    dist.all_gather_object(objects := [], "a")
    dist.broadcast_object_list(objects, 0)
    x.zero_()
    assert [each.tolist() for each in first + second + third] == [[8, 16]] * 3 and objects == ["a"]


def test_the_wrappers_change_nothing_alone():
    expected = Run("alone", "float16").train(range(2)).weights()
    for how in ("replicated", "sharded"):
        assert torch.equal(Run(how, "float16").train(range(2)).weights(), expected)


def test_a_wrapped_model_has_paddles_keys(same_as_paddle):
    def keys(paddle):
        layers = paddle.nn.Sequential(paddle.nn.Linear(1, 2), paddle.nn.BatchNorm1D(2))
        model = paddle.DataParallel(paddle.nn.SyncBatchNorm.convert_sync_batchnorm(layers))
        names = [name for name, _ in model.named_parameters()]
        return [list(model.state_dict()), names, type(model._layers[1]).__name__]

    same_as_paddle(keys)


def test_save_dtype_reaches_through_the_wrapper():
    model = paddle.DataParallel(nn.Linear(1, 1))
    paddle.amp.decorate(model, level="O2", save_dtype="float32")
    assert model.state_dict()["weight"].dtype is paddle.float32 is not model._layers.weight.dtype


def test_converting_keeps_parameters_modes_and_sharing():
    norm = nn.BatchNorm2D(2, momentum=0.5, use_global_stats=True)
    model, x = nn.Sequential(norm, nn.Sequential(norm)), paddle.randn([2, 2, 2, 2])
    expected = model(x)
    assert nn.SyncBatchNorm.convert_sync_batchnorm(model) is model
    assert isinstance(model[0], nn.SyncBatchNorm) and model[0] is model[1][0]
    assert model[0].weight is norm.weight and model(x).tolist() == expected.tolist()

    class Own(nn.BatchNorm2D):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="converting Own would lose its own forward"):
        nn.SyncBatchNorm.convert_sync_batchnorm(Own(2))


def test_the_sampler_deals_as_paddles_does(same_as_paddle):
    def passes(paddle):
        found = []
        for length, batch, ranks in [(11, 2, 3), (10, 4, 2), (2, 2, 5), (12, 3, 2), (7, 9, 1)]:
            for options in [(False, False), (True, False), (True, True)]:
                for rank in range(ranks):
                    sampler = paddle.io.DistributedBatchSampler(
                        range(length), batch, ranks, rank, *options
                    )
                    found += [len(sampler), list(sampler), list(sampler)]
                    sampler.set_epoch(7)
                    found.append(list(sampler))
        return found

    same_as_paddle(passes)


def test_the_environment_is_read_before_joining(monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    assert list(paddle.io.DistributedBatchSampler(range(4), 2)) == [[2, 3]]
    for call in (dist.barrier, lambda: paddle.DataParallel(nn.Linear(1, 1))):
        with pytest.raises(RuntimeError, match=r"one of 2 processes: call .*init_parallel_env"):
            call()
    with pytest.raises(RuntimeError, match="nowhere to meet"):
        dist.init_parallel_env()
    monkeypatch.setenv("WORLD_SIZE", "two")
    with pytest.raises(ValueError, match="WORLD_SIZE must be a whole number"):
        dist.get_world_size()


def shard(level="os", parameters=None, **options):
    model = nn.Linear(1, 1)
    optimizer = paddle.optimizer.SGD(parameters=parameters or model.parameters())
    return group_sharded_parallel(model, optimizer, level, **options)


def with_strategy(**settings):
    strategy = fleet.DistributedStrategy()
    for name, value in settings.items():
        setattr(strategy, name, value)
    fleet.Fleet().init(is_collective=True, strategy=strategy)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("dist.all_reduce([1])", TypeError, "takes a Tensor"),
        ("dist.all_reduce(x, 'sum')", ValueError, "must be a ReduceOp"),
        ("dist.all_reduce(x.astype('int64'), dist.ReduceOp.AVG)", TypeError, "floating"),
        ("dist.all_reduce(x, group=0)", TypeError, "new_group"),
        ("dist.broadcast(x, 1)", ValueError, r"src must be one of the group's ranks \[0\]"),
        ("dist.all_gather(x, x)", TypeError, "tensor_list must be a list"),
        ("dist.scatter(x, [x, x])", ValueError, "each of 1 ranks"),
        ("dist.scatter(x, [x[:1]])", ValueError, r"the shape \[2\]"),
        ("dist.alltoall_single(x, x, [1])", ValueError, "cannot split"),
        ("dist.stream.all_gather(x[:1], x)", ValueError, "1 parts of shape"),
        ("dist.send(x, 0)", ValueError, "another rank"),
        ("dist.new_group([0, 1])", ValueError, "each once"),
        ("dist.new_group(backend='mpi')", ValueError, "'gloo' or 'nccl'"),
        ("dist.spawn(print, nprocs=0)", ValueError, "nprocs"),
        ("dist.spawn(print, gpus='99')", ValueError, "cannot use the GPUs"),
        ("paddle.DataParallel(x)", TypeError, "must be a Layer"),
        ("paddle.DataParallel(nn.ReLU(), comm_buffer_size=-1)", ValueError, "comm_buffer_size"),
        ("paddle.io.DistributedBatchSampler([1], 1, 2, 2)", ValueError, "rank must be below"),
        ("shard('p_g_os', segment_size=-1)", ValueError, "segment_size"),
        ("shard('p_g_os', exclude_layer='Linear')", TypeError, "must list class names"),
        ("shard('zero')", ValueError, "level must be 'os'"),
        ("shard(offload=True)", NotImplementedError, "offload"),
        ("shard(parameters=nn.Linear(1, 1).parameters())", ValueError, "not in the model"),
        ("with_strategy(amp=True)", NotImplementedError, "use paddle.amp"),
        ("with_strategy(hybrid_configs={'mp_degree': 2})", ValueError, "mp_degree is 2"),
        ("with_strategy(hybrid_configs={'pp_degree': 2})", NotImplementedError, "no pipeline"),
        ("with_strategy(hybrid_configs={'ep_degree': 2})", NotImplementedError, "no expert"),
        ("with_strategy(hybrid_configs={'tp_degree': 2})", ValueError, "no entry 'tp_degree'"),
        ("with_strategy(hybrid_configs={'order': ['dp', 'mp']})", ValueError, "order must"),
        ("with_strategy(hybrid_configs={'mp_configs': {'sync': 1}})", ValueError, "no entry"),
        ("with_strategy(hybrid_configs={'dp_degree': 2})", ValueError, "has 1 processes"),
        ("with_strategy(find_unused=True)", AttributeError, "no setting"),
        ("dist.save_state_dict({}, 'unused', async_save=True)", NotImplementedError, "async_save"),
    ],
)
def test_bad_input(call, error, words):
    x = paddle.ones([2])
    with pytest.raises(error, match=words):
        eval(call, globals(), {"x": x})
    assert x.tolist() == [1, 1]


def test_cuts_are_allowed_and_even(rng):
    for _ in range(300):
        ranks, sizes = rng.integers(1, 9), rng.integers(1, 3000, rng.integers(1, 12))
        loads = [Load(int(n), rng.uniform(1, 8), 2 ** int(rng.integers(4)), 20) for n in sizes]
        held = np.zeros(ranks)
        for load, cuts in zip(loads, cuts_for(loads, ranks), strict=True):
            parts = np.diff(cuts)
            assert (cuts[0], cuts[-1]) == (0, load.rows)
            assert all(each % load.step == 0 or each == load.rows for each in cuts)
            assert all(each in (0, load.rows) or each >= load.fewest for each in parts)
            held += parts * load.bytes_per_row
        assert held.max() <= held.mean() + 8 * 40 * ranks / 2


# Checkpoints


@pytest.fixture
def saved(tmp_path):
    dist.save_state_dict(
        {"a": paddle.arange(400.0), "b": {"c": paddle.ones([2]), 3: "x"}}, tmp_path
    )
    return tmp_path


def test_a_fresh_optimizer_resumes_exactly(tmp_path):
    run = Run("alone", "float16", moment_dtype="float16").train(range(2))
    dist.save_state_dict(run.state(), tmp_path)
    resumed = Run("alone", "float16", moment_dtype="float16").resume(tmp_path)
    assert_same_state(resumed.train([2]).state(), run.train([2]).state())


def test_checkpoints_are_numbered(tmp_path):
    for value, number in [(1, None), (2, None), (3, 0), (4, 10), (5, None)]:
        dist.save_state_dict({"x": paddle.to_tensor(value)}, tmp_path, unique_id=number)
    x = paddle.to_tensor(0)
    for number, value in [(None, 5), (0, 3), (1, 2), (10, 4)]:
        dist.load_state_dict({"x": x}, tmp_path, unique_id=number)
        assert x.item() == value
    assert len(list(tmp_path.iterdir())) == 2 * 4
    with pytest.raises(FileNotFoundError, match="no finished checkpoint numbered 2"):
        dist.load_state_dict({}, tmp_path, unique_id=2)


def test_plain_values_come_back_as_they_were(tmp_path):
    state = {"array": np.ones(2, "uint16"), "pair": ("name", np.ones(1)), "none": None, "empty": {}}
    dist.save_state_dict(state, tmp_path)
    dist.load_state_dict(found := {}, tmp_path)
    assert repr(found) == repr(state)


@pytest.mark.parametrize(
    ("wanted", "words"),
    [
        (lambda: {"c": paddle.zeros([3])}, r"\['b'\]\['c'\] is .*\[3\], but the checkpoint has"),
        (lambda: {"c": paddle.zeros([2], "int64")}, "int64"),
        (lambda: {3: paddle.zeros([])}, "no tensor"),
        (lambda: {"d": 0}, r"nothing for \['b'\]\['d'\]"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(saved, wanted, words):
    state = {"a": paddle.zeros([400]), "b": wanted()}
    before = copy.deepcopy(state)
    with pytest.raises(ValueError, match=words):
        dist.load_state_dict(state, saved)
    assert_same_state(state, before)


def flipped(contents):
    at = max(contents.find(np.float32([200, 201]).tobytes()), 0) or len(contents) // 2
    return contents[:at] + bytes([contents[at] ^ 1]) + contents[at + 1 :]


@pytest.mark.parametrize(
    ("pattern", "damage", "words"),
    [
        ("*/*.distcp", flipped, "damaged"),
        ("*/*.distcp", lambda contents: contents[:-40], "damaged"),
        ("*.manifest", flipped, "0.manifest"),
        ("*/.metadata", lambda contents: contents[:-40], "damaged"),
        ("*/.metadata", lambda _: pickle.dumps(print), "builtins.print"),
        ("*/.metadata", lambda x: x.replace(b"__0_0.distcp", b"../0.distcp_"), "not one of its"),
    ],
)
def test_a_damaged_checkpoint_changes_nothing(saved, pattern, damage, words):
    (file,) = saved.glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=words):
        dist.load_state_dict({"a": (a := paddle.zeros([400]))}, saved)
    assert not a.any()


def test_version_1_still_loads_and_a_later_one_is_refused(tmp_path):
    """Two ranks wrote it, each with some rows of the moments."""
    folder = shutil.copytree(Path(__file__).with_name("sharded_v1"), tmp_path / "copy")
    dist.load_state_dict(state := {}, folder)
    assert state["step"] == 7 and state["bias"].dtype is paddle.bfloat16
    assert state["optimizer"]["moment"].tolist() == [[0, 1], [2, 3], [4, 5]]
    manifest = folder / "0.manifest"
    paddle.save(paddle.load(manifest) | {"version": 2}, manifest)
    with pytest.raises(ValueError, match="it has version 2"):
        dist.load_state_dict({}, folder)
