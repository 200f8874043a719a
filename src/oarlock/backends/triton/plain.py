"""A sweep as plain PyTorch calls: what a new kernel is compared with, and what replaces a bad one.

It takes a slab of rows at a time, so it needs little memory, and it reads nothing on the host.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from oarlock.backends.triton.memory import Memory, View
from oarlock.backends.triton.places import hashed
from oarlock.backends.triton.sweep_kernel import picks_in
from oarlock.core.dtypes import FLOAT8_TYPES
from oarlock.fusion.memory import Access, in_rows
from oarlock.fusion.sweeps import Instruction, Sweep
from oarlock.kernels.float8 import binade

_F64 = torch.float64
_SLAB = 1 << 22
_EXACT: dict[str, Callable[..., torch.Tensor]] = {
    "negate": operator.neg,
    "abs": torch.abs,
    "binade": binade,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "where": torch.Tensor.where,
    "row_max": lambda x: x.amax(1, keepdim=True),
    # These round, but a kernel must round them alike.
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
}
_APPROXIMATE: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in ("sqrt", "exp", "log", "tanh", "erf")},
    "divide": operator.truediv,
    "exp_of_negative": torch.exp,
    "normal_share": lambda x: 0.5 + 0.5 * (x * math.sqrt(0.5)).erf(),
    "normal_density": lambda x: (x * x * -0.5).exp() / math.sqrt(2 * math.pi),
    "row_sum": lambda x: x.sum(1, keepdim=True),
}
# How far a sound kernel's function or sum may be from ours, as a share of its size.
_SLACK = 2.0**-15
_SMALLEST_SIZES = {"log": 2.0**-6, "normal_share": 2.0**-6}


class _Found(NamedTuple):
    """A step's value, and how far from it a sound kernel's may be. For a bool, whether at all."""

    value: torch.Tensor
    doubt: torch.Tensor | None = None


def run(sweep: Sweep, memory: Memory) -> None:
    for slab in _slabs(sweep, memory, has_doubts=False):
        for access, (value, _) in slab.results().items():
            if access.layers:
                layers = slab.layers_of(access)
                (layers if slab.rows.start else layers.zero_())[0].add_(value.sum(0))
            else:
                slab.store(access, value)


def differences(sweep: Sweep, before: Memory, after: Memory) -> int:
    """How many of the results in `after` rounding cannot explain, given the operands `before`."""
    wrong, sums = [], dict[Access, Any]()
    for slab in _slabs(sweep, before, has_doubts=True):
        written = _Slab(sweep, after, slab.width, slab.rows, has_doubts=False)
        for access, (value, doubt) in slab.results().items():
            if access.layers:
                doubt = value.abs() * _SLACK + (0 if doubt is None else doubt)
                sums[access] = torch.stack([value, doubt]).sum(1, dtype=_F64) + sums.get(access, 0)
            else:
                wrong.append(_count_wrong(written.rows_of(access), value, doubt))
    for access, (total, doubt) in sums.items():
        # A float32 sum may overflow on its way.
        doubt = doubt.where(doubt < torch.finfo(access.dtype).max * _SLACK, math.inf)
        wrong.append(_count_wrong(written.layers_of(access).sum(0, dtype=_F64), total, doubt))
    return int(torch.stack(wrong).sum())


def _count_wrong(found: torch.Tensor, value: torch.Tensor, doubt: Any) -> torch.Tensor:
    is_right = found == value
    if value.is_floating_point():
        is_right |= found.isnan() & value.isnan()
    if doubt is not None and value.dtype is torch.bool:
        is_right |= doubt
    elif doubt is not None:
        is_right |= ((found - value).abs() <= doubt) | ~doubt.isfinite()
    return (~is_right).sum()


def _slabs(sweep: Sweep, memory: Memory, has_doubts: bool) -> Iterator[_Slab]:
    width = sweep.width
    if sweep.row_width is None and width > _SLAB:
        width = math.gcd(width, _SLAB)
    height, step = sweep.count // width, max(_SLAB // width, 1)
    for start in range(0, height, step):
        yield _Slab(sweep, memory, width, range(start, min(start + step, height)), has_doubts)


class _Slab:
    """Some rows of a sweep. A value has one row or column where it is the same in all."""

    def __init__(
        self, sweep: Sweep, memory: Memory, width: int, rows: range, has_doubts: bool
    ) -> None:
        self._sweep, self._memory, self._has_doubts = sweep, memory, has_doubts
        self.width, self.rows = width, rows

    def results(self) -> dict[Access, _Found]:
        steps, stores = self._sweep.steps, self._sweep.stores
        last_reader = {operand: at for step, at in steps.items() for operand in step.operands}
        found: dict[int, _Found] = {}
        for step, at in steps.items():
            found[at] = self._found(step, [found[each] for each in step.operands])
            for each in set(step.operands).difference(stores.values()):
                if last_reader[each] == at:
                    del found[each]
        shape = len(self.rows), self.width
        return {
            access: _Found(*(x if x is None else x.expand(shape) for x in found[at]))  # type: ignore[arg-type]
            for access, at in stores.items()
        }

    def _found(self, step: Instruction, operands: Sequence[_Found]) -> _Found:
        if step.name == "load":
            return self._loaded(step.attribute, step.dtype)
        values = [each.value for each in operands]
        value = self._computed(step, values)
        if not self._has_doubts:
            return _Found(value)
        doubts = []
        if step.name in _APPROXIMATE:
            size = (
                self._computed(step, [values[0].abs()]) if step.name == "row_sum" else value.abs()
            )
            least = _SMALLEST_SIZES.get(step.name, torch.finfo(value.dtype).tiny / _SLACK)
            doubts.append((size + least) * _SLACK)
        if step.name == "row_max":  # A kernel may pass over a NaN.
            doubts.append(value.where(value.isnan(), 0))
        if step.name == "multiply" and all(each.doubt is not None for each in operands):
            doubts.append(operator.mul(*(each.doubt for each in operands)))
        # Each operand's doubt adds as much as it could move the result.
        for at, (x, doubt) in enumerate(operands):
            if doubt is not None:
                ends = [x ^ doubt] if x.dtype is torch.bool else [x - doubt, x + doubt]
                moved = [self._computed(step, [*values[:at], y, *values[at + 1 :]]) for y in ends]
                doubts.append(_spread(step, value, moved, doubt))
        return _Found(value, sum(doubts[1:], doubts[0]) if doubts else None)

    def _computed(self, step: Instruction, operands: Sequence[torch.Tensor]) -> torch.Tensor:
        name, dtype, _, attribute = step
        device = self._memory.device
        if name == "number" and isinstance(attribute, int):
            return torch.full([1, 1], attribute, dtype=dtype, device=device)
        if name == "number":
            return torch.full([1, 1], float.fromhex(attribute), dtype=_F64, device=device).to(dtype)
        if name in ("round", "convert"):
            return operands[0].to(attribute or dtype).to(dtype)
        if name == "column":
            return torch.arange(self.width, dtype=dtype, device=device)[None]
        if name == "random_level":
            start, stop = self.rows.start * self.width, self.rows.stop * self.width
            index = torch.arange(start, stop, device=device).view(-1, self.width)
            return hashed(operands[0], operands[1], index, is_long=True)
        if name == "row_sum":
            operands = [operands[0].expand(-1, self.width)]
        return (_EXACT.get(name) or _APPROXIMATE[name])(*operands)

    # Memory

    def _matrix(self, access: Access, *outer: tuple[int, int]) -> tuple[torch.Tensor, Any]:
        """A view whose axes are `outer`, the rows' and the columns', and the slab's index in it."""
        down, stride = in_rows(access.walk, self.width)
        walk = (*outer, *(down or [(1, 0)]), (self.width if stride else 1, stride))
        index: Sequence[Any] = [slice(self.rows.start, self.rows.stop)]
        if len(down) > 1:
            rest = torch.arange(self.rows.start, self.rows.stop, device=self._memory.device)
            index = []
            for size, _ in reversed(down):
                index, rest = [rest % size, *index], rest // size
        view = self._memory.tensor(View.of(access._replace(walk=walk)))
        return view, (*[slice(None)] * len(outer), *index)

    def rows_of(self, access: Access, *outer: tuple[int, int]) -> torch.Tensor:
        view, index = self._matrix(access, *outer)
        return view[index].float() if view.dtype in FLOAT8_TYPES else view[index]

    def layers_of(self, access: Access) -> torch.Tensor:
        assert access.layers is not None
        shape, strides = (access.layers.count, self.width), (self.width, 1)
        return self._memory.tensor(replace(View.of(access), shape=shape, strides=strides))

    def _loaded(self, access: Access, dtype: torch.dtype) -> _Found:
        if access.layers:
            layers = self.rows_of(access, (access.layers.count, access.layers.stride))
            doubt = layers.abs().sum(0, dtype=dtype) * _SLACK if self._has_doubts else None
            return _Found(
                layers.sum(0, dtype=_F64 if layers.itemsize > 2 else dtype).to(dtype), doubt
            )
        if not access.picks:
            return _Found(self.rows_of(access).to(dtype, copy=True))
        (ids, stride), count = access.picks, picks_in(access)
        picked = self._memory.tensor(View.of(ids)).reshape(-1)[self.rows.start : self.rows.stop]
        walk = (count, stride), (self.width, in_rows(access.walk, self.width)[1])
        table, safe = (
            self._memory.tensor(View.of(access._replace(walk=walk))),
            picked.clamp(0, count - 1),
        )
        return _Found(table[safe].to(dtype).where((picked == safe)[:, None], 0))

    def store(self, access: Access, value: torch.Tensor) -> None:
        view, index = self._matrix(access)
        view[index] = value[:, : view.size(-1)].to(view.dtype)


def _spread(
    step: Instruction, value: torch.Tensor, moved: Sequence[torch.Tensor], doubt: torch.Tensor
) -> torch.Tensor:
    """How far a step's `value` may be off, given what it is at the ends of an operand's `doubt`."""
    if value.dtype is not torch.bool:
        distances = [(each - value).abs().where(each != value, 0) for each in moved]
        distance = torch.stack(distances).amax(0)
        # A doubt that is lost in rounding here may tip the kernel's rounding the other way.
        if step.name in ("add", "subtract", "multiply"):
            distance += (value.abs() * (2 * torch.finfo(value.dtype).eps)).where(doubt != 0, 0)
        return distance
    if step.name in ("and", "or") or (step.name == "equal" and doubt.is_floating_point()):
        return (doubt != 0).expand(value.shape)
    return torch.stack([each != value for each in moved]).any(0) | ~doubt.isfinite()
