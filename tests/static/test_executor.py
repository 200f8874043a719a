import copy
import gc
import weakref

import numpy as np
import pytest

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static
from oarlock.core.errors import OarlockWarning
from oarlock.nn.initializer import Constant


@pytest.fixture
def trainee(graph):
    """Each step lowers the one weight by the rate times the batch's sum."""
    graph.layer = nn.Linear(1, 1, Constant(1.0), False)
    graph.loss = graph.layer(graph.input([[1.0]], "x", [None, 1])).sum()
    graph.schedule = paddle.optimizer.lr.StepDecay(1.0, 1, 0.5)
    paddle.optimizer.SGD(graph.schedule).minimize(graph.loss)
    return graph


def test_one_plan_serves_every_batch_size_and_rate(trainee):
    weights = []
    trainee.start()
    for rows in (1, 4, 2):
        weights += trainee.lists(trainee.layer.weight, x=np.ones([rows, 1], "float32"))
        trainee.schedule.step()
    assert weights == [[[0]], [[-2]], [[-2.5]]] and len(trainee.main.plans) == 1


def test_use_prune_warns_that_the_program_still_trains(trainee):
    trainee.start()
    with pytest.warns(OarlockWarning, match="every optimizer runs"):
        trainee.executor.run(trainee.main, trainee.feed, [trainee.loss], use_prune=True)


def test_updates_happen_whatever_is_fetched_and_startup_starts_again(trainee):
    def stored():
        return np.array(static.global_scope().find_var("linear_0.w_0").get_tensor()).item()

    assert trainee.start().run() == trainee.run() == [] and stored() == -1
    trainee.start()
    assert stored() == 1 and static.global_scope().find_var("other") is None


def test_scopes_keep_state_apart(trainee):
    other = static.Scope()
    trainee.start().executor.run(trainee.startup, scope=other)
    other.find_var("linear_0.w_0").get_tensor().set(np.float32([[5]]), paddle.base.CPUPlace())
    assert paddle.base.Executor().run(trainee.main, trainee.feed, trainee.loss, scope=other) == [5]
    assert trainee.run(trainee.loss) == [1]


def test_enable_static_and_the_default_programs():
    paddle.enable_static()
    try:
        with static.scope_guard(static.Scope()):
            result = nn.Linear(1, 1, Constant(2.0))(static.data("enabled", [1]))
            assert result.block is static.default_main_program().global_block()
            executor = static.Executor(paddle.CPUPlace())
            executor.run(static.default_startup_program())
            assert executor.run(feed={"enabled": [3]}, fetch_list=[result, "enabled"]) == [6, 3]
    finally:
        paddle.disable_static()
    assert float(paddle.ones([1])) == 1


class TestErrors:
    @pytest.mark.parametrize(
        "feed, words",
        [
            (
                {"x": np.ones([2, 3], "float32")},
                r"'x' has shape \[2, 3\], but the program needs \[-1, 1\]",
            ),
            ({"x": np.ones([2, 1])}, "'x' has dtype float64, but the program needs float32"),
            ({"x": [[1.0], [1.0, 2.0]]}, "the feed 'x'"),
            ({}, "needs a feed for 'x'"),
        ],
    )
    def test_a_bad_feed_is_named_and_changes_nothing(self, trainee, feed, words):
        trainee.start()
        with pytest.raises(ValueError, match=words):
            trainee.executor.run(trainee.main, feed)
        assert float(trainee.layer.weight) == 1

    def test_numbers_that_do_not_fit_the_dtype(self, graph):
        with pytest.raises(ValueError, match="do not fit in int8"):
            graph.run(static.data("x", [1], "int8"), x=[300])

    def test_an_extra_feed_warns(self, trainee):
        with pytest.warns(OarlockWarning, match="'typo'"):
            trainee.start().run(typo=np.ones(1))

    def test_a_skipped_startup_program(self, trainee):
        with pytest.raises(RuntimeError, match=r"linear_0\.w_0 .* run the startup program"):
            trainee.run()

    def test_a_foreign_fetch(self, trainee):
        with static.program_guard(static.Program()):
            foreign = static.data("z", [1]) * 2
        with pytest.raises(
            ValueError, match=r"cannot fetch .*pd_op\.multiply from .*test_executor"
        ):
            trainee.start().run(foreign)
        with pytest.raises(ValueError, match="no value named 'z'"):
            trainee.run("z")

    def test_a_failure_while_running_names_the_line_that_recorded_the_op(self, graph):
        ids, table = static.data("ids", [-1], "int64"), nn.Embedding(3, 1)
        rows = static.nn.cond(ids[0] > 0, lambda: table(ids), lambda: paddle.ones([1, 1]))
        line = rows.get_defining_op().location
        with pytest.raises(
            ValueError,
            match=f"(?s)id 7 is out of range.*recorded at {line} in the layer embedding_0",
        ):
            graph.start().run(rows, ids=[7])

    def test_a_squeeze_whose_rank_depends_on_the_batch(self, graph):
        squeezed = static.data("x", [-1, 1]).squeeze()
        assert graph.lists(squeezed, x=[[1], [2]]) == [[1, 2]]
        with pytest.raises(ValueError, match="name the axes"):
            graph.run(squeezed, x=[[1]])


