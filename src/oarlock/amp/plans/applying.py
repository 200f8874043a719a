"""The precision policy under a plan. It decides at the door, so all three modes get it alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from oarlock.amp.plans.plan import PrecisionPlan
from oarlock.amp.plans.sites import Site
from oarlock.amp.plans.statements import running_statement
from oarlock.core.dtypes import HALF_TYPES, dtype_label
from oarlock.core.errors import warn
from oarlock.core.op import Op
from oarlock.core.precision import (
    CALLERS_PRECISION,
    Policy,
    Uncast,
    can_keep_in_float32,
    in_float32,
)
from oarlock.core.running_layer import Stack, running_stack
from oarlock.nn import Layer


def checked_plan(
    plan: Any, level: str, half: torch.dtype, float8: str | None = None
) -> PrecisionPlan:
    """`plan`, if it is one and was made for these settings."""
    if not isinstance(plan, PrecisionPlan):
        raise TypeError(
            "plan must be a report's plan, or come from PrecisionPlan.load(path), "
            f"got {type(plan).__name__}"
        )
    if (plan.level, plan.dtype) != (level, dtype_label(half)):
        raise plan._misfit(
            f"it is for level={plan.level!r}, dtype={plan.dtype!r}, "
            f"and this call has level={level!r}, dtype={dtype_label(half)!r}"
        )
    if float8 and plan.float8 not in (None, float8):
        raise plan._misfit(f"it is for float8={plan.float8!r}, and this call has {float8!r}")
    return plan


def bind_among(plan: PrecisionPlan, models: Sequence[Layer]) -> list[Layer]:
    """The models that the plan fits, of which there must be one. One may be inside a wrapper."""
    layers = [each for model in models for each in model.sublayers(include_self=True)]
    given = ", ".join(repr(type(each).__name__) for each in models)
    error = plan._misfit(f"it is for the class {plan.model!r}, and the model is {given}")
    fitted: list[Layer] = []
    inside: set[Layer] = set()
    for layer in layers:
        if type(layer).__name__ == plan.model and layer not in inside:
            inside.update(layer.sublayers())
            try:
                plan._bind(layer)
                fitted.append(layer)
            except ValueError as misfit:
                error = misfit
    if not fitted:
        raise error
    return fitted


@dataclass
class _Block:
    """What has run in one `auto_cast` block."""

    has_met_model: bool = False
    strangers: dict[Layer, ValueError] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PlannedPolicy(Policy):
    """There is one for each entry to a block. They compare equal, so they share recordings."""

    plan: PrecisionPlan
    _block: _Block = field(default_factory=_Block, compare=False, repr=False)

    @staticmethod
    def over(policy: Policy, plan: PrecisionPlan) -> PlannedPolicy:
        return PlannedPolicy(**vars(policy), plan=plan)

    def cast(self, op: Op, args: Sequence[Any]) -> Sequence[Any]:
        return in_float32(op, args) if self._is_at_a_site(op) else super().cast(op, args)

    def runs_in_half(self, op: Op, args: Sequence[Any]) -> bool:
        return not self._is_at_a_site(op) and super().runs_in_half(op, args)

    def plans_float8_for(self, layer: Any) -> bool | None:
        return self.plan._wants_float8_for(layer)

    def _is_at_a_site(self, op: Op) -> bool:
        sites = self._sites.get(op)
        if sites is None:
            named = [each for each in self.plan.sites if each.op in (None, op.name)]
            sites = self._sites[op] = named if can_keep_in_float32(op) else []
        if sites or not self._block.has_met_model:
            stack = running_stack()
            path = self._path_of(stack)
            return any(_is_at(site, path, stack) for site in sites)
        return False

    @functools.cached_property
    def _sites(self) -> dict[Op, list[Site]]:
        return {}

    def _path_of(self, stack: Stack) -> str | None:
        """That of the model's innermost running layer."""
        members = self.plan._members
        if stack.layers and not any(each in members for each in stack.layers):
            self._look_for_model(stack.layers[-1])
        for layer in stack.layers:
            if layer in members:
                path, model = members[layer]
                if not self._block.has_met_model:
                    self._check_dtypes(None if model is None else model())
                    self._block.has_met_model = True
                return path
        return None

    def _look_for_model(self, outermost: Layer) -> None:
        if outermost not in self._block.strangers:
            try:
                bind_among(self.plan, [outermost])
            except ValueError as misfit:
                self._block.strangers[outermost] = misfit

    def _check_dtypes(self, model: Layer | None) -> None:
        for path, tensor in ({} if model is None else self.plan._tensors_of(model)).items():
            if tensor.dtype.torch_type in HALF_TYPES:
                raise self.plan._misfit(
                    f"it keeps {path} in float32, but that is {tensor.dtype.label}. "
                    "Pass the plan to decorate too"
                )

    def check_block(self) -> None:
        """Raises if the block ran some other model, and not the plan's."""
        for layer, misfit in self._block.strangers.items():
            if not self._block.has_met_model and layer.parameters():
                misfit.add_note("To run only parts of a model, first pass it to decorate(plan=).")
                raise misfit


@dataclass(frozen=True, kw_only=True)
class _SitesAlone(PlannedPolicy, Uncast):
    """Outside `auto_cast`, half weights and half inputs still meet in half."""

    is_exported: bool

    def leaves_to_caller(self) -> bool:
        if not self.is_exported:
            return False
        path = self._path_of(stack := running_stack())
        return not any(_is_at(site, path, stack) for site in self.plan.sites)


@dataclass(frozen=True)
class LayersPlan:
    """What `decorate` leaves on each layer of a planned model. A copy of the layer keeps it."""

    plan: PrecisionPlan
    path: str

    def policy_for(self, layer: Layer, policy: Policy | None) -> Policy | None:
        """The policy for a call of `layer` that is made under `policy`."""
        if layer not in self.plan._members:
            self.plan._members[layer] = self.path, None
        if policy is None or policy is CALLERS_PRECISION:
            return _SitesAlone("O0", torch.float32, plan=self.plan, is_exported=policy is not None)
        if type(policy) is not Policy:  # It has a plan already, or is a diagnosis's.
            return policy
        if any(each.layer is None for each in self.plan.sites):
            warn("the model's plan has sites outside the model: give it to auto_cast too")
        return PlannedPolicy.over(policy, self.plan)


def _is_at(site: Site, path: str | None, stack: Stack) -> bool:
    if site.code is None:
        return site.covers(path)
    # A method that is called directly, such as `model.forward`, runs outside every layer's call.
    is_near = None in (path, site.layer) or site.covers(path)
    return is_near and site.code == running_statement(stack.frame)
