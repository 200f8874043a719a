"""Spares the optimizer's step from writing back clipped gradients that nothing reads."""

from __future__ import annotations

from collections.abc import Collection

from oarlock.backends.triton.library import FunctionJob
from oarlock.core.op import OPS
from oarlock.fusion.launches import Call
from oarlock.fusion.memory import Buffer
from oarlock.fusion.sweeps import Limits
from oarlock.fusion.trace import Launch

_STEP = OPS["optimizer_step_"]


def spare_gradients(launches: list[Launch], kept: Collection[Buffer], limits: Limits) -> None:
    live = set(kept)
    for launch in reversed(launches):
        job = launch.job if isinstance(launch, Call) else None
        if (
            isinstance(launch, Call)
            and isinstance(job, FunctionJob)
            and job.function is _STEP.kernel
        ):
            named = dict(zip(_STEP.parameters, job.arguments, strict=True))
            grads = {each.buffer for each in named["grads"]}
            if named["passing_factors"] is None and live.isdisjoint(grads):
                named |= {"kept_factors": None, "passing_factors": named["kept_factors"]}
                job.arguments = tuple(named.values())
                launch.writes = [each for each in launch.writes if each not in grads]
        live.update(launch.reads)
