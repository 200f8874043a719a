"""`Optimizer._param_groups`: the groups as Paddle code reads them, and writes to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from oarlock.core.errors import warn
from oarlock.optimizer.checks import Check
from oarlock.optimizer.groups import Group, read_members


def _refuse(*args: Any) -> NoReturn:
    raise TypeError("_param_groups takes new groups by append, and a group's options by assignment")


class GroupView(dict[str, Any]):
    """A group's entries, over the optimizer's defaults. An option set here takes effect."""

    def __init__(
        self, group: Group, defaults: Mapping[str, Any], checks: Mapping[str, Check]
    ) -> None:
        super().__init__({"params": group.parameters, **defaults, **(group.entries or {})})
        self._group, self._checks = group, checks

    def __setitem__(self, key: str, value: Any) -> None:
        group = self._group
        assert group.entries is not None
        if key == "params":
            group.parameters[:] = read_members(value)
            return
        if key in ("learning_rate", "lr"):
            # Code that writes a rate here also sets it for real, so a multiplier would square it.
            warn(f"as in Paddle, setting a group's {key!r} changes no rate: use set_lr")
        elif key in self._checks:
            group.options[key] = self._checks[key](key, value)
        group.entries[key] = value
        super().__setitem__(key, value)

    def update(self, *args: Any, **entries: Any) -> None:
        for key, value in dict(*args, **entries).items():
            self[key] = value

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    __delitem__ = __ior__ = clear = pop = popitem = _refuse


class GroupViews(list[Any]):
    """The groups of one optimizer, which takes on any that is appended."""

    def __init__(self, views: Iterable[GroupView], add: Callable[[Any], None]) -> None:
        super().__init__(views)
        self._add = add

    def append(self, group: Any) -> None:
        self._add(group)
        super().append(group)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    __setitem__ = __delitem__ = __iadd__ = clear = extend = insert = pop = remove = _refuse
