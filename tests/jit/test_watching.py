"""When a function is recorded again, and what happens to code that cannot be recorded."""

import argparse
import collections
import contextlib
import dataclasses
import itertools
import logging
import random
import sys
import time
import types

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.jit.entries import MOST_RECORDINGS
from support.capturing import assert_alike, captured, marked_line, refused, tensor
from support.rewriting import defined

OFFSET, SETTINGS = 1, {"sizes": [1, 2]}


class Model(nn.Layer):
    GAIN = 1.0

    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(2, 2), nn.Dropout(0.5)
        self.config, self.table = argparse.Namespace(power=1, unused=0), np.ones(2, "float32")
        self.negates, self.factor = False, 0.0
        self.register_buffer("shift", paddle.zeros([2]))

    @property
    def gain(self):
        return self.GAIN

    def forward(self, x):
        y = self.drop(self.linear(x)) ** self.config.power * self.gain + self.shift + offset()
        y = y * paddle.to_tensor(self.table) + paddle.ones([2]).divide(tensor(self.factor)).sign()
        return -y if self.negates else y


def offset():
    return OFFSET + SETTINGS["sizes"][-1]


CHANGES = [
    "model.eval()",
    "model.negates = True",
    "model.factor = -0.0",
    "model.drop.p = 0.25",
    "model.config.power = 2",
    "model.table[0] = 3",
    "model.linear = nn.Linear(2, 2)",
    "model.linear.weight = paddle.create_parameter([2, 2], 'float32')",
    "model.linear.bias.stop_gradient = True",
    "model.shift = paddle.ones([2])",
    "model.linear.register_forward_post_hook(lambda layer, x, y: y * 2)",
    "monkeypatch.setattr(Model, 'GAIN', 2.0)",
    "monkeypatch.setitem(globals(), 'OFFSET', 5)",
    "monkeypatch.setitem(SETTINGS, 'sizes', [1, 2, 3])",
    "monkeypatch.setitem(globals(), 'offset', lambda: 9)",
    "x.stop_gradient = False",
    "x.unsqueeze_(0)",
    "model.to(dtype='float64'); x.data = x.astype('float64')",
    "stack.enter_context(paddle.no_grad())",
    "stack.enter_context(paddle.amp.auto_cast(dtype='bfloat16'))",
]
HARMLESS = [
    "model.config.unused = 1",
    "model.factor = float('0')",
    "model.linear.weight.set_value(paddle.ones([2, 2]))",
    "model.linear.weight.data = paddle.ones([2, 2])",
    "model.shift.add_(1)",
]


@pytest.mark.parametrize("change", CHANGES + HARMLESS)
def test_it_records_again_exactly_when_something_that_it_read_changes(change, monkeypatch):
    model, x = Model(), tensor([[1.0, 2.0]] * 8)
    static = captured(model.forward)
    with contextlib.ExitStack() as stack:
        for action in ("", change, ""):
            exec(action, globals(), locals())
            found = []
            for function in (static, model.forward):
                paddle.seed(0)
                found.append(function(x))
            assert_alike(*found)
    assert static.get_traced_count() == 1 + (change in CHANGES)


def test_closures_defaults_and_plain_arguments_are_watched():
    factor, sizes = 2, [1]

    def function(x, number, table=sizes):
        return x * factor * number * table[0]

    static, x = captured(function), tensor([1], dtype="int64")
    assert int(static(x, 1)) == 2
    factor = 3
    assert int(static(x, 1)) == 3
    sizes[0] = 5
    assert_alike([static(x, each) for each in (1, 1.0, True)], [x * 15, x * 15.0, x * 15])


def test_one_function_follows_every_amp_state_in_train_and_eval():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.drop = nn.Linear(2, 2), nn.Linear(2, 2), nn.Dropout()

        def forward(self, x):
            y = self.drop(self.first(x))
            y = y.exp().astype(y.dtype) if x.sum() > 0 else y * 2
            with paddle.amp.auto_cast(False):
                wide = self.second(y.astype("float32"))
            return y, wide, self.second(wide)

    net = Net()
    static = captured(net.forward)
    for dtype in (None, "float16", "bfloat16", None):
        for mode in (net.train, net.eval):
            mode()
            found = []
            for function in (static, net.forward):
                paddle.seed(0)
                with paddle.amp.auto_cast(dtype is not None, dtype=dtype or "float16"):
                    results = [function(tensor([[sign, sign]] * 4)) for sign in (1, -1)]
                found.append([results, paddle.grad([x[2] for x in results], net.parameters())])
            assert_alike(*found, tolerance=1e-2)
    assert static.get_traced_count() == 6


