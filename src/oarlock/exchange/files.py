"""Reads and writes a model: a program, in one file, and its weights, in another."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from oarlock.checkpoint.atomic import reading_together
from oarlock.checkpoint.files import read_state, save_together
from oarlock.compiler.dry_runs import remembered_as
from oarlock.core.errors import warn, warn_of_fallback
from oarlock.core.flags import PIR_API
from oarlock.core.tensor import wrap
from oarlock.exchange import mappings, pir_json, pir_writing, program_desc  # noqa: F401
from oarlock.exchange.exporting import exported
from oarlock.exchange.graph import Graph
from oarlock.exchange.importing import imported
from oarlock.exchange.model import PY_LAYER, Model, Shapes
from oarlock.exchange.signatures import Unwritable
from oarlock.exchange.weights import read_weights, write_weights
from oarlock.ir import Program, builtin, serial
from oarlock.ops.conversion import checked_value, host_tensor

_NOTES, _OUTPUT_NAMES, _FREE_AXES = "oarlock", "output_names", "free_axes"
_OWN_KEYS = ("format", "version", "block")
_MOST_PROGRAM_BYTES = 1 << 30
# What a program is called when each of its weights has a file beside it.
FOLDER_STEM = "__model__"


def model_files(
    model: Model, free_axes: Sequence[Sequence[int]] = (), separately: bool = False
) -> dict[str, Any]:
    """What to write under each suffix, as `save_together` takes it. The caller has proved that the
    model's `outline` is the same whatever the sizes of each input's `free_axes`.

    `separately` gives whole names of files, for a folder that has one for each weight.
    """
    stem = FOLDER_STEM if separately else ""
    model = model.with_names()
    if any(op.definition is builtin.PY_LAYER for op in model.program.global_block().walk()):
        model = model._replace(notes={**model.notes, PY_LAYER: True})
    try:
        graph, weights = exported(*model[:3])
    except Unwritable as error:
        warn_of_fallback(f"Paddle has no form for {error}, so only Oarlock will load this model")
        text = serial.to_json(model.program, **model.notes, **{_OUTPUT_NAMES: model.output_names})
        state = {each.name: tensor for each, tensor in model.state.items()}
        return {f"{stem}.pdiparams": state, f"{stem}.json": text.encode()}
    document = pir_writing.encode(graph) | {_NOTES: {**model.notes, _FREE_AXES: free_axes}}
    if separately:
        groups = {_file_name(name): {name: each} for name, each in weights.items()}
    else:
        groups = {".pdiparams": weights} if weights else {}
    files = {key: functools.partial(write_weights, weights=each) for key, each in groups.items()}
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    return files | {f"{stem}.json": text.encode()}


def _file_name(weight: str) -> str:
    if os.path.basename(weight) != weight or weight.startswith((".", FOLDER_STEM)):
        raise ValueError(f"the weight {weight!r:.80} cannot name a file of its own")
    return weight


def folder_of(prefix: str) -> str:
    """The prefix for `model_files` that were made `separately`."""
    return os.path.join(os.path.dirname(prefix) or ".", "")


def write_model(prefix: str, model: Model, separately: bool = False) -> None:
    """Replaces `<prefix>.json` and `<prefix>.pdiparams` together, or a folder's files."""
    write_files(folder_of(prefix) if separately else prefix, model_files(model, (), separately))


def write_files(prefix: str, files: Mapping[str, Any]) -> None:
    """Saves the `model_files` of one model, or of several whose suffixes tell them apart."""
    if not PIR_API.value:
        warn("FLAGS_enable_pir_api is off, but a program is always saved as .json, not .pdmodel")
    save_together(prefix, files)
    for stem in (each.removesuffix(".json") for each in files if each.endswith(".json")):
        if f"{stem}.pdiparams" not in files:  # Paddle refuses weights for a model that has none.
            Path(f"{prefix}{stem}.pdiparams").unlink(missing_ok=True)


def model_paths(prefix: str) -> tuple[str, str]:
    """The program's file and the weights'. The newer format is preferred, as in Paddle."""
    is_older = os.path.exists(prefix + ".pdmodel") and not os.path.exists(prefix + ".json")
    return prefix + (".pdmodel" if is_older else ".json"), prefix + ".pdiparams"


def files_of(path: str) -> tuple[str, str]:
    """`model_paths`, for a path that is either a prefix or the program's file."""
    prefix, suffix = os.path.splitext(path)
    return (path, prefix + ".pdiparams") if suffix in (".json", ".pdmodel") else model_paths(path)


