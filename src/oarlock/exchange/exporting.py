"""Makes a graph of a program, by the rule that `writes` each of its ops.

A rule may call simpler ops of ours, which are written in turn. The types of a Paddle op's results
are found by recording what it means here, so they are never stated twice.
"""

from __future__ import annotations

import hashlib
import math
import ntpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock import ops
from oarlock.compiler.inference import infer
from oarlock.compiler.recorder import Recorder
from oarlock.core import dtypes
from oarlock.core.access import unwrap
from oarlock.core.dispatch import casting, dispatch, running_in
from oarlock.core.op import OPS, Op, Trait
from oarlock.core.parameter import Parameter
from oarlock.core.schema import canonical
from oarlock.core.tensor import Tensor, wrap
from oarlock.exchange.graph import IF, WHILE, Body, Graph, Node, Variable
from oarlock.exchange.model import Model
from oarlock.exchange.operands import as_argument
from oarlock.exchange.signatures import PADDLE_OPS, WRITERS, Kind, PaddleOp, Unused, Unwritable
from oarlock.ir import Block, Operation, Program, TensorType, Value, builtin
from oarlock.ir.operation import Origin, filled, instances, mapped
from oarlock.ir.slicing import is_only_fetched
from oarlock.ir.types import Kind as ValueKind

_MOST_INLINE_ELEMENTS = 32
Scope = dict[Value, Value]


def exported(
    program: Program,
    state: Mapping[Value, Tensor],
    output_names: Sequence[str],
    exporter: Exporter | None = None,
) -> tuple[Graph, dict[str, torch.Tensor]]:
    """The graph, and its weights by name. `Unwritable` names the op that has no form in it."""
    exporter = exporter or Exporter()
    with running_in(exporter), torch.enable_grad(), casting(None):
        body = exporter.model(program.global_block(), state)
    _prune(body, set())
    read = set(body.reads())
    weights = {k: v for k, v in exporter.weights.items() if k in read or k.is_parameter}
    return Graph(body, list(weights), list(output_names)), {
        str(k.name): v for k, v in weights.items()
    }


def outline(model: Model) -> list[Any] | None:
    """All of the model's graph but its sizes, to compare with another. None if it has no graph."""
    try:
        graph, _ = exported(model.program, model.state, ())
    except Unwritable:
        return None
    numbers: dict[Variable, int] = {}

    def label(variable: Variable) -> Any:
        number = numbers.setdefault(variable, len(numbers))
        return number, variable.name, variable.dtype, len(variable.shape)

    def parts(body: Body) -> list[Any]:
        nodes = [
            [x.op, [*x.arguments.items()], x.results, [*map(parts, x.bodies)]] for x in body.nodes
        ]
        return [body.parameters, nodes, body.results]

    return mapped(parts(graph.body), Variable, label)


