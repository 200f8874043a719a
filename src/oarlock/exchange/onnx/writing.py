"""Writes a model's ONNX file, and a file of its weights if they do not fit in that."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch

from oarlock.checkpoint.atomic import replacing_together
from oarlock.core import dtypes
from oarlock.core.errors import warn
from oarlock.exchange.graph import Graph
from oarlock.exchange.model import Model
from oarlock.exchange.onnx.builder import element_type
from oarlock.exchange.onnx.lowering import lowered
from oarlock.exchange.onnx.translating import translated

_OLDEST_OPSET, _USUAL_OPSET, _NEWEST_OPSET = 14, 17, 22
# Protobuf's limit is 2 GiB, and the nodes need room too.
_MOST_INLINE_BYTES = 2_000_000_000
# Smaller weights stay inline, since they may be shapes, which type inference reads.
_LEAST_EXTERNAL_BYTES = 1024
# So that a runtime can map a weight from the file.
_ALIGNMENT = 4096


def write_onnx(
    model: Model, path: Path, opset: int | None, check: Callable[[Path, Graph], None]
) -> None:
    """`check` sees the finished file before it takes the place of `path`."""
    if opset is not None and (type(opset) is not int or not 1 <= opset <= _NEWEST_OPSET):
        raise ValueError(f"the opset must be an integer up to {_NEWEST_OPSET}, got {opset!r}")
    graph, weights, refusals = lowered(model)
    described = translated(graph, max(opset or _USUAL_OPSET, _OLDEST_OPSET), refusals)
    if opset not in (None, written := described.opset_import[0].version):
        warn(f"this model is written in opset {written}, since {opset} is too old for it")
    read = set(graph.body.reads())
    weights = {str(each.name): weights[str(each.name)] for each in graph.weights if each in read}
    nearest = next(each for each in path.absolute().parents if each.is_dir())
    with tempfile.TemporaryDirectory(prefix=".onnx", dir=nearest) as folder:
        staged = Path(folder, path.name)
        _add_weights(described.graph, weights, staged.with_name(f"{path.name}.data"))
        staged.write_bytes(described.SerializeToString())
        del described
        check(staged, graph)
        files = sorted(Path(folder).iterdir())
        with replacing_together([path.with_name(each.name) for each in files]) as targets:
            for each, target in zip(files, targets, strict=True):
                shutil.move(each, target)


def _add_weights(graph: Any, weights: Mapping[str, torch.Tensor], data_path: Path) -> None:
    is_large = sum(each.nbytes for each in weights.values()) > _MOST_INLINE_BYTES
    for name, weight in weights.items():
        dtype = element_type(dtypes.FROM_TORCH[weight.dtype])
        stored = graph.initializer.add(name=name, dims=weight.shape, data_type=dtype)
        contents = weight.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        if not is_large or weight.nbytes < _LEAST_EXTERNAL_BYTES:
            stored.raw_data = contents.tobytes()
            continue
        with data_path.open("ab") as file:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": data_path.name, "offset": file.tell(), "length": weight.nbytes}
            file.write(contents.data)
        stored.data_location = onnx.TensorProto.EXTERNAL
        for key, value in place.items():
            stored.external_data.add(key=key, value=str(value))
