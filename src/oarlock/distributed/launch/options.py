"""The options of Paddle's launcher, from the command line and the environment.

Each is honoured, or refused, or is a hint that no result depends on.
"""

from __future__ import annotations

import argparse
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from oarlock.distributed.environment import FIRST_PORT

log = logging.getLogger("oarlock.launch")

_PORT_OF_A_BARE_ENDPOINT = 6768
_SWITCHES = ("-m", "--module", "-h", "--help")


def _truth(text: str) -> bool:
    if text.lower() in ("1", "y", "yes", "t", "true", "on"):
        return True
    if text.lower() in ("0", "n", "no", "f", "false", "off"):
        return False
    raise ValueError("it must be true or false")


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise ValueError(f"it must be at least {least}")
        return int(text)

    return number


def _machine_count(text: str) -> int:
    counts = {*map(_at_least(1), text.split(":"))}
    if len(counts) > 1:
        raise ValueError("elastic jobs are not supported, so give one number")
    return counts.pop()


def _rank(text: str) -> int | None:
    return None if (rank := _at_least(-1)(text)) < 0 else rank


def _master(text: str) -> str:
    if text.startswith("etcd://"):
        raise ValueError("etcd is not supported, so give the host:port of one of the machines")
    return text


def _hosts(text: str) -> list[str]:
    if not all(hosts := [each.strip() for each in text.split(",")]):
        raise ValueError("an address is missing")
    return hosts


def _one_of(*choices: str) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"only {', '.join(choices)} can be used")
        return text.lower()

    return choice


def _refused(what: str) -> Callable[[str], None]:
    def unless_off(text: str) -> None:
        if text.lower() not in ("0", "n", "no", "f", "false", "off"):
            raise ValueError(f"{what} is not supported")

    return unless_off


_level = _one_of("debug", "info", "warning", "warn", "error", "critical", "fatal")
_no_servers = _refused("a parameter server")
_no_automatic = _refused("automatic parallelism")


class _Option(NamedTuple):
    """The first of `names` is its own. Of `variables`, the first that is set counts."""

    names: str
    variables: str
    parse: Callable[[str], Any]
    help: str = argparse.SUPPRESS
    default: Any = None


_OPTIONS = (
    _Option("nproc_per_node", "PADDLE_NPROC_PER_NODE", _at_least(1), "default: one for each GPU"),
    _Option("devices gpus selected_gpus npus xpus", "PADDLE_DEVICES", str, "GPUs, such as 0,1"),
    _Option("backend", "", _one_of("auto", "gloo", "nccl"), "gloo or nccl"),
    _Option("nnodes", "PADDLE_NNODES", _machine_count, "how many machines there are"),
    _Option("master", "PADDLE_MASTER", _master, "the host:port at which they meet"),
    _Option("rank", "PADDLE_RANK PADDLE_TRAINER_ID", _rank, "this machine's place among them"),
    _Option("ips", "PADDLE_IPS", _hosts, "their addresses, in place of the three above"),
    _Option("start_port", "PADDLE_START_PORT", _at_least(1), "the port for --ips", FIRST_PORT),
    _Option("host", "POD_IP", str, "this machine's address"),
    _Option("sort_ip", "PADDLE_SORT_IP", _truth, "true ranks the machines by address"),
    _Option("job_id", "PADDLE_JOB_ID", str, "the job's name", "default"),
    _Option("log_dir", "PADDLE_LOG_DIR", str, "a folder in which to keep each rank's output too"),
    _Option("log_overwrite", "PADDLE_LOG_OVERWRITE", _truth, "true empties those files first"),
    _Option("log_level", "PADDLE_LOG_LEVEL", _level, "for the launcher's own messages", "info"),
    _Option("max_restart", "PADDLE_MAX_RESTART", _at_least(0), "restarts after a failure", 0),
    _Option("elastic_timeout", "PADDLE_ELASTIC_TIMEOUT", _at_least(1), "wait on loopback, s", 30),
    # Refused.
    _Option("run_mode", "PADDLE_RUN_MODE", _one_of("collective")),
    _Option("legacy", "", _refused("the legacy launcher")),
    _Option("servers", "PADDLE_SERVERS_ENDPOINTS", _no_servers),
    _Option("trainers", "PADDLE_TRAINERS_ENDPOINTS", _no_servers),
    _Option("server_num", "PADDLE_SERVER_NUM", _no_servers),
    _Option("trainer_num", "PADDLE_TRAINER_NUM", _no_servers),
    _Option("auto_parallel_config", "PADDLE_AUTO_PARALLEL_CONFIG", _no_automatic),
    _Option("auto_cluster_config", "PADDLE_AUTO_CLUSTER", _no_automatic),
    _Option("auto_tuner_json", "", _no_automatic),
    # Hints about logs, and settings that Paddle uses only with parameter servers or etcd.
    _Option("enable_gpu_log", "", _truth),
    _Option("gloo_port", "PADDLE_GLOO_PORT", int),
    _Option("with_gloo", "PADDLE_WITH_GLOO", str),
    _Option("elastic_level", "PADDLE_ELASTIC_LEVEL", int),
)


