"""Makes one op of a linear layer, its cross-entropy and the gradients of both.

Its recipe takes a few rows at a time, so the logits never exist in full.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.compiler.lowering import NAMING, is_covered
from oarlock.compiler.passes.untaping import backward_of
from oarlock.core.op import OPS
from oarlock.ir import Block, Operation, Value
from oarlock.ir.operation import Outcome, split

_LOSS = OPS["cross_entropy_with_softmax"]


def _kernel(
    seed: torch.Tensor,
    wanted: Sequence[str],
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    is_transposed: bool,
    label: torch.Tensor,
    *options: Any,
) -> list[torch.Tensor]:
    logits = OPS["linear"].kernel(x, weight.mT if is_transposed else weight, bias)
    rows = logits.reshape(*label.shape, logits.size(-1))
    loss = _LOSS.kernel(rows, label, *options)
    (grad,) = backward_of(_LOSS).kernel(seed, ["logits"], rows, label, *options)
    backward = OPS["linear_backward"].kernel
    return [loss, *backward(grad.view(logits.shape), x, weight, wanted, is_transposed)]


_PARAMETERS = ("seed", "wanted", "x", "weight", "bias", "is_transposed", *_LOSS.parameters[1:])
LINEAR_LOSS = replace(_LOSS, name="linear_cross_entropy", kernel=_kernel, parameters=_PARAMETERS)


def fuse_heads(block: Block) -> None:
    for op in block.ops:
        if op.definition is backward_of(_LOSS):
            _fuse(block, op)


def _fuse(block: Block, of_logits: Operation) -> None:
    seed, _, logits, *options = of_logits.arguments()
    losses = [each for each in logits.all_used_ops() if each is not of_logits]
    if len(losses) != 1 or losses[0].definition is not _LOSS:
        return
    (loss,), before, after = losses, [logits._maker], [_only_reader(of_logits.returned[0])]
    while _keeps_rows(before[0]) and _only_reader(before[0]._operands[0]):
        before.insert(0, before[0]._operands[0]._maker)
    while after[-1] is not None and _keeps_rows(after[-1]):
        after.append(_only_reader(after[-1].returned[0]))
    layer, backward = _as_linear(before[0]), after[-1]
    if layer is None or backward is None or backward.definition.name != "linear_backward":
        return
    _, x, weight, wanted, is_transposed = backward.arguments()
    if x is not layer[0] or weight is not layer[1] or is_transposed != layer[3]:
        return

    arguments, results = [seed, wanted, *layer, *options], [*loss.returned, *backward.returned]
    early = _makers_after(loss, seed)
    if early is None or not is_covered(LINEAR_LOSS, *split(arguments), results):
        return
    for op in early:
        block._unlink(op)
        block._link(op, loss)
    outcome = Outcome(tuple(x._type for x in results), tuple(x._stops for x in results), list)
    fused = block._insert(Operation(LINEAR_LOSS, arguments, outcome, loss.origin), before=loss)
    for old, new in zip(results, fused.returned, strict=True):
        old.replace_all_uses_with(new)
    for op in reversed([*before, loss, of_logits, *after]):
        block.remove_op(op)


def _only_reader(value: Value) -> Operation | None:
    return value.all_used_ops()[0] if len(value._uses) == 1 else None


def _keeps_rows(op: Operation) -> bool:
    is_reshape = op.definition.name in ("reshape", "flatten")
    return is_reshape and op._operands[0].shape[-1:] == op.returned[0].shape[-1:]


def _as_linear(op: Operation) -> tuple[Any, ...] | None:
    """Its input, weight and bias, and whether the weight is transposed."""
    if op.definition.name == "linear":
        return *op.arguments(), False
    if op.definition.name == "matmul":
        x, weight, flips_x, flips_weight = op.arguments()
        return None if flips_x or weight.ndim != 2 else (x, weight, None, flips_weight)
    return None


def _makers_after(point: Operation, value: Value) -> list[Operation] | None:
    """The later ops that `value` needs, in order. None unless they could all run at `point`."""
    ops = point._as_block().ops
    needed, found = {value}, []
    for op in reversed(ops[ops.index(point) :]):
        if not needed.isdisjoint(op.results()):
            if op is point or not (op.is_repeatable or op.definition in NAMING):
                return None
            found.append(op)
            needed.update(op._operands)
    return found[::-1]
