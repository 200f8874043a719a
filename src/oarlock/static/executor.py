"""Runs programs."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import torch

from oarlock.compiler.plan import Plan
from oarlock.core import dtypes, heap
from oarlock.core.access import read_contents, unwrap
from oarlock.core.arrays import from_data, shared_with, to_array
from oarlock.core.dispatch import casting, running_in
from oarlock.core.errors import warn
from oarlock.core.inspection import is_inspecting
from oarlock.core.interrupts import Uninterrupted
from oarlock.core.mode import EAGER
from oarlock.core.places import Place, PlaceLike, torch_device
from oarlock.core.tensor import Tensor, wrap
from oarlock.core.transfers import sent
from oarlock.ir import Operation, Program, Value, builtin
from oarlock.ir.scope import Scope, global_scope
from oarlock.static.building import default_main_program
from oarlock.static.hints import CompiledProgram


class Executor:
    """Runs programs on `place`, by default the current one."""

    def __init__(self, place: PlaceLike | None = None) -> None:
        self._device = torch_device(place)
        self.place = place if isinstance(place, Place) else Place(self._device)

    def run(
        self,
        program: Program | CompiledProgram | None = None,
        feed: Mapping[str, Any] | list[Any] | None = None,
        fetch_list: Any = None,
        feed_var_name: str = "feed",
        fetch_var_name: str = "fetch",
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> list[Any]:
        """Runs `program` once, and returns a copy of each fetched value.

        Every write to state happens, whatever is fetched. Only the inputs that this needs must be
        fed. A fetch is a value or its name, and gives what the tensor holds at the program's end.
        Plans are always cached, so `use_program_cache` changes nothing. Nor, as in Paddle 3, does
        `use_prune`: to run without training, use `clone(for_test=True)`.
        """
        program = program.program if isinstance(program, CompiledProgram) else program
        program = default_main_program() if program is None else program
        scope = global_scope() if scope is None else scope
        if not isinstance(program, Program) or not isinstance(scope, Scope):
            raise TypeError(
                f"run needs a Program and a Scope, got {program!r:.60} and {scope!r:.60}"
            )
        fetches = _fetches(program, fetch_list)
        key = (self._device, is_inspecting(), *map(id, fetches))
        if key not in program.plans:
            program.plans[key] = Plan(program, fetches, self._device)
        plan: Plan = program.plans[key]
        if use_prune and plan.written:
            warn("use_prune prunes nothing, so every optimizer runs: use clone(for_test=True)")

        fed = self._checked_feed(program, feed)
        inputs, stored = [], scope.tensors
        for value, name, usual in plan.inputs:
            # There are five tensors of state for each weight, so the usual case is kept short.
            data = None if name is None else stored.get(name)
            if data is None or (data.dtype, data.shape, data.device) != usual:
                data = self._input(value, plan, fed, scope)
            inputs.append(data)
        if plan.written:
            heap.keep_freed_memory()
        with Uninterrupted() if plan.written else nullcontext():
            results = plan.run(scope.write, inputs)
            program.initialised |= plan.initialised

            observed = iter(results[len(fetches) :])
            with running_in(EAGER), casting(None):
                for callback, values in program.observers:
                    callback(*[wrap(next(observed)) for _ in values])
        convert = to_array if return_numpy else lambda data: wrap(data.clone())
        return [convert(each) for each in results[: len(fetches)]]

    def close(self) -> None:
        """Nothing to do: plans belong to their programs."""

    def _checked_feed(self, program: Program, feed: Any) -> dict[str, torch.Tensor]:
        # A loader gives a list, with a feed for each of its places.
        if isinstance(feed, list) and len(feed) == 1 and isinstance(feed[0], Mapping):
            feed = feed[0]
        if not isinstance(feed, Mapping | None):
            raise TypeError(f"feed must be a dict from names to arrays, got {type(feed).__name__}")
        fed = {}
        for name, given in (feed or {}).items():
            op = program.named_ops.get(name)
            is_data = op is not None and op.definition is builtin.DATA
            value = op.returned[0] if op and is_data else program.global_block().keywords.get(name)
            if value is None:
                warn(f"the program has no input named {name!r}, so that feed is not used")
            else:
                fed[name] = sent(_as_tensor(name, given, value.dtype), self._device)
                _check(f"the feed {name!r}", fed[name], value)
        return fed

    def _input(
        self, value: Value, plan: Plan, fed: dict[str, torch.Tensor], scope: Scope
    ) -> torch.Tensor:
        name = value.name
        if value.memory.state_name is None:
            if name in fed:
                # Two inputs may share a name, and then both must fit.
                return _check(f"the feed {name!r}", fed[name], value)
            if name in plan.program.readers:
                return unwrap(plan.program.readers[name]()).to(self._device)
            raise ValueError(f"the program needs a feed for {name!r}, a {value.ir_type}")
        data = scope.read(name)
        if data.device != self._device:
            data = scope.write(name, data.to(self._device))
        # A test program that was cloned before its weights were made half reads them widened.
        if (
            data.dtype is not value.dtype.torch_type
            and data.is_floating_point()
            and name not in plan.written
        ):
            data = data.to(value.dtype.torch_type)
        return _check(f"{name} in the scope", data, value)


def _fetches(program: Program, fetch_list: Any) -> list[Value]:
    fetches = []
    for each in _flattened(fetch_list):
        if not isinstance(each, Value | str):
            raise TypeError(f"fetch_list holds values or their names, got {type(each).__name__}")
        value = program.find(each) if isinstance(each, str) else program.own(each)
        if value is None:
            label = cast(Value, each).description()
            raise ValueError(f"cannot fetch {label}: it is not in the program that is run")
        if value.block is not program.global_block():
            raise ValueError(
                f"cannot fetch {value.description()}: return it from its branch or loop"
            )
        fetches.append(value)
    return fetches


def _flattened(fetch_list: Any) -> list[Any]:
    if not isinstance(fetch_list, list | tuple):
        return [] if fetch_list is None else [fetch_list]
    # The ops that `minimize` returns run anyway, and have nothing to give.
    items = [each for each in fetch_list if not isinstance(each, Operation)]
    return [
        leaf
        for each in items
        for leaf in (_flattened(each) if isinstance(each, list | tuple) else [each])
    ]


def _as_tensor(name: str, given: Any, dtype: dtypes.dtype) -> torch.Tensor:
    """Arrays are not copied: no plan writes to a feed, and every result is a copy."""
    if isinstance(given, Tensor):
        return read_contents(given).detach().contiguous()
    if type(given) is np.ndarray and given.dtype.kind in "fi":
        return shared_with(given)
    try:
        data = from_data(np.asarray(given) if hasattr(given, "__array__") else given)
        # Python's numbers have no dtype of their own, so take any that keeps their kind.
        is_untyped = not hasattr(given, "__array__") and torch.can_cast(
            data.dtype, dtype.torch_type
        )
        typed = from_data(given, dtype) if is_untyped else data
        if not typed.is_floating_point() and not torch.equal(typed.to(data.dtype), data):
            raise ValueError(f"its numbers do not fit in {dtype.label}")
        return typed
    except (TypeError, ValueError) as error:
        raise type(error)(f"the feed {name!r}: {error}") from None


def _check(subject: str, data: torch.Tensor, value: Value) -> torch.Tensor:
    if data.dtype is not value.dtype.torch_type:
        label = dtypes.dtype_label(data.dtype)
        raise ValueError(f"{subject} has dtype {label}, but the program needs {value.dtype.label}")
    if data.shape != value.ir_type.shape and not value.ir_type.admits(data.shape):
        raise ValueError(
            f"{subject} has shape {list(data.shape)}, but the program needs {list(value.shape)}"
        )
    return data
