"""Whether a `PyLayer`'s backward may be given its seeds in parts.

For a second derivative, eager mode adds all the gradients that reach a result and calls backward
once. A program calls it for each share, and for zeros, which is the same only if it is linear.
"""

from __future__ import annotations

from oarlock.core.op import Effect
from oarlock.ir import Block, Operation, Value, builtin

_OF_ALL = ("add", "subtract", "add_n", "concat", "stack")
_OF_ANY_ONE = ("multiply", "matmul")
_OF_FIRST = (
    *("assign", "cast", "cumsum", "divide", "flip", "gather", "mean", "neg", "split", "sum"),
    *("tile", "sum_to"),
)


def require_linear_layers(gradient: Operation) -> None:
    """Raises if the gradient op runs a user's backward that is not known to be linear."""
    forward = gradient
    while builtin.is_gradient(forward.definition):
        forward = forward.inputs[0].maker
    for op in (forward, *(each for block in forward.nested for each in block.walk())):
        if op.definition is not builtin.PY_LAYER:
            continue
        count = len(op.returned)
        if not all(_is_linear(block, set(block.positional[:count])) for block in op.nested):
            raise NotImplementedError(
                f"a program cannot take a second derivative through the PyLayer at {op.location}, "
                "whose backward is not known to be linear in its gradients"
            )


def _is_linear(block: Block, seeded: set[Value]) -> bool:
    *ops, last = block.ops
    for op in ops:
        if seeded.isdisjoint(op.inputs) or op.definition.name == "shape":
            continue
        if not _keeps_linear(op, [each in seeded for each in op.inputs]):
            return False
        seeded.update(op.returned)
    return seeded.issuperset(last.inputs)


def _keeps_linear(op: Operation, is_seeded: list[bool]) -> bool:
    name, arguments = op.definition.name, op.arguments()
    if name in _OF_ALL:
        return all(is_seeded) and (len(is_seeded) > 1 or isinstance(arguments[0], list | tuple))
    if name in _OF_ANY_ONE:
        return sum(is_seeded) == 1
    if any(is_seeded[1:]) or not isinstance(arguments[0], Value):
        return False
    if name == "cast" and op.inputs[0].dtype.is_floating_point:
        return op.returned[0].dtype.is_floating_point
    if name == "scale":
        return op.attrs().get("bias") == 0 and op.attrs().get("act") is None
    return name in _OF_FIRST or op.definition.effect is Effect.VIEW
