"""Full sharding on two ranks of one thread: its speed against PyTorch's, and its memory.

    python -m benchmarks.sharding [ROUNDS]
    python -m benchmarks.sharding memory

The first times gpt, as `data_parallel` does. The second takes about 3 GB.
"""

from __future__ import annotations

import multiprocessing
import sys
from collections.abc import Iterator
from multiprocessing.queues import SimpleQueue
from typing import Any

import torch

import oarlock as paddle
import oarlock.distributed as dist
from benchmarks import paddle_api, torch_api, workloads
from benchmarks.data_parallel import RANKS, Contender, speeds
from benchmarks.memory import peak_bytes
from benchmarks.pages import at_most, publish, row
from benchmarks.results import hardware
from oarlock.distributed.sharding import group_sharded_parallel

OURS = [Contender("`p_g_os`"), Contender("`os_g`")]
THEIRS = [
    Contender("PyTorch's `fully_shard`"),
    Contender("PyTorch's `fully_shard`, tuned", is_tuned=True),
]
DEPTH, WIDTH, MEMORY_STEPS, MEGABYTE = 36, 2048, 4, 2**20


def training_for(contender: Contender) -> Any:
    """Ours frees every weight after its use. PyTorch's keeps the tables and the head whole."""
    if contender in OURS:
        training = paddle_api.Training(paddle, "gpt", "float32")
        training.model, *_ = group_sharded_parallel(
            training.model, training.optimizer, contender.name.strip("`"), segment_size=0
        )
        return training
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    torch.set_flush_denormal(contender.is_tuned)
    training, mesh = torch_api.Training("gpt"), init_device_mesh("cpu", (RANKS,))
    for each in (*training.model.blocks, training.model):
        fully_shard(each, mesh=mesh)
    training.dense = list(training.model.parameters())
    training.optimizers = [torch.optim.AdamW(training.dense, workloads.RATE, fused=True)]
    return training


def train(level: str | None, depth: int, results: SimpleQueue[tuple[float, float]]) -> None:
    """Reports the process's peak before it made the model, and after some steps."""
    torch.set_num_threads(1)
    dist.init_parallel_env()
    before = peak_bytes() / MEGABYTE
    with paddle.LazyGuard():
        model = paddle.nn.Sequential(*(paddle.nn.Linear(WIDTH, WIDTH) for _ in range(depth)))
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(1e-5, parameters=model.parameters(), grad_clip=clip)
    if level is not None:
        model, optimizer, _ = group_sharded_parallel(model, optimizer, level)
    for _ in range(MEMORY_STEPS):
        model(paddle.randn([4, WIDTH])).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    results.put((before, peak_bytes() / MEGABYTE))


def peaks(level: str | None, depth: int = DEPTH) -> tuple[float, float]:
    """Of the rank whose peak is highest."""
    results, ranks = multiprocessing.get_context("spawn").SimpleQueue(), RANKS if level else 1
    dist.spawn(train, (level, depth, results), ranks)
    return max((results.get() for _ in range(ranks)), key=lambda each: each[1])


def memories() -> Iterator[str]:
    yield from (hardware(), "")
    yield row("Peak of a process", "MB", "Over one process", "Without the imports", "Target")
    yield row(*["---"] * 5)
    found = {level: peaks(level) for level in (None, "os", "os_g", "p_g_os")}
    imports, alone = found[None]
    for level, (before, peak) in found.items():
        name = f"Two ranks at `{level}`" if level else "One process"
        ratios = peak / alone, (peak - before) / (alone - imports)
        target = at_most(ratios[0], 0.6) if level == "p_g_os" else ""
        yield row(name, f"{peak:,.0f}", *(f"{each:.2f}" for each in ratios), target)


if __name__ == "__main__":
    if sys.argv[1:] == ["memory"]:
        publish("sharding.md", "memory", memories())
    else:
        rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 12
        publish("sharding.md", "speed", speeds(OURS, THEIRS, training_for, rounds))
