"""Every layer and function: against real Paddle, in each mode, and in half."""

import functools
import re

import numpy as np
import pytest
from nn.calls import LIKE_OTHER_CALLS, LIKE_PADDLE, OURS_ALONE

import oarlock as paddle
from support import differential
from support.differential import Call, calls, exercise, tensors

PAIRS = {
    Call(source, inputs): Call(other, inputs)
    for inputs, pairs in LIKE_OTHER_CALLS.items()
    for source, other in pairs.items()
}
ALL = [*calls(LIKE_PADDLE), *PAIRS, *calls(OURS_ALONE)]
HALF_TOLERANCE = {"float16": 6e-3, "bfloat16": 5e-2}
eager = functools.cache(differential.eager)


def each_call(chosen):
    return pytest.mark.parametrize("call", chosen, ids=str)


def assert_close(ours, expected, tolerance):
    assert list(ours) == list(expected)
    for label, wanted in expected.items():
        got, wanted = np.asarray(ours[label], "float64"), np.asarray(wanted, "float64")
        assert got.shape == wanted.shape, label
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale, False, label)


def dtypes(tensors):
    return [str(each.dtype).split(".")[1] for each in tensors.values()]


@each_call(calls(LIKE_PADDLE))
def test_matches_paddle(same_as_paddle, call):
    same_as_paddle(exercise, *call.arguments, rtol=1e-4, atol=2e-5)


@each_call(PAIRS)
def test_matches_another_call_of_paddle(real_paddle, call):
    theirs = real_paddle(exercise, *PAIRS[call].arguments)
    assert_close(eager(call), tensors(theirs), 1e-5)


@each_call(ALL)
def test_recorded_modes_give_the_eager_result(call):
    for mode in (differential.static, differential.captured):
        result = mode(call)
        assert dtypes(result) == dtypes(eager(call))
        assert_close(result, eager(call), 1e-5)


@each_call(ALL)
def test_half_gives_about_the_float32_result(call):
    for half, tolerance in HALF_TOLERANCE.items():
        result = differential.eager(call, half)
        assert dtypes(result) == [each.replace("float32", half) for each in dtypes(eager(call))]
        assert_close(result, eager(call), tolerance)


@each_call(ALL[::5])
def test_under_auto_cast_every_mode_gives_the_same_dtypes_and_values(call):
    with paddle.amp.auto_cast(level="O2", dtype="bfloat16"):
        expected, result = differential.eager(call), differential.static(call)
    assert dtypes(result) == dtypes(expected)
    assert_close(result, expected, HALF_TOLERANCE["bfloat16"])


def test_every_layer_is_called():
    named = set(re.findall(r"\w+", " ".join(map(str, ALL))))
    layers = {
        each.__name__
        for each in vars(paddle.nn).values()
        if isinstance(each, type) and issubclass(each, paddle.nn.Layer)
    }
    # These have files of their own.
    others = re.compile("Layer$|Sequential|List|Dict|Transformer|Attention|RNN(?!T)|LSTM|GRU|Sync")
    assert {name for name in layers - named if not others.search(name)} == set()
