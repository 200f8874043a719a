"""Notices, quickly, when the Python state that a recording read has changed."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import operator
import weakref
from collections.abc import Callable, Collection, Container, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch

from oarlock.jit.plain import is_plain, plain_key
from oarlock.jit.rewriting.snapshots import RAW_BUFFERS, UNSET, bytes_of

# Their contents are bytes, and not other objects.
BUFFERS = (np.ndarray, torch.Tensor, *RAW_BUFFERS)
_call: Any = operator.call


class _Seen(NamedTuple):
    values: list[Any]
    labels: list[str]

    def add(self, label: str, value: Any) -> Any:
        self.labels.append(label)
        self.values.append(value)
        return value

    def change(self, present: list[Any]) -> str | None:
        if not all(map(operator.is_, present, self.values)):
            if (index := _first_difference(present, self.values)) is not None:
                return self.labels[index]
            self.values[:] = present
        return None


class Watch:
    """Each part is compared with what it held when it was added, which was before the code read it.

    Everything is read by a few calls at C speed. Labels are only for saying what changed.
    """

    def __init__(self) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._read = _Seen([], [])
        self._dicts: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._entries = _Seen([], [])
        self._containers: list[Collection[Any]] = []
        self._filled: list[Collection[Any]] = []
        self._items: list[Any] = []
        self._sizes: list[int] = []
        self._container_labels: list[str] = []
        self._tables: list[Mapping[str, Any]] = []
        self._table_sizes: list[int] = []
        self._absences: list[tuple[str, set[str], Container[str]]] = []
        self._instances: list[weakref.ref[Any]] = []
        self._classes: list[type] = []
        self._instance_labels: list[str] = []
        self.buffers: list[tuple[str, Any, Any]] = []

    def add(self, label: str, read: Callable[..., Any], *arguments: Any) -> Any:
        """Watches `read(*arguments)`, and returns it."""
        self._readers.append(functools.partial(read, *arguments))
        return self._read.add(label, read(*arguments))

    def add_entry(self, label: str, table: Mapping[Any, Any], key: Any) -> Any:
        # A class shows its table through a proxy, which is several times slower to read.
        (source,) = gc.get_referents(table) if type(table) is MappingProxyType else [table]
        if type(source) is not dict:
            return self.add(label, table.get, key, UNSET)
        self._dicts.append(source)
        self._keys.append(key)
        return self._entries.add(label, source.get(key, UNSET))

    def add_container(self, label: str, container: Collection[Any]) -> list[Any]:
        """Watches its items, and returns them."""
        self._containers.append(container)
        self._container_labels.append(label)
        self._items += (items := [*container])
        self._sizes.append(len(items))
        self._filled += [container] if items else []
        return items

    def add_absences(self, label: str, table: Mapping[str, Any], names: Container[str]) -> None:
        """Watches for one of `names`, or a special method, to be added to `table`."""
        self._tables.append(table)
        self._table_sizes.append(len(table))
        self._absences.append((label, set(table), names))

    def add_class_of(self, label: str, thing: Any) -> None:
        self._instances.append(weakref.ref(thing))
        self._classes.append(type(thing))
        self._instance_labels.append(label)

    def add_buffer(self, label: str, buffer: Any) -> None:
        self.buffers.append((label, buffer, _state_of(buffer)))

    def change(self) -> str | None:
        """What is no longer as it was, if anything."""
        if (sizes := [*map(len, self._containers)]) != self._sizes:
            return self._container_labels[[*map(operator.eq, sizes, self._sizes)].index(False)]
        if (sizes := [*map(len, self._tables)]) != self._table_sizes:
            for table, (label, known, names) in zip(self._tables, self._absences, strict=True):
                for name in set(table) - known:
                    if name in names or (name[:2] == "__" and callable(table.get(name))):
                        return f"{label}.{name}"
            self._table_sizes = sizes
        if (classes := [*map(type, map(_call, self._instances))]) != self._classes:
            return self._instance_labels[[*map(operator.is_, classes, self._classes)].index(False)]
        for label, buffer, state in self.buffers:
            if _state_of(buffer) != state:
                return label
        entries = [*map(dict.get, self._dicts, self._keys, itertools.repeat(UNSET))]
        if changed := self._entries.change(entries) or self._read.change(
            [*map(_call, self._readers)]
        ):
            return changed
        items = [*itertools.chain.from_iterable(self._filled)]
        if not all(map(operator.is_, items, self._items)):
            if (index := _first_difference(items, self._items)) is not None:
                return self._label_of_item(index)
            self._items = items
        return None

    @contextlib.contextmanager
    def overlooking(self) -> Iterator[None]:
        """What the block does to containers is no change."""
        is_unchanged = self.change() is None
        yield
        if is_unchanged:
            contents = [[*each] for each in self._containers]
            self._sizes, self._items = [*map(len, contents)], [*itertools.chain(*contents)]
            self._filled = [*itertools.compress(self._containers, contents)]

    def _label_of_item(self, index: int) -> str:
        ends = enumerate(itertools.accumulate(self._sizes))
        at, end = next((at, end) for at, end in ends if index < end)
        keys = [*getattr(self._containers[at], "mapping", ())]
        label, is_named = self._container_labels[at], len(keys) == self._sizes[at]
        return f"{label}.{keys[index - end]}" if is_named else label


def _first_difference(values: list[Any], earlier: list[Any]) -> int | None:
    # Another thread may be adding to a container.
    for index, (new, old) in enumerate(zip(values, earlier, strict=False)):
        if new is not old and not (is_plain(new) and plain_key(new) == plain_key(old)):
            return index
    return None


def _state_of(buffer: Any) -> Any:
    if isinstance(buffer, np.ndarray):
        return buffer.shape, buffer.dtype, buffer.tobytes()
    if not isinstance(buffer, torch.Tensor):
        return bytes_of(buffer)
    # Its version would miss a write through `.data`, or through an array that shares its memory.
    dense = buffer.detach().to_dense().resolve_conj().resolve_neg()
    held = dense.new_empty(0, device="cpu") if dense.is_meta else dense.cpu()
    flat = held.new_empty(held.numel()).copy_(held.reshape(-1)).view(torch.uint8)
    return buffer.shape, buffer.dtype, buffer.requires_grad, flat.numpy().tobytes()
