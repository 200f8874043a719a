"""Reading a pickle without letting it choose what code runs, or how much memory it takes."""

from __future__ import annotations

import codecs
import functools
import io
import pickle
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np

from oarlock.checkpoint import numpy_objects, records
from oarlock.checkpoint.limits import Nests, Refused, check_count, most_values_in
from oarlock.checkpoint.permissions import Unlisted

# Protocol 2 writes the names that Python 2 used, and NumPy 2 renamed its core.
_RENAMED = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
# Given a number or a range, these would make that many elements.
_COLLECTIONS = (bytearray, bytes, deque, dict, frozenset, list, OrderedDict, set, tuple)
_BLOCK_BYTES = 1 << 20


def _latin1_bytes(text: str | bytes, encoding: str) -> bytes:
    if encoding != "latin1":
        raise pickle.UnpicklingError(f"bytes are not stored in {encoding!r}")
    return text if isinstance(text, bytes) else text.encode("latin1")


def _paddles_tensor(source: Any, variables: Any = None, *_: Any) -> Any:
    """Stands for `eval`. Paddle pickles a static tensor as `eval('data', {'data': array})`."""
    array = variables.get("data") if type(variables) is dict else None
    if not (type(source) is str and source == "data" and type(array) is np.ndarray):
        raise Unlisted("builtins", "eval")
    return array


def _attribute(*_: Any) -> Any:
    """Stands for `getattr`, by which a pickle names a class in a class, or an enum's member."""
    raise Unlisted("builtins", "getattr")


class _Outer(NamedTuple):
    """A class that is named only on the way to one inside it."""

    module: str
    name: str


_STAND_INS = {"builtins.eval": _paddles_tensor, "builtins.getattr": _attribute}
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
_FIXED = (*_PLAIN.values(), *_STAND_INS.values())


