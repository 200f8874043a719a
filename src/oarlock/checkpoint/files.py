"""`save` and `load`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, TypeAlias

from oarlock.checkpoint import envelope, layouts, pickling, safetensors_format
from oarlock.checkpoint.atomic import replacing
from oarlock.checkpoint.unpickling import load_plain, names_of
from oarlock.core.dispatch import active_mode

Location: TypeAlias = str | os.PathLike[str] | io.BytesIO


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

    Paddle can load the file. It replaces an existing one only once it is complete and on disk, and
    carries a checksum. With `safetensors`, `obj` must be a flat dict of tensors.
    `pickle_protocol` is an older name for `protocol`.
    """
    protocol = protocol if pickle_protocol is None else pickle_protocol
    if not isinstance(protocol, int) or protocol not in (2, 3, 4):
        raise ValueError(f"protocol must be 2, 3 or 4, got {protocol!r}")
    if use_binary_format:
        raise NotImplementedError("use_binary_format is not supported")
    _check_location(path)

    with nullcontext(path) if isinstance(path, io.BytesIO) else replacing(path) as target:
        if safetensors:
            safetensors_format.write(obj, target)
            return
        stored, literal = layouts.to_stored(obj, protocol)
        with _opened(target, "wb") as file:
            envelope.write(file, protocol, literal, pickling.opcodes(stored, protocol))


def load(
    path: Location,
    *,
    return_numpy: bool = False,
    keep_name_table: bool = False,
    safetensors: bool = False,
    allowed_classes: Iterable[type | str] = (),
) -> Any:
    """Reads what `save`, Oarlock's or Paddle's, wrote. Tensors go to the current device.

    A damaged file is a ValueError that names it. So is one that holds anything but tensors, arrays
    and plain containers and values, unless `allowed_classes` has the class or its dotted name.
    Building an object runs its class's code, so allow only what you trust with this file.
    """
    _check_location(path)
    allowed = names_of(allowed_classes)
    label = "the buffer" if isinstance(path, io.BytesIO) else os.fspath(path)
    if not isinstance(path, io.BytesIO) and not os.path.isfile(path):
        raise ValueError(f"cannot load {label}: there is no such file")
    try:
        if safetensors:
            return safetensors_format.read(path, return_numpy)
        with _opened(path, "rb") as file:
            stored, literal = envelope.read(file, lambda: load_plain(file, allowed))
        return layouts.from_stored(stored, literal, return_numpy, keep_name_table)
    except ValueError as error:
        raise ValueError(f"cannot load {label}: {error}") from error.__cause__
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"cannot load {label}: it is damaged ({error!r:.200})") from error


def _check_location(path: Location) -> None:
    active_mode().frozen("using a file")
    if not isinstance(path, str | os.PathLike | io.BytesIO):
        raise TypeError(f"path must be a file name or a BytesIO, got {type(path).__name__}")


def _opened(location: Location, mode: str) -> Any:
    return nullcontext(location) if isinstance(location, io.BytesIO) else open(location, mode)
