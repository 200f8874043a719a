"""Code for particular devices. Each back end loads a compiler, so it is imported on first use."""

from __future__ import annotations

import torch

from oarlock.core.flags import FUSION
from oarlock.fusion.backend import Backend
from oarlock.fusion.graphs import Graphs
from oarlock.kernels import host


def backend_for(device: torch.device) -> Backend | None:
    """The one that fuses programs there, if any."""
    if FUSION.value and device.type == "cpu" and host.runs_native_kernels():
        from oarlock.backends.cpu.backend import CPU

        return CPU
    return None


def graphs_for(device: torch.device) -> Graphs | None:
    """What records and replays launches there, if anything."""
    if device.type != "cuda":
        return None
    from oarlock.backends.triton.replay import CudaGraphs

    return CudaGraphs(device)