def read_model(path: str, weights_path: str) -> Model:
    """Anything wrong with either file is a ValueError that names it."""
    with reading_together([path, weights_path]) as (program_file, weights_file):
        if program_file is None:
            raise ValueError(f"cannot load {path}: there is no such file")
        return parse_model(program_file, weights_file, path, weights_path)


def parse_model(
    program_file: BinaryIO, weights_file: BinaryIO | None, path: str, weights_path: str
) -> Model:
    """`read_model`, for open files. A model without weights needs no file of them."""
    with blaming(f"cannot load {path}"):
        data = program_bytes(program_file)
        document = json.loads(data) if is_json(data) else {}
        if is_json(data) and "base_code" not in document:
            graph = None
        else:
            graph = pir_json.decode(document) if is_json(data) else program_desc.decode(data)
    if graph is None:
        return _in_our_dialect(data, document, weights_file, path, weights_path)
    with remembered_as(hashlib.sha256(data).hexdigest()):
        return _from_graph(graph, document.get(_NOTES), weights_file, path, weights_path)


def program_bytes(file: BinaryIO) -> bytes:
    if file.seek(0, os.SEEK_END) > _MOST_PROGRAM_BYTES:
        raise ValueError("it is over 1 GiB, so it is not a program")
    file.seek(0)
    return file.read()


def is_json(data: bytes) -> bool:
    """A protobuf model begins with the tag of its first block, and no JSON file does."""
    return data[:1] != b"\n" or data.lstrip()[:2] in (b'{"', b"{\n", b"{\r", b"{ ")


def _from_graph(
    graph: Graph, notes: Any, weights_file: BinaryIO | None, path: str, weights_path: str
) -> Model:
    def read(shapes: Shapes) -> Program:
        with blaming(f"cannot load {path}"):
            return imported(graph, shapes, os.path.basename(path))

    program = read([each.shape for each in graph.body.parameters])
    if not isinstance(notes, dict | None):
        raise ValueError(f"cannot load {path}: its notes are damaged")
    weights: dict[str, Any] = {}
    if weights_file is None and Path(path).stem == FOLDER_STEM:
        with blaming(f"cannot load the weights of {path}"):
            for each in graph.weights:
                if not (own := Path(path).with_name(_file_name(str(each.name)))).is_file():
                    raise ValueError(f"there is neither {weights_path} nor {own}")
                with own.open("rb") as file:
                    weights |= read_weights(file, [each])
    elif graph.weights:
        if weights_file is None:
            raise ValueError(f"cannot load {weights_path}: there is no such file")
        with blaming(f"{weights_path} is not the state of {path}"):
            weights = read_weights(weights_file, graph.weights)
    state = {each: wrap(weights[each.name]) for each in program.states()}
    if notes is None:
        return Model(
            program, state, graph.output_names, {PY_LAYER: True} if graph.has_py_layer else {}, read
        )
    with blaming(f"cannot load {path}"):
        free = notes.pop(_FREE_AXES, None) or [()] * len(graph.body.parameters)
        free = [[*map(int, axes)] for axes, _ in zip(free, graph.body.parameters, strict=True)]
    return Model(program, state, graph.output_names, notes, read, free)


def _in_our_dialect(
    data: bytes, document: Any, weights_file: BinaryIO | None, path: str, weights_path: str
) -> Model:
    program = serial.from_json(data, path)
    last = program.global_block().last_op
    if last is None or last.definition is not builtin.FETCH:
        raise ValueError(f"cannot load {path}: static.save wrote it, so it names nothing to fetch")
    stored = read_state(weights_file, weights_path, return_numpy=True)
    with blaming(f"{weights_path} is not the state of {path}"):
        if missing := [each.name for each in program.states() if each.name not in stored]:
            raise ValueError(f"it lacks {missing}")
        state = {x: checked_value(x, host_tensor(stored[x.name])) for x in program.states()}
    notes = {key: each for key, each in document.items() if key not in _OWN_KEYS}
    with blaming(f"cannot load {path}"):
        model = Model(program, state, [*map(str, notes.pop(_OUTPUT_NAMES, ()))], notes).with_names()
        if len(model.output_names) != len(model.outputs):
            raise ValueError("it has not one name for each output")
    return model


@contextmanager
def blaming(blame: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{blame}: {error}") from error.__cause__
    except RecursionError:
        raise ValueError(f"{blame}: its brackets are nested too deeply") from None
    except (LookupError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{blame}: it is damaged ({error!r:.200})") from None
