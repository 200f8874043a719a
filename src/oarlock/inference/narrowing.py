"""Makes a half-precision model of a float32 one, by the rules of `auto_cast` at level O2."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

import torch

from oarlock.amp.casting import checked_policy, op_names, warn_of_unknown
from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.access import unwrap
from oarlock.core.dispatch import casting
from oarlock.core.op import Casts, Effect, Precision
from oarlock.core.precision import Policy
from oarlock.core.tensor import wrap
from oarlock.exchange import Model
from oarlock.inference.enums import PrecisionType, half_type
from oarlock.ir import Operation, Program, Value
from oarlock.static.amp.recasting import Recasting

# What stays in float32: an op, by its position in a walk of the program, or a weight, by name.
Kept = int | str


class Narrowed(NamedTuple):
    """`positions` says where each op was in the original. The others are new casts."""

    model: Model
    positions: dict[Operation, int]


class Narrowing(NamedTuple):
    """If `only` names any ops, all others stay as they are."""

    policy: Policy
    has_half_io: bool = False
    only: frozenset[str] = frozenset()

    @staticmethod
    def of(
        precision: PrecisionType,
        white_list: Iterable[str] | None,
        black_list: Iterable[str] | None,
        has_half_io: bool,
        only: Iterable[str] = (),
    ) -> Narrowing:
        if (half := half_type(precision)) is None:
            raise ValueError("the precision must be PrecisionType.Half or PrecisionType.Bfloat16")
        white, black, only = (
            frozenset(name.removeprefix("pd_op.") for name in op_names(each))
            for each in (white_list, black_list, only)
        )
        warn_of_unknown(white | black | only)
        # Promotion leaves float32 arithmetic on sizes and positions exact.
        policy = checked_policy("O2", half, True, white | (only - black), black)
        return Narrowing(policy, has_half_io, only)

    def applied_to(self, model: Model, kept: Collection[Kept] = ()) -> Narrowed:
        """`model` is left as it is. An op whose precision its author chose keeps that."""
        program, half = model.program.clone(), dtypes.FROM_TORCH[self.policy.half]
        state = {program.inherited[value]: each for value, each in model.state.items()}
        positions = {op: at for at, op in enumerate(program.global_block().walk())}
        too_large = [x for x, each in state.items() if _overflows(unwrap(each), self.policy.half)]
        spared = {op for each in too_large for op, _ in _readers(each)}
        for op, at in positions.items():
            is_left_out = self.only and self.only.isdisjoint(op.definition.spellings)
            if at in kept or op in spared or is_left_out:
                op.origin = op.origin._replace(in_fp16_guard=False)
        recasting = Recasting(program, self.policy, only_guarded=True)
        narrow = [x for x in state if x.name not in kept and self._can_store_narrow(x)]
        state |= {each: wrap(unwrap(state[each]).to(self.policy.half)) for each in narrow}
        result = model._replace(program=program, state=state, reread=None)
        for value in (*narrow, *(result.inputs if self.has_half_io else ())):
            if value.dtype is dtypes.float32:
                value.set_type(replace(value.ir_type, dtype=half))
        recasting.run()
        if self.has_half_io:
            _narrow_results(program, half)
        program.inherited = {}
        return Narrowed(result, positions)

    def _can_store_narrow(self, weight: Value) -> bool:
        readers = list(_readers(weight))
        is_needed_wide = any(self._reads_wide(op, value) for op, value in readers)
        return weight.dtype is dtypes.float32 and bool(readers) and not is_needed_wide

    def _reads_wide(self, op: Operation, weight: Value) -> bool:
        definition = op.definition
        named = dict(zip(definition.parameters, op.arguments(), strict=True))
        return (
            not op.origin.in_fp16_guard
            or bool(op.versions)
            or definition.precision is Precision.EXEMPT
            or definition.casts is Casts.FIRST
            or self.policy.fixed_dtype(definition) is torch.float32
            or any(named[name] is weight for name in definition.never_narrowed)
        )


def _readers(value: Value) -> Iterable[tuple[Operation, Value]]:
    """The ops that compute with `value`, each with the view of it that it reads."""
    for op in value.all_used_ops():
        if op.definition.effect is Effect.VIEW and op.definition.name != "view_dtype":
            yield from (pair for view in op.returned for pair in _readers(view))
        else:
            yield op, value


def _overflows(data: torch.Tensor, half: torch.dtype) -> bool:
    return data.dtype is torch.float32 and bool((data.to(half).isinf() & data.isfinite()).any())


def _narrow_results(program: Program, half: dtypes.dtype) -> None:
    fetch, recorder = program.global_block().ops[-1], Recorder(program)
    with recorder.using(before=fetch, deriving_from=fetch), casting(None):
        results = [x.astype(half) if x.dtype is dtypes.float32 else x for x in fetch.inputs]
    fetch.set_arguments([results])
