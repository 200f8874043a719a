"""The levels `os_g` and `p_g_os`. With four ranks, also as two replicas of two shards."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.core.access import piece_of
from oarlock.core.errors import OarlockWarning
from oarlock.distributed.fleet.utils import recompute
from oarlock.distributed.sharding import (
    group_sharded_parallel,
    pieces,
    save_group_sharded_model,
)
from support.replicas import (
    Reentrant,
    Run,
    assert_same_on_all_ranks,
    assert_same_state,
    own_part,
    whole_weights,
)

FULL = {"level": "p_g_os", "segment_size": 0, "buffer_max_size": 10_000}
WIDTH = 96

pytestmark = pytest.mark.usefixtures("plain_kernels")


@pytest.fixture(scope="session")
def grid():
    groups = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3], [0, 1], [2, 3])]
    return dict(zip(("group", "dp_group"), (x for x in groups if x.is_member()), strict=True))


LAYOUTS = {2: ["os_g", "p_g_os"], 4: ["p_g_os", "os_g by replicas", "p_g_os by replicas"]}


@pytest.fixture(params=LAYOUTS.get(dist.get_world_size(), ["p_g_os"]))
def layout(request):
    level, _, replicas = request.param.partition(" ")
    return FULL | {"level": level} | (request.getfixturevalue("grid") if replicas else {})


def assert_moved_alike(start, ours, theirs, tolerance):
    assert (ours - theirs).norm() < tolerance * (theirs - start).norm()
    assert_same_on_all_ranks(ours)


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 2e-4),
        ({"sparse": True, "lazy_mode": True}, 2e-4),
        ({"half": "float16"}, 2e-2),
    ],
    ids=lambda each: "-".join(map(str, each)) if isinstance(each, dict) else "",
)
def test_a_level_equals_one_process(layout, options, tolerance, rank):
    run, alone = Run("sharded", layout=layout, **options), Run("alone", **options)
    start = alone.weights()
    for step in range(4):
        overflows = step == 2 and "half" in options
        run.step(*run.batch(step), np.inf if overflows and rank == 1 else 1.0)
        alone.step(*alone.batch(step), np.inf if overflows else 1.0)
        assert run.scaler.last_step_skipped == alone.scaler.last_step_skipped == overflows
    assert_moved_alike(start, run.weights(), alone.weights(), tolerance)
    assert run.scaler.state_dict() == alone.scaler.state_dict()


@pytest.mark.parametrize(
    "options",
    [
        {"half": "float16", "moment_dtype": "float16", "master_weights": "float32"},
        {"half": "float16", "moment_dtype": "bfloat16", "master_weights": "residual"},
        {"half": "bfloat16", "moment_dtype": "int8", "master_weights": "stochastic"},
        {"half": "float16", "moment_dtype": "int4", "sparse": True, "lazy_mode": True},
    ],
    ids=lambda each: each["moment_dtype"],
)
def test_every_format_has_the_bits_of_unsharded_replicas(options, folder):
    """A sum of two does not depend on its order, so two ranks can show this."""
    twin = Run("replicated", grad_clip=None, **options).train(range(2))
    for level in ("os_g", "p_g_os"):
        run = Run("sharded", grad_clip=None, layout=FULL | {"level": level}, **options)
        dist.save_state_dict(run.train(range(2)).state(), folder)
        dist.load_state_dict(whole := {}, folder)
        assert_same_state(whole, twin.state())


@pytest.mark.parametrize("options", [{}, {"half": "float16", "moment_dtype": "int8"}], ids=str)
def test_a_checkpoint_resumes_under_any_layout(layout, options, folder):
    run = Run("sharded", layout=layout, **options).train(range(2))
    dist.save_state_dict(run.state(), folder)
    save_group_sharded_model(run.model, folder, run.optimizer)
    files = {"model": "model.pdmodel", "optimizer": "model.pdopt"}
    saved = {k: paddle.load(folder / x) for k, x in files.items()}
    saved["scaler"] = run.scaler.state_dict()
    start, expected = run.weights(), run.train([2]).weights()

    again = Run("sharded", layout=layout, **options).resume(folder)
    assert torch.equal(again.train([2]).weights(), expected)
    again = Run("sharded", layout=layout, **options).restore(saved)
    assert torch.equal(again.train([2]).weights(), expected)
    for how, other in (("alone", {}), ("sharded", {}), ("sharded", FULL)):
        resumed = Run(how, layout=other, **options).resume(folder)
        assert torch.equal(resumed.weights(), start)
        assert_moved_alike(start, resumed.train([2]).weights(), expected, 5e-2 if options else 1e-3)


def test_paddles_layout_is_loaded_in_place(layout, folder):
    def dicts(run):
        weights = run.net.sharded_state_dict()
        return weights | run.optimizer.sharded_state_dict(weights)

    run = Run("sharded", "float16", layout=layout).train(range(2))
    dist.save_state_dict(dicts(run), folder)
    start, expected = run.weights(), run.train([2]).weights()
    for how, other in (("sharded", layout), ("sharded", {}), ("alone", {})):
        resumed = Run(how, "float16", layout=other)
        resumed.optimizer._create_accumulators(None, resumed.optimizer._parameter_list)
        dist.load_state_dict(dicts(resumed), folder)
        resumed.schedule.step(2)
        assert_moved_alike(start, resumed.train([2]).weights(), expected, 3e-2)


class Tower(nn.Layer):
    """The table is also the head, one block is frozen, and a batch may skip the middle."""

    def __init__(self, call=lambda block, x: block(x), depth=4):
        super().__init__()
        self.table, self.call = nn.Embedding(100, WIDTH), call
        self.blocks = nn.LayerList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(depth)
        )
        self.blocks[0][0].weight.stop_gradient = True

    def forward(self, ids, skipped=()):
        x = self.table(ids)
        for at, block in enumerate(self.blocks):
            x = x if at in skipped else x + self.call(block, x)
        logits = paddle.matmul(x, self.table.weight, transpose_y=True)
        return nn.functional.cross_entropy(logits, (ids + 1) % 100)


def tower(layout=None, half=None, **options):
    paddle.seed(0 if layout is None else dist.get_rank())
    model = Tower(**options)
    trained = [each for each in model.parameters() if not each.stop_gradient]
    clip = nn.ClipGradByGlobalNorm(0.1)
    optimizer = paddle.optimizer.Momentum(0.5, parameters=trained, grad_clip=clip)
    if half:
        paddle.amp.decorate(model, optimizer, "O2", half)
    return group_sharded_parallel(model, optimizer, **layout)[:2] if layout else (model, optimizer)


def ids_at(step):
    return np.random.default_rng(step).integers(100, size=12)


def own_ids(step):
    return paddle.to_tensor(own_part(ids_at(step)))


CALLS = {
    "plain": lambda block, x: block(x),
    "recompute": recompute,
    "reentrant": lambda block, x: Reentrant.apply(x, block),
}


@pytest.mark.parametrize("call", CALLS)
def test_ranks_and_steps_that_skip_layers_with_accumulation(layout, call, rank, size):
    def skipped(step, rank):
        return [{}, {1} if rank else {}, {rank % 4, 3}, {0, 1, 2, 3} if rank != 1 else {2}][step]

    (model, optimizer), (alone, its_optimizer) = tower(layout, call=CALLS[call]), tower()
    start = whole_weights(alone)
    for step in range(4):
        model(own_ids(step), skipped(step, rank)).backward()
        dist.barrier()  # No rank still needs another.
        for other, ids in enumerate(np.split(ids_at(step), size)):
            (alone(paddle.to_tensor(ids), skipped(step, other)) / size).backward()
        for each in (optimizer, its_optimizer) if step else ():
            each.step()
            each.clear_grad(set_to_zero=step == 1)
    assert_moved_alike(start, whole_weights(model), whole_weights(alone), 1e-5)


def test_half_gradients_accumulate_in_float32(layout):
    """Each later term is too small to change a bfloat16 sum."""
    model, _ = tower(layout, "bfloat16")
    model(own_ids(0)).backward()
    first = model.table.weight.grad.astype("float32")
    for _ in range(2):
        (model(own_ids(0)) * 2**-10).backward()
    found = model.table.weight.grad.astype("float32")
    np.testing.assert_allclose(found.numpy(), first.numpy() * (1 + 2**-9), 1e-4)


@pytest.fixture
def gathers(monkeypatch):
    """For each matrix that is gathered: its memory, and how many were then whole on this rank."""
    memories, counts, original = [], [], pieces.Gathered.__init__

    def noting(self, piece, lane):
        original(self, piece, lane)
        if self.values.ndim == 2 and len(piece.rows) < len(self.values):
            memories.append(weakref.ref(self.values.untyped_storage()))
            counts.append(sum(each() is not None for each in memories))

    monkeypatch.setattr(pieces.Gathered, "__init__", noting)
    gc.disable()
    yield memories, counts
    gc.enable()


@pytest.mark.parametrize("call", ["plain", "recompute"])
@pytest.mark.parametrize("level", ["O0", "O1", "O2"])
def test_weights_and_gradients_are_freed_after_use(call, level, gathers, size):
    model, optimizer = tower(
        FULL, "bfloat16" if level == "O2" else None, call=CALLS[call], depth=24
    )
    memories, counts = gathers
    for step in range(2):
        with paddle.amp.auto_cast(level != "O0", level=max(level, "O1"), dtype="bfloat16"):
            loss = model(own_ids(step))
        assert memories and not any(each() is not None for each in memories)
        in_forward = len(memories)
        loss.backward()
        assert len(memories) > in_forward, "backward must have kept no copies of its own"
        optimizer.step()
    assert max(counts) <= 5 and not any(each() is not None for each in memories)
    report = optimizer.memory_report()
    whole = report["parameters"] * (2 if level == "O2" else 4)
    assert report["weights"] < 1.15 * whole / size
    assert report["gradients"] < 1.15 * 4 * report["parameters"] / size


def test_a_pass_like_the_last_finds_its_weights_on_their_way(monkeypatch):
    model, _ = tower(FULL, depth=8)
    model(own_ids(0)).backward()
    gatherer, missed = model._scatterer.gatherer, []
    borrow = gatherer.borrow

    def noting(piece, window):
        missed.extend([piece] if piece.gathered is None else [])
        return borrow(piece, window)

    monkeypatch.setattr(gatherer, "borrow", noting)
    model(own_ids(1)).backward()
    assert len(missed) == 2  # The first of each pass.


def test_a_freed_weight_tells_its_outline_and_refuses_the_rest(tmp_path):
    (model, optimizer), (alone, _) = tower(FULL), tower()
    weight = model.table.weight
    assert isinstance(weight, paddle.nn.Parameter) and weight.shape == [100, WIDTH]
    assert (weight.numel(), len(weight), weight.dtype) == (100 * WIDTH, 100, paddle.float32)
    assert "sharded" in repr(weight) and not hasattr(model, "no_sync")
    for touch in (
        weight.numpy,
        weight.sum,
        lambda: copy.deepcopy(model),
        lambda: model.to(dtype="float64"),
        lambda: paddle.save(model.state_dict(), tmp_path / "weights"),
    ):
        with pytest.raises(RuntimeError, match=r"not at .*py:\d+.*get_all_parameters"):
            touch()
    # A layer may be called on its own.
    assert torch.equal(model.table(own_ids(0))._data, alone.table(own_ids(0))._data)

    loss = model(own_ids(0))
    loss.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_weights_can_be_made_whole_and_written(rank):
    (model, optimizer), (alone, its_optimizer) = tower(FULL, "float16"), tower(half="float16")
    values = paddle.to_tensor(np.random.default_rng(0).normal(0, 0.1, (WIDTH, WIDTH)), "float32")
    model.get_all_parameters(convert2cpu=True)
    if rank == 1:  # On its own.
        with paddle.no_grad():
            assert model(own_ids(0)).item() == alone(own_ids(0)).item()
        assert copy.deepcopy(model)(own_ids(0)).item() == alone(own_ids(0)).item()
    for each in (model, alone):
        each.blocks[1][0].weight.set_value(values)
    for each, its in ((model, optimizer), (alone, its_optimizer)):
        each(paddle.to_tensor(ids_at(0))).backward()
        each.blocks[2][0].weight.set_value(values)
        its.step()
    assert piece_of(model.table.weight).is_freed
    torch.testing.assert_close(whole_weights(model), whole_weights(alone), rtol=0, atol=1e-4)


def test_a_trainers_own_scaling_and_clipping_reach_the_gradients(layout):
    (model, optimizer), (alone, its_optimizer) = tower(layout), tower()
    start, norms = whole_weights(alone), []
    for each, ids in ((model, own_ids(0)), (alone, paddle.to_tensor(ids_at(0)))):
        each.table.weight.register_hook(lambda grad: 3 * grad)
        each(ids).backward()
        for grad in (x.grad for x in each.parameters() if x.grad is not None):
            grad.scale_(0.5)
        norms.append(nn.utils.clip_grad_norm_(each.parameters(), 0.05).item())
    optimizer.step()
    its_optimizer.step()
    assert norms[0] == pytest.approx(norms[1], rel=1e-5)
    assert_moved_alike(start, whole_weights(model), whole_weights(alone), 1e-4)


def test_minimize_steps_and_a_clip_of_ones_own_is_refused(layout):
    (model, optimizer), (alone, its_optimizer) = tower(layout), tower()
    start = whole_weights(alone)
    for loss, each in (
        (model(own_ids(0)), optimizer),
        (alone(paddle.to_tensor(ids_at(0))), its_optimizer),
    ):
        loss.backward()
        each.minimize(loss)
    assert_moved_alike(start, whole_weights(model), whole_weights(alone), 1e-4)

    class Own(nn.ClipGradByGlobalNorm):
        def _dygraph_clip(self, pairs):
            return pairs

    optimizer = paddle.optimizer.SGD(parameters=alone.parameters(), grad_clip=Own(1.0))
    with pytest.raises(NotImplementedError, match="only one rank's rows"):
        group_sharded_parallel(alone, optimizer, **layout)


@pytest.mark.parametrize("recipe", ["tensor", "block"])
def test_float8_has_the_bits_of_unsharded_replicas(recipe, gathers):
    """Scales come from each rank's own batch, so one process on the joined batch differs."""

    def gradients(layout, float8):
        model, _ = tower(layout, "bfloat16")
        with paddle.amp.auto_cast(level="O2", dtype="bfloat16", float8=float8):
            loss = model(own_ids(0))
        assert not any(each() is not None for each in gathers[0])
        loss.backward()
        return model._layers.blocks[2][0].weight

    sharded = gradients(FULL, recipe)
    rows = piece_of(sharded).rows
    for float8 in (recipe, None):
        whole = gradients({"level": "os"}, float8).grad._data[rows.start : rows.stop]
        assert not rows or torch.equal(sharded.grad._data, whole) == bool(float8)


