"""Runs a random kernel for the sake of its result's shape, without touching the user's generator.

To save that generator's state and put it back would give another thread the same numbers twice.
"""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.torch_private import KernelInterceptor, map_leaves


class SpareDraws(KernelInterceptor):
    """Inside a `with` block, this thread's draws on the CPU come from a generator of their own."""

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        try:
            return func.overloadpacket(*args, **kwargs | {"generator": self._generator})
        except (RuntimeError, TypeError):  # It takes no generator, so zeros must do.
            args, kwargs = map_leaves(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
            shaped = func(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
            return map_leaves(torch.Tensor, lambda x: torch.zeros_like(x, device="cpu"), shaped)
