"""Parts each dropout into a draw, which needs no operand, and a pure op that applies it.

The draws then run ahead of a region, in their order, and the rest fuses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch

from oarlock.compiler.lowering import is_worth_fusing
from oarlock.core import dtypes
from oarlock.core.op import OPS, Effect
from oarlock.ir import Block, Operation, Value, builtin
from oarlock.ir.operation import Outcome
from oarlock.ir.types import TensorType
from oarlock.kernels.dropout import draw_kept, kept_share_factor
from oarlock.ops.attention import attend_keeping
from oarlock.ops.dropping import drawn_shape, keep

_DROPOUT, _ATTENTION = OPS["dropout"], OPS["flash_attn_with_dropout"]


def _draw(shape: Sequence[int], rate: float) -> torch.Tensor:
    return draw_kept(shape, rate, torch.device("cpu"))


DRAW = replace(_DROPOUT, name="draw_kept", kernel=_draw, parameters=("shape", "rate"))
KEEP = replace(
    DRAW, name="keep", kernel=keep, parameters=("x", "kept", "factor"), effect=Effect.PURE
)
ATTEND = replace(
    KEEP, name="attend_keeping", kernel=attend_keeping, parameters=(*_ATTENTION.parameters, "kept")
)


def separate_draws(block: Block) -> None:
    for op in block.ops:
        is_known = all(each._type.is_static for each in op._operands)
        if op.definition in (_DROPOUT, _ATTENTION) and is_known and is_worth_fusing(op._operands):
            (_part_dropout if op.definition is _DROPOUT else _part_attention)(op)


def _drawn(op: Operation, shape: Sequence[int], rate: float) -> Value:
    outcome = Outcome((TensorType(tuple(shape), dtypes.bool),), (True,))
    draw = Operation(DRAW, [list(shape), rate], outcome, op.origin)
    return op._as_block()._insert(draw, before=op).returned[0]


def _part_attention(op: Operation) -> None:
    query, key, *_, rate = arguments = op.arguments()
    batch, queries, heads, _ = query.shape
    op.definition = ATTEND
    op._set_arguments([*arguments, _drawn(op, [batch, heads, queries, key.shape[1]], rate)])


def _part_dropout(op: Operation) -> None:
    """Its gradient is the same op, on the seed."""
    x, rate, axes, upscale = op.arguments()
    readers = op.taped().all_used_ops() if op.is_taped else []
    if any(each.is_taped or not builtin.is_gradient(each.definition) for each in readers):
        return
    kept = _drawn(op, drawn_shape(x.shape, axes), rate)
    for each, source in [(op, x), *((reader, reader._operands[1]) for reader in readers)]:
        each.definition, each.container = KEEP, None
        each._set_arguments([source, kept, kept_share_factor(rate) if upscale else 1.0])
