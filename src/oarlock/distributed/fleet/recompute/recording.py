"""Recomputation in a program."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from oarlock.compiler.control_flow import record_recomputed
from oarlock.compiler.recorder import Recorder
from oarlock.core.tensor import Tensor


def record(recorder: Recorder, call: Callable[[], Any]) -> Any:
    """What `call` returns, with the results of one op in place of its tensors."""
    nest, tensors = None, dict[Tensor, None]()

    def leaves() -> list[Tensor]:
        nonlocal nest
        nest = call()
        _converted(nest, tensors.setdefault)
        return list(tensors)

    results = record_recomputed(recorder, leaves)
    return _converted(nest, dict(zip(tensors, results, strict=True)).__getitem__)


def _converted(nest: Any, convert: Callable[[Tensor], Any]) -> Any:
    if isinstance(nest, Tensor):
        return convert(nest)
    if isinstance(nest, dict):
        twin = copy.copy(nest)
        for key, each in nest.items():
            twin[key] = _converted(each, convert)
        return twin
    if isinstance(nest, list | tuple):
        items = [_converted(each, convert) for each in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest
