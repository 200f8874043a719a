"""Metrics that add up over the batches of an evaluation."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from oarlock import ops
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.errors import checked_integer
from oarlock.core.tensor import Tensor

__all__ = ["Accuracy", "Auc", "Metric", "Precision", "Recall", "accuracy"]


class Metric(abc.ABC):
    """`compute` reduces a batch with ops, and `update` takes its results on the host."""

    def __init__(self) -> None:  # noqa: B027
        pass

    def compute(self, *args: Any) -> Any:
        """What to give `update`, from a model's outputs and the labels."""
        return args

    @abc.abstractmethod
    def update(self, *args: Any) -> Any:
        """Counts one batch."""

    @abc.abstractmethod
    def accumulate(self) -> Any:
        """The metric over every batch since `reset`."""

    @abc.abstractmethod
    def reset(self) -> None:
        """Forgets every batch."""

    @abc.abstractmethod
    def name(self) -> Any:
        """The name, or a name for each value."""


class Accuracy(Metric):
    """The share of samples whose label is among the `k` highest scores, for each `k` in `topk`."""

    total: list[Any]
    count: list[int]

    def __init__(
        self, topk: Sequence[int] = (1,), name: str | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.topk = topk
        self.maxk = max(checked_integer("each of topk", k, at_least=1) for k in topk)
        name = name or "acc"
        self._name = [name] if self.maxk == 1 else [f"{name}_top{k}" for k in topk]
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: Any) -> Tensor:
        """1 where a rank holds the label, as [..., largest k]. Labels are ids, or one-hot."""
        return _hits(pred, label, self.maxk).astype("float32")

    def update(self, correct: Any, *args: Any) -> Any:
        """Counts what `compute` returned, and returns the accuracy of that batch."""
        correct = _array(correct)
        samples = correct[..., 0].size
        hits = [correct[..., :k].sum(dtype=np.float64) for k in self.topk]
        self.total = [total + each for total, each in zip(self.total, hits, strict=True)]
        self.count = [count + samples for count in self.count]
        return _one_or_all([_share(each, samples) for each in hits])

    def accumulate(self) -> Any:
        return _one_or_all(list(map(_share, self.total, self.count)))

    def reset(self) -> None:
        self.total = [0.0] * len(self.topk)
        self.count = [0] * len(self.topk)

    def name(self) -> list[str]:
        return self._name


class _Named(Metric):
    def __init__(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._name = name
        self.reset()

    def name(self) -> str:
        return self._name


class Precision(_Named):
    """Of the samples with a probability of 0.5 or more, the share whose label is 1."""

    def __init__(self, name: str = "precision", *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)

    def update(self, preds: Any, labels: Any) -> None:
        """Counts a batch of probabilities, each with a label of 0 or 1."""
        preds, is_positive = _paired(_array(preds), labels)
        is_chosen = np.floor(preds + 0.5) == 1
        self.tp += int((is_chosen & is_positive).sum())
        self.fp += int((is_chosen & ~is_positive).sum())

    def accumulate(self) -> float:
        return _share(self.tp, self.tp + self.fp)

    def reset(self) -> None:
        self.tp: int = 0
        self.fp: int = 0


class Recall(_Named):
    """Of the samples whose label is 1, the share with a probability above 0.5."""

    def __init__(self, name: str = "recall", *args: Any, **kwargs: Any) -> None:
        super().__init__(name, *args, **kwargs)

    def update(self, preds: Any, labels: Any) -> None:
        """Counts a batch of probabilities, each with a label of 0 or 1."""
        preds, is_positive = _paired(_array(preds), labels)
        is_chosen = np.rint(preds) == 1
        self.tp += int((is_chosen & is_positive).sum())
        self.fn += int((~is_chosen & is_positive).sum())

    def accumulate(self) -> float:
        return _share(self.tp, self.tp + self.fn)

    def reset(self) -> None:
        self.tp: int = 0
        self.fn: int = 0


class Auc(_Named):
    """The area under the ROC curve, with probabilities rounded down to `num_thresholds` steps."""

    def __init__(
        self,
        curve: str = "ROC",
        num_thresholds: int = 4095,
        name: str = "auc",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if curve != "ROC":
            raise ValueError(f"curve must be 'ROC', got {curve!r}")
        self._num_thresholds = checked_integer("num_thresholds", num_thresholds, at_least=1)
        super().__init__(name, *args, **kwargs)

    def update(self, preds: Any, labels: Any) -> None:
        """`preds` is [samples, 2], with the probability of the positive class second."""
        preds = _array(preds)
        if preds.ndim != 2 or preds.shape[1] < 2:
            raise ValueError(f"preds must have shape [samples, 2], got {list(preds.shape)}")
        scores, is_positive = _paired(preds[:, 1], _array(labels) != 0)
        if not ((scores >= 0) & (scores <= 1)).all():
            raise ValueError("preds must be probabilities, from 0 to 1")
        bins = (scores * self._num_thresholds).astype(np.int64)
        np.add.at(self._stat_pos, bins[is_positive], 1)
        np.add.at(self._stat_neg, bins[~is_positive], 1)

    def accumulate(self) -> float:
        # The share of pairs in which the positive sample scores higher. A tie counts for half.
        outranked = np.cumsum(self._stat_neg) - self._stat_neg / 2
        return _share(self._stat_pos @ outranked, self._stat_pos.sum() * self._stat_neg.sum())

    def reset(self) -> None:
        self._stat_pos = np.zeros(self._num_thresholds + 1)
        self._stat_neg = np.zeros(self._num_thresholds + 1)

    @staticmethod
    def trapezoid_area(x1: float, x2: float, y1: float, y2: float) -> float:
        """The area under the line from `(x1, y1)` to `(x2, y2)`."""
        return abs(x1 - x2) * (y1 + y2) / 2


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of rows whose label is among the `k` highest scores, as a float32 scalar.

    The number of such rows is stored in `correct`, and the number of rows in `total`.
    """
    is_right = _hits(input, label, k if isinstance(k, Tensor) else int(k)).any(-1)
    for counter, counted in ((correct, is_right), (total, ops.ones_like(is_right))):
        if counter is not None:
            ops.assign_out_(counter, counted.sum())
    return is_right.astype("float32").mean()


def _hits(scores: Tensor, label: Tensor, k: int) -> Tensor:
    if label.ndim < scores.ndim:
        label = label.unsqueeze(-1)
    elif label.shape[-1] != 1:
        label = label.argmax(-1, keepdim=True)
    sizes = zip(scores.shape[:-1], label.shape[:-1], strict=False)
    if label.ndim != scores.ndim or any(a != b and -1 not in (a, b) for a, b in sizes):
        raise ValueError(
            f"labels of shape {list(label.shape)} do not fit scores of shape {list(scores.shape)}"
        )
    # A stable sort breaks ties, which half types make common, alike on every device.
    ranking = ops.argsort(scores.detach(), descending=True, stable=True)
    return ranking[..., :k] == label.astype("int64")


def _array(values: Any) -> npt.NDArray[Any]:
    if isinstance(values, Tensor) and values.dtype.torch_type in HALF_TYPES:
        values = values.astype("float32")
    return np.asarray(values)


def _paired(preds: npt.NDArray[Any], labels: Any) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    labels = _array(labels)
    if preds.size != labels.size:
        raise ValueError(f"got {preds.size} predictions for {labels.size} labels")
    return preds.ravel(), labels.ravel() == 1


def _share(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else 0.0


def _one_or_all(values: list[float]) -> Any:
    return values[0] if len(values) == 1 else values
