"""The Transformer's encoder and decoder.

Model libraries replace these classes' `forward` with their own, so the attributes are an interface.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from oarlock import ops
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layer import Layer
from oarlock.nn.layers.attention import MultiHeadAttention
from oarlock.nn.layers.attention import _convert_attention_mask as _convert_attention_mask
from oarlock.nn.layers.common import Dropout, Linear
from oarlock.nn.layers.containers import LayerList
from oarlock.nn.layers.norm import LayerNorm
from oarlock.nn.parameters import AttrLike, ParamAttr

Attrs: TypeAlias = AttrLike | Sequence[AttrLike]


def _convert_param_attr_to_list(param_attr: Attrs, n: int) -> list[Any]:
    """`n` attributes, from a list of `n` or from one, whose name then gets a number."""
    if isinstance(param_attr, list | tuple):
        if len(param_attr) != n:
            raise ValueError(f"expected one attribute or a list of {n}, got {len(param_attr)}")
        return ParamAttr._to_attr(param_attr)
    if param_attr is False:
        return [False] * n
    attrs = [copy.copy(ParamAttr._to_attr(param_attr)) for _ in range(n)]
    for index, attr in enumerate(attrs):
        attr.name = attr.name and f"{attr.name}_{index}"
    return attrs


class _Block(Layer):
    """Attention layers and then a feed-forward one, each with a norm and a residual connection."""

    _attention_names: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        # A stack builds its other layers from these arguments.
        config = {key: each for key, each in locals().items() if key not in ("self", "__class__")}
        super().__init__()
        self._config = config
        checked_integer("dim_feedforward", dim_feedforward, at_least=1)
        if not callable(getattr(F, str(activation), None)):
            raise ValueError(f"activation must name a function of nn.functional: {activation!r}")
        self.activation = getattr(F, activation)
        self.normalize_before = normalize_before
        attn_dropout = dropout if attn_dropout is None else attn_dropout

        parts = len(self._attention_names) + 1
        weights = _convert_param_attr_to_list(weight_attr, parts)
        biases = _convert_param_attr_to_list(bias_attr, parts)
        for name, weight, bias in zip(self._attention_names, weights, biases, strict=False):
            attention = MultiHeadAttention(
                d_model, nhead, attn_dropout, weight_attr=weight, bias_attr=bias
            )
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for part in range(1, parts + 1):
            self.add_sublayer(f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            self.add_sublayer(f"dropout{part}", Dropout(dropout))

    def _attend(
        self,
        attention: Layer,
        norm: Layer,
        dropout: Layer,
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        cache: Any,
    ) -> tuple[Tensor, Any]:
        query = norm(x) if self.normalize_before else x
        source = query if memory is None else memory
        mask = _convert_attention_mask(mask, x.dtype)
        if cache is None:
            change = attention(query, source, source, mask)
        else:
            change, cache = attention(query, source, source, mask, cache)
        x = x + dropout(change)
        return (x if self.normalize_before else norm(x)), cache

    def _feed_forward(self, norm: Layer, dropout: Layer, x: Tensor) -> Tensor:
        hidden = self.activation(self.linear1(norm(x) if self.normalize_before else x))
        x = x + dropout(self.linear2(self.dropout(hidden)))
        return x if self.normalize_before else norm(x)


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward layer. A list of attributes has one entry for each.

    It keeps the shape [batch, sequence, d_model]. Each of the two parts gives `norm(x +
    dropout(part(x)))`, or with `normalize_before`, `x + dropout(part(norm(x)))`. `attn_dropout` and
    `act_dropout` default to `dropout`.
    """

    _attention_names = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The encoded `src`, and the next cache if one is given."""
        x, cache = self._attend(
            self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache
        )
        x = self._feed_forward(self.norm2, self.dropout2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache for a batch like `src`."""
        return self.self_attn.gen_cache(src, type=self.self_attn.Cache)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, and a feed-forward layer.

    A list of attributes has one entry for each.
    """

    _attention_names = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The decoded `tgt`, and the next pair of caches if a pair is given."""
        past, static = (None, None) if cache is None else cache
        x, past = self._attend(self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, past)
        x, static = self._attend(
            self.cross_attn, self.norm2, self.dropout2, x, memory, memory_mask, static
        )
        x = self._feed_forward(self.norm3, self.dropout3, x)
        return x if cache is None else (x, (past, static))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """An empty cache for self-attention, and a static one of `memory`."""
        return (
            self.self_attn.gen_cache(memory, type=self.self_attn.Cache),
            self.cross_attn.gen_cache(memory, memory, type=self.cross_attn.StaticCache),
        )


