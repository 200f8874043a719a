"""The ops of tensor parallelism, under Paddle's names. A `group` of None is the whole job."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.processes import Group, checked_group
from oarlock.core.tensor import Tensor
from oarlock.distributed.collectives import ReduceOp
from oarlock.nn import functional


def moved(x: Tensor, forth: str, back: str, axis: int, group: Group | None) -> Any:
    """`x` after one of the moves of `ops.across_ranks`, or None outside the group."""
    if not isinstance(x, Tensor):
        raise TypeError(f"a collective takes a Tensor, got {type(x).__name__}")
    if not (group := checked_group(group)).is_member():
        return None
    if group.nranks == 1:
        return x
    if forth == "keep":
        return ops.shared_input(x, group.id)
    if forth != "sum":
        if not -x.ndim <= axis < x.ndim:
            raise ValueError(f"a tensor of shape {list(x.shape)} has no axis {axis} to share")
        axis %= x.ndim
    return ops.across_ranks(x, forth, back, axis, group.id)


def _c_identity(
    tensor: Tensor, group: Group | None = None, skip_c_identity_dynamic: bool = False
) -> Tensor:
    """`tensor` itself. Its gradient is the sum of the ranks'."""
    return moved(tensor, "keep", "sum", 0, group)


def _mp_allreduce(
    tensor: Tensor,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    use_calc_stream: bool = True,
    use_model_parallel: bool = True,
    skip_c_identity_dynamic: bool = False,
) -> Tensor:
    """The sum of the ranks' tensors. Each gets the gradient of the sum as it is."""
    if op != ReduceOp.SUM:
        raise ValueError(f"op must be ReduceOp.SUM, got {op!r}")
    return moved(tensor, "sum", "keep", 0, group)


def _c_concat(tensor: Tensor, group: Group | None = None) -> Tensor:
    """The ranks' tensors, joined along the last axis. Each gets its part of the gradient."""
    return moved(tensor, "join", "split", -1, group)


def _c_split(tensor: Tensor, group: Group | None = None) -> Tensor:
    """This rank's part of the last axis. The gradient is the ranks', joined."""
    return moved(tensor, "split", "join", -1, group)


def _c_lookup_table(
    table: Tensor,
    index: Tensor,
    start_index: int = 0,
    vocab_size: int = -1,
    name: str | None = None,
) -> Tensor:
    """A lookup in the rows of a larger table from `start_index` on. Other ids give zeros."""
    rows = index - start_index
    is_own = (rows >= 0) & (rows < table.shape[0])
    # An id that no rank owns goes on to the lookup, which refuses it on all of them.
    is_valid = index >= 0 if vocab_size < 0 else (index >= 0) & (index < vocab_size)
    found = functional.embedding(ops.where(is_own, rows, index.masked_fill(is_valid, 0)), table)
    with casting(None):
        return found.masked_fill(~is_own.unsqueeze(-1), 0)


def _c_softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    group: Group | None = None,
    return_softmax: bool = False,
    ignore_index: int = -100,
) -> Any:
    """Each row's loss, with a last axis of 1, where the ranks share the classes in order.

    `return_softmax` adds this rank's part of the softmax, which passes no gradient.
    """
    if not (group := checked_group(group)).is_member():
        return None
    loss, log_divisor = ops.split_cross_entropy(logits, label, ignore_index, group.id)
    if not return_softmax:
        return loss
    with casting(None):
        wide = logits.detach().astype(log_divisor.dtype)
        return loss, (wide - log_divisor).exp().astype(loss.dtype)
