"""Checkpoints that all ranks write together, and that load at any world size.

A folder holds numbered checkpoints. Each is a folder of tensors and a manifest that names it. The
manifest is written last, and atomically, so a checkpoint either is whole or does not exist.
"""

from __future__ import annotations

import os
import pickle
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from oarlock.checkpoint import load, save
from oarlock.checkpoint.pickling import refusal_of
from oarlock.checkpoint.sharded_weights import ShardedWeight
from oarlock.core.access import given_name, read_contents, set_given_name, unwrap
from oarlock.core.dtypes import dtype_label, torch_dtype
from oarlock.core.errors import checked_integer
from oarlock.core.parameter import Parameter
from oarlock.core.processes import Group, checked_group
from oarlock.core.provenance import (
    Provenance,
    from_rows,
    note_weights,
    provenance_of,
    set_provenance,
    to_rows,
)
from oarlock.core.spread import viewed_weight
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed import entries, paddles_checkpoints
from oarlock.distributed.checks import position_of, require_eager
from oarlock.distributed.entries import Extent, KeyPath, label
from oarlock.distributed.manifests import Line, in_other_formats, with_present_names
from oarlock.distributed.objects import from_everyone, together
from oarlock.distributed.unmarked_parts import refuse_unmarked_parts

FORMAT_VERSION = 1
_MANIFEST = re.compile(r"(\d+)\.manifest")
_TENSORS = re.compile(r"(\d+)\.[0-9a-f]{12}\.tensors")


def save_state_dict(
    state_dict: Mapping[Any, Any],
    path: str | os.PathLike[str],
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    async_save: bool = False,
    safetensors: bool = False,
    save_replicas: bool = False,
) -> None:
    """Saves nested dicts of tensors and plain values, in a folder that all ranks can reach.

    Every rank of the group must call it, and any other does nothing. Each writes its part of a
    sharded optimizer's state. Of anything else that several ranks have, the first one's is saved.
    `unique_id` numbers the checkpoint, by default after the folder's latest. A dict of
    `ShardedWeight`s is saved in Paddle's layout, and as in Paddle by default replaces the latest.
    """
    from oarlock.distributed.chunks import Chunk, write_chunks

    _refuse(async_save=async_save, safetensors=safetensors, save_replicas=save_replicas)
    group, folder = _checked(state_dict, process_group, unique_id), Path(path)
    if not group.is_member():
        return
    if all(from_everyone(all(isinstance(x, ShardedWeight) for x in state_dict.values()), group)):
        number = _next_number(folder) if unique_id is None else unique_id
        number = paddles_checkpoints.write(state_dict, folder, number, group)
        # Trainers save twice into one folder, and count on finding one checkpoint there.
        with together(group):
            if unique_id is None and group.rank == 0:
                paddles_checkpoints.replace_previous(folder, number)
        return
    coordinator = position_of("coordinator_rank", coordinator_rank or group.ranks[0], group)
    with together(group):
        values, extents = entries.parts_in(state_dict)
        for at in [at for at, x in values.items() if _is_nothing_of(x, extents[at])]:
            extents[at] = extents[at]._replace(offsets=())
        own = {at: (_described(at, values[at], extents[at]), extents[at]) for at in values}
        folder.mkdir(parents=True, exist_ok=True)
        number = _next_number(folder) if unique_id is None else unique_id
    proposal = number, uuid.uuid4().hex[:12]
    proposals, tables = zip(*from_everyone((proposal, own), group), strict=True)
    number, mark = proposals[coordinator]
    manifest, tensors = _manifest_of(tables), folder / f"{number}.{mark}.tensors"
    refuse_unmarked_parts(state_dict, group)

    chunks = {}
    for index, (at, dtype, *_) in enumerate(manifest):
        is_first = not any(x.get(at) and x[at][1] == extents.get(at) for x in tables[: group.rank])
        if dtype and at in own and is_first and not _is_nothing_of(values[at], extents[at]):
            chunks[str(index)] = Chunk(unwrap(values[at]).detach(), *extents[at][1:])
    write_chunks(chunks, tensors, group)
    with together(group):
        if group.rank == coordinator:
            _commit(folder, number, tensors.name, manifest)


def _is_nothing_of(value: Any, extent: Extent) -> bool:
    """Whether it is a sharded weight of which this rank has no rows."""
    return isinstance(value, Tensor) and value.size == 0 and tuple(value.shape) != extent.shape


