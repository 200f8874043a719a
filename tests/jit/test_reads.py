"""A recording depends on what its code really read, however that was spelled."""

import argparse
import array
import collections
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import datetime
import enum
import functools
import gc
import json
import math
import mmap
import operator
import os
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from support.capturing import captured, refused, tensor
from support.rewriting import defined

F = nn.functional
MODULES = (collections, copy, dataclasses, datetime, functools, json, math, operator, os, random)
SCOPE = {each.__name__: each for each in (*MODULES, sys, time, torch)} | {"np": np, "F": F}
# The ways for an expression to be reached. Only the first is rewritten.
FORMS = {
    "rewritten": "def f(x):\n    return x * ({})\n",
    "not_to_static": "@paddle.jit.not_to_static\ndef f(x):\n    return x * ({})\n",
    "generator": "def g():\n    yield ({})\ndef f(x):\n    return x * next(g())\n",
    "property": "class A:\n    p = property(lambda _: ({}))\ndef f(x):\n    return x * A().p\n",
    "constructor": (
        "class A:\n    def __init__(self):\n        self.p = ({})\n"
        "def f(x):\n    return x * A().p\n"
    ),
    "no source": "g = eval('''lambda: ({})''')\ndef f(x):\n    return x * g()\n",
}
every_form = pytest.mark.parametrize("form", FORMS)


def function_of(form, expression, **names):
    function = defined(FORMS[form].format(expression))
    function.__globals__.update(SCOPE, **names)
    return function


def check_follows(function, change):
    """It is recorded once before the change and once after, and gives eager's result."""
    static, x = captured(function), tensor([1.0])
    before = [static(x).item(), static(x).item(), function(x).item()]
    change()
    after = [static(x).item(), static(x).item(), function(x).item()]
    assert len(set(before)) == len(set(after)) == 1 and before != after
    assert static.get_traced_count() == 2


@dataclasses.dataclass
class Fields:
    w_a: float = 2.0
    step: int = 0


class Plain:
    def __init__(self, **values):
        vars(self).update(values)


class Slotted:
    __slots__ = ("step", "w_a")

    def __init__(self, w_a, step):
        self.w_a, self.step = w_a, step


class Local(threading.local):
    def __init__(self, **values):
        vars(self).update(values)


class Layer(nn.Layer):
    def __init__(self, **values):
        super().__init__()
        vars(self).update(values)


KINDS = [Plain, Fields, argparse.Namespace, types.SimpleNamespace, Local]
COMPUTED = [
    'getattr(c, f"w_{key}")',
    'sum(getattr(c, name) for name in ("w_a",))',
    'vars(c)["w_" + key]',
    "sum(c.__dict__.values())",
    'operator.attrgetter("w_" + key)(c)',
    'sum(map(operator.attrgetter("w_" + key), [c]))',
    'functools.partial(getattr, c)("w_" + key)',
    'float(("{0.w_" + key + "}").format(c))',
    '(lambda **given: given["w_" + key])(**vars(c))',
    'getattr((lambda: c)(), "w_" + key)',
    'getattr({"c": c}.get("c"), "w_" + key)',
    'getattr(\n        c,\n        "w_" + key,\n    )',
    "[each.w_a for each in (type(c)(w_a=0, step=0), c)][1]",
    "(c if key else None).w_a",
    'c.__getattribute__("w_" + key)',
]


@every_form
@pytest.mark.parametrize("expression", COMPUTED)
def test_an_attribute_with_a_computed_name(form, expression):
    for kind in KINDS:
        config = kind(w_a=2.0, step=0)
        function = function_of(form, expression, c=config, key="a")
        check_follows(function, functools.partial(setattr, config, "w_a", 50.0))


@every_form
@pytest.mark.parametrize(
    "kind, expression",
    [
        (Fields, "sum(dataclasses.asdict(c).values())"),
        (Fields, "dataclasses.replace(c, step=1).w_a"),
        (Fields, "len(repr(c))"),
        (Plain, "copy.copy(c).w_a"),
        (Plain, "copy.deepcopy([c])[0].w_a"),
        (Slotted, 'getattr(c, "W_A".lower())'),
        (argparse.Namespace, 'len(f"{c}")'),
        (types.SimpleNamespace, "len(str([c]))"),
        (types.SimpleNamespace, 'len("%s" % c)'),
        (types.SimpleNamespace, "1 + (c == type(c)(w_a=2.0, step=0))"),
    ],
)
def test_an_attribute_that_a_library_reads(form, kind, expression):
    config = kind(w_a=2.0, step=0)
    check_follows(function_of(form, expression, c=config), lambda: setattr(config, "w_a", 50.0))