def load_plain(file: BinaryIO, allowed: set[str]) -> Any:
    """The next object, or a ValueError that says why there is none.

    It builds arrays, plain containers and values, records, and the classes named in `allowed`.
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


def _sparing_records(code: int, target_of: Callable[[Any], Any]) -> Callable[[Any], None]:
    """These opcodes call a method of their target, such as `append`."""

    def load(self: _Unpickler) -> None:
        if id(target_of(self)) in self._records:
            raise TypeError("it adds items to something that is no container")
        self._python[code](self)

    return load


def _recalling(code: int) -> Callable[[Any], None]:
    def load(self: _Unpickler) -> None:
        self._python[code](self)
        outer, stack = self.stack[-1], self.stack
        if type(outer) is _Outer and not (len(stack) > 1 and stack[-2] is _attribute):
            raise Unlisted(*outer)

    return load


class _Unpickler(pickle._Unpickler):
    """Python's own, because the one in C lets nothing be checked before it is done."""

    stack: list[Any]
    metastack: list[list[Any]]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    _python: ClassVar[dict[int, Any]] = pickle._Unpickler.dispatch

    def __init__(self, file: BinaryIO, allowed: set[str]) -> None:
        bounded = _Bounded(file)
        # Python 2 stored the bytes of an array as text.
        super().__init__(bounded, encoding="latin1")
        self._allowed, self._most_values = allowed, most_values_in(bounded.size)
        # By id: the classes and objects whose code must not run, and what each object was given.
        self._records: dict[int, Any] = {}
        self._states: dict[int, Any] = {}
        self._early_nests, self._made = Nests(self._most_values, self._states), 0

    def load(self) -> Any:
        loaded = super().load()
        Nests(self._most_values, self._states).check(loaded)
        return loaded

    def find_class(self, module: str, name: str) -> Any:
        home = _RENAMED.get(module, module)
        if (dotted := f"{home}.{name}") in _PLAIN:
            return _PLAIN[dotted]
        if dotted in self._allowed:
            outermost, *inner = name.split(".")
            return functools.reduce(getattr, inner, super().find_class(module, outermost))
        if dotted in _STAND_INS:
            return _STAND_INS[dotted]
        if (found := records.harmless(home, name)) is not None:
            return self._record(found)
        if self.stack and self.stack[-1] is _attribute:
            return _Outer(home, name)
        raise Unlisted(home, name)

    def _record(self, record: Any) -> Any:
        self._records[id(record)] = record
        return record

    def _inside(self, outer: Any, name: str) -> Any:
        if (member := records.member_named(outer, name)) is not None:
            return self._record(member)
        if issubclass(type(outer), type):
            outer = _Outer(outer.__module__, outer.__qualname__)
        if type(outer) is not _Outer or type(name) is not str:
            raise Unlisted("builtins", "getattr")
        return self.find_class(outer.module, f"{outer.name}.{name}")

    def _make(self, count: int) -> None:
        self._made += count
        check_count(self._made, self._most_values)

    def _check_call(self, function: Any, arguments: Sequence[Any]) -> None:
        if type(arguments) not in (tuple, list):
            raise TypeError(f"a call's arguments are a {type(arguments).__name__}")
        if id(function) in self._records:
            raise TypeError("it calls an object, or a class that is not saved as a call")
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
        function, arguments = self.stack[-2:]
        if function is _attribute and type(arguments) is tuple:
            del self.stack[-2:]
            self.stack.append(self._inside(*arguments))
        elif id(function) in self._records and type(arguments) is tuple:
            self._make(sum(len(each) for each in arguments if type(each) is str))
            self.stack[-2:] = [self._record(records.called(function, arguments))]
        else:
            self._check_call(function, arguments)
            self._python[pickle.REDUCE[0]](self)

    def _new_object(self) -> None:
        kind, arguments = self.stack[-2:]
        if id(kind) in self._records:
            self.stack[-2:] = [record := self._record(records.blank(kind))]
            self._states[id(record)] = ()
        else:
            self._check_call(kind, arguments)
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
        if id(target) in self._records:
            self._fill(target, state)
            return
        if isinstance(target, np.dtype):
            # A new one takes its place, as arrays that have the old one must not see it change.
            self._replace(target, numpy_objects.finished_dtype(target, state))
            return
        if isinstance(target, np.ndarray):
            self._make(numpy_objects.array_bytes(target, state) // 8)
        elif isinstance(target, np.generic) or any(target is each for each in _FIXED):
            raise TypeError("it changes a class, a function or a number")
        self._python[pickle.BUILD[0]](self)

    def _fill(self, record: Any, state: Any) -> None:
        # One that is inside a tuple or another object already could grow unmeasured.
        if self._early_nests.has_measured(record):
            raise Refused(f"a {type(record).__name__} holds itself, or is filled twice")
        if not records.can_be_filled(record):
            raise TypeError("it changes a class, or an object that others share")
        self._states[id(record)] = state if isinstance(state, dict | list | tuple) else ()
        self._early_nests.check(record)
        self._make(len(self._states[id(record)]))
        self._replace(record, self._record(records.filled(record, state)))

    def _replace(self, old: Any, new: Any) -> None:
        """Puts `new` in place of the object on the stack and its state."""
        self.stack[-2:] = [new]
        for key in reversed(self.memo) if new is not old else ():
            self._make(1)
            if self.memo[key] is old:
                self.memo[key] = new
                break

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
        pickle.APPEND[0]: _sparing_records(pickle.APPEND[0], lambda self: self.stack[-2]),
        pickle.SETITEM[0]: _sparing_records(pickle.SETITEM[0], lambda self: self.stack[-3]),
        **{
            code: _sparing_records(code, lambda self: self.metastack[-1][-1])
            for code in pickle.APPENDS + pickle.SETITEMS + pickle.ADDITEMS
        },
        **{code: _recalling(code) for code in pickle.GET + pickle.BINGET + pickle.LONG_BINGET},
        **{
            code: _measuring(pickle._Unpickler.dispatch[code])
            for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
        },
    }
