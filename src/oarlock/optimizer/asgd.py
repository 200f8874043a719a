"""The stochastic average gradient method, which Paddle calls ASGD."""

from __future__ import annotations

from typing import Any

from oarlock import ops
from oarlock.core.errors import checked_number
from oarlock.core.tensor import Tensor
from oarlock.nn.clip import ClipGradBase
from oarlock.optimizer.groups import Group, Parameters
from oarlock.optimizer.lr import LRScheduler
from oarlock.optimizer.optimizer import Optimizer


class ASGD(Optimizer):
    """`weight -= rate * mean`, where the mean is of the last `batch_num` gradients.

    It keeps all of those gradients. PyTorch's optimizer of this name averages weights instead.
    """

    _can_be_sharded = False

    def __init__(
        self,
        learning_rate: float | LRScheduler = 0.001,
        batch_num: int = 1,
        parameters: Parameters | None = None,
        weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None,
        multi_precision: bool = False,
        name: str | None = None,
        *,
        master_weights: str | None = None,
    ) -> None:
        self._history_length = int(checked_number("batch_num", batch_num, at_least=1))
        super().__init__(
            learning_rate, parameters, weight_decay, grad_clip, master_weights=master_weights
        )
        self._multi_precision = multi_precision

    def _rule(self, group: Group) -> str:
        return "asgd"

    def _run(self, call: dict[str, Any], skip: Tensor | None) -> None:
        """The rule sees only the oldest gradient, so a step's cost does not grow with the history.

        A skipped step leaves that row as it was, and putting it back changes nothing.
        """
        length, slots, counts, rows = self._history_length, [], [], []
        for (total, history), (steps,) in zip(call["slots"], call["counters"], strict=True):
            rows.append(steps % length)
            slots.append([total, ops.index_select(history, rows[-1]).reshape(total.shape)])
            counts.append([(steps + 1).clip(max=length).cast(total.dtype)])
        super()._run(call | {"slots": slots, "counters": counts}, skip)
        taken = 1 if skip is None else skip.logical_not().cast("int64").reshape([1])
        columns = zip(call["slots"], call["counters"], slots, rows, strict=True)
        for (_, history), (steps,), (_, newest), row in columns:
            ops.index_put_(history, (row,), newest.unsqueeze(0))
            ops.assign(steps + taken, steps)