@every_form
@pytest.mark.parametrize(
    "expression",
    ['1 + hasattr(c, "la" + key)', 'getattr(c, "later", 1)', "len(vars(c))", "len(dir(c))"],
)
def test_an_attribute_that_appears_later(form, expression):
    for config in (kind(w_a=2.0, step=0) for kind in KINDS):
        function = function_of(form, expression, c=config, key="ter")
        check_follows(function, functools.partial(setattr, config, "later", 7))


@every_form
@pytest.mark.parametrize("kind", [*KINDS, Slotted, Layer])
@pytest.mark.parametrize("expression", ["c.w_a", 'getattr(c, "w_a", 1)'])
def test_an_attribute_that_is_not_read_may_change(form, kind, expression):
    config = kind(w_a=2.0, step=0)
    static = captured(function_of(form, expression, c=config))
    for config.step in range(3):
        assert static(tensor([1.0])).item() == 2
    assert static.get_traced_count() == 1


def test_a_trainers_counter_is_not_taken_for_the_method_of_that_name():
    class Trainer:
        def __init__(self):
            self.step, self.history, self.options = 0, [], Plain(w_a=2.0)
            self.model, self.batches = nn.Linear(2, 2), iter(range(9))
            self.optimizer = paddle.optimizer.SGD(0.1, parameters=self.model.parameters())

        @property
        def weight(self):
            return self.options.w_a

        @contextlib.contextmanager
        def stepping(self):
            yield
            self.optimizer.step()
            self.optimizer.clear_grad()

        def update(self, x, key):
            with self.stepping():
                loss = sum(layer(x).sum() for layer in [self.model]) * self.weight
                (loss * getattr(self.options, f"w_{key}")).backward()
            return loss

    trainer = Trainer()
    update = captured(trainer.update)
    for trainer.step in range(6):
        trainer.history.append(update(paddle.ones([1, 2]), "a").item())
    assert np.diff(trainer.history) == pytest.approx([-4.8] * 5, rel=1e-4)
    assert update.get_traced_count() == 1


def test_getattr_methods_descriptors_private_names_and_patterns():
    class Forwarding:
        def __init__(self, inner):
            self.__inner = inner

        def __getattr__(self, name):
            return getattr(self.__inner, name)

        def private(self):
            return self.__inner.w_a

        def inner(self):
            return self.__inner

        @property
        def chained(self):
            return (
                self.inner()  # On a line of its own.
                .w_a
            )  # fmt: skip

    def by_pattern(x):
        match config:
            case Plain(w_a=weight):
                return x * weight

    def by_value(x):
        match 2.0:
            case config.w_a:
                return x
        return -x

    outer = Forwarding(config := Plain())
    for function in (
        *(lambda x: x * outer.w_a, lambda x: x * outer.private(), lambda x: x * outer.chained),
        *(by_pattern, by_value),
    ):
        config.w_a = 2.0
        check_follows(function, functools.partial(setattr, config, "w_a", 5.0))


@every_form
@pytest.mark.parametrize(
    "expression",
    [
        'float(os.getenv("WEIGHT", 1))',
        'float(os.environ.get("WEIGHT", 1))',
        'float(os.environb.get(b"WEIGHT", 1))',
        'float(os.environ["WEIGHT"]) if "WEIGHT" in os.environ else 1',
        'float(dict(os.environ).get("WEIGHT", 1))',
        'float(os.environ.copy().get("WEIGHT", 1))',
        'sum(len(v) for k, v in os.environ.items() if k == "WEIGHT")',
        'len(os.path.expandvars("$WEIGHT"))',
    ],
)
def test_the_environment(form, expression, monkeypatch):
    function = function_of(form, expression)
    for value in ("2", "30"):
        check_follows(function, functools.partial(monkeypatch.setenv, "WEIGHT", value))
    check_follows(function, lambda: monkeypatch.delenv("WEIGHT"))


