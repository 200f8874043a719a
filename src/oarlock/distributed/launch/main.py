"""Paddle's launcher, on PyTorch's."""

from __future__ import annotations

import argparse
import logging
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING

from oarlock.distributed import environment, rendezvous
from oarlock.distributed.launch import machines, worker
from oarlock.distributed.launch.options import parsed, parser

if TYPE_CHECKING:
    from oarlock.distributed.launch.output import RankOutput


def launch(arguments: Sequence[str] | None = None) -> None:
    """Runs a script in several processes. If one fails, it ends the others and exits with 1."""
    # PyTorch's launcher is slow to import, and every program imports this module.
    from oarlock.distributed.launch.output import RankOutput

    logging.basicConfig(format="%(levelname)s: %(message)s")
    try:
        options = parsed(sys.argv[1:] if arguments is None else arguments)
        command, gpus = _command(options), environment.selected_gpus(options.devices)
        count = options.nproc_per_node or len(gpus) or 1
        job = machines.meet(machines.described_by(options), count, options)
        output = RankOutput(count, options.log_dir, bool(options.log_overwrite))
    except (OSError, ValueError) as error:
        parser().error(str(error))
    endpoints = job.endpoints(options.start_port)
    os.environ.update(environment.job_variables(gpus, endpoints, len(job.machines)))
    os.environ.setdefault("OMP_NUM_THREADS", str(environment.threads_each(count)))
    if options.backend:
        os.environ["PADDLE_DISTRI_BACKEND"] = options.backend
    if options.log_dir:
        os.environ["PADDLE_LOG_DIR"] = os.path.abspath(options.log_dir)
    if len(job.machines) > 1:
        address = job.machines[job.rank].address
        rendezvous.listen_on(address, "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
    with closing(output):
        _run(command, job, options, output)


def _command(options: argparse.Namespace) -> list[str]:
    script = options.script
    if options.module:
        return [sys.executable, "-u", "-m", script, *options.arguments]
    if script.endswith(".py") and os.path.isfile(script):
        return [sys.executable, "-u", script, *options.arguments]
    if shutil.which(script) is None:
        raise ValueError(f"{script!r} is neither a Python file nor a program")
    return [script, *options.arguments]


def _run(
    command: list[str], job: machines.Job, options: argparse.Namespace, output: RankOutput
) -> None:
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher import LaunchConfig, elastic_launch

    host, port = job.store_address
    config = LaunchConfig(
        min_nodes=len(job.machines),
        max_nodes=len(job.machines),
        nproc_per_node=job.machines[job.rank].processes,
        run_id=options.job_id,
        rdzv_backend="static",
        rdzv_endpoint=f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
        rdzv_configs={"rank": job.rank},
        max_restarts=options.max_restart,
        logs_specs=output,
    )
    # PyTorch reads each argument as a template.
    words = [each.replace("$", "$$") for each in (worker.__file__, *command)]
    try:
        elastic_launch(config, sys.executable)("-I", "-S", *words)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        sys.exit(f"error: rank {rank} ended with status {failure.exitcode}, so the job was stopped")
