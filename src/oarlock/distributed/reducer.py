"""Averages gradients over a group's replicas, while backward is still running.

A backward pass ends with the ranks agreeing on which parameters have gradients, which of those are
dense, and in what order they came. The next pass sends those in buckets, each as soon as it is
full. Whatever that plan did not foresee is averaged afterwards, so a wrong plan costs only time.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import torch

from oarlock import ops
from oarlock.core.access import (
    gradient_stamp,
    has_wide_gradient,
    note_arrival,
    reducer_of,
    set_reducer,
    store_gradient,
    unwrap,
)
from oarlock.core.dtypes import wide_type
from oarlock.core.gradient_hooks import GradientStamp
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group
from oarlock.core.tensor import wrap
from oarlock.distributed import passes
from oarlock.kernels import exchange, roll_call
from oarlock.nn import Layer
from oarlock.ops.collectives import REDUCERS, new_receipt

_HOOKED = "oarlock_reports_gradients"
new_number = itertools.count().__next__

_GradientAt: TypeAlias = Callable[[int], torch.Tensor | None]


class _Sent(NamedTuple):
    positions: list[int]
    stamps: Sequence[GradientStamp | None]
    averaging: exchange.Averaging

    def means_of(self, wanted: set[int]) -> list[tuple[int, torch.Tensor]]:
        pairs = zip(self.positions, self.averaging.means(), strict=True)
        return [(at, mean) for at, mean in pairs if at in wanted]


class _Finding(NamedTuple):
    """What is known of one parameter. Ranks agree by taking each field's maximum."""

    is_trained: int
    has_gradient: int
    is_dense: int
    changed_since_sent: int
    arrival: int
    # A half parameter's gradient may be float32, and on some ranks only.
    is_wide: int
    # A capture can only overwrite the gradients that it was recorded with.
    has_no_room: int
    has_no_dense_room: int
    has_no_wide_room: int

    @property
    def fits(self) -> bool:
        return not (self.has_gradient & self.has_no_room or self.is_dense & self.has_no_dense_room)

    def dtype_for(self, parameter: torch.Tensor) -> torch.dtype:
        """What every rank rounds the mean to. If one rounded more, the replicas would part."""
        stays_wide = self.is_wide and not self.has_no_wide_room
        return wide_type(parameter.dtype) if stays_wide else parameter.dtype


class _Mean(NamedTuple):
    position: int
    values: torch.Tensor
    dtype: torch.dtype

    def copy_to(self, grad: torch.Tensor) -> None:
        is_direct = grad.dtype is self.dtype and not grad.is_sparse
        grad.copy_(self.values if is_direct else self.values.to(self.dtype).to(grad.dtype))


