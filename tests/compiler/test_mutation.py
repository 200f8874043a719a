"""Writes and views mean in a graph what they mean eagerly."""

import random

import numpy as np
import pytest

import oarlock as paddle
from oarlock import static
from support.graphs import building

VIEWS = [
    "{}.T",
    "{}.reshape([-1]).reshape([2, 2])",
    "{}.flatten()[::1].reshape([2, 2])",
    "{}[::-1]",
    "{}.unsqueeze(0)[0]",
    "{}.contiguous()",
]
FRESH = ["{} * {}", "{} + {}", "({} @ {}).tanh()", "{}.T * 2 - {}.sum()", "F.softmax({} - {})"]
WRITES = [
    "{}.add_({})",
    "{}.multiply_({})",
    "{}[0] = {}[1]",
    "{}[:, 1] = {}.diagonal()",
    "{}.diagonal().add_({}[0])",
    "{}[1, 1] = 0.5",
    "{}.tanh_()",
]
BRANCHES = [
    "{} = cond({}.sum() > 0, lambda: {}, lambda: {}.T)",
    "_, {} = while_loop(lambda i, v: i < 2, lambda i, v: [i + 1, v.add_({} * {})], [0, a])",
    "{} = cond({}.sum() > 0, lambda: {} * 2, lambda: {}.sin())",
    "cond({1}.sum() > 0, lambda: ({2}.scale_(0.5), None)[1]); {0} = {3} + 0",
    "_, {} = while_loop(lambda i, v: i < 2, lambda i, v: [i + 1, v * {} + {}.mean()], [0, {} + 0])",
    "while_loop(lambda i: i < 2, lambda i: [i + 1, {1}[0].scale_(0.5)][:1], [0]); {0} = {2}+{3}",
]


def generated(seed):
    choose, names, lines = random.Random(seed), ["a", "b"], ["a, b = x + 0, y * 1"]
    for index in range(choose.randint(3, 9)):
        kind = choose.choice([VIEWS, FRESH, WRITES, WRITES, BRANCHES])
        template, operands = choose.choice(kind), choose.choices(names, k=3)
        if kind is WRITES:
            lines.append(template.format(*operands))
        else:
            names.append(f"v{index}")
            is_whole = kind is BRANCHES
            lines.append(
                template.format(names[-1], *operands)
                if is_whole
                else f"{names[-1]} = {template.format(*operands)}"
            )
    return "\n".join(lines), names


def run(source, names, x, y, differentiates):
    scope = {"x": x, "y": y, "paddle": paddle, "F": paddle.nn.functional, **vars(static.nn)}
    exec(source, scope)
    results = [scope[name] for name in names]
    if not differentiates:
        return results
    weights = paddle.to_tensor([[1.0, -2.0], [0.5, 3.0]])
    total = sum((each * weights).sum() * (index + 1) for index, each in enumerate(results))
    grads = paddle.grad(total, [x, y], allow_unused=True)
    return [*results, *(paddle.zeros([2, 2]) if each is None else each for each in grads)]


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_generated_programs_equal_their_eager_runs(first_seed):
    differentiated = 0
    for seed in range(first_seed, first_seed + 50):
        source, names = generated(seed)
        arrays = np.random.default_rng(seed).uniform(-1, 1, [2, 2, 2]).astype("float32")
        for differentiates in (True, False):
            try:
                inputs = [
                    paddle.to_tensor(each, stop_gradient=not differentiates) for each in arrays
                ]
                expected = [each.numpy() for each in run(source, names, *inputs, differentiates)]
                break
            except RuntimeError as error:
                # Eager autograd refuses a write to what it saved, though a graph need not.
                assert "inplace" in str(error)
        differentiated += differentiates
        with building() as graph:
            inputs = [graph.input(each.copy(), stop_gradient=False) for each in arrays]
            results = run(source, names, *inputs, differentiates)
            for _ in range(2):
                np.testing.assert_allclose(
                    graph.run(*results), expected, 1e-4, 1e-5, err_msg=source
                )
    assert differentiated >= 20


def test_a_gradient_uses_the_contents_from_before_a_write(graph):
    x = graph.input([2.0], stop_gradient=False)
    y = x * 1
    loss = y**3 + y * y
    y.fill_(0)
    assert graph.lists(*static.gradients(loss, x), y) == [[16], [0]]


def test_a_second_backward_after_a_step_uses_the_weights_of_its_forward(graph):
    weight = static.create_parameter(
        [1], "float32", default_initializer=paddle.nn.initializer.Constant(2.0)
    )
    first, second = weight * 1, weight**3 + weight * weight
    paddle.optimizer.SGD(1.0).minimize(first)
    assert graph.start().lists(*static.gradients(second, weight), weight) == [[16], [1]]


def test_a_feed_is_never_written_and_a_fetch_is_never_overwritten(graph):
    array, total = np.float32([1]), static.create_global_var([1], 0, "float32")
    x = graph.input(array)
    total.add_(x.add_(1))
    graph.start()
    first, second = (
        graph.executor.run(graph.main, graph.feed, [total], return_numpy=False) for _ in range(2)
    )
    assert (array.tolist(), first[0].tolist(), second[0].tolist()) == ([1], [2], [4])


def test_writes_that_autograd_does_not_see(graph):
    x = graph.input([1.0, 2.0], stop_gradient=False)
    y = x * 3
    y.detach()[0] = 10
    with paddle.no_grad():
        y.scale_(2)
    assert graph.lists(y, *static.gradients(y, x)) == [[20, 12], [3, 3]]


def test_reshaping_in_place_keeps_earlier_uses_and_views(graph):
    y = graph.input([[1.0, 2.0]]) + 0
    before, row = y * 1, y[0]
    y.reshape_([2, 1]).unsqueeze_(0)
    y.add_(1)
    assert y.shape == [1, 2, 1]
    assert graph.lists(before, row, y) == [[[1, 2]], [2, 3], [[[2], [3]]]]
