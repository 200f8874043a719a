"""Makes a program of a graph, by recording what each of its ops means here."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.control_flow import record_if, record_while
from oarlock.compiler.recorder import Recorder
from oarlock.core.dispatch import casting
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.op import OPS
from oarlock.core.tensor import Tensor
from oarlock.exchange import joins
from oarlock.exchange.graph import IF, WHILE, Body, Graph, Node, Variable
from oarlock.exchange.operands import as_argument
from oarlock.exchange.signatures import PADDLE_OPS, Kind, Unused
from oarlock.exchange.tensor_arrays import Retyped
from oarlock.ir import Program, TensorType, Value, builtin
from oarlock.ir.operation import Origin, Outcome, instances, mapped
from oarlock.ir.slicing import remove_unused

# Loops are read again until their types settle, so nested ones could otherwise take for ever.
_MOST_READINGS = 200
Scope = ChainMap[Variable, Any]


class OpError(ValueError):
    """One of the graph's ops cannot be recorded."""


def imported(graph: Graph, shapes: Sequence[Sequence[int]], label: str) -> Program:
    """The program for inputs of `shapes`. It ends in a fetch."""
    readings: Counter[Node] = Counter()
    while True:
        importer = _Importer(graph, label, readings)
        with suppress(Retyped), importer.using(), torch.enable_grad(), casting(None):
            importer.record(shapes)
            return importer.program


class _Importer(Recorder):
    def __init__(self, graph: Graph, label: str, readings: Counter[Node]) -> None:
        super().__init__(Program())
        self._graph, self._label, self._readings = graph, label, readings
        self._reads = Counter(graph.body.reads())
        self._places = {node: at for at, node in enumerate(graph.body.walk(), start=1)}
        bodies = (body for node in graph.body.walk() for body in node.bodies)
        self._loop_variables = {each for body in bodies for each in body.parameters}
        self._origin = Origin(label, in_fp16_guard=True)

    def origin(self) -> Origin:
        return self._origin._replace(records_grad=torch.is_grad_enabled())

    def record(self, shapes: Sequence[Sequence[int]]) -> None:
        body = self._graph.body
        names = Counter(each.name for each in (*body.parameters, *self._graph.weights))
        if repeated := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"it declares {repeated[0]!r:.80} twice")
        if not body.results:
            raise ValueError("it names nothing to fetch")
        inputs = {
            each: self._declare(builtin.DATA, replace(each, shape=tuple(shape)), True)
            for each, shape in zip(body.parameters, shapes, strict=True)
        }
        statistics = {
            node.arguments[name]
            for node in body.walk()
            if node.op == "batch_norm"
            for name in ("mean", "variance")
        }
        weights = {
            each: self._declare(
                builtin.PARAMETER if each.is_parameter else builtin.STATE,
                each,
                each.stops_flow or each in statistics or not each.is_parameter,
            )
            for each in self._graph.weights
        }
        scope = ChainMap(inputs | weights)
        results = self._run(body, scope)
        if not all(isinstance(each, Tensor) for each in results):
            raise ValueError("it fetches an array of tensors, which a program cannot return")
        self._origin = Origin(self._label, in_fp16_guard=True)
        # Reading an `assign` copies nothing, so here is where a result gets memory of its own.
        given = {each.memory for each in (*inputs.values(), *weights.values())}
        results = [each.clone() if each.memory in given else each for each in results]
        changed = {old: scope[x].clone() for x, old in weights.items() if scope[x] is not old}
        with torch.no_grad():
            for state, contents in changed.items():
                ops.assign_out_(state, contents)
        self.append(builtin.FETCH, [[*map(self.current, results)]], Outcome())
        remove_unused(self.block)

    def _declare(self, definition: Any, variable: Variable, stops_flow: bool) -> Value:
        if variable.dtype is None:
            raise ValueError(f"{variable.name!r:.80} has a type that Oarlock lacks")
        type_ = TensorType(variable.shape, variable.dtype)
        outcome = Outcome((type_,), (stops_flow or not type_.can_have_gradient,))
        return self.append(definition, [variable.name], outcome).returned[0]

    def _run(self, body: Body, scope: Scope) -> list[Any]:
        outer = self._origin
        for node in body.nodes:
            self._readings[node] += 1
            if self._readings[node] > _MOST_READINGS:
                raise OpError("the types in its loops do not settle")
            line = node.line or f"{self._label}:{self._places[node]}"
            layer = node.layer and str(node.layer)
            self._origin = Origin(str(line), layer, in_fp16_guard=not node.keeps_precision)
            try:
                _assign(node.results, self._results_of(node, scope), scope, self._may_cut(node))
            except (OpError, Retyped, joins.Mismatch):
                raise
            except Exception as error:
                raise OpError(f"its op {self._places[node]}, {node.op}, fails: {error}") from error
        self._origin = outer
        return [_read(each, scope) for each in body.results]

    def _may_cut(self, node: Node) -> bool:
        """Whether `stops_flow` on its results is the author's wish. Paddle also puts it on whatever
        comes from a loop variable that began without a gradient."""
        flowing = {each for each in node.operands() if not each.stops_flow}
        return not (node.bodies or flowing <= self._loop_variables)

    def _results_of(self, node: Node, scope: Scope) -> Sequence[Any]:
        given = {
            name: mapped(each, Variable, lambda variable: _read(variable, scope))
            for name, each in node.arguments.items()
        }
        if node.op in (IF, WHILE):
            condition = joins.as_condition(given["condition"])
            if node.op == IF:
                return self._branch(node, condition, scope)
            return self._loop(node, [condition, *given["inputs"]], scope)
        is_bias = node.op == "add" and self._reads[node.arguments["x"]] == 1
        if is_bias and (joined := _as_half_linear(given["x"], given["y"])) is not None:
            return [joined]
        op = PADDLE_OPS[node.op]
        for name, (kind, _) in op.parameters.items():
            declared = next(instances(node.results, Variable), None)
            given[name] = declared if kind is Kind.DECLARED else as_argument(kind, given[name])
        results = op.read(**given)
        return results if type(results) is tuple else [] if results is None else [results]

    def _shared(self, node: Node, scope: Scope) -> list[Variable]:
        """The variables that the node's bodies assign, and that outlive them."""
        inside = Counter(itertools.chain.from_iterable(each.reads() for each in node.bodies))
        results = [inner.results for body in node.bodies for inner in body.walk()]
        assigned = dict.fromkeys(instances(results, Variable))
        return [each for each in assigned if each in scope or self._reads[each] > inside[each]]

    def _branch(self, node: Node, condition: Tensor, scope: Scope) -> list[Any]:
        shared, outcomes = self._shared(node, scope), []

        def branch(body: Body) -> Iterator[Tensor]:
            inner = scope.new_child()
            outcomes.append(own := [*self._run(body, inner), *map(inner.get, shared)])
            # This is read once both branches are known.
            return (x for at, each in enumerate(own) for x in joins.fitted(each, joined(at)))

        def joined(at: int) -> Any:
            return joins.either(*(each[at] for each in outcomes))

        flat = record_if(self, condition, [lambda x=x: branch(x) for x in node.bodies])
        results = joins.regrouped(flat, [*map(joined, range(len(outcomes[0])))])
        count = len(results) - len(shared)
        scope.update(zip(shared, results[count:], strict=True))
        return results[:count]

    def _loop(self, node: Node, inputs: list[Any], scope: Scope) -> list[Any]:
        (body,), shared = node.bodies, self._shared(node, scope)
        initial = [*inputs, *map(scope.get, shared)]
        # What each is after a round. One that the loop is the first to assign has no type yet.
        models = [ops.zeros([]) if each is None else each for each in initial]

        def step(*flat: Tensor) -> list[Tensor]:
            _, *current = carried = joins.regrouped(flat, models)
            inner = scope.new_child(dict(zip(body.parameters, current, strict=False)))
            pairs = zip(shared, carried[len(inputs) :], strict=True)
            inner.update((variable, value) for variable, value in pairs if variable in scope)
            condition, *results = self._run(body, inner)
            results = [joins.as_condition(condition), *results, *map(inner.get, shared)]
            return joins.next_round(carried, results)

        while True:
            first = [x for pair in zip(initial, models, strict=True) for x in joins.fitted(*pair)]
            try:
                flat = record_while(self, lambda condition, *rest: condition, step, first)
                break
            except joins.Mismatch as mismatch:
                models = [mismatch.found.get(at, each) for at, each in enumerate(models)]
        _, *results = joins.regrouped(flat, models)
        scope.update(zip(shared, results[len(inputs) - 1 :], strict=True))
        return results[: len(inputs) - 1]


