"""Prints how fast a predictor is, and what changing sizes cost it.

    python -m benchmarks.serving race MODEL...   text detectors and readers, beside other engines
    python -m benchmarks.serving memory          10,000 requests to a small model
    python -m benchmarks.serving latency MODEL   a text reader's first calls, and new widths

`MODEL` is whatever `Config` takes, and a reader's input is batch x 3 x 48 x width.
"""

from __future__ import annotations

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

import numpy as np

import oarlock as paddle
from benchmarks import peak
from benchmarks.memory import resident_bytes
from benchmarks.pages import milliseconds, printed, row
from benchmarks.race import NAMES, Contender, alternate, ratio, seconds, started
from benchmarks.results import machine
from oarlock import nn
from oarlock.inference import Config, Predictor, create_predictor

REQUESTS, READINGS = 10_000, 5
PEERS, ROUNDS = ("onednn", "ort", "openvino"), 9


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
                yield row(f"{done:,}", f"{resident_bytes() / 2**20:.0f}")


def latency(model: str, batch: int) -> Iterator[str]:
    start = time.perf_counter()
    predictor = on_one_thread(model)
    loading = time.perf_counter() - start

    def call(width: int) -> float:
        image, start = np.ones((batch, 3, 48, width), "float32"), time.perf_counter()
        predictor.run([image])
        return time.perf_counter() - start

    first, *early = (call(320) for _ in range(3))
    steady = [call(320) for _ in range(11)]
    widths = range(288, 352, 7)
    new, _, replanning = ([call(width) for width in widths] for _ in range(3))
    times = {
        "`create_predictor`": [loading],
        "The first call": [first],
        "A call at a new width": new,
        "The first call that is planned": [max(early)],
        "The third call at that width": replanning,
        "A call at a planned width": steady,
    }
    yield row("", "ms")
    yield row("---", "--:")
    yield from (row(key, milliseconds(1e3 * statistics.median(x))) for key, x in times.items())


def race(models: list[str]) -> Iterator[str]:
    """A model is a reader if its name has 'rec'. Its weights lie beside it."""
    yield from (machine(), "")
    yield row("Model", "Input", "Dtype", "Oarlock, ms", *(f"Over {NAMES[each]}" for each in PEERS))
    yield "|---|---|---|--:|--:|--:|--:|"
    for model, dtype in itertools.product(map(Path, models), peak.dtypes()):
        shape = "6x3x48x320" if "rec" in model.name else "1x3x320x480"
        with ExitStack() as stack:
            onnx = f"{stack.enter_context(tempfile.TemporaryDirectory())}/model.onnx"
            subprocess.run(
                [sys.executable, "-m", "oarlock", "convert", model, onnx],
                check=True,
                stdout=sys.stderr,
            )
            runners = {}
            for engine in ("predictor", *(PEERS if dtype == "float32" else ["openvino"])):
                file = onnx if engine in ("ort", "openvino") else str(model.resolve())
                # Paddle cannot run every model with oneDNN.
                with suppress(RuntimeError) if engine == "onednn" else nullcontext():
                    (runners[engine],) = started(
                        stack, [(file, Contender(engine, dtype, False, (shape,)))]
                    )
            times = dict(
                zip(runners, map(seconds, alternate([*runners.values()], ROUNDS)), strict=True)
            )
        ours = times["predictor"]
        gains = (
            f"{ratio(times[each], ours):.2f}" if each in times else "fails" * (dtype == "float32")
            for each in PEERS
        )
        yield row(model.stem, shape, dtype, milliseconds(1e3 * statistics.median(ours)), *gains)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("memory").set_defaults(measure=memory)
    racing = commands.add_parser("race")
    racing.add_argument("models", nargs="+")
    racing.set_defaults(measure=race)
    timing = commands.add_parser("latency")
    timing.add_argument("model")
    timing.add_argument("--batch", type=int, default=1)
    timing.set_defaults(measure=latency)
    arguments = vars(parser.parse_args())
    printed(arguments.pop("measure")(**arguments))


if __name__ == "__main__":
    main()
