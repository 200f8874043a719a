"""Ways to train on very many classes without scoring them all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch

from oarlock.core.declare import internal_op
from oarlock.core.errors import checked_integer
from oarlock.core.op import Effect, Precision
from oarlock.core.symbols import new_size
from oarlock.kernels.transcripts import drawn
from oarlock.ops.losses import check_ids, widened_floats
from oarlock.ops.sizing import per_row


@internal_op(precision=Precision.FLOAT32_AT_O1, sizes=per_row)
def adaptive_log_softmax_with_loss(
    input: torch.Tensor,
    label: torch.Tensor,
    head_weight: torch.Tensor,
    tail_weights: Sequence[Sequence[torch.Tensor]],
    cutoffs: Sequence[int],
    head_bias: torch.Tensor | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each label's log-probability, and minus their mean.

    The head scores the classes below `cutoffs[0]`, and then one entry for each later cluster.
    Within cluster i, which ends at `cutoffs[i + 1]`, the matrices `tail_weights[i]` score them.
    """
    check_ids("label", label)
    if input.ndim not in (1, 2) or label.shape != input.shape[:-1]:
        raise ValueError(f"labels of shape {list(label.shape)} do not fit {list(input.shape)}")
    x, ids = torch.atleast_2d(widened_floats(input)), label.long().flatten()
    if not ids.is_meta and ((ids < 0) | (ids >= cutoffs[-1])).any():
        raise ValueError(f"labels must be between 0 and {cutoffs[-1] - 1}")
    in_head, result = ids, x.new_zeros(len(x))
    clusters = zip(tail_weights[: len(cutoffs) - 1], itertools.pairwise(cutoffs), strict=True)
    for entry, ((first, second), (start, stop)) in enumerate(clusters, start=cutoffs[0]):
        is_inside = (ids >= start) & (ids < stop)
        rows = ids if ids.is_meta else is_inside.nonzero().flatten()
        scores = x[rows] @ first.to(x.dtype) @ second.to(x.dtype)
        result = result.index_add(0, rows, _log_probability(scores, ids[rows] - start))
        in_head = in_head.masked_fill(is_inside, entry)
    scores = x @ head_weight.to(x.dtype)
    result = result + _log_probability(scores if head_bias is None else scores + head_bias, in_head)
    return result.reshape(label.shape).to(input.dtype), -result.mean().to(input.dtype)


@internal_op(
    precision=Precision.EXEMPT,
    effect=Effect.RANDOM,
    sizes=lambda label: [label.shape, (new_size(),)],
)
def class_center_sample(
    label: torch.Tensor, num_classes: int, num_samples: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The labels renumbered, and the chosen classes: theirs in order, then others at random."""
    check_ids("label", label)
    if label.ndim != 1 or checked_integer("num_samples", num_samples, at_least=1) > num_classes:
        raise ValueError(f"expected 1-D labels, and no more than {num_classes} samples")
    used, renumbered = label.unique(return_inverse=True)
    if len(used) and not 0 <= used[0] <= used[-1] < num_classes:
        raise ValueError(f"labels must be between 0 and {num_classes - 1}")
    shuffled = drawn(torch.randperm, num_classes, dtype=label.dtype, device=label.device)
    others = shuffled[~torch.isin(shuffled, used)][: max(num_samples - len(used), 0)]
    return renumbered.to(label.dtype), torch.cat((used, others))


def _log_probability(scores: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return scores.log_softmax(1).gather(1, ids.unsqueeze(1)).squeeze(1)
