"""A recording neither undoes nor takes the blame for what another thread does meanwhile."""

import collections
import copy
import functools
import heapq
import queue
import random
import threading
import warnings

import numpy as np
import pytest
import torch

import oarlock as paddle
from oarlock import nn
from oarlock.core.errors import OarlockWarning
from oarlock.jit.capture import Capture
from support.capturing import captured, tensor
from support.rewriting import defined


@pytest.fixture
def beside(monkeypatch):
    """`beside(work)` has a loader thread do `work` once during each op that is recorded."""
    jobs, apply = queue.Queue(), Capture.apply

    def serve():
        for job in iter(jobs.get, None):
            job()
            jobs.task_done()

    def start(work):
        @paddle.jit.rewriting.accesses.untraced
        def interrupted(*args):
            jobs.put(work)
            jobs.join()
            return apply(*args)

        monkeypatch.setattr(Capture, "apply", interrupted)

    (thread := threading.Thread(target=serve)).start()
    yield start
    jobs.put(None)
    thread.join()


@pytest.mark.parametrize(
    "seed, draw",
    [
        (random.seed, random.random),
        (np.random.seed, np.random.rand),
        (paddle.seed, lambda: paddle.rand([]).item()),
    ],
)
def test_a_loader_draws_the_numbers_that_it_would_alone(beside, seed, draw):
    model, x, drawn = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), paddle.ones([1, 2]), []
    seed(0)
    beside(lambda: drawn.append(draw()))
    static = captured(lambda x: model(x) if x.sum() > 0 else x.nonzero().sum() * x)
    assert static(x).tolist() == static(x).tolist() == model(x).tolist()
    seed(0)
    assert len(drawn) > 3 and drawn == [draw() for _ in drawn]
    assert static.get_traced_count() == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.nonzero(),
        lambda x: paddle.multinomial(x, 2).nonzero(),
        lambda x: nn.functional.class_center_sample(x.astype("int64"), 9, 4),
    ],
)
def test_a_kernel_that_is_tried_on_made_up_data_leaves_the_generator_alone(draw, monkeypatch):
    """The draws in the middle of each trial stand for a loader's."""
    drawn, catch = [], warnings.catch_warnings

    def catching(**options):
        (thread := threading.Thread(target=lambda: drawn.append(torch.rand([]).item()))).start()
        thread.join()
        return catch(**options)

    static = captured(draw, input_spec=[paddle.static.InputSpec([3])])
    paddle.seed(5)
    with monkeypatch.context() as patch:
        patch.setattr(warnings, "catch_warnings", catching)
        assert static.concrete_program.outputs
    drawn.append(torch.rand([]).item())
    paddle.seed(5)
    assert len(drawn) > 1 and drawn == [torch.rand([]).item() for _ in drawn]


class State:
    def __init__(self):
        self.loaded, self.batches, self.recent, self.totals = 0, [], collections.deque(), {"n": 0}
        self.gain, self.steps, self.array = 2, 0, np.zeros(1)


class StatefulLayer(State, nn.Layer):
    def __init__(self):
        nn.Layer.__init__(self)
        State.__init__(self)


def loading(state, scope):
    state.loaded += 1
    state.batches.append(state.loaded)
    state.recent.append(state.loaded)
    state.totals["n"] += 1
    state.array += 1
    state.latest = scope["LOADED"] = scope["LOADED"] + 1


def check_all_was_loaded(state, scope):
    count = state.loaded
    assert count > 0 and state.batches == list(state.recent) == list(range(1, count + 1))
    assert state.totals == {"n": count} and state.latest == scope["LOADED"] == state.array == count


def function_beside(beside, kind, body):
    function = defined(f"LOADED = STEPS = 0\ndef f(x):\n    global STEPS\n    {body}\n")
    function.__globals__.update(state=(state := kind()), heapq=heapq, np=np)
    beside(functools.partial(loading, state, function.__globals__))
    return function, state


@pytest.mark.parametrize("kind", [State, StatefulLayer])
@pytest.mark.parametrize("result", ["x * 1 * state.gain", "x * state.gain if x.sum() > 0 else -x"])
def test_what_a_loader_changes_and_the_code_does_not_read_is_no_matter(beside, kind, result):
    function, state = function_beside(beside, kind, f"return {result}")
    static = captured(function)
    assert [static(tensor([1.0])).item() for _ in range(3)] == [2] * 3
    check_all_was_loaded(state, function.__globals__)
    assert static.get_traced_count() == 1


@pytest.mark.parametrize("kind", [State, StatefulLayer])
@pytest.mark.parametrize(
    "count", ["state.loaded", "len(state.batches)", "state.totals['n']", "LOADED", "state.array[0]"]
)
def test_what_a_loader_changes_after_the_code_read_it_is_read_again(beside, kind, count):
    function, state = function_beside(beside, kind, f"return x * float({count}) * 1")
    static = captured(function)
    for _ in range(3):
        expected = state.loaded
        assert static(tensor([1.0])).item() == expected
    check_all_was_loaded(state, function.__globals__)


