"""Whether ops would fuse on the current device, which decides how they are recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oarlock import backends
from oarlock.compiler.lowering import is_covered, is_worth_fusing
from oarlock.core.inspection import is_inspecting
from oarlock.core.op import Op
from oarlock.core.places import torch_device
from oarlock.ir import Value


def wants_parts(values: Sequence[Value]) -> bool:
    """For an op on these values. Inspectors must see the ops that they would see eagerly."""
    if is_inspecting() or not is_worth_fusing(values):
        return False
    return backends.backend_for(torch_device()) is not None


def would_fuse(definition: Op, arguments: Sequence[Any], results: Sequence[Value]) -> bool:
    backend = backends.backend_for(torch_device())
    return backend is not None and is_covered(backend, definition, arguments, results)
