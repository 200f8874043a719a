"""The optimizer's second pass: unscale, clip, decay, update and round, in one sweep of memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core.deferred_errors import or_failed
from oarlock.core.dtypes import wide_type
from oarlock.kernels import host, triton
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS, Stored, slot_arrays
from oarlock.kernels.noise import NO_NOISE, next_seed
from oarlock.kernels.norms import plain_l2_norms
from oarlock.kernels.rules import Settings, conditioned, trust_ratio
from oarlock.kernels.slots import decoded, encoded, noise_for
from oarlock.kernels.step import Step, Target


def update(step: Step, targets: Sequence[Target]) -> None:
    """Applies `step` in place, unseen by autograd."""
    device = step.rate.device
    if (skip := or_failed(step.skip, device)) is not step.skip:
        step = step._replace(skip=skip)
    if triton.serves(device):
        targets = _left_by_triton(step, targets)
    native = []
    for target in targets:
        if _fits_native_kernel(step, target):
            native.append(target)
        else:
            plain_update(step, target)
    if native:
        from oarlock.backends.cpu.kernels import update as tuned

        tuned.update(step, native)


def _left_by_triton(step: Step, targets: Sequence[Target]) -> Sequence[Target]:
    """Updates the targets that Triton's kernels can, and returns the others."""
    fits = [_fits_triton_kernel(step, each) for each in targets]
    if not any(fits):
        return targets
    from oarlock.backends.triton.update import update as on_gpu

    left = on_gpu(step, list(itertools.compress(targets, fits)))
    return left + [each for each, is_done in zip(targets, fits, strict=True) if not is_done]


def _fits_triton_kernel(step: Step, target: Target) -> bool:
    device, has_blocks_by_row = step.rate.device, step.lazy and len(target.scales) > 0
    return (
        target.rows is None
        and not has_blocks_by_row
        and triton.is_plain_buffer(target.weight, device)
        and triton.is_plain_buffer(target.grad, device)
        and is_well_formed(step, target)
    )


def _fits_native_kernel(step: Step, target: Target) -> bool:
    return (
        host.is_plain_buffer(target.weight)
        and host.is_plain_buffer(target.grad)
        and is_well_formed(step, target)
        and host.runs_native_kernels()
    )


def is_well_formed(step: Step, target: Target) -> bool:
    """The kernels trust sizes and types, and state dicts hand the live tensors to users."""
    _, weight, grad, master, slots, counters, _, (moments, masters), scales, seed, rows = target
    shape, at = weight.shape, weight.device
    if grad.shape != (shape if rows is None else (len(rows), *shape[1:])):
        return False
    if slots:
        arrays = slot_arrays(moments, shape, step.lazy and len(shape) == 2)
        if not (_are(slots, at, *arrays[0]) and (not scales or _are(scales, at, *arrays[1]))):
            return False
    return (
        _are(counters, at, (1,), torch.float32)
        and (master is None or _are([master], at, shape, MASTER_FORMATS[masters].dtype))
        and (seed is None or _are([seed], at, (1,), torch.int32))
    )


def _are(
    tensors: Sequence[torch.Tensor],
    at: torch.device,
    shape: Sequence[int],
    dtype: torch.dtype | None,
) -> bool:
    for x in tensors:
        if not (x.dtype is dtype and x.shape == shape and x.device == at and x.is_contiguous()):
            return False
    return True


@torch.no_grad()
def plain_update(step: Step, target: Target) -> None:
    """The twin of the tuned kernels, for any device, dtype and layout."""
    if target.rows is None:
        _update_whole(step, target, None)
    elif step.lazy:
        _update_rows(step, target, target.rows)
    else:
        dense = target.grad.new_zeros(target.weight.shape).index_copy_(0, target.rows, target.grad)
        _update_whole(step, target._replace(grad=dense), None)
        target.grad.copy_(dense[target.rows])


def _update_rows(step: Step, target: Target, rows: torch.Tensor) -> None:
    def row_wise(of: Target) -> list[torch.Tensor]:
        return [of.weight, *of.slots, *of.scales] + ([] if of.master is None else [of.master])

    visited = target._replace(
        weight=target.weight[rows],
        master=None if target.master is None else target.master[rows],
        slots=[each[rows] for each in target.slots],
        scales=[each[rows] for each in target.scales],
    )
    _update_whole(step, visited, rows)
    for whole, part in zip(row_wise(target), row_wise(visited), strict=True):
        whole.index_copy_(0, rows, part)


def _update_whole(step: Step, target: Target, rows: torch.Tensor | None) -> None:
    rule, half, wide = step.rule, target.weight.dtype, wide_type(target.weight.dtype)
    moments, masters = MOMENT_FORMATS[target.formats[0]], MASTER_FORMATS[target.formats[1]]

    def number(value: float | torch.Tensor) -> torch.Tensor:
        if isinstance(value, torch.Tensor):
            return value.reshape(()).to(target.weight.device, wide)
        return target.weight.new_full((), value, dtype=wide)

    grad = target.grad.to(wide)
    writes: list[tuple[Any, Any]] = []
    if step.kept_factors is not None:
        grad = grad * number(step.kept_factors[target.position])
        writes.append((target.grad, grad))
    if step.passing_factors is not None:
        grad = grad * number(step.passing_factors[target.position])

    hyper, counters = [*map(number, step.hyper)], [*map(number, target.counters)]
    settings, rate = Settings._make(map(number, target.settings)), number(step.rate)
    master: Any = target.master
    if masters.dtype is torch.int8:
        master = master.int()
    weight = masters.decode(target.weight.to(wide), master, half)
    stored = list(itertools.starmap(Stored, itertools.zip_longest(target.slots, target.scales)))
    slots = [each.to(wide) for each in decoded(moments, rule, stored, weight.shape)]
    grad = conditioned(grad, weight, settings)
    if rule.has_trust_ratio:
        direction = rule.direction(weight, grad, slots, counters, hyper, settings)
        rate = rate * trust_ratio(plain_l2_norms([weight, direction]).unbind(), settings)
    weight, new_slots = rule.step(weight, grad, rate, slots, counters, hyper, settings)

    noise = NO_NOISE
    if target.seed is not None and (moments.needs_noise or masters.needs_noise):
        noise = noise_for(weight, target.seed, rows)
        writes.append((target.seed, next_seed(target.seed)))
    writes += zip((target.weight, target.master), masters.encode(weight, half, noise), strict=True)
    writes += zip(target.counters, rule.advance(counters, hyper), strict=True)
    if stored:
        renewed = encoded(moments, rule, new_slots, noise, stored[0].values.shape)
        writes += zip(itertools.chain(*stored), itertools.chain(*renewed), strict=True)
    for into, value in writes:
        if into is not None:
            value = value.to(into.dtype)
            into.copy_(value if step.skip is None else into.where(step.skip.reshape(()), value))