def test_the_cache_is_bounded_and_repeated_recording_warns_once_with_the_reason():
    model = nn.LeakyReLU(0.0)
    static = captured(model.forward)
    with pytest.warns(OarlockWarning, match=r"8 times.*self\._?negative_slope") as warnings:
        for slope in range(MOST_RECORDINGS + 3):
            vars(model)[next(key for key in vars(model) if "slope" in key)] = float(slope)
            assert float(static(tensor([-1.0]))) == -slope
    assert len(warnings) == 1 and len(static._entries) == MOST_RECORDINGS


class Stateful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.count, self.log, self.norm = 0, [], nn.BatchNorm1D(2)
        self.register_buffer("total", paddle.zeros([1]))

    def begin(self, x):
        self.total.add_(1)
        return x.add_(1) + self.norm(x) + paddle.rand([1])

    def counts(self, x):
        y = self.begin(x)
        self.count += 1  # here
        return y * self.count

    def appends(self, x):
        y = self.begin(x)
        self.log.append(y.sum())  # here
        return y

    def stores(self, x):
        self.last = self.begin(x)  # here
        return self.last

    def reads(self, x):
        y = self.begin(x)
        return y * y.sum().item()  # here

    def reads_a_buffer(self, x):
        return self.begin(x) * self.total.item()  # here

    def swallows(self, x):
        y = self.begin(x)
        with contextlib.suppress(Exception):
            y = y * y.numpy().max()  # here
        return y

    def formats(self, x):
        return self.begin(x), f"{x.sum():.1f}"  # here

    def draws(self, x):
        return self.begin(x) * random.random()  # here

    def draws_with_numpy(self, x):
        return self.begin(x) * np.random.rand()  # here

    def times(self, x):
        return self.begin(x) * (time.time() > 0)  # here

    def seeds(self, x):
        paddle.seed(3)  # here
        return self.begin(x)

    def hooks(self, x):
        y = self.begin(x)
        y.register_hook(lambda grad: grad * 2)  # here
        return y

    def makes_a_parameter(self, x):
        return nn.Linear(2, 2)(self.begin(x))  # here


UNCAPTURABLE = [name for name in vars(Stateful) if name[0] != "_" and name != "begin"]


def state_of(model, x):
    return [model.count, model.log, list(model.state_dict().values()), x]


@pytest.mark.parametrize("name", UNCAPTURABLE)
def test_with_full_graph_it_is_an_error_at_the_line_and_nothing_changes(name):
    model, x = Stateful(), tensor([[1.0, 2.0], [4.0, 3.0]])
    paddle.seed(0)
    refused(getattr(model, name), x)
    after = [state_of(model, x), paddle.rand([1]), hasattr(model, "last")]
    paddle.seed(0)
    fresh = state_of(Stateful(), tensor([[1.0, 2.0], [4.0, 3.0]]))
    assert_alike(after, [fresh, paddle.rand([1]), False])


@pytest.mark.parametrize("name", UNCAPTURABLE)
def test_by_default_it_runs_eagerly_with_one_warning_that_names_the_line(name):
    def run(wrap):
        for seed in (paddle.seed, random.seed, np.random.seed):
            seed(0)
        model, x = Stateful(), tensor([[1.0, 2.0], [4.0, 3.0]])
        function = wrap(getattr(model, name))
        return [function(x) for _ in range(5)], state_of(model, x)

    with pytest.warns(OarlockWarning) as warnings:
        ours = run(paddle.jit.to_static)
    assert_alike(ours, run(lambda function: function))
    (warning,) = warnings
    assert marked_line(getattr(Stateful, name)) in str(warning.message)


def test_a_draw_in_code_that_is_not_rewritten_is_noticed():
    def draws():
        yield random.random()

    with pytest.warns(OarlockWarning, match="random number"):
        function = paddle.jit.to_static(lambda x: x + next(draws()))
        assert float(function(tensor(0.0))) != float(function(tensor(0.0)))


def test_a_changed_global_or_argument_is_an_effect():
    def counts(x):
        global OFFSET
        OFFSET += 1  # here
        return x

    def fills(x, results):
        results["x"] = x  # here

    refused(counts, tensor(0.0))
    refused(fills, tensor(0.0), results := {})
    assert OFFSET == 1 and results == {}


