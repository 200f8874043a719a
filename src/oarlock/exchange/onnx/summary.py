"""What an ONNX file declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError

from oarlock.exchange.summary import Entry, Summary


def onnx_summary(file: BinaryIO) -> Summary:
    try:
        model = onnx.ModelProto.FromString(file.read())
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError("it is not a whole ONNX model")
    graphs = list(_nested(model.graph))
    stored = [each for graph in graphs for each in graph.initializer]
    weights = {each.name: Entry(each.name, _label(each.data_type), each.dims) for each in stored}
    opsets = [f"{each.domain} {each.version}".strip() for each in model.opset_import]
    return Summary(
        f"ONNX, opset {', '.join(opsets)}",
        [_entry(each) for each in model.graph.input if each.name not in weights],
        [*map(_entry, model.graph.output)],
        list(weights.values()),
        Counter(node.op_type for graph in graphs for node in graph.node),
        sorted({x.value for each in stored for x in each.external_data if x.key == "location"}),
    )


def _nested(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for each in node.attribute:
            if each.HasField("g"):
                yield from _nested(each.g)


def _label(element_type: int) -> str:
    name = onnx.TensorProto.DataType.Name(element_type).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def _entry(described: Any) -> Entry:
    tensor = described.type.tensor_type
    sizes = [
        x.dim_value if x.HasField("dim_value") else x.dim_param or -1 for x in tensor.shape.dim
    ]
    return Entry(described.name, _label(tensor.elem_type), sizes)
