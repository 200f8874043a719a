"""Reads an optimizer's `parameters` argument into groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.optimizer.checks import Check

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Group:
    """Parameters, and the options in which they differ from the optimizer."""

    parameters: list[Tensor]
    options: dict[str, Any]
    # As in Paddle, a group's multiplier replaces those that its parameters had, even if it gives
    # none. These are what they had, so that a later change is still honoured.
    replaced_multipliers: dict[Tensor, float] = field(default_factory=dict)

    def rate_multiplier(self, parameter: Tensor) -> float:
        """What the optimizer's rate is multiplied by for this parameter."""
        own = _own_multiplier(parameter)
        is_replaced = self.replaced_multipliers.get(parameter) == own
        return self.options.get("learning_rate", 1.0) if is_replaced else own


def _own_multiplier(parameter: Tensor) -> float:
    return getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)


def read_groups(parameters: Parameters | None, checks: Mapping[str, Check]) -> list[Group]:
    """The groups, with each parameter once. `checks` has the options that a group may set."""
    if parameters is None:
        raise ValueError("the optimizer needs `parameters`, such as model.parameters()")
    if isinstance(parameters, Tensor | Mapping | set | frozenset):
        raise TypeError(
            f"parameters must be a list of tensors or of dicts, got a {type(parameters).__name__}"
        )
    items: list[Any] = list(parameters)
    if any(isinstance(each, Mapping) for each in items):
        groups = [_read_group(each, checks) for each in items]
        for group in groups:
            group.replaced_multipliers.update({p: _own_multiplier(p) for p in group.parameters})
    else:
        groups = [_read_group({"params": items}, checks)]

    seen: set[int] = set()
    for parameter in (each for group in groups for each in group.parameters):
        if id(parameter) in seen:
            raise ValueError(f"the parameter {parameter.name} is in more than one group")
        seen.add(id(parameter))
    if not seen:
        raise ValueError("the optimizer was given no parameters")
    return groups


def _read_group(group: Any, checks: Mapping[str, Check]) -> Group:
    if not isinstance(group, Mapping) or "params" not in group:
        raise ValueError("each parameter group must be a dict with the key 'params'")
    members = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
    for member in members:
        if not isinstance(member, Tensor):
            raise TypeError(f"an optimizer trains tensors, got a {type(member).__name__}")
        if not member.is_leaf:
            raise ValueError(f"{member.name} is computed from other tensors, so cannot be trained")
    if unknown := [key for key in group if key not in (*checks, "params", "name")]:
        warn(f"{unknown} in a parameter group has no effect; a group can set {list(checks)}")
    options = {key: checks[key](key, value) for key, value in group.items() if key in checks}
    return Group(list({id(each): each for each in members}.values()), options)
