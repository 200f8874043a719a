"""Hands a program's fusible regions to `torch.compile`, which writes the code for a GPU.

Oarlock chooses the ops, their dtypes and their gradients. No op in a region writes or draws, so
one that fails has changed nothing, and its ops can still run one by one.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.compiler import lowering
from oarlock.core.errors import warn_of_fallback
from oarlock.core.flags import FUSION, USE_TORCH_COMPILE
from oarlock.core.op import OPS, Effect, Op
from oarlock.core.places import torch_device
from oarlock.fusion.recipes import recipe_of
from oarlock.ir import Block, Operation, Value
from oarlock.ir.operation import Slot, instances, mapped
from oarlock.ir.types import Kind

DEVICE_TYPES = ("cuda", "xpu")
# Inductor would otherwise keep half results in float32 between ops, which hides an overflow.
OPTIONS: dict[str, Any] = {"options": {"emulate_precision_casts": True}}

# Their kernels are autograd nodes of our own, or read what PyTorch cannot trace.
_UNTRACEABLE = {OPS[name] for name in ("swiglu", "fused_rms_norm", "assign", "clip_factors")}
# PyTorch's own kernels for these are whole already.
_UNTRACEABLE |= {OPS[name] for name in ("group_norm", "instance_norm")}
_numbers = itertools.count()


def _serves(device: torch.device) -> bool:
    return device.type in DEVICE_TYPES and FUSION.value and USE_TORCH_COMPILE.value


def is_wanted() -> bool:
    return _serves(torch_device())


def takes(definition: Op, arguments: Sequence[Any], results: Sequence[Value]) -> bool:
    """Integers are left out, as they may be sizes, which a kernel reads."""
    forward = _forward_of(definition)
    is_known = recipe_of(definition, None) is not None and forward not in _UNTRACEABLE
    is_pure = definition.effect in (Effect.PURE, Effect.VIEW) and not forward.writes
    return (is_known and is_pure) and all(
        each.ir_type.kind is Kind.DENSE
        and (each.dtype.is_floating_point or each.dtype.torch_type is torch.bool)
        for each in (*instances(arguments, Value), *results)
    )


def grouped(block: Block) -> list[lowering.Group]:
    """The block's ops in their order, with a list for each run that has something to fuse."""

    def joins(op: Operation) -> bool:
        return not op.is_taped and takes(op.definition, op.arguments(), op.returned)

    if not is_wanted():
        return [*block.ops]
    groups: list[lowering.Group] = [op for op in block.ops if op.definition in lowering.NAMING]
    running = (op for op in block.ops if op.definition not in lowering.NAMING)
    for is_taken, run in itertools.groupby(running, joins):
        ops = list(run)
        values = [each for op in ops for each in (*op.inputs, *op.returned)]
        is_kept = is_taken and sum(map(_work_to_fuse, ops)) > 1 and lowering.is_worth_fusing(values)
        groups += [ops] if is_kept else ops
    return groups


def _work_to_fuse(op: Operation) -> int:
    """Views and products gain nothing, but a region that reaches across them is one call."""
    if _forward_of(op.definition) is not op.definition:
        return 2
    return op.definition.effect is not Effect.VIEW and not op.definition.one_dtype


@functools.cache
def _forward_of(definition: Op) -> Op:
    """The op whose backward op this is, or else itself."""
    return next((each for each in OPS.values() if each.backward is definition), definition)


class _Call(NamedTuple):
    """One op of a region. Its slots count the region's inputs, and then each result in turn."""

    definition: Op
    arguments: lowering.Template


class Handover:
    """A region. Calling it gives the outputs, or None if its ops must run one by one."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.ops = ops
        self.inputs, self.outputs = lowering.boundary(ops)
        values = [*self.inputs, *(each for op in ops for each in op.returned)]
        slots = {value: Slot(at) for at, value in enumerate(values)}
        calls = tuple(
            _Call(op.definition, lowering.Template(mapped(op.arguments(), Value, slots.get)))
            for op in ops
        )
        kept = tuple(slots[each].position for each in self.outputs)
        self._form = calls, kept, tuple(each.ir_type for each in self.inputs)

    def __call__(self, inputs: list[Any]) -> list[torch.Tensor] | None:
        # A seed may be None, and a shape is on the CPU.
        if not all(each is not None and _serves(each.device) for each in inputs):
            return None
        plain, compiled = self._functions
        try:
            return compiled(*inputs)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
        try:
            outputs = plain(*inputs)
        except Exception:  # The inputs are at fault, and the ops will say so with the user's line.
            return None
        USE_TORCH_COMPILE.set(False)
        warn_of_fallback(
            f"torch.compile failed on the ops from {self.ops[0].location}, so programs run "
            f"unfused from now on, with the same results up to rounding. {cause}"
        )
        return outputs

    def __str__(self) -> str:
        return f"{len(self.ops)} ops from {self.ops[0].location}, for torch.compile"

    @functools.cached_property
    def _functions(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        return _functions(*self._form)


@functools.lru_cache(maxsize=1024)
def _functions(
    calls: Sequence[_Call], kept: Sequence[int], input_types: Sequence[object]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A region, plain and compiled. Those of one form, such as a model's blocks, share them."""
    steps = [(_kernel(definition), tuple(arguments)) for definition, arguments in calls]

    def region(*inputs: torch.Tensor) -> list[torch.Tensor]:
        values = list(inputs)
        for kernel, arguments in steps:
            result = kernel(*_filled(arguments, values))
            values += [result] if isinstance(result, torch.Tensor) else result
        return [values[at] for at in kept]

    # PyTorch files what it compiles by code object and name, and only a few times for each.
    region.__code__ = region.__code__.replace(co_name=f"region_{next(_numbers)}")
    return region, torch.compile(region, fullgraph=True, **OPTIONS)


def _filled(argument: Any, values: Sequence[torch.Tensor]) -> Any:
    if isinstance(argument, list | tuple):
        return type(argument)(_filled(each, values) for each in argument)
    return values[argument.position] if isinstance(argument, Slot) else argument


def _kernel(definition: Op) -> Callable[..., Any]:
    forward = _forward_of(definition)
    return definition.kernel if forward is definition else _gradient_of(forward)


def _gradient_of(forward: Op) -> Callable[..., Any]:
    """The kernel of its backward op, in a form that PyTorch can trace."""
    kernel, parameters = forward.kernel, forward.parameters
    # Its kernel for half is an autograd node of its own, which computes just this.
    is_widened = forward.name == "layer_norm"

    def gradient(seed: torch.Tensor, wanted: Sequence[str], *arguments: Any) -> Any:
        def call(*inputs: torch.Tensor) -> torch.Tensor:
            given = dict(zip(wanted, inputs, strict=True))
            x, *rest = (given.get(*each) for each in zip(parameters, arguments, strict=True))
            if is_widened:
                return kernel(x.to(torch.promote_types(x.dtype, torch.float32)), *rest).to(x.dtype)
            return kernel(x, *rest)

        primals = [arguments[parameters.index(each)] for each in wanted]
        return list(torch.func.vjp(call, *primals)[1](seed))

    return gradient
