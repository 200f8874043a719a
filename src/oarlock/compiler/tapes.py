"""What an op's tape must keep."""

from __future__ import annotations

from oarlock.ir import Operation, builtin


def tracked_operands(op: Operation) -> tuple[int, list[int]]:
    """The op's depth in its chain of tapes, and the operands whose gradients are ever taken."""
    if op.tracked is not None:
        return op.tracked
    depth = len(builtin.chain_of(op.definition)) - 1
    wanted: set[tuple[int, int]] = set()
    tapes = [op.tape]
    while tapes:
        tape = tapes.pop()
        for use in () if tape is None else tape.uses:
            reader = use.operation
            if builtin.is_gradient(reader.definition):
                wanted.update(reader.template[2])
                tapes.append(reader.tape)
            elif reader.nested:
                offset = len(reader.inputs) - len(reader.nested[0].positional)
                tapes += [block.positional[use.position - offset] for block in reader.nested]
    return depth, sorted(position for at, position in wanted if at == depth)
