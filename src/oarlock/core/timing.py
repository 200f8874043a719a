"""How running code tells a profiler where the time goes.

Whatever runs ops reads the clock only while `listeners` is not empty, so that an unprofiled run
pays nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple

from oarlock.core import torch_private
from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import user_line
from oarlock.core.op import Op, tensors_in


class Span(NamedTuple):
    """One op or fused kernel, on the clock of `time.perf_counter_ns`."""

    name: str
    start_ns: int
    end_ns: int
    location: str = ""  # The user's `file:line`, if it is known.
    operands: str = ""  # Their dtypes and shapes, if they are known.


listeners: list[Callable[[Span], None]] = []


def report(span: Span) -> None:
    for listener in listeners:
        listener(span)


def run_timed(op: Op, operands: Sequence[Any]) -> Any:
    """Runs an eager op's kernel and reports it. Its gradient reports itself later."""
    first_node, start = torch_private.next_node_number(), perf_counter_ns()
    result = op.kernel(*operands)
    end = perf_counter_ns()
    types = (f"{dtype_label(each.dtype)}{list(each.shape)}" for each in tensors_in(operands))
    span = Span(op.name, start, end, user_line(), ", ".join(types))
    report(span)
    gradient = _GradientTimer(span)
    for node in _nodes_behind(result, range(first_node, torch_private.next_node_number())):
        node.register_prehook(gradient.enter_node)
        node.register_hook(gradient.leave_node)
    return result


def _nodes_behind(result: Any, numbers: range) -> set[Any]:
    """The autograd nodes that lead to `result` and have one of these numbers."""
    found, waiting = set(), [each.grad_fn for each in tensors_in(result)]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and torch_private.node_number(node) in numbers:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found


class _GradientTimer:
    """Makes one span of an op's nodes, which the engine runs one after another.

    A pass may need only some of them, so the span is reported when the pass ends.
    """

    def __init__(self, forward: Span) -> None:
        self._span = forward._replace(name=f"{forward.name.rstrip('_')}_grad")
        self._pass: int | None = None
        self._start = self._end = 0

    def enter_node(self, *gradients: object) -> None:
        if listeners and self._pass != torch_private.backward_pass():
            self._pass = torch_private.backward_pass()
            torch_private.after_backward_pass(self._report)
            self._start = perf_counter_ns()

    def leave_node(self, *gradients: object) -> None:
        self._end = perf_counter_ns()

    def _report(self) -> None:
        report(self._span._replace(start_ns=self._start, end_ns=self._end))
