"""An accelerator's memory, in bytes. *Reserved* memory includes what is free but kept for reuse."""

from __future__ import annotations

import torch

from oarlock.core import graph_memory, heap
from oarlock.core.backends import BACKENDS, MPS
from oarlock.device.runtime import DeviceLike, accelerator, ask
from oarlock.fusion import arena

# PyTorch resets a device's two peaks together, and Paddle each alone. So a reset notes the other.
_earlier_peaks: dict[tuple[str, torch.device], int] = {}
_PEAKS = ("max_memory_allocated", "max_memory_reserved")


def memory_allocated(device: DeviceLike = None) -> int:
    """What tensors occupy now."""
    chosen = accelerator(device)
    if chosen.type == MPS.torch_type:
        return torch.mps.current_allocated_memory()
    return ask("memory_allocated", chosen)


def memory_reserved(device: DeviceLike = None) -> int:
    """What the allocator holds now."""
    chosen = accelerator(device)
    if chosen.type == MPS.torch_type:
        return torch.mps.driver_allocated_memory()
    return ask("memory_reserved", chosen)


def max_memory_allocated(device: DeviceLike = None) -> int:
    """The most that tensors have occupied since the last reset."""
    return _peak("max_memory_allocated", accelerator(device))


def max_memory_reserved(device: DeviceLike = None) -> int:
    """The most that the allocator has held since the last reset."""
    return _peak("max_memory_reserved", accelerator(device))


def reset_max_memory_allocated(device: DeviceLike = None) -> None:
    """Starts `max_memory_allocated` again from what is allocated now."""
    _reset("max_memory_allocated", accelerator(device))


def reset_max_memory_reserved(device: DeviceLike = None) -> None:
    """Starts `max_memory_reserved` again from what is reserved now."""
    _reset("max_memory_reserved", accelerator(device))


def empty_cache() -> None:
    """Hands back the memory, on GPUs and on the host too, that was freed but kept for reuse."""
    graph_memory.release()
    arena.release()
    heap.release_freed_memory()
    for backend in BACKENDS.values():
        if backend.is_started():
            backend.module.empty_cache()


def _peak(name: str, device: torch.device) -> int:
    return max(ask(name, device), _earlier_peaks.get((name, device), 0))


def _reset(name: str, device: torch.device) -> None:
    for each in _PEAKS:
        _earlier_peaks[each, device] = 0 if each == name else _peak(each, device)
    ask("reset_peak_memory_stats", device)
