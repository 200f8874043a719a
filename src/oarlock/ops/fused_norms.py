"""Norms that first add a bias and a residual. Results have `x`'s dtype; statistics are wide."""

from __future__ import annotations

import functools
from typing import Any

import torch

from oarlock.core.declare import internal_op
from oarlock.core.dtypes import wide_type
from oarlock.core.op import Effect
from oarlock.kernels.fused import node
from oarlock.kernels.fused.dropout import Dropout
from oarlock.kernels.fused.norms import LayerNorm, RmsNorm
from oarlock.ops.arguments import axis_index
from oarlock.ops.fused_checks import check_floating, check_rows, check_shapes
from oarlock.ops.norms import affine
from oarlock.ops.products import check_one_dtype
from oarlock.ops.sizing import Shape, Shaped, element_count, like_first

_AFFINE = ("norm_weight", "norm_bias", "bias")
_takes_residual = functools.partial(internal_op, one_dtype=True)


@_takes_residual(
    effect=Effect.RANDOM, never_narrowed=("bias", "ln_scale", "ln_bias"), sizes=like_first
)
def fused_bias_dropout_residual_layer_norm(
    x: torch.Tensor,
    residual: torch.Tensor,
    bias: torch.Tensor | None,
    ln_scale: torch.Tensor | None,
    ln_bias: torch.Tensor | None,
    epsilon: float,
    dropout_rate: float,
    upscale: bool,
    training: bool,
) -> torch.Tensor:
    """`layer_norm(residual + dropout(x + bias))`, over the last axis."""
    rows = _checked_rows(x, -1, bias, residual, ln_scale=ln_scale, ln_bias=ln_bias)
    dropout = Dropout.of(dropout_rate, training, upscale)
    kept, residual = dropout.draw(rows.shape, x.device), residual.reshape(rows.shape)
    total = dropout.apply(_biased(rows, bias), kept, residual).to(x.dtype)
    return node.run(LayerNorm(epsilon, x.dtype), total, ln_scale, ln_bias)[0].view(x.shape)


def _layer_norm_sizes(x: Shaped, residual: Shaped | None, begin_norm_axis: int) -> list[Shape]:
    rows = (element_count(x.shape[:begin_norm_axis]),)
    return [x.shape, rows, rows, *([] if residual is None else [x.shape])]


@_takes_residual(
    ir_name="fused_bias_residual_layernorm", never_narrowed=_AFFINE, sizes=_layer_norm_sizes
)
def fused_layer_norm(
    x: torch.Tensor,
    norm_weight: torch.Tensor | None,
    norm_bias: torch.Tensor | None,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    residual_alpha: float,
    epsilon: float,
    begin_norm_axis: int,
) -> list[torch.Tensor]:
    """The norm of `x + bias + residual_alpha * residual`, each row's mean and inverse deviation,
    and then that sum if there is a residual."""
    rows = _checked_rows(
        x, begin_norm_axis, bias, residual, norm_weight=norm_weight, norm_bias=norm_bias
    )
    total = _summed(rows, bias, residual, residual_alpha)
    result, mean, rstd = node.run(LayerNorm(epsilon, x.dtype), total, norm_weight, norm_bias)
    sums = [] if residual is None else [total.view(x.shape)]
    return [result.view(x.shape), mean.flatten(), rstd.flatten(), *sums]


def _unit_rows(x: Any, weight: Any, *others: Any) -> Any:
    """Each row over its root mean square, and the reciprocal of that, for the plain form."""
    shift, bias, residual, epsilon, axis = others
    shapes = [each.shape for each in (weight, shift) if each is not None]
    if bias is not None or residual is not None or axis % len(x.shape) != len(x.shape) - 1:
        return None
    factor = 1 / ((x * x).row_mean() + epsilon).sqrt()
    return (x * factor, factor) if all(each == x.shape[-1:] for each in shapes) else None


def _rms_norm_formula(x: Any, weight: Any, shift: Any, *others: Any) -> Any:
    found = _unit_rows(x, weight, shift, *others)
    return found and affine(found[0], weight, shift)


def _rms_norm_gradients(seed: Any, x: Any, weight: Any, *others: Any) -> Any:
    if (found := _unit_rows(x, weight, *others)) is None:
        return None
    (unit, factor), grad = found, seed * weight
    return {
        "x": (grad - unit * (grad * unit).row_mean()) * factor,
        "norm_weight": (seed * unit).column_sums(),
        "norm_bias": seed.column_sums(),
    }


@_takes_residual(
    legacy="fused_rms_norm_quant",
    never_narrowed=_AFFINE,
    sizes=like_first,
    formula=_rms_norm_formula,
    backward=_rms_norm_gradients,
)
def fused_rms_norm(
    x: torch.Tensor,
    norm_weight: torch.Tensor,
    norm_bias: torch.Tensor | None,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    epsilon: float,
    begin_norm_axis: int,
) -> list[torch.Tensor]:
    """The RMS norm of `x + bias + residual`, and then that sum if there is a residual."""
    rows = _checked_rows(
        x, begin_norm_axis, bias, residual, norm_weight=norm_weight, norm_bias=norm_bias
    )
    total = _summed(rows, bias, residual, 1.0)
    (result,) = node.run(RmsNorm(epsilon), total, norm_weight, norm_bias)
    return [result.view(x.shape), *([] if residual is None else [total.view(x.shape)])]


def _checked_rows(
    x: torch.Tensor,
    first_axis: int,
    bias: torch.Tensor | None,
    residual: torch.Tensor | None,
    **affine: torch.Tensor | None,
) -> torch.Tensor:
    """`x` as a matrix, with the axes from `first_axis` on as its columns."""
    check_rows(x)
    check_floating(x=x, bias=bias, **affine)
    check_one_dtype(x, residual)
    check_shapes(x.shape, residual=residual)
    axis = axis_index(first_axis, x.ndim)
    rows = x.reshape(x.shape[:axis].numel(), x.shape[axis:].numel())
    check_shapes(rows.shape[1:], bias=bias, **affine)
    return rows


def _biased(rows: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    # Wide, so that the whole sum is rounded once.
    return rows if bias is None else rows + bias.to(wide_type(rows.dtype))


def _summed(
    rows: torch.Tensor, bias: torch.Tensor | None, residual: torch.Tensor | None, alpha: float
) -> torch.Tensor:
    total = _biased(rows, bias)
    if residual is not None:
        total = torch.add(total, residual.reshape(rows.shape), alpha=alpha)
    return total.to(rows.dtype)
