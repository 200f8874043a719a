"""What generated code calls, besides kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import GradientEdge, get_gradient_edge

from oarlock.core.eager import on_one_device
from oarlock.core.gradient_sums import wide_sums
from oarlock.core.places import torch_device
from oarlock.core.torch_private import sparse_values, vector_jacobian_product
from oarlock.ir import Operation

Block = Callable[..., Sequence[Any]]


class Tape(NamedTuple):
    """One kernel call's autograd graph, with all that the kernel saved."""

    inputs: dict[tuple[int, int], torch.Tensor]
    # Where each result's gradient enters the graph. The results themselves are not held.
    outputs: Sequence[GradientEdge | None]


def taping(
    call: Block,
    inputs: Sequence[torch.Tensor],
    sources: Sequence[tuple[int, int]],
    earlier: Tape | None,
) -> list[Any]:
    """The results of `call(*inputs)`, then its tape. A gradient op's extends its `earlier` one."""
    # Only inside a block that is itself being taped does the graph go on beyond this call.
    is_nested = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        outputs = call(*inputs)
        edges = [get_gradient_edge(each) if each.requires_grad else None for each in outputs]
    tracked = dict(zip(sources, inputs, strict=True))
    tape = Tape(tracked if earlier is None else earlier.inputs | tracked, edges)
    return [*(outputs if is_nested else [each.detach() for each in outputs]), tape]


def pull_back(
    tape: Tape,
    seeds: Sequence[torch.Tensor | None],
    wanted: Sequence[tuple[int, int]],
    fills: bool = True,
) -> list[Any]:
    """The kernel of every gradient op. Its results share memory with nothing.

    An operand that the seeds do not reach gets zeros if `fills`, and else None.
    """
    pairs = [
        (output, seed)
        for output, seed in zip(tape.outputs, seeds, strict=True)
        if seed is not None and output is not None
    ]
    inputs = [tape.inputs[source] for source in wanted]
    outputs, used_seeds = [output for output, _ in pairs], [seed for _, seed in pairs]
    with wide_sums(outputs, used_seeds) as starts:
        found = vector_jacobian_product(outputs, starts, inputs) if pairs else [None] * len(inputs)
    taken = {_memory(seed) for _, seed in pairs}
    gradients: list[Any] = []
    for x, gradient in zip(inputs, found, strict=True):
        if gradient is None and not fills:
            gradients.append(None)
            continue
        if gradient is None:
            gradient = torch.zeros_like(x)
        elif _memory(gradient) in taken or (not gradient.is_sparse and 0 in gradient.stride()):
            gradient = gradient.clone()
        taken.add(_memory(gradient))
        gradients.append(gradient)
    return gradients


def _memory(tensor: torch.Tensor) -> int:
    return (sparse_values(tensor) if tensor.is_sparse else tensor).untyped_storage().data_ptr()


def across_devices(op: Operation, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, made to accept some operands on the CPU as it does in eager mode."""
    has_accelerator = torch_device().type != "cpu" or torch.accelerator.is_available()
    if len(op.inputs) < 2 or not has_accelerator:
        return kernel

    def call(*arguments: Any) -> Any:
        try:
            return kernel(*arguments)
        except RuntimeError as error:
            if (moved := on_one_device(op.definition, arguments, error)) is None:
                raise
        return kernel(*moved)

    return call


def or_zeros(
    seed: torch.Tensor | None, shape: Sequence[int], others: Sequence[Any]
) -> torch.Tensor:
    """`seed`, or if it is missing, zeros with the dtype and device of one of the `others`."""
    return next(x for x in others if x is not None).new_zeros(shape) if seed is None else seed


def contiguous(x: torch.Tensor | None) -> torch.Tensor | None:
    return x if x is None or x.is_sparse else x.contiguous()


def check_rank(tensor: torch.Tensor | None, recorded: int) -> None:
    """The guard of an op such as `squeeze`, whose rank depends on which unknown sizes are 1."""
    if tensor is not None and tensor.ndim != recorded:
        raise ValueError(
            f"the result has {tensor.ndim} axes, but the program was built for {recorded}: "
            "name the axes to remove, and only those that always have size 1"
        )


def run_if(
    blocks: Sequence[Block], condition: torch.Tensor, inputs: Sequence[Any]
) -> Sequence[Any]:
    return blocks[0 if condition else 1](*inputs)


def run_while(blocks: Sequence[Block], count: int, inputs: Sequence[Any]) -> Sequence[Any]:
    """The first `count` inputs are carried from round to round, and the rest are fixed."""
    condition, body = blocks
    carried, fixed = inputs[:count], inputs[count:]
    while condition(*carried, *fixed)[0]:
        carried = body(*carried, *fixed)
    return carried
