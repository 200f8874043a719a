"""Choosing a device, waiting for it, and its memory and random numbers."""

from oarlock.core.places import get_device, set_device
from oarlock.device import cuda
from oarlock.device.generators import get_rng_state, set_rng_state
from oarlock.device.runtime import (
    is_compiled_with_cuda,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    synchronize,
)

__all__ = [
    "cuda",
    "get_device",
    "get_rng_state",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "set_device",
    "set_rng_state",
    "synchronize",
]
