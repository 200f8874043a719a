"""Decides which ops a back end takes, and puts runs of those into regions."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.core.flags import FUSION_MIN_ELEMENTS
from oarlock.core.inspection import INSPECT
from oarlock.core.op import Effect, Op, Trait, tensors_in
from oarlock.core.places import device_label
from oarlock.core.schema import position_of
from oarlock.core.symbols import Bindings, Extent, depends_on_data, evaluated
from oarlock.core.typing import Kind as Parameter
from oarlock.fusion.backend import Backend
from oarlock.fusion.memory import REFUSALS
from oarlock.fusion.recipes import recipe_of
from oarlock.fusion.trace import Trace
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Slot, filled, instances, split
from oarlock.ir.types import STAND_IN, UNKNOWN, Kind
from oarlock.kernels import host

# These run no code, so a region may reach across them.
NAMING = (builtin.DATA, builtin.PARAMETER, builtin.STATE, builtin.CONSTANT)

Group = Operation | list[Operation]


def is_worth_fusing(values: Sequence[Value]) -> bool:
    """Generating code takes longer than it could ever save on small tensors."""
    types = (each.ir_type for each in values if each.ir_type.kind is Kind.DENSE)
    least = FUSION_MIN_ELEMENTS.value
    return any(not x.is_static or torch.Size(x.shape).numel() >= least for x in types)


def sizing_operands(op: Operation) -> list[Value]:
    """Those that hold sizes, and so whose contents a trace must know."""
    at = position_of(op.definition, Parameter.SHAPE)
    slots = () if at is None else instances(op.template[at], Slot)
    shapes = {op.inputs[slot.position] for slot in slots}
    sizes = (size for each in op.returned for size in each.ir_type.sizes)
    if any(map(depends_on_data, sizes)):
        shapes.update(each for each in op.inputs if each.elements is not None)
    elif op.definition.effect is Effect.VIEW:
        shapes.update(each for each in op.inputs[1:] if each.elements is not None)
    return [each for each in op.inputs if each in shapes or _follows_from_sizes(each)]


def _follows_from_sizes(value: Value) -> bool:
    """A few ids have `elements` too, and no trace should be made for each batch of those."""
    return value.elements is not None and not any(map(depends_on_data, value.elements.flat))


class _StandIn(NamedTuple):
    """A value, with a number for each unknown size."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    layout: tuple[int, ...] | None
    elements: tuple[int, ...] | None

    @classmethod
    def of(cls, value: Value) -> _StandIn:
        elements = None if value.elements is None else _standing_in(list(value.elements.flat))
        return cls(
            _standing_in(value.ir_type.sizes),
            value.dtype.torch_type,
            value.ir_type.layout,
            elements,
        )

    def within(self, trace: Trace) -> torch.Tensor:
        if self.elements is not None:
            return trace.constant(self.elements, self.dtype).view(self.shape)
        layout = list(self.layout or range(len(self.shape)))
        return trace.input(
            torch.empty_permuted(self.shape, layout, dtype=self.dtype, device="meta")
        )


def _standing_in(sizes: Sequence[Extent]) -> tuple[int, ...]:
    return tuple(evaluated(each, lambda symbol: STAND_IN) for each in sizes)


class Template(tuple[Any, ...]):
    """Compared by its text, which tells 1 from 1.0 and works for lists."""

    def __hash__(self) -> int:
        return hash(repr(self))

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)


def is_covered(
    backend: Backend, definition: Op, arguments: Sequence[Any], results: Sequence[Value]
) -> bool:
    """Whether a recipe is likely to take this call. It is tried on stand-ins, and each run's own
    trace has the last word."""
    template, operands = split(arguments)
    if recipe_of(definition, backend) is None or not all(map(_is_dense, (*operands, *results))):
        return False
    try:
        given = tuple(map(_StandIn.of, operands))
    except ZeroDivisionError:
        return False
    types = tuple((each.dtype.torch_type, each.ndim) for each in results)
    if Trait.POINTWISE in definition.traits or definition.name == "concat":
        # Its operands' sizes must agree in a run, though their expressions may not here.
        shapes = ([STAND_IN if n == UNKNOWN else n for n in each.shape] for each in operands)
        pairs = zip(given, shapes, strict=True)
        given = tuple(x if x.elements else x._replace(shape=tuple(shape)) for x, shape in pairs)
    return _is_covered(backend, definition, Template(template), given, types, host.target())


@functools.lru_cache(maxsize=4096)
def _is_covered(
    backend: Backend,
    definition: Op,
    template: Template,
    operands: Sequence[_StandIn],
    results: tuple[tuple[torch.dtype, int], ...],
    target: host.Target,
) -> bool:
    trace = Trace(backend)
    recipe = recipe_of(definition, backend, [dtype for dtype, _ in results])
    assert recipe is not None
    try:
        traced = recipe(trace, *filled(template, [each.within(trace) for each in operands]))
    except REFUSALS:
        return False
    return tuple((x.dtype, x.ndim) for x in tensors_in(traced)) == results


def _is_dense(value: Value) -> bool:
    return value.ir_type.kind is Kind.DENSE


