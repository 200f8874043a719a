"""`static.ExponentialMovingAverage` and `incubate.ModelAverage`, eagerly and in static graphs."""

import contextlib
import io

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import static
from oarlock.incubate.optimizer import model_average
from support.graphs import building
from support.real_paddle import plain


def moving(parameters=None, decay=0.9, **options):
    return static.ExponentialMovingAverage(decay, parameters=parameters, **options)


def windowed(parameters=None):
    return paddle.incubate.ModelAverage(0.5, parameters, 2, 4)


both = pytest.mark.parametrize("make", [moving, windowed])


def update(average):
    if isinstance(average, static.ExponentialMovingAverage):
        average.update()
    else:
        average.minimize(None)


def weight(value=1.0, dtype="float32", shape=(1,), **attr):
    attr = paddle.ParamAttr(initializer=paddle.nn.initializer.Constant(value), **attr)
    return paddle.create_parameter(shape, dtype, attr=attr)


def applied(average, parameter):
    with average.apply():
        return parameter.tolist()


def follow(average, parameter, history):
    """The average after each of the weight's values."""
    means = []
    for values in history:
        parameter.set_value(values)
        update(average)
        means.append(applied(average, parameter))
    return means


class Training:
    """A linear layer, its optimizer and an average. With a graph, they are recorded in it."""

    def __init__(self, make, graph=None, half=None):
        self.graph, self.model = graph, paddle.nn.Linear(3, 2)
        self.model.weight.set_value(np.linspace(-1, 1, 6, dtype="float32").reshape(3, 2))
        self.optimizer = paddle.optimizer.SGD(0.03, self.model.parameters())
        if half:
            paddle.amp.decorate(self.model, self.optimizer, level="O2", dtype=half)
        if graph:
            self.loss = self.forward()
            self.optimizer.minimize(self.loss)
        self.average = make(None if graph else self.model.parameters())
        if graph:
            update(self.average)
            graph.start()

    def forward(self):
        return self.model(paddle.ones([1, 3], self.model.weight.dtype)).astype("float32").sum()

    def train(self, steps):
        for _ in range(steps):
            if self.graph:
                self.graph.run()
            else:
                self.forward().backward()
                self.optimizer.step()
                self.optimizer.clear_grad()
                update(self.average)
        return self

    def bits(self):
        tensors = [t for p in self.model.parameters() for t in (p, p._master) if t is not None]
        return [each.numpy().tobytes() for each in tensors]

    def means(self):
        return [applied(self.average, each) for each in self.model.parameters()]


@pytest.fixture(params=["eager", "static"])
def any_graph(request):
    with building() if request.param == "static" else contextlib.nullcontext() as graph:
        yield graph


# The numbers


@pytest.mark.parametrize(
    "window",
    [(0.15, 2, 10), (0.5, 1, 4), (0.7, 0, 99), (0.35, 1, 99), (0.0, 3, 3), (2.0, 1, 5)],
)
def test_the_window_is_paddles(same_as_paddle, window):
    def shares(paddle, rate, shortest, longest):
        """Step i's weight is the i-th unit vector, so the average shows each step's share."""
        w, result = paddle.create_parameter([70], "float32"), []
        w.sum().backward()
        average = paddle.incubate.optimizer.ModelAverage(rate, [w], shortest, longest)
        for unit in np.eye(70, dtype="float32"):
            w.set_value(unit)
            average.step()
            with average.apply():
                result.append(w.numpy())
            result.append(w.numpy())
        return np.stack(result)

    same_as_paddle(shares, *window)


def test_a_static_model_average_is_paddles(same_as_paddle):
    def train(paddle):
        static, result = paddle.static, []
        with (
            paddle.pir_utils.IrGuard(),
            static.program_guard(static.Program(), static.Program()),
            static.scope_guard(static.Scope()),
        ):
            norm = paddle.nn.BatchNorm1D(1)
            loss = (norm(static.data("x", [3, 1])) - 1).abs().sum()
            paddle.optimizer.SGD(0.01).minimize(loss)
            average = paddle.incubate.ModelAverage(0.5, None, 2, 4)
            executor, scope = static.Executor(), static.global_scope()
            executor.run(static.default_startup_program())

            def note():
                for each in norm.parameters():
                    result.append(np.array(scope.find_var(each.name).get_tensor()))

            for step in range(9):
                executor.run(feed={"x": np.array([[0], [1], [step + 3]], "float32")})
                with average.apply(executor, need_restore=False):
                    note()
                average.restore(executor)
                note()
        return result

    same_as_paddle(train)


