"""A function that runs its recordings, and makes another when none fits the call."""

from __future__ import annotations

import copy
import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from oarlock.compiler.budget import BudgetError
from oarlock.compiler.dry_runs import remembered_as
from oarlock.core import dtypes, tally
from oarlock.core.console import writable
from oarlock.core.dispatch import active_mode, active_policy
from oarlock.core.errors import UnknownSizeError, warn, warn_of_fallback
from oarlock.core.flags import PRINT_IR
from oarlock.core.inspection import is_inspecting
from oarlock.core.places import torch_device
from oarlock.core.tensor import Tensor
from oarlock.ir import Program
from oarlock.jit import logs, rewriting
from oarlock.jit.arguments import Arguments, made_up_arguments
from oarlock.jit.capture import Capture
from oarlock.jit.concrete_program import ConcreteProgram
from oarlock.jit.entries import Entries, lodgings_of, reference_to
from oarlock.jit.errors import NotCapturable
from oarlock.jit.nests import mapped_leaves
from oarlock.jit.plain import is_plain
from oarlock.jit.preview import Preview
from oarlock.jit.recording import Recording
from oarlock.jit.rewriting.source import is_library
from oarlock.static.input_spec import InputSpec

_RECORDINGS_BEFORE_WARNING = 8
# Recording is slow, so a line that is refused this often in a row is not tried again.
_MOST_REFUSALS = 3
# Where each value that `outputs` has given stands among them, for `jit.save`'s `output_spec`.
OUTPUT_POSITIONS = WeakIdKeyDictionary()


