"""Averaging gradients by hand, as Paddle scripts do after a backward pass under `no_sync`."""

from __future__ import annotations

from collections.abc import Iterable

from oarlock.core.dispatch import active_mode
from oarlock.core.parameter import Parameter, reducers_of
from oarlock.core.processes import checked_group
from oarlock.distributed.checks import require_eager
from oarlock.distributed.fleet.topology import HybridCommunicateGroup
from oarlock.distributed.reducer import Reducer

_BUCKET_BYTES = 2**25


def fused_allreduce_gradients(
    parameter_list: Iterable[Parameter], hcg: HybridCommunicateGroup | None
) -> None:
    """Replaces each gradient by its mean over the ranks."""
    group = checked_group(None if hcg is None else hcg.get_data_parallel_group())
    if group.nranks == 1 or not (parameters := list(dict.fromkeys(parameter_list))):
        return
    reducer = next((x for x in reducers_of(parameters) if x.serves(parameters, group)), None)
    if reducer is None:
        require_eager("averaging anything but a whole DataParallel's gradients")
        reducer = Reducer(parameters, group, _BUCKET_BYTES, _BUCKET_BYTES)
    if active_mode().is_recording:
        reducer.record(even_if_paused=True)
    else:
        reducer.finish()
