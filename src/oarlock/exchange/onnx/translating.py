"""Makes an ONNX model of a lowered graph. The weights are added when it is written."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from oarlock.core import dtypes
from oarlock.exchange.graph import IF, WHILE, Body, Graph, Node, Variable
from oarlock.exchange.onnx.builder import TRANSLATIONS, Builder, Wire, computed_in, element_type
from oarlock.exchange.signatures import Unwritable
from oarlock.ir.operation import instances, mapped

# ONNX Runtime has few kernels for these. Casting a result back wraps it, as they would.
_NARROW = (dtypes.int8, dtypes.uint8, dtypes.int16)


def translated(graph: Graph, opset: int, refusals: Sequence[str]) -> onnx.ModelProto:
    """In `opset`, or the first later one that has all that the graph needs."""
    translator = _Translator(opset, refusals)
    described = translator.main(graph)
    if found := dict.fromkeys(translator.refusals):
        raise ValueError("ONNX has no form for:" + "".join(f"\n  {each}" for each in found))
    if translator.builder.needed_opset > opset:
        return translated(graph, translator.builder.needed_opset, ())
    return helper.make_model_gen_version(
        described,
        opset_imports=[helper.make_opsetid("", opset)],
        producer_name="oarlock",
    )


class _Translator:
    def __init__(self, opset: int, refusals: Sequence[str]) -> None:
        self.builder = Builder(opset)
        self.refusals = list(refusals)
        self._wires: dict[Variable, Wire] = {}

    def main(self, graph: Graph) -> onnx.GraphProto:
        g, body = self.builder, graph.body
        read = set(body.reads())
        for each in body.parameters:
            self._assign(each, Wire(str(each.name), _dtype(each)))
        for each in filter(read.__contains__, graph.weights):
            self._assign(each, Wire(str(each.name), each.dtype))  # type: ignore[arg-type]
        taken = {each.name for each in self._wires.values()}
        outputs = []
        for name, variable, wire in zip(
            graph.output_names, body.results, self._run(body), strict=True
        ):
            while name in taken:
                name += "_"
            taken.add(name)
            g.nodes.append(helper.make_node("Identity", [wire.name], [name]))
            outputs.append(_declared(name, variable))
        inputs = [_declared(str(each.name), each) for each in body.parameters]
        return helper.make_graph(g.nodes, "model", inputs, outputs, list(g.constants.values()))

    def _run(self, body: Body) -> list[Wire]:
        g = self.builder
        outer, g.assertions = g.assertions, []
        for node in body.nodes:
            results = list(instances(node.results, Variable))
            try:
                wires = self._results_of(node)
            except Unwritable as error:
                self.refusals.append(f"{node.op} at {node.line} ({error})")
                continue
            # Those that only Paddle's backward pass reads come last, or are None.
            for variable, wire in zip(results, wires, strict=False):
                if wire is not None:
                    self._assign(variable, wire)
        wires = [*map(self._wire, body.results)]
        if g.assertions and wires:  # A result depends on them, so that no runtime drops them.
            sizes = functools.reduce(g.Add, g.assertions, g.Shape(wires[0]))
            wires[0] = g.Reshape(wires[0], sizes)
        g.assertions = outer
        return wires

    def _wire(self, variable: Variable) -> Wire:
        if self.refusals and variable not in self._wires:  # We go on, to find the other refusals.
            return Wire("refused", _dtype(variable), variable.shape)
        return self._wires[variable]

    def _assign(self, variable: Variable, wire: Wire) -> None:
        wire = self.builder.cast(wire, _dtype(variable))
        self._wires[variable] = wire._replace(shape=variable.shape)

    def _results_of(self, node: Node) -> Sequence[Wire | None]:
        g = self.builder
        if node.op in (IF, WHILE):
            return self._control_flow(node)
        if node.op not in TRANSLATIONS:
            name = node.arguments["output"].name
            raise Unwritable(f"it changes {name}, and an ONNX model keeps no state")

        def operand(variable: Variable) -> Wire:
            wire = self._wire(variable)
            return g.cast(wire, dtypes.int32) if wire.dtype in _NARROW else wire

        given = {name: mapped(each, Variable, operand) for name, each in node.arguments.items()}
        results = TRANSLATIONS[node.op](g, **given)
        return [results] if isinstance(results, Wire) else results

    def _control_flow(self, node: Node) -> list[Wire]:
        g = self.builder
        condition, *inputs = map(self._wire, node.operands())
        condition, types = g.scalar(condition, dtypes.bool), [*map(_dtype, node.results)]
        if node.op == WHILE:
            body = self._nested(node.bodies[0], is_loop=True)
            return g.several("Loop", [None, condition, *inputs], types, body=body)
        first, second = (self._nested(each, is_loop=False) for each in node.bodies)
        results = g.several(
            "If", [condition], types or [dtypes.int64], then_branch=first, else_branch=second
        )
        if not types:
            g.assertions += results
        return results

    def _nested(self, body: Body, is_loop: bool) -> onnx.GraphProto:
        g = self.builder
        outer, g.nodes = g.nodes, []
        counters = [Variable(dtypes.int64, ()), Variable(dtypes.bool, ())] if is_loop else []
        parameters = [*counters, *body.parameters]
        for each in parameters:
            self._assign(each, g.new("carried", _dtype(each)))
        if not body.results:  # A branch that only asserts still has to give something.
            body = Body(body.parameters, body.nodes, [Variable(dtypes.int64, ())])
            self._assign(body.results[0], g.constant(0, dtypes.int64))
        wires = self._run(body)
        if is_loop:
            wires[0] = g.scalar(wires[0]._replace(shape=body.results[0].shape), dtypes.bool)
        outputs = [
            helper.make_tensor_value_info(g.Identity(each).name, element_type(each.dtype), None)
            for each in wires
        ]
        inputs = [_declared(self._wires[each].name, each, is_named=False) for each in parameters]
        inner, g.nodes = g.nodes, outer
        return helper.make_graph(inner, g.new("body", dtypes.bool).name, inputs, outputs)


def _dtype(variable: Any) -> dtypes.dtype:
    return computed_in(variable.dtype)


def _declared(name: str, variable: Variable, is_named: bool = True) -> onnx.ValueInfoProto:
    sizes = [
        size if size != -1 else f"{name}_{axis}" if is_named else None
        for axis, size in enumerate(variable.shape)
    ]
    return helper.make_tensor_value_info(name, element_type(_dtype(variable)), sizes)
