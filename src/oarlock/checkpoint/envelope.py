"""The checksum around a pickle, in a form that other readers pass over.

A note is a string that the pickle pushes and pops at once. Version 1 of a file is:

    head     PROTO, note "oarlock checkpoint v1 <the body's length: 16 hex digits>"
    body     note <JSON, see layouts.py>, the object, STOP
    trailer  note "oarlock checksum v1 <CRC-32 of the body, then the head: 8 hex digits>"

Each end vouches for the other, so a file with one of them damaged or cut off is not mistaken for
Paddle's, which has neither. The trailer is a note so that another pickle can follow it in a buffer.
"""

from __future__ import annotations

import io
import itertools
import json
import pickle
import re
import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, NamedTuple

_VERSION = 1
_HEAD_TEXT, _TRAILER_TEXT = b"oarlock checkpoint v", b"oarlock checksum v"
_NOTE_OPENING = struct.Struct("<cI")
_BLOCK_BYTES = 1 << 18
_DAMAGED = "it is damaged: its contents do not match its checksum"


class Counted(NamedTuple):
    """Buffers that follow their total length, in 32 bits, which is known only afterwards."""

    chunks: Iterable[Any]


def write(file: BinaryIO, protocol: int, notes: dict[str, Any], opcodes: Iterable[Any]) -> None:
    """Writes a whole pickle, given the buffers that build its object."""
    start = file.tell()
    file.write(_head(protocol, 0))
    length = checksum = 0
    for chunk in itertools.chain([_note(json.dumps(notes).encode())], opcodes, [pickle.STOP]):
        if isinstance(chunk, Counted):
            size = _write_counted(file, chunk.chunks)
            file.seek(-size, io.SEEK_CUR)
            checksum = checksum_of(file, size, checksum)
        else:
            size, checksum = file.write(chunk), zlib.crc32(chunk, checksum)
        length += size
    head = _head(protocol, length)
    file.seek(start)
    file.write(head)
    file.seek(start + len(head) + length)
    file.write(_trailer(zlib.crc32(head, checksum)))


def _write_counted(file: BinaryIO, chunks: Iterable[Any]) -> int:
    start = file.tell()
    opening = file.write(short_length(0))
    size = sum(map(file.write, chunks))
    file.seek(start)
    file.write(short_length(size))
    return file.seek(start + opening + size) - start


def short_length(size: int) -> bytes:
    if size >= 2**32:
        raise ValueError(f"an array that takes {size} bytes needs protocol=4")
    return struct.pack("<I", size)


def checksum_of(file: BinaryIO, size: int, checksum: int = 0) -> int:
    """Continues a CRC-32 over the next `size` bytes, or as many as there are."""
    while block := file.read(min(size, _BLOCK_BYTES)):
        size -= len(block)
        checksum = zlib.crc32(block, checksum)
    return checksum


def read(file: BinaryIO, unpickle: Callable[[], Any]) -> tuple[Any, dict[str, Any]]:
    """The object and its notes. A file of ours is verified before any of it is built."""
    start = file.tell()
    head = file.read(len(_head(0, 0)))
    text = head[len(pickle.PROTO) + 1 + _NOTE_OPENING.size : -1]
    if not text.startswith(_HEAD_TEXT):
        if head[8:10] == b'{"':
            raise ValueError("it looks like a safetensors file: pass safetensors=True")
        file.seek(start)
        return _read_unmarked(file, unpickle), {}

    _verify(file, head, text)
    end = file.tell()
    file.seek(start + len(head))
    _, size = _NOTE_OPENING.unpack(file.read(_NOTE_OPENING.size))
    notes = json.loads(file.read(size))
    file.seek(start)
    stored = unpickle()
    file.seek(end)
    return stored, notes


def _read_unmarked(file: BinaryIO, unpickle: Callable[[], Any]) -> Any:
    stored = unpickle()
    end = file.tell()
    if _TRAILER_TEXT in file.read(len(_trailer(0))):
        raise ValueError(_DAMAGED)
    file.seek(end)
    return stored


def _verify(file: BinaryIO, head: bytes, text: bytes) -> None:
    fields = re.fullmatch(rb"%d ([0-9a-f]{16})" % _VERSION, text.removeprefix(_HEAD_TEXT))
    if fields is None:
        raise ValueError("it is damaged, or a newer version of Oarlock wrote it")
    size = int(fields[1], 16)
    end = file.tell() + size
    expected = _trailer(zlib.crc32(head, checksum_of(file, size)))
    remaining = end - file.tell()
    trailer = file.read(len(expected))
    if missing := remaining + len(expected) - len(trailer):
        raise ValueError(f"it is truncated: the last {missing} bytes are missing")
    if trailer != expected:
        raise ValueError(_DAMAGED)


def _head(protocol: int, length: int) -> bytes:
    return pickle.PROTO + bytes([protocol]) + _note(b"%s%d %016x" % (_HEAD_TEXT, _VERSION, length))


def _trailer(checksum: int) -> bytes:
    return _note(b"%s%d %08x" % (_TRAILER_TEXT, _VERSION, checksum))


def _note(text: bytes) -> bytes:
    return _NOTE_OPENING.pack(pickle.BINUNICODE, len(text)) + text + pickle.POP
