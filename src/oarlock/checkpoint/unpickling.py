"""Reading a pickle without letting it choose what code runs."""

from __future__ import annotations

import codecs
import io
import pickle
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, BinaryIO, ClassVar

import numpy as np

# Protocol 2 writes the names that Python 2 used, and NumPy 2 renamed its core.
_RENAMED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
_PLAIN_TYPES = (bytearray, bytes, complex, dict, frozenset, list, range, set, slice, tuple)
_BLOCK_BYTES = 1 << 20


def _empty_array(*_: Any) -> Any:
    return np.empty(0, np.int8)


def _latin1_bytes(text: str | bytes, encoding: str) -> bytes:
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes are not stored in {encoding!r}")
    return text if isinstance(text, bytes) else text.encode("latin1")


_PLAIN: dict[str, Any] = {
    **{f"builtins.{each.__name__}": each for each in _PLAIN_TYPES},
    "builtins.xrange": range,
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": _latin1_bytes,
    "numpy.dtype": np.dtype,
    # A file only passes this to `_reconstruct`. Called itself, it could read bytes as pointers.
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": _empty_array,
    "numpy._core.multiarray.scalar": np.float32().__reduce__()[0],
    "numpy._core.numeric._frombuffer": np.empty(1).__reduce_ex__(5)[0],
}


def names_of(classes: Iterable[type | str]) -> set[str]:
    """The dotted name of each class. A string is taken to be one already."""
    if isinstance(classes, type | str):
        raise TypeError(f"allowed_classes must be a list, such as [{classes!r}]")
    return {c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in classes}


class _Refused(ValueError):
    pass


def load_plain(file: BinaryIO, allowed: set[str]) -> Any:
    """The next object, or a ValueError that says why there is none.

    It builds arrays, plain containers and values, and the classes named in `allowed`.
    """
    start = file.tell()
    kind = _Protocol2Unpickler if file.read(2) == pickle.PROTO + b"\x02" else _FastUnpickler
    file.seek(start)
    # Python 2 stored the bytes of an array as text.
    unpickler = kind(file, encoding="latin1")
    unpickler.allowed = allowed
    try:
        return unpickler.load()
    except (_Refused, OSError):
        raise
    except Exception as error:
        raise ValueError(f"it is truncated, damaged or not a checkpoint ({error!r})") from error


class _PlainClasses:
    """The part of an unpickler that looks up classes."""

    allowed: set[str]

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{_RENAMED.get(module, module)}.{name}"
        if dotted in _PLAIN:
            return _PLAIN[dotted]
        if dotted in self.allowed:
            return super().find_class(module, name)  # type: ignore[misc]
        raise _Refused(
            f"it holds a {dotted}, which is not a tensor, an array or a plain value. "
            f"If you trust the file, pass allowed_classes=[{dotted!r}]"
        )


class _FastUnpickler(_PlainClasses, pickle.Unpickler):
    pass


class _Protocol2Unpickler(_PlainClasses, pickle._Unpickler):
    """Protocol 2 stores bytes as a call that encodes a text, which the fast unpickler would hold
    beside them, and keep. Python's own unpickler lets us turn it into bytes a block at a time."""

    stack: list[Any]
    read: Any

    def _load_text(self) -> None:
        size = int.from_bytes(self.read(4), "little")
        # A text of one character may be shared with a real string elsewhere in the pickle.
        if size <= 2 or not self.stack or self.stack[-1] is not _latin1_bytes:
            self.stack.append(str(self.read(size), "utf-8", "surrogatepass"))
            return
        decoder, contents = codecs.getincrementaldecoder("utf-8")(), io.BytesIO()
        for left in range(size, 0, -_BLOCK_BYTES):
            block = self.read(min(left, _BLOCK_BYTES))
            contents.write(decoder.decode(block, final=left <= _BLOCK_BYTES).encode("latin1"))
        self.stack.append(contents.getvalue())

    dispatch: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch | {
        pickle.BINUNICODE[0]: _load_text
    }
