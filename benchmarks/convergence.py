"""Trains the GPT example with each format of optimizer state, and compares validation losses.

It takes about an hour on two cores. Finished runs are kept in `--results`, so it can be stopped.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

import oarlock as paddle
from benchmarks.pages import outcome, publish, row
from benchmarks.race import CORES, ROOT
from examples import train_gpt

STEPS, STEPS_PER_POINT, SEEDS = 2000, 125, (0, 1, 2)
# Low enough that many updates are less than half of bfloat16's spacing, as in a long run.
PEAK_RATE = 5e-4
VALIDATION_PIECES, PIECE_BYTES = 64, 512


class Setup(NamedTuple):
    dtype: str
    options: dict[str, Any]
    most_bytes: float | None = None
    most_excess: float | None = None


def narrow(moment_dtype: str, master_weights: str, *targets: float) -> Setup:
    options = {"moment_dtype": moment_dtype, "master_weights": master_weights}
    return Setup("bfloat16", options, *targets)


BASELINE = "float32"
SETUPS = {
    BASELINE: Setup("float32", {}),
    "control, no master": Setup("bfloat16", {"master_weight": False}),
    "int8 + residual": narrow("int8", "residual", 7.125, 0.01),
    "int8 + stochastic": narrow("int8", "stochastic", 6.125, 0.01),
    "int4 + stochastic": narrow("int4", "stochastic", 5.25, 0.02),
}


def standard_library() -> tuple[np.ndarray, np.ndarray]:
    """Python source to train on, and pieces of every tenth file, which is held out."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    training = b"".join(each.read_bytes() for index, each in enumerate(files) if index % 10)
    held_out = b"".join(each.read_bytes() for each in files[::10])
    starts = np.linspace(0, len(held_out) - PIECE_BYTES, VALIDATION_PIECES, dtype=int)
    validation = b"".join(held_out[start : start + PIECE_BYTES] for start in starts)
    return np.frombuffer(training, np.uint8), np.frombuffer(validation, np.uint8)


def new_trainer(name: str) -> train_gpt.Trainer:
    setup = SETUPS[name]
    return train_gpt.Trainer(setup.dtype, "O2", STEPS, PEAK_RATE, **setup.options)


def losses(name: str, seed: int, results: Path) -> list[float]:
    """The validation loss at each point of one run."""
    path = results / f"{name}, seed {seed}.json"
    if not path.exists():
        torch.set_num_threads(1)
        paddle.seed(seed)
        (training, validation), trainer, curve = standard_library(), new_trainer(name), []
        while trainer.step < STEPS:
            trainer.train_step(train_gpt.batch_of(training, seed, trainer.step))
            if trainer.step % STEPS_PER_POINT == 0:
                curve.append(trainer.validation_loss(validation))
        path.write_text(json.dumps(curve))
    return json.loads(path.read_text())


def bytes_per_parameter(name: str) -> float:
    trainer = new_trainer(name)
    trainer.losses(np.zeros([1, train_gpt.CONTEXT + 1], "int64")).mean().backward()
    trainer.optimizer.step()
    return trainer.optimizer.memory_report()["bytes_per_parameter"]


def rows(curves: dict[str, np.ndarray]) -> Iterator[str]:
    yield row("State", "Bytes a parameter", "Target", "Loss", "Over float32, by seed", "Target")
    yield "|---|--:|---|--:|--:|---|"
    for name, setup in SETUPS.items():
        size, final = bytes_per_parameter(name), curves[name][:, -1]
        excess = final / curves[BASELINE][:, -1] - 1
        by_seed = "" if name == BASELINE else ", ".join(f"{each:+.2%}" for each in excess)
        targets = ["", ""]
        if setup.most_bytes and setup.most_excess:
            is_close = abs(excess).max() <= setup.most_excess
            targets[0] = f"at most {setup.most_bytes}: {outcome(size <= setup.most_bytes)}"
            targets[1] = f"within {setup.most_excess:.0%}: {outcome(is_close)}"
        yield row(name, f"{size:.3f}", targets[0], f"{final.mean():.4f}", by_seed, targets[1])


def plot(curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    whole, close_up = figure.subplots(1, 2)
    steps = np.arange(STEPS_PER_POINT, STEPS + 1, STEPS_PER_POINT)
    for index, (name, curve) in enumerate(curves.items()):
        panels = [(whole, curve)]
        if name == BASELINE or SETUPS[name].most_excess:
            panels.append((close_up, 100 * (curve / curves[BASELINE] - 1)))
        for axes, values in panels:
            axes.plot(steps, values.mean(0), color=f"C{index}", label=name)
            axes.fill_between(steps, values.min(0), values.max(0), color=f"C{index}", alpha=0.2)
    whole.set(xlabel="step", ylabel="validation loss, nats a byte")
    close_up.set(xlabel="step", ylabel="over float32 with the same seed, %")
    whole.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "convergence")
    results = parser.parse_args().results
    results.mkdir(parents=True, exist_ok=True)
    runs = [(name, seed, results) for name in SETUPS for seed in SEEDS]
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        found = np.array(pool.starmap(losses, runs, chunksize=1))
    curves = dict(zip(SETUPS, found.reshape(len(SETUPS), len(SEEDS), -1), strict=True))
    plot(curves, ROOT / "docs" / "convergence.png")
    publish("optimizer-memory.md", "convergence", rows(curves))


if __name__ == "__main__":
    main()