def parser() -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        "python -m oarlock.distributed.launch",
        description="Runs a script in several processes. A variable overrides its option.",
    )
    for each in _OPTIONS:
        is_shown = each.help != argparse.SUPPRESS and each.variables
        explained = f"{each.help} [{each.variables}]" if is_shown else each.help
        made.add_argument(*(f"--{x}" for x in each.names.split()), metavar="X", help=explained)
    made.add_argument("-m", "--module", action="store_true", help="run a module, as python -m does")
    made.add_argument("script", help="a Python file or another program, and then its arguments")
    return made


def parsed(arguments: Sequence[str]) -> argparse.Namespace:
    """`sources` holds, for each option that was given, the name that it came under."""
    end = _script_position(arguments) + 1
    options = parser().parse_args(arguments[:end])
    options.arguments, options.sources, overridden = list(arguments[end:]), {}, []
    for each in _OPTIONS:
        name = each.names.split()[0]
        source, text = f"--{name}", getattr(options, name)
        if variable := next(filter(os.environ.get, each.variables.split()), None):
            if text and text != os.environ[variable]:
                overridden.append(f"{variable}={os.environ[variable]} overrides {source} {text}")
            source, text = variable, os.environ[variable]
        try:
            setattr(options, name, each.parse(text) if text else each.default)
        except ValueError as error:
            raise ValueError(f"cannot use {source}={text}: {error}") from None
        if text:
            options.sources[name] = source
    log.setLevel(options.log_level.upper())
    for message in overridden:
        log.warning(message)
    _read_endpoints(options)
    return options


def _script_position(arguments: Sequence[str]) -> int:
    """The parser must not see the script's options, or it would take them for short forms."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        at += 1 if arguments[at] in (*_SWITCHES, "--") or "=" in arguments[at] else 2
    return at


def _read_endpoints(options: argparse.Namespace) -> None:
    """A cluster's list of the ranks' addresses gives the machines and the master."""
    variables = ("DISTRIBUTED_TRAINER_ENDPOINTS", "PADDLE_TRAINER_ENDPOINTS")
    if (variable := next(filter(os.environ.get, variables), None)) is None:
        return
    endpoints = _hosts(os.environ[variable])
    found: dict[str, Any] = {"nnodes": len({each.rsplit(":", 1)[0] for each in endpoints})}
    if os.environ.get("PADDLE_LAUNCH_WITH_ARGS", "0") == "0":
        first = endpoints[0]
        found["master"] = first if ":" in first else f"{first}:{_PORT_OF_A_BARE_ENDPOINT}"
    elif options.ips:
        return
    for name, value in found.items():
        if getattr(options, name) not in (None, value):
            log.warning("%s overrides %s with %s", variable, options.sources[name], value)
        setattr(options, name, value)
        options.sources[name] = variable
