"""What the machine has, and control of a device's queue.

Scripts ask `is_compiled_with_*` to choose a device, and PyTorch's usual build has CUDA with or
without a GPU. So each of those says whether such a device can be used.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from oarlock.core.backends import BACKENDS, CUSTOM_BACKENDS, GPU, MPS, Backend
from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.places import (
    PlaceLike,
    accelerator_labels,
    device_label,
    set_device,
    torch_device,
)

DeviceLike = PlaceLike | int | None


def is_compiled_with_cuda() -> bool:
    """Whether `'gpu'` can be used. As in Paddle, that covers AMD's too."""
    return GPU.count() > 0


def is_compiled_with_rocm() -> bool:
    """Whether an AMD GPU can be used."""
    return torch.version.hip is not None and is_compiled_with_cuda()


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether a device of this type, such as `'mps'` or `'intel_gpu'`, can be used."""
    return device_type in get_all_custom_device_type()


def is_compiled_with_distribute() -> bool:
    """Whether several processes can train together."""
    return torch.distributed.is_available()


def is_compiled_with_xpu() -> bool:
    """False: Oarlock does not run on Kunlun XPUs."""
    return False


def is_compiled_with_ipu() -> bool:
    """False: Oarlock does not run on Graphcore IPUs."""
    return False


def is_compiled_with_cinn() -> bool:
    """False: Oarlock has a compiler of its own in place of Paddle's."""
    return False


def get_cudnn_version() -> int | None:
    """The version of cuDNN, or None without a GPU that uses it."""
    return torch.backends.cudnn.version() if is_compiled_with_cuda() else None


def get_all_device_type() -> list[str]:
    """The types of accelerator that can be used."""
    return [each.name for each in BACKENDS.values() if each.count()]


def get_all_custom_device_type() -> list[str]:
    """Those of `'intel_gpu'` and `'mps'` that can be used."""
    return [each for each in get_all_device_type() if each in CUSTOM_BACKENDS]


def get_available_device() -> list[str]:
    """The name of each accelerator, such as `'gpu:0'`."""
    return accelerator_labels()


def get_available_custom_device() -> list[str]:
    """The name of each accelerator that is not a `'gpu'`."""
    return [each for each in accelerator_labels() if each.startswith(tuple(CUSTOM_BACKENDS))]


def device_count() -> int:
    """The number of accelerators of the type that is the default."""
    return next(filter(None, (each.count() for each in BACKENDS.values())), 0)


@contextmanager
def device_guard(device: PlaceLike) -> Iterator[None]:
    """Makes `device` the current one inside a block."""
    before = torch_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(before)


def synchronize(device: PlaceLike | None = None) -> None:
    """Waits for the work queued on `device`, by default the current one. The CPU queues none."""
    chosen = torch_device(device)
    if chosen.type == MPS.torch_type:
        torch.mps.synchronize()
    elif chosen.type in BACKENDS:
        BACKENDS[chosen.type].module.synchronize(chosen)
    raise_deferred(chosen)


def accelerator(device: DeviceLike, of: Backend | None = None) -> torch.device:
    """The accelerator that a name, a place or an index means. None means the current one."""
    if device is None or type(device) is int:
        backend = of or BACKENDS.get(torch_device().type)
        backend = backend or next((each for each in BACKENDS.values() if each.count()), GPU)
        device = backend.name if device is None else f"{backend.name}:{device}"
    chosen = torch_device(device)  # type: ignore[arg-type]
    if chosen.type not in (BACKENDS if of is None else (of.torch_type,)):
        wanted = "an accelerator" if of is None else f"a {of.name!r} device"
        raise ValueError(f"this asks about {wanted}, which {device_label(chosen)!r} is not")
    return chosen


def ask(function: str, device: torch.device) -> Any:
    """Calls the function of this name that PyTorch has for the device's type."""
    found = getattr(BACKENDS[device.type].module, function, None)
    if found is None:
        raise NotImplementedError(f"PyTorch has no {function} for {device_label(device)!r}")
    return found(device)


def get_device_properties(device: DeviceLike = None) -> Any:
    """An accelerator's `name` and `total_memory`, and what else PyTorch knows of it."""
    return ask("get_device_properties", accelerator(device))


def get_device_name(device: DeviceLike = None) -> str:
    """The name of an accelerator's model."""
    return ask("get_device_name", accelerator(device))


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """A GPU's compute capability, major and minor."""
    return ask("get_device_capability", accelerator(device, GPU))
