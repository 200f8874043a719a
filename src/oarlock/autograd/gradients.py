"""Backward passes from several tensors: into `.grad`, or returned."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from oarlock.autograd import ir_backward
from oarlock.core.access import seed_for, unwrap
from oarlock.core.backward_pass import (
    explained_backward,
    on_this_thread,
    run_backward,
    skip_graph_dump,
)
from oarlock.core.dispatch import active_mode
from oarlock.core.gradient_sums import summed_gradients
from oarlock.core.joint_results import check_whole_gradients
from oarlock.core.row_major import row_major_copy
from oarlock.core.tensor import Tensor, wrap


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool = False,
    *,
    dump_backward_graph_path: str | None = None,
) -> None:
    """Adds the gradients of all `tensors` to each leaf's `grad`. Seeds default to ones."""
    skip_graph_dump(dump_backward_graph_path)
    roots = _distinct("tensors", tensors)
    run_backward(roots, _one_each("grad_tensors", grad_tensors, roots), retain_graph)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool = False,
    no_grad_vars: Tensor | Iterable[Tensor] | None = None,
    *,
    dump_backward_graph_path: str | None = None,
) -> list[Any]:
    """The gradient of the summed `outputs` for each of `inputs`. No leaf's `grad` changes.

    `create_graph` makes the results differentiable, and is the default of `retain_graph`. Nothing
    flows through `no_grad_vars`. An input that gets no gradient is an error, or with
    `allow_unused` gives None.
    """
    if not only_inputs:
        raise NotImplementedError("only_inputs=False is not supported: use backward()")
    skip_graph_dump(dump_backward_graph_path)
    if active_mode().is_recording:
        arguments = (grad_outputs, retain_graph, create_graph, only_inputs, allow_unused)
        recorded = ir_backward.grad(outputs, inputs, *arguments, no_grad_vars)
        if active_mode().keeps_gradients and not allow_unused and any(x is None for x in recorded):
            raise ValueError("an input gets no gradient; pass allow_unused=True to get None for it")
        return [each if each is None or create_graph else each.detach() for each in recorded]
    roots, sources = _distinct("outputs", outputs), _distinct("inputs", inputs)
    given = _one_each("grad_outputs", grad_outputs, roots)
    seeds = {root: seed_for(root, seed) for root, seed in zip(roots, given, strict=True)}
    blocked = set() if no_grad_vars is None else set(_tensors("no_grad_vars", no_grad_vars))
    roots = [each for each in roots if not each.stop_gradient]
    wanted = [each for each in sources if not each.stop_gradient and each not in blocked]

    found: dict[Tensor, Tensor] = {}
    if roots and wanted:
        check_whole_gradients(map(unwrap, roots), map(unwrap, [*wanted, *blocked]))
        with explained_backward(), on_this_thread(), ExitStack() as blocks:
            for each in blocked:
                if (data := unwrap(each)).grad_fn is not None:
                    blocks.enter_context(_block(data.grad_fn, data.output_nr))
            results = summed_gradients(
                [unwrap(each) for each in roots],
                [unwrap(each) for each in wanted],
                [seeds[each] for each in roots],
                retain_graph=bool(create_graph if retain_graph is None else retain_graph),
                create_graph=bool(create_graph),
            )
        # The engine may hand out a seed itself, a broadcast view, or one tensor for two inputs.
        with torch.set_grad_enabled(bool(create_graph)):
            pairs = zip(wanted, results, strict=True)
            found = {x: wrap(row_major_copy(result)) for x, result in pairs if result is not None}

    for index, each in enumerate(sources):
        if each not in found and not allow_unused:
            cause = "has stop_gradient=True" if each.stop_gradient else "does not reach the outputs"
            raise ValueError(f"input {index} {cause}; pass allow_unused=True to get None for it")
    return [found.get(each) for each in sources]


def _block(node: torch.autograd.graph.Node, output: int) -> RemovableHandle:
    """Drops the gradient of one output of `node`. A zero would turn into NaN at an infinity."""
    return node.register_prehook(lambda grads: (*grads[:output], None, *grads[output + 1 :]))


def _tensors(name: str, value: Tensor | Iterable[Tensor]) -> list[Tensor]:
    tensors: list[Any] = list(value) if isinstance(value, list | tuple | set) else [value]
    for each in tensors:
        if not isinstance(each, Tensor):
            raise TypeError(f"{name} must be a Tensor or a list of them, got {type(each).__name__}")
    return tensors


def _distinct(name: str, value: Tensor | Sequence[Tensor]) -> list[Tensor]:
    tensors = _tensors(name, value)
    if not tensors:
        raise ValueError(f"{name} is empty")
    if len(set(tensors)) < len(tensors):
        raise ValueError(f"{name} holds the same tensor twice")
    return tensors


def _one_each(name: str, seeds: Any, roots: list[Tensor]) -> Sequence[Tensor | None]:
    seeds = () if seeds is None else seeds if isinstance(seeds, list | tuple) else [seeds]
    if seeds and len(seeds) != len(roots):
        raise ValueError(f"{name} must have {len(roots)} entries, one a tensor, got {len(seeds)}")
    return seeds or [None] * len(roots)
