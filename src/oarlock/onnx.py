"""`paddle.onnx`: writes a layer, or a saved model, as ONNX."""

from __future__ import annotations

import functools
import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from oarlock import jit, ops
from oarlock.core import dtypes
from oarlock.core.dispatch import casting
from oarlock.core.places import get_device
from oarlock.core.tensor import Tensor
from oarlock.jit.replaying import run_block
from oarlock.static.files import Prefix, checked_prefix

if TYPE_CHECKING:
    from oarlock.exchange import Model

__all__ = ["convert", "export"]


def export(
    layer: Any,
    path: Prefix,
    input_spec: Sequence[Any] | None = None,
    opset_version: int | None = None,
    *,
    check: bool = True,
    **configs: Any,
) -> None:
    """Writes a layer, in eval mode, to `<path>.onnx`. Unknown sizes stay unknown.

    `input_spec` and `configs` are those of `jit.save`. The opset is `opset_version`, by default 17,
    or a later one if the model needs it. With `check`, and ONNX Runtime installed, nothing is
    written unless the file gives the layer's results there.
    """
    import oarlock.exchange.onnx  # noqa: F401
    from oarlock.exchange import model_paths, read_model

    target = Path(checked_prefix(path) + ".onnx")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Paddle has no form")  # That file is not kept.
        jit.save(layer, prefix := os.path.join(folder, "model"), input_spec, **configs)
        model = read_model(*model_paths(prefix))
    tensors = [each for each in input_spec or () if isinstance(each, Tensor)]
    examples = [*map(_as_array, tensors)] if len(tensors) == len(model.inputs) else None
    _write(model, target, opset_version, check, examples)


def convert(
    model_path: Prefix,
    path: Prefix,
    *,
    weights_path: Prefix | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    opset_version: int | None = None,
    check: bool = True,
) -> None:
    """Writes a saved model, Paddle's or ours, to the file `path`, as `export` does.

    `shapes` has one for each input, with -1 for any size. The check runs at them. Where they
    differ from the sizes that one of Paddle's files declares, those sizes become unknown.
    """
    import oarlock.exchange.onnx  # noqa: F401
    from oarlock.exchange import files_of, read_model

    program_file, weights_file = files_of(os.fspath(model_path))
    model = read_model(program_file, os.fspath(weights_path or weights_file))
    model = model if shapes is None else _taking(model, shapes)
    _write(model, Path(path), opset_version, check, shapes)


def _taking(model: Model, shapes: Sequence[Sequence[int]]) -> Model:
    declared = [list(each.shape) for each in model.inputs]
    if [*map(len, declared)] == [*map(len, shapes)]:
        # Any other size than the declared one stands for an unknown one.
        others = [
            [abs(old) + 1 if new == -1 else new for old, new in zip(*pair, strict=True)]
            for pair in zip(declared, shapes, strict=True)
        ]
        model = model.accepting(others)
        if all(x.ir_type.admits(shape) for x, shape in zip(model.inputs, others, strict=True)):
            return model
    raise ValueError(f"the model was saved for inputs of {declared}, so it cannot take {shapes}")


def _write(
    model: Model, path: Path, opset: int | None, check: bool, examples: Sequence[Any] | None
) -> None:
    from oarlock.exchange.onnx.checking import check_in_runtime
    from oarlock.exchange.onnx.writing import write_onnx

    checking = functools.partial(
        check_in_runtime,
        run=functools.partial(_run, model),
        examples=examples or [None] * len(model.inputs),
    )
    write_onnx(model, path, opset, checking if check else lambda path, graph: None)


def _run(model: Model, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    with torch.no_grad(), casting(None):
        pairs = zip(model.inputs, arrays, strict=True)
        inputs = {each: ops.to_tensor(array).astype(each.dtype) for each, array in pairs}
        state = {
            each: contents.to(get_device(), each.dtype) for each, contents in model.state.items()
        }
        return [*map(_as_array, run_block(model.program.global_block(), inputs | state))]


def _as_array(x: Tensor) -> np.ndarray:
    return (x.astype(dtypes.float32) if x.dtype is dtypes.bfloat16 else x).numpy()