def _refuse(**options: Any) -> None:
    if given := [name for name, value in options.items() if value]:
        raise NotImplementedError(f"{given[0]} is not supported")


def _checked(state_dict: Any, process_group: Group | None, unique_id: int | None) -> Group:
    require_eager("using a checkpoint")
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must be a dict, got {type(state_dict).__name__}")
    if unique_id is not None:
        checked_integer("unique_id", unique_id, at_least=0)
    return checked_group(process_group)


def _numbers_in(folder: Path) -> list[int]:
    matches = (_MANIFEST.fullmatch(each.name) for each in folder.glob("*.manifest"))
    return [int(each[1]) for each in matches if each]


def _next_number(folder: Path) -> int:
    return max(_numbers_in(folder) + paddles_checkpoints.numbers_in(folder), default=-1) + 1


def _described(path: KeyPath, value: Any, extent: Extent) -> Line:
    if isinstance(value, Tensor) and value.is_dense():
        dtype = dtype_label(read_contents(value).dtype)
        return Line(path, dtype, extent.shape, given_name(value), provenance_of(value))
    try:
        can_load = refusal_of(pickle.dumps((path, value), 4)) is None
    except Exception:
        can_load = False
    if not can_load:
        raise TypeError(
            f"cannot save {label(path)}, a {type(value).__name__}: a checkpoint holds dense "
            "tensors in dicts, and the values that `load` restores"
        )
    return Line(path, None, (), value)


def _manifest_of(tables: Sequence[Mapping[KeyPath, tuple[Line, Extent]]]) -> list[Line]:
    merged: dict[KeyPath, tuple[Line, Extent]] = {}
    for table in tables:
        for path, (saved, extent) in table.items():
            first, its_extent = merged.setdefault(path, (saved, extent))
            if first.provenance.offsets != saved.provenance.offsets and its_extent == extent:
                raise ValueError(
                    f"the ranks have different parts of {label(path)}, but nothing says of what: "
                    f"save live weights, and keep a sharded optimizer's entry {entries.SHARD!r}"
                )
            if first[:3] != saved[:3]:
                raise ValueError(f"the ranks differ in the shape or dtype of {label(path)}")
    order = entries.in_order({path: extent for path, (_, extent) in merged.items()})
    return [merged[path][0] for path in order]


def _commit(folder: Path, number: int, tensors: str, manifest: Sequence[Line]) -> None:
    contents = {
        "version": FORMAT_VERSION,
        "tensors": tensors,
        "entries": [each[:-1] for each in manifest],
        "provenance v1": to_rows(each.provenance for each in manifest),
    }
    save(contents, folder / f"{number}.manifest")
    # What this one replaced, or what a save that was killed left.
    for each in folder.glob(f"{number}.*.tensors"):
        if each.name != tensors and _TENSORS.fullmatch(each.name):
            shutil.rmtree(each)


