"""Ctrl-C at many moments of a step leaves the state of before it, or of after it."""

import signal
import sys
import threading

import numpy as np
import pytest

import oarlock as paddle
from oarlock import nn
from oarlock.core.interrupts import Uninterrupted
from support.capturing import captured
from support.graphs import building


@pytest.fixture(autouse=True)
def usual_handler():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def press():
    signal.raise_signal(signal.SIGINT)


def calls_made(step, press_at=None):
    count = 0

    def note(frame, event, argument):
        nonlocal count
        if event == "call":
            count += 1
            if count == press_at:
                press()

    sys.setprofile(note)
    try:
        step()
    finally:
        sys.setprofile(None)
    return count


def two_groups():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    groups = [{"params": layer.parameters()} for layer in model]
    return model, paddle.optimizer.Adam(0.01, parameters=groups)


def check_every_moment(step, model, optimizer):
    def state():
        return [x.numpy() for each in (model, optimizer) for x in each.state_dict().values()]

    step(), step()
    calls, outcomes = calls_made(step), set()
    for moment in range(1, calls * 9 // 10, max(calls // 60, 1)):
        optimizer.clear_grad()
        before = state()
        with pytest.raises(KeyboardInterrupt):
            calls_made(step, moment)
        kept = {np.array_equal(*pair) for pair in zip(before, state(), strict=True)}
        assert len(kept) == 1, f"half a step, from Ctrl-C in call {moment} of {calls}"
        outcomes |= kept
    assert outcomes == {True, False}


@pytest.mark.parametrize("kernels", ["plain_kernels", "rng"], ids=["plain", "native"])
def test_an_eager_step(request, kernels):
    request.getfixturevalue(kernels)
    model, optimizer = two_groups()

    def step():
        for each in model.parameters():
            each.grad = paddle.ones_like(each)
        optimizer.step()

    check_every_moment(step, model, optimizer)


def test_a_captured_step(plain_kernels):
    model, optimizer = two_groups()
    x = paddle.randn([4, 3])

    @captured
    def step():
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    check_every_moment(step, model, optimizer)


def test_a_static_step(plain_kernels, rng):
    with building() as graph:
        model, optimizer = two_groups()
        optimizer.minimize(model(graph.input(rng.random([4, 3], "float32"))).square().mean())
        check_every_moment(graph.start().run, model, optimizer)


def test_a_second_press_does_not_wait():
    reached = []
    with pytest.raises(KeyboardInterrupt), Uninterrupted():
        press()
        reached.append("first")
        press()
        reached.append("second")
    assert reached == ["first"]


def test_the_users_handler_runs_once_after_the_outermost_block():
    events = []
    before = signal.signal(signal.SIGINT, lambda *_: events.append("handled"))
    with Uninterrupted():
        with Uninterrupted():
            press()
        events.append("finished")
    signal.signal(signal.SIGINT, before)
    assert events == ["finished", "handled"]


def test_another_thread_can_step():
    model, optimizer = two_groups()
    before = model[1].bias.numpy()
    model(paddle.ones([1, 3])).sum().backward()
    thread = threading.Thread(target=optimizer.step)
    thread.start()
    thread.join()
    assert model[1].bias.numpy() == pytest.approx(before - 0.01, abs=1e-6)
