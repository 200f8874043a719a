"""Result types. Most come from running the op's kernel on `meta` tensors, which hold no data.

An unknown size is replaced by stand-ins, and a result's size that varies with them is unknown too.
A kernel that reads data cannot run on `meta`, so it runs on small made-up CPU tensors instead.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from oarlock.compiler.type_rules import RULES
from oarlock.core.eager import explained
from oarlock.core.op import Effect, Op
from oarlock.core.spare_draws import SpareDraws
from oarlock.ir import builtin
from oarlock.ir.operation import Outcome, filled, instances, split, written_positions
from oarlock.ir.types import STAND_IN, UNKNOWN, Kind, TensorType
from oarlock.ir.value import Value

_MOST_CACHED = 20_000
_MOST_ASSIGNMENTS = 128
_PROBES, _ENOUGH_PROBES = 64, 12
# A longer operand is not a shape, and a larger number only stands for "to the end".
_MOST_BOUNDS, _FARTHEST = 16, 2**24
# A sparse gradient stays sparse through these.
_KEEP_SELECTED_ROWS = ("cast", "assign", "merge_selected_rows", "scale_gradient", "clamp_gradient")

_cache: dict[Any, Outcome | None] = {}


def infer(op: Op, args: Sequence[Any]) -> Outcome | None:
    """What `op` returns. None means that it returns its first argument itself."""
    if op.name in RULES and (outcome := RULES[op.name](*args)) is not None:
        return outcome
    template, operands = split(args)
    described = tuple((each._type, each._type.layout, each._stops) for each in operands)
    key = (op, repr(template), described, torch.is_grad_enabled())
    if key in _cache:
        return _cache[key]

    trials = _Trials(op, template, operands)
    try:
        outcome = trials.outcome()
    except Exception as error:
        raise explained(error, op, args) from None
    if outcome and op.name in _KEEP_SELECTED_ROWS and operands[0].is_selected_rows():
        outcome = outcome._replace(types=(replace(outcome.types[0], kind=Kind.SELECTED_ROWS),))
    if not trials.read_constants:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        _cache[key] = outcome
    return outcome


class _Trials:
    """Runs of one call's kernel on stand-ins. `error` is why the first failed run did."""

    def __init__(self, op: Op, template: Sequence[Any], operands: list[Value]) -> None:
        self.op, self.template, self.operands = op, template, operands
        self.unknowns = sum(each._type.shape.count(UNKNOWN) for each in operands)
        self.error: Exception | None = None
        self.read_constants = False

    def outcome(self) -> Outcome | None:
        if outcomes := self._on_meta():
            return _merged(outcomes)
        meta_error, self.error = self.error, None
        if outcomes := self._on_cpu():
            return _merged(outcomes, is_sure=len(outcomes) > 2)
        raise self.error or meta_error or ValueError("its result's shape cannot be worked out")

    def _on_meta(self) -> list[Outcome | None]:
        usual = [STAND_IN] * self.unknowns
        if found := self._try_sizes([usual]):
            # A size of 1 exposes a result that is cut short, as a slice is.
            others = [[2 * STAND_IN] * self.unknowns, [1] * self.unknowns]
            return found + self._try_sizes(others if self.unknowns else [])
        if not self.unknowns or "meta" in str(self.error).lower():
            return []
        # An unknown size must equal some known one. Find sizes that work, then see which are free.
        candidates = [STAND_IN, *self._known_sizes()]
        uniform = ([size] * self.unknowns for size in candidates)
        mixed = map(list, itertools.product(candidates, repeat=self.unknowns))
        for sizes in itertools.islice(itertools.chain(uniform, mixed), _MOST_ASSIGNMENTS):
            if self._try_sizes([sizes]):
                varied = itertools.product(*((2 * size, size) for size in sizes))
                return self._try_sizes([sizes, *itertools.islice(varied, _MOST_ASSIGNMENTS)])
        return []

    def _known_sizes(self) -> list[int]:
        """The sizes that the op mentions, and their products and quotients."""
        shapes = [each._type.shape for each in self.operands]
        lists = [each for each in self.template if isinstance(each, list | tuple)]
        sizes = {size for size in instances([shapes, self.template], int) if size is not True}
        totals = [
            torch.Size(n for n in instances(each, int) if n > 0).numel()
            for each in (*shapes, *lists)
        ]
        quotients = {a // b for a in totals for b in totals if a % b == 0}
        sums = {sum(instances(each, int)) for each in lists}
        return [
            size
            for size in sorted(sizes | quotients | sums | set(totals), reverse=True)
            if size > 0
        ]

    def _try_sizes(self, assignments: Sequence[Sequence[int]]) -> list[Outcome | None]:
        found: list[Outcome | None] = []
        for sizes in assignments:
            pairs = zip(self.operands, self._shapes(sizes), strict=True)
            found += self._run([value._type.prototype(shape) for value, shape in pairs], "meta")
        return found

    def _shapes(self, sizes: Sequence[int]) -> list[list[int]]:
        unused = iter(sizes)
        shapes = (each._type.shape for each in self.operands)
        return [[next(unused) if size == UNKNOWN else size for size in shape] for shape in shapes]

    def _on_cpu(self) -> list[Outcome | None]:
        found: list[Outcome | None] = []
        candidates = [12, 6, 24, *self._known_sizes()]
        uniform = itertools.cycle([size] * self.unknowns for size in candidates)
        # Made-up data, and a random op, must not disturb the user's random numbers, or warn.
        with SpareDraws(), warnings.catch_warnings(action="ignore"):
            for probe, sizes in zip(range(_PROBES), uniform, strict=False):
                if not (outcomes := self._probe(sizes, probe)):
                    continue
                if not found:
                    # Sizes that worked when equal may each be free. Some only work one at a time.
                    for at in range(self.unknowns):
                        outcomes += self._probe(
                            [*sizes[:at], 2 * sizes[at], *sizes[at + 1 :]], probe
                        )
                found += outcomes
                if len(found) >= _ENOUGH_PROBES + self.unknowns:
                    break
            return found + self._with_far_bounds()

    def _probe(self, sizes: Sequence[int], probe: int) -> list[Outcome | None]:
        return self._run(list(self._made_up(self._shapes(sizes), probe)), "cpu")

    def _with_far_bounds(self) -> list[Outcome | None]:
        """Trials in which the operands that may be sizes or bounds pass every number in sight.

        Small numbers alone would all agree on `x[10:n]`. The other operands, and so the results,
        are on `meta`, where a large size costs nothing.
        """
        first = 0 if "place" in self.op.parameters else 1
        bounds = {
            at
            for at, each in enumerate(self.operands)
            if at >= first
            and each._type.is_static
            and len(each.shape) <= 1
            and each.shape.numel() <= _MOST_BOUNDS
            and (first == 0 or not each.dtype.is_floating_point)
        }
        if not bounds:
            return []
        shapes = self._shapes([STAND_IN] * self.unknowns)
        numbers = (
            abs(each) for kind in (int, float) for each in instances([shapes, self.template], kind)
        )
        far = 2 * int(max((each for each in numbers if each < _FARTHEST), default=0)) + 7
        found: list[Outcome | None] = []
        for start, rise in ((far, 0), (far, far), (-far, 0), (-far, -far), (-1, 0)):
            tensors = [
                self._filled(value, shape, start + rise * at)
                if at in bounds
                else value._type.prototype(shape)
                for at, (value, shape) in enumerate(zip(self.operands, shapes, strict=True))
            ]
            found += self._run(tensors, "meta")
        return found

    def _made_up(self, shapes: list[list[int]], probe: int) -> Iterator[torch.Tensor]:
        """All zeros, all ones, numbers that rise as bounds do, then small random integers."""
        for position, (value, shape) in enumerate(zip(self.operands, shapes, strict=True)):
            fills = (0, 1, position, 2 * position)
            fill = fills[probe] if probe < len(fills) else torch.randint(2 + probe % 4, shape)
            yield self._filled(value, shape, fill)

    def _filled(self, value: Value, shape: list[int], fill: torch.Tensor | int) -> torch.Tensor:
        """A CPU tensor for `value`, which holds `fill` unless the value is a constant."""
        if value._is_defined_by(builtin.CONSTANT):
            self.read_constants = True
            return value._maker.arguments()[0].data.cpu().clone()
        return torch.as_tensor(fill).expand(shape).to(value.dtype._torch, copy=True).contiguous()

    def _run(self, tensors: list[torch.Tensor], place: str) -> list[Outcome | None]:
        """The outcome of one trial, or nothing if the kernel refuses it."""
        op = self.op
        tensors = [
            # A copy, since a leaf cannot be written to.
            tensor if value._stops else tensor.requires_grad_().clone()
            for tensor, value in zip(tensors, self.operands, strict=True)
        ]
        named = zip(op.parameters, filled(self.template, tensors), strict=True)
        try:
            result = op.kernel(*(place if name == "place" else each for name, each in named))
        except Exception as error:
            self.error = self.error or error
            return []
        written = [tensors[each] for each in written_positions(op, self.template)]
        if result is None or any(result is each for each in written):
            return [Outcome()]
        if tensors and result is tensors[0] and op.effect is not Effect.VIEW:
            return [None]
        results = list(instances(result, torch.Tensor))
        types = tuple(TensorType.of(each) for each in results)
        stops = tuple(not (each.requires_grad and torch.is_grad_enabled()) for each in results)
        return [Outcome(types, stops, _container_of(result), is_view=op.effect is Effect.VIEW)]


def _container_of(result: Any) -> type | None:
    if isinstance(result, torch.Tensor):
        return None
    return list if type(result) is list else tuple


def _merged(outcomes: list[Outcome | None], is_sure: bool = True) -> Outcome | None:
    """The first outcome, with unknown sizes wherever another of the same ranks differs."""
    known = [each for each in outcomes if each is not None]
    if not known:
        return None
    first, *others = known
    types = first.types
    for other in others:
        if len(other.types) != len(types):
            raise ValueError("the number of its results depends on a size that is not known yet")
        if [len(each.shape) for each in other.types] == [len(each.shape) for each in types]:
            types = tuple(a.covering(b.shape) for a, b in zip(types, other.types, strict=True))
    if not is_sure:
        types = tuple(each.covering([UNKNOWN] * len(each.shape)) for each in types)
    return first._replace(types=types)
