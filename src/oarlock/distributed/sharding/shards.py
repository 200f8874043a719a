"""One rank's part in a sharded optimizer's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import ops
from oarlock.core.tensor import Tensor
from oarlock.distributed.sharding import state_dicts
from oarlock.distributed.sharding.holdings import Holdings
from oarlock.ops.collectives import new_receipt
from oarlock.optimizer.batches import Batch


class Shards(Holdings):
    """What a sharded optimizer hands its step and its state dicts to."""

    def update(
        self,
        batches: Sequence[Batch],
        norms: Sequence[Tensor] | None,
        inverse_scale: Tensor | None,
        skip: Tensor | None,
    ) -> None:
        """Updates this rank's rows, and then takes the other ranks'."""
        calls = []
        for at, batch in enumerate(batches):
            shared = self._shared_norms(batch, None if norms is None else norms[at])
            holders = [*self.holders(batch.parameters).values()]
            call = self.optimizer._plan(batch, shared, inverse_scale, holders)
            calls.append(call | {"cuts": [self.cuts[each] for each in batch.parameters]})
        for call in calls:
            ops.sharded_step_(**call, skip=skip, group=self.group.id)

    def _shared_norms(self, batch: Batch, norms: Tensor | None) -> Tensor | None:
        """Ranks on different hardware may round a norm differently, and must clip alike."""
        if batch.clip is None or not batch.clip._uses_norms:
            return None
        shared = ops.l2_norms(batch.grads) if norms is None else norms.clone()
        ops.all_reduce_(shared, new_receipt(), "max", self.group.id)
        return shared

    def state_dict(self) -> dict[str, Any]:
        return state_dicts.own_state(self)

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        state_dicts.load(self, state_dict)
