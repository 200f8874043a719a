"""`update` in Triton, for dense gradients: a few launches for each variant, and no waiting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.backends.triton.emitter import Kernel
from oarlock.backends.triton.tables import Table, is_aligned
from oarlock.backends.triton.update_kernels import TILE, Variant
from oarlock.core.transfers import constant
from oarlock.kernels.master_formats import MASTER_FORMATS
from oarlock.kernels.moment_formats import MOMENT_FORMATS
from oarlock.kernels.step import Step, Target

_F32 = torch.float32
_proven: set[tuple[Kernel, torch.device]] = set()


class _Group:
    """The parameters that share a variant."""

    def __init__(self) -> None:
        self.table = Table(TILE)
        self.settings: list[float] = []


def prepared(step: Step, targets: Sequence[Target]) -> Callable[[], None]:
    """The function that applies `step`. All that may fail is done first, and changes nothing."""
    groups: defaultdict[tuple[Any, ...], _Group] = defaultdict(_Group)
    written: list[torch.Tensor] = []
    for each in targets:
        state = (*each.slots, *each.scales, *each.counters)
        tensors = (each.weight, each.grad, each.master, each.seed, *state)
        addresses, size = [0 if x is None else x.data_ptr() for x in tensors], each.weight.numel()
        aligned = is_aligned(size, addresses)
        group = groups[each.weight.dtype, each.grad.dtype, *each.formats, aligned]
        group.table.add(size, each.position, addresses)
        group.settings += each.settings
        unwritten = each.grad if step.kept_factors is None else None
        written += (x for x in tensors if x is not None and x is not unwritten)

    device, launches = step.rate.device, []
    shared = _shared_arguments(step, 1 + max(each.position for each in targets))
    for (weight, grad, moments, masters, aligned), group in groups.items():
        storage = weight, grad, MOMENT_FORMATS[moments], MASTER_FORMATS[masters], aligned
        variant = Variant(step.rule, len(step.hyper), step.kept_factors is not None, *storage)
        arguments = shared | group.table.arguments(device, variant.findings)
        arguments["settings"] = constant(tuple(group.settings), _F32, device)
        arguments["by_tensor"] = shared["rate"].new_empty(len(group.table) * variant.findings)
        for kernel, by_task in variant.stages():
            _prove(kernel, arguments, device)
            launches.append((kernel, group.table.tasks if by_task else len(group.table), arguments))

    def apply() -> None:
        torch.autograd.graph.increment_version(written)
        for kernel, programs, arguments in launches:
            kernel.launch(programs, arguments)

    return apply


def _shared_arguments(step: Step, positions: int) -> dict[str, torch.Tensor]:
    device = step.rate.device

    def vector(x: torch.Tensor | float) -> torch.Tensor:
        if not isinstance(x, torch.Tensor):
            return constant((x,), _F32, device)
        return x.detach().to(device, _F32).reshape(-1).contiguous()

    if any(isinstance(each, torch.Tensor) for each in step.hyper):
        hyper = torch.cat([vector(each) for each in step.hyper])
    else:
        hyper = constant(tuple(step.hyper), _F32, device)
    ones = constant((1.0,) * positions, _F32, device)
    skip = constant((False,), torch.bool, device) if step.skip is None else step.skip.to(device)
    return {
        "rate": vector(step.rate),
        "hyper": hyper,
        "kept": ones if step.kept_factors is None else vector(step.kept_factors),
        "passing": ones if step.passing_factors is None else vector(step.passing_factors),
        "skip": skip.view(torch.uint8),
    }


def _prove(kernel: Kernel, arguments: dict[str, torch.Tensor], device: torch.device) -> None:
    """A step that is skipped shows that a kernel compiles, loads and starts."""
    if (kernel, device) not in _proven:
        kernel.launch(1, arguments | {"skip": constant((1,), torch.uint8, device)})
        _proven.add((kernel, device))
