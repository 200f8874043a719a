"""`save` and `load`."""

from __future__ import annotations

import importlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from oarlock.checkpoint import envelope, layouts, pickling, safetensors_format
from oarlock.checkpoint.atomic import reading_together, replacing, replacing_together
from oarlock.checkpoint.journal import last_whole
from oarlock.checkpoint.permissions import allowed_everywhere, names_of
from oarlock.checkpoint.unpickling import load_plain
from oarlock.core.access import read_contents
from oarlock.core.arrays import to_array
from oarlock.core.contents import DenseTensor
from oarlock.core.dispatch import active_mode
from oarlock.core.errors import warn
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor, wrap
from oarlock.ir import Program, serial

Location: TypeAlias = str | os.PathLike[str] | io.BytesIO
# No pickle begins as these do. A tensor in the binary format has a version and a count, both 0.
_RAW_TENSOR = bytes(8)
_OUR_PROGRAM, _PADDLES_PROGRAM = b'{"format"', b'{"base_code"'


def save(
    obj: Any,
    path: Location,
    protocol: int = 4,
    *,
    safetensors: bool = False,
    use_binary_format: bool = False,
    pickle_protocol: int | None = None,
) -> None:
    """Writes a state dict, a tensor, or any nest of dicts, lists and tuples that holds them.

    A `Program` is written as `static.save` writes it, without its state. Paddle can load any other
    file, which carries a checksum. A file replaces an existing one only once it is complete and on
    disk. It warns of any object that `load` will not give back. With `safetensors`, `obj` must be a
    flat dict of tensors, and with `use_binary_format` one tensor, which is written as in a
    `.pdiparams` file. `pickle_protocol` is an older name for `protocol`.
    """
    protocol = _checked_protocol(protocol if pickle_protocol is None else pickle_protocol)
    if use_binary_format and not isinstance(obj, Tensor | DenseTensor):
        raise NotImplementedError(f"use_binary_format saves one tensor, not a {type(obj).__name__}")
    if isinstance(obj, DenseTensor):
        obj = Tensor(obj)
    _check_location(path)
    with nullcontext(path) if isinstance(path, io.BytesIO) else replacing(path) as target:
        if isinstance(obj, Program):
            text = serial.to_json(obj).encode()
            target.write(text) if isinstance(target, io.BytesIO) else target.write_bytes(text)
        elif use_binary_format:
            with _opened(target) as file:
                _raw_format().write_weights(file, {"": read_contents(obj)})
        elif safetensors:
            safetensors_format.write(obj, target)
        else:
            _write(obj, target, protocol)


def save_together(prefix: str, contents: Mapping[str, Any], protocol: int = 4) -> None:
    """Writes a file for each suffix: bytes as they are, whatever a function writes to the open
    file, and anything else as `save` does.

    All of the files change, or none does.
    """
    _check_location(prefix)
    _checked_protocol(protocol)
    with replacing_together([prefix + suffix for suffix in contents]) as targets:
        for target, each in zip(targets, contents.values(), strict=True):
            if isinstance(each, bytes):
                target.write_bytes(each)
            elif callable(each):
                with target.open("wb") as file:
                    each(file)
            else:
                _write(each, target, protocol)


def _opened(target: Path | io.BytesIO) -> AbstractContextManager[Any]:
    return nullcontext(target) if isinstance(target, io.BytesIO) else target.open("w+b")


def _raw_format() -> Any:
    """By name, since it belongs to model files, which are built on checkpoints."""
    return importlib.import_module("oarlock.exchange.weights")


def _write(obj: Any, target: Path | io.BytesIO, protocol: int) -> None:
    (stored, notes), refusals = layouts.to_stored(obj, protocol), set[str]()
    with _opened(target) as file:
        envelope.write(file, protocol, notes, pickling.opcodes(stored, protocol, refusals))
    for reason in sorted(refusals):
        warn(f"this checkpoint is being saved, but `load` will refuse it: {reason}")


def load(
    path: Location,
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
    safetensors: bool = False,
    allowed_classes: Iterable[type | str] = (),
) -> Any:
    """Reads what `save`, Oarlock's or Paddle's, wrote. Tensors go to the current device.

    Beside tensors, arrays and plain values, it restores dtypes, places, deques, paths, namespaces,
    and the enums and dataclasses of imported modules, and runs none of their code. Any other object
    is a ValueError that names the file, as damage is, unless its class or dotted name is in
    `allowed_classes` or in `OARLOCK_ALLOWED_CLASSES`. That runs its code, so trust the file first.
    """
    _check_location(path)
    allowed = names_of(allowed_classes)
    if isinstance(path, io.BytesIO):
        with _naming("the buffer"):
            if safetensors:
                return safetensors_format.read(path, return_numpy)
            return _read(path, allowed, return_numpy, keep_name_table)
    with _naming(os.fspath(path)):
        if os.path.isdir(path):
            raise ValueError("it is a folder: distributed.load_state_dict reads what ranks saved")
        if safetensors:
            return safetensors_format.read(_found(last_whole(path)), return_numpy)
        with reading_together([path]) as (file,):
            return _read(_found(file), allowed, return_numpy, keep_name_table)


def read_state(file: BinaryIO | None, path: str, return_numpy: bool = False) -> dict[str, Any]:
    """The dict in one of the files that `reading_together` has opened."""
    _check_location(path)
    with _naming(path):
        state = _read(_found(file), set(), return_numpy)
        if not isinstance(state, dict):
            raise ValueError("it does not hold tensors by name")
    return state


def _read(
    file: BinaryIO, allowed: set[str], return_numpy: bool, keep_name_table: bool = False
) -> Any:
    start = file.tell()
    opening = file.read(len(_PADDLES_PROGRAM))
    file.seek(start)
    if opening == _PADDLES_PROGRAM:
        raise ValueError("it is a program, for jit.load or static.load_inference_model")
    if opening.startswith(_RAW_TENSOR):
        data = _raw_format().read_lone_tensor(file)
        if not isinstance(file, io.BytesIO) and file.read(1):
            raise ValueError(
                "it holds a model's weights, for jit.load or static.load_inference_model"
            )
        return to_array(data) if return_numpy else wrap(data.to(torch_device()))
    if opening.startswith(_OUR_PROGRAM):
        return serial.from_json(file.read(), "its program")
    stored, notes = envelope.read(file, lambda: load_plain(file, allowed | allowed_everywhere()))
    return layouts.from_stored(stored, notes, return_numpy, keep_name_table)


def _found(file: Any) -> Any:
    if file is None:
        raise ValueError("there is no such file")
    return file


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot load {label}: {error}") from error.__cause__
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {label}: it is damaged ({error!r:.200})") from error


def _check_location(path: Location) -> None:
    active_mode().frozen("using a file")
    if not isinstance(path, str | os.PathLike | io.BytesIO):
        raise TypeError(f"path must be a file name or a BytesIO, got {type(path).__name__}")


def _checked_protocol(protocol: int) -> int:
    if not isinstance(protocol, int) or protocol not in (2, 3, 4):
        raise ValueError(f"protocol must be 2, 3 or 4, got {protocol!r}")
    return protocol
