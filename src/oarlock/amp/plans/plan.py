"""What a plan holds, and whether it fits a model."""

from __future__ import annotations

import inspect
import linecache
import os
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from oarlock.amp.plans.files import PlanFields, read_plan, write_plan
from oarlock.amp.plans.sites import Site, matches
from oarlock.amp.plans.statements import statements_in
from oarlock.core.tensor import Tensor
from oarlock.nn import Layer


@dataclass(frozen=True)
class PrecisionPlan:
    """The op sites, and the parameters and buffers, to keep in float32. `diagnose` makes one.

    Give it to both `auto_cast` and `decorate`. `model` is the name of the model's class. An empty
    plan is false.

    Under `auto_cast(float8=...)`, the layers at the paths in `half_layers` stay in half, and those
    in `float8_layers` run in float8 even if they are heads. `float8` is the recipe it was made for.
    """

    # For `jit`, which records again when any other attribute changes.
    _CACHES = ("_members",)

    model: str
    dtype: str
    level: str
    sites: tuple[Site, ...] = ()
    parameters: tuple[str, ...] = ()
    float8: str | None = None
    half_layers: tuple[str, ...] = ()
    float8_layers: tuple[str, ...] = ()
    _file: str | None = field(default=None, compare=False, repr=False)
    # Each layer of the models that the plan was found to fit: its path, and its model if known.
    _members: weakref.WeakKeyDictionary[Layer, tuple[str, weakref.ref[Layer] | None]] = field(
        default_factory=weakref.WeakKeyDictionary, compare=False, repr=False, init=False
    )

    def __len__(self) -> int:
        return sum(map(len, (self.sites, self.parameters, self.half_layers, self.float8_layers)))

    def __reduce__(self) -> tuple[Any, ...]:
        return PrecisionPlan, tuple(self._fields())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan as JSON, with one entry a line."""
        write_plan(self._fields(), path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> PrecisionPlan:
        """Reads what `save` wrote, or somebody edited."""
        return PrecisionPlan(*read_plan(path), _file=os.fspath(path))

    def _fields(self) -> PlanFields:
        return PlanFields(*(getattr(self, name) for name in PlanFields._fields))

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

    def _wants_float8_for(self, layer: Layer) -> bool | None:
        """None unless a pattern names it. Of several, the longest is taken to say the most."""
        if layer not in self._members:
            return None
        lists, path = {False: self.half_layers, True: self.float8_layers}, self._members[layer][0]
        found = [(len(x), not wants) for wants in lists for x in lists[wants] if matches(x, path)]
        return not max(found)[1] if found else None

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
        for pattern in (*self.half_layers, *self.float8_layers):
            if not any(matches(pattern, path) for path in layers):
                raise self._misfit(f"{self.model} has no layer {pattern!r}")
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
