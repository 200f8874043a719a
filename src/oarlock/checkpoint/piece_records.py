"""What the `.metadata` file of one of Paddle's distributed checkpoints holds."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field

_HOME = "paddle.distributed.flex_checkpoint.dcp.metadata"


@dataclass
class LocalTensorMetadata:
    """One piece of a tensor: a box, or a range of that box once it is flattened."""

    global_offset: tuple[int, ...]
    local_shape: tuple[int, ...]
    dtype: str
    global_shape: tuple[int, ...] | None = None
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class LocalTensorIndex:
    """Names a piece."""

    tensor_key: str
    global_offset: tuple[int, ...]
    is_flattened: bool = False
    flattened_range: tuple[int, int] | None = None
    replica_id: int | None = None
    local_shape: tuple[int, ...] | None = None


@dataclass
class Metadata:
    """Each tensor's pieces, each piece's file, and the keys that lead to each nested tensor."""

    state_dict_metadata: dict[str, list[LocalTensorMetadata]] = field(default_factory=dict)
    storage_metadata: dict[LocalTensorIndex, str] = field(default_factory=dict)
    flat_mapping: dict[str, tuple[str, ...]] = field(default_factory=dict)


CLASSES = {f"{_HOME}.{x.__name__}": x for x in (LocalTensorMetadata, LocalTensorIndex, Metadata)}


def pickled(metadata: Metadata) -> bytes:
    """Under Paddle's names for the classes. Protocol 2 writes a module's name as a plain line."""
    return pickle.dumps(metadata, 2).replace(f"c{__name__}\n".encode(), f"c{_HOME}\n".encode())