class Exporter(Recorder):
    """Its program only holds types: each value in it stands for a variable of the graph."""

    def __init__(self) -> None:
        super().__init__(Program())
        self.weights: dict[Variable, torch.Tensor] = {}
        self._typist = Recorder(self.program)
        self._variables: dict[Value, Variable] = {}
        self._constants: dict[str, Value] = {}
        self._body, self._origin = Body(), Origin()

    def model(self, block: Block, state: Mapping[Value, Tensor]) -> Body:
        scope: Scope = {}
        for op in (op for op in block.ops if op.definition in builtin.NAMED):
            (old,) = op.returned
            is_input = op.definition is builtin.DATA
            scope[old] = self._new(old.ir_type, old.stops_flow and not is_input)
            variable = self._variables[scope[old]]
            variable.name, variable.is_parameter = old.name, isinstance(old, Parameter)
            if is_input:
                self._body.parameters.append(variable)
            else:
                self.weights[variable] = unwrap(state[old]).to(old.dtype.torch_type)
        self._end(self._inlined(block, scope))
        for old in state:
            contents = scope[block.latest(old.memory)]
            if self._variables[contents] is not self._variables[scope[old]]:
                PADDLE_OPS["assign_out_"](contents, scope[old])
        return self._body

    # What rules call

    def apply(self, op: Op, args: Sequence[Any]) -> Any:
        args = canonical(op, args)
        if (outcome := infer(op, args)) is None:
            return args[0]
        results = self._written(op, args, outcome.types)
        return outcome.container(results) if outcome.container else next(iter(results), None)

    def constant(self, tensor: Tensor) -> Value:
        data = unwrap(tensor).detach().cpu().resolve_conj().contiguous()
        dtype, values = (
            dtypes.FROM_TORCH[data.dtype],
            data.flatten()[:_MOST_INLINE_ELEMENTS].tolist(),
        )
        is_exact = not data.is_complex() and all(float(x) == x for x in values)
        if is_exact and len(values) == data.numel() > 0:
            return PADDLE_OPS["assign_value"](shape=list(data.shape), dtype=dtype, values=values)
        # Loaded models share a scope, so constants share a name only if they are the same.
        digest = hashlib.sha256(f"{dtype} {data.shape}".encode())
        digest.update(data.reshape(-1).view(torch.uint8).numpy().data)
        if (name := f"constant_{digest.hexdigest()[:16]}") not in self._constants:
            self._constants[name] = value = self._new(TensorType.of(data), True)
            self._variables[value].name = name
            self.weights[self._variables[value]] = data
        return self._constants[name]

    def emit(self, op: PaddleOp, given: dict[str, Any]) -> Any:
        with running_in(self._typist):
            plain = {name: as_argument(op.parameters[name].kind, x) for name, x in given.items()}
            typed = op.read(**plain)
        arguments = {
            name: self._stored(name, op.parameters[name].kind, plain[name], given[name])
            for name in given
        }
        results = mapped(typed, Tensor | Unused, self._result_like)  # type: ignore[arg-type]
        listed = results if type(results) is tuple else () if results is None else (results,)
        self._append(op.name, arguments, list(listed))
        return results

    def _stored(self, name: str, kind: Kind, plain: Any, given: Any) -> Any:
        if any(map(math.isnan, instances(plain, float))):
            raise Unwritable(f"its {name} is NaN, which Paddle cannot read")
        if not any(True for _ in instances(plain, Tensor)):
            return plain
        if not kind.is_operand:
            raise Unwritable(f"its {name} is a tensor")
        if kind is Kind.INTEGERS and not (isinstance(given, Tensor) and given.ndim == 1):
            parts = given if isinstance(given, list | tuple) else [given]
            given = ops.concat([_as_sizes(each) for each in parts])
        return given

    # Ops

    def _inlined(self, block: Block, scope: Scope) -> list[Value]:
        *computing, last = block.ops
        for op in computing:
            if op.definition not in builtin.NAMED:
                self._origin = op.origin
                scope.update(zip(op.results(), self._results_of(op, scope), strict=False))
        return [scope[each] for each in last.inputs]

    def _results_of(self, op: Operation, scope: Scope) -> list[Value]:
        operands = [scope[each] for each in op.inputs]
        if op.nested:
            return self._control_flow(op, operands)
        old = op.returned or op.versions
        try:
            if op.definition is builtin.CONSTANT:
                results = [self.constant(wrap(op.arguments()[0].data))]
            else:
                if op.definition is OPS["squeeze"]:
                    _require_rank(op, operands[0])
                types = [each.ir_type for each in old]
                results = self._written(op.definition, filled(op.template, operands), types)
        except Exception as error:
            reason = f" ({error})" if str(error) else ""
            raise Unwritable(f"{op.definition.name} at {op.location}{reason}") from error
        may_flow = not all(each.stops_flow for each in op.inputs)
        for at, each in enumerate(old):
            is_cut = not op.origin.records_grad or (each.stops_flow and may_flow)
            new = results[at].detach() if is_cut and not results[at].stops_flow else results[at]
            results[at] = self._known_as(new, each)
        return results + [operands[at] for at in op.written] * bool(op.returned)

    def _written(self, op: Op, args: Sequence[Any], types: Sequence[TensorType]) -> list[Any]:
        if any(each.kind is not ValueKind.DENSE for each in types):
            raise Unwritable("it is sparse")
        if Trait.POINTWISE in op.traits and types[0].dtype.is_floating_point:
            args = mapped(args, Value, lambda x: x.astype(types[0].dtype) if x.is_integer() else x)
        if op.name in WRITERS:
            results = WRITERS[op.name](*args)
        elif op.writes == op.parameters[:1] and op.name[:-1] in OPS:
            results = dispatch(OPS[op.name[:-1]], args)
        elif op.parts is None or (results := op.parts(*args)) is None:
            raise Unwritable
        results = list(instances(results, Tensor))
        if [each.ndim for each in results] != [len(each.shape) for each in types]:
            raise Unwritable("Paddle's op would give another rank")
        return [each.astype(type_.dtype) for each, type_ in zip(results, types, strict=True)]

    def _control_flow(self, op: Operation, operands: list[Value]) -> list[Value]:
        def inlined(block: Block, *arguments: Value) -> list[Value]:
            return self._inlined(block, dict(zip(block.positional, arguments, strict=True)))

        if op.definition is builtin.PY_LAYER:  # As in Paddle, a file has no backward.
            return builtin.results_among(op.template, operands)
        if op.definition is builtin.RECOMPUTE:
            return inlined(op.nested[0], *operands)
        results = [self._new(each.ir_type, each.stops_flow) for each in op.returned]
        if op.definition is builtin.IF:
            condition, *inputs = operands
            bodies = [self._nested([], lambda x=x: inlined(x, *inputs)) for x in op.nested]
            name, arguments = IF, {"condition": condition, "inputs": []}
        else:
            (test, step), count = op.nested, len(results)
            initial, fixed = operands[:count], operands[count:]
            carried = [self._new(each.ir_type, each.stops_flow) for each in step.positional[:count]]

            def one_round() -> list[Value]:
                stepped = inlined(step, *carried, *fixed)
                return [*inlined(test, *stepped, *fixed), *stepped]

            # Paddle's loop variables share memory with what they begin as.
            initial = [PADDLE_OPS["assign"](each) for each in initial]
            arguments = {"condition": inlined(test, *initial, *fixed)[0], "inputs": initial}
            name, bodies = WHILE, [self._nested(carried, one_round)]
        self._origin = op.origin
        self._append(name, arguments, results).bodies = bodies
        return results

    def _nested(self, parameters: list[Value], record: Any) -> Body:
        outer, self._body = self._body, Body([self._variables[each] for each in parameters])
        self._end(record())
        inner, self._body = self._body, outer
        return inner

    def _end(self, results: Sequence[Value]) -> None:
        """Each of a body's results must be a variable of its own."""
        unclaimed = set(instances([node.results for node in self._body.nodes], Variable))
        for each in results:
            own = each if self._variables[each] in unclaimed else PADDLE_OPS["assign"](each)
            unclaimed.discard(self._variables[own])
            self._body.results.append(self._variables[own])

    # Variables

    def _append(self, name: str, arguments: dict[str, Any], results: list[Any]) -> Node:
        def variables(values: Any) -> Any:
            return mapped(values, Value, self._variables.__getitem__)

        node = Node(name, {k: variables(v) for k, v in arguments.items()}, variables(results))
        # The file is for other people, and the folders are its author's, on whatever system.
        node.line, node.layer = ntpath.basename(self._origin.location), self._origin.layer
        node.keeps_precision = not self._origin.in_fp16_guard
        self._body.nodes.append(node)
        return node

    def _new(self, type_: TensorType, stops_flow: bool) -> Value:
        value = self.block.add_arg(replace(type_, layout=None))
        value.stops_flow = stops_flow or not type_.can_have_gradient
        self._variables[value] = Variable(type_.dtype, type_.shape, stops_flow=value.stops_flow)
        return value

    def _result_like(self, typed: Any) -> Value:
        if isinstance(typed, Unused):
            return self._new(TensorType((-1,), typed.dtype), True)
        value = self._new(typed.ir_type, typed.stops_flow)
        value.elements = typed.elements
        return value

    def _known_as(self, new: Any, old: Value) -> Value:
        """`new`, with all that the program had proved of its sizes."""
        variable, value = self._variables[new], self._new(old.ir_type, new.stops_flow)
        variable.shape = tuple(map(max, variable.shape, old.shape))
        self._variables[value], value.elements = variable, old.elements
        return value


