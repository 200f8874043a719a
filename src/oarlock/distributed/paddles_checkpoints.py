"""Distributed checkpoints in Paddle's own layout, and folders of safetensors files.

Paddle's is a `<number>.metadata` that lists each tensor's pieces, and a `<rank>_<number>.distcp`
that holds one rank's.
"""

from __future__ import annotations

import functools
import math
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch

from oarlock.checkpoint import load, piece_records, save
from oarlock.checkpoint.atomic import replacing
from oarlock.checkpoint.conversion_rules import Conversion
from oarlock.checkpoint.piece_records import LocalTensorIndex, LocalTensorMetadata, Metadata
from oarlock.checkpoint.sharded_weights import ShardedWeight, described
from oarlock.core.access import read_contents, unwrap
from oarlock.core.dtypes import dtype_label
from oarlock.core.errors import warn
from oarlock.core.processes import Group
from oarlock.core.spread import viewed_weight
from oarlock.core.tensor import Tensor, wrap
from oarlock.distributed import entries
from oarlock.distributed.objects import from_everyone, together
from oarlock.ops.conversion import to_tensor

_Piece = tuple[LocalTensorIndex, LocalTensorMetadata]


class Saved(NamedTuple):
    """The shape of each tensor in a folder, and a function that reads one whole."""

    shapes: dict[str, tuple[int, ...]]
    read: Callable[[str], torch.Tensor]


def numbers_in(folder: Path) -> list[int]:
    return [int(each.stem) for each in folder.glob("*.metadata") if each.stem.isdecimal()]


def write(weights: Mapping[str, ShardedWeight], folder: Path, number: int, group: Group) -> int:
    """The first rank that has a piece writes it. The list of pieces comes last, and atomically.

    All go by the first rank's `number`, which is returned.
    """
    with together(group):
        own = {key: _piece(key, each) for key, each in weights.items() if _has_any(each)}
        folder.mkdir(parents=True, exist_ok=True)
    numbers, tables = zip(*from_everyone((number, own), group), strict=True)
    metadata, files = Metadata(), [f"{rank}_{numbers[0]}.distcp" for rank in group.ranks]
    for file, table in zip(files, tables, strict=True):
        for key, (index, piece) in table.items():
            if index not in metadata.storage_metadata:
                metadata.storage_metadata[index] = file
                metadata.state_dict_metadata.setdefault(key, []).append(piece)
    listing, file = folder / f"{numbers[0]}.metadata", files[group.rank]
    with together(group):
        listing.unlink(missing_ok=True)  # It must never describe a mix of two saves.
    with together(group):
        mine = [key for key, (index, _) in own.items() if metadata.storage_metadata[index] == file]
        save({key: weights[key].local_tensor for key in mine}, folder / file)
    with together(group):
        if group.rank == 0:
            _write_listing(listing, metadata)
    return int(numbers[0])


def _write_listing(listing: Path, metadata: Metadata) -> None:
    with replacing(listing) as target:
        target.write_bytes(piece_records.pickled(metadata))


def replace_previous(folder: Path, number: int) -> None:
    """Puts a checkpoint in the place of the one before it, if any. The latest is always whole."""
    listing, previous = folder / f"{number}.metadata", folder / f"{number - 1}.metadata"
    if not previous.exists():
        return
    previous.unlink()
    for each in folder.glob(f"*_{number - 1}.distcp"):
        each.unlink()
    names = {
        x.name: x.name.replace(f"_{number}.", f"_{number - 1}.")
        for x in folder.glob(f"*_{number}.distcp")
    }
    for old, new in names.items():
        try:
            os.link(folder / old, folder / new)
        except OSError:  # The file system has no links.
            with replacing(folder / new) as target:
                shutil.copyfile(folder / old, target)
    metadata = load(listing)
    metadata.storage_metadata = {at: names[x] for at, x in metadata.storage_metadata.items()}
    _write_listing(previous, metadata)
    for name in (listing.name, *names):
        (folder / name).unlink()


def _has_any(weight: ShardedWeight) -> bool:
    """False for a rank that has no rows of a sharded weight."""
    return math.prod(weight.local_shape) > 0 or math.prod(weight.global_shape) == 0


def _piece(key: str, weight: ShardedWeight) -> _Piece:
    offset, shape = tuple(weight.global_offset), tuple(weight.local_shape)
    flat = weight.flattened_range
    span = (flat.start, flat.stop) if weight.is_flattened and flat else None
    dtype = dtype_label(read_contents(weight.local_tensor).dtype)
    return (
        LocalTensorIndex(key, offset, span is not None, span, None, shape),
        LocalTensorMetadata(offset, shape, dtype, tuple(weight.global_shape), bool(span), span),
    )


