"""The ops of an optimizer step. Each takes all the parameters at once, and never reads a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from oarlock.core import dtypes, half_bits
from oarlock.core.declare import internal_op, op
from oarlock.core.deferred_errors import unless_failed
from oarlock.core.dtypes import HALF_TYPES, torch_dtype, wide_type
from oarlock.core.op import Precision, Trait
from oarlock.core.symbols import new_size
from oarlock.core.torch_private import sparse_values
from oarlock.core.typing import DTypeLike
from oarlock.kernels import clipping
from oarlock.kernels import norms as norm_kernels
from oarlock.kernels.rules import RULES
from oarlock.kernels.sparse import merged
from oarlock.kernels.step import Step, Target
from oarlock.kernels.update import update
from oarlock.ops.sizing import Shaped, Stated, like_first


@internal_op(
    precision=Precision.EXEMPT,
    untracked=True,
    stated=lambda x: Stated(
        x.shape, dtypes.FROM_TORCH[wide_type(x.dtype.torch_type)], is_sparse=True
    ),
)
def merge_selected_rows(x: torch.Tensor) -> torch.Tensor:
    return merged(x)


@internal_op(
    precision=Precision.EXEMPT,
    untracked=True,
    stated=lambda x: Stated((new_size(), *x.shape[1:]), x.dtype),
)
def get_tensor_from_selected_rows(x: torch.Tensor) -> torch.Tensor:
    return sparse_values(x).clone()


@op(
    precision=Precision.EXEMPT,
    function=False,
    untracked=True,
    stated=lambda x: Stated(x.shape, x.dtype) if x.is_sparse else None,
)
def to_dense(x: torch.Tensor) -> torch.Tensor:
    """A sparse gradient as a whole table, with zeros for the rows that it lacks."""
    return merged(x).to_dense().to(x.dtype) if x.is_sparse else x


def _stored_elements(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [merged(each).values() if each.is_sparse else each for each in tensors]


def _norms_type(tensors: Sequence[Shaped]) -> Stated:
    is_double = any(each.dtype is dtypes.float64 for each in tensors)
    return Stated((len(tensors),), dtypes.float64 if is_double else dtypes.float32)


@internal_op(precision=Precision.EXEMPT, untracked=True, stated=_norms_type)
def l2_norms(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The norm of each tensor, which is finite exactly if all its elements are."""
    return norm_kernels.l2_norms(_stored_elements(tensors))


@internal_op(precision=Precision.EXEMPT)
def joint_norm(tensors: Sequence[torch.Tensor], order: float) -> torch.Tensor:
    """The norm of the tensors' norms, 0-D and at least float32."""
    tensors = [each.detach() for each in _stored_elements(tensors)]
    if order == 2:
        return norm_kernels.l2_norms([norm_kernels.l2_norms(tensors)])[0]
    norms = [
        torch.linalg.vector_norm(each, order, dtype=wide_type(each.dtype))
        for each in tensors
        if each.numel()
    ] or [tensors[0].new_zeros((), dtype=wide_type(tensors[0].dtype))]
    return torch.linalg.vector_norm(torch.stack(norms), order)


@internal_op(precision=Precision.EXEMPT, sizes=lambda vectors: (1,))
def any_non_finite(vectors: Sequence[torch.Tensor]) -> torch.Tensor:
    """One bool of shape [1] for all the vectors."""
    return ~torch.cat(tuple(vectors)).isfinite().all(0, keepdim=True)


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def clip_factors(
    norms: torch.Tensor,
    limit: float,
    is_clipped: Sequence[bool],
    together: bool,
    passes_nan: bool = False,
) -> torch.Tensor:
    """`limit / max(norm, limit)` for each tensor, or 1 where it is not clipped.

    `together` uses the norm of all the clipped tensors. `passes_nan` gives 1 for a NaN norm.
    """
    return clipping.clip_factors(norms, limit, is_clipped, together, passes_nan)


@internal_op(precision=Precision.EXEMPT, sizes=lambda parts, is_cut: (len(is_cut),))
def norms_of_wholes(parts: torch.Tensor, is_cut: Sequence[bool], order: float) -> torch.Tensor:
    """From a row of norms for each rank, those of the tensors that they hold parts or copies of."""
    return clipping.norms_of_wholes(parts, is_cut, order)


def _scaled(x: torch.Tensor, factor: torch.Tensor, widen: bool = False) -> torch.Tensor:
    """`x` times a one-element factor, which is never rounded to half. `widen` keeps the product."""
    wide = wide_type(x.dtype)
    scaled = (merged(x) if x.is_sparse else x).to(wide) * factor.reshape(()).to(wide)
    return scaled if widen else scaled.to(x.dtype)


