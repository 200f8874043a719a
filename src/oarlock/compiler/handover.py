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
from oarlock.core.errors import warn
from oarlock.core.flags import FUSION, USE_TORCH_COMPILE
from oarlock.core.op import OPS, Op
from oarlock.core.places import torch_device
from oarlock.fusion.recipes import backward_name
from oarlock.ir import Block, Operation, Value
from oarlock.ir.operation import Slot, instances, mapped
from oarlock.ir.types import Kind

DEVICE_TYPES = ("cuda", "xpu")
# Inductor would otherwise keep half results in float32 between ops, which hides an overflow.
OPTIONS: dict[str, Any] = {"options": {"emulate_precision_casts": True}}

_FUSIBLE = frozenset(
    """
    add subtract multiply divide pow maximum minimum scale clip where cast
    equal not_equal less_than less_equal greater_than greater_equal
    neg abs sign square sqrt rsqrt reciprocal exp log sin cos tanh erf
    relu relu6 leaky_relu gelu sigmoid silu hardswish
    relu_backward relu6_backward gelu_backward silu_backward hardswish_backward
    sum mean sum_to softmax layer_norm concat stack
    """.split()  # noqa: SIM905
)
# These gain nothing, but a region that reaches across them is one call instead of two.
_CARRIED = frozenset(
    """
    linear linear_backward matmul reshape flatten squeeze unsqueeze transpose unbind split expand
    """.split()  # noqa: SIM905
)
_FORWARD_OF = {backward_name(each): each for each in _FUSIBLE}
_numbers = itertools.count()


def _serves(device: torch.device) -> bool:
    return device.type in DEVICE_TYPES and FUSION.value and USE_TORCH_COMPILE.value


def _is_wanted() -> bool:
    return _serves(torch_device())


def _takes(
    definition: Op, template: Sequence[Any], operands: Sequence[Value], results: Sequence[Value]
) -> bool:
    """Integers are left out, as they may be sizes, which a kernel reads."""
    return any(definition.name in each for each in (_FUSIBLE, _CARRIED, _FORWARD_OF)) and all(
        each._type.kind is Kind.DENSE
        and (each.dtype.is_floating_point or each.dtype._torch is torch.bool)
        for each in (*operands, *results)
    )


def fuses(definition: Op, *call: Any) -> bool:
    """Whether a gradient should be an op that can join a region, in place of a tape."""
    return _is_wanted() and definition.name not in _CARRIED and _takes(definition, *call)


def grouped(block: Block) -> list[Operation | list[Operation]]:
    """As `lowering.grouped`. A region in which nothing could fuse is not worth compiling."""

    def joins(op: Operation) -> bool:
        return not op.is_taped and _takes(op.definition, op.template, op._operands, op.returned)

    if not _is_wanted():
        return [*block.ops]
    groups: list[Operation | list[Operation]] = []
    for group in lowering.grouped(block, joins):
        ops = list(instances(group, Operation))
        names = [op.definition.name for op in ops if op.definition.name not in _CARRIED]
        groups += [group] if len(names) > 1 or _FORWARD_OF.keys() & names else ops
    return groups


class _Call(NamedTuple):
    """One op of a region. Its slots count the region's inputs, and then each result in turn."""

    name: str
    arguments: lowering.Template


class Handover:
    """A region. Calling it gives the outputs, or None if its ops must run one by one."""

    def __init__(self, ops: Sequence[Operation]) -> None:
        self.ops = ops
        self.inputs, self.outputs = lowering.boundary(ops)
        values = [*self.inputs, *(each for op in ops for each in op.returned)]
        slots = {value: Slot(at) for at, value in enumerate(values)}
        calls = tuple(
            _Call(op.definition.name, lowering.Template(mapped(op.arguments(), Value, slots.get)))
            for op in ops
        )
        kept = tuple(slots[each].position for each in self.outputs)
        self._form = calls, kept, tuple(each._type for each in self.inputs)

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
        warn(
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
    steps = [(_kernel(name), tuple(arguments)) for name, arguments in calls]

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


def _kernel(name: str) -> Callable[..., Any]:
    return _gradient_of(OPS[_FORWARD_OF[name]]) if name in _FORWARD_OF else OPS[name].kernel


def _gradient_of(forward: Op) -> Callable[..., Any]:
    """The kernel of `untaping.backward_of`, in a form that PyTorch can trace."""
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
