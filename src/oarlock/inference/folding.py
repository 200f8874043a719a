"""Folds what is constant around a convolution into its weights: batch norms, scales, shifts and
parallel branches. Only float32 is folded, since half ops must round, and overflow, one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from oarlock.compiler.passes import rules
from oarlock.core import dtypes
from oarlock.core.op import OPS
from oarlock.ir import Block, Operation, TensorType, Value, builtin
from oarlock.ir.operation import Literal, Outcome
from oarlock.ops.padding_spec import per_axis, spatial_padding

_CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
_F64 = torch.float64


class _Affine(NamedTuple):
    """`x * scale + shift`, with a float64 number for each channel of images whose channels are
    first."""

    x: Value
    scale: torch.Tensor
    shift: torch.Tensor


class _Convolution(NamedTuple):
    """`op`'s, of `x` with this float64 weight and bias."""

    op: Operation
    x: Value
    weight: torch.Tensor
    bias: torch.Tensor

    @property
    def options(self) -> Sequence[Any]:
        return self.op.arguments()[2:]

    @property
    def padding(self) -> list[tuple[int, int]] | None:
        padding = self.options[1]
        return (
            None
            if isinstance(padding, str)
            else spatial_padding(padding, (1, 1), (), (), (), False)
        )

    @property
    def is_centred(self) -> bool:
        """Whether each window's middle is the cell that a window of one would read."""
        is_odd = all(each % 2 for each in self.weight.shape[2:])
        margins = [(each // 2,) * 2 for each in self.weight.shape[2:]]
        return is_odd and self.padding == margins and self.steps(2) == (1, 1)

    def steps(self, option: int) -> tuple[int, ...]:
        return per_axis(self.options[option], 2, "stride")

    def by_input(self, values: torch.Tensor) -> torch.Tensor:
        """One value for each input channel, lined up with the weight."""
        groups = values.view(self.options[3], 1, -1, 1, 1)
        return groups.expand(-1, len(self.weight) // len(groups), -1, -1, -1).flatten(0, 1)


def fold_into_convolutions(block: Block) -> None:
    """For a program whose weights are constants."""
    known: dict[Value, _Affine | _Convolution] = {}
    for op in block.ops:
        for at, version in zip(op.written, op.versions, strict=True):
            if uses_running_statistics(op):
                version.replace_all_uses_with(op.inputs[at])
        if len(op.returned) == 1 and _is_image(op.returned[0]):
            found = _convolution(op, known) or _scaled(op, known) or _sum(op, known)
            if found and all(each.float().isfinite().all() for each in found[-2:]):
                known[op.returned[0]] = found
    # From the end, so that only the last of a chain is written out.
    for op in reversed(block.ops):
        for value in (each for each in op.returned if each.uses):
            if isinstance(found := known.get(value), _Convolution):
                value.replace_all_uses_with(_written(found, op))
        if op.definition not in builtin.NAMED and rules.unused_op(op) is not None:
            block.remove_op(op)


def uses_running_statistics(op: Operation) -> bool:
    """Whether it is a batch norm that leaves them as they are."""
    if op.definition.name != "batch_norm_":
        return False
    training, *_, is_global = op.arguments()[5:]
    return bool(not training if is_global is None else is_global)


def _is_image(value: Value) -> bool:
    return value.ndim == 4 and value.dtype is dtypes.float32 and value.shape[1] > 0


def _contents(operand: Any) -> torch.Tensor | None:
    """Those of a number or a constant."""
    if not isinstance(operand, Value):
        return torch.tensor(operand, dtype=_F64) if isinstance(operand, int | float) else None
    is_constant = operand.is_defined_by(builtin.CONSTANT)
    return operand.maker.arguments()[0].data.to("cpu", _F64) if is_constant else None


def _convolution(op: Operation, known: dict[Value, Any]) -> _Convolution | None:
    if op.definition.name not in _CONVOLUTIONS or len(op.inputs) != 2 or op.arguments()[-1]:
        return None
    x, weight = op.inputs[0], _contents(op.inputs[1])
    if weight is None:
        return None
    found = _Convolution(op, x, weight, weight.new_zeros(len(weight)))
    before = known.get(x)
    # Padding is zero after the shift, and so not before it.
    if not (isinstance(before, _Affine) and len(x.uses) == 1 and found.padding == [(0, 0)] * 2):
        return found
    bias = (weight * found.by_input(before.shift)).sum((1, 2, 3))
    return _Convolution(op, before.x, weight * found.by_input(before.scale), bias)


def _scaled(op: Operation, known: dict[Value, Any]) -> _Affine | _Convolution | None:
    step = _affine_step(op)
    if step is None or not _is_image(step.x) or step.x.shape != op.returned[0].shape:
        return None
    before = known.get(step.x)
    if isinstance(before, _Convolution) and len(step.x.uses) == 1:
        weight = before.weight * step.scale.view(-1, 1, 1, 1)
        return before._replace(weight=weight, bias=before.bias * step.scale + step.shift)
    if isinstance(before, _Affine) and len(step.x.uses) == 1:
        return _Affine(before.x, before.scale * step.scale, before.shift * step.scale + step.shift)
    return step


def _affine_step(op: Operation) -> _Affine | None:
    name, arguments, channels = op.definition.name, op.arguments(), op.returned[0].shape[1]
    ones = torch.ones(channels, dtype=_F64)
    if name in ("add", "multiply"):
        for x, other in (arguments, arguments[::-1]):
            values = _contents(other)
            if isinstance(x, Value) and values is not None and _is_per_channel(values):
                values = values.flatten() * ones
                return _Affine(x, ones, values) if name == "add" else _Affine(x, values, 0 * ones)
    if not uses_running_statistics(op):
        return None
    x, mean, variance, weight, bias, _, _, epsilon, layout, _ = arguments
    vectors = mean, variance, 1 if weight is None else weight, 0 if bias is None else bias
    mean, variance, weight, bias = found = [*map(_contents, vectors)]
    if layout != "NCHW" or any(each is None for each in found):
        return None
    scale = weight / (variance + epsilon).sqrt()
    return _Affine(x, scale, bias - mean * scale)


def _is_per_channel(values: torch.Tensor) -> bool:
    return values.numel() == 1 or (values.ndim > 2 and values.numel() == values.size(-3))


def _sum(op: Operation, known: dict[Value, Any]) -> _Convolution | None:
    """Of two branches from one image, of which one is a convolution."""
    if op.definition.name != "add" or len(set(op.inputs)) != 2:
        return None
    branches = [known.get(x) if len(x.uses) == 1 else None for x in op.inputs]
    for first, other, value in zip(branches, branches[::-1], op.inputs[::-1], strict=True):
        if not (isinstance(first, _Convolution) and first.is_centred):
            continue
        if value is first.x:
            ones = torch.ones_like(first.bias)
            other = _Affine(value, ones, 0 * ones)
        if other is not None and other.x is first.x and (small := _as_weight(other, first)):
            (weight, bias), size = small, first.weight.shape
            margins = [(size[at] - weight.size(at)) // 2 for at in (3, 3, 2, 2)]
            if weight.shape[:2] == size[:2] and min(margins) >= 0:
                weight = first.weight + torch.nn.functional.pad(weight, margins)
                return first._replace(weight=weight, bias=first.bias + bias)
    return None


def _as_weight(
    branch: _Affine | _Convolution, like: _Convolution
) -> tuple[torch.Tensor, torch.Tensor] | None:
    if isinstance(branch, _Convolution):
        fits = branch.is_centred and branch.steps(0) == like.steps(0)
        return (branch.weight, branch.bias) if fits else None
    outputs, inputs = like.weight.shape[:2]
    if like.steps(0) != (1, 1) or not branch.x.shape[1] == outputs == len(branch.scale):
        return None
    diagonal = torch.eye(inputs, dtype=_F64).repeat(outputs // inputs, 1)
    return (diagonal * branch.scale[:, None])[..., None, None], branch.shift


def _written(found: _Convolution, last: Operation) -> Value:
    """Inserts its ops before `last`, whose result they give."""

    def inserted(op: Any, arguments: Sequence[Any], type_: TensorType) -> Value:
        operation = Operation(op, arguments, Outcome((type_,), (True,)), found.op.origin)
        return last.as_block().insert(operation, before=last).returned[0]

    def constant(values: torch.Tensor) -> Value:
        values = values.float().contiguous()
        return inserted(builtin.CONSTANT, [Literal(values)], TensorType.of(values))

    type_ = replace(last.returned[0].ir_type, layout=found.op.returned[0].ir_type.layout)
    result = inserted(found.op.definition, [found.x, constant(found.weight), *found.options], type_)
    if not found.bias.any():
        return result
    return inserted(OPS["add"], [result, constant(found.bias.view(-1, 1, 1))], type_)
