"""Reading a pickle without letting it choose what code runs."""

from __future__ import annotations

import pickle
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

# Protocol 2 writes the names that Python 2 used, and NumPy 2 renamed its core.
_RENAMED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
_PLAIN_TYPES = (bytearray, bytes, complex, dict, frozenset, list, range, set, slice, tuple)


def _empty_array(*_: Any) -> Any:
    return np.empty(0, np.int8)


def _latin1_bytes(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes are not stored in {encoding!r}")
    return text.encode("latin1")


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


class PlainUnpickler(pickle.Unpickler):
    """Builds arrays, plain containers and values, and the classes named in `allowed`."""

    def __init__(self, file: BinaryIO, allowed: set[str]) -> None:
        # Python 2 stored the bytes of an array as text.
        super().__init__(file, encoding="latin1")
        self._allowed = allowed

    def checked_load(self) -> Any:
        """The next object, or a ValueError that says why there is none."""
        try:
            return self.load()
        except (_Refused, OSError):
            raise
        except Exception as error:
            raise ValueError(f"it is truncated, damaged or not a checkpoint ({error!r})") from error

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{_RENAMED.get(module, module)}.{name}"
        if dotted in _PLAIN:
            return _PLAIN[dotted]
        if dotted in self._allowed:
            return super().find_class(module, name)
        raise _Refused(
            f"it holds a {dotted}, which is not a tensor, an array or a plain value. "
            f"If you trust the file, pass allowed_classes=[{dotted!r}]"
        )