def test_weights_of_another_optimizer_are_averaged_whole(layout):
    def trained(layout):
        paddle.seed(0)
        model = Tower()
        own = [model.table.parameters(), model.blocks[1:].parameters()]
        optimizers = [paddle.optimizer.SGD(0.1, parameters=each) for each in own]
        if layout:
            model = group_sharded_parallel(model, optimizers[0], **layout)[0]
        model(own_ids(0) if layout else paddle.to_tensor(ids_at(0))).backward()
        for each in optimizers:
            each.step()
        return model

    model = trained(layout)
    torch.testing.assert_close(
        whole_weights(model), whole_weights(trained(None)), atol=1e-6, rtol=0
    )
    with pytest.raises(RuntimeError, match="is sharded"):
        paddle.optimizer.SGD(parameters=model.table.parameters()).step()


def test_a_rank_keeps_its_own_batch_statistics(rank):
    model = nn.Sequential(nn.BatchNorm1D(8, momentum=0.0), nn.Linear(8, 8))
    optimizer = paddle.optimizer.SGD(parameters=model.parameters())
    group_sharded_parallel(model, optimizer, **FULL)[0](paddle.full([2, 8], rank + 1.0))
    assert model[0]._mean.tolist() == [rank + 1] * 8


def test_a_lazy_model_is_never_whole(monkeypatch, rank):
    def built(is_lazy):
        paddle.seed(rank if is_lazy else 0)
        with paddle.LazyGuard() if is_lazy else paddle.no_grad():
            model = Tower()
        optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
        return paddle.amp.decorate(model, optimizer, "O2", "float16")

    model, optimizer = built(is_lazy=True)
    counts, original = [], pieces.Piece.free

    def noting(piece):
        ready = [each for each in model.parameters() if "_data" in vars(each) and each.ndim == 2]
        counts.append(sum(piece_of(x) is None or not piece_of(x).is_freed for x in ready))
        original(piece)

    monkeypatch.setattr(pieces.Piece, "free", noting)
    sharded = group_sharded_parallel(model, optimizer, **FULL)[0]
    assert max(counts) == 1
    alone, its_optimizer = built(is_lazy=False)
    for each, its in ((sharded, optimizer), (alone, its_optimizer)):
        each(paddle.to_tensor(ids_at(0))).backward()
        its.step()
    assert torch.equal(whole_weights(sharded), whole_weights(alone))


