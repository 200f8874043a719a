"""The exponential moving average of a model's weights."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.static.averaging import WeightAverage


class ExponentialMovingAverage(WeightAverage):
    """`average = decay * average + (1 - decay) * weight`, in eager mode or a static graph.

    `thres_steps` is a tensor of one number `t`, read at each update, that lowers the decay to
    `(1 + t) / (10 + t)`. Eager mode needs `parameters`.

    With `bias_correction`, the average starts at zero and is divided by the share of it that the
    updates make up. Without, it starts as the weights of the first update.
    """

    # The average is kept corrected, so that of a weight that never moves is exactly that weight.
    _slot_names = ("average",)
    _number_names = ("total_share",)

    def __init__(
        self,
        decay: float = 0.999,
        thres_steps: Tensor | None = None,
        name: str | None = None,
        *,
        parameters: Iterable[Tensor] | None = None,
        bias_correction: bool = True,
    ) -> None:
        self._decay = checked_number("decay", decay, at_least=0, below=1)
        if not isinstance(thres_steps, Tensor | None):
            raise TypeError(f"thres_steps must be a Tensor that counts steps, got {thres_steps!r}")
        if thres_steps is not None and any(size != 1 for size in thres_steps.shape):
            raise ValueError(f"thres_steps must be one number, got shape {list(thres_steps.shape)}")
        self._thres_steps, self._bias_correction = thres_steps, bias_correction
        super().__init__(parameters)

    def update(self) -> None:
        """Takes in the present weights. Call it after the optimizer's `step` or `minimize`."""
        self._update()

    def _accumulate(self, weights: Iterable[tuple[Tensor, list[Tensor]]], **shared: Tensor) -> None:
        # Rounding the decay instead of the share would leave 1 - 0.9999 with three digits.
        total = shared["total_share"]
        share = ops.full_like(total, 1 - self._decay)
        if self._thres_steps is not None:
            steps = self._thres_steps.detach().reshape([]).astype(total.dtype)
            share = share.maximum(9 / (10 + steps.clip(min=0)))
        if not self._bias_correction:
            share = share.masked_fill(shared["num_updates"] == 1, 1.0)
        total.add_(share * (1 - total))
        corrected = share / total
        for weight, (average,) in weights:
            average.lerp_(weight, corrected)

    def _mean(self, slots: list[Tensor], **shared: Tensor) -> Tensor:
        return slots[0]
