"""Which machines a job has, and how their launchers meet and settle their order."""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import itertools
import json
import time
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import torch.distributed as dist

from oarlock.core.processes import setting
from oarlock.distributed import environment, rendezvous
from oarlock.distributed.launch.options import log


class Cluster(NamedTuple):
    """What the options say. `rank` is this machine's, or None if the meeting decides it."""

    size: int
    rank: int | None
    master: tuple[str, int]


class Machine(NamedTuple):
    address: str
    processes: int
    asked_rank: int | None = None


class Job(NamedTuple):
    """The machines in order, this one's place, and the store that the first serves the ranks."""

    machines: list[Machine]
    rank: int
    store_address: tuple[str, int]
    # They serve for as long as they live. PyTorch's launcher shares the first machine's, in place
    # of one that would listen everywhere.
    stores: tuple[dist.TCPStore, ...]

    def endpoints(self, first_port: int) -> list[str]:
        """A name for each rank, in Paddle's form. Nothing listens on these."""
        names, taken = [], Counter[str]()
        for each in self.machines:
            start = first_port + taken[each.address]
            names += [f"{each.address}:{start + at}" for at in range(each.processes)]
            taken[each.address] += each.processes
        return names


# Before the meeting


def described_by(options: argparse.Namespace) -> Cluster:
    """Refuses whatever would have the machines of one job train apart, or never meet."""
    ips, sources, rank = options.ips, options.sources, options.rank
    size = options.nnodes or len(ips or ()) or 1
    if ips and len(ips) != size:
        raise ValueError(f"{sources['ips']} lists {len(ips)}, but {sources['nnodes']} gives {size}")
    if size == 1:
        return _alone(options)
    if options.master:
        master = rendezvous.parsed_address(options.master)
    elif ips:
        master = rendezvous.parsed_address(f"{ips[0]}:{options.start_port}")
    else:
        raise ValueError(f"{sources['nnodes']} gives {size} machines, which need --master or --ips")
    if not master[1]:
        raise ValueError("the other machines cannot find a master on port 0")
    if options.host and not rendezvous.is_own(options.host):
        raise ValueError(f"{sources['host']} is {options.host}, which this machine does not have")
    if rank != 0:
        _wait_for_names([master[0]] if options.master else ips)
    if ips and not options.master:
        rank = _place_among_ips(options)
    if rank is not None and rank >= size:
        raise ValueError(f"{sources['rank']} is {rank}, but there are only {size} machines")
    rendezvous.refuse_accidental_loopback(master[0])
    if options.host and rendezvous.is_loopback(options.host) > rendezvous.is_loopback(master[0]):
        raise ValueError(f"{sources['host']} is a loopback address, which no other machine reaches")
    return Cluster(size, rank, master)


def _wait_for_names(hosts: list[str]) -> None:
    """A cluster may publish a machine's name only once that has started."""
    deadline = time.monotonic() + environment.timeout().total_seconds()
    for host in hosts:
        for attempt in itertools.count():
            try:
                rendezvous.address_of(host)
                break
            except ValueError as error:
                if time.monotonic() > deadline:
                    raise
                if not attempt:
                    log.warning("%s. Waiting for it", error)
                time.sleep(1)


def _alone(options: argparse.Namespace) -> Cluster:
    sources, master = options.sources, (rendezvous.LOOPBACK, 0)
    is_stated = "nnodes" in sources or "ips" in sources
    if options.rank and not (is_stated and sources["rank"] == "PADDLE_TRAINER_ID"):
        raise ValueError(f"{sources['rank']} is {options.rank}, but --nnodes is 1")
    if options.master:
        named = rendezvous.parsed_address(options.master)
        if rendezvous.is_own(named[0]):
            master = named
        elif not is_stated:
            raise ValueError(f"{sources['master']} names another machine: give --nnodes too")
    if not is_stated and (trainers := setting("PADDLE_TRAINERS_NUM", default=1)) > 1:
        raise ValueError(
            f"PADDLE_TRAINERS_NUM is {trainers}, but this machine would train alone: give "
            "--nnodes and --master, or --nnodes 1 if it should"
        )
    return Cluster(1, 0, master)


