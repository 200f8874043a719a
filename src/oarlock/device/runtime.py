"""What the machine has, and control of a device's queue."""

from __future__ import annotations

import torch

from oarlock.core.places import PlaceLike, torch_device


def is_compiled_with_cuda() -> bool:
    """Whether a GPU can be used.

    Scripts ask this to choose a device, and PyTorch's usual build has CUDA with or without a GPU.
    """
    return torch.cuda.is_available()


def is_compiled_with_rocm() -> bool:
    """Whether an AMD GPU can be used."""
    return torch.version.hip is not None and torch.cuda.is_available()


def is_compiled_with_xpu() -> bool:
    """False: Oarlock does not run on Kunlun XPUs."""
    return False


def synchronize(device: PlaceLike | None = None) -> None:
    """Waits for the work queued on `device`, by default the current one. The CPU queues none."""
    chosen = torch_device(device)
    if chosen.type == "cuda":
        torch.cuda.synchronize(chosen)
