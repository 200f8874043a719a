"""Times `amp.diagnose` in training steps, and rewrites the table in docs/diagnosis.md.

python -m benchmarks.diagnosis [ROUNDS]
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable, Iterator

import oarlock as paddle
from benchmarks import paddle_api, workloads
from benchmarks.pages import outcome, publish, row
from benchmarks.results import hardware
from oarlock import nn

HEALTHY_TARGET, SEARCH_TARGET = 20, 100


class RootMeanSquare(nn.Layer):
    """Its squares overflow."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = 300 * x
        return x * paddle.rsqrt(x.square().mean(-1, keepdim=True))


class VarianceByHand(nn.Layer):
    """Its two terms cancel."""

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = x + 100
        mean = x.mean(-1, keepdim=True)
        variance = (x * x).mean(-1, keepdim=True) - mean * mean
        return (x - mean) / paddle.sqrt(variance + 1e-5)


# The workload, its dtype, and what replaces each block's activation.
CASES = {
    "gpt": ("gpt", "float16", None),
    "gpt, bfloat16": ("gpt", "bfloat16", None),
    "resnet": ("resnet", "float16", None),
    "resnet, bfloat16": ("resnet", "bfloat16", None),
    "gpt with an overflow in each block": ("gpt", "float16", RootMeanSquare),
    "gpt with a cancellation in each block": ("gpt", "float16", VarianceByHand),
}


def measured(case: str, rounds: int, clock: Callable[[], float]) -> str:
    workload, dtype, fault = CASES[case]
    paddle.seed(0)
    training = paddle_api.Training(paddle, workload, dtype)
    subject = paddle_api.Training(paddle, workload, "float32")
    for block in subject.model.blocks if fault else ():
        block.feed_forward[2] = fault()
    batch = [paddle.to_tensor(each) for each in workloads.batch(workload, 0)]

    def step_seconds() -> float:
        start = clock()
        training.step(*batch)
        return clock() - start

    step_seconds()  # The first compiles the optimizer's kernels.
    seconds, ratios = [], []
    for _ in range(rounds):
        step, start = statistics.median(step_seconds() for _ in range(5)), clock()
        report = paddle.amp.diagnose(subject.model, lambda: subject.loss(*batch), dtype)
        seconds.append(clock() - start)
        ratios.append(seconds[-1] / step)
    assert report.verified and bool(report.findings) == bool(report.plan) == bool(fault), report
    steps, target = statistics.median(ratios), SEARCH_TARGET if fault else HEALTHY_TARGET
    return row(
        case,
        f"{len(report.findings)}",
        f"{len(report.plan)}",
        f"{report.errors_with_plan.gradient:.1%}",
        f"{report.half_flops:.1%}",
        f"{statistics.median(seconds):.1f}",
        f"{steps:.0f}",
        f"at most {target}: {outcome(steps <= target)}" if workload == "gpt" else "none",
    )


def rows(rounds: int = 3, clock: Callable[[], float] = time.perf_counter) -> Iterator[str]:
    headings = ("Findings", "Plan entries", "Gradient error", "FLOPs in half", "Seconds", "Steps")
    yield from (hardware(), "")
    yield row("Model", *headings, "Target")
    yield "|---" * 8 + "|"
    for case in CASES:
        yield measured(case, rounds, clock)


if __name__ == "__main__":
    publish("diagnosis.md", "results", rows(*map(int, sys.argv[1:])))
