"""Rewrites a function's source so that its control flow can depend on recorded tensors.

Once for each code object, `functions` finds its `source` and `scopes`, and rewrites its
`statements` and `expressions` with `syntax`. The new code calls `runtime`, `frames` and
`substitutes`, and passes `jumps` around. Where a condition is a tensor, `tracing` records both
paths and `merging` joins them, with `symbolic` and `sizes` for Python numbers; `snapshots` and
`aliases` find what to refuse. The new code reports its `accesses`, and `writes` holds those that
change something.
"""

from oarlock.jit.rewriting.functions import call_observer, callee, rewritten
from oarlock.jit.rewriting.symbolic import Symbolic

__all__ = ["Symbolic", "call_observer", "callee", "rewritten"]
