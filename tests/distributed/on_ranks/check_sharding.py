import pytest
import torch

import oarlock as paddle
import oarlock.distributed as dist
from oarlock import nn
from oarlock.distributed.sharding import group_sharded_parallel, save_group_sharded_model
from support.replicas import HANDED_ON, Run, assert_same_on_all_ranks, assert_same_state, flattened

FORMATS = [
    {},
    {"half": "float16"},
    {"half": "float16", "moment_dtype": "float16", "master_weights": "float32"},
    {"half": "float16", "moment_dtype": "bfloat16", "master_weights": "residual"},
    {"half": "bfloat16", "moment_dtype": "int8", "master_weights": "stochastic"},
    {"half": "bfloat16", "moment_dtype": "int4", "master_weights": "residual"},
    {"half": "float16", "moment_dtype": "int8", "sparse": True, "lazy_mode": True},
    {"moment_dtype": "int4", "sparse": True},
    {"kind": "Lamb"},
    {"kind": "SGD", "half": "float16", "grad_clip": nn.ClipGradByNorm(0.1)},
]


def twin_of(**options):
    """Unsharded, but with the same buckets, and so the same sums."""
    twin = Run("by hand", **options)
    twin.model = paddle.DataParallel(twin.net, comm_buffer_size=4)
    return twin


def state_bytes(run):
    report = run.optimizer.memory_report()
    return report["masters"] + report["moments"]


@pytest.mark.parametrize(
    "options", FORMATS, ids=lambda each: "-".join(x for x in each.values() if isinstance(x, str))
)
def test_sharding_changes_no_bit(options, size, folder, request):
    if size > 2:  # Two ranks test the native kernels.
        request.getfixturevalue("plain_kernels")
    run = Run("sharded", **options).train(range(3))
    twin = twin_of(**options).train(range(3))
    assert torch.equal(run.weights(), twin.weights())
    stays_whole = options.get("moment_dtype") == "float16" or options.get("kind") == "Lamb"
    if size == 2 and not stays_whole:
        assert state_bytes(run) <= 0.55 * state_bytes(twin)

    dist.save_state_dict(run.state(), folder)
    dist.load_state_dict(whole := {}, folder)
    assert_same_state(whole, twin.state())
    assert list(whole["optimizer"].get("master_weights", ())) == list(
        twin.optimizer.state_dict().get("master_weights", ())
    )
    save_group_sharded_model(run.model, folder, run.optimizer)
    files = {"model": "model.pdmodel", "optimizer": "model.pdopt"}
    whole |= {name: paddle.load(folder / file) for name, file in files.items()}
    paddle.save(run.state(), own := folder / f"rank{dist.get_rank()}")

    expected = twin.train([3]).weights()
    for resumed in (
        Run("sharded", **options).resume(folder),
        Run("sharded", **options).restore(whole),
        Run("sharded", **options).restore(paddle.load(own)),
        twin_of(**options).resume(folder),
    ):
        assert torch.equal(resumed.train([3]).weights(), expected)


@pytest.mark.parametrize("kind", ["Lamb", "AdamW"])
def test_whole_tensors_are_shared_out_evenly_too(kind, size):
    def held(shards):
        model = nn.Sequential(*(nn.Linear(20, 20) for _ in range(6)))
        options = {"moment_dtype": "float16"} if kind == "AdamW" else {}
        optimizer = getattr(paddle.optimizer, kind)(parameters=model.parameters(), **options)
        model = group_sharded_parallel(model, optimizer, "os")[0] if shards else model
        model(paddle.ones([1, 20])).sum().backward()
        optimizer.step()
        return optimizer.memory_report()["moments"]

    assert held(shards=True) <= 1.1 / size * held(shards=False)


def test_a_checkpoint_from_another_world_size(size, job_folder):
    """Each job leaves one for the next, and `test_jobs.py` reads the last in a single process."""
    run, folder = Run("sharded", **HANDED_ON), job_folder.parent / "handed on"
    run.resume(folder)
    dist.save_state_dict(run.state(), job_folder / "again")
    dist.load_state_dict(first := {}, folder)
    dist.load_state_dict(again := {}, job_folder / "again")
    assert_same_state(again, first)
    run.train([size, size + 1])
    dist.save_state_dict(run.state(), folder)


def test_gradients_are_unscaled_and_clipped_on_every_rank():
    run = Run("sharded", "float16")
    twin = twin_of(half="float16")
    for each in (run, twin):
        each.scaler.scale(each.loss(*each.batch(0))).backward()
        each.scaler.step(each.optimizer)
    ours, theirs = (flattened(x.grad for x in each.net.parameters()) for each in (run, twin))
    assert torch.equal(ours, theirs) and ours.norm() == pytest.approx(0.5, rel=1e-2)


def test_ranks_share_one_norm(rank):
    """The last rank alone sees a large gradient, and every rank's step must shrink for it."""
    run = Run("sharded", kind="SGD")
    before = run.weights()
    run.loss(*run.batch(0)).backward()
    if rank == dist.get_world_size() - 1:
        run.net.table.weight.grad[0] = 1e6
    run.update()
    assert 0 < (run.weights() - before).norm() < 1e-6
    assert_same_on_all_ranks(run.weights())