def test_a_layer_that_builds_itself_on_its_first_call_is_captured_from_its_second():
    class Lazy(nn.Layer):
        inner = None

        def forward(self, x):
            if not self._sub_layers:
                self.add_sublayer("made", nn.Linear(2, 2))
            return self.made(x)

    layer, x = paddle.jit.to_static(Lazy()), tensor([[1.0, 2.0]])
    with pytest.warns(OarlockWarning, match="making a parameter"):
        first = layer(x)
    assert_alike(layer(x), first)
    assert layer.forward.get_traced_count() == 1


def test_printing_and_logging_happen_on_each_call(capsys, caplog):
    @captured
    def function(x):
        print("sum", x.sum(), sep=": ")
        logging.getLogger("user").warning("rows: %d", len(x))
        return x.add_(1)

    x = tensor([1.0])
    function(function(x))
    printed = capsys.readouterr().out
    assert printed == f"sum: {tensor(1.0)!s}\nsum: {tensor(2.0)!s}\n"
    assert caplog.messages == ["rows: 1"] * 2


@pytest.mark.parametrize("full_graph", [False, True])
def test_a_mistake_of_the_users_is_raised_as_it_is(full_graph):
    function = paddle.jit.to_static(lambda x: x @ paddle.ones([3, 3]), full_graph=full_graph)
    with pytest.raises(ValueError, match="matmul"):
        function(paddle.ones([2, 2]))


@dataclasses.dataclass(slots=True)
class Counter:
    count: int = 0


class Holder:
    calls = 0

    def __init__(self):
        self.slots, self.array, self.queue = Counter(), np.zeros(1), collections.deque()
        self.items, self.generator = (n for n in range(9)), np.random.default_rng(0)

    def in_a_class(self, x):
        Holder.calls += 1  # here
        return x * Holder.calls

    def in_slots(self, x):
        self.slots.count += 1  # here
        return x * self.slots.count

    def in_an_array(self, x):
        self.array[0] += 1  # here
        return x * self.array[0]

    def in_a_deque(self, x):
        self.queue.append(x * 2)  # here
        return sum(self.queue)

    def in_an_iterator(self, x):
        return x * sum(itertools.islice(self.items, 2))  # here

    @property
    def draw(self):
        return self.generator.random()  # here

    def in_a_generator(self, x):
        return x * self.draw


@pytest.mark.parametrize("name", [each for each in vars(Holder) if each.startswith("in_")])
def test_an_effect_happens_once_a_call_wherever_it_is(name, monkeypatch):
    def run(wrap):
        monkeypatch.setattr(Holder, "calls", 0)
        function = wrap(getattr(Holder(), name))
        return [float(function(tensor(1.0))) for _ in range(4)]

    blamed = Holder.draw.fget if name == "in_a_generator" else getattr(Holder, name)
    with pytest.warns(OarlockWarning, match=marked_line(blamed)):
        assert run(paddle.jit.to_static) == run(lambda function: function)


def test_attributes_that_appear_later_and_other_containers_are_watched(monkeypatch):
    holder, table, module = Holder(), collections.UserDict(k=1), types.ModuleType("own_settings")
    module.__file__, module.K = __file__, 1
    monkeypatch.setitem(sys.modules, "own_settings", module)

    @captured
    def function(x):
        import own_settings

        return x + holder.calls + getattr(holder, "more", 0) + table["k"] + own_settings.K

    for total, change in enumerate(
        ["", "holder.calls=1", "holder.more=1", "table['k']=2", "module.K=2"]
    ):
        exec(change)
        assert float(function(tensor(0.0))) == 2 + total


def test_a_parameter_or_a_labelled_tensor_comes_with_its_attributes():
    function, layer = (
        captured(lambda p: p * (".b_" in p.name) + getattr(p, "extra", 0)),
        nn.Linear(1, 1),
    )
    labelled = tensor([1.0])
    labelled.extra = 5
    layer.bias.set_value([2.0])
    assert [float(function(each)) for each in (layer.weight, layer.bias, labelled)] == [0, 2, 5]


def test_a_context_manager_a_type_check_and_an_outside_list():
    kept = [1]

    @contextlib.contextmanager
    def half():
        with paddle.amp.auto_cast():
            yield

    @captured
    def function(x):
        with half():
            return x @ x, type(x) is paddle.Tensor, kept

    y, is_tensor, returned = function(paddle.ones([1, 1]))
    assert y.dtype is paddle.float16 and is_tensor and returned is kept


