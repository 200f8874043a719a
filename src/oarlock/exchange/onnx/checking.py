"""Runs a new ONNX file in ONNX Runtime, and compares its results with the model's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oarlock.core import dtypes
from oarlock.core.errors import warn
from oarlock.exchange.graph import Graph, Variable
from oarlock.exchange.onnx.builder import computed_in
from oarlock.ir.operation import instances

Arrays = Sequence[np.ndarray]
# Of an output's largest value, by the narrowest dtype in the model.
_TOLERANCES = {dtypes.bfloat16: 1e-1, dtypes.float16: 2e-2}
_TOLERANCE = 1e-3
# For unknown sizes: that of the first axis, and that of the others.
_TRIAL_SIZES = [(batch, n) for n in (32, 64, 8, 224, 320, 2) for batch in (2, 1)] + [(8, 8)]
_RANDOM = ("uniform", "gaussian")
# After one of these, rounding alone may change a result by any amount.
_CHOOSING = ("argmax", "argmin", "topk", "argsort", "round", "floor", "less_than", "greater_than")
_MOST_DRAWS = 3
# About what float32 loses over many layers. A model that magnifies this may differ by that much.
_ROUNDING = 4e-6


def check_in_runtime(
    path: Path, graph: Graph, run: Callable[[Arrays], Arrays], examples: Sequence[Any]
) -> None:
    """`examples` has an array, a shape or None for each input. `run` is the model."""
    try:
        import onnxruntime
    except ImportError:
        return
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    inputs, nodes = graph.body.parameters, list(graph.body.walk())
    session = _in_runtime(onnxruntime.InferenceSession, path, options, ["CPUExecutionProvider"])
    if (found := _first_that_runs(inputs, examples, run)) is None:
        return
    arrays, wanted = found
    results = instances([node.results for node in nodes], Variable)
    used = {each.dtype for each in (*inputs, *graph.weights, *results)}
    tolerance = max((x for dtype, x in _TOLERANCES.items() if dtype in used), default=_TOLERANCE)
    is_random = any(node.op in _RANDOM for node in nodes)
    rng = np.random.default_rng(1)
    for draw in range(_MOST_DRAWS if any(node.op in _CHOOSING for node in nodes) else 1):
        if draw:
            arrays = [_nudged(each, 0.1, rng) for each in arrays]
            wanted = run(arrays)
        feed = {each.name: array for each, array in zip(inputs, arrays, strict=True)}
        outputs = graph.output_names, _in_runtime(session.run, None, feed), wanted
        if is_random or not _faults(*outputs, wanted, tolerance):
            return
        shaken = run([_nudged(each, _ROUNDING, rng) for each in arrays])
        if not (faults := _faults(*outputs, shaken, tolerance)):
            return
    shapes = [list(each.shape) for each in arrays]
    raise ValueError(f"for inputs of {shapes}, ONNX Runtime {faults[0]}, so nothing was written")


def _in_runtime(action: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return action(*arguments)
    except Exception as error:  # Its errors have no base class of their own.
        raise ValueError(
            f"ONNX Runtime cannot run the model, so nothing was written: {error}"
        ) from None


def _first_that_runs(
    inputs: Sequence[Variable], examples: Sequence[Any], run: Callable[[Arrays], Arrays]
) -> tuple[Arrays, Arrays] | None:
    for arrays in _trials(inputs, examples):
        try:
            return arrays, run(arrays)
        except Exception as error:
            reason = str(error)
    warn(
        "the ONNX model loads, but its results were not checked, because the model rejects every "
        f"input that was tried ({reason:.200}). Give example inputs, or their shapes"
    )
    return None


def _trials(inputs: Sequence[Variable], examples: Sequence[Any]) -> Iterator[Arrays]:
    pairs, rng = list(zip(inputs, examples, strict=True)), np.random.default_rng(0)
    known = [x.shape if given is None else getattr(given, "shape", given) for x, given in pairs]
    filled = (
        tuple(
            tuple(n if n != -1 else other if axis else batch for axis, n in enumerate(shape))
            for shape in known
        )
        for batch, other in _TRIAL_SIZES
    )
    for shapes in dict.fromkeys(filled):
        yield [
            _sample(x, shape, given, rng) for (x, given), shape in zip(pairs, shapes, strict=True)
        ]


def _sample(x: Any, shape: Sequence[int], given: Any, rng: np.random.Generator) -> np.ndarray:
    if not isinstance(given, np.ndarray):
        # Zero and one are right as indices, as masks and as lengths.
        given = rng.standard_normal(shape) if x.dtype.is_floating_point else rng.random(shape) < 0.7
    return np.asarray(given, computed_in(x.dtype).label)


def _nudged(array: np.ndarray, part: float, rng: np.random.Generator) -> np.ndarray:
    if array.dtype.kind != "f":
        return array
    return np.asarray(array * rng.uniform(1 - part, 1 + part, array.shape), array.dtype)


def _faults(
    names: Sequence[str], found: Arrays, wanted: Arrays, shaken: Arrays, tolerance: float
) -> list[str]:
    """`shaken` has the model's results for inputs that differ only as if by rounding."""
    outputs = zip(names, found, wanted, shaken, strict=True)
    return [*filter(None, (_fault(*each, tolerance) for each in outputs))]


def _fault(
    name: str, found: np.ndarray, wanted: np.ndarray, shaken: np.ndarray, tolerance: float
) -> str | None:
    if found.shape != wanted.shape:
        return f"gives {name} the shape {list(found.shape)}, and not {list(wanted.shape)}"
    if wanted.dtype.kind != "f":
        # In half precision, near ties are too common for every choice to agree.
        allowed = 0 if tolerance == _TOLERANCE else tolerance * wanted.size
        count = np.count_nonzero(found != wanted)
        return f"gives {count} other values in {name}" if count > allowed else None
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    with np.errstate(invalid="ignore"):
        changes = np.abs(shaken - wanted) if shaken.shape == wanted.shape else np.zeros(0)
    noise = changes[np.isfinite(changes)].max(initial=0)
    is_near = np.isclose(found, wanted, 0, tolerance * largest + 4 * noise + 1e-6, equal_nan=True)
    if is_near.all():
        return None
    if not np.isfinite(wanted[~is_near]).all():
        return f"differs in {name} where the model itself gives inf or NaN (see amp.diagnose)"
    error = np.abs(found[~is_near] - wanted[~is_near]).max()
    return f"is off by {error:.3g} in {name}, whose largest value is {largest:.3g}"
