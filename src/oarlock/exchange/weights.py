"""`.pdiparams`: nameless tensors, in the order of the names that the model gives them."""

from __future__ import annotations

import math
import os
import pickle
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import torch
from google.protobuf.message import DecodeError

from oarlock.core import dtypes
from oarlock.exchange.graph import Variable
from oarlock.exchange.messages import DTYPES, TensorMessage

# A version, a count of sequence levels, a version, and the length of the tensor's description.
_HEADER = struct.Struct("<IQIi")
_LONGEST_DESCRIPTION = 1024
_CODES = {dtype: code for code, dtype in DTYPES.items()}


def write_weights(file: BinaryIO, weights: Mapping[str, torch.Tensor]) -> None:
    for _, tensor in sorted(weights.items()):
        data = _bytes_of(tensor.detach().cpu().resolve_conj().contiguous())
        code = _CODES[dtypes.FROM_TORCH[tensor.dtype]]
        message = TensorMessage(data_type=code, dims=tensor.shape, checksum=zlib.crc32(data))
        description = message.SerializeToString()
        file.write(_HEADER.pack(0, 0, 0, len(description)) + description)
        file.write(data)


def read_weights(file: BinaryIO, wanted: Sequence[Variable]) -> dict[str, torch.Tensor]:
    """Nothing is allocated until the file has shown that it holds that much."""
    end, weights = file.seek(0, os.SEEK_END), dict[str, torch.Tensor]()
    file.seek(0)
    if file.read(1) == pickle.PROTO:
        raise ValueError("it is a checkpoint, and a model needs the .pdiparams that jit.save wrote")
    file.seek(0)
    for weight in sorted(wanted, key=lambda each: str(each.name)):
        if file.tell() == end:
            raise ValueError(f"it has {len(weights)} tensors, and the model {len(wanted)}")
        weights[str(weight.name)] = _read_tensor(file, weight, end)
    if file.tell() != end:
        raise ValueError(f"it has more than the model's {len(wanted)} tensors")
    return weights


def read_lone_tensor(file: BinaryIO) -> torch.Tensor:
    """The next tensor, whatever its dtype and shape."""
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    return _read_tensor(file, None, end)


def _read_tensor(file: BinaryIO, weight: Variable | None, end: int) -> torch.Tensor:
    label = "the tensor" if weight is None else f"{weight.name!r:.80}"
    try:
        *zeros, length = _HEADER.unpack(file.read(_HEADER.size))
        if any(zeros) or not 0 < length <= _LONGEST_DESCRIPTION:
            raise DecodeError
        message = TensorMessage.FromString(file.read(length))
        dtype, shape = DTYPES[message.data_type], tuple(message.dims)
    except (struct.error, DecodeError, KeyError):
        raise ValueError(f"it is damaged where {label} should begin") from None
    if min(shape, default=0) < 0:
        raise ValueError(f"it is damaged: {label} has the shape {list(shape)}")
    if weight is not None and (dtype, shape) != (weight.dtype, weight.shape):
        wanted = f"{weight.dtype and weight.dtype.label} {list(weight.shape)}"
        raise ValueError(f"{label} is {wanted}, and it has {dtype.label} {list(shape)}")
    if math.prod(shape) * dtype.itemsize > end - file.tell():
        raise ValueError(f"it is cut short, in {label}")
    tensor = torch.empty(shape, dtype=dtype.torch_type, device="cpu")
    file.readinto(data := _bytes_of(tensor))  # type: ignore[attr-defined]
    if message.HasField("checksum") and message.checksum != zlib.crc32(data):
        raise ValueError(f"it is damaged: {label} does not match its checksum")
    return tensor


def _bytes_of(tensor: torch.Tensor) -> memoryview:
    return tensor.reshape(-1).view(torch.uint8).numpy().data
