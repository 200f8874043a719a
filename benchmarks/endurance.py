"""Trains for 10,000 steps in each mode, on batches of changing sizes, and watches the memory.

    python -m benchmarks.endurance

A one-block GPT trains in float16, with a new batch size and length at each step. It prints the
process's resident size, and the change in the number of live objects from the first check on.
"""

from __future__ import annotations

import gc
import json
import sys
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import paddle_api
from benchmarks.memory import resident_bytes
from benchmarks.pages import printed, row
from benchmarks.race import output_of
from benchmarks.results import hardware
from benchmarks.workloads import GptSize

MODES = ("eager", "static", "captured model", "captured step")
CHECKED_STEPS = (2_000, 6_000, 10_000)
# 8 x 24 sizes are three times what a region keeps schedules for.
SIZE, SHORTEST = GptSize(depth=1, width=64, heads=2, vocabulary=256, context=64, batch=(8, 64)), 41


def stepper(mode: str) -> Callable[[np.ndarray, np.ndarray], object]:
    import oarlock as paddle

    if mode == "static":
        paddle.enable_static()
    model = paddle_api.gpt(paddle, SIZE)
    clip = paddle.nn.ClipGradByGlobalNorm(1.0)
    optimizer = paddle.optimizer.AdamW(1e-4, parameters=model.parameters(), grad_clip=clip)
    paddle.amp.decorate(model, optimizer, "O2")
    scaler, spec = paddle.amp.GradScaler(True, 1024.0), paddle.static.InputSpec([-1, -1], "int64")

    def loss_of(ids: paddle.Tensor, labels: paddle.Tensor) -> paddle.Tensor:
        with paddle.amp.auto_cast(level="O2"):
            logits = model(ids, paddle.shape(ids)[1]) if mode == "static" else model(ids)
            return paddle.nn.functional.cross_entropy(logits, labels)

    def step(ids: paddle.Tensor, labels: paddle.Tensor) -> None:
        scaler.scale(loss_of(ids, labels)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()

    if mode == "static":
        loss = loss_of(*(paddle.static.data(name, [-1, -1], "int64") for name in "xy"))
        scaler.minimize(optimizer, scaler.scale(loss))
        executor = paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        return lambda ids, labels: executor.run(feed={"x": ids, "y": labels}, fetch_list=[loss])
    if mode == "captured model":
        paddle.jit.to_static(model, [spec], full_graph=True)
    run = paddle.jit.to_static(step, [spec] * 2, full_graph=True) if "step" in mode else step
    return lambda ids, labels: run(paddle.to_tensor(ids), paddle.to_tensor(labels))


def measure(mode: str) -> Iterator[tuple[int, int]]:
    """The resident bytes and the Python objects after each checked step."""
    step, random = stepper(mode), np.random.default_rng(0)
    for count in range(1, CHECKED_STEPS[-1] + 1):
        shape = random.integers((1, SHORTEST), SIZE.batch, endpoint=True)
        step(*random.integers(SIZE.vocabulary, size=(2, *shape)))
        if count in CHECKED_STEPS:
            resident = resident_bytes()
            gc.collect()
            yield resident, len(gc.get_objects())


def rows() -> Iterator[str]:
    yield from (hardware(), "")
    yield row("Mode", *(f"MiB after {each:,} steps" for each in CHECKED_STEPS), "Python objects")
    yield f"|---|{'--:|' * (len(CHECKED_STEPS) + 1)}"
    for mode in MODES:
        resident, objects = zip(*json.loads(output_of("-m", __spec__.name, mode)), strict=True)
        sizes = (f"{each / 2**20:.0f}" for each in resident)
        yield row(mode, *sizes, f"{objects[-1] / objects[0] - 1:+.1%}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(list(measure(sys.argv[1]))))
    else:
        printed(rows())