class Reducer:
    """Averages some parameters' gradients. Without `overlaps`, it waits until backward ends."""

    # `jit` ignores changes to these, and records again when any other attribute changes.
    _CACHES = ("_model", "_plan", "_order", "_arrived", "_sent", "_steps")

    def __init__(
        self,
        parameters: Sequence[Parameter],
        group: Group,
        bucket_bytes: float,
        last_bucket_bytes: float,
        overlaps: bool = True,
        has_shared_norm: bool = False,
    ) -> None:
        self.group, self.is_paused = group, False
        self._parameters, self._overlaps = list(parameters), overlaps
        self._has_shared_norm = has_shared_norm
        # Set once a capture's half gradient has met a float32 one, as later ops would round apart.
        self._captures_widen = False
        self.number, self.elements = new_number(), sum(unwrap(x).numel() for x in parameters)
        self._model: Layer | None = None
        self._bucket_bytes, self._last_bucket_bytes = bucket_bytes, last_bucket_bytes
        # Parameters are known by their positions. These are the buckets, in the order of sending.
        self._plan: list[list[int]] = []
        self._order: dict[int, int] = {}
        self._arrived: dict[int, int] = {}
        self._sent: list[_Sent] = []
        # How many eager steps each optimizer has made since the last exchange, by its id.
        self._steps = Counter[int]()

    def attach(self, model: Layer) -> None:
        """Has backward report to this reducer, in place of any that the parameters had."""
        self._model, self.number = model, new_number()  # A copy needs a number of its own.
        REDUCERS[self.number] = self
        self._positions = {each: at for at, each in enumerate(self._parameters)}
        for each in self._parameters:
            report_to(self, each)

    def serves(self, parameters: Sequence[Parameter], group: Group) -> bool:
        """Whether these are just the parameters that it trains."""
        ours, theirs = ({x for x in each if x.trainable} for each in (self._parameters, parameters))
        return group.id == self.group.id and ours == theirs

    @property
    def _lane(self) -> passes.SideLane:
        return passes.side_lane_of(self.group)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def note_step(self, optimizer: object) -> None:
        self._steps[id(optimizer)] += 1

    # During backward

    def note_arrival(self, parameter: Parameter) -> None:
        """Sends the buckets that this parameter's gradient completes."""
        if self.is_paused:
            return
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph=True cannot pass through DataParallel's mean")
        passes.finish_after_backward([self])
        self._arrived.setdefault(self._positions[parameter], len(self._arrived) + 1)
        if not (self._overlaps and self._lane.is_held_by(self)):
            return
        for bucket in self._plan[len(self._sent) :]:
            # The last is usually the one that is missing.
            if not all(at in self._arrived for at in reversed(bucket)):
                break
            self._lane.is_busy = True
            self._sent.append(self._send(bucket, self._own_gradient))

    def _send(self, positions: list[int], grad_at: _GradientAt) -> _Sent:
        parameters = [self._parameters[at] for at in positions]
        grads, likes = [*map(grad_at, positions)], [unwrap(each) for each in parameters]
        averaging = exchange.Averaging(grads, likes, self.group, self._lane.is_held_by(self))
        return _Sent(positions, [gradient_stamp(each) for each in parameters], averaging)

    def _own_gradient(self, at: int) -> torch.Tensor | None:
        data = unwrap(self._parameters[at])
        return data.grad if data.requires_grad else None

    # After it

    def finish(self) -> None:
        """Leaves each parameter that has a gradient on any rank with the mean of them all."""
        refuse_newcomers(self._model)
        for mean in self._means(self._own_gradient, is_in_place=False):
            parameter = self._parameters[mean.position]
            grad = unwrap(parameter).grad
            if grad is not None and not grad.is_sparse and grad.dtype is mean.dtype:
                mean.copy_to(grad)
                continue
            store_gradient(parameter, wrap(mean.values.to(mean.dtype, copy=True)))
            if not mean.values.is_sparse:
                note_arrival(parameter)

    def _means(self, grad_at: _GradientAt, is_in_place: bool) -> Iterator[_Mean]:
        """The rest of the exchange."""
        if self._has_shared_norm:
            roll_call.call_roll(self.group, "the end of backward")
        sent = [*self._sent, *(self._send(x, grad_at) for x in self._plan[len(self._sent) :])]
        if self._lane.is_held_by(self):
            self._lane.is_busy = False
        findings, lane_is_busy = self._agreed_findings(sent, grad_at, is_in_place)
        self._sent, self._arrived = [], {}
        if self._parameters:
            exchange.share_failures(unwrap(self._parameters[0]).device, self.group)
        if not all(each.fits for each in findings):
            raise ValueError(
                "the ranks have gradients for different parameters, which a captured backward "
                "cannot allow for: capture the model alone, and call backward() outside"
            )
        self._captures_widen |= any(each.is_wide & each.has_no_wide_room for each in findings)
        if self._model is not None and not lane_is_busy:
            self._lane.note_turn(self)
        for at, values in self._wide_means(sent, findings, grad_at):
            yield _Mean(at, values, findings[at].dtype_for(unwrap(self._parameters[at])))

    def _wide_means(
        self, sent: list[_Sent], findings: Sequence[_Finding], grad_at: _GradientAt
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Each with its parameter's position. It empties `sent`, which frees the buckets."""
        wanted = {at: each for at, each in enumerate(findings) if each.has_gradient}
        dense = {at for at, each in wanted.items() if each.is_dense}
        foreseen = {at for at in dense & self._order.keys() if not wanted[at].changed_since_sent}

        while sent:
            yield from sent.pop(0).means_of(foreseen)
        # The order of a sum depends on the element's place in its bucket. So that a resumed run
        # repeats an unbroken one, even the first pass uses the buckets of the later ones.
        self._replan(findings)
        unforeseen = dense - foreseen
        for bucket in self._plan:
            if not unforeseen.isdisjoint(bucket):
                yield from self._send(bucket, grad_at).means_of(unforeseen)
        for at in sorted(wanted.keys() - dense):
            yield at, exchange.sparse_mean(grad_at(at), unwrap(self._parameters[at]), self.group)

    def _replan(self, findings: Sequence[_Finding]) -> None:
        """A parameter that is merely unused stays in the plan, as the next pass may use it."""
        order = {
            at: each.arrival or self._order.get(at, 0)
            for at, each in enumerate(findings)
            if each.is_dense or (at in self._order and each.is_trained and not each.has_gradient)
        }
        if order.keys() != self._order.keys():
            self._order, self._plan = order, self._in_buckets(sorted(order, key=order.__getitem__))

    def _agreed_findings(
        self, sent: Sequence[_Sent], grad_at: _GradientAt, is_in_place: bool
    ) -> tuple[list[_Finding], bool]:
        """And whether the side lane is busy on any rank."""
        stamps = dict(
            itertools.chain.from_iterable(zip(x.positions, x.stamps, strict=True) for x in sent)
        )
        own = []
        for at, each in enumerate(self._parameters):
            grad = grad_at(at)
            is_dense = grad is not None and not grad.is_sparse
            is_wide = (
                has_wide_gradient(each) if grad is None else grad.dtype is not unwrap(each).dtype
            )
            finding = _Finding(
                is_trained=unwrap(each).requires_grad,
                has_gradient=grad is not None,
                is_dense=is_dense,
                changed_since_sent=at in stamps and stamps[at] != gradient_stamp(each),
                arrival=self._arrived.get(at, 0),
                is_wide=is_wide,
                has_no_room=is_in_place and grad is None,
                has_no_dense_room=is_in_place and not is_dense,
                has_no_wide_room=is_in_place and not is_wide,
            )
            own.append(finding)
        # The first step after an exchange goes uncounted, as a captured one cannot report.
        extra_steps, self._steps = self._steps.total() - len(self._steps), Counter()
        header = [self._lane.is_busy, extra_steps, -extra_steps]
        message = torch.tensor([*header, *itertools.chain(*own)], dtype=torch.int32, device="cpu")
        message = exchange.reduced(message, "max", self.group)
        lane_is_busy, most_steps, minus_fewest = message[: len(header)].tolist()
        if most_steps != -minus_fewest:
            self._sent, self._arrived = [], {}
            raise RuntimeError(
                "a rank has made an optimizer's step without the backward that the others ran, so "
                "the replicas have parted: skip a batch on every rank, or on none"
            )
        rows = message[len(header) :].view(-1, len(_Finding._fields)).tolist()
        return [*map(_Finding._make, rows)], bool(lane_is_busy)

    def _in_buckets(self, positions: Sequence[int]) -> list[list[int]]:
        """The last is small, as nothing is left to overlap with it."""
        backwards = positions[::-1]
        tensors = [unwrap(self._parameters[at]) for at in backwards]
        buckets = exchange.in_buckets(tensors, self._last_bucket_bytes, self._bucket_bytes)
        return [[backwards[at] for at in reversed(each)] for each in reversed(buckets)]

    # For a capture

    def record(self, even_if_paused: bool = False) -> None:
        """`finish`, as an op. Every rank must have gradients for the same parameters."""
        if even_if_paused or not self.is_paused:
            refuse_newcomers(self._model)
            for each in self._parameters if self._captures_widen else ():
                if each.trainable and each.grad is not None and each.grad.dtype.itemsize == 2:
                    one = ops.ones([], "float32", device=each.place)
                    store_gradient(each, ops.scale_gradient(each.grad, one, widen=True))
            grads = [None if each.stop_gradient else each.grad for each in self._parameters]
            ops.average_gradients_(grads, new_receipt(), self.number, self.group.id)

    @torch.no_grad()
    def average_in_place(self, grads: Sequence[torch.Tensor | None]) -> None:
        """That op's work. It sends what `finish` does, as another rank may be running eagerly."""
        # What a failed backward left under way is not of these gradients.
        self._sent = [each._replace(stamps=[None] * len(each.positions)) for each in self._sent]
        present = {at: each for at, each in enumerate(grads) if each is not None}
        self._arrived = {at: len(grads) - at for at in present}
        for mean in self._means(present.get, is_in_place=True):
            mean.copy_to(present[mean.position])


def report_to(reducer: object, parameter: Parameter) -> None:
    """Has backward call the reducer's `note_arrival`, in place of any earlier reducer's."""
    set_reducer(parameter, reducer)
    data = unwrap(parameter)
    if _HOOKED not in vars(data) and (data.is_floating_point() or data.is_complex()):
        # A frozen parameter may be trained later.
        is_trained, vars(data)[_HOOKED] = data.requires_grad, True
        report = functools.partial(_report, weakref.ref(parameter))
        data.requires_grad_().register_post_accumulate_grad_hook(report)
        data.requires_grad_(is_trained)


def refuse_newcomers(model: Layer | None) -> None:
    for name, each in () if model is None else model.named_parameters():
        if reducer_of(each) is None and not each.stop_gradient:
            raise RuntimeError(
                f"{name} joined the model after DataParallel or sharding wrapped it, so the ranks "
                "would train it apart: wrap the model last, or again"
            )


def _report(parameter: weakref.ref[Parameter], data: torch.Tensor) -> None:
    if (found := parameter()) is not None:
        reducer_of(found).note_arrival(found)
