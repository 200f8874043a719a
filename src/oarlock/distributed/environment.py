"""What a launcher tells each process through the environment, and where they all meet."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from oarlock.core import processes

LOOPBACK = "127.0.0.1"
_GET_INTERFACE_ADDRESS = 0x8915  # Linux's SIOCGIFADDR.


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


def selecting(gpus: str | None) -> dict[str, str]:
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
    return torch.cuda.device_count() if gpus is None else len(str(gpus).split(","))


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads_each(processes_here: int) -> int:
    """Teams of threads that share cores spin against each other."""
    return max(core_count() // processes_here, 1)


def parsed_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"the master's address must be host:port, got {text!r}")
    return host.strip("[]"), int(port)


def master_address() -> tuple[str, int]:
    if "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ:
        return parsed_address(f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}")
    if "PADDLE_MASTER" in os.environ:
        return parsed_address(os.environ["PADDLE_MASTER"])
    raise RuntimeError(
        "the processes have nowhere to meet: set MASTER_ADDR and MASTER_PORT, or start them with "
        "python -m oarlock.distributed.launch"
    )


def serve_store(host: str, port: int) -> dist.TCPStore:
    """The meeting place, on that address alone: PyTorch's own socket would listen on all of them.

    Port 0 takes a free one. A later server for the same port, in this process, shares this one.
    """
    family, address = _resolved(host, port)
    listener = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    return dist.TCPStore(
        address[0],
        listener.getsockname()[1],
        is_master=True,
        timeout=timeout(),
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )


def join_store() -> dist.Store:
    """Rank 0 serves it, unless the launcher does."""
    host, port = master_address()
    is_served = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if processes.rank() == 0 and not is_served:
        return serve_store(host, port)
    return dist.TCPStore(host, port, timeout=timeout())


def choose_interface() -> None:
    """Has the backends listen on loopback if the job is on one machine, and otherwise on the
    interface that leads to the master. They would go by the host's name, which may mean either."""
    on_this_machine = processes.setting("LOCAL_WORLD_SIZE", default=0)
    address = LOOPBACK if on_this_machine == processes.world_size() else _address_towards_master()
    if (interface := _interface_with(address)) is not None:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """IPv4 if the host has it."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    family, *_, address = min(found, key=lambda each: each[0])
    return family, (str(address[0]), port)


def _address_towards_master() -> str:
    family, address = _resolved(*master_address())
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # This only looks up the route.
        return str(probe.getsockname()[0])


def _interface_with(address: str) -> str | None:
    names = [name for _, name in socket.if_nameindex()]
    if ipaddress.ip_address(address).is_loopback:
        return next((each for each in ("lo", "lo0") if each in names), None)
    if sys.platform != "linux":
        return None
    import fcntl

    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for name in names:
            request = struct.pack("256s", name.encode())
            try:
                reply = fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)
            except OSError:  # It has no IPv4 address.
                continue
            if socket.inet_ntoa(reply[20:24]) == address:
                return name
    return None