def _place_among_ips(options: argparse.Namespace) -> int:
    ips, name = options.ips, options.sources["ips"]
    addresses = [*map(rendezvous.address_of, ips)]
    looping = [host for host, x in zip(ips, addresses, strict=True) if rendezvous.is_loopback(x)]
    # Debian gives a machine's own name a loopback address, which matters only for the master.
    if len(looping) < len(ips) and (wrong := {*looping} & {"localhost", *addresses}):
        raise ValueError(f"{name} has the loopback address {min(wrong)} among other machines'")
    host = options.host and rendezvous.address_of(options.host)
    own = [at for at, each in enumerate(addresses) if each == host]
    own = own or [at for at, each in enumerate(addresses) if rendezvous.is_own(each)]
    if len(own) == 1:
        if options.rank not in (None, *own):
            log.warning("%s overrides %s with %d", name, options.sources["rank"], *own)
        return own[0]
    if options.rank is None:
        raise ValueError(f"this machine has {len(own)} of the addresses in {name}: give --rank")
    return int(options.rank)


# The meeting


def meet(cluster: Cluster, processes: int, options: argparse.Namespace) -> Job:
    """Returns once all the machines' launchers have called it."""
    host, port = cluster.master
    if cluster.size == 1:
        store = rendezvous.serve_store(host, port)
        return Job([Machine(host, processes)], 0, (host, store.port), (store,))
    address = rendezvous.address_of(options.host or rendezvous.address_towards(host, port))
    patience, cause = environment.timeout(), ""
    if rendezvous.is_loopback(host):
        patience = timedelta(seconds=options.elastic_timeout)
        cause = f": {host} is a loopback address, which only launchers on this machine can reach"
    level = log.warning if cause else log.info
    level("waiting for %d machines at %s:%d%s", cluster.size, host, port, cause)
    try:
        return _meet(cluster, Machine(address, processes, cluster.rank), options, patience)
    except dist.DistError as error:
        raise ConnectionError(
            f"the {cluster.size} machines did not all meet at {host}:{port}{cause or f': {error}'}"
        ) from error


def _meet(cluster: Cluster, own: Machine, options: argparse.Namespace, patience: timedelta) -> Job:
    served = None
    with contextlib.suppress(OSError):  # It is another machine's, or another launcher was first.
        served = rendezvous.serve_store(*cluster.master)
    meeting = served or dist.TCPStore(*cluster.master, timeout=patience)
    meeting.set_timeout(patience)
    notes = dist.PrefixStore("oarlock/launchers", meeting)

    terms = f"--job_id {options.job_id} --nnodes {cluster.size} --sort_ip {bool(options.sort_ip)}"
    if served:
        notes.set("terms", terms)
    elif (expected := notes.get("terms").decode()) != terms:
        raise ValueError(f"the master's job has {expected}, but this one has {terms}")
    if (arrival := 0 if served else notes.add("arrivals", 1)) >= cluster.size:
        raise ValueError(f"the master's job has its {cluster.size} machines already")
    notes.set(str(arrival), json.dumps(own))
    arrived = [Machine(*json.loads(notes.get(str(at)))) for at in range(cluster.size)]
    # The server stays until all have read, so that all can say what is wrong.
    if notes.add("readers", 1) == cluster.size:
        notes.set("read", "")
    if served:
        notes.wait(["read"])

    order = in_order(arrived, options.sort_ip)
    stores = [meeting]
    if (rank := order.index(arrival)) == 0:
        host = rendezvous.address_of(cluster.master[0]) if served else own.address
        stores.append(served or rendezvous.serve_store(host, 0))
        notes.set("store", f"{host}:{stores[-1].port}")
    store_address = rendezvous.parsed_address(notes.get("store").decode())
    return Job([arrived[at] for at in order], rank, store_address, tuple(stores))


def in_order(arrived: list[Machine], by_address: bool) -> list[int]:
    """Their positions, by rank. Those that asked for no rank take the free ones as they came."""
    positions = range(len(arrived))
    if by_address:
        return sorted(positions, key=lambda at: int(ipaddress.ip_address(arrived[at].address)))
    asked: dict[int, int] = {}
    for at, each in enumerate(arrived):
        if each.asked_rank is not None and (rival := asked.setdefault(each.asked_rank, at)) != at:
            raise ValueError(
                f"the machines at {arrived[rival].address} and {each.address} both have the rank "
                f"{each.asked_rank}"
            )
    others = (at for at in positions if arrived[at].asked_rank is None)
    return [asked[rank] if rank in asked else next(others) for rank in positions]
