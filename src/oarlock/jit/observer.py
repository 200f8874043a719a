"""Learns what a function reads and changes, while it is recorded.

Rewritten code reports each access. Tracing, which sees this thread alone, finds all other code that
runs: the user's, which `unrewritten` follows, and the libraries'.
"""

from __future__ import annotations

import builtins
import functools
import gc
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from oarlock.core import dtypes, flags, places
from oarlock.core.access import unwrap
from oarlock.core.errors import user_line
from oarlock.core.tensor import Tensor
from oarlock.jit.bytecode import Spelling, lines_of, may_write
from oarlock.jit.errors import NotCapturable
from oarlock.jit.plain import is_plain
from oarlock.jit.purity import SETTERS
from oarlock.jit.reach import Reach
from oarlock.jit.rewriting import accesses
from oarlock.jit.rewriting.accesses import untraced
from oarlock.jit.rewriting.functions import is_twin
from oarlock.jit.rewriting.snapshots import UNSET, table_of
from oarlock.jit.rewriting.source import OARLOCK, codes_in, is_library
from oarlock.jit.rewriting.writes import MUTATORS, Writes
from oarlock.jit.searching import NAMESPACES, search, stream_in, variables_of
from oarlock.jit.unrewritten import SCHEDULE, Follower
from oarlock.nn import Layer
from oarlock.optimizer.lr import LRScheduler

_Trace = Callable[[FrameType, str, Any], Any]

# Oarlock's code for recording and for ops, which keeps no state of the user's.
_MACHINERY = tuple(OARLOCK + each for each in ("jit", "ir", "compiler", "ops", "<op>", "core"))
_NN = OARLOCK + "nn"
_ENVIRONMENT: Any = type(os.environ)
# What these run is not the function's doing.
_ASIDES = ("_find_and_load", "__del__", "__torch_dispatch__", "__torch_function__")


