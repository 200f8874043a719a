import numpy as np
import pytest

import oarlock as paddle
from oarlock.core import printing


@pytest.fixture(autouse=True)
def restored_options(monkeypatch):
    monkeypatch.setattr(printing, "_options", printing._options)


def printed(paddle, expression, options):
    paddle.set_printoptions(**options)
    text = [form(eval(expression, {"paddle": paddle, "np": np})) for form in (repr, str)]
    paddle.set_printoptions(precision=8, threshold=1000, edgeitems=3, sci_mode=False, linewidth=80)
    return text


@pytest.mark.parametrize(
    "expression",
    [
        "paddle.to_tensor(1.5)",
        "paddle.to_tensor([1.0, 2.5, -3.0])",
        "paddle.to_tensor([[1, -20], [300, 4]], 'int32')",
        "paddle.to_tensor([[1.0, 2.0], [30.0, 4.0]], stop_gradient=False)",
        "paddle.to_tensor([1e-9, 1e9, np.nan, np.inf, -np.inf])",
        "paddle.to_tensor([True, False])",
        "paddle.to_tensor([1 + 2j, 0.5 - 1j])",
        "paddle.to_tensor([1.1, 2]).astype('bfloat16')",
        "paddle.to_tensor([1.1, 2]).astype('float16')",
        "paddle.arange(-20.0, 20.0) / 8",
        "paddle.arange(2000).reshape([2, 10, 100])",
        "paddle.zeros([0])",
        "paddle.zeros([2, 0])",
    ],
)
def test_prints_as_paddle_does(same_as_paddle, expression):
    same_as_paddle(printed, expression, {})


@pytest.mark.parametrize(
    "options",
    [
        {"precision": 2},
        {"precision": 3, "sci_mode": True},
        {"threshold": 5, "edgeitems": 1},
        {"linewidth": 40},
    ],
    ids=str,
)
def test_options(same_as_paddle, options):
    same_as_paddle(printed, "paddle.arange(-4.0, 20.0).reshape([3, 8]) / 8", options)


def test_a_bad_option_changes_nothing():
    with pytest.raises(ValueError, match="linewidth must be at least 0"):
        paddle.set_printoptions(precision=1, linewidth=-1)
    assert "0.50000000" in repr(paddle.to_tensor(0.5))
