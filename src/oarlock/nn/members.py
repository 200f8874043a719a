"""The dictionaries in which a layer keeps its parameters, sublayers, buffers and hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from oarlock.core.tensor import Tensor

_edition = 0


def edition() -> int:
    """A number that changes whenever any layer gains or loses a parameter or a sublayer."""
    return _edition


def _note_edit(member: object) -> None:
    global _edition
    _edition += type(member) is not Tensor  # A buffer may be replaced at every step.


class Members(dict[str, Any], MutableMapping[str, Any]):
    """A dict whose entries are also plain attributes of its owner.

    So `self.weight` costs what any attribute does, and stays right when code edits `_parameters`
    or `_sub_layers` directly. An entry never hides a method or an ordinary attribute.
    """

    def __init__(self, owner: object) -> None:
        # A strong reference would leave a dropped model's memory to the cycle collector.
        self._owner = weakref.ref(owner)
        self._mirrored: set[str] = set()

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        _note_edit(member)
        owner = self._owner()
        if owner is None or callable(getattr(type(owner), name, None)):
            return
        if name in self._mirrored or name not in vars(owner):
            vars(owner)[name] = member
            self._mirrored.add(name)

    def __delitem__(self, name: str) -> None:
        _note_edit(super().pop(name))
        owner = self._owner()
        if owner is not None and name in self._mirrored:
            vars(owner).pop(name, None)
            self._mirrored.remove(name)

    # Unlike dict's own, these go through the two methods above.
    clear: Any = MutableMapping.clear
    pop: Any = MutableMapping.pop
    popitem: Any = MutableMapping.popitem
    setdefault: Any = MutableMapping.setdefault
    update: Any = MutableMapping.update

    def find_mirrors(self) -> None:
        """For after its entries and its owner's attributes were put back behind its back."""
        table = vars(self._owner())
        self._mirrored = {name for name, each in self.items() if table.get(name, self) is each}

    def replace(self, members: Any) -> None:
        """Makes a mapping, or pairs, the whole contents."""
        members = dict(members)
        self.clear()
        self.update(members)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


@dataclass(frozen=True, eq=False)
class HookKey:
    """Identifies one registration of a hook, and says how to call it."""

    with_kwargs: bool = False
    always_call: bool = False


Hooks: TypeAlias = dict[HookKey, Callable[..., Any]]


class HookRemoveHelper:
    """What registering a hook on a layer returns."""

    def __init__(self, hooks: Hooks, key: HookKey) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> None:
        """Unregisters the hook. A second call does nothing."""
        self._hooks.pop(self._key, None)


def add_hook(
    hooks: Hooks, key: HookKey, hook: Callable[..., Any], prepend: bool = False
) -> HookRemoveHelper:
    """Puts `hook` last or, with `prepend`, first. `hooks` stays the dict that handles refer to."""
    if not callable(hook):
        raise TypeError(f"a hook must be callable, got {type(hook).__name__}")
    ordered = {key: hook} | hooks if prepend else hooks | {key: hook}
    hooks.clear()
    hooks.update(ordered)
    return HookRemoveHelper(hooks, key)
