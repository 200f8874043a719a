"""These tests run on a GPU if there is one, and otherwise take the GPU's paths on the CPU.

`OARLOCK_TEST_DEVICE` names a device instead, and makes its absence an error.
"""

import os

import pytest

import oarlock as paddle
from oarlock.core.places import torch_device
from support.interpreting import on_triton


@pytest.fixture(autouse=True)
def device(request):
    if request.node.get_closest_marker("on_request") and "OARLOCK_TEST_DEVICE" not in os.environ:
        pytest.skip("`make test-gpu` runs this")
    chosen = torch_device(os.environ.get("OARLOCK_TEST_DEVICE") or None)
    with on_triton(chosen.type), paddle.device.device_guard(chosen):
        yield chosen


@pytest.fixture
def cuda(device):
    if device.type != "cuda":
        pytest.skip("only CUDA and ROCm devices can show this")
