import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn, static
from oarlock.ir.verifier import verify
from oarlock.static.nn import case, cond, switch_case, while_loop
from support.graphs import building


def branching(paddle, x, k):
    return paddle.static.nn.cond(k > 1, lambda: x * x * x, lambda: paddle.sin(x) * 2)


def looping(paddle, x, k):
    def body(i, total):
        return i + 1, total * x + x

    start = [paddle.zeros([1], "int32"), x * 2]
    return paddle.static.nn.while_loop(lambda i, total: i < k, body, start)[1]


def choosing(paddle, x, k):
    return paddle.static.nn.case([(k == 0, lambda: x * 3), (k < 2, lambda: x * x)], lambda: -x)


def switching(paddle, x, k):
    return paddle.static.nn.switch_case(k, {2: lambda: paddle.exp(x), 0: lambda: x * x})


def nesting(paddle, x, k):
    def body(i, total):
        return i + 1, branching(paddle, total, i) + looping(paddle, x, i).detach() * x

    start = [paddle.zeros([1], "int32"), paddle.ones([2])]
    return while_loop(lambda i, total: i < k, body, start)[1]


@pytest.mark.parametrize("function", [branching, looping, choosing, switching, nesting])
def test_one_plan_follows_eager_to_second_order_on_every_path(function):
    def results(x, k):
        found = [function(paddle, x, k) * x * x]
        for _ in range(2):
            found += paddle.grad(found[-1], x, create_graph=True)
        return found

    array = np.float32([0.5, -0.7])
    expected = [
        [
            each.numpy()
            for each in results(
                paddle.to_tensor(array, stop_gradient=False), paddle.full([1], k, "int32")
            )
        ]
        for k in range(4)
    ]
    with building() as graph:
        recorded = results(graph.input(array, stop_gradient=False), static.data("k", [1], "int32"))
        for k in range(4):
            np.testing.assert_allclose(graph.run(*recorded, k=[k]), expected[k], 1e-5, 1e-6)
        assert len(graph.main.plans) == 1


@pytest.mark.parametrize("function", [branching, looping, choosing, switching])
def test_values_and_gradients_match_paddles_static_graph(function, same_as_paddle):
    def results(paddle, source, name):
        exec(source, scope := {})
        main = paddle.static.Program()
        with paddle.pir_utils.IrGuard(), paddle.static.program_guard(main):
            x, k = paddle.static.data("x", [2], "float32"), paddle.static.data("k", [1], "int32")
            x.stop_gradient = False
            y = scope[name](paddle, x, k)
            fetches = [y, *paddle.autograd.ir_backward.grad(paddle.sum(y), [x])]
            feeds = [{"x": np.float32([0.5, -0.7]), "k": np.int32([k])} for k in (1, 2)]
            return [paddle.static.Executor().run(main, feed, fetches) for feed in feeds]

    import inspect

    same_as_paddle(results, inspect.getsource(function), function.__name__)


def test_only_the_chosen_branch_runs_and_writes(graph):
    count, x = static.create_global_var([1], 0, "int64"), static.data("x", [1], "int64")

    def counting():
        paddle.increment(count)
        return {"id": paddle.arange(3)[x], "rest": (None, 1.5)}

    result = cond(x < 3, counting, lambda: {"rest": (None, 2.5), "id": -x})
    graph.start()
    runs = [graph.lists(result["id"], result["rest"][1], count, x=[each]) for each in (2, 7, 0)]
    assert (
        runs == [[[2], 1.5, [1]], [[-7], 2.5, [1]], [[0], 1.5, [2]]] and result["rest"][0] is None
    )


def test_a_variable_that_is_changed_in_place_is_the_tensor_that_was_given(graph):
    count, x = static.create_global_var([1], 0, "float32"), graph.input([1.0], stop_gradient=False)
    total, limit = x * 1, count + 2

    def body(i, seen):
        paddle.increment(i)
        paddle.assign(total * 2 + count, total)
        return i, seen

    _, seen = while_loop(lambda i, seen: i < limit, body, [count, total])
    (grad,) = static.gradients(seen, x)
    graph.start()
    assert graph.lists(count, total, seen, grad) == [[2], [8], [8], [4]]
    assert graph.lists(count, seen) == [[4], [14]]


