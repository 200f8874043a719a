"""Runs a saved program op by op, and gives the trace that the diagnosis reads."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from oarlock.amp.plans.sites import Site
from oarlock.compiler import runtime
from oarlock.core.access import unwrap
from oarlock.core.dtypes import HALF_TYPES
from oarlock.core.precision import can_keep_in_float32
from oarlock.diagnosis import tracing
from oarlock.diagnosis.flops import other_flops, product_flops
from oarlock.diagnosis.summaries import summary_of
from oarlock.diagnosis.tracing import OpCall, TracedRun, Where
from oarlock.exchange import Model
from oarlock.ir import Block, Operation, builtin
from oarlock.ir.operation import filled, instances

# A summary takes 16 KB, so only the first rounds of a loop are kept.
_MOST_CALLS = 8


class _Held(NamedTuple):
    """A tensor, and its place in the trace if it is floating."""

    data: torch.Tensor
    traced: tracing.Value | None = None


class ProgramTracer:
    """Making it runs the model. `reference` is the float32 run, or None if this is to be it.

    A step's site has, as its layer, the op's place in `positions`. An op that has none is a cast
    that narrowing added, which belongs to its reader and is no step.
    """

    def __init__(
        self,
        model: Model,
        positions: Mapping[Operation, int],
        inputs: Sequence[torch.Tensor],
        reference: ProgramTracer | None = None,
    ) -> None:
        self._positions, self._reference = positions, reference
        self._calls = Counter[int]()
        self._steps: dict[tuple[int, int], OpCall] = {}
        self._given: dict[str, tracing.Value | None] = {}
        self.trace = TracedRun()
        state = {value: unwrap(each) for value, each in model.state.items()}
        fed = {x: y.to(x.dtype.torch_type) for x, y in zip(model.inputs, inputs, strict=True)}
        held = {}
        for value, data in (state | fed).items():
            twin = reference._given.get(value.name) if reference else None
            traced = self._measured(data, twin)
            if traced is not None and value in state:
                traced.name = value.name
            self._given[value.name], held[value] = traced, _Held(data, traced)
        with torch.no_grad():
            self._run(model.program.global_block(), held)

    def _run(self, block: Block, held: dict[Any, _Held]) -> list[_Held]:
        *ops, last = block.ops
        last_reader = {operand: op for op in block.ops for operand in op.inputs}
        for op in (op for op in ops if op.definition not in builtin.NAMED):
            results = self._results(op, [held[each] for each in op.inputs])
            held.update(zip(op.results(), results, strict=False))
            for each in op.inputs:
                if last_reader[each] is op:
                    held.pop(each, None)
        return [held[each] for each in last.inputs]

    def _inside(self, block: Block, *arguments: _Held) -> list[_Held]:
        return self._run(block, dict(zip(block.positional, arguments, strict=True)))

    def _results(self, op: Operation, operands: list[_Held]) -> Sequence[_Held]:
        blocks = [functools.partial(self._inside, each) for each in op.nested]
        if op.definition is builtin.IF:
            return runtime.run_if(blocks, operands[0].data, operands[1:])
        if op.definition is builtin.WHILE:
            test, body = blocks
            return runtime.run_while(
                [lambda *carried: [test(*carried)[0].data], body], len(op.returned), operands
            )
        if op.definition is builtin.PY_LAYER:
            return builtin.results_among(op.template, operands)
        if blocks:
            return blocks[0](*operands)
        tensors = [x.data.clone() if at in op.written else x.data for at, x in enumerate(operands)]
        arguments = filled(op.template, tensors)
        is_constant = op.definition is builtin.CONSTANT
        returned = arguments[0].data if is_constant else op.definition.kernel(*arguments)
        results = list(instances(returned, torch.Tensor))[: len(op.returned)]
        results += [tensors[at] for at in op.written]
        if op not in self._positions:
            return [_Held(results[0], operands[0].traced)]
        return self._noted(op, operands, arguments, results)

    def _noted(
        self,
        op: Operation,
        operands: Sequence[_Held],
        arguments: Sequence[Any],
        results: list[torch.Tensor],
    ) -> list[_Held]:
        at = self._positions[op]
        key = (at, self._calls[at])
        self._calls[at] += 1
        first = next((each for each in results if each.is_floating_point()), None)
        if first is None or self._calls[at] > _MOST_CALLS:
            return [*map(_Held, results)]
        definition, where = op.definition, where_of(op)
        named = dict(zip(definition.parameters, arguments, strict=True))
        product = product_flops(definition, named, first)
        step = OpCall(
            where,
            statement=None,
            site=Site(str(at)) if can_keep_in_float32(definition) else None,
            numbers=[each for each in arguments if type(each) is float],
            is_half=first.dtype in HALF_TYPES,
            is_promoted=False,
            flops=product or other_flops(definition, [each.data for each in operands], first),
            is_product=bool(product),
            inputs=[each.traced for each in operands if each.traced is not None],
        )
        self._steps[key] = self.trace.by_call[where, len(self._steps)] = step
        twin = None if self._reference is None else self._reference._steps.get(key)
        counterparts, held = iter([] if twin is None else twin.outputs), []
        for data in results:
            counterpart = next(counterparts, None) if data.is_floating_point() else None
            if (traced := self._measured(data, counterpart)) is not None:
                traced.maker = step
                step.outputs.append(traced)
            held.append(_Held(data, traced))
        return held

    def _measured(self, data: torch.Tensor, twin: tracing.Value | None) -> tracing.Value | None:
        if not data.is_floating_point():
            return None
        summary = summary_of(data, is_thorough=self._reference is None or twin is None)
        expected = twin.actual if twin is not None and twin.actual.shape == summary.shape else None
        return tracing.Value(summary, expected, data.dtype in HALF_TYPES)


def where_of(op: Operation) -> Where:
    """In a file of Paddle's, the line is the op's number."""
    file, _, line = op.location.rpartition(":")
    place = (file, int(line)) if line.isdecimal() else (op.location, 0)
    return Where(op.definition.name, op.layer, *place)
