"""What a launcher tells each process through the environment, and what it has to share out."""

from __future__ import annotations

import os
import sys
from datetime import timedelta

import torch

from oarlock.core import processes


class ParallelEnv:
    """This process's place in the job. As in Paddle, `local_rank` is an old name for `rank`."""

    def __init__(self) -> None:
        self.rank = self.local_rank = processes.rank()
        self.world_size = self.nranks = processes.world_size()
        self.device_id = self.dev_id = rank_on_machine()
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")
        self.pg_timeout = timeout() // timedelta(milliseconds=1)


def rank_on_machine() -> int:
    return processes.setting("LOCAL_RANK", "PADDLE_LOCAL_RANK", default=0)


def timeout() -> timedelta:
    """How long a collective waits for a rank that is alive but does not come."""
    return timedelta(milliseconds=processes.setting("PADDLE_PG_TIMEOUT", default=1_800_000))


def variables_showing(gpus: str | None) -> dict[str, str]:
    """The variables that show a new process only the GPUs in a list such as `'0,2'`."""
    if gpus is None:
        return {}
    chosen, present = str(gpus).split(","), torch.cuda.device_count()
    if not all(each.isdecimal() and int(each) < present for each in chosen):
        raise ValueError(f"cannot use the GPUs {gpus!r}: PyTorch sees {present} here")
    # The numbers count among those that this process is shown.
    shown = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = [shown.split(",")[int(each)] for each in chosen] if shown else chosen
    return {"CUDA_VISIBLE_DEVICES": ",".join(names)}


def device_count(gpus: str | None) -> int:
    """How many GPUs such a list names. None names them all."""
    return torch.cuda.device_count() if gpus is None else len(str(gpus).split(","))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads_each(processes_here: int) -> int:
    """An equal share of the cores, as teams of threads that share one spin against each other."""
    return max(core_count() // processes_here, 1)
