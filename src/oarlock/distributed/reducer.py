"""Averages gradients over a group's replicas, while backward is still running.

A backward pass ends with the ranks agreeing on which parameters have gradients, which of those are
dense, and in what order they came. The next pass sends those in buckets, each as soon as it is
full. Whatever that plan did not foresee is averaged afterwards, so a wrong plan costs only time.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from oarlock import ops
from oarlock.core import torch_private
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.tensor import GradientStamp, Tensor, wrap
from oarlock.kernels import exchange
from oarlock.ops.collectives import new_receipt

_HOOKED = "oarlock_reports_gradients"


class _Sent(NamedTuple):
    positions: list[int]
    stamps: list[GradientStamp]
    averaging: exchange.Averaging


class _Finding(NamedTuple):
    """What is known of one parameter. Ranks agree by taking each field's maximum."""

    is_trained: int
    has_gradient: int
    is_dense: int
    changed_since_sent: int
    arrival: int


class Reducer:
    """Without `overlaps`, nothing is sent until backward has ended."""

    # For `jit`, which records again when any other attribute changes.
    _CACHES = ("_plan", "_order", "_arrived", "_sent", "_passes")

    def __init__(
        self,
        parameters: Sequence[Parameter],
        group: Group,
        bucket_bytes: float,
        last_bucket_bytes: float,
        overlaps: bool = True,
    ) -> None:
        self.group, self.is_paused = group, False
        self._parameters, self._overlaps = list(parameters), overlaps
        self._bucket_bytes, self._last_bucket_bytes = bucket_bytes, last_bucket_bytes
        # Parameters are known by their positions. These are the buckets, in the order of sending.
        self._plan: list[list[int]] = []
        self._order: dict[int, int] = {}
        self._arrived: dict[int, int] = {}
        self._sent: list[_Sent] = []
        self._passes: set[int] = set()

    def attach(self) -> None:
        """Has backward report to this reducer, in place of any that the parameters had."""
        self._positions = {each: at for at, each in enumerate(self._parameters)}
        for each in self._parameters:
            each._reducer, data = self, each._data
            if _HOOKED not in vars(data):
                # A frozen parameter may be trained later.
                is_trained, vars(data)[_HOOKED] = data.requires_grad, True
                report = functools.partial(_report, weakref.ref(each))
                data.requires_grad_().register_post_accumulate_grad_hook(report)
                data.requires_grad_(is_trained)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    # During backward

    def note_arrival(self, parameter: Parameter) -> None:
        if self.is_paused:
            return
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph=True cannot pass through DataParallel's mean")
        if (current := torch_private.backward_pass()) not in self._passes:
            self._passes.add(current)
            torch_private.after_backward_pass(self.finish)
        self._arrived.setdefault(self._positions[parameter], len(self._arrived) + 1)
        for bucket in self._plan[len(self._sent) :] if self._overlaps else ():
            # The last is usually the one that is missing.
            if not all(at in self._arrived for at in reversed(bucket)):
                break
            self._sent.append(self._send(bucket))

    def _send(self, positions: list[int]) -> _Sent:
        parameters = [self._parameters[at] for at in positions]
        likes = [each._data for each in parameters]
        averaging = exchange.Averaging([each.grad for each in likes], likes, self.group)
        return _Sent(positions, [each._gradient_stamp() for each in parameters], averaging)

    # After it

    def finish(self) -> None:
        """Leaves each parameter that has a gradient on any rank with the mean of them all."""
        sent = [*self._sent, *map(self._send, self._plan[len(self._sent) :])]
        findings = self._agreed_findings(sent)
        self._sent, self._arrived, self._passes = [], {}, set()
        wanted = {at: each for at, each in enumerate(findings) if each.has_gradient}
        dense = {at for at, each in wanted.items() if each.is_dense}
        foreseen = {at for at in dense & self._order.keys() if not wanted[at].changed_since_sent}

        while sent:
            self._receive(sent.pop(0), foreseen)
        # The order of a sum depends on the element's place in its bucket. So that a resumed run
        # repeats an unbroken one, even the first pass uses the buckets of the later ones.
        self._replan(findings)
        unforeseen = dense - foreseen
        for bucket in self._plan:
            if not unforeseen.isdisjoint(bucket):
                self._receive(self._send(bucket), unforeseen)
        for at in sorted(wanted.keys() - dense):
            data = self._parameters[at]._data
            mean = exchange.sparse_mean(data.grad, data, self.group)
            self._parameters[at]._store_gradient(wrap(mean.to(data.grad_dtype or data.dtype)))

    def _replan(self, findings: Sequence[_Finding]) -> None:
        """A parameter that is merely unused stays in the plan, as the next pass may use it."""
        order = {
            at: each.arrival or self._order.get(at, 0)
            for at, each in enumerate(findings)
            if each.is_dense or (at in self._order and each.is_trained and not each.has_gradient)
        }
        if order.keys() != self._order.keys():
            self._order, self._plan = order, self._in_buckets(sorted(order, key=order.__getitem__))

    def _agreed_findings(self, sent: Sequence[_Sent]) -> list[_Finding]:
        stamps = dict(
            itertools.chain.from_iterable(zip(x.positions, x.stamps, strict=True) for x in sent)
        )
        own = []
        for at, each in enumerate(self._parameters):
            is_trained = each._data.requires_grad
            grad = each._data.grad if is_trained else None
            has_changed = at in stamps and stamps[at] != each._gradient_stamp()
            kind = (grad is not None, grad is not None and not grad.is_sparse)
            own.append(_Finding(is_trained, *kind, has_changed, self._arrived.get(at, 0)))
        table = torch.tensor(own, dtype=torch.int32, device="cpu")
        return [*map(_Finding._make, exchange.reduced(table, "max", self.group).tolist())]

    def _receive(self, sent: _Sent, wanted: set[int]) -> None:
        for at, mean in zip(sent.positions, sent.averaging.means(), strict=True):
            if at not in wanted:
                continue
            parameter = self._parameters[at]
            data = parameter._data
            if data.grad is None or data.grad.is_sparse:
                parameter._store_gradient(wrap(mean.to(data.grad_dtype or data.dtype, copy=True)))
                parameter._note_arrival()
            else:
                data.grad.copy_(mean)

    def _in_buckets(self, positions: Sequence[int]) -> list[list[int]]:
        """The last is small, as nothing is left to overlap with it."""
        backwards = positions[::-1]
        tensors = [self._parameters[at]._data for at in backwards]
        buckets = exchange.in_buckets(tensors, self._last_bucket_bytes, self._bucket_bytes)
        return [[backwards[at] for at in reversed(each)] for each in reversed(buckets)]

    # For a capture, and for a scaler

    def record(self) -> None:
        """`finish`, as an op. Every rank must have gradients for the same parameters."""
        if not self.is_paused:
            grads = [None if each.stop_gradient else each.grad for each in self._parameters]
            ops.average_gradients_(grads, new_receipt(), self._bucket_bytes, self.group.id)

    def on_any_rank(self, flag: Tensor) -> Tensor:
        shared = flag.clone()
        ops.all_reduce_(shared, new_receipt(), "max", self.group.id)
        return shared


def _report(parameter: weakref.ref[Parameter], data: torch.Tensor) -> None:
    if (found := parameter()) is not None:
        found._reducer.note_arrival(found)
