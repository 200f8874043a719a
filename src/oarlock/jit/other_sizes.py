"""Lets a model that is saved for fixed sizes take others, where that is proved right.

The proof is a recording with those sizes unknown. If that is written as the same ops, the file
declares the sizes that were asked for, and notes that they may vary. If only its batch size needs
other ops, those are saved instead. Otherwise the sizes stay fixed, and others are refused.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from oarlock.exchange import Model, outline
from oarlock.ir.types import UNKNOWN
from oarlock.jit.concrete_program import assumes_rank
from oarlock.jit.exporting import Export
from oarlock.jit.saved_inputs import Axes, Inputs
from oarlock.jit.saved_results import RESULTS


def most_general(export: Export, inputs: Inputs) -> tuple[Model, list[list[int]]]:
    """The model to save, and the axes of each input that may have other sizes than it declares."""
    model, free = export.model(inputs), inputs
    if all(size == UNKNOWN for each in inputs.specs.values() for size in each.shape):
        return model, []
    ops = outline(model)
    for trial, general, its_ops in _trials(export, model, free, _batch_axes(inputs)):
        if its_ops is not None or ops is None:  # Paddle's format matters more than another size.
            model, free = (model if ops is not None and its_ops == ops else general), trial
            ops = its_ops
            break
    if ops is not None:
        trials = _trials(export, model, free, _inner_axes(inputs))
        free = next((trial for trial, _, its_ops in trials if its_ops == ops), free)
    shapes = [each.shape for each in free.specs.values()]
    return model, [[at for at, size in enumerate(each) if size == UNKNOWN] for each in shapes]


def _trials(
    export: Export, model: Model, inputs: Inputs, choices: list[Axes]
) -> Iterator[tuple[Inputs, Model, Any]]:
    """Each distinct choice of unknown sizes with which the function can stand in for `model`."""
    tried = [inputs.specs]
    for trial in map(inputs.opened, choices):
        if trial.specs in tried:
            continue
        tried.append(trial.specs)
        try:
            with warnings.catch_warnings(action="ignore"):
                general = export.model(trial)
        except Exception:  # The code needs one of the sizes, and may say so in any way.
            continue
        is_alike = general.notes[RESULTS] == model.notes[RESULTS]
        if is_alike and _ranks(general) == _ranks(model) and _guesses(general) <= _guesses(model):
            yield trial, general, outline(general)


def _batch_axes(inputs: Inputs) -> list[Axes]:
    """All that `to_static` lets vary, then each first axis, then those like the first input's."""
    sizes = {name: each.shape[0] for name, each in inputs.specs.items() if each.shape}
    batch = next(iter(sizes.values()), None)
    return [
        {name: [0, *inputs.varying.get(name, ())] for name in sizes},
        {name: [0] for name in sizes},
        {name: [0] for name, size in sizes.items() if size == batch},
    ]


def _inner_axes(inputs: Inputs) -> list[Axes]:
    """Heights, widths and lengths: for channels first, and then for channels last."""
    first, last = {}, {}
    for name, spec in inputs.specs.items():
        rank, has_channels = len(spec.shape), spec.dtype.is_floating_point
        first[name] = range(1 + has_channels, rank)
        last[name] = range(1, rank - has_channels)
    is_image = any(len(x.shape) > 3 and not 0 < x.shape[-1] <= 4 for x in inputs.specs.values())
    return [first, last] if is_image else [last, first]


def _ranks(model: Model) -> list[Any]:
    return [(each.ndim, each.dtype) for each in model.outputs]


def _guesses(model: Model) -> int:
    """How many ops have a rank that is assumed, and not proved."""
    return sum(map(assumes_rank, model.program.global_block().walk()))
