"""Follows each op with ops that show its results to the inspectors, while there are any."""

from __future__ import annotations

import torch

from oarlock.core.inspection import INSPECT, Sighting, is_inspecting
from oarlock.ir import Block, Operation, TensorType, builtin
from oarlock.ir.operation import Derivative, Outcome


def inspect_results(block: Block) -> None:
    if not is_inspecting():
        return
    nothing = Outcome((TensorType.of(torch.empty(0, dtype=torch.bool)),), (True,))
    begun: set[Derivative] = set()
    for op in list(block.walk()):
        part_of, following = op.origin.part_of, op.following
        if op.definition is INSPECT or op.name() in builtin.BUILTINS:
            continue
        called, name = (op.definition, "out") if part_of is None else (part_of.forward, "@GRAD")
        for index, value in enumerate((*op.returned, *op.versions)):
            is_first = index == 0 and part_of not in begun
            sighting = Sighting(called, part_of is not None, name, op.layer, op.location, is_first)
            inspection = Operation(INSPECT, [value, sighting], nothing, op.origin)
            op.as_block().insert(inspection, before=following)
        if part_of is not None:
            begun.add(part_of)
