import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static
from oarlock.autograd import ir_backward
from oarlock.core.errors import OarlockWarning
from oarlock.nn.initializer import Constant
from support.graphs import building


def weight(value, dtype="float32", **attributes):
    attr = paddle.ParamAttr(initializer=Constant(value), **attributes)
    return static.create_parameter([1], dtype, attr=attr)


def test_stopped_unused_and_blocked_inputs_give_none(graph):
    x, stopped, unused, other = (
        graph.input([2.0], stop_gradient=each) for each in (False, True, False, False)
    )
    hidden = other * 5
    grads = ir_backward.grad(
        x * stopped * hidden, [x, stopped, unused, other], graph.input([3.0]), no_grad_vars=[hidden]
    )
    assert [each is None for each in grads] == [False, True, True, True]
    assert graph.lists(grads[0]) == [[60]]


@pytest.mark.parametrize("create_graph, expected", [(False, 3), (True, 9)])
def test_paddle_grad_keeps_its_eager_meaning(graph, create_graph, expected):
    x = graph.input([1.0], stop_gradient=False)
    (slope,) = paddle.grad(x**3, x, create_graph=create_graph)
    assert graph.lists(*static.gradients(slope * x, x)) == [[expected]]


def test_a_clone_for_test_keeps_a_gradient_but_not_a_step_written_by_hand(graph):
    w = weight(1.0)
    (slope,) = static.gradients(w * w, w)
    with paddle.no_grad():
        paddle.assign(w - slope, w)
    test = graph.main.clone(for_test=True)
    assert graph.start().executor.run(test, None, [slope, w]) == [2, 1] and graph.run(w) == [-1]


def test_append_backward_pairs_every_trainable_parameter(graph):
    used, unused, left_out, _ = weight(3.0), weight(1.0), weight(2.0), weight(1.0, trainable=False)
    pairs = static.append_backward((used * used * left_out).sum(), no_grad_set={left_out.name})
    assert [each.name for each, _ in pairs] == [left_out.name, unused.name, used.name]
    assert pairs[0][1] is pairs[1][1] is None and graph.start().lists(pairs[2][1]) == [[12]]


def test_parameters_with_one_gradient_get_a_tensor_each(graph):
    a, b = weight(0.0), weight(0.0)
    recorded, pairs = paddle.optimizer.SGD(1.0, grad_clip=nn.ClipGradByGlobalNorm(2**0.5)).minimize(
        (a + b) * 4
    )
    np.testing.assert_allclose(
        graph.start().run(a, b, pairs[0][1], recorded), [[-1], [-1], [1]], 1e-6
    )
    assert recorded[-1].name() == "pd_op.optimizer_step_"


def test_minimize_works_outside_the_guard(graph):
    loss, other = weight(1.0) * 2, static.Program()
    with static.program_guard(other, static.Program()):
        paddle.optimizer.Momentum(1.0).minimize(loss)
    assert other.num_ops() == 0 and graph.start().run(loss) + graph.run(loss) == [2, -2]


def test_a_loss_that_trains_nothing_warns(graph):
    with pytest.warns(OarlockWarning, match="depends on none"):
        paddle.optimizer.SGD().minimize(weight(1.0).detach())


@pytest.mark.parametrize("lazy", [False, True])
def test_a_sparse_gradient_stays_sparse_and_trains_as_it_does_eagerly(lazy):
    def build(ids):
        table = nn.Embedding(5, 2, sparse=True, weight_attr=Constant(0.5))
        clip = nn.ClipGradByGlobalNorm(0.1)
        optimizer = paddle.optimizer.Adam(
            0.1, parameters=[table.weight], grad_clip=clip, lazy_mode=lazy
        )
        return table, optimizer, lambda: (table(ids) * table(ids[:1])).sum()

    batches, ids = [[1, 1, 3], [0, 3, 3]], paddle.zeros([3], "int64")
    eager, optimizer, loss = build(ids)
    for batch in batches:
        ids.set_value(batch)
        loss().backward()
        optimizer.step()
        optimizer.clear_grad()
    with building() as graph:
        table, optimizer, loss = build(static.data("ids", [-1], "int64"))
        _, [(_, grad)] = optimizer.minimize(loss())
        graph.start()
        for batch in batches:
            graph.run(ids=batch)
        assert grad.is_selected_row_type() and not table.weight.is_selected_row_type()
        np.testing.assert_allclose(table.weight, eager.weight.numpy(), 1e-6)