def load_state_dict(
    state_dict: dict[Any, Any],
    path: str | os.PathLike[str],
    process_group: Group | None = None,
    coordinator_rank: int = 0,
    unique_id: int | None = None,
    offload: bool = False,
    mw_name_compatibility: bool = True,
    aoa_config: Any = None,
    safetensors: bool = False,
    worker_groups: Any = None,
    comm_method: str = "broadcast",
) -> None:
    """Fills `state_dict` from the folder's latest checkpoint, or the one numbered `unique_id`.

    Tensors are written in place, plain values are replaced, and saved entries that the dict lacks
    are added. An optimizer's state follows its layers, in whatever order they were built. Give each
    part to its owner's `set_state_dict` afterwards. If the checkpoint does not fit, nothing is
    changed. Each rank reads on its own, through host memory, so the options about how ranks share
    the reading change nothing.

    It also reads Paddle's layout, and with `safetensors` a folder of such files. Those fill only
    the tensors that the dict has, after the statements of `aoa_config` have converted them.
    """
    from oarlock.distributed.chunks import Chunk, read_chunks

    _checked(state_dict, process_group, unique_id)
    if (saved := _foreign(Path(path), unique_id, safetensors)) is not None:
        paddles_checkpoints.fill(state_dict, saved, aoa_config)
        return
    if aoa_config and aoa_config.get("aoa_statements"):
        raise NotImplementedError("aoa_config needs a checkpoint that was saved as ShardedWeights")
    tensors, manifest = _read_manifest(Path(path), unique_id)
    handles, (values, extents) = entries.leaves(state_dict), entries.parts_in(state_dict)
    for at, x in list(values.items()):
        if isinstance(x, Tensor) and (whole := viewed_weight(x)):
            values[at], extents[at] = whole.tensor, extents[at]._replace(offsets=whole.offsets)
    manifest = with_present_names(manifest, handles)
    # These are read whole, for `set_state_dict` to convert and cut.
    replaced = in_other_formats(manifest, values)
    values = {at: x for at, x in values.items() if not _is_under(at, replaced)}
    _check_fit(values, extents, {each.path: each for each in manifest})

    sharded = entries.shards_in(state_dict).keys() - replaced
    loaded, chunks = {}, {}
    for index, (at, dtype, shape, value, provenance) in enumerate(manifest):
        if at not in values and _is_under(at, sharded):
            continue
        loaded[at] = value
        if dtype is not None:
            is_held = isinstance(values.get(at), Tensor)
            sizes, offsets = (values[at].shape, extents[at].offsets) if is_held else (shape, None)
            data = torch.empty(tuple(sizes), dtype=torch_dtype(dtype), device="cpu")
            chunks[str(index)] = Chunk(data, offsets or (0,) * len(shape), shape)
            loaded[at] = wrap(data)
            set_given_name(loaded[at], value)
            set_provenance(loaded[at], provenance)
    read_chunks(chunks, tensors)

    in_place = {at: x for at, x in values.items() if isinstance(x, Tensor)}
    note_weights((str(at[-1]), handles[at], loaded[at]) for at in in_place)
    for each in replaced:
        entries.empty(state_dict, each)
    for at, value in loaded.items():
        if at in in_place:
            in_place[at].set_value(value)
            if (
                not isinstance(in_place[at], Parameter)
                and provenance_of(in_place[at]).paths is None
            ):
                set_provenance(in_place[at], provenance_of(value))
        else:
            entries.put(state_dict, at, value)


def _is_under(path: KeyPath, prefixes: Iterable[KeyPath]) -> bool:
    return any(path[: len(each)] == each for each in prefixes)


def _foreign(
    folder: Path, number: int | None, safetensors: bool
) -> paddles_checkpoints.Saved | None:
    if safetensors:
        return paddles_checkpoints.in_safetensors(folder)
    theirs, ours = paddles_checkpoints.numbers_in(folder), _numbers_in(folder)
    number = max(theirs + ours, default=None) if number is None else number
    if number is None or number not in theirs or number in ours:
        return None
    return paddles_checkpoints.in_pieces(folder, number)


def _read_manifest(folder: Path, number: int | None) -> tuple[Path, list[Line]]:
    numbers = _numbers_in(folder)
    if not numbers or number not in (None, *numbers):
        wanted = "checkpoint" if number is None else f"checkpoint numbered {number}"
        raise FileNotFoundError(f"there is no finished {wanted} in {os.fspath(folder)!r}")
    file = folder / f"{max(numbers) if number is None else number}.manifest"
    contents = load(file, return_numpy=True)
    try:
        if contents["version"] != FORMAT_VERSION:
            raise ValueError(
                f"it has version {contents['version']!r}, and this Oarlock reads {FORMAT_VERSION}"
            )
        if not _TENSORS.fullmatch(contents["tensors"]):
            raise ValueError(f"{contents['tensors']!r} is not a folder of tensors")
        lines = contents["entries"]
        rows = from_rows(contents.get("provenance v1", to_rows([Provenance()] * len(lines))))
        manifest = [Line._make((*line, row)) for line, row in zip(lines, rows, strict=True)]
        return folder / contents["tensors"], manifest
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {file}: {error}") from None


def _check_fit(
    values: Mapping[KeyPath, Any],
    extents: Mapping[KeyPath, Extent],
    manifest: Mapping[KeyPath, Line],
) -> None:
    for path, value in values.items():
        if isinstance(value, Mapping):  # An empty one, to be filled.
            continue
        if (saved := manifest.get(path)) is None:
            raise ValueError(f"the checkpoint has nothing for {label(path)}")
        if isinstance(value, Tensor):
            ours, theirs = value.dtype.torch_type, torch_dtype(saved.dtype or "bool")
            converts = ours is theirs or (ours.is_floating_point and theirs.is_floating_point)
            if saved.dtype is None or not converts or saved.shape != extents[path].shape:
                raise ValueError(
                    f"{label(path)} is {dtype_label(ours)}{list(extents[path].shape)}, but the "
                    f"checkpoint has {saved.dtype or 'no tensor'}{list(saved.shape)}"
                )
