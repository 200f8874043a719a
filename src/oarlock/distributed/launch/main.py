"""Paddle's launcher options, on PyTorch's launcher."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Sequence

from oarlock.distributed import environment, rendezvous
from oarlock.distributed.launch import worker


def launch(arguments: Sequence[str] | None = None) -> None:
    """Runs a script in several processes. If one fails, it ends the others and exits with 1."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        command, machine, count = _command(options), _machine_rank(options), _process_count(options)
        os.environ.update(environment.variables_showing(options.devices))
        host, port = rendezvous.parsed_address(options.master or f"{rendezvous.LOOPBACK}:0")
        # PyTorch's launcher then shares this server, in place of one that listens everywhere.
        store = rendezvous.serve_store(host, port) if machine == 0 else None
    except (OSError, ValueError) as error:
        parser.error(str(error))
    os.environ.setdefault("OMP_NUM_THREADS", str(environment.threads_each(count)))
    translated = {
        "nnodes": options.nnodes,
        "node-rank": machine,
        "nproc-per-node": count,
        "master-addr": host,
        "master-port": port if store is None else store.port,
        "max-restarts": options.max_restart,
        "rdzv-id": options.job_id,
    } | ({"log-dir": options.log_dir, "tee": 3} if options.log_dir else {})
    flags = [f"--{name}={value}" for name, value in translated.items()]
    wrapper = [sys.executable, "-I", "-S", worker.__file__]
    settings = run.parse_args([*flags, "--no-python", "command"])
    settings.training_script, *settings.training_script_args = *wrapper, *command
    try:
        run.run(settings)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        sys.exit(f"error: rank {rank} ended with status {failure.exitcode}, so the job was stopped")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m oarlock.distributed.launch", description=launch.__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--nproc_per_node", type=int, help="default: one for each GPU, or else 1")
    add("--devices", "--gpus", help="the GPUs to use, such as 0,1")
    add("--nnodes", type=int, default=1, help="how many machines there are")
    add("--rank", type=int, help="this machine's place among them")
    add("--master", help="host:port on machine 0; default: a free port on loopback")
    add("--log_dir", help="a folder in which to keep each rank's output too")
    add("--job_id", default="default", help="the name that those logs go under")
    add("--max_restart", type=int, default=0, help="how often to start again after a failure")
    add("-m", "--module", action="store_true", help="run a module, as python -m does")
    add("script", help="a Python file, or another program")
    add("arguments", nargs=argparse.REMAINDER, help="the script's own")
    return parser


def _command(options: argparse.Namespace) -> list[str]:
    script = options.script
    if options.module:
        return [sys.executable, "-u", "-m", script, *options.arguments]
    if script.endswith(".py") and os.path.isfile(script):
        return [sys.executable, "-u", script, *options.arguments]
    if shutil.which(script) is None:
        raise ValueError(f"{script!r} is neither a Python file nor a program")
    return [script, *options.arguments]


def _machine_rank(options: argparse.Namespace) -> int:
    if options.nnodes > 1 and None in (options.master, options.rank):
        raise ValueError("several machines need --master, and each its own --rank")
    rank = options.rank or 0
    if not 0 <= rank < options.nnodes:
        raise ValueError(f"--rank is {rank}, but --nnodes is {options.nnodes}")
    return rank


def _process_count(options: argparse.Namespace) -> int:
    """The number of processes on this machine."""
    count = options.nproc_per_node
    if count is None:
        count = environment.device_count(options.devices) or 1
    if count < 1 or options.max_restart < 0:
        raise ValueError("--nproc_per_node must be positive, and --max_restart cannot be negative")
    return int(count)
