"""Prints the seconds that building and planning a program of so many ops takes.

python -m benchmarks.long_program OPS
"""

from __future__ import annotations

import sys
import time

import oarlock as paddle


def seconds(op_count: int) -> float:
    """Half of the ops are forward ones, and half their gradients'. It includes one run."""
    started, main = time.perf_counter(), paddle.static.Program()
    with paddle.static.program_guard(main):
        value = x = paddle.static.data("x", [-1, 4])
        x.stop_gradient = False
        for _ in range(op_count // 6):
            value = paddle.nn.functional.relu(value * 0.5).exp()
        grads = paddle.static.gradients(value, x)
    paddle.static.Executor().run(main, {"x": [[1, 2, 3, 4]]}, grads)
    assert abs(main.num_ops() - op_count) < 10
    return time.perf_counter() - started


if __name__ == "__main__":
    paddle.enable_static()
    seconds(60)  # The first op of each kind works out its result's type.
    print(seconds(int(sys.argv[1])))
