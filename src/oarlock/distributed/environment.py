"""What a launcher tells each process through the environment, and what it has to share out."""

from __future__ import annotations

import os
from datetime import timedelta
from itertools import takewhile

import torch

from oarlock.core import processes
from oarlock.core.backends import BACKENDS, GPU
from oarlock.core.places import assigned_index
from oarlock.core.processes import core_count

FIRST_PORT = 6070


class ParallelEnv:
    """This process's place in the job. As in Paddle, `local_rank` is an old name for `rank`."""

    def __init__(self) -> None:
        self.rank = self.local_rank = processes.rank()
        self.world_size = self.nranks = processes.world_size()
        backend = next((each for each in BACKENDS.values() if each.count()), GPU)
        self.device_id = self.dev_id = assigned_index(backend) or 0
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.pg_timeout = timeout() // timedelta(milliseconds=1)


def timeout() -> timedelta:
    """How long a collective waits for a rank that is alive but does not come."""
    return timedelta(milliseconds=processes.setting("PADDLE_PG_TIMEOUT", default=1_800_000))


def selected_gpus(gpus: str | None) -> list[str]:
    """The positions, among the visible GPUs, of those in a list such as `'0,2'`, or of them all.

    The list names them as `CUDA_VISIBLE_DEVICES` does.
    """
    visible = _visible_gpus()
    chosen = visible if gpus is None else [each.strip() for each in str(gpus).split(",")]
    if not set(chosen) <= set(visible):
        raise ValueError(
            f"cannot use the GPUs {gpus!r}: the visible ones are {','.join(visible) or 'none'}"
        )
    return [str(visible.index(each)) for each in chosen]


def _visible_gpus() -> list[str]:
    count, shown = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES", "all")
    if shown == "all":
        return [*map(str, range(count))]
    # CUDA reads no further than the first label that is no GPU's.
    labels = takewhile(lambda each: each not in ("", "-1"), map(str.strip, shown.split(",")))
    return list(labels)[: count or None]


def job_variables(gpus: list[str], endpoints: list[str], machines: int) -> dict[str, str]:
    """What a machine's ranks are all told. `launch.worker` then picks out each one's part."""
    variables = {"PADDLE_NNODES": str(machines), "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints)}
    return variables | ({"FLAGS_selected_gpus": ",".join(gpus)} if gpus else {})


def threads_each(processes_here: int) -> int:
    """An equal share of the cores, as teams of threads that share one spin against each other."""
    return max(core_count() // processes_here, 1)