class StaticFunction:
    """What `to_static` returns. `concrete_program` is the recording that it last used."""

    is_enabled = True

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Any = None,
        full_graph: bool = False,
        memory_budget: float | None = None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._input_spec, self._full_graph = function, input_spec, full_graph
        self._memory_budget = memory_budget
        self._signature = inspect.signature(function)
        kinds = [each.kind for each in self._signature.parameters.values()]
        self._names = tuple(self._signature.parameters)
        self._is_plain = all(each is inspect.Parameter.POSITIONAL_OR_KEYWORD for each in kinds)
        self._entries = Entries()
        self._recordings = 0
        self._latest: dict[str, Any] | None = None  # The specs of the latest call.
        self._preview: Preview | None = None
        self._refusals: list[str] = []
        self._reported: set[str] = set()

    @property
    def _options(self) -> tuple[Any, bool, float | None]:
        return self._input_spec, self._full_graph, self._memory_budget

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each object has recordings of its own, which are dropped with it."""
        if instance is None:
            return self
        method = MethodType(self._function, instance)
        if active_mode().is_recording:
            self._pass_budget_on()
            return method
        methods = lodgings_of(instance).methods
        if self not in methods:
            methods[self] = StaticFunction(method, *self._options)
        return methods[self]

    def __reduce__(self) -> Any:
        if isinstance(self._function, MethodType):
            return StaticFunction, (self._function, *self._options)
        return self.__qualname__  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        function = copy.deepcopy(self._function, memo)
        return StaticFunction(function, *self._options)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_mode().is_recording:
            self._pass_budget_on()
            return rewriting.callee(self._function)(*args, **kwargs)
        if not StaticFunction.is_enabled:
            return self._function(*args, **kwargs)
        arguments = self._arguments(args, kwargs)
        key, reason = _key_of(arguments), None
        entries = self._entries.recent
        for index, entry in enumerate(entries):
            if entry.key != key:
                continue
            program = entry.recorded.program
            if (change := entry.recorded.guards.change(arguments)) is not None:
                reason = change
            elif program is None:
                self._latest = entry.specs
                return self._eagerly(arguments)
            elif (inputs := program._inputs_for(arguments.tensors)) is None:
                reason = "which inputs share memory"
            else:
                entries.insert(0, entries.pop(index))
                self._latest = entry.specs
                if tally.IS_ON:
                    self._count("replayed")
                return program._run(*inputs)
        return self._record_and_run(arguments, key, reason)

    def _pass_budget_on(self) -> None:
        """To the recording that this function becomes a part of."""
        if self._memory_budget is not None and isinstance(capture := active_mode(), Capture):
            capture.inner_budgets.append(self._memory_budget)

    def _arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
        if self._is_plain and not kwargs and len(args) == len(self._names):
            nest = dict(zip(self._names, args, strict=True))
        else:
            nest = dict(self._signature.bind(*args, **kwargs).arguments)
        return Arguments(nest, None if self._input_spec is None else self._specs)

    @functools.cached_property
    def _specs(self) -> dict[str, Any]:
        return self._named(self._input_spec)

    def _named(self, specs: Sequence[Any]) -> dict[str, Any]:
        try:
            return dict(self._signature.bind_partial(*specs).arguments)
        except TypeError:
            raise ValueError(f"input_spec has more entries than {self._label} takes") from None

    @property
    def _label(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    def _call(self, function: Callable[..., Any], nest: dict[str, Any]) -> Any:
        bound = inspect.BoundArguments(self._signature, nest)
        return function(*bound.args, **bound.kwargs)

    @property
    def _place(self) -> str:
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        return self._label + (f" at {code.co_filename}:{code.co_firstlineno}" if code else "")

    def _count(self, *events: str) -> None:
        for each in events:
            tally.TALLY.functions[self._place, each] += 1

    def _eagerly(self, arguments: Arguments) -> Any:
        if tally.IS_ON:
            self._count("eager")
        return self._call(self._function, arguments.nest)

    # Recording

    def _recording(self, arguments: Arguments, has_open_sizes: bool) -> Recording:
        return Recording(self._function, self._call, arguments, has_open_sizes)

    def _compiled(self, recording: Recording) -> ConcreteProgram:
        with remembered_as(self._place):
            recording.record()
            inner = min(recording.capture.inner_budgets, default=None)
            own = self._memory_budget
            return ConcreteProgram(recording, inner if own is None else own)

    def _record_and_run(self, arguments: Arguments, key: Any, reason: str | None) -> Any:
        if len(self._refusals) >= _MOST_REFUSALS and len(set(self._refusals)) == 1:
            return self._eagerly(arguments)
        self._latest = mapped_leaves(arguments.nest, _remembered)
        if reason is None and self._entries:
            reason = _difference(arguments, key, self._entries.recent[0].key)
        cause = "" if reason is None else f" again, after a change in {reason}"
        logs.RECORDINGS.write(f"recording {self._place}{cause}")
        recording = self._recording(arguments, bool(arguments.shapes))
        try:
            program = _finished(recording, self._compiled)
        except Exception as error:
            if self._full_graph or isinstance(error, BudgetError):
                raise
            return self._fall_back(error, recording, key)
        self._refusals = []
        self._recordings += 1
        if tally.IS_ON:
            self._count("recording", "replayed")
        if self._recordings == _RECORDINGS_BEFORE_WARNING:
            reason = reason or "its arguments"
            warn(
                f"{self._label} has been recorded {self._recordings} times, which is slow. The "
                f"latest change was in {reason}. Pass what varies as a tensor, and give sizes that "
                "vary as None in an input_spec."
            )
        if recording.additions:
            recording.make_additions()
        else:
            self._entries.keep(key, recording, program, self._latest)
        inputs = program._inputs_for(arguments.tensors)
        assert inputs is not None
        result = program._run(*inputs)
        if PRINT_IR.value:
            print(writable(program))
        logs.RECORDINGS.write(program, level=2)
        return result

    def _fall_back(self, error: Exception, recording: Recording, key: Any) -> Any:
        if isinstance(error, NotCapturable):
            self._report(error.location, error.reason, recording, key)
            return self._eagerly(recording.arguments)
        location, reason = _location_of(error), f"{type(error).__name__}: {error}"
        # If the mistake is the user's, running eagerly raises it, and there is nothing to report.
        try:
            result = self._eagerly(recording.arguments)
        except Exception as genuine:
            raise genuine from genuine.__cause__
        self._report(location, reason, recording, key)
        return result

    def _report(self, location: str, reason: str, recording: Recording, key: Any) -> None:
        is_new = location not in self._reported
        self._reported.add(location)
        how = "eagerly" if self._memory_budget is None else "eagerly, with no memory budget"
        message = f"{self._label} runs {how}, as {location} cannot be captured: {reason}"
        logs.RECORDINGS.write(message)
        if is_new:
            warn_of_fallback(message)
        self._refusals = [*self._refusals[1 - _MOST_REFUSALS :], location]
        self._entries.keep(key, recording, None, self._latest)

    # Looking inside

    @property
    def concrete_program(self) -> ConcreteProgram:
        """Before the first call, it is recorded from `input_spec`."""
        if (program := self._last_program()) is not None:
            return program
        arguments = made_up_arguments(self._example_specs(None))
        return _finished(self._recording(arguments, bool(arguments.shapes)), self._compiled)

    def _last_program(self) -> ConcreteProgram | None:
        return next(filter(None, (x.recorded.program for x in self._entries.recent)), None)

    def _previewed(self) -> Preview:
        """The same one while it holds, so that `outputs` are values of `main_program`."""
        arguments = made_up_arguments(self._example_specs(None))
        key = _key_of(arguments)
        if self._preview is None or not self._preview.holds(key):
            recording = self._recording(arguments, bool(arguments.shapes))
            self._preview = _finished(recording, lambda each: Preview(each, key))
        return self._preview

    def _example_specs(self, specs: Sequence[Any] | None) -> dict[str, Any]:
        """What to record with. The latest call supplies any argument that `specs` must have."""
        specs = self._input_spec if specs is None else specs
        if specs is None and self._latest is None:
            raise ValueError(f"{self._label} has not been called, so it needs an input_spec")

        def recalled(thing: Any) -> Any:
            if isinstance(thing, _Passed) and (thing := thing.reference()) is None:
                raise ValueError(
                    f"a model that {self._label} was last given is gone, so it needs an input_spec"
                )
            return spec_of(thing)

        if specs is None:
            return mapped_leaves(self._latest, recalled)
        named = self._named(specs)
        for name, each in self._signature.parameters.items():
            is_single = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if is_single and each.default is each.empty and name not in named:
                if self._latest is None:
                    raise ValueError(f"input_spec has no entry for {name}, of {self._label}")
                named[name] = self._latest[name]
        return mapped_leaves(named, recalled)

    @property
    def outputs(self) -> list[Tensor]:
        """The values that `main_program` returns, in the order that `jit.save` writes them."""
        program = self._last_program()
        outputs = self._previewed().outputs if program is None else program.ordered_outputs
        OUTPUT_POSITIONS.update((each, at) for at, each in enumerate(outputs))
        return [*outputs]

    @property
    def main_program(self) -> Program:
        """The forward program that it last used, or else one that is recorded from `input_spec`."""
        program = self._last_program()
        return self._previewed().program if program is None else program.main_program

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The original function, which runs eagerly."""
        return self._function

    def get_traced_count(self) -> int:
        """How many recordings it has made."""
        return self._recordings


