"""Places: Paddle's names for PyTorch's devices, and the one that new tensors go to."""

from __future__ import annotations

import re
from typing import TypeAlias

import torch

_CPU = torch.device("cpu")


class Place:
    """Where a tensor's memory is."""

    __slots__ = ("_device",)

    def __init__(self, device: torch.device = _CPU) -> None:
        self._device = device

    def is_cpu_place(self) -> bool:
        return self._device.type == "cpu"

    def is_gpu_place(self) -> bool:
        return self._device.type == "cuda"

    def gpu_device_id(self) -> int:
        if not self.is_gpu_place():
            raise ValueError(f"{self} is not a GPU")
        return self._device.index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._device == other._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"Place({device_label(self._device)})"


class CPUPlace(Place):
    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(_CPU)


class CUDAPlace(Place):
    __slots__ = ()

    def __init__(self, device_id: int) -> None:
        super().__init__(_parse(f"gpu:{device_id}"))


PlaceLike: TypeAlias = Place | str | torch.device

_current: torch.device | None = None


def device_label(device: torch.device) -> str:
    """Paddle's name for a device: `'cpu'`, `'gpu:0'`."""
    return str(device).replace("cuda", "gpu")


def is_place_name(text: str) -> bool:
    """Whether a string is meant as a device rather than a dtype."""
    return text.lower().startswith(("cpu", "gpu", "cuda", "xpu", "npu", "mps", "meta"))


def _parse(name: str) -> torch.device:
    match = re.fullmatch(r"(cpu|meta)|(?:gpu|cuda)(?::(\d+))?", name.lower())
    if match is None:
        raise ValueError(f"unknown device {name!r}; use 'cpu', 'gpu' or 'gpu:<index>'")
    if match[1]:
        return torch.device(match[1])
    index, present = int(match[2] or 0), torch.cuda.device_count()
    if index >= present:
        raise ValueError(f"cannot use device {name!r}: PyTorch sees {present} GPUs here")
    return torch.device("cuda", index)


def torch_device(place: PlaceLike | None = None) -> torch.device:
    """PyTorch's form of a place. None means the current one: at first a GPU, if there is one."""
    global _current
    if place is None:
        if _current is None:
            _current = _parse("gpu") if torch.cuda.is_available() else _CPU
        return _current
    if isinstance(place, Place):
        return place._device
    if isinstance(place, str | torch.device):
        return _parse(str(place))
    raise TypeError(f"a device is a Place or a string such as 'cpu', got {place!r}")


def set_device(device: PlaceLike) -> Place:
    """Chooses where new tensors and parameters go: `'cpu'`, `'gpu'` or `'gpu:<index>'`."""
    global _current
    _current = torch_device(device)
    return Place(_current)


def get_device() -> str:
    """The name of the device that new tensors go to."""
    return device_label(torch_device())