@pytest.mark.parametrize("decorator", ["", "@paddle.jit.not_to_static"])
@pytest.mark.parametrize(
    "reading",
    [
        "total += len(state.batches)",
        "sizes.append(len(state.batches))",
        "sizes[0] = state.totals['n']",
        "total = np.sum(state.batches) + len(copy.deepcopy(state.batches))",
    ],
)
def test_to_read_a_loaders_list_is_not_to_change_it(beside, decorator, reading):
    function = defined(
        f"LOADED = 0\n{decorator}\ndef f(x):\n    total, sizes = 0, [0]\n    {reading}\n"
        "    return x * 2\n"
    )
    function.__globals__.update(state=(state := State()), np=np, copy=copy)
    beside(functools.partial(loading, state, function.__globals__))
    assert captured(function)(tensor([1.0])).item() == 2
    check_all_was_loaded(state, function.__globals__)


@pytest.mark.parametrize("kind", [State, StatefulLayer])
@pytest.mark.parametrize("branch", ["", "if x.sum() > 0: "])
@pytest.mark.parametrize(
    "change, undo",
    [
        ("state.steps += 1", "state.steps -= 1"),
        ("setattr(state, 'steps', state.steps + 1)", "state.steps -= 1"),
        ("STEPS += 1", "STEPS -= 1"),
        ("state.batches.append(None)", "state.batches.remove(None)"),
        ("state.recent.appendleft(None)", "state.recent.remove(None)"),
        ("state.totals['ours'] = 1", "del state.totals['ours']"),
    ],
)
def test_only_the_codes_own_change_is_undone(beside, kind, branch, change, undo):
    function, state = function_beside(
        beside, kind, f"{branch}{change}; x = x + 1\n    return x * 2"
    )
    with pytest.warns(OarlockWarning, match=r"<cell \d+>:4"):
        assert paddle.jit.to_static(function)(tensor([1.0])).item() == 4
    exec(undo, function.__globals__)
    check_all_was_loaded(state, function.__globals__)
    assert state.steps == function.__globals__["STEPS"] == 0


@pytest.mark.parametrize("branch", ["", "if x.sum() > 0: "])
@pytest.mark.parametrize(
    "taking",
    [
        "state.taken.append(state.batches.pop(0))",
        "state.taken.append(heapq.heappop(state.batches))",
        "state.taken.extend(state.batches[:2]); del state.batches[:2]",
        "state.batches.reverse(); state.taken.append(state.batches.pop()); state.batches.sort()",
        "state.totals.update(ours=1); state.taken.append(state.batches.pop())",
    ],
)
def test_a_function_that_takes_from_a_loaders_queue_loses_no_batch(beside, branch, taking):
    function, state = function_beside(beside, State, f"x = x + 1\n    {branch}{taking}; x = x * 2")
    state.taken = []
    loading(state, function.__globals__)
    with pytest.warns(OarlockWarning, match="runs eagerly"):
        paddle.jit.to_static(function)(tensor([1.0]))
    assert state.loaded > 2 and 1 <= len(state.taken) <= 2 and state.totals["n"] == state.loaded
    assert sorted(state.taken + state.batches) == list(range(1, state.loaded + 1))


@pytest.mark.parametrize("decorator", ["", "@paddle.jit.not_to_static"])
@pytest.mark.parametrize(
    "change, count",
    [
        ("state.steps += 1", "state.steps"),
        ("for each in [state]: each.steps = each.steps + 1", "state.steps"),
        ("vars(state)['steps'] += 1", "state.steps"),
        ("type(state).made = getattr(state, 'made', 0) + 1", "state.made"),
        ("nonlocal n; n += 1", "n"),
        ("items = state.batches; items += [0]", "len(state.batches)"),
        ("state.batches[:0] = [0]", "len(state.batches)"),
        ("list.append(state.batches, 0)", "len(state.batches)"),
        ("heapq.heappush(state.batches, 0)", "len(state.batches)"),
        ("state.totals.update(n=state.totals['n'] + 1)", "state.totals['n']"),
        ("state.array[:1][0] += 1", "state.array[0]"),
        ("np.add(state.array, 1, out=state.array)", "state.array[0]"),
        ("layer.eval() if layer.training else layer.train()", "2 - (not layer.training)"),
        ("layer.register_forward_pre_hook(abs)", "len(layer._forward_pre_hooks)"),
    ],
)
def test_effects_happen_once_a_call_while_a_thread_idles(beside, decorator, change, count):
    text = (
        f"def make(state, layer, n=0):\n    {decorator}\n    def f(x):\n        {change}\n"
        f"        return x * float({count})\n    return f\n"
    )
    (make := defined(text, "make")).__globals__.update(heapq=heapq, np=np)
    static = paddle.jit.to_static(make(type("Own", (State,), {})(), nn.ReLU()))
    with pytest.warns(OarlockWarning, match="runs eagerly"):
        assert [static(tensor([1.0])).item() for _ in range(2)] == [1, 2]
