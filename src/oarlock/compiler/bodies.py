"""Compiles the body of a branch, a loop or `recompute` as a program of its own, so that it
fuses."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from oarlock.compiler.autodiff import has_sparse_gradient
from oarlock.compiler.lowering import grouped
from oarlock.compiler.node import Compiled
from oarlock.compiler.runtime import Block as Function
from oarlock.core.dispatch import casting
from oarlock.core.inspection import is_inspecting
from oarlock.fusion.backend import Backend
from oarlock.ir import Block, Operation, Program, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.slicing import ops_behind
from oarlock.ir.types import Kind

_OWNERS = (builtin.IF, builtin.WHILE, builtin.RECOMPUTE)


def fused_body(block: Block, backend: Backend, is_differentiated: bool) -> Function | None:
    """A function of the block's arguments, or None if it is better or safer run op by op."""
    if is_inspecting() or not _is_plain(block):
        return None
    # A compiled gradient has no gradient of its own.
    if is_differentiated and any(map(_is_differentiated_gradient, _outermost(block).walk())):
        return None
    if not any(isinstance(each, list) for each in grouped(block, backend)):
        return None
    variant = functools.cache(functools.partial(_compiled, block, backend))

    def run(*arguments: Any) -> Sequence[Any]:
        # A loop was recorded as if all that it carries needed gradients, its counter too.
        is_tracking = is_differentiated and torch.is_grad_enabled()
        return variant(tuple(is_tracking and x.requires_grad for x in arguments))(arguments)

    return run


def _compiled(block: Block, backend: Backend, is_tracked: Sequence[bool]) -> Function:
    program, inputs, results = _as_program(block)
    for each, tracked in zip(inputs, is_tracked, strict=True):
        each.stops_flow |= not tracked
    leaves = {each for each in inputs if not each.stops_flow}

    def flows(result: Value) -> bool:
        ops = ops_behind([result], stop_at=lambda each: each.stops_flow)
        return not (
            result.stops_flow or leaves.isdisjoint([result, *(x for op in ops for x in op.inputs)])
        )

    flowing = [at for at, each in enumerate(results) if flows(each)]
    with casting(None):
        call = Compiled(program, dict(enumerate(inputs)), results, flowing, (), backend, ())
    return lambda arguments: list(call(arguments))[: len(results)]


def _is_plain(block: Block) -> bool:
    ops = list(block.walk())
    values = (*block.positional, *(each for op in ops for each in op.results()))
    owners = (op.definition for op in (block.parent_op, *ops) if op and op.nested)
    return (
        all(each in _OWNERS for each in owners)
        and all(each.ir_type.kind is Kind.DENSE for each in values)
        and not any(map(has_sparse_gradient, ops))
    )


def _outermost(block: Block) -> Block:
    return block if block.parent_block is None else _outermost(block.parent_block)


def _is_differentiated_gradient(op: Operation) -> bool:
    is_nested = op.as_block().parent_block is not None
    return builtin.is_gradient(op.definition) and (op.is_taped or is_nested)


def _as_program(block: Block) -> tuple[Program, list[Value], list[Value]]:
    program, copier = Program(), Copier()
    target, (*ops, last) = program.global_block(), block.ops
    for at, argument in enumerate(block.positional):
        copier.copies[argument] = copy = target.add_kwarg(f"argument_{at}", argument.ir_type)
        copy.stops_flow = argument.stops_flow
    for op in ops:
        copier.copy_op(op, target)
    inputs, results = ([copier.copies[x] for x in each] for each in (block.positional, last.inputs))
    return program, inputs, results
