"""Trains in bfloat16 on a GPU, beside PyTorch, and writes the figures to one file as they come."""

from __future__ import annotations

import argparse
import signal
import sys
import time
from pathlib import Path

import torch

import oarlock as paddle
from benchmarks.gpu.contenders import COPY, FLOAT8, FORMATS, OURS, PEER, REPLAYED
from benchmarks.gpu.heats import Figures, Heat
from benchmarks.gpu.report import LARGE_BATCH, report
from benchmarks.gpu.workloads import FULL, TINY

_RIVALS = (PEER, OURS, REPLAYED)
# The most telling come first. Each has a weight, which is its share of the time to warm up in.
HEATS = {
    "gpt": (4, {"GPT-2 small": _RIVALS}),
    "llama": (4, {"Llama, width 2048": _RIVALS}),
    "optimizer": (1, {"GPT-2 small": (*FORMATS, COPY)}),
    "tokens": (2, {LARGE_BATCH: (OURS, REPLAYED)}),
    "images": (6, {"ResNet-50": _RIVALS, "MobileNetV3": _RIVALS}),
    "float8": (3, {"Llama, width 4096": (OURS, *FLOAT8)}),
}
# A heat may overrun its share by this factor, at the cost of the last ones.
_LEEWAY = 1.5
_SECONDS_FOR_TURNS = 15


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu", help="on cpu the sizes are tiny")
    parser.add_argument("--only", nargs="+", choices=HEATS, default=list(HEATS))
    parser.add_argument("--seconds", type=float, default=450, help="the limit for the whole run")
    parser.add_argument("--output", type=Path, default=Path("build/bench-gpu.md"))
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.seconds
    try:
        is_tiny = paddle.set_device(options.device).is_cpu_place()
    except ValueError as error:
        parser.error(str(error))
    workloads, heat = (
        (TINY, Heat("cpu", 1, 0.01)) if is_tiny else (FULL, Heat(options.device, 5, 0.2))
    )
    hardware = (
        "A CPU, at tiny sizes that mean nothing" if is_tiny else paddle.device.get_device_name()
    )
    waiting = [HEATS[each] for each in dict.fromkeys(options.only)]
    results = {(name, x): Figures() for _, each in waiting for name in each for x in each[name]}

    def written() -> str:
        lines = f"{hardware}, with PyTorch {torch.__version__}.\n", *report(workloads, results), ""
        options.output.parent.mkdir(parents=True, exist_ok=True)
        options.output.write_text(text := "\n".join(lines))
        return text

    try:
        while waiting and (left := deadline - time.monotonic() - _SECONDS_FOR_TURNS) > 0:
            written()
            share = _LEEWAY * waiting[0][0] / sum(weight for weight, _ in waiting)
            _, chosen = waiting.pop(0)
            print(f"{' and '.join(chosen)}, with {left:.0f} s left", file=sys.stderr, flush=True)
            entries = [(workloads[at], x, results[at, x]) for at in chosen for x in chosen[at]]
            heat.run(entries, left * min(share, 1))
    finally:
        print(written(), f"This is in {options.output}.", sep="\n")
    return int(any(each.step is None for each in results.values()))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
