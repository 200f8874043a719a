"""Flat state dicts as safetensors files. They allow no trailer, so metadata has the checksum."""

from __future__ import annotations

import io
import json
import os
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.torch
import torch

from oarlock.checkpoint.envelope import checksum_of
from oarlock.checkpoint.pickling import byte_chunks
from oarlock.core.access import read_contents
from oarlock.core.arrays import from_data, to_array
from oarlock.core.deferred_errors import raise_deferred
from oarlock.core.dtypes import FROM_TORCH, dtype_label
from oarlock.core.places import torch_device
from oarlock.core.provenance import from_rows, set_provenance, to_rows
from oarlock.core.spread import placed_provenance
from oarlock.core.tensor import Tensor, wrap

# The value repeats the key, so that damage to either does not pass for a file with no checksum.
_KEY = "oarlock checksum"
_CHECKSUM = _KEY + " v1 {:08x}"
# The format sorts its tensors, but optimizer state may be matched by position. This has a list of
# the keys, or a dict from each to its provenance.
_ORDER = "oarlock order"
# Only in a file of one rank's parts: the offsets of each, by its key.
_PARTS = "oarlock parts v1"


def write(state: Any, target: os.PathLike[str] | io.BytesIO) -> None:
    """Writes a dict from names to tensors or arrays."""
    if not isinstance(state, dict):
        raise ValueError(f"a safetensors file holds a dict of tensors, not {type(state).__name__}")
    tensors, storages = {}, set()
    for key, value in state.items():
        if not (isinstance(key, str) and isinstance(value, Tensor | np.ndarray)):
            raise ValueError(
                f"a safetensors file holds named tensors, but {key!r} is {type(value).__name__}"
            )
        data = read_contents(value).detach() if isinstance(value, Tensor) else from_data(value)
        raise_deferred(data.device)
        data = data.to_dense().resolve_conj().contiguous()
        # The library refuses tied weights.
        storage = data.untyped_storage().data_ptr()
        tensors[key] = data.clone() if storage in storages else data
        storages.add(storage)
    sources = [placed_provenance(value) for value in state.values()]
    sources = [
        x if x.paths is not None else x._replace(key=k) for k, x in zip(state, sources, strict=True)
    ]
    order = json.dumps(dict(zip(tensors, to_rows(sources), strict=True)))
    metadata = {_KEY: _CHECKSUM.format(0), _ORDER: order}
    if parts := {k: x.offsets for k, x in zip(state, sources, strict=True) if x.offsets}:
        metadata[_PARTS] = json.dumps(parts)
    if isinstance(target, io.BytesIO):
        start = target.tell()
        target.write(safetensors.torch.save(tensors, metadata))
        _seal(target, start, tensors)
        return
    try:
        safetensors.torch.save_file(tensors, target, metadata)
    except safetensors.SafetensorError as error:
        # A full disk is an OSError in the other format too.
        if code := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
        raise
    with open(target, "r+b") as file:
        _seal(file, 0, tensors)


def _seal(file: BinaryIO, start: int, tensors: dict[str, torch.Tensor]) -> None:
    """Puts in the checksum of what was written. Another thread may be training the tensors."""
    file.seek(start)
    text = file.read(int.from_bytes(file.read(8), "little"))
    header, body = json.loads(text), file.tell()

    def in_file(key: str, checksum: int) -> int:
        first, end = header[key]["data_offsets"]
        file.seek(body + first)
        return checksum_of(file, end - first, checksum)

    opening = f'"{_KEY}":"'.encode()
    checksum = _checksum(tensors, header["__metadata__"], in_file)
    file.seek(body - len(text) + text.index(opening) + len(opening))
    file.write(checksum.encode())
    file.seek(body + sum(each.nbytes for each in tensors.values()))


def read(source: str | os.PathLike[str] | io.BytesIO, return_numpy: bool) -> dict[str, Any]:
    """The tensors by name, verified and in their saved order if the file is ours."""
    try:
        if isinstance(source, io.BytesIO):
            contents = source.read()
            tensors = safetensors.torch.load(contents)
            header = contents[8 : 8 + int.from_bytes(contents[:8], "little")]
            metadata = json.loads(header).get("__metadata__") or {}
        else:
            # Tensors on a mapped file would change, or crash, when someone rewrites it.
            with safetensors.safe_open(source, "pt", backend="pread") as file:
                tensors, metadata = file.get_tensors(), file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, damaged or not safetensors ({error})") from error
    is_ours = _KEY in metadata or any(value.startswith(_KEY) for value in metadata.values())
    order = metadata.get(_ORDER, "") if is_ours else ""
    if is_ours and metadata.get(_KEY) != _checksum(tensors, metadata, _in_memory(tensors)):
        raise ValueError("it is damaged: its contents do not match its checksum")
    for key, data in tensors.items():
        if data.dtype is torch.uint16:
            tensors[key] = data.view(torch.bfloat16)
        elif data.dtype not in FROM_TORCH:
            raise ValueError(f"{key!r} is {dtype_label(data.dtype)}, which is not supported")
    keys = json.loads(order) if order else sorted(tensors)
    convert = to_array if return_numpy else lambda data: wrap(data.to(torch_device()))
    state = {key: convert(tensors.pop(key)) for key in keys}
    if isinstance(keys, dict):
        parts = {key: tuple(x) for key, x in json.loads(metadata.get(_PARTS, "{}")).items()}
        for key, provenance in zip(keys, from_rows(keys.values()), strict=True):
            set_provenance(state[key], provenance._replace(offsets=parts.get(key)))
    return state


def _checksum(
    tensors: dict[str, torch.Tensor],
    metadata: Mapping[str, str],
    continued: Callable[[str, int], int],
) -> str:
    """`continued` takes a checksum on over the bytes of the tensor with some key."""
    checksum = zlib.crc32("".join(metadata.get(x, "") for x in (_ORDER, _PARTS)).encode())
    for key, data in sorted(tensors.items()):
        description = json.dumps([key, dtype_label(data.dtype), list(data.shape)])
        checksum = continued(key, zlib.crc32(description.encode(), checksum))
    return _CHECKSUM.format(checksum)


def _in_memory(tensors: dict[str, torch.Tensor]) -> Callable[[str, int], int]:
    def continued(key: str, checksum: int) -> int:
        for chunk in byte_chunks(tensors[key]):
            checksum = zlib.crc32(chunk.data, checksum)
        return checksum

    return continued
