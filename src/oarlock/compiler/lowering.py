"""Decides which ops the native kernels take, and puts runs of those into regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.flags import FUSION, FUSION_MIN_ELEMENTS
from oarlock.core.op import Effect, Op
from oarlock.core.schema import position_of
from oarlock.core.typing import Kind as Parameter
from oarlock.fusion.memory import Declined
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.trace import Trace
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Slot, filled, instances
from oarlock.ir.types import Kind, TensorType
from oarlock.kernels import host

# What a recipe raises if it declines, or if the op's own kernel would refuse the arguments too.
REFUSALS = (Declined, ValueError, IndexError, RuntimeError)
# These run no code, so a region may reach across them.
NAMING = (builtin.DATA, builtin.PARAMETER, builtin.STATE, builtin.CONSTANT)


def fuses_on(device: torch.device) -> bool:
    return FUSION.value and device.type == "cpu" and host.runs_native_kernels()


def is_worth_fusing(values: Sequence[Value]) -> bool:
    """Generating code takes longer than it could ever save on small tensors."""
    types = (each._type for each in values if each._type.kind is Kind.DENSE)
    least = FUSION_MIN_ELEMENTS.value
    return any(not x.is_static or torch.Size(x.shape).numel() >= least for x in types)


def sizing_operands(op: Operation) -> list[Value]:
    """Those that give it a shape, and so whose contents a trace must know."""
    at = position_of(op.definition, Parameter.SHAPE)
    slots = () if at is None else instances(op.template[at], Slot)
    return [op._operands[slot.position] for slot in slots]


def has_recipe(op: Operation) -> bool:
    """Whether the op may join a region."""
    if recipe_of(op.definition) is None or op.is_taped:
        return False
    if sizing_operands(op):
        return op.returned[0].dtype.is_floating_point and op.returned[0].dtype.itemsize <= 4
    return is_covered(op.definition, op.template, op._operands, op.returned)


def is_covered(
    definition: Op, template: Sequence[Any], operands: Sequence[Value], results: Sequence[Value]
) -> bool:
    """Tries the recipe on stand-ins, and checks that it gives results of the recorded types."""
    if any(each._type.kind is not Kind.DENSE for each in (*operands, *results)):
        return False
    types = tuple(tuple((x._type, x._type.layout) for x in each) for each in (operands, results))
    return _is_covered(definition, Template(template), *types, host.target())


class Template(tuple[Any, ...]):
    """Compared by its text, which tells 1 from 1.0 and works for lists."""

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


@functools.lru_cache(maxsize=4096)
def _is_covered(
    definition: Op,
    template: Template,
    operands: Sequence[tuple[TensorType, Any]],
    results: Sequence[tuple[TensorType, Any]],
    target: host.Target,
) -> bool:
    trace, recipe = Trace(), recipe_of(definition)
    if recipe is None:
        return False
    try:
        inputs = [trace.input(type_.prototype()) for type_, _ in operands]
        traced = list(instances(recipe(trace, *filled(template, inputs)), torch.Tensor))
    except REFUSALS:
        return False
    return len(traced) == len(results) and all(
        x.dtype is type_.dtype._torch and type_.admits(x.shape)
        for x, (type_, _) in zip(traced, results, strict=True)
    )


def boundary(ops: Sequence[Operation]) -> tuple[list[Value], list[Value]]:
    """What a region reads from outside, and what it makes that is read there."""
    made = dict.fromkeys(each for op in ops for each in (*op.returned, *op.versions))
    inputs, inside = list({x: None for op in ops for x in op._operands if x not in made}), set(ops)
    return inputs, [x for x in made if any(use.operation not in inside for use in x._uses)]


def grouped(
    block: Block, joins: Callable[[Operation], bool] = has_recipe
) -> list[Operation | list[Operation]]:
    """The block's ops in an order that they can run in, with a list for each region."""
    groups: list[Operation | list[Operation]] = []
    region: list[Operation] = []
    made: set[Value] = set()

    def close() -> None:
        values = [each for op in region for each in (*op._operands, *op.returned)]
        computes = any(op.definition.effect is not Effect.VIEW for op in region)
        groups.extend([[*region]] if computes and is_worth_fusing(values) else region)
        region.clear()
        made.clear()

    for op in block.ops:
        # A region draws nothing, so a draw that overtakes one keeps its turn.
        may_move = op.is_repeatable or op.definition.effect is Effect.RANDOM
        if op.definition in NAMING:
            groups.append(op)
        elif joins(op):
            region.append(op)
            made.update(op.results())
        elif may_move and op.kernel is None and made.isdisjoint(op._operands) and not op.written:
            groups.append(op)  # Ahead of the region, which can then go on.
        else:
            close()
            groups.append(op)
    close()
    return groups
