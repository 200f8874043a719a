"""Takes a sparse embedding's merged gradient straight from the seed, with no tape and no copy."""

from __future__ import annotations

from dataclasses import replace

import torch

from oarlock.core.op import OPS
from oarlock.ir import Block, Operation, builtin
from oarlock.kernels.sparse import merged

_EMBEDDING, _MERGE = OPS["embedding"], OPS["merge_selected_rows"]


def _kernel(ids: torch.Tensor, seed: torch.Tensor, rows: int) -> torch.Tensor:
    width = seed.size(-1)
    parts = ids.reshape(1, -1).long(), seed.reshape(-1, width)
    # PyTorch takes a single row as merged already, and the result would share their memory.
    parts = parts if ids.numel() > 1 else (parts[0].clone(), parts[1].clone())
    return merged(torch.sparse_coo_tensor(*parts, (rows, width), check_invariants=False))


MERGED_ROWS = replace(
    _MERGE, name="merged_rows", kernel=_kernel, parameters=("ids", "seed", "rows")
)


def merge_from_seeds(block: Block) -> None:
    for op in block.ops:
        if op.definition is _MERGE and (found := _plain_embedding_behind(op)):
            gradient, embedding = found
            (ids, table), seed = embedding.inputs, gradient.inputs[1]
            if seed.dtype is table.dtype:
                op.definition = MERGED_ROWS
                op.set_arguments([ids, seed, table.shape[0]])
                block.remove_op(gradient)


def _plain_embedding_behind(merge: Operation) -> tuple[Operation, Operation] | None:
    (rows,) = merge.inputs
    gradient = rows.get_defining_op()
    if gradient is None or gradient.definition is not builtin.gradient_of(_EMBEDDING):
        return None
    embedding = gradient.inputs[0].get_defining_op()
    if embedding is None or len(rows.uses) > 1 or gradient.is_taped or merge.is_taped:
        return None
    options = embedding.attrs()
    is_plain = options["padding_idx"] is None and not options["scale_grad_by_freq"]
    return (gradient, embedding) if is_plain and embedding.inputs[1].ir_type.is_static else None
