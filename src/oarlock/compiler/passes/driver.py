"""Runs rules over blocks, and passes over programs."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence

from oarlock.compiler.passes import rules
from oarlock.compiler.passes.early_codes import quantize_early
from oarlock.compiler.passes.early_shapes import measure_early
from oarlock.compiler.passes.heads import fuse_heads
from oarlock.compiler.passes.inspection import inspect_results
from oarlock.compiler.passes.isolation import isolate_writes
from oarlock.compiler.passes.reuse import reuse_buffers
from oarlock.compiler.passes.sparse_rows import merge_from_seeds
from oarlock.fusion.backend import Backend
from oarlock.ir import Block, Operation, Program, Value
from oarlock.ir.verifier import verify

# Gives the values that replace an op's results, or None to keep it.
Rule = Callable[[Operation], Sequence[Value] | None]
Pass = Callable[[Block], None]


def rewrite(make_rule: Callable[[], Rule], block: Block, backwards: bool = False) -> None:
    """Offers each op to a rule once, nested blocks first. Each block gets a rule of its own.

    One sweep is enough: going forwards an op's operands are final, and backwards its uses are.
    """
    rule = make_rule()
    for op in reversed(block.ops) if backwards else block.ops:
        for nested in op.nested:
            rewrite(make_rule, nested, backwards)
        replacements = rule(op)
        if replacements is not None:
            for result, replacement in zip(op.returned, replacements, strict=False):
                result.replace_all_uses_with(replacement)
            block.remove_op(op)


_remove_dead_code = functools.partial(rewrite, lambda: rules.unused_op, backwards=True)

SIMPLIFYING: list[tuple[str, Pass]] = [
    ("dead code", _remove_dead_code),
    ("inspection", inspect_results),
    ("redundant casts", functools.partial(rewrite, lambda: rules.redundant_cast)),
    ("constant folding", functools.partial(rewrite, lambda: rules.constant_op)),
    ("common subexpressions", functools.partial(rewrite, rules.RepeatedOp)),
    ("dead code", _remove_dead_code),
    ("early shapes", measure_early),
    ("early codes", quantize_early),
    ("merged rows", merge_from_seeds),
]


def planning(backend: Backend | None, *own: tuple[str, Pass]) -> list[tuple[str, Pass]]:
    """The passes that give writes their memory, after which a program can only be run.

    The caller's `own` see the ops as they will be, while values are still immutable.
    """
    heads = [] if backend is None else [("fused heads", functools.partial(fuse_heads, backend))]
    return [*heads, *own, ("isolated writes", isolate_writes), ("reused buffers", reuse_buffers)]


def optimize(program: Program, passes: Sequence[tuple[str, Pass]]) -> None:
    """Changes `program` in place. With OARLOCK_VERIFY set, it is verified after each pass."""
    for name, run in passes:
        run(program.global_block())
        if os.environ.get("OARLOCK_VERIFY"):
            try:
                verify(program)
            except ValueError as error:
                raise AssertionError(f"after the pass {name!r}: {error}") from None
