"""Sending batches to a device that has streams, so that a copy overlaps the step before it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from oarlock.core.arrays import shared_with
from oarlock.core.tensor import wrap
from oarlock.core.transfers import Shipment, pinned_copy
from oarlock.io.collate import map_arrays
from oarlock.ops.conversion import host_tensor


class Shipper:
    """`batches` as tensors on `device`. If their arrays `are_copies`, nothing else writes to them.

    One that `reads_ahead` starts the next batch's copy before it hands over this one.
    """

    def __init__(
        self, batches: Iterator[Any], device: torch.device, are_copies: bool, reads_ahead: bool
    ) -> None:
        self._batches, self._device = batches, device
        self._are_copies, self._reads_ahead = are_copies, reads_ahead
        self._next: tuple[Any, Shipment] | Exception | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        batch, shipment = self._take()
        if self._reads_ahead:
            try:
                self._next = self._send()
            except Exception as error:  # The end of the pass, too, waits for its turn.
                self._next = error
        shipment.receive()
        return batch

    def _take(self) -> tuple[Any, Shipment]:
        try:
            if isinstance(self._next, Exception):
                raise self._next
            return self._next or self._send()
        finally:
            self._next = None

    def _send(self) -> tuple[Any, Shipment]:
        batch, shipment = next(self._batches), Shipment(self._device)

        def sent(array: Any) -> Any:
            if not isinstance(array, np.ndarray):
                return host_tensor(array, place=self._device)
            values = shared_with(array)
            is_ready = self._are_copies and values.is_pinned()
            return wrap(shipment.add(values if is_ready else pinned_copy(values)))

        return map_arrays(sent, batch), shipment