scale_gradient = internal_op(
    name="scale_gradient", precision=Precision.EXEMPT, traits=Trait.KEEPS_ROWS, sizes=like_first
)(_scaled)


@internal_op(writes=("x",), untracked=True)
def scale_gradient_(x: torch.Tensor, factor: torch.Tensor) -> torch.Tensor:
    """`scale_gradient` in place, unseen by autograd."""
    with torch.no_grad():
        if x.is_sparse or x.dtype in HALF_TYPES:
            return x.copy_(_scaled(x, factor))
        return x.mul_(factor.reshape(()))


@internal_op(precision=Precision.EXEMPT, traits=Trait.KEEPS_ROWS, sizes=like_first)
def clamp_gradient(x: torch.Tensor, lowest: float, highest: float) -> torch.Tensor:
    """`x`, dense or sparse, clamped. Bounds that leave out zero make a sparse one dense."""
    if x.is_sparse and not lowest <= 0 <= highest:
        x = merged(x).to_dense().to(x.dtype)
    if not x.is_sparse:
        return x.to(wide_type(x.dtype)).clamp(lowest, highest).to(x.dtype)
    clamped = merged(x).clone()
    clamped.values().clamp_(lowest, highest)
    return clamped.to(x.dtype)


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def weight_residual(fine: torch.Tensor, half: DTypeLike) -> torch.Tensor:
    """The eight bits that best make up for rounding `fine` to `half`."""
    return half_bits.residual_of(fine, torch_dtype(half))


@internal_op(precision=Precision.EXEMPT, sizes=like_first)
def refined_weight(weight: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
    """A half weight with its residual, as a float32 master that rounds to that weight."""
    return half_bits.refined(weight.detach().float(), residual.int().clamp(min=-127), weight.dtype)


@internal_op(
    writes=("weights", "grads", "masters", "slots", "counters", "scales", "seeds"),
    untracked=True,
    stated=lambda rule: [],
)
def optimizer_step_(
    rule: str,
    weights: Sequence[torch.Tensor],
    grads: Sequence[torch.Tensor],
    masters: Sequence[torch.Tensor | None],
    slots: Sequence[Sequence[torch.Tensor]],
    counters: Sequence[Sequence[torch.Tensor]],
    settings: Sequence[Sequence[float]],
    formats: Sequence[Sequence[str]],
    scales: Sequence[Sequence[torch.Tensor]],
    seeds: Sequence[torch.Tensor | None],
    hyper: Sequence[float | torch.Tensor],
    rate: torch.Tensor,
    kept_factors: torch.Tensor | None,
    passing_factors: torch.Tensor | None,
    skip: torch.Tensor | None,
    lazy: bool,
) -> None:
    """The second pass, as `kernels.step` describes it. Sparse gradients must be merged."""
    columns = (weights, grads, masters, slots, counters, settings, formats, scales, seeds)
    update(
        *step_and_targets(rule, *columns, hyper, rate, kept_factors, passing_factors, skip, lazy)
    )


def step_and_targets(
    rule: str, weights: Sequence[torch.Tensor], grads: Sequence[torch.Tensor], *rest: Any
) -> tuple[Step, list[Target]]:
    """The arguments of `optimizer_step_`, as kernels take them."""
    shared = len(Step._fields) - 1
    rows = [each.indices()[0] if each.is_sparse else None for each in grads]
    grads = [each.values() if each.is_sparse else each for each in grads]
    columns = zip(range(len(weights)), weights, grads, *rest[:-shared], rows, strict=True)
    return Step(RULES[rule], *rest[-shared:]), list(map(Target._make, columns))


@internal_op(writes=("scale", "good_steps", "bad_steps"))
def update_loss_scaling_(
    scale: torch.Tensor,
    good_steps: torch.Tensor,
    bad_steps: torch.Tensor,
    overflowed: torch.Tensor,
    periods: tuple[int, int],
    ratios: tuple[float, float],
    bounds: tuple[float, float],
) -> None:
    """Grows the scale after a run of good steps, and shrinks it after a run of overflows.

    `periods` and `ratios` are (to grow, to shrink). A scale outside `bounds` moves no further out.
    """
    is_good, is_bad = unless_failed(~overflowed), unless_failed(overflowed)
    good_steps.add_(is_good).masked_fill_(is_bad, 0)
    bad_steps.add_(is_bad).masked_fill_(is_good, 0)
    grows, shrinks = good_steps >= periods[0], bad_steps >= periods[1]
    grown = (scale * ratios[0]).minimum(scale.clamp(min=bounds[1]))
    shrunk = (scale * ratios[1]).maximum(scale.clamp(max=bounds[0]))
    scale.copy_(grown.where(grows, shrunk.where(shrinks, scale)))
    good_steps.masked_fill_(grows, 0)
    bad_steps.masked_fill_(shrinks, 0)
