"""One rank's part in a sharded optimizer's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock import ops
from oarlock.core.access import piece_of
from oarlock.core.parameter import reducers_of
from oarlock.core.tensor import Tensor
from oarlock.distributed.sharding import state_dicts
from oarlock.distributed.sharding.holdings import Holdings
from oarlock.ops.collectives import new_receipt
from oarlock.ops.sharded import swap_rows
from oarlock.optimizer.batches import Batch
from oarlock.optimizer.state import State


class Shards(Holdings):
    """What a sharded optimizer hands its step and its state dicts to."""

    def take_over(self) -> dict[str, Any] | None:
        """Returns the optimizer's whole state so far, for the caller to load once it can be cut."""
        optimizer = self.optimizer
        earlier = optimizer.state_dict() if optimizer._state else None
        optimizer._state, optimizer._shards = State(), self
        return earlier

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
            self._run(call | {"skip": skip, "group": self.group.id})

    def _run(self, call: dict[str, Any]) -> None:
        ops.sharded_step_(**call)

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


class ScatteredShards(Shards):
    """For when a rank has only its rows of each gradient. The holders are the pieces' parts."""

    def update(
        self,
        batches: Sequence[Batch],
        norms: Sequence[Tensor] | None,
        inverse_scale: Tensor | None,
        skip: Tensor | None,
    ) -> None:
        (scatterer,) = reducers_of(self.cuts)
        with scatterer.stepping():
            super().update(batches, norms, inverse_scale, skip)

    def _holder_for(self, parameter: Tensor) -> Tensor:
        return piece_of(parameter).part

    def _follow_values(self, parameter: Tensor, holder: Tensor, own: Any) -> None:
        holder.stop_gradient = parameter.stop_gradient

    def _shared_norms(self, batch: Batch, norms: Tensor | None) -> Tensor | None:
        """The clip joins them, as it knows how the gradients are spread."""
        return norms

    def _run(self, call: dict[str, Any]) -> None:
        pieces = [*map(piece_of, call["weights"])]
        super()._run(call | {"weights": [each.part for each in pieces], "is_scattered": True})
        whole = [each for each in pieces if not each.is_freeable]
        swap_rows([each.leaf for each in whole], [each.cuts for each in whole], self.group)
        for each in pieces:
            each.note_write()
