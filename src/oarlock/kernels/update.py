"""The optimizer's second pass: unscale, clip, decay, update and round, in one sweep of memory."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from oarlock.core.dtypes import wide_type
from oarlock.kernels import host
from oarlock.kernels.rules import Settings
from oarlock.kernels.step import Step, Target


def update(step: Step, targets: Sequence[Target]) -> None:
    """Applies `step` to dense targets, in place and unseen by autograd."""
    native = []
    for target in targets:
        if _fits_native_kernel(target):
            native.append(target)
        else:
            plain_update(step, target)
    if native:
        from oarlock.kernels.native import update as tuned

        tuned.update(step, native)


def _fits_native_kernel(target: Target) -> bool:
    _, weight, grad, master, slots, counters, _ = target
    size = weight.numel()
    if not (host.is_plain_buffer(weight) and host.is_plain_buffer(grad) and grad.numel() == size):
        return False
    # The kernel trusts sizes and types, and state dicts hand the live tensors to users.
    for tensors, count in ((slots if master is None else (*slots, master), size), (counters, 1)):
        for x in tensors:
            if x.dtype is not torch.float32 or x.numel() != count:
                return False
            if not (x.is_cpu and x.is_contiguous()):
                return False
    return host.runs_native_kernels()


@torch.no_grad()
def plain_update(step: Step, target: Target) -> None:
    wide = wide_type(target.weight.dtype)

    def number(value: float | torch.Tensor) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value.reshape(()).to(target.weight.device, wide)
        return target.weight.new_full((), value, dtype=wide)

    def store(into: torch.Tensor, value: torch.Tensor) -> None:
        into.copy_(value if step.skip is None else torch.where(step.skip.reshape(()), into, value))

    weight, grad = target.weight.to(wide), target.grad.to(wide)
    if target.master is not None:
        weight = target.master.where(target.master.to(target.weight.dtype) == weight, weight)
    if step.kept_factors is not None:
        grad = grad * number(step.kept_factors[target.position])
        store(target.grad, grad)
    if step.passing_factors is not None:
        grad = grad * number(step.passing_factors[target.position])

    hyper = [number(each) for each in step.hyper]
    counters = [number(each) for each in target.counters]
    settings = Settings._make(map(number, target.settings))
    weight, slots = step.rule.step(
        weight, grad, number(step.rate), target.slots, counters, hyper, settings
    )
    counters = list(step.rule.advance(counters, hyper))
    for into, value in zip((*target.slots, *target.counters), (*slots, *counters), strict=True):
        store(into, value)
    store(target.weight, weight)
    if target.master is not None:
        store(target.master, weight)


@torch.no_grad()
def update_rows(step: Step, target: Target, rows: torch.Tensor) -> None:
    """Applies `step` to the distinct `rows` alone. `target.grad` holds just those rows."""

    def row_wise(of: Target) -> list[torch.Tensor]:
        return [of.weight, *of.slots] + ([] if of.master is None else [of.master])

    visited = target._replace(
        weight=target.weight.index_select(0, rows),
        master=None if target.master is None else target.master.index_select(0, rows),
        slots=[slot.index_select(0, rows) for slot in target.slots],
    )
    update(step, [visited])
    for whole, part in zip(row_wise(target), row_wise(visited), strict=True):
        whole.index_copy_(0, rows, part)
