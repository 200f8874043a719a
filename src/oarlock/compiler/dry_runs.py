"""Runs an op's kernel without its data, to learn the dtypes, ranks and layouts of its results.

An unknown size needs a stand-in that the kernel accepts, so the sizes that such a run gives mean
nothing. The operands are on `meta`, and take no memory. Only a kernel that must read them is given
zeros or ones, and never many more than the known sizes call for.
"""

from __future__ import annotations

import itertools
import json
import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import torch

from oarlock.core import caches
from oarlock.core.dtypes import as_dtype, dtype
from oarlock.core.op import OPS, Effect, Op
from oarlock.core.schema import kinds_of
from oarlock.core.spare_draws import SpareDraws
from oarlock.core.symbols import Extent, evaluated
from oarlock.core.torch_private import keep_dynamo_unloaded
from oarlock.core.typing import Kind
from oarlock.ir.operation import Outcome, Slot, filled, instances, split, written_positions
from oarlock.ir.types import STAND_IN, UNKNOWN, TensorType
from oarlock.ir.types import Kind as Storage
from oarlock.ir.value import Value

_MOST_CACHED, _MOST_NOTED = 20_000, 4000
_MOST_ASSIGNMENTS = 128
# A longer tensor is not an attribute, whatever parameter it is given for.
_LONGEST_ATTRIBUTE = 64
_SMALL_STAND_IN, _MOST_MADE_UP = 12, 1 << 16
# What kernels ask for of their own accord, as a grid's coordinates or a box's corners.
_SMALL_SIZES = (1, 2, 3, 4)
_DATA = (Kind.TENSOR, Kind.TENSORS, Kind.TENSOR_OR_NUMBER)
_PLAIN = (Slot, dtype, int, float, complex, str, slice, EllipsisType, NoneType)


class DryRun(NamedTuple):
    """`outcome` is None if the kernel returns its first argument. Its sizes count if `is_exact`."""

    outcome: Outcome | None
    is_exact: bool
    error: Exception | None = None


_cache: dict[Any, DryRun] = {}


def dry_run(op: Op, args: Sequence[Any]) -> DryRun:
    call = _Call(op, args)
    if (found := _cache.get(call.key)) is None:
        found = call.run() if (notes := _notes.get()) is None else notes.recalled(call)
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        if found.error is None:
            _cache[call.key] = found
    return found


@contextmanager
def remembered_as(name: Hashable) -> Iterator[None]:
    """Keeps the block's runs in a file, for the next process.

    PyTorch's `meta` kernels import SymPy, which takes 30 MB and longer than reading a model.
    """
    key = "dry runs", caches.installation(), name
    notes = _Notes(json.loads(caches.read(key) or "{}"))
    count, token = len(notes), _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)
    if len(notes) > count:
        caches.write(key, json.dumps(dict([*notes.items()][-_MOST_NOTED:])).encode())


class _Notes(dict[str, Any]):
    """Runs that succeeded, as JSON, by the text of their keys."""

    def recalled(self, call: _Call) -> DryRun:
        op, template, operands, *rest = call.key
        if not call.is_portable():
            return call.run()
        described = [(str(type_), *others) for type_, *others in operands]
        key = repr((op.name, template, described, rest))
        if key in self:
            outcome, is_exact = self[key]
            return DryRun(outcome and _outcome_from(*outcome), is_exact)
        found = call.run()
        if found.error is None:
            self[key] = found.outcome and _as_json(found.outcome), found.is_exact
        return found


_notes: ContextVar[_Notes | None] = ContextVar("notes", default=None)
_CONTAINERS = (None, list, tuple)


def _as_json(outcome: Outcome) -> list[Any]:
    types = [(x.shape, x.dtype.label, x.kind.value, x.layout) for x in outcome.types]
    return [types, outcome.stops, _CONTAINERS.index(outcome.container), outcome.is_view]


