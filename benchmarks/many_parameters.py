"""Prints the seconds that the first call of a captured step takes, for so many parameters.

python -m benchmarks.many_parameters PARAMETERS
"""

from __future__ import annotations

import sys
import time

import oarlock as paddle


def seconds(parameter_count: int) -> float:
    model = paddle.nn.Sequential(*[paddle.nn.Linear(8, 8) for _ in range(parameter_count // 2)])
    optimizer = paddle.optimizer.AdamW(parameters=model.parameters())

    @paddle.jit.to_static(full_graph=True)
    def step(x: paddle.Tensor) -> None:
        model(x).mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    started = time.perf_counter()
    step(paddle.ones([2, 8]))
    return time.perf_counter() - started


if __name__ == "__main__":
    seconds(10)  # The first op of each kind works out its result's type.
    print(seconds(int(sys.argv[1])))
