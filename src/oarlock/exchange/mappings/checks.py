"""Assertions."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.exchange.signatures import (
    I64,
    Str,
    Tensors,
    paddle_op,
    writes,
)


@paddle_op("assert")
def _assert(
    cond: Tensor,
    data: Tensors = (),
    *,
    summarize: I64 = -1,
    oarlock_error: Str = "AssertionError",
    oarlock_message: Str = "an assertion in the model failed",
) -> None:
    ops.require(cond, oarlock_error, oarlock_message)


writes("switch_stream")(lambda tracker, stream: None)  # A file has one generator.
writes("require")(lambda holds, *report: _assert(holds.all(), [holds.all()], -1, *report))
