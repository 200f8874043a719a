"""An op that is written as several must not leave the range, or round, on the way."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import oarlock as paddle
from exchange.running import export_call, run_model

SQUARE = np.full([2, 2], 300.0)
TOKENS = 200 + np.arange(12.0).reshape(1, 3, 1, 4) / 8
CASES = {
    "paddle.hypot(x, y)": (torch.hypot, [300, 1e-4, 0, np.inf], [400, 1e-4, 0, 1]),
    "paddle.ldexp(x, y)": (torch.ldexp, [1e-3, 6e4], [20, -26]),
    "paddle.dot(x, y)": (torch.dot, [300, 300, 1], [300, -300, 1]),
    "paddle.linalg.vecdot(x, y)": (torch.dot, [300, 300, 1], [300, -300, 1]),
    "paddle.lerp(x, y, 0.25)": (lambda x, y: x.lerp(y, 0.25), [-4e4], [4e4]),
    "paddle.add_n([x, x, y])": (lambda x, y: 2 * x + y, [4e4], [-4e4]),
    "paddle.addmm(x, y, y, 1.0, 0.01)": (lambda x, y: x + y @ y / 100, SQUARE, SQUARE),
    "paddle.addmm(x, y, y, 0.0)": (lambda x, y: y @ y, SQUARE * np.nan, SQUARE / 100),
    "paddle.sinc(x)": (torch.sinc, [100.25, 33.125]),
    "F.glu(x)": (functional.glu, [6e4, -20]),
    "F.lp_pool2d(x, 2, 2)": (lambda x: functional.lp_pool2d(x, 2, 2), SQUARE[None, None]),
    "F.scaled_dot_product_attention(x, x, x)": (
        lambda x: functional.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3).transpose(1, 2),
        TOKENS,
    ),
}


@pytest.mark.parametrize("call", CASES)
def test_float16_gives_what_float64_does(call, tmp_path):
    reference, *operands = CASES[call]
    arrays = {name: np.array(each, "float16") for name, each in zip("xy", operands, strict=False)}
    expected = reference(*(torch.from_numpy(each).double() for each in arrays.values()))
    export_call(paddle, call, arrays, prefix := str(tmp_path / "model"), slice(None))
    ((dtype, found),) = run_model(paddle, prefix, arrays)
    assert dtype == "float16"
    np.testing.assert_allclose(found, expected, 1e-3)


def test_hypot_keeps_float32s_range(tmp_path):
    arrays = {"x": np.float32([3e20, 3e-30]), "y": np.float32([4e20, -4e-30])}
    export_call(
        paddle, "paddle.hypot(x, y)", arrays, prefix := str(tmp_path / "model"), slice(None)
    )
    np.testing.assert_allclose(run_model(paddle, prefix, arrays)[0][1], [5e20, 5e-30], 1e-6)


def test_gammainc_keeps_tiny_results(tmp_path):
    arrays = {"x": np.float32([3, 3, 3, 20, 500, 2]), "y": np.float32([0, 1e-9, 1e-2, 1, 320, 3])}
    export_call(paddle, "x.gammainc(y)", arrays, prefix := str(tmp_path / "model"), slice(None))
    expected = torch.special.gammainc(*(torch.from_numpy(x).double() for x in arrays.values()))
    np.testing.assert_allclose(run_model(paddle, prefix, arrays)[0][1], expected, 1e-6)


def test_variance_of_an_empty_batch(tmp_path):
    arrays, prefix = {"x": np.zeros([0, 3], "float32")}, str(tmp_path / "model")
    export_call(paddle, "x.var(1)", arrays, prefix, slice(None), shapes={"x": [-1, 3]})
    assert run_model(paddle, prefix, arrays)[0][1].shape == (0,)
