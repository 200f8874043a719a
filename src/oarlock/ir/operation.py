"""Operations: one call of an op, in a block."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from oarlock.core.access import given_name, set_given_name
from oarlock.core.op import Effect, Op
from oarlock.ir import builtin
from oarlock.ir.types import TAPE, TensorType
from oarlock.ir.value import ParameterValue, Use, Value

if TYPE_CHECKING:
    from oarlock.ir.block import Block


@dataclass(frozen=True)
class Slot:
    """Where an operand goes among an op's attributes."""

    position: int

    def __repr__(self) -> str:
        return f"%{self.position}"


@dataclass(frozen=True, eq=False)
class Literal:
    """The contents of a constant."""

    data: torch.Tensor

    def __repr__(self) -> str:
        return repr(self.data.tolist()) if self.data.numel() <= 8 else "<data>"


class Role(enum.Enum):
    """Which part of a training step an op belongs to."""

    FORWARD = "forward"
    GRADIENT = "gradient"  # Asked for by the user, and perhaps part of the model.
    TRAINING = "training"  # Backward and optimizer ops, which `clone(for_test=True)` leaves out.


@dataclass(frozen=True, eq=False)
class Derivative:
    """The backward of one call of `forward`, which may be several ops."""

    forward: Op
    backward_pass: object = None  # The same for all that one pass records.


class Origin(NamedTuple):
    """The circumstances in which an op was recorded."""

    location: str = "an unknown line"
    layer: str | None = None
    role: Role = Role.FORWARD
    # False under `no_grad`. A gradient then passes through a write as if it had not happened.
    records_grad: bool = True
    in_fp16_guard: bool = False
    # Only for naming it in a report, so a file does not keep it.
    part_of: Derivative | None = None
    # It was put where it is to save memory, so no pass may have it run sooner.
    is_pinned: bool = False


class Outcome(NamedTuple):
    """What a kernel returns, apart from the operands that it wrote."""

    types: tuple[TensorType, ...] = ()
    stops: tuple[bool, ...] = ()
    container: type | None = None  # list or tuple, unless it returns one tensor or none.
    is_view: bool = False