def _require_rank(squeeze: Operation, x: Value) -> None:
    """Later ops rely on whether an unknown size was taken to be 1, so each run checks that."""
    if is_only_fetched(squeeze.returned[0]):
        return
    axes = squeeze.arguments()[1]
    for axis in (at for at, size in enumerate(x.shape) if size == -1 and (not axes or at in axes)):
        size = ops.shape(x)[axis]
        problem = (
            f"the squeeze at {ntpath.basename(squeeze.location)} was saved for an axis {axis} "
            f"whose size is {'1' if axes else 'not 1'}"
        )
        ops.require(size == 1 if axes else size != 1, "ValueError", problem)


def _as_sizes(part: Any) -> Tensor:
    if isinstance(part, Tensor):
        return part.astype(dtypes.int64).reshape([1 if -1 in part.shape else -1])
    return ops.full([1], part, dtypes.int64)


def _prune(body: Body, needed: set[Variable]) -> None:
    """Drops the nodes that only computed what turned out to be constant."""
    needed.update(body.results)
    kept = []
    for node in reversed(body.nodes):
        has_effect = node.bodies or not node.results or PADDLE_OPS[node.op].overwrites
        if has_effect or not needed.isdisjoint(instances(node.results, Variable)):
            kept.append(node)
            needed.update(node.operands())
            for inner in node.bodies:
                _prune(inner, needed)
    body.nodes = kept[::-1]
