"""Linear, embedding, dropout and distance layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from oarlock.core.dtypes import DTypeLike, get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.keywords import with_other_spellings
from oarlock.core.places import PlaceLike
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.functional.dropping import checked_rate
from oarlock.nn.initializer import Assign
from oarlock.nn.layer import Layer
from oarlock.nn.layers.settings import Configured
from oarlock.nn.lazy import after_initializer
from oarlock.nn.parameters import AttrLike


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another class."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`input @ weight + bias`, with a weight of shape [in_features, out_features].

    [..., in_features] becomes [..., out_features]. The weight starts Xavier uniform, and the bias
    at zero. `bias_attr=False` leaves the bias out.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        in_features, out_features = self.weight.shape
        return f"{in_features=}, {out_features=}, dtype={self.weight.dtype.label}"


class Bilinear(Layer):
    """`functional.bilinear`, with a weight of shape [out_features, in1_features, in2_features]."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        sizes = [out_features, in1_features, in2_features]
        self._out_features, self._in1_features, self._in2_features = sizes
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        self.weight = self.create_parameter(sizes, weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.bilinear(x1, x2, self.weight, self.bias)

    def extra_repr(self) -> str:
        out_features, in1_features, in2_features = self.weight.shape
        return f"{in1_features=}, {in2_features=}, {out_features=}"


class Embedding(Layer):
    """A table whose rows are looked up by id. The id `padding_idx` gives zeros.

    `_weight` is copied, to be the table's first values.

    Ids of any shape [...] give [..., embedding_dim], and one outside the table is an error. The
    table starts Xavier uniform. With `sparse`, its gradient holds only the rows that were read.
    """

    # Subclasses in model libraries read these.
    _name, _is_distributed = None, False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or get_default_dtype())
        self._num_embeddings = checked_integer("num_embeddings", num_embeddings, at_least=1)
        self._embedding_dim = checked_integer("embedding_dim", embedding_dim, at_least=1)
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is outside {num_embeddings} embeddings")
        self._padding_idx = padding_idx
        self._max_norm = max_norm
        self._norm_type = norm_type
        self._scale_grad_by_freq = scale_grad_by_freq
        self._sparse = sparse
        self._weight_attr, self._size = weight_attr, [num_embeddings, embedding_dim]

        if _weight is not None and dtype is None:
            dtype = _weight.dtype
        self.weight = self.create_parameter(self._size, weight_attr, dtype, device=device)
        if _weight is not None:
            Assign(_weight)(self.weight)
        if padding_idx is not None:
            after_initializer(self.weight, functools.partial(_zero_row, padding_idx))
        if _freeze:
            self.weight.trainable = False

    @with_other_spellings
    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(
            x,
            self.weight,
            padding_idx=self._padding_idx,
            max_norm=self._max_norm,
            norm_type=self._norm_type,
            sparse=self._sparse,
            scale_grad_by_freq=self._scale_grad_by_freq,
        )

    def extra_repr(self) -> str:
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{self._num_embeddings}, {self._embedding_dim}{padding}, sparse={self._sparse}"


def _zero_row(row: int, table: Tensor) -> None:
    table.detach()[row] = 0.0


class Dropout(Configured):
    """`functional.dropout`, following the layer's `training`.

    In training it zeroes each element with probability `p`, and by default divides the others by `1
    - p`. In eval mode it then changes nothing.
    """

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: int | Sequence[int] | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        checked_rate(0.0, mode, inplace)  # `p` waits for the first call, which may never come.
        super().__init__(p=p, axis=axis, mode=mode, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)


class Dropout2D(Configured):
    """Drops whole channels of a batch of images while training."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(p=p, data_format=data_format)

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.data_format)


class Dropout3D(Configured):
    """Drops whole channels of a batch of volumes while training."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(p=p, data_format=data_format)

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.data_format)


class _AlphaDropout(Configured):
    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__(p=checked_rate(p))

    def forward(self, input: Tensor) -> Tensor:
        return self._call(input, training=self.training)


class AlphaDropout(_AlphaDropout, function=F.alpha_dropout):
    """The dropout that keeps SELU's mean and variance."""


class FeatureAlphaDropout(_AlphaDropout, function=F.feature_alpha_dropout):
    """`AlphaDropout` of whole channels."""


class CosineSimilarity(Configured, function=F.cosine_similarity):
    """The cosine between vectors along `axis`."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__(_axis=axis, _eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return self._call(x1, x2)


class PairwiseDistance(Configured, function=F.pairwise_distance):
    """The `p`-norm of the difference between vectors along the last axis."""

    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__(p=p, epsilon=epsilon, keepdim=keepdim)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._call(x, y)