def test_reading_a_scheduler_that_is_stepped_is_refused():
    schedule = paddle.optimizer.lr.StepDecay(1.0, 1)

    def function(x):
        schedule.step()
        return x * schedule.last_lr  # here

    refused(function, tensor(1.0))
    assert schedule.last_epoch == 0


def test_a_layer_may_gain_a_plain_attribute_in_its_first_call():
    class Warming(nn.Layer):
        def forward(self, x):
            factor = 3 if hasattr(self, "is_warm") else 2
            self.is_warm = True
            return x * factor

    model = paddle.jit.to_static(Warming(), full_graph=True)
    assert [model(tensor([1.0])).item() for _ in range(4)] == [2, 3, 3, 3]
    assert model.is_warm and model.forward.get_traced_count() == 2


def test_a_loggers_stream_is_not_taken_for_an_iterator():
    class Console(logging.StreamHandler):
        def peek(self):
            return self.stream

    log = types.SimpleNamespace(handler=Console())

    def double(x):
        if x.ndim > 1:
            log.handler.peek()
        return x * 2

    assert paddle.jit.to_static(double, full_graph=True)(tensor([1.0])).item() == 2


@pytest.mark.parametrize("changed", [0, 1])
def test_the_same_code_in_two_modules_reads_the_globals_of_each(changed):
    first, second = twins = [defined("GAIN = 2\ndef f(x):\n    return x * GAIN\n") for _ in "ab"]
    static = paddle.jit.to_static(lambda x: second(first(x)), full_graph=True)
    assert first.__code__ == second.__code__ and static(paddle.ones([1])).item() == 4
    twins[changed].__globals__["GAIN"] = 5
    assert static(paddle.ones([1])).item() == 10


def test_a_global_that_is_defined_later_is_noticed():
    function = defined("def f(x):\n    return x * abs(-2)\n")
    static = paddle.jit.to_static(function, full_graph=True)
    assert static(paddle.ones([1])).item() == 2
    function.__globals__["abs"] = lambda number: 7
    assert static(paddle.ones([1])).item() == 7


def test_an_array_that_is_reshaped_in_place_is_noticed():
    table = np.arange(6, dtype="float32").reshape(2, 3).copy()
    static = paddle.jit.to_static(lambda x: paddle.to_tensor(table)[1, 0] * x, full_graph=True)
    assert static(paddle.ones([1])).item() == 3
    table.resize((3, 2), refcheck=False)
    assert static(paddle.ones([1])).item() == 2


def test_wrapping_again_keeps_full_graph():
    strict = paddle.jit.to_static(lambda x: x * x.item(), full_graph=True)
    with pytest.raises(RuntimeError, match="cannot capture"):
        paddle.jit.to_static(strict)(paddle.ones([1]))


def test_a_global_that_is_looked_up_by_its_name_is_noticed():
    function = defined("def f(x):\n    return x * globals().get('GAIN', 1)\n")
    static = captured(function)
    assert static(paddle.ones([1])).item() == 1
    for gain in (2, 3):
        function.__globals__["GAIN"] = gain
        assert static(paddle.ones([1])).item() == gain


@pytest.mark.parametrize("lookup", ["globals()['GAIN_' + name]", "eval('GAIN_' + name)"])
def test_a_global_whose_name_is_computed_is_noticed(lookup):
    function = defined(f"def f(x, name):\n    return x * {lookup}\n")
    static = captured(function)
    for gain in (1, 2, 3):
        function.__globals__["GAIN_a"] = gain
        assert static(paddle.ones([1]), "a").item() == gain


def test_tuple_keys_of_other_types_are_told_apart():
    static = captured(lambda table: [key[0] * each for key, each in table.items()])
    found = [static({(key,): paddle.arange(2)})[0].dtype for key in (1, 1.0)]
    assert found == [paddle.int64, paddle.float32]


def test_keys_that_are_equal_but_of_other_types_are_told_apart():
    static, x = (
        captured(lambda table: [key * each for key, each in table.items()]),
        paddle.arange(2),
    )
    assert [static({key: x})[0].dtype for key in (1, 1.0)] == [paddle.int64, paddle.float32]


def test_a_pytorch_operand_keeps_its_gradient():
    weight = torch.ones(2, requires_grad=True)
    static = paddle.jit.to_static(lambda x: paddle.multiply(x, weight).sum())
    with pytest.warns(OarlockWarning, match="an op on a PyTorch tensor"):
        static(tensor([2.0, 3.0], trains=True)).backward()
    assert weight.grad.tolist() == [2, 3]