def boundary(ops: Sequence[Operation]) -> tuple[list[Value], list[Value]]:
    """What a region reads from outside, and what it makes that is read there."""
    made = dict.fromkeys(each for op in ops for each in op.results())
    inputs, inside = list({x: None for op in ops for x in op.inputs if x not in made}), set(ops)
    return inputs, [x for x in made if any(use.operation not in inside for use in x.uses)]


def grouped(block: Block, backend: Backend) -> list[Group]:
    """The block's ops in an order that they can run in, with a list for each region."""
    groups: list[Group] = []
    region = _OpenRegion(backend)
    for op in block.ops:
        if op.definition in NAMING:
            groups.append(op)
            continue
        is_fused = not op.is_taped and is_covered(
            backend, op.definition, op.arguments(), op.returned
        )
        if is_fused and region.hides_indices_of(op):
            groups += region.closed()
            region = _OpenRegion(backend)
        if region.knows_results_of(op):
            region.add(op, is_known=True)
        elif is_fused and not (_gives_integers(op) and region.can_follow(op)):
            region.add(op, is_fused=True)
        elif region.can_follow(op):
            groups.append(op)  # Ahead of the region, where it parts no two sweeps.
        elif region.can_call(op):
            region.add(op)
        else:
            groups += [*region.closed(), op]
            region = _OpenRegion(backend)
    return groups + list(region.closed())


def _gives_integers(op: Operation) -> bool:
    """Those may be indices, which must be checked before a region starts."""
    return any(each.dtype.torch_type in (torch.int32, torch.int64) for each in op.returned)


class _OpenRegion:
    """The ops that a region has so far."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._ops: list[Operation] = []
        self._computing = 0  # How many there are up to the last that is fused and is no view.
        self._made: set[Value] = set()
        self._known: set[Value] = set()  # What it works out from sizes, as it is traced.
        self._sizes = Bindings()
        # Whether it has launches that a draw, or that any op, must not overtake.
        self._draws = self._checks = False

    def add(self, op: Operation, is_fused: bool = False, is_known: bool = False) -> None:
        self._ops.append(op)
        self._made.update(op.results())
        self._note([*op.inputs, *op.returned])
        self._draws |= op.definition.effect is Effect.RANDOM or not (op.is_repeatable or is_fused)
        self._checks |= op.definition.effect is Effect.REPORTS
        if is_known:
            self._known.update(op.returned)
        if is_fused and op.definition.effect is not Effect.VIEW:
            self._computing = len(self._ops)

    def _note(self, values: Sequence[Value]) -> None:
        for each in values:
            self._sizes.note(each.ir_type.sizes, [STAND_IN] * each.ndim)

    def closed(self) -> Iterator[Group]:
        """What follows the last fused op gains nothing from being inside."""
        inside = self._ops[: self._computing]
        is_kept = is_worth_fusing([x for op in inside for x in (*op.inputs, *op.returned)])
        yield from [inside] if is_kept else inside
        yield from self._ops[self._computing :]

    def knows_results_of(self, op: Operation) -> bool:
        """Whether they are sizes, which follow from those of the region's arrays."""
        if not op.returned or op.written or any(x.elements is None for x in op.returned):
            return False
        self._note(op.inputs)
        elements = (x for each in op.returned for x in each.elements.flat)  # type: ignore[union-attr]
        return self._sizes.values(elements) is not None

    def hides_indices_of(self, op: Operation) -> bool:
        """Whether the op has sizes or ids that only running the region would give."""
        is_checked = op.definition.formula is None and Trait.REARRANGES not in op.definition.traits
        ids = [
            x for x in op.inputs if is_checked and x.dtype.torch_type in (torch.int32, torch.int64)
        ]
        return any(x in self._made and x not in self._known for x in (*ids, *sizing_operands(op)))

    def can_follow(self, op: Operation) -> bool:
        """Whether the op may run before the region instead."""
        may_move = op.is_repeatable or (op.definition.effect is Effect.RANDOM and not self._draws)
        is_free = op.kernel is None and not op.written and not self._checks
        is_free &= not op.origin.is_pinned
        return may_move and is_free and self._made.isdisjoint(op.inputs)

    def can_call(self, op: Operation) -> bool:
        """Whether its own kernel can be a launch, for which its results' sizes must be known."""
        definition, place = op.definition, position_of(op.definition, Parameter.DEVICE)
        is_plain = (
            builtin.chain_of(definition)[0].ir_name not in builtin.BUILTINS
            and definition.effect is not Effect.VIEW
            and definition is not INSPECT
            and not (op.is_taped and op.written)
            # Such a gradient may turn out to be None.
            and not (builtin.is_gradient(definition) and op.kernel is not None)
            and (place is None or op.template[place] == device_label(self._backend.device))
        )
        if not (self._ops and is_plain) or any(0 in x.shape for x in (*op.inputs, *op.returned)):
            return False
        self._note([each for each in op.inputs if _is_dense(each)])
        sizes = (size for each in op.returned if _is_dense(each) for size in each.ir_type.sizes)
        return self._sizes.values(sizes) is not None
