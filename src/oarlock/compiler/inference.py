"""The types of an op's results.

Where every size is known, the kernel runs on `meta` tensors, which hold no data. Otherwise sizes
come from the op's rule alone, and an op without one gives new symbols. The kernel is then asked
only for what no size changes: dtypes, ranks, layouts, and whether gradients flow.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from oarlock.compiler.dry_runs import DryRun, dry_run
from oarlock.core.eager import explained
from oarlock.core.errors import UnknownSizeError
from oarlock.core.op import Effect, Op, Trait
from oarlock.core.schema import kinds_of
from oarlock.core.symbols import new_size
from oarlock.core.typing import Kind as Parameter
from oarlock.ir.operation import Outcome, instances, mapped
from oarlock.ir.types import Kind, TensorType
from oarlock.ir.value import Value
from oarlock.ops.sizing import Shaped, Stated, broadcast, is_known, numbers_in

_ONE_NUMBER = (Parameter.NUMBER, Parameter.AXIS)
_NUMBERS = (Parameter.NUMBERS, Parameter.AXES, Parameter.SHAPE)


def infer(op: Op, args: Sequence[Any]) -> Outcome | None:
    """What `op` returns. None means that it returns its first argument itself."""
    try:
        return _inferred(op, args)
    except Exception as error:
        raise explained(error, op, args) from None


def _inferred(op: Op, args: Sequence[Any]) -> Outcome | None:
    if op.stated is not None and (stated := called(op.stated, op, args)) is not None:
        return _stated_outcome(op, args, stated)
    _check_lengths(op, args)
    run = dry_run(op, args)
    if run.error is not None:
        if run.is_exact:
            raise run.error
        # Sizes that fit each other, as a reshape's must, may be too hard to come by.
        shapes = _ruled(op, args) if Trait.KEEPS_DTYPE in op.traits else None
        if shapes is None:
            raise _unexplained(run.error, args)
        dtype = next(instances(args, Value)).dtype
        if isinstance(shapes, list):
            return _stated_outcome(op, args, [Stated(each, dtype) for each in shapes])
        return _stated_outcome(op, args, Stated(shapes, dtype))
    if run.outcome is None:
        return None
    types = _sized(op, args, run)
    if Trait.KEEPS_ROWS in op.traits and next(instances(args, Value)).is_selected_rows():
        types = (replace(types[0], kind=Kind.SELECTED_ROWS),)
    return run.outcome._replace(types=types)


def _unexplained(error: Exception, args: Sequence[Any]) -> Exception:
    """A kernel's refusal of stand-ins may be the stand-ins' fault."""
    is_tried = any(
        not x.ir_type.is_static or not is_known(*np.ravel(x.elements))
        for x in instances(args, Value)
    )
    return (
        UnknownSizeError(error) if is_tried and type(error) in (RuntimeError, ValueError) else error
    )


def _check_lengths(op: Op, args: Sequence[Any]) -> None:
    """How many axes or sizes a tensor lists decides a rank, which no expression can stand for."""
    for name, kind, arg in zip(op.parameters, kinds_of(op), args, strict=True):
        if kind in _ONE_NUMBER + _NUMBERS and isinstance(arg, Value) and not arg.ir_type.is_static:
            raise UnknownSizeError(f"the length of {name} depends on a size that is not known yet")


def _sized(op: Op, args: Sequence[Any], run: DryRun) -> tuple[TensorType, ...]:
    assert run.outcome is not None
    types = run.outcome.types
    if run.is_exact and not os.environ.get("OARLOCK_VERIFY"):
        return types
    shapes = _ruled(op, args) if any(each.shape for each in types) else None
    shapes = shapes if isinstance(shapes, list) else [shapes] * len(types)
    ruled = []
    for type_, shape in zip(types, shapes, strict=True):
        if shape is None or not type_.shape:
            shape = tuple(new_size() for _ in type_.shape)
        ruled.append(replace(type_, sizes=shape))
        if len(shape) != len(type_.shape) or (run.is_exact and not ruled[-1].admits(type_.shape)):
            raise AssertionError(f"the size rule gives {list(shape)}, and the kernel {type_}")
    return types if run.is_exact else tuple(ruled)


def _ruled(op: Op, args: Sequence[Any]) -> Any:
    rule = op.sizes or (broadcast if Trait.POINTWISE in op.traits else None)
    return None if rule is None else called(rule, op, args)


def called(rule: Callable[..., Any], op: Op, args: Sequence[Any]) -> Any:
    """A rule's answer, or None if an axis that it needs is not known until the program runs."""
    described = dict(zip(op.parameters, mapped(args, Value, shaped), strict=True))
    names = _parameters_of(rule)
    wanted = op.parameters if names is None else (op.parameters[0], *names[1:])
    for name, kind in zip(op.parameters, kinds_of(op), strict=True):
        if name in wanted and kind in (*_ONE_NUMBER, *_NUMBERS) and described[name] is not None:
            numbers = numbers_in(described[name])
            if kind in (Parameter.AXIS, Parameter.AXES) and not is_known(*numbers):
                return None
            described[name] = numbers if kind in _NUMBERS else numbers[0]
    return rule(*map(described.__getitem__, wanted))


@functools.cache
def _parameters_of(rule: Callable[..., Any]) -> tuple[str, ...] | None:
    """None for a rule that takes every argument."""
    code = rule.__code__
    return None if code.co_flags & inspect.CO_VARARGS else code.co_varnames[: code.co_argcount]


def shaped(value: Value) -> Shaped:
    return Shaped(value.ir_type.sizes, value.dtype, value.elements, value.is_selected_rows())


def _stated_outcome(op: Op, args: Sequence[Any], stated: Stated | list[Stated]) -> Outcome:
    results = stated if isinstance(stated, list) else [stated]
    types = tuple(
        TensorType(each.shape, each.dtype, Kind.SELECTED_ROWS if each.is_sparse else Kind.DENSE)
        for each in results
    )
    flows = torch.is_grad_enabled() and not all(each.stops_flow for each in instances(args, Value))
    stops = tuple(op.untracked or not (flows and each.can_have_gradient) for each in types)
    container = list if results and isinstance(stated, list) else None
    return Outcome(types, stops, container, is_view=op.effect is Effect.VIEW)
