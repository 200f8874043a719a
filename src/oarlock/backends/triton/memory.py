"""Finds a trace's buffers in the memory of one run."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oarlock.fusion.memory import ALIGNMENT, Access, Buffer, Homes


@dataclass(frozen=True)
class View:
    """A traced tensor. Its offset and strides count elements."""

    buffer: Buffer
    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int

    @classmethod
    def of(cls, access: Access) -> View:
        """With an axis for each of its walk's."""
        size = access.dtype.itemsize
        shape, strides = [n for n, _ in access.walk], [n // size for _, n in access.walk]
        return cls(access.buffer, access.dtype, shape, strides, access.offset // size)


class Memory:
    def __init__(
        self, device: torch.device, homes: Homes, arena: torch.Tensor, arrays: Sequence[Any]
    ) -> None:
        self.device, self._homes, self._arena, self._arrays = device, homes, arena, arrays
        self._base = arena.data_ptr()
        self._moved: dict[int, torch.Tensor] = {}

    def address(self, buffer: Buffer) -> int:
        offset = self._homes.offsets.get(buffer)
        address = self._array(buffer).data_ptr() if offset is None else self._base + offset
        return self._moved[address].data_ptr() if address in self._moved else address

    def tensor(self, view: View) -> torch.Tensor:
        offset = self._homes.offsets.get(view.buffer)
        home = self._array(view.buffer) if offset is None else self._arena
        if self._moved and (moved := self._moved.get(home.data_ptr() + (offset or 0))) is not None:
            home, offset = moved, 0
        start = (home.storage_offset() * home.itemsize + (offset or 0)) // view.dtype.itemsize
        typed = home if home.dtype is view.dtype else home.view(view.dtype)
        return typed.as_strided(view.shape, view.strides, start + view.offset)

    def _array(self, buffer: Buffer) -> torch.Tensor:
        at = self._homes.arrays.get(buffer)
        return buffer.tensor if at is None else self._arrays[at]

    def sandbox(self, written: Iterable[Buffer], read: Iterable[Buffer]) -> Memory:
        """This memory, with copies for the `written` buffers. What shares a place still does."""
        sandbox = copy.copy(self)
        sandbox._moved = {}
        addresses = set(map(self.address, written))
        for buffer in sorted({*written, *read}, key=lambda each: each.size):
            if (address := self.address(buffer)) in addresses:
                dtype = buffer.tensor.dtype
                whole = View(buffer, dtype, [buffer.size // dtype.itemsize], [1], 0)
                # As far from a round address as the original is.
                shift = address % ALIGNMENT // dtype.itemsize
                room = torch.empty(shift + whole.shape[0], dtype=dtype, device=self.device)
                sandbox._moved[address] = room[shift:].copy_(self.tensor(whole))
        return sandbox
