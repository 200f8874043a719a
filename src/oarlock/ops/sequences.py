"""Batches of sequences of different lengths."""

from __future__ import annotations

import torch

from oarlock.core.declare import internal_op
from oarlock.core.deferred_errors import within
from oarlock.core.dtypes import torch_dtype
from oarlock.core.op import Precision
from oarlock.core.symbols import greatest, is_at_least, new_size
from oarlock.core.typing import DTypeLike, Number
from oarlock.ops.arguments import number
from oarlock.ops.losses import check_ids
from oarlock.ops.sizing import like_first


@internal_op(
    precision=Precision.EXEMPT,
    sizes=lambda x, maxlen: (
        *x.shape,
        maxlen if maxlen is not None and is_at_least(maxlen, 0) else new_size(),
    ),
)
def sequence_mask(
    x: torch.Tensor, maxlen: Number = None, dtype: DTypeLike = "int64"
) -> torch.Tensor:
    """Adds a last axis that starts with `x` ones. Its size is `maxlen`, or else the largest `x`."""
    size = -1 if maxlen is None else int(number(maxlen))
    if size < 0:
        size = int(x.max()) if x.numel() else 0
    return (torch.arange(size, device=x.device) < x.unsqueeze(-1)).to(torch_dtype(dtype))


@internal_op(
    precision=Precision.EXEMPT, sizes=lambda starts, maxlen: (greatest(starts.numel - 1, 0), maxlen)
)
def padded_positions(starts: torch.Tensor, maxlen: int) -> tuple[torch.Tensor, torch.Tensor]:
    """For sequences laid end to end, where to read each cell of a padded batch, and if it is real.

    `starts` ends with the total length.
    """
    check_ids("cu_seqlens", starts)
    lengths = starts.diff()
    message = f"cu_seqlens must rise by 0 to {maxlen} at a time, got a rise of {{}}"
    lengths = within(lengths, range(maxlen + 1), ValueError, message)
    steps = torch.arange(maxlen, device=starts.device)
    is_real = steps < lengths.unsqueeze(1)
    return (starts[:-1].unsqueeze(1) + steps) * is_real, is_real


@internal_op(
    precision=Precision.EXEMPT,
    sizes=lambda offsets: (*offsets.shape[:-1], *[offsets.shape[-1] - 1] * 2),
)
def csr_mask(offsets: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Square bool matrices, from where each row's list of columns starts, and those lists."""
    size = offsets.shape[-1] - 1
    entries = torch.arange(columns.shape[-1], device=columns.device).expand_as(columns)
    rows = torch.searchsorted(offsets[..., 1:].contiguous(), entries.contiguous(), right=True)
    # Entries beyond the last offset are padding, and land in a spare row.
    mask = columns.new_zeros((*columns.shape[:-1], (size + 1) * size), dtype=torch.bool)
    message = f"column {{}} is out of range for {size} columns"
    columns = within(columns * (rows < size), range(max(size, 1)), ValueError, message)
    mask.scatter_(-1, rows * size + columns, True)
    return mask.unflatten(-1, (size + 1, size))[..., :size, :].clone()


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def gather_tree(ids: torch.Tensor, parents: torch.Tensor) -> torch.Tensor:
    """The whole sequences of a beam search, traced back from its last step.

    Both are [time, batch, beams]. `parents` says which beam each token continued.
    """
    check_ids("parents", parents)
    if ids.ndim != 3 or ids.shape != parents.shape:
        raise ValueError("ids and parents must both be [time, batch, beams]")
    result = torch.empty_like(ids)
    if ids.is_meta:
        return result
    message = f"parent {{}} is out of range for {ids.shape[2]} beams"
    followed = within(parents[1:], range(ids.shape[2]), ValueError, message)
    beams = torch.arange(ids.shape[2], device=ids.device).expand(ids.shape[1:])
    for step in reversed(range(len(ids))):
        result[step] = ids[step].gather(1, beams)
        if step:
            beams = followed[step - 1].gather(1, beams).long()
    return result
