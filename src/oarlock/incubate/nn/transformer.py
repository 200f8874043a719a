"""The fused transformer encoder layer, and its two halves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.incubate.nn import arguments
from oarlock.incubate.nn import functional as F
from oarlock.nn.initializer import Constant
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import required
from oarlock.nn.parameters import AttrLike
from oarlock.ops.fused_blocks import ACTIVATIONS


class FusedMultiHeadAttention(Layer):
    """Self-attention with its layer norm and residual: see `fused_multi_head_attention`."""

    # `amp.decorate` leaves these in float32 under float16.
    _NORM_WEIGHTS = ("pre_ln_scale", "pre_ln_bias", "ln_scale", "ln_bias")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout_rate: float = 0.5,
        attn_dropout_rate: float = 0.5,
        kdim: int | None = None,
        vdim: int | None = None,
        normalize_before: bool = False,
        need_weights: bool = False,
        qkv_weight_attr: AttrLike = None,
        qkv_bias_attr: AttrLike = None,
        linear_weight_attr: AttrLike = None,
        linear_bias_attr: AttrLike = None,
        pre_ln_scale_attr: AttrLike = None,
        pre_ln_bias_attr: AttrLike = None,
        ln_scale_attr: AttrLike = None,
        ln_bias_attr: AttrLike = None,
        epsilon: float = 1e-5,
        nranks: int = 1,
        ring_id: int = -1,
        transpose_qkv_wb: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.embed_dim = checked_integer("embed_dim", embed_dim, at_least=1)
        self.num_heads = checked_integer("num_heads", num_heads, at_least=1)
        self.head_dim, rest = divmod(self.embed_dim, self.num_heads)
        if rest:
            raise ValueError(f"embed_dim {embed_dim} cannot be split into {num_heads} heads")
        arguments.refuse_tensor_parallelism(ring_id, nranks)
        arguments.refuse("returning the weights", need_weights=(need_weights, False))
        arguments.refuse(
            "cross-attention",
            kdim=(kdim or embed_dim, embed_dim),
            vdim=(vdim or embed_dim, embed_dim),
        )
        self.dropout_rate = arguments.rate("dropout_rate", dropout_rate)
        self.attn_dropout_rate = arguments.rate("attn_dropout_rate", attn_dropout_rate)
        self._epsilon = arguments.epsilon("epsilon", epsilon)
        self.normalize_before = normalize_before
        self.transpose_qkv_wb = transpose_qkv_wb
        self.name = name

        outputs = [3 * embed_dim] if transpose_qkv_wb else [3, num_heads, self.head_dim]
        qkv_shape = [embed_dim, *outputs] if transpose_qkv_wb else [*outputs, embed_dim]
        self.qkv_weight = self.create_parameter(qkv_shape, required(qkv_weight_attr))
        self.qkv_bias = self.create_parameter(outputs, qkv_bias_attr, is_bias=True)
        self.linear_weight, self.linear_bias = _linear(
            self, embed_dim, embed_dim, linear_weight_attr, linear_bias_attr
        )
        self.pre_ln_scale, self.pre_ln_bias = _norm(
            self, normalize_before, embed_dim, pre_ln_scale_attr, pre_ln_bias_attr
        )
        self.ln_scale, self.ln_bias = _norm(
            self, not normalize_before, embed_dim, ln_scale_attr, ln_bias_attr
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Tensor | None = None,
    ) -> Any:
        """The output, or `(output, the longer cache)`."""
        if any(each is not None and each is not query for each in (key, value)):
            raise NotImplementedError(
                "cross-attention is not supported, so key and value must be None or the query"
            )
        return F.fused_multi_head_attention(
            query,
            self.qkv_weight,
            self.linear_weight,
            pre_layer_norm=self.normalize_before,
            pre_ln_scale=self.pre_ln_scale,
            pre_ln_bias=self.pre_ln_bias,
            ln_scale=self.ln_scale,
            ln_bias=self.ln_bias,
            pre_ln_epsilon=self._epsilon,
            qkv_bias=self.qkv_bias,
            linear_bias=self.linear_bias,
            cache_kv=cache,
            attn_mask=attn_mask,
            dropout_rate=self.dropout_rate,
            attn_dropout_rate=self.attn_dropout_rate,
            ln_epsilon=self._epsilon,
            training=self.training,
            num_heads=self.num_heads,
            transpose_qkv_wb=self.transpose_qkv_wb,
        )

    def extra_repr(self) -> str:
        return (
            f"embed_dim={self.embed_dim}, num_heads={self.num_heads}, "
            f"dropout_rate={self.dropout_rate}, attn_dropout_rate={self.attn_dropout_rate}, "
            f"epsilon={self._epsilon}, normalize_before={self.normalize_before}"
        )


class FusedFeedForward(Layer):
    """Two linear layers with their layer norm and residual: see `fused_feedforward`."""

    _NORM_WEIGHTS = ("_ln1_scale", "_ln1_bias", "_ln2_scale", "_ln2_bias")

    def __init__(
        self,
        d_model: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        epsilon: float = 1e-5,
        activation: str = "relu",
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        linear1_weight_attr: AttrLike = None,
        linear1_bias_attr: AttrLike = None,
        linear2_weight_attr: AttrLike = None,
        linear2_bias_attr: AttrLike = None,
        ln1_scale_attr: AttrLike = None,
        ln1_bias_attr: AttrLike = None,
        ln2_scale_attr: AttrLike = None,
        ln2_bias_attr: AttrLike = None,
        nranks: int = 1,
        ring_id: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        arguments.refuse_tensor_parallelism(ring_id, nranks)
        self._d_model = checked_integer("d_model", d_model, at_least=1)
        self._dim_feedforward = checked_integer("dim_feedforward", dim_feedforward, at_least=1)
        self._dropout_rate = arguments.rate("dropout_rate", dropout_rate)
        self._act_dropout_rate = arguments.rate(
            "act_dropout_rate", dropout_rate if act_dropout_rate is None else act_dropout_rate
        )
        self._act_method = arguments.activation(activation, ACTIVATIONS)
        self._epsilon = arguments.epsilon("epsilon", epsilon)
        self._normalize_before = normalize_before
        self.name = name

        self._linear1_weight, self._linear1_bias = _linear(
            self, d_model, dim_feedforward, linear1_weight_attr, linear1_bias_attr
        )
        self._linear2_weight, self._linear2_bias = _linear(
            self, dim_feedforward, d_model, linear2_weight_attr, linear2_bias_attr
        )
        self._ln1_scale, self._ln1_bias = _norm(
            self, normalize_before, d_model, ln1_scale_attr, ln1_bias_attr
        )
        self._ln2_scale, self._ln2_bias = _norm(
            self, not normalize_before, d_model, ln2_scale_attr, ln2_bias_attr
        )

    def forward(self, src: Tensor, cache: Any = None) -> Tensor:
        """Each position is computed alone, so `cache` has nothing to add."""
        return F.fused_feedforward(
            src,
            self._linear1_weight,
            self._linear2_weight,
            self._linear1_bias,
            self._linear2_bias,
            self._ln1_scale,
            self._ln1_bias,
            self._ln2_scale,
            self._ln2_bias,
            dropout1_rate=self._act_dropout_rate,
            dropout2_rate=self._dropout_rate,
            activation=self._act_method,
            ln1_epsilon=self._epsilon,
            ln2_epsilon=self._epsilon,
            pre_layer_norm=self._normalize_before,
            training=self.training,
        )

    def extra_repr(self) -> str:
        return (
            f"d_model={self._d_model}, dim_feedforward={self._dim_feedforward}, "
            f"dropout_rate={self._dropout_rate}, epsilon={self._epsilon}, "
            f"activation={self._act_method}, act_dropout_rate={self._act_dropout_rate}, "
            f"normalize_before={self._normalize_before}"
        )


class FusedTransformerEncoderLayer(Layer):
    """`FusedMultiHeadAttention`, then `FusedFeedForward`.

    `weight_attr` and `bias_attr` are each one attribute, or a pair: attention's and the
    feed-forward's. As in Paddle, they also apply to attention's norm, but not to the other.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        activation: str = "relu",
        attn_dropout_rate: float | None = None,
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        weight_attr: AttrLike | Sequence[AttrLike] = None,
        bias_attr: AttrLike | Sequence[AttrLike] = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        weights, biases = _pair("weight_attr", weight_attr), _pair("bias_attr", bias_attr)
        self.normalize_before = normalize_before
        self.fused_attn = FusedMultiHeadAttention(
            d_model,
            nhead,
            dropout_rate,
            dropout_rate if attn_dropout_rate is None else attn_dropout_rate,
            normalize_before=normalize_before,
            qkv_weight_attr=weights[0],
            qkv_bias_attr=biases[0],
            linear_weight_attr=weights[0],
            linear_bias_attr=biases[0],
            pre_ln_scale_attr=weights[0],
            pre_ln_bias_attr=biases[0],
            ln_scale_attr=weights[0],
            ln_bias_attr=biases[0],
        )
        self.ffn = FusedFeedForward(
            d_model,
            dim_feedforward,
            dropout_rate,
            activation=activation,
            act_dropout_rate=act_dropout_rate,
            normalize_before=normalize_before,
            linear1_weight_attr=weights[1],
            linear1_bias_attr=biases[1],
            linear2_weight_attr=weights[1],
            linear2_bias_attr=biases[1],
        )

    def forward(
        self, src: Tensor, src_mask: Tensor | None = None, cache: Tensor | None = None
    ) -> Any:
        """The output, or `(output, the longer cache)`."""
        if cache is None:
            return self.ffn(self.fused_attn(src, attn_mask=src_mask))
        attended, cache = self.fused_attn(src, attn_mask=src_mask, cache=cache)
        return self.ffn(attended), cache


def _linear(
    layer: Layer, inputs: int, outputs: int, weight_attr: AttrLike, bias_attr: AttrLike
) -> tuple[Any, Any]:
    weight = layer.create_parameter([inputs, outputs], required(weight_attr))
    return weight, layer.create_parameter([outputs], bias_attr, is_bias=True)


def _norm(
    layer: Layer, is_used: bool, size: int, scale_attr: AttrLike, bias_attr: AttrLike
) -> tuple[Any, Any]:
    if not is_used:
        return None, None
    scale = layer.create_parameter([size], scale_attr, default_initializer=Constant(1.0))
    return scale, layer.create_parameter([size], bias_attr, is_bias=True)


def _pair(name: str, attr: Any) -> Sequence[AttrLike]:
    if not isinstance(attr, list | tuple):
        return attr, attr
    if len(attr) != 2:
        raise ValueError(f"{name} must be one attribute or two, got {len(attr)}")
    return attr
