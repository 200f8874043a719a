"""Writes a graph as PIR JSON, in the version that Paddle 3.3 writes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from oarlock.core import dtypes
from oarlock.exchange.binding import shortest_float32
from oarlock.exchange.graph import IF, WHILE, Body, Graph, Node, Variable
from oarlock.exchange.pir_json import KEEPS_PRECISION, LINE, NEWEST_VERSION, NO_DTYPE, TYPE_NAMES
from oarlock.exchange.signatures import PADDLE_OPS, Kind
from oarlock.ir.operation import instances

_ANYWHERE, _ON_HOST = ({"N": "place", "AT": {"#": "1.a_place", "D": [at, 0, ""]}} for at in (0, 1))
_CASTS: dict[str, Any] = {"0.a_bool": bool, "0.a_i32": int, "0.a_i64": int, "0.a_str": str}


def encode(graph: Graph) -> dict[str, Any]:
    writer = _Writer()
    for weight in graph.weights:
        writer.weight(weight)
    for each in graph.body.parameters:
        described = _attributes(name=(Kind.STR, each.name), **_type_attributes(each))
        writer.append("1.data", [], [*described, _ANYWHERE], [each])
    for node in graph.body.nodes:
        writer.node(node)
    for col, (name, each) in enumerate(zip(graph.output_names, graph.body.results, strict=True)):
        described = _attributes(name=(Kind.STR, name), col=(Kind.I32, col))
        op = writer.append("1.fetch", [writer.numbers[each]], described, [_like(each)])
        op["OA"].insert(0, {"N": "persistable", "AT": _attribute("0.a_bool[]", [True])})
    return {
        "base_code": {"magic": "pir", "trainable": True, "version": NEWEST_VERSION},
        "program": {"regions": [_region(0, [], writer.ops)]},
    }


class _Writer:
    def __init__(self) -> None:
        self.ops: list[dict[str, Any]] = []
        self.numbers: dict[Variable, int] = {}
        self._next_number, self._next_region = itertools.count(1), itertools.count(1)
        self._next_argument = itertools.count(-1, -1)

    def weight(self, weight: Variable) -> None:
        flags = [1, int(weight.stops_flow), int(not weight.stops_flow)]
        described = [0, int(weight.is_parameter), 1, weight.name]
        result = self._define(weight)
        self.ops.append({"#": "p", "A": described, "DA": [], "O": result, "OA": flags, "QA": []})

    def node(self, node: Node) -> None:
        if node.op in (IF, WHILE):
            operands, attributes = [self.numbers[each] for each in node.operands()], []
        else:
            op = PADDLE_OPS[node.op]
            given = {name: (x.kind, node.arguments[name]) for name, x in op.parameters.items()}
            operands = [self._operand(*each) for each in given.values() if each[0].is_operand]
            attributes = _attributes(**given) + [_ANYWHERE] * op.has_place
        notes = {"struct_name": (Kind.STR, node.layer), LINE: (Kind.STR, node.line)}
        notes[KEEPS_PRECISION] = (Kind.BOOL, node.keeps_precision)  # type: ignore[assignment]
        attributes += _attributes(**{name: each for name, each in notes.items() if each[1]})
        described = self.append(f"1.{node.op}", operands, attributes, node.results)
        if node.bodies:
            described["regions"] = [self._nested(each) for each in node.bodies]
        for result, defined in zip(node.results, described["O"], strict=True):
            if isinstance(result, list):
                self.append("0.split", [defined["%"]], [], result)

    def append(
        self, name: str, operands: Sequence[int], attributes: list[Any], results: Sequence[Any]
    ) -> dict[str, Any]:
        stops = [all(x.stops_flow for x in instances(each, Variable)) for each in results]
        self.ops.append(
            {
                "#": name,
                "A": attributes,
                "I": [{"%": each} for each in operands],
                "O": [self._define(each) for each in results],
                "OA": [{"N": "stop_gradient", "AT": _attribute("0.a_bool[]", stops)}] * bool(stops),
            }
        )
        return self.ops[-1]

    def _nested(self, body: Body) -> dict[str, Any]:
        outer, self.ops, index = self.ops, [], next(self._next_region)
        self.numbers |= zip(body.parameters, self._next_argument, strict=False)
        arguments = [{"#": self.numbers[each], "TT": _type(each)} for each in body.parameters]
        for node in body.nodes:
            self.node(node)
        self.append("2.yield", [self.numbers[each] for each in body.results], [], [])
        inner, self.ops = self.ops, outer
        return _region(index, arguments, inner)

    def _define(self, result: Any) -> dict[str, Any]:
        number = next(self._next_number)
        if isinstance(result, Variable):
            self.numbers[result] = number
        return {"%": number, "TT": _type(result)}

    def _operand(self, kind: Kind, value: Any) -> int:
        """Its number. PIR takes lists and plain numbers as the results of further ops."""
        if value is None or isinstance(value, Variable):
            return 0 if value is None else self.numbers[value]
        if kind is Kind.TENSORS:
            op = self.append(
                "0.combine", [self.numbers[x] for x in value], [], [[*map(_like, value)]]
            )
        elif kind is Kind.INTEGERS:
            result = Variable(dtypes.int64, (len(value),), stops_flow=True)
            described = _attributes(value=(Kind.I64S, value), dtype=(Kind.DTYPE, dtypes.int64))
            op = self.append("1.full_int_array", [], [*described, _ON_HOST], [result])
        else:
            result = Variable(_dtype_for(value), (1,), stops_flow=True)
            described = _attributes(value=(Kind.F64, value), **_type_attributes(result))
            op = self.append("1.full", [], [*described, _ON_HOST], [result])
        return op["O"][0]["%"]


def _dtype_for(number: float) -> dtypes.dtype:
    if isinstance(number, int):
        return dtypes.int32 if abs(number) < 1 << 31 else dtypes.int64
    return dtypes.float32 if shortest_float32(number) == number else dtypes.float64


def _region(index: int, arguments: list[Any], ops: list[Any]) -> dict[str, Any]:
    return {
        "#": f"region_{index}",
        "blocks": [{"#": f"block_{index}", "args": arguments, "ops": ops}],
    }


def _like(variable: Variable) -> Variable:
    return Variable(variable.dtype, variable.shape, stops_flow=variable.stops_flow)


def _type(result: Any) -> dict[str, Any]:
    if isinstance(result, list):
        return {"#": "0.t_vec", "D": [_type(each) for each in result]}
    element = {"#": f"0.t_{TYPE_NAMES[result.dtype.label]}"}
    return {"#": "0.t_dtensor", "D": [element, list(result.shape), "NCHW", [], 0]}


def _type_attributes(variable: Variable) -> dict[str, tuple[Kind, Any]]:
    return {"shape": (Kind.SHAPE, variable.shape), "dtype": (Kind.DTYPE, variable.dtype)}


def _attributes(**given: tuple[Kind, Any]) -> list[dict[str, Any]]:
    return [
        {"N": name.removesuffix("_"), "AT": _attribute(kind.value, value)}
        for name, (kind, value) in given.items()
        if not (kind.is_operand or kind in (Kind.OLD, Kind.DECLARED))
    ]


def _attribute(tag: str, value: Any) -> dict[str, Any]:
    if tag.endswith("[]"):
        return {"#": "0.a_array", "D": [_attribute(tag[:-2], each) for each in value]}
    if tag == Kind.DTYPE.value:
        return {"#": tag, "D": NO_DTYPE if value is None else value.label}
    if tag == Kind.SHAPE.value:
        return {"#": tag, "D": list(value)}
    if tag in _CASTS:
        return {"#": tag, "D": _CASTS[tag](value)}
    if math.isfinite(value):
        return {"#": tag, "D": float(value)}
    return {"#": tag, "VD": "INF" if value > 0 else "-INF"}