def test_a_loop_may_grow_a_tensor(graph):
    x = graph.input([1.0], stop_gradient=False)
    (grown,) = while_loop(lambda v: v.sum() < 5, lambda v: paddle.concat([v, v[-1:] * 2]), [x])
    assert grown.shape == [-1] and graph.lists(grown, *static.gradients(grown, x)) == [
        [1, 2, 4],
        [7],
    ]


def test_dropout_in_a_loop_has_the_gradient_of_the_masks_that_it_drew(graph):
    x = graph.input(np.ones(200, "float32"), stop_gradient=False)
    _, y = while_loop(lambda i, v: i < 2, lambda i, v: (i + 1, nn.functional.dropout(v)), [0, x])
    result, grad = graph.run(y, *static.gradients(y, x))
    assert set(result) == {0, 4} and (result == grad).all()


def test_a_gradient_can_be_taken_inside_a_branch(graph):
    x = graph.input([2.0], stop_gradient=False)
    cube = x**3
    slope = cond(x > 0, lambda: static.gradients(cube.exp().log(), x)[0], lambda: x * 0)
    np.testing.assert_allclose(graph.run(slope), [[12]], 1e-5)


def test_layers_in_branches_train_and_update_their_statistics(graph):
    x, k = graph.input([[0.0], [4.0]]), static.data("k", [], "bool")
    norm = nn.BatchNorm1D(1)
    loss = cond(k, lambda: (norm(x) + nn.Linear(1, 1)(x)).sum(), lambda: x.sum())
    paddle.optimizer.SGD(1.0).minimize(loss)
    graph.start()
    assert graph.lists(norm._mean, norm.bias, k=False) == [[0], [0]]
    np.testing.assert_allclose(graph.run(norm._mean, norm.bias, k=True), [[0.2], [-2]], 1e-6)


def test_a_step_inside_a_branch_happens_only_there(graph):
    weight, k = static.create_parameter([1], "float32", is_bias=True), static.data("k", [], "bool")
    optimizer = paddle.optimizer.Momentum(1.0, 0.5)
    pairs = optimizer.backward(weight * 2)
    cond(k, lambda: (optimizer.apply_gradients(pairs), None)[1])
    graph.start()
    assert [graph.lists(weight, k=each)[0] for each in (True, False, True)] == [[-2], [-2], [-5]]


@pytest.mark.parametrize(
    "misuse, error, words",
    [
        (lambda x: cond(x > 0, lambda: x, lambda: x.astype("int32")), ValueError, "dtype and rank"),
        (lambda x: cond(x > 0, lambda: (x, x), lambda: x), ValueError, "return alike"),
        (lambda x: cond(x.tile([2]) > 0, lambda: x, lambda: x), ValueError, "one element"),
        (lambda x: cond(x > 0, x, x), TypeError, "function"),
        (
            lambda x: while_loop(lambda v: v < 1, lambda v: v.sum(), [x]),
            ValueError,
            "dtype and rank",
        ),
        (
            lambda x: while_loop(lambda v: v < 1, lambda v: (v, v), [x]),
            ValueError,
            "the body takes",
        ),
        (
            lambda x: while_loop(lambda v: x.add_(1) < 1, lambda v: v, [x]),
            NotImplementedError,
            "condition",
        ),
        (
            lambda x: while_loop(lambda v: v < 1, lambda v: v.add_(1) * 2, [x]),
            NotImplementedError,
            "clone",
        ),
        (lambda x: cond(x > 0, lambda: x.reshape_([]), lambda: x[0]), NotImplementedError, "outer"),
        (lambda x: case([]), TypeError, "pairs"),
        (lambda x: switch_case(x, [lambda: x]), TypeError, "integer"),
    ],
)
def test_a_refused_branch_or_loop_leaves_the_program_usable(graph, misuse, error, words):
    x = graph.input([1.0])
    with pytest.raises(error, match=words):
        misuse(x)
    verify(graph.main)
    assert graph.lists(x + 1) == [[2]]


def test_a_value_cannot_leak_out_of_its_branch(graph):
    x, leaked = graph.input([1.0]), []
    cond(x > 0, lambda: leaked.append(x * 2))
    with pytest.raises(ValueError, match="must return it"):
        leaked[0] + 1