def _outcome_from(types: Any, stops: Any, container: int, is_view: bool) -> Outcome:
    found = tuple(
        TensorType(tuple(shape), as_dtype(dtype), Storage(kind), layout and tuple(layout))
        for shape, dtype, kind, layout in types
    )
    return Outcome(found, tuple(stops), _CONTAINERS[container], is_view)


class _Call:
    """`read` has the operands whose contents the kernel reads as attributes, such as a shape."""

    def __init__(self, op: Op, args: Sequence[Any]) -> None:
        self.op, (self.template, self.operands) = op, split(args)
        kinds = zip(kinds_of(op), self.template, strict=True)
        slots = instances([each for kind, each in kinds if kind not in _DATA], Slot)
        values = {slot.position: self.operands[slot.position] for slot in slots}
        self.read = {at: _known(each) for at, each in values.items() if _may_be_attribute(each)}
        described = tuple(
            (each.ir_type, each.ir_type.layout, each.stops_flow) for each in self.operands
        )
        self.key: tuple[Any, ...] = (
            op,
            repr(self.template),
            described,
            *self.read.values(),
            torch.is_grad_enabled(),
        )
        self.error: Exception | None = None
        self.needs_data = False

    def is_portable(self) -> bool:
        """Whether its text means the same in another process, whose groups and code may differ."""
        op = self.op
        is_ours = OPS.get(op.name) is op and op.kernel.__module__.startswith(("oarlock.", "torch"))
        return is_ours and "group" not in op.parameters and _is_plain(self.template)

    def run(self) -> DryRun:
        keep_dynamo_unloaded()
        is_static = all(each.ir_type.is_static for each in self.operands)
        is_exact = is_static and None not in self.read.values()
        for shapes in self._assignments(STAND_IN):
            if found := self._run(shapes, "meta"):
                return DryRun(found[0], is_exact)
            if self.needs_data:
                break
        meta_error, needs_data, self.error = self.error, self.needs_data, None
        most = _MOST_MADE_UP + sum(abs(math.prod(each.ir_type.shape)) for each in self.operands)
        # Made-up data, and a random op, must not disturb the user's random numbers, or warn.
        with SpareDraws(), warnings.catch_warnings(action="ignore"):
            for shapes in self._assignments(_SMALL_STAND_IN) if needs_data else ():
                is_small = sum(map(math.prod, shapes)) <= most * _SMALL_STAND_IN
                if is_small and (found := self._run(shapes, "cpu")):
                    return DryRun(found[0], is_exact=False)
        return DryRun(None, is_exact and not needs_data, self.error or meta_error)

    def _assignments(self, usual: int) -> Iterator[list[list[int]]]:
        """Shapes for the operands. An unknown size may have to equal some known one."""
        shapes = [each.ir_type.shape for each in self.operands]
        unknowns = sum(each.count(UNKNOWN) for each in shapes)
        if unknowns:
            yield [[_standing_in(n, usual) for n in each.ir_type.sizes] for each in self.operands]
        candidates = [usual, *self._known_sizes()] if unknowns else [usual]
        uniform = ((size,) * unknowns for size in candidates)
        mixed = itertools.product(candidates, repeat=unknowns) if unknowns > 1 else ()
        for sizes in itertools.islice(itertools.chain(uniform, mixed), _MOST_ASSIGNMENTS):
            unused = iter(sizes)
            yield [[next(unused) if size == UNKNOWN else size for size in each] for each in shapes]

    def _known_sizes(self) -> list[int]:
        """The sizes that the op mentions, and their products, quotients and sums."""
        shapes = [each.ir_type.shape for each in self.operands]
        lists = [[*instances(x, int)] for x in self.template if isinstance(x, list | tuple)]
        tails = [each[at:] for each in shapes for at in range(len(each))]
        totals = [math.prod(n for n in each if n > 0) for each in (*tails, *lists)]
        quotients = {a // b for a in totals for b in totals if a % b == 0}
        sizes = {*map(int, instances([shapes, self.template], int)), *totals, *map(sum, lists)}
        found = sorted((each for each in sizes | quotients if each > 0), reverse=True)
        multiples = [a * b for a in found for b in instances(self.template, int) if b > 1]
        return list(dict.fromkeys([*found, *multiples, *_SMALL_SIZES]))

    def _run(self, shapes: list[list[int]], place: str) -> list[Outcome | None]:
        """The outcome with the first made-up contents that the kernel accepts, or nothing."""
        is_made_up = place == "cpu" or None in self.read.values()
        for fill in range(len(_FILLS) if is_made_up else 1):
            tensors = [self._tensor(at, shape, place, fill) for at, shape in enumerate(shapes)]
            named = zip(kinds_of(self.op), filled(self.template, tensors), strict=True)
            try:
                result = self.op.kernel(*(place if kind is Kind.DEVICE else x for kind, x in named))
            except Exception as error:
                self.error = self.error or error
                self.needs_data |= place == "meta" and _is_about_data(error)
                continue
            return [self._outcome(result, tensors)]
        return []

    def _tensor(self, at: int, shape: list[int], place: str, fill: int) -> torch.Tensor:
        value = self.operands[at]
        if (known := self.read.get(at)) is not None:
            tensor = torch.tensor(known, dtype=value.dtype.torch_type, device="cpu").view(shape)
        elif place == "cpu" or at in self.read:
            tensor = _FILLS[fill](math.prod(shape), at).to(value.dtype.torch_type).view(shape)
        else:
            tensor = value.ir_type.prototype(shape)
        # A copy, since a leaf cannot be written to.
        return tensor if value.stops_flow else tensor.requires_grad_().clone()

    def _outcome(self, result: Any, tensors: list[torch.Tensor]) -> Outcome | None:
        op = self.op
        written = [tensors[each] for each in written_positions(op, self.template)]
        if result is None or any(result is each for each in written):
            return Outcome()
        if tensors and result is tensors[0] and op.effect is not Effect.VIEW:
            return None
        results = list(instances(result, torch.Tensor))
        stops = tuple(not (each.requires_grad and torch.is_grad_enabled()) for each in results)
        container = (
            None if isinstance(result, torch.Tensor) else list if type(result) is list else tuple
        )
        types = tuple(map(TensorType.of, results))
        if op.effect is not Effect.VIEW:  # New memory is row-major, whatever the kernel's order.
            types = tuple(replace(each, layout=None) for each in types)
        return Outcome(types, stops, container, is_view=op.effect is Effect.VIEW)


# By the count of elements and the operand's position: ones, zeros, axes, and bounds that rise.
_FILLS = (
    lambda count, at: torch.ones(count, device="cpu"),
    lambda count, at: torch.zeros(count, device="cpu"),
    lambda count, at: torch.arange(count, device="cpu"),
    lambda count, at: torch.full((count,), 2 * at, device="cpu"),
)


def _is_plain(argument: Any) -> bool:
    if isinstance(argument, list | tuple):
        return all(map(_is_plain, argument))
    return isinstance(argument, _PLAIN)


def _is_about_data(error: Exception) -> bool:
    """PyTorch has no one class for an attempt to read a `meta` tensor."""
    return isinstance(error, NotImplementedError) or "meta" in str(error).lower()


def _may_be_attribute(value: Value) -> bool:
    type_ = value.ir_type
    is_short = type_.is_static and math.prod(type_.shape) <= _LONGEST_ATTRIBUTE
    return is_short and value.dtype.torch_type is not torch.bool


def _known(value: Value) -> tuple[int, ...] | None:
    """Its elements, if they are the same in every run."""
    elements: list[Any] = [None] if value.elements is None else list(value.elements.flat)
    return tuple(elements) if all(isinstance(each, int) for each in elements) else None


def _standing_in(size: Extent, usual: int) -> int:
    try:
        return max(evaluated(size, lambda symbol: usual), 0)
    except ZeroDivisionError:
        return usual