def mapped(arguments: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`arguments` with each instance of `kind` converted, inside lists and tuples too."""
    if isinstance(arguments, kind):
        return convert(arguments)
    if isinstance(arguments, list | tuple):
        items = [mapped(each, kind, convert) for each in arguments]
        return items if isinstance(arguments, list) else tuple(items)
    return arguments


def instances(arguments: Any, kind: type) -> Iterator[Any]:
    """Each instance of `kind` in `arguments`, inside lists and tuples too."""
    if isinstance(arguments, kind):
        yield arguments
    elif isinstance(arguments, list | tuple):
        for each in arguments:
            yield from instances(each, kind)


def split(arguments: Sequence[Any]) -> tuple[tuple[Any, ...], list[Value]]:
    """A template with a `Slot` for each value, and those values."""
    operands: list[Value] = []

    def slot(value: Value) -> Slot:
        operands.append(value)
        return Slot(len(operands) - 1)

    return mapped(tuple(arguments), Value, slot), operands


def filled(template: Any, operands: Sequence[Any]) -> Any:
    """The reverse of `split`: the template with `operands` in its slots."""
    return mapped(template, Slot, lambda slot: operands[slot.position])


class Operation:
    """Its results are what the kernel returns, then a new version of each operand that it writes,
    then its tape if a gradient op needs one."""

    def __init__(
        self,
        definition: Op,
        arguments: Sequence[Any],
        outcome: Outcome,
        origin: Origin,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.definition, self.origin = definition, origin
        # What to call instead of the definition's kernel, if a pass has found a better way.
        self.kernel: Callable[..., Any] | None = None
        # The operands to keep on its tape, if that is read in another program.
        self.tracked: tuple[int, list[int]] | None = None
        self.container, self.is_view = outcome.container, outcome.is_view
        self.nested = list(blocks)
        self.parent: Block | None = None
        self.previous: Operation | None = None
        self.following: Operation | None = None
        self.inputs: list[Value] = []
        self.set_arguments(arguments)
        for block in blocks:
            block.parent_op = self

        kind = ParameterValue if definition is builtin.PARAMETER else Value
        self.returned = [
            kind(type_, self, stops) for type_, stops in zip(*outcome[:2], strict=True)
        ]
        self.versions = [self._version_of(self.inputs[each]) for each in self.written]
        self._version_numbers = {each: at for at, each in enumerate(self.versions)}
        self.tape: Value | None = None
        if self.is_view:
            source = self.inputs[0]
            for view in self.returned:
                view.memory = source.memory
                view.viewed = source if source.viewed is None else source.viewed
        if definition in builtin.NAMED:
            (result,) = self.returned
            set_given_name(result, self.attrs()["name"])
            result.memory.state_name = None if definition is builtin.DATA else given_name(result)

    def _version_of(self, old: Value) -> Value:
        # An op that returns something else, as batch norm does, writes unseen by autograd.
        is_seen = self.origin.records_grad and not self.returned
        stops = all(each.stops_flow for each in self.inputs) if is_seen else old.stops_flow
        version = Value(old.ir_type, self, stops or not old.ir_type.can_have_gradient)
        version.memory = old.memory
        return version

    # What it is

    def name(self) -> str:
        """With its dialect, as in `pd_op.add`."""
        return self.definition.ir_name

    @property
    def location(self) -> str:
        """The user's file and line that recorded it."""
        return self.origin.location

    @property
    def layer(self) -> str | None:
        """The full name of the innermost layer that was running."""
        return self.origin.layer

    def arguments(self) -> tuple[Any, ...]:
        """Operands and attributes, in the order of the op's parameters."""
        return filled(self.template, self.inputs)

    def attrs(self) -> dict[str, Any]:
        """The arguments that hold no operand, by name."""
        named = zip(self.definition.parameters, self.template, strict=True)
        return {name: each for name, each in named if not any(instances(each, Slot))}

    def blocks(self) -> list[Block]:
        """The blocks of a branch, a loop or a recomputed region. Other ops have none."""
        return list(self.nested)

    def get_parent_block(self) -> Block | None:
        """The block that holds it, or None once it is removed."""
        return self.parent

    def as_block(self) -> Block:
        if self.parent is None:
            raise ValueError(f"{self.name()} from {self.location} was removed from its program")
        return self.parent

    def _as_operation(self) -> Operation:
        return self

    @property
    def has_side_effects(self) -> bool:
        """Whether it must run even if nothing uses its results."""
        if self.definition in (builtin.SET_PARAMETER, builtin.FETCH, builtin.YIELD):
            return True
        if self.as_block().program.keeps_draws and self._holds(Effect.RANDOM):
            return True
        if self._holds(Effect.REPORTS):
            return True
        is_global = self.as_block().parent_block is None
        return is_global and any(each.memory.state_name for each in self.versions)

    def _holds(self, effect: Effect) -> bool:
        nested = (op for block in self.nested for op in block.walk())
        return any(op.definition.effect is effect for op in (self, *nested))

    @property
    def is_repeatable(self) -> bool:
        """Whether equal arguments always give equal results, with no other effect."""
        is_plain = self.definition.ir_name not in builtin.BUILTINS
        return is_plain and self.definition.effect in (Effect.PURE, Effect.VIEW)

    # Operands and results

    def operands_source(self) -> list[Value]:
        """The values that it reads."""
        return list(self.inputs)

    def operand_source(self, index: int) -> Value:
        return self.inputs[index]

    def operands(self) -> list[Use]:
        """A handle on each operand, through which it can be replaced."""
        return [Use(self, position) for position in range(len(self.inputs))]

    def operand(self, index: int) -> Use:
        return self.operands()[index]

    def num_operands(self) -> int:
        return len(self.inputs)

    def results(self) -> list[Value]:
        return [*self.returned, *self.versions, *([] if self.tape is None else [self.tape])]

    def result(self, index: int) -> Value:
        return self.results()[index]

    def num_results(self) -> int:
        return len(self.results())

    def replace_all_uses_with(self, values: Sequence[Value]) -> None:
        """Replaces each result by the value in its position."""
        if len(values) != self.num_results():
            raise ValueError(f"{self!r} has {self.num_results()} results, not {len(values)}")
        for result, value in zip(self.results(), values, strict=True):
            result.replace_all_uses_with(value)

    def operand_behind(self, version: Value) -> Value:
        """The one that the op overwrote, to give `version`."""
        return self.inputs[self.written[self._version_numbers[version]]]

    def outcome(self) -> Outcome:
        """What a copy of this op needs to know about its results."""
        types, stops = (
            [each.ir_type for each in self.returned],
            [e.stops_flow for e in self.returned],
        )
        return Outcome(tuple(types), tuple(stops), self.container, self.is_view)

    def taped(self) -> Value:
        """The tape, which the op keeps from now on."""
        if self.tape is None:
            self.tape = Value(TAPE, self)
        return self.tape

    @property
    def is_taped(self) -> bool:
        """Whether something reads its tape."""
        return self.tape is not None and bool(self.tape.uses)

    def _set_operand(self, position: int, value: Value) -> None:
        del self.inputs[position].uses[Use(self, position)]
        self.inputs[position] = value
        value.uses[Use(self, position)] = None
        self.as_block().program.mark_edited()

    def set_arguments(self, arguments: Sequence[Any]) -> None:
        self.drop_uses()
        self.template, self.inputs = split(arguments)
        for position, operand in enumerate(self.inputs):
            operand.uses[Use(self, position)] = None
        self.written = written_positions(self.definition, self.template)

    def drop_uses(self) -> None:
        for position, operand in enumerate(self.inputs):
            del operand.uses[Use(self, position)]

    def __repr__(self) -> str:
        return f"<{self.name()} from {self.location}>"


def written_positions(definition: Op, template: Sequence[Any]) -> list[int]:
    """Which of the operands the op writes to."""
    named = zip(definition.parameters, template, strict=True)
    written = [each for name, each in named if name in definition.writes]
    return [slot.position for slot in instances(written, Slot)]
