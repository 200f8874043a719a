"""Layers for the losses that ask for a margin. `nn.functional` describes their arguments."""

from __future__ import annotations

from collections.abc import Callable

from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layers.losses import Loss, LossOfLabels


class SoftMarginLoss(LossOfLabels, function=F.soft_margin_loss):
    """The logistic loss, for labels of 1 and -1."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class HingeEmbeddingLoss(LossOfLabels, function=F.hinge_embedding_loss):
    """Asks distances to be zero for a label of 1, and at least `margin` for -1."""

    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)


class MultiMarginLoss(LossOfLabels, function=F.multi_margin_loss):
    """Asks the label's score to lead every other by `margin`."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(p=p, margin=margin, weight=weight, reduction=reduction)


class MultiLabelMarginLoss(LossOfLabels, function=F.multi_label_margin_loss):
    """Asks each listed class's score to lead every unlisted one's by 1."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class MultiLabelSoftMarginLoss(LossOfLabels, function=F.multi_label_soft_margin_loss):
    """The mean binary cross entropy over the classes, given logits."""

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction)


class MarginRankingLoss(Loss, function=F.margin_ranking_loss):
    """Asks `input` to lead `other` by `margin` for a label of 1, and to trail it for -1."""

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input: Tensor, other: Tensor, label: Tensor) -> Tensor:
        return self._call(input, other, label)


class CosineEmbeddingLoss(Loss, function=F.cosine_embedding_loss):
    """Asks a pair's cosine to be 1 for a label of 1, and at most `margin` for -1."""

    def __init__(self, margin: float = 0, reduction: str = "mean", name: str | None = None) -> None:
        checked_number("margin", margin, at_least=-1, at_most=1)
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input1: Tensor, input2: Tensor, label: Tensor) -> Tensor:
        return self._call(input1, input2, label)


class _TripletLoss(Loss):
    def forward(self, input: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return self._call(input, positive, negative)


class TripletMarginLoss(_TripletLoss, function=F.triplet_margin_loss):
    """Asks the negative to be `margin` further from the input than the positive is."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        epsilon: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(margin=margin, p=p, epsilon=epsilon, swap=swap, reduction=reduction)


class TripletMarginWithDistanceLoss(_TripletLoss, function=F.triplet_margin_with_distance_loss):
    """`TripletMarginLoss` under any distance."""

    def __init__(
        self,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(
            distance_function=distance_function, margin=margin, swap=swap, reduction=reduction
        )
