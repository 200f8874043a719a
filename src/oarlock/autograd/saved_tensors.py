"""Hooks on the tensors that ops keep for backward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_mode, casting
from oarlock.core.tensor import Tensor, wrap


class saved_tensors_hooks:
    """Inside the block, an eager op keeps `pack_hook(tensor)` in place of each tensor it saves.

    Backward gets the tensor back from `unpack_hook`.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._hooks = torch.autograd.graph.saved_tensors_hooks(self._pack, self._unpack)

    def __enter__(self) -> None:
        active_mode().frozen("saved_tensors_hooks")
        self._hooks.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._hooks.__exit__(*exception)

    def _pack(self, data: torch.Tensor) -> tuple[Any, torch.dtype, torch.device]:
        with casting(None):
            return self.pack_hook(wrap(data.detach())), data.dtype, data.device

    def _unpack(self, saved: tuple[Any, torch.dtype, torch.device]) -> torch.Tensor:
        packed, dtype, device = saved
        with casting(None):
            tensor = self.unpack_hook(packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(f"unpack_hook must return a Tensor, got {type(tensor).__name__}")
        return unwrap(tensor).to(device, dtype)
