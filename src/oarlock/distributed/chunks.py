"""Writes and reads parts of named tensors, with `torch.distributed.checkpoint`."""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata, planner
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from oarlock.checkpoint.permissions import names_of
from oarlock.checkpoint.unpickling import load_plain
from oarlock.core.processes import Group

# All that PyTorch's index of a checkpoint is made of. It would unpickle anything.
_INDEX_CLASSES = {
    *names_of(
        each
        for each in vars(metadata).values()
        if isinstance(each, type) and each.__module__ == metadata.__name__
    ),
    *(str(each) for each in vars(torch).values() if isinstance(each, torch.dtype)),
    "torch.Size",
    "torch.distributed.checkpoint.filesystem._StorageInfo",
    "torch.serialization._get_layout",
}
_DATA_FILE = re.compile(r"__\d+_\d+\.distcp")


class Chunk(NamedTuple):
    """`data` lies at `offsets` in a tensor of `shape`."""

    data: torch.Tensor
    offsets: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def place(self) -> metadata.ChunkStorageMetadata:
        return metadata.ChunkStorageMetadata(torch.Size(self.offsets), self.data.shape)


def write_chunks(chunks: Mapping[str, Chunk], folder: Path, group: Group) -> None:
    """The ranks' chunks must cover each tensor once."""
    with _failing_as(OSError, f"cannot write {folder}"):
        dcp.save(
            {},
            storage_writer=_Writer(folder, per_thread_copy_ahead=0),
            planner=_Saving(chunks),
            process_group=group.process_group,
            no_dist=group.nranks == 1,
        )


def read_chunks(chunks: Mapping[str, Chunk], folder: Path) -> None:
    """Fills each chunk from whichever saved ones overlap it. It needs no other rank."""
    with _failing_as(ValueError, f"cannot read {folder}"):
        dcp.load({}, storage_reader=_Reader(folder), planner=_Loading(chunks), no_dist=True)


@contextmanager
def _failing_as(kind: type[Exception], words: str) -> Iterator[None]:
    """PyTorch's own error is no `Exception`, and it warns of running alone."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
            yield
    except dcp.CheckpointException as error:
        cause = error.failures[min(error.failures)][0]
        raise kind(f"{words}: {cause}") from cause


class _Saving(dcp.DefaultSavePlanner):
    def __init__(self, chunks: Mapping[str, Chunk]) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._chunks, self._copy = chunks, torch.empty(0)

    def create_local_plan(self) -> dcp.SavePlan:
        items = []
        for key, chunk in self._chunks.items():
            properties = metadata.TensorProperties(chunk.data.dtype)
            described = planner.TensorWriteData(chunk.place, properties, torch.Size(chunk.shape))
            index = metadata.MetadataIndex(key, chunk.offsets)
            items.append(dcp.WriteItem(index, planner.WriteItemType.SHARD, tensor_data=described))
        return dcp.SavePlan(items)

    def resolve_data(self, write_item: dcp.WriteItem) -> torch.Tensor:
        """A copy, or training on another thread would part the bytes from their checksum."""
        # The writer has written the last one, but would keep them all to the end.
        self._copy.untyped_storage().resize_(0)
        data = self._chunks[write_item.index.fqn].data
        self._copy = data.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return self._copy


class _Loading(dcp.DefaultLoadPlanner):
    def __init__(self, chunks: Mapping[str, Chunk]) -> None:
        super().__init__(flatten_state_dict=False, flatten_sharded_tensors=False)
        self._chunks = chunks

    def create_local_plan(self) -> dcp.LoadPlan:
        saved: Any = self.metadata
        items = []
        for key, chunk in self._chunks.items():
            if not chunk.data.numel():
                continue
            reads = create_read_items_for_chunk_list(
                key, saved.state_dict_metadata[key], [chunk.place]
            )
            if sum(torch.Size(each.lengths).numel() for each in reads) != chunk.data.numel():
                raise ValueError(f"part of tensor {key} is missing")
            items += reads
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index: metadata.MetadataIndex) -> torch.Tensor:
        return self._chunks[index.fqn].data


class _Writer(dcp.FileSystemWriter):
    def storage_meta(self) -> None:
        """It would hold the folder's path, which says nothing once the folder is moved."""


class _Reader(dcp.FileSystemReader):
    def __init__(self, folder: Path) -> None:
        """Reads the index at once, since PyTorch 2.11 would hide why `read_metadata` failed."""
        super().__init__(folder)
        try:
            with (folder / ".metadata").open("rb") as file:
                self._index: metadata.Metadata = load_plain(file, _INDEX_CLASSES)
        except Exception as error:
            raise ValueError(f"cannot read {folder}: {error}") from error

    def read_metadata(self, *args: Any, **kwargs: Any) -> metadata.Metadata:
        return self._index

    def read_data(self, plan: dcp.LoadPlan, planner: dcp.LoadPlanner) -> torch.futures.Future[None]:
        """Each saved chunk is a zip archive, whose checksums PyTorch writes but never checks."""
        for item in plan.items:
            stored = self.storage_data[item.storage_index]
            if not _DATA_FILE.fullmatch(stored.relative_path):
                raise ValueError(f"{stored.relative_path!r} is not one of its files of tensors")
            path = Path(self.path, stored.relative_path)
            with path.open("rb") as file:
                file.seek(stored.offset)
                contents = io.BytesIO(file.read(min(stored.length, path.stat().st_size)))
            if not zipfile.is_zipfile(contents) or zipfile.ZipFile(contents).testzip():
                raise ValueError(f"{stored.relative_path} is truncated or damaged")
        return super().read_data(plan, planner)
