"""The small fused layers."""

from __future__ import annotations

from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn import arguments
from oarlock.incubate.nn import functional as F
from oarlock.nn.functional.dropping import checked_rate
from oarlock.nn.initializer import Constant
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import Configured, required
from oarlock.nn.parameters import AttrLike


class FusedLinear(Layer):
    """`input @ weight + bias`. The weight is [in, out], or [out, in] with `transpose_weight`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, required(weight_attr))
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight = transpose_weight
        self.name = name

    def forward(self, input: Tensor) -> Tensor:
        return F.fused_linear(input, self.weight, self.bias, self.transpose_weight)


class FusedDropoutAdd(Configured):
    """`dropout(x) + y`."""

    def __init__(
        self, p: float = 0.5, mode: str = "upscale_in_train", name: str | None = None
    ) -> None:
        super().__init__(p=checked_rate(p, mode), mode=mode)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.fused_dropout_add(x, y, self.p, self.training, self.mode)


class FusedBiasDropoutResidualLayerNorm(Layer):
    """`layer_norm(residual + dropout(x + linear_bias))`. `bias_attr` is for both biases."""

    def __init__(
        self,
        embed_dim: int,
        dropout_rate: float = 0.5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.embed_dim = checked_integer("embed_dim", embed_dim, at_least=1)
        self.dropout_rate = arguments.rate("dropout_rate", dropout_rate)
        self._epsilon = arguments.epsilon("epsilon", epsilon)
        self.linear_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.ln_scale = self.create_parameter(
            [embed_dim], weight_attr, default_initializer=Constant(1.0)
        )
        self.ln_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.name = name

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return F.fused_bias_dropout_residual_layer_norm(
            x,
            residual,
            self.linear_bias,
            self.ln_scale,
            self.ln_bias,
            self.dropout_rate,
            self._epsilon,
            self.training,
        )

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, dropout_rate={self.dropout_rate}, epsilon={self._epsilon}"
