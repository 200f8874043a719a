"""Collectives on plain tensors of any dtype and layout, which the backends alone do not take.

Contents travel as bytes, and sums are made in a wide type and rounded once.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.distributed as dist

from oarlock.core import deferred_errors
from oarlock.core.dtypes import wide_type
from oarlock.core.processes import Group
from oarlock.kernels.transcripts import received

REDUCTIONS = ("sum", "max", "min", "product", "mean")


def as_bytes(x: torch.Tensor) -> torch.Tensor:
    """Flat. It is `x`'s own memory if that is contiguous."""
    flat = x.detach().resolve_conj().reshape(-1)
    return (flat if flat.stride() == (1,) else torch.cat([flat])).view(torch.uint8)


def bytes_for(x: torch.Tensor, copies: int = 1) -> torch.Tensor:
    """Room for `copies` tensors like `x`."""
    return x.new_empty(copies * x.numel() * x.itemsize, dtype=torch.uint8)


def from_bytes(raw: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The reverse of `as_bytes`, with the shape and dtype of `like`."""
    # The copy aligns the bytes for their type.
    aligned = raw if raw.storage_offset() % like.itemsize == 0 else raw.clone()
    return aligned.view(like.dtype).view(like.shape)


def summand(x: torch.Tensor) -> torch.Tensor:
    """A contiguous copy, in a type that every backend reduces without losing bits on the way."""
    dtype = torch.int32 if x.dtype in (torch.bool, torch.int16) else wide_type(x.dtype)
    return x.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)


def backend_reduction(reduction: str) -> dist.ReduceOp.RedOpType:
    return getattr(dist.ReduceOp, "SUM" if reduction == "mean" else reduction.upper())


def finished(total: torch.Tensor, reduction: str, group: Group) -> torch.Tensor:
    """The result of a reduction, from what the backend made. It may overwrite `total`."""
    return total.div_(group.nranks) if reduction == "mean" else total


def reduced(x: torch.Tensor, reduction: str, group: Group) -> torch.Tensor:
    """Every rank's `x`, combined, in the type of its `summand`."""
    total = summand(x)
    how = backend_reduction(reduction)
    received(total, lambda: dist.all_reduce(total, how, group.process_group))
    return finished(total, reduction, group)


def share_failures(device: torch.device, group: Group) -> None:
    """An unread error on one rank spoils the gradients of all, so all must skip their steps."""
    if deferred_errors.is_deferred(device):
        own = deferred_errors.failure_flag(device)
        message = "another rank has found a bad value, such as an id out of range"
        deferred_errors.require(reduced(own, "max", group) <= own, RuntimeError, message)


def gathered(x: torch.Tensor, group: Group) -> torch.Tensor:
    """Each rank's `x`, along a new first axis."""
    raw = bytes_for(x, group.nranks)
    parts = list(raw.view(group.nranks, -1))
    received(raw, lambda: dist.all_gather(parts, as_bytes(x), group.process_group))
    return raw.view(x.dtype).view(group.nranks, *x.shape)


def broadcast_together(tensors: Sequence[torch.Tensor], source: int, group: Group) -> None:
    """Overwrites the tensors with those of the rank at `source`, in one message."""
    if not tensors:
        return
    sizes = [each.numel() * each.itemsize for each in tensors]
    if group.rank == source:
        raw = torch.cat([*map(as_bytes, tensors)])
    else:
        raw = tensors[0].new_empty(sum(sizes), dtype=torch.uint8)
    received(raw, lambda: dist.broadcast(raw, group.ranks[source], group.process_group))
    if group.rank != source:
        for each, part in zip(tensors, raw.split(sizes), strict=True):
            each.detach().copy_(from_bytes(part, each))


class Averaging:
    """The mean of dense gradients over a group, under way in one message. None counts as zeros.

    With an `owner`, only the rank at that place gets it, and a lone gradient may be overwritten.
    """

    def __init__(
        self,
        grads: Sequence[torch.Tensor | None],
        likes: Sequence[torch.Tensor],
        group: Group,
        takes_side_lane: bool,
        owner: int | None = None,
    ) -> None:
        # The message's type goes by the parameters, as the gradients' may differ among ranks.
        sizes = [each.numel() for each in likes]
        is_double = any(each.dtype in (torch.float64, torch.complex128) for each in likes)
        dtype = torch.float64 if is_double else torch.float32
        if any(each.is_complex() for each in likes):
            dtype = dtype.to_complex()
        lone = grads[0] if owner is not None and len(grads) == 1 else None
        if lone is not None and lone.dtype is dtype and _fills_its_memory(lone):
            flat = lone.view(-1)
        else:
            flat = likes[0].new_empty(sum(sizes), dtype=dtype)
        self._means = [
            part.view(like.shape) for part, like in zip(flat.split(sizes), likes, strict=True)
        ]
        # Dividing first keeps a sum from overflowing where the mean does not.
        for mean, grad in zip(self._means, grads, strict=True):
            if grad is None:
                mean.zero_()
            elif grad.dtype is dtype and not grad.is_sparse:
                torch.div(grad.detach(), group.nranks, out=mean)
            else:
                mean.copy_(grad.detach().to(dtype).to_dense()).div_(group.nranks)
        self._are_real = [not each.is_complex() for each in likes]
        lane = group.side_lane if takes_side_lane else group.process_group
        if owner is None:
            self._work = dist.all_reduce(flat, group=lane, async_op=True)
        else:
            self._work = dist.reduce(flat, group.ranks[owner], group=lane, async_op=True)

    def means(self) -> list[torch.Tensor]:
        self._work.wait()
        pairs = zip(self._means, self._are_real, strict=True)
        return [mean.real if is_real else mean for mean, is_real in pairs]


def _fills_its_memory(x: torch.Tensor) -> bool:
    return x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()


def sparse_mean(grad: torch.Tensor | None, like: torch.Tensor, group: Group) -> torch.Tensor:
    """The mean of sparse gradients, in a wide type, holding the rows that any rank has."""
    dtype = wide_type(like.dtype)
    if grad is None:
        rows = like.new_empty(0, dtype=torch.int64)
        values = like.new_empty((0, *like.shape[1:]), dtype=dtype)
    else:
        grad = grad.detach().to(dtype).coalesce()
        rows, values = grad.indices()[0], grad.values() / group.nranks
    counts = gathered(torch.tensor(len(rows), device="cpu"), group).tolist()

    def from_all(x: torch.Tensor) -> torch.Tensor:
        padded = torch.cat([x, x.new_zeros(max(1, *counts) - len(x), *x.shape[1:])])
        return torch.cat(
            [part[:n] for part, n in zip(gathered(padded, group), counts, strict=True)]
        )

    joined = torch.sparse_coo_tensor(
        from_all(rows)[None], from_all(values), like.shape, check_invariants=False
    )
    return joined.coalesce()


def in_buckets(
    tensors: Sequence[torch.Tensor], first_bytes: float, most_bytes: float
) -> list[list[int]]:
    """The tensors' positions, in runs that end on reaching a size or before another device."""
    buckets: list[list[int]] = []
    room, device = 0.0, None
    for position, each in enumerate(tensors):
        if room <= 0 or each.device != device:
            room, device = most_bytes if buckets else first_bytes, each.device
            buckets.append([])
        buckets[-1].append(position)
        room -= each.numel() * max(each.itemsize, 4)
    return buckets