def in_pieces(folder: Path, number: int) -> Saved:
    """A checkpoint in Paddle's layout, however its tensors were shared among ranks."""
    metadata = load(listing := folder / f"{number}.metadata")
    if not isinstance(metadata, Metadata):
        raise ValueError(f"cannot read {listing}: it does not list a checkpoint's tensors")
    files = {
        (index.tensor_key, tuple(index.global_offset), index.flattened_range): Path(file).name
        for index, file in metadata.storage_metadata.items()
    }
    shapes = {key: _whole_shape(each) for key, each in metadata.state_dict_metadata.items()}
    contents = functools.cache(lambda file: load(folder / file, return_numpy=True))

    def read(key: str) -> torch.Tensor:
        whole, filled = None, torch.zeros(shapes[key], dtype=torch.bool, device="cpu")
        for piece in metadata.state_dict_metadata[key]:
            file = files[key, tuple(piece.global_offset), piece.flattened_range]
            values = unwrap(to_tensor(contents(file)[key], place="cpu"))
            whole = values.new_empty(shapes[key]) if whole is None else whole
            box = _box(piece.global_offset, piece.local_shape)
            span = slice(*piece.flattened_range or [None])
            for target, source in ((whole, values.flatten()), (filled, True)):
                flat = target[box].flatten().clone()
                flat[span] = source
                target[box] = flat.view(tuple(piece.local_shape))
        if whole is None or not filled.all():
            raise ValueError(f"{listing} lists only part of {key}")
        return whole

    return Saved(shapes, read)


def _whole_shape(pieces: list[LocalTensorMetadata]) -> tuple[int, ...]:
    if pieces[0].global_shape is not None:
        return tuple(pieces[0].global_shape)
    boxes = (_box(each.global_offset, each.local_shape) for each in pieces)
    return tuple(max(each.stop for each in axis) for axis in zip(*boxes, strict=True))


def _box(offset: tuple[int, ...], shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(slice(at, at + size) for at, size in zip(offset, shape, strict=False))


def in_safetensors(folder: Path) -> Saved:
    """Every tensor in a folder's safetensors files."""
    homes: dict[str, Any] = {}
    for file in sorted(folder.glob("*.safetensors")):
        try:
            opened = safetensors.safe_open(file, "pt")
        except safetensors.SafetensorError as error:
            raise ValueError(f"cannot read {file}: {error}") from None
        if twice := homes.keys() & set(opened.keys()):
            raise ValueError(f"{file} holds {min(twice)}, and so does another file beside it")
        homes |= dict.fromkeys(opened.keys(), opened)
    if not homes:
        raise FileNotFoundError(f"there is no safetensors file in {str(folder)!r}")

    def read(key: str) -> torch.Tensor:
        values = homes[key].get_tensor(key)
        return values.view(torch.bfloat16) if values.dtype is torch.uint16 else values

    return Saved({x: tuple(each.get_slice(x).get_shape()) for x, each in homes.items()}, read)


def fill(state_dict: Mapping[Any, Any], saved: Saved, config: Mapping[str, Any] | None) -> None:
    """Writes the dict's tensors in place, once every shape is known to fit."""
    targets = {
        ".".join(map(str, path)): each
        for path, each in entries.leaves(state_dict).items()
        if isinstance(each, Tensor | ShardedWeight)
    }
    conversion, writes = Conversion(config, saved.shapes, targets), []
    results = conversion.results()
    for key, each in targets.items():
        weight = described(key, each) if isinstance(each, Tensor) else each
        if whole := viewed_weight(weight.local_tensor):
            sizes = tuple(whole.tensor.shape)
            weight = ShardedWeight(key, whole.tensor, sizes, whole.shape, whole.offsets)
        if key in conversion.left_alone and key not in results:
            continue
        if (recipe := conversion.latest(key)) is None:
            raise ValueError(f"the checkpoint has nothing for {key}")
        shape = recipe(lambda name: torch.empty(saved.shapes[name], device="meta")).shape
        if (
            shape == tuple(weight.global_shape)
            or shape.numel() == math.prod(weight.global_shape) == 1
        ):
            writes.append((weight, recipe))
        elif key in results:
            raise ValueError(
                f"{key} has shape {list(weight.global_shape)}, but the checkpoint has {list(shape)}"
            )
        else:
            warn(f"{key} is not loaded: aoa_config gives its saved values to another tensor")
    for weight, recipe in (each for each in writes if _has_any(each[0])):
        values = recipe(saved.read).reshape(tuple(weight.global_shape))
        values = values[_box(weight.global_offset, weight.local_shape)]
        if weight.is_flattened:
            values = values.flatten()[weight.flattened_range]
        target = weight.local_tensor
        target.set_value(wrap(values.to(target.dtype.torch_type).reshape(tuple(target.shape))))
