import gc
import sys
import weakref

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import static
from oarlock.compiler import passes
from oarlock.core.op import OPS
from support.graphs import building


def planned(graph):
    """The ops that the executor really runs, apart from reading and returning."""
    names = [op.name().split(".")[1] for op in graph.plan.program.global_block().walk()]
    return [each for each in names if each not in ("data", "constant", "fetch", "yield", "state")]


def test_dead_code_goes_but_a_write_to_state_stays_and_the_users_program_is_untouched(graph):
    x, counter = graph.input([1.0]), static.create_global_var([1], 0, "float32")
    paddle.exp(static.data("unfed", [1])).add_(paddle.rand([1]))
    counter.add_(x)
    result = x * 2
    before = str(graph.main)
    assert graph.start().lists(result) == [[2]] and planned(graph) == ["add_", "multiply"]
    assert str(graph.main) == before and float(counter) == 1


def test_repeated_ops_run_once_unless_they_are_random_or_differ(graph):
    x = graph.input([0.0, 1.0])
    results = graph.run(
        x.exp() + 1, x.exp() + 1, x * 0.0, x * -0.0, paddle.rand([2]), paddle.rand([2])
    )
    assert planned(graph) == ["exp", "add", "multiply", "multiply", "uniform", "uniform"]
    assert np.signbit(results[3]).all() and (results[4] != results[5]).all()


def test_merged_tensors_come_apart_again_when_one_is_written(graph):
    x = graph.input([1.0])
    first, second = x * 2, x * 2
    first.add_(1)
    assert graph.lists(first, second) == [[3], [2]]
    assert planned(graph) == ["multiply", "assign", "add_"]


def test_a_write_needs_no_copy_when_nothing_reads_the_old_contents(graph):
    result = (graph.input([1.0]) * 2).add_(1).scale_(3)
    assert graph.lists(result) == [[9]] and planned(graph) == ["multiply", "add_", "scale_"]


def test_constants_are_folded_and_a_write_does_not_change_them(graph):
    x, table = graph.input([1.0, 1.0]), paddle.arange(2.0) * 3 + paddle.to_tensor([1.0, 1.0])
    table.add_(x)
    assert graph.lists(table) == graph.lists(table) == [[2, 5]]
    assert planned(graph) == ["assign", "add_"]


@pytest.mark.parametrize(
    "dtypes, casts",
    [
        (["float16"], 0),
        (["float32", "float16"], 0),
        (["bfloat16", "float16"], 2),
        (["float32", "bfloat16"], 2),
    ],
)
def test_only_casts_that_change_nothing_go(graph, dtypes, casts):
    value, eager = graph.input(np.float16([1.001])), torch.tensor([1.001]).half()
    for dtype in dtypes:
        value, eager = value.cast(dtype), eager.to(getattr(torch, dtype))
    (result,) = graph.executor.run(graph.main, graph.feed, [value], return_numpy=False)
    assert result.tolist() == eager.tolist() and planned(graph).count("cast") == casts


def test_narrowing_and_widening_still_overflows(graph):
    assert graph.lists(graph.input([1e6]).cast("float16").cast("float32")) == [[np.inf]]


def test_a_copy_of_state_that_a_pass_removed_comes_back_for_a_write(graph):
    state = static.create_global_var([1], 1, "float32")
    state.add_(1)
    copy = state.cast("float32").add_(10)
    assert graph.start().lists(copy, state) == [[12], [2]]


