"""Checks that the tensors which ranks give to a collective fit together.

A backend takes any bytes for those that it expected, and leaves the end of a short message unset.
The hosts compare what they know, so none waits for its device.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.distributed as dist

from oarlock.core import deferred_errors
from oarlock.core.dtypes import FROM_TORCH, dtype_label
from oarlock.core.processes import Group
from oarlock.core.transfers import sent
from oarlock.kernels.exchange import as_bytes, from_bytes

_DTYPES = sorted(FROM_TORCH, key=str)
_LABEL_BYTES = 16


def _label(x: torch.Tensor, *counts: int) -> torch.Tensor:
    return torch.tensor([_DTYPES.index(x.dtype), *counts], device="cpu")


def _refuse_unless_same(what: str, labels: Mapping[int, Sequence[int]]) -> None:
    """Takes a dtype's number and a count of elements, by rank."""
    if len({*map(tuple, labels.values())}) > 1:
        told = (f"rank {at} has {n} of {dtype_label(_DTYPES[x])}" for at, (x, n) in labels.items())
        raise ValueError(f"{what} needs one dtype and number of elements, but {', '.join(told)}")


def _refuse_unless_paired(what: str, labels: Mapping[int, Sequence[int]]) -> None:
    for i, (source, (dtype, *given)) in enumerate(labels.items()):
        for j, (target, (its_dtype, *taken)) in enumerate(labels.items()):
            ends = {source: (dtype, given[j]), target: (its_dtype, taken[len(labels) + i])}
            _refuse_unless_same(f"{what} from rank {source} to rank {target}", ends)


def comparison(
    what: str, x: torch.Tensor, group: Group, counts: Sequence[int] = ()
) -> Callable[[], None]:
    """Starts to compare the ranks' tensors. The result waits, and raises on all if they differ.

    Where parts differ in size, `counts` are the elements for each rank, and then those from each.
    """
    if group.nranks == 1:
        return lambda: None
    own = _label(x, *counts or [x.numel()])
    rows = [torch.empty_like(own) for _ in group.ranks]
    work = dist.all_gather(rows, own, group.process_group, async_op=True)

    def check() -> None:
        work.wait()
        labels = dict(zip(group.ranks, (each.tolist() for each in rows), strict=True))
        (_refuse_unless_paired if counts else _refuse_unless_same)(what, labels)

    return check


def parcel(x: torch.Tensor) -> torch.Tensor:
    """The bytes that one rank sends to another."""
    return torch.cat([as_bytes(sent(_label(x, x.numel()), x.device)), as_bytes(x)])


def room_for_parcel(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(_LABEL_BYTES + x.nbytes, dtype=torch.uint8)


def unpack(raw: torch.Tensor, x: torch.Tensor, source: int) -> None:
    """Overwrites `x` with the parcel that came from the global rank `source`."""
    label, own = raw[:_LABEL_BYTES].view(torch.int64), _label(x, x.numel())
    if deferred_errors.is_deferred(x.device):
        message = f"recv needs one dtype and number of elements, but rank {source} sent others"
        deferred_errors.require(label == sent(own, x.device), ValueError, message)
    else:
        _refuse_unless_same("recv", {source: label.tolist(), dist.get_rank(): own.tolist()})
    x.copy_(from_bytes(raw[_LABEL_BYTES:], x))
