"""Copies between the host and a device that do not make the host wait for the device's queue."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

# Such copies go through pinned memory, which PyTorch keeps once it has it.
_MOST_PINNED_BYTES = 1 << 20


def sent(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`. The caller may change them at once."""
    is_small = values.is_cpu and not values.is_sparse and values.nbytes <= _MOST_PINNED_BYTES
    if not is_small or device.type in ("cpu", "mps"):
        return values.to(device)
    if device.type != "meta":
        values = torch.empty_like(values, pin_memory=True).copy_(values)
    return values.to(device, non_blocking=True)


@functools.lru_cache(maxsize=256)
def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A vector that nothing writes to. It is sent once, however many steps ask for it."""
    return sent(torch.tensor(values, dtype=dtype, device="cpu"), device)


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
