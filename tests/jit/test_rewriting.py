"""Which callables are rewritten, and that they remain the Python that they were."""

import contextlib
import functools
import gc
import importlib.util
import itertools
import sys
import traceback
import weakref

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import user_line
from oarlock.jit.rewriting import call_observer, callee, rewritten
from oarlock.static.mode import STATIC
from support.graphs import building
from support.rewriting import check, defined

TOTAL = 0


def operands(log):
    def seen(value):
        log.append(value)
        return value

    chained = seen(1) < seen(2) < seen(0) < seen(9), seen(1) < seen(2) <= seen(2) != seen(5)
    picked = seen(3) if seen([]) else seen(4)
    return seen(0) or seen("") or seen("a"), seen(7) and seen(()) and seen(8), chained, picked


def loop_endings(log):
    for i in range(4):
        for j in range(i):
            if j == 1:
                break
        else:
            log.append(("ran out", i))
            continue
        while (i := i - 1) > 0:
            if i == 2:
                continue
            log.append(i)
        else:
            if j and len(log) > 4:
                break
    return i, j


def unwinding(log):
    @contextlib.contextmanager
    def noted():
        yield
        log.append("left")

    for i in range(5):
        try:
            with noted():
                if i == 0:
                    continue
                if i < 3:
                    raise KeyError(i)
                if i == 4:
                    return "returned"
        except KeyError as error:
            if i == 2:
                raise
            log.append(error.args)
        else:
            log.append("else")
        finally:
            log.append(i)
            if i == 2:
                continue  # noqa: B012
        log.append("end")


def cancelled_jump(log):
    for i in range(2):
        try:
            try:
                break
            finally:
                raise KeyError
        except KeyError:
            log.append(i)
    try:
        raise ExceptionGroup("", [KeyError()])
    except* KeyError:
        if log:
            log.append("grouped")


def bindings(log):
    global TOTAL
    TOTAL, closures = 0, []
    for i, (a, *rest) in enumerate(["ab", "cde"]):
        import os.path as module

        count: int = i
        TOTAL += count
        closures.append(lambda: (a, rest) if i else None)  # noqa: B023
        if i and (last := [seen := each for each in rest if each != "d"]):
            del count
    match closures:
        case [first, *_] if log == []:
            log.append(first())
    for attempt in range(3):
        try:
            if attempt == 0:
                log.append(count)
            elif attempt == 1:
                count += 1
            else:
                del count
        except UnboundLocalError as error:
            log.append(str(error))
    return TOTAL, last, seen, module.__name__, {k: k and 2 for k in (0, 1)}


def frames(log, unused=5):
    y = 2
    if y:
        z = 3
        log += [list(locals()), dir(), eval("y + z + unused"), y and eval("z"), vars()["y"]]
        log += [sys._getframe().f_code.co_name, globals()["__name__"], user_line()]

        class Inner:
            size = z

        def inner(a=z or 1):
            nonlocal y
            y += a

        inner()
    return y, Inner.__qualname__, inner.__qualname__, (lambda: 0).__qualname__, Inner.size


@pytest.mark.parametrize("is_recording", [False, True])
@pytest.mark.parametrize(
    "function", [operands, loop_endings, unwinding, cancelled_jump, bindings, frames]
)
def test_plain_python_keeps_its_meaning(function, is_recording):
    twin, ours, theirs = rewritten(function), [], []
    assert twin is not function
    with building() if is_recording else contextlib.nullcontext():
        assert twin(ours) == function(theirs) and ours == theirs


def test_a_long_chain_of_branches_is_not_too_deep():
    arms = "".join(f"    elif k == {i}:\n        return {i}\n" for i in range(1, 40))
    function = defined(f"def f(k):\n    if k == 0:\n        return 0\n{arms}")
    assert rewritten(function) is not function
    assert [rewritten(function)(k) for k in (0, 39, 40)] == [0, 39, None]


class Base:
    def scaled(self, x):
        return x * 2 if x.sum() > 0 else x


class Derived(Base):
    __offset = 1.5

    def scaled(this, x, /, *, __k=3):
        __local = x
        if x[0] > 0:
            __local = super().scaled(x) + this.__offset
        return __local if x[1] > 0 else super().scaled(x * __k)

    def __call__(self, x, n):
        return self.scaled(x) if n else x


def doubled_if_large(function):
    @functools.wraps(function)
    def wrapper(x, n):
        return function(x, n) * 2 if n > 2 else function(x, n)

    return wrapper


@doubled_if_large
@paddle.enable_grad()
def decorated(x, n):
    return x if x.sum() > 0 else -x


def recursive(x, n, depth=2):
    return x if depth == 0 or n < depth else recursive(x * x, n, depth - 1)


LAMBDAS = [lambda x, n: x if n else -x, lambda x, n: (lambda: x * 2 if n else x)()]


