"""The lines of a checkpoint's manifest, and how they read under this process's generated names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oarlock.core.provenance import Paths, Provenance, provenance_of
from oarlock.core.storage_scale import SCALE_SUFFIX
from oarlock.distributed.entries import KeyPath
from oarlock.optimizer.state import BLOCK_SCALES_SUFFIX
from oarlock.optimizer.state_dicts.renaming import present_names, renamed
from oarlock.optimizer.state_dicts.writing import MASTER_TABLES


class Line(NamedTuple):
    """A tensor's description, or else a plain value."""

    path: KeyPath
    dtype: str | None
    shape: tuple[int, ...]
    # For a tensor, its name if it has one.
    value: Any
    provenance: Provenance = Provenance()


def with_present_names(manifest: Sequence[Line], live: Mapping[KeyPath, Any]) -> list[Line]:
    """The manifest as if its layers had been built in the present order.

    State is read in place, by keys that are made of generated names.
    """
    weights = [
        (line.provenance.name or line.value, provenance_of(live[line.path]).name)
        for line in manifest
        if line.dtype and line.path in live
    ]
    lines, all_names = list(manifest), dict[str, str]()
    for prefix, present in _state_dicts_in(live).items():
        inside = [at for at, x in enumerate(manifest) if x.path[: len(prefix)] == prefix]
        saved = next(filter(None, (manifest[at].provenance.paths for at in inside)), None)
        names = {old: new for old, new in weights if old and new and new in present}
        if not (len(set(names.values())) == len(names) and names.keys() >= set(saved or ())):
            names = present_names(saved, present)
        all_names |= names
        for at in inside if names else ():
            path = (*prefix, *renamed(manifest[at].path[len(prefix) :], names))
            if path != manifest[at].path or manifest[at].provenance.paths is not None:
                lines[at] = lines[at]._replace(
                    path=path, provenance=Provenance(None, path[-1], present)
                )
    for at, line in enumerate(lines):
        if line.dtype and line.provenance.paths is None:
            name = line.provenance.name or line.value
            lines[at] = line._replace(provenance=Provenance(all_names.get(name, name)))
    return lines if len({line.path for line in lines}) == len(lines) else list(manifest)


def in_other_formats(manifest: Sequence[Line], live: Mapping[KeyPath, Any]) -> list[KeyPath]:
    """The optimizers' dicts whose moments were saved with other scales, so fit no live tensor."""
    saved = {line.path for line in manifest}

    def differs(path: KeyPath) -> bool:
        *prefix, key = path
        scales = [(*prefix, f"{key}{each}") for each in (SCALE_SUFFIX, BLOCK_SCALES_SUFFIX)]
        return path in saved and any((each in saved) != (each in live) for each in scales)

    return [
        prefix
        for prefix in _state_dicts_in(live)
        if any(differs(path) for path in live if path[:-1] == prefix)
    ]


def _state_dicts_in(live: Mapping[KeyPath, Any]) -> dict[KeyPath, Paths]:
    """The keys that lead to each optimizer's dict, and the paths of its parameters."""
    found = {}
    for path, value in live.items():
        if (paths := provenance_of(value).paths) is not None:
            is_master = len(path) > 1 and path[-2] in MASTER_TABLES.values()
            found[path[: -2 if is_master else -1]] = paths
    return found
