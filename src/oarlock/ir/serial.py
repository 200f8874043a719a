"""Programs as JSON. Reading one only looks ops up by name, and builds plain values.

Values are numbered in the order that they are defined. An attribute that JSON lacks is an object
with one key, which names its kind.
"""

from __future__ import annotations

import base64
import json
import math
import ntpath
from typing import Any

import torch

from oarlock.core import dtypes
from oarlock.core.access import given_name, set_given_name
from oarlock.core.schema import canonical
from oarlock.ir import builtin
from oarlock.ir.block import Block
from oarlock.ir.operation import Literal, Operation, Origin, Outcome, Role, mapped
from oarlock.ir.program import Program
from oarlock.ir.types import UNKNOWN, Kind, TensorType
from oarlock.ir.value import Value
from oarlock.ir.verifier import verify

FORMAT, VERSION = "oarlock program", 1
# A tensor of more elements fits in no machine, and its size in bytes might not fit in 64 bits.
_MOST_NESTED_BLOCKS, _MOST_AXES, _MOST_ELEMENTS, _LONGEST_OP_NAME = 128, 64, 1 << 56, 256
_CONTAINERS: dict[str | None, type | None] = {None: None, "list": list, "tuple": tuple}


def to_json(program: Program, **notes: Any) -> str:
    """`notes` are stored beside the program, for whoever asks for them."""
    verify(program)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "block": _Writer().block(program.global_block()),
    }
    return json.dumps(document | notes, allow_nan=False)


def from_json(text: str | bytes, label: str) -> Program:
    """The program, verified. Anything wrong with the text is a ValueError that names `label`."""
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it is not an Oarlock program")
        if document["version"] != VERSION:
            raise ValueError(
                f"it has version {document['version']!r}, and this release reads {VERSION}"
            )
        program = Program()
        _Reader().block(document["block"], program.global_block())
        verify(program)
    except ValueError as error:
        raise ValueError(f"cannot load {label}: {error}") from None
    except RecursionError:
        raise ValueError(f"cannot load {label}: its brackets are nested too deeply") from None
    except (LookupError, TypeError, AttributeError, RuntimeError, OverflowError) as error:
        raise ValueError(f"cannot load {label}: it is damaged ({error!r:.200})") from None
    return program


class _Writer:
    def __init__(self) -> None:
        self._numbers: dict[Value, int] = {}

    def block(self, block: Block) -> dict[str, Any]:
        _check_depth(block)
        return {
            "args": [self._define(each) for each in block.positional],
            "kwargs": {name: self._define(each) for name, each in block.keywords.items()},
            "ops": [self._operation(op) for op in block.ops],
        }

    def _operation(self, op: Operation) -> dict[str, Any]:
        named = zip(op.definition.parameters, op.arguments(), strict=True)
        location, layer, role, records_grad, in_guard, *_ = op.origin
        return {
            "op": op.name(),
            "arguments": {name: self._attribute(each) for name, each in named},
            "blocks": [self.block(each) for each in op.nested],
            "returns": [len(op.returned), op.container and op.container.__name__, op.is_view],
            "results": [self._define(each) for each in op.results()],
            # The file is for other people, and the folders are its author's, on whatever system.
            "origin": [ntpath.basename(location), layer, role.value, records_grad, in_guard],
        }

    def _define(self, value: Value) -> dict[str, Any]:
        self._numbers[value] = len(self._numbers)
        type_ = value.ir_type
        described = {"shape": type_.shape, "dtype": type_.dtype.label, "kind": type_.kind.value}
        return described | {
            "layout": type_.layout,
            "stop_gradient": value.stops_flow,
            "name": given_name(value),
        }

    def _attribute(self, value: Any) -> Any:
        match value:
            case Value():
                return {"value": self._numbers[value]}
            case float() if not math.isfinite(value):
                return {"float": repr(float(value))}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self._attribute(each) for each in value]
            case tuple():
                return {"tuple": self._attribute(list(value))}
            case complex():
                return {"complex": self._attribute([value.real, value.imag])}
            case slice():
                return {"slice": self._attribute([value.start, value.stop, value.step])}
            case Literal():
                raw = value.data.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
                label = dtypes.dtype_label(value.data.dtype)
                return {"tensor": [label, list(value.data.shape), base64.b64encode(raw).decode()]}
        if hasattr(value, "tolist") and not isinstance(value, type):  # NumPy's numbers.
            return self._attribute(value.tolist())
        if callable(value) and not isinstance(value, type):
            raise ValueError("a program that calls a Python function cannot be saved")
        return {"dtype": dtypes.as_dtype(value).label}