def test_a_long_window_is_summed_in_parts(monkeypatch):
    monkeypatch.setattr(model_average, "_TERMS_PER_SUM", 4)
    w, history = weight(), np.array([2**24, 0, 0, 0, 1, 1, 1, 1, 2, 5, 7], "float32")[:, None]
    means = follow(paddle.incubate.ModelAverage(1, [w], 9, 9), w, history)
    assert means[7] == [(2**24 + 4) / 8]
    np.testing.assert_allclose(means[-1], history.mean(0, "float64"), rtol=1e-7)


def decayed(history, decays):
    """Averages that start at zero, over the same averages of ones, in float64."""
    total, ones, means = 0.0, 0.0, []
    for values, decay in zip(history.astype("float64"), decays, strict=True):
        total, ones = decay * total + (1 - decay) * values, decay * ones + 1 - decay
        means.append(total / ones)
    return means


@pytest.mark.parametrize("decay", [0.0, 0.9, 0.9999])
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-11)])
def test_the_moving_average_is_corrected_for_its_start(rng, decay, dtype, tolerance):
    w, history = weight(dtype=dtype, shape=[3]), rng.normal(size=(30, 3)).astype(dtype)
    means = follow(moving([w], decay), w, history)
    np.testing.assert_allclose(means, decayed(history, [decay] * 30), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_thres_steps_lowers_the_decay(any_graph, rng, dtype):
    history, counts = rng.normal(size=(8, 1)).astype("float32"), np.arange(8, dtype=dtype) * 20
    steps = any_graph.input(counts[:1], "steps") if any_graph else paddle.zeros([1], dtype)
    w, means = weight(), []
    average = moving([w], thres_steps=steps)
    if any_graph:
        average.update()
        any_graph.start()
    for values, count in zip(history, counts[:, None], strict=True):
        w.set_value(values)
        if any_graph:
            any_graph.run(steps=count)
        else:
            steps.set_value(count)
            average.update()
        means.append(applied(average, w))
    decays = np.minimum(0.9, (1 + counts) / (10 + counts))
    np.testing.assert_allclose(means, decayed(history, decays), rtol=0, atol=1e-6)


def test_without_correction_it_is_pytorchs(rng):
    w, history = weight(shape=[1, 3]), rng.normal(size=(20, 1, 3)).astype("float32")
    layer, swa = torch.nn.Linear(3, 1, bias=False), torch.optim.swa_utils
    theirs = swa.AveragedModel(layer, multi_avg_fn=swa.get_ema_multi_avg_fn(0.9))
    means = follow(moving([w], bias_correction=False), w, history)
    for values, mean in zip(history, means, strict=True):
        layer.weight.data = torch.from_numpy(values)
        theirs.update_parameters(layer)
        np.testing.assert_allclose(mean, theirs.module.weight.detach(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_moving_average_of_a_half_weight_does_not_freeze(dtype):
    w = weight(1.0, dtype)
    average = moving([w], 0.9998, bias_correction=False)
    average.update()
    w.set_value([1.5])
    with paddle.amp.auto_cast(level="O2", dtype=dtype):
        for _ in range(1000):
            average.update()
    assert average.state_dict()["average"][w.name].item() == pytest.approx(1.0906, abs=5e-5)
    assert applied(average, w) == paddle.to_tensor([1.0906], dtype).tolist()


def test_the_sum_of_a_half_weight_does_not_overflow():
    w = weight(60000.0, "float16", shape=[])
    assert follow(windowed([w]), w, [60000.0, 60000.0, 30000.0])[-1] == np.float16(50000)


# Both modes


@both
@pytest.mark.parametrize("half", [None, "bfloat16"])
def test_a_graph_gives_the_eager_average(make, half):
    eager = Training(make, half=half).train(7).means()
    with building() as graph:
        assert Training(make, graph, half).train(7).means() == eager


@both
def test_a_clone_for_testing_does_not_update(graph, make):
    training = Training(make, graph).train(3)
    before, test = training.means(), graph.main.clone(for_test=True)
    with training.average.apply(graph.executor):
        (loss,) = graph.executor.run(test, fetch_list=[training.loss])
    assert loss == pytest.approx(sum(np.sum(each) for each in before))
    assert training.means() == before


@both
def test_an_update_reads_no_value(make):
    w = paddle.nn.Linear(2, 2).to(device="meta").weight
    average = make([w])
    update(average)
    assert str(average.state_dict()["num_updates"].place) == "Place(meta)"


@both
def test_which_parameters_are_averaged(make):
    group = [weight(), weight(trainable=False), weight(do_model_average=False)]
    average = make([*group, group[0]])
    update(average)
    for each in group:
        each.set_value([3.0])
    with average.apply():
        assert [each.item() for each in group] == [1, 1, 3]


# Applying and restoring


@both
@pytest.mark.parametrize("half", [None, "float16", "bfloat16"])
def test_restoring_gives_back_every_bit(any_graph, make, half):
    training = Training(make, any_graph, half).train(5)
    before, average = training.bits(), training.average
    assert len(before) == (4 if half else 2)
    with pytest.raises(KeyError), average.apply():
        assert training.bits() != before
        with average.apply():
            raise KeyError
    assert training.bits() == before
    with average.apply(need_restore=False):
        pass
    assert training.bits() != before
    average.restore()
    assert training.bits() == before


@both
@pytest.mark.parametrize("half", [None, "float16", "bfloat16"])
def test_training_goes_on_from_a_kept_average(any_graph, make, half):
    training = Training(make, any_graph, half).train(6)
    with training.average.apply(need_restore=False):
        kept = np.array(training.model.weight.tolist())
    stepped = training.train(1).model.weight.tolist()
    np.testing.assert_allclose(stepped, kept - 0.03, rtol=0, atol=2**-7 if half else 1e-6)


@both
def test_nothing_to_apply_or_restore_changes_nothing(make):
    w = weight(2.0)
    average = make([w])
    average.restore()
    assert applied(average, w) == [2.0]
    w.set_value([5.0])
    average.restore()
    assert w.item() == 5.0


# Saving


@both
@pytest.mark.parametrize("half", [None, "bfloat16"])
def test_resuming_under_other_names_and_in_either_mode_is_exact(make, half):
    first, file = Training(make, half=half).train(5), io.BytesIO()
    masters = [each if each._master is None else each._master for each in first.model.parameters()]
    paddle.save([masters, first.average.state_dict()], file)
    expected = first.train(4).means()
    for mode in (contextlib.nullcontext, building):
        weights, state = paddle.load(io.BytesIO(file.getvalue()))
        with mode() as graph:
            second = Training(make, graph, half)
            for parameter, values in zip(second.model.parameters(), weights, strict=True):
                parameter.set_value(values)
            second.average.set_state_dict(state)
            assert second.train(4).means() == expected


@both
def test_names_come_before_positions(make):
    a, b = weight(1.0), weight(2.0)
    saved, loaded = make([a, b]), make([b, a])
    update(saved)
    with pytest.warns(UserWarning, match="another order"):
        loaded.set_state_dict(saved.state_dict())
    assert (applied(loaded, a), applied(loaded, b)) == ([1.0], [2.0])


@both
def test_a_failed_load_changes_nothing(make):
    other, average = Training(make).train(2).average, Training(make).train(5).average
    before, good = plain(average.state_dict()), other.state_dict()
    slot = list(good)[-1]
    first, last = good[slot]
    for bad, message in [
        ({slot: good[slot] | {last: np.zeros(3, "float32")}}, r"shape \[2\]"),
        ({slot: good[slot] | {last: np.zeros(2, "int64")}}, "int64"),
        ({slot: {first: good[slot][first]}}, "for 1 parameters, but 2"),
        ({slot: None}, "must be a dict"),
        ({"stray": 1}, "stray"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            average.set_state_dict(good | bad)
        np.testing.assert_equal(plain(average.state_dict()), before)


def test_bad_arguments_are_explained():
    w, mean = weight(), paddle.incubate.ModelAverage
    for call, message in [
        (moving, "needs `parameters`"),
        (lambda: moving(w), "list of tensors"),
        (lambda: windowed([{"params": [w]}]), "got a dict"),
        (lambda: moving([weight(do_model_average=False)]), "no floating parameter"),
        (lambda: moving([w], 1.0), "decay must be less than 1"),
        (lambda: moving([w], thres_steps=3), "thres_steps must be a Tensor"),
        (lambda: moving([w], thres_steps=paddle.ones([2])), "one number"),
        (lambda: mean(-1, [w]), "average_window_rate"),
        (lambda: mean(0.5, [w], max_average_window=5), "more than max_average_window"),
        (lambda: windowed([w]).minimize(w, parameters=[w]), "choose the parameters"),
    ]:
        with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
            call()


def test_a_graph_cannot_step_twice(graph):
    with pytest.raises(RuntimeError, match="already"):
        windowed([weight()]).step()
