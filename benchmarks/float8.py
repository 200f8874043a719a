"""What float8 costs and saves beside bfloat16: a captured step's time, and a layer's saved bytes.

    python -m benchmarks.float8 [workload ...]

Without arguments, it also rewrites the table in the manual.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Iterator, Sequence

import oarlock as paddle
from benchmarks import paddle_api, workloads
from benchmarks.memory import left_allocated
from benchmarks.pages import at_most, printed, publish, row
from benchmarks.results import hardware

RECIPES = (None, "tensor", "block")
WARMUP_STEPS, ROUNDS = 3, 15
TOKENS, WIDTH = 2048, 1024
MOST_TIME, MOST_BYTES = 1.5, 0.55


def step_seconds(workload: str) -> list[float]:
    """The median for each recipe. They take turns, so that a busy spell slows all alike."""
    runs = [paddle_api.Training(paddle, workload, "bfloat16", "step", float8=x) for x in RECIPES]
    batch, seconds = [*map(paddle.to_tensor, workloads.batch(workload, 0))], [[] for _ in runs]
    for _ in range(WARMUP_STEPS + ROUNDS):
        for run, own in zip(runs, seconds, strict=True):
            started = time.perf_counter()
            run.step(*batch)
            own.append(time.perf_counter() - started)
    return [statistics.median(each[WARMUP_STEPS:]) for each in seconds]


def saved_bytes(recipe: str | None, level: str, is_captured: bool) -> int:
    """What forward leaves allocated once its input and its result are dropped."""
    layer = paddle.amp.decorate(paddle.nn.Linear(WIDTH, WIDTH), level=level, dtype="bfloat16")
    source = paddle.randn([TOKENS, WIDTH]).astype("bfloat16")
    source.stop_gradient = False

    def forward(x: paddle.Tensor) -> paddle.Tensor:
        with paddle.amp.auto_cast(level=level, dtype="bfloat16", float8=recipe):
            return layer(x).sum()

    call = paddle.jit.to_static(forward, full_graph=True) if is_captured else forward
    call(source.clone()).backward()
    return left_allocated(lambda: call(source.clone()))


def compared(label: str, figures: Sequence[float], shown: str, target: float) -> str:
    ratios = [each / figures[0] for each in figures[1:]]
    return row(label, shown, *(f"{x:.3f}" for x in ratios), at_most(max(ratios), target))


def rows(names: Sequence[str]) -> Iterator[str]:
    yield from (hardware(), "")
    yield row("Measure", "bfloat16", "`'tensor'` over that", "`'block'` over that", "Target")
    yield "|---|--:|--:|--:|---|"
    for level in ("O1", "O2"):
        for mode in ("eager", "captured"):
            sizes = [saved_bytes(each, level, mode == "captured") for each in RECIPES]
            label = f"Saved by a layer, {level}, {mode}"
            yield compared(label, sizes, f"{sizes[0] / 2**20:.1f} MiB", MOST_BYTES)
    for name in names:
        seconds = step_seconds(name)
        yield compared(f"A captured {name} step", seconds, f"{seconds[0] * 1e3:.0f} ms", MOST_TIME)


if __name__ == "__main__":
    if sys.argv[1:]:
        printed(rows(sys.argv[1:]))
    else:
        publish("float8.md", "costs", rows(["gpt", "llama"]))
