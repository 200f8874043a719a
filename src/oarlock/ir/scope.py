"""Scopes: where the state that programs share is kept, by name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from oarlock.core.contents import DenseTensor
from oarlock.core.storage_scale import SCALE_SUFFIX


class Scope:
    """Parameters and other state, by name. Programs that run in one scope share them."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}

    def find_var(self, name: str) -> Variable | None:
        """The variable of that name, or None."""
        return Variable(self, name) if name in self.tensors else None

    def var(self, name: str) -> Variable:
        """The variable of that name, which `get_tensor().set` creates if need be."""
        return Variable(self, name)

    def local_var_names(self) -> list[str]:
        return list(self.tensors)

    def read(self, name: str) -> torch.Tensor:
        if name not in self.tensors:
            raise RuntimeError(
                f"{name} has no value in this scope yet: run the startup program, or load it"
            )
        return self.tensors[name]

    def write(self, name: str, data: torch.Tensor) -> torch.Tensor:
        self.tensors[name] = data.detach().clone(memory_format=torch.contiguous_format)
        return self.tensors[name]


class Variable(DenseTensor):
    """A name in a scope. Paddle reaches its contents by `get_tensor()`, which here is itself."""

    def __init__(self, scope: Scope, name: str) -> None:
        self._scope, self._name = scope, name

    def _read(self) -> torch.Tensor:
        return self._scope.read(self._name)

    def _write(self, data: torch.Tensor) -> None:
        self._scope.write(self._name, data)

    def _adopt(self, data: torch.Tensor) -> None:
        self._scope.tensors[self._name] = data.detach()

    def _scale(self) -> torch.Tensor | None:
        """A program's moment has its scale beside it, as state of its own."""
        return self._scope.tensors.get(self._name + SCALE_SUFFIX, super()._scale())


_scope = Scope()


def global_scope() -> Scope:
    """The scope that an executor uses unless it is given one."""
    return _scope


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    """Makes `scope` the global one inside the block."""
    global _scope
    if not isinstance(scope, Scope):
        raise TypeError(f"expected a Scope, got {type(scope).__name__}")
    outer, _scope = _scope, scope
    try:
        yield
    finally:
        _scope = outer