@pytest.mark.parametrize("level", ["os_g", "p_g_os"])
@pytest.mark.parametrize("captured", ["blocks", "step"])
def test_to_static_gives_the_same_numbers(level, captured):
    def step(model, optimizer, ids):
        model(ids).backward()
        optimizer.step()
        optimizer.clear_grad()

    ours, eager = (tower(FULL | {"level": level}) for _ in range(2))
    start, static_step = whole_weights(ours[0]), step
    for each in ours[0].blocks if captured == "blocks" else ():
        paddle.jit.to_static(each, full_graph=True)
    if captured == "step":
        static_step = paddle.jit.to_static(step)
        with pytest.warns(OarlockWarning, match="runs eagerly.*shard"):
            static_step(*ours, own_ids(0))
    for at in range(3):
        step(*eager, own_ids(at))
        if at or captured != "step":
            static_step(*ours, own_ids(at))
    assert_moved_alike(start, whole_weights(ours[0]), whole_weights(eager[0]), 1e-5)
    if captured == "blocks":
        assert ours[0].blocks[1].forward.get_traced_count() == 1


def test_a_shared_norm_beside_a_layer_that_some_ranks_skip(layout, rank, size):
    def trained(layout):
        paddle.seed(0)
        norm = nn.SyncBatchNorm(8) if layout else nn.BatchNorm1D(8)
        model = nn.Sequential(nn.Linear(8, 8), norm, nn.Linear(8, 8))
        optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
        x = paddle.randn([size, 3, 8])

        def loss(hidden, rank):
            return (hidden if rank else model[2](hidden)).sin().mean()

        if layout:
            model.forward = lambda: loss(model[1](model[0](x[rank])), rank)
            group_sharded_parallel(model, optimizer, **layout)[0]().backward()
        else:
            parts = model[1](model[0](x.reshape([-1, 8]))).split(size)
            (sum(map(loss, parts, range(size))) / size).backward()
        optimizer.step()
        return whole_weights(model)

    torch.testing.assert_close(trained(layout), trained(None), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"level": "os"}, "strategies differ: rank 0 has level 'p_g_os', where rank 1 has level"),
        ({"segment_size": 2**20}, "strategies differ: rank 0 has table.weight freed"),
        ({"depth": 3}, "models differ: rank 0 has blocks.3.0.weight"),
        ({"kind": "Adam"}, "optimizers differ: rank 0 has SGD, where rank 1 has Adam"),
        ({"level": "zero"}, "level must be"),
    ],
    ids=str,
)
def test_ranks_that_disagree_are_told_so(change, words, rank):
    options = FULL | (change if rank == 1 else {})
    model = Tower(depth=options.pop("depth", 4))
    optimizer = getattr(paddle.optimizer, options.pop("kind", "SGD"))(parameters=model.parameters())
    with pytest.raises((ValueError, RuntimeError), match=words):
        group_sharded_parallel(model, optimizer, **options)
    assert optimizer._shards is None and piece_of(model.table.weight) is None


@pytest.mark.parametrize(
    ("level", "instead"),
    [("p_g_os", "call"), ("p_g_os", "step"), ("os_g", "scaled step"), ("os_g", "clip")],
)
def test_a_rank_that_omits_backward_is_told_so(level, instead, rank):
    model, optimizer = tower(FULL | {"level": level})
    go_on = {
        "call": lambda: model(own_ids(1)),
        "step": optimizer.step,
        "scaled step": lambda: paddle.amp.GradScaler().step(optimizer),
        "clip": lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0),
    }
    model(own_ids(0)).backward()
    loss = model(own_ids(0))
    with pytest.raises(RuntimeError, match="each must make every call of it, and every backward"):
        go_on[instead]() if rank == 1 else loss.backward()


def test_a_rank_that_omits_the_step_is_told_so(rank):
    model, optimizer = tower(FULL)
    model(own_ids(0)).backward()
    with pytest.raises(RuntimeError, match="every backward and step"):
        model(own_ids(1)) if rank == 1 else optimizer.step()
