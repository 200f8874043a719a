"""Saved state under the present names, for a loader that has to go by key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oarlock.core.provenance import Paths
from oarlock.optimizer.state_dicts.writing import FORMATS, SCHEDULER


def present_names(saved: Paths | None, present: Paths | None) -> dict[str, str]:
    """By each saved name, the name at its path now. Empty unless that leaves all names distinct."""
    at = {path: name for name, path in (present or {}).items()}
    if not saved or not at or not all(path in at for path in saved.values() if path):
        return {}
    names = {name: at[path] if path else name for name, path in saved.items()}
    return names if len(set(names.values())) == len(names) and any(saved.values()) else {}


def renamed(keys: tuple[Any, ...], names: Mapping[str, str]) -> tuple[Any, ...]:
    """The keys that lead to an entry of a state dict, with the names in them replaced."""
    match keys:
        case (key,) if key != SCHEDULER:
            return (_renamed_key(key, names),)
        case (table, "moments", name, field) if table == FORMATS:
            return table, "moments", names.get(name, name), field
        case (table, name) if table not in (FORMATS, SCHEDULER):
            return table, names.get(name, name)
    return keys


def _renamed_key(key: Any, names: Mapping[str, str]) -> Any:
    """A key is a name, an underscore and more. One name may start with another."""
    stem = key if isinstance(key, str) else ""
    while stem and stem not in names:
        stem = stem.rpartition("_")[0]
    return names[stem] + key[len(stem) :] if stem else key
