"""Replaces tapes by gradient ops that take the forward op's arguments, where both have recipes.

A tape belongs to PyTorch's autograd, which the compiler cannot see into.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.compiler import runtime
from oarlock.compiler.lowering import is_covered, is_worth_fusing
from oarlock.core.op import Op, Trait
from oarlock.fusion.recipes import RECIPES, backward_name
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Literal, Outcome, Slot, split


@functools.cache
def backward_of(forward: Op) -> Op:
    """It takes a seed, the names of the parameters to differentiate, and `forward`'s arguments."""

    def kernel(seed: torch.Tensor, wanted: Sequence[str], *arguments: Any) -> list[torch.Tensor]:
        named = dict(zip(forward.parameters, arguments, strict=True))
        named |= {name: named[name].clone() for name in forward.writes}

        def call(*inputs: torch.Tensor) -> list[torch.Tensor]:
            return [forward.kernel(*(named | dict(zip(wanted, inputs, strict=True))).values())]

        sources = [(0, at) for at in range(len(wanted))]
        _, tape = runtime.taping(call, [named[each] for each in wanted], sources, None)
        return runtime.pull_back(tape, [seed], sources)

    parameters = ("seed", "wanted", *forward.parameters)
    name = backward_name(forward.name)
    return Op(name, kernel, parameters, precision=forward.precision)


def remove_tapes(block: Block, covers: Callable[..., bool] = is_covered) -> None:
    ops = block.ops
    if not is_worth_fusing([each for op in ops for each in op.returned]):
        return
    for op in ops:
        if not op.is_taped or backward_name(op.definition.name) not in RECIPES:
            continue
        readers = op.taped().all_used_ops()
        calls = [_gradient_arguments(op, each, covers) for each in readers]
        if None in calls or not covers(op.definition, op.template, op._operands, op.returned):
            continue
        for reader, arguments in zip(readers, calls, strict=True):
            assert arguments is not None
            if Trait.ONLY_MEASURES in op.definition.traits:
                at = backward_of(op.definition).parameters.index(arguments[1][0])
                arguments[at] = _stand_in(arguments[at], reader)
            new = Operation(backward_of(op.definition), arguments, reader.outcome(), reader.origin)
            block._insert(new, before=reader)
            for old, value in zip(reader.returned, new.returned, strict=True):
                old.replace_all_uses_with(value)
            block.remove_op(reader)


def _stand_in(value: Value, before: Operation) -> Value:
    """A constant of its type, in one element of memory."""
    if not value._type.is_static:
        return value
    zeros = torch.zeros((), dtype=value.dtype._torch, device="cpu").expand(value._type.shape)
    outcome = Outcome((replace(value._type, layout=None),), (True,))
    constant = Operation(builtin.CONSTANT, [Literal(zeros)], outcome, before.origin)
    return before._as_block()._insert(constant, before).returned[0]


def _gradient_arguments(
    op: Operation, reader: Operation, covers: Callable[..., bool]
) -> list[Any] | None:
    if not builtin.is_gradient(reader.definition) or reader.is_taped:
        return None
    _, (seed, *other_seeds), sources = reader.arguments()
    named = zip(op.definition.parameters, op.template, strict=True)
    names = {(0, each.position): name for name, each in named if isinstance(each, Slot)}
    if seed is None or any(x is not None for x in other_seeds) or not names.keys() >= set(sources):
        return None
    arguments = [seed, [names[each] for each in sources], *op.arguments()]
    is_possible = covers(backward_of(op.definition), *split(arguments), reader.returned)
    return arguments if is_possible else None
