"""Where a job's processes meet, and which addresses they listen on."""

from __future__ import annotations

import ipaddress
import os
import socket
import struct
import sys

import torch.distributed as dist

from oarlock.core import processes
from oarlock.distributed.environment import timeout

LOOPBACK = "127.0.0.1"
_DEBIANS_OWN_NAME = "127.0.1.1"  # What its /etc/hosts gives for the host's name.
_GET_INTERFACE_ADDRESS = 0x8915  # Linux's SIOCGIFADDR.


def parsed_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"the master's address must be host:port, got {text!r}")
    return host.strip("[]"), int(port)


def _master_address() -> tuple[str, int] | None:
    if "MASTER_ADDR" in os.environ and "MASTER_PORT" in os.environ:
        return parsed_address(f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}")
    if "PADDLE_MASTER" in os.environ:
        return parsed_address(os.environ["PADDLE_MASTER"])
    return None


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
    """Connects to the meeting place. Rank 0 serves it, unless the launcher does."""
    if (master := _master_address()) is None:
        raise RuntimeError(
            "the processes have nowhere to meet: set MASTER_ADDR and MASTER_PORT, or start them "
            "with python -m oarlock.distributed.launch"
        )
    host, port = master
    is_served = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if processes.rank() == 0 and not is_served:
        return serve_store(host, port)
    return dist.TCPStore(host, port, timeout=timeout())


def choose_interface(*variables: str) -> None:
    """Has the backends listen on loopback if the job is on one machine, and otherwise on the
    interface that leads to the master. They would go by the host's name, which may mean either."""
    on_this_machine = processes.setting("LOCAL_WORLD_SIZE", "PADDLE_LOCAL_SIZE", default=0)
    if on_this_machine == processes.world_size():
        listen_on(LOOPBACK, *variables)
    elif (master := _master_address()) is not None:
        if on_this_machine:
            refuse_accidental_loopback(master[0])
        listen_on(address_towards(*master), *variables)


def listen_on(address: str, *variables: str) -> None:
    """Names the address's interface in those of the backends' variables that the user left."""
    if (interface := _interface_with(address)) is not None:
        for each in variables:
            os.environ.setdefault(each, interface)


def refuse_accidental_loopback(host: str) -> None:
    """For a job of several machines. Plain loopback is taken to mean a trial on this one."""
    address = address_of(host)
    is_plain = host in ("localhost", address) and address != _DEBIANS_OWN_NAME
    if is_loopback(address) and not is_plain:
        raise ValueError(
            f"{host} is a loopback address here ({address}), which the job's other machines cannot "
            f"reach: give one that they can, or {LOOPBACK} if all the launchers are on this one"
        )


def address_of(host: str) -> str:
    return _resolved(host, 0)[1][0]


def is_loopback(host: str) -> bool:
    return ipaddress.ip_address(address_of(host)).is_loopback


def is_own(host: str) -> bool:
    """Whether this machine has that address. Nothing is sent to it."""
    try:
        family, address = _resolved(host, 0)
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, ValueError):
        return False
    return True


def _resolved(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """IPv4 if the host has it."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise ValueError(f"cannot find the address of {host!r}: {error.strerror}") from None
    family, *_, address = min(found, key=lambda each: each[0])
    return family, (str(address[0]), port)


def address_towards(host: str, port: int) -> str:
    """This machine's end of the route."""
    family, address = _resolved(host, port)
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
