"""Collectives on tensors.

`src` and `dst` are global ranks. A process outside the group does nothing, and gets None. Results
are written in place, unseen by autograd. With `sync_op=False` they are there after `task.wait()`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from oarlock import ops
from oarlock.core.access import unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.processes import Group, checked_group
from oarlock.core.row_major import settled
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed.checks import checked_list, checked_peer, position_of, require_eager
from oarlock.kernels import agreement
from oarlock.kernels.exchange import (
    REDUCTIONS,
    as_bytes,
    backend_reduction,
    bytes_for,
    finished,
    from_bytes,
    summand,
)
from oarlock.ops.collectives import new_receipt

_Action: TypeAlias = Callable[[], object]


class ReduceOp:
    """How `all_reduce`, `reduce` and `reduce_scatter` combine the ranks' values."""

    # Positions in `REDUCTIONS`.
    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


def _nothing() -> None:
    pass


class Task:
    """A collective that may still be under way."""

    def __init__(
        self, work: Any = None, deliver: _Action = _nothing, check: _Action = _nothing
    ) -> None:
        self._work, self._deliver, self._check = work, deliver, check

    def wait(self) -> bool:
        """Returns once the results are in place."""
        self._check()
        if self._work is not None:
            self._work.wait()
        self._deliver()
        self._work, self._deliver, self._check = None, _nothing, _nothing
        return True

    synchronize = wait

    def is_completed(self) -> bool:
        """Whether it has ended. If it has, the results are in place.

        Do not poll it in a loop: Gloo ends `send`, `recv` and `reduce_scatter` only in `wait`.
        """
        return (self._work is None or self._work.is_completed()) and self.wait()


def _task(work: Any, deliver: _Action, sync_op: bool, check: _Action = _nothing) -> Task:
    task = Task(work, deliver, check)
    if sync_op:
        task.wait()
    return task


def _compared(
    what: str, data: torch.Tensor, group: Group, sync_op: bool, counts: Sequence[int] = ()
) -> _Action:
    """Raises if the ranks' tensors differ. Without `sync_op`, it leaves that to the task."""
    check = agreement.comparison(what, data, group, counts)
    if sync_op:
        check()
    return _nothing if sync_op else check


def _compare_in_any_mode(what: str, tensor: Any, group: Group) -> None:
    if group.nranks > 1:
        ops.check_alike(_dense(tensor), new_receipt(), what, group.id)


# Arguments and results


def _dense(tensor: Any) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"a collective takes a Tensor, got {type(tensor).__name__}")
    if tensor.is_selected_rows():
        raise TypeError("a collective cannot take a sparse gradient: call to_dense() first")
    return tensor


def _data(what: str, tensor: Any) -> torch.Tensor:
    require_eager(what)
    return settled(unwrap(_dense(tensor))).detach()


def _parts_like(what: str, tensors: Any, like: torch.Tensor, group: Group) -> list[torch.Tensor]:
    listed = list(tensors) if isinstance(tensors, tuple) else tensors
    parts = [_data(what, each) for each in checked_list("tensor_list", listed, group.nranks)]
    if any(each.shape != like.shape or each.dtype is not like.dtype for each in parts):
        raise ValueError(f"{what} needs tensors of one dtype and the shape {list(like.shape)}")
    return parts


def _reduction(op: Any, tensor: Tensor) -> str:
    if isinstance(op, bool) or op not in range(len(REDUCTIONS)):
        raise ValueError(f"op must be a ReduceOp, such as ReduceOp.SUM, got {op!r}")
    data = unwrap(_dense(tensor))
    if op == ReduceOp.AVG and not (data.is_floating_point() or data.is_complex()):
        raise TypeError(f"ReduceOp.AVG needs a floating tensor, got {tensor.dtype}")
    return REDUCTIONS[op]


def _refill(tensor_list: list[Tensor], raw: torch.Tensor, like: torch.Tensor, count: int) -> None:
    _hand_out(tensor_list, [wrap(from_bytes(each, like)) for each in raw.view(count, -1)])


