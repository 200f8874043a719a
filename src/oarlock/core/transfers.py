"""Copies between the host and a device that do not make the host wait for the device's queue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from oarlock.core import graph_memory
from oarlock.core.backends import stream_module

# Such copies go through pinned memory, which PyTorch keeps once it has it.
_MOST_PINNED_BYTES = 1 << 20


def sent(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`. The caller may change them at once."""
    memory = graph_memory.active.get()
    if memory is not None and values.is_cpu and device.type != "cpu":
        return memory.place(lambda: values).clone()
    is_small = values.is_cpu and not values.is_sparse and values.nbytes <= _MOST_PINNED_BYTES
    if not is_small or device.type in ("cpu", "mps"):
        return values.to(device)
    if device.type != "meta":
        values = pinned_copy(values)
    return values.to(device, non_blocking=True)


def sent_like(like: torch.Tensor, numbers: Any) -> torch.Tensor:
    """`like.new_tensor(numbers)`, which would wait for the device."""
    return sent(torch.tensor(numbers, dtype=like.dtype, device="cpu"), like.device)


def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A vector that nothing writes to. It is sent once, however many steps ask for it."""
    return sent_once(_vector, (values, dtype), device)


def sent_once(
    make: Callable[..., torch.Tensor], arguments: tuple[Hashable, ...], device: torch.device
) -> torch.Tensor:
    """The host tensor `make(*arguments)` on `device`, not to be written to. Do not cache it: a
    graph that is being captured gets a copy of its own."""
    if (memory := graph_memory.active.get()) is not None and device == memory.device:
        return memory.place(lambda: make(*arguments))
    module = stream_module(device)
    return _sent_lately(make, arguments, device, module and module.current_stream(device))


@functools.lru_cache(maxsize=256)
def _sent_lately(
    make: Callable[..., torch.Tensor],
    arguments: tuple[Hashable, ...],
    device: torch.device,
    stream: Any,
) -> torch.Tensor:
    """One for each stream: another could read it before it arrives, or after it is freed."""
    return sent(make(*arguments), device)


def _vector(values: tuple[float, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


def pinned_copy(values: torch.Tensor) -> torch.Tensor:
    """A copy in memory that a device can read while the host goes on.

    PyTorch does not hand that memory out again until the transfers from it are done.
    """
    return torch.empty_like(values, pin_memory=True).copy_(values)


class Shipment:
    """Tensors on their way to a device, in a stream beside the one that computes."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._module = device, stream_module(device)
        self._stream = _copying_stream(self._module, device)
        self._tensors: list[torch.Tensor] = []
        self._done = None

    def add(self, pinned: torch.Tensor) -> torch.Tensor:
        """Starts a copy, which nothing may use before `receive`."""
        # Its memory must be this stream's: the other's free blocks may still be in use.
        with self._module.stream(self._stream):
            self._tensors.append(pinned.to(self._device, non_blocking=True))
        self._done = self._stream.record_event()
        return self._tensors[-1]

    def receive(self) -> None:
        """Gives the copies to the current stream, which waits for them. The host does not."""
        if self._done is not None:
            user = self._module.current_stream(self._device)
            user.wait_event(self._done)
            for each in self._tensors:
                each.record_stream(user)  # Or a later shipment could overwrite it while in use.


@functools.cache
def _copying_stream(module: Any, device: torch.device) -> Any:
    """One for each device, since PyTorch keeps freed memory for the stream that it came from."""
    return module.Stream(device)


class Receipt:
    """The present values of some small tensors. Read `tensors` only once it `has_arrived`."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        device = tensors[0].device
        self.tensors = [each.detach().to("cpu", non_blocking=True, copy=True) for each in tensors]
        self._event = None
        if device.type != "cpu":
            self._event = torch.Event(device)
            self._event.record(torch.accelerator.current_stream(device))

    def has_arrived(self) -> bool:
        return self._event is None or self._event.query()
