"""Every case of the op table, written as ONNX and run by ONNX Runtime."""

import re
import warnings

import onnx
import pytest

import oarlock as paddle
from exchange.onnx_running import run_onnx
from exchange.running import export_call
from exchange.test_ops import CASES, assert_gives
from oarlock.core.errors import OarlockWarning

# Paddle has these, and ONNX has not.
LACKING = re.compile(
    r"(digamma|lgamma|erfinv|i[01]e?|nextafter|inverse|gather_tree) at \S+$"
    r"|.*\((it is complex|its axis is a tensor)\)$"
)


@pytest.mark.parametrize("case", [x for x in CASES if "paddle.grad" not in x.call], ids=str)
def test_onnx_runtime_gives_the_eager_result(case, tmp_path):
    prefix, path = str(tmp_path / "model"), tmp_path / "model.onnx"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", OarlockWarning)
        export_call(paddle, case.call, case.inputs, prefix)
    if refusals := [each for each in caught if "no form" in str(each.message)]:
        pytest.skip(str(refusals[0].message))
    try:
        paddle.onnx.convert(prefix, path, check=False)
    except ValueError as error:
        _, *listed = str(error).splitlines()
        if listed and all(LACKING.match(each.strip()) for each in listed):
            pytest.skip(str(error))
        raise
    onnx.checker.check_model(path, full_check=True)
    assert_gives([(each.dtype.name, each) for each in run_onnx(path, case.inputs)], case)
