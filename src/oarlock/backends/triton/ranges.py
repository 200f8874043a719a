"""Checks ids. On a GPU a bad one does not stop the run: it is an error at the next read."""

from __future__ import annotations

import torch

from oarlock.backends.triton.emitter import Emitter, built
from oarlock.backends.triton.memory import Memory, View
from oarlock.core import deferred_errors
from oarlock.fusion.launches import RangeCheck
from oarlock.kernels import triton

_TILE = 2048


def may_go_on(check: RangeCheck, memory: Memory) -> bool:
    ids, device = memory.tensor(View.of(check.ids)), memory.device
    if not deferred_errors.is_deferred(device):
        return ids.is_meta or bool(
            (((ids >= 0) & (ids < check.limit)) | (ids == check.exempt)).all()
        )
    allowed, (error, message) = range(check.limit), _complaint(check)
    kernel = built(_mark_excess, ids.dtype)

    def launch(
        ids: torch.Tensor, limit: int, exempt: int, cell: torch.Tensor, flag: torch.Tensor
    ) -> None:
        numbers = {"count": ids.numel(), "limit": limit, "exempt": exempt}
        kernel.launch(-(-ids.numel() // _TILE), {"ids": ids, "cell": cell, "flag": flag, **numbers})

    def trial() -> None:
        sample = torch.arange(-3, _TILE + 9, dtype=ids.dtype, device=device)
        cell, flag = sample.new_zeros(2, dtype=torch.int64), sample.new_zeros((), dtype=torch.int32)
        launch(sample, _TILE, -3, cell, flag)
        triton.compare(lambda: int([*cell.tolist(), flag.item()] != [-2, 9, 1]))

    if triton.is_sound(kernel, kernel.name, device, trial):
        line = check.labels[0].location if check.labels else ""
        cell = deferred_errors.cell(device, allowed, error, message, line)
        launch(ids, check.limit, check.exempt, cell, deferred_errors.failure_flag(device))
    else:
        deferred_errors.within(ids.masked_fill(ids == check.exempt, 0), allowed, error, message)
    return True


def _complaint(check: RangeCheck) -> tuple[type[Exception], str]:
    if check.is_of_labels:
        return IndexError, f"label {{}} is out of range for {check.limit} classes"
    return ValueError, f"embedding id {{}} is out of range for a table of {check.limit} rows"


def _mark_excess(k: Emitter, dtype: torch.dtype) -> None:
    start = k.program * _TILE
    ids = k.argument("ids", dtype)[k.span(start, k.word("count") - start, [_TILE])].long()
    excess = (ids * 0).where(ids.eq(k.word("exempt")), ids - ids.clamp(0, k.word("limit") - 1))
    cell, flag = k.argument("cell", torch.int64).pointer, k.argument("flag", torch.int32).pointer
    k.line(f"tl.atomic_min({cell}, tl.min({excess}))")
    k.line(f"tl.atomic_max({cell} + 1, tl.max({excess}))")
    k.line(f"tl.atomic_max({flag}, tl.max(({excess} != 0).to(tl.int32)))")
