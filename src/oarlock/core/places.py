"""Places: Paddle's names for PyTorch's devices, and the one that new tensors go to."""

from __future__ import annotations

import os
import re
from typing import Any, TypeAlias

import torch

from oarlock.core.backends import BACKENDS, CUSTOM_BACKENDS, GPU, MPS, Backend
from oarlock.core.processes import rank_on_machine

_CPU = torch.device("cpu")
_BY_NAME = {"gpu": GPU, "cuda": GPU, **CUSTOM_BACKENDS}


class Place:
    """Where a tensor's memory is."""

    __slots__ = ("_device",)

    def __init__(self, device: torch.device = _CPU) -> None:
        self._device = device

    def is_cpu_place(self) -> bool:
        return self._device.type == "cpu"

    def is_gpu_place(self) -> bool:
        return self._device.type == "cuda"

    def is_custom_place(self) -> bool:
        """Whether it is Apple's GPU or one of Intel's."""
        return self._device.type in ("mps", "xpu")

    def is_cuda_pinned_place(self) -> bool:
        """Always False: a `CUDAPinnedPlace` is ordinary host memory."""
        return False

    def is_xpu_place(self) -> bool:
        """Always False: Paddle's XPU is Kunlun hardware, and its IPU is Graphcore's."""
        return False

    is_xpu_pinned_place = is_ipu_place = is_xpu_place

    def _equals(self, other: Place) -> bool:
        return self == other

    def set_place(self, place: Place) -> None:
        """Makes this the same place as another."""
        self._device = place._device

    def gpu_device_id(self) -> int:
        """The GPU's index. Any other place raises ValueError."""
        if not self.is_gpu_place():
            raise ValueError(f"{self} is not a GPU")
        return self._device.index

    def custom_device_type(self) -> str:
        """`'mps'` or `'intel_gpu'`. Any other place raises ValueError."""
        return BACKENDS[self._custom_device().type].name

    def custom_device_id(self) -> int:
        return self._custom_device().index

    def _custom_device(self) -> torch.device:
        if not self.is_custom_place():
            raise ValueError(f"{self} is not a custom device")
        return self._device

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and self._device == other._device

    def __hash__(self) -> int:
        return hash(self._device)

    def __repr__(self) -> str:
        return f"Place({device_label(self._device)})"


class CPUPlace(Place):
    """Host memory."""

    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(_CPU)


class CUDAPinnedPlace(CPUPlace):
    """Ordinary host memory. What must not block, such as a loader, pins its own copies."""

    __slots__ = ()


class CUDAPlace(Place):
    """An NVIDIA or AMD GPU."""

    __slots__ = ()

    def __init__(self, device_id: int) -> None:
        super().__init__(_parse(f"gpu:{device_id}"))

    get_device_id = Place.gpu_device_id


class CustomPlace(Place):
    """Apple's GPU, `'mps'`, or one of Intel's, `'intel_gpu'`."""

    __slots__ = ()

    def __init__(self, device_type: str, device_id: int) -> None:
        if device_type not in CUSTOM_BACKENDS:
            raise ValueError(
                f"unknown custom device type {device_type!r}; use one of {list(CUSTOM_BACKENDS)}"
            )
        super().__init__(_parse(f"{device_type}:{device_id}"))

    get_device_id = Place.custom_device_id
    get_device_type = Place.custom_device_type


class XPUPlace(Place):
    """Kunlun hardware, which Oarlock does not run on. No tensor's place is one."""

    __slots__ = ()

    def __init__(self, dev_id: int) -> None:
        super().__init__(_parse(f"xpu:{dev_id}"))


PlaceLike: TypeAlias = Place | str | torch.device

_current: torch.device | None = None


def device_label(device: torch.device) -> str:
    """Paddle's name for a device: `'cpu'`, `'gpu:0'`."""
    backend = BACKENDS.get(device.type)
    return device.type if backend is None else str(device).replace(device.type, backend.name)


