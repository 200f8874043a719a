"""Reads `.pdmodel`, the protobuf format of Paddle 1 and 2. Its ops are given their names in PIR."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError

from oarlock.core.dtypes import as_dtype
from oarlock.exchange.binding import Gaps, shortest_float32
from oarlock.exchange.graph import (
    IF,
    WHILE,
    Body,
    Graph,
    Node,
    Variable,
    check_nesting,
    checked_shape,
)
from oarlock.exchange.messages import DENSE_TENSOR, DTYPES, TENSOR_ARRAY, ProgramMessage
from oarlock.exchange.signatures import LEGACY_OPS, Kind, Legacy

# The field that holds each type of attribute.
_FIELDS = (
    "i", "f", "s", "ints", "floats", "strings", "b", "bools", "block_idx", "l", "blocks_idx",
    "longs", "float64s", "var_name", "vars_name", "float64", "scalar", "scalars",
)  # fmt: skip
_FIRST_RESULTS = ("Out", "Y", "Output", "Result", "out")
Scope = Mapping[str, Variable]


def decode(data: bytes) -> Graph:
    try:
        blocks = ProgramMessage.FromString(data).blocks
    except DecodeError:
        blocks = None
    if not blocks:
        raise ValueError("it is neither JSON nor a whole protobuf model")
    reader = _Reader(blocks)
    body = reader.body(0, ChainMap(), depth=0)
    reader.gaps.check()
    body.parameters, body.results = (
        [each[col] for col in sorted(each)] for each in (reader.feeds, reader.fetches)
    )
    return Graph(body, list(reader.weights.values()), [str(each.name) for each in body.results])


class _Reader:
    def __init__(self, blocks: Any) -> None:
        self._unread = dict(enumerate(blocks))
        self.gaps = Gaps()
        self.weights: dict[str, Variable] = {}
        self.feeds: dict[int, Variable] = {}
        self.fetches: dict[int, Variable] = {}

    def body(self, index: int, outer: ChainMap[str, Variable], depth: int) -> Body:
        check_nesting(depth)
        if (block := self._unread.pop(index, None)) is None:
            raise ValueError(f"its block {index} is missing, or is used twice")
        body, scope = Body(), outer.new_child()
        for each in block.vars:
            scope[each.name] = variable = self._declared(each)
            if each.type.type == TENSOR_ARRAY:
                body.nodes.append(
                    Node("create_array", {"dtype": None, "declared": None}, [variable])
                )
        for op in block.ops:
            body.nodes += self._nodes(op, scope, depth)
        return body

    def _declared(self, described: Any) -> Variable:
        kind = described.type.type
        tensor = getattr(
            described.type, "tensor_array" if kind == TENSOR_ARRAY else "dense_tensor"
        ).tensor
        variable = Variable(
            DTYPES.get(tensor.data_type), checked_shape(tensor.dims), described.name
        )
        if not (described.persistable and kind == DENSE_TENSOR):
            return variable
        variable.is_parameter = described.is_parameter or not described.HasField("is_parameter")
        variable.stops_flow = described.stop_gradient
        return self.weights.setdefault(described.name, variable)

    def _nodes(self, op: Any, scope: ChainMap[str, Variable], depth: int) -> list[Node]:
        attributes = {each.name: _attribute(each, scope) for each in op.attrs}
        inputs, outputs = (_slots(each, scope) for each in (op.inputs, op.outputs))
        match op.type:
            case "feed":
                self.feeds[attributes["col"]] = outputs["Out"][0]
            case "fetch":
                self.fetches[attributes["col"]] = inputs["X"][0]
            case "while":
                body = self.body(attributes["sub_block"], scope, depth + 1)
                body.results = inputs["Condition"]
                return [Node(WHILE, {"condition": body.results[0], "inputs": []}, [], [body])]
            case "conditional_block" if attributes.get("is_scalar_condition"):
                body = self.body(attributes["sub_block"], scope, depth + 1)
                return [Node(IF, {"condition": inputs["Cond"][0]}, [], [body, Body()])]
            case "select_input" if len(inputs["X"]) == 2:
                branches = [Body(results=[each]) for each in reversed(inputs["X"])]
                return [Node(IF, {"condition": inputs["Mask"][0]}, outputs["Out"], branches)]
            case name if name not in LEGACY_OPS:
                self.gaps.add(name)
            case name:
                if name == "write_to_array":
                    inputs["Array"] = outputs["Out"]
                # Paddle's loaders run this format in eval mode, whatever the file says.
                attributes["is_test"] = True
                return [legacy_node(LEGACY_OPS[name], inputs, attributes, outputs, self.gaps)]
        return []


def legacy_node(
    legacy: Legacy,
    inputs: dict[str, list[Variable]],
    attributes: dict[str, Any],
    outputs: dict[str, list[Variable]],
    gaps: Gaps,
) -> Node:
    """The op, with its arguments by their names in PIR."""
    left, given = attributes | inputs, {}
    for name, (kind, _) in legacy.op.parameters.items():
        spellings = [x for x in legacy.sources.get(name) or _spellings(name, kind) if x in left]
        found = [(each, left.pop(each)) for each in spellings]
        # Older files store every attribute, and leave those that they do not use empty.
        for spelling, value in found[:1] + [x for x in found if x[1] not in ("", [])][:1]:
            given[name] = _converted(kind, value, is_input=spelling in inputs)
    names = legacy.results or [each for each in _FIRST_RESULTS if each in outputs][:1]
    results = [outputs.get(name, []) for name in names]
    # What is left over keeps clear of the parameters' names.
    unknown = {f"{k} " if k in legacy.op.parameters else k: v for k, v in left.items()}
    return Node(legacy.op.name, gaps.bound(legacy.op, unknown | given), results)


def _converted(kind: Kind, value: Any, is_input: bool) -> Any:
    if is_input:
        return value if kind is Kind.TENSORS or len(value) > 1 else value[0]
    if kind is Kind.DTYPE:
        if not isinstance(value, int):  # Code may give a dtype itself, where a file has its number.
            return as_dtype(value)
        return None if value == -1 else DTYPES[value]
    if kind in (Kind.F64, Kind.NUMBER) and isinstance(value, str):  # Text keeps every digit.
        return int(value) if value.lstrip("-").isdigit() else float(value or 0)
    return value


def _spellings(name: str, kind: Kind) -> list[str]:
    """Most ops spell a parameter in one of these ways. A tensor overrides an attribute."""
    capitalised = name.title().replace("_", "")
    if not kind.is_operand:
        return [name, capitalised]
    return [f"{capitalised}Tensor", f"{capitalised}TensorList", capitalised, name]


def _slots(slots: Any, scope: Scope) -> dict[str, list[Variable]]:
    """Names that no block declares are left out, such as those of results that were pruned."""
    found = {each.parameter: [scope.get(name) for name in each.arguments] for each in slots}
    return {key: value for key, value in found.items() if value and all(value)}  # type: ignore[misc]


def _attribute(described: Any, scope: Scope) -> Any:
    field = _FIELDS[described.type]
    value = getattr(described, field)
    match field:
        case "f":
            return shortest_float32(value)
        case "floats":
            return [*map(shortest_float32, value)]
        case "var_name":
            return scope[value]
        case "vars_name":
            return [scope[each] for each in value]
        case "scalar":
            return _scalar(value)
        case "scalars":
            return [*map(_scalar, value)]
    return value if isinstance(value, int | float | str) else list(value)


def _scalar(scalar: Any) -> Any:
    return {1: scalar.b, 2: scalar.i, 3: scalar.r}[scalar.type]
