"""Lets models that are loaded into one scope keep their own weights, although the names clash.

The newest has the names that its file gives, as in Paddle. An earlier one moves to other names.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from typing import NamedTuple

from oarlock.core import names
from oarlock.core.access import unwrap
from oarlock.core.errors import warn
from oarlock.core.tensor import Tensor
from oarlock.ir import Program, Value
from oarlock.ir.scope import Scope, global_scope


class _Load(NamedTuple):
    scope: Scope
    path: str
    added: set[str]  # The names that were not in the scope before.


_loads: weakref.WeakKeyDictionary[Program, _Load] = weakref.WeakKeyDictionary()


def add_to_scope(program: Program, state: Mapping[Value, Tensor], path: str) -> None:
    """Loading a file again resets its weights, and so does loading into a program built here."""
    scope, path = global_scope(), os.path.abspath(path)
    others = {k: v for k, v in _loads.items() if v.scope is scope and v.path != path}
    added, replaced = {each.name for each in state} - scope.tensors.keys(), []
    for value, contents in state.items():
        name, data = value.name, unwrap(contents).to(value.dtype.torch_type)
        if name not in added:
            if scope.read(name).to(data).equal(data):
                continue
            readers = [each for each in others if name in each.named_ops]
            for each in readers:
                _move(each, name, scope)
            if any(name in others[each].added for each in readers):
                added.add(name)
            else:
                replaced.append(name)
        scope.write(name, data)
    _loads[program] = _Load(scope, path, added)
    if replaced:
        warn(
            f"loading {path} replaced {len(replaced)} stored tensors, such as {replaced[0]}; "
            "to keep them, load it under a static.scope_guard"
        )


def _move(program: Program, name: str, scope: Scope) -> None:
    new_name = names.generate(f"{name}.earlier")
    while new_name in scope.tensors:  # A `unique_name.guard` starts the count again.
        new_name = names.generate(f"{name}.earlier")
    scope.write(new_name, scope.read(name))
    weakref.finalize(program, scope.tensors.pop, new_name, None)
    family = [program]
    for each in family:
        family += each.clones()
        if name in each.named_ops:
            each.rename_state({each.find(name): new_name})
