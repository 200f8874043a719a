"""What the CPU offers the planner."""

from __future__ import annotations

import numpy as np
import torch

from oarlock.backends.cpu import encoding, linking, products, transposing
from oarlock.backends.cpu.native.emitter import LANES
from oarlock.backends.cpu.recipes import RECIPES
from oarlock.core import heap
from oarlock.fusion.backend import Backend
from oarlock.fusion.rematerializing import rematerialize
from oarlock.fusion.sweeps import Limits

_PAGE = 4096


class _Cpu:
    device = torch.device("cpu")
    # Beyond these, registers run out and compiling takes longer than fusing saves.
    limits = Limits(shortest_row=LANES, most_steps=160, most_arrays=48)
    recipes = RECIPES
    rewrites = (rematerialize,)
    product = staticmethod(products.traced_product)
    rearranged = staticmethod(transposing.rearranged)
    render = staticmethod(encoding.encoded)
    link = linking.LinkedJobs

    def stream(self) -> None:
        return None

    def allocate(self, size: int) -> torch.Tensor:
        heap.trim()  # An arena grows just after compiling, which leaves much free.
        memory = np.empty(size + _PAGE, np.uint8)  # NumPy asks for huge pages.
        return torch.from_numpy(memory[-memory.ctypes.data % _PAGE :])


CPU: Backend = _Cpu()  # type: ignore[assignment]