def is_place_name(text: str) -> bool:
    """Whether a string is meant as a device rather than a dtype."""
    return text.lower().startswith(("cpu", "meta", "xpu", "npu", *_BY_NAME))


def _parse(name: str) -> torch.device:
    if name == "cpu":
        return _CPU
    match = re.fullmatch(r"([a-z_]+)(?::([0-9]+))?", name.lower())
    kind, index = match.groups() if match else (None, None)
    if kind in ("cpu", "meta") and index is None:
        return torch.device(kind)
    if kind == "xpu":
        raise ValueError(
            f"cannot use device {name!r}: in Paddle that is Kunlun hardware, which Oarlock does "
            "not run on. The Intel GPUs that PyTorch calls 'xpu' are 'intel_gpu' here"
        )
    if kind not in _BY_NAME:
        raise ValueError(
            f"unknown device {name!r}; use 'cpu', or 'gpu', 'intel_gpu' or 'mps' with an optional "
            "':<index>'"
        )
    backend = _BY_NAME[kind]
    number = _unnamed_index(backend) if index is None else int(index)
    if number >= backend.count():
        raise ValueError(
            f"cannot use device {name!r}: PyTorch {torch.__version__} sees only "
            f"{', '.join(['cpu', *accelerator_labels()])} here"
        )
    return torch.device(backend.torch_type, number)


def _unnamed_index(backend: Backend) -> int:
    """What a name without an index means."""
    if _current is not None and _current.type == backend.torch_type:
        return _current.index
    return assigned_index(backend) or 0


def assigned_index(backend: Backend) -> int | None:
    """The device of this kind that a launcher gave this process, if one did."""
    variable = f"FLAGS_selected_{backend.name}s"
    rank = rank_on_machine(default=-1)
    if text := os.environ.get(variable):
        selected = [each.strip() for each in text.split(",")]
        if not all(each.isdecimal() for each in selected):
            raise ValueError(f"{variable} must list numbers, as in '0,1', but is set to {text!r}")
        return int(selected[max(rank, 0) % len(selected)])
    return None if rank < 0 else rank % (backend.count() or rank + 1)


def move_to_own_device() -> None:
    """Goes from an accelerator to this process's own of that kind. On the CPU, it stays."""
    if (backend := BACKENDS.get(torch_device().type)) is not None:
        index = assigned_index(backend)
        set_device(backend.name if index is None else f"{backend.name}:{index}")


def accelerator_labels() -> list[str]:
    """Every device that PyTorch sees, as `'gpu:0'` and the like."""
    return [f"{each.name}:{index}" for each in BACKENDS.values() for index in range(each.count())]


def torch_device(place: PlaceLike | None = None) -> torch.device:
    """PyTorch's form of a place. None means the current one: at first a GPU, if there is one."""
    if place is None:
        return _first_device() if _current is None else _current
    if isinstance(place, Place):
        return place._device
    if isinstance(place, str | torch.device):
        return _parse(place if isinstance(place, str) else device_label(place))
    raise TypeError(f"a device is a Place or a string such as 'cpu', got {place!r}")


def _first_device() -> torch.device:
    global _current
    device = _parse(next((each.name for each in BACKENDS.values() if each.count()), "cpu"))
    if device.index:  # PyTorch starts on device 0, and choosing that one would start it early.
        set_device(device)
    _current = device
    return device


def set_device(device: PlaceLike) -> Place:
    """Chooses where new tensors and parameters go: `'cpu'`, `'gpu'`, `'gpu:1'`, `'mps'`..."""
    global _current
    chosen = torch_device(device)
    backend = BACKENDS.get(chosen.type)
    if backend is not None and backend is not MPS:
        # Collectives and other libraries' kernels go to PyTorch's current device.
        backend.module.set_device(chosen)
    _current = chosen
    return Place(chosen)


def get_device(input: Any = None) -> Any:
    """The name of the device that new tensors go to; or a tensor's device index, -1 on the CPU."""
    if input is None:
        return device_label(torch_device())
    index = input.place._device.index
    return -1 if index is None else index