def _hand_out(tensor_list: list[Tensor], results: Sequence[Tensor]) -> None:
    """Tensors that the list held for the purpose are written to as well."""
    if len(tensor_list) == len(results):
        for old, new in zip(tensor_list, results, strict=True):
            if isinstance(old, Tensor) and (old.shape, old.dtype) == (new.shape, new.dtype):
                active_mode().overwrite(old, new)
    tensor_list[:] = results


# Everyone gets the result


def all_reduce(
    tensor: Tensor, op: int = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replaces `tensor` by its reduction over the group. Half values are summed in float32."""
    group, reduction = checked_group(group), _reduction(op, tensor)
    if not group.is_member():
        return None
    if sync_op or group.nranks == 1:
        _compare_in_any_mode("all_reduce", tensor, group)
        ops.all_reduce_(tensor, new_receipt(), reduction, group.id)
        return Task()
    total = summand(data := _data("all_reduce with sync_op=False", tensor))
    check = agreement.comparison("all_reduce", data, group)
    work = dist.all_reduce(total, backend_reduction(reduction), group.process_group, async_op=True)
    return Task(work, lambda: data.copy_(finished(total, reduction, group)), check)


def broadcast(
    tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replaces `tensor` by `src`'s."""
    if not (group := checked_group(group)).is_member():
        return None
    source = position_of("src", src, group)
    if sync_op or group.nranks == 1:
        _compare_in_any_mode("broadcast", tensor, group)
        ops.broadcast_([_dense(tensor)], new_receipt(), source, group.id)
        return Task()
    raw = as_bytes(data := _data("broadcast with sync_op=False", tensor)).clone()
    check = agreement.comparison("broadcast", data, group)
    work = dist.broadcast(raw, src, group.process_group, async_op=True)
    if group.rank == source:
        return Task(work, check=check)
    return Task(work, lambda: data.copy_(from_bytes(raw, data)), check)


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Makes `tensor_list` hold every rank's `tensor`. They must have one shape and dtype."""
    checked_list("tensor_list", tensor_list)
    if not (group := checked_group(group)).is_member():
        return None
    if sync_op or group.nranks == 1:
        _compare_in_any_mode("all_gather", tensor, group)
        _hand_out(tensor_list, ops.all_gather(_dense(tensor), new_receipt(), group.id).unbind())
        return Task()
    raw = bytes_for(data := _data("all_gather with sync_op=False", tensor), group.nranks)
    parts = list(raw.view(group.nranks, -1))
    check = agreement.comparison("all_gather", data, group)
    work = dist.all_gather(parts, as_bytes(data), group.process_group, async_op=True)
    return Task(work, lambda: _refill(tensor_list, raw, data, group.nranks), check)


def barrier(group: Group | None = None) -> None:
    """Returns once every rank of the group has called it."""
    if (group := checked_group(group)).is_member() and group.nranks > 1:
        require_eager("barrier")
        dist.barrier(group.process_group)


def wait(tensor: Tensor, group: Group | None = None, use_calc_stream: bool = True) -> None:
    """Waits for the device that `tensor` is on. For `sync_op=False`, call the task's `wait`."""
    if (device := _data("wait", tensor).device).type not in ("cpu", "meta"):
        torch.accelerator.synchronize(device)


# One rank gets it, or each its part


def reduce(
    tensor: Tensor,
    dst: int,
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Replaces `dst`'s tensor by the reduction over the group. The others' stay as they are."""
    group, reduction = checked_group(group), _reduction(op, tensor)
    if not group.is_member():
        return None
    is_target, work = position_of("dst", dst, group) == group.rank, None
    total = summand(data := _data("reduce", tensor))
    check = _compared("reduce", data, group, sync_op)
    if group.nranks > 1:
        work = dist.reduce(total, dst, backend_reduction(reduction), group.process_group, True)
    if not is_target:
        return _task(work, _nothing, sync_op, check)
    return _task(work, lambda: data.copy_(finished(total, reduction, group)), sync_op, check)


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Makes `dst`'s `gather_list` hold every rank's `tensor`."""
    if not (group := checked_group(group)).is_member():
        return None
    data = _data("gather", tensor)
    is_target = position_of("dst", dst, group) == group.rank
    results = checked_list("gather_list", gather_list) if is_target else []
    check = _compared("gather", data, group, sync_op)
    if not is_target:
        work = dist.gather(as_bytes(data), None, dst, group.process_group, async_op=True)
        return _task(work, _nothing, sync_op, check)
    raw, work = as_bytes(data).repeat(group.nranks), None
    if group.nranks > 1:
        parts = list(raw.view(group.nranks, -1))
        work = dist.gather(as_bytes(data), parts, dst, group.process_group, async_op=True)
    return _task(work, lambda: _refill(results, raw, data, group.nranks), sync_op, check)


def scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor] | None = None,
    src: int = 0,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Replaces each rank's `tensor` by its item of `src`'s `tensor_list`."""
    if not (group := checked_group(group)).is_member():
        return None
    data, parts, work = _data("scatter", tensor), None, None
    if position_of("src", src, group) == group.rank:
        parts = [*map(as_bytes, _parts_like("scatter", tensor_list, data, group))]
    raw = bytes_for(data) if parts is None else parts[group.rank].clone()
    check = _compared("scatter", data, group, sync_op)
    if group.nranks > 1:
        work = dist.scatter(raw, parts, src, group.process_group, async_op=True)
    return _task(work, lambda: data.copy_(from_bytes(raw, data)), sync_op, check)


def reduce_scatter(
    tensor: Tensor,
    tensor_list: Sequence[Tensor],
    op: int = ReduceOp.SUM,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Replaces each rank's `tensor` by the reduction of its item in everyone's `tensor_list`."""
    group, reduction = checked_group(group), _reduction(op, tensor)
    if not group.is_member():
        return None
    data, work = _data("reduce_scatter", tensor), None
    parts = [summand(x).view(-1) for x in _parts_like("reduce_scatter", tensor_list, data, group)]
    total, check = parts[group.rank].clone(), _compared("reduce_scatter", data, group, sync_op)
    if group.nranks > 1:
        how = backend_reduction(reduction)
        work = dist.reduce_scatter(total, parts, how, group.process_group, async_op=True)
    return _task(
        work, lambda: data.copy_(finished(total, reduction, group).view(data.shape)), sync_op, check
    )


def alltoall(
    out_tensor_list: list[Tensor],
    in_tensor_list: Sequence[Tensor],
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """Sends each rank its item of `in_tensor_list`, and puts theirs in `out_tensor_list`."""
    checked_list("out_tensor_list", out_tensor_list)
    if not (group := checked_group(group)).is_member():
        return None
    listed = checked_list("in_tensor_list", list(in_tensor_list), group.nranks)
    like, work = _data("alltoall", listed[0]), None
    sent = torch.cat([*map(as_bytes, _parts_like("alltoall", listed, like, group))])
    raw, check = sent.clone(), _compared("alltoall", like, group, sync_op)
    if group.nranks > 1:
        work = dist.all_to_all_single(raw, sent, group=group.process_group, async_op=True)
    return _task(work, lambda: _refill(out_tensor_list, raw, like, group.nranks), sync_op, check)


def alltoall_single(
    out_tensor: Tensor,
    in_tensor: Tensor,
    in_split_sizes: Sequence[int] | None = None,
    out_split_sizes: Sequence[int] | None = None,
    group: Group | None = None,
    sync_op: bool = True,
) -> Task | None:
    """`alltoall` on the parts of two tensors along their first axes, which are equal by default."""
    if not (group := checked_group(group)).is_member():
        return None
    target, source = _data("alltoall_single", out_tensor), _data("alltoall_single", in_tensor)
    if target.dtype is not source.dtype:
        raise TypeError(f"out_tensor is {out_tensor.dtype}, but in_tensor is {in_tensor.dtype}")
    out_bytes = _split_bytes(target, out_split_sizes, group)
    in_bytes = _split_bytes(source, in_split_sizes, group)
    if out_bytes[group.rank] != in_bytes[group.rank]:
        raise ValueError("this rank's own parts of out_tensor and in_tensor differ in size")
    counts = [each // source.itemsize for each in in_bytes + out_bytes]
    check = _compared("alltoall_single", source, group, sync_op, counts)
    raw, work = as_bytes(source).clone(), None
    if group.nranks > 1:
        sent, raw = raw, bytes_for(target)
        work = dist.all_to_all_single(raw, sent, out_bytes, in_bytes, group.process_group, True)
    return _task(work, lambda: target.copy_(from_bytes(raw, target)), sync_op, check)


def _split_bytes(x: torch.Tensor, sizes: Sequence[int] | None, group: Group) -> list[int]:
    rows = len(x) if x.ndim else -1
    sizes = list(sizes or [rows // group.nranks] * group.nranks)
    if len(sizes) != group.nranks or sum(sizes) != rows or min(sizes) < 0:
        raise ValueError(
            f"cannot split shape {list(x.shape)} into {sizes} for {group.nranks} ranks"
        )
    return [each * x.shape[1:].numel() * x.itemsize for each in sizes]


# From one rank to another


def send(
    tensor: Tensor, dst: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Sends `tensor` to `dst`, which must `recv` it. Do not write to it until the task ends."""
    if not (group := checked_group(group)).is_member():
        return None
    raw = agreement.parcel(_data("send", tensor))
    work = dist.isend(raw, checked_peer("dst", dst, group), group.process_group)
    return _task(work, _nothing, sync_op)


def recv(
    tensor: Tensor, src: int = 0, group: Group | None = None, sync_op: bool = True
) -> Task | None:
    """Replaces `tensor` by the one that `src` sends, which must have its shape and dtype."""
    if not (group := checked_group(group)).is_member():
        return None
    raw = agreement.room_for_parcel(data := _data("recv", tensor))
    work = dist.irecv(raw, checked_peer("src", src, group), group.process_group)
    return _task(work, lambda: agreement.unpack(raw, data, src), sync_op)


def isend(tensor: Tensor, dst: int, group: Group | None = None) -> Task | None:
    """`send` with `sync_op=False`."""
    return send(tensor, dst, group, sync_op=False)


def irecv(tensor: Tensor, src: int | None = None, group: Group | None = None) -> Task | None:
    """`recv` with `sync_op=False`. Unlike in Paddle, `src` must be given."""
    if src is None:
        raise NotImplementedError("irecv needs a src: it cannot wait for any rank")
    return recv(tensor, src, group, sync_op=False)


@dataclass
class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    op: Callable[..., Task | None]
    tensor: Tensor
    peer: int
    group: Group | None = None


def batch_isend_irecv(p2p_op_list: Sequence[P2POp]) -> list[Task]:
    """Starts the transfers together, so that ranks which send to each other do not block."""
    batch, received = [], []
    for each in p2p_op_list:
        if each.op not in (isend, irecv):
            raise ValueError(f"a P2POp's op must be isend or irecv, got {each.op!r}")
        group, data = checked_group(each.group), _data("batch_isend_irecv", each.tensor)
        if not group.is_member():
            continue
        peer = checked_peer("peer", each.peer, group)
        if each.op is isend:
            batch.append(dist.P2POp(dist.isend, agreement.parcel(data), peer, group.process_group))
        else:
            raw = agreement.room_for_parcel(data)
            batch.append(dist.P2POp(dist.irecv, raw, peer, group.process_group))
            received.append((raw, data, peer))
    works = dist.batch_isend_irecv(batch) if batch else []

    def deliver() -> None:
        for work in works:
            work.wait()
        for raw, data, peer in received:
            agreement.unpack(raw, data, peer)

    return [Task(None, deliver)] * len(batch)
