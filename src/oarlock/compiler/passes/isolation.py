"""Makes it safe to run each write in place.

In the IR a write gives a new version and leaves the old one intact. A kernel overwrites the old
one. The two agree unless something still needs the old contents, and there this pass adds a copy:
of the tensor, for the write to go to, or, as state must stay where it is, for those who need it.
"""

from __future__ import annotations

from oarlock.compiler.passes.lifetimes import Lifetimes, writes_state
from oarlock.ir import Block
from oarlock.ir.value import Use


def isolate_writes(block: Block, is_differentiated: bool = False) -> None:
    """In a block that is differentiated as a whole, autograd may hold any value."""
    lifetimes = Lifetimes(block)
    for op in block.ops:
        for nested in op.nested:
            isolate_writes(nested, is_differentiated or op.is_taped)
        for position, version in zip(op.written, op.versions, strict=True):
            write = Use(op, position)
            if writes_state(op, version):
                lifetimes.copy_for_late_readers(write)
            elif not op.is_taped and (is_differentiated or not lifetimes.may_overwrite(write)):
                # A taped op makes its own copy.
                write.set_source(lifetimes.copy(write.source(), before=op))