def _as_half_linear(product: Any, bias: Any) -> Tensor | None:
    """A file has a linear layer as two ops, which in a half type would round twice."""
    if not (isinstance(product, Value) and product.is_defined_by(OPS["matmul"])):
        return None
    x, weight, *transposes = product.maker.arguments()
    is_half = product.dtype.torch_type in HALF_TYPES and bias.dtype is product.dtype
    fits = weight.ndim == 2 and bias.shape == weight.shape[1:] != [-1] and not any(transposes)
    return ops.linear(x, weight, bias) if is_half and fits else None


def _read(variable: Variable, scope: Scope) -> Any:
    if (value := scope.get(variable)) is None:
        raise ValueError(f"it reads {variable.name or 'a result'!r:.80}, which nothing computes")
    return value


def _assign(variables: Sequence[Any], results: Sequence[Any], scope: Scope, may_cut: bool) -> None:
    for targets, result in zip(variables, results, strict=False):
        if targets == [] or isinstance(result, Unused):
            continue
        targets, values = (x if isinstance(x, list) else [x] for x in (targets, result))
        if len(targets) != len(values):
            raise ValueError(f"it gives {len(values)} tensors, and the file has {len(targets)}")
        for variable, value in zip(targets, values, strict=True):
            is_unused = isinstance(value, Unused)
            scope[variable] = None if is_unused else _as_declared(value, variable, may_cut)


def _as_declared(value: Any, variable: Variable, may_cut: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.ndim == 0 and variable.shape == (1,):  # Paddle had no 0-D tensors before 2.5.
        value = value.reshape([1])
    return value.detach() if may_cut and variable.stops_flow and not value.stop_gradient else value
