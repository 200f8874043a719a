"""Norms that first add a bias and a residual."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.dispatch import casting
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn import arguments
from oarlock.nn.functional.common import widened


def fused_bias_dropout_residual_layer_norm(
    x: Tensor,
    residual: Tensor,
    bias: Tensor | None = None,
    ln_scale: Tensor | None = None,
    ln_bias: Tensor | None = None,
    dropout_rate: float = 0.5,
    ln_epsilon: float = 1e-5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """`layer_norm(residual + dropout(x + bias))`, over the last axis."""
    return ops.fused_bias_dropout_residual_layer_norm(
        x,
        residual,
        bias,
        ln_scale,
        ln_bias,
        arguments.epsilon("ln_epsilon", ln_epsilon),
        arguments.rate("dropout_rate", dropout_rate),
        arguments.upscales(mode),
        bool(training),
    )


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor | None]:
    """The RMS norm of `x + bias + residual`, over the axes from `begin_norm_axis` on.

    Returns the norm, and that sum, or None without a residual. Weights and biases are flat.
    """
    _refuse_quantisation(quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    epsilon = arguments.epsilon("epsilon", epsilon)
    result, *total = ops.fused_rms_norm(
        x, norm_weight, norm_bias, bias, residual, epsilon, begin_norm_axis
    )
    return result, total[0] if total else None


def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    """The layer norm of `x + bias + residual_alpha * residual`, from `begin_norm_axis` on.

    Returns the norm; that sum, or None without a residual; and each row's mean and
    `1 / sqrt(variance + epsilon)`, which have no gradient. With neither `norm_weight` nor
    `norm_bias` nothing is normalised, as in Paddle: the first result is the sum itself.
    """
    _refuse_quantisation(quant_scale, quant_round_type, quant_max_bound, quant_min_bound)
    alpha = checked_number("residual_alpha", residual_alpha)
    epsilon = arguments.epsilon("epsilon", epsilon)
    if norm_weight is None and norm_bias is None:
        added = x.clone() if bias is None else x + bias.reshape(x.shape[begin_norm_axis:])
        if residual is not None:
            added = added + alpha * residual
        return added, None, None, None
    result, mean, inverse_deviation, *total = ops.fused_layer_norm(
        x, norm_weight, norm_bias, bias, residual, alpha, epsilon, begin_norm_axis
    )
    return result, total[0] if total else None, mean, inverse_deviation


def fused_rms_norm_ext(
    x: Tensor, scale: Tensor, epsilon: float = 1e-5, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The RMS norm over the last axis, in `scale`'s dtype.

    It also gives each row's `1 / sqrt(mean(x ** 2) + epsilon)`, which has no gradient.
    """
    # Paddle's kernel takes any pair of dtypes, and `auto_cast` leaves it alone.
    with casting(None):
        rows = x if x.dtype is scale.dtype else widened(x)
        weight = scale if rows.dtype is scale.dtype else scale.astype(rows.dtype)
        result = fused_rms_norm(rows, weight, None, epsilon, x.ndim - 1)[0]
        inverse_root = (widened(x.detach()).square().mean(-1) + epsilon).rsqrt()
        return result if result.dtype is scale.dtype else result.astype(scale.dtype), inverse_root


def fast_rms_norm(x: Tensor, scale: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor]:
    """`fused_rms_norm_ext`."""
    return fused_rms_norm_ext(x, scale, epsilon)


def fast_ln(
    x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """The layer norm over the last axis, each row's mean, and `1 / sqrt(variance + epsilon)`."""
    result, _, mean, inverse = fused_layer_norm(x, scale, bias, epsilon, begin_norm_axis=x.ndim - 1)
    assert mean is not None and inverse is not None
    rows = ops.sizes_of(x)[:-1]
    return result, mean.reshape(rows), inverse.reshape(rows)


def _refuse_quantisation(scale: float, round_type: int, max_bound: float, min_bound: float) -> None:
    arguments.refuse(
        "quantisation",
        quant_scale=(scale, -1),
        quant_round_type=(round_type, 0),
        quant_max_bound=(max_bound, 0),
        quant_min_bound=(min_bound, 0),
    )
