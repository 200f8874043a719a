"""Puts a region's ops into a trace: by recipe where one takes them, and else as library calls."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch

from oarlock.compiler import runtime
from oarlock.compiler.tapes import tracked_operands
from oarlock.core.op import Effect, Trait, tensors_in
from oarlock.core.symbols import Bindings
from oarlock.fusion.memory import REFUSALS, Declined, axes_by_stride
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.recipes.pointwise import unstored
from oarlock.fusion.recipes.registry import require
from oarlock.fusion.trace import Trace
from oarlock.ir import Operation, Value, builtin
from oarlock.ir.operation import filled
from oarlock.ir.types import Kind

_CHANNELS_LAST = (0, 2, 3, 1)
_LONGEST_CHAIN = 6  # So that its sweep can still merge with others.


class Tracer:
    """`arrays` has the traced tensor of each value so far. Those in `fixed_layout` must lie as they
    were recorded, and inputs lie as their maker left them unless they are in `any_layout`."""

    def __init__(
        self, trace: Trace, fixed_layout: Collection[Value], any_layout: Collection[Value]
    ) -> None:
        self.trace, self._fixed_layout, self._any_layout = trace, fixed_layout, any_layout
        self.arrays: dict[Value, torch.Tensor] = {}
        self._sizes = Bindings()

    def bind(self, value: Value, x: torch.Tensor) -> None:
        self.arrays[value] = x
        if value.ir_type.kind is Kind.DENSE:
            self._sizes.note(value.ir_type.sizes, x.shape)

    def add_all(self, ops: Sequence[Operation]) -> None:
        # Backward widens an operand again. Under a budget, it pads it again too.
        growth = 1 if any(op.origin.is_pinned for op in ops) else 1.5
        latest_pass = None
        for chain in _chains(ops):
            origin = chain[0].origin
            this_pass = origin.part_of and origin.part_of.backward_pass
            if this_pass and this_pass is not latest_pass:
                self.trace.forget_copies(growth)
            latest_pass = this_pass
            self.trace.pin(origin.is_pinned)
            if len(chain) == 1 or not self._as_one_formula(chain):
                for op in chain:
                    self._add(op)

    def _as_one_formula(self, chain: Sequence[Operation]) -> bool:
        (last,), known = chain[-1].returned, dict[Value, Any]()
        try:
            for op in chain:
                operands = [known.get(x) or self.arrays[x] for x in op.inputs]
                (value,), arguments = op.returned, filled(op.template, operands)
                (known[value],) = unstored(op.definition, [value.dtype.torch_type], *arguments)
                require(len(known[value].term.shape) == value.ndim)
            # A smaller result would be computed again for each element that it is spread over.
            require(len({each.term.shape for each in known.values()}) == 1)
            self.trace.labels = chain
            self._keep(last, self.trace.evaluate(*known[last]))
        except REFUSALS:
            return False
        return True

    def _keep(self, value: Value, x: torch.Tensor) -> None:
        is_misplaced = value in self._fixed_layout and not self._lies_as_recorded(x, value)
        self.bind(value, self.trace.copy(x, value.ir_type.layout) if is_misplaced else x)

    def _add(self, op: Operation) -> None:
        self.trace.labels, operands = [op], [self.arrays[each] for each in op.inputs]
        results = self._from_sizes(op) or self._by_recipe(op, operands)
        if results is None:
            operands = [self._for_kernel(op, at) for at in range(len(operands))]
            results = self._by_kernel(op, operands)
        for value, x in zip(op.returned, results, strict=False):
            self._keep(value, x)
        self.arrays.update(zip(op.versions, (operands[at] for at in op.written), strict=True))
        if op.tape is not None and op.is_taped:
            self.arrays[op.tape] = results[-1]

    def _from_sizes(self, op: Operation) -> list[torch.Tensor]:
        found = []
        for value in op.returned:
            numbers = None if value.elements is None else self._sizes.values(value.elements.flat)
            if not numbers or op.written:
                return []
            found.append(self.trace.constant(numbers, value.dtype.torch_type).view(value.shape))
        return found

    def _by_recipe(self, op: Operation, operands: list[torch.Tensor]) -> list[torch.Tensor] | None:
        types = [(each.dtype.torch_type, each.ndim) for each in op.returned]
        recipe = recipe_of(op.definition, self.trace.backend, [dtype for dtype, _ in types])
        is_dense = all(x.ir_type.kind is Kind.DENSE for x in (*op.inputs, *op.returned))
        if recipe is None or op.is_taped or not is_dense:
            return None
        writes = [self.trace.buffer(operands[at]).writes for at in op.written]
        try:
            results = list(tensors_in(recipe(self.trace, *filled(op.template, operands))))
            if [(x.dtype, x.ndim) for x in results] == types:
                return results
        except REFUSALS:
            pass
        # What a recipe traced before it gave up is dropped as unused, unless it wrote an operand.
        has_written = writes != [self.trace.buffer(operands[at]).writes for at in op.written]
        if has_written or Trait.RANK_VARIES in op.definition.traits:
            raise Declined
        return None

    def _for_kernel(self, op: Operation, position: int) -> torch.Tensor:
        value = op.inputs[position]
        x = self.arrays[value]
        buffer = self.trace.buffer(x)
        if position in op.written:
            return self.trace.copy(x) if buffer.is_constant else x
        may_differ = value in self._any_layout or not buffer.is_input
        if Trait.KEEPS_LAYOUT in op.definition.traits or not may_differ:
            return x
        return x if self._lies_as_recorded(x, value) else self.trace.copy(x, value.ir_type.layout)

    def _by_kernel(self, op: Operation, operands: list[torch.Tensor]) -> list[torch.Tensor]:
        images = [each for each in operands if each.ndim == 4]
        is_last = Trait.KEEPS_LAYOUT in op.definition.traits and any(
            x.stride(1) == 1 and not x.is_contiguous() for x in images
        )
        results = [self._new(each, is_last) for each in op.returned]
        results += [self.trace.opaque()] if op.is_taped else []
        self.trace.library(_kernel_of(op), operands, results, [operands[at] for at in op.written])
        return results

    def _new(self, value: Value, is_last: bool) -> torch.Tensor:
        if value.ir_type.kind is not Kind.DENSE:
            return self.trace.opaque()
        if (shape := self._sizes.values(value.ir_type.sizes)) is None:
            raise Declined
        layout = value.ir_type.layout or (_CHANNELS_LAST if is_last and value.ndim == 4 else None)
        return self.trace.empty(shape, value.dtype.torch_type, layout)

    def _lies_as_recorded(self, x: torch.Tensor, value: Value) -> bool:
        """The layout decides whether a later reshape is a view, so users must get the usual one."""
        layout, maker = value.ir_type.layout, value.get_defining_op()
        if value.ir_type.kind is not Kind.DENSE:
            return True
        if layout is None or maker is None or maker.definition.effect is not Effect.VIEW:
            return x.permute(layout or tuple(range(x.ndim))).is_contiguous()
        found = [axis for axis in axes_by_stride(x) if x.size(axis) > 1]
        return found == [axis for axis in layout if x.size(axis) > 1]


def _chains(ops: Sequence[Operation]) -> Iterator[list[Operation]]:
    """Runs of formulas in which each result is read by the next op alone. Any other op is alone."""
    chain: list[Operation] = []
    for op in ops:
        is_next = 0 < len(chain) < _LONGEST_CHAIN and _is_formula(chain[-1]) and _is_formula(op)
        if chain and not (is_next and {x.operation for x in chain[-1].returned[0].uses} == {op}):
            yield chain
            chain = []
        chain.append(op)
    yield chain


def _is_formula(op: Operation) -> bool:
    definition, values = op.definition, (*op.inputs, *op.returned)
    return (
        Trait.POINTWISE in definition.traits
        and definition.formula is not None
        and len(op.returned) == 1
        and not (op.is_taped or op.written)
        and all(each.ir_type.kind is Kind.DENSE for each in values)
    )


def _kernel_of(op: Operation) -> Any:
    """A function from the op's operands to a list of its results, and then its tape."""
    kernel = runtime.pull_back if builtin.is_gradient(op.definition) else op.definition.kernel
    template, is_listed, count = op.template, op.container is not None, len(op.returned)

    def call(*operands: Any) -> Sequence[Any]:
        result = kernel(*filled(template, operands))
        return result if is_listed else [result][:count]

    if not op.is_taped:
        return call
    depth, tracked = tracked_operands(op)
    sources = [(depth, position) for position in tracked]

    def taped(*operands: Any) -> Sequence[Any]:
        def of_tracked(*inputs: torch.Tensor) -> Sequence[Any]:
            given = dict(zip(tracked, inputs, strict=True))
            return call(*(given.get(at, each) for at, each in enumerate(operands)))

        earlier = operands[0] if depth else None
        return runtime.taping(of_tracked, [operands[at] for at in tracked], sources, earlier)

    return taped
