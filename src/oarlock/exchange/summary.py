"""What a model file declares, in its own terms. No op is interpreted, so we may lack some."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from oarlock.exchange import pir_json, program_desc
from oarlock.exchange.binding import Lacking
from oarlock.exchange.files import blaming, is_json, program_bytes
from oarlock.exchange.messages import DENSE_TENSOR, DTYPES, ProgramMessage
from oarlock.ir import Value, builtin, serial

_LABELS = {f"0.t_{short}": label for label, short in pir_json.TYPE_NAMES.items()}


class Entry(NamedTuple):
    """A size that is unknown is -1, or a name."""

    name: str
    dtype: str
    shape: Sequence[int | str]


class Summary(NamedTuple):
    format: str
    inputs: list[Entry]
    outputs: list[Entry]
    weights: list[Entry]
    ops: Counter[str]
    # The files in which an ONNX model says that its weights are.
    data_files: Sequence[str] = ()
    lacking: Sequence[str] = ()


def summary_of(path: str) -> Summary:
    """Of a program's file, in one of Paddle's formats or ours, or of an ONNX file."""
    with open(path, "rb") as file, blaming(f"cannot read {path}"):
        if path.endswith(".onnx"):
            from oarlock.exchange.onnx.summary import onnx_summary

            return onnx_summary(file)
        data = program_bytes(file)
        document = json.loads(data) if is_json(data) else None
        if document is not None and "base_code" not in document:
            return _of_ours(data, document, path)
        lacking: Sequence[str] = ()
        try:
            program_desc.decode(data) if document is None else pir_json.decode(document)
        except Lacking as error:
            lacking = error.ops
        return (_of_protobuf(data) if document is None else _of_pir(document))._replace(
            lacking=lacking
        )


def _of_pir(document: dict[str, Any]) -> Summary:
    def walk(holder: dict[str, Any]) -> Iterator[dict[str, Any]]:
        for region in holder.get("regions", ()):
            for op in (op for block in region["blocks"] for op in block["ops"]):
                yield op
                yield from walk(op)

    def entry(name: Any, result: dict[str, Any]) -> Entry:
        if result["TT"]["#"] != "0.t_dtensor":
            return Entry(str(name), "array", ())
        element, shape, *_ = result["TT"]["D"]
        return Entry(str(name), _LABELS.get(element["#"], str(element["#"])), shape)

    found = Summary(f"PIR JSON, version {document['base_code']['version']}", [], [], [], Counter())
    ends = {"1.data": found.inputs, "1.feed": found.inputs, "1.fetch": found.outputs}
    for op in walk(document["program"]):
        if op["#"] == "p":
            found.weights.append(entry(op["A"][3], op["O"]))
        elif op["#"] in ends:
            (name,) = (each["AT"]["D"] for each in op["A"] if each["N"] == "name")
            ends[op["#"]].append(entry(name, op["O"][0]))
        elif not op["#"].startswith(("0.", "2.")):  # Those only group values, or end a block.
            found.ops[op["#"].partition(".")[2]] += 1
    return found


def _of_protobuf(data: bytes) -> Summary:
    blocks = ProgramMessage.FromString(data).blocks
    entries, weights = {}, {}
    for each in (each for block in blocks for each in block.vars):
        tensor = each.type.dense_tensor.tensor
        label = getattr(DTYPES.get(tensor.data_type), "label", "unknown")
        entries[each.name] = Entry(each.name, label, list(tensor.dims))
        if each.persistable and each.type.type == DENSE_TENSOR:
            weights[each.name] = entries[each.name]
    ops = [op for block in blocks for op in block.ops]

    def ends(kind: str, side: str) -> list[Entry]:
        chosen = [op for op in ops if op.type == kind]
        chosen.sort(key=lambda op: [each.i for each in op.attrs if each.name == "col"])
        return [entries[getattr(op, side)[0].arguments[0]] for op in chosen]

    counts = Counter(op.type for op in ops if op.type not in ("feed", "fetch"))
    inputs, outputs = ends("feed", "outputs"), ends("fetch", "inputs")
    return Summary("Paddle's protobuf", inputs, outputs, list(weights.values()), counts)


def _of_ours(data: bytes, document: dict[str, Any], path: str) -> Summary:
    def entry(value: Value, name: str | None = None) -> Entry:
        return Entry(str(name or value.name), value.dtype.label, value.shape)

    program = serial.from_json(data, path)
    ops = list(program.global_block().walk())
    fetched = [each for op in ops if op.definition is builtin.FETCH for each in op.inputs]
    names = dict(enumerate(document.get("output_names", ())))
    skipped = (*builtin.NAMED, builtin.FETCH)
    return Summary(
        f"Oarlock's JSON, version {document['version']}",
        [entry(op.returned[0]) for op in ops if op.definition is builtin.DATA],
        [entry(each, names.get(at, f"fetch_name_{at}")) for at, each in enumerate(fetched)],
        [*map(entry, program.states())],
        Counter(op.definition.name for op in ops if op.definition not in skipped),
    )
