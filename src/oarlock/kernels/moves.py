"""What the ranks that share a layer do with its activations, and with their gradients.

Every move but `keep` gives new memory, and a sum has the same bits on every rank.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from oarlock.core.dtypes import HALF_TYPES, wide_type
from oarlock.core.gradient_sums import MOST_TERMS_IN_HALF
from oarlock.core.processes import Group
from oarlock.kernels.exchange import as_bytes, gathered
from oarlock.kernels.transcripts import received


def _is_local(x: torch.Tensor, group: Group) -> bool:
    return x.is_meta or group.nranks == 1


def _copy(x: torch.Tensor) -> torch.Tensor:
    return x.clone(memory_format=torch.contiguous_format)


def _parts(x: torch.Tensor, axis: int, group: Group) -> torch.Tensor:
    """Each rank's part of `x`, along a new first axis."""
    length, left = divmod(x.shape[axis], group.nranks)
    if left and not x.is_meta:  # A size that is not known yet has a stand-in.
        raise ValueError(
            f"axis {axis} of a tensor of shape {list(x.shape)} cannot be shared equally among "
            f"{group.nranks} ranks"
        )
    whole = x.narrow(axis, 0, length * group.nranks)
    return whole.unflatten(axis, (group.nranks, length)).movedim(axis, 0)


def _split(x: torch.Tensor, axis: int, group: Group) -> torch.Tensor:
    return _copy(_parts(x, axis, group)[group.rank])


def _join(x: torch.Tensor, axis: int, group: Group) -> torch.Tensor:
    parts = torch.stack([x] * group.nranks) if _is_local(x, group) else gathered(x, group)
    return parts.movedim(0, axis).flatten(axis, axis + 1).contiguous()


def _sum_and_split(x: torch.Tensor, axis: int, group: Group) -> torch.Tensor:
    """The terms travel as narrow as they are, and their receiver adds them wide."""
    if _is_local(x, group):
        return _split(x, axis, group)
    sent = _parts(x, axis, group).contiguous()
    terms, total = torch.empty_like(sent), sent.new_empty(sent.shape[1:])

    def add_up() -> None:
        dist.all_to_all_single(as_bytes(terms), as_bytes(sent), group=group.process_group)
        total.copy_(terms.sum(0, dtype=wide_type(x.dtype)))

    return received(total, add_up)


def _sum(x: torch.Tensor, axis: int, group: Group) -> torch.Tensor:
    if _is_local(x, group):
        return _copy(x)
    if x.dtype in HALF_TYPES and group.nranks > MOST_TERMS_IN_HALF:
        # A backend's own sum would round after each rank. This sends no more than it does.
        flat = torch.nn.functional.pad(x.reshape(-1), (0, -x.numel() % group.nranks))
        return _join(_sum_and_split(flat, 0, group), 0, group)[: x.numel()].view(x.shape)
    total = _copy(x)
    return received(total, lambda: dist.all_reduce(total, group=group.process_group))


_MOVES: dict[str, Callable[[torch.Tensor, int, Group], torch.Tensor]] = {
    "sum": _sum,
    "join": _join,
    "split": _split,
    "sum_and_split": _sum_and_split,
}


class Move(torch.autograd.Function):
    """Makes the move `forth`, and gives gradients the move `back`."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, forth: str, back: str, axis: int, group: Group) -> Any:
        ctx.reverse = (back, forth, axis, group)
        # Autograd would forbid writes to a result that views a buffer.
        return x.view_as(x) if forth == "keep" else _MOVES[forth](x, axis, group).detach()

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> Any:
        return Move.apply(grad, *ctx.reverse), None, None, None, None