class _Reader:
    def __init__(self) -> None:
        self._defined: list[Value] = []

    def block(self, described: dict[str, Any], block: Block) -> Block:
        _check_depth(block)
        for each in described["args"]:
            self._define(block.add_arg(_type(each)), each)
        for name, each in described["kwargs"].items():
            self._define(block.add_kwarg(name, _type(each)), each)
        for each in described["ops"]:
            self._operation(each, block)
        return block

    def _operation(self, described: dict[str, Any], block: Block) -> None:
        if len(described["op"]) > _LONGEST_OP_NAME:
            raise ValueError(f"an op's name is longer than {_LONGEST_OP_NAME} characters")
        definition, given = builtin.op_named(described["op"]), described["arguments"]
        if list(given) != list(definition.parameters):
            raise ValueError(f"{definition} takes {list(definition.parameters)}, not {list(given)}")
        arguments = canonical(definition, [self._attribute(each) for each in given.values()])
        blocks = [self.block(each, Block(block.program, block)) for each in described["blocks"]]
        (count, container, is_view), results = described["returns"], described["results"]
        types = tuple(_type(each) for each in results[:count])
        outcome = Outcome(types, (True,) * len(types), _CONTAINERS[container], bool(is_view))
        location, layer, role, records_grad, in_guard = described["origin"]
        flags = (bool(records_grad), bool(in_guard))
        origin = Origin(str(location), layer and str(layer), Role(role), *flags)
        op = block.insert(Operation(definition, arguments, outcome, origin, blocks))
        if len(results) > op.num_results():
            op.taped()
        if len(results) != op.num_results() or len(types) != count:
            raise ValueError(f"{definition} cannot have {len(results)} results")
        for value, each in zip(op.results(), results, strict=True):
            self._define(value, each)

    def _define(self, value: Value, described: dict[str, Any]) -> None:
        value.stops_flow = bool(described["stop_gradient"])
        if given_name(value) is None and described["name"] is not None:
            set_given_name(value, str(described["name"]))
        self._defined.append(value)

    def _attribute(self, value: Any) -> Any:
        return mapped(value, dict, self._tagged)

    def _tagged(self, tagged: dict[str, Any]) -> Any:
        ((kind, content),) = tagged.items()
        match kind:
            case "value" if content >= 0:
                return self._defined[content]
            case "float":
                return float(content)
            case "tuple":
                return tuple(self._attribute(content))
            case "complex":
                return complex(*self._attribute(content))
            case "slice":
                return slice(*self._attribute(content))
            case "dtype":
                return dtypes.as_dtype(content)
            case "tensor":
                return _literal(*content)
        raise ValueError(f"an attribute cannot be {kind!r}: {content!r:.40}")


def _literal(label: str, shape: list[int], encoded: str) -> Literal:
    raw, dtype = (
        bytearray(base64.b64decode(encoded, validate=True)),
        dtypes.as_dtype(label).torch_type,
    )
    flat = torch.frombuffer(raw, dtype=dtype).clone() if raw else torch.empty(0, dtype=dtype)
    return Literal(flat.view(shape))


def _check_depth(block: Block, depth: int = 0) -> None:
    if depth > _MOST_NESTED_BLOCKS:
        raise ValueError(f"branches and loops are nested more than {_MOST_NESTED_BLOCKS} deep")
    if block.parent_block is not None:
        _check_depth(block.parent_block, depth + 1)


def _type(described: dict[str, Any]) -> TensorType:
    shape, layout = tuple(described["shape"]), described["layout"]
    if not all(type(size) is int and size >= UNKNOWN for size in shape):
        raise ValueError(f"{list(shape)} is not a shape")
    if len(shape) > _MOST_AXES or math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS:
        raise ValueError(f"the shape {list(shape)!s:.80} is too large for any tensor")
    if layout is not None and sorted(layout) != list(range(len(shape))):
        raise ValueError(f"{layout} is not an order of {len(shape)} axes")
    dtype, kind = dtypes.as_dtype(described["dtype"]), Kind(described["kind"])
    return TensorType(shape, dtype, kind, None if layout is None else tuple(layout))
