"""These tests run on a GPU if there is one, and otherwise take the GPU's paths on the CPU.

`OARLOCK_TEST_DEVICE` names a device instead, and makes its absence an error.
"""

import os

import pytest

import oarlock as paddle
from oarlock.compiler import handover
from oarlock.core import flags
from oarlock.core.places import torch_device
from oarlock.kernels import host, triton


@pytest.fixture(autouse=True)
def device(monkeypatch):
    chosen = torch_device(os.environ.get("OARLOCK_TEST_DEVICE") or None)
    monkeypatch.setattr(host, "runs_native_kernels", lambda: False)
    monkeypatch.setattr(triton, "DEVICE_TYPES", (chosen.type,))
    if chosen.type == "cpu":
        monkeypatch.setattr(handover, "DEVICE_TYPES", ("cpu",))
        # Tracing is most of what can go wrong, and compiling C++ takes most of the time.
        monkeypatch.setattr(handover, "OPTIONS", {"backend": "aot_eager"})
    for flag in (flags.USE_TRITON, flags.USE_TORCH_COMPILE):
        monkeypatch.setattr(flag, "value", True)
    monkeypatch.setattr(flags.FUSION_MIN_ELEMENTS, "value", 1)
    with paddle.device.device_guard(chosen):
        yield chosen
