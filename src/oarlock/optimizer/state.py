"""An optimizer's memory of each parameter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from oarlock import ops
from oarlock.core import dtypes, names
from oarlock.core.access import master_of, unwrap
from oarlock.core.dispatch import active_mode
from oarlock.core.storage_scale import SCALE_SUFFIX, UNSCALED, attach_scale
from oarlock.core.tensor import Tensor
from oarlock.kernels.moment_formats import Array, slot_arrays
from oarlock.kernels.rules import RULES, Rule
from oarlock.optimizer.masters import format_of, master_name

BLOCK_SCALES_SUFFIX, SEED = ".BLOCK_SCALES", "rounding_seed"


class Blueprint(NamedTuple):
    """What a parameter's state is made of, and the numbers that it starts from."""

    rule_name: str
    moments: str
    by_rows: bool
    first_slot_values: Sequence[float]
    first_counters: Sequence[float]
    first_seed: int | None
    history_length: int = 1

    @property
    def rule(self) -> Rule:
        return RULES[self.rule_name]

    def arrays(self, parameter: Tensor) -> Sequence[Array]:
        """What holds each slot: its values, then any scales."""
        arrays = slot_arrays(self.moments, tuple(parameter.shape), self.by_rows)
        if self.moments == "float32":
            return [arrays[0]._replace(dtype=arithmetic_type(parameter))]
        return arrays


class ParameterState(NamedTuple):
    """In the order of the rule's `slots` and `counters`."""

    parameter: Tensor
    blueprint: Blueprint
    slots: list[Tensor]
    scales: list[Tensor]
    counters: list[Tensor]
    seed: Tensor | None

    def by_name(self) -> dict[str, Tensor]:
        rule = self.blueprint.rule
        return dict(zip(rule.slots + rule.counters, self.slots + self.counters, strict=True))

    def tensors(self) -> list[Tensor]:
        return self.slots + self.scales + self.counters + ([] if self.seed is None else [self.seed])


def arithmetic_type(parameter: Tensor) -> torch.dtype:
    return torch.float64 if parameter.dtype is dtypes.float64 else torch.float32


class State:
    """State by parameter. Names and `==` cannot tell parameters apart, so identity does."""

    def __init__(self, states: Sequence[ParameterState] = ()) -> None:
        self._by_id: dict[int, ParameterState] = {}
        for each in states:
            self._add(each)

    def __bool__(self) -> bool:
        return bool(self._by_id)

    def __iter__(self) -> Iterator[ParameterState]:
        return iter(self._by_id.values())

    def __reduce__(self) -> tuple[type, tuple[list[ParameterState]]]:
        return State, (list(self),)

    def find(self, parameter: Tensor) -> ParameterState | None:
        return self._by_id.get(id(parameter))

    def make(self, parameter: Tensor, blueprint: Blueprint) -> ParameterState:
        """Allocates a parameter's state through the active mode, and remembers it."""
        if not parameter.dtype.is_floating_point:
            raise TypeError(f"{parameter.name} is {parameter.dtype}, which cannot be trained")
        mode, rule, stem = active_mode(), blueprint.rule, key_stem(parameter)
        values, *scaling = blueprint.arrays(parameter)
        is_whole = blueprint.moments == "float16"
        suffix, first_scale = (SCALE_SUFFIX, UNSCALED) if is_whole else (BLOCK_SCALES_SUFFIX, 0)

        def filled(name: str, array: Array, value: float) -> Tensor:
            contents = ops.full(list(array.shape), value, array.dtype, device=parameter.place)
            return mode.state(contents, name)

        def named(part: str) -> str:
            return names.generate(f"{stem}_{part}")

        with mode.setup(parameter):
            shapes = rule.slot_shapes(values.shape, blueprint.history_length)
            slots = [
                filled(named(each), values._replace(shape=shapes[each]), value)
                for each, value in zip(rule.slots, blueprint.first_slot_values, strict=True)
            ]
            counter = Array((1,), torch.int64 if rule.histories else arithmetic_type(parameter))
            scales = [filled(x.name + suffix, each, first_scale) for x in slots for each in scaling]
            counters = [
                filled(named(each), counter, value)
                for each, value in zip(rule.counters, blueprint.first_counters, strict=True)
            ]
            seed = None
            if blueprint.first_seed is not None:
                seed = filled(named(SEED), Array((1,), torch.int32), blueprint.first_seed)
        return self._add(ParameterState(parameter, blueprint, slots, scales, counters, seed))

    def _add(self, state: ParameterState) -> ParameterState:
        if state.blueprint.moments == "float16":
            for slot, scale in zip(state.slots, state.scales, strict=True):
                attach_scale(unwrap(slot), unwrap(scale))
        self._by_id[id(state.parameter)] = state
        return state


def key_stem(parameter: Tensor) -> str:
    """What the names of a parameter's state start with, in Paddle."""
    has_float32_master = (
        master_of(parameter) is not None and format_of(master_of(parameter)) == "float32"
    )
    return master_name(parameter, "float32") if has_float32_master else parameter.name
