"""Output layers for very many classes, which hold their own weights and give a loss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from oarlock import ops
from oarlock.core.dtypes import get_default_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layer import Layer
from oarlock.nn.layers.containers import LayerList, ParameterList
from oarlock.nn.layers.settings import required
from oarlock.nn.parameters import AttrLike


class HSigmoidLoss(Layer):
    """`functional.hsigmoid_loss`. With `is_custom`, `num_classes` counts the tree's inner nodes."""

    def __init__(
        self,
        feature_size: int,
        num_classes: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        is_custom: bool = False,
        is_sparse: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        fewest = 1 if is_custom else 2
        self._num_classes = checked_integer("num_classes", num_classes, at_least=fewest)
        self._feature_size, self._is_custom, self._is_sparse = feature_size, is_custom, is_sparse
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        nodes = num_classes if is_custom else num_classes - 1
        self.weight = self.create_parameter([nodes, feature_size], required(weight_attr))
        self.bias = self.create_parameter([nodes, 1], bias_attr, is_bias=True)

    def forward(
        self,
        input: Tensor,
        label: Tensor,
        path_table: Tensor | None = None,
        path_code: Tensor | None = None,
    ) -> Tensor:
        tree = (self._num_classes, self.weight, self.bias, path_table, path_code)
        return F.hsigmoid_loss(input, label, *tree, self._is_sparse)


class AdaptiveLogSoftmaxWithLoss(Layer):
    """`functional.adaptive_log_softmax_with_loss`, for classes in order of falling frequency.

    `cutoffs` split them into clusters. Each projects to `div_value` times fewer features than the
    one before.
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        cutoffs: Sequence[int],
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        div_value: float = 4.0,
        head_bias: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=get_default_dtype())
        self.cutoffs = [checked_integer("cutoffs", n, at_least=1) for n in (*cutoffs, n_classes)]
        if len(self.cutoffs) < 2 or self.cutoffs != sorted(set(self.cutoffs)):
            raise ValueError(f"cutoffs must rise, and stay below {n_classes}, got {cutoffs}")
        self.in_features, self.n_classes, self.div_value = in_features, n_classes, div_value
        self._weight_attr, self._bias_attr = required(weight_attr), bias_attr
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head_weight = self.create_parameter([in_features, self.head_size], weight_attr)
        self.head_bias = self.create_parameter(
            [self.head_size], bias_attr if head_bias else False, is_bias=True
        )
        self.tail_weights = LayerList()
        for level, (start, stop) in enumerate(itertools.pairwise(self.cutoffs), start=1):
            width = int(in_features // div_value**level)
            shapes = ([in_features, width], [width, stop - start])
            pair = [self.create_parameter(shape, weight_attr) for shape in shapes]
            self.tail_weights.append(ParameterList(pair))

    def forward(self, input: Tensor, label: Tensor) -> tuple[Tensor, Tensor]:
        tails = [list(pair) for pair in self.tail_weights]
        return F.adaptive_log_softmax_with_loss(
            input, label, self.head_weight, tails, self.cutoffs, self.head_bias
        )

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class, as [batch, n_classes]."""
        head = F.log_softmax(F.linear(input, self.head_weight, self.head_bias))
        tails = [
            F.log_softmax(input @ first @ second) + head[:, entry : entry + 1]
            for entry, (first, second) in enumerate(self.tail_weights, start=self.shortlist_size)
        ]
        return ops.concat([head[:, : self.shortlist_size], *tails], 1)

    def predict(self, input: Tensor) -> Tensor:
        """Each row's likeliest class."""
        return self.log_prob(input).argmax(1)