@every_form
@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: [inner],
        lambda inner: types.MappingProxyType({0: inner}),
        lambda inner: np.array([inner]),
        lambda inner: collections.UserList([inner]),
        lambda inner: collections.ChainMap({}, {0: inner}),
        lambda inner: weakref.WeakValueDictionary({0: inner}),
        lambda inner: nn.LayerList([inner]),
    ],
)
def test_an_object_inside_any_container(form, wrap):
    inner = Layer(w_a=2.0)
    check_follows(function_of(form, "c[0].w_a", c=wrap(inner)), lambda: setattr(inner, "w_a", 3.0))


def test_a_base_class_and_a_librarys_layer_read_their_attributes():
    class Base:
        GAIN = 2

    class Derived(Base):
        @property
        def gain(self):
            return super().GAIN

    derived, dropout = Derived(), nn.Dropout(0.0)
    check_follows(lambda x: x * derived.gain, lambda: setattr(Base, "GAIN", 3))
    check_follows(lambda x: dropout(x), lambda: setattr(dropout, "p", 1.0))


def test_another_environment_variable_may_change_and_setting_one_is_refused(monkeypatch):
    static = captured(lambda x: x * float(os.getenv("WEIGHT", "3")))
    for value in "12":
        monkeypatch.setenv("ANOTHER", value)
        assert static(tensor([1.0])).item() == 3
    assert static.get_traced_count() == 1

    def sets(x):
        os.environ["ANOTHER"] = "9"  # here

    refused(sets, tensor([1.0]))
    assert os.environ["ANOTHER"] == "2"


@every_form
@pytest.mark.parametrize(
    "expression, owner, name, value",
    [
        ("math.pi", math, "pi", 3.0),
        ('getattr(math, "PI".lower())', math, "pi", 3.0),
        ("np.e", np, "e", 3.0),
        ("len(sys.argv)", sys, "argv", [""] * 99),
        ("F.relu(one)", F, "relu", lambda x: x * 3),
        ("relu(one)", nn.ReLU, "forward", lambda self, x: x * 3),
        ("linear(one)", nn.Linear, "forward", lambda self, x: x * 3),
        ("linear(one)", F, "linear", lambda x, weight, bias: x * 3),
        ("relu(one)", nn.Layer, "__call__", lambda self, x: x * 3),
        ("one.tanh()", paddle.Tensor, "tanh", lambda x: x * 3),
        ("-one", paddle.Tensor, "__neg__", lambda x: x * 3),
    ],
)
def test_a_patched_library(form, expression, owner, name, value, monkeypatch):
    names = {"one": tensor([1.0]), "relu": nn.ReLU(), "linear": nn.Linear(1, 1)}
    function = function_of(form, expression, **names)
    check_follows(function, lambda: monkeypatch.setattr(owner, name, value))


@pytest.mark.parametrize(
    "owner, name", [(nn.ReLU, "forward"), (paddle.Tensor, "__neg__"), (nn.Layer, "__call__")]
)
def test_what_a_patch_reads_and_its_removal(owner, name, monkeypatch):
    config, relu = Plain(w_a=2.0), nn.ReLU()
    monkeypatch.setattr(owner, name, lambda *given: given[-1] * config.w_a)
    check_follows(lambda x: -relu(x), lambda: setattr(config, "w_a", 3.0))
    check_follows(lambda x: -relu(x), monkeypatch.undo)


def test_functions_that_a_library_or_a_decorator_calls():
    config = Plain()

    class Kind(enum.Enum):
        A = 1
        weight = property(lambda _: config.w_a)

    class Static(nn.Layer):
        @paddle.jit.to_static
        def forward(self, x):
            return x * config.w_a

    dispatched, kind, layer = functools.singledispatch(lambda x: x), Kind.A, Static()
    dispatched.register(paddle.Tensor)(lambda x: x * config.w_a)
    static, ungraded = (
        wrap(lambda x: x * config.w_a) for wrap in (paddle.jit.to_static, paddle.no_grad())
    )
    for inner in (lambda x: x * kind.weight, layer, dispatched, static, ungraded):
        config.w_a = 2.0
        check_follows(lambda x, f=inner: f(x), lambda: setattr(config, "w_a", 3.0))


