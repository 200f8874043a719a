"""Every op's cases on the device, against the CPU. Without a GPU, the device is a simulated one."""

import contextlib

import numpy as np
import pytest

import oarlock as paddle
from ops.harness import all_cases
from ops.recording import compare
from ops.test_cases import HALF_TOLERANCE, assert_same_results
from support.fusing import flags
from support.simulated_device import simulated_device

CASES = {f"{family}: {case}": case for family, case in all_cases()}
IN_HALF = {
    name: case
    for name, case in CASES.items()
    if case.half and any(each.dtype == np.float32 for each in case.inputs.values())
}


@pytest.fixture(autouse=True)
def without_tf32():
    with flags(cudnn_allow_tf32=False):
        yield


def check(case, device, dtype, tolerance):
    with paddle.device.device_guard("cpu"), flags(use_triton_kernels=False):
        expected = case.run(dtype)
    with simulated_device() if device.type == "cpu" else contextlib.nullcontext():
        found = case.run(dtype)
    assert [label for label, _ in found[0]] == [label for label, _ in expected[0]]
    assert_same_results(case, found, expected, tolerance)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_float32(case, device):
    check(case, device, None, 10 * case.tolerance)


@pytest.mark.on_request
@pytest.mark.parametrize("dtype", HALF_TOLERANCE)
@pytest.mark.parametrize("case", IN_HALF.values(), ids=IN_HALF)
def test_half(case, dtype, device):
    check(case, device, dtype, HALF_TOLERANCE[dtype])


@pytest.mark.on_request
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_as_a_static_graph(case):
    """Against eager mode on the device. What can fuse is in our kernels."""
    compare(case, tolerance=10 * case.tolerance)
