"""Copies between the host and a device that do not make the host wait for the device's queue."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

import torch

from oarlock.core import graph_memory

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
        values = torch.empty_like(values, pin_memory=True).copy_(values)
    return values.to(device, non_blocking=True)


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
    return _sent_lately(make, arguments, device)


@functools.lru_cache(maxsize=256)
def _sent_lately(
    make: Callable[..., torch.Tensor], arguments: tuple[Hashable, ...], device: torch.device
) -> torch.Tensor:
    return sent(make(*arguments), device)


def _vector(values: tuple[float, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device="cpu")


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
