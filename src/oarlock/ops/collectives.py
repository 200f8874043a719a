"""The collectives that a recording can hold.

Every rank must run each of them, even one that has no use for the result. So each writes to a
`receipt`, a piece of state that nothing reads, and no pass can then drop or merge it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch

from oarlock import ops
from oarlock.core.declare import internal_op
from oarlock.core.dispatch import active_mode
from oarlock.core.processes import group_with
from oarlock.core.tensor import Tensor
from oarlock.kernels import agreement, exchange
from oarlock.kernels.transcripts import is_running_again

# By number, since an op's attributes are plain values.
REDUCERS: WeakValueDictionary[int, Any] = WeakValueDictionary()


def new_receipt() -> Tensor:
    mode = active_mode()
    with mode.setup():
        return mode.state(ops.zeros([1], "int32"))


def is_local(receipt: torch.Tensor, group: int) -> bool:
    """Whether there is nobody to talk to, or only types are being worked out."""
    return receipt.is_meta or group_with(group).nranks == 1


@internal_op(writes=("receipt",), untracked=True)
def check_alike(x: torch.Tensor, receipt: torch.Tensor, what: str, group: int) -> None:
    """Raises on every rank unless their tensors could go through the collective `what`."""
    if not (is_local(receipt, group) or is_running_again()):
        agreement.comparison(what, x, group_with(group))()


@internal_op(writes=("x", "receipt"), untracked=True)
def all_reduce_(x: torch.Tensor, receipt: torch.Tensor, reduction: str, group: int) -> None:
    """Overwrites `x` with its sum, max, min, product or mean over the group."""
    if not is_local(receipt, group):
        x.detach().copy_(exchange.reduced(x, reduction, group_with(group)))


@internal_op(writes=("tensors", "receipt"), untracked=True)
def broadcast_(
    tensors: Sequence[torch.Tensor], receipt: torch.Tensor, source: int, group: int
) -> None:
    """Overwrites the tensors with those of the group's rank at `source`."""
    if not is_local(receipt, group):
        exchange.broadcast_together(tensors, source, group_with(group))


@internal_op(
    writes=("receipt",), untracked=True, sizes=lambda x, group: (group_with(group).nranks, *x.shape)
)
def all_gather(x: torch.Tensor, receipt: torch.Tensor, group: int) -> torch.Tensor:
    """Each rank's `x`, along a new first axis."""
    if is_local(receipt, group):
        return torch.stack([x.detach()] * group_with(group).nranks)
    return exchange.gathered(x, group_with(group))


@internal_op(writes=("grads", "receipt"), untracked=True)
def average_gradients_(
    grads: Sequence[torch.Tensor | None], receipt: torch.Tensor, reducer: int, group: int
) -> None:
    """Overwrites the gradient of each of a reducer's parameters with its mean over the group."""
    if not is_local(receipt, group):
        REDUCERS[reducer].average_in_place(grads)
