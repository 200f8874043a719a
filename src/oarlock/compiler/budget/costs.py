"""Whether an op may run a second time, and what that would cost."""

from __future__ import annotations

import math

from oarlock.core.op import OPS, Effect, Precision, Trait
from oarlock.core.symbols import Bindings, evaluated
from oarlock.fusion.backend import Backend
from oarlock.fusion.memory import REFUSALS
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.rematerializing import is_cheap
from oarlock.fusion.trace import Trace
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import filled
from oarlock.ir.types import STAND_IN, Kind

# Costs are in bytes moved. They only rank ops, so one figure serves every device.
_MULTIPLY_ADDS_PER_BYTE = 16


class Scales:
    """Measures values and ops. `sizes` has those of the call that is being recorded."""

    def __init__(self, sizes: Bindings) -> None:
        self._sizes = sizes

    def shape(self, value: Value) -> list[int]:
        return [
            (self._sizes.values([each]) or [evaluated(each, lambda symbol: STAND_IN)])[0]
            for each in value.ir_type.sizes
        ]

    def bytes(self, value: Value) -> int:
        is_dense = value.ir_type.kind is Kind.DENSE
        return math.prod(self.shape(value)) * value.dtype.itemsize if is_dense else 0

    def inside(self, op: Operation) -> int:
        """A low guess at what a branch keeps, or one round of a loop: half of what it makes."""
        if op.definition not in (builtin.IF, builtin.WHILE):
            return 0
        self._enter(op)
        return max(map(self._made_in, op.nested))

    def _made_in(self, body: Block) -> int:
        made = {x for op in body if not op.is_view for x in op.results()} - {*body.ops[-1].inputs}
        return sum(map(self.bytes, made)) // 2 + sum(map(self.inside, body))

    def cost(self, op: Operation) -> float:
        if op.is_view or op.definition in (builtin.PY_LAYER, builtin.YIELD):
            return 0
        if op.nested:
            self._enter(op)
            return max(sum(map(self.cost, block)) for block in op.nested)
        moved = sum(map(self.bytes, (*op.inputs, *op.results())))
        return moved + self._multiply_adds(op) / _MULTIPLY_ADDS_PER_BYTE

    def _enter(self, op: Operation) -> None:
        for block in op.nested:
            for argument, operand in zip(block.positional, op.arguments()[-1], strict=True):
                self._sizes.note(argument.ir_type.sizes, self.shape(operand))

    def _multiply_adds(self, op: Operation) -> int:
        shapes = [self.shape(each) for each in op.inputs[:2]]
        if len(shapes) < 2 or not (all(shapes) and op.returned):
            return 0
        if "groups" in op.definition.parameters:  # A convolution.
            depth = math.prod(shapes[1][1:])
        elif "key" in op.definition.parameters:  # Attention, which is two products.
            depth = 2 * math.prod(shapes[1][1:2])
        else:
            is_product = op.definition.precision is Precision.HALF or "linear" in op.name()
            depth = shapes[0][-1] * is_product
        return depth * math.prod(self.shape(op.returned[0]))


def may_repeat(op: Operation, redraws: bool) -> bool:
    """With `redraws`, a random op may be given its numbers again.

    A kernel that is fused otherwise may round otherwise. So whatever was *decided* from floats, as
    a mask, an index or a size is, is never decided a second time.
    """
    if op.is_view or op.definition is builtin.PY_LAYER:  # Its blocks are its backward.
        return True
    if not all(each.ir_type.kind is Kind.DENSE for each in (*op.inputs, *op.returned)):
        return False
    return only_computes(op, may_draw=redraws and not op.nested) and not _decides(op)


def only_computes(op: Operation, may_draw: bool) -> bool:
    """Whether running it does nothing but give results: it tells no user, and no other rank."""
    # A check that passed once will pass again.
    if op.definition is builtin.PY_LAYER or op.definition is OPS["require"]:
        return True
    if op.nested:
        inner = (x for block in op.nested for x in block.ops[:-1])
        return all(x.definition is builtin.CONSTANT or only_computes(x, may_draw) for x in inner)
    is_draw = may_draw and op.definition.effect is Effect.RANDOM
    return op.is_repeatable or is_draw or Trait.ONLY_WRITES in op.definition.traits


def _decides(op: Operation) -> bool:
    if not any(each.ir_type.can_have_gradient for each in op.inputs):
        return False
    # A loop returns its counter, and a branch the integers that it passes on.
    if not op.nested and not all(each.ir_type.can_have_gradient for each in op.returned):
        return True
    given = Bindings()
    for each in op.inputs:
        extents = [*each.ir_type.sizes, *(() if each.elements is None else each.elements.flat)]
        given.note(extents, [STAND_IN] * len(extents))
    return given.values(size for each in op.returned for size in each.ir_type.sizes) is None


def hides_in_a_sweep(op: Operation, backend: Backend) -> bool:
    """Whether the kernel that reads its result could compute that as quickly as load it."""
    recipe = recipe_of(op.definition, backend, [each.dtype.torch_type for each in op.returned])
    if recipe is None:
        return False
    trace = Trace(backend)
    try:
        recipe(trace, *filled(op.template, [trace.input(x.ir_type.prototype()) for x in op.inputs]))
    except REFUSALS:
        return False
    return is_cheap(trace.launches)
