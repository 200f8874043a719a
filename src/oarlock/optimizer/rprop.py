"""Resilient backpropagation."""

from __future__ import annotations

from collections.abc import Sequence

from oarlock.core.errors import checked_number
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.groups import Group, Parameters
from oarlock.optimizer.optimizer import Optimizer


class Rprop(Optimizer):
    """Each element moves against its gradient's sign, by a step of its own. For whole batches.

    A step starts at `learning_rate`, and stays within `learning_rate_range`. It is multiplied by
    `etas[1]` while the sign holds. When the sign turns, it is multiplied by `etas[0]` and the
    element waits for one step. Schedules and multipliers of the rate play no part.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        learning_rate_range: tuple[float, float] = (1e-5, 50),
        parameters: Parameters | None = None,
        etas: tuple[float, float] = (0.5, 1.2),
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        least = checked_number("learning_rate_range[0]", learning_rate_range[0], above=0)
        most = float(learning_rate_range[1])
        self._first_step = checked_number(
            "learning_rate", learning_rate, at_least=least, at_most=most
        )
        shrink = checked_number("etas[0]", etas[0], above=0, below=1)
        self._limits = (shrink, checked_number("etas[1]", etas[1], above=1), least, most)
        super().__init__(learning_rate, parameters, None, grad_clip, master_weights=master_weights)
        self._multi_precision = multi_precision

    def _rule(self, group: Group) -> str:
        return "rprop"

    def _hyper(self, group: Group) -> Sequence[float]:
        return self._limits

    def _first_slot_values(self, group: Group) -> Sequence[float]:
        return 0.0, self._first_step
