"""Each arrangement of the ranks trains as one process does on the joined batch."""

import functools

import pytest

import oarlock as paddle
import oarlock.distributed as dist
from oarlock.distributed import fleet
from oarlock.distributed.fleet.utils.hybrid_parallel_util import (
    fused_allreduce_gradients,
    fused_allreduce_gradients_with_group,
)
from oarlock.distributed.fleet.utils.sequence_parallel_utils import is_sequence_parallel_parameter
from support.grids import GridRun, Speller, arranged, error_of
from support.replicas import assert_same_on_all_ranks, flattened, whole_weights

# The degrees of dp, sharding and mp, and what sets the run up.
LAYOUTS = {
    2: [((1, 1, 2), "fleet"), ((1, 2, 1), "fleet")],
    4: [
        *(((1, 1, 4), "fleet"), ((2, 1, 2), "fleet"), ((2, 2, 1), "fleet"), ((1, 2, 2), "fleet")),
        *(((1, 2, 2), level) for level in ("os", "os_g", "p_g_os")),
    ],
}[dist.get_world_size()]
# Two ranks share the layers, and any others have other data.
PAIRED = (dist.get_world_size() // 2, 1, 2)
TOLERANCES = {None: 1e-4, "float16": 0.02, "bfloat16": 0.1}
each_layout = pytest.mark.parametrize(("degrees", "how"), LAYOUTS, ids=str)


@functools.cache
def alone(steps, half=None, **options):
    return GridRun("alone", half, **options).train(steps)


@each_layout
@pytest.mark.parametrize(("half", "kind"), [(None, "SGD"), (None, "AdamW"), ("float16", "SGD")])
def test_it_equals_one_process(degrees, how, half, kind):
    """The clip is always at work, and SGD shows an error in its norm, which Adam would hide."""
    arranged(*degrees)
    run = GridRun(how, half, kind=kind).train(range(3))
    assert error_of(run, alone(range(3), half, kind=kind)) < TOLERANCES[half]
    assert_same_on_all_ranks(run.weights())


@each_layout
def test_an_overflow_on_one_rank_skips_the_step_on_all(degrees, how):
    arranged(*degrees)
    run = GridRun(how, "float16").train([0])
    run.scaler.scale(run.loss(*run.batch(1))).backward()
    if dist.get_rank() == dist.get_world_size() - 1:
        grads = (each.grad for each in (run.net.table.weight, run.net.up.weight, run.net.head))
        next(each for each in grads if each is not None and each.size)[0, 0] = float("inf")
    before = run.weights()
    run.update()
    assert run.scaler.last_step_skipped and run.weights().equal(before)
    lone = GridRun("alone", "float16").train([0])
    lone.step(*lone.batch(1), factor=float("inf"))
    assert error_of(run.train([2]), lone.train([2])) < TOLERANCES["float16"]
    assert run.scaler.state_dict()["scale"] == lone.scaler.state_dict()["scale"]


@pytest.mark.parametrize("half", [None, "float16"])
def test_a_run_goes_on_under_each_other_layout(half, folder):
    for step, (degrees, how) in enumerate([*LAYOUTS, (PAIRED, "alone"), LAYOUTS[0]]):
        arranged(*degrees)
        run = GridRun(how, half)
        run = (run.resume(folder) if step else run).train([step])
        dist.save_state_dict(run.state(), folder)
    assert error_of(run, alone(range(step + 1), half)) < 2 * TOLERANCES[half]


@pytest.mark.parametrize("cut", ["tensor", "sequence"])
def test_accumulation_and_recompute(cut):
    arranged(*PAIRED)
    run = GridRun("fleet", cut=cut, kind="SGD")
    run.net.recomputes = True
    for step in range(3):
        halves = zip(*(each.chunk(2) for each in run.batch(step)), strict=True)
        with run.model.no_sync():
            for each in halves:
                (run.loss(*each) / 2).backward()
        fused_allreduce_gradients(run.net.parameters(), None)
        run.update()
    assert error_of(run, alone(range(3), kind="SGD")) < TOLERANCES[None]


@pytest.mark.parametrize("level", ["os_g", "p_g_os"])
def test_sequence_parallelism_under_sharding(level):
    arranged(1, PAIRED[0], 2)
    run = GridRun(level, cut="sequence", kind="SGD")
    run.net.recomputes = True
    assert error_of(run.train(range(3)), alone(range(3), kind="SGD")) < TOLERANCES[None]


@pytest.mark.parametrize(("cut", "part"), [("tensor", "step"), ("sequence", "loss")])
def test_it_can_be_captured(cut, part):
    arranged(*PAIRED)
    run = GridRun("fleet", "float16", cut, "SGD")
    run.net.recomputes = cut == "sequence"
    setattr(run, part, paddle.jit.to_static(getattr(run, part), full_graph=True))
    assert error_of(run.train(range(3)), alone(range(3), "float16", kind="SGD")) < 0.02


def test_sequence_gradients_can_be_added_in_a_captured_step():
    grid = arranged(*PAIRED)
    run = GridRun("fleet", cut="sequence", kind="SGD", has_hooks=False)
    marked = [*filter(is_sequence_parallel_parameter, run.net.parameters())]

    def step(ids, labels):
        run.loss(ids, labels).backward()
        fused_allreduce_gradients_with_group(marked, grid.get_model_parallel_group(), scale=1.0)
        run.update()

    run.step = paddle.jit.to_static(step, full_graph=True)
    assert error_of(run.train(range(3)), alone(range(3), kind="SGD")) < TOLERANCES[None]


@pytest.mark.parametrize("options", [{"level": "O1"}, {"float8": "tensor"}], ids=str)
def test_other_precisions(options):
    arranged(*PAIRED)
    run = GridRun("fleet", "bfloat16", kind="SGD", **options).train(range(3))
    error = error_of(run, alone(range(3), "bfloat16", kind="SGD", **options))
    assert error < TOLERANCES["bfloat16"] * (2 if "float8" in options else 0.3)
    if "float8" in options:
        assert error_of(run, GridRun("fleet", "bfloat16", kind="SGD").train(range(3))) > 0.01
    assert_same_on_all_ranks(flattened([*run.net.norm.parameters(), run.net.down.bias]))


def test_a_lazy_model_needs_no_wrapper_under_sharding():
    grid = arranged(1, PAIRED[0], 2)
    fleet.meta_parallel.model_parallel_random_seed(3)
    with paddle.LazyGuard():
        net = Speller("tensor")
    clip = paddle.nn.ClipGradByGlobalNorm(0.01)
    optimizer = paddle.optimizer.SGD(1.0, net.parameters(), grad_clip=clip)
    model, *_ = dist.sharding.group_sharded_parallel(
        net, optimizer, "p_g_os", group=grid.get_sharding_parallel_group(), segment_size=0
    )
    before, ids = whole_weights(net), paddle.arange(8).reshape([2, 4])
    model(ids, ids).backward()
    optimizer.step()
    assert_same_on_all_ranks(after := whole_weights(net))
    assert float((after - before).norm()) == pytest.approx(0.01, rel=1e-3)


def test_the_optimizer_alone_is_enough_to_average():
    grid = arranged(sharding=dist.get_world_size())
    layer = paddle.nn.Linear(1, 1)
    optimizer = fleet.distributed_optimizer(paddle.optimizer.SGD(1.0, layer.parameters()))
    (layer(paddle.ones([1, 1])) * dist.get_rank()).backward()
    optimizer.step()
    assert layer.bias.item() == -(grid.nranks - 1) / 2
