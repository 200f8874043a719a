"""The kinds of accelerator that PyTorch drives, under Paddle's names for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oarlock.core.torch_private import mps_generator


@dataclass(frozen=True)
class Backend:
    """`name` is Paddle's, and `torch_type` PyTorch's."""

    name: str
    torch_type: str

    @property
    def module(self) -> Any:
        """`torch.cuda` or its like."""
        return getattr(torch, self.torch_type)

    def count(self) -> int:
        return self.module.device_count() if self.module.is_available() else 0

    def generators(self) -> Sequence[torch.Generator]:
        """The default generator of each device."""
        if not self.count():
            return ()
        if self is MPS:
            return (mps_generator(),)
        self.module.init()
        return self.module.default_generators

    def is_started(self) -> bool:
        """Whether a device may have been used. Asking does not start one."""
        return self.module.is_available() if self is MPS else self.module.is_initialized()


# PyTorch calls ROCm devices `cuda` too. The other two names are those of Paddle's plug-ins.
GPU = Backend("gpu", "cuda")
INTEL_GPU = Backend("intel_gpu", "xpu")
MPS = Backend("mps", "mps")

# By PyTorch's name, in the order of preference.
BACKENDS = {each.torch_type: each for each in (GPU, INTEL_GPU, MPS)}
CUSTOM_BACKENDS = {each.name: each for each in (INTEL_GPU, MPS)}


def stream_module(device: torch.device) -> Any:
    """`torch.cuda` or its like, or None for a device with only one queue."""
    backend = BACKENDS.get(device.type, MPS)
    return None if backend is MPS else backend.module


def generators_in_use() -> list[torch.Generator]:
    """Every default generator that an op may draw from, short of starting a device."""
    started = [each for each in BACKENDS.values() if each.is_started()]
    return [torch.default_generator, *(each for kind in started for each in kind.generators())]
