"""Trains both examples in bfloat16, in each float8 recipe, and in float8 without scales.

It takes about a quarter of an hour on one core. Finished runs are kept in `--results`.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

import oarlock as paddle
from benchmarks.pages import outcome, publish, row
from benchmarks.race import ROOT
from examples import finetune_gpt2, train_gpt
from oarlock.kernels import float8

BASELINE, CONTROL = "bfloat16", "control, no scales"
RECIPES = {BASELINE: None, "tensor": "tensor", "block": "block", CONTROL: "tensor"}
MOST_EXCESS = 0.01


def gpt(recipe: str | None, seed: int) -> float:
    (training, validation), steps = train_gpt.read_text(None), train_gpt.parse_options([]).steps
    trainer = train_gpt.Trainer("bfloat16", "O2", steps, is_captured=True, float8=recipe)
    while trainer.step < steps:
        trainer.train_step(train_gpt.batch_of(training, seed, trainer.step))
    return trainer.validation_loss(validation)


def distilgpt2(recipe: str | None, seed: int) -> float:
    example = finetune_gpt2
    options = example.parse_options([f"--seed={seed}", *([f"--float8={recipe}"] if recipe else [])])
    source, context = options.model, options.context
    training, validation = example.read_tokens(None, example.load_tokenizer(source), context)
    trainer = example.Trainer(example.load_model(source, example.load_config(source)), options)
    example.train(trainer, training, options)
    return trainer.validation_loss(example.spread_windows(validation, context), options.batch)


Task = Callable[[str | None, int], float]
TASKS: dict[Task, tuple[int, ...]] = {gpt: (0, 1, 2), distilgpt2: (0,)}


def final_loss(task: Task, name: str, seed: int, results: Path) -> float:
    path = results / f"{task.__name__}, {name}, seed {seed}.json"
    if not path.exists():
        torch.set_num_threads(1)
        paddle.seed(seed)
        if name == CONTROL:
            float8.scale_for = lambda peak, dtype, binade: peak * 0 + 1
        path.write_text(json.dumps(task(RECIPES[name], seed)))
    return json.loads(path.read_text())


def rows(results: Path) -> Iterator[str]:
    yield row("Model", "Products", "Loss", "Over bfloat16, by seed", "Target")
    yield "|---|---|--:|--:|---|"
    # A process for each run, since the control changes the recipe.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for task, seeds in TASKS.items():
            found: dict[str, list[float]] = {}
            for name in RECIPES:
                found[name] = [pool.apply(final_loss, (task, name, x, results)) for x in seeds]
                excess = [a / b - 1 for a, b in zip(found[name], found[BASELINE], strict=True)]
                is_close = all(abs(each) <= MOST_EXCESS for each in excess)
                verdict = "" if name == CONTROL else f"within 1%: {outcome(is_close)}"
                cells = [", ".join(f"{each:+.2%}" for each in excess), verdict]
                loss = f"{sum(found[name]) / len(seeds):.4f}"
                yield row(task.__name__, name, loss, *(["", ""] if name == BASELINE else cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "build" / "float8")
    results = parser.parse_args().results
    results.mkdir(parents=True, exist_ok=True)
    publish("float8.md", "convergence", rows(results))


if __name__ == "__main__":
    main()