class Observer:
    """One recording's. `settings` has the line that called each setter of a process's setting."""

    def __init__(self) -> None:
        self.reach = Reach()
        self.writes = Writes(self.reach.shared, self.reach.snapshot)
        self.settings: dict[Callable[..., Any], str] = {}
        # The line that read each scheduler's state, by its id.
        self.scheduler_reads: dict[int, str] = {}
        # What to do when some code starts, by its id and that of its globals.
        self._actions: dict[tuple[int, int], tuple[Callable[[FrameType], Any] | None, Any]] = {}
        self._importers: list[tuple[dict[str, Any], Spelling]] = []
        # The ids of the things that hold no stream, and of library code with what it wrote to.
        self._checked: set[int] = set()
        self._writers: set[tuple[int, int]] = set()
        # The ids of the code that is nested in what ran. Any other function was made earlier.
        self._nested: set[int] = set()
        # The ids of the dicts that the code made for `eval` or `exec` to run in.
        self._own_scopes: set[int] = set()
        self._is_aside = False
        # Python stops tracing after an error in a trace function, which the code may catch.
        self.was_traced = False

    @contextmanager
    def observing(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._actions.clear)
            stack.callback(accesses.listener.reset, accesses.listener.set(self))
            # A collection runs finalizers and callbacks, which would be taken for the function's.
            if gc.isenabled():
                gc.disable()
                stack.callback(gc.enable)
            stack.callback(sys.settrace, sys.gettrace())
            sys.settrace(self._trace)
            yield
            self.was_traced = sys.gettrace() == self._trace

    # What rewritten code reports

    @untraced
    def reads(self, owner: Any, name: str) -> list[Any]:
        values = self.reach.read(owner, name)
        self._note_read(owner, [name])
        for value in values:
            if isinstance(value, functools.cached_property):
                self._note_set(owner, name)
            elif owner is not sys:
                self.refuse_streams(value)
        return values

    @untraced
    def sets(self, owner: Any, name: str) -> list[Any]:
        """To set what is already there changes nothing now, but would once that has changed."""
        values = self.reach.read(owner, name)
        self._note_set(owner, name)
        return values

    @untraced
    def replaces(self, owner: Any, name: str) -> None:
        """Comes before `sets`, if the statement does not use the attribute's value."""
        self.reach.note_replacement(owner, name)

    @untraced
    def examines(self, value: Any) -> None:
        if not (is_plain(value) or isinstance(value, Tensor)):
            self.opens(x for x in search(self.reach, [value], ()) if isinstance(x, NAMESPACES))

    @untraced
    def opens(self, values: Iterable[Any], is_deep: bool = True) -> list[Any]:
        """Any attribute of these may be read, and if `is_deep` any of what they hold."""
        values = [*values]
        if is_deep:
            found = search(self.reach, values, None)
        else:
            found = values + [each for value in values for each in self.reach.read_all(value)]
        for each in found:
            self._note_read(each, SCHEDULE)
            self.refuse_streams(each, spares_files=True)
        return found

    def calls(self, function: FunctionType) -> None:
        """A function of the user's is about to be called."""
        if not (is_twin(function.__code__) or id(function.__code__) in self._nested):
            self.reach.add(function.__name__, function, is_held=False)
        self.reach.read_definition(function)
        self.receives(function.__code__, variables_of(function))
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        for code in codes_in(function.__code__) if cells else ():
            for number, line in lines_of(code).items():
                for name in line.set_variables & cells.keys():
                    self.writes.note(cells[name], f"{code.co_filename}:{number}")

    def receives(self, code: CodeType, variables: dict[str, Any]) -> None:
        for name, value in variables.items():
            if (stream := stream_in(self.reach, value)) is None:
                continue
            for each in codes_in(code):
                for number, line in lines_of(each).items():
                    if name in line.variables:
                        self.refuse_streams(stream, f"{code.co_filename}:{number}")

    def refuse_streams(
        self, value: Any, line: str | None = None, spares_files: bool = False
    ) -> None:
        if id(value) in self._checked or value not in self.reach:
            return
        if (stream := stream_in(self.reach, value, spares_files)) is not None:
            label = self.reach.label_of(stream)
            raise NotCapturable(
                f"what {label} gives would be taken only while recording: pass it in", line
            )
        if not spares_files:
            self._checked.add(id(value))

    def _note_read(self, owner: Any, names: Iterable[str]) -> None:
        if isinstance(owner, LRScheduler) and any(name in SCHEDULE for name in names):
            self.scheduler_reads.setdefault(id(owner), user_line())

    def _note_set(self, owner: Any, name: str) -> None:
        for each in (owner, table_of(owner)):
            if each is not None:
                self.writes.note_keys(each, [name])
                # No snapshot has looked into these yet.
                if owner in self.reach and isinstance(owner, ModuleType | type | threading.local):
                    self.reach.snapshot.add(self.reach.label_of(owner), each)

    # Tracing

    def _trace(self, frame: FrameType, event: str, argument: Any) -> _Trace | None:
        """Called as each frame starts. It returns what to call for the frame's lines."""
        if self._is_aside:
            return None
        key = id(frame.f_code), id(frame.f_globals)
        if (known := self._actions.get(key)) is None:
            # With the two, so that their ids are not used again.
            known = self._actions[key] = self._first_sight(frame), (frame.f_code, frame.f_globals)
        return known[0] and known[0](frame)

    def _first_sight(self, frame: FrameType) -> Callable[[FrameType], Any] | None:
        code, scope = frame.f_code, frame.f_globals
        filename = code.co_filename
        if (action := _SPECIAL.get(id(code))) is not None:
            return functools.partial(action, self)
        if filename.startswith(_MACHINERY):
            return None
        if code.co_name in _ASIDES or code.co_qualname == "finalize.__call__":
            return self._step_aside
        if filename == "<string>":  # The method of a dataclass or a named tuple, or an `eval`.
            is_tuples = str(scope.get("__name__")).startswith("namedtuple_")
            filename = OARLOCK if is_tuples else scope.get("__file__") or filename
        if is_library(filename):
            if filename.startswith(OARLOCK):
                self._watch_library(frame)
            is_writer = code.co_argcount and (may_write(code) or code.co_name in SETTERS)
            return self._library_writes if is_writer else None
        is_given = scope in self.reach or scope in self.reach.snapshot or "__name__" in scope
        if code.co_name == "<module>" and not is_given:
            self._own_scopes.add(id(scope))
        elif id(scope) not in self._own_scopes:
            self.reach.snapshot.add("a global variable", scope)
        self._nested.update(id(each) for each in code.co_consts if isinstance(each, CodeType))
        if not is_twin(code):
            return self._follow
        for number, line in lines_of(code).items():
            self.reads_globals(scope, line, f"{filename}:{number}")
        return None

    def _step_aside(self, frame: FrameType) -> _Trace:
        def until_return(frame: FrameType, event: str, argument: Any) -> _Trace:
            if event == "return":
                self._is_aside = False
                for scope, line in self._importers:
                    self._imports(scope, line)
            return until_return

        self._is_aside = True
        return until_return

    # Globals

    def reads_globals(self, scope: dict[str, Any], line: Spelling, location: str) -> dict[str, Any]:
        """Watches what `line` imports and the globals that it names, and returns those."""
        names, found = line.globals | line.set_globals, {}
        if id(scope) in self._own_scopes:
            return {name: scope.get(name, vars(builtins).get(name)) for name in names}
        if "globals" in names:
            self.reach.watch.add_container("globals()", scope.keys())
            names |= {name for name in [*scope] if not name.startswith("__")}
        for name in names:
            # A name that the module lacks is watched too, as it may come to hide a builtin.
            found[name] = self.reach.read_key(name, scope, name)
            if found[name] is UNSET:
                found[name] = self.reach.read_key(name, vars(builtins), name)
            if name in line.globals:
                self.refuse_streams(found[name], location)
        if line.set_globals:
            self.writes.note_keys(scope, line.set_globals, location)
        if line.modules:
            self._importers.append((scope, line))
            self._imports(scope, line)
        return found

    def _imports(self, scope: dict[str, Any], line: Spelling) -> None:
        """An import may be relative to any package around the module."""
        parts = str(scope.get("__package__") or "").split(".")
        packages = [".".join(parts[:count]) for count in range(len(parts) + 1)]
        names = {f"{package}.{name}".strip(".") for package in packages for name in line.modules}
        for module in filter(None, map(sys.modules.get, names)):
            for name in line.imported:
                self.reach.read(module, name)

    # Libraries

    def _watch_library(self, frame: FrameType) -> None:
        """Oarlock's code reads layers, and calls functions that may be patched."""
        code, scope = frame.f_code, frame.f_globals
        is_method = code.co_varnames[:1] == ("self",) and bool(code.co_argcount)
        if code.co_filename.startswith(_NN) or (
            is_method and isinstance(frame.f_locals.get("self"), Layer)
        ):
            self.reach.layer_names.update([code.co_name], *(x.co_names for x in codes_in(code)))
        self.reach.library_names.update(code.co_names, [code.co_name])
        for name in code.co_names:
            if isinstance(module := scope.get(name), ModuleType):
                for each in vars(module).keys() & code.co_names:
                    if callable(vars(module)[each]):
                        self.reach.read_key(f"{name}.{each}", vars(module), each)

    def _library_writes(self, frame: FrameType) -> None:
        """A library's function changes its first argument, or the containers that that holds."""
        code, variables = frame.f_code, frame.f_locals
        if (owner := variables.get(code.co_varnames[0])) not in self.reach:
            return
        if code.co_name in SETTERS and code.co_argcount > 1:
            self._note_set(owner, variables[code.co_varnames[1]])
        if (id(code), id(owner)) in self._writers:
            return
        self._writers.add((id(code), id(owner)))
        table = table_of(owner) or {}
        is_mutator = code.co_name in MUTATORS or code.co_filename.startswith(OARLOCK)
        for each in (owner, *map(table.get, code.co_names)) if is_mutator else ():
            if isinstance(each, dict | list | set):
                self.writes.note(each)
        if table:
            self.writes.note_keys(owner, code.co_names)
            self.writes.note_keys(table, code.co_names)

    def _reads_variable(self, frame: FrameType) -> None:
        environment, key = frame.f_locals["self"], frame.f_locals["key"]
        if isinstance(key, str | bytes):
            label = f"the environment variable {os.fsdecode(key)}"
            self.reach.read_key(label, vars(environment)["_data"], environment.encodekey(key))

    def _finds_environment(self, frame: FrameType) -> None:
        self.reach.read_key("os.environ", vars(os), "environ")

    def _lists_variables(self, frame: FrameType) -> None:
        self.reach.add("the environment", unwrap(frame.f_locals["self"]))

    def _sets_variable(self, frame: FrameType) -> None:
        raise NotCapturable(
            "setting an environment variable would happen only while recording: move it outside",
            _users_line(frame),
        )

    def _reads_flags(self, frame: FrameType) -> None:
        self.reach.add("FLAGS", flags.FLAGS)

    def _sets_dtype(self, frame: FrameType) -> None:
        self.settings.setdefault(dtypes.set_default_dtype, user_line())

    def _sets_device(self, frame: FrameType) -> None:
        self.settings.setdefault(places.set_device, user_line())

    # The user's code that is not rewritten

    def _follow(self, frame: FrameType) -> _Trace:
        if isinstance(frame.f_trace, Follower) and frame.f_trace.observer is self:  # A generator.
            return frame.f_trace
        code = frame.f_code
        if set(code.co_freevars) - {"__class__"} and id(code) not in self._nested:
            self.reach.add_closures_of(code)
        caller = frame.f_back
        while caller is not None and is_library(caller.f_code.co_filename):
            caller = caller.f_back
        outer = caller and caller.f_trace
        return Follower(self, frame, outer if isinstance(outer, Follower) else None)


def _users_line(frame: FrameType) -> str:
    while frame.f_back is not None and is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


# Every way to use the environment, a flag or a setting ends in one of these.
_SPECIAL: dict[int, Callable[[Observer, FrameType], None]] = {
    id(function.__code__): action
    for function, action in (
        (os.getenv, Observer._finds_environment),
        (_ENVIRONMENT.__getitem__, Observer._reads_variable),
        (_ENVIRONMENT.__iter__, Observer._lists_variables),
        (_ENVIRONMENT.__len__, Observer._lists_variables),
        (_ENVIRONMENT.__repr__, Observer._lists_variables),
        (_ENVIRONMENT.__setitem__, Observer._sets_variable),
        (_ENVIRONMENT.__delitem__, Observer._sets_variable),
        (flags.get_flags, Observer._reads_flags),
        (dtypes.set_default_dtype, Observer._sets_dtype),
        (places.set_device, Observer._sets_device),
    )
}