@pytest.mark.parametrize(
    "function",
    [
        Derived(),
        Derived().__call__,
        functools.partial(recursive, depth=3),
        decorated,
        *LAMBDAS,
    ],
)
def test_every_kind_of_callable_is_rewritten(function):
    assert "pd_op.if" in check(function)


def test_lambdas_on_one_line_are_told_apart():
    functions = [lambda: 1, lambda: 2, (lambda k: lambda: k)(3), lambda f=lambda: 4: f() + 1]
    assert all(rewritten(each) is not each for each in functions)
    assert [rewritten(each)() for each in functions] == [1, 2, 3, 5]


def test_the_twin_shares_cells_and_defaults_and_keeps_nothing_alive():
    def make(held):
        count = 0

        def bump(log=[], *, by=1):  # noqa: B006
            nonlocal count
            count += by
            log.append(held)
            return count, len(log)

        return bump

    first, second = make(Base()), make(None)
    assert [rewritten(first)(), first(by=2), rewritten(first)()] == [(1, 1), (3, 2), (4, 3)]
    assert rewritten(second)() == (1, 1)
    assert rewritten(first).__code__ is rewritten(second).__code__
    held = weakref.ref(first.__defaults__[0][0])
    del first
    gc.collect()
    assert held() is None


def test_what_cannot_or_should_not_be_rewritten_is_returned_as_it_is():
    def generator():
        yield 1

    async def coroutine():
        pass

    def opted_out():
        pass

    opted_out._not_to_static = True
    libraries = [paddle.reshape, nn.ReLU(), np.stack, np.ones, torch.save, traceback.format_exc]
    others = [generator, coroutine, opted_out, eval("lambda: 0"), len, Base, itertools.chain]
    assert all(rewritten(each) is each for each in libraries + others)


def test_an_edited_file_never_runs_in_place_of_the_loaded_code(tmp_path):
    def loaded(text):
        (path := tmp_path / "edited.py").write_text(text)
        exec(compile(text, str(path), "exec"), scope := {})
        return scope["f"]

    old, broken = loaded("def f():\n    return 1\n"), loaded("def f():\n    return 2\n")
    new = loaded("def f():\n    return 345\n")
    assert rewritten(old) is old and rewritten(new) is not new and rewritten(new)() == 345
    (tmp_path / "edited.py").write_text("def f(:\n")
    assert rewritten(broken) is broken


def test_a_module_with_future_annotations_is_rewritten(tmp_path):
    (path := tmp_path / "lazy.py").write_text(
        "from __future__ import annotations\nimport math\n"
        "def f(x: Nowhere):\n    def g(y: Nowhere): return math.floor(y) or 7\n    return g\n"
    )
    spec = importlib.util.spec_from_file_location("lazy", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    inner = rewritten(module.f)(0)
    assert inner.__annotations__ == {"y": "Nowhere"} and rewritten(inner) is not inner
    assert rewritten(inner)(0.5) == 7


def test_a_traceback_ends_at_the_users_line():
    def failing(items):
        for each in items:
            if each:
                return (
                    each.strip()  # The error is on the next line.
                    .index("?")
                )  # fmt: skip

    def last_frame(function):
        with pytest.raises(ValueError) as raised:
            function(["", "a"])
        return tuple(traceback.extract_tb(raised.tb)[-1])

    assert last_frame(rewritten(failing)) == last_frame(failing)


def test_the_observer_sees_each_callee_before_it_runs():
    def inner(items):
        return sorted(items, key=lambda each: abs(each))

    def outer(items):
        items.append(len(inner(items)))

    def observe(function):
        seen.append(function)
        if function is len:
            raise LookupError

    seen, items, token = [], [-1], call_observer.set(observe)
    try:
        rewritten(outer)(items)
    except LookupError:
        pass
    finally:
        call_observer.reset(token)
    assert seen == [items.append, len] and items == [-1]
    token = call_observer.set(seen.append)
    rewritten(inner)(items)
    call_observer.reset(token)
    assert seen[2:] == [sorted, abs]


class Gate(nn.Layer):
    def forward(self, x):
        if x.sum() > 0:
            return x * 3
        return x


@pytest.mark.parametrize("is_direct", [False, True])
def test_a_mode_reaches_forward_and_hooks_below_containers(monkeypatch, is_direct):
    monkeypatch.setattr(STATIC, "callee", callee, raising=False)
    model = nn.Sequential(Gate(), nn.Sequential(nn.Tanh(), hooked := Gate()))
    hooked.register_forward_pre_hook(
        lambda layer, inputs: inputs[0] if inputs[0][0] > 0 else -inputs[0]
    )
    hooked.register_forward_post_hook(lambda layer, inputs, y: y if y[1] > 0 else y * y)
    assert "pd_op.if" in check(lambda x, n: model.forward(x) if is_direct else model(x))
