"""`paddle.incubate.nn.functional`."""

from oarlock.incubate.nn.functional.blocks import fused_feedforward, fused_multi_head_attention
from oarlock.incubate.nn.functional.common import (
    fused_dropout_add,
    fused_linear,
    fused_linear_activation,
    fused_matmul_bias,
    fused_rotary_position_embedding,
)
from oarlock.incubate.nn.functional.norms import (
    fused_bias_dropout_residual_layer_norm,
    fused_layer_norm,
    fused_rms_norm,
)
from oarlock.ops import swiglu

__all__ = [
    "fused_bias_dropout_residual_layer_norm",
    "fused_dropout_add",
    "fused_feedforward",
    "fused_layer_norm",
    "fused_linear",
    "fused_linear_activation",
    "fused_matmul_bias",
    "fused_multi_head_attention",
    "fused_rms_norm",
    "fused_rotary_position_embedding",
    "swiglu",
]
