"""Reading a pickle without letting it choose what code runs, or how much memory it takes."""

from __future__ import annotations

import codecs
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, ClassVar

import numpy as np

from oarlock.checkpoint import numpy_objects
from oarlock.checkpoint.limits import Nests, Refused, check_count, most_values_in

# Protocol 2 writes the names that Python 2 used, and NumPy 2 renamed its core.
_RENAMED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
# Given a number or a range, these would make that many elements.
_COLLECTIONS = (bytearray, bytes, dict, frozenset, list, OrderedDict, set, tuple)
_BLOCK_BYTES = 1 << 20


def _latin1_bytes(text: str | bytes, encoding: str) -> bytes:
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes are not stored in {encoding!r}")
    return text if isinstance(text, bytes) else text.encode("latin1")


_PLAIN: dict[str, Any] = {
    **{f"{x.__module__}.{x.__name__}": x for x in (*_COLLECTIONS, complex, range, slice)},
    "builtins.xrange": range,
    "_codecs.encode": _latin1_bytes,
    "numpy.dtype": numpy_objects.bare_dtype,
    # A file only passes this to `_reconstruct`. Called itself, it could read bytes as pointers.
    "numpy.ndarray": None,
    "numpy._core.multiarray._reconstruct": numpy_objects.empty_array,
    "numpy._core.multiarray.scalar": numpy_objects.scalar,
    "numpy._core.numeric._frombuffer": numpy_objects.from_buffer,
}


def names_of(classes: Iterable[type | str]) -> set[str]:
    """The dotted name of each class. A string is taken to be one already."""
    if isinstance(classes, type | str):
        raise TypeError(f"allowed_classes must be a list, such as [{classes!r}]")
    return {c if isinstance(c, str) else f"{c.__module__}.{c.__qualname__}" for c in classes}


def load_plain(file: BinaryIO, allowed: set[str]) -> Any:
    """The next object, or a ValueError that says why there is none.

    It builds arrays, plain containers and values, and the classes named in `allowed`.
    """
    try:
        return _Unpickler(file, allowed).load()
    except (Refused, OSError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error!s:.200}"
        raise ValueError(f"it is truncated, damaged or not a checkpoint ({reason})") from error


class _Bounded:
    """A file that checks a length before it allocates that much."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.readline, start = file, file.readline, file.tell()
        self._end = file.seek(0, io.SEEK_END)
        self.size = self._end - file.seek(start)

    def read(self, size: int) -> bytes:
        if size > _BLOCK_BYTES and size > (left := self._end - self._file.tell()):
            raise EOFError(f"it declares {size:,} bytes where {left:,} are left")
        return self._file.read(size)


def _measuring(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """A tuple is measured when it is made, since hashing it recurses without a limit."""

    def measured(self: _Unpickler) -> None:
        load(self)
        self._early_nests.check(self.stack[-1])

    return measured


class _Unpickler(pickle._Unpickler):
    """Python's own, because the one in C lets nothing be checked before it is done."""

    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    _python: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch

    def __init__(self, file: BinaryIO, allowed: set[str]) -> None:
        bounded = _Bounded(file)
        # Python 2 stored the bytes of an array as text.
        super().__init__(bounded, encoding="latin1")
        self._allowed, self._most_values = allowed, most_values_in(bounded.size)
        self._early_nests, self._made = Nests(self._most_values), 0

    def load(self) -> Any:
        loaded = super().load()
        Nests(self._most_values).check(loaded)
        return loaded

    def find_class(self, module: str, name: str) -> Any:
        dotted = f"{_RENAMED.get(module, module)}.{name}"
        if dotted in _PLAIN:
            return _PLAIN[dotted]
        if dotted in self._allowed:
            return super().find_class(module, name)
        raise Refused(
            f"it holds a {dotted:.200}, which is not a tensor, an array or a plain value. "
            f"If you trust the file, pass allowed_classes=[{dotted!r:.200}]"
        )

    def _make(self, count: int) -> None:
        self._made += count
        check_count(self._made, self._most_values)

    def _check_call(self, function: Any, arguments: Sequence[Any]) -> None:
        if type(arguments) not in (tuple, list):
            raise TypeError(f"a call's arguments are a {type(arguments).__name__}")
        if not arguments or not any(function is each for each in _COLLECTIONS):
            return
        source = arguments[0]
        items = source if function in (dict, OrderedDict) and isinstance(source, list) else ()
        if not all(isinstance(x, list | tuple) for x in items) or not isinstance(
            source, list | dict | str | bytes | tuple
        ):
            raise TypeError(f"a {function.__name__} is made of a {type(source).__name__}")
        self._make(len(source))

    def _reduce(self) -> None:
        self._check_call(*self.stack[-2:])
        self._python[pickle.REDUCE[0]](self)

    def _new_object(self) -> None:
        self._check_call(*self.stack[-2:])
        self._python[pickle.NEWOBJ[0]](self)

    def _new_object_with_keywords(self) -> None:
        function, arguments, keywords = self.stack[-3:]
        self._check_call(function, (*keywords.values(),) or arguments)
        self._python[pickle.NEWOBJ_EX[0]](self)

    def _instantiate(self, function: Any, arguments: list[Any]) -> None:
        self._check_call(function, arguments)
        super()._instantiate(function, arguments)  # type: ignore[misc]

    def _build(self) -> None:
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            # A new one takes its place, as arrays that have the old one must not see it change.
            self.stack[-2:] = [finished := numpy_objects.finished_dtype(target, state)]
            for key in reversed(self.memo):
                self._make(1)
                if self.memo[key] is target:
                    self.memo[key] = finished
                    break
            return
        if isinstance(target, np.ndarray):
            self._make(numpy_objects.array_bytes(target, state) // 8)
        elif isinstance(target, np.generic) or any(target is each for each in _PLAIN.values()):
            raise TypeError("it changes a class, a function or a number")
        self._python[pickle.BUILD[0]](self)

    def _text(self) -> None:
        """Protocol 2 stores bytes as a call that encodes a text. It is never held whole."""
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

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(int.from_bytes(self.read(8), "little"))))

    dispatch: ClassVar[dict[int, Any]] = _python | {
        pickle.REDUCE[0]: _measuring(_reduce),
        pickle.NEWOBJ[0]: _new_object,
        pickle.NEWOBJ_EX[0]: _new_object_with_keywords,
        pickle.BUILD[0]: _build,
        pickle.BINUNICODE[0]: _text,
        pickle.BYTEARRAY8[0]: _bytearray,
        **{
            code: _measuring(pickle._Unpickler.dispatch[code])
            for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
        },
    }