def numpy_clipped(grads, limit, chosen=None):
    grads = [np.asarray(each, "float64") for each in grads]
    chosen = chosen or [True] * len(grads)
    norm = np.sqrt(sum((each**2).sum() for each, flag in zip(grads, chosen, strict=True) if flag))
    assert norm > limit
    return [each * limit / norm if flag else each for each, flag in zip(grads, chosen, strict=True)]


class TestClipping:
    @pytest.mark.parametrize("auto_skip_clip", [False, True])
    @pytest.mark.parametrize("exempts_one", [False, True])
    def test_a_networks_gradients_equal_numpys_clipping(
        self, graph, rng, auto_skip_clip, exempts_one
    ):
        image = graph.input(rng.standard_normal([3, 784], "float32"), shape=[-1, 784])
        label = graph.input(rng.integers(10, size=[3, 1]), shape=[-1, 1])
        predicted = F.softmax(nn.Linear(32, 10)(F.relu(nn.Linear(784, 32)(image))))
        loss = paddle.mean(F.cross_entropy(predicted, label, use_softmax=False, reduction="none"))
        parameters = graph.main.global_block().all_parameters()
        parameters[1].need_clip = not exempts_one
        grads = ir_backward.grad(loss, parameters)
        clip = nn.ClipGradByGlobalNorm(0.2, auto_skip_clip=auto_skip_clip)
        clipped = [grad for _, grad in clip(list(zip(parameters, grads, strict=True)))]
        fetched = graph.start().run(*grads, *clipped)
        expected = numpy_clipped(fetched[:4], 0.2, [each.need_clip for each in parameters])
        for ours, theirs in zip(fetched[4:], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)

    def test_mixed_dtypes(self, graph):
        tolerances = {"float16": 1e-3, "bfloat16": 8e-3, "float32": 1e-5, "float64": 1e-7}
        weights = [weight(1.0, each) for each in tolerances]
        loss = sum((each * 300).astype("float64") for each in weights)
        pairs = nn.ClipGradByGlobalNorm(0.2)(static.append_backward(loss, weights))
        assert [grad.dtype for _, grad in pairs] == [each.dtype for each in weights]
        fetched = graph.start().run(*(grad.astype("float64") for _, grad in pairs))
        for ours, tolerance in zip(fetched, tolerances.values(), strict=True):
            np.testing.assert_allclose(ours, 0.1, rtol=tolerance)

    @pytest.mark.parametrize("through_groups", [False, True])
    def test_clips_with_one_group_name_share_one_norm(self, graph, through_groups):
        weights = [weight(0.0) for _ in range(3)]
        clips = [nn.ClipGradByGlobalNorm(1.0, name) for name in ("shared", "shared", "alone")]
        groups = [{"params": [w], "grad_clip": c} for w, c in zip(weights, clips, strict=True)]
        for group in () if through_groups else groups:
            nn.clip.set_gradient_clip(group["grad_clip"], group["params"])
        scaler, optimizer = (
            paddle.amp.GradScaler(),
            paddle.optimizer.SGD(1.0, groups if through_groups else None),
        )
        scaler.minimize(optimizer, scaler.scale(weights[0] * 3 + weights[1] * 4 + weights[2] * 9))
        np.testing.assert_allclose(graph.start().run(*weights), [[-0.6], [-0.8], [-1]], 1e-6)

    def test_one_group_name_needs_one_limit(self, graph):
        weights = [weight(0.0), weight(0.0)]
        for limit, each in enumerate(weights, 1):
            nn.clip.set_gradient_clip(nn.ClipGradByGlobalNorm(limit), [each.name])
        with pytest.raises(ValueError, match="equal settings"):
            nn.clip.append_gradient_clip_ops(static.append_backward(sum(weights)))
