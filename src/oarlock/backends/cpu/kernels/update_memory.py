"""How an update's task walks through a parameter's arrays, and loads and stores their formats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from oarlock.backends.cpu.kernels.update_job import Job, Walk
from oarlock.backends.cpu.native import workspace
from oarlock.backends.cpu.native.emitter import Emitter, Span
from oarlock.backends.cpu.native.tables import CHUNK
from oarlock.backends.cpu.native.values import Floats, Int
from oarlock.kernels.moment_formats import Blocks, Stored

# A table's rows are each a miss in every cache, so they are asked for this long before their turn.
_ROWS_AHEAD, _ROW_BYTES_AHEAD = 8, 128


@dataclass
class Arrays:
    """Addresses from which spans count. The element there is the tensor's `origin`th."""

    k: Emitter
    job: Job
    origin: Int
    grad: Int
    weight: Int
    master: Int
    slots: Sequence[Int]
    scales: Sequence[Int]

    def load_grad(self, span: Span) -> Floats:
        return self._load(self.grad, self.job.variant.grad, span)

    def load_weight(self, span: Span) -> Floats:
        """The value to update."""
        half, masters = self.job.variant.weight, self.job.variant.masters
        master = masters.dtype and self._load(self.master, masters.dtype, span)
        return masters.decode(self._load(self.weight, half, span), master, half)

    def store_weight(self, span: Span, weight: Floats, master: Any) -> None:
        variant = self.job.variant
        self.k.store(
            self.weight, variant.weight, span, weight, is_exact=variant.masters.needs_noise
        )
        if variant.masters.dtype is not None:
            self.k.store(self.master, variant.masters.dtype, span, master)

    def load_slots(self, span: Span) -> Sequence[Floats]:
        k, moments, stored = self.k, self.job.variant.moments, []
        for at, array in enumerate(self.slots):
            if not isinstance(moments, Blocks):
                scale = self.job.whole_scales[at] if self.scales else None
                stored.append(Stored(self._load(array, moments.dtype, span), scale))
                continue
            scale = k.element(self.scales[at], torch.bfloat16, span.start // moments.size)
            if moments.codes_per_byte == 2:
                stored.append(Stored(k.load_nibbles(array, span), scale))
            else:
                stored.append(Stored(self._load(array, moments.dtype, span), scale))
        return moments.decode(self.job.variant.rule, stored)

    def store_slots(self, span: Span, stored: Sequence[Stored]) -> None:
        """A whole tensor's scale is left for when every task has read the old one."""
        k, moments = self.k, self.job.variant.moments
        for at, (values, scale) in enumerate(stored):
            if isinstance(moments, Blocks):
                k.set_element(
                    self.scales[at],
                    torch.bfloat16,
                    span.start // moments.size,
                    scale,
                    is_exact=True,
                )
            if isinstance(moments, Blocks) and moments.codes_per_byte == 2:
                k.store_nibbles(self.slots[at], span, values)
            else:
                k.store(self.slots[at], moments.dtype, span, values, is_exact=True)

    def _load(self, array: Int, dtype: torch.dtype, span: Span) -> Any:
        load = self.k.load if self.job.variant.walk is Walk.ROWS else self.k.stream
        return load(array, dtype, span)


def walk(k: Emitter, job: Job, rewrites_grad: bool) -> Iterator[tuple[Arrays, Span]]:
    """Covers the task's share of a parameter. The `for` body is emitted twice."""
    entry, (start, stop) = job.entry, job.row.chunk(k.task)
    if job.variant.walk is not Walk.ROWS:
        is_dense = job.variant.walk is Walk.DENSE
        grad = entry.grad if is_dense else _spread_gradient(k, job, start, stop, rewrites_grad)
        whole = Arrays(
            k, job, k.integer(0), grad, entry.weight, entry.master, job.slots, job.scales
        )
        yield from ((whole, span) for span in k.spans(start, stop))
        return
    with k.each(start.ceil_divide(entry.width), stop.ceil_divide(entry.width)) as index:
        ahead = _row(k, job, (index + _ROWS_AHEAD).minimum(entry.row_count - 1))
        masters = [ahead.master] if job.variant.masters.dtype else []
        for address in (ahead.weight, *masters, *ahead.slots, *ahead.scales):
            k.prefetch(address, _ROW_BYTES_AHEAD)
        row = _row(k, job, index)
        yield from ((row, span) for span in k.spans(k.integer(0), entry.width))


def _row(k: Emitter, job: Job, index: Int) -> Arrays:
    entry, variant, moments = job.entry, job.variant, job.variant.moments
    row = k.word(entry.rows, index)
    origin, master_type = row * entry.width, variant.masters.dtype or torch.float32
    slot_bytes, scale_bytes = entry.width * moments.dtype.itemsize, 0
    if isinstance(moments, Blocks):
        slot_bytes = entry.width.ceil_divide(moments.codes_per_byte)
        scale_bytes = entry.width.ceil_divide(moments.size) * torch.bfloat16.itemsize
    return Arrays(
        k,
        job,
        origin,
        entry.grad + index * entry.width * variant.grad.itemsize,
        entry.weight + origin * variant.weight.itemsize,
        entry.master + origin * master_type.itemsize,
        [each + row * slot_bytes for each in job.slots],
        [each + row * scale_bytes for each in job.scales],
    )


def _spread_gradient(k: Emitter, job: Job, start: Int, stop: Int, rewrites: bool) -> Int:
    """Lays out this chunk of a sparse gradient densely. Returns where element 0 would be."""
    entry, dtype = job.entry, job.variant.grad
    dense = workspace.claim(k, job.workspace, CHUNK * dtype.itemsize)[0] - start * dtype.itemsize
    for span in k.spans(start, stop):
        k.store(dense, dtype, span, k.floats(0))

    def origin(index: Int) -> Int:
        return k.word(entry.rows, index) * entry.width

    first = k.bisect(entry.row_count, lambda index: origin(index) + entry.width <= start)
    with k.each(first, k.bisect(entry.row_count, lambda index: origin(index) < stop)) as index:
        source = entry.grad + (index * entry.width - origin(index)) * dtype.itemsize
        for span in k.spans(
            start.maximum(origin(index)), stop.minimum(origin(index) + entry.width)
        ):
            values = k.load(source, dtype, span)
            k.store(dense, dtype, span, values)
            if rewrites:
                k.store(source, dtype, span, values * job.kept_factor)
    return dense
