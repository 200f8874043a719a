"""Makes a graph of only those ops that have ONNX nodes."""

from __future__ import annotations

from typing import Any

import torch

from oarlock.core.tensor import Tensor
from oarlock.exchange import mappings  # noqa: F401
from oarlock.exchange.exporting import Exporter, exported
from oarlock.exchange.graph import Graph
from oarlock.exchange.model import Model
from oarlock.exchange.onnx import rules  # noqa: F401
from oarlock.exchange.onnx.builder import REWRITES, TRANSLATIONS
from oarlock.exchange.operands import as_argument
from oarlock.exchange.signatures import PaddleOp, Unwritable
from oarlock.ir import Operation, Value


def lowered(model: Model) -> tuple[Graph, dict[str, torch.Tensor], list[str]]:
    """The graph, its weights, and the ops that have no form. With any, the graph is not whole."""
    lowering = _Lowering()
    return *exported(*model.with_names()[:3], lowering), lowering.refusals


class _Lowering(Exporter):
    def __init__(self) -> None:
        super().__init__()
        self.refusals: list[str] = []

    def emit(self, op: PaddleOp, given: dict[str, Any]) -> Any:
        if op.name in REWRITES:
            plain = {name: as_argument(op.parameters[name].kind, x) for name, x in given.items()}
            results = REWRITES[op.name](**plain)
            if isinstance(results, Tensor | tuple | list):
                return results
            given = given | results
        elif op.name not in TRANSLATIONS and not op.overwrites:
            raise Unwritable
        return super().emit(op, given)

    def _results_of(self, op: Operation, scope: dict[Value, Value]) -> list[Value]:
        try:
            if any(each.is_complex() for each in (*op.inputs, *op.results())):
                raise Unwritable(f"{op.definition.name} at {op.location} (it is complex)")
            return super()._results_of(op, scope)
        except Unwritable as error:
            self.refusals.append(str(error))
            return [self._new(each.ir_type, True) for each in op.results()]