def test_names_never_become_code(graph):
    name = "x'); raise SystemExit #\n"
    assert graph.lists(graph.input([1.0], name) + 1) == [[2]] and name not in graph.plan.code.text


@pytest.mark.parametrize("clones_first", [True, False])
def test_a_clone_for_test_neither_trains_nor_drops_nor_moves_statistics(graph, clones_first):
    x, label = graph.input([[0.0], [4.0]], "x"), graph.input([[1.0], [1.0]])
    norm = nn.BatchNorm1D(1, epsilon=0.0)
    prediction = F.dropout(F.dropout(norm(x)), 0.25, mode="downscale_in_infer")
    test = graph.main.clone(for_test=True)
    scaler, loss = paddle.amp.GradScaler(init_loss_scaling=1), F.mse_loss(prediction, label)
    scaler.minimize(paddle.optimizer.Adam(0.1), scaler.scale(loss))
    test = test if clones_first else graph.main.clone(for_test=True)
    graph.start().run()
    state = [float(each) for each in (norm.weight, norm.bias, norm._mean, norm._variance)]
    expected = 0.75 * ((np.array([[0], [4]]) - state[2]) / state[3] ** 0.5 * state[0] + state[1])
    for _ in range(2):
        (result,) = graph.executor.run(test, {"x": graph.feed["x"]}, [prediction])
        np.testing.assert_allclose(result, expected, 1e-5)
    assert state[2:] == pytest.approx([0.2, 1.3])


def test_a_layer_serves_a_second_program_with_the_same_weights(trainee):
    with static.program_guard(other := static.Program()):
        result = trainee.layer(static.data("y", [1]))
    trainee.start().run(x=[[3]])
    assert trainee.executor.run(other, {"y": [1]}, [result]) == [-2]


class TestSettingState:
    def test_before_startup_it_is_the_initial_value_and_afterwards_the_present_one(self, trainee):
        trainee.layer.set_state_dict({"weight": np.float32([[5]])})
        assert trainee.start().run(trainee.loss) + trainee.run(trainee.loss) == [5, 4]
        trainee.layer.weight.set_value([[9]])
        assert trainee.run(trainee.loss) == [9] and len(trainee.main.plans) == 1

    def test_a_layer_that_is_added_after_startup_ran_takes_an_initial_value(self, trainee):
        trainee.start()
        later = nn.Linear(1, 1)
        later.bias.set_value([3])
        assert trainee.start().lists(later.bias) == [[3]]

    def test_initialisers_buffers_and_copies_in_a_constructor_run_once(self, graph):
        class Averaging(nn.Layer):
            def __init__(self):
                super().__init__()
                self.first, self.second = self.create_parameter([1]), self.create_parameter([1])
                Constant(2.0)(self.first)
                self.second.set_value(self.first * paddle.full([1], 3))
                self.register_buffer("calls", paddle.zeros([1]))

            def forward(self):
                self.calls.set_value(self.calls + 1)
                return (self.first + self.second) * self.calls

        layer = Averaging()
        results = layer(), copy.deepcopy(layer).astype("float64")()
        paddle.optimizer.SGD(1.0).minimize(results[0])
        assert graph.start().lists(*results) == [[8], [8]] and graph.lists(*results) == [[12], [16]]
        assert results[1].dtype == paddle.float64

    def test_state_dicts_are_saved_from_the_scope_and_restored_to_it(self, graph, tmp_path):
        layer = nn.Linear(2, 1)
        optimizer = paddle.optimizer.Adam(0.1, parameters=layer.parameters())
        loss = layer(graph.input([[1.0, 2.0]])).square().sum()
        optimizer.minimize(loss)
        graph.start().run()
        paddle.save([layer.state_dict(), optimizer.state_dict()], tmp_path / "state")
        expected = [graph.lists(loss) for _ in range(3)]
        for part, state in zip((layer, optimizer), paddle.load(tmp_path / "state"), strict=True):
            part.set_state_dict(state)
        assert [graph.lists(loss) for _ in range(3)] == expected


def test_a_program_that_has_run_is_freed_with_its_plans():
    def run():
        main = static.Program()
        with paddle.pir_utils.IrGuard(), static.program_guard(main, static.Program()):
            y = static.data("x", [2]).exp()
        for each in (main, main.clone(for_test=True)):
            static.Executor().run(each, {"x": np.ones(2, "float32")}, [y])
        return weakref.ref(main)

    program = run()
    gc.collect()
    assert program() is None