def test_a_replaced_class_code_default_or_environment(monkeypatch):
    def scaled(x, gain=2):
        return layer(x) * gain * float(os.getenv("WEIGHT", 1))

    layer = nn.ReLU()
    for change in (
        lambda: setattr(layer, "__class__", nn.Tanh),
        lambda: setattr(scaled, "__defaults__", (3,)),
        lambda: monkeypatch.setattr(os, "environ", {"WEIGHT": "5"}),
        lambda: setattr(scaled, "__code__", (lambda x, gain: -layer(x)).__code__),
    ):
        check_follows(lambda x: scaled(x), change)


def test_a_write_to_a_pytorch_tensor_happens_once_a_call():
    def counts(x):
        count[...] = count + 1
        return x * float(count)

    static, count = paddle.jit.to_static(counts), torch.tensor(0.0)
    with pytest.warns(OarlockWarning, match="changing a PyTorch tensor"):
        assert [static(tensor([1.0])).item() for _ in range(3)] == [1, 2, 3]


def test_a_module_that_the_function_is_the_first_to_import(tmp_path, monkeypatch):
    (tmp_path / "late_settings.py").write_text("import time\nSTART, GAIN = time.time(), 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = defined("def f(x):\n    from late_settings import GAIN\n    return x * GAIN\n")
    check_follows(function, lambda: setattr(sys.modules["late_settings"], "GAIN", 3))
    del sys.modules["late_settings"]


def test_an_import_inside_the_function_and_a_flag(monkeypatch):
    def imports(x):
        from math import tau

        return x * tau

    check_follows(imports, lambda: monkeypatch.setattr(math, "tau", 6.0))
    flag = "FLAGS_call_stack_level"
    try:
        check_follows(
            lambda x: x * paddle.get_flags(flag)[flag], lambda: paddle.set_flags({flag: 2})
        )
    finally:
        paddle.set_flags({flag: 1})


@every_form
@pytest.mark.parametrize("expression", ["float(s)", "1 if s > 2 else 2", "paddle.to_tensor(s)"])
def test_the_values_of_pytorch_tensors_and_arrays(form, expression):
    scalar, array = torch.tensor(1.0), np.array(1.0, "float32")
    check_follows(function_of(form, expression, s=scalar), lambda: scalar.data.fill_(3))
    check_follows(function_of(form, expression, s=array), lambda: array.fill(3))


@every_form
@pytest.mark.filterwarnings("ignore:.*runs eagerly")
@pytest.mark.parametrize(
    "expression", ["s.item()", "paddle.ones([1]) * s", "paddle.multiply(paddle.ones([1]), s)"]
)
def test_a_pytorch_scalar_is_followed_or_runs_eagerly(form, expression):
    scalar = torch.tensor(1.0)
    static = paddle.jit.to_static(function_of(form, expression, s=scalar))
    for value in (2, 3, 4):
        scalar.fill_(value)
        assert static(tensor([1.0])).item() == value


def test_a_pytorch_scalar_as_an_argument():
    static, scalar = captured(lambda x, s: x * float(s)), torch.tensor(1.0, dtype=torch.bfloat16)
    assert [static(tensor([1.0]), scalar.fill_(each)).item() for each in (2, 3)] == [2, 3]


@every_form
def test_each_thread_and_context_has_its_own_values(form):
    local, variable = threading.local(), contextvars.ContextVar("weight", default=1)
    static = captured(function_of(form, "local.w * variable.get()", local=local, variable=variable))
    found = []

    def run(weight, factor):
        local.w = weight
        variable.set(factor)
        found.append(static(tensor([1.0])).item())

    for arguments in ((2, 1), (3, 1), (3, 5)):
        (thread := threading.Thread(target=run, args=arguments)).start()
        thread.join()
    assert found == [2, 3, 15]


@every_form
@pytest.mark.parametrize(
    "expression",
    [
        "random.random()",
        "random.gauss(0, 1)",
        "[each.random() for each in [random]][0]",
        "(lambda: random)().random()",
        "random.Random().random()",
        "np.random.rand()",
        "np.random.default_rng().beta(1, 1)",
        'getattr(np.random, "RAND".lower())()',
        "sum(map(random.uniform, [0], [1]))",
        "float(torch.rand([]))",
        "owner.generator.random()",
        "next(owner.numbers)",
        "owner.clocks[0]() % 2**20",
        "time.perf_counter_ns() % 2**20",
        "datetime.datetime.now().microsecond",
        "int.from_bytes(os.urandom(3))",
    ],
)
def test_clocks_and_random_numbers_are_read_by_every_call(form, expression):
    owner = Plain(generator=random.Random(0), numbers=iter(range(9)), clocks=[time.monotonic_ns])
    static = paddle.jit.to_static(function_of(form, expression, owner=owner))
    with pytest.warns(OarlockWarning, match="<cell|<string>"):
        assert len({static(tensor([1.0])).item() for _ in range(3)}) == 3


@every_form
def test_a_failed_attempt_draws_no_number(form):
    function = function_of(form, "random.random() + np.random.rand()")
    found = []
    with pytest.warns(OarlockWarning):
        for each in (paddle.jit.to_static(function), function):
            random.seed(0)
            np.random.seed(0)
            found.append([each(tensor([1.0])).item() for _ in range(2)])
    assert found[0] == found[1]


def test_code_that_is_not_rewritten_prints_on_every_call_and_only_lines_that_run_count(capsys):
    @paddle.jit.not_to_static
    def helper(x, is_loud):
        if is_loud:
            print("called", time.time() > 0)
        return x * 2

    assert captured(helper)(tensor([1.0]), False).item() == 2
    static = paddle.jit.to_static(helper)
    with pytest.warns(OarlockWarning):
        assert [static(tensor([1.0]), True).item() for _ in range(3)] == [2] * 3
    assert capsys.readouterr().out == "called True\n" * 3


def test_a_debuggers_trace_function_is_put_back():
    outer = sys.gettrace()
    sys.settrace(trace := lambda *_: None)
    try:
        captured(lambda x: x * 2)(tensor([1.0]))
        assert sys.gettrace() is trace
    finally:
        sys.settrace(outer)


@every_form
@pytest.mark.parametrize(
    "call, make, method",
    [
        ("read(0)", lambda: {0: 2.0}, "get"),
        ("read(0)", lambda: [2.0], "__getitem__"),
        ("read(0)", lambda: collections.deque([2.0]), "__getitem__"),
        ("float(read())", lambda: np.ones(1), "sum"),
    ],
)
def test_a_container_is_watched_through_its_bound_method(call, make, method, form):
    held = make()
    function = function_of(form, call, read=getattr(held, method))
    check_follows(function, lambda: operator.setitem(held, 0, 5.0))


RAW_MEMORY = {
    "ctypes value": (ctypes.c_int, "held.value"),
    "ctypes array": (ctypes.c_double * 2, "held[1]"),
    "mmap": (lambda: mmap.mmap(-1, 2), "held[1]"),
    "array": (lambda: array.array("d", [0, 0]), "held[1]"),
    "bytearray": (lambda: bytearray(2), "held[1]"),
    "memoryview": (lambda: memoryview(bytearray(2)), "held[1]"),
}


@pytest.mark.parametrize("kind", RAW_MEMORY)
def test_raw_memory_is_watched(kind):
    make, place = RAW_MEMORY[kind]
    function = function_of("rewritten", place, held=make())
    check_follows(function, lambda: exec(f"{place} = 3", function.__globals__))


@pytest.mark.parametrize("kind", RAW_MEMORY)
def test_a_write_to_raw_memory_happens_once_in_each_call(kind):
    make, place = RAW_MEMORY[kind]
    function = defined(f"def f(x):\n    {place} += 1\n    return x * 2\n")
    function.__globals__["held"] = make()
    static = paddle.jit.to_static(function)
    with pytest.warns(OarlockWarning, match="runs eagerly"):
        for _ in range(3):
            static(tensor([1.0]))
    assert eval(place, function.__globals__) == 3


def test_a_closure_that_only_a_library_calls_is_watched_on_a_frozen_heap():
    def make(gain=2.0):
        def change(new):
            nonlocal gain
            gain = new

        return lambda: gain, change

    factory, change = make()
    gains = collections.defaultdict(factory)
    gc.freeze()
    static = captured(lambda x: x * copy.copy(gains)["missing"])
    assert static(tensor([1.0])).item() == 2
    change(3.0)
    assert static(tensor([1.0])).item() == 3