class _Stack(Layer):
    def __init__(self, first: Layer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.num_layers = checked_integer("num_layers", num_layers, at_least=0)
        self.layers = LayerList(
            [type(first)(**first._config) if index else first for index in range(num_layers)]
        )
        self.norm = norm

    def _run(self, x: Tensor, memory: list[Tensor], masks: dict[str, Any], cache: Any) -> Any:
        masks = {name: _convert_attention_mask(mask, x.dtype) for name, mask in masks.items()}
        next_cache = []
        for index, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *memory, **masks)
            else:
                x, entry = layer(x, *memory, **masks, cache=cache[index])
                next_cache.append(entry)
        if self.norm is not None:
            x = self.norm(x)
        return x if cache is None else (x, next_cache)


class TransformerEncoder(_Stack):
    """`encoder_layer`, then new layers of the same settings, then `norm` if there is one."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The encoded `src`, and the next list of caches if a list is given."""
        return self._run(src, [], {"src_mask": src_mask}, cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Each layer's first cache."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`decoder_layer`, then new layers of the same settings, then `norm` if there is one."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The decoded `tgt`, and the next list of caches if a list is given."""
        return self._run(tgt, [memory], {"tgt_mask": tgt_mask, "memory_mask": memory_mask}, cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Each layer's first pair of caches. `do_zip` groups them by kind instead."""
        pairs = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*pairs, strict=True)) if do_zip else pairs


class Transformer(Layer):
    """An encoder and a decoder, each ending in a layer norm.

    A list of two attributes is for attention and the feed-forward layers. A list of three has
    the attention to `memory` between those.
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.nhead = nhead
        sizes = (d_model, nhead, dim_feedforward)
        settings = (*sizes, dropout, activation, attn_dropout, act_dropout, normalize_before)
        encoder_weights, decoder_weights = _share_out(weight_attr)
        encoder_biases, decoder_biases = _share_out(bias_attr)
        if custom_encoder is None:
            first: Layer = TransformerEncoderLayer(*settings, encoder_weights, encoder_biases)
            custom_encoder = TransformerEncoder(first, num_encoder_layers, LayerNorm(d_model))
        self.encoder = custom_encoder
        if custom_decoder is None:
            first = TransformerDecoderLayer(*settings, decoder_weights, decoder_biases)
            custom_decoder = TransformerDecoder(first, num_decoder_layers, LayerNorm(d_model))
        self.decoder = custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        memory = self.encoder(src, src_mask=_convert_attention_mask(src_mask, src.dtype))
        tgt_mask = _convert_attention_mask(tgt_mask, tgt.dtype)
        memory_mask = _convert_attention_mask(memory_mask, memory.dtype)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int | Tensor) -> Tensor:
        """A mask to add, which hides from each position the ones after it."""
        return ops.triu(ops.full([length, length], -math.inf), 1)


def _share_out(attrs: Attrs) -> tuple[Attrs, Attrs]:
    """The encoder's attributes and the decoder's."""
    if not isinstance(attrs, list | tuple):
        return attrs, attrs
    if not 1 <= len(attrs) <= 3:
        raise ValueError(f"a list of attributes must have 1, 2 or 3 entries, got {len(attrs)}")
    return [attrs[0], attrs[-1]], [attrs[0], attrs[1 if len(attrs) == 3 else 0], attrs[-1]]
