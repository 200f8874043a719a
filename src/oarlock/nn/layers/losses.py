"""Loss layers. `nn.functional` describes their arguments."""

from __future__ import annotations

from typing import Any

from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn import functional as F
from oarlock.nn.layers.settings import Configured
from oarlock.ops.losses import REDUCTIONS, check_reduction


class Loss(Configured):
    """A layer whose settings include a `reduction`."""

    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        check_reduction(self._settings()["reduction"], self._reductions)


class LossOfLabels(Loss):
    """A loss that is called with `(input, label)`."""

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        return self._call(input, label)


class CrossEntropyLoss(LossOfLabels, function=F.cross_entropy):
    """The cross entropy between the softmax of the input and the labels.

    Logits are [..., classes], and labels [...] or [..., 1]. A row's loss is
    `-log_softmax(logits)[label]`. `functional.cross_entropy` describes the options.
    """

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


class MSELoss(LossOfLabels, function=F.mse_loss):
    """The squared error.

    `(input - label) ** 2`. `reduction` is 'mean', 'sum' or 'none'.
    """

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class L1Loss(LossOfLabels, function=F.l1_loss):
    """The absolute error."""

    def __init__(self, reduction: str = "mean", name: str | None = None) -> None:
        super().__init__(reduction=reduction)


class SmoothL1Loss(LossOfLabels, function=F.smooth_l1_loss):
    """An error that is quadratic up to `delta`, and linear beyond."""

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        is_huber: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(reduction=reduction, delta=delta, is_huber=is_huber)


class NLLLoss(LossOfLabels, function=F.nll_loss):
    """The negative log-likelihood of the labels, given log-probabilities."""

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(_weight=weight, _ignore_index=ignore_index, _reduction=reduction)


class BCELoss(LossOfLabels, function=F.binary_cross_entropy):
    """The binary cross entropy, given probabilities."""

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", name: str | None = None
    ) -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(Loss, function=F.binary_cross_entropy_with_logits):
    """The binary cross entropy, given logits.

    With `p = sigmoid(logit)`, and `weight` and `pos_weight` of one by default, each element's is

        -weight * (pos_weight * label * log(p) + (1 - label) * log(1 - p))
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)

    def forward(self, logit: Tensor, label: Tensor) -> Tensor:
        return self._call(logit, label)


class KLDivLoss(LossOfLabels, function=F.kl_div):
    """The Kullback-Leibler divergence of log-probabilities from the labels."""

    _reductions = (*REDUCTIONS, "batchmean")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class PoissonNLLLoss(LossOfLabels, function=F.poisson_nll_loss):
    """The negative log-likelihood of counts, given a Poisson rate."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        epsilon: float = 1e-8,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        checked_number("epsilon", epsilon, above=0)
        super().__init__(_log_input=log_input, _full=full, _epsilon=epsilon, _reduction=reduction)


class GaussianNLLLoss(Loss, function=F.gaussian_nll_loss):
    """The negative log-likelihood of the labels, given a normal mean and variance."""

    def __init__(
        self,
        full: bool = False,
        epsilon: float = 1e-6,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(full=full, epsilon=epsilon, reduction=reduction)

    def forward(self, input: Tensor, label: Tensor, variance: Tensor) -> Tensor:
        return self._call(input, label, variance)


class CTCLoss(Loss, function=F.ctc_loss):
    """The loss of connectionist temporal classification."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(blank=blank, reduction=reduction, zero_infinity=zero_infinity)

    def forward(
        self,
        log_probs: Tensor,
        labels: Tensor,
        input_lengths: Tensor,
        label_lengths: Tensor,
        norm_by_times: bool = False,
    ) -> Tensor:
        lengths = (input_lengths, label_lengths)
        return self._call(log_probs, labels, *lengths, norm_by_times=norm_by_times)


class RNNTLoss(Loss, function=F.rnnt_loss):
    """The loss of a transducer."""

    def __init__(
        self,
        blank: int = 0,
        fastemit_lambda: float = 0.001,
        reduction: str = "mean",
        name: str | None = None,
    ) -> None:
        super().__init__(blank=blank, fastemit_lambda=fastemit_lambda, reduction=reduction)

    def forward(
        self, input: Tensor, label: Tensor, input_lengths: Tensor, label_lengths: Tensor
    ) -> Tensor:
        return self._call(input, label, input_lengths, label_lengths)