def test_a_finished_operand_is_overwritten_and_a_needed_one_is_not(graph):
    x = graph.input([[-1.0, 2.0]], "x", [-1, 2], stop_gradient=False)
    finished, fetched, saved = x * 2, x * 3, paddle.nn.functional.softmax(x * 0)
    results = [paddle.nn.functional.relu(each) for each in (finished, fetched, x)]
    results += [saved + x * 4, x[:1] * 5 + x, *static.gradients(saved[0, 0], x), fetched]
    assert graph.lists(*results, x=[[-1, 2], [0, 0]]) == [
        *([[0, 2 * factor], [0, 0]] for factor in (2, 3, 1)),
        [[-3.5, 8.5], [0.5, 0.5]],
        [[-6, 12], [-5, 10]],
        [[0, 0], [0, 0]],
        [[-3, 6], [0, 0]],
    ]
    reusing = [op for op in graph.plan.program.global_block().ops if op.kernel]
    assert [op.name() for op in reusing] == ["pd_op.relu", "pd_op.add", "pd_op.add"]
    assert reusing[2].operand_source(0).get_defining_op().name() == "pd_op.multiply"


def test_an_overwritten_operand_of_unknown_size_may_still_broadcast(graph):
    x, y = (graph.input([[1.0, 2.0]], name, [-1, 2]) for name in "xy")
    assert graph.lists(x * 2 + y * 3, y=[[0, 0], [1, 1]]) == [[[2, 4], [5, 7]]]


def test_a_cut_in_a_branch_is_not_merged_with_its_uncut_twin(graph):
    x = graph.input([3.0], stop_gradient=False)

    def branch():
        cut = x * 2
        cut.stop_gradient = True
        return cut * (x * 2)

    result = static.nn.cond(x > 0, branch, lambda: x * 1)
    assert graph.lists(*static.gradients(result, x)) == [[12]]


def test_a_broken_pass_is_named(graph):
    def reversing(block):
        block.unlink(last := block.ops[-1])
        block.link(last, block.ops[0])

    _ = graph.input([1.0]) + 1
    with pytest.raises(AssertionError, match="after the pass 'reversing'"):
        passes.optimize(paddle.static.default_main_program(), [("reversing", reversing)])


def test_each_value_is_freed_at_its_last_use(graph, monkeypatch):
    made, alive = [], []

    def watching(x):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(result := x.sin()))
        return result

    x = graph.input([1.0], shape=[-1], stop_gradient=False)
    for _ in range(6):
        x = x.sin()
    original = OPS["sin"].kernel
    object.__setattr__(OPS["sin"], "kernel", watching)
    gc.disable()
    try:
        graph.run(x)
    finally:
        gc.enable()
        object.__setattr__(OPS["sin"], "kernel", original)
    assert alive == [0, 1, 1, 1, 1, 1]


def calls_to_build_and_plan(count):
    """Python calls stand in for time, which tests do not measure."""
    calls = 0

    def counting(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    with building() as graph:
        value = x = graph.input([0.5], stop_gradient=False)
        sys.setprofile(counting)
        try:
            for _ in range(count // 4):
                value = (value.reshape([1]) * 1.0).add_(0.0).tanh()
            graph.run(*static.gradients(value, x))
        finally:
            sys.setprofile(None)
    return calls


def test_a_long_program_takes_proportionate_work_and_no_deep_recursion():
    calls_to_build_and_plan(4)
    assert calls_to_build_and_plan(2000) < 10.5 * calls_to_build_and_plan(200)


def test_ops_on_arrays_that_print_alike_are_not_merged(graph):
    first, second = np.ones(2000, "float32"), np.ones(2000, "float32")
    second[1000] = 5
    x = graph.input(np.full(2000, 2.0, "float32"))
    results = graph.run(paddle.multiply(x, first), paddle.multiply(x, second))
    np.testing.assert_array_equal(results, [2 * first, 2 * second])


def test_a_graph_keeps_the_contents_that_an_array_had(graph):
    factors, sizes = np.array([2, 3], "float32"), np.array([2, 1])
    result = paddle.multiply(graph.input([1.0, 1.0]), factors).reshape(sizes)
    factors[:], sizes[:] = 0, [1, 2]
    assert graph.run(result)[0].tolist() == [[2], [3]]


def test_a_graph_refuses_a_pytorch_tensor(graph):
    with pytest.raises(TypeError, match="cannot give multiply a PyTorch tensor"):
        paddle.multiply(graph.input([1.0]), torch.ones(1))