@pytest.mark.parametrize("order", ["steps first", "decorates afterwards"])
def test_other_orders_of_setting_up(order):
    half = "float16" if order == "steps first" else None
    run, twin = twin_of(half=half), twin_of(half=half)
    for each in (run, twin):
        each.train([0, 1] if half else [])
        if each is run:
            assert group_sharded_parallel(each.model, each.optimizer, "os")[0] is each.model
        if half is None:
            paddle.amp.decorate(each.model, each.optimizer, "O2", "bfloat16")
            each.half = "bfloat16"
        each.train([2, 3])
    assert torch.equal(run.weights(), twin.weights())
    assert state_bytes(run) <= 0.55 * state_bytes(twin)


def test_float32_weights_that_are_loaded_late_reach_the_masters():
    pretrained = Run("alone").train([7]).model.state_dict()
    run, twin = Run("sharded", "float16"), twin_of(half="float16")
    for each in (run, twin):
        each.model.set_state_dict(pretrained)
        each.train([0])
    assert torch.equal(run.weights(), twin.weights())


def test_a_weight_that_is_frozen_at_first_and_a_clip_by_hand():
    run, twin = (twin_of(half="float16", grad_clip=None) for _ in range(2))
    for each in (run, twin):
        each.net.table.weight.stop_gradient = True
        if each is run:
            group_sharded_parallel(each.model, each.optimizer, "os")
        each.train([0]).net.table.weight.stop_gradient = False
        each.scaler.scale(each.loss(*each.batch(1))).backward()
        each.scaler.unscale_(each.optimizer)
        nn.utils.clip_grad_norm_(each.model.parameters(), 0.1)
        each.update()
    assert torch.equal(run.weights(), twin.weights())


def test_a_captured_step_goes_on_from_a_checkpoint(folder):
    options = {"half": "float16", "moment_dtype": "int8", "sparse": True, "lazy_mode": True}
    run = Run("sharded", **options)
    captured, found = paddle.jit.to_static(run.step, full_graph=True), []
    captured(*run.batch(0))
    dist.save_state_dict(run.state(), folder)
    for _ in range(2):
        run.resume(folder)
        for step in (1, 2):
            captured(*run.batch(step))
        found.append(run.weights())
    assert torch.equal(*found)
    eager = Run("sharded", **options).resume(folder)
    start, expected = eager.weights(), eager.train([1, 2]).weights()
    # By the distance travelled, as Adam moves by a whole step however small a gradient is.
    assert (found[0] - expected).norm() < 0.05 * (expected - start).norm()


def test_groups_and_a_rank_with_nothing_to_hold():
    def trained(shards):
        paddle.seed(0)
        with paddle.utils.unique_name.guard():
            model = paddle.DataParallel(nn.Linear(2, 1))
        weight, bias = model.parameters()
        groups = [{"params": [weight], "learning_rate": 3.0}, {"params": [bias]}]
        optimizer = paddle.optimizer.Adam(0.1, parameters=groups)
        if shards:
            group_sharded_parallel(model, optimizer, "os")
        for _ in range(2):
            model(paddle.ones([1, 2])).square().backward()
            optimizer.step()
            optimizer.set_state_dict(optimizer.state_dict())
        return flattened(model.parameters())

    assert torch.equal(trained(shards=True), trained(shards=False))


@pytest.mark.parametrize("moments", ["float32", "int8"])
def test_state_follows_its_layer_at_any_world_size(moments, folder, plain_kernels):
    def built(order):
        with paddle.utils.unique_name.guard():
            model = nn.LayerDict({x: nn.Linear(128, 128 + 64 * (x == "b")) for x in order})
        optimizer = paddle.optimizer.AdamW(parameters=model.parameters(), moment_dtype=moments)
        group_sharded_parallel(model, optimizer, "os")
        return model, optimizer

    def trained(model, optimizer):
        sum((model[x].weight ** (at + 2)).sum() for at, x in enumerate("abc")).backward()
        optimizer.step()
        optimizer.clear_grad()
        return flattened(model[x].weight for x in "abc")

    def state_of(parts):
        return dict(enumerate(each.state_dict() for each in parts))

    trained(*(first := built("abc")))
    dist.save_state_dict(state_of(first), folder)
    expected = trained(*first)
    for is_whole in (False, True):
        parts = built("bca")
        dist.load_state_dict(state := {} if is_whole else state_of(parts), folder)
        for at in (1, 0):
            parts[at].set_state_dict(state[at])
        assert torch.equal(trained(*parts), expected)


def test_another_ranks_state_is_refused(rank):
    run = Run("sharded").train([0])
    dist.all_gather_object(states := [], run.optimizer.state_dict())
    with pytest.raises(ValueError, match="state of another rank"):
        run.optimizer.set_state_dict(states[rank - 1])
    with pytest.raises(ValueError, match="sharded already"):
        group_sharded_parallel(run.model, run.optimizer, "os")
    with pytest.raises(ValueError, match="oarlock_shard"):
        Run("alone").optimizer.set_state_dict(states[rank])


def test_a_save_that_fails_on_one_rank_fails_on_all(rank, folder):
    with pytest.raises((TypeError, RuntimeError), match=r"cannot save \['x'\], a object"):
        dist.save_state_dict({"x": object() if rank == 1 else 0}, folder)
    with pytest.raises(ValueError, match=r"ranks differ in the shape or dtype of \['x'\]"):
        dist.save_state_dict({"x": paddle.ones([rank + 1])}, folder)
    assert not list(folder.iterdir())


def test_each_rank_may_add_entries_of_its_own(rank, size, folder):
    dist.save_state_dict({"same": paddle.to_tensor(rank), rank: paddle.to_tensor(rank)}, folder)
    dist.load_state_dict(state := {}, folder)
    assert {k: x.item() for k, x in state.items()} == {"same": 0} | {r: r for r in range(size)}
