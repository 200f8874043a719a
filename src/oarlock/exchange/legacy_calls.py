"""Does one op, given as a `.pdmodel` file would give it, in the active mode."""

from __future__ import annotations

from typing import Any

from oarlock.core.tensor import Tensor
from oarlock.exchange.binding import Gaps
from oarlock.exchange.graph import Variable
from oarlock.exchange.operands import as_argument
from oarlock.exchange.program_desc import legacy_node
from oarlock.exchange.signatures import LEGACY_OPS, Kind
from oarlock.ir.operation import instances, mapped

Slots = dict[str, list[Tensor]]


def results_of(
    name: str, inputs: Slots, attributes: dict[str, Any], outputs: Slots
) -> list[tuple[Tensor, Tensor]]:
    """Each of `outputs`, with its result. Those that only Paddle's backward reads have none."""
    if name not in LEGACY_OPS:
        raise NotImplementedError(f"Oarlock has no op named {name!r}")
    tensors: dict[Variable, Tensor] = {}

    def declared(tensor: Tensor) -> Variable:
        variable = Variable(tensor.dtype, ())
        tensors[variable] = tensor
        return variable

    def described(slots: dict[str, Any]) -> dict[str, Any]:
        lists = {key: list(x) if isinstance(x, tuple) else x for key, x in slots.items()}
        return {key: mapped(each, Tensor, declared) for key, each in lists.items()}

    gaps, op = Gaps(), LEGACY_OPS[name].op
    operands, settings, targets = map(described, (inputs, attributes, outputs))
    node = legacy_node(LEGACY_OPS[name], operands, settings, targets, gaps)
    gaps.check()
    first = next(instances(node.results, Variable), None)
    given = {key: mapped(each, Variable, tensors.get) for key, each in node.arguments.items()}
    results = op.read(
        **{
            key: first if kind is Kind.DECLARED else as_argument(kind, given[key])
            for key, (kind, _) in op.parameters.items()
        }
    )
    slots = zip(node.results, results if type(results) is tuple else [results], strict=False)
    return [
        (tensors[variable], result)
        for variables, found in slots
        if variables
        for variable, result in zip(
            variables, found if isinstance(found, list) else [found], strict=True
        )
        if isinstance(result, Tensor)
    ]
