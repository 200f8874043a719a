"""`paddle.distributed.stream`: the collectives, with one tensor allowed in place of a list.

That tensor holds the ranks' parts along its first axis. `use_calc_stream` changes no result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from oarlock.core.processes import Group, checked_group
from oarlock.core.tensor import Tensor
from oarlock.distributed import collectives
from oarlock.distributed.collectives import ReduceOp, Task

__all__ = [
    "all_gather",
    "all_reduce",
    "alltoall",
    "alltoall_single",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
]

_Parts = Tensor | list[Tensor]


def _streamed(call: Callable[..., Task | None]) -> Callable[..., Task | None]:
    """Gives `call` a last argument, `use_calc_stream`, by position or by keyword."""
    count = call.__code__.co_argcount

    @functools.wraps(call)
    def streamed(*args: Any, use_calc_stream: bool = False, **kwargs: Any) -> Task | None:
        return call(*(args[:count] if len(args) == count + 1 else args), **kwargs)

    return streamed


def _listed(parts: Any, group: Group | None, like: Tensor | None = None) -> Any:
    """Views of a tensor's parts, so that what is written to them reaches it."""
    if not isinstance(parts, Tensor):
        return parts
    count = checked_group(group).nranks
    shape = [parts.shape[0] // count, *parts.shape[1:]] if like is None else like.shape
    fits = like is None or (parts.size == count * like.size and parts.dtype is like.dtype)
    if not fits or parts.shape[0] % count or not parts.is_contiguous():
        raise ValueError(
            f"expected a contiguous tensor with {count} parts of shape {list(shape)} and their "
            f"dtype, got {parts.dtype} of shape {list(parts.shape)}"
        )
    return parts.detach().reshape([count, *shape]).unbind()


all_reduce = _streamed(collectives.all_reduce)
broadcast = _streamed(collectives.broadcast)
gather = _streamed(collectives.gather)
send = _streamed(collectives.send)
recv = _streamed(collectives.recv)


@_streamed
def reduce(
    tensor: Tensor,
    dst: int = 0,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """`distributed.reduce`, to rank 0 by default."""
    return collectives.reduce(tensor, dst, op, group, sync_op)


@_streamed
def all_gather(
    tensor_or_tensor_list: _Parts, tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Puts every rank's `tensor` in a list, or one after another in a contiguous tensor."""
    parts = _listed(tensor_or_tensor_list, group, tensor)
    return collectives.all_gather(parts, tensor, group, sync_op)


@_streamed
def scatter(
    tensor: Tensor,
    tensor_or_tensor_list: _Parts | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Replaces each rank's `tensor` by its part of `src`'s list or tensor."""
    parts = _listed(tensor_or_tensor_list, group, tensor)
    return collectives.scatter(tensor, parts, src, group, sync_op)


@_streamed
def reduce_scatter(
    tensor: Tensor,
    tensor_or_tensor_list: _Parts,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Replaces each rank's `tensor` by the reduction of its part of everyone's list or tensor."""
    parts = _listed(tensor_or_tensor_list, group, tensor)
    return collectives.reduce_scatter(tensor, parts, op, group, sync_op)


@_streamed
def alltoall(
    out_tensor_or_tensor_list: _Parts,
    in_tensor_or_tensor_list: _Parts,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Sends each rank its part of the input, and makes theirs the parts of the output."""
    sent = _listed(in_tensor_or_tensor_list, group)
    received = _listed(out_tensor_or_tensor_list, group, sent[0])
    return collectives.alltoall(received, sent, group, sync_op)


@_streamed
def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    out_split_sizes: Sequence[int] | None = None,
    in_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Unlike `distributed.alltoall_single`, it takes the output's sizes first."""
    sizes = (in_split_sizes, out_split_sizes)
    return collectives.alltoall_single(out_tensor, in_tensor, *sizes, group, sync_op)
