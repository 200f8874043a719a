"""Prints what changing sizes cost a predictor, in memory and in time.

    python -m benchmarks.serving memory          10,000 requests to a small model
    python -m benchmarks.serving latency MODEL   a text reader's first calls, and new widths

`MODEL` is whatever `Config` takes, and its input is 1 x 3 x 48 x width.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import oarlock as paddle
from benchmarks.checkpoint_memory import resident
from benchmarks.pages import milliseconds, printed, row
from oarlock import nn
from oarlock.inference import Config, Predictor, create_predictor

REQUESTS, READINGS = 10_000, 5


def on_one_thread(model: str) -> Predictor:
    config = Config(model)
    config.set_cpu_math_library_num_threads(1)
    return create_predictor(config)


def memory() -> Iterator[str]:
    layer = nn.Sequential(
        nn.Conv2D(3, 16, 3, padding=1), nn.BatchNorm2D(16), nn.ReLU(), nn.Conv2D(16, 8, 3, 2)
    )
    layer.eval()
    with tempfile.TemporaryDirectory() as folder:
        paddle.jit.save(layer, f"{folder}/model", [paddle.static.InputSpec([None, 3, None, None])])
        predictor = on_one_thread(folder)
    rng, done = np.random.default_rng(0), 0
    yield row("Requests", "Resident, MiB")
    yield row("--:", "--:")
    while done < REQUESTS:
        shape = (rng.integers(1, 3), 3, rng.integers(24, 33), rng.integers(48, 161))
        # Some sizes come often enough to be planned, so that plans are made and dropped too.
        for _ in range(rng.choice([1, 4], p=[0.96, 0.04])):
            predictor.run([np.ones(shape, "float32")])
            done += 1
            if done % (REQUESTS // READINGS) == 0:
                yield row(f"{done:,}", f"{resident('VmRSS') / 2**20:.0f}")


def latency(model: str) -> Iterator[str]:
    start = time.perf_counter()
    predictor = on_one_thread(model)
    loading = time.perf_counter() - start

    def call(width: int) -> float:
        image, start = np.ones((1, 3, 48, width), "float32"), time.perf_counter()
        predictor.run([image])
        return time.perf_counter() - start

    first, _, planning, *steady = (call(320) for _ in range(14))
    widths = range(288, 352, 7)
    new, _, replanning = ([call(width) for width in widths] for _ in range(3))
    times = {
        "`create_predictor`": [loading],
        "The first call": [first],
        "A call at a new width": new,
        "The first call that is planned": [planning],
        "Planning another width": replanning,
        "A call at a planned width": steady,
    }
    yield row("", "ms")
    yield row("---", "--:")
    yield from (row(key, milliseconds(1e3 * statistics.median(x))) for key, x in times.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("memory").set_defaults(measure=memory)
    timing = commands.add_parser("latency")
    timing.add_argument("model")
    timing.set_defaults(measure=latency)
    arguments = vars(parser.parse_args())
    printed(arguments.pop("measure")(**arguments))


if __name__ == "__main__":
    main()
