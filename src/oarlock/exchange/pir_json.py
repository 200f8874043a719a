"""Reads PIR JSON, which is what Paddle 3 writes.

Its versions differ in the widths of attributes, and in which of them became operands. Arguments are
matched by name, so one reader serves them all.
"""

from __future__ import annotations

import keyword
import math
from typing import Any

from oarlock.core import dtypes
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
from oarlock.exchange.signatures import PADDLE_OPS

NEWEST_VERSION = 4
TYPE_NAMES = {
    "bool": "bool", "uint8": "ui8", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64",
    "complex64": "c64", "complex128": "c128", "float8_e4m3fn": "f8e4m3fn", "float8_e5m2": "f8e5m2",
}  # fmt: skip
NO_DTYPE = "Undefined(ALL_DTYPE)"
# Our own attributes, which Paddle keeps and ignores.
LINE, KEEPS_PRECISION = "oarlock_line", "oarlock_keeps_precision"
_DTYPES = {f"0.t_{short}": dtypes.as_dtype(label) for label, short in TYPE_NAMES.items()}
_NOT_FINITE = {"INF": math.inf, "-INF": -math.inf, "NaN": math.nan, "NAN": math.nan}


def decode(document: dict[str, Any]) -> Graph:
    version = document["base_code"]["version"]
    if document["base_code"]["magic"] != "pir" or version not in range(NEWEST_VERSION + 1):
        raise ValueError(f"it has version {version!r:.20}, and we read up to {NEWEST_VERSION}")
    reader = _Reader()
    body = reader.body(document["program"]["regions"][0], depth=0)
    reader.gaps.check()
    body.parameters = reader.inputs
    fetches = sorted(reader.fetches, key=lambda fetch: fetch[0])
    body.results = [variable for _, _, variable in fetches]
    names = [name for _, name, _ in fetches]
    return Graph(body, list(reader.weights.values()), names, reader.has_py_layer)


class _Reader:
    def __init__(self) -> None:
        self.gaps = Gaps()
        self.has_py_layer = False
        self.inputs: list[Variable] = []
        self.weights: dict[str, Variable] = {}
        self.fetches: list[tuple[int, str, Variable]] = []
        # A variable, or a list of them, by its number. Number 0 stands for an absent operand.
        self._numbered: dict[int, Any] = {0: None}

    def body(self, region: dict[str, Any], depth: int) -> Body:
        check_nesting(depth)
        (block,) = region["blocks"]
        body = Body([self._define(each["#"], self._typed(each["TT"])) for each in block["args"]])
        for op in block["ops"]:
            if op["#"] == "p":
                self._weight(op)
            else:
                self._operation(op, body, depth)
        return body

    def _weight(self, op: dict[str, Any]) -> None:
        _, is_parameter, _, name = op["A"]
        if str(name).endswith("__non_persistable"):  # An LSTM's dropout state is not stored.
            self._define(op["O"]["%"], None)
            return
        _, stops_flow, is_trainable = op.get("OA") or (1, 0, 1)
        weight = self._typed(op["O"]["TT"])
        weight.name, weight.is_parameter = str(name), bool(is_parameter)
        weight.stops_flow = bool(stops_flow) or not is_trainable
        self._define(op["O"]["%"], self.weights.setdefault(weight.name, weight))

    def _operation(self, op: dict[str, Any], body: Body, depth: int) -> None:
        operands = [self._numbered[each["%"]] for each in op["I"]]
        given, about_results = (
            {each["N"]: _attribute(each["AT"]) for each in op.get(key, ())} for key in ("A", "OA")
        )
        results = [self._typed(each["TT"]) for each in op["O"]]
        for result, stops in zip(results, about_results.get("stop_gradient", ()), strict=False):
            if isinstance(result, Variable):
                result.stops_flow = bool(stops)
        node = Node(op["#"].partition(".")[2], {}, results, layer=given.pop("struct_name", None))
        node.line, node.keeps_precision = given.pop(LINE, None), bool(given.pop(KEEPS_PRECISION, 0))
        match op["#"]:
            case "0.combine":
                results = [operands]
            case "0.split":
                (results,) = operands
            case "0.slice":
                results = [operands[0][given["index"]]]
            case "0.shadow_output":
                pass
            case "2.yield":
                body.results = operands
            case "1.data" | "1.feed":
                results[0].name = str(given["name"])
                self.inputs.append(results[0])
            case "1.fetch":
                self.fetches.append((int(given["col"]), str(given["name"]), operands[0]))
                results = operands
            case "1.pylayer":
                forward = self.body(op["regions"][0], depth + 1)
                body.nodes += forward.nodes
                results, self.has_py_layer = forward.results[: len(results)], True
            case "1.if" | "1.while":
                node.bodies = [self.body(each, depth + 1) for each in op["regions"]]
                node.arguments = {"condition": operands[0], "inputs": operands[1:]}
                if len(node.bodies) != {IF: 2, WHILE: 1}[node.op]:
                    raise ValueError(f"its {node.op} op has {len(node.bodies)} blocks")
                body.nodes.append(node)
            case name if not (name.startswith("1.") and self._bind(node, operands, given)):
                self.gaps.add(node.op or name)
            case _:
                body.nodes.append(node)
        for described, result in zip(op["O"], results, strict=True):
            self._define(described["%"], result)

    def _bind(self, node: Node, operands: list[Any], given: dict[str, Any]) -> bool:
        """Fills in the node's arguments, unless we lack its op."""
        op = PADDLE_OPS.get(node.op) or PADDLE_OPS.get(node.op.removesuffix("_"))
        if op is None:
            return False
        names = [name for name, each in op.parameters.items() if each.kind.is_operand]
        names += [f"operand {at}" for at in range(len(names), len(operands))]
        # Where Paddle's name is one of Python's keywords, ours ends in an underscore.
        given = {f"{k}_" if keyword.iskeyword(k) else k: v for k, v in given.items()}
        node.arguments = self.gaps.bound(op, given | dict(zip(names, operands, strict=False)))
        if overwritten := op.overwrites or (names[0] if op.name != node.op else None):
            node.results[0] = node.arguments[overwritten]
        node.op = op.name
        return True

    def _define(self, number: int, variable: Any) -> Any:
        if number != 0:
            self._numbered[number] = variable
        return variable

    def _typed(self, described: dict[str, Any]) -> Any:
        match described["#"]:
            case "0.t_vec":
                return [self._typed(each) for each in described["D"]]
            case "0.t_dtensor" | "1.t_dense_tensor_array":
                element, shape, *_ = described["D"]
                return Variable(_DTYPES.get(element["#"]), checked_shape(shape))
        return Variable(None, ())


def _attribute(described: dict[str, Any]) -> Any:
    if "VD" in described:
        return _NOT_FINITE[described["VD"]]
    content: Any = described.get("D")
    match described["#"]:
        case "0.a_array":
            return [_attribute(each) for each in content or ()]
        case "0.a_f32":
            return shortest_float32(described["D"])
        case "1.a_dtype":
            return None if content == NO_DTYPE else dtypes.as_dtype(content)
        case "1.a_scalar":
            return described["D"][1]
        case "0.a_c64" | "0.a_c128":
            return complex(*described["D"])
    return content
