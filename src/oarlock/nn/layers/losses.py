"""Loss layers. `nn.functional` describes their arguments."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layers.settings import Configured
from oarlock.ops.losses import REDUCTIONS, check_reduction


class _Loss(Configured):
    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, **settings: Any) -> None:
        check_reduction(settings["reduction"], self._reductions)
        super().__init__(**settings)

    def forward(self, input: Tensor, label: Tensor) -> Tensor:  # type: ignore[override]
        return type(self)._function(input, label, **self._settings())


class CrossEntropyLoss(_Loss, function=F.cross_entropy):
    """The cross entropy between the softmax of the input and the labels."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        soft_label: bool = False,
        axis: int = -1,
        use_softmax: bool = True,
        label_smoothing: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            soft_label=soft_label,
            axis=axis,
            use_softmax=use_softmax,
            label_smoothing=label_smoothing,
        )


class MSELoss(_Loss, function=F.mse_loss):
    """The squared error."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class L1Loss(_Loss, function=F.l1_loss):
    """The absolute error."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    """An error that is quadratic up to `delta`, and linear beyond."""

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)


class NLLLoss(_Loss, function=F.nll_loss):
    """The negative log-likelihood of the labels, given log-probabilities."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)


class BCELoss(_Loss, function=F.binary_cross_entropy):
    """The binary cross entropy, given probabilities."""

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss, function=F.binary_cross_entropy_with_logits):
    """The binary cross entropy, given logits."""

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(logit, label)


class KLDivLoss(_Loss, function=F.kl_div):
    """The Kullback-Leibler divergence of log-probabilities from the labels."""

    _reductions = (*REDUCTIONS, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)
