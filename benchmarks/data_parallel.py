"""`DataParallel` against PyTorch's `DistributedDataParallel`, on gpt with two ranks of one thread.

    python -m benchmarks.data_parallel [ROUNDS]

Each rank has a whole gpt batch. Each contender is a job of its own, and they take turns.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, NamedTuple
from unittest import mock

import torch

import oarlock as paddle
import oarlock.distributed as dist
from benchmarks import paddle_api, race, torch_api, workloads
from benchmarks.pages import at_most, milliseconds, publish, row
from benchmarks.results import hardware

RANKS, BATCHES, WARM_UP_STEPS, STEPS_PER_TURN = 2, 4, 3, 2


class Contender(NamedTuple):
    name: str
    # It gets the tuned allocator and BLAS settings.
    is_tuned: bool = False


OURS = [Contender("`DataParallel`"), Contender("`group_sharded_parallel`")]
THEIRS = [Contender("PyTorch's DDP"), Contender("PyTorch's DDP, tuned", is_tuned=True)]


def training_for(contender: Contender) -> Any:
    if contender in THEIRS:
        torch.set_flush_denormal(contender.is_tuned)
        training = torch_api.Training("gpt")
        # Gradients that view the buckets spare it a copy.
        training.model = torch.nn.parallel.DistributedDataParallel(
            training.model, gradient_as_bucket_view=contender.is_tuned
        )
        return training
    training = paddle_api.Training(paddle, "gpt", "float32")
    if contender == OURS[0]:
        training.model = paddle.DataParallel(training.model)
    else:
        shard = dist.sharding.group_sharded_parallel
        training.model, *_ = shard(training.model, training.optimizer, "os")
    return training


def serve_turns(
    contender: Contender, make: Callable[[Contender], Any], pipes: list[Connection]
) -> None:
    """One rank. For each number that it is sent, it answers with the mean time of so many steps."""
    rank = dist.init_parallel_env().rank
    training = make(contender)
    seeds = range(0 if getattr(training, "has_one_batch", False) else rank, BATCHES * RANKS, RANKS)
    batches = itertools.cycle([[*map(training.tensor, workloads.batch("gpt", x))] for x in seeds])
    while steps := pipes[rank].recv():
        dist.barrier()
        started = time.perf_counter()
        for _ in range(steps):
            training.step(*next(batches))
        pipes[rank].send((time.perf_counter() - started) / steps)


def started(
    stack: ExitStack, contender: Contender, make: Callable[[Contender], Any]
) -> Callable[[int], float]:
    """A function that gives the job a turn, and returns its slower rank's step time."""
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(RANKS)), strict=True)
    variables = race.plain_environment() | (race.TUNED if contender.is_tuned else {})
    with mock.patch.dict(os.environ, variables | {"OMP_NUM_THREADS": "1"}, clear=True):
        job = dist.spawn(serve_turns, (contender, make, theirs), RANKS, join=False, daemon=True)
    for pipe in theirs:
        pipe.close()
    for process in job.processes:
        stack.callback(process.kill)

    def turn(steps: int) -> float:
        for pipe in ours:
            pipe.send(steps)
        try:
            return max(pipe.recv() for pipe in ours)
        except EOFError:
            job.join()  # It raises the rank's own error.
            raise

    turn(WARM_UP_STEPS)
    return turn


def speeds(
    ours: list[Contender], theirs: list[Contender], make: Callable[[Contender], Any], rounds: int
) -> Iterator[str]:
    """A table of step times, in which the first of ours has a target."""
    with ExitStack() as stack:
        turns = {each: started(stack, each, make) for each in ours + theirs}
        times: dict[Contender, list[float]] = {each: [] for each in turns}
        for _, each in itertools.product(range(rounds), turns):
            times[each].append(turns[each](STEPS_PER_TURN))
    best = min(theirs, key=lambda each: statistics.median(times[each]))
    yield from (hardware(), "")
    yield row("Two ranks of one thread, float32", "Step, ms", "Over the faster peer", "Target")
    yield row(*["---"] * 4)
    for each, found in times.items():
        ratio, step = race.ratio(found, times[best]), 1000 * statistics.median(found)
        target = at_most(ratio, 1) if each == ours[0] else ""
        yield row(each.name, milliseconds(step), f"{ratio:.2f}", target)


if __name__ == "__main__":
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 12
    publish("processes.md", "speed", speeds(OURS, THEIRS, training_for, rounds))