class _Passed:
    """An object among the latest call's arguments."""

    def __init__(self, thing: Any) -> None:
        self.reference = reference_to(thing)


def _finished(recording: Recording, finish: Callable[[Recording], Any]) -> Any:
    """Code that cannot do with unknown sizes is recorded for the sizes at hand."""
    try:
        return finish(recording)
    except (NotCapturable, UnknownSizeError) as error:
        if not recording.has_open_sizes:
            raise
        cause = (
            str(error) if isinstance(error, NotCapturable) else f"{_location_of(error)}: {error}"
        )
    recording.has_open_sizes = False
    program = finish(recording)
    tally.note_fallback(f"a function with unknown sizes is recorded for each size: {cause}")
    return program


def _key_of(arguments: Arguments) -> Any:
    settings = (active_policy.get(), torch.is_grad_enabled(), torch_device())
    return arguments.key, *settings, dtypes.get_default_dtype(), is_inspecting()


def _difference(arguments: Arguments, key: Any, earlier: Any) -> str:
    settings = ("auto_cast", "no_grad", "the device", "the default dtype", "amp.debugging")
    names = [*(f"the argument {each}" for each in arguments.nest), *settings]
    parts = zip(names, (*key[0][1], *key[1:]), (*earlier[0][1], *earlier[1:]), strict=False)
    return next((name for name, new, old in parts if new != old), "its arguments")


def spec_of(thing: Any) -> Any:
    return InputSpec(thing.shape, thing.dtype) if isinstance(thing, Tensor) else thing


def _remembered(thing: Any) -> Any:
    return spec_of(thing) if is_plain(thing) or isinstance(thing, Tensor) else _Passed(thing)


def _location_of(error: Exception) -> str:
    frames = [x for x in traceback.extract_tb(error.__traceback__) if not is_library(x.filename)]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else NotCapturable("").location
