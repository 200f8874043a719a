"""Reads an optimizer's `parameters` argument into groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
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
    # All but `params` of the dict that the user gave, unchecked. None for a plain list.
    entries: dict[str, Any] | None = None

    def rate_multiplier(self, parameter: Tensor) -> float:
        """What the optimizer's rate is multiplied by for this parameter."""
        own = _own_multiplier(parameter)
        is_replaced = self.replaced_multipliers.get(parameter) == own
        return self.options.get("learning_rate", 1.0) if is_replaced else own


def _own_multiplier(parameter: Tensor) -> float:
    return getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)


def read_groups(
    parameters: Parameters | None, checks: Mapping[str, Check], earlier: Sequence[Group] = ()
) -> list[Group]:
    """`earlier` and the new groups, with each parameter once. `checks` has a group's options."""
    if parameters is None:
        raise ValueError("the optimizer needs `parameters`, such as model.parameters()")
    if isinstance(parameters, set | frozenset):
        # A set's own order would differ among ranks and runs.
        parameters = sorted(read_members(parameters), key=lambda each: each.name)
    if isinstance(parameters, Tensor | Mapping):
        raise TypeError(
            f"parameters must be a list of tensors or of dicts, got a {type(parameters).__name__}"
        )
    items: list[Any] = list(parameters)
    if any(isinstance(each, Mapping) for each in items):
        groups = [*earlier, *(_read_group(each, checks) for each in items)]
    else:
        groups = [*earlier, Group(read_members(items), {})]

    check_each_once(groups)
    if not any(group.parameters for group in groups):
        raise ValueError("the optimizer was given no parameters")
    return groups


def check_each_once(groups: Iterable[Group]) -> None:
    """Or else a step would update a parameter twice."""
    seen: set[int] = set()
    for group in groups:
        for parameter in group.parameters:
            if id(parameter) in seen:
                raise ValueError(f"the parameter {parameter.name} is in more than one group")
            seen.add(id(parameter))


def read_members(params: Any) -> list[Tensor]:
    """A group's parameters, each once."""
    members = [params] if isinstance(params, Tensor) else list(params)
    for member in members:
        if not isinstance(member, Tensor):
            raise TypeError(f"an optimizer trains tensors, got a {type(member).__name__}")
        if not member.is_leaf:
            warn(f"{member.name} is computed from other tensors, so it is not trained")
    return list({id(each): each for each in members if each.is_leaf}.values())


def _read_group(group: Any, checks: Mapping[str, Check]) -> Group:
    if not isinstance(group, Mapping) or "params" not in group:
        raise ValueError("each parameter group must be a dict with the key 'params'")
    members = read_members(group["params"])
    if unknown := [key for key in group if key not in (*checks, "params", "name")]:
        warn(f"{unknown} in a parameter group has no effect; a group can set {list(checks)}")
    options = {key: checks[key](key, value) for key, value in group.items() if key in checks}
    entries = {key: value for key, value in group.items() if key != "params"}
    return Group(members, options, {each: _own_multiplier(each) for each in members}, entries)
