"""Products with an epilogue, dropout with a sum, and rotary position embedding."""

from __future__ import annotations

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn import arguments
from oarlock.ops.fused_steps import EPILOGUES


def fused_matmul_bias(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """`matmul(x, y) + bias`. With a bias, `y` must be a matrix."""
    if bias is None:
        return ops.matmul(x, y, transpose_x, transpose_y)
    return fused_linear_activation(x, y, bias, transpose_x, transpose_y)


def fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    transpose_weight: bool = False,
    name: str | None = None,
) -> Tensor:
    """`x @ weight + bias`. The weight is [in, out], or [out, in] with `transpose_weight`."""
    return fused_matmul_bias(x, weight, bias, False, transpose_weight)


def fused_linear_activation(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: str | None = None,
) -> Tensor:
    """`activation(matmul(x, y) + bias)`, for a matrix `y`, and 'relu', 'gelu' or no activation."""
    activation = arguments.activation("none" if activation is None else activation, EPILOGUES)
    return ops.fused_gemm_epilogue(x, y, bias, bool(trans_x), bool(trans_y), activation)


def fused_bias_act(
    x: Tensor,
    bias: Tensor | None = None,
    dequant_scales: Tensor | None = None,
    shift: Tensor | None = None,
    smooth: Tensor | None = None,
    act_method: str = "gelu",
    compute_dtype: str = "default",
    quant_scale: float = -1,
    quant_round_type: int = 0,
    quant_max_bound: float = 0,
    quant_min_bound: float = 0,
) -> Tensor:
    """An activation of `x + bias`. 'geglu' and 'swiglu' gate the second half by the first.

    `compute_dtype` and the `quant_` bounds matter only to quantisation.
    """
    if quant_scale > 0 or any(each is not None for each in (dequant_scales, shift, smooth)):
        raise NotImplementedError("quantisation is not supported: give only x, bias and act_method")
    method = arguments.activation(act_method, ("gelu", "relu", "geglu", "swiglu"))
    total = x if bias is None else x + bias
    if method in ("gelu", "relu"):
        return ops.gelu(total) if method == "gelu" else ops.relu(total)
    gate, values = total.chunk(2, -1)
    return ops.swiglu(gate, values) if method == "swiglu" else ops.gelu(gate) * values


def fused_dropout_add(
    x: Tensor,
    y: Tensor,
    p: float = 0.5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    """`dropout(x) + y`."""
    p, upscale = arguments.rate("p", p), arguments.upscales(mode)
    return ops.fused_dropout_add(x, y, p, upscale, bool(training))


def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor | None, ...]:
    """Rotates each of `q`, `k` and `v` that is given, and returns all three.

    They are [batch, sequence, heads, size], with the first two swapped if `time_major`. As in
    Paddle, `use_neox_rotary_style` pairs adjacent features; otherwise feature `i` is paired with
    `i + size / 2`. `sin` and `cos` are [positions, size] or [1, positions, 1, size], and without
    them pair `i` turns by `position / rotary_emb_base ** (2 * i / size)`. `position_ids` is
    [batch, sequence], and by default counts from 0.
    """
    if q is None:
        raise TypeError("q must be a Tensor, got None")
    if (sin is None) != (cos is None):
        raise ValueError("sin and cos must be given together")
    rotated = iter(
        ops.fused_rotary_position_embedding(
            [each for each in (q, k, v) if each is not None],
            sin,
            cos,
            position_ids,
            bool(use_neox_rotary_style),
            bool(time_major),
            checked_number("rotary_emb_base", rotary_emb_base, above=0),
        )
    )
    return tuple(None if each is None else next(rotated) for each in (q, k, v))
