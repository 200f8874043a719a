"""Pickle opcodes for a stored object, with arrays streamed from their own memory.

`pickle.dump` would copy every array and keep all the copies until it ends. So containers and arrays
are spelled out here, and only the other values go through `pickle`.
"""

from __future__ import annotations

import io
import itertools
import pickle
import struct
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from oarlock.checkpoint.envelope import Counted, short_length
from oarlock.checkpoint.permissions import Unlisted, allowed_everywhere
from oarlock.checkpoint.unpickling import load_plain
from oarlock.core.arrays import to_array
from oarlock.core.generator_state import PADDLES_NAME, GeneratorState
from oarlock.core.tensor import Tensor

_CHUNK_BYTES = 1 << 22
# An empty array, as NumPy pickles one, under the module name that all its versions can read.
_NEW_ARRAY = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
_ALWAYS_LOADED = (str, int, float, bool, bytes, type(None))
_ENCODE = b"c_codecs\nencode\n"


def opcodes(value: Any, protocol: int, refusals: set[str]) -> Iterator[Any]:
    """Buffers that, run as a pickle, leave `value` on the stack. Tensors come out as arrays.

    Each reason that `load` will have to refuse them is added to `refusals`.
    """
    kind = type(value)
    if isinstance(value, torch.Tensor) or (kind is np.ndarray and value.dtype.kind in "biufc"):
        yield from _array(value, protocol)
    elif kind in (dict, OrderedDict, list, tuple):
        is_dict = isinstance(value, dict)
        yield pickle.MARK if kind is tuple else _pickled(kind(), protocol) + pickle.MARK
        for each in itertools.chain.from_iterable(value.items()) if is_dict else value:
            yield from opcodes(each, protocol, refusals)
        yield pickle.SETITEMS if is_dict else pickle.APPENDS if kind is list else pickle.TUPLE
    elif kind is GeneratorState:
        yield pickle.GLOBAL + "".join(f"{each}\n" for each in PADDLES_NAME).encode()
        yield pickle.EMPTY_TUPLE + pickle.NEWOBJ
        yield _pickled(value.as_paddles(), protocol) + pickle.BUILD
    else:
        yield (pickled := _pickled(value, protocol))
        if kind not in _ALWAYS_LOADED and (reason := refusal_of(pickled + pickle.STOP)):
            refusals.add(reason)


def refusal_of(pickled: bytes) -> str | None:
    """Why `load` would refuse a pickle, if it would. No class's code runs to find that out."""
    try:
        load_plain(io.BytesIO(pickled), set())
    except ValueError as error:
        if not (isinstance(error, Unlisted) and error.dotted in allowed_everywhere()):
            return str(error)
    return None


def byte_chunks(array: torch.Tensor | npt.NDArray[Any]) -> Iterator[npt.NDArray[np.uint8]]:
    """The elements in row-major order, a few megabytes at a time, on the host."""
    flat, step = array.reshape(-1), _CHUNK_BYTES // array.itemsize
    for start in range(0, len(flat), step):
        chunk = flat[start : start + step]
        on_host = to_array(chunk) if isinstance(chunk, torch.Tensor) else chunk.copy()
        yield on_host.view(np.uint8)


def _array(array: torch.Tensor | npt.NDArray[Any], protocol: int) -> Iterator[Any]:
    dtype = to_array(array.new_empty(0)).dtype if isinstance(array, torch.Tensor) else array.dtype
    yield _NEW_ARRAY + pickle.MARK
    # The array's state: a version, its shape and type, whether it is column-major, and its bytes.
    for field in (1, tuple(array.shape), dtype, False):
        yield _pickled(field, protocol)
    if protocol == 2:
        # This protocol has no bytes. They go as Latin-1 text, in UTF-8, whose length depends on
        # values that another thread may be training.
        yield _ENCODE + pickle.BINUNICODE
        yield Counted(str(chunk.data, "latin1").encode() for chunk in byte_chunks(array))
        yield _pickled("latin1", protocol) + pickle.TUPLE2 + pickle.REDUCE
    else:
        if protocol == 3:
            yield pickle.BINBYTES + short_length(array.nbytes)
        else:
            yield pickle.BINBYTES8 + struct.pack("<Q", array.nbytes)
        yield from byte_chunks(array)
    yield pickle.TUPLE + pickle.BUILD


def _pickled(value: Any, protocol: int) -> bytes:
    """`value`'s own pickle, without its PROTO and STOP."""
    buffer = io.BytesIO()
    # From protocol 4 on, memo entries are numbered by their order, so pickles cannot be spliced.
    _TensorFreePickler(buffer, min(protocol, 3), type(value)).dump(value)
    return buffer.getvalue()[2:-1]


class _TensorFreePickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, protocol: int, owner: type) -> None:
        super().__init__(file, protocol)
        self._owner = owner

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor | torch.Tensor):
            advice = "its state_dict()" if hasattr(self._owner, "state_dict") else "a dict or list"
            raise ValueError(
                f"cannot save the tensors inside a {self._owner.__name__}: save {advice} instead"
            )
        return NotImplemented
