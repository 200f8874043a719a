"""Rewrites a program so that backward computes what was dropped."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from oarlock.compiler.budget.choosing import Choice
from oarlock.compiler.passes.lifetimes import copied
from oarlock.core.op import Effect, Op, Trait, tensors_in
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.copying import Copier
from oarlock.ir.operation import Outcome, filled
from oarlock.ir.types import TAPE
from oarlock.kernels.transcripts import Transcript


def repeat_dropped(choice: Choice) -> None:
    """The ops that it adds are pinned, so that nothing moves them back to where they came from."""
    ledger = choice.ledger
    twins: dict[Value, Value] = {}
    for value in choice.kept:
        if ledger.fetch is not None and ledger.is_exposed(value):
            twins[value] = copied(value, before=ledger.fetch)
    draws: dict[Operation, Operation] = {}
    for reader, repeated in choice.repeats():
        place = _place_for(reader, repeated, ledger.backward[0])
        for op in repeated:
            twin = _twin(op, [twins.get(each, each) for each in op.inputs], place)
            if op.definition.effect is Effect.RANDOM:
                draws[op] = twin
            if op.tape in choice.dropped:
                twin.taped()
            for original, copy in zip(op.results(), twin.results(), strict=False):
                if original in choice.dropped:
                    twins[original] = copy
        for use in reader.operands():
            if use.source() in choice.dropped:
                use.set_source(twins[use.source()])
    for op, twin in draws.items():
        _share_draws(op, twin)


def _place_for(reader: Operation, repeated: list[Operation], first: Operation) -> Operation:
    """Just before the reader, unless that would part it from the op into whose kernel it merges."""
    previous = reader.previous
    if previous is None or reader is first or reader.definition.formula is None:
        return reader
    is_fed = any(each.get_defining_op() is previous for each in reader.inputs)
    return previous if is_fed and not any(op.is_taped for op in repeated) else reader


def _twin(op: Operation, operands: list[Value], before: Operation) -> Operation:
    block = before.as_block()
    origin = op.origin._replace(role=before.origin.role, part_of=before.origin.part_of)
    for at in op.written:  # So a batch norm moves its statistics once.
        operands[at] = copied(operands[at], before)
        operands[at].maker.origin = origin._replace(is_pinned=True)
    blocks = [Block(block.program, block) for _ in op.nested]
    for source, target in zip(op.nested, blocks, strict=True):
        Copier().copy_block(source, target)
    arguments, origin = filled(op.template, operands), origin._replace(is_pinned=True)
    return block.insert(Operation(op.definition, arguments, op.outcome(), origin, blocks), before)


def _share_draws(op: Operation, twin: Operation) -> None:
    """Has a random op note the generator's state, and its twin draw from that."""
    outcome, block = op.outcome(), op.as_block()
    outcome = Outcome((*outcome.types, TAPE), (*outcome.stops, True), list)
    origin = op.origin._replace(is_pinned=True)
    noting = block.insert(Operation(_noting(op.definition), op.arguments(), outcome, origin), op)
    *results, transcript = noting.returned
    for old, new in zip(op.returned, results, strict=True):
        old.replace_all_uses_with(new)
    block.remove_op(op)
    twin.definition = _drawing_again(op.definition)
    twin.set_arguments([*twin.arguments(), transcript])


@functools.cache
def _noting(random: Op) -> Op:
    @functools.wraps(random.kernel)
    def kernel(*arguments: Any) -> list[Any]:
        with (transcript := Transcript()).writing():
            return [*tensors_in(random.kernel(*arguments)), transcript]

    return replace(random, name=f"{random.name}_noted", kernel=kernel, traits=Trait.NONE)


@functools.cache
def _drawing_again(random: Op) -> Op:
    @functools.wraps(random.kernel)
    def kernel(*arguments: Any) -> Any:
        with arguments[-1].again():
            return random.kernel(*arguments[:-1])

    name, parameters = f"{random.name}_again", (*random.parameters, "transcript")
    return replace(
        _noting(random), name=name, kernel=kernel, parameters=parameters, effect=Effect.PURE
    )


def recompute_body(body: Block, owner: Operation) -> None:
    """Puts a branch or a loop's round inside `recompute`, so that it keeps only its arguments."""
    inner, last = Block(body.program, body), body.ops[-1]
    Copier().copy_block(body, inner)
    types, stops = [x.ir_type for x in last.inputs], [x.stops_flow for x in last.inputs]
    outcome = Outcome(tuple(types), tuple(stops), list)
    old = body.ops[:-1]
    op = Operation(builtin.RECOMPUTE, [body.positional], outcome, owner.origin, [inner])
    last.set_arguments([body.insert(op, before=last).returned])
    for each in reversed(old):
        body.remove_op(each)
