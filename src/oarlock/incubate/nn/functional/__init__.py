"""`paddle.incubate.nn.functional`."""

from oarlock.incubate.nn.functional.blocks import fused_feedforward, fused_multi_head_attention
from oarlock.incubate.nn.functional.common import (
    fused_bias_act,
    fused_dropout_add,
    fused_linear,
    fused_linear_activation,
    fused_matmul_bias,
    fused_rotary_position_embedding,
)
from oarlock.incubate.nn.functional.experts import cal_aux_loss, int_bincount
from oarlock.incubate.nn.functional.norms import (
    fast_ln,
    fast_rms_norm,
    fused_bias_dropout_residual_layer_norm,
    fused_layer_norm,
    fused_rms_norm,
    fused_rms_norm_ext,
)
from oarlock.ops import swiglu

__all__ = [
    "cal_aux_loss",
    "fast_ln",
    "fast_rms_norm",
    "fused_bias_act",
    "fused_bias_dropout_residual_layer_norm",
    "fused_dropout_add",
    "fused_feedforward",
    "fused_layer_norm",
    "fused_linear",
    "fused_linear_activation",
    "fused_matmul_bias",
    "fused_multi_head_attention",
    "fused_rms_norm",
    "fused_rms_norm_ext",
    "fused_rotary_position_embedding",
    "int_bincount",
    "swiglu",
]
