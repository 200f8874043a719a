"""`spawn`: starts a job's processes from Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oarlock.core.errors import checked_integer
from oarlock.core.places import move_to_own_device
from oarlock.core.processes import core_count
from oarlock.distributed import environment, rendezvous
from oarlock.distributed.launch.worker import paddles_variables


def spawn(
    func: Callable[..., object],
    args: Sequence[Any] = (),
    nprocs: int = -1,
    join: bool = True,
    daemon: bool = False,
    *,
    start_method: str = "spawn",
    gpus: str | None = None,
    backend: str = "auto",
) -> Any:
    """Calls `func(*args)` in `nprocs` new processes, which may then `init_parallel_env`.

    By default there is one for each GPU, or for each of `gpus` such as `'0,2'`, or else for each
    core. If one fails, the others are ended and its error is raised. Without `join`, it is raised
    by the result's `join(timeout)`, which is true once all have ended.
    """
    if not callable(func):
        raise TypeError(f"func must be a function, got {type(func).__name__}")
    selected = environment.selected_gpus(gpus)
    if nprocs == -1:
        nprocs = len(selected) or core_count()
    count = checked_integer("nprocs", nprocs, at_least=1)
    store = rendezvous.serve_store(rendezvous.LOOPBACK, 0)
    endpoints = [f"{rendezvous.LOOPBACK}:{environment.FIRST_PORT + at}" for at in range(count)]
    variables = environment.job_variables(selected, endpoints, machines=1) | {
        "PADDLE_DISTRI_BACKEND": backend,
        "MASTER_ADDR": rendezvous.LOOPBACK,
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }
    context: Any = torch.multiprocessing.start_processes(
        _run, (variables, func, tuple(args)), count, False, daemon, start_method
    )
    context.store = store  # It serves for as long as it lives.
    while join and not context.join():
        pass
    return context


def _run(rank: int, variables: dict[str, str], func: Callable[..., object], args: Any) -> None:
    os.environ.update(variables, RANK=str(rank), LOCAL_RANK=str(rank))
    os.environ.update(paddles_variables())
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(environment.threads_each(int(variables["WORLD_SIZE"])))
    # Importing the main module, or the parent of a fork, may have chosen a GPU already.
    move_to_own_device()
    func(*args)
