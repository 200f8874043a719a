"""`paddle.incubate.nn`: the fused layers."""

from oarlock.incubate.nn import functional
from oarlock.incubate.nn.common import (
    FusedBiasDropoutResidualLayerNorm,
    FusedDropoutAdd,
    FusedLinear,
)
from oarlock.incubate.nn.transformer import (
    FusedFeedForward,
    FusedMultiHeadAttention,
    FusedTransformerEncoderLayer,
)

__all__ = [
    "FusedBiasDropoutResidualLayerNorm",
    "FusedDropoutAdd",
    "FusedFeedForward",
    "FusedLinear",
    "FusedMultiHeadAttention",
    "FusedTransformerEncoderLayer",
    "functional",
]
