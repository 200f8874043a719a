"""What a plan holds, and whether it fits a model."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import re
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from oarlock.amp.plans.statements import statements_in
from oarlock.core.tensor import Tensor
from oarlock.nn import Layer


@dataclass(frozen=True)
class Site:
    """Some calls of an op. It holds no line number, so it survives edits to the code around it.

    `layer` is the dotted path of the innermost layer, in which `*` matches anything. The model
    itself is `''`, and None is the code outside it, such as a loss. Without `code`, the site is
    every call of `op` in the layer. Without both, it is every op there and in the sublayers.
    `file` says where to check that the statement still exists, if it is not with the layer's class.
    """

    layer: str | None
    op: str | None = None
    code: str | None = None
    file: str | None = field(default=None, compare=False)

    def covers(self, path: str | None) -> bool:
        if path is None or self.layer is None:
            return path == self.layer
        is_whole = self.op is None and self.code is None
        return matches(self.layer, path) or (
            is_whole and (not self.layer or matches(f"{self.layer}.*", path))
        )

    def __str__(self) -> str:
        code = "" if self.code is None else f", at `{self.code}`"
        return f"{self.op or 'every op'} {placed(self.layer)}{code}"


def placed(layer: str | None) -> str:
    if layer is None:
        return "outside the model"
    return f"in layer {layer}" if layer else "in the model itself"


def matches(pattern: str, path: str) -> bool:
    """Whether `path` is `pattern` with any text for each `*`."""
    first, *rest = pattern.split("*")
    return _pattern(first, *rest).match(path) is not None if rest else pattern == path


@functools.lru_cache(maxsize=256)
def _pattern(first: str, *rest: str) -> re.Pattern[str]:
    # Atomic groups keep a pattern with many stars from backtracking for ever.
    middle = "".join(f"(?>.*?{re.escape(each)})" for each in rest[:-1])
    return re.compile(rf"{re.escape(first)}{middle}.*{re.escape(rest[-1])}\Z", re.DOTALL)


@dataclass(frozen=True)
class PrecisionPlan:
    """The op sites, and the parameters and buffers, to keep in float32. `diagnose` makes one.

    Give it to both `auto_cast` and `decorate`. `model` is the name of the model's class. An empty
    plan is false.
    """

    # For `jit`, which records again when any other attribute changes.
    _CACHES = ("_members",)

    model: str
    dtype: str
    level: str
    sites: tuple[Site, ...] = ()
    parameters: tuple[str, ...] = ()
    _file: str | None = field(default=None, compare=False, repr=False)
    # Each layer of the models that the plan was found to fit: its path, and its model.
    _members: weakref.WeakKeyDictionary[Layer, tuple[str, weakref.ref[Layer]]] = field(
        default_factory=weakref.WeakKeyDictionary, compare=False, repr=False, init=False
    )

    def __len__(self) -> int:
        return len(self.sites) + len(self.parameters)

    def __reduce__(self) -> tuple[Any, ...]:
        return PrecisionPlan, (self.model, self.dtype, self.level, self.sites, self.parameters)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan as JSON, with one entry a line."""
        from oarlock.amp.plans.files import write_plan

        write_plan(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> PrecisionPlan:
        """Reads what `save` wrote, or somebody edited."""
        from oarlock.amp.plans.files import read_plan

        return read_plan(path)

    def _misfit(self, reason: str) -> ValueError:
        source = "" if self._file is None else f" from {self._file}"
        return ValueError(f"the plan{source} does not fit: {reason}")

    def _tensors_of(self, model: Layer) -> dict[str, Tensor]:
        """The parameters and buffers that stay in float32."""
        named = named_tensors(model) if self.parameters else {}
        kept: dict[str, Tensor] = {}
        for pattern in self.parameters:
            found = {path: each for path, each in named.items() if matches(pattern, path)}
            if not found:
                raise self._misfit(f"{self.model} has no parameter or buffer {pattern!r}")
            kept |= found
        return kept

    def _bind(self, model: Layer) -> None:
        """Checks that the plan fits `model`, and learns the paths of its layers."""
        self._tensors_of(model)
        layers = dict(model.named_sublayers(include_self=True))
        for site in self.sites:
            covered = [layer for path, layer in layers.items() if site.covers(path)]
            if site.layer is not None and not covered:
                raise self._misfit(f"{self.model} has no layer {site.layer!r}")
            if covered and site.code is not None and not _is_in_source(site, covered):
                raise self._misfit(
                    f"the code of the layer {site.layer!r} has no statement `{site.code}`. "
                    "If you changed it, change the plan too, or diagnose again"
                )
        for path, layer in layers.items():
            self._members[layer] = (path, weakref.ref(model))


def named_tensors(model: Layer) -> dict[str, Tensor]:
    """Parameters and buffers. A shared one is under each of its paths."""
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def _is_in_source(site: Site, layers: list[Layer]) -> bool:
    return any(site.code in statements_in(each).values() for each in _files_for(site, layers))


def files_of(kind: type) -> set[str]:
    """Where a class's methods were written."""
    methods = (each for base in kind.__mro__ for each in vars(base).values())
    functions = (inspect.unwrap(each) for each in methods if callable(each))
    return {each.__code__.co_filename for each in functions if inspect.isfunction(each)}


def _files_for(site: Site, layers: list[Layer]) -> Iterator[str]:
    """Those of the layers' classes, and then any loaded file that has the site's file name."""
    for kind in {type(each) for each in layers}:
        yield from files_of(kind)
    modules = [getattr(each, "__dict__", {}).get("__file__") for each in list(sys.modules.values())]
    for name in (*linecache.cache, *modules):
        if isinstance(name, str) and os.path.basename(name) == site.file:
            yield name
