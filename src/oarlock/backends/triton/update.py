"""`update` in Triton, for dense gradients: a few launches for each variant, and no waiting."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.backends.triton.tables import Table, is_aligned
from oarlock.backends.triton.update_kernels import TILE, Variant
from oarlock.core.transfers import constant
from oarlock.kernels import triton
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS
from oarlock.kernels.step import Step, Target
from oarlock.kernels.update import plain_update

_F32 = torch.float32
# A last bit may tip a narrow format's rounding the other way, in about one element of 256.
_MOST_TIPPED = 1 / 32

_Launch = tuple[Any, int, dict[str, torch.Tensor]]


def update(step: Step, targets: Sequence[Target]) -> list[Target]:
    """Applies `step`, and returns the targets whose kernels cannot be used, which it left alone.

    All that may fail is done before the first launch.
    """
    groups: defaultdict[tuple[Any, ...], list[Target]] = defaultdict(list)
    for each in targets:
        aligned = is_aligned(each.weight.numel(), _addresses(each))
        groups[each.weight.dtype, each.grad.dtype, *each.formats, aligned].append(each)

    shared = _shared_arguments(step, 1 + max(each.position for each in targets))
    launches: list[_Launch] = []
    left, written = list[Target](), list[torch.Tensor]()
    for (weight, grad, moments, masters, aligned), group in groups.items():
        storage = weight, grad, MOMENT_FORMATS[moments], MASTER_FORMATS[masters], aligned
        variant = Variant(step.rule, len(step.hyper), step.kept_factors is not None, *storage)
        trial = functools.partial(_try, variant, step, group)
        if triton.is_sound(variant, "optimizer_step", step.rate.device, trial):
            launches += _launches(variant, group, shared)
            written += (x for each in group for x in _written(variant, each))
        else:
            left += group
    torch.autograd.graph.increment_version(written)
    _run(launches)
    return left


def _tensors(x: Target) -> tuple[torch.Tensor | None, ...]:
    return x.weight, x.grad, x.master, x.seed, *x.slots, *x.scales, *x.counters


def _addresses(target: Target) -> list[int]:
    return [0 if x is None else x.data_ptr() for x in _tensors(target)]


def _written(variant: Variant, target: Target) -> list[torch.Tensor]:
    unwritten = None if variant.rewrites_grad else target.grad
    return [x for x in _tensors(target) if x is not None and x is not unwritten]


def _launches(
    variant: Variant, group: Sequence[Target], shared: dict[str, torch.Tensor]
) -> list[_Launch]:
    table, device = Table(TILE), shared["rate"].device
    for each in group:
        table.add(each.weight.numel(), each.position, _addresses(each))
    arguments = shared | table.arguments(device, variant.findings)
    arguments["settings"] = constant(
        tuple(x for each in group for x in each.settings), _F32, device
    )
    arguments["by_tensor"] = shared["rate"].new_empty(len(table) * variant.findings)
    stages = variant.stages()
    return [
        (kernel, table.tasks if by_task else len(table), arguments) for kernel, by_task in stages
    ]


def _run(launches: Sequence[_Launch]) -> None:
    for kernel, programs, arguments in launches:
        kernel.launch(programs, arguments)


def _try(variant: Variant, step: Step, group: Sequence[Target]) -> None:
    """Steps a copy of a small parameter. It gets a gradient, and is not skipped, whatever the real
    step does: a first one has often overflowed."""
    device = step.rate.device
    for kernel, _ in variant.stages():
        kernel.start_compiling(device)
    model = min(group, key=lambda x: abs(x.weight.numel() - 4 * TILE))
    waves = torch.arange(model.grad.numel(), device=device).float().sin().view(model.grad.shape)
    model = model._replace(position=0, grad=waves.to(model.grad.dtype))
    factors = torch.full([1], 0.25, dtype=_F32, device=device)
    kept = factors if variant.rewrites_grad else None
    step = step._replace(kept_factors=kept, passing_factors=factors, skip=None)
    ours, twin = _copy_of(model), _copy_of(model)
    _run(_launches(variant, [ours], _shared_arguments(step, 1)))

    def count_wrong() -> int:
        plain_update(step, twin)
        wrong = 0
        for found, expected in zip(_written(variant, ours), _written(variant, twin), strict=True):
            sizes = expected.float().abs()
            apart = triton.count_apart(found, expected, (sizes + sizes.mean()) * 1e-5)
            is_narrow = expected.itemsize < 4
            wrong += apart * (apart > is_narrow * (1 + _MOST_TIPPED * expected.numel()))
        return wrong

    triton.compare(count_wrong)


def _copy_of(target: Target) -> Target:
    def copied(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return x.detach().clone()
        return [*map(copied, x)] if isinstance(x, list | tuple) else x

    return Target._make(copied(target))


def _shared_arguments(step: Step, positions: int) -> dict[str, torch.Tensor]:
    device = step.rate.device

    def vector(x: torch.Tensor | float) -> torch.Tensor:
        if not isinstance(x, torch.Tensor):
            return constant((x,), _F32, device)
        return x.detach().to(device, _F32).reshape(-1).contiguous()

    if any(isinstance(each, torch.Tensor) for each in step.hyper):
        hyper = torch.cat([vector(each) for each in step.hyper])
    else:
        hyper = constant(tuple(map(float, step.hyper)), _F32, device)
    ones = constant((1.0,) * positions, _F32, device)
    skip = constant((False,), torch.bool, device) if step.skip is None else step.skip.to(device)
    return {
        "rate": vector(step.rate),
        "hyper": hyper,
        "kept": ones if step.kept_factors is None else vector(step.kept_factors),
        "passing": ones if step.passing_factors is None else vector(step.passing_factors),
        "skip": skip.view(torch.uint8),
    }
