"""Applies a precision policy to ops that are already recorded."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import torch

from oarlock.compiler.inference import infer
from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.access import given_name
from oarlock.core.dispatch import casting
from oarlock.core.op import Casts, Effect, Precision
from oarlock.core.precision import Policy
from oarlock.core.tensor import Tensor
from oarlock.ir import Block, Operation, Program, Value, builtin
from oarlock.ir.operation import mapped


@dataclass
class Recasting:
    """Each op gets the casts that `auto_cast` would have given it, and each value stays the object
    that the user holds. With `only_guarded`, ops outside `fp16_guard` keep their dtypes; so do
    those that read or give a value in `black_names`."""

    program: Program
    policy: Policy
    only_guarded: bool = False
    black_names: frozenset[str] = frozenset()
    _recorded_as: dict[Value, dtypes.dtype] = field(init=False)

    def __post_init__(self) -> None:
        ops = list(self.program.global_block().walk())
        if any(builtin.is_gradient(op.definition) for op in ops):
            raise ValueError("the program already has gradient ops: record it under amp.auto_cast")
        self._recorded_as = {each: each.dtype for op in ops for each in op.inputs}

    def _applies_to(self, op: Operation) -> bool:
        if any(given_name(each) in self.black_names for each in (*op.inputs, *op.returned)):
            return False
        return op.origin.in_fp16_guard or not self.only_guarded

    def weights_to_narrow(self) -> list[Value]:
        """The trainable float32 parameters that no op needs in float32."""

        def needs_float32(op: Operation, weight: Value) -> bool:
            named = dict(zip(op.definition.parameters, op.arguments(), strict=True))
            is_norm = op.definition.casts is Casts.FIRST or any(
                named[name] is weight for name in op.definition.never_narrowed
            )
            is_listed = self.policy.fixed_dtype(op.definition) is torch.float32
            return is_norm or is_listed or bool(op.versions) or not self._applies_to(op)

        return [
            each
            for each in self.program.all_parameters()
            if each.dtype is dtypes.float32
            and not each.stop_gradient
            and not any(needs_float32(op, each) for op in each.all_used_ops())
        ]

    def run(self) -> None:
        self._recast(self.program.global_block(), Recorder(self.program))

    def _recast(self, block: Block, recorder: Recorder) -> None:
        for op in block.ops:
            for nested in op.nested:
                self._recast(nested, recorder)
            # `retype` put this cast here, for ops that were not going to be recast.
            if (
                op.definition.name == "cast"
                and op.returned[0] not in self._recorded_as
                and op.returned[0].uses
            ):
                op.returned[0].replace_all_uses_with(op.inputs[0])
                block.remove_op(op)
                continue
            settings = {"block": block, "before": op, "deriving_from": op, "role": op.origin.role}
            with (
                recorder.using(**settings),
                casting(None),
                torch.set_grad_enabled(op.origin.records_grad),
            ):
                self._recast_op(op)

    def _recast_op(self, op: Operation) -> None:
        definition = op.definition
        follows_input = definition.effect is Effect.VIEW or definition.name in ("cast", "assign")
        is_cast = definition.precision is not Precision.EXEMPT and self._applies_to(op)
        written = [op.inputs[each] for each in op.written]
        if is_cast:
            arguments = self.policy.cast(definition, op.arguments())
        elif narrowed := [each for each in written if each.dtype is not self._recorded_as[each]]:
            # A cast of the tensor would take the write, so the other operands go to its dtype.
            arguments = mapped(op.arguments(), Value, functools.partial(_cast_like, narrowed[0]))
            for version, old in zip(op.versions, written, strict=True):
                version.set_type(old.ir_type)
        elif follows_input and definition.name != "view_dtype":
            arguments = op.arguments()
        else:
            arguments = mapped(
                op.arguments(), Value, lambda each: each.astype(self._recorded_as[each])
            )
        op.set_arguments(arguments)
        outcome = infer(definition, arguments) if is_cast or follows_input else None
        for result, type_ in zip(op.returned, outcome.types if outcome else (), strict=False):
            result.set_type(type_)
        self.program.mark_edited()


def _cast_like(model: Value, value: Value) -> Tensor:
    return value.astype(model.dtype) if value.dtype.is_floating_point else value
