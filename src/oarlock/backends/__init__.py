"""Code for particular devices. Each back end loads a compiler, so it is imported on first use."""

from __future__ import annotations

import torch

from oarlock.core.flags import FUSION
from oarlock.fusion.backend import Backend
from oarlock.fusion.graphs import Graphs
from oarlock.kernels import host
from oarlock.kernels.triton import serves as triton_serves


def backend_for(device: torch.device) -> Backend | None:
    """The one that fuses programs there, if any."""
    if FUSION.value and device.type == "cpu" and host.runs_native_kernels():
        from oarlock.backends.cpu.backend import CPU

        return CPU
    if FUSION.value and triton_serves(device) and _has_float64(device):
        from oarlock.backends.triton.backend import backend_on

        return backend_on(device)
    return None


def graphs_for(device: torch.device) -> Graphs | None:
    """What records and replays launches there, if anything."""
    if device.type != "cuda":
        return None
    from oarlock.backends.triton.replay import CudaGraphs

    return CudaGraphs(device)


def _has_float64(device: torch.device) -> bool:
    """A batch's moments are summed in it."""
    return device.type != "xpu" or torch.xpu.get_device_properties(device).has_fp64
