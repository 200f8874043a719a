"""The mean of a model's weights over a window of recent steps."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from oarlock import ops
from oarlock.core import dtypes
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import checked_integer, checked_number
from oarlock.core.tensor import Tensor
from oarlock.static.averaging import WeightAverage

# A float32 sum of many more terms than this would round away much of each new one.
_TERMS_PER_SUM = 16384


class ModelAverage(WeightAverage):
    """The mean of the weights over the open window of steps and the one before it.

    A window closes when its length reaches `average_window_rate` of all the steps so far, kept
    between `min_average_window` and `max_average_window`.

    Eagerly, call `step` after the optimizer's. In a static graph, make it after `minimize`: each
    run of the program is then a step.
    """

    # The open window's latest terms, its earlier ones, and the window before.
    _slot_names = ("sum_1", "sum_2", "sum_3")
    _count_names = ("num_accumulates", "old_num_accumulates")

    def __init__(
        self,
        average_window_rate: float,
        parameters: Iterable[Tensor] | None = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        self.average_window = checked_number("average_window_rate", average_window_rate, at_least=0)
        self.min_average_window = checked_integer(
            "min_average_window", min_average_window, at_least=0
        )
        self.max_average_window = checked_integer(
            "max_average_window", max_average_window, at_least=0
        )
        if min_average_window > max_average_window:
            raise ValueError(
                f"min_average_window is {min_average_window}, "
                f"which is more than max_average_window, {max_average_window}"
            )
        super().__init__(parameters)
        # As in Paddle, a program that lists its own parameters takes the step here.
        self._is_in_program = active_mode().all_parameters() is not None
        if self._is_in_program:
            self._update()

    def step(self) -> None:
        """Takes in the present weights."""
        if self._is_in_program:
            raise RuntimeError("each run of the program is a step of this ModelAverage already")
        self._update()

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> None:
        """`step`, unless the program takes it already."""
        if parameters is not None or no_grad_set:
            raise NotImplementedError("choose the parameters when you make the ModelAverage")
        if not self._is_in_program:
            self._update()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Clears the parameters' gradients, as an optimizer does."""
        for parameter in self._parameters:
            parameter.clear_gradient(set_to_zero)

    def _accumulate(self, weights: Iterable[tuple[Tensor, list[Tensor]]], **shared: Tensor) -> None:
        steps, length = shared["num_updates"], shared["num_accumulates"].add_(1)
        wanted = (steps.astype(dtypes.float32) * self.average_window).astype(dtypes.int64)
        closes = length >= wanted.clip(self.min_average_window, self.max_average_window)
        spills = closes | (steps % _TERMS_PER_SUM == 0)
        for weight, (latest, earlier, closed) in weights:
            window = earlier + latest.add_(weight)
            closed.copy_(ops.where(closes, window, closed))
            earlier.copy_(ops.where(spills, window, earlier)).masked_fill_(closes, 0)
            latest.masked_fill_(spills, 0)
        old_length = shared["old_num_accumulates"]
        old_length.copy_(ops.where(closes, length, old_length))
        length.masked_fill_(closes, 0)

    def _mean(self, slots: list[Tensor], **shared: Tensor) -> Tensor:
        terms = shared["num_accumulates"] + shared["old_num_accumulates"]
        return ops.add_n(slots) / terms.astype(slots[0].dtype)
