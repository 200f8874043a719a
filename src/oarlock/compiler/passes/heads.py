"""Makes one op of a linear layer, its cross-entropy and the gradients of both.

Its recipe takes a few rows at a time, so the logits never exist in full.
"""

from __future__ import annotations

from typing import Any

from oarlock.compiler.lowering import NAMING, is_covered
from oarlock.core.op import OPS
from oarlock.fusion.backend import Backend
from oarlock.ir import Block, Operation, Value
from oarlock.ir.operation import Outcome

_LOSS, LINEAR_LOSS = OPS["cross_entropy_with_softmax"], OPS["linear_cross_entropy"]


def fuse_heads(backend: Backend, block: Block) -> None:
    for op in block.ops:
        if op.definition is _LOSS.backward and not op.is_taped:
            _fuse(backend, block, op)


def _fuse(backend: Backend, block: Block, of_logits: Operation) -> None:
    seed, _, logits, *options = of_logits.arguments()
    losses = [each for each in logits.all_used_ops() if each is not of_logits]
    if not logits.is_computed or len(losses) > 1 or not all(_is_pair(x, of_logits) for x in losses):
        return
    # Nothing may have wanted the loss itself.
    loss = losses[0] if losses else of_logits
    before, after = [logits.maker], [_only_reader(of_logits.returned[0])]
    while _keeps_rows(before[0]) and _only_reader(before[0].inputs[0]):
        before.insert(0, before[0].inputs[0].maker)
    while after[-1] is not None and _keeps_rows(after[-1]):
        after.append(_only_reader(after[-1].returned[0]))
    layer, backward = _as_linear(before[0]), after[-1]
    if layer is None or backward is None or backward.definition.name != "linear_backward":
        return
    _, x, weight, wanted, is_transposed = backward.arguments()
    if x is not layer[0] or weight is not layer[1] or is_transposed != layer[3]:
        return

    arguments, results = [seed, wanted, *layer, *options], [seed, *backward.returned]
    early = _makers_after(loss, seed)
    if any(op.is_taped for op in (*before, loss, *after) if op is not None):
        return
    if early is None or not is_covered(backend, LINEAR_LOSS, arguments, results):
        return
    for op in early:
        block.unlink(op)
        block.link(op, loss)
    outcome = Outcome(tuple(x.ir_type for x in results), tuple(x.stops_flow for x in results), list)
    fused = block.insert(Operation(LINEAR_LOSS, arguments, outcome, loss.origin), before=loss)
    for op in losses:
        op.returned[0].replace_all_uses_with(fused.returned[0])
    for old, new in zip(backward.returned, fused.returned[1:], strict=True):
        old.replace_all_uses_with(new)
    for op in reversed([*before, *losses, of_logits, *after]):
        block.remove_op(op)


def _is_pair(loss: Operation, gradient: Operation) -> bool:
    """Whether the two are of one call, and so have the same labels and options."""
    is_same = all(a is b for a, b in zip(loss.inputs, gradient.inputs[1:], strict=False))
    return loss.definition is _LOSS and is_same and loss.template[2:] == gradient.template[4:]


def _only_reader(value: Value) -> Operation | None:
    return value.all_used_ops()[0] if len(value.uses) == 1 else None


def _keeps_rows(op: Operation) -> bool:
    is_reshape = op.definition.name in ("reshape", "flatten")
    return is_reshape and op.inputs[0].shape[-1:] == op.returned[0].shape[-1:]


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
    ops = point.as_block().ops
    needed, found = {value}, []
    for op in reversed(ops[ops.index(point) :]):
        if not needed.isdisjoint(op.results()):
            if op is point or not (op.is_repeatable or op.definition in NAMING):
                return None
            found.append(op)
            needed.update(op.inputs)
    return found[::-1]
